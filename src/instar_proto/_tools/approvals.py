"""Staff's side of tool calls: what waits, what speaks against it by now, and their decision.

Each process judges what it can, and leaves standing what it cannot. So a command with no model
or no roles clears no warning, and the process that has the tool checks last, before it runs.
"""

import re
from contextlib import suppress
from itertools import islice, takewhile

from msgspec.structs import replace

from instar_proto import flow
from instar_proto._config import Config
from instar_proto._context import TurnContext
from instar_proto._tools import events
from instar_proto._tools.arguments import identity
from instar_proto._tools.check import (
    Action,
    as_draft,
    authority_for,
    consult,
    kind_of,
    occasion_of,
    with_arccheck,
)
from instar_proto._tools.events import (
    CAUTIONS,
    NOT_STARTED,
    STANDING,
    Call,
    Caution,
    RecheckCalls,
    WaitingCall,
)
from instar_proto._tools.machine import WAITING_TAG, Calls, same_calls
from instar_proto.errors import NotFound, StoreError, TaskFailed, UsageError
from instar_proto.flow import Flow
from instar_proto.history._rows import Entry
from instar_proto.message import TOPIC_ID, check_text, optional_id, scopes_for
from instar_proto.permissions.events import LookUpRole
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.questions.context import MAX_TURNS, bounded
from instar_proto.questions.extraction import KnownRef
from instar_proto.text import one_line, redact
from instar_proto.topics import Topic
from instar_proto.topics._checking import flows as checking_flows
from instar_proto.topics._checking.context import context_for
from instar_proto.topics._checking.verdict import is_complete

_MAX_REASON_CHARACTERS = 500
_QUOTED_CHARACTERS = 1000
_JUDGED_AT_ONCE = 20
_LOOKS_AHEAD = 500
_PLEASANTRY = re.compile(
    r"(?:(?:ok|okay|thanks|thank you|thx|cheers|great|hello|hi|hey|any (?:news|updates?))"
    r"(?:[ ,.!?]+|$)){1,4}",
    re.IGNORECASE,
)
_FOUND_BY_MODELS = ("contradicts-settled", "breaks-rule", "called-off")

_SameCalls = dict[str, list[Call]]


def is_pleasantry(text: str) -> bool:
    """Whether all of a message is thanks or a nudge, which neither asks nor calls off."""
    return bool(_PLEASANTRY.fullmatch(text.strip()))


def has_role_lookup(config: Config, sender: str | None) -> Flow[bool]:
    """Whether this process would ask its program for the sender's role."""
    if not config.permissions.enabled or sender in config.permissions.users:
        return False
    try:
        yield from flow.perform(LookUpRole(sender))
    except TaskFailed as failure:
        return failure.reason != "no_handler"
    return True


def items_mark(topic: str, call: Call) -> Flow[str]:
    """A digest that changes with each new item that a call must keep to, or unread message."""

    def mark(machine: Topic, _: float) -> object:
        turn = machine.state.head.turn if machine.name in unread else None
        return next(reversed(machine.beliefs.refs), None), turn

    scopes, marks = call.scopes or (), []
    unread = yield from checking_flows.with_unread(topic, scopes)
    for name in dict.fromkeys((topic, *scopes, *unread)) if call.review else ():
        marks.append((yield from flow.read(Topic, name, mark, queued=True)))
    return identity(marks)


def since(topic: str, call: Call) -> Flow[tuple[Call, list[Entry]]]:
    """A held call with its scopes filled in, and the messages that users have written since."""

    def view(machine: Topic, _: float) -> tuple[Call, list[Entry]]:
        own = machine.history.find(call.message_id)
        after = own.seq if own else call.after

        def is_later(entry: Entry) -> bool:
            return entry.kept_at > call.at if after is None else entry.seq > after

        rows = islice(takewhile(is_later, machine.history.before()), _LOOKS_AHEAD)
        later = [entry for entry in rows if entry.author == "user"][::-1]
        named = own.scopes if own and call.scopes is None else call.scopes
        return replace(call, scopes=scopes_for(topic, named)), later

    return flow.read(Topic, topic, view, queued=True)


