"""A test kit for programs built on `Instar`: days pass at once, on asyncio and trio alike."""

import math
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from inspect import isawaitable
from os import PathLike
from typing import Any, Self

import anyio
import msgspec
from anyio.abc import TaskGroup, TaskStatus

from instar_adapters.anyio import Clock
from instar_adapters.anyio._concurrency import task_group
from instar_adapters.instar import Instar
from instar_adapters.stores import SQLiteStore, Store, store_for
from instar_proto.errors import UsageError
from instar_proto.internal.routing import ROUTES
from instar_proto.internal.sim import START
from instar_proto.machine import Notice
from instar_proto.questions import Prompt
from instar_proto.questions.confirmation import Confirmation
from instar_proto.questions.extraction import Extraction
from instar_proto.questions.offline import answer_offline
from instar_proto.routing import DoorResult
from instar_proto.runtime import Request
from instar_proto.times import DAY, HOUR

__all__ = ["Harness", "ScriptedModel"]


_BATCH = "topic-extraction-batch"
_OFFLINE = {question.component: question for question in (Extraction, Confirmation)}


class ScriptedModel:
    """A model for tests that gives scripted replies.

    Pass it as `model=`. Unscripted, it extracts and confirms like `offline`, or else fails.

    Args:
        strict: A failed model call is survived, so a mistake in a script can leave a test green.
            With this, `on` refuses an unknown question, and `verify`, which `Harness` calls as it
            closes, fails if a script raised or a question had none.
    """

    def __init__(self, *, strict: bool = False) -> None:
        self.prompts: list[Prompt] = []
        self._scripts: dict[str, Any] = {}
        self._strict = strict
        self._mistakes: list[tuple[str, Exception]] = []

    def on(self, component: str, reply: str | dict[str, Any] | Callable[[Any], Any]) -> None:
        """Script a question's reply: text, an object, or a function of the question's data.

        The function may be async, and may raise. It fails a call on purpose, even when strict, by
        giving `DoorResult("error")`.
        """
        self._check_name(component)
        self._scripts[component] = reply

    def asked(self, component: str) -> int:
        self._check_name(component)
        return sum(prompt.name == component for prompt in self.prompts)

    def verify(self) -> None:
        """If strict, raise `AssertionError` for the first call that failed by mistake."""
        for component, error in self._mistakes[:1]:
            problem = "raised" if component in self._scripts else "is missing"
            raise AssertionError(f"the script for {component} {problem}") from error

    def _check_name(self, component: str) -> None:
        if self._strict and component not in ROUTES:
            raise UsageError(f"there is no question {component!r}; there are {', '.join(ROUTES)}")

    async def __call__(self, prompt: Prompt) -> str | DoorResult:
        self.prompts.append(prompt)
        try:
            return await self._answer(prompt)
        except Exception as error:
            # A model need not answer a batch: its messages are then put to it one by one.
            if self._strict and (prompt.name in self._scripts or prompt.name != _BATCH):
                self._mistakes.append((prompt.name, error))
            raise

    async def _answer(self, prompt: Prompt) -> str | DoorResult:
        if prompt.name not in self._scripts and prompt.name in _OFFLINE:
            return (
                answer_offline(msgspec.json.decode(prompt.user, type=_OFFLINE[prompt.name])) or ""
            )
        if prompt.name not in self._scripts:
            raise UsageError(f"the model has no script for {prompt.name}: give one with `on`")
        reply = self._scripts[prompt.name]
        if callable(reply):
            reply = reply(_data(prompt))
        if isawaitable(reply):
            reply = await reply
        return reply if isinstance(reply, str | DoorResult) else msgspec.json.encode(reply).decode()


def _data(prompt: Prompt) -> Any:
    """The prompt's JSON document, without any markers around it."""
    user = prompt.user
    return msgspec.json.decode(user[user.index("{") : user.rindex("}") + 1])


