"""The conversations that a file or folder held, and choosing from them."""

import re
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.errors import UsageError
from instar_proto.message import Message, check_topic
from instar_proto.text import comparable

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


class Transcript(Struct, frozen=True):
    """One conversation, oldest message first. `title` is its name for people, in any script."""

    topic: str
    messages: list[Message]
    title: str | None = None


class Export(Struct, frozen=True):
    """The conversations that were found, and an account of the rest.

    Attributes:
        transcripts: Each has messages, and a topic id of its own.
        formats: The names of the formats that were seen.
        skipped: How many records and parts of each kind were left out.
        warnings: Guesses that were made, and files that could not be read.
    """

    transcripts: list[Transcript]
    formats: list[str]
    skipped: dict[str, int]
    warnings: list[str]

    def pick(self, choices: Collection[str]) -> "Export":
        """Keep some conversations, in their order.

        Args:
            choices: Each is numbers counted from 1 (`3`, `2-5,9`), a topic id, a title, or part
                of a title. The first of these readings that matches is taken.

        Raises:
            UsageError: A choice matches nothing.
        """
        chosen = {index for choice in choices for index in self._matching(choice)}
        return replace(self, transcripts=[self.transcripts[index] for index in sorted(chosen)])

    def merged(self, topic: str) -> Transcript:
        """All the conversations as one, in order of time.

        A message that two of them share, as a resumed session repeats its past, comes once.

        Raises:
            UsageError: `topic` is no valid id.
        """
        check_topic(topic)
        if len(self.transcripts) == 1:
            return replace(self.transcripts[0], topic=topic)
        timed: list[tuple[float, Message]] = []
        times: dict[str, float | None] = {}
        for chat in self.transcripts:
            latest = next((message.at for message in chat.messages if message.at), 0)
            for message in chat.messages:
                latest = max(latest, message.at or 0)  # No clock reorders a conversation.
                if message.id in times:
                    if message.at is not None and times[message.id] == message.at:
                        continue
                    message = replace(message, id=f"{message.id[:50]}:{chat.topic}")
                times[message.id] = message.at
                timed.append((latest, message))
        timed.sort(key=lambda pair: pair[0])
        return Transcript(topic, [message for _, message in timed])

    def _matching(self, choice: str) -> list[int]:
        ranges = [_RANGE.fullmatch(part.strip()) for part in choice.split(",")]
        spans = [(int(found[1]), int(found[2] or found[1])) for found in ranges if found]
        if all(ranges) and all(1 <= low <= high <= len(self.transcripts) for low, high in spans):
            return [index for low, high in spans for index in range(low - 1, high)]
        wanted = comparable(choice)
        titles = [comparable(chat.title or "") for chat in self.transcripts]
        found = (
            [index for index, chat in enumerate(self.transcripts) if chat.topic == choice]
            or [index for index, title in enumerate(titles) if title == wanted]
            or [index for index, title in enumerate(titles) if wanted in title]
        )
        if not wanted or not found:
            raise UsageError(f"no conversation matches {choice!r}; --list shows them")
        return found
