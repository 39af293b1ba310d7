"""Which messages of a topic the proxy has met, so that a resent one counts once.

A client sends no ids, and resends all or part of what it sent before. So a message is known by
its text and by what came just before it, and each remembered one stands for at most one in a
history: a second "yes" is new. Where a client has cut or summarised the past, text alone serves.

The machine holds digests and our own wording: no user's text, sender or topic name. So it is its
own tombstone. After a topic or a person is forgotten, a client's copy of the history revives
nothing, and what was refused stays masked.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto._proxy.request import Entry, Request, digest, reply_digest
from instar_proto.errors import TooLarge
from instar_proto.machine import Effect, Event, Machine, Reply
from instar_proto.records import Records
from instar_proto.runtime import AreaSpec
from instar_proto.times import HOUR

MAX_REMEMBERED = 10_000
_REPLIES_KEPT = 4
MAX_MESSAGES = MAX_REMEMBERED // 2
MAX_NEW_MESSAGES = 1000
REFUSAL_SECONDS = 60
"""How long a refused message that comes again counts as a retry. Later it is judged afresh."""
_MAX_MERGED_PARTS = 20
_DISTINCT_CHARACTERS = 20
_SUMMARY = re.compile(
    r"""\W{0,5}(?:(?:here|this|below)\ is\ (?:a|the)\ )?
    (?: (?:summary|recap)\ of\ (?:\w{1,12}\ ){0,3}(?:conversation|chat|messages|turns)
        (?:\ \w{1,8}){0,3}
      | (?:(?:previous|earlier)\ )?(?:conversation|chat)[ _-]summary
    )\**[:\]>]""",
    re.IGNORECASE | re.VERBOSE,
)


class MetMessage(Struct, frozen=True, omit_defaults=True):
    """A message in the user's role. `text`, `after` (what came before it) and `by` are digests."""

    id: str
    text: str
    after: str
    by: str
    refusal: str | None = None
    """What its sender was told, if it was not delivered."""
    seq: int = 0
    at: float = 0
    replies: tuple[str, ...] = ()
    """Digests of the first reply to it and the last few."""
    is_answered: bool = False
    """A reply to it called no tool."""
    is_resent: bool = False
    """Whether it came again before a later message, which shows that its client keeps a history."""


class Met(Event, frozen=True):
    """`said` takes the place of `replaces`, and the messages `resent` came before it.

    Of one that is known, only its place in the history is noted.
    """

    said: MetMessage
    replaces: str | None = None
    resent: tuple[str, ...] = ()


class Replied(Event, frozen=True):
    """A reply went out."""

    message_id: str | None
    reply: str
    is_final: bool


class Claim(Event[bool], frozen=True):
    """Gives whether this key began the topic. It does so now if the topic `is_unused`."""

    key: str
    is_unused: bool


class _Head(Struct, omit_defaults=True):
    begun_by: str | None = None
    """The digest of a limited key's name."""


