"""Every area, and the tasks that join them, put together for a host."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from instar_proto import access, beacon, flow, hub, inbox, org, permissions, routing, topics, tunnel
from instar_proto._config import Config
from instar_proto._notes.machine import NOTES, apply_retention
from instar_proto._proxy import history as proxy_history
from instar_proto._proxy import links as proxy_links
from instar_proto._tombstones import Tombstones
from instar_proto._tools.approvals import recheck_calls
from instar_proto._tools.events import RecheckCalls
from instar_proto._tools.running import CALLS
from instar_proto._turn import review
from instar_proto.beacon.events import ReviewLine
from instar_proto.conversation._forgetting import erase_item
from instar_proto.conversation._resent import RESENT
from instar_proto.flow import Flow
from instar_proto.machine import IdSource
from instar_proto.org._candidate import Candidate
from instar_proto.org._intent import Audience
from instar_proto.org.events import RecordRelease
from instar_proto.runtime import AreaSpec, Assembly
from instar_proto.topics import TopicHooks
from instar_proto.topics._retention import ApplyRetention, tick_all
from instar_proto.topics.events import EraseItem


def review_line(settings: org.OrgSettings, task: ReviewLine) -> Flow[bool]:
    """Whether the organisation's rules let a model's sentence into a beacon report."""
    if not settings.enabled:
        return True
    audience = Audience.of(inbox.platform_of(task.topic) or None, external=True)
    candidate = Candidate(task.line, f"beacon {task.topic}", audience, task.topic)
    decision = yield from org.flows.preview(settings, candidate)
    # Fixed words can stand in for the sentence, so it never goes out unreviewed.
    return decision.send and decision.outcome != "pass-failopen"


AREAS: tuple[AreaSpec[Any], ...] = (
    topics.SPEC,
    routing.SPEC,
    org.SPEC,
    permissions.SPEC,
    hub.SPEC,
    beacon.SPEC,
    tunnel.SPEC,
    access.SPEC,
    inbox.SPEC,
    CALLS,
    proxy_history.SPEC,
    proxy_links.SPEC,
    RESENT,
)


def assemble(config: Config, new_id: IdSource, hooks: TopicHooks | None = None) -> Assembly:
    """Every area, on or off as `config` says, and the flows that join them, for a host to run."""
    assembly = Assembly(new_id)
    hooks = hooks or TopicHooks()
    hooks = replace(hooks, rank_of=hooks.rank_of or config.permissions.rank_of)
    if config.hub.topic is not None:
        hooks = replace(hooks, context_turns=config.hub.max_turns)
    if config.org.enabled:
        hooks = replace(hooks, rules_for=partial(org.flows.constraints, config.org))
    hooks = replace(hooks, time_zone=hooks.time_zone or config.time_zone)
    if config.models.embed:
        hooks = replace(hooks, has_embedder=True)
    for area in AREAS:
        assembly.add(area, getattr(config, area.name, None), hooks)
    assembly.add(NOTES, config.topics)
    across_areas = AreaSpec[Config](
        name="conversation",
        machines=(Tombstones,),
        tasks={
            ApplyRetention: lambda _, task: _apply_retention(),
            beacon.events.ReviewLine: lambda _, task: review_line(config.org, task),
            EraseItem: lambda _, task: erase_item(assembly, config, task),
            RecheckCalls: recheck_calls,
            RecordRelease: lambda _, task: review.record_release(assembly, config, task),
        },
    )
    assembly.add(across_areas, config)
    return assembly


def _apply_retention() -> flow.Flow[None]:
    yield from tick_all()
    yield from apply_retention()
