"""The topics area's declaration: its machines, tasks and hooks."""

from instar_proto import flow
from instar_proto.runtime import AreaSpec
from instar_proto.topics._capture import tasks
from instar_proto.topics._items.embedding import embed_items
from instar_proto.topics._retention import ApplyRetention, RetentionLimit, note_limit, tick_all
from instar_proto.topics._scopes.outbox import ForwardToScope
from instar_proto.topics.events import Capture, EmbedItems, StalledElsewhere, WarnScope
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicSettings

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
        Capture: tasks.capture,
        ForwardToScope: lambda _, task: tasks.forward(task.topic),
        WarnScope: lambda _, task: flow.send(Topic, task.scope, StalledElsewhere()),
        EmbedItems: lambda _, task: embed_items(task.topic),
    },
    while_off=(Topic,),
    parts=(_RETENTION,),
)
