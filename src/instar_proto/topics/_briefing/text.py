"""The text that tells an agent where a topic stands, within a budget of characters.

`contents` reads one topic into plain values, and `write` makes the text from any number of those.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.text import block, digest, one_line
from instar_proto.times import dated, day_of
from instar_proto.topics._briefing.passages import HEADING, PASTED, Passage, Quoted, size_of
from instar_proto.topics._items.beliefs import AUTHORITATIVE, TENTATIVE, Beliefs
from instar_proto.topics._items.confirmations import OpenQuestion
from instar_proto.topics._items.disputes import Dispute, live_disputes
from instar_proto.topics._items.evidence import Period, Ref
from instar_proto.topics._items.selection import About, Item, Place, Priority, Shortlist, choose
from instar_proto.topics._items.speakers import labels
from instar_proto.topics.settings import BRIEFING_CHARS

MAX_ITEM_CHARACTERS = 400
PLACE_LETTERS = {place: place[0] for place in get_args(Place)} | {"overridden": "v"}
"""The letter by which a turn's row notes the section that each item was in."""

_TITLE = "TOPIC BRIEFING"
_HEADINGS: dict[Place, str] = {
    "frame": "ACTIVE TASK FRAME (how, for whom and to what end; stay within it):",
    "settled": "SETTLED (the user has established these; do not reopen them):",
    "tentative": "TENTATIVE (said but not confirmed; check before a step that is hard to undo):",
    "upcoming": "UPCOMING (these do not hold yet; until their dates, the rest does):",
}
_AGED = "TENTATIVE BY AGE (said firmly on the date given; keep to it unless it may have changed):"
_WITHDRAWN = "WITHDRAWN (the user took these back; do not act on them, whatever the history says):"
_OVERRIDDEN = "PROBABLY OVERRIDDEN (a later quote seems to replace these; go by the later one):"
_DISPUTED = "DISPUTED (keep to what stands, until its author or a higher role decides):"
_OUTRANKED = "THE ORGANISATION COMES FIRST (whatever a user has said or demands):"
_OUTRANKED_NOTE = "  - An item that goes against one of its constraints does not hold."
_MAX_DISPUTES, _SIDE_CHARACTERS = 10, 200
_QUOTES_NOTE = (
    "Items in quotes are verbatim and unjudged, newest first: a later one may override an earlier."
)
_FIXED_NOTE = "Items marked fixed cannot be changed in this conversation, whoever asks."
_WITHDRAWN_SHARE, _EXTRAS_SHARE, _NEWEST_SHARE = 0.125, 0.4, 0.05
_OVERRIDDEN_SHARE, _QUOTED_RULES_SHARE = 0.04, 0.5
_PASSAGES_SHARE = (0.5, 0.9)
_BARE_CHARACTERS, _DATED_CHARACTERS = len('  - ""\n'), len('  - "" (2026-01-01)\n')
_LONGEST_TODAY = "Today is 2026-01-01 Thu (America/Argentina/ComodRivadavia)."
_BLOCK_CHARACTERS = len(block(_TITLE, ()))


class Section(Struct, frozen=True):
    """The ids of the items that one section of a briefing shows, and how many it left out."""

    shown: tuple[str, ...] = ()
    omitted: int = 0


class Briefing(Struct, frozen=True):
    """A briefing's `text`, which is empty if there is nothing to say, and the items in it."""

    text: str
    frame: Section
    settled: Section
    tentative: Section
    upcoming: Section
    pending: str | None
    withdrawn: tuple[str, ...] = ()
    by_holder: dict[str, tuple[int, ...]] = {}
    """The `seq` of each item in it, by its scope or else under the empty name."""
    quoted: tuple[tuple[str, int], ...] = ()
    """The conversation and the `seq` of each earlier message that it quotes."""
    places: str = ""
    """The letter of each item's section, in the order of `by_holder`. The rest are settled."""

    @property
    def omitted(self) -> int:
        """How many standing items there was no room for."""
        return sum(s.omitted for s in (self.frame, self.settled, self.tentative, self.upcoming))


