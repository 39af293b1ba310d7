"""The gate's memory: reviews under way, retry counts, and the drafts that wait.

A review takes a ticket before its reviewers answer. That is how its draft can still be overtaken
or forgotten meanwhile, and not be stored afterwards as if nothing had happened. A released draft
holds one too, until its topic has heard of it.

One queue serves all topics, so that an operator's list is one read. Each table has a bound.
"""

from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.errors import NotFound
from instar_proto.machine import (
    Done,
    Effect,
    Event,
    Failed,
    Machine,
    Notice,
    Reply,
    Setup,
    Task,
    Tick,
)
from instar_proto.message import public_topic_id
from instar_proto.org._matrix import (
    HISTORY,
    UNREVIEWED,
    Opinion,
    Outcome,
    Reviewed,
    decide,
    goes_out,
)
from instar_proto.org._reviewers import Candidate
from instar_proto.org.settings import OrgSettings
from instar_proto.records import Records
from instar_proto.times import DAY, HOUR

MAX_DRAFTS = 500

_MAX_SESSIONS = 2000
_RECHECK_SECONDS = (10.0, 30.0, 60.0, 120.0, 300.0)
_RECHECKS_AT_ONCE = 8


class Ticket(Struct, frozen=True):
    at: float
    topic: str | None = None
    is_overtaken: bool = False


class Retries(Struct, frozen=True):
    count: int
    at: float
    topic: str | None = None


class Waiting(Struct, frozen=True):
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


class Ruling(Struct, frozen=True):
    outcome: Outcome
    retry_count: int
    is_stored: bool = False


class Begin(Event, frozen=True):
    id: str
    topic: str | None


class Conclude(Event[Ruling], frozen=True):
    id: str
    candidate: Candidate
    opinions: tuple[Opinion, ...]


class Rechecked(Event, frozen=True):
    id: str
    opinions: tuple[Opinion, ...]


class Release(Event, frozen=True):
    id: str


class Drop(Event, frozen=True):
    id: str


class MovedOn(Event, frozen=True):
    topic: str


class Forget(Event, frozen=True):
    topic: str


class Recheck(Task, frozen=True):
    """Review a queued draft again. If this is lost, the draft's next deadline repeats it."""

    answered = False


class RecordRelease(Task, frozen=True):
    """Note in a topic that a stored draft went out. Its id is the draft's."""

    topic: str
    text: str

    durable = True

    def topic_id(self) -> str:
        return self.topic


