"""Lists of messages that each name a role, as model APIs, frameworks and data sets have them.

One reader serves them all, as programs mix their spellings. Each is recognised for its name.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from instar_adapters.transcripts._json import Document, fields, is_list, is_set, items, string, word
from instar_adapters.transcripts._transcript import (
    ROLES,
    Chat,
    Format,
    Reading,
    Transcript,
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
    doubts = _Doubts()
    loose = _Turns(reading, doubts)
    held: list[Transcript] = []
    for where, record in document.records("message"):
        members = fields(record)
        if (entries := _listed(members)) is None:
            loose.add(where, record)
            continue
        turns, number = _Turns(reading, doubts), len(held) + 1
        prefix = f"conversation {number}, " if held else ""
        for count, entry in enumerate(_oldest_first(members, entries), 1):
            turns.add(f"{prefix}message {count}", entry)
        name = f"{reading.name[:100]}-{string(members.get('id'))[:40] or number}"
        held.append(turns.transcript(name, members.get("title")))
    doubts.settle([loose.transcript(), *held], reading)
    if loose.chat.messages or not held:
        yield loose.transcript()
    if len(held) == 1:
        held = [
            Transcript(topic_from(reading.name), held[0].messages, held[0].title or reading.title)
        ]
    yield from held


class _Doubts:
    """The file's first record with an unknown role, and its first that is no message."""

    role: str | None = None
    shape: str | None = None

    def settle(self, chats: list[Transcript], reading: Reading) -> None:
        """Raise if the doubtful records may be the missing side of the chat.

        Else they are skipped.
        """
        authors = {message.author for chat in chats for message in chat.messages}
        if self.role and "agent" not in authors:
            raise UsageError(f"{self.role}; if that is the agent, say so with --agent")
        if self.shape and len(authors) < 2:
            raise UsageError(self.shape)
        if self.role:
            reading.warnings.append(f"{self.role} was skipped")
        if self.shape:
            reading.warnings.append(f"skipped {self.shape}")


class _Turns:
    def __init__(self, reading: Reading, doubts: _Doubts) -> None:
        self.chat = Chat(reading)
        self._reading = reading
        self._doubts = doubts
        self._logged: list[tuple[str, str]] = []
        """Who seems to speak in each record, and its start before any mark is taken out."""
        self._places: dict[str, int] = {}
        """Of each message in that list, by id."""

    def transcript(self, name: str | None = None, title: object = None) -> Transcript:
        """The transcript, without the exchanges that the client made up."""
        made_up, messages = staged(self._logged), self.chat.messages
        self._logged, self.chat.messages = [], []
        for message in messages:
            if self._places[message.id] in made_up:
                self._reading.skip("injected text")
            else:
                self.chat.messages.append(message)
        return self.chat.transcript(name, title)

    def add(self, where: str, entry: object) -> None:
        if not isinstance(entry, dict):
            self._doubt(where, 'expected an object with "role" and "content"')
            return
        with place(where):
            self._add(where, _flattened(fields(entry)))

    def _doubt(self, where: str, cause: str) -> None:
        self._doubts.shape = self._doubts.shape or f"{where}: {cause}"
        self._reading.skip("unknown record")

    def _add(self, where: str, message: dict[str, Any]) -> None:
        role, name, skip = _role(message), message.get("name"), self._reading.skip
        content_key = next((key for key in _CONTENT_KEYS if key in message), None)
        if not role:
            if content_key and "type" not in message:
                self._doubt(where, 'expected a "role" and "content", or a list of such "messages"')
            else:
                skip(word(message.get("type")))
            return
        known = "system" if word(role) in _NO_SPEECH else ROLES.get(word(role))
        author = self._reading.speakers.author([name, role], known or "system")
        if known is None and author != "agent":
            self._doubts.role = self._doubts.role or f"{where}: unknown role {role!r:.40}"
            skip(f"role {role}")
        elif author == "system" or word(role) in _NO_SPEECH:
            skip("system or tool message")
        elif author == "user" and content_key is None:
            self._doubt(where, 'it has no "content"')
        elif author == "user" and is_set(fields(message.get("additional_kwargs")).get("lc_source")):
            skip("injected text")
        else:
            text = spoken_text(author, content := message.get(content_key or "content"), skip)
            self._logged.append((author, (text or string(content))[:300]))
            if text:
                at = read_time(next((message[key] for key in _TIME_KEYS if key in message), None))
                self.chat.add(author, text, at, name)
                self._places[self.chat.messages[-1].id] = len(self._logged) - 1


