"""The topic area's flows. Briefing and ArcCheck fail open: a broken store stops no reply."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from heapq import merge
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._terms import terms_of
from instar_proto._topic_tags import FORGOTTEN, unread_for_scope
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.history import Briefed
from instar_proto.machine import Event, Task, Tick
from instar_proto.message import Message, scopes_for
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.text import block, one_line, without_blocks
from instar_proto.topics import views
from instar_proto.topics._arccheck import (
    MAX_DRAFT_CHARACTERS,
    MAX_OFFERED,
    MESSAGE,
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
from instar_proto.topics._behind import (
    BacklogReport,
    TopicsBehind,
    backlog_of,
    summed,
)
from instar_proto.topics._beliefs import Tier
from instar_proto.topics._briefing import MAX_ITEM_CHARACTERS, Briefing, rules_key
from instar_proto.topics._context import (
    Occasion,
    asker_of,
    context_for,
    only_asks,
    rules_shown,
    scopes_in_hand,
    unread_in_hand,
)
from instar_proto.topics._disputes import DISPUTED
from instar_proto.topics._embedding import meaning_of
from instar_proto.topics._gap import Unread, unread_for
from instar_proto.topics._outbox import writable
from instar_proto.topics._quoting import Passage
from instar_proto.topics._reading import reach_scopes
from instar_proto.topics._recall import Outlook, earlier, is_small_talk, outlook
from instar_proto.topics._scope_reads import (
    Lent,
    lend,
    loans,
    offers,
    others,
    refs_of,
    verdicts,
    with_ranks,
)
from instar_proto.topics._scope_writes import qualified
from instar_proto.topics._shortlist import Shortlist, ends_of
from instar_proto.topics._vectors import Meaning
from instar_proto.topics._words import MAX_QUERY_CHARACTERS
from instar_proto.topics.events import Backfill, MayPropose, Overruled, Retry, TurnNoted
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicHooks, TopicSettings
from instar_proto.topics.views import DisputeView, RefList, listed, ref_list

T = TypeVar("T")

_BACKFILL_PART = 100
_STALLED_SECONDS = 5
_MAX_AWAITED = 20
_QUICK_CAPTURE_SECONDS = 0.04
"""How long after it came a check still waits for the message in hand. No draft comes so soon."""
_FOUND_LATE = {
    True: '- It went against "{}". Put that right, unless the user has just changed it.',
    False: '- It relied on "{}", which is unconfirmed. Ask the user whether that is right.',
}


def names() -> Flow[list[str]]:
    """Every topic, sorted, but the forgotten ones, of which only message ids are left."""
    forgotten = {name for _, name in (yield from flow.tagged(Topic, FORGOTTEN, 10**9))}
    return [name for name in (yield from flow.names(Topic)) if name not in forgotten]


def briefing(
    topic: str,
    *,
    queued: bool = False,
    about: str | None = None,
    budget: int | None = None,
    scopes: Sequence[str | int] | None = None,
    message_id: str | None = None,
    sender: str | None = None,
    rules: Sequence[str] = (),
) -> Flow[str]:
    """The topic's briefing. With a `message_id`, that message's turn notes what was in it.

    `about` is embedded only if there are messages to recall, or items that do not fit.
    """

    def read(meaning: Meaning | None) -> Flow[tuple[Briefing, float | None]]:
        def view(machine: Topic, now: float) -> tuple[Briefing, float | None]:
            made = machine.briefing(
                now,
                about=about,
                budget=budget,
                meaning=meaning,
                beside=beside,
                earlier=quotes,
                rules=rules,
            )
            found_late.update(machine.state.head.found_late)
            return made, machine.embed_wait

        quotes: list[Passage] = []
        if about and seen.is_open:
            with suppress(StoreError):  # The items are briefed all the same.
                quotes = yield from earlier(topic, seen, about, named, meaning, message_id)
        beside = yield from offers(topic, named, about or "", meaning, budget, queued=queued)
        return (yield from flow.read(Topic, topic, view, queued=queued))

    about, named = about and without_blocks(about), scopes_for(topic, scopes)
    found_late: dict[str, bool] = {}
    try:
        seen, meaning = Outlook(0, None), None
        if about and not is_small_talk(about):
            look = partial(outlook, named, message_id, sender)
            with suppress(StoreError):
                seen = yield from flow.read(Topic, topic, look, queued=queued)
        if about and seen.is_open:
            meaning = yield from meaning_of(
                topic, about, seen.embed_wait, named, messages_to=seen.last
            )
        brief, wait = yield from read(meaning)
        crowded = about if about and brief.omitted and not seen.is_open else ""
        if meaning := (yield from meaning_of(topic, crowded, wait, named)):
            brief, _ = yield from read(meaning)
        last_reply = yield from _on_last_reply((topic, *named), found_late)
    except StoreError:
        return ""
    if brief.text:
        served = {
            "capture.briefing_served": 1,
            "capture.briefing_refs_settled": len(brief.settled.shown),
            "capture.briefing_refs_tentative": len(brief.tentative.shown),
        }
        yield from flow.tally(Topic, topic, served)
        if message_id is not None:
            briefed = Briefed(brief.by_holder, brief.quoted, brief.places, brief.omitted)
            yield from flow.note(Topic, topic, TurnNoted(message_id, briefed))
    return "\n\n".join(filter(None, (brief.text, last_reply)))


def _on_last_reply(holders: Sequence[str], found: dict[str, bool]) -> Flow[str]:
    """Items are looked up only now, so that one that has since gone is not brought back."""

    def view(machine: Topic, now: float) -> list[str]:
        refs = filter(None, map(machine.beliefs.refs.get, found))
        standing = (ref for ref in refs if machine.beliefs.holds(ref, now))
        return [
            _FOUND_LATE[found[ref.id]].format(one_line(ref.text, MAX_ITEM_CHARACTERS))
            for ref in standing
        ]

    lines = ["- It went against the message that it answered. Put that right."] * (MESSAGE in found)
    for holder in dict.fromkeys(holders) if found else ():
        lines += yield from flow.read(Topic, holder, view, queued=True)
    return block("NOTE ON YOUR LAST REPLY", lines) if lines else ""


def refs(topic: str, tier: Tier, at: float | None) -> Flow[RefList]:
    """A topic's items, after those that it has stated in its writable scope."""

    def view(machine: Topic, now: float) -> RefList:
        said_in = None if machine.name == topic else topic
        return ref_list(machine, now if at is None else at, tier, said_in=said_in)

    own = yield from flow.read(Topic, topic, view)
    if scope := writable(topic, scopes_for(topic)):
        return replace(own, refs=(yield from flow.read(Topic, scope, view)).refs + own.refs)
    return own