class MetMessages(Machine):
    """The machine that remembers a topic's proxied messages, named by the topic's digest."""

    kind = "proxy-history"

    def __init__(self, name: str, records: Records | None = None) -> None:
        super().__init__(name, records)
        self._head = self.records.head(_Head)
        self.said = self.records.table("said", MetMessage)
        # From here on, the table keeps the order in which its rows were added.
        self.said.rows = dict(sorted(self.said.rows.items(), key=lambda row: row[1].seq))
        self._with_text: defaultdict[str, list[str]] = defaultdict(list)
        for said in self.said.rows.values():
            self._with_text[said.text].append(said.id)

    def with_text(self, text: str) -> list[MetMessage]:
        """Oldest first."""
        return [self.said.rows[name] for name in self._with_text.get(text, ())]

    def latest(self, by: str) -> MetMessage | None:
        return next((said for said in reversed(self.said.rows.values()) if said.by == by), None)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Met():
                self._met(event, now)
            case Replied():
                self._replied(event)
            case Claim(key, is_unused):
                if is_unused and not (self._head.begun_by or self.said):
                    self._head.begun_by = key
                return [Reply(self._head.begun_by == key)]
            case _:
                return self.other(event)
        return []

    def _met(self, event: Met, now: float) -> None:
        for name in event.resent:
            if name in self.said:
                self.said[name] = replace(self.said[name], is_resent=True)
        if (known := self.said.get(event.said.id)) and known.id != event.replaces:
            self.said[known.id] = replace(known, after=event.said.after)
            return
        newest = next(reversed(self.said.rows.values()), None)
        if event.replaces and event.replaces in self.said:
            self._drop(event.replaces)
        self.said[event.said.id] = replace(event.said, seq=newest.seq + 1 if newest else 1, at=now)
        self._with_text[event.said.text].append(event.said.id)
        if len(self.said) > MAX_REMEMBERED:
            self._drop(next(iter(self.said)))

    def _drop(self, name: str) -> None:
        text = self.said.pop(name).text
        self._with_text[text].remove(name)
        if not self._with_text[text]:
            del self._with_text[text]

    def _replied(self, event: Replied) -> None:
        if said := self.said.get(event.message_id or ""):
            kept = (*said.replies[:1], *said.replies[1:][2 - _REPLIES_KEPT :], event.reply)
            is_answered = said.is_answered or event.is_final
            self.said[said.id] = replace(said, replies=kept, is_answered=is_answered)


SPEC = AreaSpec[None](name="proxy history", machines=(MetMessages,))


class Typed(Struct, dict=True):
    """Words that a person may have typed, and their place in the history."""

    entry: int
    parts: tuple[int, ...]
    text: str
    key: str
    before: str = ""
    """The key of the one before it."""
    continues: str = ""
    """The id of the reply that its request goes on from."""
    follows: Entry | None = None
    """The agent's last entry between the one before and it."""
    reply: Entry | None = None
    """The agent's last entry between it and the next one."""
    said: MetMessage | None = None
    """What is remembered of it. None if it is new."""
    new_id: str = ""
    replaces: str | None = None
    is_retold: bool = False
    """Whether it is only the client's own summary or rewording of what we have had."""

    @cached_property
    def after(self) -> str:
        """The digest of what came just before it. Few need one, and replies are long."""
        if self.before or self.follows:
            return digest(self.before, reply_digest(self.follows) if self.follows else "")
        return self.continues and digest(self.continues)


def sender_digest(request: Request) -> str:
    return digest(request.topic, request.sender or "")


def match(history: MetMessages, request: Request, now: float) -> list[Typed]:
    """The messages of a request `as_typed`, in order. Raises `TooLarge` past the limits."""
    typed, by = _typed(history, request), sender_digest(request)
    with_text = {each.key: history.with_text(each.key) for each in typed}
    newest = typed[-1] if typed and typed[-1].reply is None else None
    past = typed[:-1] if newest else typed
    used: set[str] = set()
    counts = Counter(each.key for each in typed)
    for each in past:  # Most were said only once, so their place decides nothing.
        if counts[each.key] == 1 == len(with_text[each.key]):
            [each.said] = with_text[each.key]
            used.add(each.said.id)
    remembered = [said for group in with_text.values() for said in group if said.id not in used]

    def pair(among: Sequence[Typed], key: Callable[[str, str, str], object]) -> None:
        pools: defaultdict[object, deque[MetMessage]] = defaultdict(deque)
        for said in remembered:
            if said.id not in used:
                pools[key(said.text, said.after, said.by)].append(said)
        for each in among:
            if each.said is None and (pool := pools.get(key(each.key, each.after, by))):
                each.said = pool.popleft()
                used.add(each.said.id)

    pair(typed, lambda text, after, by: (text, after, by))
    remembered.sort(key=lambda said: said.refusal is None)  # In doubt, it was the refused one.
    pair(past, lambda text, after, by: (text, by))
    pair(past, lambda text, after, by: (text, after))
    pair(past, lambda text, after, by: text)
    if newest:
        follows_reply = any(e.role == "agent" for e in request.entries[: newest.entry])
        follows_reply = follows_reply or request.continues is not None
        _settle_newest(newest, history.latest(by), used, follows_reply, now)

    new = [each for each in typed if each.said is None]
    if len(new) > MAX_NEW_MESSAGES:
        raise TooLarge(f"the history has over {MAX_NEW_MESSAGES:,} new messages from the user")
    if new and new != [newest]:
        heard_until = _heard_until(history, request, typed, used)
        for each in new:
            each.is_retold = each.entry < heard_until
    # The same request gives the same ids, so one that is repeated after a crash counts once.
    last_ids = {key: group[-1].id for key, group in with_text.items() if group}
    for each in new:
        each.is_retold = each.is_retold or _SUMMARY.match(each.text) is not None
        name = digest(each.key, each.after, by, last_ids.get(each.key, ""))
        each.new_id = last_ids[each.key] = f"proxy-{name}"
    return typed


