"""What a topic's beacon stores beside its tables."""

from msgspec import Struct, field

from instar_proto.beacon._wording import Item


class Head(Struct, omit_defaults=True):
    checked_at: float | None = None
    quiet_until: float = 0
    look: str | None = None
    look_started_at: float = 0.0
    held: list[Item] = field(default_factory=list)
    """Expiries that go out with the look's result."""
    indexed_due: float | None = None
    """The earliest due time, as `DueTimes` was last told."""
    is_listed: bool = False
    """Whether it has its Slack channel's tag."""

    read_to: int = 0
    """Promise detection's cursor: the `seq` of the last message that it has passed."""
    unread_to: int = 0
    """How far it has to read."""
    judged_to: int = 0
    """The cursor jumps over what cannot matter, and may come back, but never behind this."""
    unread_since: float = 0
    """When the message after the cursor was stored."""
    reading: str | None = None
    """The id of the task that reads the next message."""
    retry_at: float | None = None
    failures: int = 0
    """Readings in a row that came to nothing."""
    bad_replies: int = 0
    """Those of them that were the message's own fault."""
    catching_up_since: float | None = None

    wake_chain: int = 0
    """Wake-ups that have led to one another since a user last wrote."""
    woke_at: float = 0
