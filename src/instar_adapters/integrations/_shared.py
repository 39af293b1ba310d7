"""What the three integrations share: the checks around a model that a framework calls."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeAlias, TypeVar

import anyio
from msgspec.structs import replace

from instar_adapters._observability import observed
from instar_adapters._turn import Feed
from instar_adapters.anyio._concurrency import task_group
from instar_adapters.instar import Instar
from instar_adapters.proxy._notes import MessageFormat, with_notes
from instar_proto.conversation import Inbound, Review, TurnContext
from instar_proto.errors import InstarError
from instar_proto.internal.conversation import (
    DEFAULT_REDRAFTS,
    Action,
    ActionVerdict,
    Drafts,
    Emit,
    More,
    Reported,
    StreamedAnswer,
    Written,
    check_listed_tool,
    feedback_block,
    note_reported,
    wants_redraft,
    without_message,
)
from instar_proto.internal.conversation import resent as _resent
from instar_proto.internal.proxy import Entry, Received, Request, RequestNotes
from instar_proto.message import check_topic, optional_id, scopes_for
from instar_proto.text import digest

M = TypeVar("M")
TextSink: TypeAlias = Callable[[str], Awaitable[None]]


async def note_verdict(instar: Instar, topic: str | int, text: str, inbound: Inbound) -> None:
    """Remember whether a gate stopped a text, since the caller's history will bring it again."""
    await instar.driver.run(_resent.note_verdict(check_topic(topic), text, deliver=inbound.deliver))


async def withheld(instar: Instar, topic: str | int, texts: Sequence[str]) -> set[str]:
    """Which of these texts a gate has stopped, and so must be masked."""
    return await instar.driver.run(_resent.withheld(check_topic(topic), texts)) if texts else set()


async def refusal(
    instar: Instar, turn: TurnContext, tool: str, arguments: Any
) -> ActionVerdict | None:
    """Check a tool call against `[permissions.tools]`.

    A wrapped tool's name is checked too, since the framework may have the bare function.
    """
    wrapped = instar.tools.wrapped
    call = Action(tool, arguments, wrapped.get(tool))
    check = check_listed_tool(instar.config, turn, call, is_checked_again=tool in wrapped)
    return await instar.driver.run(check)


def words_for_user(refused: ActionVerdict | None) -> str:
    permission = None if refused is None else refused.permission
    return "" if permission is None else permission.reply or ""


async def note_results(instar: Instar, turn: TurnContext, calls: Iterable[Reported]) -> None:
    """Record the results of tools that are not wrapped. The record has the others already."""
    if bare := [call for call in calls if call.tool not in instar.tools.wrapped]:
        await instar.driver.run(note_reported(turn, bare))


def turn_of(instar: Instar, topic: str | int, text: str | None, **origin: Any) -> TurnContext:
    """The `TurnContext` of a message's first draft."""
    sender, message_id, channel = (
        optional_id(origin[name], name) for name in ("sender", "message_id", "channel")
    )
    turn = TurnContext(check_topic(topic), sender, message_id, channel, text)
    scopes = scopes_for(topic, origin["scopes"])
    return replace(turn, attempt_id=instar.driver.assembly.new_id(), scopes=scopes)


