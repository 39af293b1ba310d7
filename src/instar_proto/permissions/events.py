"""What the gate's machines take, and the task that its flows hand to a host."""

from instar_proto.machine import Event, Task
from instar_proto.permissions._intent import Grant
from instar_proto.permissions.settings import Role


class Issue(Event[Grant], frozen=True):
    """Grant a floor action for so many seconds."""

    scope: str
    granted_to: str | int
    authorized_by: str | int
    seconds: float


class Revoke(Event[Grant], frozen=True):
    """End a grant now."""

    grant_id: str


class Charge(Event[bool], frozen=True):
    """Count a model call against a sender for so many seconds. False if they are at their cap."""

    sender: str | None
    seconds: float


class LookUpRole(Task[Role | None], frozen=True):
    """Ask the host about someone who is not in the settings. None means a stranger."""

    user_id: str | None

    def time_limit(self) -> float:
        return 5
