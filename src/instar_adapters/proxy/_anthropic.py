"""Anthropic's Messages API, as the proxy reads and writes it."""

from instar_adapters.proxy._api import (
    Api,
    Json,
    StreamReader,
    arguments_of,
    named_event,
    object_at,
    objects,
    text_at,
    texts_of,
    walk,
)
from instar_proto.conversation.proxy import Call, Entry

_MAX_CACHE_MARKS = 4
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
            return Entry("agent", texts_of(content), tuple(calls))
        blocks = list(_blocks(content, "tool_result"))
        return Entry(
            "other" if role == "system" else "user",
            texts_of(content),
            results=tuple("\n".join(texts_of(block.get("content"))) for block in blocks),
            result_ids=tuple(text_at(block, "tool_use_id") for block in blocks),
        )

    def noted(self, request: Json, message: Json, note: str) -> Json:
        """The note is a block of its own, after the client's last cache mark."""
        content = message.get("content") or []
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        # Automatic caching marks the last block, which is ours, and never comes again.
        if blocks and (automatic := request.get("cache_control")):
            parts = (request.get(key) for key in ("tools", "system", "messages"))
            marks = 1 + sum(bool(each.get("cache_control")) for p in parts for each in walk(p))
            if marks < _MAX_CACHE_MARKS and not blocks[-1].get("cache_control"):
                blocks[-1] = blocks[-1] | {"cache_control": automatic}
        return message | {"content": [*blocks, {"type": "text", "text": note}]}

    def reply(self, body: Json) -> Entry:
        if not isinstance(body.get("content"), list):
            raise ValueError
        return self.entry(body | {"role": "assistant"})

    def stream_reader(self) -> StreamReader:
        return _Events()

    def is_last(self, data: bytes, event: Json | None) -> bool:
        return event is not None and event.get("type") == "message_stop"

    def is_structured(self, request: Json) -> bool:
        return bool(
            object_at(request, "output_config").get("format") or request.get("output_format")
        )

    def whole(self, text: str, reply_id: str, request: Json, usage: Json, now: float) -> Json:
        return {
            "id": f"msg_{reply_id}",
            "type": "message",
            "role": "assistant",
            "model": request.get("model"),
            "content": [{"type": "text", "text": text}],
            "stop_reason": "refusal" if self.is_structured(request) else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0} | usage,
        }

    def events(self, whole: Json, request: Json) -> bytes:
        delta = {"type": "text_delta", "text": whole["content"][0]["text"]}
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        events: list[Json] = [
            {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": _NO_TEXT},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": ending, "usage": whole["usage"]},
            {"type": "message_stop"},
        ]
        return b"".join(map(named_event, events))

    def error(self, status: int, message: str) -> Json:
        kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def event(self, data: Json) -> bytes:
        return named_event(data)

    def without_reasoning(self, pieces: list[Json]) -> list[Json]:
        kept, dropped = [], set()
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


_NO_TEXT = {"type": "text", "text": ""}


def _blocks(content: object, kind: str) -> list[Json]:
    return [block for block in objects(content) if block.get("type") == kind]


class _Events(StreamReader):
    def __init__(self) -> None:
        self._blocks: list[tuple[Json, list[str]]] = []
        self._pieces: dict[str, list[str]] = {}
        self._usage: Json = {}

    def take(self, event: Json) -> None:
        message, place = object_at(event, "message"), str(event.get("index"))
        self._usage |= object_at(message, "usage") | object_at(event, "usage")
        self._blocks += [(block, []) for block in objects(message.get("content"))]
        delta = object_at(event, "delta")
        piece = text_at(delta, "text") + text_at(delta, "partial_json")
        if (block := object_at(event, "content_block")) or (piece and place not in self._pieces):
            self._pieces[place] = []
            self._blocks.append((block or _NO_TEXT, self._pieces[place]))
        if piece:
            self._pieces[place].append(piece)

    def body(self) -> Json:
        content = []
        for block, pieces in self._blocks:
            if block.get("type") == "text":
                content.append(block | {"text": text_at(block, "text") + "".join(pieces)})
            else:
                content.append(block | ({"input": "".join(pieces)} if pieces else {}))
        return {"content": content, "usage": self._usage}
