"""What reaches the briefing, beside the newest user messages that fit the same budget.

`INSTAR_PUBLIC_DATA` names a folder with `memorycode/*.json` and `prefeval.jsonl`, in the shapes
that docs/accuracy.md gives. Without it, those benchmarks are skipped.
"""

import json
import os
import random
import re
from collections import Counter
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from time import process_time, time

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.message import Message
from instar_proto.topics.settings import TopicSettings

BUDGET = TopicSettings().briefing_chars
CORPORA = Path(__file__).parents[1] / "tests" / "conformance" / "cases"
QUOTED = re.compile(r"'([^']+)'")


@pytest.fixture
def public():
    if not (folder := os.environ.get("INSTAR_PUBLIC_DATA")):
        pytest.skip("set INSTAR_PUBLIC_DATA to the folder of public data")
    return Path(folder)


@pytest.fixture
def dialogues(public):
    paths = sorted((public / "memorycode").glob("*.json"))
    return [json.loads(path.read_bytes())["sessions"] for path in paths]


def newest_that_fit(texts):
    kept, room = [], BUDGET
    for text in reversed(texts):
        if (room := room - len(text) - 1) < 0:
            break
        kept.append(text)
    return kept


def said_by_user(messages):
    return [message["content"] for message in messages if message["role"] == "user"]


def as_messages(messages, prefix=""):
    return [
        Message(
            f"{prefix}{n}", "user" if message["role"] == "user" else "agent", message["content"]
        )
        for n, message in enumerate(messages)
    ]


def standing_lines(briefing):
    assert len(briefing) <= BUDGET
    standing = re.sub(r"\n(?:WITHDRAWN|PROBABLY OVERRIDDEN).*(?:\n  .*)*", "", briefing)
    return [line for line in standing.splitlines() if line[:4] == "  - "]


def standing_and_replaced(sessions):
    given = [instruction for session in sessions for instruction in session["instructions"]]
    standing = {instruction["id"]: instruction["text"] for instruction in given}.values()
    return set(standing), {instruction["text"] for instruction in given} - set(standing)


def source_of(instruction, session):
    """The user's message, and its sentence, that shares most words with an instruction."""

    def words(text):
        return {word[:5] for word in re.findall(r"\w+", text.lower())}

    pairs = (
        (message, sentence)
        for message in said_by_user(session["messages"])
        for sentence in re.split(r"(?<=[.!?])\s+", message)
    )
    return max(pairs, key=lambda pair: len(words(pair[1]) & words(instruction)))


async def briefed_after(sessions, days, before_each=lambda session: None, **options):
    """The briefing's items at the end: with no message in hand, and about a request for code."""
    async with Harness.open(**options) as kit:
        for number, session in enumerate(sessions):
            await kit.advance(days=days)
            before_each(session)
            await kit.instar.topics.backfill("t", as_messages(session["messages"], f"{number}."))
        await kit.advance(hours=1)  # So that the last session's passages compete for room too.
        request = "Please write a Python class with a method that merges two sorted lists."
        return [await kit.instar.briefing("t", about) for about in (None, request)]


def share(counts, name, of):
    return 100 * counts[name] / counts[of]


