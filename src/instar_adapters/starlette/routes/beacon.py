"""Commitments, in the TypeScript instar's shapes: camel case, milliseconds and ISO times."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict
from starlette.requests import Request

from instar_adapters._arguments import (
    Id,
    TopicId,
)
from instar_adapters.instar import Instar
from instar_adapters.starlette.api import Api
from instar_proto.beacon import Commitment
from instar_proto.errors import UsageError
from instar_proto.internal.beacon import (
    MAX_PAUSE_AFTER,
    MAX_PROMISE_CHARACTERS,
    TIMES,
    Closer,
    Status,
)
from instar_proto.message import public_topic_id
from instar_proto.times import from_iso, iso

reading = Api("beacon")
"""The routes that answer `enabled: false` while the beacon is off."""
api = Api("beacon", require=lambda instar: instar.beacon.require_on())

Words = Annotated[str, Meta(pattern=r"\S", max_length=MAX_PROMISE_CHARACTERS)]
Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]

_NEEDS_A_TIME = "beaconEnabled needs nextUpdateDueAt, softDeadlineAt or hardDeadlineAt"
_NEEDS_A_TOPIC = "beaconEnabled needs a topicId"


class _BeaconKeys(Struct, frozen=True, kw_only=True, rename="camel"):
    beacon_enabled: bool | UnsetType | None = UNSET
    cadence_ms: Annotated[float, Meta(gt=0)] | UnsetType | None = UNSET
    next_update_due_at: Time | UnsetType | None = UNSET
    soft_deadline_at: Time | UnsetType | None = UNSET
    hard_deadline_at: Time | UnsetType | None = UNSET
    beacon_auto_pause_after_unchanged: (
        Annotated[int, Meta(ge=0, le=MAX_PAUSE_AFTER)] | UnsetType | None
    ) = UNSET
    wake_agent: bool | UnsetType | None = UNSET


class BeaconChanges(_BeaconKeys, frozen=True, forbid_unknown_fields=True):
    """Changes to a commitment's terms. Null clears a key."""


class NewCommitment(_BeaconKeys, frozen=True, kw_only=True):
    """A promise to record.

    It is reported on only with `beaconEnabled`, which needs `topicId` and one of the times.
    """

    user_request: Words
    agent_response: Words
    type: Literal["one-time-action"] = "one-time-action"
    topic_id: TopicId | int | None = None
    session_epoch: Id | int | None = None
    idempotency_key: Id | None = None


class CommitmentView(Struct, frozen=True, rename="camel"):
    id: str
    type: Literal["one-time-action"]
    status: Status
    user_request: str
    agent_response: str
    topic_id: str | int | None
    session_epoch: str | None
    created_at: str
    resolved_at: str | None
    resolution: str | None
    delivery_message_id: str | None
    beacon_enabled: bool
    cadence_ms: int | None
    next_update_due_at: str | None
    soft_deadline_at: str | None
    hard_deadline_at: str | None
    beacon_auto_pause_after_unchanged: int | None
    heartbeat_count: int
    last_heartbeat_at: str | None
    at_risk: bool
    beacon_paused: bool
    beacon_paused_at: str | None
    beacon_paused_reason: Literal["auto-paused-no-progress"] | None
    consecutive_unchanged: int
    wake_agent: bool = False
    quote: str | None = None
    due_at: str | None = None
    next_report_at: str | None = None
    overdue: bool = False
    closed_by: Closer | None = None


class CommitmentFilter(Struct, frozen=True):
    """Which commitments to list. `active` is the same as `pending`."""

    status: Status | Literal["active", "overdue", "all"] = "all"


class CommitmentList(Struct, frozen=True):
    enabled: bool
    commitments: list[CommitmentView]


class CommitmentContext(Struct, frozen=True):
    enabled: bool
    snippet: str = ""
    total: int = 0
    shown: int = 0


class CommitmentDelivery(Struct, frozen=True, rename="camel"):
    delivery_message_id: Id | int | None = None
    by: Closer = "host"


class CommitmentWithdrawal(Struct, frozen=True):
    reason: Words
    by: Closer = "host"


class CommitmentDelivered(Struct, frozen=True):
    delivered: bool
    id: str
    commitment: CommitmentView


class CommitmentWithdrawn(Struct, frozen=True):
    withdrawn: bool
    id: str


class CommitmentResumed(Struct, frozen=True):
    resumed: bool
    id: str
    commitment: CommitmentView


@reading.get("/commitments")
async def commitments(instar: Instar, query: CommitmentFilter) -> CommitmentList:
    """List commitments, in recording order; the overdue ones by their due times."""
    if not instar.config.beacon.enabled:
        return CommitmentList(False, [])
    if query.status == "overdue":
        return CommitmentList(True, [_view(one) for one in await instar.beacon.overdue()])
    status = "pending" if query.status == "active" else query.status
    found = await instar.beacon.commitments(only_pending=status == "pending")
    return CommitmentList(True, [_view(one) for one in found if status in ("all", one.status)])


@reading.get("/commitments/active-context")
async def active_context(instar: Instar) -> CommitmentContext:
    """Give the oldest 20 pending commitments as text for the agent."""
    if not instar.config.beacon.enabled:
        return CommitmentContext(False)
    return CommitmentContext(True, **asdict(await instar.beacon.active_context()))


