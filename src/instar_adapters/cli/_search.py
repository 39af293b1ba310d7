from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, Scopes, TopicId

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
def search(
    topic: TopicId,
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most items to list.")] = 10,
    scopes: Scopes = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List a topic's items that bear on some text, best first. Faded ones are found too."""
    found = common.run(
        lambda instar: instar.topics.search(topic, query, limit=limit, scopes=scopes), db, config
    )
    if json:
        common.show_json(found)
    elif found.refs:
        rows = (
            (
                r.ref_id,
                "quote" if r.verbatim else r.kind,
                r.standing,
                f"{r.confidence:.2f}",
                r.dated_text,
            )
            for r in found.refs
        )
        common.show_table(("Item", "Kind", "Tier", "Confidence", "Text"), rows)
    else:
        common.warn(f"no item of topic {topic} matches; `instar-proto show` lists what there is")
