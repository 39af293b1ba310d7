"""The ledger, and what an operator wants to know from it before enforcing."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.machine import Journal, Log
from instar_proto.permissions._gate import PermissionVerdict
from instar_proto.text import one_line, redact

LEDGER = Journal("permissions", PermissionVerdict, keep_entries=100_000, keep_days=90)

_MAX_ACTION_CHARACTERS = 64
_MOST_STOPPED = 10


def ledger_row(verdict: PermissionVerdict) -> Log:
    # The action is a model's label, and a model may have quoted the message in it.
    action = redact(one_line(verdict.action, 1000))[:_MAX_ACTION_CHARACTERS]
    return LEDGER.log(replace(verdict, action=action, reply=None), verdict.topic, verdict.user_id)


class Stopped(Struct, frozen=True, rename="camel"):
    """How often one person was, or would have been, turned down for one reason."""

    user_id: str | None
    role: str
    basis: str
    count: int


class LedgerSummary(Struct, frozen=True, rename="camel"):
    total: int
    allowed: int
    blocked: int
    would_block: int
    """Delivered only because the mode was `observe`."""
    by_basis: dict[str, int]
    without_model: dict[str, int]
    """Why the heuristic stood alone."""
    most_stopped: list[Stopped]


def summarise(verdicts: Iterable[PermissionVerdict]) -> LedgerSummary:
    every = list(verdicts)
    stopped = [verdict for verdict in every if not verdict.allowed]
    blocked = sum(verdict.enforced for verdict in stopped)
    people = Counter((v.user_id, v.role, v.basis) for v in stopped)
    return LedgerSummary(
        len(every),
        len(every) - len(stopped),
        blocked,
        len(stopped) - blocked,
        dict(Counter(verdict.basis for verdict in every).most_common()),
        dict(Counter(verdict.degrade for verdict in every if verdict.degrade).most_common()),
        [Stopped(*who, count) for who, count in people.most_common(_MOST_STOPPED)],
    )
