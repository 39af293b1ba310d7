"""The internal API of `beacon`."""

from instar_proto.beacon._commitment import (
    MAX_PAUSE_AFTER,
    MAX_PROMISE_CHARACTERS,
    TIMES,
    Closer,
    Status,
)
from instar_proto.beacon._detection import due_time
from instar_proto.beacon.flows import overdue
