"""May this tool call run? By its sender's authority, the topic's decisions and the rules.

Authority comes first and needs no model. The two questions are then asked side by side, each only
if it has something to go by. If one cannot be answered in full, as when a user's words are unread,
a floor action or a call with a constraint in scope is stopped; any other runs, marked as unchecked.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow, org, permissions, topics
from instar_proto._config import Config
from instar_proto._context import TurnContext, with_channel
from instar_proto._tools.arguments import (
    HIDDEN_PROSE,
    as_text,
    checked_arguments,
    hides_prose,
    storable,
    without_secrets,
)
from instar_proto._tools.events import CALL_LOG, CallEntry
from instar_proto._tools.open_calls import with_open_calls
from instar_proto.errors import StoreError, UsageError
from instar_proto.flow import Flow, Traced
from instar_proto.history._rows import Checked
from instar_proto.message import check_id, check_text
from instar_proto.org._candidate import MAX_EVIDENCE, Candidate, as_results, with_context
from instar_proto.org._intent import Audience
from instar_proto.org._matrix import Opinion, as_remarks
from instar_proto.permissions import FloorAction
from instar_proto.permissions.settings import ACTION_TIERS
from instar_proto.runtime import Assembly
from instar_proto.text import one_line, redact
from instar_proto.topics import ArcVerdict, Topic
from instar_proto.topics._checking import flows as checking_flows
from instar_proto.topics._checking.context import Occasion, context_for, scopes_in_hand
from instar_proto.topics._checking.verdict import (
    MAX_OFFERED_FOR_CALL,
    MESSAGE,
    NO_ITEMS,
    NOT_READ,
    is_complete,
    short_of,
    unchecked,
)
from instar_proto.topics._turn_notes import model_calls, spent
from instar_proto.topics.events import CallStopped, TurnNoted

ActionOutcome = Literal[
    "pass",
    "pass-unchecked",
    "unauthorised",
    "contradicts-settled",
    "breaks-rule",
    "needs-lookup",
    "unchecked",
]

_ANY_TOOL = "*"
_DESCRIPTION_CHARACTERS = 2000
_RECHECKS = 2
_LOGGED_CHARACTERS = 500
_NAME_CHARACTERS = 128
_NOT_RUN = "This call was not run."
_ASK = (
    "Keep to that, or remind them of it and ask whether to go ahead this once."
    " If they say yes, make the call again."
)
_KEEP_TO_IT = "The person you are answering cannot lift that. Keep to it, and say why."


class Action(Struct, frozen=True):
    """A tool call to check. `kind` is the action it amounts to, as in `[permissions.tools]`."""

    name: str
    arguments: Mapping[str, Any]
    kind: str | None = None
    external: bool | None = None
    """Whether rules for outsiders apply. By default, as for a draft on the turn's channel."""
    evidence: tuple[Any, ...] = ()
    """What earlier tools returned, beside those whose results we keep."""
    only_reads: bool = False
    """The program's word that it changes nothing. A name that asks for more still counts."""
    description: str = ""
    """What the tool does, for the models that judge the call."""
    review: bool = True
    """False leaves only the check of authority."""


class ActionVerdict(Struct, frozen=True, kw_only=True, rename="camel"):
    """Whether a call may run. It is truthy only if so; if not, `feedback` tells the agent why."""

    allowed: bool
    outcome: ActionOutcome
    feedback: str = ""
    checked: bool = True
    """False if it was not checked against every rule and all that users have said."""
    warnings: tuple[str, ...] = ()
    """Findings that did not stop the call."""
    permission: permissions.PermissionVerdict | None = None
    arc: ArcVerdict | None = None

    def __bool__(self) -> bool:
        return self.allowed


def as_draft(action: Action) -> str:
    """A call in words, as the checks of drafts are shown it."""
    return f"I am calling the tool {action.name} with {as_text(action.arguments)}"


