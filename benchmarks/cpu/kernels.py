"""Time the benchmark kernels on one core: cuore, with and without the store guard, PoCL and gcc."""

import argparse
import json
import os
from pathlib import Path

os.environ.update(
    CUORE_BACKEND="cpu", CUORE_CPU_THREADS="1", POCL_CPU_MAX_CU_COUNT="1", OPENBLAS_NUM_THREADS="1"
)

from cases import CASES
from peers import with_cuore, with_gcc, with_pocl
from timing import best_times, geometric_mean, is_right


def measure(case, rounds):
    runs = {"cuore": with_cuore(case), "unguarded": with_cuore(case, guarded=False), "gcc": with_gcc(case)}
    for who, run in runs.items():
        if not is_right(case, run):
            raise SystemExit(f"{who} is wrong on {case.name}")
    # PoCL 7.1 miscompiles the sort when its loops are unrolled; options that give wrong results do not count.
    runs |= {f"pocl{index}": run for index, run in enumerate(with_pocl(case)) if is_right(case, run)}
    times = best_times(runs, rounds)
    pocl = [times.pop(who) for who in list(times) if who.startswith("pocl")]
    return times | ({"pocl": min(pocl)} if pocl else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(CASES), help="default: all")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--json", type=Path, help="also write the seconds here")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = {}
    print(f"{'kernel':12}{'cuore ms':>10}{'PoCL ms':>10}{'gcc ms':>10}{'x PoCL':>9}{'x gcc':>8}{'guard':>8}")
    for name in options.kernels:
        row = rows[name] = measure(CASES[name](), options.rounds)
        ours, pocl, gcc = row["cuore"], row.get("pocl", float("nan")), row["gcc"]
        print(
            f"{name:12}{ours * 1e3:10.2f}{pocl * 1e3:10.2f}{gcc * 1e3:10.2f}"
            f"{pocl / ours:9.2f}{gcc / ours:8.2f}{ours / row['unguarded'] - 1:8.0%}",
            flush=True,
        )
    for peer, title in (("pocl", "PoCL"), ("gcc", "gcc"), ("unguarded", "cuore without the guard")):
        if all(peer in row for row in rows.values()):
            ratio = geometric_mean(row[peer] / row["cuore"] for row in rows.values())
            print(f"geometric mean: {ratio:.2f} times the speed of {title}")
        else:
            print(f"{title} was not found; install it and pyopencl")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
