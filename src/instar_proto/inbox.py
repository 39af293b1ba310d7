"""What a chat platform delivers, the stored inbox in which it waits, and its topics' names.

An update is stored before the platform is told that it arrived, so a crash loses none, and its id
is remembered after it has left, so a redelivery adds none. A topic has one `Handle` task at a
time, which keeps its order across retries, restarts and processes.

An answer is stored too, and sent a part at a time by `Say` tasks. A failed send therefore repeats
neither the agent's turn, whose tools may have acted, nor the parts that have gone out.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.errors import TooLarge, UsageError
from instar_proto.flow import Flow
from instar_proto.history import ForgetEchoes, ForgetMessage
from instar_proto.history._echoes import DELETED, Echoes
from instar_proto.machine import (
    Cancel,
    ConfiguredMachine,
    Done,
    Effect,
    Event,
    Failed,
    Machine,
    Notice,
    Reply,
    Setup,
    Task,
    Tick,
)
from instar_proto.message import FORWARDED, Author, Message, check_id, check_topic, checked_message
from instar_proto.people import ForgetPerson, Person, TopicMachine
from instar_proto.records import Records
from instar_proto.runtime import AreaSpec
from instar_proto.text import digest, one_line, well_formed
from instar_proto.times import DAY

MAX_UPDATE_CHARACTERS = 100_000
__all__ = ["ChatTopic", "Update"]
MAX_WAITING = 1000
MAX_NAMES = 1000
MAX_NAME_CHARACTERS = 128
KEEP_SECONDS = 7 * DAY
_REST_SECONDS = 2.0
"""How long the rest of a message that was cut is waited for."""
_FULL = "Too many messages are waiting here, so I am skipping new ones. Please send them later."
_DELAYED = "I cannot answer just now. I have your message, and will try again."
_GAVE_UP = "Sorry, I could not handle your message. Please send it again."


class Update(Struct, frozen=True, kw_only=True):
    """What a person did on a chat platform.

    `topic` is `platform:chat` or `platform:chat:thread`. `id` is the same for each delivery of
    the update, and differs from those of the topic's other updates.
    """

    id: str
    topic: str
    message_id: str
    text: str = ""
    sender: str | None = None
    kind: Literal["message", "edit", "deletion"] = "message"
    directed: bool = True
    at: float | None = None
    author: Author = "user"
    """`system` for a wake-up, which has no sender, and for a forwarded message."""
    sender_name: str | None = None
    is_follow_up: bool = False
    """A reply in a thread that addresses nobody. It is directed if the bot was talking to them."""
    replies_to: Message | None = None
    """The earlier message that its sender picked to answer."""
    is_mention: bool = False
    """Whether it names the bot. An edit that newly does so is answered."""
    joiner: str | None = None
    """Set if the platform may have cut the message here: what goes between it and the rest."""

    @property
    def is_awaited(self) -> bool:
        return self.directed and self.kind == "message" and not self.is_wake_up

    @property
    def is_wake_up(self) -> bool:
        return self.author == "system" and self.sender is None

    @property
    def platform(self) -> str:
        return platform_of(self.topic)


class StyledText(Struct, frozen=True, omit_defaults=True):
    """A stretch of an answer in one format: any of bold, italic, strike, code, pre and quote."""

    text: str
    styles: tuple[str, ...] = ()
    url: str | None = None


Part = str | tuple[StyledText, ...]
"""One message of an answer: plain, or with styles."""


class ChatTopic(Struct, frozen=True):
    """A named thread of a chat, such as a forum topic."""

    id: str
    name: str

    @property
    def number(self) -> int | None:
        """The platform's own id for the thread, where that is an integer."""
        thread = self.id.rpartition(":")[2]
        return int(thread) if thread.isdecimal() else None


def platform_of(topic: str) -> str:
    """The platform that a topic's id starts with, or ""."""
    platform, colon, _ = topic.partition(":")
    return platform if colon else ""


def chat_of(topic: str) -> str:
    """The topic without its thread."""
    return ":".join(topic.split(":")[:2])


def wake_up(topic: str, notice: Notice) -> Update | None:
    """The turn that a notice becomes, if it is for the agent and not for the chat."""
    if notice.kind != "promise-due":
        return None
    name = f"wake-{notice.id}"
    return Update(id=name, topic=topic, message_id=name, text=notice.text, author="system")


