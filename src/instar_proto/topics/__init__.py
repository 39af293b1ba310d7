"""Topic intent: what the user has really decided, as a briefing and a check on drafts."""

from instar_proto import flow
from instar_proto.questions.extraction import RefKind
from instar_proto.runtime import AreaSpec
from instar_proto.topics._capture.flows import capture
from instar_proto.topics._checking.verdict import ArcVerdict, Clash
from instar_proto.topics._items.beliefs import Tier
from instar_proto.topics._items.embedding import embed_items
from instar_proto.topics._retention import ApplyRetention, RetentionLimit, note_limit, tick_all
from instar_proto.topics._scopes.flows import forward
from instar_proto.topics._scopes.outbox import ForwardToScope
from instar_proto.topics.events import Capture, EmbedItems, StalledElsewhere, WarnScope
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicHooks, TopicSettings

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


# Also with topics off, as what they stored while on is still there.
_RETENTION = AreaSpec[TopicSettings](
    name="retention",
    machines=(RetentionLimit,),
    tasks={ApplyRetention: lambda _, task: tick_all()},
    on_start=note_limit,
)

SPEC = AreaSpec[TopicSettings](
    name="topics",
    is_on=lambda settings: settings.enabled,
    when_off="topic-intent disabled",
    machines=(Topic,),
    tasks={
        Capture: capture,
        ForwardToScope: lambda _, task: forward(task.topic),
        WarnScope: lambda _, task: flow.send(Topic, task.scope, StalledElsewhere()),
        EmbedItems: lambda _, task: embed_items(task.topic),
    },
    while_off=(Topic,),
    parts=(_RETENTION,),
)
