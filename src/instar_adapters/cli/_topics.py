"""The commands that read, search and explain a topic, check a draft against it, and pin items."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import typer
from msgspec.json import encode
from msgspec.structs import replace

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec, Scopes, TopicId
from instar_adapters.instar import Instar
from instar_proto.errors import NotFound
from instar_proto.internal.conversation import Check, Cost, Explanation, Item
from instar_proto.internal.topics import MAX_MESSAGES, MessageView
from instar_proto.message import public_topic_id
from instar_proto.text import one_line
from instar_proto.times import from_iso
from instar_proto.topics.views import Diagnostics, RefDiagnostics

show_app = common.new_app()


@show_app.command(context_settings=common.DASHED_ARGUMENTS)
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


briefing_app = common.new_app()


@briefing_app.command(context_settings=common.DASHED_ARGUMENTS)
def briefing(
    topic: TopicId,
    about: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Prefer the items that bear on this.")
    ] = None,
    budget: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most characters to print.")
    ] = None,
    channel: Annotated[
        str | None, typer.Option(metavar="NAME", help="Include the rules for this channel.")
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
    scopes: Scopes = None,
) -> None:
    """Print a topic's briefing, as the agent gets it."""
    text = common.run(
        lambda instar: instar.briefing(topic, about, budget, scopes=scopes, channel=channel),
        db,
        config,
        model,
    )
    if json:
        common.show_json({"topicId": public_topic_id(topic), "briefing": text})
    elif text:
        common.show(text)
    else:
        common.warn(f"topic {topic} has nothing to brief; `instar-proto show` lists what there is")


search_app = common.new_app()


@search_app.command(context_settings=common.DASHED_ARGUMENTS)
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


messages_app = common.new_app()

Limit = Annotated[
    int, typer.Option(min=1, max=MAX_MESSAGES, metavar="N", help="The most messages to list.")
]


@messages_app.command(context_settings=common.DASHED_ARGUMENTS)
def messages(
    topic: TopicId,
    before: Annotated[
        int | None, typer.Option(min=0, metavar="SEQ", help="List the page before this message.")
    ] = None,
    limit: Limit = 50,
    refused: Annotated[
        bool, typer.Option("--refused", help="Show the words that a gate refused too.")
    ] = False,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List a topic's newest messages, redacted, oldest first."""
    found = common.run(
        lambda instar: instar.topics.messages(topic, before=before, limit=limit, refused=refused),
        db,
        config,
    )
    show_messages(found, json, f"no such message of topic {topic} is kept")


def show_messages(found: Sequence[MessageView], as_json: bool, if_none: str) -> None:
    """A message's own lines are set off, so that none can pass for another's heading."""
    if as_json:
        common.show_json({"messages": found})
        return
    if not found:
        common.warn(if_none)
    for each in found:
        undelivered = "" if each.delivered else f"[not delivered: {each.reason}]"
        name = each.sender_name and f"({each.sender_name})"
        parts = (f"#{each.seq}", each.at, each.author, each.sender, name, undelivered)
        common.show(" ".join(" ".join(filter(None, parts)).split()))
        for line in (each.passage or each.text or "").splitlines():
            common.show(f"  | {line}")
        for sentence in each.taken_back:
            common.show(f"  taken back: {' '.join(sentence.split())}")


search_messages_app = common.new_app()


@search_messages_app.command(context_settings=common.DASHED_ARGUMENTS)
def search_messages(
    topic: TopicId,
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    limit: Limit = 10,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List a topic's messages that bear on some text, best first, each by its best passage."""
    found = common.run(
        lambda instar: instar.topics.search_messages(topic, query, limit=limit), db, config
    )
    show_messages(found, json, f"no message of topic {topic} matches")


pin_app = common.new_app()


@pin_app.command(context_settings=common.DASHED_ARGUMENTS)
def pin(
    topic: TopicId,
    item: Annotated[str, typer.Argument(metavar="ITEM", help="An id from `show` or `search`.")],
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Put an item first in line for every briefing, and keep it from fading."""
    common.run(lambda instar: instar.topics.pin(topic, item), db, config)
    if json:
        common.show_json({"refId": item, "pinned": True})
    else:
        common.show(f"Pinned {item}.")


unpin_app = common.new_app()


@unpin_app.command(context_settings=common.DASHED_ARGUMENTS)
def unpin(
    topic: TopicId,
    item: Annotated[str, typer.Argument(metavar="ITEM", help="An id from `show` or `search`.")],
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Let a pinned item fade, and compete for room, like any other."""
    common.run(lambda instar: instar.topics.unpin(topic, item), db, config)
    if json:
        common.show_json({"refId": item, "pinned": False})
    else:
        common.show(f"Unpinned {item}.")


check_app = common.new_app()


@check_app.command(context_settings=common.DASHED_ARGUMENTS)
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


explain_app = common.new_app()


@explain_app.command(context_settings=common.DASHED_ARGUMENTS)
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
