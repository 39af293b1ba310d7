"""OpenAI's chat completions, as the proxy reads and writes them."""

import json
from collections import defaultdict
from collections.abc import Iterator

from instar_adapters.proxy._api import (
    Api,
    Json,
    StreamReader,
    arguments_of,
    decoded,
    encoded,
    extend,
    object_at,
    objects,
    text_at,
    texts_of,
)
from instar_proto.internal.proxy import Call, Entry

_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_PLAIN = {"role", "content"}
_HEAD = ("id", "object", "created", "model")
_REASONING = ("reasoning", "reasoning_content", "reasoning_details")
_ERRORS = {
    401: ("invalid_request_error", "invalid_api_key"),
    403: ("permission_error", None),
    404: ("invalid_request_error", "unknown_url"),
}


class OpenAIApi(Api):
    name = "openai"
    path = "chat/completions"
    done = b"data: [DONE]\n\n"

    def entry(self, message: Json) -> Entry:
        role, texts = message["role"].lower(), texts_of(message.get("content"))
        if role == "assistant":
            if message.keys() <= _PLAIN:
                return Entry("agent", texts)
            return Entry("agent", _spoken(message), _calls(message))
        if role in ("tool", "function"):
            call_id = text_at(message, "tool_call_id")
            return Entry("other", results=("\n".join(texts),), result_ids=(call_id,))
        return Entry("other" if role in ("system", "developer") else "user", texts)

    def reply(self, body: Json) -> Entry:
        # With `n` over 1, the choices are checked together.
        if not isinstance(body.get("choices"), list):
            raise ValueError
        messages = [message for choice in objects(body["choices"]) for message in _said(choice)]
        text = "\n\n".join(filter(None, dict.fromkeys("".join(_spoken(m)) for m in messages)))
        return Entry("agent", (text,), tuple(call for m in messages for call in _calls(m)))

    def listed_calls(self, body: Json) -> list[Json]:
        messages = (message for choice in objects(body["choices"]) for message in _said(choice))
        return [call for message in messages for call in _listed_calls(message)]

    def with_text(self, event: Json, text: str) -> Json:
        [choice] = objects(event["choices"])
        delta = choice["delta"] | {"content": text}
        return event | {"choices": [choice | {"delta": delta, "logprobs": None}]}

    def stream_reader(self) -> StreamReader:
        return _Chunks()

    def is_last(self, data: bytes, event: Json | None) -> bool:
        return data.startswith(b"[DONE]")

    def is_structured(self, request: Json) -> bool:
        return object_at(request, "response_format").get("type") not in (None, "text")

    def own_reply(self, text: str, reply_id: str, request: Json, usage: Json, now: float) -> Json:
        message = {"role": "assistant", "content": text, "refusal": None}
        if self.is_structured(request):  # Or the client would take our line for its JSON.
            message |= {"content": None, "refusal": text}
        return {
            "id": f"chatcmpl-{reply_id}",
            "object": "chat.completion",
            "created": int(now),
            "model": request.get("model"),
            "choices": [
                {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
            ],
            "usage": usage or _NO_USAGE,
        }

    def own_stream(self, whole: Json, request: Json) -> bytes:
        head = whole | {"object": "chat.completion.chunk", "usage": None}
        delta = whole["choices"][0]["message"]
        chunks = [
            head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        ]
        if object_at(request, "stream_options").get("include_usage"):
            chunks.append(head | {"choices": [], "usage": whole["usage"]})
        return b"".join(map(self.event, chunks)) + self.done

    def error(self, status: int, message: str) -> Json:
        return openai_error(status, message)

    def event(self, data: Json) -> bytes:
        return b"data: %s\n\n" % encoded(data)

    def without_reasoning(self, pieces: list[Json], dropped: set[int]) -> list[Json]:
        # The keys stay, as some servers want them back.
        for choice in (choice for piece in pieces for choice in objects(piece.get("choices"))):
            for message in _said(choice):
                message |= {key: type(message[key])() for key in _REASONING if message.get(key)}
        return pieces


def openai_error(status: int, message: str) -> Json:
    usual = "server_error" if status >= 500 else "invalid_request_error"
    kind, code = _ERRORS.get(status, (usual, None))
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _said(choice: Json) -> tuple[Json, Json, Json]:
    """Each place where a server may put a choice's words, in a stream or not."""
    return object_at(choice, "message"), object_at(choice, "delta"), {"content": choice.get("text")}


def _spoken(message: Json) -> tuple[str, ...]:
    aloud = text_at(object_at(message, "audio"), "transcript")
    return (*texts_of(message.get("content")), text_at(message, "refusal"), aloud)


def _listed_calls(message: Json) -> list[Json]:
    old_style = object_at(message, "function_call")
    return objects(message.get("tool_calls")) + ([{"function": old_style}] if old_style else [])


def _calls(message: Json) -> tuple[Call, ...]:
    return tuple(
        Call(text_at(call, "id"), text_at(tool, "name"), arguments_of(_written(tool)))
        for call in _listed_calls(message)
        for tool in [_tool(call)]
    )


def _tool(call: Json) -> Json:
    return object_at(call, "function") or object_at(call, "custom")


def _written(tool: Json) -> object:
    return tool.get("arguments", tool.get("input"))


class _Chunks(StreamReader):
    def __init__(self) -> None:
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[tuple[Json, list[str], list[str]]] = []
        self._open_calls: dict[str, tuple[Json, list[str], list[str]]] = {}
        self._whole_calls: dict[str, Json] = {}
        self._head: Json = {}
        self._usage: Json = {}
        self._reason = ""

    def take(self, event: Json) -> str:
        self._usage = object_at(event, "usage") or self._usage
        if not self._head.get("id"):
            self._head = {key: event[key] for key in _HEAD if key in event}
        text, choices, self.is_between_calls = "", objects(event.get("choices")), False
        for choice in choices:
            number, (message, delta, completion) = str(choice.get("index")), _said(choice)
            self._reason = text_at(choice, "finish_reason") or self._reason
            self.is_whole = self.is_whole or bool(choice.get("finish_reason"))
            text = text_at(delta, "content")
            is_odd = message or choice.get("text") or "".join(_spoken(delta)) != text
            if is_odd or self.is_whole or len(choices) > 1 or choice.get("index"):
                self.is_plain = False
            self._texts[number] += filter(None, _spoken(delta))
            self._texts[f"{number} text"] += filter(None, _spoken(completion))
            extend(self._texts[f"{number} message"], "".join(_spoken(message)), may_repeat=True)
            self._whole_calls |= {json.dumps(call): call for call in _listed_calls(message)}
            for piece in _listed_calls(delta):
                self._take_call(f"{number} {piece.get('index')}", piece)
        return text

    def _take_call(self, place: str, piece: Json) -> None:
        call, call_id, tool = self._open_calls.get(place), text_at(piece, "id"), _tool(piece)
        name, written = text_at(tool, "name"), _written(tool) or ""
        # Some servers give every call one index, and some repeat a call's name in each piece.
        if call is None or (name and call_id not in ("", text_at(call[0], "id"))):
            call = self._open_calls[place] = (piece, [], [])
            self._calls.append(call)
        _, names, arguments = call
        if name and names != [name]:
            names.append(name)
        arguments.append(written if isinstance(written, str) else json.dumps(written))
        # Nothing marks a call's end, but a JSON object cannot go on once it is closed.
        self.has_calls = True
        self.is_between_calls = arguments[-1].endswith("}") and all(
            decoded("".join(pieces)) is not None for _, _, pieces in reversed(self._calls)
        )

    def body(self) -> Json:
        calls = []
        for first, names, arguments in self._calls:
            kind, key = ("custom", "input") if first.get("custom") else ("function", "arguments")
            calls.append(first | {kind: {"name": "".join(names), key: "".join(arguments)}})
        calls += self._whole_calls.values()
        messages: list[Json] = [{"content": "".join(texts)} for texts in self._texts.values()]
        choices = [
            {"message": message, "finish_reason": self._reason}
            for message in [*messages, {"tool_calls": calls}]
        ]
        return {"choices": choices, "usage": self._usage}

    def write_text(self, text: str) -> Iterator[Json]:
        yield self._chunk({"content": text})

    def write_call(self, call: Json) -> Iterator[Json]:
        if "id" in call or "index" in call:
            yield self._chunk({"tool_calls": [call | {"index": len(self._calls)}]})
        else:
            yield self._chunk({"function_call": call["function"]})

    def write_ending(self, last: Json, request: Json) -> Iterator[Json]:
        reason = last["choices"][0]["finish_reason"]
        if reason not in ("length", "content_filter", "function_call"):
            reason = "tool_calls" if self._calls else "stop"
        yield self._chunk({}, reason)
        if object_at(request, "stream_options").get("include_usage"):
            yield self._head | {"choices": [], "usage": last["usage"] or _NO_USAGE}

    def _chunk(self, delta: Json, reason: str | None = None) -> Json:
        return self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
