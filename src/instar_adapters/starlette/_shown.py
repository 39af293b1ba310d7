"""What an operator decides on, and the marks by which a form shows that it is not stale."""

from datetime import datetime
from itertools import islice, takewhile

from msgspec import Struct

from instar_adapters.instar import Instar
from instar_proto.internal.history import Entry
from instar_proto.internal.topics import Ref
from instar_proto.org.views import StoredDraft
from instar_proto.text import digest
from instar_proto.topics import Topic

STANDING = "standing"
"""The mark of an item that has been neither retired nor replaced."""

_LOOKS_BACK, _LATER_SHOWN = 200, 3


class Said(Struct, frozen=True):
    """The message that a draft or a call answers, and the latest that users have written since."""

    request: Entry | None = None
    later: list[Entry] = []
    left_out: int = 0


async def said_around(
    instar: Instar, topic: str | int | None, message_id: str | None, stored_at: str
) -> Said:
    at = datetime.fromisoformat(stored_at).timestamp() + 0.001

    def view(machine: Topic, _: float) -> Said:
        own = machine.history.find(message_id)
        newest = islice(machine.history.before(), _LOOKS_BACK)
        since = takewhile(lambda e: e.seq > own.seq if own else e.kept_at > at, newest)
        later = [e for e in since if e.author == "user" and e.text and not e.is_refused]
        request = own if own and own.text and not own.is_refused else None
        return Said(request, later[:_LATER_SHOWN][::-1], len(later[_LATER_SHOWN:]))

    if topic is None or not instar.config.topics.enabled:
        return Said()
    return await instar.topics.read(topic, view)


def draft_mark(draft: StoredDraft, said: Said) -> str:
    later = [(each.seq, each.digest) for each in said.later]
    return digest(repr((draft.text, draft.message, draft.overtaken, later)))


def item_mark(topic: Topic, ref: Ref, now: float) -> str:
    if topic.beliefs.phase(ref, now) not in ("retired", "replaced"):
        return STANDING
    return " ".join(["retired", *(each.id for each in topic.beliefs.standing_for(ref, now))])
