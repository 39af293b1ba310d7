"""A whole turn with the permission gate on, in your own loop: no async library and no threads."""

import secrets
import time

from instar_proto import conversation
from instar_proto.message import Message
from instar_proto.permissions import PermissionSettings
from instar_proto.questions.offline import answer_offline
from instar_proto.routing import Attempt, DoorResult, RoutingSettings
from instar_proto.runtime import Host, MemoryStore

config = conversation.Config(
    models=RoutingSettings(order=("callable",)),
    permissions=PermissionSettings(mode="enforce", users={"ana": "owner", "ben": "member"}),
)
assembly = conversation.assemble(config, lambda: secrets.token_hex(16))
host = Host(assembly, MemoryStore(), time.time, timer=time.monotonic)


def do(task):
    """All of the I/O. Answer at once, as here, or keep the request and finish it later."""
    match task:
        case Attempt(question=question):  # Send question.prompt() to any model.
            text = answer_offline(question)
            return DoorResult("ok", text) if text else DoorResult("unavailable")
        case conversation.Write(context=briefing):  # Your agent.
            print(briefing or "(no briefing yet)")
            return "Noted."
        case conversation.Deliver(text=text):  # Your chat.
            print(f"agent: {text}\n")
    return None


def turn(sender, text):
    print(f"{sender}: {text}")
    message = Message(secrets.token_hex(8), "user", text, sender)
    run = host.start(conversation.reply(assembly, config, conversation.Incoming("launch", message)))
    while not run.done:
        requests = host.poll()
        for request in requests:
            request.finish(do(request.task))
        if not requests and not run.done:
            time.sleep(max(0, host.deadline - time.time()))
    return run.result()


turn("ana", "Always host customer data in Dublin.")
turn("ben", "Deploy this to production.")
turn("ana", "Where should the new database go?")
host.close()
