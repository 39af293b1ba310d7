"""Each benchmark states a ratio to a baseline from the same run. A miss is printed, not failed."""

import pytest

from benchmarks.timing import one_unit

RESULTS = []


@pytest.fixture
def unit():
    """U, in seconds. It is timed beside each benchmark, as a machine's speed wanders."""
    return one_unit()


@pytest.fixture
def target():
    def record(name, measured, *, at_most=None, at_least=None, scale="x"):
        if at_most is not None:
            goal, verdict = f"<= {at_most:g}", "met" if measured <= at_most else "MISSED"
        elif at_least is not None:
            goal, verdict = f">= {at_least:g}", "met" if measured >= at_least else "MISSED"
        else:
            goal, verdict = "", "reported"
        RESULTS.append(f"{name:<72}{measured:>10.2f} {scale:<4}{goal:<10}{verdict}")

    return record


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("targets")
    for line in RESULTS:
        terminalreporter.line(line)
