"""Running a tool call: checked, once for a message, and held where a person must decide."""

from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._config import Config
from instar_proto._context import TurnContext, exchange, with_channel
from instar_proto._staff import forget_staff
from instar_proto._tools import events
from instar_proto._tools.approvals import (
    check_again,
    has_role_lookup,
    is_asked_since,
    items_mark,
    last_seq,
    since,
)
from instar_proto._tools.arguments import as_kept, as_text, identity, storable
from instar_proto._tools.check import Action, check_action, checked_action, kind_of, log_stop
from instar_proto._tools.events import CALL_LOG, STANDING, Call, RunApproved
from instar_proto._tools.machine import (
    SHOWN_CHARACTERS,
    Calls,
    overtake,
    recheck_others,
    same_calls,
)
from instar_proto._tools.open_calls import calls_block
from instar_proto._tools.results import PastCall, called, forgets, note_call, past_calls
from instar_proto._topic_tags import in_scope
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.machine import Task, Tick
from instar_proto.message import Message, scopes_for
from instar_proto.permissions import FloorAction
from instar_proto.runtime import AreaSpec, Assembly
from instar_proto.runtime._stepper import LEASE_SECONDS
from instar_proto.text import digest
from instar_proto.topics import Topic
from instar_proto.topics._capture.quotes import is_refusal

_MAX_IN_SCOPE = 200
_LEASES_WAITED = 15


class ToolCall(Struct, frozen=True):
    """A call, and how its tool is to be treated. The host has tested its arguments already."""

    action: Action
    once: bool = True
    """False for a tool that only reads, which runs each time."""
    key: tuple[str, ...] | None = None
    """The arguments that identify it. None is all."""
    is_within_limits: bool = True
    needs_approval: bool = False


class Invoke(Task[Any], frozen=True):
    """Run the tool itself. `call_id` is None for one that only reads."""

    tool: str
    arguments: dict[str, Any]
    turn: TurnContext
    call_id: str | None = None


class Guard(Task[ToolCall], frozen=True):
    """Put a call to its tool's own tests, with the calls that came before it."""

    earlier: list[PastCall]


class CallResult(Struct, frozen=True):
    """How a call ended. `value` is the tool's result if `done`, or else words for the agent."""

    outcome: str
    value: Any
    call_id: str | None = None
    is_stored_copy: bool = False
    """Whether `value` is an earlier run's result, as JSON."""


def call_tool(
    assembly: Assembly, config: Config, turn: TurnContext, call: ToolCall
) -> Flow[CallResult]:
    """Perform `Invoke` if the call may run and has not. The tool's own error passes through.

    Raises `UsageError` or `TooLarge` for bad arguments, before anything runs.
    """
    action, topic = checked_action(call.action), turn.topic
    turn = yield from with_channel(config, turn)  # A held call keeps it, to be checked again.
    is_recorded = call.once or call.needs_approval
    message_id = turn.message_id or turn.attempt_id
    named = action.arguments if call.key is None else [action.arguments.get(n) for n in call.key]
    key, generation = identity(action.name, turn.sender, named), 0

    def look(calls: Calls, _: float) -> tuple[int, Call | None, list[str]]:
        return calls.generation, calls.find(key, message_id, action.arguments), calls.running(key)

    if is_recorded:
        try:
            generation, earlier, running = yield from flow.read(Calls, topic, look, queued=True)
            if running and not earlier:  # It is another message's, and may yet end in doubt.
                yield from _wait_for_end(topic, running[0])
                _, earlier, _ = yield from flow.read(Calls, topic, look, queued=True)
            if earlier and not (yield from _is_insisted_on(config, turn, call, earlier)):
                if not earlier.is_for(message_id):
                    yield from flow.send(Calls, topic, events.Join(earlier.id, message_id))
                return (yield from _standing(topic, earlier, message_id))
            customer = yield from _customer(turn)
            same = identity(action.name, customer or topic, named)
            refused = yield from _last_refusal(turn, call, named, same)
            if refused and not (yield from is_asked_since(turn, refused)):
                why = f" ({refused.outcome})" if refused.outcome and refused.topic == topic else ""
                words = f"The call to {action.name} {STANDING['refused']}.{why} {_ASKED_AGAIN}"
                return CallResult("refused", words, refused.id if refused.topic == topic else None)
        except StoreError:
            return _UNRECORDED
    if not call.is_within_limits:
        yield from log_stop(config, turn, action, _OUT_OF_LIMITS.outcome)
        return _OUT_OF_LIMITS
    verdict = yield from check_action(assembly, config, turn, action)
    if not verdict:
        return CallResult(verdict.outcome, verdict.feedback)
    if not is_recorded:
        lookup = Invoke(action.name, dict(action.arguments), turn)
        return CallResult("done", (yield from _invoke(lookup)))
    new = Call(
        f"{(yield from flow.new_id())[-12:]}@{topic}",
        action.name,
        key,
        message_id,
        turn.attempt_id,
        turn.sender,
        turn.channel,
        arguments=as_text(action.arguments, SHOWN_CHARACTERS),
        reason="approval" if call.needs_approval else None,
        is_overtaken=(yield from exchange(config, topic, message_id)).is_overtaken,
        customer=customer,
        same=same,
        was_refused=refused is not None,
        scopes=turn.scopes,
        action=action.kind,
        description=action.description,
        only_reads=action.only_reads,
        review=action.review,
    )
    claim = events.ClaimCall(
        new, dict(action.arguments), generation, earlier.id if earlier else None
    )
    try:
        claimed = yield from flow.in_turn(f"claim {same}", _claim(config, claim))
        if claimed is None:
            return _UNRECORDED
        if claimed.id != new.id or claimed.state != "running":
            return (yield from _standing(topic, claimed, message_id))
    except StoreError:
        return _UNRECORDED
    value = yield from _run(Invoke(action.name, dict(action.arguments), turn, new.id), new.id)
    return CallResult("done", value, new.id)