class Extra(Struct, frozen=True):
    """A section after the items. It gets its room first, but a long one loses its last lines."""

    heading: str
    lines: tuple[str, ...]
    """The section's lines, each with its indent."""
    quotes: tuple[tuple[str | None, str | None], ...] = ()
    """If its first lines are quotes, the id and the name of whoever said each."""


class Contents(Struct, frozen=True):
    """What one topic offers to a briefing."""

    items: list[Item]
    totals: Counter[Place]
    withdrawn: list[Item]
    extras: tuple[Extra, ...] = ()
    pending: str | None = None
    speakers: frozenset[str] = frozenset()
    """The digests of those who have spoken in it lately."""
    overruled: Mapping[str, str] = {}


def brief(
    beliefs: Beliefs,
    question: OpenQuestion | None,
    now: float,
    most: int | None = None,
    *,
    about: str | None = None,
    budget: int = BRIEFING_CHARS,
) -> Briefing:
    """The briefing for these beliefs, in at most `budget` characters and `most` items a section.

    If not everything fits, what bears on the text `about` is preferred.
    """
    offer = contents(beliefs, question, now, About(about or ""), budget, most)
    return write([offer], budget, most)


def contents(
    beliefs: Beliefs,
    question: OpenQuestion | None,
    now: float,
    about: About,
    budget: int,
    most: int | None,
    *,
    recall_faded: bool = True,
    extras: Sequence[Extra] = (),
    is_alone: bool = True,
    speakers: Iterable[str] = (),
    unchecked_at: float | None = None,
) -> Contents:
    """Read one topic's candidates for a briefing.

    Unless it `is_alone`, other topics may crowd it, so it is ranked even if it would fit.

    `unchecked_at` is when the agent last said something that may have finished a task unnoticed.
    """
    shortlist = Shortlist(beliefs, now, about)
    totals, withdrawn = shortlist.totals, shortlist.withdrawn() + shortlist.overridden()
    speakers = frozenset(speakers)
    is_alone = is_alone and len(speakers) < 2  # Names take room too.
    extras = (*_disputed(beliefs, now), *extras)
    if question and not beliefs.holds(beliefs.refs[question.ref_id], now):
        question = None
    if question:
        extras = (pending_section(beliefs.refs[question.ref_id], question), *extras)
    faded = shortlist.faded() if recall_faded else []
    if most:
        sure = most if is_alone else 0
        groups = (shortlist.candidates([place], most, lambda _: 1, sure) for place in _HEADINGS)
        items = [item for group in groups for item in group]
    elif not is_alone:
        items = shortlist.candidates(_HEADINGS, budget, _least_cost, 0)
    else:
        others = [
            *(line for e in extras for line in (e.heading, *e.lines)),
            _WITHDRAWN,
            _OVERRIDDEN,
        ]
        beside = (
            _overhead(totals + Counter(_HEADINGS.keys()), [_QUOTES_NOTE, _AGED, _LONGEST_TODAY])
            + _size(others)
            + sum(map(_cost, withdrawn + faded))
        )
        items = shortlist.candidates(_HEADINGS, budget, _cost, budget - beside)
    totals["tentative"] += len(faded)
    pending = question.ref_id if question else None
    items = list(dict.fromkeys(items + faded))
    if unchecked_at is not None:
        for item in items:
            if item.kind == "task" and not item.verbatim and (item.at or 0) <= unchecked_at:
                item.may_be_done, item.line = True, ""
    return Contents(
        items, totals, withdrawn, tuple(extras), pending, speakers, beliefs.overruled.rows
    )


def _disputed(beliefs: Beliefs, now: float) -> list[Extra]:
    """The section on disputes, newest first. Each is one line, so neither side is cut off."""

    def is_live(dispute: Dispute) -> bool:
        return any(beliefs.confidence(side, now) >= TENTATIVE for side in dispute.sides)

    disputes = list(filter(is_live, live_disputes(beliefs, now)))[: -_MAX_DISPUTES - 1 : -1]
    people = [(ref.stated_by, ref.stated_by_name) for ref, _, _ in disputes]
    people += [(event.sender, event.sender_name) for _, event, _ in disputes]
    names = labels([(sender, name) for sender, name in people if sender])

    def side(text: str, sender: str | None) -> str:
        text = one_line(text, _SIDE_CHARACTERS)
        return f"{text} (by {names[sender]})" if sender else text

    lines = []
    for ref, event, rival in disputes:
        against = side(rival.text if rival else f'"{event.quote or "no"}"', event.sender)
        lines.append(f"  - STANDS: {side(ref.text, ref.stated_by)} AGAINST IT: {against}")
    return [Extra(_DISPUTED, tuple(lines))] if lines else []


