"""The audit log, and what an operator wants to know from it before enforcing."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from instar_proto.hub._gate import HubDecision
from instar_proto.hub.settings import HubSettings
from instar_proto.machine import Journal
from instar_proto.text import REDACTED, one_line, redact

_PREVIEW_CHARACTERS = 80
# Stricter than `redact`: a preview is kept for weeks, so a key's prefix alone is enough.
_KEY_PREFIX = re.compile(r"(?<![A-Za-z0-9])(?:sk-|xox[a-z]-|gh[pousr]_|AKIA)")


class AuditRecord(Struct, frozen=True, rename="camel"):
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
    """None for a message that the pre-filter skipped."""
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
    total: int
    swallowed: int
    would_swallow: int
    """Commands that passed only because the mode was `observe`."""
    passed: int
    failed_open: int
    """Those of the passed that no model judged."""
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
