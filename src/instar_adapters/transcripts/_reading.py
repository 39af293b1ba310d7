"""What the readers of all formats share.

A `Format` recognises a file and reads it. Its reader gathers each conversation in a `Chat`, and
tells the `Reading` of all that it leaves out.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, Generic, TypeVar

from dateutil import parser as dates
from msgspec import Struct, field

from instar_adapters.transcripts._export import Transcript
from instar_adapters.transcripts._json import Record, Skip, ignore, word
from instar_proto.errors import UsageError
from instar_proto.injected import typed_parts
from instar_proto.message import Author, Message, checked_message
from instar_proto.text import comparable, one_line, well_formed
from instar_proto.times import check_time

Source = TypeVar("Source")

ROLES: dict[str, Author] = {
    **dict.fromkeys(("user", "human", "you", "me", "customer"), "user"),
    **dict.fromkeys(("assistant", "agent", "ai", "bot", "model", "chatbot", "gpt"), "agent"),
    **dict.fromkeys(("chatgpt", "claude", "gemini", "bard", "bing", "copilot", "grok"), "agent"),
    **dict.fromkeys(("deepseek", "perplexity", "mistral", "llama", "qwen", "kimi"), "agent"),
    **dict.fromkeys(("codex", "cursor", "claude code", "github copilot", "meta ai"), "agent"),
    **dict.fromkeys(("system", "developer", "tool", "function"), "system"),
}

_MOST_KINDS = 40
_LATEST_IN_SECONDS = 1e11
_UNIX_TIME = re.compile(r"\s*\d{9,13}(\.\d+)?\s*")
_TEXT_PARTS = ("", "text", "input_text", "output_text", "audio_transcription", "refusal")
_THINKING = re.compile(r"\A\s*+<(think|thinking)>")


class Speakers:
    """Tells the agent, by any of the names that the user gave for it, from everyone else."""

    def __init__(self, agent_names: Collection[str]) -> None:
        self.agent_names = agent_names
        self._wanted = {comparable(name.removeprefix("@")) for name in agent_names}
        self._met: dict[str, None] = {}
        self._has_met_agent = False

    def author(self, names: Collection[object], default: Author) -> Author:
        """The author of a message by one of these names.

        `default` is the format's own idea. Once the agent is named, other bots are `system`.
        """
        if not self._wanted:
            return default
        known = [name for name in names if isinstance(name, str) and name]
        self._met.update(dict.fromkeys(known[:1]))
        if any(comparable(name) in self._wanted for name in known):
            self._has_met_agent = True
            return "agent"
        return "system" if default == "agent" else default

    def require_agent(self) -> None:
        """Raise if speakers have names, and none has a name that was given for the agent."""
        if self._wanted and self._met and not self._has_met_agent:
            met = ", ".join(one_line(name, 40) for name in list(self._met)[:20])
            raise UsageError(f"nobody is called {' or '.join(self.agent_names)}; there are: {met}")


class Reading(Struct):
    """The reading of one file. `name` is the file's, without its ending."""

    name: str
    speakers: Speakers
    day_first: bool | None = None
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = []

    @property
    def title(self) -> str | None:
        """The file's name, if a topic id cannot hold it."""
        return None if topic_from(self.name) == self.name else self.name

    def skip(self, kind: str) -> None:
        """Count something that was left out. `kind` is never a message's text."""
        if kind not in self.skipped:
            kind = well_formed(one_line(kind[:40])) or "unknown record"
            if kind not in self.skipped and len(self.skipped) >= _MOST_KINDS:
                kind = "other"
        self.skipped[kind] += 1


class Format(Struct, Generic[Source], frozen=True):
    """A format of transcripts, whose `Source` is a JSON `Document` or a text's bytes.

    `recognises` is tried on each of a document's first records, or on a text's head.
    """

    name: str
    recognises: Callable[[Any], bool]
    read: Callable[[Source, Reading], Iterable[Transcript]]


