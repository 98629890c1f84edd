"""Print an SVG chart of speed over PoCL's, from the file that `kernels.py --json` wrote."""

import json
import sys
from math import log2
from pathlib import Path

LEFT, ROW, OCTAVE = 100, 24, 60
TICKS = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
SERIES = {"cuore": ("cuore", "#0b62c4"), "Intel": ("Intel's OpenCL", "#a6adb5")}


def position(ratio):
    return LEFT + OCTAVE * log2(ratio / TICKS[0])


def text(x, y, words, anchor="start", colour="#24292f"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def shapes(rows):
    bottom = 40 + ROW * len(rows)
    yield text(LEFT, 20, "Speed on one core, as a multiple of PoCL's")
    for index, (title, colour) in enumerate(SERIES.values()):
        yield f'<rect x="{430 + 70 * index}" y="11" width="10" height="10" fill="{colour}"/>'
        yield text(445 + 70 * index, 20, title)
    for tick in TICKS:
        colour = "#24292f" if tick == 1 else "#e1e4e8"
        yield f'<path d="M{position(tick):.0f} 34V{bottom}" stroke="{colour}"/>'
        yield text(position(tick), bottom + 16, tick, "middle")
    for row, (name, seconds) in enumerate(rows.items()):
        top = 40 + ROW * row
        yield text(LEFT - 8, top + 14, name, "end")
        for index, (who, (_, colour)) in enumerate(SERIES.items()):
            if who not in seconds:
                continue
            start, end = sorted((position(1), position(seconds["PoCL"] / seconds[who])))
            size = f'width="{max(end - start, 1):.0f}" height="9"'
            yield f'<rect x="{start:.0f}" y="{top + 10 * index}" {size} fill="{colour}"/>'


def main():
    rows = json.loads(Path(sys.argv[1]).read_text())
    size = f'width="{position(TICKS[-1]) + 30:.0f}" height="{65 + ROW * len(rows)}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">')
    print(f'<rect {size} fill="white"/>', *shapes(rows), "</svg>", sep="\n")


if __name__ == "__main__":
    main()
