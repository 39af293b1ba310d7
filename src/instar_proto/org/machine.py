"""The gate's machines: the queue of reviews and waiting drafts, and the limit on remote reviews.

A review takes a ticket before its reviewers answer. That is how its draft can still be overtaken
or forgotten meanwhile, and not be stored afterwards as if nothing had happened. A released draft
holds one too, until its topic has heard of it.

Nothing that a user says removes a draft. One that the conversation has overtaken is marked and
held, since only a person can tell whether it still fits.

One queue serves all topics, so that an operator's list is one read. Each table has a bound.
"""

from collections import Counter, deque
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_proto._backoff import Backoff
from instar_proto._staff import ForgetStaff, staff_tag
from instar_proto.errors import NotFound
from instar_proto.history import ForgetEchoes
from instar_proto.machine import (
    ConfiguredMachine,
    Done,
    Effect,
    Event,
    Failed,
    Log,
    Machine,
    Notice,
    Reply,
    Setup,
    Tick,
)
from instar_proto.message import public_topic_id
from instar_proto.org._candidate import (
    Candidate,
    answers,
    with_revised,
    without_context,
    without_echoes,
)
from instar_proto.org._matrix import (
    HISTORY,
    UNREVIEWED,
    Fate,
    Opinion,
    Reviewed,
    ReviewOutcome,
    decide,
    goes_out,
)
from instar_proto.org.events import (
    Admit,
    Begin,
    Conclude,
    DropDraft,
    ForgetDrafts,
    MovedOn,
    Recheck,
    Rechecked,
    RecordRelease,
    ReleaseDraft,
    Revised,
    Ruling,
)
from instar_proto.org.settings import REVIEWS_A_MINUTE, OrgSettings
from instar_proto.people import ForgetPerson, Person
from instar_proto.records import Records
from instar_proto.text import digest
from instar_proto.times import DAY, HOUR

MAX_DRAFTS = 500

_OPERATOR = "operator"
_MAX_SESSIONS = 2000
_REDELIVERY_SECONDS = 7 * DAY
_RECHECKS = Backoff(10, 30, 60, 120, 300)
_RECHECKS_AT_ONCE = 8
_STORED = ("queue", "hold")


class Ticket(Struct, frozen=True):
    """A review under way, or a released draft that its topic has yet to record."""

    at: float
    topic: str | None = None
    is_overtaken: bool = False
    revised: tuple[str, ...] = ()
    """The messages that were edited or deleted meanwhile, whose old words must not be stored."""
    sender: str | None = None
    keeps_context: bool = True
    """False once someone in its topic has been forgotten."""


class Retries(Struct, frozen=True):
    """How many revisions a session's draft has had."""

    count: int
    at: float
    topic: str | None = None
    sender: str | None = None


class WaitingDraft(Struct, frozen=True):
    """A stored draft. One in the `queue` is reviewed again; one on `hold` needs the operator."""

    id: str
    candidate: Candidate
    state: Literal["queue", "hold"] = "queue"
    opinions: tuple[Opinion, ...] = ()
    retry_count: int = 0
    seq: int = 0
    at: float = 0.0
    rechecks: int = 0
    checked_at: float = 0.0
    recheck_at: float = 0.0
    is_overtaken: bool = False
    is_latest: bool = True
    """Whether it is its session's last draft, and so the one that a revision revises."""


class _Stored(Struct, frozen=True):
    """A note that a message has had a stored draft. It outlasts the draft, for redeliveries."""

    draft_id: str
    until: float


class _Head(Struct, omit_defaults=True):
    sweep_at: float | None = None


