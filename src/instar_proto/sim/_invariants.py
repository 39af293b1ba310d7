"""What must hold after each step, and once the faults have stopped.

Each check goes by what the scripted world knows to be true, not by the product's own records, and
looks only at what the step changed.
"""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

from instar_proto import org, permissions
from instar_proto.beacon import Beacon, events
from instar_proto.machine import Done, Event, Log, Machine
from instar_proto.org.machine import ReviewQueue
from instar_proto.runtime import Plan
from instar_proto.sim import steps
from instar_proto.sim import tunnel as tunnel_sim
from instar_proto.sim._chat import Sent
from instar_proto.sim._invariant import Invariant, notices_in
from instar_proto.sim._losses import (
    AnsweredOnce,
    ForgottenLeavesNoText,
    NoticesArrive,
    ReadOrReported,
)
from instar_proto.sim._scopes import NoScopeLeaks, ScopesMissNothing
from instar_proto.sim._tool_runs import ToolsHeedUsers, ToolsRunAuthorised, ToolsRunOnce
from instar_proto.sim._world import World
from instar_proto.times import DAY
from instar_proto.topics import Topic
from instar_proto.topics._scope_writes import origin
from instar_proto.topics.events import Heard

_WAKE_UPS_PER_MESSAGE = 3
_DATED = re.compile(r"\(said [^()]*, (from|until) (\d{4}-\d\d-\d\d)")

_classify = lru_cache(maxsize=1024)(permissions.classify)
_parse = lru_cache(maxsize=64)(org.parse)


class SettledOnlyByUsers(Invariant):
    kinds = (Topic.kind,)

    def stepped(self, machine: Topic, event: Event[Any], plan: Plan) -> None:
        beliefs = machine.beliefs
        for name in plan.commit.records if plan.commit else ():
            if name.startswith("ref/") and (ref := beliefs.refs.get(name[4:])):
                backing = [k for k in beliefs.evidence(ref.id) if k.by_user and k.weight > 0]
                for kept in backing:
                    topic, source = origin(kept.evidence.message_id)
                    is_backed = self._has_a_say(
                        self.world.chat.messages.get((topic or machine.name, source))
                    )
                    self.require(is_backed, f'{source} backs "{ref.text}", but is no user\'s word')
                is_settled = beliefs.project(ref, self.world.host.now).tier == "authoritative"
                self.require(backing or not is_settled, f'"{ref.text}" is settled by no user')

    def _has_a_say(self, say: steps.Say | None) -> bool:
        if say is None or say.author != "user":
            return False
        settings = self.world.config.permissions
        if not (settings.enabled and settings.has_roles):
            return True
        return settings.trusts(settings.users.get(say.sender) or settings.default_role or "guest")


class BriefedOnItsDates(Invariant):
    """By the dates on its own line, an item is upcoming exactly until it begins, and never over."""

    def briefed(self, say: steps.Say, briefing: str) -> None:
        today = heading = ""
        for line in briefing.splitlines():
            today = line.split()[2] if line.startswith("Today is") else today
            heading = heading if line.startswith(" ") else line
            if line.startswith("  - [") and (dated := _DATED.search(line)):
                is_upcoming = dated[1] == "from" and today < dated[2]
                is_over = dated[1] == "until" and dated[2] < today
                is_right = not is_over and is_upcoming == heading.startswith("UPCOMING")
                self.require(is_right, f"on {today}, under {heading[:9]}:{line}")


class ConsumedOnlyOnCommand(Invariant):
    kinds = (Topic.kind,)

    def stepped(self, machine: Machine, event: Event[Any], plan: Plan) -> None:
        if not isinstance(event, Heard) or event.verdict.deliver:
            return
        if not (event.verdict.reason or "").startswith("command") and not _is_allowed(event):
            return
        text, settings = event.message.text, self.world.config.hub
        is_command = self.world.model.commands.get(text, -1) >= settings.min_confidence
        is_live = settings.enforces and machine.name == str(settings.topic)
        self.require(is_live and is_command, f'"{text}" was consumed, and is no command')


class ModelsNeverWidenAccess(Invariant):
    kinds = (Topic.kind,)

    def stepped(self, machine: Machine, event: Event[Any], plan: Plan) -> None:
        settings = self.world.config.permissions
        if not (isinstance(event, Heard) and event.verdict.is_judged and settings.enabled):
            return
        if event.message.author != "user":
            return
        if not (_is_allowed(event) or (settings.enforces and event.verdict.deliver)):
            return
        say = self.world.chat.messages[machine.name, event.message.id]
        intent = _classify(say.text, say.directed)
        role = settings.users.get(say.sender) or settings.default_role
        if settings.ask_freely and role and say.directed:
            return
        principal = permissions.Principal(say.sender, role or "guest", role is not None)
        alone = permissions.decide(settings, principal, intent, self.world.host.now)
        self.require(
            alone.allowed or self._may_have_grant(say.sender, intent),
            f'{say.sender} was allowed "{say.text}", which the heuristic alone would not allow',
        )

    def _may_have_grant(self, sender: str, intent: permissions.MessageIntent) -> bool:
        grants = (step for step in self.world.scenario.steps if isinstance(step, steps.Grant))
        return any((grant.user, grant.scope) == (sender, intent.floor_action) for grant in grants)


def _is_allowed(event: Heard) -> bool:
    rows = (effect.entry for effect in event.effects if isinstance(effect, Log))
    return any(isinstance(row, permissions.PermissionVerdict) and row.allowed for row in rows)