def _written_elsewhere(call: Call, same: _SameCalls) -> Flow[list[Entry]]:
    """What a call's sender has written since, in other conversations with the same call."""
    found: list[Entry] = []
    for other in {other.topic: other for other in same.get(call.same, ())[::-1]}.values():
        if other.topic != call.topic:
            _, written = yield from since(other.topic, other)
            found += [e for e in written if e.sender == call.sender and e.kept_at >= call.at]
    return found


def _may_bear(entry: Entry) -> bool:
    counts = entry.verdict.is_kept and entry.verdict.is_evidence and entry.fate != "gone"
    return counts and not is_pleasantry(entry.text)


def _recheck(
    config: Config, topic: str, call: Call, *, is_final: bool, may_ask: bool, same: _SameCalls
) -> Flow[None]:
    """Check a waiting call again, and store what speaks against it.

    Unless `is_final`, models are asked only if something has changed.
    """
    arguments = yield from flow.read(Calls, topic, lambda m, _: m.arguments(call.id), queued=True)
    if arguments is None:
        return
    call, written = yield from since(topic, call)
    turn = TurnContext(topic, call.sender, call.message_id, call.channel, scopes=call.scopes or ())
    action = Action(call.tool, arguments, call.action, only_reads=call.only_reads)
    action = replace(action, description=call.description, review=call.review)
    kind = kind_of(config.permissions, action)

    found = [caution for caution in call.cautions if caution.kind == "unauthorised"]
    can_tell = not call.has_role_lookup or (yield from has_role_lookup(config, call.sender))
    if can_tell and (is_final or not found):  # Each refusal is a row of the ledger.
        authority = yield from authority_for(config, turn, call.tool, kind, logs_a_pass=False)
        if authority is not None:
            found = [Caution("unauthorised")] * authority.blocks
    if call.edits:
        found.append(Caution("edited", str(call.edits)))
    elif call.is_overtaken and not written:  # Topics are off, so the words were not kept.
        found.append(Caution("unjudged"))
    if call.same and call.same not in same:
        same[call.same] = yield from same_calls(call.same)
    for other in same.get(call.same, ()):
        is_known = Caution("duplicate", call.id).key in other.overridden
        is_known |= (other.topic, other.key) == (topic, call.key)
        if other.may_act and other.state != "held" and not is_known:
            found.append(Caution("duplicate", other.id))

    written += yield from _written_elsewhere(call, same)
    later = sorted(filter(_may_bear, written), key=lambda entry: entry.kept_at)
    words = identity([(entry.id, entry.digest) for entry in later]) if later else ""
    items = yield from items_mark(topic, call)
    if may_ask and items != call.items_mark and config.topics.enabled:
        yield from checking_flows.fingerprints(topic, turn.scopes, config.topics.capture_wait)
        items = yield from items_mark(topic, call)
    judged = [caution for caution in call.cautions if caution.kind in _FOUND_BY_MODELS]
    has_new_items, has_new_words = call.items_mark not in ("", items), words != call.words_mark
    stops = objections = None
    if may_ask and (is_final or items != call.items_mark or has_new_words):
        stops, objections = yield from flow.both(
            _judge_call(config, turn, action, kind, judged),
            _judge_words(turn, action, later if has_new_words else []),
        )
    if stops is not None:
        judged = [c for c in judged if c.kind == "called-off"] + stops[0]
    if stops and stops[1]:
        call = replace(call, items_mark=items)
    elif has_new_items:
        judged.append(Caution("unchecked", items))
    if has_new_words and objections is not None:
        judged = [c for c in judged if c.kind != "called-off"] + objections
        call = replace(call, words_mark=words)
    elif has_new_words:
        judged += [_about("unjudged", entry) for entry in later[-MAX_TURNS:]]
    by_key = {caution.key: caution for caution in reversed([*found, *judged])}
    checked = events.Rechecked(call.id, (*by_key.values(),)[::-1], call.items_mark, call.words_mark)
    if (yield from flow.read(Calls, topic, lambda m, _: m.is_news(checked), queued=True)):
        yield from flow.send(Calls, topic, checked)