def checked_action(action: Action) -> Action:
    """Validate a call, and give a copy with its evidence and description redacted.

    Raises `UsageError` for a bad name, kind or arguments, and `TooLarge` past their limits.
    """
    if not isinstance(action.name, str):
        raise UsageError(f"a tool's name must be a string, not {type(action.name).__name__}")
    check_id(action.name, "a tool's name")
    if action.kind is not None and action.kind not in tuple(ACTION_TIERS):
        raise UsageError(f"action must be one of {', '.join(ACTION_TIERS)}")
    evidence = tuple(without_secrets(storable(piece)) for piece in action.evidence[-MAX_EVIDENCE:])
    about = check_text(action.description, "description")[: 2 * _DESCRIPTION_CHARACTERS]
    action = replace(action, description=one_line(redact(about), _DESCRIPTION_CHARACTERS))
    return replace(action, arguments=checked_arguments(action.arguments), evidence=evidence)


def check_action(
    assembly: Assembly, config: Config, turn: TurnContext, action: Action
) -> Flow[ActionVerdict]:
    """Judge a call before it runs. Raises only what `checked_action` does."""
    action = checked_action(action)
    turn = yield from with_channel(config, turn)
    traced = yield from flow.traced(_check(config, turn, action))
    verdict = traced.result
    clashes = tuple(clash.ref_id for clash in verdict.arc.goes_against) if verdict.arc else ()
    checked = Checked(
        action.name, verdict.outcome, as_text(action.arguments, _LOGGED_CHARACTERS), clashes
    )
    yield from _note_check(config, turn.topic, turn.message_id, checked, traced)
    return verdict


def _check(config: Config, turn: TurnContext, action: Action) -> Flow[ActionVerdict]:
    kind = kind_of(config.permissions, action)
    permission, remark = (yield from authority_for(config, turn, action.name, kind)), ""
    if permission is not None and permission.blocks:
        verdict = _unauthorised(permission)
    elif not action.review:
        verdict = ActionVerdict(allowed=True, outcome="pass", checked=False)
    else:
        occasion = yield from occasion_of(turn, action)
        draft = as_draft(action)
        consulting = consult(config, turn, action, kind, draft, occasion)
        arc, opinion = yield from with_arccheck(config, turn, draft, occasion, consulting)
        yield from flow.trace(opinion)
        if opinion and opinion.mode == "observe":
            remark, opinion = _remark(opinion) if opinion.severity else "", None
        elif opinion and opinion.is_blocker:
            remark = opinion.issue
        if (arc.checked or opinion) and hides_prose(action.arguments):
            arc = short_of(arc, HIDDEN_PROSE)
        verdict = _weigh(arc, opinion, kind)
        if stopped_by := tuple(c.ref_id for c in arc.goes_against if c.ref_id != MESSAGE):
            with suppress(StoreError):
                yield from flow.send(topics.Topic, turn.topic, CallStopped(stopped_by))
    if verdict.outcome != "pass" or remark:
        yield from log_check(turn, action, verdict.outcome, remark, verdict.arc)
    return replace(verdict, permission=permission)


def check_listed_tool(
    config: Config, turn: TurnContext, action: Action, *, is_checked_again: bool
) -> Flow[ActionVerdict | None]:
    """The refusal of a framework's tool call, if `[permissions.tools]` denies it.

    The call is a model's, as yet unvalidated, so its name and arguments may be anything.
    """
    listed = config.permissions.tools
    if action.name not in listed and _ANY_TOOL not in listed:
        return None
    kind, name = kind_of(config.permissions, action), one_line(action.name, _NAME_CHARACTERS)
    permission = yield from authority_for(
        config, turn, name, kind, logs_a_pass=not is_checked_again
    )
    if permission is None or not permission.blocks:
        return None
    yield from log_stop(config, turn, Action(name, storable(action.arguments)), "unauthorised")
    return _unauthorised(permission)


