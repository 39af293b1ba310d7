"""Lists of messages that each name a role, as model APIs, frameworks and data sets have them.

One reader serves them all, as programs mix their spellings. Each is recognised for its name.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from instar_adapters.transcripts._export import Transcript
from instar_adapters.transcripts._json import Document, Record, string, word
from instar_adapters.transcripts._reading import (
    ROLES,
    Chat,
    Format,
    Reading,
    place,
    read_time,
    spoken_text,
    topic_from,
)
from instar_proto.errors import UsageError
from instar_proto.injected import staged

_LIST_KEYS = ("messages", "conversations", "conversation", "contents", "history", "items", "data")
_CONTENT_KEYS = ("content", "parts", "value")
_TIME_KEYS = (
    *("timestamp", "created_at", "createdat", "create_time"),
    *("created", "time", "date", "ts"),
)
_NO_SPEECH = (
    *("toolresult", "tool_result", "tool_call", "tool_response", "function_call"),
    *("function_response", "observation", "ipython", "session_meta"),
)
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function")
_RESPONSES_TYPES = ("message", "reasoning", "function_call", "item_reference", "web_search_call")


def _read(document: Document, reading: Reading) -> Iterator[Transcript]:
    odd = _OddRecords()
    top_level = _MessageList(reading, odd)  # For the records that are themselves messages.
    held: list[Transcript] = []  # For those that hold a list of them.
    for where, value in document.values("message"):
        record = Record(value)
        if (entries := _messages_in(record)) is None:
            top_level.add(where, value)
            continue
        listed, number = _MessageList(reading, odd), len(held) + 1
        prefix = f"conversation {number}, " if held else ""
        for count, entry in enumerate(_oldest_first(record, entries), 1):
            listed.add(f"{prefix}message {count}", entry)
        name = f"{reading.name[:100]}-{record.string('id')[:40] or number}"
        held.append(listed.finish(name, record.get("title")))
    loose = top_level.finish()
    odd.report([loose, *held], reading)
    if loose.messages or not held:
        yield loose
    if len(held) == 1:  # A file's only conversation is named after the file.
        held = [
            Transcript(topic_from(reading.name), held[0].messages, held[0].title or reading.title)
        ]
    yield from held


class _OddRecords:
    """Where a file first has an unknown role, and a record that is no message."""

    role: str | None = None
    shape: str | None = None

    def report(self, chats: list[Transcript], reading: Reading) -> None:
        """Warn that they were skipped, or raise if they may be the missing side of the chat."""
        authors = {message.author for chat in chats for message in chat.messages}
        if self.role and "agent" not in authors:
            raise UsageError(f"{self.role}; if that is the agent, say so with --agent")
        if self.shape and len(authors) < 2:
            raise UsageError(self.shape)
        if self.role:
            reading.warnings.append(f"{self.role} was skipped")
        if self.shape:
            reading.warnings.append(f"skipped {self.shape}")


class _MessageList:
    """Gathers one list of messages."""

    def __init__(self, reading: Reading, odd: _OddRecords) -> None:
        self.chat = Chat(reading)
        self._reading = reading
        self._odd = odd
        self._logged: list[tuple[str, str]] = []
        """Who seems to speak in each record, and its start before any mark is taken out."""
        self._places: list[int] = []
        """For each of the chat's messages, its place in that log."""

    def finish(self, name: str | None = None, title: object = None) -> Transcript:
        """The transcript, without the exchanges that the client made up."""
        made_up, messages = staged(self._logged), self.chat.messages
        self.chat.messages = []
        for message, index in zip(messages, self._places, strict=True):
            if index in made_up:
                self._reading.skip("injected text")
            else:
                self.chat.messages.append(message)
        return self.chat.transcript(name, title)

    def add(self, where: str, entry: object) -> None:
        if not isinstance(entry, dict):
            self._skip_odd(where, 'expected an object with "role" and "content"')
            return
        with place(where):
            self._add(where, _unwrapped(Record(entry)))

    def _skip_odd(self, where: str, cause: str) -> None:
        self._odd.shape = self._odd.shape or f"{where}: {cause}"
        self._reading.skip("unknown record")

    def _add(self, where: str, message: Record) -> None:
        role, name, skip = _role(message), message.get("name"), self._reading.skip
        content_key = next((key for key in _CONTENT_KEYS if key in message), None)
        if not role:
            if content_key and "type" not in message:
                self._skip_odd(
                    where, 'expected a "role" and "content", or a list of such "messages"'
                )
            else:
                skip(message.word("type"))
            return
        known = "system" if word(role) in _NO_SPEECH else ROLES.get(word(role))
        author = self._reading.speakers.author([name, role], known or "system")
        if known is None and author != "agent":
            self._odd.role = self._odd.role or f"{where}: unknown role {role!r:.40}"
            skip(f"role {role}")
        elif author == "system" or word(role) in _NO_SPEECH:
            skip("system or tool message")
        elif author == "user" and content_key is None:
            self._skip_odd(where, 'it has no "content"')
        elif author == "user" and message.record("additional_kwargs").flag("lc_source"):
            skip("injected text")
        else:
            text = spoken_text(author, content := message.get(content_key or "content"), skip)
            self._logged.append((author, (text or string(content))[:300]))
            if text:
                at = read_time(next((message[key] for key in _TIME_KEYS if key in message), None))
                self.chat.add(author, text, at, name)
                self._places.append(len(self._logged) - 1)


