"""The way out: ask the model, check its reply and its tool calls, and redraft."""

from contextlib import suppress
from itertools import zip_longest
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow, org
from instar_proto.conversation._actions import Action, ActionVerdict, check_action
from instar_proto.conversation._arguments import in_parts
from instar_proto.conversation._drafts import (
    DEFAULT_REDRAFTS,
    FEEDBACK_TITLE,
    Drafts,
    feedback_block,
    wants_redraft,
)
from instar_proto.conversation._inbound import Inbound
from instar_proto.conversation._outbound import Draft, Review, as_candidate
from instar_proto.conversation._results import Reported, note_reported
from instar_proto.conversation._sent_notes import Note
from instar_proto.conversation.proxy._entries import Call, Entry, digest, reply_digest
from instar_proto.conversation.proxy._hearing import Heard, Mask
from instar_proto.conversation.proxy._history import Checked, History, Replied
from instar_proto.conversation.proxy._matching import sender_digest
from instar_proto.conversation.proxy._noting import Noting
from instar_proto.errors import InstarError, StoreError, UsageError
from instar_proto.flow import Flow
from instar_proto.machine import Task
from instar_proto.message import REPLY_TO
from instar_proto.routing import OFFLINE
from instar_proto.runtime import Assembly
from instar_proto.text import block, one_line, well_formed

if TYPE_CHECKING:
    from instar_proto.conversation._config import Config

_MAX_CALLS = 128
_NOT_DONE = "I have not done that: a step that it needs did not pass our checks."
_NOT_SENT = "I cannot send my reply to that."


class Forward(Task[Entry], frozen=True):
    """Send the request to the model with these changes, and give its reply.

    Each of the `notes` goes after the entry at its place, and the thinking in entries before
    `lost_before` is left out. A `live` reply goes to the client as it comes, but for its last
    event. Of one that `is_reviewed`, the client may get no words but those in the result.
    """

    masks: tuple[Mask, ...]
    notes: tuple[Note, ...]
    lost_before: int
    live: bool
    is_reviewed: bool = False
    is_quiet: bool = False
    """While it is held the client should get nothing, so that a stop can be an error status."""


class Served(Struct, frozen=True):
    """The client gets `line`, or if that is None the last reply. Then run `afterwards`."""

    line: str | None = None
    afterwards: Flow[None] | None = None
    is_error: bool = False
    """The line must not pass for a reply: the client would keep it as a title or as its past."""


def answer(
    assembly: Assembly, config: "Config", heard: Heard, max_redrafts: int = DEFAULT_REDRAFTS
) -> Flow[Served]:
    """Get a reply that may go out. The host performs `Forward`, whose errors pass through.

    Args:
        assembly: The host's.
        config: The settings that it was made from.
        heard: What `hear` gave.
        max_redrafts: How often a reply may be sent back.

    Returns:
        What the client is to get.

    Raises:
        TooLarge: The reply is too long to be reviewed.
    """
    request = heard.request
    if heard.refusal is not None:
        return Served(heard.refusal, is_error=request.purpose == "side")
    if request.purpose == "side":
        return (yield from _answer_aside(assembly, config, heard))
    if request.continues and request.purpose == "turn" and heard.turn.message_id is None:
        turn = replace(heard.turn, message_id=request.continues.message_id, message=None)
        heard = replace(heard, turn=turn, since=-1)
    is_held = _is_reviewed(config) or config.org.holds_contradictions
    is_held = is_held or (request.offers_tools and _can_stop_calls(config))
    is_live = request.streams and not is_held
    inbound = Inbound("", True, heard.briefing, stranger=heard.is_stranger)
    yield from note_reported(heard.turn, _results(heard))
    drafts = Drafts(assembly, config, heard.turn, inbound)
    drafts.reply_id, noting = _reply_id(heard) or "proxy", (yield from Noting.open(heard))
    for redrafts_left in reversed(range(max_redrafts + 1)):
        task = Forward(heard.masks, noting.notes, noting.lost_before, is_live, _is_reviewed(config))
        reply = yield from flow.perform(task)
        yield from noting.replied(reply)
        if is_live:
            check = yield from flow.new_id()
            yield from _remember(heard, reply, check)
            return Served(None, _check_afterwards(assembly, config, heard, drafts, reply, check))
        if stopped := (yield from _stopped_calls(assembly, config, heard, reply)):
            if not redrafts_left:
                return Served(_why_not(stopped))
            yield from noting.feed_back(_calls_feedback(stopped))
            continue
        if words := f"{reply.text}\n\n{reply.asides}".strip():
            reviewed = yield from drafts.judge(well_formed(words), is_last=not redrafts_left)
            if wants_redraft(reviewed):
                yield from noting.feed_back(feedback_block(reviewed))
                continue
            if not reviewed.send:
                return Served(reviewed.holding_line or _NOT_SENT)
            yield from _note_sent(heard, drafts, reply, reviewed)
        break
    yield from _remember(heard, reply)
    return Served()


