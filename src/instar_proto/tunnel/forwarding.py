"""Gets a button's press from the process that reads the chat to the one that runs the tunnel.

The press passes through the store with a digest in place of its nonce.
"""

from hashlib import sha256
from hmac import compare_digest
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine
from instar_proto.records import Records
from instar_proto.tunnel._stored_fields import TunnelMemory, recall
from instar_proto.tunnel.events import Action, Consent, Verdict
from instar_proto.tunnel.machine import Tunnel

_PICK_UP_SECONDS = 4.0
_VERDICT_SECONDS = 8.0


class Forwarded(Event, frozen=True):
    """A press of a button on its way to another process, and then its verdict."""

    id: str = ""
    action: Action = "decline"
    digest: str = ""
    user: str | None = None
    message_id: str | None = None
    expires_at: float = 0.0
    verdict: Verdict | None = None


class _Head(Struct):
    press: Forwarded = Forwarded()


class Mailbox(Machine):
    """Holds the latest press, and then its verdict."""

    kind = "tunnel-mailbox"

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        super().__init__(name, records)
        self.head = self.records.head(_Head)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Forwarded):
            return self.other(event)
        if event.verdict is None or event.id == self.head.press.id:
            self.head.press = event
        return []

    def waiting(self, now: float) -> Forwarded | None:
        press = self.head.press
        return press if press.verdict is None and now < press.expires_at else None


def forward(answer: Consent) -> Flow[Verdict | None]:
    """Offer the owner's answer to whichever tunnel asked. None if that one does not reply."""
    for name in (yield from flow.names(TunnelMemory)):
        if answer.message_id and (yield from recall(name)).prompt_message == answer.message_id:
            return (yield from _post(name, answer))
    return "not-open"


def _post(name: str, answer: Consent) -> Flow[Verdict | None]:
    press_id, until = (yield from flow.new_id()), (yield from flow.now()) + _PICK_UP_SECONDS
    digest = _digest(answer.nonce)
    press = Forwarded(press_id, answer.action, digest, answer.user, answer.message_id, until)
    yield from flow.send(Mailbox, name, press)

    def verdict(mailbox: Mailbox, now: float) -> Verdict | None:
        return mailbox.head.press.verdict if mailbox.head.press.id == press_id else None

    yield from flow.wait_until(
        Mailbox, name, lambda m, now: bool(verdict(m, now)), _VERDICT_SECONDS
    )
    return (yield from flow.read(Mailbox, name, verdict))


def collect(name: str) -> Flow[None]:
    """Wait for a forwarded press, and have this process's tunnel judge it."""
    yield from flow.wait_until(Mailbox, name, lambda m, now: m.waiting(now) is not None, None)
    yield from flow.in_turn(f"tunnel press {name}", _judge(name))


def _judge(name: str) -> Flow[None]:
    press = yield from flow.read(Mailbox, name, Mailbox.waiting)
    if press is not None:
        consent = yield from flow.read(Tunnel, name, lambda tunnel, _: tunnel.pending_consent)
        is_ours = consent and compare_digest(press.digest.encode(), _digest(consent.nonce).encode())
        nonce = consent.nonce if consent and is_ours else ""
        answer = Consent(press.action, nonce, press.user, press.message_id)
        verdict = yield from flow.send(Tunnel, name, answer)
        yield from flow.send(Mailbox, name, replace(press, verdict=verdict))


def _digest(nonce: str) -> str:
    return sha256(b"forwarded " + nonce.encode()).hexdigest()
