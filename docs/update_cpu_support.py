"""Rewrites the end of cpu-support.md from the instruction table: `python docs/update_cpu_support.py`."""

import re
from collections import defaultdict
from pathlib import Path

from cuore.ptx.ir import TYPE_BITS
from cuore.simt import instructions  # noqa: F401 (importing the instructions declares them)
from cuore.simt.ir.table import DECLARATIONS

PAGE = Path(__file__).with_name("cpu-support.md")
MARKER = "<!-- The rest is written by update_cpu_support.py. -->\n"
MANUAL = "https://docs.nvidia.com/cuda/parallel-thread-execution/#"
# By the start of a section's anchor in the manual.
FAMILIES = {
    "Integers": ("integer-arithmetic", "extended-precision"),
    "Floats": ("floating-point",),
    "Half-precision floats": ("half-precision",),
    "Comparison and logic": ("comparison", "logic"),
    "Data movement and conversion": ("data-movement",),
    "Synchronisation and communication": ("parallel",),
    "Matrices": ("warp-level", "asynchronous-warpgroup"),
    "Textures and surfaces": ("texture", "surface"),
    "Video": ("scalar-video", "simd-video"),
    "Others": ("",),
}


def _code(names):
    return " ".join(f"`{name}`" for name in names)


def _shortened(modifiers):
    """Folds wgmma's many widths into one range."""
    widths = defaultdict(list)
    for modifier in modifiers:
        wide = re.fullmatch(r"m64n(\d+)(k\d+)", modifier)
        widths[f"m64n{{}}{wide[2]}" if wide else modifier].append(int(wide[1]) if wide else 0)
    return [name.format(f"{min(each)}…{max(each)}") for name, each in widths.items()]


def _name(declaration):
    """The opcode, with the words that make it an instruction of its own in the manual, as in `cp.async`."""
    words = declaration.modifiers.split() if declaration.opcode in ("cp", "st", "red") else ()
    return ".".join(
        [declaration.opcode, *(word for word in words if word in ("reduce", "async", "bulk", "tensor"))]
    )


def _row(name, declarations):
    modifiers = dict.fromkeys(m for entry in declarations for choices, _ in entry.slots for m in choices)
    types = [modifier for modifier in modifiers if modifier in TYPE_BITS]
    others = _shortened(m for m in modifiers if m not in TYPE_BITS and m not in name.split("."))
    section = min((entry.manual for entry in declarations), key=len)
    return f"| [`{name}`]({MANUAL}{section}) | {' '.join(types)} | {' '.join(others)} |"


def generated():
    families = {family: defaultdict(list) for family in FAMILIES}
    differences = defaultdict(set)
    for entry in (entry for entries in DECLARATIONS.values() for entry in entries if entry.manual):
        family = next(family for family, starts in FAMILIES.items() if entry.manual.startswith(starts))
        families[family][_name(entry)].append(entry)
        for sentence in re.split(r"(?<=\.) ", entry.differs) if entry.differs else ():
            differences[sentence].add(_name(entry))
    lines = ["", "| Some forms of | Difference |", "|---|---|"]
    lines += sorted(f"| {_code(sorted(names))} | {sentence} |" for sentence, names in differences.items())
    lines += "", "## Instructions", ""
    lines.append(
        "Control flow is `bra`, `brx.idx`, `call`, `ret` and `exit`. Any instruction may have a guard."
    )
    lines.append("Types and modifiers combine as the manual says.")
    for family, rows in families.items():
        lines += "", f"### {family}", "", "| Instruction | Types | Modifiers |", "|---|---|---|"
        lines += (_row(name, rows[name]) for name in sorted(rows))
    return "\n".join(lines) + "\n"


def updated_page():
    return PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + generated()


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
