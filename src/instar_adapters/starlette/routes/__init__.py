"""One module for each area's routes."""

from instar_adapters.starlette.api import Api
from instar_adapters.starlette.routes import (
    beacon,
    conversation,
    hub,
    notices,
    org,
    permissions,
    service,
    tools,
    topics,
    tunnel,
)

APIS: tuple[Api, ...] = (
    beacon.reading,
    beacon.api,
    conversation.api,
    conversation.hooks,
    hub.api,
    notices.api,
    org.api,
    org.gate,
    org.stored,
    permissions.api,
    service.api,
    service.models,
    service.people,
    tools.api,
    topics.api,
    tunnel.reading,
    tunnel.api,
)
