"""One module for each area's routes."""

from instar_adapters.starlette.api import Api
from instar_adapters.starlette.routes import (
    beacon,
    conversation,
    hub,
    models,
    notices,
    org,
    people,
    permissions,
    service,
    sessions,
    tools,
    topics,
    tunnel,
)

APIS: tuple[Api, ...] = (
    beacon.reading,
    beacon.api,
    conversation.api,
    hub.api,
    models.api,
    notices.api,
    org.api,
    org.gate,
    org.stored,
    people.api,
    permissions.api,
    service.api,
    sessions.api,
    tools.api,
    topics.api,
    tunnel.api,
)
