"""People's names, which Slack's events leave out."""

import re
from collections.abc import Callable
from contextlib import suppress

import anyio
import msgspec
from msgspec import Struct, field

from instar_adapters.chat._http import Api, mended
from instar_adapters.chat._platform import ChatError
from instar_proto.text import one_line
from instar_proto.times import HOUR

_LOOKUP_SECONDS = 1.0
"""For all of one event's people, out of the three seconds that Slack gives us."""
_RETRY_SECONDS = 300.0
_MOST_FOR_AN_EVENT = 6
_MOST_KEPT = 10_000
_NAME_CHARACTERS = 40


class _Profile(Struct, frozen=True):
    display_name: str | None = None
    real_name: str | None = None


class _User(Struct, frozen=True):
    name: str | None = None
    real_name: str | None = None
    profile: _Profile = field(default_factory=_Profile)


class _UserInfo(Struct, frozen=True):
    user: _User


class Names:
    """A cache of `users.info`. A lookup that fails or is slow only leaves a person their id."""

    def __init__(self, api: Api, now: Callable[[], float]) -> None:
        self._api, self._now = api, now
        self._known: dict[str, tuple[str | None, float]] = {}
        """Each name, and when to ask again. The one asked about last comes last."""
        self._line = anyio.Lock()

    def of(self, user: str | None) -> str | None:
        return self._known.get(user or "", (None, 0))[0]

    def mention(self, user: str) -> str | None:
        """As one word, so that a name adds no request to the message of whoever mentions it."""
        return "_".join(re.findall(r"\w+", self.of(user) or "")) or None

    async def look_up(self, users: list[str]) -> None:
        """Events take turns, so that none overtakes one that waits for a name."""
        with anyio.move_on_after(_LOOKUP_SECONDS):
            async with self._line:
                for user in list(dict.fromkeys(users))[:_MOST_FOR_AN_EVENT]:
                    is_due = self._known.get(user, (None, 0))[1] <= self._now()
                    if is_due and re.fullmatch("[A-Z0-9]{1,40}", user):
                        await self._ask(user)

    async def _ask(self, user: str) -> None:
        self._known[user] = (self._known.pop(user, (None, 0))[0], self._now() + _RETRY_SECONDS)
        if len(self._known) > _MOST_KEPT:
            del self._known[next(iter(self._known))]
        with suppress(ChatError, ValueError, RecursionError):
            # This method takes its argument from the query, and not from a JSON body.
            response = await self._api.post(f"users.info?user={user}", {"user": user})
            found = msgspec.json.decode(mended(response.content), type=_UserInfo).user
            profile = found.profile
            name = profile.display_name or profile.real_name or found.real_name or found.name
            self._known[user] = (one_line(name or "", _NAME_CHARACTERS) or None, self._now() + HOUR)
