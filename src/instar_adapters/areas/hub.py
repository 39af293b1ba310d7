"""`instar.hub`: surfacing and binding conversations, and the audit log. `receive` runs the gate."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from instar_adapters._area import Area, Check, Wiring, page_of
from instar_adapters._arguments import Id, TopicId
from instar_adapters.areas.chats import ChatsArea
from instar_adapters.areas.notices import NoticesArea
from instar_proto import flow, hub
from instar_proto.errors import TaskFailed
from instar_proto.hub import CreateTopic, ListTopics, views
from instar_proto.hub.events import Conversation
from instar_proto.hub.machine import Hub
from instar_proto.hub.views import AUDIT, AuditRecord, summarise
from instar_proto.internal.runtime import NoticeFilter
from instar_proto.machine import Logged, Notice
from instar_proto.message import check_id, check_text, check_topic, optional_id


class HubArea(Area):
    """Other agents' conversations, which wait in the hub until they are given a topic."""

    _section = "hub"

    _has_own_topics = False

    def __init__(self, wiring: Wiring, notices: NoticesArea, chats: ChatsArea) -> None:
        super().__init__(wiring)
        self._notices = notices
        self._chats = chats

    def use_topics(
        self,
        *,
        names: Callable[[], Awaitable[Mapping[Any, str]]],
        create: Callable[[str], Awaitable[str | int]],
        post: Callable[[str, str], Awaitable[object]] | None = None,
    ) -> None:
        """Reach the topics of a chat that `instar.chats` does not run.

        `names()` gives each topic's name by its id, `create(name)` a new topic's id, and
        `post(topic, text)` says something in one. Without `post`, handle the `hub-` notices.
        """

        async def list_topics(task: ListTopics) -> dict[str, str]:
            return {check_topic(t): check_text(n, "a name") for t, n in (await names()).items()}

        async def create_topic(task: CreateTopic) -> str:
            return check_topic(await create(task.name))

        async def post_notice(notice: Notice) -> None:
            if post and notice.topic:
                await post(notice.topic, notice.text)

        self._has_own_topics = True
        self._driver.handle(ListTopics, list_topics)
        self._driver.handle(CreateTopic, create_topic)
        if post:
            self._notices.subscribe(post_notice, NoticeFilter(kind_prefix="hub-"))

    async def surface(
        self,
        thread_id: Id | int,
        peer: str,
        subject: str = "",
        *,
        topic_name: str | None = None,
        summary: str | None = None,
    ) -> Conversation:
        """Announce another agent's conversation in the hub, once.

        Args:
            thread_id: The conversation's id. Call this for each of its messages.
            peer: The other agent's name.
            subject: What it is about.
            topic_name: The name for its topic, should it be opened.
            summary: Introduces it in that topic.

        Returns:
            The conversation. Its `topic` says where its messages belong, or is None while it waits.

        Raises:
            FeatureOff: If `[hub]` names no topic.
        """
        surfacing = hub.surface(
            self._config.hub,
            check_id(thread_id, "thread_id"),
            check_text(peer, "peer"),
            check_text(subject, "subject"),
            topic_name=topic_name and check_text(topic_name, "topic_name"),
            summary=summary and check_text(summary, "summary"),
        )
        return await self._driver.run(surfacing)

    async def bind(
        self,
        action: str,
        *,
        thread_id: Id | int | None = None,
        topic: TopicId | int | None = None,
        topic_name: str | None = None,
        auto_pick: bool = False,
    ) -> Conversation:
        """Give a waiting conversation a topic.

        Args:
            action: `open` for a topic of its own, or `tie` for one that you name.
            thread_id: The conversation. By default, the only one that waits.
            topic: The id of the topic to tie it to.
            topic_name: The name of a topic to find or create.
            auto_pick: Whether to take the latest, if several wait.

        Returns:
            The conversation, with its `topic`.

        Raises:
            UsageError: If the action is unknown, or a tie has no target.
            NotFound: If there is no `thread_id` and none waits.
            StateError: If several wait, and there is no `thread_id` or `auto_pick`.
            TaskFailed: If the chat cannot list or create topics.
        """
        binding = hub.bind(
            self._config.hub,
            action,
            thread_id=optional_id(thread_id, "thread_id"),
            topic=topic,
            topic_name=topic_name and check_text(topic_name, "topic_name"),
            auto_pick=auto_pick,
        )
        return await self._driver.run(binding)

    async def conversations(self) -> list[Conversation]:
        """List the waiting and the bound conversations, oldest first."""
        self.require_on()
        return await self._driver.run(flow.read(Hub, "", lambda m, _: m.conversations()))

    async def audit(
        self, *, limit: int = 100, after: int | None = None, since: float | None = None
    ) -> list[Logged[AuditRecord]]:
        """The first decisions past the cursor `after` (a `seq`), or else the newest."""
        return await self._driver.run(flow.entries(AUDIT, limit, after=after, since=since))

    async def report(
        self,
        *,
        limit: int = 100,
        after: int | None = None,
        since: float | None = None,
        commands: bool = False,
    ) -> views.AuditPage:
        """A summary of the audit log and a page of it; with `commands`, of those alone."""
        rows = await self.audit(limit=AUDIT.keep_entries, since=since)
        chosen = [row for row in rows if row.entry.intent or not commands]
        summary = summarise(row.entry for row in rows)
        return views.audit_page(summary, page_of(chosen, limit, after))

    def _install(self) -> None:
        if not self._has_own_topics:
            self._driver.handle(ListTopics, self._chat_topics)
            self._driver.handle(CreateTopic, self._create_chat_topic)

    async def _chat_topics(self, task: ListTopics) -> dict[str, str]:
        return {topic.id: topic.name for topic in await self._chats.topics(self._in_chat())}

    async def _create_chat_topic(self, task: CreateTopic) -> str:
        return (await self._chats.create_topic(self._in_chat(), task.name)).id

    def _in_chat(self) -> str:
        topic = str(self._config.hub.topic)
        if not self._chats.owns(topic):
            raise TaskFailed("no_chat")
        return topic

    async def _checks(self) -> list[Check]:
        settings = self._config.hub
        if settings.mode == "off":
            return []
        if not self._config.models.has_judge:
            detail = f"{settings.mode}, but with no model nothing is taken for a command"
            return [Check("hub", "warning", detail, "name a model")]
        if not (self._has_own_topics or self._chats.owns(str(settings.topic))):
            detail = f"topic {settings.topic} is in no configured chat, so none can be opened"
            return [Check("hub", "warning", detail, "configure the chat, or call use_topics")]
        return [Check("hub", "ok", f"{settings.mode} in topic {settings.topic}")]
