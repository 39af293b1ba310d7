"""The flows that judge messages and tool calls. A failure is a refusal."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.errors import StoreError, TaskFailed, UsageError
from instar_proto.flow import Flow
from instar_proto.message import forwarder_of
from instar_proto.permissions._gate import (
    TOO_LONG,
    Basis,
    PermissionVerdict,
    Principal,
    as_forwarded,
    conclude,
    decide,
)
from instar_proto.permissions._intent import FloorAction, Grant, MessageIntent
from instar_proto.permissions.events import Charge, LookUpRole
from instar_proto.permissions.heuristic import (
    claims_authority,
    classify,
    floor_intents,
    only_states,
)
from instar_proto.permissions.machine import Grants, SenderCaps
from instar_proto.permissions.settings import ACTION_TIERS, ROLES, PermissionSettings
from instar_proto.permissions.views import ledger_row
from instar_proto.questions.permission import PermissionIntent
from instar_proto.text import redact
from instar_proto.times import DAY, HOUR

_STOPS_ONLY_THE_ACTION = ("overheard", "role-ceiling", "ambiguous-intent", "floor-no-grant")


class Judged(Struct, frozen=True):
    """A message's verdict, and what follows from who sent it."""

    verdict: PermissionVerdict
    is_trusted: bool
    """Whether the sender's words are evidence."""
    is_stranger: bool = False
    """Whether the gate enforces, and there are roles, and the sender has none."""
    is_heard: bool = False
    """Whether it is evidence even though the agent may not act on it."""
    rank: int | None = None
    """The place of the sender's role, if anyone has one."""


def reconcile(heuristic: MessageIntent, text: str) -> Flow[tuple[MessageIntent, str | None]]:
    """The intent after a model's reading, which never lowers its tier, or else why it had none."""
    if reason := _needs_no_model(heuristic):
        return heuristic, reason
    question = PermissionIntent(text)
    answer = yield from flow.ask(question)
    read = question.read(answer)
    if read is None:
        reasons = {"no_door": "no-intelligence", "bad_output": "unparseable", None: "unparseable"}
        return heuristic, reasons.get(answer.failure, "error")
    if read.tier == 4:
        named = next((floor for floor in FloorAction if floor == read.floor_action), None)
        unnamed = MessageIntent("ambiguous", 4, None, 0.4, heuristic.directed)
        return replace(unnamed, suspected_floor=named), None
    tier, confidence = read.tier, read.confidence
    if tier < heuristic.tier:  # To be sure of a lower tier is not to be surer of this one.
        tier, confidence = heuristic.tier, min(confidence, heuristic.confidence)
    return MessageIntent(read.action, tier, None, confidence, heuristic.directed), None


def _needs_no_model(heuristic: MessageIntent) -> str | None:
    if heuristic.floor_action or heuristic.tier == 4:
        return "floor-deterministic"
    return "conversational-deterministic" if heuristic.conversational else None


def judge(
    settings: PermissionSettings,
    sender: str | None,
    text: str,
    *,
    directed: bool = True,
    anomaly: float | None = None,
) -> Flow[Judged]:
    """Judge a message. The caller writes the ledger, together with what it does about it."""
    if forwarder := forwarder_of(sender):
        own = yield from judge(settings, forwarder, text, directed=directed, anomaly=anomaly)
        # They may ask about it next, so what they could have said themselves is still heard.
        is_heard = own.verdict.allowed or own.is_heard
        return Judged(as_forwarded(own.verdict, sender), False, own.is_stranger, is_heard)
    principal, is_trusted = Principal(sender), False
    intent = MessageIntent("unknown", 0, None, 0, directed)
    try:
        # Reading megabytes would stall every other topic, and reading a part would let padding
        # hide a request.
        is_too_long = len(text) > settings.max_message_chars
        unread = MessageIntent(TOO_LONG, 4, None, 0, directed)
        intent = unread if is_too_long else classify(text, directed)
        principal, has_roles = yield from _identify(settings, sender)
        is_trusted = not has_roles or settings.trusts(principal.role)
        verdict, intent = yield from _judge_words(settings, principal, intent, text, anomaly)
        is_heard = False
        if is_trusted and principal.registered and verdict.basis in _STOPS_ONLY_THE_ACTION:
            is_heard = not is_too_long and only_states(text, intent.tier)
            if verdict.basis == "overheard" and not is_heard:
                as_if = replace(intent, directed=True)
                said_to_us = yield from _by_rules(settings, principal, as_if, text, anomaly)
                is_heard = said_to_us.allowed or said_to_us.basis == "role-ceiling"
    except Exception:
        return Judged(conclude(settings, principal, intent, "refuse", "gate-error"), is_trusted)
    is_stranger = settings.enforces and has_roles and not principal.registered
    rank = ROLES.index(principal.role) if has_roles else None
    return Judged(verdict, is_trusted, is_stranger, is_heard, rank)


def is_stranger(settings: PermissionSettings, sender: str | None) -> Flow[bool]:
    """Whether a sender is a stranger, as in `Judged`. They are if their role cannot be found."""
    if not settings.enforces:
        return False
    try:
        principal, has_roles = yield from _identify(settings, sender)
    except Exception:
        return True
    return has_roles and not principal.registered