def authority_for(
    config: Config, turn: TurnContext, name: str, kind: str, *, logs_a_pass: bool = True
) -> Flow[permissions.PermissionVerdict | None]:
    """The permission gate's verdict on a call by the turn's sender, or None if it is off."""
    if not config.permissions.enabled:
        return None
    settings = replace(config.permissions, tools={name: kind})
    return (
        yield from permissions.authorize(
            settings,
            turn.sender,
            name,
            topic=turn.topic,
            channel=turn.channel,
            logs_a_pass=logs_a_pass,
        )
    )


def _unauthorised(permission: permissions.PermissionVerdict) -> ActionVerdict:
    words = f"{_NOT_RUN} The user may not have it done. Tell them: {permission.reply}"
    return ActionVerdict(
        allowed=False, outcome="unauthorised", feedback=words, permission=permission
    )


def log_check(
    turn: TurnContext, action: Action, outcome: str, note: str = "", arc: ArcVerdict | None = None
) -> Flow[None]:
    """Add a check's outcome to the call log. A failed write changes no decision."""
    arguments = as_text(action.arguments, _LOGGED_CHARACTERS)
    entry = CallEntry(action.name, outcome, turn.topic, turn.sender, arguments, note=note)
    entry = replace(entry, goes_against=tuple(c.ref_id for c in arc.goes_against) if arc else ())
    with suppress(StoreError):
        yield from flow.publish(CALL_LOG.log(entry, turn.topic, turn.sender))


def log_stop(config: Config, turn: TurnContext, action: Action, outcome: str) -> Flow[None]:
    """Log a call that was stopped before `check_action`."""
    checked = Checked(action.name, outcome, as_text(action.arguments, _LOGGED_CHARACTERS))
    yield from _note_check(config, turn.topic, turn.message_id, checked)
    yield from log_check(turn, action, outcome)


def kind_of(settings: permissions.PermissionSettings, action: Action) -> str:
    """The kind of action that a call amounts to.

    The tool's entry in `[permissions.tools]` comes first, then `Action.kind`, then the `*` entry,
    then a guess from its name.
    """
    listed = settings.tools
    kind = listed.get(action.name) or action.kind or listed.get(_ANY_TOOL)
    return kind or _guess(action.name, "read" if action.only_reads else "low-write")


@lru_cache(maxsize=256)
def _guess(name: str, least: str) -> str:
    """The kind of action that a tool's name asks for. A name cannot show that it only reads."""
    if name in ACTION_TIERS:
        return name
    spaced = "".join(
        f" {now}" if now.isupper() and last.islower() else now if now.isalnum() else " "
        for last, now in zip(f" {name}", name, strict=False)
    )
    intent = permissions.classify(one_line(spaced.lower()))
    return intent.floor_action or (least, least, "low-write", "operational")[min(intent.tier, 3)]


def occasion_of(turn: TurnContext, action: Action) -> Flow[Occasion]:
    """The context in which a call is judged. It is never a stranger's, who may not even read."""
    tool = f"{action.description} {'It only reads.' * action.only_reads}".strip()
    given = Occasion(turn.message_id, turn.message, turn.sender, turn.replies_to)
    given = replace(given, channel=turn.channel, external=action.external, is_call=True)
    return with_open_calls(
        turn.topic, replace(given, results=as_results(action.evidence), tool=tool)
    )


def with_arccheck(
    config: Config,
    turn: TurnContext,
    draft: str,
    occasion: Occasion,
    beside: Flow[Opinion | None],
) -> Flow[tuple[ArcVerdict, Opinion | None]]:
    """Check a call against the items while `beside` runs, and again if a user spoke meanwhile."""
    if not config.topics.enabled:
        return unchecked(NO_ITEMS), (yield from beside)
    turn = replace(turn, scopes=turn.scopes or (yield from scopes_in_hand(turn.topic, occasion)))

    but = occasion if config.models.has_judge else None

    def listen() -> Flow[checking_flows.Fingerprints | None]:
        return checking_flows.fingerprints(turn.topic, turn.scopes, config.topics.capture_wait, but)

    def check() -> Flow[ArcVerdict]:
        return checking_flows.check(
            turn.topic,
            draft,
            0,
            occasion=occasion,
            scopes=turn.scopes,
            may_ask=False,
            most=MAX_OFFERED_FOR_CALL,
            is_prompt=but is not None,
        )

    heard = yield from listen()
    arc, opinion = yield from flow.both(check(), beside)
    for rechecks_left in reversed(range(_RECHECKS + 1)):
        # A model that has not judged the unread message leaves that to capture after all.
        is_owed, but = (but is not None and not arc.caught_up), but if arc.caught_up else None
        if heard is None:
            break
        if not (is_complete(arc) or is_owed):
            return arc, opinion
        before, heard = heard, (yield from listen())
        if (
            heard
            and (heard.otherwise == before.otherwise if but else heard == before)
            and is_complete(arc)
        ):
            return replace(arc, caught_up=True) if is_owed else arc, opinion
        if rechecks_left:
            arc = yield from check()
    return replace(short_of(arc, NOT_READ), caught_up=False), opinion


