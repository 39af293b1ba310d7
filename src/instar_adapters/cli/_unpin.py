from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, TopicId

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
def unpin(
    topic: TopicId,
    item: Annotated[str, typer.Argument(metavar="ITEM", help="An id from `show` or `search`.")],
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Let a pinned item fade, and compete for room, like any other."""
    common.run(lambda instar: instar.topics.unpin(topic, item), db, config)
    if json:
        common.show_json({"refId": item, "pinned": False})
    else:
        common.show(f"Unpinned {item}.")