class Chat:
    """Gathers one conversation, under ids that a longer export of it gives again."""

    def __init__(self, reading: Reading) -> None:
        self.messages: list[Message] = []
        self._reading = reading
        self._repeats: dict[str, int] = {}
        """How often each message has come, by the id of its first copy."""

    def say(
        self, author: Author | None, content: object, time: object = None, sender: object = None
    ) -> None:
        """Add what was spoken in `content`, which is a string or parts. It may be nothing."""
        if author is None or author == "system":
            self._reading.skip("system or tool message" if author else "unknown role")
            return
        if not content:
            self._reading.skip("no text")
        with place(f"message {len(self.messages) + 1}"):
            if text := spoken_text(author, content, self._reading.skip):
                at = self._time(time)
                # The time tells one session's "yes" from another's, when both go to one topic.
                self.add(author, text, at, sender, mark="" if at is None else f"{at:.0f}")

    def add(
        self, author: Author, text: str, at: float | None, sender: object = None, mark: str = ""
    ) -> None:
        """Add `text` as it is. Its id comes from its author, its words and `mark`."""
        words = " ".join([author + mark, *text.split()])
        digest = blake2b(words.encode(errors="replace"), digest_size=10).hexdigest()
        first_id = f"{digest}-1"
        count = self._repeats[first_id] = self._repeats.get(first_id, 0) + 1
        if at is None and self.messages:
            at = self.messages[-1].at
        name = one_line(sender, 100) if isinstance(sender, str) and sender.isprintable() else ""
        message_id = first_id if count == 1 else f"{digest}-{count}"
        self.messages.append(checked_message(message_id, author, text.strip(), name or None, at))

    def _time(self, written: object) -> float | None:
        """The time, or None for an odd number: -1 for "unknown" must not refuse a whole export."""
        try:
            return read_time(written)
        except UsageError:
            if isinstance(written, str):
                raise
            self._reading.skip("unreadable time")
            return None

    def transcript(self, name: str | None = None, title: object = None) -> Transcript:
        """The finished transcript. With no `name`, it is the whole file and is named after it."""
        fallback = self._reading.title if name is None else None
        title = title if isinstance(title, str) and title.strip() else fallback
        return Transcript(topic_from(name or self._reading.name), self.messages, title)


class place:
    """Says where in the input a `UsageError` is. A class is quicker than a generator here."""

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, UsageError):
            raise type(error)(f"{self._where}: {error}") from None


def topic_from(name: str) -> str:
    """A topic id for a file's or channel's name. Names in other scripts stay distinct."""
    plain = re.sub(r"[^A-Za-z0-9_.:@-]+", "-", name).strip("-")[:150]
    if plain and name.isascii():
        return plain
    digest = blake2b(name.encode(errors="replace"), digest_size=4).hexdigest()
    return f"{plain or 'chat'}-{digest}"


def spoken_text(author: Author, content: object, skip: Skip = ignore) -> str:
    """What was said in `content`, without images, tool calls, thinking or a client's additions."""
    texts = list(_texts(content, skip))
    if author == "user":
        said = typed_parts(texts)
        for _ in range(sum(map(str.__ne__, said, map(str.strip, texts)))):
            skip("injected text")
    else:
        said = tuple(without_elements(text, _THINKING) for text in texts)
    return "\n".join(filter(str.strip, said)).strip()


def _texts(content: object, skip: Skip) -> Iterator[str]:
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            members = Record(part)
            kind = word(members.get("type") or members.get("content_type"))
            part = members.get("refusal" if kind == "refusal" else "text")
            if isinstance(part, dict):  # OpenAI's Assistants API
                part = part.get("value")
            if members.flag("thought"):
                kind = "thinking"
            if kind not in _TEXT_PARTS or part is None:
                skip(kind or "tool call or attachment")
                continue
        if isinstance(part, str):
            yield part
        elif part is not None:
            raise UsageError('"content" must be a string or a list of parts')


def without_elements(text: str, opening: re.Pattern[str]) -> str:
    """Drop each element that `opening` finds; its group is the tag. Unclosed, it takes the rest."""
    kept, position = [], 0
    while found := opening.search(text, position):
        kept.append(text[position : found.start()])
        closing = f"</{found[1]}>"
        end = text.find(closing, found.end())
        position = len(text) if end < 0 else end + len(closing)
    return "".join([*kept, text[position:]])


def read_time(value: object) -> float | None:
    """Unix seconds or milliseconds, or a date in any unambiguous spelling. No zone means UTC."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, str):
        value = float(value) if _UNIX_TIME.fullmatch(value) else _date(value)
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
