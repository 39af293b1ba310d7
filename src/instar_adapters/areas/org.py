"""`instar.org`: the organisation's rules, the review gate, and the drafts that it stopped."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from instar_adapters._watcher import FileWatcher
from instar_adapters.areas.base import Area, Check, Wiring
from instar_adapters.areas.models import ModelsArea
from instar_proto import flow, org
from instar_proto.errors import ConfigError, StateError, UsageError
from instar_proto.flow import Flow
from instar_proto.message import check_id, check_text, check_topic
from instar_proto.org import (
    Audience,
    Candidate,
    Decision,
    Drift,
    Outcome,
    Parsed,
    Submission,
    Tradeoff,
    Validation,
    Verdict,
    views,
)
from instar_proto.org import _conflicts as conflicts
from instar_proto.org import _sources as sources
from instar_proto.org._drift import current_drift
from instar_proto.org._matrix import HISTORY
from instar_proto.org._reviewers import Enrol, Roster, Triage
from instar_proto.org.machine import ReviewQueue
from instar_proto.org.settings import VALUE_ALIGNMENT

T = TypeVar("T")

Reviewer: TypeAlias = Callable[[Submission], Awaitable[Verdict | dict[str, Any] | str]]
"""Gives a verdict, or a model's reply as it came. Anything else, or an exception, abstains."""


