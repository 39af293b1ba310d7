"""The way out: ask the model, check its reply and its tool calls, and redraft."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow, org
from instar_proto._config import Config
from instar_proto._notes.machine import Note
from instar_proto._proxy.history import MetMessages, Replied
from instar_proto._proxy.links import keep_link
from instar_proto._proxy.notes import RequestNotes
from instar_proto._proxy.receiving import Mask, Received
from instar_proto._proxy.request import Call, Entry, Link, digest, reply_digest
from instar_proto._tools.arguments import in_parts
from instar_proto._tools.check import Action, ActionVerdict, check_action
from instar_proto._tools.results import Reported, note_reported
from instar_proto._turn.drafts import (
    DEFAULT_REDRAFTS,
    FEEDBACK_TITLE,
    Drafts,
    feedback_block,
    rest_after,
    wants_redraft,
)
from instar_proto._turn.receiving import Inbound
from instar_proto._turn.review import Draft, Review, as_candidate
from instar_proto._turn.streaming import StreamedAnswer
from instar_proto.errors import StoreError, UsageError
from instar_proto.flow import Flow
from instar_proto.injected import applies_replies
from instar_proto.machine import Task
from instar_proto.message import REPLY_TO
from instar_proto.runtime import Assembly
from instar_proto.text import block, one_line, well_formed

_MAX_CALLS = 128
_EDIT = re.compile(r"^[ \t]*+(?:```|<<<<<|<source>|\*\*\* Begin Patch)", re.MULTILINE)
_NOT_DONE = "I have not done that: a step that it needs did not pass our checks."
_NOT_SENT = "I cannot send my reply to that."


class Forward(Task[Entry], frozen=True):
    """Send the request to the model with these changes, and give its reply. Stop any earlier one.

    Each of the `notes` goes after the entry at its place, and the thinking in entries before
    `lost_before` is left out. Of a reply that `is_reviewed`, the client may get no words but those
    that the results of tasks have shown.
    """

    masks: tuple[Mask, ...]
    notes: tuple[Note, ...]
    lost_before: int
    live: bool
    """Whether no check can stop the reply, so that its reasoning need not wait for its text."""
    is_reviewed: bool = False
    is_quiet: bool = False
    """While it is held the client should get nothing, so that a stop can be an error status."""
    in_pieces: bool = False
    """The result may be partial. If it has text, `More` gives all of that, and `Emit` sends it."""


class MoreCalls(Task[Entry], frozen=True):
    """Wait until more calls are complete or the reply ends. Give it, less the text of `More`."""


class ReleaseCalls(Task[tuple[Call, ...]], frozen=True):
    """Send those of these calls that can go ahead of the reply's end. Give all that have gone."""

    calls: tuple[Call, ...]


class Close(Task[Entry], frozen=True):
    """Get ready to end the reply: with the rest of the last draft, or else with our `line`.

    Gives all that the client will then have had, under the upstream's id for the last draft.
    """

    line: str | None
    reply_id: str


class Served(Struct, frozen=True):
    """The reply is closed, and the host may send its end. With an `error` it sends that instead."""

    error: str | None = None
    """A line that must not pass for a reply: the client would keep it as a title or as its past."""


