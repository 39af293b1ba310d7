from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_proto.message import public_topic_id
from instar_proto.times import from_iso

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
def show(
    topic: Annotated[str | None, typer.Argument(metavar="[TOPIC]")] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="ISO", help="Apply dates and decay as of this time, not now."),
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
) -> None:
    """List a topic's items with their confidence. With no topic, list the topics."""
    if topic is None:
        names = common.run(lambda instar: instar.topics.names(), db, config, model)
        if json:
            common.show_json({"topics": [public_topic_id(name) for name in names]})
        else:
            common.show("\n".join(names) or "There are no topics.")
        return
    moment = None if at is None else from_iso(at, "--at")
    listed = common.run(lambda instar: instar.topics.refs(topic, at=moment), db, config, model)
    if json:
        common.show_json(listed)
    elif not listed.refs:
        common.show(f"Topic {topic} has no items. `instar-proto show` lists the topics.")
    else:
        common.show_table(
            ("item", "kind", "tier", "confidence", "text"),
            (
                (
                    r.ref_id,
                    "quote" if r.verbatim else r.kind,
                    r.standing + ", pinned" * (r.pinned and not r.retired),
                    f"{r.confidence:.2f}",
                    r.dated_text,
                )
                for r in listed.refs
            ),
        )
