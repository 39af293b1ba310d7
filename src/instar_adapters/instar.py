"""The front door."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from inspect import iscoroutine
from os import PathLike
from typing import Any, Self

import anyio

from instar_adapters._agents import Writer, awaited, evidence_of
from instar_adapters._answering._service import Answering, with_agent
from instar_adapters._current_turn import within
from instar_adapters._observability import Attributes, observed
from instar_adapters._people import PersonCalls
from instar_adapters._readiness import Readiness, ReadinessProbe
from instar_adapters._toolbox import Toolbox
from instar_adapters.anyio import Clock, Driver, SystemClock
from instar_adapters.anyio._clock import mocked_clock
from instar_adapters.areas.access import AccessArea
from instar_adapters.areas.base import Agent, Check, Stages, Wiring, scopes_for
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
from instar_adapters.embedders import EmbedFunction
from instar_adapters.embedders._service import Embedding, with_embedder
from instar_adapters.proxy import ProxyArea
from instar_adapters.stores import Store, store_for
from instar_proto import conversation
from instar_proto.conversation import Deliver, Draft, Inbound, Incoming, Review, Turn, Write
from instar_proto.errors import UsageError
from instar_proto.machine import IdSource
from instar_proto.message import (
    Author,
    check_id,
    check_text,
    check_topic,
    checked_message,
)
from instar_proto.topics import TopicHooks, events, flows

__all__ = ["Agent", "Instar"]


class Instar(PersonCalls):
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
        self.org = OrgArea(wiring, self.models)
        self.permissions = PermissionsArea(wiring, self.models)
        toolbox = Toolbox(config, driver)
        self.tools = ToolsArea(wiring, toolbox)
        self.beacon = BeaconArea(wiring)
        self.access = AccessArea(wiring)
        self.chats = ChatsArea(wiring, self.notices, self)
        self.hub = HubArea(wiring, self.models, self.notices, self.chats)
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
        """Run on a database: a path, a URL, `:memory:` or a `Store`; by default the config's.

        `embed` finds items by meaning: "openai:MODEL", "local" or an async function.
        `setup` is called before anything starts, to register sources, reviewers and the like.
        With `worker=False`, timers and stored work are left to another process.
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
        topic: str | int,
        text: str,
        *,
        sender: str | int | None = None,
        message_id: str | int | None = None,
        author: Author = "user",
        channel: str | None = None,
        directed: bool = True,
        anomaly: float | None = None,
        at: float | None = None,
        scopes: Sequence[str | int] | None = None,
        sender_name: str | None = None,
    ) -> Inbound:
        """Pass a message through the gates and store it. Capture goes on in the background.

        Give the platform's `message_id`, so that a redelivery counts once. `scopes` are topics
        that outlive this one: all are briefed, and the first keeps what outlasts the conversation.
        `sender_name` is what briefings call the sender. Only their id carries any authority.
        """
        incoming = self._incoming(
            topic,
            text,
            sender,
            message_id,
            author,
            channel,
            directed,
            anomaly,
            at,
            scopes,
            sender_name,
        )
        flow = conversation.receive(self.driver.assembly, self.config, incoming)
        with observed("receive", incoming.topic) as noted:
            inbound = await self.driver.run(flow)
            noted |= _inbound_attributes(inbound)
        return inbound

    async def briefing(
        self,
        topic: str | int,
        about: str | None = None,
        budget: int | None = None,
        *,
        scopes: Sequence[str | int] | None = None,
    ) -> str:
        """Text to put before the agent's recent history.

        Args:
            topic: The conversation.
            about: The message in hand. If not every item fits, those that bear on it come first.
            budget: The most characters for the topic's part, in place of `briefing_chars`.
            scopes: Topics that outlive this one. Their items share the budget.

        Returns:
            The briefing, which is empty if there is nothing to say or the store is down.

        Raises:
            UsageError: An argument is not valid.
        """
        if budget is not None and (type(budget) is not int or budget < 1):
            raise UsageError("budget must be a whole number of characters, at least 1")
        about = None if about is None else check_text(about, "about")
        assembly, name = self.driver.assembly, check_topic(topic)
        named = scopes_for(self.config, name, scopes)
        flow = conversation.briefing(
            assembly, self.config, name, about=about, budget=budget, scopes=named
        )
        return await self.driver.run(flow)

    async def review(
        self,
        topic: str | int,
        draft: str,
        *,
        channel: str | None = None,
        external: bool | None = None,
        session: str | None = None,
        revision: bool = False,
        final: bool = False,
        recipient_type: str | None = None,
        evidence: Iterable[object] = (),
        message: str | None = None,
        message_id: str | int | None = None,
        sender: str | int | None = None,
        metadata: dict[str, Any] | None = None,
        scopes: Sequence[str | int] | None = None,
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
            _optional_id(channel, "channel"),
            external,
            _optional_id(session, "session"),
            revision,
            _optional_id(recipient_type, "recipient_type"),
            final,
            answers=_optional_id(message_id, "message_id"),
            message=None if message is None else check_text(message, "message"),
            sender=_optional_id(sender, "sender"),
            evidence=tuple(evidence_of(evidence)),
            metadata=metadata,
            scopes=scopes_for(self.config, topic, scopes),
        )
        with observed("review", checked.topic) as noted:
            review = await self.driver.run(conversation.review(self.config, checked))
            noted |= _review_attributes(review)
        return review

    async def sent(
        self,
        review: Review,
        *,
        asked: str | bool | None = None,
        message_id: str | int | None = None,
    ) -> None:
        """Note that a reviewed draft went out.

        `asked` is the item that it asks the user to confirm: an id, True for the one that the
        review named, False for none, or None to go by the review's reading of the draft.
        """
        if not isinstance(review, Review):
            raise UsageError("sent takes the Review that `review` gave, not the draft")
        sent_id = _optional_id(message_id, "message_id")
        flow = conversation.sent(self.config, review, asked, sent_id, assembly=self.driver.assembly)
        await self.driver.run(flow)

    async def reply(
        self,
        topic: str | int,
        text: str,
        agent: Agent,
        *,
        send: Callable[[str], Awaitable[object]] | None = None,
        sender: str | int | None = None,
        message_id: str | int | None = None,
        author: Author = "user",
        channel: str | None = None,
        directed: bool = True,
        anomaly: float | None = None,
        at: float | None = None,
        max_redrafts: int = 2,
        rewrite: Agent | None = None,
        evidence: Iterable[object] = (),
        metadata: dict[str, Any] | None = None,
        scopes: Sequence[str | int] | None = None,
        sender_name: str | None = None,
    ) -> Turn:
        """Run a whole turn around an agent, redrafts included. A message is answered once.

        Args:
            topic, text, sender, message_id, author, channel, directed, anomaly, at, scopes,
                sender_name: As for `receive`.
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
        """
        incoming = self._incoming(
            topic,
            text,
            sender,
            message_id,
            author,
            channel,
            directed,
            anomaly,
            at,
            scopes,
            sender_name,
        )

        writer = Writer(agent, "agent")
        rewriter = None if rewrite is None else Writer(rewrite, "rewrite")
        results: dict[str, Any] = {}

        async def write(task: Write) -> str:
            with within(task.turn or conversation.TurnContext(incoming.topic), results):
                if rewriter and task.draft is not None:
                    return await rewriter.draft(task.context, task.draft, task.turn)
                return await writer.draft(task.context, text, task.turn)

        async def deliver(task: Deliver) -> None:
            if send:
                await awaited(send(task.text), "send")

        flow = conversation.reply(
            self.driver.assembly,
            self.config,
            incoming,
            max_redrafts,
            evidence=evidence_of(evidence),
            metadata=metadata,
            with_turns=any(each and each.takes_turn for each in (writer, rewriter)),
        )
        with observed("reply", incoming.topic) as noted:
            turn = await self.driver.run(flow, {Write: write, Deliver: deliver})
            noted |= _inbound_attributes(turn.inbound)
            noted |= _review_attributes(turn.review) if turn.review else {}
        return turn

    async def edited(
        self,
        topic: str | int,
        message_id: str | int,
        text: str,
        *,
        sender: str | int | None = None,
        author: Author = "user",
    ) -> None:
        """A message has new text: its evidence goes, and the new text is captured."""
        message = checked_message(message_id, author, text, sender)
        await self.driver.run(
            conversation.edited(self.driver.assembly, self.config, check_topic(topic), message)
        )

    async def deleted(self, topic: str | int, message_id: str | int) -> None:
        """A message is gone, and its evidence goes with it."""
        gone = check_id(message_id, "message_id")
        await self.driver.run(
            conversation.deleted(self.driver.assembly, self.config, check_topic(topic), gone)
        )

    async def forget(self, topic: str | int, ref_id: str | None = None) -> None:
        """Remove an item, or all that any area holds about a topic, for good."""
        if ref_id is not None:
            name, channel = check_topic(topic), scopes_for(self.config, topic, None)
            await self.driver.run(flows.to_holder(name, channel, ref_id, events.Forget(ref_id)))
        else:
            await self.driver.run(
                conversation.forget(self.driver.assembly, self.config, check_topic(topic))
            )

    async def readiness(self) -> Readiness:
        """Whether the store takes a write, and the backlog's size. It waits 2 seconds at most."""
        return await self._readiness.check()

    async def checks(self) -> list[Check]:
        """What `instar-proto doctor` reports. It may call each model door once."""
        return [check for area in self._stages for check in await area.checks()]

    def _incoming(
        self,
        topic: str | int,
        text: str,
        sender: str | int | None,
        message_id: str | int | None,
        author: Author,
        channel: str | None,
        directed: bool,
        anomaly: float | None,
        at: float | None,
        scopes: Sequence[str | int] | None = None,
        sender_name: str | None = None,
    ) -> Incoming:
        if anomaly is not None and not (isinstance(anomaly, int | float) and 0 <= anomaly <= 1):
            raise UsageError("anomaly must be a number from 0 to 1")
        if message_id is None:
            message_id = self.driver.assembly.new_id()
        message = checked_message(message_id, author, text, sender, at, sender_name)
        channel = _optional_id(channel, "channel")
        named = scopes_for(self.config, topic, scopes)
        return Incoming(check_topic(topic), message, channel, directed, anomaly, named)


def _inbound_attributes(inbound: Inbound) -> Attributes:
    return {"deliver": inbound.deliver, "duplicate": inbound.duplicate, "reason": inbound.reason}


def _review_attributes(review: Review) -> Attributes:
    return {"outcome": review.outcome, "checked": review.arc.checked, "fired": review.arc.kind}


def _random_id() -> str:
    return secrets.token_hex(16)


def _optional_id(value: str | int | None, field: str) -> str | None:
    return None if value is None else check_id(value, field)


async def _stop(area: Stages) -> None:
    with anyio.CancelScope(shield=True):
        await area.stop()
