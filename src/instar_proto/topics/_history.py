"""What was delivered and answered lately, as the agent needs it to carry on a conversation."""

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.message import Message
from instar_proto.records import Records
from instar_proto.text import redact, without_blocks
from instar_proto.times import DAY
from instar_proto.topics._turns import shortened
from instar_proto.topics.settings import TopicSettings

_MESSAGE_CHARACTERS = 6000
_TOTAL_CHARACTERS = 24_000


class _Entry(Struct, frozen=True):
    message: Message
    seq: int = 0
    kept_at: float = 0


class History:
    """Unlike capture's turns it is not cut short, and has those whose words are no evidence."""

    def __init__(self, records: Records, settings: TopicSettings) -> None:
        self._rows = records.table("history", _Entry)
        self._most = settings.history or 0
        self._keep_seconds = settings.history_days * DAY

    @property
    def deadline(self) -> float | None:
        if not self._rows:
            return None
        return min(e.kept_at + self._keep_seconds for e in self._rows.values())

    def before(self, message_id: str, now: float) -> tuple[Message, ...]:
        """Oldest first. All of it, if the message is not there."""
        said = [e.message for e in self._entries() if now < e.kept_at + self._keep_seconds]
        place = next((n for n, message in enumerate(said) if message.id == message_id), None)
        earlier = said[:place][-self._most :]
        while sum(len(message.text) for message in earlier) > _TOTAL_CHARACTERS:
            del earlier[0]
        return tuple(earlier)

    def add(self, message: Message, now: float) -> None:
        is_the_hosts = message.author == "system" and not message.sender
        if not self._most or is_the_hosts or not (text := _kept(message.text)):
            return
        entries = self._entries()
        seq = entries[-1].seq + 1 if entries else 0
        self._rows[message.id] = _Entry(replace(message, text=text, replies_to=None), seq, now)
        for entry in entries[: -self._most]:
            del self._rows[entry.message.id]

    def revise(self, message: Message) -> None:
        entry = self._rows.get(message.id)
        if entry and message.sender in (None, entry.message.sender):
            revised = replace(entry.message, text=_kept(message.text))
            self._rows[message.id] = replace(entry, message=revised)

    def drop(self, message_id: str) -> None:
        self._rows.pop(message_id, None)

    def expire(self, now: float) -> None:
        for entry in self._entries():
            if now >= entry.kept_at + self._keep_seconds:
                del self._rows[entry.message.id]

    def clear(self) -> None:
        self._rows.clear()

    def _entries(self) -> list[_Entry]:
        return sorted(self._rows.values(), key=lambda entry: entry.seq)


def _kept(text: str) -> str:
    return shortened(redact(without_blocks(text)).strip(), _MESSAGE_CHARACTERS)
