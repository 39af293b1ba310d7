"""The last few turns and the host's summary, which a model needs to understand the next message."""

from datetime import UTC, datetime
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.message import Message
from instar_proto.questions.extraction import Turn
from instar_proto.records import Records
from instar_proto.text import redact
from instar_proto.times import DAY

_TURNS = 6
_EARLIER_CHARACTERS = 400
_MAX_SUMMARY_CHARACTERS = 2000
_KEEP_SECONDS = 7 * DAY
_NEWEST, _SUMMARY = "before", "summary"
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_expiry_of = attrgetter("expires_at")


class Context(Struct, frozen=True, omit_defaults=True):
    """A kept turn, or the summary."""

    text: str
    author: str = ""
    message_id: str = ""
    expires_at: float | None = None
    arrival: int = 0
    at: float | None = None
    sender: str | None = None
    directed: bool = True

    def turn(self) -> Turn:
        return Turn(self.author, self.text, _date(self.at), self.sender)


def as_turn(message: Message, at: float | None, most: int | None = None) -> Turn:
    text = message.text if most is None else shortened(message.text, most)
    earlier = message.replies_to
    quoted = as_turn(earlier, earlier.at, most) if earlier else None
    return Turn(message.author, text, _date(at), message.sender, quoted)


def _date(at: float | None) -> str | None:
    """With its weekday, without which a model gets "next Friday" wrong."""
    return None if at is None else _date_of_day(at // DAY)


@lru_cache(32)
def _date_of_day(number: float) -> str:
    day = datetime.fromtimestamp(number * DAY, UTC).date()
    return f"{day} {_WEEKDAYS[day.weekday()]}"


def shortened(text: str, most: int) -> str:
    """Both ends, as a turn's point or question is seldom in its middle."""
    half = (most - 3) // 2
    return text if len(text) <= most else f"{text[:half]} … {text[-half:]}"


class RecentTurns:
    """The newest turn is kept whole and the others short, each for a week at most."""

    def __init__(self, records: Records) -> None:
        self._rows = records.table("context", Context)

    @property
    def deadline(self) -> float | None:
        return min(filter(None, map(_expiry_of, self._rows.rows.values())), default=None)

    @property
    def summary(self) -> str | None:
        row = self._rows.get(_SUMMARY)
        return row.text if row else None

    def summarise(self, summary: str | None) -> None:
        self._rows.pop(_SUMMARY, None)
        if summary:
            self._rows[_SUMMARY] = Context(redact(summary)[:_MAX_SUMMARY_CHARACTERS])

    def before(self, reread_arrival: int | None = None) -> list[Context]:
        """The turns before the next message, oldest first, or before one that is read again."""
        turns = [row for _, row in self._turns()]
        if reread_arrival is None:
            return turns
        turns = [row for row in turns if row.arrival < reread_arrival]
        # An old "do that" must not adopt some other proposal.
        return turns if turns and turns[-1].arrival == reread_arrival - 1 else []

    def _turns(self) -> list[tuple[str, Context]]:
        rows = [(name, row) for name, row in self._rows.rows.items() if name != _SUMMARY]
        return sorted(rows, key=lambda named: named[1].arrival)

    def add(self, message: Message, at: float, arrival: int, now: float) -> None:
        expiry = now + _KEEP_SECONDS
        row = Context(message.text, message.author, message.id, expiry, arrival, at, message.sender)
        row, other = replace(row, directed=message.directed), self._rows.get(_NEWEST)
        if other and other.arrival > arrival:
            row, other = other, row
        self._rows[_NEWEST] = row
        if other:
            short = replace(other, text=shortened(other.text, _EARLIER_CHARACTERS))
            self._rows[str(other.arrival)] = short
        for name, _ in self._turns()[:-_TURNS]:
            del self._rows[name]

    def drop(self, message_id: str) -> None:
        for name, row in self._turns():
            if row.message_id == message_id:
                del self._rows[name]

    def drop_unattributed(self) -> None:
        """Those that format 1 stored, which has neither their time nor their sender."""
        for name, row in self._turns():
            if row.at is None:
                del self._rows[name]

    def expire(self, now: float) -> None:
        if now < (self.deadline or now):
            return
        for name, row in self._turns():
            if row.expires_at is not None and now >= row.expires_at:
                del self._rows[name]

    def clear(self) -> None:
        self._rows.clear()
