"""The messages that wait for capture, and the ids of all those ever seen."""

import re
from collections import deque
from hashlib import blake2b
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.message import Author, Message
from instar_proto.records import Records
from instar_proto.text import without_blocks

MAX_WAITING = 1000
MAX_MESSAGE_CHARACTERS = 4000

_CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)
_ACKNOWLEDGEMENT = re.compile(
    r"(?:ok|okay|kk?|y|n|yes|yep|yup|yeah|no|nope|nah|thanks|thank you|thx|ty|cheers|cool|nice"
    r"|great|got it|noted|lol|haha|[👍👌🙏✅❤🙂][\ufe0f\U0001f3fb-\U0001f3ff]?)[\s.,!?…]*",
    re.IGNORECASE,
)


class Reread(Struct, frozen=True, omit_defaults=True):
    """A message that is read after later ones: it was edited, or its first reading failed."""

    arrival: int
    """Its place in the conversation."""
    stated: tuple[str, ...] = ()
    """The refs that it had stated, and that other evidence kept alive."""
    confirmed: str | None = None
    """The ref that it had said yes or no to, until the new text has been judged."""


class Waiting(Struct, omit_defaults=True):
    """A queued message. `question_id` is the question it may answer, until it has been judged."""

    seq: int
    message: Message
    at: float
    turn: int
    backfill: bool = False
    question_id: str | None = None
    answered: bool = False
    failures: int = 0
    reread: Reread | None = None

    @property
    def arrival(self) -> int:
        return self.reread.arrival if self.reread else self.seq


class Seen(Struct, frozen=True, omit_defaults=True):
    """What stays of a message. The digest lets an edit that changes nothing be ignored."""

    digest: str = ""
    at: float = 0
    fate: Literal["taken", "degraded", "gone"] = "taken"
    author: Author = "user"
    arrival: int = 0


def digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()


def is_trivial(text: str) -> bool:
    text = text.strip()
    return not text or (len(text) <= 16 and _ACKNOWLEDGEMENT.fullmatch(text) is not None)


def excerpt(message: Message) -> Message:
    """What a model gets: a long message loses its code first and then its middle."""
    text = without_blocks(message.text)
    if len(text) > MAX_MESSAGE_CHARACTERS:
        text = _CODE_BLOCK.sub("```\n```", text)
    if len(text) > MAX_MESSAGE_CHARACTERS:
        text = f"{text[: MAX_MESSAGE_CHARACTERS - 1000]}\n…\n{text[-997:]}"
    return replace(message, text=text)


class Backlog:
    def __init__(self, records: Records) -> None:
        self.seen = records.table("seen", Seen)
        self._rows = records.table("waiting", Waiting)
        self._queue = deque(sorted(self._rows.rows.values(), key=lambda waiting: waiting.seq))

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def first(self) -> Waiting | None:
        return self._queue[0] if self._queue else None

    def last(self, most: int) -> list[Waiting]:
        return list(islice(reversed(self._queue), most))

    def append(self, waiting: Waiting) -> None:
        self._queue.append(waiting)
        self.save(waiting)

    def save(self, waiting: Waiting) -> None:
        self._rows[str(waiting.seq)] = waiting

    def find(self, message_id: str) -> Waiting | None:
        return next((waiting for waiting in self._queue if waiting.message.id == message_id), None)

    def remove(self, waiting: Waiting) -> None:
        self._queue.remove(waiting)
        del self._rows[str(waiting.seq)]

    def mark(self, message_id: str, fate: Literal["degraded", "gone"]) -> None:
        keeps_digest = fate == "degraded" and message_id in self.seen
        self.seen[message_id] = (
            replace(self.seen[message_id], fate=fate) if keeps_digest else Seen(fate=fate)
        )

    def forget(self) -> None:
        """Drop all text. The ids stay, so that a redelivered message revives nothing."""
        self._queue.clear()
        self._rows.clear()
        for message_id in list(self.seen):
            self.mark(message_id, "gone")