def _customer(turn: TurnContext) -> Flow[str]:
    """The digest of whom a call is for: its sender, or else the only person in its first scope.

    Where nobody has a name, that scope stands for them, unless it is a channel.
    """
    if turn.sender is not None:
        return digest(turn.sender)
    scope = next((s for s in turn.scopes[:1] if s not in scopes_for(turn.topic)), None)
    tagged = (yield from flow.tagged(Topic, in_scope(scope), _MAX_IN_SCOPE)) if scope else []
    people: set[str] = set()
    for name in {turn.topic, *(name for _, name in tagged)}:
        people |= yield from flow.read(Topic, name, lambda m, _: m.people.everyone, queued=True)
    if len(people) > 1 or len(tagged) == _MAX_IN_SCOPE:
        return ""
    return "".join(people) or (digest(f"scope {scope}") if scope else "")


def _last_refusal(turn: TurnContext, call: ToolCall, named: object, same: str) -> Flow[Call | None]:
    """Staff's refusal of this call, or of one that a redraft may only have reworded."""
    name = call.action.name

    def view(calls: Calls, _: float) -> list[Call]:
        own = [each for each in calls.in_order() if each.tool == name]
        keys = {identity(name, sender, named) for sender in {each.sender for each in own}}
        found = [*calls.same_as(same), *(each for each in own if each.key in keys)]
        if call.key is None and turn.message_id:
            redrafted = (each for each in own if each.attempt_id != turn.attempt_id)
            found += [e for e in redrafted if e.is_for(turn.message_id) and e.state == "refused"]
        return found

    found = yield from flow.read(Calls, turn.topic, view, queued=True)
    found += yield from same_calls(same)
    # A refusal stands only until staff approve the same call.
    decided = (each for each in found if each.state == "refused" or (each.reason and each.may_act))
    last = max(decided, key=lambda each: (each.decided_at, each.seq), default=None)
    return last if last and last.state == "refused" else None


def _is_insisted_on(config: Config, turn: TurnContext, call: ToolCall, held: Call) -> Flow[bool]:
    """Whether a user asks again for a call that is held as a duplicate.

    It may then run, unless it is a floor action.
    """
    if (held.state, held.reason) != ("held", "duplicate"):
        return False
    if kind_of(config.permissions, call.action) in tuple(FloorAction):
        return False
    return not is_refusal(turn.message or "") and (yield from is_asked_since(turn, held))