class VirtualClock(Clock):
    """A clock that moves only when it is told to."""

    def __init__(self, now: float = START) -> None:
        self._now = now
        self._timers: dict[anyio.CancelScope, float] = {}
        self.sleepers: set[int] = set()
        """Ids of the async tasks that wait on this clock."""

    def now(self) -> float:
        return self._now

    @property
    def next_deadline(self) -> float | None:
        return min(self._timers.values(), default=None)

    def jump_to(self, now: float) -> None:
        """Set the time, even backwards, and fire what is then due."""
        self._now = now
        for scope in [scope for scope, at in self._timers.items() if at <= now]:
            del self._timers[scope]
            scope.cancel()

    @contextmanager
    def move_on_after(self, seconds: float | None) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            if seconds is not None and seconds <= 0:
                scope.cancel()
            elif seconds is not None:
                self._timers[scope] = self._now + seconds
            try:
                yield scope
            finally:
                self._timers.pop(scope, None)

    async def sleep(self, seconds: float | None) -> None:
        await self.wait(anyio.Event(), seconds)

    async def wait(self, event: anyio.Event, seconds: float | None) -> None:
        task_id = anyio.get_current_task().id
        self.sleepers.add(task_id)
        try:
            await super().wait(event, seconds)
        finally:
            self.sleepers.discard(task_id)


_QUIET_ROUNDS = 12


class Harness:
    """A real `Instar` in virtual time, from `Harness.open`.

    `instar` is replaced at each restart.
    """

    instar: Instar

    def __init__(
        self, group: TaskGroup, store: Store, clock: VirtualClock, options: dict[str, Any]
    ) -> None:
        self.store = store
        self.clock = clock
        self.notices: list[Notice] = []
        """Every notice delivered so far, across restarts."""
        self.patience = 2.0
        """Real seconds for which `idle` waits on outside I/O before it takes it to hang."""
        self._group = group
        self._options = options
        self._hanging: set[Request] = set()

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        db: str | PathLike[str] | Store = ":memory:",
        *,
        now: float = START,
        seed: int = 0,
        **options: Any,
    ) -> AsyncIterator[Self]:
        """Open a harness.

        `options` are those of `Instar.open`. The store is taken to have no other user.
        """
        ids = random.Random(seed)
        store = store_for(db)
        store.poll_seconds = None
        if store is not db and isinstance(store, SQLiteStore):
            store.blocking = False  # Each idle hour would cost several hops to a thread.
        options.setdefault("new_id", lambda: f"{ids.getrandbits(128):032x}")
        async with task_group() as group:
            harness = cls(group, store, VirtualClock(now), options)
            await group.start(harness._run)
            await harness.idle()
            yield harness
            harness._stop.set()
        if isinstance(model := options.get("model"), ScriptedModel):
            model.verify()

    async def _run(self, task_status: TaskStatus[None]) -> None:
        self._stop, self._stopped = anyio.Event(), anyio.Event()
        async with Instar.open(self.store, clock=self.clock, **self._options) as self.instar:
            self.instar.driver.grace_seconds = 0
            self.instar.notices.subscribe(self._keep)
            task_status.started()
            await self._stop.wait()
        self._stopped.set()

    async def _keep(self, notice: Notice) -> None:
        self.notices.append(notice)

    async def restart(self, *, down: float = 0, **options: Any) -> None:
        """Shut down, stay off for so many seconds, and start again with any changed options."""
        self._stop.set()
        await self._stopped.wait()
        self.clock.jump_to(self.clock.now() + down)
        self._options |= options
        await self._group.start(self._run)
        await self.idle()

    async def advance(
        self, seconds: float = 0, *, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        """Let time pass, stopping at each timer until its work is done."""
        span = seconds + minutes * 60 + hours * HOUR + days * DAY
        if not 0 <= span < math.inf:
            raise UsageError("advance takes a finite time, forwards; clock.jump_to can step back")
        end = self.clock.now() + span
        await self.idle()
        while (deadline := self.clock.next_deadline) is not None and deadline <= end:
            self.clock.jump_to(max(deadline, self.clock.now()))
            await self.idle()
        self.clock.jump_to(end)

    async def idle(self) -> None:
        """Wait until nothing more can happen without time passing."""
        driver = self.instar.driver
        seen, quiet, last_change = driver.activity, 0, time.monotonic()
        while quiet < _QUIET_ROUNDS:
            await anyio.lowlevel.checkpoint()
            quiet += 1
            if driver.activity != seen or driver.calls.is_busy:
                seen, quiet, last_change = driver.activity, 0, time.monotonic()
                if driver.calls.is_busy:
                    await anyio.sleep(0.0002)
            elif quiet == _QUIET_ROUNDS and (outside := self._outside_calls()):
                quiet = 0
                await anyio.sleep(0.001)
                if time.monotonic() - last_change > self.patience:
                    self._hanging |= outside

    def _outside_calls(self) -> set[Request]:
        calls = self.instar.driver.in_handlers
        self._hanging &= calls.keys()
        waiting = {call for call, task_id in calls.items() if task_id not in self.clock.sleepers}
        return waiting - self._hanging
