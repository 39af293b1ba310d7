"""One topic's record in its machine's tables. No row is loaded until it is asked for."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from math import inf
from typing import Any, TypeVar

from msgspec import Raw, Struct, field
from msgspec.structs import replace

from instar_proto._terms import codes_of_name
from instar_proto.history._echoes import FORGOTTEN, Echoes
from instar_proto.history._passages import reindexed
from instar_proto.history._prompts import Prompts
from instar_proto.history._rows import (
    ROUND,
    UNDER_WAY,
    WEEK,
    Briefed,
    Called,
    Checked,
    Day,
    Drafted,
    Entry,
    Figures,
    Reading,
    Remark,
    Sender,
    TurnRow,
    add_to_week,
)
from instar_proto.machine import Effect, Event, Index, Purge
from instar_proto.people import TopicMachine
from instar_proto.records import Records, Table
from instar_proto.text import digest
from instar_proto.times import DAY, HOUR

Row = TypeVar("Row", Entry, TurnRow, Called)

TABLES = ("message", "id", "turn", "call", "meaning", "prompt")
RECENT = 16
"""How many of the last messages are fetched ahead of any step that may want some."""

_DETAIL_SECONDS = 30 * DAY
_MOST_AT_A_TICK = 500
_EARLY_SHARE = 0.005
"""A row may go by this share of its time early, so that one tick does for many."""
_MAX_DRAFTS = 12
_NAME_SOUGHT_AMONG = 1000
_MAX_CHECKS = 30
_PROBES = 12
_NOTHING, _A_TURN = Figures(), Figures(turns=1)


class Retention(Struct, frozen=True):
    """How long a record keeps text."""

    seconds: float
    """How long messages are kept. With 0, only while unread or among the last `context`."""
    context: int
    context_seconds: float

    @property
    def detail_seconds(self) -> float:
        """How long turns' rows and tool results are kept. A reviewer needs the current turn's."""
        return min(self.seconds or HOUR, _DETAIL_SECONDS)


class _Oldest(Struct, omit_defaults=True):
    """The first row of a table that retention has yet to take, and when it was stored."""

    seq: int = 1
    kept_at: float | None = None


class Cursors(Struct, omit_defaults=True):
    """The record's counters and positions, stored in its machine's head."""

    last: int = 0
    last_call: int = 0
    messages: _Oldest = field(default_factory=_Oldest)
    turns: _Oldest = field(default_factory=_Oldest)
    calls: _Oldest = field(default_factory=_Oldest)
    held: tuple[int, int] | None = None
    """The first and the last message that another area has yet to read. Their text stays."""
    fleeting_due: float | None = None
    embedded_to: int | None = None
    """How far an embedder has read, if one ever has."""
    days: list[Day] = []
    prompts_after: int = 0
    """The last message before something was forgotten. Its turn, if under way, may quote that."""


class Reservation(Struct, frozen=True):
    """A message's position in the record, reserved while the gates judge it."""

    seq: int
    at: float
    is_forgotten: bool = False