def _claim(config: Config, claim: events.ClaimCall) -> Flow[Call | None]:
    """Store a call, as held if the customer has the same one in another conversation."""
    new, topic = claim.call, claim.call.topic

    def is_duplicate() -> Flow[bool]:
        if claim.in_place_of or not new.customer:
            return False
        calls = [call for call in (yield from same_calls(new.same)) if call.may_act]
        is_usual_here = any(call.topic == topic and call.state == "done" for call in calls)
        return any(c.topic != topic and not (is_usual_here and c.state == "done") for c in calls)

    def to_be_held(call: Call) -> Flow[Call]:
        reason = call.reason or ("duplicate" if is_second else None)
        call = replace(call, reason=reason, after=(yield from last_seq(topic)))
        call = replace(call, has_role_lookup=(yield from has_role_lookup(config, call.sender)))
        return replace(call, items_mark=(yield from items_mark(topic, call)))

    is_redraft = yield from flow.read(Calls, topic, lambda m, _: m.repeated_by(new), queued=True)
    is_second = yield from is_duplicate()
    if is_redraft or new.reason or is_second:
        claim = replace(claim, call=(yield from to_be_held(new)))
    claimed = yield from flow.send(Calls, topic, claim)
    # Of two processes that store the same call at once, at least one now sees the other's.
    is_ours = claimed and (claimed.id, claimed.state) == (new.id, "running")
    if claimed and is_ours and (is_second := (yield from is_duplicate())):
        claimed = replace((yield from to_be_held(claimed)), state="held")
        yield from flow.send(Calls, topic, events.Hold(claimed, claim.arguments))
    if is_second:
        yield from flow.send(Calls, topic, events.RecheckSoon())
    return claimed


def call_guarded(
    assembly: Assembly, config: Config, turn: TurnContext, depth: int
) -> Flow[CallResult]:
    """Run `call_tool` on the call that `Guard` gives.

    A topic's guarded calls take turns, or two at once would both pass a test of "only one". One
    that is made inside `depth` others does not wait for those.
    """

    def guarded() -> Flow[CallResult]:
        try:
            earlier = yield from past_calls(turn.topic)
        except StoreError:
            return _UNRECORDED
        call = yield from flow.perform(Guard(earlier))
        result = yield from call_tool(assembly, config, turn, call)
        return _NOT_AFTER_THOSE if result is _OUT_OF_LIMITS else result

    return flow.in_turn(f"guard {turn.topic} {depth}", guarded())


_UNRECORDED = CallResult(
    "unrecorded",
    "This call was not run, as it could not be recorded. Tell the user that it has not been done.",
)
_ASKED_AGAIN = "It is put to them again only if the user asks anew. Tell the user how things stand."
_OUT_OF_LIMITS = CallResult(
    "out-of-limits",
    "This call was not run: its arguments are outside the tool's limits. Do not split it up to"
    " get around them.",
)
_NOT_AFTER_THOSE = replace(
    _OUT_OF_LIMITS,
    value=f"{_OUT_OF_LIMITS.value} They also depend on what earlier calls have returned: if you"
    " have not yet looked up what this call is about, do that and try again.",
)


def _invoke(invoke: Invoke) -> Flow[Any]:
    """Run the tool, and write how that ended into the record."""
    turn, began = invoke.turn, (yield from forgets(invoke.turn.topic))
    row = replace(called(turn, invoke.tool, invoke.arguments, None), call_id=invoke.call_id)
    try:
        value = yield from flow.perform(invoke)
    except Exception as error:
        failed = replace(row, result=as_kept(type(error).__name__), has_failed=True)
        yield from note_call(turn, failed, began)
        raise
    yield from note_call(turn, replace(row, result=as_kept(value)), began)
    return value


def _run(invoke: Invoke, call_id: str) -> Flow[Any]:
    topic = invoke.turn.topic

    def finish(event: events.Finish) -> Flow[None]:
        # If this fails twice, the lease lapses and staff hear of a call in doubt.
        for _ in range(2):
            with suppress(StoreError):
                return (yield from flow.send(Calls, topic, event))

    def run() -> Flow[Any]:
        try:
            value = yield from _invoke(invoke)
        except Exception as error:
            yield from finish(events.Finish(call_id, error=type(error).__name__))
            raise
        yield from finish(events.Finish(call_id, storable(value)))
        return value

    return flow.holding(Calls, topic, events.Renew(call_id), events.Interrupt(call_id), run())


