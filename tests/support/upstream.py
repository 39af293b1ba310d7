"""A loopback model for the proxy to stand before, and the makers' clients behind one interface."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import anthropic
import anyio
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from tests.support import responses, rules
from tests.support.loopback import serving

USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}


@dataclass
class Says:
    """A reply. In a stream it stops half way until `pause` is set, or there ends with `cut`."""

    text: str = ""
    calls: dict = field(default_factory=dict)
    pause: anyio.Event | None = None
    cut: bytes | None = None
    reasoning: str = ""
    pause_at: str | None = None
    """It pauses before the first event that holds this, in place of half way."""


class Upstream:
    url: str

    def __init__(self):
        self.requests, self.headers, self.queries = [], [], []
        self.script = []
        """The next replies: `Says`, text, a `Response`, or None to hang. Then it says "Fine."."""
        self.stored = {}
        """Of the Responses API: by a response's id, all the items up to its end."""
        self.thinks = False
        """Whether each of Anthropic's replies opens with thinking, signed over its prompt."""
        self.asked, self.left = anyio.Event(), anyio.Event()

    @property
    def shown(self):
        """The last request's messages, as text to search."""
        last = self.requests[-1]
        history = last.get("messages") or last["input"]
        return json.dumps(history, ensure_ascii=False).replace('\\"', '"')

    async def _answer(self, request):
        self.requests.append(body := await request.json())
        self.headers.append(request.headers)
        self.queries.append(request.url.query)
        self.asked.set()
        is_responses = request.url.path.endswith("responses")
        if is_responses and (fault := responses.fault_in(body, self.stored)):
            return JSONResponse({"error": {"message": fault}}, 400)
        is_openai = request.url.path.endswith("completions")
        rule = rules.chat_fault if is_openai else rules.anthropic_fault
        if not is_responses and (fault := rule(body)):
            error = {"type": "invalid_request_error", "message": fault}
            return JSONResponse({"type": "error", "error": error}, 400)
        says = self.script.pop(0) if self.script else "Fine."
        if says is None:
            await request.receive()  # It returns when the proxy hangs up.
            self.left.set()
            return Response(status_code=499)
        if isinstance(says, Response):
            return says
        says = Says(says) if isinstance(says, str) else says
        calls = [(f"call{len(self.requests)}{name}", name, a) for name, a in says.calls.items()]
        if self.thinks and not (is_openai or is_responses):
            says = replace(says, reasoning=rules.signature(body))
        headers = {"x-request-id": "r1", "set-cookie": "seen=1"}
        if is_responses:
            whole = responses.response(body, len(self.requests), says, calls, self.stored)
            if not body.get("stream"):
                return JSONResponse(whole | {"novelty": 1}, headers=headers)
            events = responses.events(whole)
            half = next((n for n, e in enumerate(events) if "output_text.delta" in e), 0) + 1
            stream = self._stream(says, events, half)
            return StreamingResponse(stream, headers=headers, media_type="text/event-stream")
        if not body.get("stream"):
            whole = (_completion if is_openai else _message)(says.text, calls, says.reasoning)
            return JSONResponse(whole | {"novelty": 1}, headers=headers)
        events = list((_chunks if is_openai else _events)(says.text, calls, says.reasoning))
        mark = '"content": "' if is_openai else "text_delta"
        half = next(place for place, event in enumerate(events) if mark in event) + 1
        stream = self._stream(says, events, half)
        return StreamingResponse(stream, headers=headers, media_type="text/event-stream")

    async def _stream(self, says, events, half):
        if says.pause_at:
            half = next(place for place, event in enumerate(events) if says.pause_at in event)
        yield "".join(events[:half])
        if says.cut is not None:
            yield says.cut
            return
        try:
            if says.pause:
                await says.pause.wait()
        except anyio.get_cancelled_exc_class():
            self.left.set()
            raise
        rest = "".join(events[half:]).encode()
        for start in range(0, len(rest), 211):  # An event need not come in one piece.
            yield rest[start : start + 211]


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _completion(text, calls, reasoning=""):
    listed = [
        {"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}}
        for i, n, a in calls
    ]
    message = {"role": "assistant", "content": text} | ({"tool_calls": listed} if calls else {})
    message |= {"reasoning_content": reasoning} if reasoning else {}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    head = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m"}
    return head | {"choices": [choice], "usage": USAGE}


def _chunks(text, calls, reasoning):
    def chunk(delta, finish=None):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        usage = {"usage": USAGE} if finish else {}
        return f"data: {json.dumps(head | {'choices': choices} | usage)}\n\n"

    first, second = _halves(text)
    if reasoning:
        yield chunk({"reasoning_content": reasoning})
    yield chunk({"role": "assistant", "content": first})
    yield chunk({"content": second})
    for index, (call_id, name, arguments) in enumerate(calls):
        opening = {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        yield chunk({"tool_calls": [{"index": index, **opening}]})
        for half in _halves(json.dumps(arguments)):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    yield chunk({}, "tool_calls" if calls else "stop")
    yield "data: [DONE]\n\n"


def _message(text, calls, reasoning=""):
    content = (
        [{"type": "thinking", "thinking": reasoning, "signature": reasoning}] if reasoning else []
    )
    content += [{"type": "text", "text": text}]
    content += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
    head = {"id": "m1", "type": "message", "role": "assistant", "model": "m"}
    ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    return head | ending | {"content": content, "usage": {"input_tokens": 7, "output_tokens": 3}}


def _events(text, calls, reasoning):
    def event(kind, **data):
        return f"event: {kind}\r\ndata: {json.dumps({'type': kind, **data})}\r\n\r\n"

    whole = _message(text, calls, reasoning)
    yield event("message_start", message=whole | {"content": [], "stop_reason": None})
    for index, block in enumerate(whole["content"]):
        if block["type"] == "thinking":
            empty = block | {"thinking": "", "signature": ""}
            yield event("content_block_start", index=index, content_block=empty)
            for key in ("thinking", "signature"):
                delta = {"type": f"{key}_delta", key: reasoning}
                yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
            continue
        is_text = block["type"] == "text"
        empty = block | ({"text": ""} if is_text else {"input": {}})
        yield event("content_block_start", index=index, content_block=empty)
        for half in _halves(text if is_text else json.dumps(block["input"])):
            delta = {"type": "input_json_delta", "partial_json": half}
            delta = {"type": "text_delta", "text": half} if is_text else delta
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=ending, usage={"output_tokens": 3})
    yield event("message_stop")


@asynccontextmanager
async def fake_upstream():
    upstream = Upstream()
    paths = ("/v1/chat/completions", "/v1/messages", "/v1/responses")

    async def echo(request):
        seen = {"path": request.url.path, "body": (await request.body()).decode()}
        return JSONResponse(seen | {"data": [{"id": "m"}], "input_tokens": 7})

    routes = [Route(path, upstream._answer, methods=["POST"]) for path in paths]
    app = Starlette(routes=[*routes, Route("/{rest:path}", echo, methods=["GET", "POST"])])
    async with serving(app) as upstream.url:
        yield upstream


@dataclass
class Got:
    text: str
    calls: dict
    tokens_in: int | None
    raw: object


class Chat:
    """A client that keeps its history, as an application does."""

    def __init__(self, client, model="m"):
        self.client, self.history, self.model = client, [], model

    async def say(self, content, **options):
        self.history.append({"role": "user", "content": content})
        return await self.go_on(**options)


class OpenAIChat(Chat):
    sdk, path = openai, "/v1/chat/completions"

    @classmethod
    def at(cls, url, key, **options):
        return cls(openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, **options))

    async def go_on(self, stream=False, tools=(), on_text=None, **options):
        request = {"model": self.model, "messages": self.history, **options}
        if tools:
            request["tools"] = [{"type": "function", "function": {"name": n}} for n in tools]
        if stream:
            state = ChatCompletionStreamState()
            usage = {"stream_options": {"include_usage": True}}
            chunks = await self.client.chat.completions.create(stream=True, **usage, **request)
            async with chunks:
                async for chunk in chunks:
                    state.handle_chunk(chunk)
                    if on_text and chunk.choices and chunk.choices[0].delta.content:
                        on_text()
            whole = state.current_completion_snapshot
        else:
            whole = await self.client.chat.completions.create(**request)
        message = whole.choices[0].message
        calls = [
            (call.id, call.function.name, json.loads(call.function.arguments))
            for call in message.tool_calls or ()
        ]
        self.history.append(_completion(message.content, calls)["choices"][0]["message"])
        return Got(message.content, {n: a for _, n, a in calls}, whole.usage.prompt_tokens, whole)

    async def give_result(self, text, **options):
        for call in self.history[-1]["tool_calls"]:
            self.history.append({"role": "tool", "tool_call_id": call["id"], "content": text})
        return await self.go_on(**options)


