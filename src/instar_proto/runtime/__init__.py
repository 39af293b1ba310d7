"""What any host of machines must decide, decided once for the driver and the simulator."""

from instar_proto.runtime._assembly import AreaSpec, Assembly
from instar_proto.runtime._host import Host, Request
from instar_proto.runtime._memory import MemoryStore
from instar_proto.runtime._notices import NoticeFilter
from instar_proto.runtime._scheduler import Run
from instar_proto.runtime._steps import (
    LEASE_SECONDS,
    MAX_ATTEMPTS,
    Hosted,
    Job,
    Plan,
    Stepper,
    TaskEnd,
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
from instar_proto.runtime._upgrade import upgraded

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
    "Job",
    "LogQuery",
    "LogRow",
    "MemoryStore",
    "NoticeFilter",
    "Plan",
    "Request",
    "Run",
    "Snapshot",
    "Stepper",
    "Store",
    "StoredTask",
    "TagQuery",
    "TaskEnd",
    "Work",
    "decode_rows",
    "upgraded",
]