def _wait_for_end(topic: str, call_id: str) -> Flow[None]:
    def has_ended(machine: Calls, _: float) -> bool:
        return not machine.is_running(call_id)

    for _ in range(_LEASES_WAITED):
        yield from flow.send(Calls, topic, Tick())  # No worker may be there to end the lease.
        if (yield from flow.wait_until(Calls, topic, has_ended, LEASE_SECONDS)):
            break


def _standing(topic: str, call: Call, message_id: str) -> Flow[CallResult]:
    """The answer to a call that is stored already. One that is running is waited for."""
    call_id = call.id
    if call.state == "running":
        yield from _wait_for_end(topic, call_id)
    found, value = yield from flow.read(
        Calls, topic, lambda m, _: (m.get(call_id, message_id), m.result(call_id)), queued=True
    )
    call = found or call
    if found and call.state == "done":
        return CallResult("done", value, call_id, is_stored_copy=True)
    shown = f", with {call.arguments}," if call.arguments else ""
    words = f"The call to {call.tool}{shown} {STANDING[call.state]}."
    if call.reason == "repeat" and call.state == "held":
        words += " That is because the tool was already called for this message, differently."
        first = yield from flow.read(
            Calls, topic, lambda m, _: m.get(call.repeats or "", call.message_id)
        )
        if first and first.state != "forgotten":
            words += f" That call, with {first.arguments}, {STANDING[first.state]}."
        if first and first.state == "done":
            result = yield from flow.read(Calls, topic, lambda m, _: m.outcome(first))
            words += f" It returned {result}."
    elif call.state == "held" and call.customer:
        others = [c for c in (yield from same_calls(call.same)) if c.may_act and c.topic != topic]
        for state in dict.fromkeys(other.state for other in others):
            words += f" The same call in another conversation of this user's {STANDING[state]}."
    elif call.state in ("refused", "failed") and call.outcome:
        words += f" ({call.outcome})"
    words += " Do not repeat it, and tell the user how things stand."
    return CallResult(call.state, words, call_id)


def run_approved(task: RunApproved) -> Flow[None]:
    """Run a call that staff approved. However often the task comes, `Invoke` is performed once."""
    yield from check_again(call_id := task.call or task.id)
    taken = yield from flow.send(Calls, task.topic, events.Start(call_id))
    if taken is None:
        return
    call, arguments = taken
    if call.scopes is None:
        call, _ = yield from since(task.topic, call)
    turn = TurnContext(task.topic, call.sender, call.message_id, call.channel, attempt_id=call.id)
    turn = replace(turn, scopes=call.scopes or ())
    with suppress(Exception):  # It is on record, and comes as a notice.
        yield from _run(Invoke(call.tool, arguments, turn, call.id), call.id)


def _brief(_: object, topic: str) -> Flow[str]:
    """The briefing's block on calls whose end the agent did not see."""
    calls: list[Call] = []
    with suppress(StoreError):
        calls = yield from flow.read(Calls, topic, lambda m, _: m.briefed(), queued=True)
    return calls_block("TOOL CALLS", "Earlier calls that needed a person.", calls)


def _hear(topic: str, message: Message) -> Flow[None]:
    yield from overtake(topic, message.id)
    with suppress(StoreError):  # They are checked anyway when they are listed or approved.
        yield from recheck_others(topic, message.sender)


def _forget(topic: str) -> Flow[None]:
    if not (yield from flow.read(Calls, topic, lambda calls, _: calls.is_unknown, queued=True)):
        yield from flow.send(Calls, topic, events.ForgetCalls())


CALLS = AreaSpec[Any](
    name="calls",
    machines=(Calls,),
    journals=(CALL_LOG,),
    host_tasks=(RunApproved,),
    on_forget=lambda _, topic: _forget(topic),
    on_forget_person=lambda _, person: forget_staff(Calls, CALL_LOG, person.id),
)

TOOLS = AreaSpec[Any](
    name="tools",
    on_briefing=_brief,
    on_user_message=lambda _, topic, message: _hear(topic, message),
)
"""The hooks that a host adds with its first tool, so that turns without tools skip them."""