class History:
    """A topic's record: its messages, turns and tool calls, and their retention.

    Changes to the search index are appended to `effects`.
    """

    def __init__(
        self, records: Records, cursors: Cursors, retention: Retention, effects: list[Effect]
    ) -> None:
        self.cursors = cursors
        self.retention = retention
        self.places = records.table("place", Reservation)
        self._records = records
        self._effects = effects
        self._entries = records.lookup("message", Entry)
        self._ids = records.lookup("id", int)
        self._turns = records.lookup("turn", TurnRow)
        self._calls = records.lookup("call", Called)
        self.meanings = records.lookup("meaning", Raw)
        """By `seq`, what an embedder made of a message. It goes when the text changes."""
        self._fleeting = records.table("fleeting", float)
        """By `seq`, the messages that are not to be kept, with when they go at the latest."""
        self._senders = records.table("sender", Sender)
        self.prompts = Prompts(records, retention.detail_seconds, retention.seconds)

    # Reading.

    def __contains__(self, message_id: str) -> bool:
        return message_id in self._ids

    def get(self, seq: int) -> Entry | None:
        return self._entries.get(str(seq))

    def find(self, message_id: str | None) -> Entry | None:
        seq = None if message_id is None else self._ids.get(message_id)
        return None if seq is None else self.get(seq)

    def fetch(self, seqs: Iterable[int], table: str = "message") -> None:
        """Load these rows in one trip to the store."""
        self._records.need([f"{table}/{seq}" for seq in dict.fromkeys(seqs)])

    def fetch_named(self, message_ids: Iterable[str]) -> None:
        names = list(message_ids)
        self._records.need([f"id/{name}" for name in names])
        self.fetch(self._ids[name] for name in names if name in self._ids)

    def before(self, seq: int | None = None, *, page: int = RECENT) -> Iterator[Entry]:
        """The messages before one, or else all, newest first. Those long expired are left out."""
        last = self.cursors.last if seq is None else min(seq - 1, self.cursors.last)
        first = min([self.cursors.messages.seq, *map(int, self._fleeting.rows)])
        return self._walk("message", self._entries, range(last, first - 1, -1), page)

    def after(self, seq: int, *, page: int = RECENT) -> Iterator[Entry]:
        """The messages after one, in order."""
        return self._walk("message", self._entries, range(seq + 1, self.cursors.last + 1), page)

    def every(self) -> list[Entry]:
        """All messages, with or without their text. It loads the whole topic."""
        return sorted(self._entries.values(), key=lambda entry: entry.seq)

    def calls(self, now: float) -> Iterator[Called]:
        """The tool calls that are still kept, newest first."""
        seqs = range(self.cursors.last_call, self.cursors.calls.seq - 1, -1)
        since = now - self.retention.detail_seconds
        return (c for c in self._walk("call", self._calls, seqs, RECENT) if c.kept_at > since)

    def turn(self, seq: int) -> TurnRow | None:
        return self._turns.get(str(seq))

    def turns(self, seqs: range) -> Iterator[TurnRow]:
        return self._walk("turn", self._turns, seqs, 64)

    def calls_after(self, seq: int) -> Iterator[Called]:
        """The tool calls that ended after a message had come, in order."""
        seqs = range(self.cursors.calls.seq, self.cursors.last_call + 1)
        seqs = self._from_about("call", self._calls, seqs, lambda call: call.after >= seq)
        return (c for c in self._walk("call", self._calls, seqs, RECENT) if c.after >= seq)

    def first_since(self, at: float) -> Entry | None:
        """The first message that was written at or after a time."""

        def is_late(entry: Entry) -> bool | None:
            return entry.at >= at if entry.at else None

        seqs = range(self.cursors.messages.seq, self.cursors.last + 1)
        seqs = self._from_about("message", self._entries, seqs, is_late)
        return next(filter(is_late, self._walk("message", self._entries, seqs, RECENT)), None)

    def _from_about(
        self, name: str, table: Table[Row], seqs: range, is_late: Callable[[Row], bool | None]
    ) -> range:
        """`seqs` from shortly before the first row that is late. It bisects, with few trips."""
        low, high = seqs.start, seqs.stop
        while high - low > _PROBES:
            probes, width = range(low, high, (high - low) // _PROBES + 1)[1:], high - low
            self.fetch(probes, name)
            for row in filter(None, map(table.get, map(str, probes))):
                if late := is_late(row):
                    high = row.seq
                    break
                low = low if late is None else row.seq
            if high - low == width:
                break  # Those rows have all gone.
        return range(low, seqs.stop)

    def _walk(self, name: str, table: Table[Row], seqs: range, page: int) -> Iterator[Row]:
        # Most walks end among the rows that are at hand.
        while seqs and (row := table.rows.get(str(seqs[0]))):
            yield row
            seqs = seqs[1:]
        while seqs:
            if missing := _missing(name, table, seqs[:page]):
                self._records.need(missing)
            yield from filter(None, map(table.get, map(str, seqs[:page])))
            seqs, page = seqs[page:], 4 * page

    @property
    def decided_to(self) -> int:
        """The last `seq` before which no message waits for its verdict."""
        return min((p.seq - 1 for p in self.places.rows.values()), default=self.cursors.last)

    def is_kept(self, entry: Entry, now: float) -> bool:
        """Whether a message's text is there to stay, and not only for the next few turns."""
        is_in_time = now < entry.kept_at + self.retention.seconds
        return bool(entry.text) and is_in_time and str(entry.seq) not in self._fleeting

    def names_at_hand(self, cursor: int) -> list[str]:
        """The records that a step is likely to want: the last rows, and those about a cursor."""
        last = self.cursors.last
        near = range(max(1, cursor - RECENT), min(last, cursor + 3 * RECENT) + 1)
        seqs = {*near, *range(max(1, last - RECENT), last + 1)}
        return [f"turn/{last}", f"turn/{last - 1}", *_missing("message", self._entries, seqs)]

    # Writing.

    def next_seq(self) -> int:
        self.cursors.last += 1
        return self.cursors.last

    def add(self, entry: Entry, *, is_fleeting: bool = False) -> None:
        self._ids[entry.id] = entry.seq
        self._entries[str(entry.seq)] = entry
        self._index_sender(entry)
        if not entry.text:
            return
        if is_fleeting or not self.retention.seconds:
            self._fleeting[str(entry.seq)] = entry.kept_at + self.retention.context_seconds
            return
        _note_oldest(self.cursors.messages, entry.seq, entry.kept_at)
        self._effects += reindexed(entry.seq, "", entry.text)

    def _index_sender(self, entry: Entry) -> None:
        if entry.sender is None:
            return
        old = self._senders.get(name := digest(entry.sender))
        if old and not entry.name:
            return
        new = Sender(entry.seq, codes_of_name(f"{entry.sender} {entry.name or ''}"))
        if not old or old.codes != new.codes:
            self._effects += [Index(old.document, removed=old.codes)] if old else []
            self._effects.append(Index(new.document, new.codes))
            self._senders[name] = new

    def _unindex_sender(self, entry: Entry) -> None:
        """Stop finding a sender by this message, and index another of theirs instead."""
        old = self._senders.get(name := digest(entry.sender or ""))
        if old and old.seq == entry.seq:
            del self._senders[name]
            self._effects.append(Index(old.document, removed=old.codes))
            for others in (self.after(entry.seq), self.before(entry.seq)):
                for other in islice(others, _NAME_SOUGHT_AMONG):
                    if other.sender == entry.sender:
                        return self._index_sender(other)
        return None

    def amend(self, entry: Entry, **changes: Any) -> Entry:
        new = self._entries[str(entry.seq)] = replace(entry, **changes)
        if new.text and not entry.text:
            if entry.seq < self.cursors.messages.seq or not self.retention.seconds:
                self._fleeting[str(entry.seq)] = 0.0  # Its time is past, so it is only to be read.
            else:
                _note_oldest(self.cursors.messages, entry.seq, entry.kept_at)
        if new.text != entry.text:
            self._unembed(entry)
            is_indexed = str(entry.seq) not in self._fleeting
            self._effects += reindexed(entry.seq, entry.text, new.text if is_indexed else "")
        if not new.text and str(entry.seq) in self._fleeting:
            del self._fleeting[str(entry.seq)]
        return new

    def _unembed(self, entry: Entry) -> None:
        if self.cursors.embedded_to is not None:
            del self.meanings[str(entry.seq)]

    def drop(self, entry: Entry) -> None:
        """Remove a message's text and its turn's row. Its id stays."""
        self._unindex_sender(entry)
        self.amend(entry, text="")
        self._entries[str(entry.seq)] = _stub(entry)
        self.drop_turn(entry.seq)

    def remove(self, entry: Entry) -> None:
        """Remove what is left of a message that has been dropped."""
        del self._entries[str(entry.seq)], self._ids[entry.id]

    def clear(self) -> None:
        """Remove all text, and the whole index. The ids stay, so a redelivery revives nothing."""
        cursors = self.cursors
        for entry in self.every():
            self._entries[str(entry.seq)] = _stub(entry)
        for table in (self._turns, self._calls, self._fleeting, self.meanings, self._senders):
            table.clear()
        for message_id, place in list(self.places.items()):
            self.places[message_id] = replace(place, is_forgotten=True)
        cursors.messages, cursors.turns = _Oldest(cursors.last + 1), _Oldest(cursors.last + 1)
        cursors.calls = _Oldest(cursors.last_call + 1)
        cursors.held = cursors.fleeting_due = None
        self.drop_prompts()
        if cursors.days:
            cursors.days = []
            del self._records.tags[WEEK]
        self._effects.append(Index(None))

    def note_turn(
        self,
        entry: Entry,
        now: float,
        cost: Figures | None,
        briefed: Briefed | None = None,
        draft: Drafted | None = None,
        check: Checked | None = None,
        *,
        blocks: tuple[str, ...] = (),
    ) -> TurnRow:
        old = self.turn(entry.seq)
        row = old or TurnRow(entry.seq, now)
        figures = row.figures + cost if cost else row.figures
        if entry.verdict.deliver and not figures.turns:
            figures += _A_TURN
        # A redelivery is briefed again, but the first briefing is the one that was answered.
        shown = row.briefed if briefed is None or row.drafts else briefed
        checks = row.checks
        if draft:
            row = self._with_draft(row, draft)
            figures = figures + Figures(sent_back=1) if draft.is_sent_back else figures
        if check and (check.outcome != "pass" or any(each.words for each in check.remarks)):
            is_unchecked = check.outcome == "pass-unchecked"
            figures += Figures(stopped=check.is_stopped, unchecked=is_unchecked)
            checks = (*checks, check)[-_MAX_CHECKS:]
        row = replace(row, briefed=shown, checks=checks, figures=figures)
        return self._put_turn(old, replace(row, blocks=blocks) if blocks else row)

    def _with_draft(self, row: TurnRow, draft: Drafted) -> TurnRow:
        if draft.outcome == UNDER_WAY:
            return replace(row, drafts=(draft, *(d for d in row.drafts if d.outcome != UNDER_WAY)))
        if earlier := row.rounds:
            draft = replace(
                draft,
                cost=(Figures(*draft.cost) + Figures(*earlier.cost)).cost,
                remarks=draft.remarks or earlier.remarks,
                review_id=draft.review_id or earlier.review_id,
            )
        if draft.outcome == ROUND:
            return replace(row, rounds=draft)
        # Another process may have stored the answer before this one's note.
        answer = self.get(row.answer) if row.answer and not row.sent else None
        draft = replace(draft, text="") if answer and answer.text == draft.text else draft
        return replace(row, drafts=(*row.drafts, draft)[-_MAX_DRAFTS:], rounds=None)

    def note_reading(self, seq: int, now: float, cost: Figures, reading: Reading | None) -> None:
        if (entry := self.get(seq)) and self.is_kept(entry, now):
            row = (old := self.turn(seq)) or TurnRow(seq, now)
            reading = reading or row.reading
            self._put_turn(old, replace(row, reading=reading, figures=row.figures + cost))

    def note_sent(self, asked: Entry, answer: Entry, now: float) -> None:
        """Link a turn to its answer. The draft that was sent loses its text, so it is kept once."""
        if not self.is_kept(asked, now):
            return
        row = (old := self.turn(asked.seq)) or TurnRow(asked.seq, now)
        drafts = [each for each in row.drafts if each.outcome != UNDER_WAY]
        if same := [n for n, draft in enumerate(drafts) if draft.text == answer.text]:
            drafts[same[-1]] = replace(drafts[same[-1]], text="")
        self._put_turn(old, replace(row, drafts=tuple(drafts), answer=row.answer or answer.seq))

    def note_seen(self, seq: int) -> None:
        if row := self.turn(seq):
            self._put_turn(row, replace(row, is_seen=True))

    def _put_turn(self, old: TurnRow | None, row: TurnRow) -> TurnRow:
        self._turns[str(row.seq)] = row
        _note_oldest(self.cursors.turns, row.seq, row.kept_at)
        before, after = old.counted() if old else _NOTHING, row.counted()
        if before != after:
            add_to_week(self._records, self.cursors.days, row, after - before)
        return row

    def drop_prompts(self) -> None:
        self.prompts.clear()
        self.cursors.prompts_after = self.cursors.last

    def add_call(self, call: Called, now: float) -> None:
        cursors = self.cursors
        cursors.last_call += 1
        row = replace(call, seq=cursors.last_call, after=cursors.last, kept_at=now)
        self._calls[str(row.seq)] = row
        _note_oldest(cursors.calls, row.seq, now)

    def drop_turn(self, seq: int) -> None:
        days = self.cursors.days
        if any(day.first <= seq <= day.last for day in days) and (row := self.turn(seq)):
            add_to_week(self._records, days, row, _NOTHING - row.counted())
        del self._turns[str(seq)]

    def unindexed(self) -> list[Entry]:
        """The messages that are kept only as context."""
        self.fetch(map(int, self._fleeting))
        return list(filter(None, map(self.get, map(int, self._fleeting))))

    def rewrite_details(self, echoes: Echoes) -> None:
        """Take a forgotten item's words out of every draft and call."""
        seqs, without = range(self.cursors.turns.seq, self.cursors.last + 1), echoes.without

        def remarks(of: Drafted | Checked) -> tuple[Remark, ...]:
            return tuple(replace(each, words=without(each.words)) for each in of.remarks)

        def arguments(of: Checked) -> str:
            return FORGOTTEN if echoes.is_in_json(of.arguments) else of.arguments

        for row in list(self._walk("turn", self._turns, seqs, 256)):
            drafts = [
                replace(each, text=without(each.text), remarks=remarks(each)) for each in row.drafts
            ]
            checks = [
                replace(each, arguments=arguments(each), remarks=remarks(each))
                for each in row.checks
            ]
            if (
                new := replace(row, drafts=tuple(drafts), checks=tuple(checks), rounds=None)
            ) != row:
                self._turns[str(row.seq)] = new
        for call in list(self.calls(-inf)):
            if echoes.is_in_json(call.arguments) or echoes.is_in_json(call.result):
                self._calls[str(call.seq)] = replace(call, arguments=FORGOTTEN, result=FORGOTTEN)

    def drop_calls(self, is_chosen: Callable[[Called], bool]) -> None:
        for call in list(filter(is_chosen, self.calls(-inf))):
            del self._calls[str(call.seq)]

    # Retention.

    @property
    def deadline(self) -> float | None:
        times = [self.cursors.fleeting_due or inf, self.prompts.deadline]
        times += (o.kept_at + seconds for o, seconds in self._limits() if o.kept_at is not None)
        return None if min(times) == inf else min(times)

    def _limits(self) -> list[tuple[_Oldest, float]]:
        cursors, detail = self.cursors, self.retention.detail_seconds
        return [
            (cursors.messages, self.retention.seconds),
            (cursors.turns, detail),
            (cursors.calls, detail),
        ]

    def expire(self, now: float) -> None:
        """Remove the rows whose time is up. Messages' text goes later, with `let_go`."""
        cursors, (messages, turns, calls) = self.cursors, self._limits()
        is_context = not self.retention.seconds
        for entry in self._expired("message", self._entries, *messages, cursors.last, now):
            if entry.text:
                self._unembed(entry)
                self._effects += reindexed(entry.seq, entry.text, "")
                until = entry.kept_at + self.retention.context_seconds if is_context else now
                self._fleeting[str(entry.seq)] = until
        for turn in self._expired("turn", self._turns, *turns, cursors.last, now):
            self.drop_turn(turn.seq)
        if self.prompts.expire(now):
            self._effects.append(Purge())
        for call in self._expired("call", self._calls, *calls, cursors.last_call, now):
            del self._calls[str(call.seq)]

    def _expired(
        self, name: str, table: Table[Row], oldest: _Oldest, seconds: float, last: int, now: float
    ) -> Iterator[Row]:
        if oldest.kept_at is None or now < oldest.kept_at + seconds:
            return
        self._effects.append(Purge())
        end = min(last + 1, oldest.seq + _MOST_AT_A_TICK)
        for row in self._walk(name, table, range(oldest.seq, end), RECENT):
            if now < row.kept_at + seconds * (1 - _EARLY_SHARE):
                oldest.seq, oldest.kept_at = row.seq, row.kept_at
                return
            yield row
        oldest.seq, oldest.kept_at = end, now + 0.001 - seconds if end <= last else None

    def hold(self, entry: Entry) -> None:
        """Keep a message's text until the area that is to read it has."""
        seq = self.amend(entry, is_followed=True).seq
        if self.retention.seconds < inf or str(seq) in self._fleeting:
            first, last = self.cursors.held or (seq, seq)
            self.cursors.held = (min(first, seq), max(last, seq))

    def followed(self, seq: int) -> None:
        if held := self.cursors.held:
            self.cursors.held = (max(held[0], seq + 1), held[1]) if seq < held[1] else None

    def let_go(self, now: float, read_to: int, is_wanted: Callable[[int], bool]) -> None:
        """Remove the text that is not to be kept, once it is read and no longer context."""
        cursors, due = self.cursors, inf
        if self._fleeting.rows:
            end = min(read_to + 1, cursors.held[0] if cursors.held else inf)
            read = sorted((s for s in map(int, self._fleeting.rows) if s < end), reverse=True)
            spent = []
            for newer, seq in zip(count(), (seq for seq in read if not is_wanted(seq))):
                until = self._fleeting[str(seq)]
                if now >= until or newer >= self.retention.context:
                    spent.append(seq)
                    self._effects += [Purge()] if now >= until else []
                else:
                    due = min(due, until)
            self.fetch(spent)
            for entry in filter(None, map(self.get, spent)):
                self.amend(entry, text="")
        cursors.fleeting_due = None if due == inf else due


class Followed(Event, frozen=True):
    """Other areas have read a topic's messages up to `seq`, so those need not be held for them."""

    seq: int


class Recorded(TopicMachine):
    """The topic machine's base class, through which other areas read only the record."""

    kind = "topic"
    forgets_itself = True
    history: History

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        return self.other(event)


def _missing(name: str, table: Table[Row], seqs: Iterable[int]) -> list[str]:
    """The record names of those rows that are not loaded."""
    return [f"{name}/{seq}" for seq in map(str, seqs) if seq not in table.rows]


def _stub(entry: Entry) -> Entry:
    verdict = replace(entry.verdict, is_evidence=False)
    return Entry(entry.seq, entry.id, verdict=verdict, fate="gone", person=entry.person)


def _note_oldest(oldest: _Oldest, seq: int, kept_at: float) -> None:
    if oldest.kept_at is None or seq < oldest.seq:
        oldest.seq = min(oldest.seq, seq)
        oldest.kept_at = min(kept_at, oldest.kept_at or kept_at)
