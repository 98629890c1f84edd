"""Draws one request of a warp as SVG: on the sectors that it touches, or on the banks of shared memory.

Both are 32 words wide. A word that threads use has the first one's lane in it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cuore.tools.profile.figures import BANK_BYTES, BANKS, SECTOR_BYTES, WARP, AccessPattern

_CELL, _ROW, _LABEL, _GAP = 22, 16, 14, 8
_SECTOR_WORDS = SECTOR_BYTES // BANK_BYTES
_SECTORS_IN_ROW = BANKS // _SECTOR_WORDS
WIDTH = BANKS * _CELL + (_SECTORS_IN_ROW - 1) * _GAP
# They can be told apart on white and on black, and without telling red from green.
_USED, _WASTED, _UNUSED, _INK = "#2468c4", "#c8500f", "#8884", "#7d8590"


class Drawing(NamedTuple):
    """`elements` fill `WIDTH` by `height`. `caption` says how to read them."""

    elements: str
    height: int
    caption: str

    def as_svg(self) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {self.height}" width="{WIDTH}" '
            f'role="img" aria-label="{self.caption}">{self.elements}</svg>'
        )


def draw(access: AccessPattern) -> Drawing:
    lanes = defaultdict[int, list[int]](list)  # by word
    for lane, address in access.addresses.items():
        for word in range(address // BANK_BYTES, -(-(address + access.size) // BANK_BYTES)):
            lanes[word * WARP + lane if access.memory == "local" else word].append(lane)
    if access.memory == "shared":
        cells, height = _on_banks(lanes, max(round(access.ideal / access.requests), 1))
        caption = "A column is a bank, which serves a word at a time. Numbers are lanes; orange words wait."
    else:
        cells, height = _on_sectors(lanes)
        caption = (
            "Each box is a 32-byte sector, which moves whole. Numbers are lanes; grey words move for nothing."
        )
    style = 'font-family="ui-monospace,Menlo,Consolas,monospace" font-size="10" text-anchor="middle"'
    return Drawing(f"<g {style}>{''.join(cells)}</g>", height, caption)


def _on_sectors(lanes: Mapping[int, Sequence[int]]) -> tuple[list[str], int]:
    sectors, cells, pitch = sorted({word // _SECTOR_WORDS for word in lanes}), [], _LABEL + _ROW + 4
    for index, sector in enumerate(sectors):
        row, column = divmod(index, _SECTORS_IN_ROW)
        x, y = column * (_SECTOR_WORDS * _CELL + _GAP), row * pitch
        label = f"+{(sector - sectors[0]) * SECTOR_BYTES:,} B"
        cells.append(f'<text x="{x}" y="{y + 10}" text-anchor="start" fill="{_INK}">{label}</text>')
        for part in range(_SECTOR_WORDS):
            users = lanes.get(sector * _SECTOR_WORDS + part, ())
            cells += _cell(x + part * _CELL, y + _LABEL, users, _USED if users else _UNUSED)
    return cells, -(-len(sectors) // _SECTORS_IN_ROW) * pitch


def _on_banks(lanes: Mapping[int, Sequence[int]], ideal: int) -> tuple[list[str], int]:
    columns = [
        sorted((lanes[word] for word in lanes if word % BANKS == bank), key=min) for bank in range(BANKS)
    ]
    cells, left = [], (WIDTH - BANKS * _CELL) // 2
    for bank, words in enumerate(columns):
        x = left + bank * _CELL
        cells.append(f'<text x="{x + _CELL // 2}" y="10" fill="{_INK}">{bank}</text>')
        for depth, users in enumerate(words or [()]):
            colour = _UNUSED if not users else _USED if depth < ideal else _WASTED
            cells += _cell(x, _LABEL + depth * _ROW, users, colour)
    return cells, _LABEL + max(map(len, columns)) * _ROW


def _cell(x: int, y: int, lanes: Sequence[int], colour: str) -> Iterator[str]:
    """A plus sign stands for further lanes."""
    yield f'<rect x="{x}" y="{y}" width="{_CELL - 1}" height="{_ROW - 1}" rx="2" fill="{colour}"/>'
    if lanes:
        yield f'<text x="{x + _CELL // 2}" y="{y + 11}" fill="#fff">{lanes[0]}{"+" * (len(lanes) > 1)}</text>'
