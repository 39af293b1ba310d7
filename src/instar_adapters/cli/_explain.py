from collections.abc import Iterable, Iterator
from typing import Annotated

import typer
from msgspec.json import encode
from msgspec.structs import replace

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec, TopicId
from instar_adapters.instar import Instar
from instar_proto.conversation._explanation import Check, Cost, Explanation, Item
from instar_proto.errors import NotFound
from instar_proto.text import one_line
from instar_proto.topics.views import Diagnostics, RefDiagnostics

app = common.new_app()


@app.command(context_settings=common.DASHED_ARGUMENTS)
def explain(
    topic: TopicId,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="An item's id from `show`, or a message's id."),
    ] = None,
    turn: Annotated[
        bool, typer.Option("--turn", help="Explain a turn: that of ID, or else the latest.")
    ] = False,
    refused: Annotated[
        bool, typer.Option("--refused", help="Show the words that a gate refused too.")
    ] = False,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
) -> None:
    """Show why a message was answered as it was, or which signals built each item's confidence.

    Only a turn's explanation shows message text.
    """

    async def find(instar: Instar) -> Diagnostics | Explanation:
        if turn:
            return await instar.explain(topic, name, refused=refused)
        found = await instar.topics.diagnostics(topic)
        refs = [ref for ref in found.refs if name in (None, ref.ref_id)]
        if name is None or refs:
            return replace(found, refs=refs)
        try:
            return await instar.explain(topic, name, refused=refused)
        except NotFound:
            raise NotFound(f"topic {topic} has no item {name!r}, and no such message") from None

    found = common.run(find, db, config, model)
    if json:
        common.show_json(found)
    elif isinstance(found, Explanation):
        common.show("\n".join(_turn(found)))
    else:
        common.show("\n\n".join(map(_story, found.refs)) or f"Topic {topic} has no items.")


def _turn(turn: Explanation) -> Iterator[str]:
    message, briefing = turn.message, turn.briefing
    yield one_line(
        f"Message {message.message_id}, {message.at}, {message.sender or message.author}"
    )
    yield from _quoted(message.text or "(refused; --refused shows it)")
    yield turn.summary
    if turn.cost:
        took = "" if turn.seconds is None else f"Answered in {turn.seconds:.2f} s. "
        yield f"{took}We added {_cost(turn.cost)}."
    if briefing:
        yield "\nBriefed:" if briefing.items or briefing.messages else "\nBriefed: no items"
        yield from _items(briefing.items)
        for quote in briefing.messages:
            yield f"  - from message {quote.message.message_id} of {quote.topic_id}:"
            yield from _quoted(one_line(quote.message.text or "", 200))
        yield from (f"  - the block: {title}" for title in briefing.blocks)
        yield from [f"  {briefing.omitted} more had no room"] * bool(briefing.omitted)
        yield from [f"  {briefing.removed} more have gone since"] * bool(briefing.removed)
    for call in turn.calls:
        yield "\n" + one_line(f"Call {call.tool}: {call.summary}")
        yield from _quoted(encode(call.arguments).decode())
        if call.result is not None:
            yield from _quoted(f"-> {encode(call.result).decode()}")
        yield from _checks(call.checks)
    for number, draft in enumerate(turn.drafts, 1):
        yield f"\nDraft {number}: {draft.summary} ({_cost(draft.cost)})"
        yield from _quoted(draft.text or "[deleted]")
        yield from _checks(draft.checks)
    sent = {draft.text for draft in turn.drafts if draft.fate == "sent"}
    for text in (turn.told, *(answer.text for answer in turn.answers)):
        if text and text not in sent:
            yield from ("\nThe sender was told:", *_quoted(text))
    yield f"\nCaptured: {turn.capture.summary}"
    yield from _items(turn.capture.items)
    for notice in turn.notices:
        yield from (f"\nNotice to the {notice.to}, {notice.at}:", *_quoted(notice.text))
    for asked in turn.prompts:
        yield from (f"\nPrompt {asked.name}:", *_quoted(asked.user))
        if reply := asked.reply or asked.failure:
            yield from ("Reply:", *_quoted(reply))


def _quoted(text: str) -> Iterator[str]:
    """Someone's lines are set off, so that none can pass for one of ours."""
    return (f"  | {line}" for line in text.splitlines())


def _items(items: Iterable[Item]) -> Iterator[str]:
    for item in items:
        facts = (item.role, item.ref_id, f"in {item.topic_id}", "retired since" * item.retired)
        yield f"  - {one_line(item.text)} ({', '.join(filter(None, facts))})"


def _checks(checks: Iterable[Check]) -> Iterator[str]:
    for check in checks:
        yield f"  {check.name}, {check.verdict}: {one_line(check.note)}"
        yield from (f"  {line}" for line in _items(check.items))


def _cost(cost: Cost) -> str:
    tokens = f"{cost.input_tokens:,} tokens in, {cost.output_tokens:,} out"
    return f"{cost.seconds:.2f} s, model calls: {cost.model_calls}, {tokens}"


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