class AnthropicChat(Chat):
    sdk, path = anthropic, "/v1/messages"

    @classmethod
    def at(cls, url, key, **options):
        return cls(anthropic.AsyncAnthropic(base_url=url, api_key=key, max_retries=0, **options))

    async def go_on(self, stream=False, tools=(), on_text=None, **options):
        request = {"model": self.model, "max_tokens": 99, "messages": self.history, **options}
        if tools:
            request["tools"] = [{"name": n, "input_schema": {"type": "object"}} for n in tools]
        if stream:
            async with self.client.messages.stream(**request) as events:
                async for event in events:
                    if on_text and event.type == "text":
                        on_text()
                whole = await events.get_final_message()
        else:
            whole = await self.client.messages.create(**request)
        text = "".join(block.text for block in whole.content if block.type == "text")
        calls = [(b.id, b.name, b.input) for b in whole.content if b.type == "tool_use"]
        thought = "".join(block.signature for block in whole.content if block.type == "thinking")
        content = _message(text, calls, thought)["content"]
        self.history.append({"role": "assistant", "content": content})
        return Got(text, {n: a for _, n, a in calls}, whole.usage.input_tokens, whole)

    async def give_result(self, text, **options):
        calls = [block for block in self.history[-1]["content"] if block["type"] == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": c["id"], "content": text} for c in calls]
        return await self.say(results, **options)


class ResponsesChat(OpenAIChat):
    """With `is_chained`, it names the previous response and sends only what is new."""

    path, is_chained, previous, known = "/v1/responses", False, None, 0

    async def go_on(self, stream=False, tools=(), on_text=None, **options):
        request = {"model": self.model, "input": self.history, **options}
        if self.is_chained and self.previous:
            request |= {"input": self.history[self.known :], "previous_response_id": self.previous}
        if tools:
            request["tools"] = [{"type": "function", "name": n} for n in tools]
        if stream:
            deltas = []
            async with self.client.responses.stream(**request) as events:
                async for event in events:
                    if event.type == "response.output_text.delta":
                        deltas.append(event.delta)
                        if on_text:
                            on_text()
                whole = await events.get_final_response()
            assert "".join(deltas) == whole.output_text
        else:
            whole = await self.client.responses.create(**request)
        self.history += [item.to_dict(warnings=False) for item in whole.output]
        self.previous, self.known = whole.id, len(self.history)
        calls = {i.name: json.loads(i.arguments) for i in whole.output if i.type == "function_call"}
        self.calls = [i.call_id for i in whole.output if i.type == "function_call"]
        return Got(whole.output_text, calls, whole.usage.input_tokens, whole)

    async def give_result(self, text, **options):
        for call_id in self.calls:
            self.history.append(
                {"type": "function_call_output", "call_id": call_id, "output": text}
            )
        return await self.go_on(**options)


class ChainedChat(ResponsesChat):
    is_chained = True
