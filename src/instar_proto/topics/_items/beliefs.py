"""How evidence about an item adds up to a confidence.

An item (a `Ref`) has an integer score from 0 to 100 and a clock. Each event is folded in, that is,
applied to them, in arrival order and constant time. Reading applies decay to the result, so no read
ever walks the evidence. Only a user can lift an item to `authoritative`, and only a user can hold
off its decay.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from math import inf
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.errors import NotFound, StateError, UsageError
from instar_proto.people import People
from instar_proto.questions.extraction import RefKind
from instar_proto.records import Records
from instar_proto.text import comparable
from instar_proto.times import DAY
from instar_proto.topics._items.evidence import (
    BY_USER,
    OVERDUE_SECONDS,
    Evidence,
    Kept,
    Period,
    Phase,
    Ref,
    apply,
    mark,
    undo,
    unfolded,
)
from instar_proto.topics._items.index import RefIndex
from instar_proto.topics.settings import EvidenceKind, TopicSettings

Tier = Literal["observation", "tentative", "authoritative"]

_Row = TypeVar("_Row", Ref, Kept)

AUTHORITATIVE = 0.70 - 1e-9
TENTATIVE = 0.30 - 1e-9
FRAMES = frozenset({"method", "audience", "goal"})

WEIGHTS: dict[EvidenceKind, int] = {
    "extract-user": 40,
    "extract-agent": 10,
    "user-reref": 10,
    "agent-reref": 1,
    "user-affirm": 30,
    "pending-confirm-positive": 50,
    "pending-confirm-negative": -70,
    "contradiction": -60,
    "conflict-mark": 0,
    "sharpen-retry-issued": 0,
    "extract-user-firm": 80,
    "task-done": 0,
    "objection": 0,
    "override": 0,
    "gives-way": 0,
    "doubt": 0,
}
_DECAY_DAYS: dict[RefKind, tuple[float, float]] = {
    "fact": (30, 180),
    "decision": (30, 180),
    "audience": (3, 30),
    "goal": (2, 14),
    "method": (1, 7),
    "rule": (inf, inf),  # A rule that is obeyed gives nobody cause to repeat it.
    "task": (2, 3),
}
_AFFIRMED_PER_MESSAGE = 3


class Projection(Struct, frozen=True):
    """An item's confidence at one moment, with what has capped or lowered it."""

    confidence: float
    tier: Tier
    status: Literal["live", "conflicted"]
    clamped: bool
    decay: float
    evidence_count: int


def tier_of(confidence: float) -> Tier:
    if confidence >= AUTHORITATIVE:
        return "authoritative"
    return "tentative" if confidence >= TENTATIVE else "observation"


def _rates(days: Mapping[RefKind, tuple[float, float]]) -> dict[RefKind, tuple[float, float]]:
    """From each kind's grace and half-life in days, its grace in seconds and rate of decay."""
    return {kind: (grace * DAY, -1 / (half * DAY)) for kind, (grace, half) in days.items()}


_DECAY = _rates(_DECAY_DAYS)


def _drained(names: set[str], rows: Mapping[str, _Row]) -> list[_Row]:
    """The rows that a watcher names, in the order of their making."""
    found = sorted((rows[name] for name in names if name in rows), key=lambda row: row.seq)
    names.clear()
    return found


