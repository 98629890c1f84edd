"""The metadata from which LLVM writes a kernel's DWARF line table."""

from __future__ import annotations

import os
from pathlib import PurePath

from cuore.ptx.ir import SourceLine


class LineTable:
    """Its nodes are numbered from `first`. `flag` belongs among the module's flags."""

    def __init__(self, first: int) -> None:
        self._first = first
        self._nodes: dict[str, str] = {}
        self.flag = self._node('!{i32 2, !"Debug Info Version", i32 3}')
        file = self._file("PTX")
        self._unit = self._node(
            f"distinct !DICompileUnit(language: DW_LANG_C_plus_plus, file: {file}, isOptimized: true, "
            "emissionKind: LineTablesOnly)"
        )
        self.function = self._node(
            f"distinct !DISubprogram(file: {file}, type: !DISubroutineType(types: !{{}}), "
            f"spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: {self._unit})"
        )

    def location(self, source: SourceLine | None) -> str:
        """Code with no source is on line 0, which tools pass over."""
        file, line, _ = _own_line(source) if source else SourceLine("PTX", 0)
        scope = self._node(
            f"!DILexicalBlockFile(scope: {self.function}, file: {self._file(file)}, discriminator: 0)"
        )
        return self._node(f"!DILocation(line: {line}, scope: {scope})")

    def _file(self, path: str) -> str:
        escaped = os.fsencode(path or "PTX").hex("\\")
        return self._node(f'!DIFile(filename: "\\{escaped}", directory: "")')

    def _node(self, text: str) -> str:
        return self._nodes.setdefault(text, f"!{self._first + len(self._nodes)}")

    def __str__(self) -> str:
        nodes = (f"{name} = {text}" for text, name in self._nodes.items())
        return "\n".join([*nodes, f"!llvm.dbg.cu = !{{{self._unit}}}"])


def _own_line(source: SourceLine) -> SourceLine:
    """Inlined code keeps its line if that is beside the kernel's file. A library's takes that of the call."""
    chain = [source]
    while chain[-1].inlined_at:
        chain.append(chain[-1].inlined_at)
    folder = PurePath(chain[-1].file).parent
    return next(each for each in chain if PurePath(each.file).parent == folder)
