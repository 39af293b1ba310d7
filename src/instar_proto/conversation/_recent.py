"""What was said before a draft or a tool call, for those who judge it and for the agent."""

from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from instar_proto import flow
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.message import Message
from instar_proto.topics import Topic

if TYPE_CHECKING:
    from instar_proto.conversation._config import Config

MAX_TURNS = 6


class TurnContext(Struct, frozen=True):
    """The turn that an agent is in, and on whose behalf its tools run."""

    topic: str
    sender: str | None = None
    message_id: str | None = None
    channel: str | None = None
    message: str | None = None
    """What the agent answers. None stands for the text that the topic has."""
    turns: tuple[Message, ...] = ()
    """The last few before the message, oldest first: redacted, and shortened if long."""
    attempt: int = 1
    """1 for the first draft, 2 for the first redraft."""
    attempt_id: str = ""
    """New for each run of the agent, so a redelivery's first draft differs from the original's."""
    scopes: tuple[str, ...] = ()
    replies_to: Message | None = None
    """The earlier message that this one answers, if its sender picked one."""


class Exchange(Struct, frozen=True):
    """A message, and the turns before it."""

    message: Message | None = None
    turns: tuple[Message, ...] = ()
    is_overtaken: bool = False
    """Whether a user has written since."""


def exchange(
    config: "Config", topic: str, message_id: str | None, text: str | None = None
) -> Flow[Exchange]:
    """With no id, the message is the one with this text, or else the users' latest.

    A store that is down gives no turns.
    """
    said: tuple[Message, ...] = ()
    if config.topics.enabled:
        with suppress(StoreError):
            said = yield from flow.read(Topic, topic, _said, queued=True)

    def is_it(turn: Message) -> bool:
        if message_id is not None:
            return turn.id == message_id
        return turn.author == "user" and text in (None, turn.text)

    place = next((n for n in reversed(range(len(said))) if is_it(said[n])), len(said))
    message = said[place] if place < len(said) else None
    if text is not None:
        known = message or Message(message_id or "", "user", "")
        message = Message(known.id, known.author, text, known.sender)
    is_overtaken = any(turn.author == "user" for turn in said[place + 1 :])
    return Exchange(message, said[:place][-MAX_TURNS:], is_overtaken)


def history(config: "Config", topic: str, message_id: str) -> Flow[tuple[Message, ...]]:
    """What the agent is shown before a message: `[topics] history`, or else the short turns."""
    if config.topics.history is None:
        return (yield from exchange(config, topic, message_id)).turns

    def before(machine: Topic, now: float) -> tuple[Message, ...]:
        return machine.state.history.before(message_id, now)

    if config.topics.enabled and config.topics.history:
        with suppress(StoreError):
            return (yield from flow.read(Topic, topic, before, queued=True))
    return ()


def _said(machine: Topic, now: float) -> tuple[Message, ...]:
    return machine.recent_turns(2 * MAX_TURNS, now)
