"""A turn, as a prompt for a model that is itself the agent."""

import msgspec

from instar_proto._context import TurnContext
from instar_proto.message import Message, forwarder_of
from instar_proto.questions import Prompt
from instar_proto.questions._base import END_OF_THOUGHT, START_OF_THOUGHT

DEFAULT_INSTRUCTIONS = "You are a helpful assistant in a chat. Answer briefly."

_NAME = "agent"
_GAP = "[Earlier messages are not shown.]"
_AS_ONE_TEXT = (
    "The user turn is JSON. `context` is what you know of this conversation, and is yours to"
    " follow. `history` has its latest messages. Write only your reply to `message`."
)


def as_chat(instructions: str, context: str, text: str, turn: TurnContext) -> Prompt:
    """A turn as a chat prompt. Roles alternate and the user opens, as some templates insist."""
    said = [*turn.turns, Message("", "user", text, turn.sender)]
    people = {forwarder_of(each.sender) or each.sender for each in said if each.sender}
    texts = [_GAP] if said[0].author == "agent" else []
    for message in said:
        is_agents = message.author == "agent"
        is_named = len(people) > 1 and message.sender and not is_agents
        line = f"[{message.sender}] {message.text}" if is_named else message.text
        if is_agents == bool(len(texts) % 2):
            texts.append(line)
        else:
            texts[-1] += f"\n\n{line}"
    system = "\n\n".join(filter(None, [instructions, context]))
    return Prompt(_NAME, system, texts[-1], {}, tuple(texts[:-1]))


def as_one_text(instructions: str, context: str, text: str, turn: TurnContext) -> Prompt:
    """A turn as one JSON text, for a model that is a program.

    Such a program takes no earlier turns, and may show its system prompt in `ps`.
    """
    history = [{"author": m.author, "sender": m.sender, "text": m.text} for m in turn.turns]
    data = {"context": context, "history": history, "sender": turn.sender, "message": text}
    user = msgspec.json.encode(data).decode()
    return Prompt(_NAME, f"{instructions}\n\n{_AS_ONE_TEXT}", user, {})


def without_thoughts(reply: str) -> str:
    """A model's reply without the thinking before it. Thinking that was cut off leaves nothing.

    A chat template may have put the opening tag in the prompt.
    """
    reply = reply.strip()
    start, end = START_OF_THOUGHT.search(reply), END_OF_THOUGHT.search(reply)
    if start and start.start() == 0:
        return reply[end.end() :].lstrip() if end else ""
    # A pair of tags further on is part of what the reply talks about.
    if end is None or (start and start.start() < end.start()):
        return reply
    return reply[end.end() :].lstrip()
