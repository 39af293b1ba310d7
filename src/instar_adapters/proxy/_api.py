"""What the proxy must know of a model's API. It changes only the fields that it has to."""

import json
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar, TypeAlias

import msgspec
from msgspec.structs import replace

from instar_adapters.proxy._notes import JsonMessages, with_notes
from instar_proto.errors import UsageError
from instar_proto.internal.proxy import Entry, Forward, Link, Mask

Json: TypeAlias = dict[str, Any]

WAS_STOPPED = "[That reply did not reach the user whole. They were told that it was stopped.]"
_NOT_RUN = "This call was not run."
_LOST = "The result of this call was not delivered to you."
_CALL_FIELDS = ("tool_calls", "function_call", "input", "partial_json", "arguments")
_LABEL = re.compile(
    r"(?:.*_)?(?:id|type|role|model|object|name|provider|reason|status|tier|geo|severity|format"
    r"|fingerprint|signature|obfuscation|at|phase|namespace|truncation|retention)"
)
"""The fields whose value, if it is one word, says nothing to a user."""
_UNGATED = re.compile(
    r"(?:input_)?(?:image|file|audio|video)(?:_url)?|document|search_result|container_upload"
    r"|reasoning|compaction|mcp_.*|.*_(?:result|call|output|tools)"
)
"""The types of the parts that are a file's or a tool's, and so no user's words."""
_WORD = re.compile(r"[!-~]*")
_OPAQUE_CHARACTERS = 200


