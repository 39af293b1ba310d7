"""The way in: gate and capture what is new in a history, and gather what the model is told."""

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow, org, permissions
from instar_proto._config import Config
from instar_proto._context import TurnContext
from instar_proto._proxy.history import (
    MAX_NEW_MESSAGES,
    REFUSAL_SECONDS,
    Claim,
    Met,
    MetMessage,
    MetMessages,
    Typed,
    match,
    sender_digest,
)
from instar_proto._proxy.request import Request, as_typed, digest, with_purpose
from instar_proto._tombstones import answers_forgotten
from instar_proto._tools.machine import Calls
from instar_proto._topic_tags import in_scope
from instar_proto._turn.briefing import briefing
from instar_proto._turn.receiving import Inbound, Incoming, receive
from instar_proto.beacon.machine import Beacon
from instar_proto.errors import TooLarge, UsageError
from instar_proto.flow import Flow
from instar_proto.history._echoes import FORGOTTEN
from instar_proto.message import REPLY_TO, RESTATED, STAND_IN, checked_message
from instar_proto.permissions.settings import ACTION_TIERS
from instar_proto.permissions.views import ledger_row
from instar_proto.runtime import Assembly
from instar_proto.text import well_formed
from instar_proto.topics import Topic, events
from instar_proto.topics._capture.backlog import excerpt
from instar_proto.topics._capture.intake import as_stored

_HANDLED = "That was handled without the assistant."
_UNNAMED_CLIENT = "proxy-client"
_LOOKS_BACK = 80


class Mask(Struct, frozen=True):
    """Put `text` in place of these text parts of an entry. If `is_whole`, its files go too."""

    entry: int
    parts: tuple[int, ...]
    is_whole: bool
    text: str = STAND_IN


class Received(Struct, frozen=True):
    """A request whose messages are stored. With a `refusal`, the model is not asked."""

    request: Request
    turn: TurnContext
    refusal: str | None = None
    masks: tuple[Mask, ...] = ()
    briefing: str = ""
    since: int = 0
    """The entry with the message that is being answered."""
    is_stranger: bool = False
    replies: tuple[str, ...] = ()
    """Digests of the replies to that message, if it has been answered already."""


def claim(config: Config, topic: str, key_name: str) -> Flow[bool]:
    """Whether a key began this topic, which it does by being the first to use it."""
    is_used = config.hub.topic is not None and topic == str(config.hub.topic)
    # A scope has no row until its first item, but conversations already read from it.
    is_used = is_used or bool((yield from flow.tagged(Topic, in_scope(topic), 1)))
    for kind in (Topic, Calls, Beacon):
        size = yield from flow.read(kind, topic, lambda m, _: m.records.size, queued=True)
        is_used = is_used or size > 0
    return (yield from flow.send(MetMessages, digest(topic), Claim(digest(key_name), not is_used)))


def receive_request(assembly: Assembly, config: Config, request: Request) -> Flow[Received]:
    """Pass the new messages of a history through the gates, and store them.

    Args:
        assembly: The host's.
        config: The settings that it was made from.
        request: The whole history, as the client sent it.

    Returns:
        What to give to `Answer`.

    Raises:
        UsageError: There is nothing to answer, or the history is past a limit.
        StoreError: A message could not be stored, so the client should send it again.
    """
    if request.last < 0:
        raise UsageError("messages must hold something for the model to answer")
    topic, request = request.topic, with_purpose(request)
    spoken = as_typed(request)
    typed = yield from flow.read(
        MetMessages, digest(topic), lambda history, now: match(history, spoken, now), queued=True
    )
    is_stranger = yield from permissions.flows.is_stranger(config.permissions, request.sender)
    if request.purpose != "turn":
        return (yield from _receive_program(assembly, config, request, spoken, typed, is_stranger))
    marked = yield from _refused_marks(config, request, spoken, typed)
    inbound = yield from _take_in(assembly, config, request, typed, is_stranger)
    last = typed[-1] if typed else None
    said = last.said if last else None
    turn = TurnContext(topic, request.sender, None, request.channel, "", scopes=request.scopes)
    if last and said and said.refusal is None:
        turn = replace(turn, message_id=said.id, message=well_formed(last.text))
    elif last and said and last.reply is None:
        return Received(request, turn, said.refusal)
    is_only_marks = not (
        request.entries[request.last].results or (last and last.entry == request.last)
    )
    if is_only_marks and (told := [why for mask, why in marked if mask.entry == request.last]):
        return Received(request, turn, told[0])

    if inbound and inbound.message_id == turn.message_id and not is_stranger:
        text = inbound.briefing
    else:
        text = yield from _briefing(assembly, config, turn, turn.message, is_stranger)
    since = last.entry if last else 0
    masks = (*(mask for mask, _ in marked), *_masks(typed))
    replies = said.replies if said and said.is_answered else ()
    return Received(request, turn, None, masks, text, since, is_stranger, replies)


