"""Choosing the items that fill a limited room: a briefing, or a prompt's list.

A "ref" is an item as it is stored, and an `Item` is one as it is ranked for a message.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from heapq import merge, nlargest
from itertools import islice
from typing import Literal

from msgspec import Struct, field

from instar_proto._terms import terms_of
from instar_proto.questions.extraction import RefKind
from instar_proto.times import DAY, from_iso
from instar_proto.topics._items.beliefs import AUTHORITATIVE, FRAMES, TENTATIVE, Beliefs
from instar_proto.topics._items.disputes import live_disputes
from instar_proto.topics._items.evidence import OVERDUE_SECONDS, Period, Ref
from instar_proto.topics._items.index import MAX_QUERY_CHARACTERS, Filed

# Choosing among candidates, which may come from several topics.


Place = Literal[
    "frame",
    "settled",
    "tentative",
    "observation",
    "withdrawn",
    "overridden",
    "rival",
    "upcoming",
    "paused",
    "ended",
]

_RELEVANT_SHARE = 0.2
_BEARS_ON = 0.25
_MISSES = 8
_QUOTE_RELEVANCE = 0.1
_PLAINLY_CUED = 0.5
_CUED = 0.45


class Priority(IntEnum):
    """An item's priority for room, lowest first."""

    OTHER = 0
    RULE = 1
    FRAME = 2
    PINNED = 3


class Item(Struct, eq=False, gc=False):
    """A ref as it stands at one moment, and for one message."""

    id: str
    seq: int
    kind: RefKind
    text: str
    at: float | None
    """When it was said or, if it is withdrawn, taken back."""
    confidence: float
    place: Place
    rank: Priority
    strength: float
    """Its claim to room whatever the message, from 0 to 1."""
    verbatim: bool
    conflicted: bool
    relevance: float = 0
    """How much it bears on the message, from 0 to 1 for the best match."""
    is_newest: bool = False
    faded: bool = False
    """Whether it has faded, and is here only because the message is plainly about it."""
    fixed: bool = False
    """Whether it is from a scope that the conversation cannot change."""
    may_be_done: bool = False
    """Whether it is a task, and the agent has since said something unchecked against it."""
    sender: str | None = None
    sender_name: str | None = None
    period: Period | None = None
    is_overdue: bool = False
    is_aged: bool = False
    """Whether it was settled, and has only faded."""
    doubt: str = ""
    """Why it may no longer hold."""
    is_pasted: bool = False
    offset: int = 0
    holder: str = ""
    """The scope that it is from, if any."""
    by: str = ""
    """What the briefing calls its author, if it names them."""
    line: str = ""
    """How a briefing shows it, once that has been worked out."""

    @property
    def is_chatter(self) -> bool:
        """Whether it is an unjudged quote with little sign of being an instruction."""
        return self.verbatim and self.place == "tentative" and self.strength < _CUED

    @property
    def is_plain_rule(self) -> bool:
        """Whether it is an unjudged quote with every sign of being a standing instruction."""
        return self.verbatim and self.kind == "rule" and self.strength >= _PLAINLY_CUED


Cost = Callable[[Item], int]


