"""The flow that checks a draft or a tool call against the items. It fails open."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from instar_proto import flow
from instar_proto._topic_tags import unread_for_scope
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.message import scopes_for
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.topics._briefing.text import rules_key
from instar_proto.topics._briefing.unread import Unread, unread_for
from instar_proto.topics._capture.flows import is_stalled, wait_for_capture
from instar_proto.topics._checking.context import (
    Occasion,
    asker_of,
    context_for,
    only_asks,
    rules_shown,
    scopes_in_hand,
    unread_in_hand,
)
from instar_proto.topics._checking.verdict import (
    MAX_DRAFT_CHARACTERS,
    MAX_OFFERED,
    NO_ITEMS,
    NOT_READ,
    ArcVerdict,
    Asker,
    against_message,
    arc_question,
    arc_verdict,
    combined,
    short_of,
    unchecked,
    without_asking,
)
from instar_proto.topics._items.embedding import meaning_of
from instar_proto.topics._items.vectors import Meaning
from instar_proto.topics._scopes.flows import (
    ScopeItems,
    items_in_scopes,
    others,
    refs_of,
    verdicts,
    with_ranks,
)
from instar_proto.topics._scopes.outbox import writable
from instar_proto.topics._scopes.writes import qualified
from instar_proto.topics.events import MayPropose, Overruled
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicHooks

_MAX_AWAITED = 20
_QUICK_MODEL_SECONDS = 0.25
_QUICK_CAPTURE_SECONDS = 0.04
"""How long after a message came a check still waits for its capture. No draft comes so soon."""


def with_unread(topic: str, scopes: Sequence[str], but: Occasion | None = None) -> Flow[list[str]]:
    """Which of a topic, its scopes and those that write to them hold users' unread words.

    The message in hand of `but` does not count, if a check can take it into account itself.
    """

    def until(machine: Topic, now: float) -> float:
        if but and machine.name == topic and unread_in_hand(machine, but):
            return machine.state.head.lost_until
        return machine.state.unread_until

    now, found = (yield from flow.now()), []
    for name in dict.fromkeys((topic, *scopes)):
        if now < (yield from flow.read(Topic, name, until, queued=True)):
            found.append(name)
    for scope in scopes:
        tagged = yield from flow.tagged(Topic, unread_for_scope(scope), _MAX_AWAITED)
        found += [name for until, name in tagged if now < float(until) and name != topic]
    return list(dict.fromkeys(found))


class Fingerprints(NamedTuple):
    """Fingerprints of what users have said: of all of it, and of all but the message answered."""

    everything: object
    otherwise: object


def fingerprints(
    topic: str, scopes: Sequence[str], wait: float, but: Occasion | None = None
) -> Flow[Fingerprints | None]:
    """Fingerprint what users have said, after a bounded wait for capture.

    None if the store fails.
    """

    def mark(machine: Topic, _: float) -> Fingerprints:
        head, beliefs = machine.state.head, machine.beliefs
        said = (but and but.message_id) or head.answering or ""
        said = said if machine.name == topic else qualified(topic, said)
        others = (ref for ref in reversed(beliefs.refs) if not beliefs.is_backed_by(ref, said))
        last, withdrawn = next(reversed(beliefs.refs), None), len(beliefs.index.withdrawn())
        return Fingerprints((head.turn, last, withdrawn), (head.turn, next(others, None)))

    try:
        if unread := (yield from with_unread(topic, scopes)):
            waits = [_wait_before(name, wait, but if name == topic else None) for name in unread]
            yield from flow.gather(waits)
            unread = yield from with_unread(topic, scopes, but)
        marks = []
        for name in (topic, *scopes):
            marks.append((yield from flow.read(Topic, name, mark, queued=True)))
    except StoreError:
        return None
    return Fingerprints(*((unread, each) for each in zip(*marks, strict=True)))


def _wait_before(topic: str, seconds: float, occasion: Occasion | None) -> Flow[bool]:
    """Wait for capture, though not for the message in hand. False if anything else is unread."""

    def start(machine: Topic, now: float) -> float | None:
        waiting = unread_in_hand(machine, occasion) if occasion else None
        return min(waiting.waits_since - now, 0) + _QUICK_CAPTURE_SECONDS if waiting else None

    def is_over(machine: Topic) -> bool:
        return machine.is_stalled or bool(occasion and unread_in_hand(machine, occasion))

    if (yield from wait_for_capture(topic, seconds, is_over)):
        return True
    if (left := (yield from flow.read(Topic, topic, start, queued=True))) and left > 0:
        yield from wait_for_capture(topic, min(left, seconds), is_stalled)
        yield from wait_for_capture(
            topic, seconds, is_over
        )  # What it gave may be on its way to a scope.
    return left is not None or (yield from wait_for_capture(topic, 0, is_stalled))


def has_grounds(topic: str, occasion: Occasion, scopes: Sequence[str]) -> Flow[bool]:
    """Whether there is an item, or an unread word of a user's, that a draft could go against."""

    def view(machine: Topic, _: float) -> bool:
        waiting = unread_in_hand(machine, occasion) if machine.name == topic else None
        return bool(machine.beliefs.refs or (waiting and not only_asks(waiting.message.text)))

    with suppress(StoreError):
        for name in dict.fromkeys((topic, *scopes)):
            if (yield from flow.read(Topic, name, view, queued=True)):
                return True
        return bool((yield from with_unread(topic, scopes, occasion)))
    return True


