"""What any host of machines must decide, decided once for the driver and the simulator."""

from instar_proto.runtime._assembly import AreaSpec, Assembly
from instar_proto.runtime._memory import MemoryStore
from instar_proto.runtime._steps import (
    LEASE_SECONDS,
    MAX_ATTEMPTS,
    Hosted,
    Job,
    Plan,
    Sequel,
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
    "Hosted",
    "Job",
    "LogQuery",
    "LogRow",
    "MemoryStore",
    "Plan",
    "Sequel",
    "Snapshot",
    "Stepper",
    "Store",
    "StoredTask",
    "TagQuery",
    "Work",
    "decode_rows",
    "upgraded",
]