def _receive_program(
    assembly: Assembly,
    config: Config,
    request: Request,
    spoken: Request,
    typed: list[Typed],
    is_stranger: bool,
) -> Flow[Received]:
    """A sub-agent's request or a side request. Its words are gated, and none is stored.

    So its calls are checked against what the user said last, and never against its own prompt.
    """
    known = [each for each in typed if each.said]
    turn = TurnContext(request.topic, request.sender, None, request.channel, scopes=request.scopes)
    marked = yield from _refused_marks(config, request, spoken, known)
    prompt = max((place for place, e in enumerate(request.entries) if e.role == "user"), default=0)
    refusals = [why for mask, why in marked if mask.entry == prompt]
    refusals += (e.said.refusal for e in known if e.entry == prompt and e.said and e.said.refusal)
    if refusals and request.is_gated:
        return Received(request, turn, refusals[0])
    text, last = "", typed[-1] if typed else None
    if request.purpose == "subagent":
        about = last.text if last else None
        text = yield from _briefing(assembly, config, turn, about, is_stranger)
    masks = (*(mask for mask, _ in marked), *_masks(typed))
    return Received(request, turn, None, masks, text, last.entry if last else 0, is_stranger)


def _briefing(
    assembly: Assembly, config: Config, turn: TurnContext, about: str | None, is_stranger: bool
) -> Flow[str]:
    if is_stranger:
        return org.flows.briefing(config.org, turn.channel)
    return briefing(
        assembly,
        config,
        turn.topic,
        queued=True,
        about=well_formed(about) if about else None,
        scopes=turn.scopes,
        channel=turn.channel,
        sender=turn.sender,
    )


def _take_in(
    assembly: Assembly, config: Config, request: Request, typed: list[Typed], is_stranger: bool
) -> Flow[Inbound | None]:
    """Give each new message its `said`. The result is that of the last."""
    topic, inbound = request.topic, None
    resent = tuple(each.said.id for each in typed[:-1] if each.said and not each.said.is_resent)
    for place, each in enumerate(typed):
        if each.said is not None:
            if each is typed[-1] and each.after != each.said.after:
                yield from flow.post(
                    MetMessages, digest(topic), Met(replace(each.said, after=each.after))
                )
            continue
        author = "system" if each.is_retold else request.author
        if author == "user" and not is_stranger and config.topics.enabled:
            yield from _restate_question(request, each, typed[place - 1].said if place else None)
        # A system message with no sender would be the host's own, which no gate judges.
        sender = request.sender or (_UNNAMED_CLIENT if author == "system" else None)
        message = checked_message(
            each.new_id, author, each.text, sender, time_zone=request.time_zone
        )
        incoming = Incoming(topic, message, request.channel, scopes=request.scopes)
        inbound = yield from receive(assembly, config, incoming)
        refusal = None if inbound.deliver else inbound.reply or _HANDLED
        each.said = MetMessage(each.new_id, each.key, each.after, sender_digest(request), refusal)
        yield from flow.post(MetMessages, digest(topic), Met(each.said, each.replaces, resent))
        resent = (each.new_id,)
        is_exchange = inbound.deliver and not inbound.stranger and author == "user"
        if is_exchange and each.reply and each.reply.text and config.topics.enabled:
            # It is from before the proxy: a "yes" may answer it, but it promises nothing.
            earlier = checked_message(REPLY_TO + each.new_id, "agent", each.reply.text)
            yield from flow.send(Topic, topic, events.Heard(earlier))
    return inbound


