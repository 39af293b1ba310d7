"""What a door is, and the one that is a user's function."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import msgspec
from msgspec import Struct

from instar_adapters.anyio import Clock
from instar_proto.internal.routing import DoorSettings, Tier
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult
from instar_proto.text import well_formed

ModelFunction: TypeAlias = Callable[[Prompt], Awaitable[str | DoorResult]]
"""Gives the reply's text, or a `DoorResult` to report tokens or a rate limit."""

MAX_REPLY_BYTES = 4 * 1024 * 1024
TOO_LONG = DoorResult("bad_output", detail="the reply is over 4 MB")
PROMPT_CUT = "the server cut the prompt to fit its context; for Ollama, raise OLLAMA_CONTEXT_LENGTH"

_BAD_ENDINGS = {
    "the answer was cut off": (
        "length",
        "max_tokens",
        "model_length",
        "model_context_window_exceeded",
    ),
    "the model refused": (
        "refusal",
        "content_filter",
        "safety",
        "recitation",
        "prohibited_content",
    ),
    "the answer is unfinished": (
        "tool_calls",
        "function_call",
        "tool_use",
        "pause_turn",
        "schema_enforcement_failed",
    ),
}


class Door(ABC):
    """One way to reach a model: an API, a program or a function."""

    def __init__(self, settings: DoorSettings, clock: Clock) -> None:
        self.settings = settings
        self.clock = clock

    @abstractmethod
    async def ask(self, prompt: Prompt, tier: Tier) -> DoorResult:
        """Try once. The caller keeps the time limit, by cancelling."""

    async def aclose(self) -> None:  # noqa: B027
        """Release what attempts share."""


class ClaudeUsage(Struct):
    """The counts of tokens, as both Anthropic's API and `claude` report them."""

    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None

    def counts(self) -> tuple[int | None, int | None]:
        """Tokens in and out. The cached ones are not among `input_tokens`."""
        cached = (self.cache_creation_input_tokens or 0) + (self.cache_read_input_tokens or 0)
        return (self.input_tokens or 0) + cached or None, self.output_tokens


def flaw_of(ending: str | None) -> str | None:
    """The flaw that a reply's ending shows, if any.

    Servers have many words for a good ending, such as `eos`, so only known bad ones count.
    """
    word = (ending or "").lower()
    return next((flaw for flaw, words in _BAD_ENDINGS.items() if word in words), None)


def reply_result(
    text: str | None,
    flaw: str | None = None,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
) -> DoorResult:
    """The result of a call in which a model ran.

    Its tokens count even if the reply is of no use.
    """
    if flaw is None and not (text and text.strip()):
        flaw = "the answer is empty"
    return DoorResult(
        "bad_output" if flaw else "ok",
        None if flaw else text,
        input_tokens=input_tokens and max(0, input_tokens),
        output_tokens=output_tokens and max(0, output_tokens),
        detail=flaw,
    )


class CallableDoor(Door):
    """A door that is a function of the user's."""

    def __init__(self, settings: DoorSettings, clock: Clock, function: ModelFunction | None):
        super().__init__(settings, clock)
        self._function = function

    async def ask(self, prompt: Prompt, tier: Tier) -> DoorResult:
        if self._function is None:
            return DoorResult("unavailable", detail="no function is registered in this process")
        reply: object = await self._function(prompt)
        if isinstance(reply, str):
            return DoorResult("ok", well_formed(reply))
        try:
            # A Struct checks no types as it is built, and these counts are about to be stored.
            return msgspec.json.decode(msgspec.json.encode(reply), type=DoorResult)
        except (msgspec.MsgspecError, TypeError, UnicodeError):
            return DoorResult("error", detail="the function gave no str or valid DoorResult")
