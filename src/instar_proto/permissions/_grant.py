"""One person's leave for one floor action, for a while."""

from msgspec import Struct

from instar_proto.permissions._intent import FloorAction


class Grant(Struct, frozen=True):
    """It counts until it expires or is revoked, and only if someone else authorised it."""

    scope: FloorAction
    granted_to: str
    authorized_by: str
    expires_at: float
    revoked: bool = False
    id: str = ""
    issued_at: float = 0

    def is_active(self, now: float) -> bool:
        return not self.revoked and now < self.expires_at and self.authorized_by != self.granted_to