class ReviewQueue(ConfiguredMachine):
    """The one machine that holds the reviews under way and the drafts that wait."""

    kind = "org-desk"
    looked_up = ("stored", "tag")

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._settings: OrgSettings = setup.settings
        self._head = self.records.head(_Head)
        self._stored = self.records.lookup("stored", _Stored)
        self._tickets = self.records.table("tickets", Ticket)
        self._retries = self.records.table("retries", Retries)
        self._drafts = self.records.table("drafts", WaitingDraft)

    @property
    def deadline(self) -> float | None:
        rechecks = (draft.recheck_at for draft in self._next_in_queue())
        times = (*map(self.expiry, self._drafts.rows.values()), *rechecks, self._head.sweep_at)
        return min(filter(None, times), default=None)

    def expiry(self, draft: WaitingDraft) -> float:
        return draft.at + self._settings.keep_draft_hours * HOUR

    def waiting(self, now: float) -> list[WaitingDraft]:
        """Oldest first."""
        live = (draft for draft in self._drafts.rows.values() if now < self.expiry(draft))
        return sorted(live, key=lambda draft: draft.seq)

    def find(self, draft_id: str, now: float) -> WaitingDraft | None:
        draft = self._drafts.get(draft_id)
        return draft if draft and now < self.expiry(draft) else None

    def stored_for(self, session: str) -> str | None:
        """The id of the last draft that a session had stored in answer to a message."""
        row = self._stored.get(digest(session))
        return row.draft_id if row else None

    def has_ticket(self, draft_id: str) -> bool:
        return draft_id in self._tickets

    def has_work_on(self, topic: str) -> bool:
        """Whether a new message there would overtake anything."""
        tickets = (ticket for _, ticket in self._tickets_of(topic))
        return any(not draft.is_overtaken for draft in self._drafts_of(topic)) or any(
            not ticket.is_overtaken for ticket in tickets
        )

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Begin(review_id, topic, sender):
                self._prune(now)
                self._tickets[review_id] = Ticket(now, topic, sender=sender)
                return []
            case Conclude():
                return self._conclude(event, now)
            case Rechecked(draft_id, opinions):
                return self._rechecked(draft_id, opinions, now)
            case ReleaseDraft(draft_id, text, by):
                return self._release(self._get(draft_id, now), by or _OPERATOR, now, text)
            case Done(draft_id) | Failed(draft_id):
                self._tickets.pop(draft_id, None)
                return []
            case DropDraft(draft_id, by):
                return [self._remove(self._get(draft_id, now), "dropped", by or _OPERATOR)]
            case MovedOn(topic):
                for review_id, ticket in self._tickets_of(topic):
                    self._tickets[review_id] = replace(ticket, is_overtaken=True)
                return [told for draft in self._drafts_of(topic) for told in self._overtake(draft)]
            case Revised():
                return self._revised(event)
            case ForgetDrafts(topic):
                self._forget(topic)
                return []
            case ForgetEchoes():
                return self._forget_words(event)
            case ForgetPerson(person):
                self._forget_person(person)
                return []
            case ForgetStaff(name):
                self.records.tag(staff_tag(name), None)
                return []
            case Tick():
                return self._tick(now)
            case _:
                return self.other(event)

    def _conclude(self, event: Conclude, now: float) -> list[Effect]:
        candidate, opinions = event.candidate, event.opinions
        earlier = self._retries.get(candidate.session)
        count = (earlier.count if earlier else 0) + 1 if candidate.revision else 0
        outcome = self._decide(candidate, opinions, count)
        ticket = self._tickets.pop(event.id, None)
        if candidate.is_partial and outcome != "block":
            return [Reply(Ruling(outcome, count))]
        self._retries.pop(candidate.session, None)
        if ticket is None:  # The topic was forgotten, so nothing of this review may stay.
            return [Reply(Ruling("block-failclosed" if outcome in _STORED else outcome, count))]
        if count and outcome != "pass-exhausted":
            self._retries[candidate.session] = Retries(
                count, now, candidate.topic, candidate.sender
            )
        effects = self._displace(candidate, outcome, ticket.at)
        for message_id in ticket.revised:
            candidate = with_revised(candidate, message_id, "")
        is_overtaken = ticket.is_overtaken or candidate.is_overtaken or candidate != event.candidate
        candidate = candidate if ticket.keeps_context else without_context(candidate)
        draft = WaitingDraft(event.id, candidate, "queue", opinions, count, self._next_seq(), now)
        is_stored = outcome in _STORED
        if is_stored and len(self._drafts) >= MAX_DRAFTS:
            outcome, is_stored = "block-failclosed", False
        elif is_stored and (outcome == "hold" or is_overtaken):
            effects.append(self._hold(replace(draft, is_overtaken=is_overtaken)))
        elif is_stored:
            self._drafts[draft.id] = _rescheduled(draft, now)
        if is_stored and candidate.message_id is not None:
            until = self.expiry(draft) + _REDELIVERY_SECONDS
            self._stored[digest(candidate.session)] = _Stored(draft.id, until)
            self._head.sweep_at = self._head.sweep_at or until
        if opinions and not any(opinion.abstained for opinion in opinions):
            self._hasten()
        return [*effects, _logged(draft, outcome), Reply(Ruling(outcome, count, is_stored))]

    def _decide(
        self, candidate: Candidate, opinions: tuple[Opinion, ...], count: int
    ) -> ReviewOutcome:
        may_retry = count < self._settings.max_retries and not candidate.final
        return decide(self._settings, candidate.audience, opinions, may_retry=may_retry)

    def _displace(self, newer: Candidate, outcome: ReviewOutcome, begun: float) -> list[Effect]:
        """A draft gives way to its repeat or revision. A later one that goes out overtakes it."""
        effects: list[Effect] = []
        for draft in list(self._drafts.values()):
            older = draft.candidate
            if older.topic != newer.topic or older.audience != newer.audience:
                continue
            senders = {older.sender, newer.sender} - {None}
            is_same_session = older.session == newer.session and len(senders) < 2
            is_passed_by = goes_out(outcome) and (older.topic is not None or is_same_session)
            is_revised = newer.revision and draft.is_latest and not draft.is_overtaken
            # A repeat that is neither sent nor stored would leave nothing in its place.
            is_repeated = older.text == newer.text and (goes_out(outcome) or outcome in _STORED)
            if is_same_session and is_repeated:
                effects.append(self._remove(draft, "replaced"))
            elif is_same_session and is_revised:
                effects += self._expire(draft, "moved-on")
            else:
                if is_same_session and draft.is_latest:
                    self._drafts[draft.id] = replace(draft, is_latest=False)
                if is_passed_by and draft.at <= begun:
                    effects += self._overtake(self._drafts[draft.id])
        return effects

    def _overtake(self, draft: WaitingDraft) -> list[Effect]:
        if draft.is_overtaken:
            return []
        marked = self._drafts[draft.id] = replace(draft, is_overtaken=True)
        return [self._hold(marked)] if draft.state == "queue" else []

    def _revised(self, event: Revised) -> list[Effect]:
        effects: list[Effect] = []
        for review_id, ticket in self._tickets_of(event.topic):
            revised = tuple(sorted({*ticket.revised, event.message_id}))
            self._tickets[review_id] = replace(ticket, revised=revised)
        for draft in self._drafts_of(event.topic):
            new = with_revised(draft.candidate, event.message_id, event.text)
            if new != draft.candidate:
                self._drafts[draft.id] = replace(draft, candidate=new)
                effects += self._overtake(self._drafts[draft.id])
        return effects

    def _hasten(self) -> None:
        """The reviewers answer again, so the queue need not sit out its longer waits."""
        for draft in list(self._drafts.values()):
            soonest = draft.checked_at + _RECHECKS.after(1)
            if draft.state == "queue" and soonest < draft.recheck_at:
                self._drafts[draft.id] = replace(draft, recheck_at=soonest)

    def _rechecked(self, draft_id: str, opinions: tuple[Opinion, ...], now: float) -> list[Effect]:
        draft = self.find(draft_id, now)
        if draft is None or draft.state != "queue":
            return []
        draft = replace(draft, opinions=opinions)
        outcome = self._decide(draft.candidate, opinions, draft.retry_count)
        if outcome in UNREVIEWED:
            return []
        if goes_out(outcome):
            return [_logged(draft, outcome), *self._release(draft, "review", now)]
        # No agent is there to revise it any more.
        return [self._hold(draft), _logged(draft, "hold")]

    def _tick(self, now: float) -> list[Effect]:
        if self._head.sweep_at is not None and now >= self._head.sweep_at:
            for name in [name for name, row in self._stored.items() if now >= row.until]:
                del self._stored[name]
            self._head.sweep_at = now + DAY if self._stored else None
        aged = [draft for draft in self._drafts.values() if now >= self.expiry(draft)]
        effects = [effect for draft in aged for effect in self._expire(draft, "too-old")]
        due = [draft for draft in self._next_in_queue() if draft.recheck_at <= now]
        for draft in due[:_RECHECKS_AT_ONCE]:
            self._drafts[draft.id] = _rescheduled(replace(draft, rechecks=draft.rechecks + 1), now)
            effects.append(Recheck(id=draft.id))
        for draft in due[_RECHECKS_AT_ONCE:]:
            self._drafts[draft.id] = replace(draft, recheck_at=now + _RECHECKS.after(1) / 2)
        return effects

    def _next_in_queue(self) -> list[WaitingDraft]:
        """Each conversation's oldest queued draft, so that they are released in their order."""
        first: dict[str, WaitingDraft] = {}
        for draft in sorted(self._drafts.rows.values(), key=lambda draft: draft.seq):
            if draft.state == "queue":
                first.setdefault(draft.candidate.topic or draft.candidate.session, draft)
        return list(first.values())

    def _hold(self, draft: WaitingDraft) -> Notice:
        # Only a reviewer needs the turns, and none will see this draft again.
        candidate = replace(draft.candidate, turns=())
        self._drafts[draft.id] = replace(draft, state="hold", candidate=candidate)
        text = f"Draft {draft.id} is held for you to release or drop: see `instar-proto org list`."
        return _for_operator("draft-held", text, draft)

    def _release(
        self, draft: WaitingDraft, by: str, now: float, edit: str | None = None
    ) -> list[Effect]:
        of = draft.candidate
        text = of.text if edit is None else edit
        row = self._remove(draft, "released", by, edited=text != of.text)
        data = _about(draft, by=by, edited=text != of.text)
        data |= {"messageId": of.message_id, "sender": of.sender}
        notice = Notice("draft-released", text, of.topic, data, person=of.sender)
        if of.topic is None:
            return [row, notice]
        self._tickets[draft.id] = Ticket(now, of.topic, sender=of.sender)
        return [row, notice, RecordRelease(of.topic, text, of.sender, id=draft.id)]

    def _expire(self, draft: WaitingDraft, reason: Literal["moved-on", "too-old"]) -> list[Effect]:
        is_revised = reason == "moved-on"
        row = self._remove(draft, "replaced" if is_revised else "expired")
        why = "a revision has replaced it" if is_revised else "it waited too long"
        text = f"Draft {draft.id} will not be sent: {why}."
        return [row, _for_operator("draft-expired", text, draft, reason=reason)]

    def _remove(
        self, draft: WaitingDraft, fate: Fate, by: str | None = None, *, edited: bool = False
    ) -> Log:
        del self._drafts[draft.id]
        if by is not None:
            self.records.tag(staff_tag(by), "")
        return _logged(draft, draft.state, fate=fate, by=by, edited=edited)

    def _forget(self, topic: str) -> None:
        for draft in self._drafts_of(topic):
            del self._drafts[draft.id]
        for review_id, _ in self._tickets_of(topic):
            del self._tickets[review_id]
        for session in [name for name, row in self._retries.items() if row.topic == topic]:
            del self._retries[session]

    def _forget_words(self, words: ForgetEchoes) -> list[Effect]:
        """A draft that loses words goes out only if a person releases it."""
        effects: list[Effect] = []
        for review_id, _ in self._tickets_of(words.topic):
            del self._tickets[review_id]  # What is under review may repeat them.
        for draft in self._drafts_of(words.topic):
            candidate, without = without_echoes(draft.candidate, words), words.echoes.without
            opinions = tuple(
                replace(each, issue=without(each.issue), suggestion=without(each.suggestion))
                for each in draft.opinions
            )
            self._drafts[draft.id] = replace(draft, candidate=candidate, opinions=opinions)
            if candidate.text != draft.candidate.text:
                effects += self._overtake(self._drafts[draft.id])
        return effects

    def _forget_person(self, person: Person) -> None:
        for draft in list(self._drafts.values()):
            if answers(draft.candidate, person):
                del self._drafts[draft.id]
            elif draft.candidate.topic in person.messages:
                self._drafts[draft.id] = replace(draft, candidate=without_context(draft.candidate))
        for review_id, ticket in list(self._tickets.items()):
            if ticket.sender == person.id:
                del self._tickets[review_id]
            elif ticket.topic in person.messages:
                self._tickets[review_id] = replace(ticket, keeps_context=False)
        for session in [name for name, row in self._retries.items() if row.sender == person.id]:
            del self._retries[session]

    def _prune(self, now: float) -> None:
        for review_id in [name for name, row in self._tickets.rows.items() if now > row.at + DAY]:
            del self._tickets[review_id]
        retries = self._retries.rows
        if len(retries) >= _MAX_SESSIONS:
            for session in sorted(retries, key=lambda name: retries[name].at)[: _MAX_SESSIONS // 4]:
                del self._retries[session]

    def _get(self, draft_id: str, now: float) -> WaitingDraft:
        if draft := self.find(draft_id, now):
            return draft
        raise NotFound("no such draft waits: it may have been released, dropped or expired")

    def _next_seq(self) -> int:
        return max((draft.seq for draft in self._drafts.rows.values()), default=0) + 1

    def _drafts_of(self, topic: str) -> list[WaitingDraft]:
        return [draft for draft in self._drafts.rows.values() if draft.candidate.topic == topic]

    def _tickets_of(self, topic: str) -> list[tuple[str, Ticket]]:
        return [(name, row) for name, row in self._tickets.rows.items() if row.topic == topic]


def _rescheduled(draft: WaitingDraft, now: float) -> WaitingDraft:
    return replace(draft, checked_at=now, recheck_at=now + _RECHECKS.after(draft.rechecks + 1))


def _logged(draft: WaitingDraft, outcome: ReviewOutcome, **fate: Any) -> Log:
    of = draft.candidate
    place = (of.session, of.topic, of.audience)
    entry = Reviewed(
        outcome, draft.opinions, draft.id, *place, draft.retry_count, of.sender, **fate
    )
    return HISTORY.log(replace(entry, message_id=of.message_id), of.topic, of.sender)


def _for_operator(kind: str, text: str, draft: WaitingDraft, **more: object) -> Notice:
    """A notice for the operator. It quotes neither draft nor user, as a chat keeps what it gets."""
    of = draft.candidate
    return Notice(kind, text, data=_about(draft, **more), about=of.topic, person=of.sender)


def _about(draft: WaitingDraft, **more: object) -> dict[str, Any]:
    of = draft.candidate
    return {
        "draftId": draft.id,
        "topicId": None if of.topic is None else public_topic_id(of.topic),
        "sessionId": of.session,
        "channel": of.audience.channel,
        "overtaken": draft.is_overtaken,
        "metadata": of.metadata,
        **more,
    }


# The limit on remote callers' reviews


_WINDOW_SECONDS = 60
_MAX_REMEMBERED = 100_000


class Throttle(Machine):
    """The live machine that limits a remote caller's reviews per minute."""

    kind = "org-throttle"
    stored = False

    def __init__(self, name: str, records: Records) -> None:
        super().__init__(name, records)
        self._admitted: deque[tuple[float, str]] = deque()
        self._counts: Counter[str] = Counter()

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Admit):
            return self.other(event)
        admitted, counts = self._admitted, self._counts
        while admitted and (
            abs(now - admitted[0][0]) >= _WINDOW_SECONDS or len(admitted) >= _MAX_REMEMBERED
        ):
            _, session = admitted.popleft()
            counts[session] -= 1
            if not counts[session]:
                del counts[session]
        if counts[event.session] >= REVIEWS_A_MINUTE:
            return [Reply(False)]
        admitted.append((now, event.session))
        counts[event.session] += 1
        return [Reply(True)]
