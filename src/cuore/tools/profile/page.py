"""The report as HTML. It has no script and loads nothing, and its style stays within its own element."""

from collections.abc import Iterator, Sequence
from html import escape

from cuore.tools.profile import drawing, outline
from cuore.tools.profile.figures import AccessPattern, LaunchProfile
from cuore.tools.profile.remarks import count_of, describe_cost

START = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="cuore profile">
"""
_MOST_DRAWINGS = 4  # for a line
_STYLE = """
{ font: 14px/1.5 system-ui, sans-serif; max-width: 1100px; }
h2 { font: 600 16px ui-monospace, Menlo, Consolas, monospace; margin: 28px 0 8px; overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 20px; margin: 0 0 12px; }
dt, .quiet, .head, .number, figcaption small { opacity: .7; }
dt, dd { margin: 0; float: none; width: auto; }
.source { border: 1px solid #8885; border-radius: 6px; margin: 12px 0; overflow-x: auto; }
.row { display: grid; grid-template-columns: 9ch 12ch 9ch 7ch 1fr; padding: 0 8px; white-space: pre;
  font: 13px/1.6 ui-monospace, Menlo, Consolas, monospace; }
.row > span { text-align: right; }
.row > span:last-child { text-align: left; padding-left: 2ch; white-space: pre-wrap;
  overflow-wrap: anywhere; }
.head { border-bottom: 1px solid #8885; }
summary.row { cursor: pointer; list-style: none; }
summary.row:hover { background: #8882; }
summary .number::before { content: "\\25b8  "; }
[open] > summary .number::before { content: "\\25be  "; }
.row.marked { background: #e8590c2b; font-weight: 600; }
.detail { border-left: 3px solid #8885; margin: 6px 16px 10px; padding-left: 12px; }
.marked + .detail { border-color: #c8500f; }
.remark { font-weight: 600; margin: 0; }
figure { margin: 8px 0; }
figcaption small { display: block; }
svg { display: block; max-width: 100%; margin-top: 4px; }
"""


def render_page(kernels: Sequence[LaunchProfile]) -> str:
    return (
        f'{START}<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="color-scheme" content="light dark">\n<title>cuore profile</title>\n'
        f'<body style="margin: 24px">\n{render_fragment(kernels)}\n</body>\n</html>\n'
    )


def render_fragment(kernels: Sequence[LaunchProfile]) -> str:
    body = [part for kernel in kernels for part in _render_kernel(kernel)]
    legend = f"{outline.LEGEND} Open a line to see where a warp's addresses fall."
    body.append(f'<p class="quiet">{legend if kernels else outline.NOTHING}</p>')
    return "\n".join(['<div class="cuore-profile">', f"<style>{_scoped_style()}</style>", *body, "</div>"])


def _scoped_style() -> str:
    rules = (rule.strip().partition("{") for rule in _STYLE.split("}")[:-1])
    return "\n".join(
        ",".join(f".cuore-profile {each.strip()}" for each in selectors.split(",")) + f"{{{declarations}}}"
        for selectors, _, declarations in rules
    )


def _render_kernel(launch: LaunchProfile) -> Iterator[str]:
    yield f"<h2>{escape(outline.title(launch))}</h2><dl>"
    yield from (f"<dt>{label}</dt><dd>{figures}</dd>" for label, figures in outline.summary(launch))
    yield "</dl>"
    yield from (f'<p class="remark">{escape(caveat)}</p>' for caveat in launch.caveats)
    for file, rows in outline.excerpts(launch):
        head = _cells(outline.COLUMNS, "", file)
        yield f'<div class="source"><div class="row head">{head}</div>'
        for row in rows:
            yield (
                _render_row(row) if row else f'<div class="row quiet">{_cells(["", "", ""], "...", "")}</div>'
            )
        yield "</div>"


def _render_row(row: outline.Row) -> str:
    cells, line = _cells(row.cells, str(row.number), row.text), row.profile
    if not line or not (line.accesses or line.remark):
        return f'<div class="row{"" if line else " quiet"}">{cells}</div>'
    remark = f'<p class="remark">{escape(line.remark)}</p>' if line.remark else ""
    worst_first = sorted(line.accesses, key=lambda each: each.ideal - each.cost)
    figures = "".join(map(_render_access, worst_first[:_MOST_DRAWINGS]))
    return (
        f'<details{" open" * bool(remark)}><summary class="row{" marked" * bool(remark)}">{cells}</summary>'
        f'<div class="detail">{remark}{figures}</div></details>'
    )


def _render_access(access: AccessPattern) -> str:
    drawn, requests = drawing.draw(access), count_of(access.requests, "request")
    facts = f"{describe_cost(access)}, in {requests} of {count_of(access.size, 'byte')} a thread."
    return f"<figure><figcaption>{facts}<small>{drawn.caption}</small></figcaption>{drawn.as_svg()}</figure>"


def _cells(figures: Sequence[str], number: str, text: str) -> str:
    spans = "".join(f"<span>{each}</span>" for each in figures)
    return f'{spans}<span class="number">{number}</span><span>{escape(text)}</span>'
