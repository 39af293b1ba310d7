"""Topic intent: what the user has really decided, as a briefing and a check on drafts."""

from instar_proto.questions.extraction import RefKind
from instar_proto.topics import events, flows, views
from instar_proto.topics._arccheck import ArcVerdict, Clash, arc_question, arc_verdict
from instar_proto.topics._behind import BacklogReport
from instar_proto.topics._beliefs import Beliefs, Projection, Tier
from instar_proto.topics._briefing import Briefing, brief
from instar_proto.topics._confirmations import AnswerResult, AskResult, Confirmations, OpenQuestion
from instar_proto.topics._evidence import Evidence, Ref
from instar_proto.topics._spec import SPEC
from instar_proto.topics.flows import Backfilled
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import EvidenceKind, TopicHooks, TopicSettings

__all__ = [
    "SPEC",
    "AnswerResult",
    "ArcVerdict",
    "AskResult",
    "Backfilled",
    "BacklogReport",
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
    "views",
]
