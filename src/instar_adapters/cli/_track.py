"""`instar-proto track`, which reads a chat's export into topics."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from instar_adapters.cli._command import (
    WITH_MODEL,
    Options,
    command,
)
from instar_adapters.cli._output import Output, Table, show, warn
from instar_adapters.instar import Instar
from instar_adapters.transcripts import read_export
from instar_adapters.transcripts._export import Export, Transcript
from instar_proto.internal.topics import MOST_IN_PARTS, Backfilled
from instar_proto.message import public_topic_id
from instar_proto.text import one_line, redact
from instar_proto.times import iso
from instar_proto.topics import Topic

_LONG = 200
_MANY_CHATS = 10


@command(takes=WITH_MODEL)
def track(
    options: Options,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A chat file, folder or ZIP.")],
    topic: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Put it all in this topic, not one for each chat."),
    ] = None,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The agent's name or id in the file. May be repeated."),
    ] = None,
    list_only: Annotated[
        bool, typer.Option("--list", help="List the conversations, and store nothing.")
    ] = False,
    pick: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHICH",
            help="Read only these conversations: numbers from --list (3 or 2-5,9), a topic id,"
            " or part of a title. May be repeated.",
        ),
    ] = None,
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", help="The order of a WhatsApp chat's dates."),
    ] = None,
    max_items: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Items to print in each section.")
    ] = None,
) -> Output:
    """Read a chat, store what its user established, and print the briefing.

    It reads exports of ChatGPT, Claude, Open WebUI, AI Studio, Telegram, Slack, WhatsApp and
    Discord; sessions of Claude Code, Codex, Gemini CLI, OpenClaw, Aider and SpecStory; OpenAI,
    Anthropic, Gemini, LangChain and ShareGPT messages; and text with User: and Assistant: lines.
    Running it again, on the same chat or a longer export, counts nothing twice.
    """
    whole = read_export(file, agent or (), day_first=day_first)
    export = whole.pick(pick) if pick else whole
    for warning in export.warnings:
        warn(warning)
    if not options.json:
        show(_account_lines(whole))
    if list_only:
        return _listing(whole, export)
    chats = export.transcripts if topic is None else [export.merged(topic)]
    if not any(message.author == "agent" for chat in chats for message in chat.messages):
        warn("every message is taken for a user's; if the agent wrote some, use --agent")

    said = (m.text for chat in chats for m in chat.messages if m.author == "user")
    if too_long := sum(len(text) > MOST_IN_PARTS for text in said):
        warn(f"{_messages(too_long)} over {MOST_IN_PARTS:,} characters: not read whole")

    async def work(instar: Instar) -> Output:
        if instar.config.models.has_judge and not pick and len(export.transcripts) > _MANY_CHATS:
            warn(
                f"sending all {len(export.transcripts):,} conversations to the model;"
                " --list shows them and --pick takes some"
            )
        results = await _capture(instar, chats)
        topics = []
        for chat, result in zip(chats, results, strict=True):
            if options.json:
                topics.append(await _as_json(instar, chat, result))
            else:
                await _print(instar, chat, result, max_items)
            if reason := await _why_unread(instar, chat, result):
                warn(f"topic {chat.topic}: {reason}")
        model = instar.models.description
        text = [f"Model: {model}"]
        if not instar.config.models.has_judge:
            text.append("It quotes the user and judges nothing; --model names one that does.")
        return Output({"topics": topics, "model": model, **_account(whole)}, text)

    return options.run(work, create=True)


def _account(export: Export) -> dict[str, Any]:
    return {"format": ", ".join(export.formats), "skipped": export.skipped}


def _account_lines(export: Export) -> list[str]:
    counts = ", ".join(f"{kind} ({count:,})" for kind, count in export.skipped.items())
    return [f"Format: {', '.join(export.formats)}", f"Skipped: {counts or 'nothing'}", ""]


def _listing(whole: Export, picked: Export) -> Output:
    wanted = {chat.topic for chat in picked.transcripts}
    chats = [(n, chat) for n, chat in enumerate(whole.transcripts, 1) if chat.topic in wanted]
    topics = [
        {
            "number": number,
            "topicId": public_topic_id(chat.topic),
            "title": chat.title,
            "messages": len(chat.messages),
            "startedAt": _started(chat),
        }
        for number, chat in chats
    ]
    rows = (
        (number, chat.topic, (_started(chat) or "")[:10], len(chat.messages), _caption(chat))
        for number, chat in chats
    )
    table = Table(("#", "topic", "started", "messages", "title"), rows)
    return Output({"topics": topics, **_account(whole)}, table)


def _started(chat: Transcript) -> str | None:
    return next((iso(message.at) for message in chat.messages if message.at), None)


def _caption(chat: Transcript) -> str:
    """A chat's title, or for a session, which has none, how it began."""
    opening = next((message.text for message in chat.messages if message.author == "user"), "")
    return chat.title or f'"{one_line(redact(opening[:500]), 60)}"'


