"""A model whose answers a test writes."""

from collections.abc import Callable
from inspect import isawaitable
from typing import Any

import msgspec

from instar_proto.errors import UsageError
from instar_proto.internal.routing import ROUTES
from instar_proto.questions import Prompt
from instar_proto.questions.confirmation import Confirmation
from instar_proto.questions.extraction import Extraction
from instar_proto.questions.offline import answer_offline
from instar_proto.routing import DoorResult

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
