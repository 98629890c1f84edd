"""Interleaved timing, so that whatever disturbs the machine disturbs every contender."""

import os
import random
import statistics
import time

os.environ["CUORE_CPU_TIER"] = "optimized"  # No time is that of quick code, or of leaving it.


def best_times(runs, rounds=10, clock=time.perf_counter):
    """The least seconds that each function of a dict took.

    Contenders that share arrays warm the cache for each other. So each runs three times in a row, and
    every round has a new order.
    """
    best, rng = dict.fromkeys(runs, float("inf")), random.Random(0)
    for _ in range(rounds):
        for name, run in rng.sample(list(runs.items()), len(runs)):
            for _ in range(3):
                start = clock()
                run()
                best[name] = min(best[name], clock() - start)
    return best


def is_right(case, run):
    case.arguments[-1][:] = 1
    run()
    return case.is_right(case.arguments[-1])


def geometric_mean(ratios):
    return statistics.geometric_mean(list(ratios))