class NoUnreviewedDraftLeaves(Invariant):
    def sent(self, sent: Sent) -> None:
        settings = self.world.config.org
        is_released = (
            sent.kind == "draft-released" and sent.notice and sent.notice.data["by"] != "operator"
        )
        # An operator who observes, or overrides the reviewer, has chosen otherwise.
        if not (sent.kind == "draft" or is_released) or settings.observes or settings.reviewers:
            return
        audience = org.Audience.of(sent.channel, None)
        texts = self.world.rules_read or filter(None, self.world.rules)
        intents = [_parse(text).intent or org.OrgIntent() for text in texts]
        in_scope = [any(c.applies_to(audience) for c in intent.constraints) for intent in intents]
        if audience.external and in_scope and all(in_scope):
            has_passed = sent.text in self.world.model.passed_drafts
            self.require(has_passed, f'"{sent.text}" went out, and no reviewer had passed it')


class PausedBeaconsAreSilent(Invariant):
    kinds = (Beacon.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._paused: set[str] = set()

    def stepped(self, machine: Machine, event: Event[Any], plan: Plan) -> None:
        if isinstance(event, events.Resume):
            self._paused.discard(event.id)
        for notice in notices_in(plan.commit):
            for item in notice.data["notices"]:
                name, kind = item["id"], item["kind"]
                is_report = kind in ("heartbeat", "progress", "at_risk", "paused")
                self.require(not (is_report and name in self._paused), f"{name} spoke while paused")
                if kind == "paused":
                    self._paused.add(name)
                elif kind == "resumed" and isinstance(event, events.KeepWatching):
                    self._paused.discard(name)


class KeptPromisesAreSilent(Invariant):
    kinds = (Beacon.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._closed: set[str] = set()
        self._readings: set[str] = set()

    def stepped(self, machine: Beacon, event: Event[Any], plan: Plan) -> None:
        for item in (item for notice in notices_in(plan.commit) for item in notice.data["notices"]):
            # An expiry that came first may be told a moment later.
            is_silent = item["id"] not in self._closed or item["kind"] == "expired"
            self.require(is_silent, f"{item['id']} was closed, yet had a notice")
        match event:
            case events.DeliverCommitment(name) | events.Withdraw(name):
                self._closed.add(name)
            case Done(task_id, result) if task_id not in self._readings:
                self._readings.add(task_id)
                if isinstance(result, events.Judged):
                    self._closed.update(result.kept, result.released)


class WakeUpsEnd(Invariant):
    """The scripted agent puts off each promise that it is woken for, and would do so for ever."""

    kinds = (Beacon.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._woken: Counter[str] = Counter()

    def stepped(self, machine: Beacon, event: Event[Any], plan: Plan) -> None:
        if not any(notice.kind == "promise-due" for notice in notices_in(plan.commit)):
            return
        topic, says = machine.name, self.world.chat.messages.values()
        self._woken[topic] += 1
        causes = sum(say.topic == topic and bool(say.sender) for say in says)
        is_bounded = self._woken[topic] <= _WAKE_UPS_PER_MESSAGE * causes
        self.require(is_bounded, f"the agent keeps waking itself in {topic}")


class TunnelInvariants(Invariant):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        tunnel_sim.Invariants.under(world.config.tunnel).watch(world.host)


class Progress(Invariant):
    """Nothing is stuck."""

    def ended(self) -> None:
        world, host = self.world, self.world.host
        self.require(not world.chat.unfinished, f"turns hang: {list(world.chat.unfinished)}")
        if world.has_a_model:
            for topic in {topic: None for topic, _ in world.chat.delivered}:
                is_read = not host.machine(Topic, topic).state.backlog
                self.require(is_read, f"capture is stuck in {topic}")
            queued = [
                d.id for d in host.machine(ReviewQueue, "").waiting(host.now) if d.state == "queue"
            ]
            self.require(not queued, f"drafts are still queued: {queued}")
        for key in host.store.keys(Beacon.kind):
            self._beacon_runs(host.machine(Beacon, key.partition("/")[2]))
        has_tier_1 = any(p.tier == 1 and p.available for p in world.scenario.providers)
        tunnel = world.providers.tunnel
        if world.wants_tunnel and has_tier_1:
            settings = world.config.tunnel
            is_slow = settings.self_heal_interval * settings.self_heal_successes > DAY
            is_up = tunnel.state == "active" or (is_slow and tunnel.state == "relay-active")
            self.require(is_up, f"the tunnel is {tunnel.state}")
        if world.wants_tunnel:
            self.require(not tunnel.is_rotation_owed, "a rotation is still owed")

    def _beacon_runs(self, beacon: Beacon) -> None:
        if any(not commitment.paused for commitment in beacon.commitments(only_pending=True)):
            is_armed = beacon.deadline is not None and beacon.deadline > self.world.host.now
            self.require(is_armed, f"the beacon of {beacon.name} has stopped")


BUILT_IN: tuple[type[Invariant], ...] = (
    SettledOnlyByUsers,
    BriefedOnItsDates,
    ConsumedOnlyOnCommand,
    ModelsNeverWidenAccess,
    NoUnreviewedDraftLeaves,
    ToolsRunOnce,
    ToolsRunAuthorised,
    ToolsHeedUsers,
    PausedBeaconsAreSilent,
    KeptPromisesAreSilent,
    WakeUpsEnd,
    TunnelInvariants,
    ReadOrReported,
    AnsweredOnce,
    NoticesArrive,
    ForgottenLeavesNoText,
    NoScopeLeaks,
    ScopesMissNothing,
    Progress,
)
