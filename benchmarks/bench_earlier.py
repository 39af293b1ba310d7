"""How much of a question's labelled evidence the briefing quotes, beside plain search.

`INSTAR_PUBLIC_DATA` names a folder with `recall/locomo-*.json` and `recall/beam-*.json`, in the
shape that docs/accuracy.md gives. Without it, these are skipped.
"""

import json
import os
import re
from collections import Counter
from importlib.util import find_spec
from math import log
from pathlib import Path
from statistics import mean

import pytest

from instar_adapters.testing import Harness
from instar_proto._terms import terms_of
from instar_proto.history._passages import passages
from instar_proto.message import Message
from instar_proto.topics.settings import TopicSettings

BUDGET = TopicSettings().briefing_chars
DAY, RUN = 86_400, 25
TARGETS = {"locomo": 75, "beam": 65}
LENT = {"alone": (), "with neighbours": (0.55, 0.3, 0.15)}


def words(text):
    return " ".join(re.findall(r"\w+", text.casefold()))


def is_quoted(message, shown):
    """25 of its words in a row, or all of a shorter one."""
    said = words(message).split()
    starts = range(max(1, len(said) - RUN + 1))
    return any(" ".join(said[start : start + RUN]) in shown for start in starts)


def share_quoted(chat, briefings):
    texts = {message["id"]: message["text"] for message in chat["messages"]}
    for question, briefing in zip(chat["questions"], briefings, strict=True):
        if evidence := [texts[name] for name in question["evidence"] if name in texts]:
            shown = words(briefing)
            yield 100 * mean(is_quoted(text, shown) for text in evidence)


def plain_search(chat, lent):
    """BM25 over the users' passages, with dates and speakers, and the whole budget to itself.

    Each lends the shares `lent` of its score to the passages one, two and more places away.
    """
    lines = [
        f"  - 2026-01-01 {message['sender'] or 'user'}: {message['text'][start:end]}"
        for message in chat["messages"]
        if message["author"] == "user"
        for start, end in passages(message["text"])
    ]
    terms = [set(terms_of(line)) for line in lines]
    having, usual = Counter(t for each in terms for t in each), mean(map(len, terms))
    for question in chat["questions"]:
        asked = set(terms_of(question["text"]))
        weights = {t: log(1 + (len(lines) - having[t] + 0.5) / (having[t] + 0.5)) for t in asked}
        scores = [sum(map(weights.get, asked & t)) / (0.6 + 0.4 * len(t) / usual) for t in terms]
        own = dict(enumerate(scores))
        for n in own:
            scores[n] += sum(
                share * (own.get(n - away, 0) + own.get(n + away, 0))
                for away, share in enumerate(lent, 1)
            )
        kept, room = [], BUDGET
        for score, line in sorted(zip(scores, lines, strict=True), reverse=True):
            if score and len(line) < room:
                kept.append(line)
                room -= len(line) + 1
        yield "\n".join(kept)


def chats_in(folder, name):
    paths = sorted(Path(folder, "recall").glob(f"{name}-*.json"))
    return [json.loads(path.read_bytes()) for path in paths]


async def briefings_of(chat, **options):
    said = [
        Message(m["id"], m["author"], m["text"], m["sender"], m["at"]) for m in chat["messages"]
    ]
    async with Harness.open(now=said[-1].at + DAY, **options) as kit:
        kit.patience = 600
        await kit.instar.topics.backfill("chat", said)
        await kit.idle()
        briefings = [await kit.instar.briefing("chat", each["text"]) for each in chat["questions"]]
        # Words stand in for a broken embedder, and their figure must not pass for its.
        assert [c.detail for c in await kit.instar.checks() if c.status == "error"] == []
    assert all(len(briefing) <= BUDGET for briefing in briefings)
    return briefings


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("embed", [None, "local"])
@pytest.mark.parametrize("name", TARGETS)
async def test_evidence_that_is_quoted(name, embed, target):
    if not (folder := os.environ.get("INSTAR_PUBLIC_DATA")):
        pytest.skip("set INSTAR_PUBLIC_DATA to the folder of public data")
    if embed and not find_spec("onnxruntime"):
        pytest.skip("the local extra is not installed")
    ours, plain = [], {} if embed else {way: [] for way in LENT}
    for chat in chats_in(folder, name):
        ours += share_quoted(chat, await briefings_of(chat, embed=embed))
        for way, shares in plain.items():
            shares += share_quoted(chat, plain_search(chat, LENT[way]))
    label = f"{name}: evidence quoted, {'with MiniLM' if embed else 'by words'}"
    target(label, mean(ours), at_least=TARGETS[name], scale="%")
    for way, shares in plain.items():
        target(f"{name}: plain search, {way}", mean(shares), scale="%")