def to_holder(topic: str, ref_id: str, event: Event[T]) -> Flow[T]:
    """Send an event about a ref to the topic, or to its writable scope if that holds the ref."""
    lent = yield from loans(topic, scopes_for(topic), [ref_id])
    return (yield from flow.send(Topic, lent[0].scope if lent else topic, event))


def search(
    topic: str, query: str, limit: int, scopes: Sequence[str | int] | None = None
) -> Flow[RefList]:
    """The items of a topic and its scopes that bear on `query` and are not retired, best first."""
    named = scopes_for(topic, scopes)
    wait = yield from flow.read(
        Topic, topic, lambda m, _: m.embed_wait if m.beliefs.refs or named else None
    )
    meaning = yield from meaning_of(topic, query, wait, named)

    def view(machine: Topic, now: float) -> RefList:
        found = Shortlist(machine.beliefs, now, machine.about(query, meaning)).found(limit)
        return listed(machine, found, now)

    each = []
    for name in dict.fromkeys((topic, *named)):
        each.append((yield from flow.read(Topic, name, view)))
    # Scores are relative to a topic's best, so between topics the words in common decide.
    asked = set(terms_of(ends_of(query, MAX_QUERY_CHARACTERS)))
    lists = (found.refs for found in each)
    best = merge(*lists, key=lambda ref: -len(asked.intersection(terms_of(ref.text))))
    return replace(each[0], refs=list(best)[:limit])


