"""The flows that read a conversation's scopes, and deliver its changes to them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._topic_tags import stalled_for
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.message import scopes_for
from instar_proto.questions import Answer
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.questions.extraction import KnownRef
from instar_proto.times import DAY
from instar_proto.topics._briefing.text import Contents, as_fixed, contents
from instar_proto.topics._briefing.unread import ELSEWHERE, Unread
from instar_proto.topics._checking.verdict import (
    ArcVerdict,
    Asker,
    arc_verdict,
    as_final,
    for_call,
    guarded,
    known,
)
from instar_proto.topics._items.evidence import Ref
from instar_proto.topics._items.selection import bygone, offered
from instar_proto.topics._items.vectors import Meaning
from instar_proto.topics._scopes.outbox import (
    Acknowledged,
    Delivered,
    ItemCopy,
    writable,
)
from instar_proto.topics._scopes.writes import qualified
from instar_proto.topics.machine import Topic

_LETTERS = "abcdefgh"


class ScopeItems(Struct, frozen=True):
    """The items of one scope that a model is shown."""

    scope: str
    refs: tuple[KnownRef, ...]
    is_crowded: bool
    forgets: int
    retired: tuple[KnownRef, ...] = ()
    """A few items that no longer hold, for capture's prompt."""


def others(topic: str, scopes: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each scope's position and name. A topic that names itself first leaves the rest read-only."""
    return ((place, scope) for place, scope in enumerate(scopes) if scope != topic)


def offers(
    topic: str,
    scopes: Sequence[str],
    about: str,
    meaning: Meaning | None,
    budget: int | None,
    *,
    queued: bool,
) -> Flow[list[Contents]]:
    """What each scope has for a briefing. One that cannot be read is left out."""

    def view(is_fixed: bool, scope: Topic, now: float) -> tuple[Contents, bool]:
        settings = scope.settings
        offer = contents(
            scope.beliefs,
            None,
            now,
            scope.about(about, meaning),
            budget or settings.briefing_chars,
            settings.max_per_section,
            recall_faded=settings.recall_faded,
            is_alone=False,
        )
        for item in (*offer.items, *offer.withdrawn):
            item.holder = scope.name
        if is_fixed:
            return as_fixed(offer), False
        warned_at = scope.state.head.warned_at
        return offer, warned_at is not None and now < warned_at + settings.backlog_days * DAY

    found = []
    for place, scope in others(topic, scopes):
        with suppress(StoreError):
            look = partial(view, place > 0)
            offer, was_warned = yield from flow.read(Topic, scope, look, queued=queued)
            found.append(offer)
            if was_warned:
                stalled = yield from flow.tagged(Topic, stalled_for(scope), 2)
                if any(name != topic for _, name in stalled):
                    found[-1] = replace(offer, extras=(*offer.extras, ELSEWHERE))
    return found


def items_in_scopes(
    topic: str,
    scopes: Sequence[str],
    about: str,
    meaning: Meaning | None,
    most: int,
    *,
    weak: bool = False,
    is_call: bool = False,
) -> Flow[list[ScopeItems]]:
    """The scopes' items to show a model: `most` of the first, and as many of all the others.

    The read-only ones come first, since they change least. One that cannot be read is left out.
    """

    def view(place: int, scope: Topic, now: float) -> ScopeItems:
        beliefs, is_fixed = scope.beliefs, place > 0
        room = most // (len(scopes) - 1) if is_fixed else most
        with_weak = weak and not is_fixed
        refs = offered(beliefs, now, scope.about(about, meaning), room, observations=with_weak)
        refs = for_call(beliefs, refs, now, room) if is_call else refs
        letter = _LETTERS[place : place + 1] or f"s{place}."

        def shown(refs: list[Ref]) -> tuple[KnownRef, ...]:
            pairs = ((ref, beliefs.confidence(ref, now)) for ref in refs)
            return tuple(known(ref, level, f"{letter}{ref.seq}", is_fixed) for ref, level in pairs)

        retired = bygone(beliefs, now, scope.about(about, meaning)) if with_weak else []
        return ScopeItems(scope.name, shown(refs), len(refs) >= room, scope.forgets, shown(retired))

    found = []
    for place, scope in reversed(list(others(topic, scopes))):
        with suppress(StoreError):
            found.append((yield from flow.read(Topic, scope, partial(view, place), queued=True)))
    return found


def refs_of(from_scopes: Sequence[ScopeItems]) -> tuple[KnownRef, ...]:
    return sum((each.refs for each in from_scopes), ())


def with_ranks(question: ArcCheck, scope: str | None, unread: Sequence[Unread]) -> Flow[ArcCheck]:
    """The question, saying whose unread messages cannot change the writable scope's items."""

    def view(topic: Topic, now: float) -> ArcCheck:
        beliefs = topic.state.beliefs
        items = (
            guarded(item, beliefs, unread, now) if item.id in beliefs.refs else item
            for item in question.items
        )
        return replace(question, items=tuple(items))

    return (yield from flow.read(Topic, scope, view, queued=True)) if scope else question


def verdicts(
    topic: str,
    from_scopes: Sequence[ScopeItems],
    question: ArcCheck,
    answer: Answer,
    answers: str | None,
    asker: Asker | None,
) -> Flow[list[ArcVerdict]]:
    """The check's verdict for each scope whose items the model named."""

    def view(scope: Topic, now: float) -> ArcVerdict:
        message = answers and qualified(topic, answers)
        return arc_verdict(scope.beliefs, question, answer, now, answers=message, asker=asker)

    reading = question.read(answer) if from_scopes else None
    if reading is None:
        return []
    named = {*reading.acts_on, *reading.contradicts, *reading.asks_about, *reading.completes}
    named.update(reading.overruled)
    found = []
    for each in from_scopes:
        if named and any(ref.id in named for ref in each.refs):
            verdict = yield from flow.read(Topic, each.scope, view, queued=True)
            verdict = as_final(verdict) if each.refs[0].fixed else verdict
            found.append(replace(verdict, scope=each.scope) if verdict.fire else verdict)
    return found


def holder_of(topic: str, ref_id: str) -> Flow[str]:
    """The topic that has an item: this one, or a scope that its messages have written to."""
    named: Sequence[str] = yield from flow.read(Topic, topic, lambda m, _: m.written_scopes)
    for name in dict.fromkeys((topic, *scopes_for(topic), *named)):
        if (yield from flow.read(Topic, name, lambda m, _: ref_id in m.beliefs.refs, queued=True)):
            return name
    return topic


def copies(
    topic: str, scopes: tuple[str, ...], ref_ids: Sequence[str]
) -> Flow[tuple[ItemCopy, ...]]:
    """Copies of those of the items `ref_ids` that the writable scope holds."""

    def view(scope: Topic, _: float) -> tuple[ItemCopy, ...]:
        refs = filter(None, map(scope.beliefs.refs.get, ref_ids))
        return tuple(ItemCopy(scope.name, replace(ref, places_taken={})) for ref in refs)

    if (scope := writable(topic, scopes)) and ref_ids:
        with suppress(StoreError):
            return (yield from flow.read(Topic, scope, view, queued=True))
    return ()


def forward(topic: str) -> Flow[int]:
    """Deliver a topic's queued changes to their scopes, and give the last one's number, or 0."""
    changes = yield from flow.read(Topic, topic, lambda m, _: m.state.outbox.changes(), queued=True)
    for scope, run in groupby(changes, key=lambda numbered: numbered[1].scope):
        yield from flow.send(Topic, scope, Delivered(topic, tuple(run)))
    return changes[-1][0] if changes else 0


def reach_scopes(topic: str) -> Flow[None]:
    """Bring a topic's scopes up to date now, so that what it lost is gone from them as well."""
    if last := (yield from forward(topic)):
        yield from flow.send(Topic, topic, Acknowledged(last))
