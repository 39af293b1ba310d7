"""What the hub's machine takes, and the tasks that its flows hand to a host."""

from msgspec import Struct

from instar_proto.machine import Event, Task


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


class Surface(Event[Conversation], frozen=True):
    """Announce a conversation. A known one is not announced again."""

    thread_id: str
    peer: str
    subject: str
    topic_name: str | None = None
    summary: str | None = None
    after: int = 0
    """The `seq` of the hub's last message."""


class ClaimConversation(Event[tuple[Conversation, bool]], frozen=True):
    """Gives the conversation for a request, and whether that request has bound it already."""

    request_id: str
    thread_id: str | None = None
    auto_pick: bool = False
    asked_at: float | None = None
    """When a chat command was given. It takes only a conversation that was waiting by then."""


class ReleaseConversation(Event, frozen=True):
    """A bind failed, so its conversation is free again."""

    thread_id: str


class Bound(Event[Conversation], frozen=True):
    """A claimed conversation has its topic."""

    thread_id: str
    topic: str
    topic_name: str | None = None
    after: int = 0


class ForgetHub(Event, frozen=True):
    """Remove all that the hub holds about a topic."""

    topic: str


class ListTopics(Task[dict[str, str]], frozen=True):
    """List the names of the topics that a conversation can be tied to, by topic id."""

    def time_limit(self) -> float:
        return 5


class CreateTopic(Task[str], frozen=True):
    """Make a topic in the chat, and give its id."""

    name: str

    def time_limit(self) -> float:
        return 60


class HubCommand(Task, frozen=True):
    """A consumed message. It is stored with the decision, so that a crash does not lose it."""

    hub: str
    action: str
    at: float = 0
    target: str | None = None
    thread_id: str | None = None
    """The conversation that it names. None is the latest."""

    durable = True
    answered = False

    def topic_id(self) -> str:
        return self.hub
