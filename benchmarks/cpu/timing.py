"""Interleaved timing, so that whatever disturbs the machine disturbs every contender."""

import statistics
import time


def best_times(runs, rounds=10):
    """The least seconds that each function of a dict took. Each runs twice in a row, to warm the cache."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for name, run in runs.items():
            for _ in range(2):
                start = time.perf_counter()
                run()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def is_right(case, run):
    case.arguments[-1][:] = 1
    run()
    return case.is_right(case.arguments[-1])


def geometric_mean(ratios):
    return statistics.geometric_mean(list(ratios))
