"""The report as text: each kernel's summary, and its source with the worst lines marked."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from cuore.tools.profile import outline
from cuore.tools.profile.figures import LaunchProfile

_MARKED, _REMARK, _QUIET = "bold red", "yellow", "dim"


def render(kernels: Sequence[LaunchProfile]) -> Text:
    if not kernels:
        return Text(outline.NOTHING)
    lines = [line for kernel in kernels for line in (*_render_kernel(kernel), Text())]
    return Text("\n").join([*lines, Text(outline.LEGEND, _QUIET)])


def _render_kernel(launch: LaunchProfile) -> Iterator[Text]:
    yield Text(outline.title(launch), "bold")
    for label, figures in outline.summary(launch):
        yield Text.assemble((f"  {label:16}", _QUIET), figures)
    for caveat in launch.caveats:
        yield Text(f"  {caveat}", _REMARK)
    widths = [len(name) + 1 for name in outline.COLUMNS]
    for file, rows in outline.excerpts(launch):
        digits = max(len(str(row.number)) for row in rows if row)
        yield Text()
        yield Text(f"  {' '.join(outline.COLUMNS)}   {' ' * digits} {file}", _QUIET)
        margin = 1 + sum(widths) + 3 + digits
        for row in rows:
            if row is None:
                yield Text("...".rjust(margin), _QUIET)
                continue
            remark = row.profile and row.profile.remark
            cells = "".join(cell.rjust(width) for cell, width in zip(row.cells, widths, strict=True))
            line = f" {cells} {'>' if remark else ' '} {row.number:{digits}} {row.text}".rstrip()
            yield Text(line, _MARKED if remark else "" if row.profile else _QUIET)
            if remark:
                yield Text(f"  ^ {remark}", _REMARK)
