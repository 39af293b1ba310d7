"""The lines of `instar-proto doctor` about models. Its questions are made up."""

from instar_adapters._area import Check
from instar_adapters.anyio import Driver
from instar_adapters.models._door import PROMPT_CUT
from instar_proto import flow
from instar_proto.errors import TaskFailed
from instar_proto.flow import Flow
from instar_proto.internal.routing import ATTEMPTS, OFFLINE, ROUTES, Probe, Today, advice, outages
from instar_proto.questions import Answer
from instar_proto.questions.extraction import Extraction, Turn
from instar_proto.routing import Attempt, DoorResult, RoutingSettings, lint
from instar_proto.times import DAY, iso

# Its schema has every keyword that we use, and some servers refuse a few of them.
_PROBE = Extraction(Turn("user", "The launch is on Friday."))
# About 6,500 tokens, as with a file of rules or a few dozen items.
_LONG_PROBE = Extraction(Turn("user", "We ship it in May, and we host it in Oslo. " * 440))
_MORE_CONTEXT = (
    "give the model a context of 16384 tokens or more: OLLAMA_CONTEXT_LENGTH for Ollama, or"
    " num_ctx in its Modelfile; -c for llama-server. Until then a longer question gets no verdict"
)
_FIXES = {
    "unavailable": "supply it, or take the door out of [models] order and chains",
    "rate_limited": "wait, add credit, or list another door after this one",
    "timeout": "check that the server is up, or raise the door's min_timeout",
    "bad_output": "raise the door's max_tokens, or use another model",
    "error": "check that the service is running, and the door's address, key and model",
}


async def check_models(driver: Driver, settings: RoutingSettings, today: Today) -> list[Check]:
    probes = [_probe(settings, door) for door in settings.doors_in_use]
    checks = await driver.run(flow.gather(probes))
    for door, check in list(zip(settings.doors_in_use, checks, strict=True)):
        if check.status != "error" and settings.door(door).kind in ("openai", "anthropic"):
            checks += await driver.run(_context_checks(settings, door))
    if not checks:
        checks.append(Check("doors", "error", "none is available", "shorten [models] unavailable"))
    for door, outage in (await driver.run(outages())).items():
        if door in settings.doors_in_use:
            detail = f"down since {iso(outage.since)}: {outage.cause}"
            hint = f"see the line for door {door}; this clears when it next answers your agent"
            checks.append(Check(f"outage of {door}", "warning", detail, hint))
    checks += [Check("routing lint", "error", found, advice(found)) for found in lint(settings)]
    if settings.has_cap:
        spent = f"today {today.calls:,} calls and {today.tokens:,} tokens; {today.shed:,} shed"
        fix = "raise daily_calls or daily_tokens in [models]" if today.shed else None
        checks.append(Check("daily cap", "warning" if today.shed else "ok", spent, fix))
    if settings.daily_probe:
        checks.append(await driver.run(flow.read(Probe, "", _daily_probe_check)))
    return checks


def _daily_probe_check(probe: Probe, now: float) -> Check:
    name, found = "daily probe", probe.findings
    if found.measured_at is None or now - found.measured_at > 2 * DAY:
        fix = "it needs a running server or agent, and a model that answers"
        return Check(name, "warning", "it has no recent result", fix)
    if found.missed:
        fix = "`instar-proto eval` measures the model; try another"
        return Check(name, "error", f"the model did not catch {' or '.join(found.missed)}", fix)
    return Check(name, "ok", f"it passed at {iso(found.measured_at)}")


def _probe(settings: RoutingSettings, door: str) -> Flow[Check]:
    name, policy = f"door {door}", settings.policy()
    if door == OFFLINE:
        return Check(name, "ok", "it quotes users and judges nothing; --model names one that does")
    start = yield from flow.now()
    result = yield from _try(settings, door, _PROBE)
    seconds = (yield from flow.now()) - start
    if result.outcome == "unavailable" and settings.door(door).kind == "callable":
        return Check(name, "warning", "it is your program's", "call instar.checks() there")
    if result.outcome != "ok":
        said = f". It said: {result.server_text}" if result.server_text else ""
        detail = f"{result.detail or result.outcome}{said}"
        return Check(
            name, "error", detail, _MORE_CONTEXT if result.rejected else _FIXES[result.outcome]
        )
    if _PROBE.read(Answer(result.text)) is None:
        fix = "use a model with structured output; `instar-proto eval` shows how often this happens"
        return Check(name, "warning", "it answered, but not in the JSON asked for", fix)
    routes = {component: settings.route(component) for component in ROUTES}
    too_slow_for = [
        component
        for component, route in routes.items()
        if door in policy.doors(route.chain) and seconds > policy.first_limit(door, route)
    ]
    detail = f"it answered in {seconds:.1f} s"
    if too_slow_for:
        fix = (
            "if you use those, give them a quicker door, or a `timeout` in [models.components.NAME]"
        )
        return Check(name, "warning", f"{detail}, too slow for {', '.join(too_slow_for)}", fix)
    return Check(name, "ok", detail)


def _context_checks(settings: RoutingSettings, door: str) -> Flow[list[Check]]:
    recent = yield from flow.entries(ATTEMPTS, 1000, since=(yield from flow.now()) - DAY)
    if (result := (yield from _try(settings, door, _LONG_PROBE))).rejected:
        detail = f"on a long question, {result.detail}"
    elif any((row.entry.door, row.entry.detail) == (door, PROMPT_CUT) for row in recent):
        detail = f"in the last day, {PROMPT_CUT}"
    else:
        return []
    return [Check(f"context of {door}", "warning", detail, _MORE_CONTEXT)]


def _try(settings: RoutingSettings, door: str, question: Extraction) -> Flow[DoorResult]:
    limit = settings.policy().limit(door, settings.route_of(question), is_swap=False)
    try:
        return (yield from flow.perform(Attempt(door, "fast", limit, question)))
    except TaskFailed as failure:
        silent = DoorResult("timeout", detail=f"no answer in {limit:g} s")
        return silent if failure.reason == "timeout" else DoorResult("error", detail="it raised")
