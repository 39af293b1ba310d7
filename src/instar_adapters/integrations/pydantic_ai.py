"""Pydantic AI: the gates, as a capability of each run."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, TypeAlias, TypeVar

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
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    RetryFeedbackPart,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_json

from instar_adapters._turn import within
from instar_adapters.instar import Instar
from instar_adapters.integrations import _shared as shared
from instar_proto.conversation import Inbound, Review
from instar_proto.errors import InstarError, StateError
from instar_proto.internal.conversation import (
    FEEDBACK_TITLE,
    STAND_IN,
    Reported,
    feedback_block,
    wants_redraft,
    without_message,
)
from instar_proto.internal.proxy import Call, Entry
from instar_proto.message import Author

Deps = TypeVar("Deps")
_Answer: TypeAlias = shared.Answer[ModelMessage]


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
    own, and its text comes in pieces as they pass. A run that a gate ends raises `Stopped`.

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
    """The gates of one run."""

    instar: Instar
    origin: Origin | str | Callable[[RunContext[Any]], Origin | str]
    _answer: _Answer | None = None
    _feedback: str = ""
    streamed: Review | None = None
    preface: str = ""
    """Text that passed before a call, and is recorded. `run_stream` takes it for the output."""
    _results: dict[str, Any] = field(default_factory=dict)
    _opening: anyio.Lock = field(default_factory=anyio.Lock)

    async def answer(self, run: RunContext[Any]) -> _Answer:
        """The run's answer, opened at first use.

        In `before_run`, a prompt that came at the end of the history is not yet known.
        """
        async with self._opening:
            self._answer = self._answer or await self._receive(run)
        return self._answer

    async def _receive(self, run: RunContext[Any]) -> _Answer:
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
        return shared.Answer(instar, _Messages(), turn, inbound)

    async def process_history(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        answer = await self.answer(ctx)
        await shared.note_results(self.instar, answer.drafts.turn, _tool_results(messages))
        texts = [text for part in _prompts(messages) for text in _texts(part.content)]
        stopped = await shared.withheld(self.instar, answer.drafts.turn.topic, texts)
        return [_masked(m, stopped) for m in _without_stopped_drafts(messages, ctx.run_id)]

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Prepare the messages for a model request.

        A stopped draft gives way to a note, as the next run's history will not have it.
        """
        answer = await self.answer(ctx)
        messages = _without_stopped_drafts(request_context.messages, None)
        await answer.notes.open(answer.drafts.turn, messages)
        if self._feedback and messages[-1] is not request_context.messages[-1]:
            await answer.notes.feed_back(self._feedback)
        self._feedback = ""
        return replace(request_context, messages=answer.notes.shown)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        await (await self.answer(ctx)).notes.replied(response)
        return response

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any
    ) -> Any:
        """Check a tool call.

        This is done here, as a call handed to the client is never executed.
        """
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
        if ctx.partial_output or (isinstance(output, str) and output == self.preface != ""):
            return output
        answer = await self.answer(ctx)
        draft = output if isinstance(output, str) else to_json(output).decode()
        review = self.streamed
        if review is None or review.draft.text != draft:
            is_last = review is not None or ctx.retry >= ctx.max_retries
            review = _unless_stopped(await answer.judge(draft, is_last=is_last))
        if wants_redraft(review):
            self._feedback = feedback_block(review)
            raise ModelRetry(self._feedback)
        await answer.sent(review)
        return output

    def get_wrapper_model(self, model: Model) -> Model:
        return _ReviewedModel(model, self)


def _unless_stopped(review: Review) -> Review:
    if not (review.send or wants_redraft(review)):
        raise Stopped(review)
    return review


class _ReviewedModel(WrapperModel):
    """A model whose streams are reviewed, as they reach their reader before any validator."""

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
        assert run_context is not None
        stream = _ReviewedStream(
            self._gates, await self._gates.answer(run_context), model_request_parameters
        )

        def request(added: list[ModelMessage]) -> Any:
            shown = [*messages, *added]
            return self.wrapped.request_stream(
                shown, model_settings, model_request_parameters, run_context
            )

        # The framework enters this inside a cancel scope of its own, so it can hold no task group.
        if not self._gates.instar.driver.spawn(stream.run, request):
            raise StateError("Instar is closed")
        with stream.pieces:
            try:
                await stream.has_begun.wait()  # So that a fallback can follow a failure to open.
                if stream.error and not stream.has_text:
                    raise stream.error
                yield stream
            finally:
                with anyio.CancelScope(shield=True):
                    await stream.close_stream()