def with_attachments(text: str, things: Iterable[str]) -> str:
    """A message's text, after a line for each thing that came with it."""
    named = (one_line(thing, 300).replace("[", "(").replace("]", ")") for thing in things)
    return "\n".join(filter(None, [*(f"[Attached: {thing}]" for thing in named), text]))


def forwarded(update: Update, origin: str | None) -> Update:
    """Mark an update as words that its sender passed on, which carry none of their authority."""
    source = f" from {one_line(origin, 64)}" if origin else ""
    return replace(
        update,
        text=update.text and f"[Forwarded{source}]\n{update.text}",
        sender=f"{FORWARDED}{update.sender}",
        author="system",
    )


def checked_update(update: Update) -> Update:
    """Validate an update, or raise an error that names what is wrong."""
    if update.kind not in ("message", "edit", "deletion"):
        raise UsageError("an update's kind must be message, edit or deletion")
    message = checked_message(
        update.message_id,
        update.author,
        update.text,
        update.sender,
        update.at,
        None,
        update.replies_to,
    )
    if len(message.text) > MAX_UPDATE_CHARACTERS:
        raise TooLarge(f"an update's text is over {MAX_UPDATE_CHARACTERS:,} characters")
    return replace(
        update,
        id=check_id(update.id, "an update's id"),
        message_id=message.id,
        text=message.text,
        sender=message.sender,
        replies_to=message.replies_to,
    )


class Arrived(Event[Literal["stored", "duplicate", "full"]], frozen=True):
    """Store an update that a platform has delivered."""

    update: Update


class Answered(Event, frozen=True):
    """Send these parts in answer to an update, unless it has had its answer."""

    update_id: str
    parts: tuple[Part, ...]
    sender: str | None = None


class Spoke(Event, frozen=True):
    """The host has sent a message of its own while it handles an update."""


class Delayed(Event, frozen=True):
    """The current update will be tried again. Whoever waits for its answer is told so, once."""


class Unreachable(Event, frozen=True):
    """The platform refused a notice for good. The operator hears of that once a day."""

    reason: str


class Named(Event, frozen=True):
    """Note a topic's name. If it is not `current` it may be out of date, and replaces no other."""

    topic: str
    name: str
    current: bool = True


class ForgetUpdates(Event, frozen=True):
    """Drop a topic's waiting messages, or its name."""

    topic: str


class Handle(Task, frozen=True):
    """Give an update to the host."""

    update: Update

    durable = True

    def topic_id(self) -> str:
        return self.update.topic

    def person_id(self) -> str | None:
        return self.update.sender


class Say(Task, frozen=True):
    """Send one message."""

    topic: str
    text: Part
    to: str | None = None
    """Whom it answers."""

    durable = True

    def person_id(self) -> str | None:
        return self.to

    def time_limit(self) -> float:
        return 600

    def topic_id(self) -> str:
        return self.topic


class _Running(Struct, frozen=True):
    """A `Handle` or `Say` task that is under way or parked."""

    task_id: str = ""
    since: float = 0
    directed_update: str | None = None
    """The id of the update, if its sender waits for an answer."""
    sender: str | None = None
    """The digest of the update's sender."""
    has_said_delayed: bool = False
    messages: tuple[str, ...] = ()
    """The ids of the messages whose words the task holds."""


class _Head(Struct):
    """The head of `Inbox`."""

    arrivals: int = 0
    handling: _Running | None = None
    saying: _Running | None = None
    unsaid: list[Part] = field(default_factory=list)
    has_said_full: bool = False
    sweep_at: float | None = None
    unreachable_at: float | None = None
    talking_to: str | None = None
    """A digest of the person whom the bot last answered."""
    unsaid_to: str | None = None
    rest_until: float | None = None


class _Seen(Struct, frozen=True):
    """What is remembered of an update, to know a redelivery or an edit."""

    at: float = 0
    is_answered: bool = False
    digest: str = ""
    """The digest of a message's text, to know an edit that changes nothing."""
    directed: bool = True
    role: Literal["whole", "part", "readdressed"] = "whole"


class _Waiting(Struct, frozen=True):
    """An update in the queue, and when it arrived."""

    update: Update
    at: float = 0

    def is_open(self, now: float) -> bool:
        """Whether more of the message may yet come."""
        return self.update.joiner is not None and self.at <= now < self.at + _REST_SECONDS