class Notes(Generic[M]):
    """A turn's notes, which each model request gets. The caller's history has none."""

    def __init__(
        self, instar: Instar, form: MessageFormat[M], briefing: str, is_stranger: bool
    ) -> None:
        self._instar, self._form, self._run = instar, form, instar.driver.run
        self._briefing, self._is_stranger = briefing, is_stranger
        self._entries: tuple[Entry, ...] = ()
        self._messages: Sequence[M] = ()
        self.noting: RequestNotes | None = None
        """The core's notes for the latest request."""

    async def open(self, turn: TurnContext, messages: Sequence[M]) -> None:
        """Begin a step. A redraft has the same messages, and so goes on with the same notes."""
        entries, self._messages = tuple(map(self._form.entry, messages)), messages
        reply = next((entry for entry in reversed(entries) if entry.role != "other"), entries[-1])
        if reply.takes_no_text:  # A format marks the reply whose results may have none after them.
            entries = (*entries[:-1], replace(entries[-1], takes_no_text=True))
        if self.noting and entries == self._entries:
            return
        if self.noting and not self._is_stranger:  # Something may have been said, or forgotten.
            afresh = without_message(self._instar.driver.assembly, self._instar.config, turn)
            self._briefing = (await self._run(afresh)).briefing
        request = Request(turn.topic, entries, turn.sender, turn.scopes, turn.channel)
        since = max((place for place, e in enumerate(entries) if e.role == "user"), default=0)
        received = Received(
            request, turn, briefing=self._briefing, since=since, is_stranger=self._is_stranger
        )
        self.noting = await self._run(RequestNotes.open(received, is_ours=True))
        self._entries = entries

    @property
    def shown(self) -> list[M]:
        """The step's messages, as the model is to see them."""
        assert self.noting is not None
        return with_notes(self._form, self._messages, self.noting.notes, self.noting.lost_before)

    async def feed_back(self, feedback: str) -> None:
        assert self.noting is not None
        await self._run(self.noting.feed_back(feedback))

    async def replied(self, reply: M, noting: RequestNotes | None = None) -> None:
        if noting := noting or self.noting:
            await self._run(noting.replied(self._form.entry(reply)))


class _OnlyCalls(Exception):
    """The draft calls tools, and none of its text has gone out."""


class Answer(Generic[M]):
    """The core's `Drafts`, for a framework that calls its model itself."""

    def __init__(
        self, instar: Instar, form: MessageFormat[M], turn: TurnContext, inbound: Inbound
    ) -> None:
        self.drafts = Drafts(instar.driver.assembly, instar.config, turn, inbound)
        self.notes = Notes(instar, form, inbound.briefing, inbound.stranger)
        self._driver, self._config = instar.driver, instar.config

    async def judge(self, text: str, *, is_last: bool | None = None) -> Review:
        with observed("review", self.drafts.turn.topic) as noted:
            review = await self._driver.run(self.drafts.judge(text, is_last=is_last))
            arc = review.arc
            noted |= {"outcome": review.outcome, "checked": arc.checked, "fired": arc.kind}
        return review

    async def sent(self, review: Review) -> None:
        await self._driver.run(self.drafts.sent(review))

    async def stream(
        self,
        write: Callable[[TextSink], Awaitable[str | None]],
        emit: TextSink,
        *,
        is_structured: bool = False,
    ) -> tuple[Review | None, str]:
        """Send one reply's text as it passes, over all its drafts. Gives the review and that text.

        `write` hands over a draft's text as it comes, and gives the id of its first tool call, if
        any. There is no review for a blank reply, or for one whose calls are to run. The caller
        passes one that says `send` to `sent`.
        """
        drafts, review, call = self.drafts, None, None
        streamed = StreamedAnswer(drafts, is_structured=is_structured)

        async def writing(feed: Feed) -> None:
            nonlocal call
            try:
                call = await write(feed.add)
                feed.end()
            except Exception as error:
                feed.end(error)

        async def more(_: More) -> Written:
            if (written := await feed.more()).is_end and call is not None and not streamed.text:
                raise _OnlyCalls
            return written

        handlers: Any = {More: more, Emit: lambda task: emit(task.text)}
        try:
            while review is None or wants_redraft(review):
                if review:
                    await self.notes.feed_back(feedback_block(review))
                feed, call, review = Feed(), None, None
                async with task_group() as group:
                    group.start_soon(writing, feed)
                    with suppress(_OnlyCalls):
                        draft = streamed.draft(is_last=drafts.count >= DEFAULT_REDRAFTS)
                        review = await self._driver.run(draft, handlers)
                    group.cancel_scope.cancel()
                if review is None:
                    break
            if review and review.send and call is not None:
                drafts.count, review = drafts.count - 1, None  # The answer is yet to come.
        finally:
            if streamed.text and not (review and review.send):
                name = drafts.reply_id + ("" if call is None else f"-{digest(call)}")
                with anyio.CancelScope(shield=True), suppress(InstarError):
                    await self._driver.run(drafts.sent_in_part(streamed.text, reply_id=name))
        return review, streamed.text