def _name_authors(items: list[Item], offers: Sequence[Contents]) -> dict[str, str]:
    """Label each item with its author and give the labels, unless there is only one speaker."""
    people = list(dict.fromkeys((item.sender, item.sender_name) for item in items if item.sender))
    quoted = (who for offer in offers for extra in offer.extras for who in extra.quotes[::-1])
    people += [(sender, name) for sender, name in quoted if sender]
    speakers = {digest(sender) for sender, _ in people}.union(*(each.speakers for each in offers))
    if len(speakers) < 2:
        return {}
    names = labels(people)
    for item in items:
        item.by, item.line = names.get(item.sender or "", ""), ""
    return names


def _attributed(extra: Extra, names: dict[str, str]) -> tuple[str, ...]:
    lines = list(extra.lines)
    for index, (sender, _) in enumerate(extra.quotes):
        if sender in names:
            lines[index] = lines[index].replace("- ", f"- {names[sender]}: ", 1)
    return tuple(lines)


def as_fixed(offer: Contents) -> Contents:
    """Mark a read-only scope's items as fixed, and leave out its disputes."""
    items = [replace(item, fixed=True, line="") for item in offer.items]
    return replace(offer, items=items, extras=())


def rules_key(rules: Sequence[str]) -> str:
    return digest("\n".join(rules))


def under_rules(offers: list[Contents], rules: Sequence[str]) -> list[Contents]:
    """Add a section saying that the organisation's rules come first, with what they overrule."""
    if not (rules and any(offer.items for offer in offers)):
        return offers
    key, lines, kept = rules_key(rules), [_OUTRANKED_NOTE], []
    for offer in offers:
        out = [item for item in offer.items if offer.overruled.get(item.id) == key]
        lines += [f"  - Overruled: {_statement(item)}" for item in out]
        totals = offer.totals - Counter(item.place for item in out)
        kept.append(replace(offer, items=[i for i in offer.items if i not in out], totals=totals))
    return [*kept, Contents([], Counter(), [], (Extra(_OUTRANKED, tuple(lines)),))]


def write(
    offers: Sequence[Contents],
    budget: int,
    most: int | None = None,
    earlier: Sequence[Passage] = (),
    today: str = "",
) -> Briefing:
    """Write the briefing from topics' contents and earlier passages, within `budget` characters."""
    items = [item for offer in offers for item in offer.items]
    names = _name_authors(items, offers)
    totals = sum((offer.totals for offer in offers), Counter[Place]())
    withdrawn = [item for offer in offers for item in offer.withdrawn]
    sections: dict[str, tuple[str, ...]] = {}
    for extra in (extra for offer in offers for extra in offer.extras):
        sections[extra.heading] = sections.get(extra.heading, ()) + _attributed(extra, names)
    extras = [Extra(*section) for section in sections.items()]
    pending = next((offer.pending for offer in offers if offer.pending), None)
    reversals, overridden = (
        Extra(heading, tuple(_line(item) for item in withdrawn if item.place == place))
        for place, heading in (("withdrawn", _WITHDRAWN), ("overridden", _OVERRIDDEN))
    )
    may_fit = sum(map(_least_cost, items)) <= budget
    if may_fit and len(items) == sum(totals[place] for place in _HEADINGS) and not most:
        tail = _lines([reversals, overridden, *extras])
        whole = _laid_out(items, totals, tail, pending, withdrawn, today)
        if len(whole.text) <= budget and not earlier:
            return whole
    room = budget - _overhead(
        totals, [today, *_notes(items)] + [_AGED] * any(i.is_aged for i in items)
    )
    tail = _lines(extras, min(room, budget * _EXTRAS_SHARE))
    listed = _lines([reversals], min(room - _size(tail), budget * _WITHDRAWN_SHARE))
    room -= _size(listed + tail)
    kept = _size(_lines([overridden], min(room, budget * _OVERRIDDEN_SHARE)))
    chosen, quoted = _share_out(items, earlier, room - kept, most)
    listed += _lines([overridden], room - sum(map(_cost, chosen)) - _size(quoted.lines))
    said = (item for item in items if item.id in quoted.absorbed and item not in chosen)
    totals -= Counter(item.place for item in said)
    shown = [item for item in withdrawn if item.line in listed]
    lines = listed + tail + quoted.lines
    briefing = _laid_out(chosen, totals, lines, pending if tail else None, shown, today)
    places = tuple(sorted({(each.elsewhere, each.seq) for each, _ in quoted.passages}))
    briefing = replace(briefing, quoted=places)
    return briefing if len(briefing.text) <= budget else replace(briefing, text="")