async def _capture(instar: Instar, chats: list[Transcript]) -> list[Backfilled]:
    total, before, shown = sum(len(chat.messages) for chat in chats), 0, 0
    if instar.config.models.has_judge:
        calls = sum([await instar.topics.expected_calls(c.topic, c.messages) for c in chats])
        print(f"{_messages(total)}; model calls expected: {calls:,}", file=sys.stderr)
    is_terminal = sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=not is_terminal) as bar:
        task = bar.add_task("Reading", total=total)

        def progress(before: int, count: int) -> None:
            nonlocal shown
            done = before + count
            bar.update(task, completed=done)
            is_slow = total >= _LONG or done < total
            if not is_terminal and is_slow and done - shown >= total / 20:
                print(f"{done:,} of {total:,} messages", file=sys.stderr)
                shown = done

        results: list[Backfilled] = []
        has_given_up = False
        for chat in chats:
            if has_given_up:
                unread = await _count(instar, chat, Topic.lacks)
                results.append(Backfilled(0, unread, results[-1].failure))
                continue
            report = partial(progress, before)
            result = await instar.topics.backfill(chat.topic, chat.messages, on_progress=report)
            results.append(result)
            if chat.title and result.new:
                await instar.topics.set_title(chat.topic, chat.title)
            before += len(chat.messages)
            has_given_up = await instar.topics.read(chat.topic, lambda t, _: t.has_given_up)
    return results


async def _count(instar: Instar, chat: Transcript, test: Callable[[Topic, str], bool]) -> int:
    return await instar.topics.read(
        chat.topic, lambda topic, _: sum(test(topic, message.id) for message in chat.messages)
    )


async def _why_unread(instar: Instar, chat: Transcript, result: Backfilled) -> str | None:
    if result.degraded:
        return (
            f"{_messages(result.degraded)} not read, because the model failed ({result.failure});"
            " run this again to retry"
        )
    afresh = "to read the chat afresh, give a new --topic"
    if dropped := await _count(instar, chat, Topic.has_dropped):
        return f"{_messages(dropped)} forgotten or deleted, and not read again; {afresh}"
    if not result.new and instar.config.models.has_judge:
        return f"every message was read before, so the model was not asked; {afresh}"
    return None


def _messages(count: int) -> str:
    return f"{count:,} message{'s' * (count != 1)}"


async def _as_json(instar: Instar, chat: Transcript, result: Backfilled) -> dict[str, Any]:
    listed = await instar.topics.refs(chat.topic)
    return {
        "topicId": listed.topic_id,
        "title": chat.title,
        "refs": listed.refs,
        "messages": len(chat.messages),
        "new": result.new,
        "degraded": result.degraded,
    }


async def _print(instar: Instar, chat: Transcript, result: Backfilled, most: int | None) -> None:
    last = max((message.at or 0 for message in chat.messages), default=0)

    def briefing(topic: Topic, now: float) -> str:
        text = topic.briefing(now, most).text
        if not text and last and (then := topic.briefing(last, most).text):
            return f"All of it has faded with age. On {iso(last)[:10]} it stood as:\n{then}"
        return text or "Nothing stands yet."

    title = f" ({chat.title})" if chat.title else ""
    show(f"Topic {chat.topic}{title}: {_messages(len(chat.messages))}, {result.new:,} new")
    show(await instar.topics.read(chat.topic, briefing) + "\n")
