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

    arrivals: int = 0
    """Messages that have waited for promise detection."""
    reading: str | None = None
    """The id of the task that reads the oldest of them."""
    retry_at: float | None = None
    failures: int = 0
    """Readings in a row that came to nothing."""
    bad_replies: int = 0
    """Those of them that were the message's own fault."""
    catching_up_since: float | None = None

    wake_chain: int = 0
    """Wake-ups that have led to one another since a user last wrote."""
    woke_at: float = 0