class OrgArea(Area):
    _section = "org"

    def __init__(self, wiring: Wiring, models: ModelsArea) -> None:
        super().__init__(wiring)
        self._models = models
        self._settings = settings = self._config.org
        self._reviewers: dict[str, Reviewer] = {}
        self._triage: Callable[[Submission], Awaitable[bool]] | None = None
        self._has_started = False
        self._watchers = {
            path: FileWatcher(Path(path), self._driver.clock, settings.settle_seconds)
            for path in (settings.intent_file, settings.agent_file, settings.user_file)
            if path is not None and settings.enabled
        }

    def add_reviewer(self, name: str, reviewer: Reviewer) -> None:
        """Add a reviewer, inside `setup=`. Its settings are `[org.reviewers.NAME]`."""
        self._require_setup()
        if check_id(name, "name") in (VALUE_ALIGNMENT, *self._reviewers):
            raise UsageError(f"there is already a reviewer named {name}")
        self._reviewers[name] = reviewer

    def set_triage(self, needs_review: Callable[[Submission], Awaitable[bool]]) -> None:
        """Inside `setup=`: a test whose False skips review. No constraint is ever skipped."""
        self._require_setup()
        self._triage = needs_review

    async def evaluate(
        self,
        draft: str,
        *,
        session: str,
        channel: str | None = None,
        external: bool | None = None,
        revision: bool = False,
        topic: str | int | None = None,
        recipient_type: str | None = None,
    ) -> Decision:
        """The gate alone, without ArcCheck."""
        candidate = Candidate(
            check_text(draft, "draft"),
            check_id(session, "session"),
            Audience.of(None if channel is None else check_id(channel, "channel"), external),
            None if topic is None else check_topic(topic),
            None if recipient_type is None else check_id(recipient_type, "recipient_type"),
            revision,
        )
        return await self._run(org.evaluate(self._settings, candidate))

    async def rules(self) -> Parsed:
        """The intent file as the gate now enforces it."""
        return (await self._run(sources.current(self._settings.intent_file))).parsed

    async def resolve_tradeoff(self, value_a: str, value_b: str) -> Tradeoff:
        intent = (await self.rules()).intent or org.Intent()
        values = check_text(value_a, "value_a"), check_text(value_b, "value_b")
        return org.resolve_tradeoff(*values, intent.tradeoff_hierarchy)

    async def validate(self) -> Validation:
        """Where the agent's own Intent seems to go against a constraint. It is only advice."""
        agent = await self._run(sources.current(self._settings.agent_file))
        return conflicts.validate(await self.rules(), agent.agent_intent)

    async def drift(self, *, lookback_days: float = 7, limit: int = 500) -> Drift:
        return await self._run(current_drift(self._settings, lookback_days, limit))

    async def history(
        self,
        *,
        session: str | None = None,
        reviewer: str | None = None,
        verdict: Outcome | None = None,
        since: float | None = None,
        limit: int = 50,
    ) -> views.History:
        """Past reviews, newest first. `reviewer` keeps those in which that one had a finding."""
        rows = await self._run(flow.entries(HISTORY, HISTORY.keep_entries, since=since))
        return views.history(rows, session, reviewer, verdict, limit)

    async def drafts(self) -> list[views.StoredDraft]:
        """The queued and held drafts, oldest first."""
        return await self._driver.run(flow.read(ReviewQueue, "", views.stored_drafts))

    async def release(self, draft_id: str) -> None:
        """Let a stored draft out. It comes to the host as a `draft-released` notice."""
        await self._driver.run(org.release(draft_id))

    async def drop(self, draft_id: str) -> None:
        await self._driver.run(org.drop(draft_id))

    def _install(self) -> None:
        self._has_started = True
        if not self._settings.enabled:
            return
        driver = self._driver
        # A one-off command may review nothing. If it does, what is missing abstains.
        if driver.is_worker and (faults := self._faults()):
            raise ConfigError(f"{faults[0].detail}: {faults[0].fix}")
        driver.handle(org.CheckFile, lambda task: self._watchers[task.path].has_changed())
        driver.handle(org.ReadFile, lambda task: self._watchers[task.path].read())
        driver.handle(org.Consult, lambda task: self._reviewers[task.reviewer](task.submission))
        if triage := self._triage:
            driver.handle(Triage, lambda task: triage(task.submission))

    async def _start(self) -> None:
        if not self._settings.enabled:
            return
        enrol = Enrol(tuple(self._reviewers), self._triage is not None)
        await self._driver.run(flow.send(Roster, "", enrol))
        if self._driver.is_worker:
            for path in self._watchers:
                await self._driver.run(sources.current(path))

    async def _checks(self) -> list[Check]:
        if self._settings == org.OrgSettings():
            return []
        if not self._settings.enabled:
            detail = "[org] has settings, but the gate is off, so no draft is reviewed"
            return [Check("org", "warning", detail, "set intent_file in [org]")]
        checks = self._faults()
        for path in self._watchers:
            checks += await self._file_checks(path)
        if self._settings.observe_only:
            checks.append(Check("org", "warning", "observe_only is set, so no draft is stopped"))
        if drafts := await self.drafts():
            detail = f"drafts that are queued or held: {len(drafts)}"
            checks.append(Check("org", "warning", detail, "see `instar-proto org list`"))
        return checks

    async def _file_checks(self, path: str) -> list[Check]:
        try:
            copy = await self._run(sources.current(path))
        except ConfigError as error:
            return [Check("org", "error", str(error), "mend the file, or its path in [org]")]
        if trouble := await self._run(flow.read(sources.Source, path, lambda m, _: m.trouble)):
            return [Check("org", "error", f"{path} {trouble}; its last good copy is in force")]
        if path != self._settings.intent_file:
            return []
        checks = [Check("org", "warning", f"{path}: {text}") for text in copy.parsed.warnings]
        if (intent := copy.parsed.intent) is None:
            detail = f"{path} is template-only, so there are no rules"
            return [Check("org", "warning", detail, "list some under `## Constraints`"), *checks]
        detail = f"{path}: constraints {len(intent.constraints)}, goals {len(intent.goals)}"
        return [Check("org", "ok", detail), *checks]

    def _faults(self) -> list[Check]:
        faults = []
        if not self._models.can_judge:
            detail = "org.intent_file turns the review gate on, which the offline door cannot serve"
            faults.append(Check("org", "error", detail, "name a model with --model or in [models]"))
        for name, own in self._settings.reviewers.items():
            if own.enabled and name not in (VALUE_ALIGNMENT, *self._reviewers):
                detail = f"org.reviewers.{name} names no reviewer"
                fix = "add it with `instar.org.add_reviewer` in `setup=`"
                faults.append(Check("org", "error", detail, fix))
        return faults

    async def _run(self, work: Flow[T]) -> T:
        self.require_on()
        return await self._driver.run(work)

    def _require_setup(self) -> None:
        self.require_on()
        if self._has_started:
            raise StateError("reviewers and triage are registered inside `Instar.open(setup=...)`")
