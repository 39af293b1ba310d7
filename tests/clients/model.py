"""The model that the clients talk to: a script, streamed in the shape of each maker's API."""

import json
from contextlib import asynccontextmanager
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.support.loopback import serving

ASIDE = "<state_snapshot>Much was done.</state_snapshot>"
"""The answer to a request for a title or a summary, in the shape that Gemini CLI asks for."""


class Call(NamedTuple):
    name: str
    arguments: dict | str
    """Text is the input of a custom tool."""
    namespace: str | None = None


class Model:
    url: str

    def __init__(self):
        self.script = []
        """The next replies, each text or a `Call`. After them it says "Done."."""
        self.requests = []
        """The bodies of those that the script answered."""
        self.subagents_script, self.subagents_requests = [], []
        self.is_main = lambda body: body.get("tools") or "additional_tools" in str(body)
        """Any other request, as for a title, leaves the script alone."""

    def shown(self, index=-1):
        return json.dumps(self.requests[index], ensure_ascii=False)

    async def _answer(self, request):
        body, reply = await request.json(), ASIDE
        if "count" in request.url.path:
            return JSONResponse({"input_tokens": 9, "totalTokens": 9})
        if self.is_main(body):
            script, requests = self.script, self.requests
            if _is_subagents(request.headers, body):
                script, requests = self.subagents_script, self.subagents_requests
            requests.append(body)
            reply = script.pop(0) if script else "Done."
        shape = _SHAPES.get(request.url.path.rpartition("/")[2], _gemini)
        whole, events = shape(reply, f"{len(self.requests)}x{id(body)}", body.get("model"))
        if not (body.get("stream") or "stream" in request.url.path):
            return JSONResponse(whole)
        lines = [
            f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
            if isinstance(event, dict) and "type" in event
            else f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
            for event in events
        ]
        return Response("".join(lines), media_type="text/event-stream")


def _is_subagents(headers, body):
    is_marked = {"x-claude-code-agent-id", "x-openai-subagent"} & set(headers)
    return is_marked or "complete_task" in str(body.get("tools"))


def _messages(reply, key, model):
    if isinstance(reply, Call):
        empty = {"type": "tool_use", "id": f"toolu_{key}", "name": reply.name, "input": {}}
        block, stop = empty | {"input": reply.arguments}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    else:
        empty, block = {"type": "text", "text": ""}, {"type": "text", "text": reply}
        delta, stop = {"type": "text_delta", "text": reply}, "end_turn"
    usage = {"input_tokens": 9, "output_tokens": 3}
    head = {"id": f"msg_{key}", "type": "message", "role": "assistant", "model": model}
    return head | {"content": [block], "stop_reason": stop, "usage": usage}, [
        {"type": "message_start", "message": head | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def _completions(reply, key, model):
    said, stop = {"role": "assistant", "content": reply}, "stop"
    if isinstance(reply, Call):
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": f"call_{key}", "type": "function", "function": function}
        said, stop = said | {"content": None, "tool_calls": [call]}, "tool_calls"
    head = {"id": f"chatcmpl-{key}", "object": "chat.completion", "created": 1, "model": model}
    usage = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}
    chunk, end = head | {"object": "chat.completion.chunk"}, {"index": 0, "finish_reason": stop}
    return head | {"choices": [end | {"message": said}], "usage": usage}, [
        chunk | {"choices": [{"index": 0, "delta": said, "finish_reason": None}]},
        chunk | {"choices": [end | {"delta": {}}], "usage": usage},
        "[DONE]",
    ]


def _responses(reply, key, model):
    item = {"id": f"item_{key}", "status": "completed"}
    where, deltas = {"item_id": item["id"], "output_index": 0, "content_index": 0}, []
    if not isinstance(reply, Call):
        part = {"type": "output_text", "text": reply, "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [part]}
        empty = item | {"content": []}
        deltas = [{"type": "response.output_text.delta", "delta": reply, **where}]
    elif isinstance(reply.arguments, str):
        item |= {"type": "custom_tool_call", "call_id": f"call_{key}", "name": reply.name}
        empty, item = item | {"input": ""}, item | {"input": reply.arguments}
    else:
        item |= {"type": "function_call", "call_id": f"call_{key}", "name": reply.name}
        item |= {"namespace": reply.namespace} if reply.namespace else {}
        empty, item = item | {"arguments": ""}, item | {"arguments": json.dumps(reply.arguments)}
    head = {"id": f"resp_{key}", "object": "response", "created_at": 1, "model": model}
    usage = {"input_tokens": 9, "output_tokens": 3, "total_tokens": 12}
    whole = head | {"status": "completed", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": empty},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def _gemini(reply, key, model):
    part = {"text": reply}
    if isinstance(reply, Call):
        part = {"functionCall": {"name": reply.name, "args": reply.arguments}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    whole = {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 50_000}}
    return whole, [whole]


_SHAPES = {"messages": _messages, "completions": _completions, "responses": _responses}


@asynccontextmanager
async def scripted_model():
    model = Model()
    app = Starlette(routes=[Route("/{path:path}", model._answer, methods=["POST"])])
    async with serving(app) as model.url:
        yield model
