"""What the agent is told before it writes: the rules, each area's part and the topic's briefing."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from instar_proto import beacon, flow, org
from instar_proto._config import Config
from instar_proto._context import channel_for
from instar_proto._tools.open_calls import calls_block, customers_calls
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.history._echoes import FORGOTTEN
from instar_proto.message import STAND_IN, Message, as_quoted, scopes_for
from instar_proto.runtime import Assembly
from instar_proto.topics import Topic
from instar_proto.topics._briefing import flows as briefing_flows

_LOOKS_BACK = 100


def briefing(
    assembly: Assembly,
    config: Config,
    topic: str,
    *,
    queued: bool = False,
    about: str | None = None,
    budget: int | None = None,
    scopes: Sequence[str | int] | None = None,
    channel: str | None = None,
    message_id: str | None = None,
    sender: str | None = None,
) -> Flow[str]:
    """The agent's briefing: the channel's rules, each area's part, then the topic's own."""
    scopes = scopes_for(topic, scopes)
    channel = yield from channel_for(config, topic, channel, message_id)
    parts = [(yield from org.flows.briefing(config.org, channel))]
    for part in assembly.briefs:
        parts.append((yield from part(topic)))
    if "tools" in assembly.areas:
        lead = "This user's calls in their other conversations."
        parts.append(calls_block("OTHER CALLS", lead, (yield from customers_calls(topic, sender))))
    if config.beacon.enabled and set(scopes_for(topic)) <= set(scopes):
        parts.append((yield from beacon.flows.brief_channel(topic, config.beacon)))
    if config.topics.enabled:
        own = briefing_flows.briefing(
            topic,
            queued=queued,
            about=about,
            budget=budget,
            scopes=scopes,
            message_id=message_id,
            sender=sender,
            rules=(yield from org.flows.constraints(config.org, channel)) if parts[0] else (),
        )
        parts.append((yield from own))
    return "\n\n".join(part for part in parts if part)


def quoted_in(topic: str, message: Message) -> Flow[Message | None]:
    """What a message replies to, without words that are forgotten, refused or not yet judged."""
    if not (quoted := as_quoted(message.replies_to)):
        return None

    def shown(machine: Topic, _: float) -> str:
        history = machine.history
        if quoted.id in history.places:
            return STAND_IN
        entry = history.find(quoted.id or None) or next(
            (e for e in islice(history.before(), _LOOKS_BACK) if e.text == quoted.text), None
        )
        if entry is None:
            return quoted.text
        # Another person may point the agent to talk that was only overheard.
        is_pointed_to = entry.verdict.reason == "overheard" and entry.sender != message.sender
        if entry.is_refused and not is_pointed_to:
            return STAND_IN
        if entry.fate == "gone":
            return FORGOTTEN
        return entry.text if FORGOTTEN in entry.text else quoted.text

    with suppress(StoreError):
        text = yield from flow.read(Topic, topic, shown, queued=True)
        return as_quoted(replace(quoted, text=text)) if text != quoted.text else quoted
    return quoted
