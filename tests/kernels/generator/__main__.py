"""Checks a range of seeds. Each runs in a worker process, so that a crash or a hang is reported as such."""

import argparse
import multiprocessing
import os
import sys
import time
from multiprocessing.connection import wait

from generator.check import serve, source_of

_PATIENCE_SECONDS = 60


def outcomes(seeds, device, processes):
    """Yields each seed with what went wrong, or None."""
    context, busy = multiprocessing.get_context("spawn"), {}

    def give_next(process=None, connection=None):
        if (seed := next(seeds, None)) is None:
            return
        if process is None:
            connection, theirs = context.Pipe()
            process = context.Process(target=serve, args=(device, theirs), daemon=True)
            process.start()
        connection.send(seed)
        busy[connection] = process, seed, time.monotonic()

    for _ in range(processes):
        give_next()
    while busy:
        ready = wait(list(busy), 1)
        late = [c for c, (*_, start) in busy.items() if time.monotonic() - start > _PATIENCE_SECONDS]
        for connection in {*ready, *late}:
            process, seed, _ = busy.pop(connection)
            try:
                problem, usable = connection.recv() if connection in ready else ("it timed out", False)
            except EOFError:
                problem, usable = "the process died", False
            yield seed, problem
            if usable:
                give_next(process, connection)
            else:
                process.kill()
                give_next()


def main():
    parser = argparse.ArgumentParser(prog="python -m generator", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", help="the seed after the last")
    parser.add_argument("--device", default="cpu", choices=("cpu", "gpu"))
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no seed after this long")
    parser.add_argument("--show", action="store_true", help="print the first seed's kernel instead")
    options = parser.parse_args()
    if options.show:
        print(source_of(options.first))
        return 0
    os.environ.setdefault("CUORE_CACHE_MAX_MB", "0")
    os.environ.setdefault("CUORE_VERIFY", "1")
    deadline = time.monotonic() + options.seconds
    seeds = (
        s for s in range(options.first, options.stop or options.first + 1) if time.monotonic() < deadline
    )
    checked = failed = 0
    for seed, problem in outcomes(seeds, options.device, options.processes):
        checked += 1
        if problem:
            failed += 1
            print(f"seed {seed}: {problem}", flush=True)
    print(f"{failed} of the {checked} seeds from {options.first} on failed on the {options.device}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
