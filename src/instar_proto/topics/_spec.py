"""The topics area's declaration: its machines, tasks and hooks."""

from math import inf

from instar_proto import flow
from instar_proto.runtime import AreaSpec
from instar_proto.topics._capture import tasks
from instar_proto.topics._capture.report import (
    ApplyRetention,
    ListBehind,
    Retaining,
    StalledElsewhere,
    TopicsBehind,
    Unlisted,
    WarnScope,
)
from instar_proto.topics._items.embedding import embed_items
from instar_proto.topics._scopes.outbox import ForwardToScope
from instar_proto.topics.events import Capture, EmbedItems
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicSettings


def _retain(seconds: float) -> flow.Flow[None]:
    return flow.send(TopicsBehind, "", Retaining(None if seconds == inf else seconds))


# Also with topics off, as what they stored while on is still there.
_RETENTION = AreaSpec[TopicSettings](
    name="retention",
    tasks={ApplyRetention: lambda _, task: tasks.tick_all()},
    on_start=lambda settings: _retain(settings.retention().seconds),
)

SPEC = AreaSpec[TopicSettings](
    name="topics",
    is_on=lambda settings: settings.enabled,
    when_off="topic-intent disabled",
    machines=(Topic, TopicsBehind),
    tasks={
        Capture: tasks.capture,
        ForwardToScope: lambda _, task: tasks.forward(task.topic),
        ListBehind: lambda _, task: tasks.list_behind(task),
        WarnScope: lambda _, task: flow.send(Topic, task.scope, StalledElsewhere()),
        EmbedItems: lambda _, task: embed_items(task.topic),
    },
    while_off=(Topic,),
    parts=(_RETENTION,),
    on_forget=lambda _, topic: flow.send(TopicsBehind, "", Unlisted(topic)),
)
