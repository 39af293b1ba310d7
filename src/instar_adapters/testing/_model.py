"""A model whose answers a test writes."""

from collections.abc import Callable
from inspect import isawaitable
from typing import Any

import msgspec

from instar_proto.questions import Prompt
from instar_proto.questions.confirmation import Confirmation
from instar_proto.questions.extraction import Extraction
from instar_proto.questions.offline import answer_offline

_OFFLINE = {question.component: question for question in (Extraction, Confirmation)}


class ScriptedModel:
    """Pass it as `model=`. Unscripted, it extracts and confirms like `offline`, or else fails."""

    def __init__(self) -> None:
        self.prompts: list[Prompt] = []
        self._scripts: dict[str, Any] = {}

    def on(self, component: str, reply: str | dict[str, Any] | Callable[[Any], Any]) -> None:
        """Script a question's reply: text, an object, or a function of the question's data.

        The function may be async, and may raise.
        """
        self._scripts[component] = reply

    def asked(self, component: str) -> int:
        return sum(prompt.name == component for prompt in self.prompts)

    async def __call__(self, prompt: Prompt) -> str:
        self.prompts.append(prompt)
        if prompt.name not in self._scripts and prompt.name in _OFFLINE:
            return (
                answer_offline(msgspec.json.decode(prompt.user, type=_OFFLINE[prompt.name])) or ""
            )
        reply = self._scripts[prompt.name]
        if callable(reply):
            reply = reply(_data(prompt))
        if isawaitable(reply):
            reply = await reply
        return reply if isinstance(reply, str) else msgspec.json.encode(reply).decode()


def _data(prompt: Prompt) -> Any:
    """The prompt's JSON document, without any markers around it."""
    user = prompt.user
    return msgspec.json.decode(user[user.index("{") : user.rindex("}") + 1])
