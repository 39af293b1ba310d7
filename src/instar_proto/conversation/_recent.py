"""What was said before a draft or a tool call, for those who judge it and for the agent."""

from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.conversation._call_records import STANDING
from instar_proto.conversation._calls import Calls
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.history import Called
from instar_proto.message import Message
from instar_proto.org._candidate import EARLIER
from instar_proto.topics import Topic
from instar_proto.topics._backlog import excerpt
from instar_proto.topics._turns import evidence_before, shortened

if TYPE_CHECKING:
    from instar_proto.conversation._config import Config

MAX_TURNS = 6
_MESSAGE_CHARACTERS, _HISTORY_CHARACTERS = 6000, 24_000
_LOOKS_BACK = 10
"""So many rows are looked at for each message wanted, as some were refused or are gone."""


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

    def view(machine: Topic, _: float) -> Exchange:
        history = machine.history
        latest = list(islice(evidence_before(history), 2 * MAX_TURNS))
        users = (turn for turn in latest if turn.author == "user")
        found = message_id or next((t.id for t in users if text in (None, t.text)), None)
        if not (entry := history.find(found)) or entry.is_refused or not entry.text:
            return Exchange(None, tuple(map(excerpt, latest[:MAX_TURNS]))[::-1])
        turns = islice(evidence_before(history, entry.seq), MAX_TURNS)
        since = (e for e in history.after(entry.seq) if e.verdict.is_kept and e.text)
        is_overtaken = any(later.message.author == "user" for later in since)
        return Exchange(excerpt(entry.message), tuple(map(excerpt, turns))[::-1], is_overtaken)

    said = Exchange()
    if config.topics.enabled:
        with suppress(StoreError):
            said = yield from flow.read(Topic, topic, view, queued=True)
    if text is None:
        return said
    known = said.message or Message(message_id or "", "user", "")
    return replace(said, message=Message(known.id, known.author, text, known.sender))


def results_for(topic: str, message_id: str | None, *, own_only: bool = False) -> Flow[list[str]]:
    """What a reviewer is shown of the topic's calls. A store that is down gives none."""

    def ended(machine: Topic, now: float) -> list[tuple[bool, str]]:
        return [
            (row.message_id in (message_id, None), f"{row.tool} with {row.arguments} {_end(row)}")
            for row in islice(machine.history.calls(now), 20)
        ][::-1]

    def unsettled(machine: Calls, _: float) -> list[tuple[bool, str]]:
        return [
            (call.is_for(message_id), f"{call.tool} with {call.arguments} {STANDING[call.state]}")
            for call in machine.unsettled()
        ]

    found = []
    with suppress(StoreError):
        found += yield from flow.read(Topic, topic, ended, queued=True)
        found += yield from flow.read(Calls, topic, unsettled, queued=True)
    return [
        f"{'' if is_own else EARLIER}The call to the tool {words}"
        for is_own, words in found
        if is_own or not own_only
    ]


def _end(row: Called) -> str:
    return STANDING["failed"] if row.has_failed else f"returned {row.result}"


def history(config: "Config", topic: str, message_id: str) -> Flow[tuple[Message, ...]]:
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