def _restate_question(request: Request, new: Typed, previous: MetMessage | None) -> Flow[None]:
    """A "yes" answers what its sender saw last, which need not be the topic's last turn.

    They may have gone back in the chat, picked one of several replies, or been in another chat.
    """
    if not (new.follows and new.follows.text):
        return
    seen = checked_message(RESTATED + new.new_id, "agent", new.follows.text)

    stored = replace(seen, text=as_stored(seen.text))

    def is_missing(machine: Topic, now: float) -> bool:
        if not (turns := machine.recent_turns(1)):
            # Turns that were forgotten do not come back from the client's copy.
            return machine.is_unknown and not machine.is_forgotten
        text = excerpt(stored).text.strip()
        if turns[0].author == "agent" and turns[0].text.strip() == text:
            return False
        # Nor do sentences: where some have gone, only what the record has whole is said again.
        texts = [turn.text.strip() for turn in machine.recent_turns(_LOOKS_BACK)]
        return text in texts or not any(FORGOTTEN in each for each in texts)

    answers = previous.id if previous else None
    if not (yield from flow.read(Topic, request.topic, is_missing, queued=True)):
        return
    if not (yield from answers_forgotten(request.topic, answers)):
        is_theirs = previous is None or previous.by == sender_digest(request)
        heard = events.Heard(seen, answers=answers, to=request.sender if is_theirs else None)
        yield from flow.send(Topic, request.topic, heard)


def _refused_marks(
    config: Config, request: Request, spoken: Request, messages: list[Typed]
) -> Flow[list[tuple[Mask, str]]]:
    """Gate the text that is in none of the `messages`, since anyone can type a client's marks.

    Gives masks and refusals.
    """
    settings, name = config.permissions, digest(request.topic)
    if not settings.enforces:
        return []
    # These rows have a sender of their own, so that none is taken for that person's last message.
    by = digest("marked", sender_digest(request))
    typed = {(m.entry, n): spoken.entries[m.entry].texts[n] for m in messages for n in m.parts}
    # To write a title or a summary is no action, and a side request's calls are checked.
    kind, since = "aside" if request.purpose == "side" else "marked", request.since_reply
    parts = [
        (place, n, text, digest(kind if place >= since else "marked", request.topic, text))
        for place, entry in enumerate(request.entries)
        for n, text in enumerate(entry.texts if entry.role == "user" else ())
        if typed.get((place, n), "") != text.strip()
    ]

    def standing(history: MetMessages, now: float) -> dict[str, MetMessage]:
        found = {}
        for place, _, _, key in parts:
            rows = history.with_text(key)
            if place == request.last:
                rows = [row for row in rows if row.by == by and now <= row.at + REFUSAL_SECONDS]
            if rows:  # The sender's own verdict, or in doubt a refusal.
                found[key] = min(rows, key=lambda row: (row.by != by, row.refusal is None))
            else:
                found.pop(key, None)
        return found

    def judge(key: str, text: str) -> Flow[None]:
        said = MetMessage(digest(by, key), key, "", by)
        if settings.users.get(request.sender or "") not in settings.floor_roles:
            judged = yield from permissions.judge(settings, request.sender, text)
            verdict = replace(judged.verdict, topic=request.topic, channel=request.channel)
            is_writing = (
                verdict.basis == "role-ceiling" and verdict.tier <= ACTION_TIERS["low-write"]
            )
            is_spared = is_writing and key == digest("aside", request.topic, text)
            if verdict.blocks and not (is_spared or verdict.role in settings.floor_roles):
                said = replace(said, refusal=verdict.reply or _HANDLED)
                yield from flow.publish(ledger_row(verdict))
        known[key] = said
        yield from flow.post(MetMessages, name, Met(said, said.id))

    known = yield from flow.read(MetMessages, name, standing, queued=True)
    new = {key: text for _, _, text, key in parts if key not in known and request.is_gated}
    if len(new) > MAX_NEW_MESSAGES:
        raise TooLarge(f"the history has over {MAX_NEW_MESSAGES:,} new texts in a client's marks")
    for key, text in new.items():
        yield from judge(key, text)
    return [
        (Mask(place, (n,), False, f"{STAND_IN}\n{typed.get((place, n), '')}".strip()), refusal)
        for place, n, _, key in parts
        if key in known and (refusal := known[key].refusal)
    ]


def _masks(typed: list[Typed]) -> tuple[Mask, ...]:
    refused = [each for each in typed if each.said and each.said.refusal is not None]
    shared = {each.entry for each in typed if each.said and each.said.refusal is None}
    return tuple(Mask(each.entry, each.parts, each.entry not in shared) for each in refused)
