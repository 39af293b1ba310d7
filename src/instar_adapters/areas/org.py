"""`instar.org`: the organisation's rules, the review gate, and the drafts that it stopped."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from instar_adapters._area import Area, Check, Wiring
from instar_adapters._arguments import Id, TopicId, evidence_of, optional_topic
from instar_adapters._rules_watcher import FileWatcher
from instar_proto import org
from instar_proto.errors import ConfigError, StateError, UsageError
from instar_proto.flow import Flow
from instar_proto.internal.org import (
    Audience,
    Candidate,
    Drift,
    OrgIntent,
    Parsed,
    ReviewOutcome,
    Tradeoff,
    Validation,
)
from instar_proto.message import Author, Message, check_id, check_text, checked_message, optional_id
from instar_proto.org import GateDecision, ReviewerVerdict, Submission, flows, views
from instar_proto.org.events import Consult, Triage
from instar_proto.org.settings import VALUE_ALIGNMENT

T = TypeVar("T")

Reviewer: TypeAlias = Callable[[Submission], Awaitable[ReviewerVerdict | dict[str, Any] | str]]
"""Gives a verdict, or a model's reply as it came. Anything else, or an exception, abstains."""


class OrgArea(Area):
    """The rules, the gate that reviews drafts against them, and the drafts that it keeps."""

    _section = "org"

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._settings = settings = self._config.org
        self._reviewers: dict[str, Reviewer] = {}
        self._triage: Callable[[Submission], Awaitable[bool]] | None = None
        self._has_started = False
        self._watchers = {
            path: FileWatcher(
                Path(path),
                self._driver.clock,
                settings.settle_seconds,
                path == settings.intent_file,
            )
            for path in (settings.intent_file, settings.agent_file, settings.user_file)
            if path is not None and settings.enabled
        }

    def add_reviewer(self, name: str, reviewer: Reviewer) -> None:
        """Add a reviewer of your own, which runs beside the model's on every draft.

        Args:
            name: Its settings are `[org.reviewers.NAME]`.
            reviewer: An async function from a `Submission` to a `ReviewerVerdict`. If it raises or
                is late, it abstains.

        Raises:
            StateError: It was not called inside `Instar.open(setup=...)`.
            UsageError: The name is taken, or the review gate is not configured.
        """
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
        channel: Id | None = None,
        external: bool | None = None,
        revision: bool = False,
        topic: TopicId | int | None = None,
        recipient_type: str | None = None,
        message: str = "",
        message_id: Id | int | None = None,
        sender: Id | int | None = None,
        turns: Iterable[tuple[Author, str]] = (),
        evidence: Iterable[object] = (),
        metadata: dict[str, Any] | None = None,
    ) -> GateDecision:
        """Put a draft to the review gate alone, without checking it against the conversation.

        Args:
            draft: What the agent would send.
            session: Groups a draft with its revisions.
            channel: Where it would go. With none, it counts as external.
            external: Overrides what the channel's name implies.
            revision: Whether it revises the session's last draft.
            topic: The conversation, whose next message overtakes a stored draft.
            recipient_type: The kind of reader, for reviewers.
            message: What the draft answers.
            message_id: That message's id.
            sender: Who wrote that message. Reviewers are not told.
            turns: What was said before it, oldest first, as pairs of author and text.
            evidence: What the agent's tools returned: texts, or anything that JSON can hold.
            metadata: Your own JSON, which comes back with a stored draft and its notices.

        Returns:
            The decision. Send the draft only if its `send` is true.

        Raises:
            TooLarge: If the draft or the metadata is past its limit.
            UsageError: If an argument is of the wrong kind.
        """
        candidate = Candidate(
            check_text(draft, "draft"),
            check_id(session, "session"),
            Audience.of(optional_id(channel, "channel"), external),
            optional_topic(topic),
            optional_id(recipient_type, "recipient_type"),
            revision,
            message=check_text(message, "message"),
            message_id=optional_id(message_id, "message_id"),
            sender=optional_id(sender, "sender"),
            turns=tuple(_turn(number, turn) for number, turn in enumerate(turns)),
            evidence=tuple(evidence_of(evidence)),
            metadata={} if metadata is None else metadata,
        )
        return await self._run(org.evaluate(self._settings, candidate))

    async def rules(self) -> Parsed:
        """The intent file as the gate now enforces it."""
        return await self._run(flows.rules(self._settings))

    async def resolve_tradeoff(self, value_a: str, value_b: str) -> Tradeoff:
        """Say which of two values wins under the Tradeoff Hierarchy. No model is asked.

        Args:
            value_a: A value in words, such as "speed".
            value_b: The other.

        Returns:
            The winner, if the hierarchy names one, and why.
        """
        intent = (await self.rules()).intent or OrgIntent()
        values = check_text(value_a, "value_a"), check_text(value_b, "value_b")
        return org.resolve_tradeoff(*values, intent.tradeoff_hierarchy)

    async def validate(self) -> Validation:
        """Where the agent's own Intent seems to go against a constraint. It is only advice."""
        return await self._run(flows.validate(self._settings))

    async def drift(self, *, lookback_days: float = 7, limit: int = 500) -> Drift:
        """Say how often recent drafts went against the rules.

        Args:
            lookback_days: How far back to look.
            limit: The most reviews to count.

        Returns:
            The rates and their trend.
        """
        return await self._run(flows.drift(self._settings, lookback_days, limit))

    async def history(
        self,
        *,
        session: str | None = None,
        reviewer: str | None = None,
        verdict: ReviewOutcome | None = None,
        since: float | None = None,
        limit: int = 50,
    ) -> views.History:
        """Past reviews, newest first. `reviewer` keeps those in which that one had a finding."""
        self._driver.assembly.require_on("stored drafts")
        return await self._driver.run(
            flows.history(
                session=session, reviewer=reviewer, verdict=verdict, since=since, limit=limit
            )
        )

    async def drafts(self) -> list[views.StoredDraft]:
        """List the drafts that wait, for a model or for a person.

        Returns:
            Oldest first, each with its `id`, `state` (`queue` or `hold`), `text`, `reason`,
            `topic_id`, the `message` that it answers, and your `metadata`.
        """
        return await self._driver.run(flows.drafts())

    async def release(self, draft_id: Id, *, text: str | None = None, by: Id | None = None) -> None:
        """Let a stored draft out. It comes to the host as a `draft-released` notice.

        Args:
            draft_id: As `drafts` gives it.
            text: What to send in its place. It is not reviewed.
            by: Who releases it, for the history.

        Raises:
            NotFound: If no such draft waits.
            UsageError: If `text` is blank or too long.
        """
        await self._driver.run(org.release(draft_id, text=text, by=by))

    async def drop(self, draft_id: Id, *, by: Id | None = None) -> None:
        """Discard a stored draft.

        Args:
            draft_id: As `drafts` gives it.
            by: Who drops it, for the history.

        Raises:
            NotFound: If no such draft waits.
        """
        await self._driver.run(org.drop(draft_id, by=by))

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
        driver.handle(Consult, lambda task: self._reviewers[task.reviewer](task.submission))
        if triage := self._triage:
            driver.handle(Triage, lambda task: triage(task.submission))

    async def _start(self) -> None:
        if not self._settings.enabled:
            return
        enrol = flows.enrol(tuple(self._reviewers), has_triage=self._triage is not None)
        await self._driver.run(enrol)
        if self._driver.is_worker:
            for path in self._watchers:
                await self._driver.run(flows.file_trouble(path))

    async def _checks(self) -> list[Check]:
        if self._settings == org.OrgSettings() or self._settings.mode == "off":
            return []
        if not (self._settings.enabled or self._settings.holds_contradictions):
            detail = "[org] has settings, but the gate is off, so no draft is reviewed"
            return [Check("org", "warning", detail, "set intent_file in [org]")]
        checks = self._faults() if self._settings.enabled else []
        for path in self._watchers:
            checks += await self._file_checks(path)
        if self._settings.observes:
            checks.append(Check("org", "warning", "the gate only observes, so no draft is stopped"))
        if drafts := await self.drafts():
            detail = f"drafts that are queued or held: {len(drafts)}"
            checks.append(Check("org", "warning", detail, "see `instar-proto org list`"))
        return checks

    async def _file_checks(self, path: str) -> list[Check]:
        try:
            trouble = await self._run(flows.file_trouble(path))
        except ConfigError as error:
            return [Check("org", "error", str(error), "mend the file, or its path in [org]")]
        if trouble:
            return [Check("org", "error", f"{path} {trouble}; its last good copy is in force")]
        if path != self._settings.intent_file:
            return []
        parsed = await self.rules()
        checks = [Check("org", "warning", f"{path}: {text}") for text in parsed.warnings]
        if (intent := parsed.intent) is None:
            detail = f"{path} is template-only, so there are no rules"
            return [Check("org", "warning", detail, "list some under `## Constraints`"), *checks]
        detail = f"{path}: constraints {len(intent.constraints)}, goals {len(intent.goals)}"
        return [Check("org", "ok", detail), *checks]

    def _faults(self) -> list[Check]:
        faults = []
        if not self._config.models.has_judge:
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
        if self._settings.mode != "off":  # Switching the gate off must not need a change of code.
            self.require_on()
        if self._has_started:
            raise StateError("reviewers and triage are registered inside `Instar.open(setup=...)`")


def _turn(number: int, turn: tuple[Author, str]) -> Message:
    if not (isinstance(turn, tuple | list) and len(turn) == 2):
        raise UsageError("each of turns must be a pair of author and text")
    return checked_message(f"turn {number}", *turn)
