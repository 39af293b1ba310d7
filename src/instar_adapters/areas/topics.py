"""`instar.topics`: what each topic holds, and the host's own say in it."""

from collections.abc import Callable, Sequence
from datetime import date
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from instar_adapters._area import Area, Check
from instar_adapters._arguments import (
    Count,
    Id,
    Scopes,
    Text,
    TopicId,
    check_flag,
    check_limit,
    optional_topic,
)
from instar_proto import flow
from instar_proto.errors import UsageError
from instar_proto.internal.conversation import not_forgotten
from instar_proto.internal.topics import (
    MAX_MESSAGES,
    AnswerResult,
    AskResult,
    Backfilled,
    BacklogReport,
    MessageView,
    capture_flows,
    checking_flows,
    messages,
    report,
    search_messages,
)
from instar_proto.internal.topics import reads as scope_reads
from instar_proto.machine import Event
from instar_proto.message import (
    Message,
    check_text,
    check_topic,
    checked_message,
    optional_id,
    scopes_for,
)
from instar_proto.questions.confirmation import Verdict
from instar_proto.times import check_time
from instar_proto.topics import ArcVerdict, RefKind, Tier, Topic, events, flows, views

T = TypeVar("T")

_LATE_SECONDS = 60


MessageLimit = Annotated[int, Meta(ge=1, le=MAX_MESSAGES)]
DisputeLimit = Annotated[int, Meta(ge=1, le=10_000)]


