from pathlib import Path
from typing import Annotated

import typer
from msgspec import Struct

from instar_adapters import _original as original
from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_adapters.instar import Instar
from instar_proto import flow
from instar_proto.errors import UsageError
from instar_proto.topics import Topic

app = common.new_app()


class _Counts(Struct, rename="camel"):
    topics: int = 0
    refs: int = 0
    new_refs: int = 0
    skipped: list[dict[str, str]] = []
    ignored: list[str] = []


@app.command()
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