def caught_up(topic: str, seconds: float | None) -> Flow[bool]:
    """Wait for the messages that the topic has now to be captured. False if time ran out."""
    return _wait(topic, seconds, lambda machine: False)


def _wait(topic: str, seconds: float | None, is_in_vain: Callable[[Topic], bool]) -> Flow[bool]:
    """Like `caught_up`, but False as soon as waiting is in vain."""

    def start(machine: Topic, now: float) -> tuple[int, bool]:
        head = machine.state.head
        return machine.state.backlog.last, head.stall is not None and head.stall.is_from_the_future(
            now
        )

    is_captured = False

    def is_over(machine: Topic, _: float) -> bool:
        nonlocal is_captured
        is_captured = machine.has_captured(arrivals)
        return is_captured or is_in_vain(machine)

    arrivals, is_frozen = yield from flow.read(Topic, topic, start, queued=True)
    if is_frozen:
        yield from flow.send(Topic, topic, Tick())
    yield from flow.wait_until(Topic, topic, is_over, seconds)
    return is_captured


def backlog(busy: Iterable[str] = ()) -> Flow[BacklogReport]:
    """What waits or is set aside in all topics. `busy` names those with a stored `Capture` task.

    Only they and the stalled ones are loaded.
    """
    behind = yield from flow.read(TopicsBehind, "", lambda machine, _: machine.topics)
    reports = []
    for topic in sorted({*behind, *busy}):
        reports.append((yield from backlog_in(topic)))
    return summed(reports)


def disputes(topic: str | None, limit: int) -> Flow[list[DisputeView]]:
    """A topic's open disputes, or with None all topics'. Only those that have one are loaded."""
    names = (
        [topic] if topic else [name for _, name in (yield from flow.tagged(Topic, DISPUTED, limit))]
    )
    found: list[DisputeView] = []
    for name in names:
        found += yield from flow.read(Topic, name, views.disputes)
    return sorted(found, key=lambda dispute: dispute.objection.at, reverse=True)[:limit]


def backlog_in(topic: str) -> Flow[BacklogReport]:
    """What waits or is set aside in one topic."""
    return flow.read(Topic, topic, lambda m, now: backlog_of(topic, m.state, now), queued=True)


class Backfilled(Struct, frozen=True):
    """`degraded` messages were not read, for the reason in `failure`; a rerun retries them."""

    new: int
    degraded: int
    failure: str | None


class Progressed(Task, frozen=True):
    """So many of the past messages are done."""

    done: int


def expected_calls(topic: str, messages: Sequence[Message]) -> Flow[int]:
    """The model calls that `backfill` will make for these, if each is answered."""

    def view(machine: Topic, _: float) -> int:
        return sum(map(machine.expected_calls, _parts(messages, machine.settings)))

    return flow.read(Topic, topic, view, queued=True)


def _parts(messages: Sequence[Message], settings: TopicSettings) -> list[tuple[Message, ...]]:
    size = min(_BACKFILL_PART, settings.backlog_messages)
    return [tuple(messages[start : start + size]) for start in range(0, len(messages), size)]


