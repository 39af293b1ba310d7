"""Model routing: which door a question goes through, and what happens when that fails."""

from instar_proto.routing._lints import lint, lint_registry
from instar_proto.routing._spec import SPEC as SPEC
from instar_proto.routing.events import Attempt, DoorResult
from instar_proto.routing.settings import RoutingSettings

__all__ = ["Attempt", "DoorResult", "RoutingSettings", "lint", "lint_registry"]
