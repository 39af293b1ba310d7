"""What the permission gate last stopped, or would have, and the active grants."""

from instar_adapters.instar import Instar
from instar_adapters.starlette import _logs as logs
from instar_adapters.starlette.panel import Context, panel


@panel("Permissions", "permissions.html", order=60, place="side")
async def permissions(instar: Instar) -> Context:
    settings = instar.config.permissions
    if not settings.enabled:
        return None
    return {
        "enforces": settings.enforces,
        "rows": await logs.latest(instar, "permissions"),
        "grants": await instar.permissions.grants(),
    }
