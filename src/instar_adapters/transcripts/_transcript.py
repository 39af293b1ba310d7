"""What every format is read into, and the pieces that the formats share."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import blake2b

from dateutil import parser as dates
from msgspec import Struct

from instar_proto.errors import UsageError
from instar_proto.message import Author, Message
from instar_proto.text import comparable, one_line
from instar_proto.times import check_time

ROLES: dict[str, Author] = {
    **dict.fromkeys(("user", "human", "you", "me", "customer"), "user"),
    **dict.fromkeys(("assistant", "agent", "ai", "bot", "model", "chatbot", "gpt"), "agent"),
    **dict.fromkeys(("chatgpt", "claude", "gemini", "bard", "bing", "copilot", "grok"), "agent"),
    **dict.fromkeys(("deepseek", "perplexity", "mistral", "llama", "qwen", "kimi"), "agent"),
    **dict.fromkeys(("codex", "cursor", "claude code", "github copilot", "meta ai"), "agent"),
    **dict.fromkeys(("system", "developer", "tool", "function"), "system"),
}

_LATEST_IN_SECONDS = 1e11


class Transcript(Struct, frozen=True):
    """One conversation, oldest message first. `title` is its name for people, in any script."""

    topic: str
    messages: list[Message]
    title: str | None = None


class Speakers:
    """Tells the agent, by any of the names that the user gave for it, from everyone else."""

    def __init__(self, agent_names: Collection[str]) -> None:
        self.agent_names = agent_names
        self._wanted = {comparable(name.removeprefix("@")) for name in agent_names}
        self._met: dict[str, None] = {}
        self._has_met_agent = False

    def author(self, names: Collection[object], default: Author) -> Author:
        """`default` is the format's own idea. Once the agent is named, other bots are `system`."""
        known = [name for name in names if isinstance(name, str) and name]
        if not self._wanted:
            return default
        self._met.update(dict.fromkeys(known[:1]))
        if any(comparable(name) in self._wanted for name in known):
            self._has_met_agent = True
            return "agent"
        return "system" if default == "agent" else default

    def require_agent(self) -> None:
        if self._wanted and self._met and not self._has_met_agent:
            met = ", ".join(one_line(name, 40) for name in list(self._met)[:20])
            raise UsageError(f"nobody is called {' or '.join(self.agent_names)}; there are: {met}")


@contextmanager
def place(where: str) -> Iterator[None]:
    """Say where in the input an error is."""
    try:
        yield
    except UsageError as error:
        raise type(error)(f"{where}: {error}") from None


def topic_from(name: str) -> str:
    """A topic id for a file's or channel's name. Names in other scripts stay distinct."""
    plain = re.sub(r"[^A-Za-z0-9_.:@-]+", "-", name).strip("-")[:150]
    if plain and name.isascii():
        return plain
    digest = blake2b(name.encode(errors="replace"), digest_size=4).hexdigest()
    return f"{plain or 'chat'}-{digest}"


def read_time(value: object) -> float | None:
    """Unix seconds or milliseconds, or a date in any unambiguous spelling. No zone means UTC."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, str):
        value = float(value) if re.fullmatch(r"\s*\d{9,13}(\.\d+)?\s*", value) else _date(value)
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise UsageError("its time is neither a date nor a number")
    return check_time(value / 1000 if _LATEST_IN_SECONDS < value < 1e14 else value, "its time")


def _date(text: str) -> float:
    text = text.strip()[:100]
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _spelled_date(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _spelled_date(text: str) -> datetime:
    may_swap = re.match(r"\d{4}", text) is None
    try:
        # Two readings differ if day and month could swap, or if a part came from the default.
        moment = dates.parse(text, default=datetime(2000, 1, 1))
        other = dates.parse(text, default=datetime(2004, 3, 3), dayfirst=may_swap)
    except (ValueError, OverflowError):
        raise UsageError(f"{text!r} is no date; write it like 2026-03-01T09:00:00Z") from None
    if moment != other:
        raise UsageError(f"the date {text!r} is ambiguous; write it like 2026-03-01T09:00:00Z")
    return moment
