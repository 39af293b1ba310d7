"""`instar.permissions`: tool calls, grants and the ledger. `receive` runs the gate on messages."""

from collections.abc import Awaitable, Callable

from instar_adapters._area import Area, Check, page_of
from instar_adapters._arguments import Id, TopicId, check_anomaly, optional_topic
from instar_proto import flow, permissions
from instar_proto.errors import ConfigError
from instar_proto.machine import Logged
from instar_proto.message import optional_id
from instar_proto.permissions import Grant, LookUpRole, PermissionVerdict, views
from instar_proto.permissions.events import Issue, Revoke
from instar_proto.permissions.machine import Grants
from instar_proto.permissions.settings import Role
from instar_proto.permissions.views import LEDGER, summarise
from instar_proto.times import HOUR


class PermissionsArea(Area):
    """Who may have what done: the check, grants, and the ledger of verdicts."""

    _section = "permissions"

    _has_directory = False

    def use_roles(self, role_of: Callable[[str], Awaitable[Role | None]]) -> None:
        """Look up users who are not in the settings. None is a stranger, and an error a refusal."""
        settings = self._config.permissions
        if settings.mode is None and not settings.enabled:
            raise ConfigError('use_roles needs [permissions] mode = "observe" or "enforce"')

        async def look_up(task: LookUpRole) -> Role | None:
            return None if task.user_id is None else await role_of(task.user_id)

        self._has_directory = True
        self._driver.handle(LookUpRole, look_up)

    async def authorize(
        self,
        sender: Id | int | None,
        action: str,
        *,
        topic: TopicId | int | None = None,
        channel: Id | None = None,
        anomaly: float | None = None,
    ) -> PermissionVerdict:
        """Say whether a person may have something done. Call it in a tool, before the tool acts.

        It asks no model, and writes to the ledger.

        Args:
            sender: Their id. None is a stranger.
            action: `read`, `low-write`, `operational`, a floor action such as `money-movement`, or
                a name in `[permissions.tools]`.
            topic, channel: For the ledger.
            anomaly: Your own score, from 0 to 1, of how unlike them the request is.

        Returns:
            A verdict that is true only if the rules allow it, also while the gate only observes.
            Its `reply` words a no.

        Raises:
            FeatureOff: The permission gate is off.
            UsageError: The action is unknown.
        """
        judging = permissions.authorize(
            self._config.permissions,
            optional_id(sender, "sender"),
            action,
            topic=optional_topic(topic),
            channel=optional_id(channel, "channel"),
            anomaly=check_anomaly(anomaly),
        )
        return await self._driver.run(judging)

    async def grant(
        self, user: Id | int, scope: str, *, by: Id | int, seconds: float = HOUR
    ) -> Grant:
        """Let a user ask for one floor action, for a while.

        Args:
            user: Their id. They must have a role.
            scope: The floor action, such as `money-movement`.
            by: Who authorises it. The caller vouches for them.
            seconds: How long it lasts: an hour by default, 366 days at most.

        Returns:
            The grant, whose `id` is for `revoke`.

        Raises:
            UsageError: An argument is not valid, or `by` is the user.
        """
        return await self._driver.run(flow.send(Grants, "", Issue(scope, user, by, seconds)))

    async def grants(self, *, ended: bool = False) -> list[Grant]:
        """The active grants, and with `ended` the expired and revoked ones too."""
        listing = flow.read(Grants, "", lambda machine, now: machine.listed(now, ended=ended))
        return await self._driver.run(listing)

    async def revoke(self, grant_id: str) -> Grant:
        """End a grant at once, and give it as it now is. Raises `NotFound` for an unknown id."""
        return await self._driver.run(flow.send(Grants, "", Revoke(grant_id)))

    async def ledger(
        self, *, limit: int = 100, after: int | None = None, since: float | None = None
    ) -> list[Logged[PermissionVerdict]]:
        """The first verdicts past the cursor `after` (a `seq`), or else the newest."""
        return await self._driver.run(flow.entries(LEDGER, limit, after=after, since=since))

    async def report(
        self,
        *,
        limit: int = 100,
        after: int | None = None,
        since: float | None = None,
        stopped: bool = False,
    ) -> views.LedgerPage:
        """A summary of the ledger and a page of it; with `stopped`, of what was not allowed."""
        rows = await self.ledger(limit=LEDGER.keep_entries, since=since)
        chosen = [row for row in rows if not (stopped and row.entry.allowed)]
        summary = summarise(row.entry for row in rows)
        return views.ledger_page(summary, page_of(chosen, limit, after))

    async def _checks(self) -> list[Check]:
        settings, name = self._config.permissions, "permissions"
        if not settings.enabled:
            return []
        mode = settings.mode or "observe"
        if not (settings.has_roles or self._has_directory):
            fix = "list them in [permissions.users], unless your program calls use_roles"
            return [Check(name, "warning", f"{mode}, but there are no users", fix)]
        if settings.ask_freely:
            return [Check(name, "ok", f"{mode}, on tool calls alone: any unchecked tool is open")]
        if not self._config.models.has_judge:
            detail = f"{mode} with the heuristic alone, which is not a security boundary"
            return [Check(name, "warning", detail, "name a model, and call authorize in tools")]
        return [Check(name, "ok", f"{mode}, with {len(settings.users)} listed users")]
