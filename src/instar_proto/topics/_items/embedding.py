"""The flows that embed items and messages. If one fails, matching by words is used instead."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from instar_proto import flow
from instar_proto.errors import StoreError, TaskFailed
from instar_proto.flow import Flow
from instar_proto.text import redact
from instar_proto.topics._items.selection import ends_of
from instar_proto.topics._items.vectors import PROBE, Meaning, Space, Vector, compact
from instar_proto.topics.events import Embed, Embedded
from instar_proto.topics.machine import Topic

_BATCH = 31  # With the probe, 32: a common limit.
_BATCH_SECONDS = 120
_ITEM_CHARACTERS, _MESSAGE_CHARACTERS = 400, 1000
# Small models take 256 or 512 tokens, and some servers refuse a longer text. `_TOKEN` overcounts.
_MAX_TOKENS = 480
_TOKEN = re.compile(rb"[A-Za-z]{1,3}|\S")


def embed(texts: Sequence[str], seconds: float) -> Flow[tuple[Space, list[Vector]]]:
    """Embed texts, and identify the embedder that did so. Raises `TaskFailed`."""
    name, rows = yield from flow.perform(Embed((*map(_short, texts), PROBE), seconds))
    vectors = compact(rows, len(texts) + 1)
    if vectors is None:
        raise TaskFailed("bad_output")
    return Space(name, vectors.pop()), vectors


def _short(text: str) -> str:
    while len(_TOKEN.findall(text.encode())) > _MAX_TOKENS:
        text = ends_of(text, len(text) * 3 // 4)
    return text


def meaning_of(
    topic: str,
    text: str,
    seconds: float | None,
    scopes: Sequence[str] = (),
    *,
    messages_to: int = 0,
) -> Flow[Meaning | None]:
    """A text's vector, once the topics' items have theirs, or what there is when time is up.

    The topic's messages are waited for too, up to the `seq` `messages_to`.
    """
    if seconds is None or not text.strip():
        return None
    start = yield from flow.now()
    excerpt = ends_of(redact(ends_of(text, 8 * _MESSAGE_CHARACTERS)), _MESSAGE_CHARACTERS)
    try:
        space, [vector] = yield from embed([excerpt], seconds)
        yield from embedded(dict.fromkeys(scopes, 0) | {topic: messages_to}, space, start, seconds)
    except (TaskFailed, StoreError):
        return None
    return Meaning(space, vector)


def embedded(
    topics: Mapping[str, int | None], space: Space, start: float, seconds: float
) -> Flow[None]:
    """Wait for vectors of each topic's items, and of its messages up to a `seq` (None for all).

    The wait ends `seconds` after `start` at the latest.
    """

    def is_ready(machine: Topic, _: float) -> bool:
        last, wanted = machine.history.cursors.last, topics[machine.name]
        wanted = last if wanted is None else wanted
        is_current = not (machine.beliefs.refs or wanted) or machine.state.vectors.are_in(space)
        return is_current and last - machine.unembedded >= wanted and not machine.lacks_vectors

    behind = []
    for name in topics:
        if not (yield from flow.read(Topic, name, is_ready, queued=True)):
            yield from flow.send(Topic, name, Embedded(space))
            behind.append(name)
    for name in behind:
        left = max(0, min(seconds, start + seconds - (yield from flow.now())))
        yield from flow.wait_until(Topic, name, is_ready, left)


def embed_items(topic: str) -> Flow[None]:
    """Embed the items that lack a vector, then the messages. After a failure, the next retries."""
    return flow.in_turn(f"embed {topic}", _embed_items(topic))


def _embed_items(topic: str) -> Flow[None]:
    """Embed batches until none is left, as no second task starts while this one runs."""

    def batch(machine: Topic, now: float) -> tuple[dict[str, str], int, dict[int, str]] | None:
        refs = reversed(machine.beliefs.refs.values()) if machine.lacks_vectors else ()
        lacking = (ref for ref in refs if ref.id not in machine.state.vectors)
        if items := {ref.id: ref.text[:_ITEM_CHARACTERS] for ref in islice(lacking, _BATCH)}:
            return items, 0, {}
        if machine.unembedded > 0:
            return {}, *machine.state.message_vectors.lacking(_BATCH, now)
        return None

    done: set[str | int] = set()
    restarts = 0
    with suppress(TaskFailed, StoreError):
        while lacking := (yield from flow.read(Topic, topic, batch, queued=True)):
            items, end, texts = lacking
            if not done.isdisjoint(items or [end]):
                # The embedder changed. One that keeps changing must not keep us here.
                if (restarts := restarts + 1) > 1:
                    return
                done.clear()
            space, vectors = yield from embed([*items.values(), *texts.values()], _BATCH_SECONDS)
            of_items = tuple(zip(items, vectors, strict=False))
            of_messages = tuple(zip(texts, texts.values(), vectors, strict=False))
            yield from flow.send(Topic, topic, Embedded(space, of_items, of_messages, end))
            done.update(items or [end])


def embed_stored() -> Flow[None]:
    """Embed what was stored before there was this embedder. It also gets a local model loaded."""
    with suppress(TaskFailed, StoreError):
        space, _ = yield from embed([], _BATCH_SECONDS)
        for topic in (yield from flow.names(Topic)):
            with suppress(StoreError):
                if not (yield from _is_embedded(topic, space)):
                    yield from flow.send(Topic, topic, Embedded(space))
                    yield from embed_items(topic)
                    if not (yield from _is_embedded(topic, space)):
                        space, _ = yield from embed([], _BATCH_SECONDS)  # Stop if it is down.


class Trial(Struct, frozen=True):
    """How an embedder did when it was tried."""

    dimension: int
    seconds: float
    is_steady: bool
    outdated_topics: int
    """How many of the first hundred topics have vectors that another embedder made."""


def try_embedder(seconds: float) -> Flow[Trial]:
    """Time the embedder's second call, as the first may load a model. Raises `TaskFailed`."""
    first, _ = yield from embed([], seconds)
    start = yield from flow.now()
    space, _ = yield from embed(["Is the embedder working?"], seconds)
    took = (yield from flow.now()) - start

    def is_outdated(machine: Topic, now: float) -> bool:
        return len(machine.state.vectors) > 0 and not machine.state.vectors.are_in(space)

    outdated = 0
    with suppress(StoreError):
        for topic in (yield from flow.names(Topic))[:100]:
            outdated += yield from flow.read(Topic, topic, is_outdated)
    return Trial(len(space.probe.values), took, first.matches(space), outdated)


def _is_embedded(topic: str, space: Space) -> Flow[bool]:
    def test(machine: Topic, now: float) -> bool:
        is_current = not machine.beliefs.refs or machine.state.vectors.are_in(space)
        return is_current and not machine.lacks_vectors

    return flow.read(Topic, topic, test, queued=True)
