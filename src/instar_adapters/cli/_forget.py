from contextlib import suppress
from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec, TopicId
from instar_adapters.instar import Instar
from instar_proto.errors import DamagedData
from instar_proto.message import public_topic_id

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
def forget(
    topic: TopicId,
    item: Annotated[str | None, typer.Argument(metavar="[ITEM]", help="An id from `show`.")] = None,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
) -> None:
    """Remove an item, or a whole topic with its queued work and history. There is no undo."""

    async def remove(instar: Instar) -> int:
        count = int(item is not None)
        if item is None and instar.config.topics.enabled:
            with suppress(DamagedData):
                count = len((await instar.topics.refs(topic)).refs)
        await instar.forget(topic, item)
        return count

    count = common.run(remove, db, config, model)
    if json:
        common.show_json({"topicId": public_topic_id(topic), "forgotten": count})
    elif item:
        common.show(f"Forgot {item}.")
    else:
        common.show(f"Forgot topic {topic}. Items removed: {count:,}.")
    if not count:
        common.warn(
            f"topic {topic} had no items to read; if that is a surprise, check its name in `show`"
        )
