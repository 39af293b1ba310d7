"""The host of machines and flows, how areas are added to it, and the store that it needs."""

from instar_proto.runtime._assembly import AreaSpec, Assembly
from instar_proto.runtime._host import Host
from instar_proto.runtime._memory import MemoryStore
from instar_proto.runtime._scheduler import Request, Run, Save, StoreCall
from instar_proto.runtime._store import FORMAT_VERSION, Commit, Snapshot, Store

__all__ = [
    "FORMAT_VERSION",
    "AreaSpec",
    "Assembly",
    "Commit",
    "Host",
    "MemoryStore",
    "Request",
    "Run",
    "Save",
    "Snapshot",
    "Store",
    "StoreCall",
]
