"""The way in, with a crash at every step and with two processes."""

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import ScriptedModel
from instar_proto import conversation, flow, hub, routing
from instar_proto.conversation import Config, Incoming
from instar_proto.hub import CreateTopic, ListTopics
from instar_proto.hub.machine import Hub
from instar_proto.hub.settings import HubSettings
from instar_proto.hub.views import AUDIT
from instar_proto.message import Message
from instar_proto.permissions import PermissionSettings
from instar_proto.permissions.views import LEDGER
from instar_proto.sim import Host
from instar_proto.sim._host import Outcome
from instar_proto.topics import Topic

CONFIG = Config(
    models=routing.RoutingSettings(order=("callable",)),
    permissions=PermissionSettings("enforce", {"olga": "owner"}),
    hub=HubSettings("live", "hub"),
)


def answer(attempt):
    replies = {"permission-intent": '{"action": "chat", "tier": 0}'}
    if attempt.question.component == "hub-intent" and attempt.question.message == "open this":
        replies["hub-intent"] = '{"intent": "open", "confidence": 1}'
    reply = replies.get(attempt.question.component, '{"signals": [], "intent": null}')
    return Outcome(routing.DoorResult("ok", reply), after=1)


def test_a_crash_after_any_step_loses_and_doubles_nothing():
    steps = 0
    while crash_and_redeliver(steps):
        steps += 1
    assert steps > 40


def crash_and_redeliver(steps):
    """Says whether the crash came while there was still work to do."""
    made = {}

    def create(task):
        made[str(len(made))] = task.name
        return Outcome(str(len(made) - 1), after=1)

    def receive(text):
        incoming = Incoming("hub", Message(text, "user", text, "olga"))
        return conversation.receive(host.assembly, CONFIG, incoming)

    host = Host(lambda new_id: conversation.assemble(CONFIG, new_id))
    host.handle(routing.Attempt, answer)
    host.handle(ListTopics, lambda task: Outcome(dict(made)))
    host.handle(CreateTopic, create)
    for thread in ("old", "new"):
        host.run(hub.surface(CONFIG.hub, thread, "planner-bot", f"The {thread} plan"))
    texts = ("open this", "We host in Dublin")
    for text in texts:
        host.start(receive(text))
    end = host.now + 10
    was_busy = all(host.step(end) for _ in range(steps))
    host.crash(down=1)

    assert [host.run(receive(text)).deliver for text in texts] == [False, True]
    host.advance(300)
    assert len(host.run(flow.entries(LEDGER, 10))) == 2
    assert [r.entry.decision for r in host.run(flow.entries(AUDIT, 10))].count("swallow") == 1
    conversations = host.run(flow.read(Hub, "", lambda machine, _: machine.conversations()))
    assert [each.topic for each in conversations] == [None, "0"]
    assert made == {"0": "The new plan"}
    kept = host.machine(Topic, "hub").history.every()
    assert sorted((entry.text, entry.is_refused) for entry in kept) == [
        ("We host in Dublin", False),
        ("open this", True),
    ]
    return was_busy


@pytest.mark.anyio
async def test_two_processes_that_judge_one_message_agree_on_the_first_verdict(tmp_path):
    asking, results = [], []
    both_ask = anyio.Event()

    async def disagree(data):
        asking.append(tier := 4 * len(asking))
        if len(asking) == 2:
            both_ask.set()
        await both_ask.wait()
        return {"action": "chat", "tier": tier}

    async def receive(instar):
        results.append(await instar.receive("t", "hm", sender="mia", message_id="m"))

    model = ScriptedModel()
    model.on("permission-intent", disagree)
    config = {"permissions": {"mode": "enforce", "users": {"mia": "member"}}}
    async with (
        Instar.open(tmp_path / "a.db", model=model, config=config) as one,
        Instar.open(tmp_path / "a.db", model=model, config=config) as other,
    ):
        async with anyio.create_task_group() as group:
            group.start_soon(receive, one)
            group.start_soon(receive, other)
        [row] = await one.permissions.ledger()
    assert sorted(result.duplicate for result in results) == [False, True]
    assert {result.deliver for result in results} == {row.entry.allowed}