class ProxyError(Exception):
    """A failure of ours or of the upstream's, to be told in the client's API."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class StreamReader(ABC):
    """A reply, gathered from a stream's events.

    A reader that has taken what went to the client can also write the events that go on from there.
    Each of those must be taken before the next is made.
    """

    is_whole = False
    """Whether the stream may end here."""
    is_plain = True
    """Whether all text so far has come in plain deltas, and the ending has not begun."""
    has_calls = False
    is_between_calls = False
    """Whether the last event completed a call, and left none open."""

    @abstractmethod
    def take(self, event: Json) -> str:
        """Read an event. Gives the text that it adds, if it is a plain delta."""

    @abstractmethod
    def body(self) -> Json:
        """The reply as it would have come with no stream, as far as we read it."""

    @abstractmethod
    def write_text(self, text: str) -> Iterator[Json]:
        """Events that add to the open text, or begin one."""

    @abstractmethod
    def write_call(self, call: Json) -> Iterator[Json]:
        """Events that add one of `Api.listed_calls`."""

    @abstractmethod
    def write_ending(self, last: Json, request: Json) -> Iterator[Json]:
        """Events that end the stream, with the usage and the reason to stop of the body `last`."""

    def open_items(self) -> list[str]:
        """The id of the open text, where a later request may name it."""
        return []

    def numbered(self, event: Json) -> Json:
        """An event as the next of this stream."""
        return event


class Api(JsonMessages, ABC):
    """One wire format: how its requests, replies, streams and errors are read and written."""

    name: ClassVar[str]
    """The section of `[proxy]` that names its upstream."""
    path: ClassVar[str]
    counting_path: ClassVar[str | None] = None
    """Where a request's tokens are counted."""
    history: ClassVar[str] = "messages"
    """The request's field that holds the history."""
    needs_reasoning: ClassVar[bool] = True
    """Whether the words of a reply's reasoning must come back with its calls' results."""
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"
    done: ClassVar[bytes] = b""
    """What follows a stream's last JSON event."""

    @abstractmethod
    def entry(self, message: Json) -> Entry:
        """A message of a history, as the core sees it."""

    @abstractmethod
    def reply(self, body: Json) -> Entry:
        """A reply's body, as the core sees it. Raises `ValueError` if the body is no reply."""

    @abstractmethod
    def listed_calls(self, body: Json) -> list[Json]:
        """A reply's calls as the API writes them, in the order of its `Entry`."""

    @abstractmethod
    def stream_reader(self) -> StreamReader: ...

    @abstractmethod
    def with_text(self, event: Json, text: str) -> Json:
        """A plain delta with other text, and no trace of its own."""

    @abstractmethod
    def is_last(self, data: bytes, event: Json | None) -> bool:
        """Whether an event's data ends the stream."""

    @abstractmethod
    def is_structured(self, request: Json) -> bool:
        """Whether the answer must be JSON."""

    @abstractmethod
    def own_reply(self, text: str, reply_id: str, request: Json, usage: Json, now: float) -> Json:
        """A reply in our own words."""

    @abstractmethod
    def own_stream(self, whole: Json, request: Json) -> bytes:
        """An `own_reply` as a stream."""

    @abstractmethod
    def error(self, status: int, message: str) -> Json: ...

    @abstractmethod
    def without_reasoning(self, pieces: list[Json], dropped: set[int]) -> list[Json]:
        """A stream's events, or one whole body, less the reasoning. They may be changed in place.

        `dropped` carries what it must remember from one part of a stream to the next.
        """

    def event(self, data: Json) -> bytes:
        """An event as a stream carries it."""
        return named_event(data)

    def error_event(self, error: Json) -> bytes:
        return self.event(error)

    def failure_in(self, event: Json) -> Json | None:
        """The error, if a stream's event is one."""
        return event if event.get("error") else None

    def without_echoes(self, piece: Json, request: Json) -> Json:
        """A body or an event, less what it repeats of the request or of a call."""
        return piece

    def normalised(self, request: Json) -> Json:
        """The request with its history as a list. It refuses a feature that evades the checks."""
        return request

    def entries(self, request: Json) -> tuple[Entry, ...]:
        return tuple(map(self.entry, checked_messages(request, self.history)))

    def unreadable(self, request: Json) -> str | None:
        """The place of a message with words that no gate reads, other than a file's or a tool's."""
        for place, message in enumerate(request[self.history]):
            role = text_at(message, "role").lower()
            if role in ("assistant", "system", "developer", "tool", "function"):
                continue
            for part in (
                objects(message["content"]) if role and message.get("content") else [message]
            ):
                is_known = (role and _is_text(part)) or _UNGATED.fullmatch(text_at(part, "type"))
                if not is_known and " " in asides([part], Entry("user")):
                    return f"{self.history}[{place}]"
        return None

    def tools(self, request: Json) -> list[Json]:
        return objects(request.get("tools") or request.get("functions"))

    def previous_id(self, request: Json) -> str:
        """The reply that the request goes on from, if it leaves the history to the upstream."""
        return ""

    def references(self, request: Json) -> list[str]:
        """The ids of stored items that the history names without their words."""
        return []

    def corrected(self, request: Json, texts: dict[str, str]) -> Json:
        """The request with what the user really got, after each reference that is in `texts`."""
        return request

    def for_upstream(self, request: Json, link: Link | None) -> Json:
        """The request, less any id that we made up."""
        return request

    def is_stored(self, request: Json) -> bool:
        """Whether the upstream keeps the reply, for later requests to name."""
        return False

    def results_in(self, request: Json) -> list[tuple[str, str]]:
        """For each tool's result in a request, its call's id and kind."""
        return [(name, "") for entry in self.entries(request) for name in entry.result_ids]

    def link(
        self, request: Json, before: Link | None, draft: Entry | None, sent: Entry, is_ours: bool
    ) -> Link | None:
        """Where a later request may go on from. `draft` is the last that the upstream wrote."""
        if not self.is_stored(request):
            return None
        calls = {call.id: call.name for call in sent.calls}
        strays = tuple(calls.keys() - {call.id for call in (draft.calls if draft else ())})
        if draft is None:  # The upstream never got this request, and still awaits its results.
            before = before or Link(sent.id, None)
            lost = [pair for pair in self.results_in(request) if pair[0] not in before.strays]
            return replace(
                before, id=sent.id, calls=calls, lost=(*before.lost, *lost), strays=strays
            )
        unrun = tuple((call.id, call.kind) for call in draft.calls if call.id not in calls)
        return Link(sent.id, draft.id, None, calls, unrun, (), strays, is_ours)

    def masked_and_noted(self, request: Json, task: Forward) -> Json:
        """A copy of the request, with the changes that the core asks for."""
        messages = list(request[self.history])
        for mask in task.masks:
            messages[mask.entry] = _masked(messages[mask.entry], mask)
        notes = (
            note if note.is_feedback else replace(note, place=self.note_place(messages, note.place))
            for note in task.notes
        )
        return request | {self.history: with_notes(self, messages, notes, task.lost_before)}

    def note_place(self, messages: list[Json], place: int) -> int:
        """The message that takes a note which the core has put at this place."""
        return place


def owed_results(link: Link) -> list[tuple[str, str, str]]:
    """The calls that the upstream awaits and the client will not answer: id, kind and result."""
    not_run = f"{_NOT_RUN} An earlier one was: its result follows." if link.strays else _NOT_RUN
    return [*((*call, not_run) for call in link.unrun), *((*call, _LOST) for call in link.lost)]


