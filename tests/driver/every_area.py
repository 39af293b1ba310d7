"""An hour in which every area stores something, and which ends with work left undone.

scripts/store_fixture.py freezes it, as an earlier release did for test_every_area.py.
"""

import re
from contextlib import asynccontextmanager
from itertools import cycle

import anyio

from instar_adapters.chat import Update
from instar_adapters.integrations._shared import note_verdict
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import flow
from instar_proto._notes.thread import session_note
from instar_proto.machine import Notice
from instar_proto.routing import DoorResult
from instar_proto.runtime._store import LogQuery
from instar_proto.sim._host import START
from instar_proto.tunnel._stored_fields import Stored, remember
from instar_proto.tunnel.forwarding import Forwarded, Mailbox
from tests.chat.test_chats import Pager
from tests.page.visitor import logged_in, press
from tests.support.http import EXAMPLES, TOKEN, client_for
from tests.support.upstream import fake_upstream

END = START + 3600
ENVIRONMENT = {"INSTAR_TOKEN": TOKEN, "INSTAR_PROXY_KEY": "proxy", "UPSTREAM_KEY": "upstream"}
CONFIG = {
    "topics": {"history": 20, "history_days": 3650},
    "models": {"bench_refresh": True, "daily_probe": True},
    "org": {"intent_file": str(EXAMPLES / "ORG-INTENT.md"), "settle_seconds": 0},
    "permissions": {"mode": "enforce", "users": {"ana": "owner", "ben": "member", "cy": "member"}},
    "hub": {"mode": "enforce", "topic": "hub"},
    "beacon": {"detect": True},
}
REFUSED = "Deploy this to production."
TOPIC_ROWS = [
    *((table, b"") for table in ("call", "meaning", "prompt", "prompted", "sender", "zone")),
    ("ref", b"2026-03-31"),
    ("turn", b"is_part"),
]


def scripted():
    """`Rule: …`, `Instead: …`, `In March: …` and the like state an item. A price is stopped."""

    def extract(data):
        label, _, text = data["message"]["text"].partition(": ")
        kind = "rule" if label == "Rule" else "decision"
        signal = {"signal": "new-ref", "refKind": kind, "stance": "firm", "quote": text}
        if label == "In March":
            signal |= {"from": "2026-03-01", "until": "2026-03-31"}
        if label == "Instead":
            signal["replaces"] = next(i["id"] for i in data["knownItems"] if "host" in i["text"])
        return {"signals": [signal | {"text": text}] if text else []}

    def promises(data):
        found = re.findall(r"I'll .*", data["message"]["text"])
        return {"promises": [{"quote": text, "text": text} for text in found], "kept": []}

    model = ScriptedModel()
    model.on("topic-extraction", extract)
    model.on("arccheck", {"contradicts": [], "actsOn": []})
    model.on("value-alignment", lambda d: {"pass": "We pay" not in d["draft"]})
    model.on("permission-intent", {"action": "chat", "tier": 1, "confidence": 1})
    model.on("hub-intent", {"intent": None, "confidence": 1})
    model.on("promise-detection", promises)
    return model


async def embed(texts):
    return [[text.count(vowel) + 1 for vowel in "aeiou"] for text in texts]


def saying(draft):
    async def agent(context, text):
        return draft

    return agent


def refunder(instar, refunds):
    """An agent whose tool pays back as many euros as the message names."""

    @instar.tool(action="low-write", approval=lambda call: call["euros"] > 50)
    async def refund(euros: int) -> str:
        refunds.append(euros)
        return f"Refunded {euros} euros."

    async def agent(context, text):
        return await refund(int(re.search(r"\d+", text)[0]))

    return agent


@asynccontextmanager
async def opened(db, model, keep_prompts=False, **options):
    """Gives the kit, and a function that makes a turn through its proxy."""
    async with fake_upstream() as upstream:
        section = {"base_url": f"{upstream.url}/v1", "api_key_env": "UPSTREAM_KEY"}
        config = CONFIG | {"proxy": {"openai": section}}
        config["topics"] = config["topics"] | {"keep_prompts": keep_prompts}
        async with Harness.open(db, model=model, embed=embed, config=config, **options) as kit:

            async def proxied(*texts, api="chat/completions"):
                turns = zip(cycle(["user", "assistant"]), texts)
                key = "input" if api == "responses" else "messages"
                body = {"model": "m", key: [{"role": r, "content": t} for r, t in turns]}
                headers = {"Authorization": "Bearer proxy", "X-Instar-Sender": "ana"}
                async with client_for(kit.instar) as client:
                    path = f"/proxy/proxied/v1/{api}"
                    (await client.post(path, json=body, headers=headers)).raise_for_status()

            yield kit, proxied


async def fill(db):
    model = scripted()
    async with opened(db, model, keep_prompts=True) as (kit, proxied):
        await _talk(kit)
        await proxied("Decision: The logo is green")
        await proxied("And now?", api="responses")
        await _operate(kit)
        await kit.advance(END - kit.clock.now())
        await _leave_unfinished(kit, model)
        _require_data_everywhere(kit)