class Inbox(ConfiguredMachine, TopicMachine):
    """One chat topic's queue of updates, and of the answers to send. It is named by its topic."""

    kind = "inbox"
    forgets_itself = True
    looked_up = ("seen",)

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._head = self.records.head(_Head)
        self._waiting = self.records.table("waiting", _Waiting)
        self._parked = self.records.table("parked", _Running)
        self._seen = self.records.lookup("seen", _Seen)

    @property
    def deadline(self) -> float | None:
        return self._head.rest_until or self._head.sweep_at

    def has_answered(self, update_id: str) -> bool:
        return update_id in self._seen and self._seen[update_id].is_answered

    def messages_of(self, sender: str | None) -> dict[str, str]:
        return {update.message_id: "" for update in self._updates_of(sender).values()}

    def exported(self, person: Person, now: float) -> dict[str, Any]:
        unsaid = self._head.unsaid if self._head.unsaid_to == person.id else []
        return {"inbox": list(self._updates_of(person.id).values()), "unsent": list(unsaid)}

    def _updates_of(self, sender: str | None) -> dict[str, Update]:
        rows = self._waiting.items()
        return {name: row.update for name, row in rows if sender in (None, row.update.sender)}

    def looks_up(self, event: Event[Any]) -> Collection[str]:
        match event:
            case Arrived(Update(id=update_id)) | Answered(update_id):
                return (f"seen/{update_id}",)
        return ()

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        head = self._head
        effects: list[Effect] = []
        match event:
            case Arrived(update):
                effects.append(Reply(self._store(checked_update(update), now)))
            case Answered(update_id, parts, sender):
                self._answer(update_id, parts, now)
                head.unsaid_to = sender
                self._note_talk()
            case Spoke():
                self._note_talk()
            case Done(task_id) | Failed(task_id):
                effects += self._end(task_id, isinstance(event, Failed), now)
            case Delayed():
                if (held := head.handling) and held.directed_update and not held.has_said_delayed:
                    head.handling = replace(held, has_said_delayed=True)
                    head.unsaid.append(_DELAYED)
            case Unreachable(reason):
                if head.unreachable_at is None or abs(now - head.unreachable_at) >= DAY:
                    head.unreachable_at = now
                    text = f"A notice for {self.name} could not be sent, and was dropped: {reason}"
                    data = {"topic": self.name}
                    effects.append(Notice("chat-unreachable", text, None, data, self.name))
            case ForgetEchoes(echoes):
                # A waiting message's own words are new, and have yet to be answered.
                self._requote(event.quoted_without)
                effects += self._drop_parked(event.quotes)
                head.unsaid = [_part_without(part, echoes) for part in head.unsaid]
            case ForgetMessage(gone, said):
                self._requote(lambda q: DELETED if gone == q.id or said == digest(q.text) else q)
                effects += self._drop_parked([gone])
                for name, update in self._updates_of(None).items():
                    if update.message_id == gone and update.kind != "deletion":
                        del self._waiting[name]
            case ForgetUpdates():
                # The purge that follows removes the stored tasks. To cancel them here would stop
                # a handler that is itself doing the forgetting.
                self._waiting.clear()
                self._parked.clear()
                head.handling, head.saying, head.unsaid = None, None, []
                head.talking_to = None
                self._drop_digests(self._seen)
            case ForgetPerson(person):
                self._forget_person(person)
            case Tick():
                if head.sweep_at is not None and now >= head.sweep_at:
                    effects += self._sweep(now)
            case _:
                return self.other(event)
        effects += self._start_next(now)
        if not head.unsaid:
            head.unsaid_to = None
        if head.sweep_at is None and (self._seen.rows or head.handling or head.saying):
            head.sweep_at = now + DAY
        return effects

    def _forget_person(self, person: Person) -> None:
        head = self._head
        self._drop_digests([*person.messages.get(self.name, ()), *self.messages_of(person.id)])
        for name in self._updates_of(person.id):
            del self._waiting[name]
        self._requote(lambda quoted: DELETED if person.wrote(self.name, quoted) else quoted)
        if head.unsaid_to == person.id:
            head.unsaid = []
        # As for a topic, their stored tasks are left to the purge.
        if head.handling and head.handling.task_id in person.tasks:
            head.handling = None
        if head.saying and head.saying.task_id in person.tasks:
            head.saying = None
        self.people.remove(person.id)

    def _drop_parked(self, message_ids: Collection[str]) -> list[Effect]:
        rows = self._parked.items()
        names = [name for name, row in rows if any(each in message_ids for each in row.messages)]
        return [Cancel(self._parked.pop(name).task_id) for name in names]

    def _requote(self, change: Callable[[Message], Message | None]) -> None:
        for name, row in list(self._waiting.items()):
            if quoted := row.update.replies_to:
                update = replace(row.update, replies_to=change(quoted))
                self._waiting[name] = replace(row, update=update)

    def _drop_digests(self, message_ids: Iterable[str]) -> None:
        for name in [name for name in message_ids if name in self._seen]:
            self._seen[name] = replace(self._seen[name], digest="")

    def _store(self, update: Update, now: float) -> str:
        head = self._head
        if update.id in self._seen:
            return "duplicate"
        if len(self._waiting) >= MAX_WAITING:
            # To leave it with the platform would let one flooded topic hold up all the others.
            if update.directed and not update.is_wake_up and not head.has_said_full:
                head.has_said_full = True
                head.unsaid.append(_FULL)
            return "full"
        if not self._waiting:
            head.has_said_full = False
        if update.author == "user":
            self.people.add(update.sender)
        self._seen[update.id] = _Seen(now)
        if update.kind != "message":
            for change in self._changes(replace(update, joiner=None), now):
                self._queue(change, now)
            return "stored"
        is_to_us = update.is_follow_up and digest(update.sender or "") == head.talking_to
        self._note(update.id, now, digest=digest(update.text), directed=update.directed or is_to_us)
        if not self._join(update, now):
            self._queue(update, now)
        return "stored"

    def _queue(self, update: Update, now: float) -> None:
        self._head.arrivals += 1
        self._waiting[str(self._head.arrivals)] = _Waiting(update, now)

    def _note(self, name: str, now: float, **known: Any) -> None:
        self._seen[name] = replace(self._seen.get(name) or _Seen(now), **known)

    def _join(self, rest: Update, now: float) -> bool:
        """Add a message to its sender's last, if that still waits and was cut."""
        name = max(self._updates_of(rest.sender), key=int, default=None) if rest.sender else None
        if name is None or (first := self._waiting[name].update).joiner is None:
            return False
        text = f"{first.text}{first.joiner}{rest.text}"
        # By the platform's dates, as after a downtime everything arrives at once.
        is_later = abs((rest.at or now) - (first.at or now)) > _REST_SECONDS
        if is_later or len(text) > MAX_UPDATE_CHARACTERS:
            return False
        directed = first.directed or rest.directed
        whole = replace(first, text=text, directed=directed, joiner=rest.joiner, at=rest.at)
        whole = replace(whole, replies_to=first.replies_to or rest.replies_to)
        self._waiting[name] = _Waiting(whole, now)
        for part in (first, rest):
            self._note(part.id, now, role="part", directed=directed)
        return True

    def _changes(self, update: Update, now: float) -> list[Update]:
        """What an edit or a deletion amounts to."""
        name = update.message_id
        seen, readdressed = self._seen.get(name), replace(update, message_id=f"{name}-addressed")
        if update.kind == "deletion":
            return [update, readdressed] if not seen or seen.role == "readdressed" else [update]
        # A bot that hears only its mentions never had the message. An old one it has forgotten.
        was_ours = seen.directed or seen.is_answered if seen else now - (update.at or 0) > DAY
        is_call = update.is_mention and not was_ours
        if not (seen or is_call):
            return [update]
        if seen and seen.digest == digest(update.text) and not is_call:
            return []
        self._note(name, now, digest=digest(update.text), directed=was_ours or is_call)
        if seen and seen.role == "part":
            # To put it in the place of the whole message would lose the other parts.
            anew = f"{name}-{digest(update.id)}"
            return [replace(update, kind="message", message_id=anew, directed=is_call, at=now)]
        if not is_call:
            return [readdressed if seen and seen.role == "readdressed" else update]
        # Under a new id, since the gates judged the old one as talk that asks for nothing.
        self._note(name, now, role="readdressed")
        return [replace(update, kind="deletion", text=""), replace(readdressed, kind="message")]

    def _answer(self, update_id: str, parts: tuple[Part, ...], now: float) -> None:
        seen = self._seen.get(update_id, _Seen(now))
        if not seen.is_answered:
            self._seen[update_id] = replace(seen, is_answered=True)
            self._head.unsaid += parts

    def _note_talk(self) -> None:
        if (handling := self._head.handling) and handling.sender:
            self._head.talking_to = handling.sender

    def _end(self, task_id: str, is_parked: bool, now: float) -> list[Effect]:
        head = self._head
        if head.saying and head.saying.task_id == task_id:
            head.saying = None
        elif head.handling and head.handling.task_id == task_id:
            if is_parked and head.handling.directed_update:
                self._answer(head.handling.directed_update, (_GAVE_UP,), now)
            ended, head.handling = head.handling, None
            if is_parked:
                self._parked[task_id] = _Running(task_id, ended.since, messages=ended.messages)
                if len(self._parked) > MAX_WAITING:
                    del self._parked[min(self._parked, key=lambda name: self._parked[name].since)]
                text = f"A message in {self.name} failed at every attempt, and has been parked."
                return [Notice("chat-parked", text, about=self.name)]
        return []

    def _start_next(self, now: float) -> list[Effect]:
        head = self._head
        head.rest_until = None
        if head.saying:
            return []
        if head.unsaid:
            head.saying = _Running(self._new_id(), now)
            return [Say(self.name, head.unsaid.pop(0), head.unsaid_to, id=head.saying.task_id)]
        if head.handling or not self._waiting:
            return []
        waiting = self._waiting[name := min(self._waiting, key=int)]
        if waiting.is_open(now):
            head.rest_until = waiting.at + _REST_SECONDS
            return []
        del self._waiting[name]
        update = waiting.update
        sender = update.sender and digest(update.sender)
        if update.is_follow_up and sender and sender == head.talking_to:
            update = replace(update, directed=True)
        awaited = update.id if update.is_awaited else None
        ids = (update.message_id, *([update.replies_to.id] if update.replies_to else []))
        head.handling = _Running(self._new_id(), waiting.at, awaited, sender, messages=ids)
        return [Handle(update, id=head.handling.task_id)]

    def _sweep(self, now: float) -> list[Effect]:
        """Apply the retention, also to what no process has had a handler for."""
        head, oldest = self._head, now - KEEP_SECONDS
        head.sweep_at, waiting = None, len(self._waiting)
        for table in (self._seen, self._waiting):
            for name in [name for name in table if table[name].at <= oldest]:
                del table[name]
        stale: list[Effect] = []
        if head.handling and head.handling.since <= oldest:
            stale.append(Cancel(head.handling.task_id))
            head.handling = None
        if head.saying and head.saying.since <= oldest:
            stale.append(Cancel(head.saying.task_id))
            head.saying, head.unsaid = None, []
        if stale or len(self._waiting) < waiting:
            text = f"Messages in {self.name} waited a week to be handled or sent, and were dropped."
            stale.append(Notice("chat-expired", text, about=self.name))
        return stale


