"""What the hub knows of another agent's thread."""

from msgspec import Struct


class Conversation(Struct, frozen=True, omit_defaults=True):
    """Another agent's thread. It is bound once it has a `topic`.

    One that the host bound by its id, without surfacing it, has no `peer`.
    """

    thread_id: str
    peer: str = ""
    subject: str = ""
    surfaced_at: float = 0
    topic: str | None = None
    topic_name: str | None = None
    summary: str | None = None