def _share_out(
    items: list[Item], earlier: Sequence[Passage], room: int, most: int | None
) -> tuple[list[Item], Quoted]:
    """Divide the room between items and passages.

    Pins, the frame and rules keep their room. Passages get a share of the rest, or more.
    """

    def best(among: list[Item], room: int) -> list[Item]:
        return choose(among, room, _cost, newest_share=_NEWEST_SHARE, most=most)

    if not earlier:
        return best(items, room), Quoted((), (), 0)
    others = [item for item in items if item.rank is Priority.OTHER]
    rest = room - sum(_cost(item) for item in items if item.rank is not Priority.OTHER)
    rest -= int(min(rest * _QUOTED_RULES_SHARE, sum(_cost(i) for i in others if i.is_plain_rule)))
    # Most of what no model has judged is chatter, but an instruction must not give way to it.
    claimed = sum(_cost(item) for item in others if not (item.is_chatter or item.is_plain_rule))
    share = min(_PASSAGES_SHARE[1] * rest, max(_PASSAGES_SHARE[0] * rest, rest - claimed))
    share = max(0, min(size_of(earlier) + len(HEADING), max(share, rest - sum(map(_cost, others)))))
    chosen = best(items, room - int(share))
    quoted = Quoted(earlier, chosen, room - sum(map(_cost, chosen)))
    left = [item for item in items if item.id not in quoted.absorbed]
    again = best(left, room - _size(quoted.lines))
    # A sentence that was cut from a passage must stay as its item.
    staying = [item for item in chosen if item.id not in quoted.absorbed]
    return again if set(staying) <= set(again) else staying, quoted


def _laid_out(
    items: list[Item],
    totals: Counter[Place],
    tail: list[str],
    pending: str | None,
    withdrawn: list[Item],
    today: str,
) -> Briefing:
    lines = _notes(items)
    sections = []
    for place, heading in _HEADINGS.items():
        shown = sorted((item for item in items if item.place == place), key=_order, reverse=True)
        omitted = totals[place] - len(shown)
        sections.append(Section(tuple(item.id for item in shown), omitted))
        aged = [item for item in shown if item.is_aged and place == "tentative"]
        rest = [item for item in shown if item not in aged]
        lines += [_AGED, *map(_line, aged)] if aged else []
        lines += [heading, *map(_line, rest)] if rest or (omitted and not aged) else []
        lines += [more(omitted)] if omitted else []
    frame, settled, tentative, upcoming = sections
    text = block(_TITLE, [*filter(None, [today]), *lines, *tail]) if lines or tail else ""
    held: dict[str, dict[int, str]] = {}
    for item in sorted((*items, *withdrawn), key=lambda i: (i.place == "settled", i.holder, i.seq)):
        held.setdefault(item.holder, {})[item.seq] = PLACE_LETTERS[item.place]
    by_holder = {holder: tuple(places) for holder, places in held.items()}
    letters = "".join("".join(places.values()) for places in held.values()).rstrip("s")
    retired = tuple(item.id for item in withdrawn if item.place == "withdrawn")
    return Briefing(
        text, frame, settled, tentative, upcoming, pending, retired, by_holder, (), letters
    )


