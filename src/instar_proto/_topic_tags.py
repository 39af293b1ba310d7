"""The tags by which topics are listed without being loaded."""

from msgspec import Struct

from instar_proto.message import scopes_for
from instar_proto.text import digest

ACTIVE = "active"
"""On a topic that has content. Its value is `ListedTopic.value`, which sorts by time."""
FORGOTTEN = "forgotten"
"""On a topic of which only tombstones are left."""
CONFLICTED = "conflicted"
"""On a topic with settled items that clash."""
BEHIND = "behind"
"""On a topic in which capture is failing or has set messages aside, until it has caught up."""
DUE = "due"
"""On a topic's beacon while a pending promise has a due time, with the earliest."""
OWING = "owing"
"""On a topic's beacon while it has a pending promise, with the time of its latest."""

MAX_TITLE_CHARACTERS = 128
PREVIEW_AMONG = 50
"""The preview is the newest item that a user backs and that stands, among so many newest."""
_PREVIEW_CHARACTERS = 160
DISPUTED = "disputed"
"""The tag of a topic that has an open dispute."""


class ListedTopic(Struct, frozen=True):
    """A topic's line in a list. `items` counts those that are not retired."""

    active_at: float
    topic: str
    items: int = 0
    title: str = ""
    preview: str = ""
    is_dated: bool = False
    """Whether time alone may have changed `items` and `preview` since."""

    @property
    def cursor(self) -> str:
        """The start of `value`, which sorts just below it. The name sets apart equal times."""
        return f"{sortable(self.active_at)}\t{self.topic}\t"

    @property
    def value(self) -> str:
        """The `ACTIVE` tag's value, short enough for PostgreSQL's index. No field holds a tab."""
        items = f"{self.items}{'~' * self.is_dated}"
        return f"{self.cursor}{items}\t{self.title}\t{self.preview[:_PREVIEW_CHARACTERS]}"

    @classmethod
    def of(cls, value: str) -> "ListedTopic":
        at, topic, items, title, preview = value.split("\t", 4)
        return cls(float(at), topic, int(items.rstrip("~")), title, preview, "~" in items)


def sortable(at: float) -> str:
    return f"{max(0, at):016.3f}"


def stalled_for(scope: str) -> str:
    """The tag on a topic whose capture is stuck at a message that may write to this scope."""
    return f"stalled/{digest(scope)}"


def unread_for_scope(scope: str) -> str:
    """The tag on a topic with words that this scope may lack, valued with when they lapse."""
    return f"unread/{digest(scope)}"


def commitment_tag(commitment_id: str) -> str:
    """The tag on the beacon that has this commitment."""
    return f"commitment/{commitment_id}"


def in_scope(scope: str) -> str:
    """The tag on a topic in which a message has named this scope."""
    return f"scope/{digest(scope)}"


def channel_tag(topic: str) -> str | None:
    """The tag that a Slack channel's beacons share while they may owe something.

    Its value is when the beacon last gained a commitment.
    """
    if not topic.startswith("slack:"):
        return None
    return f"owing/{digest((scopes_for(topic) or (topic,))[0])}"
