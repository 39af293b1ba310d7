"""`instar.tunnel`: a public URL for a local port, and the owner's say over relays."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from instar_adapters._area import Area, Check, Wiring
from instar_adapters.anyio._concurrency import task_group
from instar_adapters.areas.access import AccessArea
from instar_adapters.areas.chats import ChatsArea
from instar_adapters.chat._platform import Press
from instar_adapters.tunnels._provider import Messenger, Provider, TelegramMessenger
from instar_adapters.tunnels._tasks import Links, seek_lock
from instar_proto import flow
from instar_proto.errors import ConfigError, StateError, UsageError
from instar_proto.internal.tunnel import parse_callback, wording
from instar_proto.machine import Event
from instar_proto.tunnel import Tunnel, events, forwarding, keeping, tasks, views
from instar_proto.tunnel.machine import grant_and_wait
from instar_proto.tunnel.tasks import PendingConsent
from instar_proto.tunnel.views import TunnelStatus

if TYPE_CHECKING:
    import httpx


T = TypeVar("T")
RotateApp: TypeAlias = Callable[[], Awaitable[object]]

logger = logging.getLogger("instar.tunnel")

_BUILT_IN = (views.NAMED, views.QUICK, "localtunnel")


class TunnelArea(Area):
    """This process's tunnel: its providers, its state, and the question about a relay."""

    _section = "tunnel"

    def __init__(self, wiring: Wiring, access: AccessArea, chats: ChatsArea) -> None:
        super().__init__(wiring)
        self._access = access
        self._chats = chats
        self._settings = self._config.tunnel
        self._name = ""
        self._links = Links(self._driver, self._send)
        self._own_providers: dict[str, Provider] = {}
        self._messenger = Messenger()
        self._has_own_messenger = False
        self._rotate_app: RotateApp | None = None
        self._is_installed = False

    def add(self, provider: Provider) -> None:
        """Add a provider of your own, in `setup`. A relay must also be in `relay_providers`."""
        self._require_setup("add")
        if provider.name in (*_BUILT_IN, *self._own_providers) or provider.tier not in (1, 2):
            raise UsageError("a provider needs a name of its own, and a tier of 1 or 2")
        self._own_providers[provider.name] = provider

    def use_app(self, *, probe_path: str = "/health", rotate: RotateApp | None = None) -> None:
        """Expose your own app instead of our service, in `setup`.

        Without `rotate`, no relay is used.

        `rotate` replaces and stores every credential that a relay could have seen, or raises.
        After a crash it is called before `Instar.open` returns.
        """
        self._require_setup("use_app")
        if not probe_path.startswith("/"):
            raise UsageError("probe_path must start with /")
        # Under a name of its own, only a process that can rotate the app clears its marker.
        self._name, self._links.probe_path, self._rotate_app = "app", probe_path, rotate

    def use_messenger(self, messenger: Messenger) -> None:
        """Reach the owner and the group your own way, instead of by Telegram.

        Call it in `setup`.
        """
        self._require_setup("use_messenger")
        self._messenger, self._has_own_messenger = messenger, True

    def use_transport(self, transport: "httpx.AsyncBaseTransport") -> None:
        """Send the reachability probe through this transport, as for a test. Call it in `setup`."""
        self._require_setup("use_transport")
        self._links.transport = transport

    async def expose(self, port: int | None = None) -> None:
        """Start keeping a tunnel to a local port, which must be listening. It returns at once."""
        self.require_on()
        if not self._access.is_required:
            raise ConfigError("a tunnel would make the service public; turn [server] auth on")
        port = self._settings.port if port is None else port
        if not isinstance(port, int) or not 1 <= port <= 65535:
            raise UsageError("name a port from 1 to 65535, here or as `port` in [tunnel]")
        if await self._driver.run(keeping.wanted(self._name)):
            if port != self._links.port:
                raise StateError(f"port {self._links.port} is exposed; stop that first")
            return
        providers = self._providers()
        self._links.port, self._links.providers = port, {p.name: p for p in providers}
        tier_1 = tuple(p.name for p in providers if p.tier == 1)
        relays = tuple(p.name for p in providers if p.tier == 2 and self._can_rotate)
        new_names = tuple(p.name for p in providers if p.has_new_names)
        await self._driver.run(keeping.start(self._name, events.Start(tier_1, relays, new_names)))

    async def stop(self) -> None:
        """Close every tunnel and rotate if that is owed. It waits for both, up to 15 seconds."""
        had_tunnel = await self._driver.run(keeping.wanted(self._name))
        await self._driver.run(keeping.stop(self._name))
        if not had_tunnel:
            await self._driver.run(keeping.clean_up(self._name))

    async def url(self, timeout: float | None = None) -> str | None:
        """Wait until a tunnel serves, and give its URL. None if none does in time."""
        self.require_on()
        serves = flow.wait_until(Tunnel, self._name, lambda t, _: t.url is not None, timeout)
        await self._driver.run(serves)
        return self._machine.url

    async def status(self) -> TunnelStatus:
        """This process's tunnel. Show anyone but the owner only its `summary`."""
        from instar_adapters.tunnels._cloudflared import is_named

        is_marked = await self._is_marked()
        return views.status(
            self._machine,
            enabled=self._settings.enabled,
            is_named=is_named(self._settings),
            is_marked=is_marked,
        )

    @property
    def pending_consent(self) -> PendingConsent | None:
        """The open question about a relay. Before `expose` there is none."""
        return self._machine.pending_consent if self._links.providers else None

    async def grant_consent(self, nonce: str, *, user: str | int | None = None) -> bool:
        """Say yes to the open question, and give whether the relay came up.

        Without a `user`, the caller vouches that it is the owner who answers.
        """
        return await self.grant(nonce, user=user) == "relay-up"

    async def grant(self, nonce: str, *, user: str | int | None = None) -> events.GrantOutcome:
        """Grant consent, and tell a `rejected` answer from a relay that `failed`."""
        grant = events.Consent("grant", str(nonce), self._user(user))
        return await self._driver.run(grant_and_wait(self._name, grant))

    async def decline_consent(self, nonce: str, *, user: str | int | None = None) -> bool:
        """Say no, and give whether that answer was accepted."""
        answer = events.Consent("decline", str(nonce), self._user(user))
        return await self._send(answer) == "accepted"

    async def opt_in(self, *, user: str | int | None = None) -> bool:
        """End the cooldown after a refusal, so that the owner is asked again if need be."""
        return await self._driver.run(keeping.opt_in(self._name, self._user(user)))

    async def press(self, data: str, user: str | int, message_id: str | int | None = None) -> str:
        """Take a button's press and give its answer, for a host that reads Telegram itself."""
        action, nonce = parse_callback(data) or ("decline", "")
        message = None if message_id is None else str(message_id)
        answer = events.Consent(action, nonce, str(user), message)
        verdict: events.Verdict | None = await self._send(answer)
        if verdict == "not-open" and not await self._driver.run(keeping.is_informed(self._name)):
            verdict = await self._driver.run(forwarding.forward(answer))
        return wording.acknowledgement(action, verdict)

    async def refuses_credentials(self) -> bool:
        """Whether the token and PIN may have been seen by a relay, and are not yet replaced."""
        driver = self._driver
        return await driver.run(
            keeping.refuses_credentials(self._name, may_recover=driver.is_worker)
        )

    def _install(self) -> None:
        self._is_installed = True
        if self._unknown_relay and self._settings.enabled and self._driver.is_worker:
            known = ", ".join(self._relays)
            raise ConfigError(
                f"tunnel.relay_providers: {self._unknown_relay!r} is not one of: {known}"
            )
        if not self._has_own_messenger and self._chats.owns("telegram:"):
            self._messenger = TelegramMessenger(self._chats, self._settings)
        handle = self._driver.handle
        handle(keeping.SeekLock, partial(seek_lock, self._driver))
        handle(tasks.OpenTunnel, self._links.open)
        handle(tasks.CloseTunnel, self._links.close)
        handle(tasks.Probe, self._links.probe)
        handle(tasks.Rotate, self._rotate)
        handle(tasks.SendPrompt, self._ask)
        handle(tasks.ClosePrompt, lambda t: self._messenger.withdraw(t.message_id, t.text))
        handle(tasks.TellOwner, self._tell_owner)
        handle(tasks.TellGroup, lambda task: self._messenger.tell_group(task.text))

    async def _start(self) -> None:
        if self._driver.is_worker:
            await self._driver.run(keeping.clean_up(self._name))
            # Also with no tunnel here: ours may be the process that polls.
            if self._settings.allowed_relays and isinstance(self._messenger, TelegramMessenger):
                self._chats.on_press("tc:", self._pressed)

    async def _checks(self) -> list[Check]:
        from instar_adapters.tunnels._checks import setup_checks

        checks: list[Check] = []
        if self._settings.enabled:
            checks += setup_checks(
                self._config,
                unknown_relay=self._unknown_relay,
                can_rotate=self._can_rotate,
                has_messenger=self._has_own_messenger,
            )
        if await self._is_marked():
            detail = "a relay is up, or was and the credentials have not been replaced since"
            checks.append(Check("tunnel rotation", "warning", detail, "start or stop the service"))
        return checks

    async def _stop(self) -> None:
        await self._driver.run(keeping.stop(self._name))

    def _require_setup(self, method: str) -> None:
        if self._is_installed:
            raise StateError(f"call tunnel.{method} inside `Instar.open(setup=...)`")

    @property
    def _can_rotate(self) -> bool:
        return not self._name or self._rotate_app is not None

    @property
    def _relays(self) -> list[str]:
        return ["localtunnel", *(p.name for p in self._own_providers.values() if p.tier == 2)]

    @property
    def _unknown_relay(self) -> str | None:
        return next((r for r in self._settings.relay_providers if r not in self._relays), None)

    def _providers(self) -> list[Provider]:
        from instar_adapters.tunnels._cloudflared import NamedTunnel, QuickTunnel, is_named
        from instar_adapters.tunnels._localtunnel import Localtunnel

        settings = self._settings
        return [
            *([NamedTunnel(settings)] if is_named(settings) else []),
            QuickTunnel(settings),
            Localtunnel(settings.localtunnel_url, self._driver.clock),
            *self._own_providers.values(),
        ]

    def _user(self, user: str | int | None) -> str | None:
        return self._settings.owner_id if user is None else str(user)

    @property
    def _machine(self) -> Tunnel:
        return self._driver.host.machine(Tunnel, self._name)

    async def _send(self, event: Event[T]) -> T:
        return await self._driver.run(flow.send(Tunnel, self._name, event))

    async def _is_marked(self) -> bool:
        return await self._driver.run(keeping.is_marked(self._name))

    async def _pressed(self, press: Press) -> str:
        return await self.press(press.data, press.sender, press.message_id)

    async def _rotate(self, task: tasks.Rotate) -> None:
        if not self._can_rotate:
            raise ConfigError("your app's credentials must be replaced: pass `rotate` to `use_app`")
        if self._rotate_app:
            await self._rotate_app()
        await self._access.rotate()  # An app of the host's may have our routes in it.
        logger.warning("replaced the credentials after a relay; see `instar-proto token`")

    async def _ask(self, task: tasks.SendPrompt) -> str | None:
        logger.warning(
            "the tunnel is down (%s); to allow %s, run `instar-proto tunnel approve`",
            self._machine.reason,
            task.consent.provider,
        )
        self._driver.spawn(self._collect_presses, task.consent)
        return await self._messenger.ask(task.consent)

    async def _collect_presses(self, consent: PendingConsent) -> None:
        """Take the answers that other processes forward, while a request for consent is open."""

        async def collect() -> None:
            while self.pending_consent == consent:
                await self._driver.run(forwarding.collect(self._name))

        async with task_group() as group:
            group.start_soon(collect)
            await self._driver.run(
                flow.wait_until(Tunnel, self._name, lambda t, _: t.pending_consent != consent, None)
            )
            # The press that closed it may have yet to get its verdict.
            await self._driver.clock.sleep(keeping.SETTLE_SECONDS)
            group.cancel_scope.cancel()

    async def _tell_owner(self, task: tasks.TellOwner) -> None:
        if task.url:
            logger.warning("now public at %s", task.url)
        # In turn, so that the last PIN that the owner reads is the current one.
        async with self._driver.locks.hold("tunnel owner"):
            pin = None if self._name else (await self._access.credentials()).pin
            await self._messenger.tell_owner(task.text(pin))
