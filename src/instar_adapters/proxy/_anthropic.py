"""Anthropic's Messages API, as the proxy reads and writes it."""

from collections.abc import Iterator

from msgspec.structs import replace

from instar_adapters.proxy._api import (
    WAS_STOPPED,
    Api,
    Json,
    StreamReader,
    arguments_of,
    encoded,
    named_event,
    object_at,
    objects,
    owed_results,
    stray_result,
    text_at,
    texts_of,
)
from instar_proto.internal.proxy import Call, Entry, Link

_THINKING = ("thinking", "redacted_thinking")
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


class AnthropicApi(Api):
    name = "anthropic"
    path = "messages"
    counting_path = "messages/count_tokens"
    keep_alive = named_event({"type": "ping"})

    def entry(self, message: Json) -> Entry:
        role, content = message["role"].lower(), message.get("content")
        if role == "assistant":
            calls = (
                Call(text_at(block, "id"), text_at(block, "name"), arguments_of(block.get("input")))
                for block in _blocks(content, "tool_use")
            )
            first = content[0] if content and isinstance(content, list) else {}
            thought = first if isinstance(first, dict) and first.get("type") in _THINKING else {}
            signature = text_at(thought, "signature") or text_at(thought, "data")
            return Entry("agent", texts_of(content), tuple(calls), signature=signature)
        blocks = list(_blocks(content, "tool_result"))
        return Entry(
            "other" if role == "system" else "user",
            texts_of(content),
            results=tuple("\n".join(texts_of(block.get("content"))) for block in blocks),
            result_ids=tuple(text_at(block, "tool_use_id") for block in blocks),
        )

    def entries(self, request: Json) -> tuple[Entry, ...]:
        entries, messages = list(super().entries(request)), request["messages"]
        # Only the last turn can still be waiting for a note.
        replies = (n for n in reversed(range(len(entries) - 1)) if entries[n].role == "agent")
        if (last := next(replies, None)) is not None and _is_paused(messages[last].get("content")):
            entries[last + 1 :] = (replace(e, takes_no_text=True) for e in entries[last + 1 :])
        return tuple(entries)

    def note_place(self, messages: list[Json], place: int) -> int:
        # No user's message may follow a system message, so the note joins the one before it.
        turns = (n for n in range(place, -1, -1) if messages[n]["role"] != "system")
        return before if messages[before := next(turns, place)]["role"] == "user" else place

    def noted(self, message: Json, note: str) -> list[Json]:
        # A block of its own, so that the client's blocks keep their cache marks.
        return [message | {"content": [*_content(message), _text(note)]}]

    def unsigned(self, message: Json) -> Json:
        blocks = objects(message.get("content"))
        kept = [block for block in blocks if block.get("type") not in _THINKING]
        return message if len(kept) == len(blocks) else message | {"content": kept or "…"}

    def reply(self, body: Json) -> Entry:
        if not isinstance(body.get("content"), list):
            raise ValueError
        return replace(self.entry(body | {"role": "assistant"}), id=text_at(body, "id"))

    def tools(self, request: Json) -> list[Json]:
        # A thread may hold tools that the request does not name again.
        return super().tools(request) or [{}] * bool(self.previous_id(request))

    def previous_id(self, request: Json) -> str:
        return text_at(object_at(request, "thread"), "previous_message_id")

    def is_stored(self, request: Json) -> bool:
        return bool(object_at(request, "thread"))

    def for_upstream(self, request: Json, link: Link | None) -> Json:
        if link is None:
            return request
        owed = [
            {"type": "tool_result", "tool_use_id": name, "content": text}
            for name, _, text in owed_results(link)
        ]
        first, *rest = messages = request["messages"]
        if owed or link.strays or link.is_replaced:
            if first["role"] != "user":
                first, rest = {"role": "user", "content": []}, messages
            told = [_text(WAS_STOPPED)] * link.is_replaced
            blocks = [*owed, *told, *(_retold(block, link) for block in _content(first))]
            blocks.sort(key=lambda block: block.get("type") != "tool_result")  # They come first.
            messages = [first | {"content": blocks}, *rest]
        thread = request["thread"] | {"previous_message_id": link.upstream_id}
        thread = thread if link.upstream_id else {"type": "create"}
        return request | {"messages": messages, "thread": thread}

    def listed_calls(self, body: Json) -> list[Json]:
        return _blocks(body["content"], "tool_use")

    def with_text(self, event: Json, text: str) -> Json:
        return event | {"delta": event["delta"] | {"text": text}}

    def stream_reader(self) -> StreamReader:
        return _Events()

    def is_last(self, data: bytes, event: Json | None) -> bool:
        return event is not None and event.get("type") == "message_stop"

    def is_structured(self, request: Json) -> bool:
        return bool(
            object_at(request, "output_config").get("format") or request.get("output_format")
        )

    def own_reply(self, text: str, reply_id: str, request: Json, usage: Json, now: float) -> Json:
        return {
            "id": f"msg_{reply_id}",
            "type": "message",
            "role": "assistant",
            "model": request.get("model"),
            "content": [_text(text)],
            "stop_reason": "refusal" if self.is_structured(request) else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0} | usage,
        }

    def own_stream(self, whole: Json, request: Json) -> bytes:
        delta = {"type": "text_delta", "text": whole["content"][0]["text"]}
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        events: list[Json] = [
            {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": _text("")},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": ending, "usage": whole["usage"]},
            {"type": "message_stop"},
        ]
        return b"".join(map(named_event, events))

    def error(self, status: int, message: str) -> Json:
        kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def without_reasoning(self, pieces: list[Json], dropped: set[int]) -> list[Json]:
        kept = []
        for piece in pieces:
            for message in (piece, object_at(piece, "message")):
                if blocks := objects(message.get("content")):
                    message["content"] = [b for b in blocks if b.get("type") not in _THINKING]
            if isinstance(place := piece.get("index"), int):
                if object_at(piece, "content_block").get("type") in _THINKING:
                    dropped.add(place)
                if place in dropped:
                    continue
                piece["index"] -= sum(other < place for other in dropped)
            kept.append(piece)
        return kept

    def error_event(self, error: Json) -> bytes:
        return named_event(error | {"type": "error"})


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _content(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [_text(content)] if isinstance(content, str) else content


def _blocks(content: object, kind: str) -> list[Json]:
    return [block for block in objects(content) if block.get("type") == kind]


def _retold(block: Json, link: Link) -> Json:
    if (name := text_at(block, "tool_use_id")) not in link.strays:
        return block
    return _text(stray_result(link, name, block.get("content")))


def _is_paused(content: object) -> bool:
    """Whether a tool that the provider runs awaits the results of this turn's other calls."""
    blocks = objects(content)
    begun = {text_at(b, "id") for b in blocks if text_at(b, "type").endswith("_tool_use")}
    callers = {text_at(object_at(block, "caller"), "type") for block in _blocks(blocks, "tool_use")}
    is_waiting = begun - {text_at(b, "tool_use_id") for b in blocks} or callers - {"", "direct"}
    return bool(callers and is_waiting)


class _Events(StreamReader):
    def __init__(self) -> None:
        self._blocks: list[tuple[Json, list[str]]] = []
        self._pieces: dict[str, list[str]] = {}
        self._usage: Json = {}
        self._open: dict[str, tuple[object, object]] = {}
        """The index and the type of each block that has not stopped."""
        self._reason = self._id = ""

    def take(self, event: Json) -> str:
        message, place = object_at(event, "message"), str(event.get("index"))
        self._id = self._id or text_at(message, "id")
        self._usage |= object_at(message, "usage") | object_at(event, "usage")
        self._blocks += [(block, []) for block in objects(message.get("content"))]
        delta = object_at(event, "delta")
        if delta.get("signature") and self._blocks:
            self._blocks[-1] = (self._blocks[-1][0] | {"signature": delta["signature"]}, [])
        piece = text_at(delta, "text") + text_at(delta, "partial_json")
        if (block := object_at(event, "content_block")) or (piece and place not in self._pieces):
            self._pieces[place] = []
            self._blocks.append((block or _text(""), self._pieces[place]))
        if piece:
            self._pieces[place].append(piece)
        if block:
            self._open[place] = (event.get("index"), block.get("type"))
        kind = self._open.get(place, (None, None))[1]
        if has_stopped := event.get("type") == "content_block_stop":
            self._open.pop(place, None)
        self._reason = text_at(delta, "stop_reason") or self._reason
        self.has_calls = self.has_calls or kind == "tool_use"
        self.is_between_calls = has_stopped and kind == "tool_use" and not self._open
        is_odd = (
            message.get("content") or block.get("text") or (delta.get("text") and kind != "text")
        )
        if is_odd or event.get("type") == "message_delta":
            self.is_plain = False
        return piece if kind == "text" else ""

    def body(self) -> Json:
        content = []
        for block, pieces in self._blocks:
            if block.get("type") == "text":
                content.append(block | {"text": text_at(block, "text") + "".join(pieces)})
            else:
                content.append(block | ({"input": "".join(pieces)} if pieces else {}))
        return {
            "id": self._id,
            "content": content,
            "usage": self._usage,
            "stop_reason": self._reason,
        }

    def write_text(self, text: str) -> Iterator[Json]:
        if [kind for _, kind in self._open.values()] != ["text"]:
            yield from self._begin(_text(""))
        yield self._delta({"type": "text_delta", "text": text})

    def write_call(self, call: Json) -> Iterator[Json]:
        given = call.get("input") or {}
        yield from self._begin(call | {"input": {}})
        written = given if isinstance(given, str) else encoded(given).decode()
        yield self._delta({"type": "input_json_delta", "partial_json": written})
        yield from self._stop()

    def write_ending(self, last: Json, request: Json) -> Iterator[Json]:
        yield from self._stop()
        reason = last["stop_reason"]
        if reason not in ("max_tokens", "refusal", "model_context_window_exceeded"):
            reason = "tool_use" if self.has_calls else "end_turn"
        delta = {"stop_reason": reason, "stop_sequence": None}
        usage = {"output_tokens": 0} | {k: v for k, v in last["usage"].items() if v}
        yield {"type": "message_delta", "delta": delta, "usage": usage}
        yield {"type": "message_stop"}

    def _begin(self, block: Json) -> Iterator[Json]:
        yield from self._stop()
        yield {"type": "content_block_start", "index": len(self._blocks), "content_block": block}

    def _delta(self, delta: Json) -> Json:
        [(index, _)] = self._open.values()
        return {"type": "content_block_delta", "index": index, "delta": delta}

    def _stop(self) -> list[Json]:
        return [{"type": "content_block_stop", "index": index} for index, _ in self._open.values()]