@api.post("/commitments", status=201)
async def record(instar: Instar, request: Request, body: NewCommitment) -> CommitmentView:
    """Record a commitment.

    A retry with the same `Idempotency-Key` header, or `idempotencyKey`, gives the first one.
    """
    key = request.headers.get("Idempotency-Key", body.idempotency_key)
    if body.idempotency_key not in (None, key):
        raise UsageError("the Idempotency-Key header and idempotencyKey differ")
    terms = {"enabled": False} | _terms(body)
    _require_watchable(terms, body.topic_id)
    session = None if body.session_epoch is None else str(body.session_epoch)
    return _view(
        await instar.beacon.promise(
            body.topic_id,
            body.agent_response,
            request=body.user_request,
            session=session,
            idempotency_key=key,
            **terms,
        )
    )


@api.get("/commitments/{id}")
async def commitment(instar: Instar, id: str) -> CommitmentView:
    """Show a commitment."""
    return _view(await instar.beacon.get(id))


@api.patch("/commitments/{id}")
async def amend(instar: Instar, id: str, body: BeaconChanges) -> CommitmentView:
    """Change a commitment's beacon keys, and count its next check from now."""
    before, changes = await instar.beacon.get(id), _terms(body)
    # One that was recorded in Python may have no time, and its cadence can still be changed.
    if before.status == "pending" and changes.keys() & {"enabled", *TIMES}:
        _require_watchable(asdict(before.terms) | changes, before.topic)
    return _view(await instar.beacon.amend(id, **changes))


@api.post("/commitments/{id}/deliver")
async def deliver(instar: Instar, id: str, body: CommitmentDelivery) -> CommitmentDelivered:
    """Mark a commitment as kept."""
    kept = await instar.beacon.deliver(id, message_id=body.delivery_message_id, by=body.by)
    return CommitmentDelivered(True, id, _view(kept))


@api.post("/commitments/{id}/withdraw")
async def withdraw(instar: Instar, id: str, body: CommitmentWithdrawal) -> CommitmentWithdrawn:
    """Take a commitment back."""
    await instar.beacon.withdraw(id, body.reason, by=body.by)
    return CommitmentWithdrawn(True, id)


@api.post("/commitments/{id}/resume")
async def resume(instar: Instar, id: str) -> CommitmentResumed:
    """Watch a paused commitment again."""
    return CommitmentResumed(True, id, _view(await instar.beacon.resume(id)))


def _terms(keys: _BeaconKeys) -> dict[str, Any]:
    """The keys that were given, under the names and in the units of `Terms`."""
    cadence, enabled = keys.cadence_ms, keys.beacon_enabled
    terms = {
        "enabled": False if enabled is None else enabled,
        "cadence": cadence / 1000 if isinstance(cadence, float) else cadence,
        "pause_after": keys.beacon_auto_pause_after_unchanged,
        "next_update_due": _seconds(keys.next_update_due_at, "nextUpdateDueAt"),
        "soft_deadline": _seconds(keys.soft_deadline_at, "softDeadlineAt"),
        "hard_deadline": _seconds(keys.hard_deadline_at, "hardDeadlineAt"),
        "wake_agent": False if keys.wake_agent is None else keys.wake_agent,
    }
    return {name: value for name, value in terms.items() if value is not UNSET}


def _require_watchable(terms: dict[str, Any], topic: str | int | None) -> None:
    if terms["enabled"] and topic is None:
        raise UsageError(_NEEDS_A_TOPIC)
    if terms.get("wake_agent") and topic is None:
        raise UsageError("wakeAgent needs a topicId")
    if terms["enabled"] and all(terms.get(name) is None for name in TIMES):
        raise UsageError(_NEEDS_A_TIME)


def _seconds(time: str | UnsetType | None, key: str) -> float | UnsetType | None:
    return from_iso(time, key) if isinstance(time, str) else time


def _iso(seconds: float | None) -> str | None:
    return None if seconds is None else iso(seconds)


def _view(commitment: Commitment) -> CommitmentView:
    terms = commitment.terms
    return CommitmentView(
        id=commitment.id,
        type="one-time-action",
        status=commitment.status,
        user_request=commitment.request,
        agent_response=commitment.text,
        topic_id=None if commitment.topic is None else public_topic_id(commitment.topic),
        session_epoch=commitment.session,
        created_at=iso(commitment.created_at),
        resolved_at=_iso(commitment.resolved_at),
        resolution=commitment.resolution,
        delivery_message_id=commitment.delivery_message_id,
        beacon_enabled=terms.enabled,
        cadence_ms=None if terms.cadence is None else round(terms.cadence * 1000),
        next_update_due_at=_iso(terms.next_update_due),
        soft_deadline_at=_iso(terms.soft_deadline),
        hard_deadline_at=_iso(terms.hard_deadline),
        beacon_auto_pause_after_unchanged=terms.pause_after,
        heartbeat_count=commitment.heartbeats,
        last_heartbeat_at=_iso(commitment.last_heartbeat_at),
        at_risk=commitment.at_risk,
        beacon_paused=commitment.paused,
        beacon_paused_at=_iso(commitment.paused_at),
        beacon_paused_reason="auto-paused-no-progress" if commitment.paused else None,
        consecutive_unchanged=commitment.unchanged,
        wake_agent=terms.wake_agent,
        quote=commitment.quote,
        due_at=_iso(commitment.due_at),
        next_report_at=_iso(commitment.next_report_at),
        overdue=commitment.overdue,
        closed_by=commitment.closed_by,
    )