def backfill(
    topic: str,
    messages: Sequence[Message],
    scopes: Sequence[str | int] | None = None,
    *,
    is_live: bool = False,
) -> Flow[Backfilled]:
    """Capture past messages, a part at a time so that the backlog never overflows.

    It stops when the model is down. The part in hand then waits in the store, in its order, and
    the next call reads it first, even one with no messages. With `is_live` the last message is
    the one that the agent now answers, and progress is first reported as soon as it is stored.
    """

    def look(view: Callable[[Topic], T]) -> Flow[T]:
        return flow.read(Topic, topic, lambda machine, _: view(machine), queued=True)

    def has_given_up(machine: Topic) -> bool:
        return machine.has_given_up

    new, done, named = 0, 0, scopes_for(topic, scopes)
    for part in _parts(messages, (yield from look(lambda machine: machine.settings))) or [()]:
        receipts = yield from flow.send(Topic, topic, Backfill(part, named, is_live))
        new += receipts.count("accepted")
        if is_live:
            yield from flow.perform(Progressed(done))
        done += len(part)
        while not (yield from _wait(topic, _STALLED_SECONDS, has_given_up)):
            if (yield from look(has_given_up)):
                break
            yield from flow.send(Topic, topic, Tick())  # No worker may be there to end a wait.
            yield from reach_scopes(topic)
            waiting = yield from look(lambda machine: len(machine.state.backlog))
            yield from flow.perform(Progressed(done - min(waiting, len(part))))
        yield from flow.perform(Progressed(done))
        if (yield from look(has_given_up)):
            break

    def count_unread(machine: Topic) -> int:
        machine.history.fetch_named(message.id for message in messages)
        return sum(machine.lacks(message.id) for message in messages)

    unread = yield from look(count_unread)
    failure = yield from look(lambda machine: machine.state.head.last_failure)
    return Backfilled(new, unread, failure if unread else None)


def resume(report: BacklogReport, prefix: str, run_seconds: float) -> Flow[None]:
    """With no worker, read what earlier runs left of the messages whose ids start with `prefix`.

    A run lasts `run_seconds` at most. One that is set aside is tried at doubling intervals.
    """

    def left(machine: Topic, now: float) -> tuple[list[str], bool]:
        backlog = machine.state.backlog
        again = [
            aside.message.id
            for aside in backlog.aside.values()
            if aside.message.id.startswith(prefix)
            if now - aside.waits_since >= aside.waits_since - aside.at - run_seconds
        ]
        first = backlog.first
        if first is None or not first.message.id.startswith(prefix):
            return again, False
        return again, machine.is_stalled or now - first.waits_since > run_seconds

    behind = [row.topic_id for row in report.topics] + [row.topic_id for row in report.set_aside]
    for topic in dict.fromkeys(map(str, behind)):
        again, is_stuck = yield from flow.read(Topic, topic, left, queued=True)
        for message_id in again:
            yield from flow.send(Topic, topic, Retry(message_id))
        if again or is_stuck:
            yield from backfill(topic, ())
            if (yield from flow.read(Topic, topic, lambda m, _: m.has_given_up, queued=True)):
                return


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


class Heard(NamedTuple):
    """Values that change with what users have said: all of it, and all but the message in hand."""

    everything: object
    otherwise: object


def heard(
    topic: str, scopes: Sequence[str], wait: float, but: Occasion | None = None
) -> Flow[Heard | None]:
    """What users have said, after a bounded wait for it to be read. None if the store is down."""

    def mark(machine: Topic, _: float) -> Heard:
        head, beliefs = machine.state.head, machine.beliefs
        said = (but and but.message_id) or head.answering or ""
        said = said if machine.name == topic else qualified(topic, said)
        others = (ref for ref in reversed(beliefs.refs) if not beliefs.is_backed_by(ref, said))
        last, withdrawn = next(reversed(beliefs.refs), None), len(beliefs.index.withdrawn())
        return Heard((head.turn, last, withdrawn), (head.turn, next(others, None)))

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
    return Heard(*((unread, each) for each in zip(*marks, strict=True)))


def _wait_before(topic: str, seconds: float, occasion: Occasion | None) -> Flow[bool]:
    """Wait for capture, though not for the message in hand. False if anything else is unread."""

    def start(machine: Topic, now: float) -> float | None:
        waiting = unread_in_hand(machine, occasion) if occasion else None
        return min(waiting.waits_since - now, 0) + _QUICK_CAPTURE_SECONDS if waiting else None

    def is_over(machine: Topic) -> bool:
        return machine.is_stalled or bool(occasion and unread_in_hand(machine, occasion))

    if (yield from _wait(topic, seconds, is_over)):
        return True
    if (left := (yield from flow.read(Topic, topic, start, queued=True))) and left > 0:
        yield from _wait(topic, min(left, seconds), _is_stalled)
    return left is not None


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


