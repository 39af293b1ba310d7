"""The commands that write a store to a file, and fill one from files."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from msgspec import Struct

from instar_adapters import _typescript_state as original
from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_adapters.instar import Instar
from instar_adapters.stores import SQLiteStore, backup, store_for
from instar_proto import flow
from instar_proto.errors import DamagedData, UsageError
from instar_proto.topics import Topic

export_app = common.new_app()


@export_app.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Leave out what is damaged, and do not fail.")
    ] = False,
) -> None:
    """Write the whole store, as of one moment, to a private file. A server may be running."""
    name = common.read_config(config).db if db is None else db
    with closing(store_for(name, read_only=True)) as store:
        if isinstance(store, SQLiteStore):
            if not store.path.exists():
                raise UsageError(f"there is no database at {store.path}; name one with --db")
            if file.exists() and file.samefile(store.path):
                raise UsageError(f"{file} is the database itself")
        store.open()
        try:
            counts = backup.export(store, file, skip_damaged=skip_damaged)
        except DamagedData as error:
            fix = "`forget` clears a damaged topic, and --skip-damaged exports all the rest"
            raise DamagedData(f"nothing was exported, as {error}; {fix}") from None
    common.show_counts(f"Exported to {file}", counts, json)


restore_app = common.new_app()


@restore_app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Fill a new or empty store from an export, wholly or not at all."""
    if not file.is_fifo():  # A pipe can be read only once.
        backup.verify(file)  # Before opening, which would leave an empty database behind.
    with closing(common.named_store(db, config)) as store:
        store.open()
        counts = backup.restore(store, file)
    common.show_counts(f"Restored from {file}", counts, json)


import_app = common.new_app()


class _Counts(Struct, rename="camel"):
    topics: int = 0
    refs: int = 0
    new_refs: int = 0
    skipped: list[dict[str, str]] = []
    ignored: list[str] = []


@import_app.command()
def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
) -> None:
    """Import the TypeScript instar's <topicId>.json files. A repeat adds only what is new."""
    files = original.topic_files(folder)

    async def work(instar: Instar) -> _Counts:
        instar.topics.require_on()
        counts = _Counts()
        for path in files:
            name = path.name.encode(errors="replace").decode()
            try:
                found = original.read_topic(path)
                if found is None:
                    common.warn(f"ignored {name}: it is not a topic file")
                    counts.ignored.append(name)
                    continue
                for ref_id in found.blank_refs:
                    common.warn(f"{name}: left out {ref_id}, which has no text")
                counts.new_refs += await instar.driver.run(
                    flow.send(Topic, found.topic, found.state)
                )
                counts.topics += 1
                counts.refs += len(found.state.refs)
            except UsageError as error:
                common.warn(f"skipped {name}: {error!s:.400}")
                counts.skipped.append({"file": name, "error": f"{error!s:.400}"})
        return counts

    counts = common.run(work, db, config, model, create=True)
    if json:
        common.show_json(counts)
    else:
        common.show(
            f"Topics: {counts.topics}. Items: {counts.refs}, of which new: {counts.new_refs}."
            f" Files skipped: {len(counts.skipped)}."
        )
    if counts.skipped:
        raise typer.Exit(1)
