"""An item, the dates on which it holds, and the evidence about it."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from math import inf
from typing import Literal

from msgspec import Struct

from instar_proto._terms import terms_of
from instar_proto.errors import ConfigError
from instar_proto.questions.extraction import RefKind
from instar_proto.times import DAY, HOUR, check_time, day_of, zone_named
from instar_proto.topics.settings import EvidenceKind

# Dates.


Phase = Literal["upcoming", "current", "overdue", "paused", "replaced", "ended", "retired"]
"""Where an item stands in time. Time passing changes what is read, and never what is stored.

`paused` gives way to another item for a time, and `replaced` for good, as that one has begun.
"""

OVERDUE_SECONDS = 14 * DAY
_WEEKDAY = re.compile(r",? \(?\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*\b\)?", re.IGNORECASE)
"""A model may copy the form in which it is shown a message's date."""
_ZONE = re.compile(r"[ \[]+(UTC|[A-Z]\w+/[\w/+-]+)\]?$")
_LOOSE_DAY = re.compile(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?))?(?=$|[T ])")
_DAYS = r"\d\d?(?:st|nd|rd|th)?(?: ?(?:to|until|[-–]) ?\d\d?(?:st|nd|rd|th)?)?"
_DATES = re.compile(
    rf"\b(?:\d{{4}}-\d\d-\d\d|(?:{_DAYS} (?:of )?)?(?:(?:jan|febr)uary|march|april|may|ju(?:ne|ly)"
    rf"|august|(?:septem|octo|novem|decem)ber)(?: {_DAYS}\b)?(?:,? \d{{4}})?"
    r"|until|till|through(?:out)?|during|starting|end of|mid|now|permanently|for good)\b",
    re.IGNORECASE,
)
_VALUE = re.compile(r"\d[\d.,]*\d|\d|(?<=\w )[A-Z]\w+")


class Period(Struct, frozen=True, omit_defaults=True):
    """An item's dates as they are shown, both inclusive, and the moments that they stand for."""

    first: str | None = None
    last: str | None = None
    starts: float | None = None
    ends: float | None = None

    def has_begun(self, now: float) -> bool:
        return self.starts is None or now >= self.starts

    def is_over(self, now: float) -> bool:
        return now >= (inf if self.ends is None else self.ends)

    def completed_by(self, other: "Period") -> "Period":
        """This period with its missing bounds from another, unless they would be out of order."""
        start, end = self if self.first else other, self if self.last else other
        both = Period(start.first, end.last, start.starts, end.ends)
        return self if both.is_over(both.starts or 0) else both


def undated_terms(text: str) -> frozenset[str]:
    """What a statement says apart from its dates, as far as those are ISO or English."""
    return frozenset(terms_of(_DATES.sub(" ", text)))


def have_other_values(one: str, other: str) -> bool:
    """Whether each statement has a number or a name that the other lacks, apart from dates."""
    ours, theirs = ({*_VALUE.findall(_DATES.sub("", text))} for text in (one, other))
    return bool(ours - theirs and theirs - ours)


def period_of(first: str | None, last: str | None, zone: tzinfo) -> Period | None:
    """Parse an item's dates. One that cannot be read is ignored, as is an end before its start."""
    start, end = moment_of(first, zone), moment_of(last, zone, is_end=True)
    if start and end and end[2] <= start[1]:
        end = None
    if not (start or end):
        return None
    return Period(start and start[0], end and end[0], start and start[1], end and end[2])


def moment_of(
    text: str | None, zone: tzinfo, *, is_end: bool = False
) -> tuple[str, float, float] | None:
    """An ISO month, date or time as it is shown, with when it begins and when it is past."""
    written = _WEEKDAY.sub("", (text or "").strip())
    with suppress(ValueError, OverflowError, ConfigError):
        given_in = zone_named(named[1]) if (named := _ZONE.search(written)) else zone
        written = re.sub(r"[T ]24:00(?::00)?$", "T23:59:59", _ZONE.sub("", written).upper())
        if loose := _LOOSE_DAY.match(written):
            year, month = int(loose[1]), int(loose[2])
            number = loose[3] or (monthrange(year, month)[1] if is_end else 1)
            written = f"{date(year, month, int(number))}{written[loose.end() :]}"
        if len(written) <= len("2026-03-01"):
            day = date.fromisoformat(written)
            start, shown = datetime.combine(day, time(), zone), day.isoformat()
            end = start + timedelta(days=1)
        else:
            start = datetime.fromisoformat(written)
            start = start.replace(tzinfo=start.tzinfo or given_in).astimezone(zone)
            shown = start.replace(tzinfo=None).isoformat(timespec="minutes")
            end = start + timedelta(seconds=1)
        return shown, check_time(start.timestamp(), "date"), end.timestamp()
    return None


