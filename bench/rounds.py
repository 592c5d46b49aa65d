"""Short alternating rounds, and the arithmetic on them."""

from bisect import bisect_left
from math import ceil
from statistics import median


def alternate(contenders, rounds, warm_up=False):
    """Each contender's result in each round. A contender is a function of the round's number.

    A machine's speed drifts within seconds, so only results from the same round are compared.
    The order turns round each time, so that no one always follows the same neighbour.
    """
    if warm_up:
        alternate(contenders, 1)
    results = {name: [] for name in contenders}
    for number in range(rounds):
        for name in reversed(contenders) if number % 2 else contenders:
            results[name].append(contenders[name](number))
    return results


def percentile(values, percent):
    """By nearest rank."""
    return sorted(values)[ceil(len(values) * percent / 100) - 1]


def p50(rounds):
    return [percentile(values, 50) for values in rounds]


def p99(rounds):
    return [percentile(values, 99) for values in rounds]


def worst_window_median(timings, width=500_000, step=50_000):
    """The highest median duration of the calls that start within any `width` microseconds."""
    starts, durations = zip(*sorted(timings), strict=True)
    edges = range(starts[0], max(starts[0], starts[-1] - width + step) + 1, step)
    windows = (durations[bisect_left(starts, edge) : bisect_left(starts, edge + width)] for edge in edges)
    return max(median(window) for window in windows if window)
