"""A shop's support agent behind FastAPI, with a refund tool, rules and a staff release.

    INSTAR_TOKEN=... OPENAI_API_KEY=... MODEL=gpt-5.4-mini uvicorn support_agent:app

Customers use `/chat`. Staff use the routes under `/instar`, with the token, or the commands
`instar-proto org` and `instar-proto calls`. `X-Customer` stands for your own login.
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


async def agent(context: str, text: str, turn: TurnContext) -> str:
    """A plain tool loop. A redraft starts it afresh, and the refund still runs only once."""
    roles = {"user": "user", "agent": "assistant"}
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": f"You answer a bicycle shop's customers.\n\n{context}"},
        *({"role": roles[t.author], "content": t.text} for t in turn.turns if t.author in roles),
        {"role": "user", "content": text},
    ]
    for _ in range(5):
        tools = [{"type": "function", "function": REFUND}]
        body = {"model": MODEL, "messages": messages, "tools": tools}
        response = await app.state.model.post("chat/completions", json=body)
        messages.append(said := response.raise_for_status().json()["choices"][0]["message"])
        if not said.get("tool_calls"):
            return said["content"] or ""
        for call in said["tool_calls"]:
            result = await app.state.refund(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return "Sorry, I could not finish that."


@app.post("/chat")
async def chat(
    x_customer: Annotated[str, Header(pattern=r"^[\w-]{1,64}$")],
    text: Annotated[str, Body(max_length=4000)],
    message_id: Annotated[str, Body(pattern=r"^[\w-]{1,64}$")],
) -> dict[str, str | None]:
    try:
        turn = await service.instar.reply(
            x_customer, text, agent, sender=x_customer, message_id=message_id, channel="web"
        )
    except AnswerPending as pending:
        raise HTTPException(503, str(pending), {"Retry-After": "20"}) from None
    return {"text": turn.text}


@app.get("/chat")
async def later_messages(x_customer: Annotated[str, Header()]) -> list[str]:
    return list(outbox.get(x_customer, {}).values())
