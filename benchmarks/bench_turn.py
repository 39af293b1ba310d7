"""What a user pays for: a whole turn, with its capture, and how that grows with history."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median

import anyio
import pytest

from benchmarks import turns
from benchmarks.conftest import RELEASE
from instar_adapters import Instar

ROUNDS = 9
IDS = count()


@contextmanager
def turn_process(folder, source, options):
    """Gives a function that runs a round of turns in a process of its own."""
    folder.mkdir()
    with subprocess.Popen(
        [sys.executable, turns.__file__, folder, *options],
        env=os.environ | {"PYTHONPATH": str(source)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as process:

        def run():
            process.stdin.write(b"\n")
            return json.loads(process.stdout.readline())

        run()  # To warm it up.
        yield run


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_turn_against_the_last_release(tmp_path, target, release, is_gated):
    sources = {"old": release, "new": Path(__file__).parents[1] / "src"}
    with ExitStack() as stack:
        sides = [
            stack.enter_context(turn_process(tmp_path / name, source, ["gated"] * is_gated))
            for name, source in sources.items()
        ]
        old, new = zip(*([run() for run in sides] for _ in range(ROUNDS)), strict=True)

    name = "turn, gates and a daily cap on" if is_gated else "turn"
    share = median(ours["cpu"] / theirs["cpu"] for theirs, ours in zip(old, new, strict=True))
    target(f"{name}: CPU", 1000 * median(one["cpu"] for one in new), scale="ms")
    target(f"{name}: CPU, against {RELEASE}", share, at_most=None if is_gated else 0.5)
    commits = [median(one["commits"] for one in side) for side in (old, new)]
    target(f"{name}: commits in {RELEASE}", commits[0], scale="")
    target(f"{name}: commits", commits[1], at_most=6 if is_gated else 3, scale="")


async def message(instar, topic):
    """The CPU time of one message and its capture."""
    number, start = next(IDS), time.process_time()
    await instar.receive(topic, f"What is the plan for step {number}?", message_id=number)
    assert await instar.topics.caught_up(topic, 30)
    return time.process_time() - start


def test_history_costs_nothing_cold_or_shared(tmp_path, target):
    sizes, times = (100, 10_000), defaultdict(list)

    def open_store():
        return Instar.open(tmp_path / "a.db", model=turns.model)

    async def measure():
        async with open_store() as instar:
            for size in sizes:
                for number in range(size):
                    text = f"What is the plan for step {number}?"
                    await instar.receive(size, text, message_id=next(IDS))
                assert await instar.topics.caught_up(size, 300)
        for size in sizes * 30:
            async with open_store() as instar:
                await message(instar, "another")
                times["cold", size].append(await message(instar, size))
        async with open_store() as one, open_store() as other:
            for instar in (one, other) * 50:
                for size in sizes:
                    times["two drivers by turns", size].append(await message(instar, size))

    anyio.run(measure)
    for case in ("cold", "two drivers by turns"):
        ratio = median(times[case, 10_000]) / median(times[case, 100])
        target(f"turn: a message after 10,000, against after 100 ({case})", ratio, at_most=1.5)


def test_many_topics_in_rotation(tmp_path, target):
    async def rotate(instar, topics, messages):
        return sum([await message(instar, number % topics) for number in range(messages)])

    async def measure():
        async with (
            Instar.open(tmp_path / "few.db", model=turns.model) as few,
            Instar.open(tmp_path / "many.db", model=turns.model) as many,
        ):
            for instar, topics in ((few, 200), (many, 2000)):
                for topic in range(topics):
                    for item in range(turns.ITEMS):
                        await instar.topics.record(topic, f"Service {item} runs in region {item}")
                await rotate(instar, topics, topics)
            return median(
                [await rotate(many, 2000, 2000) / await rotate(few, 200, 2000) for _ in range(3)]
            )

    ratio = anyio.run(measure)
    target("turn: a message with 2,000 topics in rotation, against 200", ratio, at_most=1.5)