# Items and evidence.


_RESOLVES_CONFLICT = frozenset(
    {"user-affirm", "pending-confirm-positive", "pending-confirm-negative", "contradiction"}
)
STATES = frozenset({"extract-user", "extract-user-firm"})
BACKS = STATES | {"user-affirm", "pending-confirm-positive"}
BY_USER = (
    _RESOLVES_CONFLICT | STATES | {"user-reref", "objection", "override", "doubt", "gives-way"}
)
_COUNTS_AT_MOST = {"extract-agent": 1, "user-reref": 3, "agent-reref": 5}


class Evidence(Struct, frozen=True, omit_defaults=True):
    """One event about one item. `user_authored=None` takes the kind's default."""

    ref_id: str
    kind: EvidenceKind
    message_id: str
    at: float
    user_authored: bool | None = None
    sender: str | None = None
    retires: bool = False
    """The user put something else in this item's place, or took it back."""
    retry: int | None = None
    final: bool | None = None
    verdict: str | None = None
    quote: str | None = None
    """The words of the message that show it, short and redacted."""
    replaced_by: str | None = None
    """The item that took this one's place or, in an objection, that is meant to."""
    sender_name: str | None = None
    rank: int | None = None
    decides: bool = False
    """Whether it overrules the objections so far."""
    by_operator: bool = False
    period: Period | None = None
    """The dates that it gives the item."""
    offset: int = 0
    """Seconds by which its sender's clock was ahead of UTC."""
    ends_as: Literal["revised", "forgotten"] | None = None
    """How it `retires` the item, if that is no reversal."""
    reason: str | None = None
    """For a doubt, why the item may no longer hold."""
    resumes: tuple[str, ...] = ()
    """The items to which, by being stated again, it no longer gives way."""
    is_pasted: bool = False
    """Whether its quote, which no model has judged, is from pasted or forwarded text."""
    would_replace: tuple[str, ...] = ()
    """For a hedged statement, the settled items that go if it is settled itself."""
    also_replaced_by: tuple[str, ...] = ()
    """Where its message put several items in this one's place, all but `replaced_by`."""


class Kept(Struct, omit_defaults=True):
    """The event that stands for one item and message, and what folding it did."""

    evidence: Evidence
    seq: int
    weight: int
    by_user: bool
    change: int = 0
    counted: bool = False
    marks_conflict: bool = False
    marks_done: bool = False
    marks_override: bool = False
    gives_way_to: tuple[str, ...] = ()
    clashes_with: tuple[str, ...] = ()