def _about(kind: events.CautionKind, entry: Entry) -> Caution:
    return Caution(kind, f"{entry.seq} {entry.digest}")


def _judge_call(
    config: Config, turn: TurnContext, action: Action, kind: str, before: list[Caution]
) -> Flow[tuple[list[Caution], bool]]:
    """The items and rules that a call goes against, and whether both checks were made in full."""
    if not action.review:
        return [], True
    draft, occasion = as_draft(action), (yield from occasion_of(turn, action))
    consulting = consult(config, turn, action, kind, draft, occasion)
    arc, opinion = yield from with_arccheck(config, turn, draft, occasion, consulting)
    found = [Caution("contradicts-settled", clash.ref_id) for clash in arc.goes_against]
    if not (has_items_checked := is_complete(arc) and config.topics.enabled):
        found += [caution for caution in before if caution.kind == "contradicts-settled"]
    is_silent = bool(opinion and opinion.abstained and opinion.mode != "observe")
    if is_silent or not config.org.enabled:
        found += [caution for caution in before if caution.kind == "breaks-rule"]
    elif opinion and opinion.is_blocker and opinion.mode != "observe":
        found.append(Caution("breaks-rule", note=one_line(opinion.issue, _QUOTED_CHARACTERS)))
    return found, has_items_checked and not is_silent


def _judge_words(
    turn: TurnContext, action: Action, later: list[Entry]
) -> Flow[list[Caution] | None]:
    """The later messages that a call goes against, or None if no model could say.

    "Stop, don't" need leave no item behind, so each message is put to ArcCheck as if it were one.
    """
    if not later:
        return []
    if len(later) > MAX_TURNS or not all(entry.text for entry in later):
        return None
    said = {f"later-{place}": entry for place, entry in enumerate(later, 1)}
    lead = "Written while this call waited, and binding if it calls it off or changes it: "
    items = tuple(
        KnownRef(name, "decision", "authoritative", lead + bounded(entry.text), name)
        for name, entry in said.items()
    )
    draft, occasion = as_draft(action), (yield from occasion_of(turn, action))
    question = ArcCheck(draft, items, context=(yield from context_for(turn.topic, draft, occasion)))
    reading = question.read((yield from flow.ask(question)))
    if reading is None or not reading.is_whole:
        return None
    return [_about("called-off", said[name]) for name in reading.contradicts]


def recheck_calls(config: Config, task: RecheckCalls) -> Flow[None]:
    """The handler of `RecheckCalls`."""
    for call in (yield from flow.read(Calls, task.topic, Calls.not_started, queued=True)):
        if task.call in (None, call.id):
            is_final = task.call is not None
            yield from _recheck(config, task.topic, call, is_final=is_final, may_ask=True, same={})


def waiting_calls(config: Config, topic: str | None = None) -> Flow[list[WaitingCall]]:
    """The calls that are held, approved but not yet run, or in doubt; oldest first."""
    names = (yield from flow.all_tagged(Calls, WAITING_TAG)) if topic is None else [topic]
    calls: list[Call] = []
    for name in names:
        calls += yield from flow.read(Calls, name, Calls.not_started)
    same: _SameCalls = {}

    def refresh(call: Call, may_ask: bool) -> Flow[None]:
        with suppress(StoreError):
            yield from _recheck(
                config, call.topic, call, is_final=False, may_ask=may_ask, same=same
            )

    # Only the oldest are put to a model, so that a long list waits for one round of calls.
    calls.sort(key=lambda call: call.at)
    yield from flow.gather([refresh(call, True) for call in calls[:_JUDGED_AT_ONCE]])
    for call in calls[_JUDGED_AT_ONCE:]:
        yield from refresh(call, False)
    found: list[WaitingCall] = []
    for name in names:
        for call, view in (yield from flow.read(Calls, name, Calls.waiting)):
            others = (c for c in same.get(call.same, ()) if c.may_act and c.topic != name)
            shown = replace(view, same_as=tuple(c.id for c in islice(others, _JUDGED_AT_ONCE)))
            if call.state in NOT_STARTED:
                with suppress(StoreError):
                    shown = yield from _explained(call, shown, same)
            found.append(shown)
    return sorted(found, key=lambda call: call.stored_at)


