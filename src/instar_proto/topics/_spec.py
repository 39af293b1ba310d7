"""What the area adds to a process."""

from instar_proto import flow
from instar_proto.runtime import AreaSpec
from instar_proto.topics import _reading as reading
from instar_proto.topics._behind import (
    ListBehind,
    StalledElsewhere,
    TopicsBehind,
    Unlisted,
    WarnScope,
)
from instar_proto.topics._embedding import embed_items
from instar_proto.topics._outbox import ForwardToScope
from instar_proto.topics.events import Capture, EmbedItems
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicSettings

SPEC = AreaSpec[TopicSettings](
    name="topics",
    is_on=lambda settings: settings.enabled,
    when_off="topic-intent disabled",
    machines=(Topic, TopicsBehind),
    tasks={
        Capture: lambda _, task: reading.capture(task),
        ForwardToScope: lambda _, task: reading.forward(task.topic),
        ListBehind: lambda _, task: reading.list_behind(task),
        WarnScope: lambda _, task: flow.send(Topic, task.scope, StalledElsewhere()),
        EmbedItems: lambda _, task: embed_items(task.topic),
    },
    on_forget=lambda _, topic: flow.send(TopicsBehind, "", Unlisted(topic)),
)