def _is_stalled(machine: Topic) -> bool:
    return machine.is_stalled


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
    """ArcCheck, after a bounded wait for capture: the user may have just reversed a decision.

    One that `is_prompt` does not wait for the message in hand, and goes by that message itself.
    While capture is stalled it does not wait, and the model is shown the unread messages instead.
    Without `may_ask` it proposes no question, and so leaves the day's one to a later draft.
    It goes by the `most` items that bear on the draft, and as many of its scopes'.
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
    lent: list[Lent] = []
    unread: list[Unread] = []
    hooks, is_unread = TopicHooks(), False

    def read(meaning: Meaning | None) -> Flow[tuple[ArcCheck | None, float | None]]:
        def view(machine: Topic, now: float) -> tuple[ArcCheck | None, float | None]:
            nonlocal hooks, is_unread
            near, hooks = machine.about(draft, meaning).similarity, machine.state.hooks
            unread[:] = unread_for(machine.state, draft)
            beliefs, theirs = machine.beliefs, refs_of(lent)
            waiting = unread_in_hand(machine, occasion)
            is_unread = bool(waiting and unread)
            is_ground = waiting and (occasion.is_call or not only_asks(waiting.message.text))
            asked = arc_question(
                beliefs,
                draft,
                now,
                similarity=near,
                unread=unread,
                lent=theirs,
                most=most,
                is_call=occasion.is_call,
                needs_items=not (is_unread and is_ground),
            )
            return asked, machine.embed_wait

        lent[:] = yield from lend(topic, scopes, draft, meaning, most, is_call=occasion.is_call)
        return (yield from flow.read(Topic, topic, view, queued=True))

    def judge(machine: Topic, now: float) -> tuple[ArcVerdict, str | None, Asker | None]:
        assert question is not None
        message = occasion.message_id or machine.state.head.answering
        asker = asker_of(machine, occasion)
        own = arc_verdict(machine.beliefs, question, answer, now, answers=message, asker=asker)
        return own, message, asker

    question, wait = yield from read(None)
    own = len(question.items) - len(refs_of(lent)) if question else 0
    is_full = own >= most or any(each.is_crowded for each in lent)
    if is_full and (meaning := (yield from meaning_of(topic, draft, wait, scopes))):
        question, _ = yield from read(meaning)
    is_whole = len(lent) == len(list(others(topic, scopes)))
    if question is None:
        return unchecked(NO_ITEMS) if is_whole else unchecked("a scope could not be read")
    if lent and any(each.message.rank is not None for each in unread):
        question = yield from with_ranks(question, writable(topic, tuple(scopes)), unread)
    question = replace(question, context=(yield from context_for(topic, draft, occasion)))
    rules: tuple[str, ...] = ()
    if hooks.rules_for:
        rules = yield from hooks.rules_for(occasion.channel, occasion.external)
        about = "\n".join([draft, question.context.message])
        question = replace(question, rules=rules_shown(rules, about))
    answer = yield from flow.ask(question)
    verdict, message, asker = yield from flow.read(Topic, topic, judge, queued=True)
    if beyond := (yield from verdicts(topic, lent, question, answer, message, asker)):
        verdict = combined([verdict, *beyond])
    reading = question.read(answer)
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
    """For the briefing alone: each check judges afresh, and may take a mark back."""

    def changes(machine: Topic, _: float) -> dict[str, str | None]:
        refs, marks = machine.beliefs.refs, machine.beliefs.overruled
        upheld = (c.ref_id for c in verdict.goes_against if marks.get(c.ref_id) == rules)
        new = (i for i in verdict.overruled if i in refs and marks.get(i) != rules)
        return dict.fromkeys(upheld) | dict.fromkeys(new, rules)

    with suppress(StoreError):
        if changed := (yield from flow.read(Topic, holder, changes, queued=True)):
            yield from flow.send(Topic, holder, Overruled(changed))
