"""Who may use the HTTP service: a bearer token, a PIN for the page, and the logins it gave.

The token and PIN are stored as they are, because the operator must be able to read them back.
Logins and retired tokens are stored as digests. Wrong PINs are counted for everyone together:
behind a tunnel or a proxy all clients share one address.
"""

import re
from hashlib import sha256
from hmac import compare_digest
from typing import Any, Self

from msgspec import Struct

from instar_proto.errors import ConfigError
from instar_proto.machine import Effect, Event, IdSource, Machine, Reply, Setup
from instar_proto.records import Records
from instar_proto.runtime import AreaSpec
from instar_proto.times import DAY

LOGIN_SECONDS = 7 * DAY

_MAX_LOGINS = 100
_MAX_RETIRED = 1000
_WRONG_PINS_WITHIN = {15 * 60.0: 5, DAY: 20}
_TOKEN = re.compile(r"[!-~]{1,1024}")


class Credentials(Struct, frozen=True):
    token: str
    pin: str

    def __repr__(self) -> str:
        return "Credentials(...)"


class Login(Struct, frozen=True):
    """`key` is set if the PIN was right, and `retry_after` if it was not even looked at."""

    key: str | None = None
    retry_after: float | None = None


class Seed(Event[Credentials], frozen=True):
    """Make sure that there are credentials. A token given here is adopted unless it is retired."""

    token: str | None = None


class Rotate(Event[Credentials], frozen=True):
    """Replace the token and the PIN, and end every login."""


class LogIn(Event[Login], frozen=True):
    pin: str


class LogOut(Event, frozen=True):
    key: str


class _Head(Struct, omit_defaults=True):
    token: str = ""
    pin: str = ""
    seeded: bool = False
    wrong_pins_at: list[float] = []


class _Retired(Struct, frozen=True):
    seeded: bool = False
    at: float = 0


class Access(Machine):
    kind = "access"

    def __init__(self, name: str, new_id: IdSource, records: Records | None = None) -> None:
        super().__init__(name, records)
        self._new_id = new_id
        self._head = self.records.head(_Head)
        self._logins = self.records.table("login", float)
        self._retired = self.records.table("retired", _Retired)

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls(name, setup.new_id, records)

    @property
    def credentials(self) -> Credentials | None:
        head = self._head
        return Credentials(head.token, head.pin) if head.token else None

    def accepts_token(self, token: str) -> bool:
        return _matches(token, self._head.token)

    def accepts_login(self, key: str, now: float) -> bool:
        return now < self._logins.get(_digest(key), 0)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Seed(token):
                if token is not None and not _TOKEN.fullmatch(token):
                    raise ConfigError(
                        "INSTAR_TOKEN must be 1 to 1,024 ASCII characters, with no space"
                    )
                if self._adopts(token):
                    self._replace(token, now)
                elif not self._head.token:
                    self._replace(None, now)
                return [Reply(self.credentials)]
            case Rotate():
                self._replace(None, now)
                return [Reply(self.credentials)]
            case LogIn(pin):
                return [Reply(self._log_in(pin, now))]
            case LogOut(key):
                self._logins.pop(_digest(key), None)
                return []
            case _:
                return self.other(event)

    def _adopts(self, token: str | None) -> bool:
        return not (token is None or self.accepts_token(token) or _digest(token) in self._retired)

    def _replace(self, seed: str | None, now: float) -> None:
        head, retired = self._head, self._retired
        if head.token:
            retired[_digest(head.token)] = _Retired(head.seeded, now)
        if len(retired) > _MAX_RETIRED:
            # A generated token goes first: a seeded one may still be in someone's environment.
            del retired[min(retired, key=lambda name: (retired[name].seeded, retired[name].at))]
        head.token, head.seeded = seed or self._new_id() + self._new_id(), seed is not None
        head.pin = f"{int(self._new_id(), 16) % 10**6:06}"
        head.wrong_pins_at = []
        self._logins.clear()

    def _log_in(self, pin: str, now: float) -> Login:
        head, logins = self._head, self._logins
        # A clock that stepped back must not lengthen the lock.
        head.wrong_pins_at = sorted(min(at, now) for at in head.wrong_pins_at if now < at + DAY)
        waits = [
            head.wrong_pins_at[-most] + window - now
            for window, most in _WRONG_PINS_WITHIN.items()
            if len(head.wrong_pins_at) >= most
        ]
        if (wait := max(waits, default=0)) > 0:
            return Login(retry_after=wait)
        if not _matches("".join(pin.split()), head.pin):
            head.wrong_pins_at.append(now)
            return Login()
        newest_first = sorted(logins, key=logins.__getitem__, reverse=True)
        for place, name in enumerate(newest_first, start=1):
            if place >= _MAX_LOGINS or logins[name] <= now:
                del logins[name]
        key = self._new_id() + self._new_id()
        logins[_digest(key)] = now + LOGIN_SECONDS
        return Login(key)


def _digest(secret: str) -> str:
    return sha256(secret.encode(errors="surrogatepass")).hexdigest()


def _matches(given: str, secret: str) -> bool:
    """In constant time. Comparing digests hides the secret's length too."""
    return bool(secret) and compare_digest(_digest(given), _digest(secret))


SPEC = AreaSpec[None](name="access", machines=(Access,))
