"""The commands that copy a store, fill one, erase from it, and show the work that it holds."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec import Struct
from msgspec.structs import astuple

from instar_adapters import _typescript_state as original
from instar_adapters.cli._command import (
    WITH_MODEL,
    Options,
    TopicId,
    command,
)
from instar_adapters.cli._output import Output, Table, Text, warn
from instar_adapters.instar import Instar
from instar_adapters.stores import SQLiteStore, backup, store_for
from instar_proto import flow
from instar_proto.conversation import ForgottenPerson
from instar_proto.errors import DamagedData, UsageError
from instar_proto.message import public_topic_id
from instar_proto.topics import Topic

File = Annotated[Path, typer.Argument(metavar="FILE")]
PersonId = Annotated[str, typer.Argument(metavar="PERSON", help="Their id as a sender.")]


# Copying and filling


@command()
def export(
    options: Options,
    file: File,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Leave out what is damaged, and do not fail.")
    ] = False,
) -> Output:
    """Write the whole store, as of one moment, to a private file. A server may be running."""
    if missing := options.missing_file:
        raise UsageError(f"there is no database at {missing}; name one with --db")
    with closing(store_for(options.store_name, read_only=True)) as store:
        if isinstance(store, SQLiteStore) and file.exists() and file.samefile(store.path):
            raise UsageError(f"{file} is the database itself")
        store.open()
        try:
            counts = backup.export(store, file, skip_damaged=skip_damaged)
        except DamagedData as error:
            fix = "`forget` clears a damaged topic, and --skip-damaged exports all the rest"
            raise DamagedData(f"nothing was exported, as {error}; {fix}") from None
    return _counted(f"Exported to {file}", counts)


@command()
def restore(options: Options, file: File) -> Output:
    """Fill a new or empty store from an export, wholly or not at all."""
    if not file.is_fifo():  # A pipe can be read only once.
        backup.verify(file)  # Before opening, which would leave an empty database behind.
    with closing(store_for(options.store_name)) as store:
        store.open()
        counts = backup.restore(store, file)
    return _counted(f"Restored from {file}", counts)


def _counted(done: str, counts: dict[str, int]) -> Output:
    return Output(counts, f"{done}: {', '.join(f'{name} {n:,}' for name, n in counts.items())}.")


class _Counts(Struct, rename="camel"):
    topics: int = 0
    refs: int = 0
    new_refs: int = 0
    skipped: list[dict[str, str]] = []
    ignored: list[str] = []


@command(takes=WITH_MODEL)
def import_(options: Options, folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> Output:
    """Import the TypeScript instar's <topicId>.json files. A repeat adds only what is new."""
    files = original.topic_files(folder)
    counts = options.run(lambda instar: _import(instar, files), create=True)
    text = (
        f"Topics: {counts.topics}. Items: {counts.refs}, of which new: {counts.new_refs}."
        f" Files skipped: {len(counts.skipped)}."
    )
    return Output(counts, text, failed=bool(counts.skipped))


async def _import(instar: Instar, files: list[Path]) -> _Counts:
    instar.topics.require_on()
    counts = _Counts()
    for path in files:
        name = path.name.encode(errors="replace").decode()
        try:
            found = original.read_topic(path)
            if found is None:
                warn(f"ignored {name}: it is not a topic file")
                counts.ignored.append(name)
                continue
            for ref_id in found.blank_refs:
                warn(f"{name}: left out {ref_id}, which has no text")
            counts.new_refs += await instar.driver.run(flow.send(Topic, found.topic, found.state))
            counts.topics += 1
            counts.refs += len(found.state.refs)
        except UsageError as error:
            warn(f"skipped {name}: {error!s:.400}")
            counts.skipped.append({"file": name, "error": f"{error!s:.400}"})
    return counts


# Erasing


