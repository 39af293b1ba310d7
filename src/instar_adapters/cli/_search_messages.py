from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, TopicId
from instar_adapters.cli._messages import Limit, show_messages

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
def search_messages(
    topic: TopicId,
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    limit: Limit = 10,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List a topic's messages that bear on some text, best first, each by its best passage."""
    found = common.run(
        lambda instar: instar.topics.search_messages(topic, query, limit=limit), db, config
    )
    show_messages(found, json, f"no message of topic {topic} matches")
