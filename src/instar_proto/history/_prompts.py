"""The prompts and replies that a topic keeps with its turns, if `keep_prompts` is on.

A prompt quotes many messages and items, in forms that cannot be picked apart. So any forgetting
removes all of a topic's, and retention removes each with the oldest row that it may quote.
"""

from collections.abc import Sequence
from math import inf

from msgspec import Struct

from instar_proto.records import Records

HAS_PROMPTS = "prompts"
"""The tag of a topic that keeps any."""
_MAX_ROWS = 500


class ModelCall(Struct, frozen=True, rename="camel"):
    """A question as a model was asked it, and its reply. Both are redacted."""

    name: str
    """The question's name, or `briefing` for the text that the agent was given."""
    system: str
    user: str
    reply: str | None = None
    failure: str | None = None
    door: str | None = None


class _Kept(Struct, frozen=True, array_like=True):
    """The index row for one stored group of model calls."""

    first: int
    last: int
    """The `seq` of the messages that it is about. A batch is about several."""
    kept_at: float
    quotes_from: float


class Prompts:
    """A topic's stored prompts and replies, with when each expires."""

    def __init__(self, records: Records, seconds: float, quoted_seconds: float) -> None:
        self._records = records
        self._index = records.table("prompted", _Kept)
        self._calls = records.lookup("prompt", tuple[ModelCall, ...])
        self._seconds, self._quoted_seconds = seconds, quoted_seconds

    def __bool__(self) -> bool:
        return bool(self._index.rows)

    def of(self, seq: int, now: float) -> list[ModelCall]:
        """The model calls of a message's turn, in order."""
        rows = self._index.rows
        names = [n for n, k in rows.items() if k.first <= seq <= k.last and now < self._end(k)]
        self._records.need([f"prompt/{name}" for name in names])
        return [call for name in sorted(names, key=int) for call in self._calls.get(name, ())]

    def keep(
        self, first: int, last: int, calls: Sequence[ModelCall], now: float, quotes_from: float
    ) -> None:
        kept, numbers = _Kept(first, last, now, quotes_from), [*map(int, self._index.rows)]
        if not numbers:
            self._records.tags[HAS_PROMPTS] = ""
        name = str(max(numbers, default=0) + 1)
        self._index[name], self._calls[name] = kept, tuple(calls) if now < self._end(kept) else ()
        if len(numbers) >= _MAX_ROWS:
            self._remove([str(min(numbers))])

    @property
    def deadline(self) -> float:
        return min(map(self._end, self._index.rows.values()), default=inf)

    def expire(self, now: float) -> bool:
        """Remove the prompts whose time is up, and say whether there were any."""
        return self._remove([n for n, kept in self._index.rows.items() if now >= self._end(kept)])

    def clear(self) -> None:
        self._remove(list(self._index.rows))

    def _end(self, kept: _Kept) -> float:
        return min(kept.kept_at + self._seconds, kept.quotes_from + self._quoted_seconds)

    def _remove(self, names: list[str]) -> bool:
        for name in names:
            del self._index[name], self._calls[name]
        if names and not self:
            del self._records.tags[HAS_PROMPTS]
        return bool(names)
