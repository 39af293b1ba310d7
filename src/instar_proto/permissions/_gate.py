"""The rules on who may direct what, and the wording of a refusal."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.permissions._intent import FloorAction, Grant, MessageIntent
from instar_proto.permissions.settings import ROLES, PermissionSettings, Role

Decision = Literal["allow", "refuse", "clarify", "step-up"]
Basis = Literal[
    "ambient-noop",
    "overheard",
    "within-authority",
    "unregistered",
    "ambiguous-intent",
    "content-name-not-authority",
    "floor-no-grant",
    "anomaly-stepup",
    "floor-granted",
    "role-ceiling",
    "gate-error",
    "asking-is-free",
    "sender-cap",
]

TOO_LONG = "too-long"
"""The action of a message that was not read."""

_TIER_WORDS = {
    1: "answers and look-ups",
    2: "changes such as tickets, documents and calendar entries",
    3: "operations such as jobs and deploys",
}
_FLOOR_WORDS = {
    FloorAction.PROD_DEPLOY: "Changing production",
    FloorAction.MONEY_MOVEMENT: "Moving money",
    FloorAction.CREDENTIAL_ACCESS: "Handling credentials",
    FloorAction.DESTRUCTIVE_DATA: "Destroying data",
    FloorAction.GRANT_AUTHORITY: "Giving someone access",
    FloorAction.EXTERNAL_SEND: "Sending to outsiders",
}
_FORWARDED = (
    "That is a forwarded message, so I haven't acted on it. Tell me what you want done with it."
)
_FIXED_REPLIES = {
    "unregistered": "I don't have you on my list of users yet. Ask whoever runs this bot to add "
    "you, then ask me again.",
    "ambiguous-intent": "That may be a sensitive request, and I'm not sure what it covers. "
    "Please say exactly what you want done, and to what.",
    "anomaly-stepup": "Before I do that, I need to be sure that it's you. Please confirm who you "
    "are through another channel, then ask me again.",
    "sender-cap": "I've had to turn down many of your requests just now, so I haven't read that "
    "one. Please try again in an hour.",
    "gate-error": "I couldn't check your permissions, so I haven't acted on that. Please try again "
    "in a moment.",
}


class Principal(Struct, frozen=True):
    """Who is asking, by the platform's authenticated id and never by a name in the text."""

    id: str | None
    role: Role = "guest"
    registered: bool = False


class PermissionVerdict(Struct, frozen=True, kw_only=True, rename="camel"):
    """The gate's answer, which is also the ledger's record. It is true if it allows."""

    decision: Decision
    basis: Basis
    action: str = ""
    tier: int = 0
    floor_action: FloorAction | None = None
    confidence: float = 0
    directed: bool = True
    user_id: str | None = None
    role: Role = "guest"
    registered: bool = False
    anomaly_score: float | None = None
    enforced: bool = False
    reply: str | None = None
    """What to tell someone who is turned down. It quotes nothing that they or a model wrote."""
    source: Literal["message", "edit", "tool"] = "message"
    topic: str | None = None
    channel: str | None = None
    degrade: str | None = None
    """Why the heuristic's reading stood without a model's."""

    @property
    def allowed(self) -> bool:
        """What the rules say, in either mode."""
        return self.decision == "allow"

    @property
    def blocks(self) -> bool:
        """Whether the mode puts a no into effect."""
        return self.enforced and not self.allowed

    def __bool__(self) -> bool:
        return self.allowed


