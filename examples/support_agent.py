"""A shop's support agent behind FastAPI, with a refund tool, rules and a staff release.

    INSTAR_TOKEN=... OPENAI_API_KEY=... MODEL=gpt-5.4-mini uvicorn support_agent:app

Customers use `/chat`, or `/chat/stream` to read the answer as it is written. Staff use the routes
under `/instar`, with the token, or the commands `instar-proto org` and `instar-proto calls`.
`X-Customer` stands for your own login.
"""

import json
import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import httpx
from fastapi import Body, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse

from instar_adapters.starlette import Service
from instar_proto import AnswerPending
from instar_proto.conversation import TurnContext
from instar_proto.machine import Notice

MODEL = os.environ.get("MODEL", "gpt-5.4-mini")
BASE_URL = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
CONFIG = {
    "org": {"intent_file": str(Path(__file__).with_name("ORG-INTENT.md"))},
    "permissions": {
        "mode": "enforce",
        "default_role": "contributor",
        "ask_freely": True,
        # Customers may have their own money back. The tool's own tests set the limits.
        "tools": {"refund": "low-write"},
    },
}
REFUND = {
    "name": "refund",
    "description": "Pay back some or all of an order.",
    "parameters": {
        "type": "object",
        "properties": {"order": {"type": "string"}, "euros": {"type": "number"}},
        "required": ["order", "euros"],
        "additionalProperties": False,
    },
    "strict": True,
}

refunds: list[tuple[str, str, float]] = []  # Your order system, which knows whose an order is.
outbox: defaultdict[str, dict[str, str]] = defaultdict(dict)  # Your way to reach a customer later.


def tell_customer(notice: Notice) -> None:
    """Released drafts and approved calls come as notices. One may come twice, with the same id."""
    if notice.topic:
        outbox[notice.topic][notice.id] = notice.text


service = Service("support.db", model=f"openai:{MODEL}", config=CONFIG, on_notice=tell_customer)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    model = httpx.AsyncClient(base_url=BASE_URL, headers=headers, timeout=60)
    async with service.lifespan(), model as app.state.model:

        @service.instar.tool(
            key="order",
            only_if=lambda call: 0 < call["euros"] <= 2000,
            approval=lambda call: call["euros"] > 50,
        )
        async def refund(order: str, euros: float) -> str:
            refunds.append((service.instar.tools.current.sender, order, euros))
            return f"The order system confirms a refund of {euros} euros for {order}."

        app.state.refund = refund
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/instar", service)


async def agent(context: str, text: str, turn: TurnContext) -> AsyncIterator[str]:
    """A plain tool loop. A redraft starts it afresh, and the refund still runs only once."""
    roles = {"user": "user", "agent": "assistant"}
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": f"You answer a bicycle shop's customers.\n\n{context}"},
        *({"role": roles[t.author], "content": t.text} for t in turn.turns if t.author in roles),
        {"role": "user", "content": text},
    ]
    for _ in range(5):
        tools = [{"type": "function", "function": REFUND}]
        body = {"model": MODEL, "messages": messages, "tools": tools, "stream": True}
        said, calls = "", {}
        async for delta in deltas(body):
            said += delta.get("content") or ""
            yield delta.get("content") or ""
            for part in delta.get("tool_calls") or ():
                if (call := calls.setdefault(part.pop("index"), part)) is not part:
                    call["function"]["arguments"] += part["function"]["arguments"]
        if not calls:
            return
        messages.append({"role": "assistant", "content": said, "tool_calls": [*calls.values()]})
        for call in calls.values():
            result = await app.state.refund(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    yield "Sorry, I could not finish that."


async def deltas(body: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
    async with app.state.model.stream("POST", "chat/completions", json=body) as response:
        async for line in response.raise_for_status().aiter_lines():
            if line.startswith("data: {"):
                for choice in json.loads(line[6:])["choices"]:
                    yield choice["delta"]


Customer = Annotated[str, Header(alias="X-Customer", pattern=r"^[\w-]{1,64}$")]
Text = Annotated[str, Body(max_length=4000)]
MessageId = Annotated[str, Body(pattern=r"^[\w-]{1,64}$")]


@app.post("/chat")
async def chat(customer: Customer, text: Text, message_id: MessageId) -> dict[str, str | None]:
    try:
        turn = await service.instar.reply(
            customer, text, agent, sender=customer, message_id=message_id, channel="web"
        )
    except AnswerPending as pending:
        raise HTTPException(503, str(pending), {"Retry-After": "20"}) from None
    return {"text": turn.text}


@app.post("/chat/stream")
async def chat_stream(customer: Customer, text: Text, message_id: MessageId) -> StreamingResponse:
    async def pieces() -> AsyncIterator[str]:
        async with service.instar.stream(
            customer, text, agent, sender=customer, message_id=message_id, channel="web"
        ) as stream:
            async for piece in stream:
                yield piece

    return StreamingResponse(pieces(), media_type="text/plain")


@app.get("/chat")
async def later_messages(customer: Customer) -> list[str]:
    return list(outbox.get(customer, {}).values())