def check(
    topic: str,
    draft: str,
    wait: float,
    *,
    occasion: Occasion | None = None,
    scopes: Sequence[str | int] | None = None,
    may_ask: bool = True,
    most: int = MAX_OFFERED,
    is_prompt: bool = False,
) -> Flow[ArcVerdict]:
    """Check a draft against the items, after a bounded wait for capture.

    It waits because the user may have just reversed a decision. With `is_prompt` it does not wait
    for the message that is answered, and goes by that message itself. While capture is failing it
    does not wait, and the model is shown the unread messages instead.

    Without `may_ask` it proposes no question, and so leaves the day's one to a later draft. It goes
    by the `most` items that bear on the draft, and as many of its scopes'.
    """
    named = scopes_for(topic, scopes)
    if len(draft) > MAX_DRAFT_CHARACTERS:
        return unchecked(f"it is over the limit of {MAX_DRAFT_CHARACTERS:,} characters")
    if occasion is None and not named:
        named = yield from scopes_in_hand(topic, Occasion())
    try:
        but = occasion if is_prompt else None
        is_current = yield from _wait_before(topic, wait, but)
        unread = yield from with_unread(topic, named, but)
        verdict = yield from _check(topic, draft, occasion or Occasion(), named, may_ask, most)
    except StoreError:
        return unchecked("the store could not be used")
    verdict = short_of(verdict, NOT_READ) if unread else verdict
    return replace(verdict, caught_up=is_current and verdict.caught_up)