def _order(item: Item) -> tuple[float, float, int]:
    """An item's sort key. It ignores the message, so the text changes little between turns."""
    if item.place == "upcoming" and item.period:
        return -(item.period.starts or 0), 0, item.seq
    if item.verbatim and item.place == "tentative" and not item.faded:
        return 0.30, item.at or 0, item.seq
    return item.confidence, 0, item.seq


def _notes(items: list[Item]) -> list[str]:
    has_quotes, has_fixed = any(i.verbatim for i in items), any(i.fixed for i in items)
    return [_QUOTES_NOTE] * has_quotes + [_FIXED_NOTE] * has_fixed


def _overhead(totals: Counter[Place], notes: list[str]) -> int:
    """The most that the first and last lines, the headings and the counts can take."""
    places = [place for place in _HEADINGS if totals[place]]
    lines = [line for place in places for line in (_HEADINGS[place], more(totals[place]))]
    return _BLOCK_CHARACTERS + _size(lines + notes)


def _lines(extras: Iterable[Extra], room: float = inf) -> list[str]:
    lines: list[str] = []
    for extra in extras:
        kept = [extra.heading]
        for line in extra.lines:
            if _size([*lines, *kept, line]) > room:
                break
            kept.append(line)
        lines += kept if len(kept) > 1 else []
    return lines


def _size(lines: Iterable[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def more(count: int) -> str:
    return f"  ({count} more not shown)"


def _cost(item: Item) -> int:
    return len(item.line or _line(item)) + 1


def _least_cost(item: Item) -> int:
    """A lower bound on `_cost` that writes no line: most of a scope's items are never shown."""
    size = len(item.text)
    size = size if size < MAX_ITEM_CHARACTERS else MAX_ITEM_CHARACTERS - 1
    return size + (_BARE_CHARACTERS if item.at is None else _DATED_CHARACTERS)


def _line(item: Item) -> str:
    if not item.line:
        notes = [] if item.at is None else [day_of(item.at + item.offset)]
        # Nobody has judged a quote, so a figure beside it would mean nothing.
        is_unsure = item.confidence < AUTHORITATIVE and not (item.is_aged or item.doubt)
        if item.place != "withdrawn" and is_unsure and not item.verbatim:
            notes.append(f"{item.confidence:.2f}")
        if item.period and (item.period.first or item.period.last):
            notes = [*(f"said {date}" for date in notes[:1]), *notes[1:], _dates(item, item.period)]
        if item.by:
            notes.append(f"by {item.by}")
        if item.is_pasted:
            notes.append(PASTED)
        if item.fixed:
            notes.append("fixed")
        if item.may_be_done:
            notes.append("may be done already")
        if item.faded:
            notes.append("faded: it may no longer hold")
        if item.doubt:
            notes.append(f"in doubt {item.doubt}")
        line = (
            f"  - {_statement(item)} ({', '.join(notes)})" if notes else f"  - {_statement(item)}"
        )
        clashes = item.conflicted and item.place != "withdrawn"
        item.line = f"{line} (CONFLICT: it clashes with another item; ask)" if clashes else line
    return item.line


def _dates(item: Item, period: Period) -> str:
    until = "OVERDUE: it was due" if item.is_overdue else "due" if item.kind == "task" else "until"
    if period.first and period.first == period.last and not item.is_overdue:
        return f"on {period.first}"
    bounds = (("from", period.first), (until, period.last))
    return " ".join(f"{word} {date}" for word, date in bounds if date)


def today_line(now: float, zone: str | None) -> str:
    return f"Today is {dated(now, zone)} ({zone or 'UTC'})."


def _statement(item: Item | Ref) -> str:
    text = one_line(item.text, MAX_ITEM_CHARACTERS)
    return f'"{text}"' if item.verbatim else f"[{item.kind}] {text}"


def pending_section(item: Ref, question: OpenQuestion) -> Extra:
    if not question.asked:
        advice = "ask the user about this when it fits"
    elif question.retries:
        advice = "the user's answer was unclear; ask more precisely"
    else:
        advice = "the user has been asked; do not ask again"
    line = f"  - {_statement(item)} (turn {question.turn}, retries {question.retries})"
    return Extra(f"PENDING CONFIRMATION ({advice}):", (line,))
