"""The internal API of `runtime`."""

from instar_proto._backoff import Backoff
from instar_proto.runtime._notices import NoticeFilter
from instar_proto.runtime._stepper import LEASE_SECONDS
from instar_proto.runtime._store import (
    Changes,
    Claim,
    Dumped,
    LogQuery,
    LogRow,
    StoredTask,
    TagQuery,
    Work,
)
