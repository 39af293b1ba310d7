"""`instar.models`: the doors through which questions reach a model."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from os import PathLike
from typing import Annotated, Any, TypeAlias

import anyio
from msgspec import Meta
from msgspec.structs import replace

from instar_adapters._area import Area, Check, Wiring
from instar_adapters._arguments import (
    Cursor,
    PageSize,
)
from instar_adapters.config import Config
from instar_adapters.evaluation import load_cases, load_conversations, rehearse
from instar_adapters.models import open_door
from instar_adapters.models._checks import check_models
from instar_adapters.models._door import Door, ModelFunction
from instar_adapters.models._tracing import ask_traced
from instar_proto import flow
from instar_proto.errors import ConfigError, UsageError
from instar_proto.internal.conversation import ConversationScore
from instar_proto.internal.routing import (
    ATTEMPTS,
    KEEP_DAYS,
    Cases,
    LoadCases,
    Measured,
    Score,
    Usage,
    UsageReport,
    measure,
)
from instar_proto.machine import Logged
from instar_proto.questions import Answer, Question
from instar_proto.routing import Attempt, DoorResult
from instar_proto.routing.events import AttemptRecord
from instar_proto.routing.machine import Router, RouterStatistics

Model: TypeAlias = str | ModelFunction | None
Days = Annotated[int, Meta(ge=1, le=KEEP_DAYS)]

logger = logging.getLogger("instar.models")

_CALLABLE = "callable"


def with_model(config: Config, model: Model) -> Config:
    """The settings with `model=`, the short form, folded in: it becomes the only door."""
    if model is None:
        return config
    if not (isinstance(model, str) or callable(model)):
        raise ConfigError("model must be a SPEC, such as openai:MODEL, or an async callable")
    door = model.strip() if isinstance(model, str) else _CALLABLE
    return replace(config, models=replace(config.models, order=(door,), chains={}, unavailable=()))


async def _load_cases(task: LoadCases) -> Cases:
    return await anyio.to_thread.run_sync(load_cases)


def _counter(
    most: int, on_progress: Callable[[int, int], object] | None
) -> Callable[[Measured], Awaitable[None]]:
    done = 0

    async def measured(task: Measured) -> None:
        nonlocal done
        done += 1
        if on_progress:
            on_progress(done, most)

    return measured


class ModelsArea(Area):
    """The doors in use: asking through them, what that has cost, and how well they answer."""

    def __init__(self, wiring: Wiring, model: Model = None) -> None:
        super().__init__(wiring)
        self._settings = self._config.models
        self._names = self._settings.doors_in_use
        self._functions: dict[str, ModelFunction] = {}
        self._doors: dict[str, Door] = {}
        self._troubles: dict[str, str | None] = {}
        if callable(model):
            self.register(_CALLABLE, model)

    @property
    def description(self) -> str:
        """The doors, in words for a person."""
        return ", then ".join(self._names) or "none"

    def register(self, door: str, function: ModelFunction) -> None:
        """Supply the function behind a door of kind `callable`. Call this in `setup`."""
        if self._settings.door(door).kind != _CALLABLE:
            raise ConfigError(f'the door {door!r} takes no function; give it kind = "callable"')
        self._functions[door] = function
        self._doors.pop(door, None)

    async def ask(self, question: Question[Any]) -> Answer:
        """Route a question. A failure is in the answer, and is never raised."""
        return await self._driver.run(flow.ask(question))

    async def usage(self, days: Days = 7) -> UsageReport:
        """Count every process's attempts and tokens by day, door and question."""
        if days < 1:
            raise UsageError("days must be at least 1")
        view = flow.read(Usage, "", lambda usage, now: usage.report(now, days), queued=True)
        return await self._driver.run(view)

    async def attempts(
        self, *, after: Cursor | None = None, limit: PageSize = 100
    ) -> list[Logged[AttemptRecord]]:
        """List the first attempts past the cursor `after` (a `seq`), or else the newest."""
        # The report of a call that has just returned may still be in this queue.
        await self._driver.run(flow.read(Usage, "", lambda usage, now: None, queued=True))
        return await self._driver.run(flow.entries(ATTEMPTS, limit, after=after))

    async def statistics(self) -> RouterStatistics:
        """This process's attempts in flight and open breakers."""
        return await self._driver.run(flow.read(Router, "", lambda router, _: router.statistics()))

    async def evaluate(
        self,
        questions: Sequence[str] = (),
        *,
        cases: str | PathLike[str] | None = None,
        limit: int | None = None,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> list[Score]:
        """Put labelled cases to each door in use: ours, or those in the file or folder `cases`.

        `questions` picks components, and `limit` the cases of each. `on_progress` gets the number
        done and the most that there can be. The calls are counted, but the cap sheds none.
        """
        chosen = await anyio.to_thread.run_sync(load_cases, cases, questions, limit)
        measured = _counter(len(self._names) * sum(map(len, chosen.values())), on_progress)
        measuring = measure(self._settings, self._names, chosen)
        return await self._driver.run(measuring, {Measured: measured})

    async def evaluate_conversations(
        self,
        conversations: str | PathLike[str] | None = None,
        *,
        limit: int | None = None,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> list[ConversationScore]:
        """Play labelled conversations through each door in use, beside a naive baseline.

        They run in memory under this instance's `[topics]` settings, and leave only usage in its
        store. A turn costs about four calls, of which the cap sheds none.

        Args:
            conversations: A file or folder of your own. By default, ours.
            limit: Play only the first so many turns of each.
            on_progress: Gets the number of turns done, and the most that there can be.

        Returns:
            A score for each door. One that is down or rate limited has `played` under `turns`.

        Raises:
            UsageError: A file cannot be read, or a line of it is not valid.
            TooLarge: A file is over 10 MB.
        """
        scripts = await anyio.to_thread.run_sync(load_conversations, conversations, limit)
        played = _counter(len(self._names) * sum(map(len, scripts.values())), on_progress)
        return [
            await rehearse(self._driver, self._config, door, scripts, played)
            for door in self._names
        ]

    def _install(self) -> None:
        for name in self._names:
            lacks_function = (
                self._settings.door(name).kind == _CALLABLE and name not in self._functions
            )
            # A one-off command shares the configuration, but cannot have the function.
            if lacks_function and self._driver.is_worker:
                raise ConfigError(f"the door {name!r} needs instar.models.register() in `setup`")
        self._driver.handle(Attempt, self._attempt)
        self._driver.handle(LoadCases, _load_cases)
        self._driver.closers.push_async_callback(self._close)

    async def _checks(self) -> list[Check]:
        return await check_models(self._driver, self._settings, (await self.usage(1)).today)

    async def _attempt(self, attempt: Attempt) -> DoorResult:
        name = attempt.door
        if name not in self._doors:
            settings = self._settings.door(name)
            self._doors[name] = open_door(settings, self._driver.clock, self._functions.get(name))
        result = await ask_traced(self._doors[name], attempt.question.prompt(), attempt.tier)
        if result.detail and result.detail != self._troubles.get(name):
            logger.warning("the door %s failed: %s", name, result.detail)
        self._troubles[name] = result.detail
        return result

    async def _close(self) -> None:
        for door in self._doors.values():
            await door.aclose()
