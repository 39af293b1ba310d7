"""What format 2 adds to data of format 1. Every migration and `restore` pass it all through here.

An upgrade reads the stored JSON as format 1 wrote it, and not through today's types. It keeps a
key's name and version, a task's key and id, and a row's `seq`.
"""

from collections.abc import Callable

from msgspec.structs import replace

from instar_proto.errors import DamagedData
from instar_proto.runtime._store import Dumped, LogRow, Snapshot, StoredTask
from instar_proto.runtime._upgrade_listing import listing_records

BY_KEY_KIND: dict[str, Callable[[str, Snapshot], Snapshot]] = {}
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
        snapshot = replace(
            snapshot, records=snapshot.records | listing_records(key, snapshot.records)
        )
        upgrade = BY_KEY_KIND.get(key.partition("/")[0])
        return key, upgrade(key, snapshot) if upgrade else snapshot
    except (DamagedData, KeyError, TypeError):
        return dumped
