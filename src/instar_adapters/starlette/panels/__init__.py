"""One module for each area's panels, beside their templates."""

from instar_adapters.starlette.panel import Panel
from instar_adapters.starlette.panels import (
    beacon,
    disputes,
    hub,
    items,
    models,
    org,
    permissions,
    tools,
    topics,
    trouble,
    tunnel,
)

PANELS: tuple[Panel, ...] = (
    topics.topics,
    topics.unread,
    topics.unread_of_topic,
    disputes.disputes,
    disputes.of_topic,
    items.items,
    items.briefing,
    items.pending,
    trouble.health,
    trouble.models,
    trouble.files,
    trouble.parked,
    org.drafts,
    org.drafts_of_topic,
    tools.calls,
    tools.calls_of_topic,
    org.review_gate,
    beacon.overdue,
    beacon.pending,
    beacon.of_topic,
    permissions.permissions,
    hub.hub,
    tunnel.tunnel,
    models.models,
)