def _messages_in(record: Record) -> Iterable[Any] | None:
    """The messages that a record holds, or None if it is no conversation."""
    if "role" in record and "content" in record:
        return None
    for key in _LIST_KEYS:
        if record.has_list(key):
            return record.elements(key)
    if "type" in record or not (record.has_list("input") or record.has_list("output")):
        return None
    prompt = record.get("input")
    asked = (
        [{"role": "user", "content": prompt}]
        if isinstance(prompt, str)
        else record.elements("input")
    )
    return chain(asked, record.elements("output"))


def _oldest_first(record: Record, entries: Iterable[Any]) -> Iterable[Any]:
    """The entries in order: OpenAI lists a `data` page newest first, unless it is asked not to."""
    if not record.has_list("data"):
        return entries
    listed = list(entries)
    spoken = [m for m in listed if Record(m).word("role") in ("user", "assistant")]
    if not spoken:
        return listed
    first, last = Record(spoken[0]), Record(spoken[-1])
    start, end = read_time(first.get("created_at")), read_time(last.get("created_at"))
    if start and end and start != end:
        return listed if start < end else reversed(listed)
    is_page = "object" in record or "has_more" in record or "type" in first
    runs_forward = (word(first["role"]), word(last["role"])) == ("user", "assistant")
    return reversed(listed) if is_page and not runs_forward else listed


def _unwrapped(entry: Record) -> Record:
    """A message without the envelope that a log or LangChain gave it."""
    if "role" in entry:
        return entry
    if "lc" in entry and isinstance(path := entry.get("id"), list) and path:
        kind = word(path[-1]).removesuffix("chunk").removesuffix("message")
        entry = Record(entry | {"type": kind})
    for envelope in ("message", "data", "kwargs"):
        if inner := entry.record(envelope):
            return Record(entry | inner)
    return entry


def _role(message: Record) -> str:
    if role := message.string("role"):
        return role
    if "value" in message:
        return message.string("from")
    kind = message.word("type").removesuffix("messagechunk")
    if kind in (*_LANGCHAIN_TYPES, "user", "assistant") and "content" in message:
        return kind
    return "user" if "parts" in message and not kind else ""  # Gemini's default


def _dialect(name: str, test: Callable[[Record], bool]) -> Format[Document]:
    """The format of a file in which one of the first messages passes `test`."""

    def recognises(record: Record) -> bool:
        entries = _messages_in(record)
        head = [record] if entries is None else map(Record, islice(entries, 50))
        return any(test(_unwrapped(entry)) for entry in head)

    return Format(name, recognises, _read)


SHAREGPT = _dialect("ShareGPT", lambda message: message.keys() >= {"from", "value"})
GEMINI_API = _dialect("Gemini API", lambda m: "parts" in m and m.word("role") in ("user", "model"))
LANGCHAIN = _dialect(
    "LangChain", lambda m: "role" not in m and "content" in m and _role(m) in ("human", "ai")
)
RESPONSES = _dialect(
    "OpenAI Responses",
    lambda m: m.word("type") in _RESPONSES_TYPES and not m.keys() & {"ts", "stop_reason"},
)
MESSAGES = _dialect("Chat messages", lambda m: "role" in m or ("content" in m and bool(_role(m))))
