from typing import Annotated

import typer
from msgspec.structs import astuple

from instar_adapters.cli import _common as common
from instar_adapters.cli import _paging as paging
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_adapters.instar import Instar
from instar_proto.permissions import FloorAction, views
from instar_proto.times import HOUR

app = common.new_app("Read the permission ledger and manage grants.")


@app.command()
def ledger(
    stopped: Annotated[
        bool, typer.Option("--stopped", help="List only what was not allowed.")
    ] = False,
    since: paging.Since = None,
    limit: paging.Limit = 20,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List the latest verdicts, and sum up what enforcing stops or would stop."""
    start = paging.start(since)
    page = common.run(
        lambda instar: instar.permissions.report(limit=limit, since=start, stopped=stopped),
        db,
        config,
    )
    if json:
        common.show_json(page)
        return
    summary = page.summary
    if not summary.total:
        common.show("There are no verdicts. The gate runs once [permissions] has a mode or users.")
        return
    if page.records:
        common.show_table(
            ("time", "user", "role", "action", "tier", "decision", "basis", "enforced", "topic"),
            map(_cells, page.records),
        )
        common.show("")
    common.show(
        f"Verdicts: {summary.total}. Allowed: {summary.allowed}. Stopped: {summary.blocked}. "
        f"Enforcing would have stopped: {summary.would_block}."
    )
    common.show(f"By basis: {paging.counted(summary.by_basis)}")
    if summary.without_model:
        common.show(f"By the heuristic alone: {paging.counted(summary.without_model)}")
    if summary.most_stopped:
        common.show("\nNot allowed most often:")
        common.show_table(("user", "role", "basis", "count"), map(astuple, summary.most_stopped))


def _cells(row: views.LedgerRow) -> tuple[object, ...]:
    asked = (row.at, row.user_id, row.role, row.action, row.tier)
    return (*asked, row.decision, row.basis, "yes" if row.enforced else "no", row.topic)


@app.command()
def grant(
    user: Annotated[str, typer.Argument(metavar="USER", help="The platform's user id.")],
    scope: Annotated[str, typer.Argument(metavar="SCOPE", help=", ".join(FloorAction))],
    by: Annotated[str, typer.Option(metavar="USER", help="Who authorises it.")],
    hours: Annotated[float, typer.Option(metavar="N", help="How long it lasts.")] = 1,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Let a user ask for one floor action, for a while."""

    async def issue(instar: Instar) -> views.GrantView:
        issued = await instar.permissions.grant(user, scope.lower(), by=by, seconds=hours * HOUR)
        settings = instar.config.permissions
        if settings.users and user not in settings.users and not settings.default_role:
            common.warn(f"{user} is not in [permissions.users]; a grant needs a registered user")
        return views.grant_view(issued, instar.driver.clock.now())

    _show_grant(common.run(issue, db, config, create=True), json)


@app.command(name="list")
def list_grants(
    ended: Annotated[bool, typer.Option("--all", help="Include expired and revoked ones.")] = False,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List the active grants."""

    async def read(instar: Instar) -> views.GrantList:
        grants = await instar.permissions.grants(ended=ended)
        return views.grant_list(grants, instar.driver.clock.now())

    listed = common.run(read, db, config)
    if json:
        common.show_json(listed)
    elif listed.grants:
        headings = ("id", "scope", "user", "by", "state", "issued", "expires")
        common.show_table(headings, map(astuple, listed.grants))
    else:
        common.show("There are no grants." if ended else "There are no active grants.")


@app.command()
def revoke(
    grant_id: Annotated[str, typer.Argument(metavar="ID")],
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """End a grant now."""

    async def end(instar: Instar) -> views.GrantView:
        revoked = await instar.permissions.revoke(grant_id)
        return views.grant_view(revoked, instar.driver.clock.now())

    _show_grant(common.run(end, db, config), json)


def _show_grant(view: views.GrantView, json: bool) -> None:
    if json:
        common.show_json(view)
    else:
        state = f"until {view.expires_at}" if view.state == "active" else view.state
        common.show(f"{view.id}: {view.scope} for {view.granted_to}, {state}")
