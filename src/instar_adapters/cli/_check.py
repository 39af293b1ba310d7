import sys
from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec, Scopes, TopicId

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
def check(
    topic: TopicId,
    draft: Annotated[str, typer.Argument(metavar="DRAFT", help="Its text, or - for stdin.")],
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
    scopes: Scopes = None,
) -> None:
    """Check a draft against what the user has established. This needs a real model."""
    text = sys.stdin.read() if draft == "-" else draft
    if not text.strip():
        raise typer.BadParameter("the draft is empty")
    verdict = common.run(
        lambda instar: instar.topics.check(topic, text, scopes=scopes), db, config, model
    )
    if json:
        common.show_json(verdict)
        return
    if verdict.fire:
        common.show(f"{verdict.kind}: {verdict.reason}.\n{verdict.suggested_rewrite_hint}")
    elif not verdict.checked:
        common.show(f"The draft was {verdict.reason}.")
    elif not verdict.goes_against:
        common.show("Checked: the draft goes against nothing that is tracked.")
    for clash in verdict.goes_against:
        common.show(f"Goes against {clash.ref_id} ({clash.tier}): {clash.ref_text}")
    if not verdict.caught_up:
        common.warn("some messages are not yet captured, so the items may be out of date")