def stray_result(link: Link, call_id: str, result: object) -> str:
    """The result of a call that the upstream's chain lacks, which it takes only as text."""
    told = {"tool": link.calls.get(call_id), "returned": result}
    return f"[A tool's result] {encoded(told).decode()}"


def checked_messages(request: Json, key: str, *, needs_role: bool = True) -> list[Json]:
    """A request's history. One that we cannot read is refused: it would reach a model ungated."""
    messages = request.get(key)
    if not (isinstance(messages, list) and all(isinstance(m, dict) for m in messages)):
        raise UsageError(f"{key} must be a list of objects")
    for place, message in enumerate(messages):
        if not (needs_role or "role" in message or message.get("type") == "message"):
            continue
        content = message.get("content")
        if not isinstance(message.get("role"), str):
            raise UsageError(f"{key}[{place}].role must be a string")
        if content is None or isinstance(content, str):
            continue
        if not isinstance(content, list) or len(objects(content)) < len(content):
            raise UsageError(f"{key}[{place}].content must be a string or a list of objects")
    return messages


def _masked(message: Json, mask: Mask) -> Json:
    if isinstance(message["content"], str):
        return message | {"content": mask.text}
    kept, number = [], -1
    for part in message["content"]:
        if _is_text(part):
            number += 1
            kept.append(part | {"text": mask.text} if number in mask.parts else part)
        elif part.get("type") == "tool_result" or not mask.is_whole:
            kept.append(part)
    return message | {"content": kept}


def _is_text(part: Json) -> bool:
    return isinstance(part.get("text"), str)


def asides(pieces: Sequence[Json], reply: Entry) -> str:
    """The words in a body or in a stream's events that are neither in the reply nor its calls.

    Servers add fields of their own, so every string counts but for labels and encoded data.
    """
    found: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)

    def gather(value: object, path: tuple[str, ...], key: str) -> None:
        if isinstance(value, dict):
            for name, inner in value.items():
                if name not in _CALL_FIELDS:
                    gather(inner, (*path, str(value.get("index")), name), name)
        elif isinstance(value, list):
            for place, inner in enumerate(value):
                gather(inner, (*path, str(place)), key)
        elif isinstance(value, str) and not (_LABEL.fullmatch(key) and _WORD.fullmatch(value)):
            extend(found[path], value, may_repeat="delta" not in path)

    for piece in pieces:
        gather(piece, (), "")
    spoken, texts = reply.text, dict.fromkeys("".join(each).strip() for each in found.values())
    return "\n".join(
        text
        for text in texts
        if text not in spoken and not (len(text) > _OPAQUE_CHARACTERS and _WORD.fullmatch(text))
    )


def extend(pieces: list[str], piece: str, *, may_repeat: bool) -> None:
    """Add a streamed piece. Outside a delta, a server may send all of the text so far again."""
    if may_repeat and pieces and piece.startswith(pieces[-1]):
        pieces.pop()
    if piece:
        pieces.append(piece)


# JSON from a client or an upstream, in which no field can be trusted to have its type


def texts_of(content: object) -> tuple[str, ...]:
    if isinstance(content, str):
        return (content,)
    return tuple(part["text"] for part in objects(content) if _is_text(part))


def objects(value: object) -> list[Json]:
    """The objects in what should be a list of them."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def object_at(holder: Json, key: str) -> Json:
    return value if isinstance(value := holder.get(key), dict) else {}


def text_at(holder: Json, key: str) -> str:
    return value if isinstance(value := holder.get(key), str) else ""


def described(tools: object) -> dict[str, str]:
    """The description of each of a request's tools, by name, in any API's shape."""
    named = (object_at(t, "function") or object_at(t, "custom") or t for t in objects(tools))
    return {text_at(tool, "name"): text_at(tool, "description") for tool in named}


def decoded(data: bytes | str) -> Json | None:
    """A JSON object, or None. The slower `json` keeps half of an emoji, which clients send."""
    for decode in (msgspec.json.decode, json.loads):
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            return value if isinstance(value := decode(data), dict) else None
    return None


def arguments_of(written: object) -> object:
    """A call's arguments: parsed if they are written as a JSON object, or else as they are."""
    if not isinstance(written, str):
        return {} if written is None else written
    parsed = decoded(written.strip() or "{}")
    return written if parsed is None else parsed


def encoded(value: Json) -> bytes:
    with suppress(UnicodeEncodeError):
        return msgspec.json.encode(value)
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def named_event(data: Json) -> bytes:
    """A server-sent event that is named for its `type`."""
    name = " ".join(text_at(data, "type").split()).encode(errors="replace")
    return b"event: %s\ndata: %s\n\n" % (name, encoded(data))