class Ref(Struct, omit_defaults=True):
    """An item as it is stored: one tracked statement. Names in the code call it a "ref".

    The fields after `source_turn` are computed from its evidence, but for `pinned` and `is_rival`.
    """

    id: str
    seq: int
    kind: RefKind
    text: str
    verbatim: bool = False
    arc_id: str | None = None
    source_turn: int | None = None
    score: int = 0
    clock: float | None = None
    conflicted: bool = False
    retired: bool = False
    """Whether it no longer stands: it was replaced, taken back or, if a task, `done`."""
    user_positives: int = 0
    last_negative_at: float | None = None
    last_affirmed_at: float | None = None
    places_taken: dict[str, int] = {}
    pinned: bool = False
    """Whether the host keeps it from fading."""
    stated_at: float | None = None
    """When a user said it, or said it anew after it was retired; failing that, its first event."""
    stated_by: str | None = None
    done: bool = False
    retired_at: float | None = None
    replaced_by: str | None = None
    """The item that took its place, which may have been removed since."""
    stated_by_name: str | None = None
    holder: str | None = None
    """The highest in rank to have stated or confirmed it. Those below cannot change it."""
    rank: int | None = None
    objections: dict[str, str | None] = {}
    """The sender of each objection that has not been overruled, by message."""
    is_rival: bool = False
    """Whether it was proposed in place of an item that its author may not change."""
    overridden_at: float | None = None
    period: Period | None = None
    gives_way_to: tuple[str, ...] = ()
    """The items that take its place for their own dates."""
    ended_as: Literal["revised", "forgotten"] | None = None
    doubted_in: str | None = None
    """The message that may have undone it, until a user speaks of it."""
    offset: int = 0
    """Its author's offset from UTC in seconds, by which its dates are shown."""
    is_pasted: bool = False
    """Whether every user who has said it only pasted it."""

    @property
    def short_id(self) -> str:
        """What a model calls it: the same in every prompt, and never another item's."""
        return self.id if len(self.id) <= 6 else f"i{self.seq}"

    @property
    def withdrawn(self) -> bool:
        """Whether a user replaced it or took it back. To finish or refine it is no reversal."""
        return self.retired and not (self.done or self.ended_as)

    @property
    def is_dated(self) -> bool:
        """Whether time alone can change what it counts as."""
        return bool(self.period or self.gives_way_to)

    @property
    def is_firm(self) -> bool:
        """Whether a user settled it and nothing has put it in question, however it has faded."""
        is_questioned = self.conflicted or self.is_rival or self.doubted_in or self.retired
        return self.score >= 70 and self.user_positives > 0 and not is_questioned

    @property
    def fades_from(self) -> float | None:
        """When its decay is counted from. Nothing fades before its dates."""
        if (period := self.period) is None or self.clock is None:
            return self.clock
        overdue = OVERDUE_SECONDS if self.kind == "task" and period.ends else 0
        return max(self.clock, (period.ends or period.starts or 0) + overdue)

    def date_of(self, at: float) -> str:
        return day_of(at + self.offset)

    @property
    def is_users_word(self) -> bool:
        """Whether a user has backed it and not denied it, however far it has faded."""
        is_denied = self.last_negative_at is not None and self.score <= 30
        return self.user_positives > 0 and self.score >= 30 and not is_denied

    @property
    def is_overridden(self) -> bool:
        """Whether it is a quote that a later one probably overrides. It is not retired."""
        return self.overridden_at is not None and not (self.retired or self.pinned)


def waits_for_dates(old: Ref, new: Ref, now: float) -> bool:
    """Whether an item takes another's place only for its own dates.

    A task or an event that is moved, or a plan that is changed before it begins, is gone at once.
    """
    period, before = new.period, old.period or Period()
    if period is None or old.retired or old.kind == "task" or before.is_over(now):
        return False
    if period.has_begun(now):
        is_for_now = period.ends is not None and new.kind != "task"
        return is_for_now and before.ends is None and before.has_begun(now)
    if before.ends is None:
        is_exception = period.ends is not None and (period.starts or 0) > (before.starts or 0)
        return before.has_begun(now) or is_exception
    # A stretch that is under way goes on until then. Today's meeting does not.
    return before.has_begun(now) and before.ends - (before.starts or 0) > DAY + HOUR


def unfolded(ref: Ref) -> Ref:
    """A copy of an item as it was before any evidence."""
    given = (ref.id, ref.seq, ref.kind, ref.text, ref.verbatim, ref.arc_id, ref.source_turn)
    return Ref(*given, pinned=ref.pinned, is_rival=ref.is_rival)


def undo(ref: Ref, old: Kept) -> None:
    """Take back a replaced event's change to the score and the counts. Its other effects stay."""
    ref.score = min(100, max(0, ref.score - old.change))
    if old.counted and old.evidence.kind in ref.places_taken:
        ref.places_taken[old.evidence.kind] -= 1
    if old.by_user and old.weight > 0:
        ref.user_positives -= 1


