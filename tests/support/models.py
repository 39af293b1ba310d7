"""A loopback model server that speaks OpenAI's chat completions and Anthropic's Messages.

    async with fake_models() as fake:
        fake.on("arccheck", {"contradicts": [], "actsOn": []})
        async with Instar.open(":memory:", config={"models": fake.settings()}) as instar: ...

A script is a dict (sent as JSON), a string (sent as it is: prose), `HANG`, a status code, a
Starlette `Response`, or a function of the question's data that gives one of those. Unscripted, the
server extracts and confirms like the offline door, and gives 500 for the rest.
"""

import json
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from instar_adapters.testing import ScriptedModel
from instar_proto.questions import Prompt
from tests.support.loopback import serving

HANG = object()
CHAT = "chat"
"""The component of a request for the model of this name. Its function gets the whole body."""
TOKENS_IN, TOKENS_OUT = 100, 10


def completion(content, finish_reason="stop", **message):
    choice = {"role": "assistant", "content": content, **message}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "fake",
        "choices": [{"index": 0, "message": choice, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": TOKENS_IN,
            "completion_tokens": TOKENS_OUT,
            "total_tokens": TOKENS_IN + TOKENS_OUT,
        },
    }


def message(text, stop_reason="end_turn"):
    thinking = {"type": "thinking", "thinking": '{"a": "decoy"}', "signature": "s"}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "fake",
        "content": [thinking, {"type": "text", "text": text}],
        "stop_reason": stop_reason,
        "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT},
    }


class FakeModels:
    url: str
    """What `OPENAI_BASE_URL` or `ANTHROPIC_BASE_URL` takes."""

    def __init__(self):
        self.requests = []
        """The bodies, as dicts."""
        self.headers = []
        self.client_ports = set()
        self._scripts = {}

    def on(self, component, script):
        """Script one component. Only OpenAI requests name theirs."""
        self._scripts[component] = script

    def always(self, script):
        """Script every component that has no script of its own."""
        self.on(None, script)

    def asked(self, component):
        return sum(_component(body) == component for body in self.requests)

    def door(self, kind="openai", **settings):
        """A `[models.doors.NAME]` section."""
        return {"kind": kind, "base_url": self.url, "model": "fake", **settings}

    def settings(self, **settings):
        """A `[models]` section whose one door, `fake`, is this server."""
        return {"order": ["fake"], "doors": {"fake": self.door()}, **settings}

    async def _answer(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        self.client_ports.add(request.client.port)
        name, user = _component(body), body["messages"][-1]["content"]
        script = self._scripts.get(name, self._scripts.get(None))
        if script is None:
            try:
                script = await ScriptedModel()(Prompt(name, "", user, {}))
            except KeyError:
                script = 500
        elif callable(script) and not isinstance(script, Response):
            is_chat = name == CHAT
            script = script(
                body if is_chat else json.loads(user[user.index("{") : user.rindex("}") + 1])
            )
        if script is HANG:
            await request.receive()  # It returns when the client hangs up.
            return Response(status_code=499)
        if isinstance(script, Response):
            return script
        if isinstance(script, int):
            return JSONResponse({"error": {"type": "error", "message": user}}, script)
        text = script if isinstance(script, str) else json.dumps(script)
        return JSONResponse(
            (message if request.url.path.endswith("messages") else completion)(text)
        )


def _component(body):
    if body.get("model") == CHAT:
        return CHAT
    return body.get("response_format", {}).get("json_schema", {}).get("name")


@asynccontextmanager
async def fake_models():
    fake = FakeModels()
    paths = ("/chat/completions", "/v1/chat/completions", "/v1/messages")
    app = Starlette(routes=[Route(path, fake._answer, methods=["POST"]) for path in paths])
    async with serving(app) as fake.url:
        yield fake
