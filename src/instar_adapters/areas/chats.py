"""`instar.chats`: Telegram, Slack and a host's own platforms, in and out."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from instar_adapters._area import Area, Check, Wiring
from instar_adapters._turn import Agent
from instar_adapters.areas.notices import NoticesArea
from instar_adapters.chat._markdown import parts_of, plain
from instar_adapters.chat._platform import (
    Button,
    ChatError,
    Intake,
    Platform,
    PressHandler,
    StyledPlatform,
    split,
)
from instar_proto import beacon, flow, inbox
from instar_proto.conversation import Inbound, Turn
from instar_proto.errors import (
    AnswerPending,
    ConfigError,
    FeatureOff,
    StoreError,
    TaskFailed,
    UsageError,
)
from instar_proto.inbox import ChatTopic, Handle, Inbox, Part, Say, TopicNames, Update
from instar_proto.internal.conversation import is_forgotten
from instar_proto.internal.runtime import Backoff, NoticeFilter
from instar_proto.machine import Notice
from instar_proto.message import check_id, check_text, check_topic
from instar_proto.text import one_line

if TYPE_CHECKING:
    from starlette.types import ASGIApp


MessageHandler: TypeAlias = Callable[[Update], Awaitable[object]]

_TURN_SECONDS = 600.0
_STEADY_SECONDS = 60.0
_RESTARTS = Backoff.doubling(1, 60)


class Turns(Protocol):
    """The methods of `Instar` that a chat's messages go to."""

    async def receive(self, *args: Any, **kwargs: Any) -> Inbound: ...
    async def reply(self, *args: Any, **kwargs: Any) -> Turn: ...
    async def edited(self, *args: Any, **kwargs: Any) -> None: ...
    async def deleted(self, *args: Any, **kwargs: Any) -> None: ...