def choose(
    items: Sequence[Item],
    room: int,
    cost: Cost,
    *,
    newest_share: float,
    relevant_share: float = _RELEVANT_SHARE,
    most: int | None = None,
) -> list[Item]:
    """Fill the room: pinned items, the frame and rules, then the rest by relevance, strength, age.

    Shares of the room are kept for what bears on the message and for what was said last, and go
    back to the others if unused. `most` limits the items of each place.
    """
    chosen: dict[Item, None] = {}
    counts: Counter[Place] = Counter()
    left = room

    def take(wanted: Iterable[Item], share: float, at_least_one: bool = False) -> None:
        nonlocal left
        allowed, misses = share * room, 0
        for item in wanted:
            if item in chosen or (most and counts[item.place] >= most):
                continue
            size = cost(item)
            if size <= left and (size <= allowed or at_least_one):
                chosen[item] = None
                counts[item.place] += 1
                left, allowed, at_least_one = left - size, allowed - size, False
            elif (misses := misses + 1) == _MISSES:
                return

    ranked = sorted(items, key=_claim, reverse=True)
    take((item for item in ranked if item.rank is Priority.PINNED), 1 - relevant_share, True)
    relevant = [item for item in ranked if item.relevance >= _BEARS_ON]
    take(sorted(relevant, key=lambda item: -item.relevance), relevant_share, True)
    take((item for item in ranked if item.rank is Priority.PINNED), 1)
    if not most:
        take(sorted((i for i in items if i.is_newest), key=lambda i: -i.seq), newest_share)
    take(ranked, 1)
    return list(chosen)


def _claim(item: Item) -> tuple[Priority, float, int]:
    """An item's sort key.

    Unjudged quotes are mostly chatter, so a shared word counts for little.
    """
    weight = _QUOTE_RELEVANCE if item.verbatim and item.place == "tentative" else 1
    return item.rank, item.strength + weight * item.relevance, item.seq


# One topic's candidates.


_NEWEST = 20
_MAX_FADED = 3
_DISPUTES = 10
_OVERRIDDEN = 20
_RECENT_REVERSALS, _RELEVANT_REVERSALS, _RECENT_SECONDS = 3, 3, 30 * DAY
_BEST_MATCHES = 12
_SOON_SECONDS, _SOONEST = 14 * DAY, 12
_PLAINLY_SIMILAR, _SOMEWHAT_SIMILAR, _FAINTLY_SIMILAR = 0.4, 0.2, 0.05
_WORDS_BESIDE_MEANING = 0.25


class About(Struct, frozen=True):
    """The text that a choice should suit."""

    text: str
    similarity: dict[str, float] = field(default_factory=dict)
    """An embedder's score for the nearest items: 0 if unrelated, 1 if the same."""


