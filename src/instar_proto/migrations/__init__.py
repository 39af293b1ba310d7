"""How the data of an earlier store format becomes today's. No other code knows those formats.

Every migration, and `restore`, passes a store's parts through here, in the order of its dump.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from instar_proto.migrations._format_2 import to_format_2
from instar_proto.migrations._format_3 import to_format_3
from instar_proto.migrations._index import terms_in
from instar_proto.runtime._store import Dumped

__all__: list[str] = []


def upgraded(parts: Iterable[Dumped], stored_format: int) -> Iterator[Dumped]:
    """A whole store as today's format has it. Keys must come first, and sorted."""
    if stored_format < 2:
        parts = map(to_format_2, parts)
    return to_format_3(parts) if stored_format < 3 else iter(parts)


def indexed(part: Dumped) -> Dumped:
    """A part of today's format with its terms, which no dump holds."""
    if isinstance(part, tuple) and part[0].startswith("topic/"):
        key, snapshot = part
        return key, replace(snapshot, terms=terms_in(key.removeprefix("topic/"), snapshot.records))
    return part
