"""`instar.beacon`: promises, and the progress reports that follow them."""

import threading
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack

import anyio

from instar_adapters._area import Area, Check, Wiring
from instar_adapters._arguments import (
    Id,
    TopicId,
    optional_topic,
)
from instar_adapters.snapshots import FileTail, Shown, Source, TmuxPane
from instar_proto.beacon import SPEC, Commitment, SourceSnapshot, Terms, events, flows
from instar_proto.beacon.flows import ActiveContext
from instar_proto.beacon.settings import zone_of
from instar_proto.errors import TaskFailed, UsageError
from instar_proto.flow import Flow
from instar_proto.internal.beacon import TIMES, Closer, overdue
from instar_proto.message import check_topic
from instar_proto.times import DAY

T = TypeVar("T")

When: TypeAlias = float | datetime | timedelta
"""Unix seconds, a datetime with a zone, or a time from now."""

_YEAR = 365 * DAY


class TermOptions(TypedDict, total=False):
    """The fields of `Terms`, as a caller may give them."""

    enabled: bool
    cadence: float | timedelta | None
    pause_after: int | None
    next_update_due: When | None
    soft_deadline: When | None
    hard_deadline: When | None
    wake_agent: bool


class BeaconArea(Area):
    """The agent's promises, and the sources that show how their work is going."""

    _section = "beacon"

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._sources: dict[str, Source] = {}
        self._any_topic: Callable[[str], Shown | Awaitable[Shown]] | None = None
        self._stuck: dict[str, threading.Event] = {}
        for topic, named in self._config.beacon.sources.items():
            if named.tmux_pane:
                self.watch(topic, TmuxPane(named.tmux_pane, socket=named.tmux_socket_file))
            elif named.log_file:
                self.watch(topic, FileTail(named.log_file))

    def watch(self, topic: TopicId | int, source: Source) -> None:
        """Take a topic's snapshots from a source. It is not stored: register it at each start."""
        self._sources[check_topic(topic)] = _callable(source)

    def watch_all(self, source: Callable[[str], Shown | Awaitable[Shown]]) -> None:
        """Call `source(topic)` for the topics that have no source of their own."""
        self._any_topic = _callable(source)

    async def promise(
        self,
        topic: TopicId | int | None,
        text: str,
        *,
        request: str = "",
        session: str | None = None,
        idempotency_key: str | None = None,
        **terms: Unpack[TermOptions],
    ) -> Commitment:
        """Record what the agent promised, and report on it to the topic until it is resolved.

        Args:
            topic: The conversation that was promised something. None needs `enabled=False`.
            text: What was promised.
            request: What the user asked for.
            session: The commitment is lost when the topic's source names another session.
            idempotency_key: A retry with the same key and topic gives the first commitment.
            **terms: The fields of `Terms`. With `wake_agent=True` the agent is woken when the
                promise is due, and the topic gets reports only if `enabled=True` is given too.

        Returns:
            The commitment, with its id.

        Raises:
            UsageError: An argument is wrong.
            StateError: The key was used for another text or request.
            FeatureOff: The beacon is off.
        """
        name = optional_topic(topic)
        given = {"enabled": not terms.get("wake_agent")} | self._in_seconds(terms)
        draft = Commitment(text, name, request, Terms(**given), session)
        return await self._run(flows.record(draft, idempotency_key))

    async def get(self, commitment_id: str) -> Commitment:
        """Give a commitment. Raises `NotFound` for an unknown id."""
        return await self._run(flows.get(commitment_id))

    async def commitments(
        self, topic: TopicId | int | None = None, *, only_pending: bool = False
    ) -> list[Commitment]:
        """List promises, in the order in which they were recorded.

        Args:
            topic: Only this conversation's. Without it, every conversation that has one is read.
            only_pending: Leaves out those that have ended.

        Returns:
            Each with its `id`, `text`, `status`, `due_at` and whether it is `overdue`.

        Raises:
            FeatureOff: The beacon is off.
        """
        name = optional_topic(topic)
        return await self._run(flows.commitments(name, only_pending=only_pending))

    async def overdue(self) -> list[Commitment]:
        """All topics' pending commitments that are past their time, the longest overdue first.

        It reads only the topics that have one. The worker keeps their index, a moment behind.
        """
        return await self._run(overdue())

    async def active_context(self) -> ActiveContext:
        """Give the oldest pending commitments as text for the agent."""
        return await self._run(flows.active_context(zone_of(self._config.beacon)))

    async def amend(self, commitment_id: str, **terms: Unpack[TermOptions]) -> Commitment:
        """Change the terms that are given, and count the next check from now. None clears one."""
        return await self._run(flows.amend(commitment_id, self._in_seconds(terms)))

    async def deliver(
        self, commitment_id: str, *, message_id: Id | int | None = None, by: Closer = "host"
    ) -> Commitment:
        """Note that a promise is kept. Nothing is sent: the agent's own answer is the news.

        Args:
            commitment_id: Such as `CMT-001`.
            message_id: The message that kept it.
            by: Its `closed_by`, such as `"operator"`.

        Returns:
            The commitment, now final.

        Raises:
            NotFound: There is no such commitment.
            StateError: It has ended already.
        """
        return await self._run(flows.deliver(commitment_id, message_id, by))

    async def withdraw(self, commitment_id: str, reason: str, *, by: Closer = "host") -> Commitment:
        """Note that a promise is no longer owed. Nothing is sent.

        Args:
            commitment_id: Such as `CMT-001`.
            reason: Why, for the record.
            by: Its `closed_by`, such as `"operator"`.

        Returns:
            The commitment, now final.

        Raises:
            NotFound: There is no such commitment.
            StateError: It has ended already.
        """
        return await self._run(flows.withdraw(commitment_id, reason, by))

    async def resume(self, commitment_id: str) -> Commitment:
        """Watch a paused commitment again. Nothing is sent."""
        return await self._run(flows.resume(commitment_id))

    async def _run(self, flow: Flow[T]) -> T:
        self.require_on()
        return await self._driver.run(flow)

    def _in_seconds(self, terms: TermOptions) -> dict[str, Any]:
        plain: dict[str, Any] = dict(terms)
        for name, value in terms.items():
            if name not in Terms.__struct_fields__:
                raise UsageError(f"{name} is not one of {', '.join(Terms.__struct_fields__)}")
            if isinstance(value, timedelta):
                start = 0 if name == "cadence" else self._driver.clock.now()
                plain[name] = start + value.total_seconds()
            elif isinstance(value, datetime) and name != "cadence":
                if value.utcoffset() is None:
                    raise UsageError(f"{name} needs a time zone")
                plain[name] = value.timestamp()
            elif name in TIMES and isinstance(value, int | float) and 0 < value < _YEAR:
                raise UsageError(f"{name} is in 1970: for a time from now, give a timedelta")
            elif name in TIMES and not isinstance(value, int | float | None):
                raise UsageError(f"{name} must be a datetime, a timedelta or Unix seconds")
        return plain

    def _install(self) -> None:
        self._driver.handle(events.TakeSnapshot, self._take_snapshot)

    async def _take_snapshot(self, task: events.TakeSnapshot) -> SourceSnapshot | None:
        try:
            return await self._capture(task.topic)
        except TaskFailed as failure:
            self._driver.report(f"the snapshot of topic {task.topic}", failure)
            raise

    async def _capture(self, topic: str) -> SourceSnapshot | None:
        source = self._sources.get(topic)
        if source is not None:
            shown = await self._call(topic, source)
        elif self._any_topic is not None:
            shown = await self._call(topic, self._any_topic, topic)
        else:
            return None
        match shown:
            case str():
                return SourceSnapshot(shown)
            case None | SourceSnapshot(str(), str() | None):
                return shown
        raise TaskFailed("a source must give a str, a SourceSnapshot of strings, or None")

    async def _call(self, topic: str, source: Callable[..., object], *args: str) -> object:
        is_async = iscoroutinefunction(source) or iscoroutinefunction(type(source).__call__)
        shown = source(*args) if is_async else await self._in_thread(topic, partial(source, *args))
        return await shown if isawaitable(shown) else shown

    async def _in_thread(self, topic: str, source: Callable[[], object]) -> object:
        """Call a source in a thread.

        A thread cannot be stopped, so a source that hangs in one is not given another.
        """
        if topic in self._stuck and self._stuck[topic].is_set():
            raise TaskFailed("its last call has not returned")
        self._stuck.pop(topic, None)
        running = threading.Event()

        def call() -> object:
            running.set()
            try:
                return source()
            finally:
                running.clear()

        try:
            # Its own limiter, so that hung sources cannot use up the threads that the store needs.
            limiter = anyio.CapacityLimiter(1)
            return await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=limiter)
        finally:
            if running.is_set():
                self._stuck[topic] = running

    async def _checks(self) -> list[Check]:
        if self._config.beacon.enabled:
            sources = [await self._check_source(topic) for topic in self._sources]
            return [Check("beacon", "ok", "on"), *sources, *self._check_detection()]
        if self._sources:
            return [Check("beacon", "warning", "it has sources, but is off", SPEC.when_off)]
        return []

    def _check_detection(self) -> list[Check]:
        if not self._config.beacon.detect:
            return []
        if self._config.models.has_judge:
            return [Check("promise detection", "ok", "on")]
        problem = "it has no model to ask, so messages wait unread"
        return [Check("promise detection", "warning", problem, "name a model provider")]

    async def _check_source(self, topic: str) -> Check:
        name, problem = f"beacon source {topic}", "it did not answer in time"
        try:
            with self._driver.clock.move_on_after(events.CAPTURE_SECONDS):
                await self._capture(topic)
                return Check(name, "ok", "readable")
        except TaskFailed as failure:
            problem = failure.reason
        except Exception as error:
            problem = f"it raised {type(error).__name__}"
        return Check(name, "warning", problem, "until it can be read, checks count as unchanged")


def _callable(source: T) -> T:
    if not callable(source):
        raise UsageError("source must be a callable, such as FileTail(path) or TmuxPane(target)")
    return source