@command(takes=WITH_MODEL)
async def forget(
    instar: Instar,
    topic: TopicId,
    item: Annotated[str | None, typer.Argument(metavar="[ITEM]", help="An id from `show`.")] = None,
) -> Output:
    """Remove an item, or a whole topic with its queued work and history. There is no undo."""
    count, is_known = int(item is not None), True
    if item is None and instar.config.topics.enabled:
        with suppress(DamagedData):
            count = len((await instar.topics.refs(topic)).refs)
            is_known = await instar.topics.read(topic, lambda it, _: it.listed is not None)
    await instar.forget(topic, item)
    empty = f"topic {topic} had no items or messages; if that is a surprise, check its name"
    return Output(
        {"topicId": public_topic_id(topic), "forgotten": count},
        f"Forgot {item}." if item else f"Forgot topic {topic}. Items removed: {count:,}.",
        warning=None if count or is_known else empty,
    )


@command(of=Instar.export_person)
def export_person(result: dict[str, Any], id: PersonId) -> Output:
    """Print all that is stored of one person. It is JSON, with or without --json."""
    unknown = "nobody with that id has written in any topic; an id's case counts"
    return Output(result, None, warning=None if result["topics"] else unknown)


@command(of=Instar.forget_person)
def forget_person(result: ForgottenPerson, id: PersonId) -> Output:
    """Remove one person's words and id from every topic and area. There is no undo."""
    erased, shared = len(result.erased_topics), len(result.shared_topics)
    text = f"Forgot {id}. Topics removed whole: {erased:,}; shared: {shared:,}."
    unknown = "nobody with that id had written in any topic; an id's case counts"
    return Output(result, text, warning=None if erased or shared else unknown)


@command()
def vacuum(options: Options) -> Output:
    """Rewrite a SQLite store, to leave no trace of what was forgotten. Writers wait meanwhile."""
    with closing(store_for(options.store_name)) as store:
        if not isinstance(store, SQLiteStore) or not store.path.exists():
            raise UsageError("there is no SQLite file to rewrite; name one with --db")
        store.open()
        store.vacuum()
    return Output({"bytes": store.path.stat().st_size}, f"Rewrote {store.path}.")


# Stored work


@command()
async def backlog(
    instar: Instar,
    retry: Annotated[
        list[str] | None,
        typer.Option(metavar="TOPIC", help="Queue this topic's set-aside messages again."),
    ] = None,
    message: Annotated[
        str | None, typer.Option(metavar="ID", help="With --retry, only this message.")
    ] = None,
) -> Output:
    """Show the messages that wait for a model, and those set aside as it failed on them.

    What is retried is read by the running service or program, not by this command.
    """
    if message is not None and not retry:
        raise UsageError("--message needs --retry TOPIC")
    for topic in retry or ():
        await instar.topics.retry(topic, message)
    report = await instar.topics.backlog()
    rows = (
        (row.topic_id, row.waiting, round(row.age_seconds), row.failure, row.retry_at)
        for row in report.topics
    )
    headings = ("topic", "waiting", "seconds", "failure", "next try")
    text: list[Text] = [Table(headings, rows, "No message waits to be read.")]
    if report.set_aside:
        text.append("\nSet aside; --retry TOPIC queues them again:")
        text.append(Table(("topic", "id", "failure", "since"), map(astuple, report.set_aside)))
    return Output(report, text)


@command()
async def tasks(
    instar: Instar,
    retry: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Give a parked task five more attempts.")
    ] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Delete a parked task.")
    ] = None,
) -> Output:
    """List stored background work: captures, notices and chat updates."""
    for task_id in retry or ():
        await instar.tasks.retry(task_id)
    for task_id in drop or ():
        await instar.tasks.drop(task_id)
    found = await instar.tasks.all()
    headings = ("id", "kind", "topic", "state", "attempts", "reason", "created")
    return Output(
        {"tasks": found}, Table(headings, map(astuple, found), "There is no stored work.")
    )
