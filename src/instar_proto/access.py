"""Who may use the HTTP service: a bearer token, a PIN for the page, and the logins it gave.

The token and PIN are stored as they are, because the operator must be able to read them back.
Logins and retired tokens are stored as digests. Wrong PINs are counted for everyone together:
behind a tunnel or a proxy all clients share one address.

Six digits can be guessed, so a PIN's login only reads. To act takes a login by a one-time link,
which only someone who can open the store can make.
"""

import hmac
import re
import unicodedata
from hashlib import sha256
from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto.errors import ConfigError
from instar_proto.flow import Flow
from instar_proto.machine import ConfiguredMachine, Effect, Event, Journal, Reply, Setup, Task
from instar_proto.records import Records, Table
from instar_proto.runtime import AreaSpec
from instar_proto.times import DAY, HOUR

NAME = "service"
LOGIN_SECONDS = 7 * DAY
ACTING_LOGIN_SECONDS = 12 * HOUR
LINK_SECONDS = 600.0

_FORM_SECONDS = DAY
_MAX_LOGINS = 100
_MAX_SUBMISSIONS = 10_000
_MAX_RETIRED = 1000
_WRONG_PINS_WITHIN = {15 * 60.0: 5, DAY: 20}
_FORM_TOKEN = re.compile(r"([0-9]{1,12})\.([0-9a-f]{32})\.([0-9a-f]{64})")
_TOKEN = re.compile(r"[!-~]{1,1024}")


class Credentials(Struct, frozen=True):
    """The service's bearer token and the page's PIN."""

    token: str
    pin: str

    def __repr__(self) -> str:
        return "Credentials(...)"


class Login(Struct, frozen=True):
    """The result of trying to log in: a `key` if it worked, or `retry_after` if PINs are locked."""

    key: str | None = None
    retry_after: float | None = None


class Seed(Event[Credentials], frozen=True):
    """Make sure that there are credentials. A token given here is adopted unless it is retired."""

    token: str | None = None


class Rotate(Event[Credentials], frozen=True):
    """Replace the token and the PIN, and end every login."""


class LogIn(Event[Login], frozen=True):
    """Try a PIN, for a login that only reads."""

    pin: str


class LogOut(Event, frozen=True):
    """End a login."""

    key: str


class IssueLink(Event[str], frozen=True):
    """Make a one-time login link. Gives its key."""


class UseLink(Event[Login], frozen=True):
    """Spend a one-time link, for a login that may act."""

    key: str


class Serving(Event, frozen=True):
    """Note where `serve` was last started on this store, so that a login link can lead there."""

    url: str


class Submit(Event[bool], frozen=True):
    """Note a form's submission, or with `undo` take it back. False if it was noted before."""

    submission: str
    undo: bool = False


class Act(Task, frozen=True):
    """Do what a form asks."""


class OperatorAction(Struct, frozen=True):
    """What the operator did on the page, and the id of what they did it to."""

    action: str
    target: str = ""
    topic: str | None = None


ACTIONS = Journal("operator", OperatorAction, keep_entries=10_000, keep_days=90)


class _Head(Struct, omit_defaults=True):
    """The head of `Access`."""

    token: str = ""
    pin: str = ""
    seeded: bool = False
    wrong_pins_at: list[float] = []
    url: str = ""


class _Retired(Struct, frozen=True):
    """A token that has been replaced. It is `seeded` if it was given, and not generated."""

    seeded: bool = False
    at: float = 0