def apply(ref: Ref, kept: Kept) -> None:
    """Fold one event into an item: its score, clock, author and marks."""
    event, weight = kept.evidence, kept.weight
    kind, at = event.kind, event.at
    if ref.clock is None:
        ref.clock = ref.stated_at = at
        ref.stated_by, ref.offset = event.sender, event.offset
    if event.period or (kind in STATES and ref.period and ref.period.is_over(at)):
        if event.period != ref.period:
            ref.stated_at = at
        ref.period = event.period
    predates_denial = ref.last_negative_at is not None and at < ref.last_negative_at
    if weight < 0:
        kept.counted = True
        if not predates_denial:
            ref.last_negative_at = at
    elif not (weight > 0 and predates_denial):
        kept.counted = _take_place(ref, kind, at)
    if kept.counted:
        score = ref.score + weight
        if ref.verbatim and kind == "user-reref":
            # Nobody has judged a verbatim item, and small talk is what gets repeated most.
            score = min(score, max(ref.score, 69))
        score = 100 if score > 100 else 0 if score < 0 else score
        kept.change, ref.score = score - ref.score, score
    if kept.by_user:
        if weight > 0:
            # To mention a finished task is not to ask for it again.
            if not predates_denial and (kind != "user-reref" or not ref.done):
                if ref.retired or not ref.user_positives:
                    ref.stated_at, ref.stated_by = at, event.sender
                    ref.stated_by_name, ref.offset = event.sender_name, event.offset
                    ref.holder, ref.rank = event.sender, event.rank
                elif kind in BACKS:
                    _back(ref, event)
                ref.retired = ref.done = False
                ref.retired_at = ref.replaced_by = ref.overridden_at = ref.ended_as = None
                if event.resumes:
                    ref.gives_way_to = tuple(i for i in ref.gives_way_to if i not in event.resumes)
            ref.is_pasted = event.is_pasted and (ref.is_pasted or not ref.user_positives)
            ref.user_positives += 1
            if at > ref.clock:
                ref.clock = at
        ref.doubted_in = None
        if kind in _RESOLVES_CONFLICT:
            ref.conflicted = False
    if kind == "doubt":
        ref.doubted_in = event.message_id
    elif kind == "gives-way" and event.decides:
        ref.objections = {}
    elif kind == "objection" and not ref.retired:
        ref.objections = ref.objections | {event.message_id: event.sender}
    mark(ref, kept)


def _back(ref: Ref, event: Evidence) -> None:
    """Withdraw a backer's own objections to an item, and raise the item to their rank."""
    if ref.objections:
        others = {i: sender for i, sender in ref.objections.items() if sender != event.sender}
        ref.objections = {} if event.decides else others
    if event.rank is not None and ref.rank is not None and event.rank > ref.rank:
        ref.holder, ref.rank = event.sender, event.rank


def mark(ref: Ref, kept: Kept) -> None:
    """Apply what an event does to an item whatever its weight, such as retiring it."""
    event = kept.evidence
    if kept.gives_way_to:
        ref.gives_way_to = tuple(dict.fromkeys(ref.gives_way_to + kept.gives_way_to))
    if kept.marks_conflict:
        ref.conflicted = True
    if kept.marks_override and not ref.retired:
        ref.overridden_at = event.at if ref.overridden_at is None else ref.overridden_at
        ref.replaced_by = event.replaced_by or ref.replaced_by
    if event.retires or (kept.marks_done and not ref.retired):
        ref.retired, ref.done, ref.objections = True, not event.retires, {}
        ref.retired_at, ref.replaced_by = event.at, event.replaced_by or ref.replaced_by
        ref.ended_as = event.ends_as


def _take_place(ref: Ref, kind: str, at: float) -> bool:
    """Count an event if its kind is under its limit: repetition must not add up to certainty."""
    if kind == "user-affirm":
        if ref.last_affirmed_at is not None and at < ref.last_affirmed_at + DAY:
            return False
        ref.last_affirmed_at = at
    elif kind in _COUNTS_AT_MOST:
        taken = ref.places_taken.get(kind, 0)
        if taken >= _COUNTS_AT_MOST[kind]:
            return False
        ref.places_taken[kind] = taken + 1
    return True