class Shortlist:
    """One topic's candidates at one moment: its strongest, newest and most relevant items.

    Words are indexed only if something depends on them.
    """

    def __init__(self, beliefs: Beliefs, now: float, about: About | None = None) -> None:
        self._beliefs = beliefs
        self._refs = beliefs.refs
        self._now = now
        self._about = about or About("")
        self._made: dict[str, Item] = {}
        self._runs: list[tuple[Place, list[Filed], range]] = []
        self._has_faded = False
        self.totals: Counter[Place] = Counter()
        """How many refs there are in each place, shortlisted or not."""
        for likeness, entries in beliefs.index.groups().items():
            first = 0 if likeness.pinned else self._first_at(TENTATIVE, entries)
            settled = self._first_at(AUTHORITATIVE, entries)
            self._has_faded |= first > 0 and likeness.is_users and likeness.score >= 30
            is_frame = likeness.kind in FRAMES
            self._add_run("observation", entries, range(first))
            self._add_run("frame" if is_frame else "tentative", entries, range(first, settled))
            self._add_run("frame" if is_frame else "settled", entries, range(settled, len(entries)))
        self._given_way: list[Item] = []
        upcoming: list[tuple[float, int, Item]] = []
        for ref in map(self._refs.__getitem__, beliefs.index.dated()):
            if ref.period and ref.period.is_over(now - OVERDUE_SECONDS):
                continue  # Most dated items are long over.
            if (item := self.item(ref.id)).place == "withdrawn":
                self._given_way.append(item)
            elif item.place == "upcoming" and ref.period and ref.period.starts:
                upcoming.append((ref.period.starts - now, ref.seq, item))
            self._add_run(item.place, [(0, ref.seq, ref.id)], range(1))
            self._has_faded |= item.place == "observation"
        # A full calendar must not push out what holds today, so only its next few compete.
        for place, (wait, _, item) in enumerate(sorted(upcoming)):
            if place >= _SOONEST or wait > _SOON_SECONDS:
                item.strength = TENTATIVE * (1 - place / len(upcoming) / 2)

    def _first_at(self, level: float, entries: list[Filed]) -> int:
        def confidence(entry: Filed) -> float:
            return self._beliefs.confidence(self._refs[entry[2]], self._now)

        if confidence(entries[0]) >= level:
            return 0
        if confidence(entries[-1]) < level:
            return len(entries)
        return bisect_left(entries, level, key=confidence)

    def _add_run(self, place: Place, entries: list[Filed], span: range) -> None:
        if span:
            self._runs.append((place, entries, span))
            self.totals[place] += len(span)

    def item(self, ref_id: str) -> Item:
        if item := self._made.get(ref_id):
            return item
        ref = self._refs[ref_id]
        strength = confidence = self._beliefs.confidence(ref, self._now)
        at = ref.stated_at
        rank = Priority.RULE if ref.kind == "rule" else Priority.OTHER
        if ref.kind in FRAMES:
            rank = Priority.FRAME
        place: Place = "settled" if confidence >= AUTHORITATIVE else "tentative"
        phase = self._beliefs.phase(ref, self._now) if ref.is_dated else "current"
        if ref.retired:
            place, at = "withdrawn", ref.retired_at
        elif ref.is_overridden:
            place = "overridden"
        elif ref.is_rival:
            place = "rival"
        elif phase == "replaced" and self._beliefs.reviser(ref, self._now):
            place = "ended"
        elif phase == "replaced":
            successor = self._beliefs.in_place_of(ref, self._now)
            first = successor.period.first if successor and successor.period else None
            place, at = "withdrawn", from_iso(first, "from") - ref.offset if first else ref.clock
        elif phase == "paused" or phase == "ended":
            place = phase
        elif confidence < TENTATIVE and not ref.pinned:
            place, rank = "observation", Priority.OTHER
        elif phase == "upcoming":
            place, rank = "upcoming", Priority.OTHER
        elif rank is Priority.FRAME:
            place = "frame"
        elif ref.verbatim and place == "tentative":
            # Nobody has judged a quote, and repeating small talk does not make it matter.
            cues = self._beliefs.index.cues(ref_id) or 0
            rank, strength, at = Priority.OTHER, 0.69 * (cues + 1) / (cues + 4), ref.clock
        if ref.pinned:
            rank = Priority.PINNED
        given = (ref_id, ref.seq, ref.kind, ref.text, at, confidence, place, rank, strength)
        item = self._made[ref_id] = Item(*given, ref.verbatim, ref.conflicted)
        item.offset, item.is_pasted = ref.offset, ref.is_pasted
        if place != "withdrawn":
            item.sender, item.sender_name = ref.stated_by, ref.stated_by_name
            item.period, item.is_overdue = ref.period, phase == "overdue"
            item.is_aged = confidence < AUTHORITATIVE and ref.is_firm
        if ref.doubted_in and not ref.retired:
            event = self._beliefs.kept(ref_id, ref.doubted_in).evidence
            said = f'after "{event.quote}"' if event.quote else "after a later change"
            item.doubt = f"{said}: {event.reason}" if event.reason else said
        return item

    def ids(self, places: list[Place]) -> list[str]:
        """Every ref in these places, unranked."""
        runs = (run for run in self._runs if run[0] in places)
        return [entries[index][2] for _, entries, span in runs for index in span]

    def candidates(self, places: Iterable[Place], room: int, cost: Cost, sure: int) -> list[Item]:
        """All that `choose` could want from these places, if its room is from `sure` to `room`."""
        places = set(places)
        runs = [self._down(*run[1:]) for run in self._runs if run[0] in places]
        strongest = merge(*runs, key=lambda item: (item.rank, item.strength), reverse=True)
        items = _enough(strongest, room, cost)
        is_all = len(items) == sum(self.totals[place] for place in places)
        if is_all and sum(map(cost, items)) <= sure:
            return items
        newest = [self.item(ref_id) for ref_id in islice(reversed(self._refs), _NEWEST)]
        for item in newest:
            item.is_newest = True
        relevance = self._relevance
        if not is_all:
            matches = map(self.item, sorted(relevance, key=relevance.__getitem__, reverse=True))
            items += _enough((item for item in matches if item.place in places), room, cost)
        items += (item for item in newest if item.place in places)
        for item in items:
            item.relevance = relevance.get(item.id, 0)
        return list(dict.fromkeys(items))

    def _down(self, entries: list[Filed], span: range) -> Iterator[Item]:
        return (self.item(entries[index][2]) for index in reversed(span))

    def faded(self) -> list[Item]:
        """The user's items that have only faded, and that the text is plainly about."""
        if not self._has_faded:
            return []

        def has_only_faded(ref: Ref) -> bool:
            is_backed = ref.score >= 30 and ref.user_positives > 0
            return is_backed and self.item(ref.id).place == "observation"

        items = self._plainly_about(has_only_faded, _MAX_FADED)
        for item in items:
            item.place, item.faded, item.relevance = "tentative", True, self._matches[item.id]
        return items

    def withdrawn(self) -> list[Item]:
        """The reversals that the text is plainly about, then the latest."""
        entries = self._beliefs.index.withdrawn()
        latest = reversed(entries[-_RECENT_REVERSALS:])
        items = [self.item(i) for at, _, i in latest if self._now - at <= _RECENT_SECONDS]
        items += (each for each in self._given_way if self._now - (each.at or 0) <= _RECENT_SECONDS)
        if len(items) < len(entries) + len(self._given_way):
            items = self._plainly_about(self._is_withdrawn, _RELEVANT_REVERSALS) + items
        return list(dict.fromkeys(items))

    def overridden(self) -> list[Item]:
        """The overridden quotes that the text is plainly about, then the latest."""
        entries = self._beliefs.index.overridden()
        items = [self.item(ref_id) for _, _, ref_id in reversed(entries[-_OVERRIDDEN:])]
        if len(entries) > _RELEVANT_REVERSALS:
            items = self._plainly_about(lambda ref: ref.is_overridden, _RELEVANT_REVERSALS) + items
        return list(dict.fromkeys(items))

    def _is_withdrawn(self, ref: Ref) -> bool:
        return ref.withdrawn or (
            ref.is_dated and not ref.retired and self.item(ref.id).place == "withdrawn"
        )

    def bygone(self) -> list[Ref]:
        """The latest reversals, and whatever else no longer holds and matches the text best."""
        beliefs, latest = self._beliefs, self._beliefs.index.withdrawn()[-_RECENT_REVERSALS:]
        ids = [*(ref_id for _, _, ref_id in latest), *(item.id for item in self._given_way[-3:])]
        holding = self.totals.total() - self.totals["withdrawn"] - self.totals["ended"]
        if holding + len(ids) < len(self._refs):
            best = nlargest(_BEST_MATCHES, self._matches, key=self._matches.__getitem__)
            past = ("retired", "replaced", "ended")
            ids += (i for i in best if beliefs.phase(self._refs[i], self._now) in past)
        refs = (self._refs[ref_id] for ref_id in dict.fromkeys(ids))
        return [ref for ref in refs if not ref.ended_as]

    def found(self, most: int) -> list[Ref]:
        """The refs that match the text and are not retired, best first."""
        similarity = self._about.similarity
        # A small model scores even a true match low, so the nearest count if nothing is near.
        best = max(similarity.values(), default=0)
        least = min(_SOMEWHAT_SIMILAR, max(_FAINTLY_SIMILAR, best / 2))
        refs = (
            self._refs[ref_id]
            for ref_id in sorted(self._matches, key=self._matches.__getitem__, reverse=True)
            if ref_id in self._by_words or similarity[ref_id] >= least
        )
        return list(islice((r for r in refs if not (r.retired or self._is_withdrawn(r))), most))

    def _plainly_about(self, is_wanted: Callable[[Ref], bool], most: int) -> list[Item]:
        best = sorted(self._matches, key=self._matches.__getitem__, reverse=True)[:_BEST_MATCHES]
        return [
            self.item(ref_id)
            for ref_id in best
            if is_wanted(self._refs[ref_id])
            and (
                self._about.similarity.get(ref_id, 0) >= _PLAINLY_SIMILAR
                or self._beliefs.index.words().is_plainly_about(ref_id, self._terms)
            )
        ][:most]

    @cached_property
    def _terms(self) -> tuple[str, ...]:
        return terms_of(ends_of(self._about.text, MAX_QUERY_CHARACTERS))

    @cached_property
    def _by_words(self) -> dict[str, float]:
        return self._beliefs.index.words().scores(self._terms) if self._terms else {}

    @cached_property
    def _matches(self) -> dict[str, float]:
        similarity = self._about.similarity
        if not similarity:
            return self._by_words
        scale = (1 - _WORDS_BESIDE_MEANING) / max(_PLAINLY_SIMILAR, *similarity.values())
        matches = {ref_id: value * scale for ref_id, value in similarity.items()}
        for ref_id, score in self._by_words.items():
            # An exact name counts for a lot, whatever an embedder makes of it or if it is late.
            blend = matches.get(ref_id, 0) + score * _WORDS_BESIDE_MEANING
            matches[ref_id] = max(blend, score**3 * (1 - _WORDS_BESIDE_MEANING))
        return matches

    @cached_property
    def _relevance(self) -> dict[str, float]:
        if self._about.similarity or not self._by_words:
            return self._matches
        return self._beliefs.index.words().widened(self._by_words, self._terms)


