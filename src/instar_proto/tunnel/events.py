"""The events that the tunnel takes, besides ticks and its tasks' results."""

from typing import Literal

from instar_proto.machine import Event

Action = Literal["grant", "decline"]
Verdict = Literal["accepted", "not-owner", "not-open"]
"""`not-open` covers a wrong, used or expired nonce alike."""
GrantOutcome = Literal["rejected", "failed", "relay-up"]


class Boot(Event, frozen=True):
    """This process now owns the tunnel: read what is stored, and rotate if that is owed."""


class Release(Event, frozen=True):
    """This process no longer owns the tunnel.

    Stop, and leave the store and any rotation to the next owner.
    """


class Start(Event, frozen=True):
    """Names the available providers, Tier 1 in order. It implies `Boot`."""

    tier_1: tuple[str, ...]
    relays: tuple[str, ...] = ()
    new_names: tuple[str, ...] = ()
    """The providers whose every URL has a host name that DNS has yet to learn."""


class Stop(Event, frozen=True):
    """Close the tunnel, and withdraw any question."""


class Dropped(Event, frozen=True):
    """The tunnel that the `OpenTunnel` with this id opened has died."""

    attempt: str
    reason: str = "process-exit"


class Consent(Event[Verdict], frozen=True):
    """Someone answers a prompt. Give a grant an `id` to get a `Resolve` with its `GrantOutcome`."""

    action: Action
    nonce: str
    user: str | None
    message_id: str | None = None
    """The message whose button was pressed, if the answer came that way."""
    id: str | None = None

    def __repr__(self) -> str:
        return f"Consent({self.action!r}, user={self.user!r})"


class OptIn(Event[bool], frozen=True):
    """The owner wants to be asked again, whatever they refused before."""

    user: str | None
