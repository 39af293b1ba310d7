"""Pydantic AI: the briefing as instructions, and the review as an output validator."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct
from pydantic_ai import Agent, ModelRetry, RunContext, TextContent
from pydantic_core import to_json

from instar_adapters.instar import Instar
from instar_proto.conversation import Inbound, Review, feedback_block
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
    """Brief every run of an agent and review its output. `origin` may be just the topic.

    A redraft uses up one of the agent's output retries. Do not stream to the user: a stream is
    out before it can be reviewed.
    """

    def origin_of(run: RunContext[Deps]) -> Origin:
        found = origin(run) if callable(origin) else origin
        return found if isinstance(found, Origin) else Origin(found)

    @agent.instructions
    async def brief(run: RunContext[Deps]) -> str:
        where = origin_of(run)
        if run.prompt is None:
            return await instar.briefing(where.topic)
        # Only the run's own prompt is the user's. Retry feedback reaches the model in that role.
        parts = [run.prompt] if isinstance(run.prompt, str) else run.prompt
        texts = [part.content if isinstance(part, TextContent) else part for part in parts]
        inbound = await instar.receive(
            where.topic,
            "\n".join(text for text in texts if isinstance(text, str)),
            sender=where.sender,
            message_id=run.run_id if where.message_id is None else where.message_id,
            author=where.author,
            channel=where.channel,
        )
        if not inbound.deliver:
            raise Stopped(inbound)
        return inbound.briefing

    @agent.output_validator
    async def check(run: RunContext[Deps], output: Any) -> Any:
        if run.partial_output:
            return output
        where = origin_of(run)
        draft = output if isinstance(output, str) else to_json(output).decode()
        review = await instar.review(
            where.topic,
            draft,
            channel=where.channel,
            session=run.run_id,
            revision=run.retry > 0,
            final=run.retry >= run.max_retries,
        )
        if review.redraft and not review.draft.final:
            raise ModelRetry(feedback_block(review))
        if not review.send:
            raise Stopped(review)
        await instar.sent(review)
        return output
