"""The registry and banned-route lints. A finding is `code:name`."""

from collections.abc import Collection, Mapping

from instar_proto.questions.confirmation import Confirmation
from instar_proto.routing._doors import ROUTES, Chain, Nature, Policy, Route, Tier
from instar_proto.routing.events import Attempt, Call
from instar_proto.routing.machine import Router
from instar_proto.routing.settings import RoutingSettings

COHERENT: dict[Nature, tuple[Chain, ...]] = {
    "A": ("FAST", "SORT"),
    "B": ("JUDGE",),
    "D": ("SORT", "WRITE"),
    "E": ("JUDGE",),
}
_ADVICE = {
    "missing_row": "{} has no row in the routing table, so it takes the default route; add one",
    "stale_allow": "{} needs no allowance: it has a row, or is no component",
    "incoherent": "the chain of {} does not suit its nature; remove `chain` from its section",
    "opus_on_cli": "Opus gives poor verdicts through Claude Code; name another model for {}",
    "clamp_missing": "a gating call reached Claude Code at the {} tier; report this as a bug",
}
_VERDICT_TIERS: tuple[Tier, ...] = ("fast", "balanced")


def lint_registry(
    routes: Mapping[str, Route], rows: Collection[str], allow: Collection[str] = ()
) -> list[str]:
    """Check components against their documented `rows`. Those in `allow` may have none."""
    return sorted(
        {f"missing_row:{name}" for name in routes if name not in rows and name not in allow}
        | {f"stale_allow:{name}" for name in allow if name in rows or name not in routes}
        | {
            f"incoherent:{name}"
            for name, route in routes.items()
            if route.chain not in COHERENT.get(route.nature, ())
        }
    )


def lint_routes(policy: Policy, models: Mapping[str, Mapping[Tier, str]]) -> list[str]:
    """Find ways by which a verdict could reach Opus through Claude Code."""
    listed = {*policy.order, *(door for doors in policy.chains.values() for door in doors)}
    findings = set()
    for door in listed.intersection(policy.framed):
        for tier in _VERDICT_TIERS:
            if "opus" in models.get(door, {}).get(tier, "").lower():
                findings.add(f"opus_on_cli:{tier}")
        if not _is_clamped(door, policy):
            findings.add("clamp_missing:capable")
    return sorted(findings)


def lint(settings: RoutingSettings, components: Collection[str] = ()) -> list[str]:
    """Check the registry of components and the routes, and give the problems found.

    `components` are those of the questions that exist, beside the table's.
    """
    policy = settings.policy()
    routes = {name: settings.route(name) for name in (*ROUTES, *components)}
    models = {door: settings.door(door).models for door in policy.framed}
    return sorted(lint_registry(routes, ROUTES) + lint_routes(policy, models))


def advice(finding: str) -> str:
    code, _, name = finding.partition(":")
    return _ADVICE[code].format(name)


def _is_clamped(door: str, policy: Policy) -> bool:
    """Route a real call: no reading of the source could prove that the clamp acts."""
    router = Router(Policy((door,), framed=policy.framed))
    call = Call("lint", Confirmation("", ""), Route("B", "JUDGE", "capable", gating=True))
    return [e.tier for e in router.handle(call, 0) if isinstance(e, Attempt)] == ["balanced"]
