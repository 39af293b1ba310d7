"""`instar.access`: the HTTP service's bearer token, and the ways into its page."""

import os
import re
from collections.abc import Callable
from typing import TypeVar

from instar_adapters._area import Area, Check
from instar_proto import access, flow
from instar_proto.access import Access, Credentials, Login
from instar_proto.errors import UsageError
from instar_proto.machine import Event

T = TypeVar("T")

_STRONG_TOKEN_CHARACTERS = 16
_BASE_URL = re.compile(r"https?://[^\s/?#]+[^\s?#]*")


class AccessArea(Area):
    """The service's token and PIN. Nothing is stored until they are first needed."""

    @property
    def is_required(self) -> bool:
        return self._config.server.auth

    async def credentials(self) -> Credentials:
        """The current token and PIN, whichever process set them."""
        current = await self._read(lambda machine, _: machine.credentials)
        assert current is not None
        return current

    async def rotate(self) -> Credentials:
        """Replace both, in every process, and end every login. The old token never works again."""
        return await self._send(access.Rotate())

    async def accepts_token(self, token: str) -> bool:
        return await self._read(lambda machine, _: machine.accepts_token(token))

    async def accepts_login(self, key: str) -> bool:
        """Whether a key from `log_in` is still good."""
        return await self._read(lambda machine, now: machine.accepts_login(key, now))

    async def log_in(self, pin: str) -> Login:
        """Try a PIN. The result has a key for the page, or says how long a lockout lasts."""
        return await self._send(access.LogIn(pin))

    async def login_link(self, url: str) -> str:
        """Make a link that logs in to the page with the right to act.

        Args:
            url: Where the browser reaches the service, with any prefix that it is mounted under.

        Returns:
            The link. It works once, within 10 minutes, and its login lasts 12 hours.

        Raises:
            UsageError: `url` is not an http or https address.
        """
        if not (isinstance(url, str) and _BASE_URL.fullmatch(url)):
            raise UsageError("url must be the service's address, such as http://127.0.0.1:4040")
        base = url.rstrip("/").removesuffix("/dashboard")
        return f"{base}/login?key={await self._send(access.IssueLink())}"

    async def log_out(self, key: str) -> None:
        """End the login that has this key."""
        await self._send(access.LogOut(key))

    def _install(self) -> None:
        self._seed = os.environ.get("INSTAR_TOKEN", "").strip() or None
        self._is_seeded = False

    async def _checks(self) -> list[Check]:
        if not self.is_required:
            fix = "remove `auth = false` from [server], unless your own app guards the routes"
            return [Check("server auth", "warning", "off: any caller can read and write", fix)]
        if self._seed and len(self._seed) < _STRONG_TOKEN_CHARACTERS:
            fix = "run `instar-proto token --rotate`, or set a longer one"
            return [Check("server auth", "warning", "INSTAR_TOKEN is short enough to guess", fix)]
        return [Check("server auth", "ok", "on")]

    async def _read(self, view: Callable[[Access, float], T]) -> T:
        await self._seed_once()
        return await self._driver.run(flow.read(Access, access.NAME, view))

    async def _send(self, event: Event[T]) -> T:
        await self._seed_once()
        return await self._driver.run(flow.send(Access, access.NAME, event))

    async def _seed_once(self) -> None:
        if not self._is_seeded:
            await self._driver.run(flow.send(Access, access.NAME, access.Seed(self._seed)))
            self._is_seeded = True
