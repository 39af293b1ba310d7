"""The tunnel's state, and the owner's answers. The bearer token stands for the owner.

No route gives out a nonce. A question is named by a digest of it, so that an answer meant for
one question cannot land on the next.
"""

from hashlib import sha256
from typing import Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict

from instar_adapters.instar import Instar
from instar_adapters.starlette.api import Api
from instar_proto.errors import StateError
from instar_proto.times import iso
from instar_proto.tunnel.tasks import PendingConsent
from instar_proto.tunnel.views import LifecycleStatus

reading = Api("tunnel")
api = Api("tunnel", require=lambda instar: instar.tunnel.require_on())


class TunnelReport(Struct, frozen=True, rename="camel"):
    """The tunnel's state. With the tunnel off, only `enabled` and `url` are there."""

    enabled: bool
    url: str | None
    running: bool | UnsetType = UNSET
    type: Literal["quick", "named"] | UnsetType = UNSET
    started_at: str | UnsetType | None = UNSET
    lifecycle: LifecycleStatus | UnsetType = UNSET


class RelayQuestion(Struct, frozen=True, rename="camel"):
    id: str
    episode_id: str
    provider: str
    issued_at: str
    expires_at: str
    text: str


class OpenRelayQuestion(Struct, frozen=True):
    question: RelayQuestion | None


class RelayAnswer(Struct, frozen=True):
    id: str
    action: Literal["grant", "decline"]


class RelayAnswered(Struct, frozen=True, rename="camel"):
    relay_up: bool
    url: str | None


class OptedIn(Struct, frozen=True):
    accepted: bool


@reading.get("/tunnel")
async def tunnel_status(instar: Instar) -> TunnelReport:
    """The tunnel's URL and state."""
    if not instar.config.tunnel.enabled:
        return TunnelReport(enabled=False, url=None)
    return TunnelReport(**asdict(await instar.tunnel.status()))


@api.get("/tunnel/consent")
async def relay_question(instar: Instar) -> OpenRelayQuestion:
    """The open question about a relay, if there is one."""
    consent = instar.tunnel.pending_consent
    if consent is None:
        return OpenRelayQuestion(None)
    times = iso(consent.issued_at), iso(consent.expires_at)
    return OpenRelayQuestion(
        RelayQuestion(_id_of(consent), consent.episode_id, consent.provider, *times, consent.text)
    )


@api.post("/tunnel/consent")
async def answer_relay_question(instar: Instar, body: RelayAnswer) -> RelayAnswered:
    """Answer the open question. A grant returns when the relay is up or has failed."""
    tunnel = instar.tunnel
    consent = tunnel.pending_consent
    if consent is not None and body.id == _id_of(consent):
        if body.action == "decline":
            if await tunnel.decline_consent(consent.nonce):
                return RelayAnswered(False, None)
        elif (outcome := await tunnel.grant(consent.nonce)) != "rejected":
            is_up = outcome == "relay-up"
            return RelayAnswered(is_up, (await tunnel.status()).url if is_up else None)
    raise StateError("that question has expired or was already answered")


@api.post("/tunnel/opt-in")
async def opt_in_to_relays(instar: Instar) -> OptedIn:
    """End the cooldown after a refusal, so that the question may be asked again."""
    return OptedIn(await instar.tunnel.opt_in())


def _id_of(consent: PendingConsent) -> str:
    return sha256(consent.nonce.encode()).hexdigest()[:16]