class TopicsArea(Area):
    """Each topic's items, messages and open question, and what waits to be read."""

    _section = "topics"

    async def names(self) -> list[str]:
        """Every topic that has not been forgotten, sorted."""
        self.require_on()
        return await self._driver.run(flows.names())

    async def refs(
        self, topic: TopicId | int, *, tier: Tier = "observation", at: float | None = None
    ) -> views.RefList:
        """List a topic's items. A Slack thread's include those that it put in its channel.

        Args:
            topic: The conversation. An unknown one has no items.
            tier: The lowest to list: `"observation"`, `"tentative"` or `"authoritative"` (settled).
            at: Gives the confidences at this Unix time, and not now.

        Returns:
            An object whose `refs` is a list of `RefView`.

        Raises:
            UsageError: An argument is not valid.
        """
        if at is not None:
            check_time(at, "at")
        return await self._driver.run(flows.refs(self._name(topic), tier, at))

    async def search(
        self,
        topic: TopicId | int,
        query: Text,
        *,
        limit: Count = 10,
        scopes: Scopes | None = None,
    ) -> views.RefList:
        """Find the items that bear on some text: by its words, and by meaning with an embedder.

        Args:
            topic: The conversation.
            query: A few words, or a whole message.
            limit: The most items to give.
            scopes: Topics that outlive this one, which are searched too.

        Returns:
            The matches, best first. Faded items are among them, and retired ones are not.

        Raises:
            UsageError: An argument is not valid.
        """
        check_limit(limit)
        finding = flows.search(self._name(topic), check_text(query, "query"), limit, scopes)
        return await self._driver.run(finding)

    async def messages(
        self,
        topic: TopicId | int,
        *,
        before: Annotated[int, Meta(ge=0)] | None = None,
        limit: MessageLimit = 50,
        refused: bool = False,
    ) -> list[MessageView]:
        """List a topic's newest messages, redacted, oldest first.

        Args:
            topic: The conversation. An unknown one has none.
            before: The `seq` of a message, for the page before it.
            limit: The most to give, up to 1,000.
            refused: Include the words that a gate refused. They are for no agent.

        Returns:
            The messages, oldest first.

        Raises:
            UsageError: An argument is not valid.
        """
        if before is not None and (type(before) is not int or before < 0):
            raise UsageError("before must be the seq of a message")
        limit, refused = check_limit(limit, MAX_MESSAGES), check_flag(refused, "refused")
        return await self._driver.run(messages(self._name(topic), before, limit, refused))

    async def search_messages(
        self, topic: TopicId | int, query: Text, *, limit: MessageLimit = 10
    ) -> list[MessageView]:
        """Find a topic's messages by their words, in any form and any script.

        Args:
            topic: The conversation.
            query: A few words, or a whole message. It has no operators.
            limit: The most to give, up to 1,000.

        Returns:
            The matches, best first. None of them was refused.

        Raises:
            UsageError: An argument is not valid.
        """
        words, limit = check_text(query, "query"), check_limit(limit, MAX_MESSAGES)
        return await self._driver.run(search_messages(self._name(topic), words, limit))

    async def pending(self, topic: TopicId | int) -> views.PendingView:
        """Show the open question, and the queue behind it."""
        return await self.read(topic, views.pending_view)

    async def diagnostics(self, topic: TopicId | int) -> views.Diagnostics:
        """Show which signals built each confidence. The result holds no message text."""
        unflushed = await self._unflushed(topic)
        return await self.read(topic, lambda m, now: views.diagnostics(m, now, unflushed))

    async def telemetry(self, topic: TopicId | int) -> dict[str, Any]:
        """Show the topic's counters."""
        unflushed = await self._unflushed(topic)
        return await self.read(topic, lambda machine, _: views.telemetry(machine, unflushed))

    async def capture_metrics(self, topic: TopicId | int) -> views.CaptureMetrics:
        """Show what became of the topic's messages."""
        unflushed = await self._unflushed(topic)
        return await self.read(topic, lambda m, now: views.capture_metrics(m, now, unflushed))

    async def read(self, topic: TopicId | int, view: Callable[[Topic, float], T]) -> T:
        """Give `view(machine, now)` for a topic. The view must change and keep nothing."""
        return await self._driver.run(flow.read(Topic, self._name(topic), view))

    async def check(
        self, topic: TopicId | int, draft: str, *, scopes: Scopes | None = None
    ) -> ArcVerdict:
        """Check a draft against the items alone, without the organisation's rules.

        Args:
            topic: The conversation.
            draft: What the agent would send.
            scopes: Topics that outlive this one, whose items count too.

        Returns:
            The verdict, which is only advice.

        Raises:
            UsageError: An argument is not valid.
        """
        wait = self._config.topics.capture_wait
        return await self._driver.run(
            checking_flows.check(self._name(topic), check_text(draft, "draft"), wait, scopes=scopes)
        )

    async def caught_up(self, topic: TopicId | int, timeout: float | None = None) -> bool:
        """Wait until the messages received so far have been read into items.

        Args:
            topic: The conversation.
            timeout: The most seconds to wait. Without it, this waits out any outage of the model.

        Returns:
            False if the time ran out.
        """
        return await self._driver.run(capture_flows.caught_up(self._name(topic), timeout))

    async def record(
        self,
        topic: TopicId | int,
        text: str,
        *,
        kind: RefKind = "decision",
        settled: bool = False,
        replaces: str | None = None,
        by_operator: bool = False,
        from_: str | date | None = None,
        until: str | date | None = None,
    ) -> str:
        """Add an item on your own word that the user stated it. No model is asked.

        Args:
            topic: The conversation or scope.
            text: One sentence that stands alone.
            kind: `"decision"`, `"fact"`, `"rule"`, `"task"`, `"goal"`, `"audience"` or `"method"`.
            settled: Whether the user also confirmed it. If not, it is tentative.
            replaces: The id of an item that this corrects, which is retired.
            by_operator: Records it as the operator's word, and not a user's.
            from_, until: Its first and last date or time, in the user's time zone unless it has
                its own. With these, it takes the place of `replaces` only for that time.

        Returns:
            The item's id.

        Raises:
            NotFound: There is no item to replace.
            UsageError: The text is blank, the kind is unknown, or a date cannot be read.
        """
        dates = (None if each is None else str(each) for each in (from_, until))
        event = events.Record(
            check_text(text, "text"), kind, settled, replaces, by_operator, *dates
        )
        if replaces is None:
            return await self._send(topic, event)
        return await self._driver.run(flows.to_holder(self._name(topic), replaces, event))

    async def confirm(self, topic: TopicId | int, ref_id: Id, *, by_operator: bool = False) -> None:
        """Settle an item, and decide any dispute for it. What clashed with or replaced it retires.

        Args:
            topic: The conversation or scope.
            ref_id: The item, as `refs` gives it.
            by_operator: Records it as the operator's word, and not a user's.

        Raises:
            NotFound: There is no such item.
        """
        await self._send_about(topic, events.Confirm(ref_id, by_operator))

    async def retract(self, topic: TopicId | int, ref_id: Id, *, by_operator: bool = False) -> None:
        """Take an item back, whoever stated it. It is then briefed as withdrawn.

        Args:
            topic: The conversation or scope.
            ref_id: The item, as `refs` gives it.
            by_operator: Records it as the operator's word, and not a user's.

        Raises:
            NotFound: There is no such item.
        """
        await self._send_about(topic, events.Retract(ref_id, by_operator))

    async def disputes(
        self, topic: TopicId | int | None = None, *, limit: DisputeLimit = 100
    ) -> list[views.DisputeView]:
        """List the disagreements that wait for an item's author or a higher role.

        Args:
            topic: One conversation or scope. By default all, of which only those that have a
                dispute are loaded.
            limit: The most to give.

        Returns:
            The disputes, newest first. `confirm` on either side decides one.

        Raises:
            UsageError: An argument is not valid.
        """
        self.require_on()
        check_limit(limit)
        name = optional_topic(topic)
        return await self._driver.run(flows.disputes(name, limit))

    async def pin(self, topic: TopicId | int, ref_id: Id) -> None:
        """Give an item priority in every briefing, and keep it from fading, until `unpin`.

        The user can still reverse it.

        Args:
            topic: The conversation or scope.
            ref_id: The item, as `refs` gives it.

        Raises:
            NotFound: There is no such item.
            StateError: It has been replaced, retracted or finished, so no briefing would have it.
        """
        await self._send_about(topic, events.Pin(ref_id))

    async def unpin(self, topic: TopicId | int, ref_id: Id) -> None:
        """Let a pinned item fade, and compete for room, like any other.

        Raises:
            NotFound: There is no such item.
        """
        await self._send_about(topic, events.Pin(ref_id, pinned=False))

    async def ask(
        self, topic: TopicId | int, ref_id: Id, *, to: Id | int | None = None
    ) -> AskResult:
        """Note that a user has been asked about an item, so that their next reply can answer.

        `to` is their sender id: by default, the item's author's. A higher role can answer too.
        """
        sender = optional_id(to, "to")
        copies = await self._driver.run(
            scope_reads.copies(self._name(topic), scopes_for(topic), [ref_id])
        )
        return await self._send(topic, events.Asked(ref_id, sender, copies))

    async def answer(
        self, topic: TopicId | int, verdict: Verdict, *, question_id: Id | None = None
    ) -> AnswerResult:
        """Answer the open question for the user, as a button in the host's own UI would.

        Args:
            topic: The conversation.
            verdict: What the user said.
            question_id: With it, the verdict is dropped unless that question is the open one.
        """
        if verdict not in ("positive", "negative", "ambiguous", "non-responsive"):
            raise UsageError("verdict must be positive, negative, ambiguous or non-responsive")
        return await self._send(topic, events.Answered(verdict, question_id))

    async def cancel_question(self, topic: TopicId | int) -> AnswerResult:
        """Give up on the open question."""
        return await self._send(topic, events.CancelQuestion())

    async def summarise(self, topic: TopicId | int, summary: str | None) -> None:
        """Give extraction the host's own summary of the topic as context, or remove it."""
        await self._send(topic, events.Summarised(summary and check_text(summary, "summary")))

    async def set_title(self, topic: TopicId | int, title: str) -> None:
        """Give a topic a name for people, by which the page lists and finds it.

        Args:
            topic: The conversation.
            title: It is cut to one line of 128 characters. An empty one removes the title.
        """
        await self._send(topic, events.Titled(check_text(title, "title")))

    async def backfill(
        self,
        topic: TopicId | int,
        messages: Sequence[Message],
        *,
        on_progress: Callable[[int], None] | None = None,
        scopes: Scopes | None = None,
    ) -> Backfilled:
        """Capture past messages, passing no gate, and wait until that is done."""
        checked = [
            checked_message(m.id, m.author, m.text, m.sender, m.at, m.name, None, m.time_zone)
            for m in messages
        ]

        async def report(progress: capture_flows.Progressed) -> None:
            if on_progress:
                on_progress(progress.done)

        checked = await self._driver.run(not_forgotten(self._name(topic), checked))
        capture = capture_flows.backfill(self._name(topic), checked, scopes)
        return await self._driver.run(capture, {capture_flows.Progressed: report})

    async def expected_calls(self, topic: TopicId | int, messages: Sequence[Message]) -> int:
        """How many model calls `backfill` will make for these messages, if each is answered.

        Messages that the topic has read cost nothing. A model that cannot read several messages
        at once takes more calls.
        """
        checked = [checked_message(m.id, m.author, m.text, m.sender, m.at) for m in messages]
        return await self._driver.run(capture_flows.expected_calls(self._name(topic), checked))

    async def backlog(self) -> BacklogReport:
        """Show what waits to be read in all topics, for how long, and what was set aside.

        It loads no idle topic, and holds no message text.
        """
        self.require_on()
        tasks = await self._driver.calls.call(self._driver.store.tasks)
        busy = [task.topic for task in tasks if task.topic and task.kind == events.Capture.__name__]
        return await self._driver.run(report.backlog(busy))

    async def retry(self, topic: TopicId | int, message_id: Id | int | None = None) -> int:
        """Queue set-aside messages again, and end the topic's wait for its next try.

        Args:
            topic: The conversation.
            message_id: One message that `backlog` lists. By default, all of the topic's.

        Returns:
            How many messages were queued. A worker reads them in the background.

        Raises:
            NotFound: That message is not set aside.
        """
        chosen = optional_id(message_id, "message_id")
        return await self._send(topic, events.Retry(chosen))

    async def _checks(self) -> list[Check]:
        return [await self._backlog_check()] if self._config.topics.enabled else []

    async def _backlog_check(self) -> Check:
        report = await self.backlog()
        failure = next((row.failure for row in report.topics if row.failure), None)
        waiting = f"{report.waiting:,} waiting, the oldest for {report.age_seconds:,.0f} s"
        detail = waiting if report.waiting else "no message waits"
        fixes = []
        if failure or report.age_seconds > _LATE_SECONDS:
            detail += f" ({failure})" if failure else ""
            fixes.append("they are read once a model answers and `serve` or your program runs")
        if report.set_aside:
            detail += f"; {len(report.set_aside):,} set aside unread"
            fixes.append("`instar-proto backlog` lists what was set aside, and retries it")
        return Check(
            "capture backlog", "warning" if fixes else "ok", detail, "; ".join(fixes) or None
        )

    async def _send(self, topic: TopicId | int, event: Event[T]) -> T:
        return await self._driver.run(flow.send(Topic, self._name(topic), event))

    async def _send_about(
        self, topic: TopicId | int, event: events.Confirm | events.Retract | events.Pin
    ) -> None:
        await self._driver.run(flows.to_holder(self._name(topic), event.ref_id, event))

    async def _unflushed(self, topic: TopicId | int) -> dict[str, int]:
        return await self._driver.run(flow.tally(Topic, self._name(topic), {}))

    def _name(self, topic: TopicId | int) -> str:
        self.require_on()
        return check_topic(topic)