class Answer:
    """The answer to one request, over all of its drafts.

    The host runs `run`, and performs its tasks, whose errors pass through. If that fails or is
    cancelled after a part has gone out, the host runs `cut_short`. With `live`, a stream's text
    goes ahead of the check against items.
    """

    def __init__(
        self,
        assembly: Assembly,
        config: Config,
        received: Received,
        max_redrafts: int = DEFAULT_REDRAFTS,
        *,
        live: bool = False,
    ) -> None:
        request = received.request
        if request.continues and request.purpose == "turn" and received.turn.message_id is None:
            turn = replace(received.turn, message_id=request.continues.message_id, message=None)
            received = replace(received, turn=turn, since=-1)
        self._assembly, self._config, self._received = assembly, config, received
        self._max_redrafts, self._is_live = max_redrafts, live
        inbound = Inbound("", True, received.briefing, stranger=received.is_stranger)
        self._drafts = Drafts(assembly, config, received.turn, inbound)
        self._drafts.reply_id = _reply_id(received) or "proxy"
        self._streamed = StreamedAnswer(
            self._drafts, live=live, is_structured=request.is_structured
        )
        self._noting: RequestNotes | None = None
        self._calls: tuple[Call, ...] = ()
        """The tool calls that have gone out."""
        self._passed: Review | None = None
        self._line: str | None = None
        self._edits = False
        """Whether the client applies the reply's code, which is then checked whole, as a call."""

    def keep(self, link: Link, finished_items: Sequence[str]) -> Flow[None]:
        """Store where the reply left off, and which of its items a later draft finished."""
        topic = self._received.turn.topic
        yield from keep_link(topic, replace(link, message_id=self._received.turn.message_id))
        for item_id in finished_items:
            yield from keep_link(topic, Link(item_id, None, stands_for=self._drafts.reply_id))

    def run(self) -> Flow[Served]:
        """Raises `TooLarge` if the reply is too long to be reviewed."""
        received, config, request = self._received, self._config, self._received.request
        if request.purpose == "side":
            error = received.refusal or (yield from _answer_aside(self._assembly, config, received))
            if error is None:
                yield from _close(None)
            return Served(error)
        if received.refusal is not None:
            yield from _close(received.refusal)
            return Served()
        yield from note_reported(received.turn, _results(received))
        noting = self._noting = yield from RequestNotes.open(received)
        texts = (text for e in request.entries if e.role != "agent" for text in e.texts)
        self._edits = (
            _can_stop_calls(config) and not request.offers_tools and applies_replies(texts)
        )
        in_pieces = request.streams and not self._edits
        is_live = in_pieces and not (request.offers_tools and _can_stop_calls(config))
        is_live = is_live and not (yield from self._drafts.can_be_stopped(live=self._is_live))
        for redrafts_left in reversed(range(self._max_redrafts + 1)):
            task = Forward(received.masks, noting.notes, noting.lost_before, is_live)
            task = replace(task, is_reviewed=_is_reviewed(config), in_pieces=in_pieces)
            if not (feedback := (yield from self._draft(task, is_last=not redrafts_left))):
                break
            if self._streamed.text or self._calls or is_live:
                noting.pin()
            yield from noting.feed_back(feedback)
        line = self._line and "\n\n" * bool(self._streamed.text) + self._line
        sent = yield from _close(line)
        if line is None or self._streamed.text or self._calls:
            yield from self._record(sent, None if line else self._passed)
        else:
            yield from noting.replied(sent)
        return Served()

    def cut_short(self, sent: Entry) -> Flow[None]:
        """Record what the client had of a stream that did not reach its end."""
        if self._noting:
            self._drafts.reply_id += f"-part-{reply_digest(sent)}"  # A retry gets the plain id.
            yield from self._record(replace(sent, is_partial=True), None)

    def _draft(self, task: Forward, *, is_last: bool) -> Flow[str | None]:
        """Let one draft out for as long as it passes. Gives the feedback for another, if any."""
        reply = yield from flow.perform(task)
        if reply.is_partial and reply.text:
            reviewed = yield from self._streamed.draft(is_last=is_last)
            if reviewed and not self._passes(reviewed):
                return feedback_block(reviewed) if wants_redraft(reviewed) else None
        cleared: list[Call] = []
        while True:
            if reply.is_partial:
                reply = yield from flow.perform(MoreCalls())
            if self._edits and _EDIT.search(reply.text):
                reply = replace(reply, calls=(*reply.calls, Call("", "edit_files", reply.text)))
            if stopped := (yield from self._check_calls(reply, cleared, task.in_pieces)):
                self._line = _why_not(stopped) if is_last else None
                return (
                    None if is_last else _calls_feedback(stopped, self._streamed.text, self._calls)
                )
            if not reply.is_partial:
                break
        if words := f"{reply.text}\n\n{reply.asides}".strip():
            gone = self._streamed.text
            text = well_formed(f"{gone}\n\n{words}" if gone else words)
            reviewed = yield from self._drafts.judge(text, is_last=is_last, sent=len(gone))
            if not self._passes(reviewed):
                return feedback_block(reviewed) if wants_redraft(reviewed) else None
        return None

    def _passes(self, reviewed: Review) -> bool:
        if wants_redraft(reviewed):
            return False
        self._passed = reviewed
        self._line = None if reviewed.send else reviewed.holding_line or _NOT_SENT
        return reviewed.send

    def _check_calls(
        self, reply: Entry, cleared: list[Call], may_go_early: bool
    ) -> Flow[list[tuple[Call, ActionVerdict]]]:
        """Check a draft's new calls, and send those that come before any that is stopped."""
        # A redraft may repeat a call that has gone out, which the client would then run twice.
        earlier = [(c.name, c.arguments) for c in self._calls if c not in cleared]
        new = [c for c in reply.calls if c not in cleared and (c.name, c.arguments) not in earlier]
        checking = _stopped_calls(self._assembly, self._config, self._received, new, len(cleared))
        stopped = yield from checking
        passed = new[: new.index(stopped[0][0])] if stopped else new
        cleared += passed
        if passed and may_go_early:
            self._calls = yield from flow.perform(ReleaseCalls(tuple(passed)))
        return stopped

    def _record(self, sent: Entry, reviewed: Review | None) -> Flow[None]:
        received, drafts, name = self._received, self._drafts, reply_digest(sent)
        noting, self._noting = self._noting, None
        assert noting
        yield from noting.replied(sent)
        part = None
        with suppress(StoreError):  # The reply is paid for and has passed.
            if sent.text and _reply_id(received):
                if _ends_in_files(received) or (received.replies and name not in received.replies):
                    drafts.reply_id += f"-{name}"  # A further answer may ask or promise anew.
                text = well_formed(sent.text)  # The asides were not said to the user.
                if reviewed:
                    said = replace(reviewed.draft, text=text)
                    yield from drafts.sent(replace(reviewed, draft=said))
                else:
                    start = text.removesuffix(self._line or "")
                    is_live = self._is_live and bool(self._streamed.text)
                    part = yield from drafts.sent_in_part(start, text[len(start) :], live=is_live)
            is_final = not (sent.calls or sent.is_partial)
            replied = Replied(received.turn.message_id, name, is_final)
            yield from flow.post(MetMessages, digest(received.turn.topic), replied)
        if part:
            yield from drafts.check_late(part)


