"""Each benchmark states a ratio to a baseline from the same run. A miss is printed, not failed."""

import subprocess
import tarfile
from pathlib import Path

import pytest

from benchmarks.timing import one_unit

RESULTS = []
RELEASE = "8ad83f8"
SECOND_RELEASE = "6c2556b"


def source_of(commit, folder):
    """A commit's `src`, from git. Put it first on a child process's PYTHONPATH."""
    command = ["git", "archive", "--output", folder / "src.tar", commit, "src"]
    if subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True).returncode:
        pytest.skip(f"this checkout lacks commit {commit}")
    with tarfile.open(folder / "src.tar") as archive:
        archive.extractall(folder, filter="data")
    return folder / "src"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return source_of(RELEASE, tmp_path_factory.mktemp("release"))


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
        RESULTS.append(f"{name:<84}{measured:>10.2f} {scale:<4}{goal:<10}{verdict}")

    return record


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("targets")
    for line in RESULTS:
        terminalreporter.line(line)