def _check(
    topic: str, draft: str, occasion: Occasion, scopes: Sequence[str], may_ask: bool, most: int
) -> Flow[ArcVerdict]:
    from_scopes: list[ScopeItems] = []
    unread: list[Unread] = []
    hooks, is_unread = TopicHooks(), False

    def read(meaning: Meaning | None) -> Flow[tuple[ArcCheck | None, float | None]]:
        def view(machine: Topic, now: float) -> tuple[ArcCheck | None, float | None]:
            nonlocal hooks, is_unread
            near, hooks = machine.about(draft, meaning).similarity, machine.state.hooks
            unread[:] = unread_for(machine.state, draft)
            beliefs, theirs = machine.beliefs, refs_of(from_scopes)
            waiting = unread_in_hand(machine, occasion)
            is_unread = bool(waiting and unread)
            is_ground = waiting and (occasion.is_call or not only_asks(waiting.message.text))
            asked = arc_question(
                beliefs,
                draft,
                now,
                similarity=near,
                unread=unread,
                from_scopes=theirs,
                most=most,
                is_call=occasion.is_call,
                needs_items=not (is_unread and is_ground),
            )
            return asked, machine.embed_wait

        from_scopes[:] = yield from items_in_scopes(
            topic, scopes, draft, meaning, most, is_call=occasion.is_call
        )
        return (yield from flow.read(Topic, topic, view, queued=True))

    def judge(machine: Topic, now: float) -> tuple[ArcVerdict, str | None, Asker | None]:
        assert question is not None
        message = occasion.message_id or machine.state.head.answering
        asker = asker_of(machine, occasion)
        own = arc_verdict(machine.beliefs, question, answer, now, answers=message, asker=asker)
        return own, message, asker

    question, wait = yield from read(None)
    own = len(question.items) - len(refs_of(from_scopes)) if question else 0
    is_full = own >= most or any(each.is_crowded for each in from_scopes)
    if is_full and (meaning := (yield from meaning_of(topic, draft, wait, scopes))):
        question, _ = yield from read(meaning)
    is_whole = len(from_scopes) == len(list(others(topic, scopes)))
    if question is None:
        return unchecked(NO_ITEMS) if is_whole else unchecked("a scope could not be read")
    if from_scopes and any(each.message.rank is not None for each in unread):
        question = yield from with_ranks(question, writable(topic, tuple(scopes)), unread)
    question = replace(question, context=(yield from context_for(topic, draft, occasion)))
    rules: tuple[str, ...] = ()
    if hooks.rules_for:
        rules = yield from hooks.rules_for(occasion.channel, occasion.external)
        about = "\n".join([draft, question.context.message])
        question = replace(question, rules=rules_shown(rules, about))
    asked_at = yield from flow.now()
    answer = yield from flow.ask(question)
    reading = question.read(answer)
    if is_unread and not occasion.is_call and (reading is None or reading.against_message is None):
        # The model has not judged the message. If it is this quick, so is capture.
        is_quick = (yield from flow.now()) - asked_at < _QUICK_MODEL_SECONDS
        if is_quick and (yield from wait_for_capture(topic, 2 * _QUICK_MODEL_SECONDS, is_stalled)):
            return (yield from _check(topic, draft, occasion, scopes, may_ask, most))
    verdict, message, asker = yield from flow.read(Topic, topic, judge, queued=True)
    if beyond := (yield from verdicts(topic, from_scopes, question, answer, message, asker)):
        verdict = combined([verdict, *beyond])
    quote = reading.against_message if reading and asker else None
    verdict = against_message(verdict, quote, asker.message.text) if asker else verdict
    if is_unread and (reading is None or (occasion.is_call and quote is None)):
        # Only capture can now tell what the message forbids.
        verdict = replace(verdict, caught_up=False)
    if rules and (verdict.overruled or verdict.goes_against):
        for holder in filter(None, (topic, writable(topic, tuple(scopes)))):
            yield from _note_overruled(holder, verdict, rules_key(rules))
    if not is_whole:
        verdict = replace(short_of(verdict, "a scope could not be read"), caught_up=False)
    if is_full:
        verdict = short_of(verdict, f"the items reach the limit of {most:,}, so some were left out")
    ran = {"capture.arccheck_fired": 1, "capture.arccheck_signalled": int(verdict.fire)}
    yield from flow.tally(Topic, topic, ran)
    if verdict.ref_id and verdict.proposes_asking:
        proposal = MayPropose(verdict.ref_id)
        if not (may_ask and (yield from flow.send(Topic, verdict.scope or topic, proposal))):
            return without_asking(verdict)
    return verdict


def _note_overruled(holder: str, verdict: ArcVerdict, rules: str) -> Flow[None]:
    """Mark the items that the organisation's rules overrule, for the briefing alone.

    Each check judges afresh, and may take a mark back.
    """

    def changes(machine: Topic, _: float) -> dict[str, str | None]:
        refs, marks = machine.beliefs.refs, machine.beliefs.overruled
        upheld = (c.ref_id for c in verdict.goes_against if marks.get(c.ref_id) == rules)
        new = (i for i in verdict.overruled if i in refs and marks.get(i) != rules)
        return dict.fromkeys(upheld) | dict.fromkeys(new, rules)

    with suppress(StoreError):
        if changed := (yield from flow.read(Topic, holder, changes, queued=True)):
            yield from flow.send(Topic, holder, Overruled(changed))
