"""The audit log and the waiting conversations, as the operator sees them."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from instar_proto.hub._gate import HubDecision
from instar_proto.hub.events import Conversation
from instar_proto.hub.settings import HubSettings
from instar_proto.machine import Journal, Logged
from instar_proto.message import public_topic_id
from instar_proto.text import REDACTED, one_line, redact
from instar_proto.times import iso

# The audit log and its summary


_PREVIEW_CHARACTERS = 80
# Stricter than `redact`: a preview is kept for weeks, so a key's prefix alone is enough.
_KEY_PREFIX = re.compile(r"(?<![A-Za-z0-9])(?:sk-|xox[a-z]-|gh[pousr]_|AKIA)")


class AuditRecord(Struct, frozen=True, rename="camel"):
    """A row of the hub's audit log: what became of one message."""

    decision: Literal["pass", "would-swallow", "swallow"]
    hub_topic_id: str = ""
    dry_run: bool = False
    source: str = ""
    reason: str = ""
    intent: str | None = None
    target_topic_id: int | str | None = None
    confidence: float = 0
    preview: str = ""
    message_id: str | None = None


AUDIT = Journal("hub", AuditRecord, keep_entries=10_000, keep_days=30)


def scrubbed(text: str) -> str:
    """One line, with every word that looks like a secret hidden."""
    words = one_line(text).split(" ")
    return redact(" ".join(REDACTED if _KEY_PREFIX.search(word) else word for word in words))


def audit_record(settings: HubSettings, text: str, decision: HubDecision) -> AuditRecord | None:
    """The audit record of a decision, or None for a message that the pre-filter skipped."""
    if decision.source == "prefilter-skip":
        return None
    return AuditRecord(
        "swallow" if decision.consume else "would-swallow" if decision.intent else "pass",
        str(settings.topic),
        not settings.enforces,
        decision.source,
        decision.reason,
        decision.intent,
        decision.target.id if decision.target else None,
        decision.confidence,
        scrubbed(text)[:_PREVIEW_CHARACTERS],
    )


class AuditSummary(Struct, frozen=True, rename="camel"):
    """The counts of the hub's decisions over a period."""

    total: int
    swallowed: int
    would_swallow: int
    """Commands that passed only because the mode was `observe`."""
    passed: int
    failed_open: int
    """How many of the passed messages no model judged."""
    by_reason: dict[str, int]


def summarise(records: Iterable[AuditRecord]) -> AuditSummary:
    every = list(records)
    decisions = Counter(record.decision for record in every)
    return AuditSummary(
        len(every),
        decisions["swallow"],
        decisions["would-swallow"],
        decisions["pass"],
        sum(record.source == "fail-open" for record in every),
        dict(Counter(record.reason for record in every).most_common()),
    )


# Views for the command line and HTTP


class AuditRow(AuditRecord, frozen=True, kw_only=True):
    """An audit record with its cursor and its time."""

    seq: int
    at: str


class AuditPage(Struct, frozen=True):
    """The summary covers the whole period asked for, and not only these records."""

    summary: AuditSummary
    records: list[AuditRow]


class ConversationView(Struct, frozen=True, rename="camel"):
    """A conversation that waits in the hub, or has been bound to a topic."""

    thread_id: str
    peer: str
    subject: str
    surfaced_at: str
    bound: bool
    topic_id: int | str | None
    topic_name: str | None


class ConversationList(Struct, frozen=True):
    """The hub's conversations."""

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