class Access(ConfiguredMachine):
    """The service's credentials, logins and one-time links."""

    kind = "access"

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._head = self.records.head(_Head)
        self._logins = self.records.table("login", float)
        self._acting = self.records.table("acting", float)
        self._links = self.records.table("link", float)
        self._submissions = self.records.table("submission", float)
        self._retired = self.records.table("retired", _Retired)

    @property
    def credentials(self) -> Credentials | None:
        head = self._head
        return Credentials(head.token, head.pin) if head.token else None

    @property
    def url(self) -> str:
        return self._head.url

    def accepts_token(self, token: str) -> bool:
        return _matches(token, self._head.token)

    def accepts_login(self, key: str, now: float) -> bool:
        return now < self._logins.get(_digest(key), 0) or self.may_act(key, now)

    def may_act(self, key: str, now: float) -> bool:
        return now < self._acting.get(_digest(key), 0)

    def form_token(self, login: str, nonce: str, now: float) -> str:
        """A token which shows that a form came from a page that this login was given."""
        until = f"{now + _FORM_SECONDS:.0f}"
        return f"{until}.{nonce}.{self._signature(login, until, nonce)}"

    def accepts_form(self, login: str, token: str, now: float) -> bool:
        if not (match := _FORM_TOKEN.fullmatch(token)):
            return False
        until, nonce, signature = match.groups()
        return now < int(until) and _matches(signature, self._signature(login, until, nonce))

    def _signature(self, *parts: str) -> str:
        message = _digest(" ".join(parts)).encode()
        return hmac.new(self._head.token.encode(), message, sha256).hexdigest()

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
                self._acting.pop(_digest(key), None)
                return []
            case IssueLink():
                return [Reply(self._new_key(self._links, LINK_SECONDS, now))]
            case UseLink(key):
                if now >= self._links.pop(_digest(key), 0):
                    return [Reply(Login())]
                return [Reply(Login(self._new_key(self._acting, ACTING_LOGIN_SECONDS, now)))]
            case Serving(url):
                self._head.url = url
                return []
            case Submit(submission, undo):
                name = _digest(submission)
                is_new = name not in self._submissions
                if undo:
                    self._submissions.pop(name, None)
                elif is_new:
                    _make_room(self._submissions, _MAX_SUBMISSIONS, now)
                    self._submissions[name] = now + _FORM_SECONDS + 1
                return [Reply(is_new)]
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
        for keys in (self._logins, self._acting, self._links):
            keys.clear()

    def _log_in(self, pin: str, now: float) -> Login:
        head = self._head
        # A clock that stepped back must not lengthen the lock.
        head.wrong_pins_at = sorted(min(at, now) for at in head.wrong_pins_at if now < at + DAY)
        waits = [
            head.wrong_pins_at[-most] + window - now
            for window, most in _WRONG_PINS_WITHIN.items()
            if len(head.wrong_pins_at) >= most
        ]
        if (wait := max(waits, default=0)) > 0:
            return Login(retry_after=wait)
        # A phone's keyboard may give full-width or Arabic digits.
        digits = "".join(str(unicodedata.digit(each, each)) for each in "".join(pin.split()))
        if not _matches(digits, head.pin):
            head.wrong_pins_at.append(now)
            return Login()
        return Login(self._new_key(self._logins, LOGIN_SECONDS, now))

    def _new_key(self, keys: Table[float], seconds: float, now: float) -> str:
        _make_room(keys, _MAX_LOGINS, now)
        key = self._new_id() + self._new_id()
        keys[_digest(key)] = now + seconds
        return key


def act_once(submission: str, action: OperatorAction) -> Flow[bool]:
    """Perform `Act` and record it, unless this submission came before. One that fails may recur."""

    def once() -> Flow[bool]:
        if not (yield from flow.send(Access, NAME, Submit(submission))):
            return False
        try:
            yield from flow.perform(Act())
        except Exception:
            yield from flow.send(Access, NAME, Submit(submission, undo=True))
            raise
        yield from flow.publish(ACTIONS.log(action, action.topic))
        return True

    # The second click of a double click waits, so that its page shows what the first one did.
    return flow.in_turn(f"form {_digest(submission)}", once())


def _make_room(expiries: Table[float], most: int, now: float) -> None:
    newest_first = sorted(expiries, key=expiries.__getitem__, reverse=True)
    for place, name in enumerate(newest_first, start=1):
        if place >= most or expiries[name] <= now:
            del expiries[name]


def _digest(secret: str) -> str:
    return sha256(secret.encode(errors="surrogatepass")).hexdigest()


def _matches(given: str, secret: str) -> bool:
    """Compare with a secret in constant time. Comparing digests hides its length too."""
    return bool(secret) and hmac.compare_digest(_digest(given), _digest(secret))


SPEC = AreaSpec[None](name="access", machines=(Access,), journals=(ACTIONS,))
