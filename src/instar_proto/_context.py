"""The turn in hand and what was said before it, for the agent and for those who judge it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._config import Config
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.history._rows import Entry
from instar_proto.message import Message
from instar_proto.org._intent import Audience
from instar_proto.topics import Topic
from instar_proto.topics._capture.backlog import excerpt
from instar_proto.topics._capture.batches import shortened
from instar_proto.topics._checking.context import Occasion, in_hand

MAX_TURNS = 6
_MESSAGE_CHARACTERS, _HISTORY_CHARACTERS = 6000, 24_000
_LATEST_ROWS = 100
_LOOKS_BACK = 10
"""How many rows are read for each message wanted, as some were refused or are gone."""


class TurnContext(Struct, frozen=True):
    """The turn that an agent is in, and on whose behalf its tools run."""

    topic: str
    sender: str | None = None
    message_id: str | None = None
    channel: str | None = None
    message: str | None = None
    """What the agent answers. None stands for the text that the topic has."""
    turns: tuple[Message, ...] = ()
    """The last few messages before it, oldest first: redacted, and shortened if long."""
    attempt: int = 1
    """1 for the first draft, 2 for the first redraft."""
    attempt_id: str = ""
    """New for each run of the agent, so a redelivery's first draft differs from the original's."""
    scopes: tuple[str, ...] = ()
    replies_to: Message | None = None
    """The earlier message that this one answers, if its sender picked one."""


class Exchange(Struct, frozen=True):
    """The message being answered, if the record has it."""

    message: Message | None = None
    is_overtaken: bool = False
    """Whether a user has written since."""


def exchange(config: Config, topic: str, message: Occasion | str | None) -> Flow[Exchange]:
    """Look up the message being answered, by default the users' latest, if the store is up."""
    occasion = message if isinstance(message, Occasion) else Occasion(message)

    def view(machine: Topic, _: float) -> Exchange:
        if (entry := in_hand(machine.history, occasion)) is None:
            return Exchange()
        since = (e for e in machine.history.after(entry.seq) if e.verdict.is_kept and e.text)
        is_overtaken = any(later.message.author == "user" for later in since)
        return Exchange(excerpt(entry.message), is_overtaken)

    if config.topics.enabled:
        with suppress(StoreError):
            return (yield from flow.read(Topic, topic, view, queued=True))
    return Exchange()


def channel_for(
    config: Config, topic: str, channel: str | None, message_id: str | None = None
) -> Flow[str | None]:
    """The channel whose rules apply: the caller's, or else that of the message being answered.

    An internal one is not taken over, since with no channel the checks are the stricter.
    """

    def view(machine: Topic, _: float) -> str | None:
        entry = machine.history.find(message_id) or next(_users_latest(machine), None)
        return entry.channel if entry and Audience.of(entry.channel).external else None

    if channel is None and config.org.enabled:
        with suppress(StoreError):
            return (yield from flow.read(Topic, topic, view, queued=True))
    return channel


def with_channel(config: Config, turn: TurnContext) -> Flow[TurnContext]:
    channel = yield from channel_for(config, turn.topic, turn.channel, turn.message_id)
    return replace(turn, channel=channel)


def usual_scopes(topic: str) -> Flow[tuple[str, ...]]:
    """The scopes of a topic's latest messages, if those all name the same."""

    def view(machine: Topic, _: float) -> tuple[str, ...]:
        named = {entry.scopes for entry in _users_latest(machine)} if machine.state.scopes else ()
        return next(iter(named)) if len(named) == 1 else ()

    with suppress(StoreError):
        return (yield from flow.read(Topic, topic, view, queued=True))
    return ()


def _users_latest(machine: Topic) -> Iterator[Entry]:
    rows = islice(machine.history.before(), _LATEST_ROWS)
    return (e for e in rows if e.author == "user" and e.verdict.is_kept and e.fate != "gone")


def history(config: Config, topic: str, message_id: str) -> Flow[tuple[Message, ...]]:
    """What the agent is shown before a message, oldest first: up to `[topics] history` of them."""
    most = MAX_TURNS if config.topics.history is None else config.topics.history

    def view(machine: Topic, now: float) -> tuple[Message, ...]:
        history, room, turns = machine.history, _HISTORY_CHARACTERS, list[Message]()
        in_hand = history.find(message_id)
        for entry in islice(history.before(in_hand.seq if in_hand else None), _LOOKS_BACK * most):
            is_the_hosts = entry.author == "system" and not entry.sender
            if history.is_kept(entry, now) and not (entry.is_refused or is_the_hosts):
                text = shortened(entry.text, _MESSAGE_CHARACTERS)
                if (room := room - len(text)) < 0:
                    break
                turns.append(replace(entry.message, text=text))
            if len(turns) == most:
                break
        return tuple(turns[::-1])

    if config.topics.enabled and most:
        with suppress(StoreError):
            return (yield from flow.read(Topic, topic, view, queued=True))
    return ()
