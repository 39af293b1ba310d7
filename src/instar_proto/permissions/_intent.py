"""Intents, which are what messages ask for, and grants of leave to ask for a floor action."""

from enum import StrEnum

from msgspec import Struct


class FloorAction(StrEnum):
    """The dangerous actions, which no role's ceiling covers.

    A message that asks for several counts as the first.
    """

    PROD_DEPLOY = "prod-deploy"
    MONEY_MOVEMENT = "money-movement"
    CREDENTIAL_ACCESS = "credential-access"
    DESTRUCTIVE_DATA = "destructive-data"
    GRANT_AUTHORITY = "grant-authority"
    EXTERNAL_SEND = "external-send"


class MessageIntent(Struct, frozen=True):
    """What a message asks for, as a tier from 0 (nothing) to 4 (a floor action, or maybe one).

    `directed` says that the message was a mention or a direct message. `conversational` marks a
    self-post: a note or reminder in the current conversation, and nothing else.
    """

    action: str
    tier: int
    floor_action: FloorAction | None = None
    confidence: float = 0.5
    directed: bool = True
    conversational: bool = False
    suspected_floor: FloorAction | None = None
    """The floor action that only a model named. It words a refusal, and no grant applies to it."""


class Grant(Struct, frozen=True):
    """Leave for one person to take a floor action.

    It counts until it expires or is revoked, and only if someone else authorised it.
    """

    scope: FloorAction
    granted_to: str
    authorized_by: str
    expires_at: float
    revoked: bool = False
    id: str = ""
    issued_at: float = 0

    def is_active(self, now: float) -> bool:
        return not self.revoked and now < self.expires_at and self.authorized_by != self.granted_to
