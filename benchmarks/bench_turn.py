"""What a user pays for: a whole turn, with its capture."""

import os
import sys
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

import anyio
import pytest

from benchmarks import turns
from benchmarks.conftest import RELEASE, SECOND_RELEASE, source_of
from benchmarks.timing import round_process
from instar_adapters import Instar

ROUNDS = 9
IDS = count()


def turn_process(folder, source, options):
    folder.mkdir()
    command = [sys.executable, turns.__file__, folder, *options]
    return round_process(command, os.environ | {"PYTHONPATH": str(source)})


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_turn_against_the_releases(tmp_path, target, release, is_gated):
    sources = {
        "now": Path(__file__).parents[1] / "src",
        RELEASE: release,
        SECOND_RELEASE: source_of(SECOND_RELEASE, tmp_path),
    }
    with ExitStack() as stack:
        sides = [
            stack.enter_context(turn_process(tmp_path / name, source, ["gated"] * is_gated))
            for name, source in sources.items()
        ]
        new, *olds = zip(*([run() for run in sides] for _ in range(ROUNDS)), strict=True)

    name = "turn, gates and a daily cap on" if is_gated else "turn"
    target(f"{name}: CPU", 1000 * median(one["cpu"] for one in new), scale="ms")
    commits = median(one["commits"] for one in new)
    target(f"{name}: commits", commits, at_most=6 if is_gated else 3, scale="")
    for commit, old in zip((RELEASE, SECOND_RELEASE), olds, strict=True):
        share = median(ours["cpu"] / theirs["cpu"] for theirs, ours in zip(old, new, strict=True))
        goal = None if is_gated else {RELEASE: 0.5, SECOND_RELEASE: 0.8}[commit]
        target(f"{name}: CPU, against {commit}", share, at_most=goal)
        target(f"{name}: commits in {commit}", median(one["commits"] for one in old), scale="")


async def message(instar, topic):
    """The CPU time of one message and its capture."""
    number, start = next(IDS), time.process_time()
    await instar.receive(topic, f"What is the plan for step {number}?", message_id=number)
    assert await instar.topics.caught_up(topic, 30)
    return time.process_time() - start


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