def _part_without(part: Part, echoes: Echoes) -> Part:
    text = part if isinstance(part, str) else "".join(run.text for run in part)
    return part if (left := echoes.without(text)) == text else left


class _Name(Struct, frozen=True):
    """A topic's name, and when it was seen."""

    name: str = ""
    at: float = 0


class TopicNames(Machine):
    """The names of one chat's topics. A bot cannot ask for them, so it notes those that it sees."""

    kind = "chat"

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        super().__init__(name, records)
        self._names = self.records.table("names", _Name)

    def topics(self) -> list[ChatTopic]:
        """The chat's topics, the most recently named first."""
        rows = sorted(self._names.items(), key=lambda row: (row[1].at, row[0]), reverse=True)
        return [ChatTopic(topic, row.name) for topic, row in rows]

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Named(topic, name, current):
                if current or topic not in self._names:
                    name = one_line(well_formed(name), MAX_NAME_CHARACTERS)
                    self._names[check_topic(topic)] = _Name(name, now)
                if len(self._names) > MAX_NAMES:
                    del self._names[self.topics()[-1].id]
            case ForgetUpdates(topic):
                self._names.pop(topic, None)
            case ForgetEchoes(echoes, topic):
                if topic in self._names and echoes.is_anywhere_in(self._names[topic].name):
                    del self._names[topic]
            case Tick():
                pass
            case _:
                return self.other(event)
        return []


def _forget(topic: str) -> Flow[None]:
    if platform_of(topic):
        yield from flow.send(Inbox, topic, ForgetUpdates(topic))
        chat = chat_of(topic)
        yield from flow.send(TopicNames, chat, ForgetUpdates(topic))
        if not (yield from flow.read(TopicNames, chat, lambda names, _: names.topics())):
            yield from flow.erase(TopicNames, chat)  # A direct chat is named by its user's id.


SPEC = AreaSpec[None](
    name="chats",
    machines=(Inbox, TopicNames),
    host_tasks=(Handle, Say),
    on_forget=lambda _, topic: _forget(topic),
)
