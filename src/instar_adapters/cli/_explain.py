from typing import Annotated

import typer
from msgspec.structs import replace

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec, TopicId
from instar_proto.errors import NotFound
from instar_proto.topics.views import RefDiagnostics

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
def explain(
    topic: TopicId,
    item: Annotated[str | None, typer.Argument(metavar="[ITEM]", help="An id from `show`.")] = None,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
) -> None:
    """Show which signals built each item's confidence. No message text is shown."""
    found = common.run(lambda instar: instar.topics.diagnostics(topic), db, config, model)
    if item is not None:
        found = replace(found, refs=[ref for ref in found.refs if ref.ref_id == item])
        if not found.refs:
            raise NotFound(f"topic {topic} has no item {item!r}")
    if json:
        common.show_json(found)
    else:
        common.show("\n\n".join(map(_story, found.refs)) or f"Topic {topic} has no items.")


def _story(ref: RefDiagnostics) -> str:
    kind = "quote" if ref.text is None else ref.kind
    lines = [
        f"{ref.ref_id}  {kind}, {ref.tier}, confidence {ref.confidence:.2f}",
        f"  {ref.text or '(a verbatim quote; `instar-proto show` prints it)'}",
    ]
    if earlier := ref.evidence_count - len(ref.recent_evidence):
        lines.append(f"  ({earlier} earlier signals)")
    for event in ref.recent_evidence:
        limited = f" (weight {event.delta:+.2f})" if event.change != event.delta else ""
        lines.append(
            f"  {event.change:+.2f}{limited}  {event.kind}  {event.at}"
            f"  message {event.source_message_id}"
        )
    notes = {
        f"{-ref.decay_applied:+.2f}  decay since {ref.last_reinforced_at}": ref.decay_applied > 0,
        "held below authoritative: no user has backed it": ref.authority_clamp_applied,
        "held at 0.30: it conflicts with another item": ref.status == "conflicted",
        "retired: the user replaced or retracted it": ref.retired,
    }
    return "\n".join([*lines, *(f"  {note}" for note, applies in notes.items() if applies)])
