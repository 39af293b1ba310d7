"""Which process holds the tunnel, and when credentials are refused.

One process on a store holds the tunnel's lock: while it runs a tunnel, or cleans up after one.
Only the holder's machine is sure to be right. Every other process goes by the stored marker, and
from there a relay looks the same whether it is up or has died.

The host supplies the lock. Asked by `SeekLock`, it waits for it and runs `hold`. If the lock goes
first, it cancels that, runs `lost`, and waits again.
"""

from typing import Any, Literal

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.machine import ConfiguredMachine, Effect, Event, Reply, Setup, Task
from instar_proto.records import Records
from instar_proto.tunnel._saving import RETRY_SECONDS
from instar_proto.tunnel._stored_fields import recall
from instar_proto.tunnel.events import Boot, OptIn, Release, Start, Stop
from instar_proto.tunnel.machine import Tunnel

SETTLE_SECONDS = 15.0
_LOOK_SECONDS = 1.0


class SeekLock(Task, frozen=True):
    """Begin to wait for the lock of the tunnel with this name. The task itself ends at once."""

    name: str

    answered = False


class _Want(Event[bool], frozen=True):
    """Gives whether this process holds the lock."""

    start: Start | None


class _Seek(Event, frozen=True):
    """Seek the lock. `lazily` is for a finding that every request may repeat."""

    lazily: bool = False


class _Acquired(Event[Start | None], frozen=True):
    pass


class _Settled(Event, frozen=True):
    """What was owed is done, or cannot be done now."""


class _LetGo(Event, frozen=True):
    has_finished: bool


class _FoundClean(Event, frozen=True):
    pass


class Keeper(ConfiguredMachine):
    """This process's wish for a tunnel, and its claim to the lock."""

    kind = "tunnel-keeper"
    stored = False

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self.wanted: Start | None = None
        self.lock: Literal["unwanted", "sought", "held"] = "unwanted"
        self.is_settled = True
        self._is_on: bool = setup.settings.enabled
        self._sought_at: float | None = None
        self._clean_at: float | None = None

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case _Want(start):
                self.wanted = start
                return [Reply(self.lock == "held"), *(self._seek(now) if start else ())]
            case _Seek(lazily):
                is_too_soon = lazily and _is_within(self._sought_at, now, RETRY_SECONDS)
                return [] if is_too_soon else self._seek(now)
            case _Acquired():
                self.lock, self._clean_at = "held", None
                return [Reply(self.wanted)]
            case _Settled():
                self.is_settled = True
            case _LetGo(has_finished):
                self.lock, self.is_settled = "unwanted" if has_finished else "sought", True
                # A start may have come just as the last one's work ended.
                return self._seek(now) if self.wanted else []
            case _FoundClean():
                # Where the tunnel is on, a relay may start at any moment.
                self._clean_at = None if self._is_on else now
            case _:
                return self.other(event)
        return []

    def was_just_clean(self, now: float) -> bool:
        return _is_within(self._clean_at, now, _LOOK_SECONDS)

    def _seek(self, now: float) -> list[Effect]:
        if self.lock != "unwanted":
            return []
        self.lock, self.is_settled, self._sought_at = "sought", False, now
        return [SeekLock(self.name)]


def wanted(name: str) -> Flow[Start | None]:
    return (yield from flow.read(Keeper, name, lambda keeper, _: keeper.wanted))


def start(name: str, event: Start) -> Flow[None]:
    """Keep a tunnel from now on: at once, or when the lock comes free."""
    if (yield from flow.send(Keeper, name, _Want(event))):
        yield from flow.send(Tunnel, name, event)


def stop(name: str) -> Flow[None]:
    """Close this process's tunnel, and wait within a bound for any rotation."""
    if (yield from flow.send(Keeper, name, _Want(None))):
        yield from flow.send(Tunnel, name, Stop())
        yield from flow.wait_until(Tunnel, name, lambda t, _: not t.is_busy, SETTLE_SECONDS)


def clean_up(name: str) -> Flow[None]:
    """Finish what an earlier run left undone. If the lock is taken, do not wait for that."""
    stored = yield from recall(name)
    if stored.rotation_pending or stored.prompt_message is not None:
        yield from flow.send(Keeper, name, _Seek())
        yield from flow.wait_until(Keeper, name, lambda k, _: k.is_settled, SETTLE_SECONDS)


def opt_in(name: str, user: str | None) -> Flow[bool]:
    """End the owner's cooldown. Only the holder may store that."""
    is_accepted = yield from flow.send(Tunnel, name, OptIn(user))
    if is_accepted:
        yield from flow.send(Keeper, name, _Seek())
    return is_accepted


def is_informed(name: str) -> Flow[bool]:
    """Whether this process's machine, rather than the store, knows best."""
    is_held = yield from flow.read(Keeper, name, lambda keeper, _: keeper.lock == "held")
    return is_held and (yield from flow.read(Tunnel, name, lambda tunnel, _: tunnel.is_booted))


def is_marked(name: str) -> Flow[bool]:
    """Whether a relay is up, or was and the credentials have not been replaced since."""
    if (yield from is_informed(name)):
        return (yield from flow.read(Tunnel, name, lambda tunnel, _: tunnel.rotation_pending))
    return (yield from recall(name)).rotation_pending


def refuses_credentials(name: str, *, may_recover: bool = True) -> Flow[bool]:
    """Whether a relay may have seen them. If so, one that `may_recover` offers to rotate them."""
    if (yield from flow.read(Keeper, name, Keeper.was_just_clean)):
        return False
    if (yield from is_informed(name)):
        return (yield from flow.read(Tunnel, name, lambda tunnel, _: tunnel.is_rotation_owed))
    if not (yield from recall(name)).rotation_pending:
        yield from flow.send(Keeper, name, _FoundClean())
        return False
    if may_recover:
        yield from flow.send(Keeper, name, _Seek(lazily=True))
    return True


def taken(name: str) -> Flow[None]:
    """Note that another process has the lock, so nobody here should wait for a clean-up."""
    yield from flow.send(Keeper, name, _Settled())


def hold(name: str) -> Flow[None]:
    """Run the tunnel under the lock if one is wanted, and end once there is nothing left to do."""
    event = yield from flow.send(Keeper, name, _Acquired())
    yield from flow.send(Tunnel, name, event or Boot())
    yield from flow.wait_until(Tunnel, name, _has_paid, None)
    yield from flow.send(Keeper, name, _Settled())
    yield from flow.wait_until(Tunnel, name, lambda t, _: t.state == "idle" and not t.is_busy, None)
    yield from flow.send(Keeper, name, _LetGo(has_finished=True))
    yield from flow.send(Tunnel, name, Release())


def lost(name: str) -> Flow[None]:
    """The lock has gone: close everything, and leave the marker to the next holder."""
    yield from flow.send(Keeper, name, _LetGo(has_finished=False))
    yield from flow.send(Tunnel, name, Release())


def _has_paid(tunnel: Tunnel, now: float) -> bool:
    return tunnel.is_booted and not (tunnel.is_rotation_owed and tunnel.is_busy)


def _is_within(then: float | None, now: float, seconds: float) -> bool:
    return then is not None and 0 <= now - then < seconds
