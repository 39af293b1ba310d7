"""The commands that export and erase what is stored of people."""

from contextlib import closing, suppress
from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import (
    ConfigFile,
    Db,
    Json,
    ModelSpec,
    OwnTopics,
    PersonId,
    TopicId,
)
from instar_adapters.instar import Instar
from instar_adapters.stores import SQLiteStore
from instar_proto.errors import DamagedData, UsageError
from instar_proto.message import public_topic_id

forget_app = common.new_app()


@forget_app.command(context_settings=common.DASHED_ARGUMENTS)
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


export_person_app = common.new_app()


@export_person_app.command(context_settings=common.DASHED_ARGUMENTS)
def export_person(
    person: PersonId,
    topics: OwnTopics = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Print all that is stored of one person. It is JSON, with or without --json."""
    export = common.run(lambda it: it.export_person(person, topics=topics or ()), db, config)
    common.show_json(export)
    if not export["topics"]:
        common.warn("nobody with that id has written in any topic; an id's case counts")


forget_person_app = common.new_app()


@forget_person_app.command(context_settings=common.DASHED_ARGUMENTS)
def forget_person(
    person: PersonId,
    topics: OwnTopics = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Remove one person's words and id from every topic and area. There is no undo."""
    done = common.run(lambda it: it.forget_person(person, topics=topics or ()), db, config)
    erased, shared = len(done.erased_topics), len(done.shared_topics)
    if json:
        common.show_json(done)
    else:
        common.show(f"Forgot {person}. Topics removed whole: {erased:,}; shared: {shared:,}.")
    if not (erased or shared):
        common.warn("nobody with that id had written in any topic; an id's case counts")


vacuum_app = common.new_app()


@vacuum_app.command()
def vacuum(db: Db = None, config: ConfigFile = None, json: Json = False) -> None:
    """Rewrite a SQLite store, to leave no trace of what was forgotten. Writers wait meanwhile."""
    with closing(common.named_store(db, config)) as store:
        if not isinstance(store, SQLiteStore) or not store.path.exists():
            raise UsageError("there is no SQLite file to rewrite; name one with --db")
        store.open()
        store.vacuum()
    if json:
        common.show_json({"bytes": store.path.stat().st_size})
    else:
        common.show(f"Rewrote {store.path}.")