def _answer_aside(assembly: Assembly, config: "Config", heard: Heard) -> Flow[Served]:
    """A side request has one draft, which is not stored, held for staff or put to ArcCheck."""
    request = heard.request
    is_reviewed = request.is_gated and _is_reviewed(config)
    is_live = not (is_reviewed or (request.offers_tools and _can_stop_calls(config)))
    noting, is_live = (yield from Noting.open(heard)), is_live and request.streams
    task = Forward(heard.masks, noting.notes, noting.lost_before, is_live, is_reviewed)
    reply = yield from flow.perform(replace(task, is_quiet=True))
    if not task.live and (stopped := (yield from _stopped_calls(assembly, config, heard, reply))):
        return Served(_why_not(stopped), is_error=True)
    if is_reviewed and (words := f"{reply.text}\n\n{reply.asides}".strip()):
        draft = Draft(request.topic, well_formed(words), request.channel, sender=request.sender)
        candidate = yield from as_candidate(config, replace(draft, for_stranger=heard.is_stranger))
        if not (yield from org.flows.preview(config.org, candidate)).send:
            return Served("The reply did not pass the review.", is_error=True)
    return Served()


def _is_reviewed(config: "Config") -> bool:
    return config.org.enabled and not config.org.observes


def _can_stop_calls(config: "Config") -> bool:
    """The very message that is being answered may settle an item, so none need exist yet."""
    has_judge = any(door != OFFLINE for door in config.models.doors_in_use)
    is_gated = config.permissions.enforces or _is_reviewed(config)
    return is_gated or (config.topics.enabled and has_judge)


def _results(heard: Heard) -> list[Reported]:
    """Those since the message, and any that came just before it, which the model has yet to see."""
    earlier = heard.request.continues.calls if heard.request.continues else {}
    calls = {call_id: Call(call_id, name, None) for call_id, name in earlier.items()}
    found = list[Reported]()
    for place, entry in enumerate(heard.request.entries):
        if entry.role == "agent" and place < heard.since:
            found.clear()
        calls |= {call.id: call for call in entry.calls}
        for result, call_id in zip_longest(entry.results, entry.result_ids, fillvalue=""):
            call = calls.get(call_id, Call(call_id, "unknown", None))
            found.append(Reported(call_id, call.name, call.arguments, result))
    return found


def _ends_in_files(heard: Heard) -> bool:
    """A picture alone is a person's turn, though it is no message of the topic's."""
    last = heard.request.entries[heard.request.last]
    return last.role == "user" and not (last.text or last.results)


def _reply_id(heard: Heard) -> str | None:
    """Each step of a tool loop has its own. A reply to the client's own words has none."""
    request = heard.request
    since = request.entries[heard.since + 1 : request.last + 1]
    steps = [entry for entry in since if entry.role == "agent"]
    last = request.entries[request.last]
    goes_on = not steps or steps[-1].calls or last.results or _ends_in_files(heard)
    if heard.turn.message_id is None or not goes_on:
        return None
    step = f"-{reply_digest(steps[-1])}" if steps else ""
    if last.results and not (steps and steps[-1].calls):  # The upstream has the calls.
        step = f"-{digest(*last.result_ids)}"
    return REPLY_TO + heard.turn.message_id + step


