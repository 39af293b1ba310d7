"""Topic intent: what the user has really decided, as a briefing and a check on drafts."""

from instar_proto.questions.extraction import RefKind
from instar_proto.topics import events, flows, views
from instar_proto.topics._checking.verdict import ArcVerdict, Clash
from instar_proto.topics._items.beliefs import Tier
from instar_proto.topics._spec import SPEC as SPEC
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicHooks

__all__ = [
    "ArcVerdict",
    "Clash",
    "RefKind",
    "Tier",
    "Topic",
    "TopicHooks",
    "events",
    "flows",
    "views",
]