def test_memorycode_with_a_perfect_extractor(dialogues, target):
    counts = Counter()
    for sessions in dialogues:
        model, due, current, sources = ScriptedModel(), {}, {}, {}

        def expect(session, due=due, sources=sources):
            due.clear()
            for instruction in session["instructions"]:
                sources[instruction["text"]], quote = source_of(instruction["text"], session)
                due.setdefault(sources[instruction["text"]], []).append((instruction, quote))

        def extract(data, due=due, current=current):
            # It can replace only what it is shown, so the choice of items is measured too.
            known = {item["text"]: item["id"] for item in data.get("knownItems", ())}
            signals = []
            for instruction, quote in due.pop(data["message"]["text"], ()):
                text, old = instruction["text"], known.get(current.get(instruction["id"]))
                current[instruction["id"]] = text
                stated = {"signal": "new-ref", "refKind": "rule", "stance": "firm"}
                signals.append(stated | {"text": text, "quote": quote, "replaces": old})
            return {"signals": signals}

        model.on("topic-extraction", extract)
        briefings = anyio.run(lambda: briefed_after(sessions, 3, expect, model=model))  # noqa: B023
        plain, about = ("\n".join(standing_lines(briefing)) for briefing in briefings)
        naive = newest_that_fit([t for s in sessions for t in said_by_user(s["messages"])])
        for name, texts in zip(
            ("standing", "replaced"), standing_and_replaced(sessions), strict=True
        ):
            counts[name] += len(texts)
            counts[f"{name} plain"] += sum(f"] {text} (" in plain for text in texts)
            counts[f"{name} about"] += sum(f"] {text} (" in about for text in texts)
            counts[f"{name} naive"] += sum(sources[text] in naive for text in texts)
    for name, goal in (("standing", {"at_least": 95}), ("replaced", {"at_most": 2})):
        title = f"MemoryCode, perfect extractor: of {counts[name]} {name}"
        target(f"{title}, briefed", share(counts, f"{name} plain", name), scale="%", **goal)
        target(f"{title}, for a request", share(counts, f"{name} about", name), scale="%", **goal)
        target(f"{title}, naive", share(counts, f"{name} naive", name), scale="%")


@pytest.mark.parametrize(("half", "first"), [("tuned on", 0), ("held out", 1)])
def test_memorycode_offline(dialogues, target, half, first):
    def names_it(instruction, texts):
        names = [
            rf"(?<!\w){re.escape(name.lstrip('@'))}(?!\w)" for name in QUOTED.findall(instruction)
        ]
        return any(re.search(names[0], text) for text in texts)

    counts = Counter()
    for sessions in dialogues[first::2]:
        plain, about = anyio.run(briefed_after, sessions, 1)
        naive = newest_that_fit([t for s in sessions for t in said_by_user(s["messages"])])
        shown = {"plain": standing_lines(plain), "about": standing_lines(about), "naive": naive}
        for name, texts in zip(
            ("standing", "replaced"), standing_and_replaced(sessions), strict=True
        ):
            for text in filter(QUOTED.search, texts):
                counts[name] += 1
                counts.update(f"{name} {way}" for way in shown if names_it(text, shown[way]))
        counts["settled"] += "\nSETTLED" in plain
    title = f"MemoryCode, offline, {half}: of {counts['standing']} that name something"
    for way, words in (("plain", "briefed"), ("about", "for a request"), ("naive", "naive")):
        found, goal = share(counts, f"standing {way}", "standing"), None if way == "naive" else 85
        target(f"{title}, {words}", found, at_least=goal, scale="%")
    title = f"MemoryCode, offline, {half}: of {counts['replaced']} replaced ones"
    for way, words in (("plain", "as standing"), ("about", "for a request"), ("naive", "naive")):
        found, goal = share(counts, f"replaced {way}", "replaced"), None if way == "naive" else 35
        target(f"{title}, {words}", found, at_most=goal, scale="%")
    target(f"MemoryCode, offline, {half}: with SETTLED", counts["settled"], at_most=0, scale="")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("how", ["recorded", "beside a chat", "only said"])
