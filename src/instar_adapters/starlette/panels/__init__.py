"""One module for each area's panels, beside their templates."""

from instar_adapters.starlette.panel import Panel
from instar_adapters.starlette.panels import beacon, hub, models, org, permissions, topics, tunnel

PANELS: tuple[Panel, ...] = (
    topics.topics,
    topics.pending,
    topics.conflicts,
    topics.items,
    topics.briefing,
    org.review_gate,
    beacon.pending,
    beacon.of_topic,
    permissions.permissions,
    hub.hub,
    tunnel.tunnel,
    models.models,
)