def offered(
    beliefs: Beliefs, now: float, about: About, most: int, *, observations: bool = False
) -> list[Ref]:
    """The refs to show a model beside a text, in creation order: a prompt's start stays put."""
    places: list[Place] = ["frame", "settled", "tentative", "upcoming"]
    if observations:
        places += ("observation", "paused")
    shortlist = Shortlist(beliefs, now, about)
    if sum(shortlist.totals[place] for place in places) <= most:
        ids = shortlist.ids(places)
    else:
        items = shortlist.candidates(places, most, _one, most)
        # One message may reverse thirty items, and a model can name only those that it is shown.
        ids = [i.id for i in choose(items, most, _one, newest_share=0.25, relevant_share=0.55)]
    refs = {ref_id: beliefs.refs[ref_id] for ref_id in ids}
    # Whoever decides a dispute must be able to name either side.
    for dispute in live_disputes(beliefs, now)[-_DISPUTES:] if observations else ():
        refs |= {side.id: side for side in dispute.sides}
    return sorted(refs.values(), key=lambda ref: ref.seq)


def bygone(beliefs: Beliefs, now: float, about: About) -> list[Ref]:
    """The refs that no longer hold, which a message may bring back or ask to have forgotten."""
    return sorted(Shortlist(beliefs, now, about).bygone(), key=lambda ref: ref.seq)


def ends_of(text: str, most: int) -> str:
    """Cut a long text to its two ends, as people put their request before or after a paste."""
    return text if len(text) <= most else f"{text[: most // 2]}\n{text[-most // 2 :]}"


def _one(item: Item) -> int:
    return 1


def _enough(items: Iterable[Item], room: int, cost: Cost) -> list[Item]:
    """The first items, up to one that overflows the room."""
    taken, used, longest = [], 0, 1 + room // 8
    for item in items:
        taken.append(item)
        # A long item may be passed over, so it must not crowd the short ones off the list.
        if (used := used + min(cost(item), longest)) > room:
            break
    return taken
