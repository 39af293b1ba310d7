"""OpenAI's Responses API, as the proxy reads and writes it."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from instar_adapters.proxy._api import (
    WAS_STOPPED,
    Api,
    Json,
    StreamReader,
    arguments_of,
    checked_messages,
    encoded,
    named_event,
    object_at,
    objects,
    owed_results,
    stray_result,
    text_at,
    texts_of,
)
from instar_adapters.proxy._openai import openai_error
from instar_proto.errors import UsageError
from instar_proto.internal.proxy import Call, Entry, Link

_OURS = "_instar"
"""The mark, after its prefix, of an id that we made up. The upstream must never see one."""
_REWRITTEN = "[That draft was stopped part way. The user got a rewritten one.]"
_ENDINGS = ("response.completed", "response.incomplete")
_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_CALL_DELTAS = ("_call_arguments.delta", "_call_input.delta")
_ENVELOPE = ("type", "id", "call_id", "status", "name", "namespace", "caller", "created_by")
_SETTINGS = ("instructions", "tools", "tool_choice", "text", "reasoning", "prompt", "metadata")
_NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}


class ResponsesApi(Api):
    name = "openai"
    path = "responses"
    counting_path = "responses/input_tokens"
    history = "input"
    text_type = "input_text"
    needs_reasoning = False

    def normalised(self, request: Json) -> Json:
        for key in ("conversation", "background"):
            if request.get(key):
                raise UsageError(
                    f"{key} is not supported, as the upstream would keep replies that we have not"
                    " checked; send the history in input, or use previous_response_id"
                )
        if isinstance(given := request.get("input"), str):
            return request | {"input": [{"role": "user", "content": given}]}
        return request

    def entries(self, request: Json) -> tuple[Entry, ...]:
        """An entry for each item. A reply is several items, and the last of them stands for all."""
        items = checked_messages(request, self.history, needs_role=False)
        entries: list[Entry] = []
        for role, run in groupby(map(self.entry, items), lambda entry: entry.role):
            parts = list(run)
            if role == "agent":
                parts = [Entry("agent")] * (len(parts) - 1) + [_joined(parts)]
            entries += parts
        return tuple(entries)

    def entry(self, message: Json) -> Entry:
        role, kind = text_at(message, "role").lower(), text_at(message, "type")
        if role == "assistant":
            return Entry("agent", _spoken(message))
        if role in ("system", "developer"):
            return Entry("other", texts_of(message.get("content")))
        if kind.endswith("_output"):
            result = "\n".join(texts_of(output := message.get("output")))
            result = result or encoded({"output": output}).decode() * (kind == "shell_call_output")
            return Entry("other", results=(result,), result_ids=(text_at(message, "call_id"),))
        if role:
            return Entry("user", texts_of(message.get("content")))
        if call := _call(message):
            return Entry("agent", calls=(call,))
        is_models = kind in ("reasoning", "item_reference", "") or kind.endswith("_call")
        return Entry("agent" if is_models else "other")

    def tools(self, request: Json) -> list[Json]:
        # Codex lists them in an item of the history, and in namespaces.
        holders = [request, *objects(request.get("input"))]
        listed = [tool for holder in holders for tool in objects(holder.get("tools"))]
        return [tool for each in listed for tool in objects(each.get("tools")) or [each]]

    def is_structured(self, request: Json) -> bool:
        return object_at(object_at(request, "text"), "format").get("type") not in (None, "text")

    def previous_id(self, request: Json) -> str:
        return text_at(request, "previous_response_id")

    def references(self, request: Json) -> list[str]:
        return [
            text_at(item, "id") for item in objects(request.get("input")) if _is_reference(item)
        ]

    def corrected(self, request: Json, texts: dict[str, str]) -> Json:
        items = []
        for item in checked_messages(request, self.history, needs_role=False):
            items.append(item)
            if _is_reference(item) and (text := texts.get(text_at(item, "id"))) is not None:
                items.append({"role": "developer", "content": _REWRITTEN})
                items += [{"role": "assistant", "content": text}] * bool(text)
        return request | {"input": items}

    def for_upstream(self, request: Json, link: Link | None) -> Json:
        items = [_as_input(item) if _is_ours(item) else item for item in request["input"]]
        if link is None:
            return request | {"input": items}
        items = [_retold(i, link) if text_at(i, "call_id") in link.strays else i for i in items]
        owed = [_output(kind, name, text) for name, kind, text in owed_results(link)]
        owed += [{"role": "developer", "content": WAS_STOPPED}] * link.is_replaced
        return request | {"input": owed + items, "previous_response_id": link.upstream_id}

    def is_stored(self, request: Json) -> bool:
        return request.get("store") is not False

    def results_in(self, request: Json) -> list[tuple[str, str]]:
        named = ((text_at(item, "call_id"), text_at(item, "type")) for item in request["input"])
        return [(name, kind.removesuffix("_output")) for name, kind in named if "_output" in kind]

    def listed_calls(self, body: Json) -> list[Json]:
        calls, items = self.reply(body).calls, objects(body["output"])
        return [next(item for item in items if _call(item) == call) for call in calls]

    def with_text(self, event: Json, text: str) -> Json:
        return event | {"delta": text, "logprobs": []}

    def reply(self, body: Json) -> Entry:
        if not isinstance(body.get("output"), list):
            raise ValueError
        return replace(_said(objects(body["output"])), id=text_at(body, "id"))

    def stream_reader(self) -> StreamReader:
        return _Events()

    def is_last(self, data: bytes, event: Json | None) -> bool:
        return event is not None and event.get("type") in _ENDINGS

    def failure_in(self, event: Json) -> Json | None:
        if event.get("type") == "response.failed":
            return {"error": object_at(object_at(event, "response"), "error")}
        if event.get("type") == "error":
            return {"error": object_at(event, "error") or event}
        return super().failure_in(event)

    def own_reply(self, text: str, reply_id: str, request: Json, usage: Json, now: float) -> Json:
        part = _text_part(text)
        if self.is_structured(request):
            part = {"type": "refusal", "refusal": text}
        head = {"id": f"msg{_OURS}{reply_id}", "type": "message", "role": "assistant"}
        return {
            "id": f"resp{_OURS}{reply_id}",
            "object": "response",
            "created_at": int(now),
            "status": "completed",
            "model": request.get("model"),
            "output": [head | {"status": "completed", "content": [part]}],
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage or _NO_USAGE,
        }

    def own_stream(self, whole: Json, request: Json) -> bytes:
        [item] = whole["output"]
        [part] = item["content"]
        kind, key = part["type"], "refusal" if "refusal" in part else "text"
        at = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        begun: Json = {"status": "in_progress"}
        events: list[tuple[str, Json]] = [
            ("created", {"response": whole | begun | {"output": [], "usage": None}}),
            ("output_item.added", {"output_index": 0, "item": item | begun | {"content": []}}),
            ("content_part.added", at | {"part": part | {key: ""}}),
            (f"{kind}.delta", at | {"delta": part[key], "logprobs": []}),
            (f"{kind}.done", at | {key: part[key], "logprobs": []}),
            ("content_part.done", at | {"part": part}),
            ("output_item.done", {"output_index": 0, "item": item}),
            ("completed", {"response": whole}),
        ]
        return b"".join(
            named_event({"type": f"response.{name}", "sequence_number": number, **data})
            for number, (name, data) in enumerate(events)
        )

    def error(self, status: int, message: str) -> Json:
        return openai_error(status, message)

    def error_event(self, error: Json) -> bytes:
        # The API puts the fields at the top, but its SDKs raise only on an `error` object.
        return named_event(object_at(error, "error") | error | {"type": "error"})

    def without_reasoning(self, pieces: list[Json], dropped: set[int]) -> list[Json]:
        # The items stay, emptied, since the API refuses a history that lacks them.
        for piece in pieces:
            outputs = (holder.get("output") for holder in (piece, object_at(piece, "response")))
            for item in (object_at(piece, "item"), *(i for o in outputs for i in objects(o))):
                if item.get("type") == "reasoning":
                    item |= {key: [] for key in ("summary", "content") if item.get(key)}
        return [p for p in pieces if not text_at(p, "type").startswith("response.reasoning")]

    def without_echoes(self, piece: Json, request: Json) -> Json:
        if response := object_at(piece, "response"):
            return piece | {"response": self.without_echoes(response, request)}
        if text_at(piece, "type").endswith(_CALL_DELTAS):
            return {}
        if "output" not in piece:
            return piece
        return {k: v for k, v in piece.items() if k not in _SETTINGS and v != request.get(k)}


def _spoken(message: Json) -> tuple[str, ...]:
    if isinstance(content := message.get("content"), str):
        return (content,)
    return tuple(text_at(part, "text") + text_at(part, "refusal") for part in objects(content))


def _call(item: Json) -> Call | None:
    """Any item that awaits the client's answer is a call, also of a type that we do not know."""
    kind, call_id = text_at(item, "type"), text_at(item, "call_id")
    if kind.endswith("_output"):
        return None
    if not (call_id or kind in ("function_call", "custom_tool_call", "mcp_approval_request")):
        return None
    rest = {key: value for key, value in item.items() if key not in _ENVELOPE}
    arguments = arguments_of(item.get("arguments", item.get("input", rest)))
    name = text_at(item, "name") or kind.removesuffix("_call")
    return Call(call_id or text_at(item, "id"), name, arguments, kind)


