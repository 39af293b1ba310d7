"""What makes choosing among many refs cost about as much as among a few.

It is derived from the refs and never stored. Each part is built when it is first needed, and
follows the refs' changes from then on.
"""

from bisect import bisect_left, insort
from typing import TYPE_CHECKING, NamedTuple

from instar_proto.questions.extraction import RefKind
from instar_proto.questions.instructions import instruction_cues
from instar_proto.records import Table
from instar_proto.topics._words import WordIndex

if TYPE_CHECKING:
    from instar_proto.topics._evidence import Ref


class Likeness(NamedTuple):
    """All that a ref's confidence and strength depend on, but for its clock."""

    kind: RefKind
    score: int
    conflicted: bool
    pinned: bool
    is_users: bool
    cues: int | None
    """How much a verbatim ref reads like an instruction."""


Entry = tuple[float, int, str]
"""A ref's time, its sequence number and its id."""


class RefIndex:
    def __init__(self, refs: "Table[Ref]") -> None:
        self._refs = refs
        self._groups: dict[Likeness, list[Entry]] = {}
        self._withdrawn: list[Entry] = []
        self._overridden: list[Entry] = []
        self._filed: dict[str, tuple[Likeness | None, list[Entry], Entry]] = {}
        self._dated: set[str] = set()
        self._words = WordIndex()
        self._unfiled: set[str] | None = None
        self._unworded: set[str] | None = None

    def groups(self) -> dict[Likeness, list[Entry]]:
        """The refs that stand, by clock: so confidence never falls along a group."""
        self._file()
        return self._groups

    def withdrawn(self) -> list[Entry]:
        """The refs that a user replaced or took back, in the order in which they did."""
        self._file()
        return self._withdrawn

    def overridden(self) -> list[Entry]:
        """The quotes that later ones override, in the order in which they did."""
        self._file()
        return self._overridden

    def dated(self) -> list[str]:
        """The refs that stand, and that are in no group, as their place depends on the time."""
        self._file()
        return sorted(self._dated)

    def cues(self, ref_id: str) -> int | None:
        self._file()
        likeness = self._filed[ref_id][0] if ref_id in self._filed else None
        return likeness.cues if likeness else None

    def words(self) -> WordIndex:
        if self._unworded is None:
            self._unworded = self._refs.watch()
        rows, changed = self._refs.rows, self._unworded
        for ref_id in changed.difference(rows):
            self._words.remove(ref_id)
        for ref in sorted((rows[i] for i in changed if i in rows), key=lambda ref: ref.seq):
            if ref.id not in self._words:
                self._words.add(ref.id, ref.text)
        changed.clear()
        return self._words

    def _file(self) -> None:
        if self._unfiled is None:
            self._unfiled = self._refs.watch()
        while self._unfiled:
            ref_id = self._unfiled.pop()
            self._dated.discard(ref_id)
            if ref_id in self._filed:
                self._take_out(*self._filed.pop(ref_id))
            if (ref := self._refs.rows.get(ref_id)) is None:
                continue
            likeness = None
            if ref.is_overridden:
                entries, at = self._overridden, ref.overridden_at
            elif ref.is_dated and not (ref.retired or ref.is_rival):
                self._dated.add(ref_id)
                continue
            elif not (ref.retired or ref.is_rival):
                cues = instruction_cues(ref.text) if ref.verbatim else None
                is_users = ref.user_positives > 0 and not ref.doubted_in
                likeness = Likeness(ref.kind, ref.score, ref.conflicted, ref.pinned, is_users, cues)
                entries, at = self._groups.setdefault(likeness, []), ref.clock
            elif ref.withdrawn:
                entries, at = self._withdrawn, ref.retired_at
            else:
                continue
            self._filed[ref_id] = likeness, entries, (entry := (at or 0, ref.seq, ref_id))
            insort(entries, entry)

    def _take_out(self, likeness: Likeness | None, entries: list[Entry], entry: Entry) -> None:
        del entries[bisect_left(entries, entry)]
        if likeness and not entries:
            del self._groups[likeness]
