from typing import Annotated

import typer
from msgspec.structs import astuple

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_adapters.instar import Instar
from instar_proto.errors import UsageError
from instar_proto.topics import BacklogReport

app = common.new_app()


@app.command()
def backlog(
    retry: Annotated[
        list[str] | None,
        typer.Option(metavar="TOPIC", help="Queue this topic's set-aside messages again."),
    ] = None,
    message: Annotated[
        str | None, typer.Option(metavar="ID", help="With --retry, only this message.")
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Show the messages that wait for a model, and those set aside as it failed on them.

    What is retried is read by the running service or program, not by this command.
    """
    if message is not None and not retry:
        raise UsageError("--message needs --retry TOPIC")

    async def work(instar: Instar) -> BacklogReport:
        for topic in retry or ():
            await instar.topics.retry(topic, message)
        return await instar.topics.backlog()

    report = common.run(work, db, config)
    if json:
        common.show_json(report)
        return
    if report.topics:
        rows = (
            (row.topic_id, row.waiting, round(row.age_seconds), row.failure, row.retry_at)
            for row in report.topics
        )
        common.show_table(("topic", "waiting", "seconds", "failure", "next try"), rows)
    else:
        common.show("No message waits to be read.")
    if report.set_aside:
        common.show("\nSet aside; --retry TOPIC queues them again:")
        common.show_table(("topic", "id", "failure", "since"), map(astuple, report.set_aside))