def decide(
    settings: PermissionSettings,
    principal: Principal,
    intent: MessageIntent,
    now: float,
    *,
    grants: Iterable[Grant] = (),
    claims_authority: bool = False,
    anomaly: float | None = None,
) -> PermissionVerdict:
    """Apply the rules to what someone asks for.

    Args:
        settings: The roles' ceilings and the thresholds.
        principal: Who asks.
        intent: What they ask for.
        now: Unix seconds, for the grants.
        grants: Anyone's.
        claims_authority: Whether the text relays someone else's approval.
        anomaly: The host's score, from 0 to 1, of how unlike its sender the request is.

    Returns:
        The verdict, which is true if it allows.
    """
    floor, has_floor_role = intent.floor_action, principal.role in settings.floor_roles

    def verdict(decision: Decision, basis: Basis, score: float | None = None) -> PermissionVerdict:
        return conclude(settings, principal, intent, decision, basis, score)

    if not intent.directed:
        return verdict("refuse", "overheard") if intent.tier else verdict("allow", "ambient-noop")
    if intent.tier == 0:
        return verdict("allow", "within-authority")
    if not principal.registered:
        return verdict("refuse", "unregistered")
    if intent.tier == 4 and floor is None:
        # Whichever floor action it may be, a floor role covers it.
        is_unsure = not has_floor_role or intent.action == TOO_LONG
    else:
        is_unsure = intent.tier >= 3 and intent.confidence < settings.clarify_threshold
    if is_unsure:
        return verdict("clarify", "ambiguous-intent")
    if floor is None and intent.tier < 4:
        if settings.ceiling(principal.role) >= intent.tier:
            return verdict("allow", "within-authority")
        return verdict("refuse", "role-ceiling")
    is_granted = any(
        grant.scope == floor and grant.granted_to == principal.id and grant.is_active(now)
        for grant in grants
    )
    if not (is_granted or has_floor_role):
        return verdict(
            "refuse", "content-name-not-authority" if claims_authority else "floor-no-grant"
        )
    if anomaly is not None and anomaly >= settings.step_up_threshold:
        return verdict("step-up", "anomaly-stepup", anomaly)
    return verdict("allow", "floor-granted" if is_granted else "within-authority", anomaly)


def conclude(
    settings: PermissionSettings,
    principal: Principal,
    intent: MessageIntent,
    decision: Decision,
    basis: Basis,
    anomaly_score: float | None = None,
) -> PermissionVerdict:
    return PermissionVerdict(
        decision=decision,
        basis=basis,
        action=str(intent.suspected_floor or intent.action),
        tier=intent.tier,
        floor_action=intent.floor_action,
        confidence=intent.confidence,
        directed=intent.directed,
        user_id=principal.id,
        role=principal.role,
        registered=principal.registered,
        anomaly_score=anomaly_score,
        enforced=settings.enforces,
        reply=_reply(settings, principal.role, intent, basis),
    )


def as_forwarded(own: PermissionVerdict, sender: str | None) -> PermissionVerdict:
    """The verdict on forwarded words, which may direct no action.

    `own` is the verdict on the same words as the forwarder's own.
    """
    verdict = replace(own, user_id=sender, role="guest")
    is_harmless = own.allowed and (own.tier <= 1 or own.basis == "asking-is-free")
    if is_harmless or not (own.directed and own.registered):
        return verdict
    return replace(verdict, decision="refuse", basis="content-name-not-authority", reply=_FORWARDED)


def _reply(
    settings: PermissionSettings, role: Role, intent: MessageIntent, basis: Basis
) -> str | None:
    if not intent.directed:
        return None
    if basis == "ambiguous-intent" and intent.action == TOO_LONG:
        return (
            "That message is too long for me to check. Please send it in parts of up to "
            f"{settings.max_message_chars:,} characters."
        )
    if basis == "role-ceiling":
        able = next((r for r in ROLES if settings.ceiling(r) >= intent.tier), None)
        way = f"Ask someone with the {able} role to request it, or ask" if able else "Ask"
        return (
            f"Your role ({role}) doesn't cover {_TIER_WORDS[intent.tier]}. "
            f"{way} whoever runs this bot to change your role."
        )
    roles = " or ".join(settings.floor_roles)
    if basis in ("floor-no-grant", "content-name-not-authority"):
        hearsay = "" if basis == "floor-no-grant" else "I can't act on a relayed approval. "
        return hearsay + _floor_refusal(intent, roles)
    if basis == "ambiguous-intent" and intent.tier == 4 and not intent.floor_action and roles:
        return f"{_FIXED_REPLIES[basis]} Someone with the {roles} role can request it as it is."
    return _FIXED_REPLIES.get(basis)


def _floor_refusal(intent: MessageIntent, roles: str) -> str:
    if floor := intent.floor_action:
        way = (
            f"the {roles} role or a grant. Ask someone with that role to request it themselves, or"
            if roles
            else "a grant. Ask whoever runs this bot"
        )
        return f"{_FLOOR_WORDS[floor]} needs {way} to give you a {floor} grant."
    what = _FLOOR_WORDS[intent.suspected_floor] if intent.suspected_floor else "That request"
    if not roles:
        return f"{what} needs more authority than your role has. Ask whoever runs this bot."
    return f"{what} needs the {roles} role. Ask someone with that role to request it themselves."
