"""What a format declares, and what its reader is given to work with."""

from collections import Counter
from collections.abc import Callable, Iterable
from hashlib import blake2b
from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from instar_adapters.transcripts._parts import spoken_text
from instar_adapters.transcripts._transcript import (
    Speakers,
    Transcript,
    place,
    read_time,
    topic_from,
)
from instar_proto.errors import UsageError
from instar_proto.message import Author, Message, checked_message
from instar_proto.text import one_line, well_formed

Source = TypeVar("Source")

_MOST_KINDS = 40


class Reading(Struct):
    """The reading of one file. `name` is the file's, without its ending."""

    name: str
    speakers: Speakers
    day_first: bool | None = None
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = []

    @property
    def title(self) -> str | None:
        """The file's name, if a topic id cannot hold it."""
        return None if topic_from(self.name) == self.name else self.name

    def skip(self, kind: str) -> None:
        """Count something that was left out. `kind` is never a message's text."""
        if kind not in self.skipped:
            kind = well_formed(one_line(kind[:40])) or "unknown record"
            if kind not in self.skipped and len(self.skipped) >= _MOST_KINDS:
                kind = "other"
        self.skipped[kind] += 1


class Format(Struct, Generic[Source], frozen=True):
    """`recognises` is tried on the `fields` of a JSON file's first records, or on a text's head."""

    name: str
    recognises: Callable[[Any], bool]
    read: Callable[[Source, Reading], Iterable[Transcript]]


class Chat:
    """Gathers one conversation, under ids that a longer export of it gives again."""

    def __init__(self, reading: Reading) -> None:
        self.messages: list[Message] = []
        self._reading = reading
        self._repeats: dict[str, int] = {}

    def say(
        self, author: Author | None, content: object, time: object = None, sender: object = None
    ) -> None:
        """Add what was spoken in `content`, which is a string or parts. It may be nothing."""
        if author is None or author == "system":
            self._reading.skip("system or tool message" if author else "unknown role")
            return
        if not content:
            self._reading.skip("no text")
        with place(f"message {len(self.messages) + 1}"):
            if text := spoken_text(author, content, self._reading.skip):
                at = self._time(time)
                # The time tells one session's "yes" from another's, when both go to one topic.
                self.add(author, text, at, sender, mark="" if at is None else f"{at:.0f}")

    def add(
        self, author: Author, text: str, at: float | None, sender: object = None, mark: str = ""
    ) -> None:
        """Add `text` as it is. Its id comes from its author, its words and `mark`."""
        words = " ".join([author + mark, *text.split()])
        digest = blake2b(words.encode(errors="replace"), digest_size=10).hexdigest()
        first_id = f"{digest}-1"
        count = self._repeats[first_id] = self._repeats.get(first_id, 0) + 1
        if at is None and self.messages:
            at = self.messages[-1].at
        name = one_line(sender, 100) if isinstance(sender, str) and sender.isprintable() else ""
        message_id = first_id if count == 1 else f"{digest}-{count}"
        self.messages.append(checked_message(message_id, author, text.strip(), name or None, at))

    def _time(self, written: object) -> float | None:
        """A program's odd number, such as -1 for "unknown", must not refuse a whole export."""
        try:
            return read_time(written)
        except UsageError:
            if isinstance(written, str):
                raise
            self._reading.skip("unreadable time")
            return None

    def transcript(self, name: str | None = None, title: object = None) -> Transcript:
        """With no `name`, the conversation is the whole file and is named after it."""
        fallback = self._reading.title if name is None else None
        title = title if isinstance(title, str) and title.strip() else fallback
        return Transcript(topic_from(name or self._reading.name), self.messages, title)
