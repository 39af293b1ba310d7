"""Topic intent: what the user has really decided, as a briefing and a check on drafts."""

from instar_proto.questions.extraction import RefKind
from instar_proto.topics import events, flows, views
from instar_proto.topics.arccheck import ArcVerdict, Clash, arc_question, arc_verdict
from instar_proto.topics.beliefs import Beliefs, Evidence, Projection, Ref, Tier
from instar_proto.topics.briefing import Briefing, brief
from instar_proto.topics.flows import Backfilled, install
from instar_proto.topics.pending import AnswerResult, AskResult, Confirmations, OpenQuestion
from instar_proto.topics.settings import EvidenceKind, TopicHooks, TopicSettings
from instar_proto.topics.topic import Topic

__all__ = [
    "AnswerResult",
    "ArcVerdict",
    "AskResult",
    "Backfilled",
    "Beliefs",
    "Briefing",
    "Clash",
    "Confirmations",
    "Evidence",
    "EvidenceKind",
    "OpenQuestion",
    "Projection",
    "Ref",
    "RefKind",
    "Tier",
    "Topic",
    "TopicHooks",
    "TopicSettings",
    "arc_question",
    "arc_verdict",
    "brief",
    "events",
    "flows",
    "install",
    "views",
]