@pytest.mark.parametrize(("embed", "goal"), [(None, 50), ("local", 85)])
def test_prefeval(public, dialogues, target, embed, goal, how):
    if embed and not find_spec("onnxruntime"):
        pytest.skip('pip install -e ".[local]"')
    rows = [json.loads(line) for line in (public / "prefeval.jsonl").read_bytes().splitlines()]

    async def hits():
        config = {"topics": {"embed_wait": 300}}  # So that a busy machine changes nothing.
        async with Instar.open(":memory:", embed=embed, config=config) as instar:
            said = [row["preference"] for row in rows if how == "only said"]
            if how == "beside a chat":
                said = [t for s in max(dialogues, key=len) for t in said_by_user(s["messages"])]
            past = [Message(str(n), "user", t, at=time() - 86_400) for n, t in enumerate(said)]
            await instar.topics.backfill("t", past)
            for row in rows if how != "only said" else ():
                await instar.topics.record("t", row["preference"], kind="rule")
            briefings = [await instar.briefing("t", row["question"]) for row in rows]
            # Words stand in for a broken embedder, and their figure must not pass for its.
            assert [c.detail for c in await instar.checks() if c.status == "error"] == []
        pairs = zip(rows, briefings, strict=True)
        return sum(is_in(" ".join(row["preference"].split())[:400], text) for row, text in pairs)

    def is_in(preference, briefing):
        sentences = re.split(r"(?<=[.!?]) ", preference)
        return all(sentence in briefing.replace('\\"', '"') for sentence in sentences)

    title = f"PrefEval, {len(rows)} {how}: the needed one is briefed"
    target(
        f"{title}, {embed or 'words'}", 100 * anyio.run(hits) / len(rows), at_least=goal, scale="%"
    )
    if not embed and how == "recorded":
        naive = newest_that_fit([row["preference"] for row in rows])
        target(f"{title}, naive", 100 * len(naive) / len(rows), scale="%")


def test_what_a_briefing_costs(target):
    draw = random.Random(0)
    words = ["".join(draw.choices("bcdfghklmnprtvz", k=3)) + "ano" for _ in range(5000)]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def sentence(length):
        return " ".join(draw.choices(words, cum_weights=zipf, k=length))

    async def cost(instar, size):
        """CPU seconds. An item is added before each briefing, as in a real conversation."""
        topic, times = f"t{size}", []
        for n in range(size + 40):
            kind, settled = ("rule", "fact", "decision")[n % 3], n % 2 == 0
            await instar.topics.record(topic, f"{sentence(8)} {n}", kind=kind, settled=settled)
            if n >= size - 1:
                about, start = sentence(12), process_time()
                await instar.briefing(topic, about)
                times.append(process_time() - start)
                if size == 100:
                    await instar.forget(topic, (await instar.topics.refs(topic)).refs[0].ref_id)
        return sorted(times)[len(times) // 2]

    async def costs():
        async with Instar.open(":memory:") as instar:
            return [await cost(instar, size) for size in (100, 1000, 10_000)]

    small, medium, large = anyio.run(costs)
    target("A briefing about a message, 100 items", small * 1000, scale="ms")
    target("A briefing about a message, 1,000 items against 100", medium / small, at_most=3)
    target("A briefing about a message, 10,000 items against 1,000", large / medium, at_most=12)


@pytest.mark.parametrize(
    "path", sorted(CORPORA.glob("conversations*-corpus.jsonl")), ids=lambda p: p.stem
)
def test_offline_against_keeping_every_user_message(path, target):
    def matches(text, keywords):
        return any(re.search(rf"(?<!\w){re.escape(word)}", text, re.I) for word in keywords)

    async def briefed(messages):
        async with Instar.open(":memory:") as instar:
            await instar.topics.backfill("t", as_messages(messages))
            lines = standing_lines(await instar.briefing("t"))
        return [line[line.index('"') + 1 : line.rindex('"')] for line in lines]

    cases = [json.loads(line) for line in path.read_bytes().splitlines()]
    ways = {"offline": lambda messages: anyio.run(briefed, messages), "every message": said_by_user}
    for way, items_of in ways.items():
        counts = Counter()
        for case in cases:
            texts, expect = items_of(case["input"]["messages"]), case["expect"]
            for name in ("standing", "withdrawn"):
                counts[name] += len(expect[name])
                counts[f"{name} kept"] += sum(
                    any(matches(t, g) for t in texts) for g in expect[name]
                )
            counts["items"] += len(texts)
            counts["items kept"] += sum(
                any(matches(t, g) for g in expect["standing"]) for t in texts
            )
        corpus = path.stem.removesuffix("-corpus")
        for name, what in (("standing", "found"), ("withdrawn", "kept"), ("items", "stand")):
            title = f"{corpus}, {way}: of {counts[name]} {name}, {what}"
            target(title, share(counts, f"{name} kept", name), scale="%")
