"""The page's search among a million messages and among 10,000, in topics of 100, on SQLite."""

import os
import time

import anyio
import pytest

from benchmarks.bench_record import Chat, Times, fill, new_id, prose
from instar_adapters import Instar
from instar_adapters.stores import SQLiteStore
from instar_proto.history._rows import Entry
from instar_proto.migrations import indexed
from instar_proto.runtime import Snapshot
from instar_proto.topics import Topic
from tests.support.http import client_for

LARGE = int(os.environ.get("BENCH_MESSAGES", "1000000"))
IN_A_TOPIC, RARE_IN = 100, 10
# A word that is rare among many that begin alike, its beginning, and the commonest of all.
RARE, COMMON = "kobarusta", "parcel"
QUERIES = {
    "a rare word, with no topic in memory": (RARE, 3),
    "a rare word": (RARE, 3),
    "a rare word's beginning": (RARE[:6], 3),
    "a word of one message in ten": (COMMON, None),
    "a rare word and a common one": (f"{RARE} {COMMON}", None),
}


def a_topic(has_rare):
    topic = Topic("t", new_id)
    for seq in range(1, IN_A_TOPIC + 1):
        text = prose(60) + f" {COMMON}" * (seq % 10 == 0) + f" {RARE}" * (has_rare and seq == 50)
        topic.history.add(Entry(topic.history.next_seq(), f"m{seq}", "user", text, time.time()))
    topic.state.head.progress.read_to = IN_A_TOPIC
    return indexed(("topic/t", Snapshot(1, None, topic.records.take_changes())))[1]


@pytest.mark.timeout(1200)
def test_a_search_across_topics(tmp_path, target):
    plain, rare, times = [a_topic(False) for _ in range(100)], a_topic(True), Times()
    sizes = {"10_000": 10_000 // IN_A_TOPIC, str(LARGE): LARGE // IN_A_TOPIC}
    for name, count in sizes.items():
        every = count // RARE_IN
        topics = {f"t{n}": plain[n % 100] if n % every else rare for n in range(count)}
        fill(SQLiteStore(tmp_path / name), topics)

    async def measure():
        chat = Chat()
        for name in [*sizes] * 5:
            async with (
                Instar.open(tmp_path / name, model=chat.model) as instar,
                client_for(instar) as client,
            ):
                await client.get("/dashboard?q=nothing")
                for case, (query, _) in QUERIES.items():
                    asking = client.get("/dashboard", params={"q": query})
                    page = await times.take(f"a search for {case}", name, asking)
                    assert page.text.count('class="hit"') == RARE_IN
                for number in range(11, 19):
                    await times.take("a turn among topics", name, chat.turn(instar, f"t{number}"))

    anyio.run(measure)
    for case, (_, at_most) in QUERIES.items():
        times.report(target, f"a search for {case}", str(LARGE), "10_000", at_most=at_most)
    times.report(target, "a turn among topics", str(LARGE), "10_000", at_most=1.5)