def _listed(record: dict[str, Any]) -> Iterable[Any] | None:
    """The messages that a record holds, or None if it is no conversation."""
    if "role" in record and "content" in record:
        return None
    for key in _LIST_KEYS:
        if is_list(record.get(key)):
            return items(record[key])
    asked, answered = record.get("input"), record.get("output")
    if "type" in record or not (is_list(asked) or is_list(answered)):
        return None
    first = [{"role": "user", "content": asked}] if isinstance(asked, str) else items(asked)
    return chain(first, items(answered))


def _oldest_first(record: dict[str, Any], entries: Iterable[Any]) -> Iterable[Any]:
    """OpenAI lists a `data` page newest first, unless it was asked not to."""
    if not is_list(record.get("data")):
        return entries
    listed = list(entries)
    spoken = [m for m in listed if word(fields(m).get("role")) in ("user", "assistant")]
    if not spoken:
        return listed
    first, last = fields(spoken[0]), fields(spoken[-1])
    start, end = read_time(first.get("created_at")), read_time(last.get("created_at"))
    if start and end and start != end:
        return listed if start < end else reversed(listed)
    is_page = "object" in record or "has_more" in record or "type" in first
    runs_forward = (word(first["role"]), word(last["role"])) == ("user", "assistant")
    return reversed(listed) if is_page and not runs_forward else listed


def _flattened(entry: dict[str, Any]) -> dict[str, Any]:
    """A message without the envelope that a log or LangChain gave it."""
    if "role" in entry:
        return entry
    if "lc" in entry and isinstance(path := entry.get("id"), list) and path:
        entry = entry | {"type": word(path[-1]).removesuffix("chunk").removesuffix("message")}
    for envelope in ("message", "data", "kwargs"):
        if inner := fields(entry.get(envelope)):
            return entry | inner
    return entry


def _role(message: dict[str, Any]) -> str:
    if role := string(message.get("role")):
        return role
    if "value" in message:
        return string(message.get("from"))
    kind = word(message.get("type")).removesuffix("messagechunk")
    if kind in (*_LANGCHAIN_TYPES, "user", "assistant") and "content" in message:
        return kind
    return "user" if "parts" in message and not kind else ""  # Gemini's default


def _dialect(name: str, test: Callable[[dict[str, Any]], bool]) -> Format[Document]:
    def recognises(record: dict[str, Any]) -> bool:
        entries = _listed(record)
        head = [record] if entries is None else map(fields, islice(entries, 50))
        return any(test(_flattened(entry)) for entry in head)

    return Format(name, recognises, _read)


SHAREGPT = _dialect("ShareGPT", lambda message: message.keys() >= {"from", "value"})
GEMINI = _dialect("Gemini API", lambda m: "parts" in m and word(m.get("role")) in ("user", "model"))
LANGCHAIN = _dialect(
    "LangChain", lambda m: "role" not in m and "content" in m and _role(m) in ("human", "ai")
)
RESPONSES = _dialect(
    "OpenAI Responses",
    lambda m: word(m.get("type")) in _RESPONSES_TYPES and not m.keys() & {"ts", "stop_reason"},
)
MESSAGES = _dialect("Chat messages", lambda m: "role" in m or ("content" in m and bool(_role(m))))