class ReviewQueue(Machine):
    kind = "org-desk"

    def __init__(self, settings: OrgSettings, records: Records | None = None) -> None:
        super().__init__("", records)
        self._settings = settings
        self._tickets = self.records.table("tickets", Ticket)
        self._retries = self.records.table("retries", Retries)
        self._drafts = self.records.table("drafts", Waiting)

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls(setup.settings, records)

    @property
    def deadline(self) -> float | None:
        rechecks = (draft.recheck_at for draft in self._next_in_queue())
        return min((*map(self.expiry, self._drafts.rows.values()), *rechecks), default=None)

    def expiry(self, draft: Waiting) -> float:
        return draft.at + self._settings.keep_draft_hours * HOUR

    def waiting(self, now: float) -> list[Waiting]:
        """Oldest first."""
        live = (draft for draft in self._drafts.rows.values() if now < self.expiry(draft))
        return sorted(live, key=lambda draft: draft.seq)

    def find(self, draft_id: str, now: float) -> Waiting | None:
        draft = self._drafts.get(draft_id)
        return draft if draft and now < self.expiry(draft) else None

    def has_ticket(self, draft_id: str) -> bool:
        return draft_id in self._tickets

    def has_work_on(self, topic: str) -> bool:
        return bool(self._drafts_of(topic) or self._tickets_of(topic))

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Begin(review_id, topic):
                self._prune(now)
                self._tickets[review_id] = Ticket(now, topic)
                return []
            case Conclude():
                return self._conclude(event, now)
            case Rechecked(draft_id, opinions):
                return self._rechecked(draft_id, opinions, now)
            case Release(draft_id):
                return self._release(self._get(draft_id, now), "operator", now)
            case Done(draft_id) | Failed(draft_id):
                self._tickets.pop(draft_id, None)
                return []
            case Drop(draft_id):
                del self._drafts[self._get(draft_id, now).id]
                return []
            case MovedOn(topic):
                for review_id, ticket in self._tickets_of(topic):
                    self._tickets[review_id] = replace(ticket, is_overtaken=True)
                return [self._expire(draft, "moved-on") for draft in self._drafts_of(topic)]
            case Forget(topic):
                self._forget(topic)
                return []
            case Tick():
                return self._tick(now)
            case _:
                return self.other(event)

    def _conclude(self, event: Conclude, now: float) -> list[Effect]:
        candidate, opinions = event.candidate, event.opinions
        earlier = self._retries.pop(candidate.session, None)
        count = (earlier.count if earlier else 0) + 1 if candidate.revision else 0
        outcome = self._decide(candidate, opinions, count)
        ticket = self._tickets.pop(event.id, None)
        if ticket is None:  # The topic was forgotten, so nothing of this review may stay.
            return [Reply(Ruling(outcome, count))]
        if count and outcome != "pass-exhausted":
            self._retries[candidate.session] = Retries(count, now, candidate.topic)
        effects = self._displace(candidate, outcome, ticket.at)
        draft = Waiting(event.id, candidate, "queue", opinions, count, self._next_seq(), now)
        is_stored = outcome in ("queue", "hold") and not ticket.is_overtaken
        if is_stored and len(self._drafts) >= MAX_DRAFTS:
            outcome, is_stored = "block-failclosed", False
        elif is_stored and outcome == "hold":
            effects.append(self._hold(draft))
        elif is_stored:
            self._drafts[draft.id] = _rescheduled(draft, now)
        if opinions and not any(opinion.abstained for opinion in opinions):
            self._hasten()
        return [*effects, _logged(draft, outcome), Reply(Ruling(outcome, count, is_stored))]

    def _decide(self, candidate: Candidate, opinions: tuple[Opinion, ...], count: int) -> Outcome:
        may_retry = count < self._settings.max_retries and not candidate.final
        return decide(self._settings, candidate.audience, opinions, may_retry=may_retry)

    def _displace(self, newer: Candidate, outcome: Outcome, begun: float) -> list[Effect]:
        """A draft gives way to its revision or its repeat, and to a later one that goes out."""
        effects: list[Effect] = []
        for draft in list(self._drafts.values()):
            older = draft.candidate
            if older.topic != newer.topic or older.audience != newer.audience:
                continue
            is_same_session = older.session == newer.session
            is_passed_by = goes_out(outcome) and (older.topic is not None or is_same_session)
            if is_same_session and older.text == newer.text:
                del self._drafts[draft.id]
            elif (is_same_session and newer.revision) or (is_passed_by and draft.at <= begun):
                effects.append(self._expire(draft, "moved-on"))
        return effects

    def _hasten(self) -> None:
        """The reviewers answer again, so the queue need not sit out its longer waits."""
        for draft in list(self._drafts.values()):
            soonest = draft.checked_at + _RECHECK_SECONDS[0]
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
            return [*self._release(draft, "review", now), _logged(draft, outcome)]
        # No agent is there to revise it any more.
        return [self._hold(draft), _logged(draft, "hold")]

    def _tick(self, now: float) -> list[Effect]:
        aged = [draft for draft in self._drafts.values() if now >= self.expiry(draft)]
        effects: list[Effect] = [self._expire(draft, "too-old") for draft in aged]
        due = [draft for draft in self._next_in_queue() if draft.recheck_at <= now]
        for draft in due[:_RECHECKS_AT_ONCE]:
            self._drafts[draft.id] = _rescheduled(replace(draft, rechecks=draft.rechecks + 1), now)
            effects.append(Recheck(id=draft.id))
        for draft in due[_RECHECKS_AT_ONCE:]:
            self._drafts[draft.id] = replace(draft, recheck_at=now + _RECHECK_SECONDS[0] / 2)
        return effects

    def _next_in_queue(self) -> list[Waiting]:
        """Each conversation's oldest queued draft, so that they are released in their order."""
        first: dict[str, Waiting] = {}
        for draft in sorted(self._drafts.rows.values(), key=lambda draft: draft.seq):
            if draft.state == "queue":
                first.setdefault(draft.candidate.topic or draft.candidate.session, draft)
        return list(first.values())

    def _hold(self, draft: Waiting) -> Notice:
        self._drafts[draft.id] = replace(draft, state="hold")
        text = f"Draft {draft.id} is held for you to release or drop: see `instar-proto org list`."
        return Notice("draft-held", text, data=_about(draft))

    def _release(self, draft: Waiting, by: str, now: float) -> list[Effect]:
        del self._drafts[draft.id]
        text, topic = draft.candidate.text, draft.candidate.topic
        notice = Notice("draft-released", text, topic, _about(draft, by=by))
        if topic is None:
            return [notice]
        self._tickets[draft.id] = Ticket(now, topic)
        return [notice, RecordRelease(topic, text, id=draft.id)]

    def _expire(self, draft: Waiting, reason: Literal["moved-on", "too-old"]) -> Notice:
        del self._drafts[draft.id]
        why = "its conversation moved on" if reason == "moved-on" else "it waited too long"
        text = f"Draft {draft.id} will not be sent: {why}."
        return Notice("draft-expired", text, data=_about(draft, reason=reason))

    def _forget(self, topic: str) -> None:
        for draft in self._drafts_of(topic):
            del self._drafts[draft.id]
        for review_id, _ in self._tickets_of(topic):
            del self._tickets[review_id]
        for session in [name for name, row in self._retries.items() if row.topic == topic]:
            del self._retries[session]

    def _prune(self, now: float) -> None:
        for review_id in [name for name, row in self._tickets.rows.items() if now > row.at + DAY]:
            del self._tickets[review_id]
        retries = self._retries.rows
        if len(retries) >= _MAX_SESSIONS:
            for session in sorted(retries, key=lambda name: retries[name].at)[: _MAX_SESSIONS // 4]:
                del self._retries[session]

    def _get(self, draft_id: str, now: float) -> Waiting:
        if draft := self.find(draft_id, now):
            return draft
        raise NotFound("no such draft waits: it may have been released, dropped or expired")

    def _next_seq(self) -> int:
        return max((draft.seq for draft in self._drafts.rows.values()), default=0) + 1

    def _drafts_of(self, topic: str) -> list[Waiting]:
        return [draft for draft in self._drafts.rows.values() if draft.candidate.topic == topic]

    def _tickets_of(self, topic: str) -> list[tuple[str, Ticket]]:
        return [(name, row) for name, row in self._tickets.rows.items() if row.topic == topic]


def _rescheduled(draft: Waiting, now: float) -> Waiting:
    wait = _RECHECK_SECONDS[min(draft.rechecks, len(_RECHECK_SECONDS) - 1)]
    return replace(draft, checked_at=now, recheck_at=now + wait)


def _logged(draft: Waiting, outcome: Outcome) -> Effect:
    of = draft.candidate
    entry = Reviewed(
        outcome, draft.opinions, draft.id, of.session, of.topic, of.audience, draft.retry_count
    )
    return HISTORY.log(entry, of.topic)


def _about(draft: Waiting, **more: str) -> dict[str, Any]:
    """No text: a notice for the operator has no topic, so forgetting would not remove it."""
    of = draft.candidate
    topic = None if of.topic is None else public_topic_id(of.topic)
    place = {"topicId": topic, "sessionId": of.session, "channel": of.audience.channel}
    return {"draftId": draft.id, **place, **more}
