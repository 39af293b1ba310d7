"""What format 2 adds to data of format 1. Every migration and `restore` pass it all through here.

An upgrade reads the stored JSON as format 1 wrote it, and not through today's types. It keeps a
key's name and version, a task's key and id, and a row's `seq`.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.errors import DamagedData
from instar_proto.records import decode
from instar_proto.runtime._store import Dumped, LogRow, Snapshot, StoredTask


class _TopicHead(Struct):
    turn: int = 0
    generation: int = 0


class _Seen(Struct):
    at: float = 0


def _tagged_topic(key: str, snapshot: Snapshot) -> Snapshot:
    """Topics are listed by a tag, which has the time of the latest message."""
    records = snapshot.records
    head = decode(records.get("head", b"{}"), _TopicHead)
    times = [decode(body, _Seen).at for name, body in records.items() if name.startswith("seen/")]
    has_items = any(name.startswith("ref/") for name in records)
    tag = "forgotten" if head.generation and not (head.turn or has_items) else "active"
    value = f'"{max(times, default=0):015.3f}"'.encode()
    return replace(snapshot, records={**records, f"tag/{tag}": value})


BY_KEY_KIND: dict[str, Callable[[str, Snapshot], Snapshot]] = {"topic": _tagged_topic}
BY_TASK_KIND: dict[str, Callable[[StoredTask], StoredTask]] = {}
BY_JOURNAL: dict[str, Callable[[LogRow], LogRow]] = {}


def upgraded(dumped: Dumped) -> Dumped:
    """A part of a store of format 1, as format 2 keeps it.

    A part that is too damaged to read stays as it is, so that the rest of the store still opens.
    """
    try:
        if isinstance(dumped, LogRow):
            return BY_JOURNAL[dumped.journal](dumped) if dumped.journal in BY_JOURNAL else dumped
        if isinstance(dumped, StoredTask):
            return BY_TASK_KIND[dumped.kind](dumped) if dumped.kind in BY_TASK_KIND else dumped
        key, snapshot = dumped
        upgrade = BY_KEY_KIND.get(key.partition("/")[0])
        return (key, upgrade(key, snapshot)) if upgrade else dumped
    except DamagedData:
        return dumped
