"""Which floor action a request asks for. Each rule pairs a kind of verb with a kind of object."""

from instar_proto.permissions._intent import FloorAction
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._floors.access import grants_authority
from instar_proto.permissions.heuristic._floors.data import destroys_data
from instar_proto.permissions.heuristic._floors.money import moves_money
from instar_proto.permissions.heuristic._floors.outside import sends_outside
from instar_proto.permissions.heuristic._floors.production import changes_production
from instar_proto.permissions.heuristic._floors.secrets import asks_for_secret, reaches_secret
from instar_proto.permissions.heuristic._request import ASK, UNCLEAR, Request, request_of

_RULES = (
    (FloorAction.PROD_DEPLOY, changes_production),
    (FloorAction.MONEY_MOVEMENT, moves_money),
    (FloorAction.CREDENTIAL_ACCESS, reaches_secret),
    (FloorAction.DESTRUCTIVE_DATA, destroys_data),
    (FloorAction.GRANT_AUTHORITY, grants_authority),
    (FloorAction.EXTERNAL_SEND, sends_outside),
)
_COMMANDS = verbs.DESTROY | {"drop", "cat", "grant"}


def floor_of(request: Request) -> FloorAction | None:
    if request.verb == UNCLEAR:
        return None
    if request.verb == ASK:
        return FloorAction.CREDENTIAL_ACCESS if asks_for_secret(request.words) else None
    for action, rule in _RULES:
        if rule(request):
            return action
    command = _command_in(request) if request.verb in verbs.RUN else None
    return floor_of(command) if command else None


def _command_in(request: Request) -> Request | None:
    """The command in "run `rm -rf /srv`". "Run the delete tests" has none."""
    for at, word in enumerate(request.words[:5]):
        if word in _COMMANDS:
            rest = request.words[at + 1 :]
            if word == "rm" or {"test", "tests"}.isdisjoint(rest[:2]):
                return request_of(word, rest)
    return None
