"""The outcome matrix: from what the reviewers said to whether the draft goes out."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from instar_proto.history._rows import Remark
from instar_proto.machine import Journal
from instar_proto.org._intent import Audience
from instar_proto.org.settings import Mode, OrgSettings
from instar_proto.questions.alignment import Severity

ReviewOutcome = Literal[
    "pass",
    "pass-warn",
    "pass-observe",
    "pass-exhausted",
    "pass-failopen",
    "block",
    "block-failclosed",
    "hold",
    "queue",
]

Fate = Literal["released", "dropped", "expired", "replaced"]

UNREVIEWED: tuple[ReviewOutcome, ...] = ("queue", "block-failclosed", "pass-failopen")
_REMARK_CHARACTERS = 500


class Opinion(Struct, frozen=True, rename="camel"):
    """One reviewer's part in a review: a finding's `severity`, why it `abstained`, or neither."""

    reviewer: str
    severity: Severity | None = None
    abstained: str | None = None
    issue: str = ""
    suggestion: str = ""
    category: str = ""
    mode: Mode = "block"
    is_critical: bool = False
    high_stakes: bool = False
    holds: bool = False
    """Whether the draft goes against a settled item, so that only a person can release it."""
    lacks_fact: bool = False
    """Whether the reviewer cannot judge until the agent has looked something up."""

    @property
    def is_finding(self) -> bool:
        return self.severity is not None and self.mode != "observe"

    @property
    def is_blocker(self) -> bool:
        return self.severity == "block" and self.mode == "block"


class Reviewed(Struct, frozen=True):
    """A row of the history: a review or, with a `fate`, the end of a stored draft. No draft."""

    outcome: ReviewOutcome
    opinions: tuple[Opinion, ...] = ()
    id: str = ""
    session: str = ""
    topic: str | None = None
    audience: Audience = Audience()
    retry_count: int = 0
    sender: str | None = None
    fate: Fate | None = None
    by: str | None = None
    """Who released or dropped it."""
    edited: bool = False
    message_id: str | None = None
    """Of the message that the draft answers."""


HISTORY = Journal("reviews", Reviewed, keep_entries=1000, keep_days=30)


def goes_out(outcome: ReviewOutcome) -> bool:
    return outcome.startswith("pass")


def decide(
    settings: OrgSettings, audience: Audience, opinions: Sequence[Opinion], *, may_retry: bool
) -> ReviewOutcome:
    counted = [opinion for opinion in opinions if opinion.mode != "observe"]
    blockers = [opinion for opinion in counted if opinion.is_blocker]
    warnings = sum(opinion.is_finding for opinion in counted) - len(blockers)
    absent = [opinion for opinion in counted if opinion.abstained]
    is_blocked = bool(blockers) or warnings >= settings.warn_threshold
    lacks_critical = audience.external and any(opinion.is_critical for opinion in absent)

    if settings.observes:
        return "pass-observe"
    if any(opinion.holds for opinion in counted):
        return "hold"
    if is_blocked and may_retry:
        return "block"
    if audience.external and any(blocker.high_stakes for blocker in blockers):
        return "hold"
    if lacks_critical or 2 * len(absent) > len(counted):
        policy = settings.policy(audience.channel)
        if not audience.external or (policy == "open" and not lacks_critical):
            return "pass-failopen"
        if policy != "queue":
            return "block-failclosed"
        # No redraft follows a queued draft, so it is a last one.
        return "hold" if any(opinion.holds for opinion in opinions) else "queue"
    if is_blocked:
        return "pass-exhausted"
    return "pass-warn" if warnings else "pass"


def as_remarks(opinions: Iterable[Opinion]) -> tuple[Remark, ...]:
    """Opinions as the record keeps them with a turn."""
    remarks = []
    for each in opinions:
        words = each.abstained or f"{each.issue} {each.suggestion}".strip()[:_REMARK_CHARACTERS]
        verdict = "abstained" if each.abstained else each.severity or "pass"
        if each.reviewer != "arccheck":  # Its items are noted by reference.
            remarks.append(Remark(each.reviewer, verdict, words, each.mode == "observe"))
    return tuple(remarks)
