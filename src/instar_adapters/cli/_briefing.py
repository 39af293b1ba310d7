from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec, Scopes, TopicId
from instar_proto.message import public_topic_id

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
def briefing(
    topic: TopicId,
    about: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Prefer the items that bear on this.")
    ] = None,
    budget: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most characters to print.")
    ] = None,
    channel: Annotated[
        str | None, typer.Option(metavar="NAME", help="Include the rules for this channel.")
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
    scopes: Scopes = None,
) -> None:
    """Print a topic's briefing, as the agent gets it."""
    text = common.run(
        lambda instar: instar.briefing(topic, about, budget, scopes=scopes, channel=channel),
        db,
        config,
        model,
    )
    if json:
        common.show_json({"topicId": public_topic_id(topic), "briefing": text})
    elif text:
        common.show(text)
    else:
        common.warn(f"topic {topic} has nothing to brief; `instar-proto show` lists what there is")
