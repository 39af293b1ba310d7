"""Scripted providers, messenger and rotator for a tunnel on a `Host`."""

from typing import Literal, TypeVar

from msgspec import Struct

from instar_proto import flow
from instar_proto.machine import Event
from instar_proto.sim._host import Host, Outcome
from instar_proto.tunnel import Tunnel, events, tasks
from instar_proto.tunnel.tasks import PendingConsent

T = TypeVar("T")


class ScriptedProvider(Struct):
    name: str
    tier: Literal[1, 2]
    outcome: str = "ok"
    """`ok`, `unreachable` (it gives a URL that fails its probes) or a failure's reason."""
    available: bool = True
    delay: float = 0
    warmup: float = 0


class _Opened(Struct, frozen=True):
    provider: ScriptedProvider
    url: str
    at: float


class World:
    """A scripted world that does the tunnel's I/O, and counts it.

    Its providers and switches may change at any time.
    """

    def __init__(self, host: Host, providers: list[ScriptedProvider]) -> None:
        self.providers = {provider.name: provider for provider in providers}
        self.rotator_works = True
        self.messenger_works = True
        self.rotations = 0
        self.relay_starts = 0
        self.prompts: list[PendingConsent] = []
        self.closed_prompts: list[tasks.ClosePrompt] = []
        self.to_owner: list[tasks.TellOwner] = []
        self.to_group: list[tasks.TellGroup] = []
        self.urls: list[str] = []
        self._host = host
        self._opened: dict[str, _Opened] = {}
        host.handle(tasks.OpenTunnel, self._open)
        host.handle(tasks.CloseTunnel, self._close)
        host.handle(tasks.Probe, self._probe)
        host.handle(tasks.Rotate, self._rotate)
        host.handle(tasks.SendPrompt, lambda task: self._deliver(self.prompts, task.consent))
        host.handle(tasks.ClosePrompt, lambda task: self._deliver(self.closed_prompts, task))
        host.handle(tasks.TellOwner, lambda task: self._deliver(self.to_owner, task))
        host.handle(tasks.TellGroup, lambda task: self._deliver(self.to_group, task))

    @property
    def tunnel(self) -> Tunnel:
        return self._host.run(flow.read(Tunnel, "", lambda tunnel, _: tunnel))

    @property
    def live(self) -> list[str]:
        """The providers that have an open tunnel."""
        return sorted(o.provider.name for o in self._opened.values() if o.at <= self._host.now)

    def send(self, event: Event[T]) -> T:
        """Have the tunnel handle an event, and do all that follows at this instant."""
        reply = self._host.run(flow.send(Tunnel, "", event))
        self._host.advance()
        return reply

    def boot(self) -> None:
        """Call it at first and after each crash of the host, which no tunnel survives."""
        self._opened.clear()
        self.send(events.Boot())

    def start(self) -> None:
        available = [provider for provider in self.providers.values() if provider.available]
        tier_1, relays = (tuple(p.name for p in available if p.tier == tier) for tier in (1, 2))
        self.send(events.Start(tier_1, relays))

    def drop(self) -> None:
        """The serving tunnel dies, if there is one."""
        url = self.tunnel.url
        for attempt in [attempt for attempt, o in self._opened.items() if o.url == url]:
            del self._opened[attempt]
            self.send(events.Dropped(attempt))

    def _open(self, task: tasks.OpenTunnel) -> Outcome:
        provider = self.providers[task.provider]
        self.relay_starts += provider.tier == 2
        if provider.outcome not in ("ok", "unreachable"):
            return Outcome(after=provider.delay, failure=provider.outcome)
        self.urls.append(f"https://{provider.name}-{len(self.urls)}.invalid")
        self._opened[task.id] = _Opened(provider, self.urls[-1], self._host.now + provider.delay)
        return Outcome(self.urls[-1], provider.delay)

    def _close(self, task: tasks.CloseTunnel) -> Outcome:
        self._opened.pop(task.attempt, None)
        return Outcome()

    def _probe(self, task: tasks.Probe) -> Outcome:
        # A provider that refuses new tunnels still carries the one that serves.
        is_serving = self._host.machine(Tunnel, "").url == task.url
        passes = any(
            (o.provider.outcome != "unreachable" if is_serving else o.provider.outcome == "ok")
            and self._host.now >= o.at + o.provider.warmup
            for o in self._opened.values()
            if o.url == task.url
        )
        return Outcome(failure=None if passes else "reachability-failed")

    def _rotate(self, task: tasks.Rotate) -> Outcome:
        self.rotations += self.rotator_works
        return Outcome(failure=None if self.rotator_works else "error")

    def _deliver(self, inbox: list[T], message: T) -> Outcome:
        if not self.messenger_works:
            return Outcome(failure="error")
        inbox.append(message)
        return Outcome(str(len(inbox)))
