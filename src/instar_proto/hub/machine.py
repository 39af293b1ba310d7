"""The machine for the hub: the conversations that wait in it, and its last few notices.

A bind takes two steps, because a topic may have to be made between them. The first claims a
conversation under the request's id, so a request that runs again finds the same one, and two
requests never take one conversation.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.errors import NotFound, StateError, UsageError
from instar_proto.history._rows import Entry
from instar_proto.hub._gate import MAX_NAME_CHARACTERS
from instar_proto.hub.events import (
    Bound,
    ClaimConversation,
    Conversation,
    ForgetHub,
    ReleaseConversation,
    Surface,
)
from instar_proto.hub.settings import HubSettings
from instar_proto.hub.views import scrubbed
from instar_proto.machine import ConfiguredMachine, Effect, Event, Notice, Reply, Setup, Tick
from instar_proto.questions.hub import HubTurn
from instar_proto.records import Records
from instar_proto.text import REDACTED, one_line
from instar_proto.times import DAY

_MAX_CONVERSATIONS = 5000
_MAX_SUMMARY_CHARACTERS = 1000
_WAITING_SECONDS = 30 * DAY
_BOUND_SECONDS = 365 * DAY
_TURN_SECONDS = DAY
_CLAIM_SECONDS = 120.0
_UNKNOWN_PEER = "another agent"


class _Row(Struct, omit_defaults=True):
    conversation: Conversation
    seq: int = 0
    request_id: str | None = None
    claimed_until: float = 0

    @property
    def is_known(self) -> bool:
        """False for an id that has been claimed, but neither surfaced nor bound."""
        return bool(self.conversation.peer or self.conversation.topic)

    def is_waiting(self, now: float) -> bool:
        return self.is_known and self.conversation.topic is None and now >= self.claimed_until

    @property
    def expires_at(self) -> float:
        is_bound = self.conversation.topic is not None
        return self.conversation.surfaced_at + (_BOUND_SECONDS if is_bound else _WAITING_SECONDS)


class _Turn(Struct, frozen=True):
    """A notice of ours in the hub, which the record does not have."""

    seq: int
    at: float
    turn: HubTurn
    after: int = 0
    """The `seq` of the last message before it."""


class _Head(Struct, omit_defaults=True):
    seq: int = 0
    topic: str | None = None
    """The hub's own, for a process that has no hub and is asked to forget it."""


