"""Pydantic AI: the gates, as a capability of each run."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, TypeVar

import anyio
from msgspec import Struct
from msgspec.structs import asdict
from pydantic_ai import Agent, ModelRetry, RunContext, TextContent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryFeedbackPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_json

from instar_adapters._current_turn import within
from instar_adapters.instar import Instar
from instar_adapters.integrations import _shared as shared
from instar_proto.conversation import Inbound, Review, feedback_block
from instar_proto.conversation._drafts import FEEDBACK_TITLE, wants_redraft, without_message
from instar_proto.conversation._resent import STAND_IN
from instar_proto.conversation._results import Reported
from instar_proto.errors import InstarError
from instar_proto.message import Author

Deps = TypeVar("Deps")


class Origin(Struct, frozen=True):
    """Where a run's prompt came from. A scheduled prompt's `author` is `system`."""

    topic: str | int
    sender: str | int | None = None
    message_id: str | int | None = None
    channel: str | None = None
    author: Author = "user"
    scopes: Sequence[str | int] | None = None
    time_zone: str | None = None


class Stopped(InstarError):
    """A gate ended the run. `text` is what to tell the user instead, if anything."""

    def __init__(self, cause: Inbound | Review) -> None:
        is_inbound = isinstance(cause, Inbound)
        super().__init__("the message was not delivered" if is_inbound else "the draft was stopped")
        self.cause = cause
        self.text = cause.reply if isinstance(cause, Inbound) else cause.holding_line


def guard(
    agent: Agent[Deps, Any],
    instar: Instar,
    origin: Origin | str | Callable[[RunContext[Deps]], Origin | str],
) -> None:
    """Gate and brief every run of an agent, authorise its tools, and review its output.

    A redraft uses up one of the agent's output retries. A streamed run has two redrafts of its
    own, and its text is held back until it has passed. A run that a gate ends raises `Stopped`.

    Args:
        agent: It is changed in place.
        instar: The running instance.
        origin: Where a run's prompt came from, or just the topic; or a function that says so.
    """
    start = agent.iter

    # Every way to run an agent goes through `iter`, and a built agent takes no new capability.
    @wraps(start)
    def guarded(*args: Any, capabilities: Any = None, **options: Any) -> Any:
        return start(*args, capabilities=[*(capabilities or ()), _Gates(instar, origin)], **options)

    agent.iter = guarded  # type: ignore[method-assign]


@dataclass
class _Gates(AbstractCapability[Any]):
    """One for each run."""

    instar: Instar
    origin: Origin | str | Callable[[RunContext[Any]], Origin | str]
    _answer: shared.Answer | None = None
    _briefing: str = ""
    _streamed: Review | None = None
    _results: dict[str, Any] = field(default_factory=dict)
    _opening: anyio.Lock = field(default_factory=anyio.Lock)

    async def answer(self, run: RunContext[Any]) -> shared.Answer:
        """Not in `before_run`: a prompt that came at the end of the history is not known then."""
        async with self._opening:
            self._answer = self._answer or await self._receive(run)
        return self._answer

    async def _receive(self, run: RunContext[Any]) -> shared.Answer:
        found = self.origin(run) if callable(self.origin) else self.origin
        origin = asdict(found if isinstance(found, Origin) else Origin(found))
        instar, topic = self.instar, origin.pop("topic")
        if origin["message_id"] is None:
            origin["message_id"] = run.run_id
        if run.prompt is None:
            texts = [text for part in _prompts(run.messages)[-1:] for text in _texts(part.content)]
            text = None if await shared.withheld(instar, topic, texts) else "\n".join(texts)
            turn = shared.turn_of(instar, topic, text, **origin)
            opening = without_message(instar.driver.assembly, instar.config, turn)
            inbound = await instar.driver.run(opening)
        else:
            # Only the run's own prompt is the user's. Retry feedback comes in that role too.
            # A refused message has no reply, so a client's next prompt may come joined to it.
            texts = _texts(run.prompt)
            stopped = await shared.withheld(instar, topic, texts[:-1])
            texts = [text for text in texts[:-1] if text not in stopped] + texts[-1:]
            turn = shared.turn_of(instar, topic, "\n".join(texts), **origin)
            inbound = await instar.receive(topic, "\n".join(texts), **origin)
            for part in texts:
                await shared.note_verdict(instar, topic, part, inbound)
            if not inbound.deliver:
                raise Stopped(inbound)
        self._briefing = inbound.briefing
        return shared.Answer(instar, turn, inbound)

    def get_instructions(self) -> Any:
        async def brief(run: RunContext[Any]) -> str:
            await self.answer(run)
            return self._briefing

        return brief

    async def process_history(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        answer = await self.answer(ctx)
        await shared.note_results(self.instar, answer.drafts.turn, _used(messages))
        texts = [text for part in _prompts(messages) for text in _texts(part.content)]
        stopped = await shared.withheld(self.instar, answer.drafts.turn.topic, texts)
        return [_masked(m, stopped) for m in _without_stopped_drafts(messages, ctx.run_id)]

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any
    ) -> Any:
        """Not at execution, which a call that is handed to the client never comes to."""
        turn = (await self.answer(ctx)).drafts.turn
        if (refused := await shared.refusal(self.instar, turn, call.tool_name, args)) is not None:
            raise ToolFailed(refused.feedback)
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        with within((await self.answer(ctx)).drafts.turn, self._results):
            return await handler(args)

    async def after_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any
    ) -> Any:
        if ctx.partial_output:
            return output
        answer = await self.answer(ctx)
        draft = output if isinstance(output, str) else to_json(output).decode()
        review = self._streamed
        if review is None or review.draft.text != draft:
            is_last = review is not None or ctx.retry >= ctx.max_retries
            review = await self.judge(answer, draft, is_last=is_last)
        if wants_redraft(review):
            raise ModelRetry(feedback_block(review))
        await answer.sent(review)
        return output

    async def judge(
        self, answer: shared.Answer, draft: str, *, is_last: bool | None = None
    ) -> Review:
        review = await answer.judge(draft, is_last=is_last)
        if not (review.send or wants_redraft(review)):
            raise Stopped(review)
        return review

    async def judge_streamed(self, draft: str) -> Review:
        assert self._answer is not None
        self._streamed = await self.judge(self._answer, draft)
        return self._streamed

    def get_wrapper_model(self, model: Model) -> Model:
        return _HeldBack(model, self)


class _HeldBack(WrapperModel):
    """A stream reaches its reader before any validator sees it, so it is reviewed at its source."""

    def __init__(self, wrapped: Model, gates: _Gates) -> None:
        super().__init__(wrapped)
        self._gates = gates

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        parameters, usage = model_request_parameters, RequestUsage()
        while True:
            request = (messages, model_settings, parameters, run_context)
            async with self.wrapped.request_stream(*request) as stream:
                async for _ in stream:
                    pass
            response, parameters_used = stream.get(), stream.model_request_parameters
            usage += response.usage
            outputs = {tool.name for tool in parameters_used.output_tools}
            calls = response.tool_calls
            if calls:  # Text that comes with a call is no draft, and is not reviewed.
                parts = [part for part in response.parts if not isinstance(part, TextPart)]
                response = replace(response, parts=parts)
            structured = [
                to_json(c.args_as_dict()).decode() for c in calls if c.tool_name in outputs
            ]
            if not (draft := "\n".join(structured) or response.text):
                break
            if not wants_redraft(review := await self._gates.judge_streamed(draft)):
                break
            messages = [*messages, _with_feedback(messages[-1], feedback_block(review))]
        yield CompletedStreamedResponse(
            replace(response, usage=usage),
            model_request_parameters=parameters_used,
            replay_events=True,
        )


def _with_feedback(last: ModelMessage, feedback: str) -> ModelRequest:
    instructions = last.instructions if isinstance(last, ModelRequest) else None
    return ModelRequest([UserPromptPart(feedback)], instructions=instructions)


def _texts(prompt: str | Sequence[Any]) -> list[str]:
    parts = [prompt] if isinstance(prompt, str) else prompt
    texts = [part.content if isinstance(part, TextContent) else part for part in parts]
    return [text for text in texts if isinstance(text, str)]


def _prompts(messages: Sequence[ModelMessage]) -> list[UserPromptPart]:
    return [part for m in messages for part in m.parts if isinstance(part, UserPromptPart)]


def _used(messages: Sequence[ModelMessage]) -> list[Reported]:
    """Each tool, its arguments and its result, since the last prompt. The client's count too."""
    arguments: dict[str, object] = {}
    used: list[Reported] = []
    for message in messages:
        arguments |= {p.tool_call_id: p.args for p in message.parts if isinstance(p, ToolCallPart)}
        results = [p for p in message.parts if isinstance(p, ToolReturnPart)]
        if _prompts([message]) and not results:  # A tool may add content in the user's role.
            used.clear()
        for part in results:
            if not _is_feedback(part):
                given = arguments.get(part.tool_call_id)
                used.append(Reported(part.tool_call_id, part.tool_name, given, part.content))
    return used


def _masked(message: ModelMessage, stopped: set[str]) -> ModelMessage:
    if not (stopped and isinstance(message, ModelRequest)):
        return message
    parts = [
        replace(part, content=STAND_IN)
        if isinstance(part, UserPromptPart) and stopped.intersection(_texts(part.content))
        else part
        for part in message.parts
    ]
    return replace(message, parts=parts)


def _without_stopped_drafts(messages: list[ModelMessage], run_id: str | None) -> list[ModelMessage]:
    """An earlier run's, which the user never saw, and the feedback that quotes them."""
    kept: list[ModelMessage] = []
    for message in messages:
        is_feedback = message.run_id != run_id and set(map(_is_feedback, message.parts)) == {True}
        if is_feedback and kept and isinstance(kept[-1], ModelResponse):
            kept.pop()
        else:
            kept.append(message)
    return kept


def _is_feedback(part: Any) -> bool:
    is_retry = isinstance(part, RetryFeedbackPart) or getattr(part, "outcome", None) == "retried"
    return is_retry and FEEDBACK_TITLE in str(part.content)
