import json
import subprocess
import sys
import time

import pytest

from benchmarks.timing import seconds
from instar_adapters.cli import main
from instar_proto.topics._items.beliefs import Beliefs
from instar_proto.topics._items.evidence import Evidence

NOW = 75 * 86400.0


def ref_with(events):
    beliefs = Beliefs()
    ref = beliefs.add("r", "fact", "x")
    for number in range(events):
        beliefs.fold(Evidence("r", "user-reref" if number else "extract-user", str(number), number))
    return beliefs, ref


@pytest.mark.parametrize("events", [5, 5000])
@pytest.mark.parametrize(("read", "limit"), [("confidence", 4), ("project", 10)])
def test_reading(benchmark, unit, target, read, limit, events):
    beliefs, ref = ref_with(events)
    method = getattr(beliefs, read)
    benchmark.pedantic(method, (ref, NOW), rounds=30, iterations=5000)
    cost = benchmark.stats.stats.min / unit
    target(f"topics: {read} at {events:,} events", cost, at_most=limit, scale="U")


def test_folding(unit, target):
    events = [Evidence("r", "user-reref", f"m{n}", n) for n in range(5000)]

    def fold_all():
        fold = ref_with(1)[0].fold
        for event in events:
            fold(event)

    target("topics: folding an event", seconds(fold_all, 1) / 5000 / unit, at_most=50, scale="U")


def test_track_grows_linearly(tmp_path, target):
    def track(count, attempt=0):
        path = tmp_path / f"{count}-{attempt}.json"
        roles = ("user", "assistant")
        chat = [{"role": roles[n % 2], "content": f"Rule {n} applies here"} for n in range(count)]
        path.write_text(json.dumps(chat))
        start = time.perf_counter()
        assert main(["track", str(path), "--db", f"{path}.db"]) == 0
        return time.perf_counter() - start

    track(100)
    # A short run can fall in a quiet moment and a long one cannot, so both get equal time.
    short = sum(track(1000, attempt) for attempt in range(5))
    long = track(10_000)
    short += sum(track(1000, attempt) for attempt in range(5, 10))
    target("topics: track on 10,000 messages, against 1,000", long / (short / 10), at_most=12)


MANY_TOPICS = """
import os, subprocess, sys, anyio
from instar_adapters import Instar

def megabytes():
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024

async def main():
    async with Instar.open(sys.argv[1]) as instar:
        before = megabytes()
        for topic in range(10_000):
            await instar.receive(topic, f"Topic {topic} ships on Friday")
            await instar.topics.caught_up(topic)
        print(megabytes() - before)

anyio.run(main)
"""


def test_memory_of_many_topics(tmp_path, target):
    grown = subprocess.check_output([sys.executable, "-c", MANY_TOPICS, tmp_path / "a.db"])
    target("topics: growth over 10,000 topics", float(grown), at_most=100, scale="MB")
