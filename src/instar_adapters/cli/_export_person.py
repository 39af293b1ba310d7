from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, OwnTopics, PersonId

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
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