def _close(line: str | None) -> Flow[Entry]:
    return (yield from flow.perform(Close(line, (yield from flow.new_id()))))


def _answer_aside(assembly: Assembly, config: Config, received: Received) -> Flow[str | None]:
    """A side request has one draft, which is not stored, held for staff or put to ArcCheck.

    Gives why it is stopped, if it is.
    """
    request = received.request
    is_reviewed = request.is_gated and _is_reviewed(config)
    is_live = not (is_reviewed or (request.offers_tools and _can_stop_calls(config)))
    noting, is_live = (yield from RequestNotes.open(received)), is_live and request.streams
    task = Forward(received.masks, noting.notes, noting.lost_before, is_live, is_reviewed)
    reply = yield from flow.perform(replace(task, is_quiet=True))
    calls = () if task.live else reply.calls
    if stopped := (yield from _stopped_calls(assembly, config, received, calls)):
        return _why_not(stopped)
    if is_reviewed and (words := f"{reply.text}\n\n{reply.asides}".strip()):
        draft = Draft(request.topic, well_formed(words), request.channel, sender=request.sender)
        candidate = yield from as_candidate(
            config, replace(draft, for_stranger=received.is_stranger)
        )
        if not (yield from org.flows.preview(config.org, candidate)).send:
            return "The reply did not pass the review."
    return None


def _is_reviewed(config: Config) -> bool:
    return config.org.enabled and not config.org.observes


def _can_stop_calls(config: Config) -> bool:
    """The very message that is being answered may settle an item, so none need exist yet."""
    is_gated = config.permissions.enforces or _is_reviewed(config)
    return is_gated or (config.topics.enabled and config.models.has_judge)


