from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, OwnTopics, PersonId

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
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