def _settle_newest(
    newest: Typed, latest: MetMessage | None, used: set[str], follows_reply: bool, now: float
) -> None:
    """The message to be answered may be a retry, or the same words said again."""
    is_latest = latest is not None and latest.text == newest.key and latest.id not in used
    if newest.said is None and latest and is_latest and not (latest.is_answered and follows_reply):
        newest.said = latest  # The client shortened its history and tries again.
    if (said := newest.said) is None:
        return
    if said.refusal is not None:
        is_again = now > said.at + REFUSAL_SECONDS
    else:
        # With nothing before it, it opens a new chat, or its client sends no history at all.
        is_stale = said.is_answered and now > said.at + HOUR
        is_again = not newest.after and (is_stale or not (said == latest or said.is_resent))
    if is_again:
        newest.said, newest.replaces = None, said.id


def _heard_until(history: MetMessages, request: Request, typed: list[Typed], used: set[str]) -> int:
    """The last entry that surely passed through us. So did all that a person typed before it."""
    known = [each.entry for each in typed if _is_surely_known(each)]
    # A reply to a message that is here is accounted for, however often its words recur.
    replies = {reply for said in history.said.rows.values() for reply in said.replies}
    replies -= {reply for name in used for reply in history.said[name].replies}
    for place, entry in enumerate(request.entries):
        is_distinct = entry.calls or len(entry.text) >= _DISTINCT_CHARACTERS
        if entry.role == "agent" and is_distinct and reply_digest(entry) in replies:
            known.append(place)
    return max(known, default=0)


def _is_surely_known(each: Typed) -> bool:
    """A few words may match by chance, unless what is around them matches too."""
    if each.said is None:
        return False
    is_same_reply = each.reply is not None and reply_digest(each.reply) in each.said.replies
    is_same_place = bool(each.after) and each.after == each.said.after
    return is_same_reply or is_same_place or len(each.text) >= _DISTINCT_CHARACTERS


def _typed(history: MetMessages, request: Request) -> list[Typed]:
    found: list[Typed] = []
    reply = None
    for place, entry in enumerate(request.entries[: request.last + 1]):
        if entry.role == "agent":
            reply = entry
            if found:
                found[-1].reply = entry
        if entry.role != "user":
            continue
        for each in _messages_in(history, request.topic, place, entry):
            if found:
                each.before = found[-1].key
            elif request.continues:
                each.continues = request.continues.id
            each.follows = reply
            found.append(each)
            reply = None
        if len(found) > MAX_MESSAGES:
            raise TooLarge(f"the history has over {MAX_MESSAGES:,} messages from the user")
    return found


def _messages_in(history: MetMessages, topic: str, place: int, entry: Entry) -> Iterator[Typed]:
    """An entry is one message, unless its client added to one that had got no reply."""
    parts = [(number, text) for number, text in enumerate(entry.texts) if text]

    def first(count: int) -> Typed:
        numbers, texts = zip(*parts[:count], strict=True)
        text = "\n".join(texts)
        return Typed(place, numbers, text, digest(topic, text))

    while parts:
        message = first(len(parts))
        if 1 < len(parts) <= _MAX_MERGED_PARTS and not history.with_text(message.key):
            for shorter in map(first, reversed(range(1, len(parts)))):
                if any(not said.replies for said in history.with_text(shorter.key)):
                    message = shorter
                    break
        yield message
        parts = parts[len(message.parts) :]
