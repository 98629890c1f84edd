"""Time the benchmark kernels on one core, in processor time: cuore, PoCL, Intel's OpenCL and gcc."""

import argparse
import json
import os
import statistics
import time
from pathlib import Path

os.environ.update(CUORE_BACKEND="cpu", CUORE_CPU_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.update(POCL_CPU_MAX_CU_COUNT="1", POCL_MAX_PTHREAD_COUNT="1", DPCPP_CPU_NUM_CUS="1")

from cases import CASES
from everyday import EVERYDAY, SET_ASIDE
from peers import OPENCL_RUNTIMES, with_cuore, with_gcc, with_opencl
from timing import best_times, geometric_mean, is_right

KERNELS = CASES | EVERYDAY
GROUPS = {"tuned": [name for name in KERNELS if name not in SET_ASIDE], "aside": SET_ASIDE, "all": KERNELS}
PEERS = (*OPENCL_RUNTIMES, "gcc", "unguarded")
FASTER = "faster"  # of the two OpenCL runtimes, kernel by kernel


def measure(case, peers, rounds):
    runs = {("cuore", 0): with_cuore(case)}
    if "unguarded" in peers:
        runs["unguarded", 0] = with_cuore(case, guarded=False)
    if "gcc" in peers and case.name in CASES:
        runs["gcc", 0] = with_gcc(case)
    for (who, _), run in runs.items():
        if not is_right(case, run):
            raise SystemExit(f"{who} is wrong on {case.name}")
    # PoCL 7.1 miscompiles the sort when its loops are unrolled; options that give wrong results do not count.
    for who in (each for each in OPENCL_RUNTIMES if each in peers):
        runs |= {(who, index): run for index, run in enumerate(with_opencl(case, who)) if is_right(case, run)}
    row = {}
    for (who, _), seconds in best_times(runs, rounds, time.process_time).items():
        row[who] = min(seconds, row.get(who, seconds))
    if opencl := [row[who] for who in OPENCL_RUNTIMES if who in row]:
        row[FASTER] = min(opencl)
    return row


def print_row(name, row):
    times = (f"{row[who] * 1e3:10.3f}" if who in row else " " * 10 for who in ("cuore", *PEERS))
    ratios = (f"{row[who] / row['cuore']:10.2f}" if who in row else " " * 10 for who in ("PoCL", FASTER))
    print(f"{name + '*' * (name in SET_ASIDE):14}", *times, *ratios, sep="", flush=True)


def print_summary(rows, peers):
    print(f"\n{'* set aside':22}{'kernels':>8}{'mean':>8}{'median':>8}{'least':>8}")
    for who in (*peers, FASTER):
        if not any(who in row for row in rows.values()):
            print(f"over {who}: not run")
        for group, names in GROUPS.items():
            if ratios := {n: row[who] / row["cuore"] for n, row in rows.items() if n in names and who in row}:
                least = min(ratios, key=ratios.get)
                figures = geometric_mean(ratios.values()), statistics.median(ratios.values()), ratios[least]
                print(f"{f'{group}, over {who}':22}{len(ratios):8}", *(f"{f:7.2f}" for f in figures), least)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=["all"], help=f"names, or any of {', '.join(GROUPS)}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--json", type=Path, help="also write the seconds here")
    options = parser.parse_args()
    names = dict.fromkeys(name for word in options.kernels for name in GROUPS.get(word, [word]))
    if unknown := [name for name in names if name not in KERNELS]:
        parser.error(f"there is no kernel {unknown[0]}; use any of {', '.join([*GROUPS, *KERNELS])}")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = {}
    print(f"{'ms':14}", *(f"{who:>10}" for who in ("cuore", *PEERS, "x PoCL", f"x {FASTER}")), sep="")
    for name in names:
        rows[name] = measure(KERNELS[name](), options.peers, options.rounds)
        print_row(name, rows[name])
    print_summary(rows, options.peers)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
