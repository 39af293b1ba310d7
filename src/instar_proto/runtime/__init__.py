"""The host of machines and flows, how areas are added to it, and the store that it needs."""

from instar_proto.runtime._assembly import AreaSpec, Assembly
from instar_proto.runtime._host import Host
from instar_proto.runtime._memory import MemoryStore
from instar_proto.runtime._notices import NoticeFilter
from instar_proto.runtime._requests import Request, Save, StoreCall
from instar_proto.runtime._scheduler import Run
from instar_proto.runtime._steps import (
    LEASE_SECONDS,
    MAX_ATTEMPTS,
    Hosted,
    Plan,
    Stepper,
    decode_rows,
)
from instar_proto.runtime._store import (
    FORMAT_VERSION,
    Changes,
    Claim,
    Commit,
    Dumped,
    LogQuery,
    LogRow,
    Snapshot,
    Store,
    StoredTask,
    TagQuery,
    Work,
)

__all__ = [
    "FORMAT_VERSION",
    "LEASE_SECONDS",
    "MAX_ATTEMPTS",
    "AreaSpec",
    "Assembly",
    "Changes",
    "Claim",
    "Commit",
    "Dumped",
    "Host",
    "Hosted",
    "LogQuery",
    "LogRow",
    "MemoryStore",
    "NoticeFilter",
    "Plan",
    "Request",
    "Run",
    "Save",
    "Snapshot",
    "Stepper",
    "Store",
    "StoreCall",
    "StoredTask",
    "TagQuery",
    "Work",
    "decode_rows",
]
