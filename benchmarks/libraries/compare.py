"""Times a library's kernels on the CPU device, warm, beside the library's own simulator.

Usage: compare.py [LIBRARY...]. Each LIBRARY_cases.py beside this file has `CASES`: functions that set a
kernel up and return two more, one that runs it to its end and one that checks its result.
"""

import json
import os
import subprocess
import sys
import time
from importlib import import_module
from statistics import geometric_mean

# The variable that turns on each library's simulator, and how many times quicker cuore is to be.
SIMULATORS = {"numba": ("NUMBA_ENABLE_CUDASIM", 1000), "triton": ("TRITON_INTERPRET", 100)}


def time_cases(library, repeats):
    """A simulator compiles nothing, so its one run needs no other before it."""
    seconds = {}
    for case in import_module(f"{library}_cases").CASES:
        run, check = case()
        times = []
        for repeat in range(repeats):
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
            if not repeat:
                check()
        seconds[case.__name__] = min(times)
    return seconds


def measure(library, repeats, launcher, **settings):
    command = [sys.executable, *launcher, __file__, "--time", library, str(repeats)]
    environment = os.environ | settings | {"PYTHONWARNINGS": "ignore", "CUORE_CPU_TIER": "optimized"}
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def compare(library):
    variable, target = SIMULATORS[library]
    ours = measure(library, 20, ["-m", "cuore", "run"], CUORE_BACKEND="cpu")
    theirs = measure(library, 1, [], **{variable: "1"})
    print(f"| {library} | cuore, ms | {variable}=1, ms | Ratio |\n|---|---|---|---|")
    for name, seconds in ours.items():
        print(f"| {name} | {seconds * 1e3:.2f} | {theirs[name] * 1e3:,.0f} | {theirs[name] / seconds:,.0f} |")
    mean = geometric_mean(theirs[name] / seconds for name, seconds in ours.items())
    print(f"| Geometric mean (target {target:,}) | | | {mean:,.0f} |\n")
    return mean >= target


if __name__ == "__main__":
    if sys.argv[1:2] == ["--time"]:
        print(json.dumps(time_cases(sys.argv[2], int(sys.argv[3]))))
    else:
        verdicts = [compare(library) for library in sys.argv[1:] or SIMULATORS]
        sys.exit(not all(verdicts))