class Beliefs:
    """One topic's items and their evidence."""

    def __init__(
        self,
        settings: TopicSettings | None = None,
        records: Records | None = None,
        counts: Counter[str] | None = None,
    ) -> None:
        self._settings = settings = settings or TopicSettings()
        records = records or Records()
        self._weights = WEIGHTS | settings.weights if settings.weights else WEIGHTS
        self._decay = _rates(_DECAY_DAYS | settings.decay) if settings.decay else _DECAY
        self._refs = records.table("ref", Ref)
        self._kept = records.table("evidence", Kept)
        self._affirmed = records.table("affirmed", list[str])
        self.overruled = records.table("overruled", str)
        """By item, the digest of the organisation's rules that a check found it to go against."""
        self._people = People(records)
        self.index = RefIndex(self._refs)
        self._by_message: dict[str, set[str]] = {}
        self._changed_evidence: set[str] | None = None

        self.refs: dict[str, Ref] = {}
        """The items by id, in creation order. For reading only."""
        self._by_text: dict[str, Ref] = {}
        self._by_score: dict[int, dict[str, Ref]] = {}
        self._evidence: dict[str, dict[str, Kept]] = {}
        self._by_short_id: dict[str, str] = {}
        self._issued = records.table("issued", int)
        self._seq = self._issued.get("seq", 0)
        self.overrode: dict[str | None, dict[str, None]] = {}
        """The quotes that each has overridden, by id. Some may have been removed since."""
        self.contested: set[str] = set()
        """The items that are or have been in a dispute."""
        self._new_refs, self._new_kept = self._refs.watch(), self._kept.watch()
        self.catch_up(Counter() if counts is None else counts)

    def catch_up(self, counts: Counter[str]) -> None:
        """Take in the rows that have come from the store, and count in `counts` from now on."""
        self._counts = counts
        self._seq = max(self._seq, self._issued.get("seq", 0))
        for ref in _drained(self._new_refs, self._refs.rows):
            if old := self.refs.get(ref.id):
                del self._by_score[old.score][ref.id]
            self.refs[ref.id] = self._by_score.setdefault(ref.score, {})[ref.id] = ref
            if self._by_text.setdefault(text := comparable(ref.text), ref).seq <= ref.seq:
                self._by_text[text] = ref
            self._by_short_id[ref.short_id] = ref.id
            self._evidence.setdefault(ref.id, {})
            self._seq = max(self._seq, ref.seq)
            if ref.is_rival:
                self.contested.add(ref.id)
        for kept in _drained(self._new_kept, self._kept.rows):
            event, by_message = kept.evidence, self._evidence[kept.evidence.ref_id]
            if by_message.get(event.message_id, kept).seq != kept.seq:
                del by_message[event.message_id]  # What replaces an event goes last.
            by_message[event.message_id] = kept
            self._seq = max(self._seq, kept.seq)
            if kept.marks_override:
                self.overrode.setdefault(event.replaced_by, {})[event.ref_id] = None
            if event.kind == "objection":
                self.contested.add(event.ref_id)

    def add(
        self,
        ref_id: str,
        kind: RefKind,
        text: str,
        *,
        verbatim: bool = False,
        arc_id: str | None = None,
        turn: int | None = None,
    ) -> Ref:
        if ref_id in self.refs:
            raise UsageError(f"there is already an item {ref_id}")
        if kind not in self._decay:
            raise UsageError(f"kind must be one of {', '.join(self._decay)}")
        self._seq += 1
        ref = Ref(ref_id, self._seq, kind, text, verbatim, arc_id, turn)
        self.refs[ref_id] = self._refs[ref_id] = self._by_text[comparable(text)] = ref
        self._by_score.setdefault(0, {})[ref_id] = ref
        self._evidence[ref_id] = {}
        self._by_short_id[ref.short_id] = ref_id
        return ref

    def get(self, ref_id: str) -> Ref:
        if ref_id not in self.refs:
            raise NotFound(f"this topic has no item {ref_id!r:.80}")
        return self.refs[ref_id]

    def named(self, name: str) -> Ref | None:
        """The item with this full or short id."""
        return self.refs.get(name) or self.refs.get(self._by_short_id.get(name, ""))

    def kept(self, ref_id: str, message_id: str) -> Kept:
        return self._evidence[ref_id][message_id]

    def from_message(self, message_id: str) -> list[Kept]:
        """The events that a message gave."""
        if self._changed_evidence is None:
            self._changed_evidence = self._kept.watch()
        while self._changed_evidence:
            ref_id, _, name = self._changed_evidence.pop().partition("\t")
            self._by_message.setdefault(name, set()).add(ref_id)
        names = (f"{ref_id}\t{message_id}" for ref_id in self._by_message.get(message_id, ()))
        return [self._kept[name] for name in sorted(names) if name in self._kept]

    def is_backed_by(self, ref_id: str, message_id: str) -> bool:
        kept = self._evidence[ref_id].get(message_id)
        return kept is not None and kept.by_user and kept.weight > 0

    def unquote(self, is_chosen: Callable[[Evidence], bool]) -> None:
        """Remove what some events keep of their messages' words. The events stay."""
        for name, kept in list(self._kept.rows.items()):
            if (kept.evidence.quote or kept.evidence.reason) and is_chosen(kept.evidence):
                kept.evidence = replace(kept.evidence, quote=None, reason=None)
                self._kept[name] = kept

    def pin(self, ref_id: str, pinned: bool = True) -> None:
        """Keep an item from fading, or let it fade again."""
        ref = self.get(ref_id)
        if pinned and ref.retired:
            raise StateError("that item has been replaced, retracted or finished")
        ref.pinned = pinned
        self._refs[ref_id] = ref

    def inherit(self, new: Ref, old: Ref, message_id: str) -> None:
        """Give an item that a message has just stated another's pin, successors and dates."""
        kept = self._evidence[new.id].get(message_id)
        if kept:
            if old.period and new.period is None:
                kept.evidence, new.period = replace(kept.evidence, period=old.period), old.period
            kept.gives_way_to += tuple(i for i in old.gives_way_to if i != new.id)
            mark(new, kept)
            self._kept[f"{new.id}\t{message_id}"] = kept
        new.pinned |= old.pinned
        self._refs[new.id] = new

    def propose(self, new: Ref, old: Ref, message_id: str) -> None:
        """Note that an item which a message has only hedged is meant to take another's place."""
        if kept := self._evidence[new.id].get(message_id):
            others = (*kept.evidence.would_replace, old.id)
            kept.evidence = replace(kept.evidence, would_replace=others)
            self._kept[f"{new.id}\t{message_id}"] = kept

    def note_clash(self, ref_id: str, other_id: str, message_id: str) -> None:
        if kept := self._evidence[ref_id].get(message_id):
            kept.clashes_with += (other_id,)
            self._kept[f"{ref_id}\t{message_id}"] = kept

    def clashing_with(self, ref: Ref) -> list[Ref]:
        """The standing items that a message set against this one, until the clash was ended."""
        ids: list[str] = []
        for message_id, kept in self._evidence[ref.id].items():
            if kept.marks_conflict:  # An earlier release noted only the message.
                marked = (k for k in self.from_message(message_id) if k.marks_conflict)
                ids += kept.clashes_with or (each.evidence.ref_id for each in marked)
        others = (self.refs.get(i) for i in dict.fromkeys(ids) if i != ref.id)
        standing = (other for other in others if other and not other.retired)
        return [other for other in standing if ref.conflicted or other.conflicted]

    def end_clashes(self, leaving: Ref) -> None:
        """Clear the conflict mark of each item that clashed only with the one that is leaving."""
        for ref in self.clashing_with(leaving):
            if all(other is leaving for other in self.clashing_with(ref)):
                for message_id, kept in self._evidence[ref.id].items():
                    if kept.marks_conflict:
                        kept.marks_conflict, kept.clashes_with = False, ()
                        self._kept[f"{ref.id}\t{message_id}"] = kept
                ref.conflicted = False
                self._refs[ref.id] = ref

    def with_text(self, text: str) -> Ref | None:
        return self._by_text.get(comparable(text))

    def evidence(self, ref_id: str) -> list[Kept]:
        """An item's kept events, in arrival order."""
        return list(self._evidence[ref_id].values())

    def fold(self, event: Evidence) -> bool:
        """Fold one event, and say whether it was kept."""
        ref = self.get(event.ref_id)
        kind, message_id = event.kind, event.message_id
        weight = self._weights.get(kind)
        if weight is None:
            raise UsageError(f"evidence kind must be one of {', '.join(WEIGHTS)}")
        if kind == "user-affirm" and not self._may_affirm(message_id, ref.id):
            return False
        by_user = kind in BY_USER if event.user_authored is None else event.user_authored
        by_message = self._evidence[ref.id]
        old = by_message.get(message_id)
        marks_conflict, marks_done = kind == "conflict-mark", kind == "task-done"
        row_name = f"{ref.id}\t{message_id}"
        successors = (event.replaced_by,) if kind == "gives-way" and event.replaced_by else ()
        if old is not None and old.evidence.kind == "objection" and not event.replaced_by:
            return False
        if kind == "override":
            self.overrode.setdefault(event.replaced_by, {})[ref.id] = None
        if kind == "objection":
            self.contested.add(ref.id)
        elif old is not None and abs(weight) <= abs(old.weight):
            if marks_conflict or marks_done or event.retires or successors or kind == "override":
                old.gives_way_to += successors
                old.marks_override |= kind == "override"
                old.marks_conflict |= marks_conflict
                old.marks_done |= marks_done
                if event.retires:
                    was = old.evidence
                    *others, last = [*was.also_replaced_by, was.replaced_by, event.replaced_by]
                    old.evidence = replace(
                        was,
                        retires=True,
                        replaced_by=last or was.replaced_by,
                        also_replaced_by=tuple(filter(None, others)),
                        ends_as=event.ends_as,
                    )
                mark(ref, old)
                self._kept[row_name], self._refs[ref.id] = old, ref
            return False
        del self._by_score[ref.score][ref.id]
        if old is not None:
            undo(ref, by_message.pop(message_id))
        if by_user and event.sender is not None:
            self._people.add(event.sender)
        self._seq += 1
        kept = Kept(event, self._seq, weight, by_user, 0, False, marks_conflict, marks_done)
        kept.marks_override = kind == "override"
        kept.gives_way_to = (old.gives_way_to if old else ()) + successors
        apply(ref, kept)
        by_message[message_id] = self._kept[row_name] = kept
        self._refs[ref.id] = self._by_score.setdefault(ref.score, {})[ref.id] = ref
        self._counts["evidence_event_total." + kind] += 1
        if ref.score >= 70 and not ref.user_positives:
            self._counts["confidence_clamp_authority_total"] += 1
        return True

    def _may_affirm(self, message_id: str, ref_id: str) -> bool:
        affirmed = self._affirmed.rows.get(message_id, [])
        if ref_id in affirmed:
            return True
        if len(affirmed) >= _AFFIRMED_PER_MESSAGE:
            return False
        self._affirmed[message_id] = [*affirmed, ref_id]
        return True

    def confidence(self, ref: Ref, now: float) -> float:
        confidence = ref.score / 100
        if (clock := ref.fades_from if ref.period else ref.clock) is not None:
            grace, rate = self._decay[ref.kind]
            if (overdue := now - clock - grace) > 0.0 and not ref.pinned:
                confidence *= 2.0 ** (overdue * rate)
        if confidence > 0.30 and (ref.conflicted or ref.is_rival):
            return 0.30
        may_settle = ref.user_positives and not ref.doubted_in
        return confidence if may_settle or confidence < AUTHORITATIVE else 0.69

    def phase(self, ref: Ref, now: float) -> Phase:
        if ref.retired:
            return "retired"
        if successor := self.in_place_of(ref, now):
            return "paused" if successor.period and successor.period.ends else "replaced"
        if (period := ref.period) is None:
            return "current"
        if not period.has_begun(now):
            return "upcoming"
        if not period.is_over(now):
            return "current"
        is_overdue = ref.kind == "task" and not period.is_over(now - OVERDUE_SECONDS)
        return "overdue" if is_overdue else "ended"

    def holds(self, ref: Ref, now: float) -> bool:
        """Whether an item holds now, or is yet to."""
        return self.phase(ref, now) in ("upcoming", "current", "overdue")

    def standing_for(self, ref: Ref, now: float) -> list[Ref]:
        """What holds in an item's place, after however many changes.

        One that went together with it and has come back is not among them.
        """

        def endings(ref: Ref) -> list[Evidence]:
            return [kept.evidence for kept in self.evidence(ref.id) if kept.evidence.retires]

        chain, found = [ref], list[Ref]()
        for gone in chain:
            others = endings(gone)[-1].also_replaced_by if gone.replaced_by and gone.retired else ()
            later = [self.refs[i] for i in (gone.replaced_by, *others) if i in self.refs]
            for each in later or filter(None, [self.in_place_of(gone, now)]):
                if each not in chain + found:
                    (found if self.holds(each, now) else chain).append(each)
        went_in = {event.message_id for event in endings(ref)[-1:]}
        return [r for r in found if went_in.isdisjoint(e.message_id for e in endings(r))]

    def reviser(self, ref: Ref, now: float) -> Ref | None:
        """The item that has replaced this one for good, if that only adds to it."""
        if ref.ended_as == "revised":
            return self.refs.get(ref.replaced_by or "")
        if self.phase(ref, now) != "replaced" or not (later := self.in_place_of(ref, now)):
            return None
        revisions = (kept for kept in self.evidence(ref.id) if kept.evidence.ends_as == "revised")
        return later if any(later.id in kept.gives_way_to for kept in revisions) else None

    def in_place_of(self, ref: Ref, now: float) -> Ref | None:
        """The dated item that has taken this one's place by now, for good or for a time."""
        for other in filter(None, map(self.refs.get, ref.gives_way_to)):
            period = other.period or Period()
            # One that had begun for good keeps the old one out, even once it is replaced itself.
            is_called_off = other.retired and (
                period.ends or not period.has_begun(other.retired_at or 0)
            )
            if period.has_begun(now) and not (is_called_off or period.is_over(now)):
                return other
        return None

    def giving_way_to(self, ref: Ref) -> list[Ref]:
        dated = map(self.refs.__getitem__, self.index.dated())
        return [other for other in dated if ref.id in other.gives_way_to]

    def project(self, ref: Ref, now: float) -> Projection:
        level = faded = ref.score / 100
        if (clock := ref.fades_from) is not None and not ref.pinned:
            grace, rate = self._decay[ref.kind]
            if (overdue := now - clock - grace) > 0:
                faded *= 2.0 ** (overdue * rate)
        confidence = self.confidence(ref, now)
        return Projection(
            confidence,
            tier_of(confidence),
            "conflicted" if ref.conflicted else "live",
            confidence < faded and not (ref.conflicted or ref.is_rival),
            level - faded,
            len(self._evidence[ref.id]),
        )

    def standing(self, now: float) -> list[tuple[float, int, Ref]]:
        """Confidence, sequence number and item, for each at tentative or above and not retired."""
        confidence = self.confidence
        return [
            (value, ref.seq, ref)
            for score, refs in self._by_score.items()
            if score >= 30
            for ref in refs.values()
            if not (ref.retired or ref.is_rival or ref.is_overridden)
            and (value := confidence(ref, now)) >= TENTATIVE
            and (not ref.is_dated or self.holds(ref, now))
        ]

    def replay(self, ref_id: str) -> Iterator[tuple[Kept, Ref]]:
        """Each kept event, folded afresh, with the item as it then stands."""
        ref = unfolded(self.refs[ref_id])
        for old in self._evidence[ref_id].values():
            kept = replace(old, change=0, counted=False)
            apply(ref, kept)
            yield kept, replace(ref, places_taken=dict(ref.places_taken))

    def withdraw(self, message_id: str, only: str | None = None) -> list[Kept]:
        """Remove and give a message's evidence, on all items or `only` one, and fold the rest."""
        if only is None:
            self._affirmed.pop(message_id, None)
        removed = []
        among = self._evidence if only is None else [only]
        for ref_id in [i for i in among if message_id in self._evidence[i]]:
            removed.append(self._evidence[ref_id].pop(message_id))
            del self._kept[f"{ref_id}\t{message_id}"]
            del self._by_score[self.refs[ref_id].score][ref_id]
            ref = unfolded(self.refs[ref_id])
            for name, kept in self._evidence[ref_id].items():
                kept.change, kept.counted = 0, False
                apply(ref, kept)
                self._kept[f"{ref_id}\t{name}"] = kept
            self.refs[ref_id] = self._refs[ref_id] = self._by_text[comparable(ref.text)] = ref
            self._by_score.setdefault(ref.score, {})[ref_id] = ref
        return removed

    def remove(self, ref_id: str) -> None:
        self.end_clashes(ref := self.get(ref_id))
        for message_id in self._evidence.pop(ref_id):
            del self._kept[f"{ref_id}\t{message_id}"]
        del self.refs[ref_id], self._refs[ref_id], self._by_score[ref.score][ref_id]
        self._by_short_id.pop(ref.short_id, None)
        self.overruled.pop(ref_id, None)
        self._issued["seq"] = self._seq  # A reply in flight must not find another under its id.
        if self.with_text(ref.text) is ref:
            del self._by_text[comparable(ref.text)]