def _results(received: Received) -> list[Reported]:
    """The tool results since the message, and any just before it that the model has yet to see."""
    earlier = received.request.continues.calls if received.request.continues else {}
    calls = {call_id: Call(call_id, name, None) for call_id, name in earlier.items()}
    found = list[Reported]()
    for place, entry in enumerate(received.request.entries):
        if entry.role == "agent" and place < received.since:
            found.clear()
        calls |= {call.id: call for call in entry.calls}
        for result, call_id in zip_longest(entry.results, entry.result_ids, fillvalue=""):
            call = calls.get(call_id, Call(call_id, "unknown", None))
            found.append(Reported(call_id, call.name, call.arguments, result))
    return found


def _ends_in_files(received: Received) -> bool:
    """A picture alone is a person's turn, though it is no message of the topic's."""
    last = received.request.entries[received.request.last]
    return last.role == "user" and not (last.text or last.results)


def _reply_id(received: Received) -> str | None:
    """The id under which a reply is recorded: one for each step of a tool loop, or else none."""
    request = received.request
    since = request.entries[received.since + 1 : request.last + 1]
    steps = [entry for entry in since if entry.role == "agent"]
    last = request.entries[request.last]
    goes_on = not steps or steps[-1].calls or last.results or _ends_in_files(received)
    if received.turn.message_id is None or not goes_on:
        return None
    step = f"-{reply_digest(steps[-1])}" if steps else ""
    if last.results and not (steps and steps[-1].calls):  # The upstream has the calls.
        step = f"-{digest(*last.result_ids)}"
    return REPLY_TO + received.turn.message_id + step


def _stopped_calls(
    assembly: Assembly, config: Config, received: Received, calls: Sequence[Call], before: int = 0
) -> Flow[list[tuple[Call, ActionVerdict]]]:
    """Gates that only observe still see each call."""
    can_stop = _can_stop_calls(config)
    if not calls or not (can_stop or config.permissions.enabled or config.org.enabled):
        return []

    def check(number: int, call: Call) -> Flow[ActionVerdict]:
        given = call.arguments
        arguments = given if isinstance(given, dict) else {"input": given}
        try:
            if before + number >= _MAX_CALLS:
                raise UsageError(f"a reply may make {_MAX_CALLS} calls")
            about = received.request.descriptions.get(call.name, "")
            actions = (Action(call.name, part, description=about) for part in in_parts(arguments))
            first, *others = (check_action(assembly, config, received.turn, a) for a in actions)
            if not (verdict := (yield from first)).allowed or not others:
                return verdict
            return next((each for each in (yield from flow.gather(others)) if not each), verdict)
        except UsageError as error:
            words = f"It cannot be checked: {error}."
            return ActionVerdict(allowed=False, outcome="unchecked", feedback=words, checked=False)

    calls = calls[: _MAX_CALLS + 1]
    verdicts = yield from flow.gather([check(number, call) for number, call in enumerate(calls)])
    return [pair for pair in zip(calls, verdicts, strict=True) if can_stop and not pair[1].allowed]


def _calls_feedback(
    stopped: list[tuple[Call, ActionVerdict]], text: str, calls: Sequence[Call]
) -> str:
    """`text` and `calls` are what has gone out."""
    lines = ["Your reply has not been sent, and none of its tool calls was run. Write it again."]
    if text or calls:
        lines = [
            "Your reply was stopped at the calls listed last.",
            *(rest_after(text) if text else ()),
        ]
        lines += (one_line(f"Being run, so do not repeat it: {_shown(call)}") for call in calls)
        lines.append("No other call was run.")
    lines += (one_line(f"- {_shown(call)}: {verdict.feedback}") for call, verdict in stopped)
    return block(FEEDBACK_TITLE, lines)


def _shown(call: Call) -> str:
    return f"{call.name[:100]} with {call.arguments!r:.500}"


def _why_not(stopped: list[tuple[Call, ActionVerdict]]) -> str:
    refusals = (v.permission.reply for _, v in stopped if v.permission and v.permission.blocks)
    return next(filter(None, refusals), _NOT_DONE)


def as_sent(received: Received) -> Flow[Forward]:
    """The changes that a side request's history has had, for a host that only counts its tokens."""
    noting = yield from RequestNotes.open(received)
    return Forward(received.masks, noting.notes, noting.lost_before, live=False)
