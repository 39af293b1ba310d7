"""Timing that shrugs off a busy machine: the best of several rounds."""

from math import exp
from timeit import Timer


def decayed(c, k, d):
    return c * exp(-k * d)


def seconds(statement, number, rounds=9, **names):
    """One run of a callable, or of a statement over `names`, which spares it a wrapper's call."""
    return min(Timer(statement, globals=names).repeat(rounds, number)) / number


def one_unit():
    """U: one call of a plain Python function that returns `c * exp(-k * d)`."""
    return seconds("decayed(0.4, 0.004, 75.0)", 50_000, decayed=decayed)