def _stopped_calls(
    assembly: Assembly, config: "Config", heard: Heard, reply: Entry
) -> Flow[list[tuple[Call, ActionVerdict]]]:
    """Gates that only observe still see each call."""
    can_stop = _can_stop_calls(config)
    if not reply.calls or not (can_stop or config.permissions.enabled or config.org.enabled):
        return []

    def check(number: int, call: Call) -> Flow[ActionVerdict]:
        given = call.arguments
        arguments = given if isinstance(given, dict) else {"input": given}
        try:
            if number >= _MAX_CALLS:
                raise UsageError(f"a reply may make {_MAX_CALLS} calls")
            about = heard.request.descriptions.get(call.name, "")
            actions = (Action(call.name, part, description=about) for part in in_parts(arguments))
            first, *others = (check_action(assembly, config, heard.turn, a) for a in actions)
            if not (verdict := (yield from first)).allowed or not others:
                return verdict
            return next((each for each in (yield from flow.gather(others)) if not each), verdict)
        except UsageError as error:
            words = f"It cannot be checked: {error}."
            return ActionVerdict(allowed=False, outcome="unchecked", feedback=words, checked=False)

    calls = reply.calls[: _MAX_CALLS + 1]
    verdicts = yield from flow.gather([check(number, call) for number, call in enumerate(calls)])
    return [pair for pair in zip(calls, verdicts, strict=True) if can_stop and not pair[1].allowed]


def _calls_feedback(stopped: list[tuple[Call, ActionVerdict]]) -> str:
    lines = ["Your reply has not been sent, and none of its tool calls was run. Write it again."]
    for call, verdict in stopped:
        shown = f"- {call.name[:100]} with {call.arguments!r:.500}: {verdict.feedback}"
        lines.append(one_line(shown))
    return block(FEEDBACK_TITLE, lines)


def _why_not(stopped: list[tuple[Call, ActionVerdict]]) -> str:
    refusals = (v.permission.reply for _, v in stopped if v.permission and v.permission.blocks)
    return next(filter(None, refusals), _NOT_DONE)


def _check_afterwards(
    assembly: Assembly, config: "Config", heard: Heard, drafts: Drafts, reply: Entry, check: str
) -> Flow[None]:
    items: dict[str, bool] = {}
    with suppress(InstarError):
        if reply.text:
            reviewed = yield from drafts.judge(well_formed(reply.text), is_last=True)
            yield from _note_sent(heard, drafts, reply, reviewed)
            arc = reviewed.arc
            if arc.kind == "acting-on-tentative" and arc.proposes_asking and arc.ref_id:
                items[arc.ref_id] = False
            items |= {clash.ref_id: True for clash in arc.goes_against}
            for asked in (arc.asks_about, *arc.also_asks_about):
                items.pop(asked or "", None)
        yield from _stopped_calls(assembly, config, heard, reply)
    yield from flow.post(History, digest(heard.turn.topic), Checked(check, tuple(items.items())))


def _note_sent(heard: Heard, drafts: Drafts, reply: Entry, reviewed: Review) -> Flow[None]:
    if reply.text and _reply_id(heard):
        # The asides were not said to the user.
        reviewed = replace(reviewed, draft=replace(reviewed.draft, text=well_formed(reply.text)))
        name = reply_digest(reply)
        if _ends_in_files(heard) or (heard.replies and name not in heard.replies):
            drafts.reply_id += f"-{name}"  # A further answer may ask or promise something else.
        with suppress(StoreError):  # The reply is paid for and has passed.
            yield from drafts.sent(reviewed)


def _remember(heard: Heard, reply: Entry, check: str | None = None) -> Flow[None]:
    by, is_final = sender_digest(heard.request), not reply.calls
    # A finding stays in the briefing until the user has had an answer.
    briefed = heard.findings if is_final and _reply_id(heard) else ()
    replied = Replied(heard.turn.message_id, reply_digest(reply), is_final, briefed, check, by)
    with suppress(StoreError):
        yield from flow.post(History, digest(heard.turn.topic), replied)
