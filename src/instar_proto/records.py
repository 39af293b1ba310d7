"""A machine's stored part: a small head, and tables of named rows that report their changes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from functools import cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import msgspec

from instar_proto.errors import DamagedData

__all__ = ["Records"]

V = TypeVar("V")

Fetch: TypeAlias = Callable[[Collection[str]], Mapping[str, bytes] | None]
"""Gives the named records that exist, or None if to know would mean waiting."""

_HEAD = "head"
_TAGS = "tag"
_LOOKUPS_KEPT = 64
_FETCHED_KEPT = 1024
_BYTES_A_TABLE = 216
_encode = msgspec.json.Encoder().encode
_rows_of = attrgetter("rows")
_decoder = cache(msgspec.json.Decoder)


def decode(body: bytes, row_type: type[V]) -> V:
    """Read stored JSON, which is damaged if it does not fit its type."""
    try:
        value: V = _decoder(row_type).decode(body)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedData(f"a stored {row_type.__name__} is damaged: {error}") from None
    return value


class Table(MutableMapping[str, V]):
    """A machine's rows, by name. After changing a row in place, assign it again to have it saved.

    The order of rows does not survive a restore: put a sequence number in those that need one.
    """

    __slots__ = ("changed", "rows", "watchers")  # Each topic in memory has about twenty.

    def __init__(self, rows: dict[str, V]) -> None:
        self.rows = rows
        """The plain dict, only for reading where a method call is too slow."""
        self.changed: dict[str, None] = {}
        self.watchers: tuple[set[str], ...] = ()

    def watch(self) -> set[str]:
        """A set of the rows' names, to which each changed row's is added, for an index to drain."""
        self.watchers += (set(self.rows),)
        return self.watchers[-1]

    def arrive(self, name: str, row: V | None) -> None:
        """Take in a row as the store has it, with nothing to save, for `Records.catch_up`."""
        if row is None:
            self.rows.pop(name, None)
        else:
            self.rows[name] = row
        for names in self.watchers:
            names.add(name)

    def __getitem__(self, name: str) -> V:
        return self.rows[name]

    if not TYPE_CHECKING:  # Mapping's has the right types, but raises and catches for each miss.

        def get(self, name: str, default: Any = None) -> Any:
            """The row, or else `default`."""
            return self.rows[name] if name in self.rows or name in self else default

    def __setitem__(self, name: str, row: V) -> None:
        self.rows[name] = row
        self.changed[name] = None
        for names in self.watchers:
            names.add(name)

    def __delitem__(self, name: str) -> None:
        del self.rows[name]
        self.changed[name] = None
        for names in self.watchers:
            names.add(name)

    def __contains__(self, name: object) -> bool:
        return name in self.rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def clear(self) -> None:
        self.changed.update(dict.fromkeys(self.rows))
        for names in self.watchers:
            names.update(self.rows)
        self.rows.clear()


class RowsNeeded(Exception):
    """Raised when a machine needs rows that are not fetched; with no names, all.

    Its host retries.
    """

    def __init__(self, names: Collection[str] = ()) -> None:
        self.names = names


class Lookup(Table[V]):
    """A table that grows with history, so its rows are fetched by name and not all restored.

    To iterate over it, or to take its length, loads it whole.
    """

    __slots__ = ("_load", "absent", "row_type")

    def __init__(
        self, rows: dict[str, V], row_type: type[V], load: Callable[[str | None], None]
    ) -> None:
        super().__init__(rows)
        self.row_type = row_type
        self.absent: set[str] = set()
        self._load = load

    def __getitem__(self, name: str) -> V:
        if name not in self.rows and name not in self:
            raise KeyError(name)
        return self.rows[name]

    def __contains__(self, name: object) -> bool:
        if isinstance(name, str) and name not in self.rows and name not in self.absent:
            self._load(name)
        return name in self.rows

    def __delitem__(self, name: str) -> None:
        """Delete a row. A missing one is no error, so that none need be fetched."""
        self.rows.pop(name, None)
        self.absent.add(name)
        self.changed[name] = None

    def __iter__(self) -> Iterator[str]:
        self._load(None)
        return iter(self.rows)

    def __len__(self) -> int:
        self._load(None)
        return len(self.rows)

    def clear(self) -> None:
        self._load(None)
        self.absent.update(self.rows)
        super().clear()


class Records:
    """A machine's stored state: a head and tables, restored from `saved`, that report changes.

    To persist a machine by hand, apply `take_changes()` to a dict after each event (None deletes)
    and pass that dict back here. A host that leaves the `looked_up` tables out passes `fetch`.
    """

    def __init__(
        self, saved: Mapping[str, bytes] | None = None, fetch: Fetch | None = None
    ) -> None:
        self._saved: dict[str, dict[str, bytes]] = {}
        self._tables: dict[str, Table[Any]] = {}
        self._row_types: dict[str, type] = {}
        self._derived: dict[type, Any] = {}
        self._head: object = None
        self._head_body = b"null"
        self._fetch = fetch
        self.is_whole = fetch is None
        """Whether all rows are at hand, so that none need be looked up."""
        self._rows_seen = self._bytes_seen = self._fetched = 0
        for full_name, body in (saved or {}).items():
            table, _, name = full_name.partition("/")
            self._saved.setdefault(table, {})[name] = body
            self._rows_seen += 1
            self._bytes_seen += len(body)

    def head(self, head_type: type[V]) -> V:
        """Restore the head: a mutable Struct whose fields all have defaults.

        Changes to it are found by comparing.
        """
        body = self._saved.pop(_HEAD, {}).get("")
        head = self._head = head_type() if body is None else decode(body, head_type)
        self._head_body = _encode(head)
        return head

    def table(self, name: str, row_type: type[V]) -> Table[V]:
        """The rows of a table, all of which are restored with the machine."""
        if name not in self._tables:
            self._tables[name] = Table(self._decoded(name, row_type))
        return self._tables[name]

    def lookup(self, name: str, row_type: type[V]) -> Table[V]:
        """A table whose rows are fetched by name. List it in the machine's `looked_up`."""
        if name not in self._tables:
            self._tables[name] = Lookup(
                self._decoded(name, row_type), row_type, partial(self._load, name)
            )
        return self._tables[name]

    def derived(self, kind: type[V], *args: Any) -> V:
        """A cached `kind(*args)`, shared with any earlier machine on these records.

        It is for what costs much to build, and follows its tables by `watch`. It is made afresh
        once one of those has lost a row in the store, or has had a change taken back.
        """
        if kind not in self._derived:
            self._derived[kind] = kind(*args)
        return cast("V", self._derived[kind])

    @property
    def tags(self) -> Table[str]:
        """What `flow.tagged` finds this machine by, each with the value that it sorts by."""
        return self.lookup(_TAGS, str)

    def tag(self, name: str, value: str | None) -> None:
        """Set one of its `tags`, or with None remove it."""
        if value is None:
            del self.tags[name]
        else:
            self.tags[name] = value

    @property
    def size(self) -> int:
        """Roughly how many stored bytes it holds."""
        rows = sum(map(len, map(_rows_of, self._tables.values())), 1)
        return rows * self._bytes_seen // max(1, self._rows_seen)

    @property
    def weight(self) -> int:
        """The cost to a host's cache: `size`, with an allowance for each table in memory."""
        return self.size + _BYTES_A_TABLE * len(self._tables)

    def take_changes(self) -> dict[str, bytes | None]:
        """What changed since the last call: each record's JSON, or None if it was deleted."""
        changes: dict[str, bytes | None] = {}
        if (body := _encode(self._head)) != self._head_body:
            changes[_HEAD] = self._head_body = body
        for prefix, table in self._tables.items():
            if table.changed:
                rows = table.rows
                for name in table.changed:
                    changes[f"{prefix}/{name}"] = _encode(rows[name]) if name in rows else None
                table.changed.clear()
            elif type(table) is Lookup and len(table.rows) + len(table.absent) > _LOOKUPS_KEPT:
                self._let_go(table)
        self._rows_seen += len(changes)
        self._bytes_seen += sum(map(len, filter(None, changes.values())))
        return changes

    def lacking(self, names: Collection[str]) -> list[str]:
        """Fetch these looked-up records. Gives those that the host must `supply`."""
        unknown = [full_name for full_name, _, _ in self._unknown(names)]
        if unknown and self._fetch and (found := self._fetch(unknown)) is not None:
            self.supply(unknown, found)
            return []
        return unknown

    def need(self, names: Collection[str]) -> None:
        """Have these looked-up records at hand, which is quicker than to fetch each when used."""
        if not self.is_whole and (unknown := self.lacking(names)):
            raise RowsNeeded(unknown)

    def supply(self, names: Collection[str] | None, found: Mapping[str, bytes]) -> None:
        """Take in the records that a host looked up. With None, there are no more to be found."""
        self._fetched += self._rows_seen if names is None else len(names)
        for full_name, table, name in self._unknown(names or ()):
            if full_name in found:
                table.rows[name] = decode(found[full_name], table.row_type)
            else:
                table.absent.add(name)
        self.is_whole |= names is None

    def trim(self) -> None:
        """Drop cached rows between uses, as a machine that is only read never saves changes."""
        if self._fetched > _FETCHED_KEPT:
            self._fetched = 0
            for table in self._tables.values():
                if isinstance(table, Lookup) and not table.changed:
                    self._let_go(table)

    def catch_up(
        self,
        records: Mapping[str, bytes | None],
        listed: Collection[str] | None,
        reverted: Mapping[str, bytes | None],
    ) -> None:
        """Apply a store's `Changes`. The host must then make the machine afresh from these records.

        `reverted` has the stored body, if any, of each record whose change was never committed.
        """
        self._saved.setdefault(_HEAD, {"": self._head_body})
        for table in self._tables.values():
            if isinstance(table, Lookup):
                self._let_go(table)
        for full_name, body in reverted.items():
            self._take(full_name, body)
        listed = [*self._tables, *self._saved] if listed is None else listed
        for prefix in listed:
            held = self._tables[prefix].rows if prefix in self._tables else self._saved.get(prefix)
            for full_name in [_HEAD if prefix == _HEAD else f"{prefix}/{n}" for n in held or ()]:
                if full_name not in records:
                    self._take(full_name, None)
        for full_name, body in records.items():
            if body is not None:
                self._take(full_name, body)
        undone = {*listed, *(name.partition("/")[0] for name in reverted)}
        if any(self._tables[prefix].watchers for prefix in undone.intersection(self._tables)):
            self._derived.clear()
            for table in self._tables.values():
                table.watchers = ()

    def _take(self, full_name: str, body: bytes | None) -> None:
        prefix, _, name = full_name.partition("/")
        if prefix in self._tables:
            row = None if body is None else decode(body, self._row_types[prefix])
            self._tables[prefix].arrive(name, row)
        elif body is None:
            self._saved.get(prefix, {}).pop(name, None)
        else:
            self._saved.setdefault(prefix, {})[name] = body

    def _decoded(self, table: str, row_type: type[V]) -> dict[str, V]:
        self._row_types[table] = row_type
        return {name: decode(body, row_type) for name, body in self._saved.pop(table, {}).items()}

    def _unknown(self, full_names: Iterable[str]) -> Iterator[tuple[str, Lookup[Any], str]]:
        """The records that have yet to be looked up, each with its table and its name there."""
        for full_name in () if self.is_whole else full_names:
            prefix, _, name = full_name.partition("/")
            table = self._tables.get(prefix)
            if type(table) is Lookup and name not in table.rows and name not in table.absent:
                yield full_name, table, name

    def _load(self, table: str, name: str | None) -> None:
        if name is not None:
            self.need([f"{table}/{name}"])
        elif not self.is_whole:
            raise RowsNeeded

    def _let_go(self, table: "Lookup[Any]") -> None:
        if self._fetch:
            table.rows, table.absent, self.is_whole = {}, set(), False