class Hub(ConfiguredMachine):
    """The one machine that keeps other agents' conversations and their topics. Its name is ""."""

    kind = "hub"

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._settings: HubSettings = setup.settings
        self._topic = str(self._settings.topic)
        self._head = self.records.head(_Head)
        self._rows = self.records.table("conversation", _Row)
        self._turns = self.records.table("turn", _Turn)

    @property
    def deadline(self) -> float | None:
        times = [turn.at + _TURN_SECONDS for turn in self._turns.rows.values()]
        return min(times + [row.expires_at for row in self._rows.rows.values()], default=None)

    def conversations(self) -> list[Conversation]:
        """Oldest first."""
        return [row.conversation for row in sorted(self._rows.values(), key=_age) if row.is_known]

    def waiting(self, now: float) -> list[Conversation]:
        """The conversations that a command can take, oldest first."""
        rows = (row for row in self._rows.rows.values() if row.is_waiting(now))
        return [row.conversation for row in sorted(rows, key=_age)]

    def context(self, said: Sequence[Entry], now: float) -> list[HubTurn]:
        """The last turns: these messages of the hub's record, and our own notices among them."""
        turns = [((row.after, row.seq), row.turn) for row in self._turns.values()]
        for entry in said:
            if now < entry.kept_at + _TURN_SECONDS:
                turns.append(((entry.seq, 0), self._turn(entry.author == "user", entry.text)))
        turns.sort(key=lambda placed: placed[0])
        return [turn for _, turn in turns[max(0, len(turns) - self._settings.max_turns) :]]

    def is_in(self, topic: str) -> bool:
        """Whether the hub is known to be this topic."""
        return topic in (self._topic, self._head.topic)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Surface():
                return self._surface(event, now)
            case ClaimConversation():
                return [Reply(self._claim(event, now))]
            case ReleaseConversation(thread_id):
                if row := self._rows.get(thread_id):
                    self._rows[thread_id] = replace(row, request_id=None, claimed_until=0)
            case Bound():
                return self._bound(event, now)
            case ForgetHub(topic):
                is_the_hub = self.is_in(topic)
                # Turns are only context, so they go whenever it is not known whose they are.
                if is_the_hub or (self._settings.topic is None and self._head.topic is None):
                    self._turns.clear()
                for thread_id, row in list(self._rows.items()):
                    if is_the_hub or topic == row.conversation.topic:
                        del self._rows[thread_id]
                        self._turns.pop(f"surfaced {thread_id}", None)
                        self._turns.pop(f"bound {thread_id}", None)
            case Tick():
                for thread_id in [i for i, row in self._rows.items() if now >= row.expires_at]:
                    del self._rows[thread_id]
                for name in [n for n, t in self._turns.items() if now >= t.at + _TURN_SECONDS]:
                    del self._turns[name]
            case _:
                return self.other(event)
        return []

    def _turn(self, from_user: bool, text: str) -> HubTurn:
        limit = self._settings.max_turn_chars
        return HubTurn(from_user, scrubbed(text[: 2 * limit + 1000])[:limit])

    def _note(self, name: str, text: str, after: int, now: float) -> None:
        self._head.seq += 1
        self._head.topic = self._topic
        if self._settings.mode != "off":
            self._turns[name] = _Turn(self._head.seq, now, self._turn(False, text), after)
        while len(self._turns) > self._settings.max_turns:
            del self._turns[min(self._turns, key=lambda name: self._turns[name].seq)]

    def _surface(self, event: Surface, now: float) -> list[Effect]:
        if (known := self._rows.get(event.thread_id)) and known.is_known:
            row = replace(known, conversation=replace(known.conversation, surfaced_at=now))
            if row.conversation.topic is None:
                return [Reply(known.conversation)]
            self._rows[event.thread_id] = row  # A binding lasts while its thread is in use.
            return [Reply(row.conversation)]
        peer = _tidy(event.peer, MAX_NAME_CHARACTERS)
        if peer is None:
            raise UsageError("peer must not be blank")
        conversation = Conversation(
            event.thread_id,
            peer,
            _tidy(event.subject, MAX_NAME_CHARACTERS) or "",
            now,
            topic_name=_tidy(event.topic_name, 100),
            summary=_tidy(event.summary, _MAX_SUMMARY_CHARACTERS),
        )
        self._add(conversation)
        text = f"New conversation from {_titled(conversation)}"
        self._note(f"surfaced {event.thread_id}", text, event.after, now)
        if self._settings.enforces:
            text += '\nSay "open this" to give it a topic, or "tie this to" and a topic\'s name.'
        notice = Notice("hub-surfaced", text, self._topic, {"threadId": event.thread_id})
        return [notice, Reply(conversation)]

    def _add(self, conversation: Conversation) -> _Row:
        if len(self._rows) >= _MAX_CONVERSATIONS:
            del self._rows[min(self._rows.values(), key=_age).conversation.thread_id]
        self._head.seq += 1
        row = self._rows[conversation.thread_id] = _Row(conversation, self._head.seq)
        return row

    def _claim(self, event: ClaimConversation, now: float) -> tuple[Conversation, bool]:
        row = next((r for r in self._rows.values() if r.request_id == event.request_id), None)
        if row and not row.claimed_until:
            return row.conversation, True
        row = row or self._pick(event, now)
        row.request_id, row.claimed_until = event.request_id, now + _CLAIM_SECONDS
        self._rows[row.conversation.thread_id] = row
        return row.conversation, False

    def _pick(self, event: ClaimConversation, now: float) -> _Row:
        if event.thread_id is not None:
            named = self._rows.get(event.thread_id)
            if event.asked_at is not None and not (named and named.is_waiting(now)):
                raise NotFound("that conversation is no longer waiting")
            if event.thread_id not in self._rows:
                return self._add(Conversation(event.thread_id, surfaced_at=now))
            if now < self._rows[event.thread_id].claimed_until:
                raise StateError("that conversation is being bound right now")
            return self._rows[event.thread_id]
        waiting = [
            row
            for row in self._rows.values()
            if row.is_waiting(now)
            and (event.asked_at is None or row.conversation.surfaced_at <= event.asked_at)
        ]
        if not waiting:
            raise NotFound("no conversation is waiting in the hub")
        if len(waiting) > 1 and not event.auto_pick:
            raise StateError(f"{len(waiting)} conversations are waiting; name one by its thread id")
        return max(waiting, key=_age)

    def _bound(self, event: Bound, now: float) -> list[Effect]:
        row = self._rows.get(event.thread_id)
        if row is None:
            raise NotFound("the conversation was forgotten meanwhile")
        before = row.conversation
        after = replace(before, topic=event.topic, topic_name=event.topic_name)
        self._rows[event.thread_id] = replace(row, conversation=after, claimed_until=0)
        if before.topic == after.topic:
            return [Reply(after)]
        where = f'"{after.topic_name}"' if after.topic_name else f"topic {after.topic}"
        first = "\n".join(filter(None, [f"Conversation with {_titled(after)}", after.summary]))
        done = f"The conversation with {after.peer or _UNKNOWN_PEER} continues in {where}."
        self._note(f"bound {event.thread_id}", done, event.after, now)
        data = {"threadId": after.thread_id, "topicId": after.topic}
        return [
            Notice("hub-introduced", first, after.topic, data),
            Notice("hub-bound", done, self._topic, data),
            Reply(after),
        ]


def name_for(conversation: Conversation) -> str:
    """The name of a topic of its own."""
    if conversation.topic_name and conversation.topic is None:
        return conversation.topic_name
    name = " ".join(conversation.subject.split()[:6])[:40].rstrip()
    if len(name) < 4 or REDACTED in conversation.subject:
        return f"{conversation.peer[:31] or _UNKNOWN_PEER} {conversation.thread_id[:8]}"
    return name


def _age(row: _Row) -> tuple[float, int]:
    return row.conversation.surfaced_at, row.seq


def _tidy(text: str | None, limit: int) -> str | None:
    return one_line(scrubbed((text or "")[: 4 * _MAX_SUMMARY_CHARACTERS]), limit) or None


def _titled(conversation: Conversation) -> str:
    return ": ".join(filter(None, [conversation.peer or _UNKNOWN_PEER, conversation.subject]))