def _explained(call: Call, view: WaitingCall, same: _SameCalls) -> Flow[WaitingCall]:
    """A call's view with the words behind each warning, looked up so that no copy is stored."""
    call, written = yield from since(call.topic, call)
    elsewhere = yield from _written_elsewhere(call, same)
    quotes = {_about("called-off", entry).about: entry.text for entry in written + elsewhere}
    wanted = [caution.about for caution in call.cautions if caution.kind == "contradicts-settled"]

    def texts(machine: Topic, _: float) -> dict[str, str]:
        return {i: ref.text for i in wanted if (ref := machine.beliefs.refs.get(i))}

    for name in (call.topic, *(call.scopes or ())) if wanted else ():
        quotes |= yield from flow.read(Topic, name, texts)
    for other in same.get(call.same, ()):
        quotes[other.id] = f"{other.id} {STANDING[other.state]}"
    warnings = []
    for caution in call.cautions:
        detail = one_line(caution.note or quotes.get(caution.about, ""), _QUOTED_CHARACTERS)
        warnings.append(CAUTIONS[caution.kind] + (f": {detail}" if detail else "."))
    # A process with no tool marks nothing when a message comes, but the topic knows.
    has_gone_on = call.state == "held" and any(e.verdict.is_kept and e.text for e in written)
    return replace(view, warnings=tuple(warnings), overtaken=view.overtaken or has_gone_on)


def check_again(call_id: str) -> Flow[None]:
    """Make every check of a call that has not started. Raises `TaskFailed` if the store fails."""
    return flow.perform(RecheckCalls(_topic_of(call_id), call_id))


def approve_call(call_id: str, *, by: str | None = None, override: str | None = None) -> Flow[None]:
    """Have a held call run. Raises `NotFound`, or `StateError` if it is not held or has a warning.

    `override` is the `warning_id` that its approver saw.
    """
    topic, by = _topic_of(call_id), optional_id(by, "by")
    override = optional_id(override, "override")
    seen = yield from flow.read(Calls, topic, lambda m, _: m.seen(call_id, override), queued=True)
    try:
        yield from check_again(call_id)
    except TaskFailed:
        raise StoreError("that call could not be checked again, and was not approved") from None
    yield from flow.send(Calls, topic, events.Approve(call_id, by, override, seen))


def refuse_call(call_id: str, *, by: str | None = None, reason: str = "") -> Flow[None]:
    """Refuse a waiting call, so that it never runs, or take one in doubt off the list."""
    if len(reason := check_text(reason, "reason")) > _MAX_REASON_CHARACTERS:
        raise UsageError(f"reason must be at most {_MAX_REASON_CHARACTERS} characters")
    topic, after = _topic_of(call_id), None
    with suppress(StoreError):
        after = yield from last_seq(topic)
    refusal = events.Refuse(call_id, optional_id(by, "by"), redact(one_line(reason)), after)
    yield from flow.send(Calls, topic, refusal)


def last_seq(topic: str) -> Flow[int]:
    """The `seq` of a topic's last message."""
    return flow.read(Topic, topic, lambda machine, _: machine.history.cursors.last, queued=True)


def is_asked_since(turn: TurnContext, call: Call) -> Flow[bool]:
    """Whether the turn answers a person who wrote after a call was held or refused."""

    def view(machine: Topic, _: float) -> bool:
        if call.topic == turn.topic and call.is_for(turn.message_id):
            return False
        entry = machine.history.find(turn.message_id)
        if entry is None:  # Only the program's word says that this is somebody's message.
            return bool(turn.message_id and turn.sender) and not is_pleasantry(turn.message or "")
        is_here = call.topic == turn.topic and call.after is not None
        is_later = entry.seq > (call.after or 0) if is_here else entry.kept_at >= call.decided_at
        return is_later and entry.author == "user" and _may_bear(entry)

    return flow.read(Topic, turn.topic, view, queued=True)


def _topic_of(call_id: str) -> str:
    topic = call_id.partition("@")[2] if isinstance(call_id, str) else ""
    if not TOPIC_ID.fullmatch(topic):
        raise NotFound("there is no such call")
    return topic
