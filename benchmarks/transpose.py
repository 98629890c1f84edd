"""Count the tutorial's three transposes, and time them on a GPU if there is one."""

import argparse
import re
from pathlib import Path

import numpy as np

import cuore
from cuore.tools.profile import drawing

DOCS = Path(__file__).parents[1] / "docs"
KERNELS = ("naive", "tiled<32>", "tiled<33>")
COLUMNS = ("global_load_sectors", "global_store_sectors", "shared_wavefronts")
# Each picture shows one kind of access, in two kernels.
PICTURES = {"sectors": ("global", "store", KERNELS[:2]), "banks": ("shared", "load", KERNELS[1:])}


def prepare(name, n):
    """A function that launches the kernel on the current device. It has run once, and was right."""
    page = (DOCS / "tutorial.md").read_text("utf-8")
    source = re.search(rf"file: {name.partition('<')[0]}.cu -->\n```cpp\n(.*?)```", page, re.DOTALL)[1]
    launcher = cuore.compile(source)[name][(n // 32, n // 32), (32, 8)]
    matrix = np.random.default_rng(0).random((n, n), np.float32)
    a, b = cuore.to_device(matrix), cuore.zeros((n, n), np.float32)
    launcher(a, b, n)
    if (b.to_numpy() != matrix.T).any():
        raise SystemExit(f"{name} is wrong")
    return lambda: launcher(a, b, n)


def count(name, n):
    with cuore.profiler.counters() as report:
        prepare(name, n)
    return report.launches[0]


def picture(launches, memory, kind, names):
    parts, top = [], 0
    for name in names:
        accesses = (each for line in launches[name].lines for each in line.accesses)
        (access,) = (each for each in accesses if (each.memory, each.kind) == (memory, kind))
        drawn, cost = drawing.draw(access), round(access.cost / access.requests)
        title = f"{name}: a warp's {memory} {kind} takes {cost} {access.unit}{'s' * (cost > 1)}"
        parts.append(f'<text y="{top + 16}" font-weight="600">{title.replace("<", "&lt;")}</text>')
        parts.append(f'<g transform="translate(0 {top + 24})">{drawn.elements}</g>')
        top += drawn.height + 36
    parts.append(f'<text y="{top + 8}" font-size="12">{drawn.caption}</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {drawing.WIDTH} {top + 16}" '
        f'width="{drawing.WIDTH}" font-family="sans-serif" font-size="14" fill="#7d8590">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024, help="the matrix's side, a multiple of 32")
    parser.add_argument("--time-on", choices=("gpu", "cpu"), help="default: a GPU, or nothing")
    parser.add_argument("--draw", action="store_true", help="redraw the tutorial's pictures")
    options = parser.parse_args()
    timed = options.time_on or ("gpu" if cuore.backend() == "gpu" else None)
    launches = {name: count(name, options.size) for name in KERNELS}
    if timed:
        cuore.Device(timed).set_current()
    heading = f"µs on {cuore.Device().name}" if timed else "(there is no GPU to time them on)"
    print(f"{'kernel':10}", *(f"{each:>21}" for each in COLUMNS), f" {heading}")
    for name, launch in launches.items():
        time = f" {1e3 * cuore.benchmark(prepare(name, options.size)).median:.1f}" if timed else ""
        print(f"{name:10}", *(f"{launch.counters[each]:21,}" for each in COLUMNS), time)
    for name, subject in PICTURES.items() if options.draw else ():
        (DOCS / "pictures" / f"{name}.svg").write_text(picture(launches, *subject), "utf-8")


if __name__ == "__main__":
    main()
