"""How costs grow with the record. Times are CPU times, and the two sides of a ratio take turns."""

import json
import random
import sqlite3
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from itertools import accumulate, count
from statistics import mean, median

import anyio
import pytest
from msgspec.structs import replace

from benchmarks import turns
from instar_adapters import Instar
from instar_adapters.stores import SQLiteStore
from instar_proto.history._rows import Entry
from instar_proto.machine import Index
from instar_proto.runtime import Snapshot
from instar_proto.text import digest
from instar_proto.times import DAY
from instar_proto.topics import Topic, events
from tests.support import postgres

IDS = count()
DICE = random.Random(0)
ITEM_SHARE = 0.2
"""Of users' messages, the share that yield an item."""
SYLLABLES = [first + last for first in "bdfgklmnprstvz" for last in ("a", "o", "un", "ir", "el")]
WORDS = ["the", "and", "to", "of", "we", "it", "is", "for", "that", "with"] * 3
WORDS += ["".join(DICE.choices(SYLLABLES, k=2)) for _ in range(8000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
"""As in English, some two words in five are stop words, and a few others are very common."""


def prose(characters):
    words = DICE.choices(WORDS, cum_weights=ZIPF, k=characters // 3)
    sentences = (" ".join(words[start : start + 12]) for start in range(0, len(words), 12))
    return ". ".join(sentences)[:characters].strip()


def new_id():
    return f"{DICE.getrandbits(128):032x}"


def snapshot(messages=0, items=0, age=0):
    """A topic whose messages have all been read."""
    topic, now = Topic("t", new_id), time.time() - age
    texts = [prose(60) for _ in range(min(messages, 20_000))]
    for seq in range(1, messages + 1):
        text, author = DICE.choice(texts), ("agent", "user")[seq % 2]
        entry = Entry(
            topic.history.next_seq(), f"old-{seq}", author, text, now, digest=digest(text)
        )
        topic.history.add(entry if seq % 2 else replace(entry, answers=seq - 1))
    topic.state.head.progress.read_to = messages
    facts = [f"Service {n} runs in region {n}" for n in range(turns.ITEMS)]
    facts += (prose(50) for _ in range(items))
    effects = [each for text in facts for each in topic.handle(events.Record(text), now)]
    terms = [effect for effect in effects if isinstance(effect, Index)]
    return Snapshot(1, None, topic.records.take_changes(), terms)


def fill(store, topics):
    store.open()
    with closing(store):
        store.fill((f"topic/{name}", each) for name, each in topics.items())


class Chat:
    """Turns of a set length with an instant model, which finds an item in some."""

    def __init__(self, characters=(60, 80)):
        self.asked, self.answered = characters
        self.item = None

    async def model(self, prompt):
        if not (self.item and prompt.name.startswith("topic-extraction")):
            return await turns.model(prompt)
        text, self.item = self.item, None
        signal = {"signal": "new-ref", "refKind": "fact", "stance": "firm"}
        return json.dumps({"signals": [signal | {"text": text, "quote": text}]})

    async def turn(self, instar, topic):
        text, answer = prose(self.asked), prose(self.answered)
        self.item = text[:50].rpartition(" ")[0] if DICE.random() < ITEM_SHARE else None

        async def agent(context, text):
            return answer

        turn = await instar.reply(topic, text, agent, sender="ana", message_id=next(IDS))
        assert turn.review.send and await instar.topics.caught_up(topic, 30)


class Times(defaultdict):
    def __init__(self):
        super().__init__(list)

    async def take(self, case, side, call):
        start = time.process_time()
        result = await call
        self[case, side].append(time.process_time() - start)
        return result

    def report(self, target, case, large, small, at_most, typical=median):
        costs = [typical(self[case, side]) for side in (large, small)]
        target(f"record: {case}, at {int(small):,}", 1000 * costs[1], scale="ms")
        target(
            f"record: {case}, at {int(large):,} against that", costs[0] / costs[1], at_most=at_most
        )


def test_a_long_topic(tmp_path, target):
    sizes = {"100": 100, "10_000": 10_000, "100_000": 100_000}
    path, chat, times = tmp_path / "a.db", Chat(), Times()
    fill(SQLiteStore(path), {name: snapshot(size, age=DAY) for name, size in sizes.items()})

    async def measure():
        for name in [*sizes] * 12:
            async with Instar.open(path, model=chat.model) as instar:
                await chat.turn(instar, "another")
                await times.take("a cold turn", name, chat.turn(instar, name))
                for _ in range(3):
                    await times.take("a warm turn", name, chat.turn(instar, name))
            async with Instar.open(path) as instar:
                await instar.topics.messages("another")
                last = instar.topics.messages(name, limit=20)
                assert len(await times.take("the last 20 messages", name, last)) == 20
        async with (
            Instar.open(path, model=chat.model) as one,
            Instar.open(path, model=chat.model) as other,
        ):
            for instar in (one, other) * 20:
                for name in ("100", "100_000"):
                    await times.take("a turn of two processes", name, chat.turn(instar, name))
        async with Instar.open(path) as instar:
            for query in [prose(40) for _ in range(100)]:
                for name in ("10_000", "100_000"):
                    await times.take("a search", name, instar.topics.search_messages(name, query))

    anyio.run(measure)
    for case in ("a cold turn", "a warm turn", "a turn of two processes", "the last 20 messages"):
        times.report(target, case, "100_000", "100", at_most=1.5)
    times.report(target, "a warm turn", "100_000", "10_000", at_most=1.5)
    times.report(target, "a search", "100_000", "10_000", at_most=3)


def test_a_briefing_that_quotes(tmp_path, target):
    sizes, path, times = {"10_000": 10_000, "100_000": 100_000}, tmp_path / "a.db", Times()
    fill(SQLiteStore(path), {name: snapshot(size, age=86_400) for name, size in sizes.items()})

    async def measure():
        async with Instar.open(path) as instar:
            for about in [prose(60) for _ in range(100)]:
                for name in sizes:
                    text = await times.take("a briefing", name, instar.briefing(name, about))
                    assert "EARLIER MESSAGES" in text
                    await times.take("a briefing about nothing", name, instar.briefing(name))

    anyio.run(measure)
    for case in ("a briefing", "a briefing about nothing"):
        times.report(target, case, "100_000", "10_000", at_most=3)


@pytest.mark.parametrize("kind", ["SQLite", "PostgreSQL"])
def test_two_processes_take_turns(tmp_path, target, kind):
    """Two `Instar`s share nothing but the store. Means, as a rare reload is part of the price."""
    sizes, chat, times = {"100": 100, "1_000": 1000, "10_000": 10_000}, Chat(), Times()
    case = f"items, a turn of two processes on {kind}"

    async def measure(url):
        async with (
            Instar.open(url, model=chat.model) as one,
            Instar.open(url, model=chat.model) as other,
        ):
            for number, instar in enumerate((one, other) * 40):
                for name in sizes:
                    turn = chat.turn(instar, name)
                    await (turn if number < 4 else times.take(case, name, turn))

    with ExitStack() as stack:
        if kind == "SQLite":
            store = SQLiteStore(url := tmp_path / "a.db")
        elif postgres.programs():
            from instar_adapters.stores.postgres import PostgresStore

            url = stack.enter_context(postgres.running_server()).new_database()
            store = PostgresStore(url)
        else:
            pytest.skip("PostgreSQL is not installed")
        fill(store, {name: snapshot(items=size) for name, size in sizes.items()})
        anyio.run(measure, url)
    for large, small in (("1_000", "100"), ("10_000", "1_000")):
        times.report(target, case, large, small, at_most=3, typical=mean)


@pytest.mark.parametrize("characters", [(40, 80), (200, 800), (2000, 4000)])
def test_what_a_turn_stores(tmp_path, target, characters):
    store, chat, many = turns.Counted(tmp_path / "a.db"), Chat(characters), 200

    async def size_after(number):
        async with Instar.open(store, model=chat.model) as instar:
            for turn in range(number):
                await chat.turn(instar, f"telegram-{1234567890 + turn % 4}")
        with closing(sqlite3.connect(store.path)) as db:
            sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return db.execute(sql).fetchone()[0], store.commits

    before, after = anyio.run(size_after, 40), anyio.run(size_after, many)
    size, commits = ((new - old) / many for old, new in zip(before, after, strict=True))
    name = f"record: a turn of {sum(characters):,} characters"
    target(f"{name}, stored", size, at_most=3 * sum(characters) + 2000, scale="B")
    target(f"{name}, commits", round(commits, 1), at_most=3, scale="")


def test_forgetting_a_message(tmp_path, target):
    times, stores = Times(), {"10_000": 1, "1_000_000": 100}
    topic = snapshot(messages=10_000)
    for name, topics in stores.items():
        fill(SQLiteStore(tmp_path / name), dict.fromkeys(range(topics), topic))

    async def measure():
        async with (
            Instar.open(tmp_path / "10_000") as small,
            Instar.open(tmp_path / "1_000_000") as large,
        ):
            for seq in range(101, 10_000, 200):
                for name, instar in zip(stores, (small, large), strict=True):
                    start = time.perf_counter()
                    await times.take("forgetting a message", name, instar.deleted(0, f"old-{seq}"))
                    times["forgetting, with the disk", name].append(time.perf_counter() - start)
                    [left] = await instar.topics.messages(0, before=seq + 1, limit=1)
                    assert left.seq != seq or not left.text

    anyio.run(measure)
    for case in ("forgetting a message", "forgetting, with the disk"):
        times.report(target, case, "1_000_000", "10_000", at_most=3)
