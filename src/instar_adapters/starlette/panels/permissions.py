"""What the permission gate stopped this week, or would have, and the active grants."""

from instar_adapters.instar import Instar
from instar_adapters.starlette.panel import Context, panel
from instar_proto.times import DAY


@panel("Permissions", "permissions.html", order=60)
async def permissions(instar: Instar) -> Context:
    settings = instar.config.permissions
    if not settings.enabled:
        return None
    week_ago = instar.driver.clock.now() - 7 * DAY
    return {
        "enforces": settings.enforces,
        "page": await instar.permissions.report(limit=20, since=week_ago, stopped=True),
        "grants": await instar.permissions.grants(),
    }
