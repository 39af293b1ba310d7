"""A topic's part of the index, made anew from its records."""

from contextlib import suppress

from instar_proto._terms import codes_of, codes_of_name
from instar_proto.errors import DamagedData
from instar_proto.history._passages import PASSAGES, reindexed
from instar_proto.history._rows import Entry, Sender
from instar_proto.machine import Index
from instar_proto.migrations._bodies import Bodies
from instar_proto.records import decode
from instar_proto.topics._items.evidence import Ref
from instar_proto.topics._state import Head


def terms_in(topic: str, bodies: Bodies) -> list[Index]:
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
