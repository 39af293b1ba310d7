"""The messages that wait for capture, those set aside, and the ids of all those ever seen."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.message import ATTACHED, Author, Message, as_quoted
from instar_proto.questions.extraction import Signals
from instar_proto.records import Records
from instar_proto.text import redact, without_blocks
from instar_proto.topics._stance import CUT

MAX_MESSAGE_CHARACTERS = 4000
"""For one call. A user's new message may be longer, and is then read in parts."""
MOST_IN_PARTS = 100_000

_CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)


class Reread(Struct, frozen=True, omit_defaults=True):
    """A message that is read after later ones: it was edited, or its first reading failed."""

    arrival: int
    """Its place in the conversation."""
    stated: tuple[str, ...] = ()
    """The refs that it had stated, and that other evidence kept alive."""
    confirmed: str | None = None
    """The ref that it had said yes or no to, until the new text has been judged."""
    firm: tuple[str, ...] = ()
    """Those of `stated` that it had stated firmly."""
    also_confirmed: tuple[str, ...] = ()


class Waiting(Struct, omit_defaults=True):
    """A queued message. `question_id` is the question it may answer, until it has been judged."""

    seq: int
    message: Message
    at: float
    turn: int
    backfill: bool = False
    question_id: str | None = None
    answered: bool = False
    is_bystander: bool = False
    """A question was open, and not for it to answer."""
    reread: Reread | None = None
    since: float | None = None
    """When it was queued, or set aside."""
    failure: str | None = None
    """Why it was set aside."""
    signals: Signals | None = None
    """From a reply that gave no verdict. They wait for it, as it has to be folded first."""
    verbatim: bool = False
    scopes: tuple[str, ...] = ()
    scope_forgets: int | None = None
    """How often its scope had forgotten something, when the model was shown that scope."""
    read_to: int = 0
    """Where its next part starts."""

    @property
    def part(self) -> str:
        """What a model reads of it next: up to the end of a line or a sentence, if one is near."""
        rest, most = self.message.text[self.read_to :], MAX_MESSAGE_CHARACTERS
        cuts = (rest.rfind(gap, most // 2, most) for gap in ("\n", ". ", "。", " "))
        return rest if len(rest) <= most else rest[: next((n + 1 for n in cuts if n > 0), most)]

    @property
    def arrival(self) -> int:
        return self.reread.arrival if self.reread else self.seq

    @property
    def waits_since(self) -> float:
        return self.at if self.since is None else self.since


class Seen(Struct, frozen=True, omit_defaults=True):
    """What stays of a message. The digest lets an edit that changes nothing be ignored."""

    digest: str = ""
    at: float = 0
    fate: Literal["taken", "degraded", "gone"] = "taken"
    author: Author = "user"
    arrival: int = 0
    scopes: tuple[str, ...] = ()
    person: str | None = None
    """The digest of its sender or, for the agent's, of whom it answered."""


def excerpt(message: Message, *, in_parts: bool = False) -> Message:
    """What is stored and shown to a model: no secrets, and if long, no code and then no middle."""
    text = ATTACHED.sub("", without_blocks(message.text))
    if len(text) > MAX_MESSAGE_CHARACTERS:
        text = _CODE_BLOCK.sub("```\n```", text)
    text = redact(text)
    most = MOST_IN_PARTS if in_parts and message.author == "user" else MAX_MESSAGE_CHARACTERS
    if len(text) > most:
        text = f"{text[: most - 1000]}{CUT}{text[-997:]}"
    return replace(message, text=text, replies_to=as_quoted(message.replies_to))


class Line:
    """Stored messages in the order of their `seq`, each found by its id in constant time."""

    def __init__(self, records: Records, table: str) -> None:
        self._rows = records.table(table, Waiting)
        rows = sorted(self._rows.rows.values(), key=lambda waiting: waiting.seq)
        self._by_id = OrderedDict((waiting.message.id, waiting) for waiting in rows)
        for waiting in rows:
            if waiting.since is None:  # Format 1 stored it unredacted.
                waiting.message = excerpt(waiting.message)

    def __len__(self) -> int:
        return len(self._by_id)

    def __iter__(self) -> Iterator[Waiting]:
        return iter(self._by_id.values())

    def __reversed__(self) -> Iterator[Waiting]:
        return reversed(self._by_id.values())

    @property
    def first(self) -> Waiting | None:
        return next(iter(self._by_id.values()), None)

    def save(self, waiting: Waiting) -> None:
        """Add a message at the end, or store a change to one."""
        self._by_id[waiting.message.id] = self._rows[str(waiting.seq)] = waiting

    def find(self, message_id: str) -> Waiting | None:
        return self._by_id.get(message_id)

    def remove(self, waiting: Waiting) -> None:
        del self._by_id[waiting.message.id], self._rows[str(waiting.seq)]

    def clear(self) -> None:
        self._by_id.clear()
        self._rows.clear()


class Backlog(Line):
    def __init__(self, records: Records) -> None:
        super().__init__(records, "waiting")
        self.seen = records.lookup("seen", Seen)
        self.aside = Line(records, "aside")

    def mark(self, message_id: str, fate: Literal["taken", "degraded", "gone"]) -> None:
        seen = self.seen.get(message_id) or Seen()
        is_gone = fate == "gone"
        self.seen[message_id] = replace(Seen(person=seen.person) if is_gone else seen, fate=fate)

    def forget(self) -> None:
        """Drop all text. The ids stay, so that a redelivered message revives nothing."""
        self.clear()
        self.aside.clear()
        for message_id in list(self.seen):
            self.mark(message_id, "gone")
