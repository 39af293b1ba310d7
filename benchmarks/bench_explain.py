"""A page of a conversation of 100,000 messages and of one of 100, on SQLite. They take turns."""

import time

import anyio
import pytest

from benchmarks.bench_record import fill, new_id, prose
from instar_adapters import Instar
from instar_adapters.stores import SQLiteStore
from instar_proto.history._rows import Called, Drafted, Entry, Figures
from instar_proto.runtime import Snapshot
from instar_proto.times import DAY, iso
from instar_proto.topics import Topic
from tests.support.http import client_for

SIZES = {"few": 100, "many": 100_000}
SPAN = 20 * DAY


def conversation(messages, now):
    """Each turn has a call, a draft that was sent back, and an answer."""
    topic, texts = Topic("t", new_id), [prose(120) for _ in range(50)]
    history, cost = topic.history, Figures(900, 1, 800, 40)
    for turn in range(messages // 2):
        at, text = now - SPAN + SPAN * 2 * turn / messages, texts[turn % 50]
        asked = Entry(history.next_seq(), f"m{turn}", "user", text, at)
        history.add(asked)
        history.add_call(Called("look_up", '{"order":7}', '"Found."', asked.id), at)
        history.note_turn(asked, at, cost, draft=Drafted("No.", "block", is_sent_back=True))
        history.note_turn(asked, at, cost, draft=Drafted(text, "pass", True))
        answer = Entry(history.next_seq(), f"a{turn}", "agent", text, at, answers=asked.seq)
        history.note_sent(asked, answer, at)
        history.add(answer)
        topic.state.effects.clear()
    topic.state.head.progress.read_to = messages
    return Snapshot(1, None, topic.records.take_changes())


@pytest.mark.timeout(900)
def test_a_page_of_a_long_conversation(tmp_path, target):
    path, now = tmp_path / "a.db", time.time()
    fill(SQLiteStore(path), {name: conversation(size, now) for name, size in SIZES.items()})
    # Each round asks for another place, so that the long one's rows are not at hand.
    views = {
        "the newest page": lambda size, share: "",
        "an earlier page": lambda size, share: f"before={51 + int(share * (size - 51))}",
        "a date": lambda size, share: f"date={iso(now - SPAN * (1 - share))[:10]}",
        "an opened turn": lambda size, share: f"turn=m{int(share * size / 2)}",
    }

    async def measure():
        async with Instar.open(path) as instar, client_for(instar) as client:
            for name, query in views.items():
                costs = {topic: [] for topic in SIZES}
                for share in (number / 31 for number in range(31)):
                    for topic, size in SIZES.items():
                        address = f"/dashboard-conversation?topic={topic}&{query(size, share)}"
                        start = time.process_time()
                        page = await client.get(address)
                        costs[topic].append(time.process_time() - start)
                        assert page.text.count('<div class="said') == 50
                many, few = (sorted(costs[topic])[15] for topic in ("many", "few"))
                target(f"conversation: {name}, of 100 messages", 1000 * few, scale="ms")
                target(f"conversation: {name}, of 100,000 to of 100", many / few, at_most=1.5)

    anyio.run(measure)