def consult(
    config: Config, turn: TurnContext, action: Action, kind: str, draft: str, occasion: Occasion
) -> Flow[Opinion | None]:
    """A reviewer's opinion of a call under the organisation's rules, if there is one."""
    if not config.org.enabled:
        return None
    external = True if kind == FloorAction.EXTERNAL_SEND else action.external
    candidate = Candidate(draft, turn.topic, Audience.of(turn.channel, external), turn.topic)
    candidate = with_context(candidate, (yield from context_for(turn.topic, draft, occasion)))
    return (yield from org.flows.judge_call(config.org, candidate))


def _weigh(arc: ArcVerdict, opinion: Opinion | None, kind: str) -> ActionVerdict:
    is_floor = kind in tuple(FloorAction)
    # A look-up that the reviewer has judged need not wait for every message to be read.
    is_under_rule = opinion and opinion.is_critical and (opinion.abstained or kind != "read")
    is_checked = is_complete(arc) and not (opinion and opinion.abstained)
    stops: dict[ActionOutcome, str] = {}
    warnings = []
    if arc.goes_against:
        said = ", ".join(f'"{one_line(clash.ref_text)}"' for clash in arc.goes_against)
        advice = _KEEP_TO_IT if any(clash.binds_sender for clash in arc.goes_against) else _ASK
        stops["contradicts-settled"] = f"It goes against what the user has said: {said}. {advice}"
    if arc.kind == "acting-on-tentative":
        warnings.append(f'It relies on "{one_line(arc.ref_text or "")}", which is unconfirmed.')
    if opinion and opinion.is_blocker:
        stops["needs-lookup" if opinion.lacks_fact else "breaks-rule"] = _remark(opinion)
    elif opinion and opinion.is_finding:
        warnings.append(_remark(opinion))
    if not (is_checked or stops) and (is_floor or is_under_rule):
        stops["unchecked"] = (
            "It could not be checked just now, and may not run unchecked."
            " Tell the user that it has not been done."
        )
    return ActionVerdict(
        allowed=not stops,
        outcome=next(iter(stops), "pass" if is_checked else "pass-unchecked"),
        feedback=" ".join([_NOT_RUN, *stops.values()]) if stops else "",
        checked=is_checked,
        warnings=tuple(warnings),
        arc=arc,
    )


def _remark(finding: Opinion) -> str:
    lead = "" if finding.lacks_fact else "It goes against the organisation's rules."
    return f"{lead} {finding.issue} {finding.suggestion}".strip()


def _note_check(
    config: Config,
    topic: str,
    message_id: str | None,
    checked: Checked,
    traced: Traced[Any] | None = None,
) -> Flow[None]:
    """Note what the checks said of a tool call."""
    if not config.topics.enabled:
        return
    event = TurnNoted(message_id, check=checked)
    if traced:
        prompts = model_calls(traced.asked) if config.topics.keep_prompts else None
        remarks = as_remarks(each for each in traced.entries if isinstance(each, Opinion))
        checked = replace(checked, remarks=remarks)
        event = TurnNoted(message_id, check=checked, cost=spent(traced), prompts=prompts)
    yield from flow.note(Topic, topic, event)
