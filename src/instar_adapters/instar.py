"""`Instar`, the library's entry point."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from inspect import iscoroutine
from os import PathLike
from typing import Any, Self

import anyio

from instar_adapters._area import Check, Stages, Wiring
from instar_adapters._arguments import (
    Count,
    Id,
    Scopes,
    TopicId,
    check_anomaly,
    check_flag,
    evidence_of,
    optional_text,
)
from instar_adapters._builtin_agent import Answering, with_agent
from instar_adapters._observability import inbound_attributes, observed, review_attributes
from instar_adapters._readiness import Readiness, ReadinessProbe
from instar_adapters._tools import Toolbox
from instar_adapters._turn import Agent as Agent
from instar_adapters._turn import Stream, TurnCall
from instar_adapters.anyio import Clock, Driver
from instar_adapters.anyio._clock import SystemClock, mocked_clock
from instar_adapters.areas.access import AccessArea
from instar_adapters.areas.beacon import BeaconArea
from instar_adapters.areas.chats import ChatsArea
from instar_adapters.areas.hub import HubArea
from instar_adapters.areas.models import Model, ModelsArea, with_model
from instar_adapters.areas.notices import NoticeHandler, NoticesArea
from instar_adapters.areas.org import OrgArea
from instar_adapters.areas.permissions import PermissionsArea
from instar_adapters.areas.tasks import TasksArea
from instar_adapters.areas.tools import ToolsArea
from instar_adapters.areas.topics import TopicsArea
from instar_adapters.areas.tunnel import TunnelArea
from instar_adapters.config import Config, ConfigSource, load_config
from instar_adapters.embedders import Embedding, EmbedFunction, with_embedder
from instar_adapters.proxy._area import ProxyArea
from instar_adapters.stores import Store, store_for
from instar_proto import conversation
from instar_proto.conversation import Draft, ForgottenPerson, Inbound, Incoming, Review, Turn
from instar_proto.errors import UsageError
from instar_proto.machine import IdSource
from instar_proto.message import (
    Author,
    Message,
    check_id,
    check_text,
    check_topic,
    checked_message,
    optional_id,
    scopes_for,
)
from instar_proto.topics import TopicHooks

__all__: list[str] = []


class Instar:
    """A running instance. Get one from `Instar.open`."""

    def __init__(
        self,
        config: Config,
        driver: Driver,
        model: Model = None,
        embed: str | EmbedFunction | None = None,
    ) -> None:
        self.config = config
        self.driver = driver
        wiring = Wiring(config, driver)
        self.models = ModelsArea(wiring, model)
        self.notices = NoticesArea(wiring)
        self.tasks = TasksArea(wiring)
        self.topics = TopicsArea(wiring)
        self.org = OrgArea(wiring)
        self.permissions = PermissionsArea(wiring)
        toolbox = Toolbox(config, driver)
        self.tools = ToolsArea(wiring, toolbox)
        self.beacon = BeaconArea(wiring)
        self.access = AccessArea(wiring)
        self.chats = ChatsArea(wiring, self.notices, self)
        self.hub = HubArea(wiring, self.notices, self.chats)
        self.tunnel = TunnelArea(wiring, self.access, self.chats)
        self.proxy = ProxyArea(wiring)
        Embedding(wiring, embed)
        Answering(wiring, self.chats)
        self.promise = self.beacon.promise
        self.authorize = self.permissions.authorize
        self.check_action = self.tools.check_action
        self.tool = toolbox.tool
        self._stages = wiring.stages
        self._readiness = ReadinessProbe(driver, self.topics)

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        db: str | PathLike[str] | Store | None = None,
        *,
        model: Model = None,
        embed: str | EmbedFunction | None = None,
        config: ConfigSource = None,
        on_notice: NoticeHandler | None = None,
        setup: Callable[[Self], object] | None = None,
        hooks: TopicHooks | None = None,
        worker: bool = True,
        clock: Clock | None = None,
        new_id: IdSource | None = None,
    ) -> AsyncIterator[Self]:
        """Start an instance, for an `async with` block. Keep one for the life of your process.

        Args:
            db: A SQLite file's path, a `postgresql://` URL, `":memory:"` or a `Store`. By default
                the settings' `db`, or else `instar.db`.
            model: What reads messages and checks drafts: a door such as `"openai:MODEL"`, or
                an async function of a prompt. By default the settings', or else `"offline"`.
            embed: Finds items by meaning: `"openai:MODEL"`, `"local"` or an async function.
            config: The path of an `instar.toml`, or a dict of the same shape.
            on_notice: Gets each `Notice` at least once. If it waits, make it async.
            setup: Gets the instance before anything starts, to register reviewers and the like.
            hooks: Your own tests for capture and confirmations.
            worker: With False, timers and stored work are left to another process.
            clock, new_id: The sources of time and of ids, for tests.

        Yields:
            The instance. On leaving the block, unfinished work stays stored for the next one.

        Raises:
            ConfigError: A setting is unknown or bad, or a gate lacks the model that it needs.
            StoreError: The store cannot be opened.
        """
        settings = with_embedder(with_model(with_agent(load_config(config)), model), embed)
        assembly = conversation.assemble(settings, new_id or _random_id, hooks)
        store = store_for(settings.db if db is None else db)
        if clock is None and (clock := mocked_clock()):
            # Waiting for a thread would let the mock clock leap, and polling would slow it.
            store.blocking, store.poll_seconds = False, None
        driver = Driver(assembly, store, clock or SystemClock(), worker=worker)
        instar = cls(settings, driver, model, embed)
        if on_notice:
            instar.notices.subscribe(on_notice)
        if setup and iscoroutine(unrun := setup(instar)):
            unrun.close()
            raise UsageError("setup must be a plain function: it is called before anything runs")
        for area in instar._stages:
            area.install()
        async with instar.driver.running(), AsyncExitStack() as started:
            for area in instar._stages:
                await area.start()
                started.push_async_callback(_stop, area)
            await instar.driver.start_worker()
            yield instar

    async def receive(
        self,
        topic: TopicId | int,
        text: str,
        *,
        sender: Id | int | None = None,
        message_id: Id | int | None = None,
        author: Author = "user",
        channel: Id | None = None,
        directed: bool = True,
        anomaly: float | None = None,
        at: float | None = None,
        scopes: Scopes | None = None,
        sender_name: str | None = None,
        replies_to: str | Message | None = None,
        time_zone: str | None = None,
    ) -> Inbound:
        """Pass a message through the gates, store it, and give the briefing for its answer.

        It waits for a gate's model, but not for capture, which goes on in the background.

        Args:
            topic: The conversation: 1 to 200 of `A-Za-z0-9_.:@-`. `topic_for` makes one of any id.
            text: The message.
            sender: Who wrote it, by an id that your platform vouches for. Roles go by it.
            message_id: The platform's. With it a redelivery counts once, and edits can follow.
            author: `"user"` for a human, `"agent"`, or `"system"` for a program, whose words are
                no evidence.
            channel: Where it came from, such as `"slack"`. It decides which rules are briefed.
            directed: False for group talk that does not address the agent.
            anomaly: Your own score, from 0 to 1, of how unlike its sender it is.
            at: When it was written, in Unix seconds. By default, now.
            scopes: Topics that outlive this one. All are briefed, and only the first is written to.
            sender_name: What briefings call the sender. It carries no authority.
            replies_to: The earlier message that this one answers: the text of one of the agent's,
                or a `Message` for anyone's. Capture reads it, and the briefing quotes it.
            time_zone: The sender's, such as `"Europe/Oslo"`. The topic remembers it.

        Returns:
            What to do with it. Give it to the agent only if `deliver` is true.

        Raises:
            UsageError: An argument is not valid, or the text is past its limit.
            StoreError: It may not have been stored. Pass it again with the same id.
        """
        given = self._id_or_new(message_id)
        said = checked_message(given, author, text, sender, at, sender_name, replies_to, time_zone)
        incoming = _incoming(topic, said, channel, directed, anomaly, scopes)
        flow = conversation.receive(self.driver.assembly, self.config, incoming)
        with observed("receive", incoming.topic) as noted:
            inbound = await self.driver.run(flow)
            noted |= inbound_attributes(inbound)
        return inbound

    async def briefing(
        self,
        topic: TopicId | int,
        about: str | None = None,
        budget: Count | None = None,
        *,
        scopes: Scopes | None = None,
        channel: Id | None = None,
    ) -> str:
        """Give the text to put before the agent's recent history.

        Args:
            topic: The conversation.
            about: The message in hand. Earlier messages that bear on it are quoted, and if not
                every item fits, those that bear on it come first.
            budget: The most characters for the topic's part, in place of `briefing_chars`.
            scopes: Topics that outlive this one. Their items share the budget.
            channel: Decides which rules apply. By default the message's, if that is external.

        Returns:
            The briefing, which is empty if there is nothing to say or the store is down.

        Raises:
            UsageError: An argument is not valid.
        """
        if budget is not None and (type(budget) is not int or budget < 1):
            raise UsageError("budget must be a whole number of characters, at least 1")
        about = optional_text(about, "about")
        assembly, name = self.driver.assembly, check_topic(topic)
        channel = optional_id(channel, "channel")
        flow = conversation.briefing(
            assembly, self.config, name, about=about, budget=budget, scopes=scopes, channel=channel
        )
        return await self.driver.run(flow)

    async def review(
        self,
        topic: TopicId | int,
        draft: str,
        *,
        channel: Id | None = None,
        external: bool | None = None,
        session: str | None = None,
        revision: bool = False,
        final: bool = False,
        recipient_type: str | None = None,
        evidence: Iterable[object] = (),
        message: str | None = None,
        message_id: Id | int | None = None,
        sender: Id | int | None = None,
        metadata: dict[str, Any] | None = None,
        scopes: Scopes | None = None,
    ) -> Review:
        """Check a draft against the topic and the organisation's rules, before it is sent.

        Args:
            topic: The conversation. Reviewers see its last turns.
            draft: What the agent would send.
            channel, external: Where it would go. With neither, it counts as external.
            session: Groups a draft with its revisions. By default, the topic.
            revision: Whether it revises the session's last draft.
            final: No revision will follow, so the gate treats its retries as spent.
            recipient_type: The kind of reader, for reviewers.
            evidence: What the agent's tools returned: texts, or anything that JSON can hold.
            message, message_id, sender: What it answers. By default, the latest user message.
            metadata: Your own JSON, which comes back with a stored draft and its notices.
            scopes: Topics that outlive this one, whose items it is checked against too.

        Returns:
            The review. Send the draft only if its `send` is true, and then call `sent`.

        Raises:
            UsageError: An argument is not valid.
            TooLarge: The draft or the metadata is past its limit.
        """
        checked = Draft(
            check_topic(topic),
            check_text(draft, "draft"),
            optional_id(channel, "channel"),
            external,
            optional_id(session, "session"),
            revision,
            optional_id(recipient_type, "recipient_type"),
            final,
            answers=optional_id(message_id, "message_id"),
            message=optional_text(message, "message"),
            sender=optional_id(sender, "sender"),
            evidence=tuple(evidence_of(evidence)),
            metadata=metadata,
            scopes=scopes_for(topic, scopes),
        )
        with observed("review", checked.topic) as noted:
            flow = conversation.review(self.driver.assembly, self.config, checked)
            review = await self.driver.run(flow)
            noted |= review_attributes(review)
        return review

    async def explain(
        self, topic: TopicId | int, message_id: Id | int | None = None, *, refused: bool = False
    ) -> conversation.Explanation:
        """Say why the agent answered a message as it did, and what was captured from it.

        Args:
            topic: The conversation.
            message_id: The message, or the agent's answer to it. By default, the latest turn's.
            refused: Include the words that a gate refused. They are for no agent.

        Returns:
            The turn's briefing, drafts, checks, calls, capture, notices and cost.

        Raises:
            NotFound: There is no such message, or it has been forgotten.
            UsageError: An argument is not valid.
        """
        self.topics.require_on()
        check_flag(refused, "refused")
        named = optional_id(message_id, "message_id")
        return await self.driver.run(conversation.explain(check_topic(topic), named, refused))

    async def sent(
        self,
        review: Review,
        *,
        asked: str | bool | None = None,
        message_id: Id | int | None = None,
    ) -> None:
        """Note that a reviewed draft went out, so that a "yes" to it and its promises count.

        Args:
            review: What `review` gave for it.
            asked: The item that it asks the user to confirm: an id, True for the one that the
                review named, or False for none. By default, as the review read the draft.
            message_id: The platform's id for it.

        Raises:
            UsageError: An argument is not valid.
        """
        if not isinstance(review, Review):
            raise UsageError("sent takes the Review that `review` gave, not the draft")
        sent_id = optional_id(message_id, "message_id")
        flow = conversation.sent(self.driver.assembly, self.config, review, asked, sent_id)
        await self.driver.run(flow)

    async def reply(
        self,
        topic: TopicId | int,
        text: str,
        agent: Agent,
        *,
        send: Callable[[str], Awaitable[object]] | None = None,
        sender: Id | int | None = None,
        message_id: Id | int | None = None,
        author: Author = "user",
        channel: Id | None = None,
        directed: bool = True,
        anomaly: float | None = None,
        at: float | None = None,
        max_redrafts: int = 2,
        rewrite: Agent | None = None,
        evidence: Iterable[object] = (),
        metadata: dict[str, Any] | None = None,
        scopes: Scopes | None = None,
        sender_name: str | None = None,
        replies_to: str | Message | None = None,
        time_zone: str | None = None,
    ) -> Turn:
        """Run a whole turn around an agent, redrafts included. A message is answered once.

        Args:
            topic, text, sender, message_id, author, channel, directed, anomaly, at, scopes,
                sender_name, replies_to, time_zone: As for `receive`.
            agent: `agent(context, text)` gives a draft, whole or as a stream. With a third
                parameter it also gets a `TurnContext`: topic, sender, recent turns and attempt.
            send: Gets the turn's `text` before that is noted as sent.
            max_redrafts: How often a draft may be sent back, from 0 to 10.
            rewrite: `rewrite(context, draft)` writes each redraft in place of `agent`, whose
                tools then run once. The context ends with the feedback.
            evidence: For reviewers. A list is read after each draft, so tools may append to it.
            metadata: Your own JSON, which comes back with a stored draft and its notices.

        Returns:
            The turn, whose `text` is what the user is told, or None for silence.

        Raises:
            UsageError: An argument is not valid. Errors of your functions pass through.
            AnswerPending: After 20 s another process is still on it. Do not acknowledge it.
        """
        given = self._id_or_new(message_id)
        said = checked_message(given, author, text, sender, at, sender_name, replies_to, time_zone)
        incoming = _incoming(topic, said, channel, directed, anomaly, scopes)
        turn = TurnCall(self.driver, self.config, incoming, agent, rewrite, send)
        return await turn.run(turn.flow(max_redrafts, evidence_of(evidence), metadata))

    @asynccontextmanager
    async def stream(
        self,
        topic: TopicId | int,
        text: str,
        agent: Agent,
        *,
        live: bool = False,
        send: Callable[[str], Awaitable[object]] | None = None,
        sender: Id | int | None = None,
        message_id: Id | int | None = None,
        author: Author = "user",
        channel: Id | None = None,
        directed: bool = True,
        anomaly: float | None = None,
        at: float | None = None,
        max_redrafts: int = 2,
        rewrite: Agent | None = None,
        evidence: Iterable[object] = (),
        metadata: dict[str, Any] | None = None,
        scopes: Scopes | None = None,
        sender_name: str | None = None,
        replies_to: str | Message | None = None,
        time_zone: str | None = None,
    ) -> AsyncIterator[Stream]:
        """Run a turn as `reply` does, and yield the answer in pieces as they pass their checks.

        Leaving the block early stops the agent, once any tool that has begun has finished.
        What was yielded is then recorded as the answer.

        Args:
            topic, text, agent, send, sender, message_id, author, channel, directed, anomaly, at,
                max_redrafts, rewrite, evidence, metadata, scopes, sender_name, replies_to,
                time_zone: As for `reply`. `send` gets the whole text, at the end.
            live: Let text go ahead of the check against items, whose finding then goes into the
                next briefing. It never goes ahead of an enforced rule.

        Yields:
            The stream. Iterate over it for the pieces, and then read its `turn`.

        Raises:
            UsageError: An argument is not valid. The iteration raises what `reply` would.
        """
        given = self._id_or_new(message_id)
        said = checked_message(given, author, text, sender, at, sender_name, replies_to, time_zone)
        incoming = _incoming(topic, said, channel, directed, anomaly, scopes)
        turn = TurnCall(self.driver, self.config, incoming, agent, rewrite, send)
        stream = Stream(turn, live, max_redrafts, evidence_of(evidence), metadata)
        try:
            yield stream
        finally:
            await stream.aclose()

    async def edited(
        self,
        topic: TopicId | int,
        message_id: Id | int,
        text: str,
        *,
        sender: Id | int | None = None,
        author: Author = "user",
        replies_to: str | Message | None = None,
    ) -> None:
        """Give a message its new text, which is read in place of the old.

        The edit passes the permission gate, and undoes no later correction.

        Args:
            topic, message_id, author, replies_to: As they were for `receive`.
            text: The new text.
            sender: Who wrote it. With roles, an edit of an old message needs this.

        Raises:
            UsageError: An argument is not valid.
        """
        message = checked_message(message_id, author, text, sender, replies_to=replies_to)
        await self.driver.run(
            conversation.edited(self.driver.assembly, self.config, check_topic(topic), message)
        )

    async def deleted(self, topic: TopicId | int, message_id: Id | int) -> None:
        """Remove a message's words, evidence and promises, and any item that had no other.

        Args:
            topic, message_id: As they were for `receive`. An unknown message is no error.

        Raises:
            UsageError: An argument is not valid.
        """
        gone = check_id(message_id, "message_id")
        await self.driver.run(
            conversation.deleted(self.driver.assembly, self.config, check_topic(topic), gone)
        )

    async def forget(self, topic: TopicId | int, ref_id: Id | None = None) -> None:
        """Remove an item, or all that any area holds about a topic, for good.

        Args:
            topic: The conversation. Its message ids stay, so that a redelivery revives nothing.
            ref_id: Only this item, of the topic or a scope that it writes to, with the sentences
                that it rests on and all that repeats it.

        Raises:
            NotFound: There is no such item.
        """
        assembly, name = self.driver.assembly, check_topic(topic)
        await self.driver.run(conversation.forget(assembly, self.config, name, ref_id))

    async def export_person(
        self, id: Id | int, *, topics: Sequence[TopicId | int] = ()
    ) -> dict[str, Any]:
        """Give all that is stored of one person, in every topic and area. It changes nothing.

        Args:
            id: Their id as a `sender`.
            topics: Topics and scopes that are theirs alone, beside those that are known to be.

        Returns:
            Plain data, ready for `json.dumps`. Its `topics` is empty for an unknown id.

        Raises:
            UsageError: An argument is not valid.
        """
        person, own = check_id(id, "person"), _checked_topics(topics)
        return await self.driver.run(conversation.export_person(self.driver.assembly, person, own))

    async def forget_person(
        self, id: Id | int, *, topics: Sequence[TopicId | int] = ()
    ) -> ForgottenPerson:
        """Remove one person's words and id from every topic and area, for good.

        Args:
            id: Their id as a `sender`.
            topics: Topics and scopes to remove whole, whoever else has written in them.

        Returns:
            The topics that went whole, and those that stay without them.

        Raises:
            UsageError: An argument is not valid. Nothing has been removed.
            StoreError: Some of it may be left. Call it again.
        """
        person, own = check_id(id, "person"), _checked_topics(topics)
        flow = conversation.forget_person(self.driver.assembly, self.config, person, own)
        return await self.driver.run(flow)

    async def readiness(self) -> Readiness:
        """Whether the store takes a write, and the backlog's size. It waits 2 seconds at most."""
        return await self._readiness.check()

    async def checks(self) -> list[Check]:
        """What `instar-proto doctor` reports. It may call each model door once."""
        return [check for area in self._stages for check in await area.checks()]

    def _id_or_new(self, message_id: str | int | None) -> str | int:
        return self.driver.assembly.new_id() if message_id is None else message_id


def _incoming(
    topic: str | int,
    message: Message,
    channel: str | None,
    directed: bool,
    anomaly: float | None,
    scopes: Scopes | None,
) -> Incoming:
    channel, named = optional_id(channel, "channel"), scopes_for(topic, scopes)
    return Incoming(check_topic(topic), message, channel, directed, check_anomaly(anomaly), named)


def _random_id() -> str:
    return secrets.token_hex(16)


async def _stop(area: Stages) -> None:
    with anyio.CancelScope(shield=True):
        await area.stop()


def _checked_topics(topics: Sequence[str | int]) -> frozenset[str]:
    if isinstance(topics, str | bytes) or not isinstance(topics, Sequence):
        raise UsageError('topics must be a list, such as ["customer:c1"]')
    return frozenset(map(check_topic, topics))
