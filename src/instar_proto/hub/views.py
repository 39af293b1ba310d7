"""The audit log and the conversations, as the command line and HTTP clients see them."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import asdict

from instar_proto.hub._audit import AuditRecord, AuditSummary
from instar_proto.hub._conversation import Conversation
from instar_proto.machine import Logged
from instar_proto.message import public_topic_id
from instar_proto.times import iso


class AuditRow(AuditRecord, frozen=True, kw_only=True):
    seq: int
    at: str


class AuditPage(Struct, frozen=True):
    """The summary covers the whole period asked for, and not only these records."""

    summary: AuditSummary
    records: list[AuditRow]


class ConversationView(Struct, frozen=True, rename="camel"):
    thread_id: str
    peer: str
    subject: str
    surfaced_at: str
    bound: bool
    topic_id: int | str | None
    topic_name: str | None


class ConversationList(Struct, frozen=True):
    conversations: list[ConversationView]


def audit_page(summary: AuditSummary, rows: Iterable[Logged[AuditRecord]]) -> AuditPage:
    return AuditPage(summary, [AuditRow(seq=r.seq, at=iso(r.at), **asdict(r.entry)) for r in rows])


def conversation_view(conversation: Conversation) -> ConversationView:
    topic = conversation.topic
    return ConversationView(
        conversation.thread_id,
        conversation.peer,
        conversation.subject,
        iso(conversation.surfaced_at),
        topic is not None,
        None if topic is None else public_topic_id(topic),
        conversation.topic_name,
    )


def conversation_list(conversations: Iterable[Conversation]) -> ConversationList:
    return ConversationList([conversation_view(each) for each in conversations])
