"""Timing that shrugs off a busy machine: the best of several rounds."""

import json
import subprocess
from contextlib import contextmanager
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


@contextmanager
def round_process(command, env):
    """Gives a function that has another process run a round, and gives the JSON that it prints."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, bufsize=0) as process:

        def run():
            process.stdin.write(b"\n")
            return json.loads(process.stdout.readline())

        run()  # To warm it up.
        yield run
