from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli import _paging as paging
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_proto.hub import views

app = common.new_app("Read the hub gate's audit log and the conversations in the hub.")


@app.command()
def audit(
    commands: Annotated[
        bool, typer.Option("--commands", help="List only what was taken for a command.")
    ] = False,
    since: paging.Since = None,
    limit: paging.Limit = 20,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List the latest decisions, and sum up what enforcing consumes or would consume."""
    start = paging.start(since)
    page = common.run(
        lambda instar: instar.hub.report(limit=limit, since=start, commands=commands), db, config
    )
    if json:
        common.show_json(page)
        return
    summary = page.summary
    if not summary.total:
        common.show("There are no decisions. The gate runs once [hub] has a mode and a topic.")
        return
    if page.records:
        common.show_table(
            ("time", "decision", "reason", "target", "confidence", "message"),
            (
                (r.at, r.decision, r.reason, r.target_topic_id, f"{r.confidence:.2f}", r.preview)
                for r in page.records
            ),
        )
        common.show("")
    common.show(
        f"Decisions: {summary.total}. Consumed: {summary.swallowed}. "
        f"Going live would have consumed: {summary.would_swallow}. "
        f"Passed: {summary.passed} ({summary.failed_open} with no model's verdict)."
    )
    common.show(f"By reason: {paging.counted(summary.by_reason)}")


@app.command(name="list")
def list_conversations(db: Db = None, config: ConfigFile = None, json: Json = False) -> None:
    """List the waiting and the bound conversations."""
    found = views.conversation_list(
        common.run(lambda instar: instar.hub.conversations(), db, config)
    )
    if json:
        common.show_json(found)
    elif found.conversations:
        common.show_table(
            ("thread", "surfaced", "topic", "peer", "subject"),
            (
                (
                    c.thread_id,
                    c.surfaced_at,
                    c.topic_id if c.bound else "waiting",
                    c.peer,
                    c.subject,
                )
                for c in found.conversations
            ),
        )
    else:
        common.show("No conversation has been surfaced.")
