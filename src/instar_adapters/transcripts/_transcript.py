"""What every format is read into, and the pieces that the readers share."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import chain
from typing import Any, Generic, TypeVar

from dateutil import parser as dates
from msgspec import Struct, field

from instar_adapters.transcripts._json import fields, is_set, string, word
from instar_proto.errors import UsageError
from instar_proto.injected import typed_parts
from instar_proto.message import Author, Message, checked_message
from instar_proto.text import comparable, one_line, well_formed
from instar_proto.times import check_time

# Transcripts and speakers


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
        """The author of a message by one of these names.

        `default` is the format's own idea. Once the agent is named, other bots are `system`.
        """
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


# Content and branches in JSON formats


_TEXT_PARTS = ("", "text", "input_text", "output_text", "audio_transcription", "refusal")
_THINKING = re.compile(r"\A\s*+<(think|thinking)>")


def spoken_text(author: Author, content: object, skip: Callable[[str], None]) -> str:
    """Images, tool calls, thinking and a client's own additions are not what anybody said."""
    texts = list(_texts(content, skip))
    if author == "user":
        said = typed_parts(texts)
        for _ in range(sum(map(str.__ne__, said, map(str.strip, texts)))):
            skip("injected text")
    else:
        said = tuple(without_elements(text, _THINKING) for text in texts)
    return "\n".join(filter(str.strip, said)).strip()


def _texts(content: object, skip: Callable[[str], None]) -> Iterator[str]:
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            members = fields(part)
            kind = word(members.get("type") or members.get("content_type"))
            part = members.get("refusal" if kind == "refusal" else "text")
            if isinstance(part, dict):  # OpenAI's Assistants API
                part = part.get("value")
            if is_set(members.get("thought")):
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


def rewound(rows: Iterable[tuple[str, str, bool]]) -> set[str]:
    """The ids of a session's rows that its user went back on.

    A row is its id, its parent's and whether it is a typed prompt. A prompt replaces only those
    that follow the same turn: parallel tools and hooks fork a session too, and its chain may have
    gaps.
    """
    turn_of: dict[str, str] = {}
    before: dict[str, str] = {}
    for key, parent, is_prompt in rows:
        if key and key not in turn_of:
            turn = turn_of.get(parent, parent)
            turn_of[key] = key if is_prompt or not turn else turn
            if is_prompt and turn:
                before[key] = turn
    chosen: dict[str, str] = {}
    for prompt in reversed(before):
        while prompt in before and before[prompt] not in chosen:
            chosen[before[prompt]], prompt = prompt, before[prompt]
    left: set[str] = set()
    for prompt, turn in before.items():
        if turn in left or chosen[turn] != prompt:
            left.add(prompt)
    return {key for key, turn in turn_of.items() if turn in left}


def current_branch(
    nodes: Mapping[str, Any], leaf: object, parent_key: str, skip: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """The `fields` of each node from the root to `leaf`, or to the last leaf if that is unknown."""

    def parent(key: str) -> str:
        return string(fields(nodes[key]).get(parent_key))

    key = string(leaf)
    if key not in nodes:
        parents = set(map(parent, nodes))
        key = next((key for key in reversed(list(nodes)) if key not in parents), "")
    path: dict[str, None] = {}
    while key in nodes and key not in path:
        path[key] = None
        key = parent(key)
    for _ in range(len(nodes) - len(path)):
        skip("abandoned branch")
    return (fields(nodes[key]) for key in reversed(path))


# Formats and their readers


Source = TypeVar("Source")

_MOST_KINDS = 40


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
    """A format of transcripts.

    `recognises` is tried on the `fields` of a JSON file's first records, or on a text's head.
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
        """A program's odd number, such as -1 for "unknown", must not refuse a whole export."""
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


# Lines and code fences
#
# A text is kept as UTF-8: as a string, one emoji would make all of it four bytes a letter.


_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_FENCE = re.compile(r"`{3,}+|^ {0,3}~{3,}+")


def lines(text: bytes) -> Iterator[str]:
    """A text's lines, without colour codes. `text` is UTF-8, but its last letter may be cut."""
    for found in _LINE.finditer(text):
        yield _COLOUR.sub("", found[1].decode(errors="ignore")).lstrip("\ufeff")


def fenced_lines(text: bytes) -> Iterator[tuple[str, bool]]:
    """Each line, and whether a closed fence holds it: a pasted log's `User:` is no turn."""
    spans = _fences(text) if b"```" in text or b"~~~" in text else iter(())
    span = next(spans, None)
    for number, line in enumerate(lines(text)):
        if span and number > span[1]:
            span = next(spans, None)
        yield line, span is not None and number > span[0]


def quoted_labels(
    text: bytes, is_label: Callable[[str], object], *, after: str = "", stop: str = "\n"
) -> set[int]:
    """The numbers of the lines that look like a turn's label, but that a code fence holds.

    An answer that was stopped leaves its fence open, and then no later turn has a closing mark
    left over. A true label follows the line `after`, and `stop` opens a line of a stopped turn.
    """
    quoted: set[int] = set()
    if b"```" not in text and b"~~~" not in text:
        return quoted
    inside: list[int] | None = None
    marks, last, previous, is_stopped = 0, "", "", False
    for number, line in enumerate(chain(lines(text), [None])):
        if line is not None and not is_label(line):
            is_stopped |= line.startswith(stop)
            if (line.count("```") % 2 or line.startswith("~~~")) and not line.startswith("> "):
                marks, last = marks + 1, line
        elif line and marks % 2 and after and previous != after:
            quoted.add(number)
        else:
            if is_stopped:
                inside = None
            elif marks % 2 and inside and not last.strip("`~ \t"):
                quoted.update(inside)
                inside = None
            elif marks % 2:
                inside = []
            if inside is not None:
                inside.append(number)
            marks, is_stopped = 0, False
        previous = (line or "").strip() or previous
    return quoted


def _fences(text: bytes) -> Iterator[tuple[int, int]]:
    opener, opened_at = "", 0
    for number, line in enumerate(lines(text)):
        marks = _FENCE.findall(line)
        if len(marks) % 2 == 0:
            continue
        mark = marks[-1].strip()
        if not opener:
            if len(line.rpartition(mark)[2].split()) <= 1:  # Else it is mentioned in a sentence.
                opener, opened_at = mark, number
        elif mark.startswith(opener) and line.rstrip().endswith(mark):
            yield opened_at, number
            opener = ""
