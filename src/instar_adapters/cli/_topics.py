"""The commands that read, search and explain a topic, check a draft against it, and pin items."""

import sys
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer
from msgspec.json import encode
from msgspec.structs import replace

from instar_adapters.areas.topics import TopicsArea
from instar_adapters.cli._command import WITH_MODEL, Options, Scopes, TopicId, command
from instar_adapters.cli._output import Hint, Output, Table, Text
from instar_adapters.instar import Instar
from instar_proto.errors import NotFound
from instar_proto.internal.conversation import Check, Cost, Explanation, Item
from instar_proto.internal.topics import MessageView
from instar_proto.message import public_topic_id
from instar_proto.text import one_line
from instar_proto.times import from_iso
from instar_proto.topics import ArcVerdict
from instar_proto.topics.views import RefDiagnostics, RefList

ItemId = Annotated[str, typer.Argument(metavar="ITEM", help="An id from `show` or `search`.")]


@command(takes=WITH_MODEL)
async def show(
    instar: Instar,
    topic: Annotated[str | None, typer.Argument(metavar="[TOPIC]")] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="ISO", help="Apply dates and decay as of this time, not now."),
    ] = None,
) -> Output:
    """List a topic's items with their confidence. With no topic, list the topics."""
    if topic is None:
        names = await instar.topics.names()
        return Output(
            {"topics": list(map(public_topic_id, names))}, names or "There are no topics."
        )
    listed = await instar.topics.refs(topic, at=None if at is None else from_iso(at, "--at"))
    none = f"Topic {topic} has no items. `instar-proto show` lists the topics."
    if scopes := await instar.topics.read(topic, lambda it, _: it.written_scopes):
        none = f"Topic {topic} has no items of its own. It writes to {', '.join(scopes)}."
    return Output(listed, _item_table(listed, none))


@command(of=Instar.briefing, takes=WITH_MODEL)
def briefing(result: str, topic: str) -> Output:
    """Print a topic's briefing, as the agent gets it."""
    none = Hint(f"topic {topic} has nothing to brief; `instar-proto show` lists what there is")
    return Output({"topicId": public_topic_id(topic), "briefing": result}, result or none)


@command(of=TopicsArea.search)
def search(result: RefList, topic: str) -> Output:
    """List a topic's items that bear on some text, best first. Faded ones are found too."""
    none = Hint(f"no item of topic {topic} matches; `instar-proto show` lists what there is")
    return Output(result, _item_table(result, none))


def _item_table(listed: RefList, if_empty: Text) -> Table:
    rows = (
        (
            ref.ref_id,
            "quote" if ref.verbatim else ref.kind,
            ref.standing + ", pinned" * (ref.pinned and not ref.retired),
            f"{ref.confidence:.2f}",
            ref.dated_text,
        )
        for ref in listed.refs
    )
    return Table(("item", "kind", "tier", "confidence", "text"), rows, if_empty)


@command(of=TopicsArea.messages)
def messages(result: list[MessageView], topic: str) -> Output:
    none = Hint(f"no such message of topic {topic} is kept")
    return Output({"messages": result}, map(_message, result) if result else none)


@command(of=TopicsArea.search_messages)
def search_messages(result: list[MessageView], topic: str) -> Output:
    """List a topic's messages that bear on some text, best first, each by its best passage."""
    none = Hint(f"no message of topic {topic} matches")
    return Output({"messages": result}, map(_message, result) if result else none)


def _message(message: MessageView) -> Iterator[str]:
    undelivered = "" if message.delivered else f"[not delivered: {message.reason}]"
    name = message.sender_name and f"({message.sender_name})"
    parts = (f"#{message.seq}", message.at, message.author, message.sender, name, undelivered)
    yield " ".join(" ".join(filter(None, parts)).split())
    yield from _quoted(message.passage or message.text or "")
    for sentence in message.taken_back:
        yield f"  taken back: {' '.join(sentence.split())}"


@command(of=TopicsArea.pin)
def pin(ref_id: ItemId) -> Output:
    return Output({"refId": ref_id, "pinned": True}, f"Pinned {ref_id}.")


@command(of=TopicsArea.unpin)
def unpin(ref_id: ItemId) -> Output:
    return Output({"refId": ref_id, "pinned": False}, f"Unpinned {ref_id}.")


@command(takes=WITH_MODEL)
def check(
    options: Options,
    topic: TopicId,
    draft: Annotated[str, typer.Argument(metavar="DRAFT", help="Its text, or - for stdin.")],
    scopes: Scopes = None,
) -> Output:
    """Check a draft against what the user has established, not the rules. It needs a model."""
    text = sys.stdin.read() if draft == "-" else draft
    if not text.strip():
        raise typer.BadParameter("the draft is empty")
    verdict = options.run(lambda instar: instar.topics.check(topic, text, scopes=scopes))
    return Output(verdict, _verdict(verdict))


def _verdict(verdict: ArcVerdict) -> Iterator[Text]:
    if verdict.fire:
        yield f"{verdict.kind}: {verdict.reason}.\n{verdict.suggested_rewrite_hint}"
    elif not verdict.checked:
        yield f"The draft was {verdict.reason}."
    elif not verdict.goes_against:
        yield "Checked: the draft goes against nothing that is tracked."
    for clash in verdict.goes_against:
        yield f"Goes against {clash.ref_id} ({clash.tier}): {clash.ref_text}"
    if not verdict.caught_up:
        yield Hint("some messages are not yet captured, so the items may be out of date")


@command(takes=WITH_MODEL)
async def explain(
    instar: Instar,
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
) -> Output:
    """Show why a turn went as it did, or which signals built each item's confidence.

    Only a turn's explanation shows message text.
    """
    if not turn:
        found = await instar.topics.diagnostics(topic)
        refs = [ref for ref in found.refs if name in (None, ref.ref_id)]
        if name is None or refs:
            stories = "\n\n".join(map(_story, refs))
            return Output(replace(found, refs=refs), stories or f"Topic {topic} has no items.")
    try:
        explanation = await instar.explain(topic, name, refused=refused)
    except NotFound:
        if turn:
            raise
        raise NotFound(f"topic {topic} has no item {name!r}, and no such message") from None
    return Output(explanation, _turn(explanation))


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
    """Set off someone's lines, so that none can pass for one of ours."""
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
