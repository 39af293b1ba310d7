"""`instar.models`: the doors through which questions reach a model."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from msgspec.structs import replace

from instar_adapters.areas.base import Area
from instar_adapters.config import Config
from instar_proto.errors import ConfigError
from instar_proto.questions import Answer, Ask, Prompt
from instar_proto.questions.offline import answer_offline

Model: TypeAlias = str | Callable[[Prompt], Awaitable[str]] | None


def with_model(config: Config, model: Model) -> Config:
    """The settings with `model=`, the short form, folded in."""
    if isinstance(model, str) and model != "offline":
        raise ConfigError("model must be offline or an async callable")
    return replace(config)


class ModelsArea(Area):
    _model: Model = None

    def _use(self, model: Model) -> None:
        self._model = model

    @property
    def can_judge(self) -> bool:
        """Whether there is a door other than `offline`."""
        return callable(self._model)

    @property
    def description(self) -> str:
        """The doors, in words for a person."""
        return "callable" if self.can_judge else "offline"

    def _install(self) -> None:
        self._driver.handle(Ask, self._ask)

    async def _ask(self, task: Ask) -> Answer:
        if callable(self._model):
            with self._driver.clock.move_on_after(task.question.time_limit() or 30):
                return Answer(await self._model(task.question.prompt()), door="callable")
            return Answer(failure="timeout")
        text = answer_offline(task.question)
        return Answer(text, None if text else "no_door", "offline", verbatim=True)