class ChatsArea(Area):
    """The platforms in use, the handlers of what comes from them, and sending to them."""

    def __init__(self, wiring: Wiring, notices: NoticesArea, turns: Turns) -> None:
        super().__init__(wiring)
        self._notices = notices
        self._turns = turns
        self._platforms: dict[str, Platform] = {}
        self._unusable: list[Check] = []
        self._press_handlers: dict[str, PressHandler] = {}
        self._intake = Intake(self._driver, self._press_handlers)
        self._in_hand: set[str] = set()
        self._has_handler = False
        self._has_started = False
        self._listening: set[str] = set()

    def add(self, platform: Platform) -> None:
        """Use a platform of the host's own."""
        if not re.fullmatch(r"[a-z0-9_-]{1,40}", platform.name) or platform.name in self._platforms:
            raise UsageError("a platform needs a name of its own, made of a-z 0-9 _ -")
        if not self._platforms:
            self._driver.handle(Say, self._say)
        self._platforms[platform.name] = platform
        only = NoticeFilter(platform=platform.name, operator=bool(platform.operator_topic))
        self._notices.subscribe(partial(self._announce, platform), only)
        self._listen()

    def answer_with(self, agent: Agent, *, timeout: float | None = _TURN_SECONDS) -> None:
        """Have an agent answer what is addressed to the bot. Other talk is only captured.

        Args:
            agent: As for `Instar.reply`. If it fails, it gets the message again later.
            timeout: The most seconds for a turn.

        Raises:
            UsageError: Messages already have a handler.
        """

        async def answer(update: Update) -> None:
            await (self.reply(update, agent) if update.directed else self.receive(update))

        self.on_message(answer, timeout=timeout)

    def on_message(self, handler: MessageHandler, *, timeout: float | None = _TURN_SECONDS) -> None:
        """Have a handler called with each new message, in order within a topic.

        No gate has seen the message: start with `receive` or `reply`. If the handler raises or
        runs out of time, it gets the message again later.
        """
        if self._has_handler:
            raise UsageError("messages already have a handler")
        self._has_handler = True
        self._driver.handle(Handle, partial(self._handle, handler, timeout))
        self._listen()

    def on_press(self, prefix: str, handler: PressHandler) -> None:
        """Have a handler called for buttons whose data starts so. The presser sees its result."""
        self._press_handlers[prefix] = handler
        self._listen()

    async def receive(self, update: Update, *, scopes: Sequence[str] | None = None) -> Inbound:
        """`Instar.receive` for an update, with its `scopes`. A refusal is sent back, once."""
        inbound = await self._turns.receive(update.topic, update.text, **_origin(update, scopes))
        await self._tell_if_refused(update, inbound)
        return inbound

    async def reply(
        self, update: Update, agent: Agent, *, scopes: Sequence[str] | None = None
    ) -> Turn:
        """`Instar.reply` for an update. The answer is stored, and then sent in the background."""
        answered = flow.read(Inbox, update.topic, lambda box, _: box.has_answered(update.id))
        if await self._driver.run(answered):
            return Turn(None, await self.receive(update, scopes=scopes))
        send = partial(self._answer, update)
        turn = await self._turns.reply(
            update.topic, update.text, agent, send=send, **_origin(update, scopes)
        )
        await self._tell_if_refused(update, turn.inbound)
        return turn

    async def send(
        self, topic: str, text: str, *, buttons: Sequence[Button] = (), markdown: bool = False
    ) -> str:
        """Send text to a chat now, unreviewed.

        Args:
            topic: Such as `telegram:42`.
            text: A long one is split.
            buttons: For its last part. Their presses go to `on_press`.
            markdown: Show it in the platform's own formatting, as an agent's answer is.

        Returns:
            The id of its last part.

        Raises:
            ChatError: The platform refused it, or could not be reached.
            UsageError: The text is blank, or no platform in use has the topic.
        """
        message_id = await self._send(topic, self._parts(topic, text, markdown), buttons)
        if topic in self._in_hand:
            with suppress(StoreError):  # The message has gone out, so this call has not failed.
                await self._driver.run(flow.send(Inbox, topic, inbox.Spoke()))
        return message_id

    def _parts(self, topic: str, text: str, is_markdown: bool) -> list[Part]:
        platform, text = self._platform(topic), check_text(text, "text")
        if not (is_markdown and isinstance(platform, StyledPlatform)):
            return [*split(text, platform.max_length)]
        return parts_of(text, platform.max_length)

    async def _send(self, topic: str, parts: Sequence[Part], buttons: Sequence[Button] = ()) -> str:
        platform = self._platform(topic)
        if not parts:
            raise UsageError("text is blank")
        async with self._driver.locks.hold(f"chat {topic}"):
            for part in parts[:-1]:
                await _send_part(platform, topic, part)
            return await _send_part(platform, topic, parts[-1], buttons)

    async def remove_buttons(self, topic: str, message_id: str) -> None:
        """Take the buttons off a message. It is no error if they have gone already."""
        await self._platform(topic).remove_buttons(topic, check_id(message_id, "message_id"))

    def owns(self, topic: str | int) -> bool:
        """Whether a topic belongs to a platform that is in use."""
        return inbox.platform_of(str(topic)) in self._platforms

    async def topics(self, chat: str) -> list[ChatTopic]:
        """The named topics that we know of in a chat, newest first. Any of its topics names it."""
        name = inbox.chat_of(check_topic(chat))
        return await self._driver.run(flow.read(TopicNames, name, lambda names, _: names.topics()))

    async def create_topic(self, chat: str, name: str) -> ChatTopic:
        """Start a topic in a chat. A name is cut to one line of 128 characters."""
        platform = self._platform(chat)
        name = one_line(check_text(name, "name"), inbox.MAX_NAME_CHARACTERS)
        if not name:
            raise UsageError("name is blank")
        topic = await platform.create_topic(inbox.chat_of(chat), name)
        await self._intake.name(topic, name)
        return ChatTopic(topic, name)

    def webhook(self, platform: str) -> "ASGIApp":
        """An app that takes a platform's requests at any path, to serve or to mount."""
        from instar_adapters.chat._webhook import Webhook

        if platform not in self._platforms:
            raise FeatureOff(f"{platform} is not in use: enable it, or add it, first")
        return Webhook(self._platforms[platform], self._intake)

    def _install(self) -> None:
        if self._config.telegram.enabled:
            from instar_adapters.chat._telegram import Telegram

            self._add_ours(Telegram.name, partial(Telegram, self._config.telegram, self._driver))
        if self._config.slack.enabled:
            from instar_adapters.chat._slack import Slack

            self._add_ours(Slack.name, partial(Slack, self._config.slack, self._driver))

    def _add_ours(self, name: str, make: Callable[[], Platform]) -> None:
        try:
            self.add(make())
        except ConfigError as error:
            if self._driver.is_worker:
                raise
            # A one-off command needs no token: it leaves its notices to the bot's process.
            self._unusable.append(Check(name, "error", str(error)))

    async def _start(self) -> None:
        self._has_started = True
        self._listen()

    async def _checks(self) -> list[Check]:
        checks = list(self._unusable)
        for name, platform in self._platforms.items():
            try:
                checks.append(Check(name, "ok", await platform.check()))
            except ChatError as error:
                checks.append(
                    Check(name, "error", str(error), error.fix or "Check the token and base_url.")
                )
        return checks

    def _listen(self) -> None:
        """Start listening, once there is a handler: to fetch updates takes them from others."""
        driver = self._driver
        if self._has_started and driver.is_worker and (self._has_handler or self._press_handlers):
            for name, platform in self._platforms.items():
                if name not in self._listening:
                    self._listening.add(name)
                    service = partial(self._keep_listening, platform)
                    driver.spawn(driver.run_as_owner, f"chat {name}", service)

    async def _keep_listening(self, platform: Platform) -> None:
        clock, failures = self._driver.clock, 0
        while True:
            started = clock.now()
            try:
                return await platform.listen(self._intake)
            except Exception as error:
                self._driver.report(f"listening to {platform.name}", error)
            failures = 1 if clock.now() - started > _STEADY_SECONDS else failures + 1
            await clock.sleep(_RESTARTS.after(failures))

    async def _handle(self, handler: MessageHandler, timeout: float | None, task: Handle) -> None:
        update = task.update
        if update.is_wake_up and not await self._driver.run(
            beacon.flows.is_still_due(update.topic)
        ):
            return
        with self._driver.clock.move_on_after(timeout):
            if update.kind == "message":
                self._in_hand.add(update.topic)
                try:
                    await handler(update)
                except AnswerPending:
                    raise TaskFailed("declined") from None  # It stays, at the cost of no attempt.
                finally:
                    self._in_hand.discard(update.topic)
            elif update.kind == "edit":
                await self._turns.edited(
                    update.topic,
                    update.message_id,
                    update.text,
                    sender=update.sender,
                    replies_to=update.replies_to,
                )
            else:
                await self._turns.deleted(update.topic, update.message_id)
            return
        raise TaskFailed("timeout")

    async def _tell_if_refused(self, update: Update, inbound: Inbound) -> None:
        # Also for a duplicate: the first attempt may have ended before it stored the refusal.
        if not inbound.deliver and inbound.reply:
            await self._answer(update, inbound.reply)

    async def _answer(self, update: Update, text: str) -> None:
        parts = self._parts(update.topic, text, is_markdown=True)
        if await self._driver.run(is_forgotten(update.topic, update.message_id)):
            await self._send_or_drop(update.topic, parts)  # To store it would undo the forgetting.
            return
        answered = inbox.Answered(update.id, tuple(parts), update.sender)
        await self._driver.run(flow.send(Inbox, update.topic, answered))

    async def _say(self, task: Say) -> None:
        await self._send_or_drop(task.topic, [task.text])

    async def _announce(self, platform: Platform, notice: Notice) -> None:
        if topic := notice.topic or platform.operator_topic:
            await self._carry(topic, notice)

    async def _send_or_drop(self, topic: str, parts: Sequence[Part]) -> str | None:
        """Send a message, or give the reason why it can never be sent.

        To retry such a message would only hold up the topic.
        """
        try:
            await self._send(topic, parts)
        except (ChatError, UsageError) as error:
            is_hopeless = error.permanent if isinstance(error, ChatError) else self.owns(topic)
            if not is_hopeless:
                raise
            self._driver.report(f"sending to {topic}", error)
            return str(error)
        return None

    async def _carry(self, topic: str, notice: Notice) -> None:
        if update := inbox.wake_up(topic, notice):
            await self._intake.put(update)
            return
        parts = self._parts(topic, notice.text, is_markdown=notice.kind == "draft-released")
        if (refusal := await self._send_or_drop(topic, parts)) and notice.topic:
            await self._driver.run(flow.send(Inbox, topic, inbox.Unreachable(refusal)))

    def _platform(self, topic: str) -> Platform:
        name = inbox.platform_of(check_topic(topic))
        if name not in self._platforms:
            in_use = ", ".join(self._platforms) or "none"
            raise FeatureOff(f"no chat platform has the topic {topic!r}; in use: {in_use}")
        return self._platforms[name]


async def _send_part(
    platform: Platform, topic: str, part: Part, buttons: Sequence[Button] = ()
) -> str:
    if not isinstance(part, str) and isinstance(platform, StyledPlatform):
        try:
            return await platform.send(topic, "".join(run.text for run in part), buttons, part)
        except ChatError as error:
            if not error.permanent:
                raise
    # It may be the formatting that was refused. With its links spelt out, the text is longer.
    *first, last = split(part if isinstance(part, str) else plain(part), platform.max_length)
    for text in first:
        await platform.send(topic, text)
    return await platform.send(topic, last, buttons)


def _origin(update: Update, scopes: Sequence[str] | None) -> dict[str, Any]:
    return {
        "scopes": scopes,
        "author": update.author,
        "sender": update.sender,
        "sender_name": update.sender_name,
        "message_id": update.message_id,
        "channel": update.platform,
        "directed": update.directed,
        "at": update.at,
        "replies_to": update.replies_to,
    }