def _judge_words(
    settings: PermissionSettings,
    principal: Principal,
    heuristic: MessageIntent,
    text: str,
    anomaly: float | None,
) -> Flow[tuple[PermissionVerdict, MessageIntent]]:
    """Judge a message by the rules, and then by a model if need be.

    A model is asked only about what the rules allow, so no reading of its can widen access.
    """
    alone = yield from _by_rules(settings, principal, heuristic, text, anomaly)
    if alone.basis == "asking-is-free":
        return alone, heuristic
    reason = _needs_no_model(heuristic)
    # A stranger's small talk costs the gate no call, but its answer costs the agent one.
    is_strangers = settings.enforces and settings.has_roles and not principal.registered
    if (reason and not (is_strangers and heuristic.directed)) or not alone.allowed:
        return replace(alone, degrade=reason or "refusal-deterministic"), heuristic
    # Past the cap the message is refused: to let the heuristic stand would reward a flood.
    if not (yield from _is_within_cap(settings, principal, heuristic.directed)):
        basis: Basis = "sender-cap" if principal.registered else "unregistered"
        refusal = conclude(settings, principal, heuristic, "refuse", basis)
        return replace(refusal, degrade="sender-cap"), heuristic
    intent, degrade = yield from reconcile(heuristic, redact(text))
    verdict = yield from _by_rules(settings, principal, intent, text, anomaly)
    if intent.tier == 4 and verdict.decision == "clarify":
        # The heuristic cannot name it however it is restated, so to ask for that would never end.
        verdict = conclude(settings, principal, intent, "refuse", "floor-no-grant")
    if principal.registered and intent.directed and not verdict.allowed:
        yield from flow.send(SenderCaps, "", Charge(principal.id, HOUR))
    return replace(verdict, degrade=degrade), intent


def _is_within_cap(
    settings: PermissionSettings, principal: Principal, directed: bool
) -> Flow[bool]:
    """Whether a sender may cost another model call.

    A stranger is charged for each call, beforehand, so that a burst cannot outrun the count.
    """
    if not principal.registered:
        return (yield from flow.send(SenderCaps, "", Charge(principal.id, DAY)))
    if principal.role in settings.floor_roles or not directed:
        return True
    return not (yield from flow.read(SenderCaps, "", lambda m, now: m.is_capped(principal.id, now)))


def _by_rules(
    settings: PermissionSettings,
    principal: Principal,
    intent: MessageIntent,
    text: str,
    anomaly: float | None,
) -> Flow[PermissionVerdict]:
    if settings.ask_freely and principal.registered and intent.directed:
        return conclude(settings, principal, intent, "allow", "asking-is-free")
    is_relayed = intent.floor_action is not None and claims_authority(text)
    verdict = yield from _decide(settings, principal, intent, anomaly, is_relayed)
    if verdict.basis == "floor-granted":
        # A grant covers one action, so no other may ride along with it.
        for other in floor_intents(text, intent.directed)[1:]:
            if not (also := (yield from _decide(settings, principal, other, anomaly, is_relayed))):
                return also
    return verdict


def authorize(
    settings: PermissionSettings,
    sender: str | None,
    action: str,
    *,
    topic: str | None = None,
    channel: str | None = None,
    anomaly: float | None = None,
    logs_a_pass: bool = True,
) -> Flow[PermissionVerdict]:
    """Judge a tool call, whatever words led to it. `action` is a kind of action or a tool."""
    settings.require_on()
    kind = settings.tools.get(action, action)
    if kind not in ACTION_TIERS:
        raise UsageError(
            f"action must be in [permissions.tools] or one of {', '.join(ACTION_TIERS)}"
        )
    tier = ACTION_TIERS[kind]
    principal = Principal(sender)
    intent = MessageIntent(str(action), tier, FloorAction(kind) if tier == 4 else None, 1.0)
    try:
        principal, _ = yield from _identify(settings, sender)
        verdict = yield from _decide(settings, principal, intent, anomaly)
    except Exception:
        verdict = conclude(settings, principal, intent, "refuse", "gate-error")
    verdict = replace(verdict, source="tool", topic=topic, channel=channel)
    if logs_a_pass or verdict.blocks:
        with suppress(StoreError):
            yield from flow.publish(ledger_row(verdict))
    return verdict


def _identify(settings: PermissionSettings, sender: str | None) -> Flow[tuple[Principal, bool]]:
    """Who this is, and whether anyone has a role."""
    if forwarder_of(sender):
        return Principal(sender), True
    role, has_roles = settings.users.get(sender or ""), settings.has_roles
    if role is None:
        try:
            role, has_roles = (yield from flow.perform(LookUpRole(sender))), True
        except TaskFailed as failure:
            if failure.reason != "no_handler":
                raise
    if role is not None and role not in ROLES:
        raise TaskFailed("unknown_role")
    role = role or settings.default_role
    return Principal(sender, role or "guest", role is not None), has_roles


def _decide(
    settings: PermissionSettings,
    principal: Principal,
    intent: MessageIntent,
    anomaly: float | None,
    is_relayed: bool = False,
) -> Flow[PermissionVerdict]:
    grants: list[Grant] = []
    if intent.floor_action and principal.registered:
        grants = yield from flow.read(Grants, "", Grants.listed, queued=True)
    now = yield from flow.now()
    return decide(
        settings,
        principal,
        intent,
        now,
        grants=grants,
        claims_authority=is_relayed,
        anomaly=anomaly,
    )


# The area's spec
