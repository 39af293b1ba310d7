from collections.abc import Sequence
from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, TopicId
from instar_proto.topics._messages import MAX_MESSAGES, MessageView

app = common.new_app()

Limit = Annotated[
    int, typer.Option(min=1, max=MAX_MESSAGES, metavar="N", help="The most messages to list.")
]


@app.command(context_settings=common.DASHED_ARGUMENTS)
def messages(
    topic: TopicId,
    before: Annotated[
        int | None, typer.Option(min=0, metavar="SEQ", help="List the page before this message.")
    ] = None,
    limit: Limit = 50,
    refused: Annotated[
        bool, typer.Option("--refused", help="Show the words that a gate refused too.")
    ] = False,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List a topic's newest messages, redacted, oldest first."""
    found = common.run(
        lambda instar: instar.topics.messages(topic, before=before, limit=limit, refused=refused),
        db,
        config,
    )
    show_messages(found, json, f"no such message of topic {topic} is kept")


def show_messages(found: Sequence[MessageView], as_json: bool, if_none: str) -> None:
    """A message's own lines are set off, so that none can pass for another's heading."""
    if as_json:
        common.show_json({"messages": found})
        return
    if not found:
        common.warn(if_none)
    for each in found:
        undelivered = "" if each.delivered else f"[not delivered: {each.reason}]"
        name = each.sender_name and f"({each.sender_name})"
        parts = (f"#{each.seq}", each.at, each.author, each.sender, name, undelivered)
        common.show(" ".join(" ".join(filter(None, parts)).split()))
        for line in (each.passage or each.text or "").splitlines():
            common.show(f"  | {line}")
        for sentence in each.taken_back:
            common.show(f"  taken back: {' '.join(sentence.split())}")