class _ReviewedStream(CompletedStreamedResponse):
    """A reply's text as it passes, and at its end the other parts of the last draft."""

    def __init__(self, gates: _Gates, answer: _Answer, parameters: ModelRequestParameters) -> None:
        super().__init__(ModelResponse([]), model_request_parameters=parameters, replay_events=True)
        self._gates, self._answer, self._scope = gates, answer, anyio.CancelScope()
        self._sink, self.pieces = anyio.create_memory_object_stream[str]()
        self.has_begun, self.has_text = anyio.Event(), False
        self._has_ended = anyio.Event()
        self.error: Exception | None = None

    async def run(self, request: Callable[[list[ModelMessage]], Any]) -> None:
        self.error = StateError("the stream was cancelled")
        try:
            with self._scope:
                await self._run(request)
            self.error = None
        except Exception as error:
            self.error = error
        finally:
            self._sink.close()
            self.has_begun.set()
            self._has_ended.set()

    async def _run(self, request: Callable[[list[ModelMessage]], Any]) -> None:
        answer, usage, shown = self._answer, RequestUsage(), len(self._answer.notes.shown)

        async def write(take: shared.TextSink) -> str | None:
            nonlocal usage
            async with request(answer.notes.shown[shown:]) as stream:
                self.model_request_parameters = stream.model_request_parameters
                try:
                    async for event in stream:
                        await take(_new_text(event))
                finally:
                    self.response, usage = stream.get(), usage + stream.usage
            return next((call.tool_call_id for call in self.response.tool_calls), None)

        async def emit(text: str) -> None:
            self.has_text = True
            self.has_begun.set()
            await self._sink.send(text)

        is_structured = self.model_request_parameters.output_mode in ("native", "prompted")
        said = ""
        while True:
            review, text = await answer.stream(write, emit, is_structured=is_structured)
            said += text
            outputs = {tool.name for tool in self.model_request_parameters.output_tools}
            given = [c.args_as_dict() for c in self.response.tool_calls if c.tool_name in outputs]
            if given and review is None:
                review = await answer.judge("\n".join(to_json(each).decode() for each in given))
            if review is None or not wants_redraft(_unless_stopped(review)):
                break
            await answer.notes.feed_back(feedback_block(review))
        self._gates.preface = "" if review else said
        self._gates.streamed, parts = review, list(self.response.parts)
        if "".join(part.content for part in parts if isinstance(part, TextPart)) != said:
            parts = [part for part in parts if not isinstance(part, TextPart)]
            calls = next(
                (n for n, p in enumerate(parts) if isinstance(p, ToolCallPart)), len(parts)
            )
            parts[calls:calls] = [TextPart(said)] if said else []
        self.response = replace(self.response, parts=parts, usage=usage)

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        async for piece in self.pieces:
            for event in self._parts_manager.handle_text_delta(
                vendor_part_id="text", content=piece
            ):
                yield event
        if self.error:
            raise self.error
        for part in () if self.cancelled else self.response.parts:
            if not isinstance(part, TextPart):
                yield self._parts_manager.handle_part(vendor_part_id=None, part=part)

    async def close_stream(self) -> None:
        self._scope.cancel()
        await self._has_ended.wait()

    def get(self) -> ModelResponse:
        if self._finished:
            return super().get()
        state: Any = "interrupted" if self.cancelled else "incomplete"
        return replace(super().get(), parts=self._parts_manager.get_parts(), state=state)


def _new_text(event: ModelResponseStreamEvent) -> str:
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    return ""


class _Messages:
    """Pydantic AI's messages, as a `MessageFormat`."""

    def entry(self, message: ModelMessage) -> Entry:
        if isinstance(message, ModelRequest):
            texts = tuple(text for part in _prompts([message]) for text in _texts(part.content))
            return Entry("user" if texts else "other", texts)
        calls = tuple(Call(call.tool_call_id, call.tool_name, None) for call in message.tool_calls)
        kinds = [part.part_kind for part in message.parts]
        is_paused = kinds.count("builtin-tool-call") > kinds.count("builtin-tool-return")
        signature = "".join(_signature(message, part) for part in message.parts)
        return Entry(
            "agent", (message.text or "",), calls, signature=signature, takes_no_text=is_paused
        )

    def noted(self, message: ModelMessage, note: str) -> list[ModelMessage]:
        assert isinstance(message, ModelRequest)
        parts = list(message.parts)
        if parts and isinstance(last := parts[-1], UserPromptPart):
            own = last.content
            parts[-1] = replace(
                last, content=f"{own}\n\n{note}" if isinstance(own, str) else [*own, note]
            )
        else:
            parts.append(UserPromptPart(note))
        return [replace(message, parts=parts)]

    def exchange(self, reply: str, answer: str, after: ModelMessage) -> list[ModelMessage]:
        instructions = after.instructions if isinstance(after, ModelRequest) else None
        request = ModelRequest([UserPromptPart(answer)], instructions=instructions)
        return [ModelResponse([TextPart(reply)]), request]

    def unsigned(self, message: ModelMessage) -> ModelMessage:
        if isinstance(message, ModelRequest):
            return message
        return replace(message, parts=[p for p in message.parts if not _signature(message, p)])


def _signature(response: ModelResponse, part: object) -> str:
    """The signature of a thinking part, if it is Claude's.

    Only Claude's is bound to what came before. Other makers refuse a reply that lacks theirs.
    """
    is_claudes = response.provider_name == "anthropic" or "claude" in (response.model_name or "")
    return part.signature or "" if is_claudes and isinstance(part, ThinkingPart) else ""


def _texts(prompt: str | Sequence[Any]) -> list[str]:
    parts = [prompt] if isinstance(prompt, str) else prompt
    texts = [part.content if isinstance(part, TextContent) else part for part in parts]
    return [text for text in texts if isinstance(text, str)]


def _prompts(messages: Sequence[ModelMessage]) -> list[UserPromptPart]:
    return [part for m in messages for part in m.parts if isinstance(part, UserPromptPart)]


def _tool_results(messages: Sequence[ModelMessage]) -> list[Reported]:
    """The tool calls since the last prompt, with arguments and results. The client's count too."""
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
    """A history without its stopped drafts and their feedback, but for those of `run_id`."""
    kept: list[ModelMessage] = []
    for message in messages:
        is_earlier = run_id is None or message.run_id != run_id
        is_feedback = is_earlier and set(map(_is_feedback, message.parts)) == {True}
        if is_feedback and kept and isinstance(kept[-1], ModelResponse):
            kept.pop()
        else:
            kept.append(message)
    return kept


def _is_feedback(part: Any) -> bool:
    is_retry = isinstance(part, RetryFeedbackPart) or getattr(part, "outcome", None) == "retried"
    return is_retry and FEEDBACK_TITLE in str(part.content)
