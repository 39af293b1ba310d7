"""How the data of an earlier store format becomes today's. No other code knows those formats.

Every migration, and `restore`, passes a store's parts through here, in the order of its dump.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from instar_proto._terms import codes_of, codes_of_name
from instar_proto.errors import DamagedData
from instar_proto.history._passages import PASSAGES, reindexed
from instar_proto.history._rows import Entry, Sender
from instar_proto.machine import Index
from instar_proto.migrations._bodies import Bodies
from instar_proto.migrations._format_2 import to_format_2
from instar_proto.migrations._format_3 import to_format_3
from instar_proto.records import decode
from instar_proto.runtime._store import Dumped
from instar_proto.topics._items.evidence import Ref
from instar_proto.topics._state import Head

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
        return key, replace(snapshot, terms=_terms_in(key.removeprefix("topic/"), snapshot.records))
    return part


def _terms_in(topic: str, bodies: Bodies) -> list[Index]:
    terms: list[Index] = []
    for full_name, body in bodies.items():
        table, _, name = full_name.partition("/")
        with suppress(DamagedData):
            if table == "message" and f"fleeting/{name}" not in bodies:
                entry = decode(body, Entry)
                terms += reindexed(entry.seq, "", entry.text)
            elif table == "ref":
                ref = decode(body, Ref)
                terms.append(Index(-ref.seq * PASSAGES, codes_of(ref.text)))
            elif table == "sender":
                sender = decode(body, Sender)
                terms.append(Index(sender.document, sender.codes))
            elif table == "head" and (head := decode(body, Head)).active_at is not None:
                terms.append(Index(0, codes_of_name(f"{topic} {head.title}")))
    return terms
