"""The topic area's flows. Briefing and ArcCheck fail open: a broken store stops no reply."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.machine import Task, Tick
from instar_proto.message import Message
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.runtime import Assembly
from instar_proto.text import without_blocks
from instar_proto.topics._arccheck import (
    MAX_OFFERED,
    NO_ITEMS,
    ArcVerdict,
    arc_question,
    arc_verdict,
    unchecked,
    without_asking,
)
from instar_proto.topics._briefing import Briefing
from instar_proto.topics._embedding import embed_stored as embed_stored
from instar_proto.topics._embedding import meaning_of
from instar_proto.topics._embedding import try_embedder as try_embedder
from instar_proto.topics._shortlist import Shortlist
from instar_proto.topics._spec import SPEC
from instar_proto.topics._vectors import Meaning
from instar_proto.topics.events import Backfill, MayPropose
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicHooks, TopicSettings
from instar_proto.topics.views import RefList, listed

T = TypeVar("T")

_BACKFILL_BATCH = 100
_STALLED_SECONDS = 5


def install(assembly: Assembly, settings: TopicSettings, hooks: TopicHooks | None = None) -> None:
    """Add this area to an assembly of your own."""
    assembly.add(SPEC, settings, hooks)


def briefing(
    topic: str, *, queued: bool = False, about: str | None = None, budget: int | None = None
) -> Flow[str]:
    """The topic's briefing. `about` is embedded only if words alone would leave something out."""

    def read(meaning: Meaning | None) -> Flow[tuple[Briefing, float | None]]:
        def view(machine: Topic, now: float) -> tuple[Briefing, float | None]:
            made = machine.briefing(now, about=about, budget=budget, meaning=meaning)
            return made, machine.embed_wait

        return flow.read(Topic, topic, view, queued=queued)

    about = about and without_blocks(about)
    try:
        brief, wait = yield from read(None)
        if about and brief.omitted and (meaning := (yield from meaning_of(topic, about, wait))):
            brief, _ = yield from read(meaning)
    except StoreError:
        return ""
    if brief.text:
        served = {
            "capture.briefing_served": 1,
            "capture.briefing_refs_settled": len(brief.settled.shown),
            "capture.briefing_refs_tentative": len(brief.tentative.shown),
        }
        yield from flow.tally(Topic, topic, served)
    return brief.text


def search(topic: str, query: str, limit: int) -> Flow[RefList]:
    """The items that bear on `query` and are not retired, best first."""
    wait = yield from flow.read(Topic, topic, lambda m, _: m.embed_wait if m.beliefs.refs else None)
    meaning = yield from meaning_of(topic, query, wait)

    def view(machine: Topic, now: float) -> RefList:
        found = Shortlist(machine.beliefs, now, machine.about(query, meaning)).found(limit)
        return listed(machine, found, now)

    return (yield from flow.read(Topic, topic, view))


def caught_up(topic: str, seconds: float | None) -> Flow[bool]:
    """Wait for the messages that the topic has now to be captured. False if time ran out."""
    arrivals = yield from flow.read(
        Topic, topic, lambda machine, _: machine.state.head.arrivals, queued=True
    )
    return (
        yield from flow.wait_until(
            Topic, topic, lambda machine, _: machine.has_captured(arrivals), seconds
        )
    )


class Backfilled(Struct, frozen=True):
    """`degraded` messages were not read, for the reason in `failure`; a rerun retries them."""

    new: int
    degraded: int
    failure: str | None


class Progressed(Task, frozen=True):
    """So many of the past messages are done."""

    done: int


def backfill(topic: str, messages: Sequence[Message]) -> Flow[Backfilled]:
    """Capture past messages, a batch at a time so that the backlog never overflows."""

    def look(view: Callable[[Topic], T]) -> Flow[T]:
        return flow.read(Topic, topic, lambda machine, _: view(machine), queued=True)

    new = 0
    for start in range(0, len(messages), _BACKFILL_BATCH):
        batch = tuple(messages[start : start + _BACKFILL_BATCH])
        new += (yield from flow.send(Topic, topic, Backfill(batch))).count("accepted")
        while not (yield from caught_up(topic, _STALLED_SECONDS)):
            yield from flow.send(Topic, topic, Tick())  # No worker may be there to end a wait.
            waiting = yield from look(lambda machine: len(machine.state.backlog))
            yield from flow.perform(Progressed(start + max(0, len(batch) - waiting)))
        yield from flow.perform(Progressed(start + len(batch)))
        if (yield from look(lambda machine: machine.has_given_up)):
            break
    unread = yield from look(lambda machine: sum(machine.lacks(m.id) for m in messages))
    failure = yield from look(lambda machine: machine.state.head.last_failure)
    return Backfilled(new, unread, failure if unread else None)


def check(topic: str, draft: str, wait: float) -> Flow[ArcVerdict]:
    """ArcCheck, after a bounded wait for capture: the user may have just reversed a decision."""
    try:
        is_current = yield from caught_up(topic, wait)
        verdict = yield from _check(topic, draft)
    except StoreError:
        return unchecked("the store could not be used")
    return replace(verdict, caught_up=is_current)


def _check(topic: str, draft: str) -> Flow[ArcVerdict]:
    def read(meaning: Meaning | None) -> Flow[tuple[ArcCheck | None, float | None]]:
        def view(machine: Topic, now: float) -> tuple[ArcCheck | None, float | None]:
            near = machine.about(draft, meaning).similarity
            return arc_question(machine.beliefs, draft, now, similarity=near), machine.embed_wait

        return flow.read(Topic, topic, view, queued=True)

    question, wait = yield from read(None)
    is_full = question is not None and len(question.items) >= MAX_OFFERED
    if is_full and (meaning := (yield from meaning_of(topic, draft, wait))):
        question, _ = yield from read(meaning)
    if question is None:
        return unchecked(NO_ITEMS)
    answer = yield from flow.ask(question)
    verdict = yield from flow.read(
        Topic,
        topic,
        lambda machine, now: arc_verdict(machine.beliefs, question, answer, now),
        queued=True,
    )
    ran = {"capture.arccheck_fired": 1, "capture.arccheck_signalled": int(verdict.fire)}
    yield from flow.tally(Topic, topic, ran)
    if verdict.ref_id and not (yield from flow.send(Topic, topic, MayPropose(verdict.ref_id))):
        return without_asking(verdict)
    return verdict