def _joined(entries: list[Entry]) -> Entry:
    texts = tuple(text for entry in entries for text in entry.texts)
    return Entry("agent", texts, tuple(call for entry in entries for call in entry.calls))


def _said(output: list[Json]) -> Entry:
    """A call whose result is there too was run by the provider."""
    ran = {text_at(i, "call_id") for i in output if text_at(i, "type").endswith("_output")}
    texts = (text for item in output if item.get("type") == "message" for text in _spoken(item))
    calls = (call for item in output if (call := _call(item)) and call.id not in ran)
    return Entry("agent", tuple(texts), tuple(calls))


def _is_reference(item: Json) -> bool:
    return item.get("type") in ("item_reference", None) and "role" not in item


def _is_ours(item: Json) -> bool:
    return _OURS in text_at(item, "id")


def _as_input(item: Json) -> Json:
    """An item of ours as the upstream takes it. A call's id ends in the one that it had there."""
    prefix, _, own = item["id"].partition(_OURS)
    if "role" in item:
        return {"role": "assistant", "content": "".join(_spoken(item))}
    if not _is_reference(item):
        return {key: value for key, value in item.items() if key != "id"}
    return {"role": "developer", "content": WAS_STOPPED} if prefix == "msg" else item | {"id": own}


def _retold(result: Json, link: Link) -> Json:
    return {"role": "user", "content": stray_result(link, result["call_id"], result.get("output"))}


