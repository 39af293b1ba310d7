"""Model routing: which door a question goes through, and what happens when that fails."""

from instar_proto.routing._doors import DoorSettings
from instar_proto.routing._lints import lint, lint_registry, lint_routes
from instar_proto.routing._measuring import Case, Score
from instar_proto.routing._policy import Policy
from instar_proto.routing._refresh import LoadCases
from instar_proto.routing._spec import SPEC
from instar_proto.routing._table import OFFLINE, ROUTES, Chain, Route, Tier
from instar_proto.routing._usage import ATTEMPTS, Usage, UsageReport
from instar_proto.routing.events import Attempt, AttemptRecord, Call, DoorResult, Report
from instar_proto.routing.machine import Router, RouterStatistics
from instar_proto.routing.settings import RouteSettings, RoutingSettings

__all__ = [
    "ATTEMPTS",
    "OFFLINE",
    "ROUTES",
    "SPEC",
    "Attempt",
    "AttemptRecord",
    "Call",
    "Case",
    "Chain",
    "DoorResult",
    "DoorSettings",
    "LoadCases",
    "Policy",
    "Report",
    "Route",
    "RouteSettings",
    "Router",
    "RouterStatistics",
    "RoutingSettings",
    "Score",
    "Tier",
    "Usage",
    "UsageReport",
    "lint",
    "lint_registry",
    "lint_routes",
]
