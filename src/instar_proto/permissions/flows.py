"""From a message or a tool call to a verdict. It fails closed: a failure is a refusal."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.errors import StoreError, TaskFailed, UsageError
from instar_proto.flow import Flow
from instar_proto.machine import Task
from instar_proto.permissions._gate import TOO_LONG, Principal, Verdict, conclude, decide
from instar_proto.permissions._intent import FloorAction, Intent
from instar_proto.permissions._ledger import ledger_row
from instar_proto.permissions.heuristic import claims_authority, classify, floor_intents
from instar_proto.permissions.machine import Grant, Grants
from instar_proto.permissions.settings import ACTION_TIERS, ROLES, PermissionSettings, Role
from instar_proto.questions.permission import MAX_MESSAGE_CHARACTERS, PermissionIntent


class LookUpRole(Task[Role | None], frozen=True):
    """Ask the host about someone who is not in the settings. None means a stranger."""

    user_id: str | None

    def time_limit(self) -> float:
        return 5


class Judged(Struct, frozen=True):
    verdict: Verdict
    is_trusted: bool
    """Whether the sender's words are evidence."""


def reconcile(heuristic: Intent, text: str) -> Flow[tuple[Intent, str | None]]:
    """The intent after a model's reading, which never widens access, or else why it had none."""
    if heuristic.floor_action or heuristic.tier == 4:
        return heuristic, "floor-deterministic"
    if heuristic.conversational:
        return heuristic, "conversational-deterministic"
    question = PermissionIntent(text[:MAX_MESSAGE_CHARACTERS])
    answer = yield from flow.ask(question)
    read = question.read(answer)
    if read is None:
        reasons = {"no_door": "no-intelligence", "bad_output": "unparseable", None: "unparseable"}
        return heuristic, reasons.get(answer.failure, "error")
    directed = heuristic.directed and read.directed
    if read.tier == 4:
        return Intent("ambiguous", 4, None, 0.4, directed), None
    return Intent(
        read.action, max(heuristic.tier, read.tier), None, read.confidence, directed
    ), None


def judge(
    settings: PermissionSettings,
    sender: str | None,
    text: str,
    *,
    directed: bool = True,
    anomaly: float | None = None,
) -> Flow[Judged]:
    """Judge a message. The caller writes the ledger, together with what it does about it."""
    principal, intent, is_trusted = (
        Principal(sender),
        Intent("unknown", 0, None, 0, directed),
        False,
    )
    try:
        # Reading megabytes would stall every other topic, and reading a part would let padding
        # hide a request.
        is_too_long = len(text) > settings.max_message_chars
        intent = Intent(TOO_LONG, 4, None, 0, directed) if is_too_long else classify(text, directed)
        principal, is_trusted = yield from _identify(settings, sender)
        intent, degrade = yield from reconcile(intent, text)
        is_relayed = intent.floor_action is not None and claims_authority(text)
        verdict = yield from _decide(settings, principal, intent, anomaly, is_relayed)
        if verdict.basis == "floor-granted":
            # A grant covers one action, so no other may ride along with it.
            for other in floor_intents(text, directed)[1:]:
                also = yield from _decide(settings, principal, other, anomaly, is_relayed)
                if not also.allowed:
                    verdict = also
                    break
    except Exception:
        return Judged(conclude(settings, principal, intent, "refuse", "gate-error"), is_trusted)
    return Judged(replace(verdict, degrade=degrade), is_trusted)


def authorize(
    settings: PermissionSettings,
    sender: str | None,
    action: str,
    *,
    topic: str | None = None,
    channel: str | None = None,
    anomaly: float | None = None,
) -> Flow[Verdict]:
    """Judge a tool call, whatever words led to it. `action` is a kind of action or a tool."""
    settings.require_on()
    kind = settings.tools.get(action, action)
    if kind not in ACTION_TIERS:
        raise UsageError(
            f"action must be in [permissions.tools] or one of {', '.join(ACTION_TIERS)}"
        )
    tier = ACTION_TIERS[kind]
    principal = Principal(sender)
    intent = Intent(str(action), tier, FloorAction(kind) if tier == 4 else None, 1.0)
    try:
        principal, _ = yield from _identify(settings, sender)
        verdict = yield from _decide(settings, principal, intent, anomaly)
    except Exception:
        verdict = conclude(settings, principal, intent, "refuse", "gate-error")
    verdict = replace(verdict, source="tool", topic=topic, channel=channel)
    with suppress(StoreError):
        yield from flow.publish(ledger_row(verdict))
    return verdict


def _identify(settings: PermissionSettings, sender: str | None) -> Flow[tuple[Principal, bool]]:
    """Who this is, and whether their words are evidence. With no roles at all, everyone's are."""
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
    principal = Principal(sender, role or "guest", role is not None)
    return principal, not has_roles or settings.trusts(principal.role)


def _decide(
    settings: PermissionSettings,
    principal: Principal,
    intent: Intent,
    anomaly: float | None,
    is_relayed: bool = False,
) -> Flow[Verdict]:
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