def _output(kind: str, call_id: str, text: str) -> Json:
    """The answer to a call, in the shape that its kind takes."""
    item: Json = {"type": f"{kind}_output", "call_id": call_id, "output": text}
    match kind:
        case "mcp_approval_request":
            refused = {"approval_request_id": call_id, "approve": False, "reason": text}
            return {"type": "mcp_approval_response", **refused}
        case "shell_call":
            failed = {"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}
            return item | {"output": [failed]}
        case "apply_patch_call":
            return item | {"status": "failed"}
    return item


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _event(name: str, **fields: object) -> Json:
    return {"type": f"response.{name}", "sequence_number": 0, **fields}


class _Events(StreamReader):
    """A stream gives each item up to three times. Where those differ, all of them are checked."""

    def __init__(self) -> None:
        self._added: dict[str, Json] = {}
        self._done: dict[str, Json] = {}
        self._deltas: defaultdict[str, list[str]] = defaultdict(list)
        self._response: Json = {}
        self._open: dict[str, object] = {}
        """The index of each item that is not done."""
        self._parts: list[Json] = []
        self._part_start = 0
        """Of the latest message: its finished parts, and the delta that begins its next."""
        self._number = -1

    def take(self, event: Json) -> str:
        kind, place = text_at(event, "type"), str(event.get("output_index"))
        self._response |= object_at(event, "response")
        if isinstance(number := event.get("sequence_number"), int):
            self._number = number
        self._follow(event, kind, place)
        if item := object_at(event, "item"):
            if kind.endswith(".done"):
                self._done[f"{place} {len(self._done)}"] = item
            else:
                self._added[place] = item
        elif kind in _TEXT_DELTAS:
            self._added.setdefault(place, {"type": "message"})
            self._deltas[place].append(text_at(event, "delta"))
        elif kind.endswith(_CALL_DELTAS):
            self._deltas[place].append(text_at(event, "delta"))
        return text_at(event, "delta") if kind == _TEXT_DELTAS[0] else ""

    def _follow(self, event: Json, kind: str, place: str) -> None:
        item, part = object_at(event, "item"), object_at(event, "part")
        is_done = bool(item) and kind.endswith(".done")
        if is_done:
            self._open.pop(place, None)
        elif item:
            self._open[place], self._parts, self._part_start = event.get("output_index"), [], 0
        elif kind == "response.content_part.done":
            self._parts.append(part)
            self._part_start = len(self._deltas.get(place, ()))
        self.has_calls = self.has_calls or _call(item) is not None
        self.is_between_calls = is_done and _call(item) is not None and not self._open
        said = _said([item]).text + text_at(part, "text") * ("content_part" in kind)
        said += text_at(event, "text") * (kind == "response.output_text.done")
        is_astray = kind in _TEXT_DELTAS and place not in self._open
        has_output = object_at(event, "response").get("output")
        if (
            is_astray
            or has_output
            or kind == _TEXT_DELTAS[1]
            or part.get("refusal")
            or (said and said not in "".join(self._deltas.get(place, ())))
        ):
            self.is_plain = False

    def open_items(self) -> list[str]:
        return [name] if (name := text_at(self._at(), "item_id")) else []

    def numbered(self, event: Json) -> Json:
        number = event.get("sequence_number")
        is_behind = isinstance(number, int) and number <= self._number
        return event | {"sequence_number": self._number + 1} if is_behind else event

    def write_text(self, text: str) -> Iterator[Json]:
        if not self._at():
            index = len(self._done) + len(self._open)
            name = f"msg{_OURS}{index}{text_at(self._response, 'id')[-32:]}"
            item = {"id": name, "type": "message", "role": "assistant", "status": "in_progress"}
            yield _event("output_item.added", output_index=index, item=item | {"content": []})
            yield _event("content_part.added", **self._at(), part=_text_part(""))
        yield _event("output_text.delta", **self._at(), delta=text, logprobs=[])

    def write_call(self, call: Json) -> Iterator[Json]:
        yield from self._close()
        # Under its own id the upstream would miss the reasoning that came before it.
        item = call | {"id": f"fc{_OURS}{text_at(call, 'id')}"}
        index = len(self._done) + len(self._open)
        key = {"function_call": "arguments", "custom_tool_call": "input"}.get(text_at(item, "type"))
        yield _event(
            "output_item.added", output_index=index, item=item | ({key: ""} if key else {})
        )
        if key:
            at, written = {"item_id": item["id"], "output_index": index}, text_at(item, key)
            yield _event(f"{item['type']}_{key}.delta", **at, delta=written)
            yield _event(f"{item['type']}_{key}.done", **at, **{key: written})
        yield _event("output_item.done", output_index=index, item=item)

    def write_ending(self, last: Json, request: Json) -> Iterator[Json]:
        yield from self._close()
        status = "incomplete" if last.get("status") == "incomplete" else "completed"
        own = {key: last.get(key) for key in ("usage", "incomplete_details")}
        own |= {"status": status, "output": list(self._done.values())}
        yield _event(status, response=self._response | own)

    def _at(self) -> Json:
        """The place of the open message's text, if one is open."""
        for place, index in self._open.items():
            if (item := self._added[place]).get("type") == "message":
                number = len(self._parts)
                return {"item_id": item.get("id"), "output_index": index, "content_index": number}
        return {}

    def _close(self) -> Iterator[Json]:
        if at := self._at():
            place = str(at["output_index"])
            text = "".join(self._deltas[place][self._part_start :])
            yield _event("output_text.done", **at, text=text, logprobs=[])
            yield _event("content_part.done", **at, part=_text_part(text))
            item = self._added[place] | {"status": "completed", "content": self._parts}
            yield _event("output_item.done", output_index=at["output_index"], item=item)

    def body(self) -> Json:
        streamed = []
        for place, pieces in self._deltas.items():
            item, text = self._added.get(place, {}), "".join(pieces)
            if item.get("type") == "message":
                streamed.append(item | {"content": "".join(_spoken(item)) + text})
            else:
                streamed.append(item | {"input" if "input" in item else "arguments": text})
        output = list(self._done.values())
        for version in (objects(self._response.get("output")), streamed):
            known, new = _said(output), _said(version).calls
            for item in version:
                if call := _call(item):
                    output += [item] * (call in new and call not in known.calls)
                elif _said([item]).text not in known.text:
                    output.append(item)
        return self._response | {"output": output}