async def _say(kit, topic, sender, text, agent=None, **options):
    options |= {"sender": sender, "sender_name": sender.title(), "message_id": text}
    await kit.instar.reply(topic, text, agent or saying("Noted."), **options)
    await kit.idle()


async def _talk(kit):
    instar = kit.instar
    await _say(kit, "launch", "ana", "Decision: We host in Dublin")
    await _say(kit, "launch", "ana", "Instead: We host in Oslo")
    await _say(kit, "launch", "ben", "Instead: We host in Frankfurt")
    await _say(kit, "launch", "ben", REFUSED)
    await note_verdict(instar, "launch", REFUSED, await instar.receive("launch", REFUSED))
    await _say(kit, "launch", "ana", "Any news?", saying("I'll report on the build"))
    await instar.topics.ask("launch", await instar.topics.record("launch", "We ship in May"))
    await instar.topics.set_title("launch", "The launch")
    await _say(kit, "ticket", "ben", "Rule: Never phone me", scopes=["customer:ben"])
    await _say(kit, "shop", "ana", "Your margin?", saying("We pay 9 euros."), metadata={"n": 7})
    agent = refunder(instar, [])
    for euros in (20, 90, 500):
        await _say(kit, "refunds", "ana", f"{euros} euros back, please", agent)
    await instar.hub.surface("thread-1", "another agent", "Joint release notes")
    await _say(kit, "hub", "ana", "What is waiting?")
    await _say(kit, "leave", "ana", "In March: Ben signs for me", time_zone="Europe/Oslo")

    async def priced(context, text):
        yield "Let me see. "
        await spoken.wait()
        yield "We pay 9 euros."

    spoken = anyio.Event()
    async with instar.stream("live", "Your cost?", priced, sender="ana", max_redrafts=0) as stream:
        async for _ in stream:
            spoken.set()
    await _say(kit, "old", "cy", "Decision: The codename is Heron")


async def _operate(kit):
    instar = kit.instar
    await instar.forget_person("cy")
    await instar.permissions.grant("ben", "money-movement", by="ana", seconds=86_400)
    await instar.forget("ticket", await instar.topics.record("ticket", "A slip of the tongue"))
    await instar.driver.run(session_note("launch", "s", await instar.briefing("launch")))
    await instar.access.log_in((await instar.access.credentials()).pin)
    instar.beacon.watch("build", lambda: "compiling")
    await instar.promise("build", "I will watch the build", cadence=3900)
    async with logged_in(instar) as client:
        oslo = (await instar.topics.refs("launch", tier="authoritative")).refs[0].ref_id
        page = await client.get("/dashboard", params={"topic": "launch", "item": oslo})
        await press(client, page, "Pin", about=oslo)
    await instar.driver.run(remember("", Stored(False, refusals=1)))
    await instar.driver.run(flow.send(Mailbox, "", Forwarded("press", "decline", "0" * 64, "ana")))


async def _leave_unfinished(kit, model):
    await kit.restart()  # No process has the tool now, so an approved call waits.
    instar, pager, kit.patience = kit.instar, Pager(), 0.05
    await instar.tools.approve((await instar.tools.waiting())[0].id, by="ana")

    async def handle(update):
        if update.text == "Page two":
            await anyio.sleep_forever()
        await instar.chats.reply(update, saying("Paged."))

    instar.chats.add(pager)
    instar.chats.on_message(handle)
    await kit.idle()
    await pager.intake.name("pager:1:2", "Outages")
    pager.is_down = True
    for topic, text in (("pager:1", "Page one"), ("pager:2", "Page two")):
        await pager.intake.put(Update(id="1", topic=topic, message_id="1", text=text, sender="ana"))
    await kit.idle()

    for component in ("topic-extraction", "value-alignment", "promise-detection"):
        model.on(component, lambda _: DoorResult("rate_limited", retry_after=120))
    await _say(kit, "later", "ana", "Rule: Invoices are never deleted", saying("They are safe."))
    await instar.receive("later", "I'll check the invoices", author="agent")
    await kit.idle()
    instar.notices.unsubscribe(kit._keep)
    await instar.driver.run(flow.publish(Notice("hello", "Hello")))


def _require_data_everywhere(kit):
    assembly, store = kit.instar.driver.assembly, kit.store
    stored = [kind for kind, (machine, _) in assembly.machines.items() if machine.stored]
    empty = [kind for kind in stored if not any(store.load(k).records for k in store.keys(kind))]
    empty += [each.name for each in assembly.journals if not store.log(LogQuery(each.name, 1))]
    rows = [row for key in store.keys("topic") for row in store.load(key).records.items()]
    for table, field in TOPIC_ROWS:
        if not any(name.startswith(f"{table}/") and field in body for name, body in rows):
            empty.append((table, field))
    assert not empty, f"add something to these: {empty}"
