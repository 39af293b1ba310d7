"""A machine's stored part: a small head, and tables of named rows that report their changes."""

from collections.abc import Iterator, Mapping, MutableMapping
from functools import cache
from typing import Any, TypeVar

import msgspec

from instar_proto.errors import DamagedData

V = TypeVar("V")

_HEAD = "head"
_encode = msgspec.json.Encoder().encode
_decoder = cache(msgspec.json.Decoder)


def decode(body: bytes, row_type: type[V]) -> V:
    """Read stored JSON, which is damaged if it does not fit its type."""
    try:
        value: V = _decoder(row_type).decode(body)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedData(f"a stored {row_type.__name__} is damaged: {error}") from None
    return value


class Table(MutableMapping[str, V]):
    """Rows by name. After changing a row in place, assign it again so that it is saved.

    The order of rows does not survive a restore: put a sequence number in those that need one.
    """

    def __init__(self, rows: dict[str, V]) -> None:
        self.rows = rows
        """For reading only, where a method call is too slow."""
        self.changed: dict[str, None] = {}
        self._watchers: tuple[set[str], ...] = ()

    def watch(self) -> set[str]:
        """The rows' names, and from now on that of each row that changes, for an index to drain."""
        self._watchers += (set(self.rows),)
        return self._watchers[-1]

    def __getitem__(self, name: str) -> V:
        return self.rows[name]

    def __setitem__(self, name: str, row: V) -> None:
        self.rows[name] = row
        self.changed[name] = None
        for names in self._watchers:
            names.add(name)

    def __delitem__(self, name: str) -> None:
        del self.rows[name]
        self.changed[name] = None
        for names in self._watchers:
            names.add(name)

    def __contains__(self, name: object) -> bool:
        return name in self.rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def clear(self) -> None:
        self.changed.update(dict.fromkeys(self.rows))
        for names in self._watchers:
            names.update(self.rows)
        self.rows.clear()


class Records:
    """Restores a head and tables from `saved`, and reports what changed since, as JSON by name.

    To persist a machine by hand, apply `take_changes()` to a dict after each event (None deletes)
    and pass that dict back here.
    """

    def __init__(self, saved: Mapping[str, bytes] | None = None) -> None:
        self._saved: dict[str, dict[str, bytes]] = {}
        for full_name, body in (saved or {}).items():
            table, _, name = full_name.partition("/")
            self._saved.setdefault(table, {})[name] = body
        self._tables: dict[str, Table[Any]] = {}
        self._head: object = None
        self._head_body = b"null"

    def head(self, head_type: type[V]) -> V:
        """A mutable Struct whose fields all have defaults. Changes to it are found by comparing."""
        body = self._saved.pop(_HEAD, {}).get("")
        head = self._head = head_type() if body is None else decode(body, head_type)
        self._head_body = _encode(head)
        return head

    def table(self, name: str, row_type: type[V]) -> Table[V]:
        saved = self._saved.pop(name, {})
        table = Table({key: decode(body, row_type) for key, body in saved.items()})
        self._tables[name] = table
        return table

    def take_changes(self) -> dict[str, bytes | None]:
        changes: dict[str, bytes | None] = {}
        if (body := _encode(self._head)) != self._head_body:
            changes[_HEAD] = self._head_body = body
        for prefix, table in self._tables.items():
            if table.changed:
                rows = table.rows
                for name in table.changed:
                    changes[f"{prefix}/{name}"] = _encode(rows[name]) if name in rows else None
                table.changed.clear()
        return changes
