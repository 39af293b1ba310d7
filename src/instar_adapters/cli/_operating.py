"""The commands that set an instance up, check it, and show its stored work."""

import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Annotated

import anyio
import msgspec
import typer
from msgspec.structs import astuple

from instar_adapters._builtin_agent import chatting_door, hears_chat
from instar_adapters.areas.base import Check
from instar_adapters.areas.models import with_model
from instar_adapters.areas.tasks import TaskView
from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_adapters.config import Config
from instar_adapters.instar import Instar
from instar_adapters.stores import MemoryStore, SQLiteStore, Store, store_for
from instar_adapters.stores._sql import PROBE_BYTES, SqlStore
from instar_adapters.stores.backup import dump_sound
from instar_proto.errors import DamagedData, InstarError, StoreError, UsageError
from instar_proto.internal.conversation import DEFAULT_INSTRUCTIONS
from instar_proto.internal.runtime import Dumped
from instar_proto.internal.topics import BacklogReport
from instar_proto.routing import RoutingSettings
from instar_proto.runtime import FORMAT_VERSION

init_app = common.new_app()

STARTER = """\
# Settings for instar-proto. Only topics is on until you uncomment more.
# Secrets come from the environment, and paths are relative to this file.
# `instar-proto doctor` checks it all. `init --bot --owner ID` writes a Telegram bot's.

db = "instar.db"  # Or a postgresql:// URL.

[models]
# Doors, in the order tried. "offline" needs no key, but only quotes the user and checks no draft.
order = ["offline"]
# order = ["openai:gpt-5.4-mini", "anthropic:claude-haiku-5-5"]

[topics]
# briefing_chars = 8000

[org]
# The review gate. It needs a door other than "offline".
# intent_file = "ORG-INTENT.md"

[permissions]
# Read `instar-proto permissions ledger` before you change this to "enforce".
# mode = "observe"
# users = { "123456789" = "owner" }

[hub]
# mode = "observe"
# topic = "hub"

[beacon]
# enabled = true
# detect = true

[server]
# port = 4040

[tunnel]
# For `instar-proto serve --tunnel`. A relay is used only if it is listed and its owner agrees.
# owner = "123456789"
# relay_providers = ["localtunnel"]
"""

BOT = """\
# A Telegram bot. Put its token from @BotFather in TELEGRAM_BOT_TOKEN, and the model's key in
# OPENAI_API_KEY or ANTHROPIC_API_KEY. Then run `instar-proto doctor` and `instar-proto serve`.

db = "instar.db"

[agent]
# Who answers. In place of these two, `url = "http://127.0.0.1:8000/turn"` names your own program.
model = {model}
system_prompt_file = "{prompt_file}"

[models]
# Who reads the conversation and checks the drafts. A small model will do.
order = [{model}]

[telegram]
enabled = true
{if_owner}operator_chat = {owner}

[permissions]
# By Telegram user id. `instar-proto permissions ledger` shows the id of anyone who has written.
mode = "{mode}"
{if_owner}users = {{ "{owner}" = "owner" }}
{if_open}default_role = "member"  # For everyone else.

[beacon]
enabled = true
detect = true

[org]
# intent_file = "ORG-INTENT.md"
"""

_PROMPT_FILE = "prompt.md"
_BOT_MODEL = "openai:gpt-5.4-mini"


@init_app.command()
def init(
    file: Annotated[Path, typer.Argument(metavar="FILE")] = Path("instar.toml"),
    bot: Annotated[
        bool, typer.Option("--bot", help=f"Write a Telegram bot's settings, and {_PROMPT_FILE}.")
    ] = False,
    model: Annotated[
        str | None, typer.Option(metavar="SPEC", help=f"The bot's model; by default {_BOT_MODEL}.")
    ] = None,
    owner: Annotated[
        int | None, typer.Option(metavar="ID", min=1, help="Your Telegram user id, for the bot.")
    ] = None,
    is_open: Annotated[
        bool, typer.Option("--open", help="Let anyone use the bot, at your model key's expense.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a short, commented instar.toml. An existing one is left alone."""
    bot = bot or is_open or model is not None or owner is not None
    if bot and owner is None and not is_open:
        raise UsageError(
            "say who may use the bot: --owner with your Telegram user id (a number),"
            " or --open to let anyone use it at your model key's expense"
        )
    _write(file, _bot_settings((model or _BOT_MODEL).strip(), owner, is_open) if bot else STARTER)
    if bot and not os.path.lexists(prompt_file := file.with_name(_PROMPT_FILE)):
        _write(prompt_file, f"{DEFAULT_INSTRUCTIONS}\n")
    if json:
        common.show_json({"file": str(file)})
    else:
        common.show(f"Wrote {file}. Edit it, then run `instar-proto doctor`.")


def _bot_settings(model: str, owner: int | None, is_open: bool) -> str:
    chatting_door(RoutingSettings(), model)
    return BOT.format(
        model=msgspec.json.encode(model).decode(),
        prompt_file=_PROMPT_FILE,
        owner=owner or 123456789,
        if_owner="" if owner else "# ",
        mode="enforce" if owner else "observe",
        if_open="" if owner and is_open else "# ",
    )


def _write(file: Path, text: str) -> None:
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None


# `doctor`


_DAMAGE_FIX = (
    "`instar-proto forget TOPIC` clears a damaged topic; for anything else, restore a backup, or"
    " `export --skip-damaged` and `restore` that to a new store"
)


def copy_of(db: str, folder: Path) -> tuple[Store, Check]:
    """Opening a store would create or migrate it, and an area may write to it as it starts."""
    store = store_for(db, read_only=True)
    if isinstance(store, SQLiteStore):
        return _copy_of_sqlite(store.path, folder / "copy.db")
    if isinstance(store, SqlStore):
        return _copy_of_postgres(store, db)
    return store, Check("store", "ok", "it is in memory, so nothing outlasts the process")


def _copy_of_sqlite(path: Path, to: Path) -> tuple[Store, Check]:
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        detail = f"{path.parent} is no folder that you can write to"
        fix = "create it, or name another with --db"
        return MemoryStore(), Check("store", "error", detail, fix)
    if not path.exists():
        fix = "`track` or `serve` creates it; name an existing one with --db"
        return MemoryStore(), Check("store", "warning", f"there is no database at {path} yet", fix)
    _back_up(path, to)
    try:
        with closing(SQLiteStore(to)) as copy:
            copy.open()
            if damage := _damage(copy, lambda _: None):
                for key in copy.damaged():  # So that every other check can run.
                    copy.erase(key)
    except StoreError as error:
        raise StoreError(str(error).replace(str(to), str(path))) from None
    if damage:
        return copy, damage
    if not os.access(path, os.W_OK):
        return copy, Check("store", "error", f"you cannot write to {path}", "change its owner")
    try:
        with TemporaryFile(dir=path.parent, buffering=0) as probe:
            for _ in range(2):  # A disk that is nearly full takes part of one write.
                probe.write(os.urandom(PROBE_BYTES))
            os.fsync(probe.fileno())
    except OSError as error:
        detail = f"nothing can be written in {path.absolute().parent}: {error.strerror}"
        return copy, Check("store", "error", detail, "make room on that disk")
    if os.name == "posix" and path.stat().st_mode & 0o077:
        return copy, Check("store", "warning", f"others can read {path}", f"chmod 600 {path}")
    return copy, Check("store", "ok", f"{path} is sound")


def _back_up(path: Path, to: Path) -> None:
    # A writer would fold a leftover log into the file; a reader would leave a new log behind.
    mode = "ro" if Path(f"{path}-wal").exists() else "rw"
    try:
        with (
            closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True)) as source,
            closing(sqlite3.connect(to)) as target,
        ):
            # It fails on a locked file, where a backup would wait for ever.
            if source.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StoreError(f"{path} is damaged")
            source.backup(target)
    except sqlite3.Error as error:
        raise StoreError(f"{path}: {error}") from None


def _copy_of_postgres(store: SqlStore, url: str) -> tuple[Store, Check]:
    copy = MemoryStore()
    rows: list[Dumped] = []
    with closing(store):
        store.open()
        damage = _damage(store, rows.append)
    copy.fill(rows)
    if not store.stored_format:
        fix = "`track` or `serve` creates them"
        return copy, Check("store", "warning", "the PostgreSQL database has no tables yet", fix)
    if store.stored_format == FORMAT_VERSION:
        try:
            with closing(store_for(url)) as writable:
                writable.open()
                writable.check_health()
        except StoreError as error:
            fix = "check that it is the primary, that the role may write, and its disk"
            return copy, Check("store", "error", f"it takes no write: {error}", fix)
    return copy, damage or Check("store", "ok", "the PostgreSQL database is sound")


def _damage(store: Store, keep_sound: Callable[[Dumped], None]) -> Check | None:
    try:
        dump_sound(store, keep_sound)
    except DamagedData as error:
        return Check("store", "error", str(error), _DAMAGE_FIX)
    return None


doctor_app = common.new_app()

_STORE_FIX = "check --db; upgrade instar-proto for a newer store; restore a backup of a damaged one"


@doctor_app.command()
def doctor(
    db: Db = None, config: ConfigFile = None, model: ModelSpec = None, json: Json = False
) -> None:
    """Check the configuration, the store and each door, and say how to fix what is wrong.

    It works on a copy of the store, and asks each door a made-up question or two. The exit status
    is 1 if there is an error.
    """
    checks = _examine(db, config, model)
    is_well = all(check.status != "error" for check in checks)
    if json:
        common.show_json({"ok": is_well, "checks": checks})
    else:
        for check in checks:
            common.show(f"{check.status:<8}{check.name}: {check.detail}")
            if check.fix:
                common.show(f"{'':<8}fix: {check.fix}")
    raise typer.Exit(0 if is_well else 1)


def _examine(db: str | None, config: Path | None, model: str | None) -> list[Check]:
    try:
        settings = with_model(common.read_config(config), model)
    except InstarError as error:
        fix = "correct that and run this again; `instar-proto init` writes a valid file"
        return [Check("configuration", "error", str(error), fix)]
    checks = [Check("configuration", "ok", "it is valid")]
    with TemporaryDirectory(prefix="instar-") as folder:
        copy: Store = MemoryStore()
        try:
            copy, check = copy_of(settings.db if db is None else db, Path(folder))
        except InstarError as error:
            check = Check("store", "error", str(error), _STORE_FIX)
        checks.append(check)
        logger = logging.getLogger("instar.models")
        logger.disabled = True  # A door's trouble is printed once, with its fix.
        try:
            return checks + anyio.run(_check_areas, settings, copy)
        finally:
            logger.disabled = False


async def _check_areas(settings: Config, store: Store) -> list[Check]:
    try:
        async with Instar.open(store, config=settings, worker=False) as instar:
            parked = Counter(t.kind for t in await instar.tasks.all() if t.state == "parked")
            return [_tasks_check(parked), *await instar.checks(), *_nobody_listens(settings)]
    except StoreError as error:
        return [Check("store", "error", str(error), _STORE_FIX)]
    except InstarError as error:
        return [Check("start", "error", str(error), "correct that and run this again")]
    except Exception as error:
        return [Check("start", "error", f"{type(error).__name__} was raised", "report this bug")]


def _nobody_listens(settings: Config) -> list[Check]:
    if settings.agent.enabled:
        return []
    detail = "there is no [agent], so under `serve` nobody listens to any chat"
    if not hears_chat(settings):
        return [Check("agent", "ok", detail)]
    fix = "name a model or a url in [agent], unless a program of your own answers"
    return [Check("agent", "warning", detail, fix)]


def _tasks_check(parked: Counter[str]) -> Check:
    if not parked:
        return Check("tasks", "ok", "none is parked")
    counts = ", ".join(f"{count:,} {kind}" for kind, count in parked.items())
    fix = "`instar-proto tasks` lists them, and retries or drops each"
    return Check("tasks", "warning", f"parked after failing again and again: {counts}", fix)


backlog_app = common.new_app()


@backlog_app.command()
def backlog(
    retry: Annotated[
        list[str] | None,
        typer.Option(metavar="TOPIC", help="Queue this topic's set-aside messages again."),
    ] = None,
    message: Annotated[
        str | None, typer.Option(metavar="ID", help="With --retry, only this message.")
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Show the messages that wait for a model, and those set aside as it failed on them.

    What is retried is read by the running service or program, not by this command.
    """
    if message is not None and not retry:
        raise UsageError("--message needs --retry TOPIC")

    async def work(instar: Instar) -> BacklogReport:
        for topic in retry or ():
            await instar.topics.retry(topic, message)
        return await instar.topics.backlog()

    report = common.run(work, db, config)
    if json:
        common.show_json(report)
        return
    if report.topics:
        rows = (
            (row.topic_id, row.waiting, round(row.age_seconds), row.failure, row.retry_at)
            for row in report.topics
        )
        common.show_table(("topic", "waiting", "seconds", "failure", "next try"), rows)
    else:
        common.show("No message waits to be read.")
    if report.set_aside:
        common.show("\nSet aside; --retry TOPIC queues them again:")
        common.show_table(("topic", "id", "failure", "since"), map(astuple, report.set_aside))


tasks_app = common.new_app()


@tasks_app.command()
def tasks(
    retry: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Give a parked task five more attempts.")
    ] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Delete a parked task.")
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List stored background work: captures, notices and chat updates."""

    async def work(instar: Instar) -> list[TaskView]:
        for task_id in retry or ():
            await instar.tasks.retry(task_id)
        for task_id in drop or ():
            await instar.tasks.drop(task_id)
        return await instar.tasks.all()

    found = common.run(work, db, config)
    if json:
        common.show_json({"tasks": found})
    elif found:
        headings = ("id", "kind", "topic", "state", "attempts", "reason", "created")
        common.show_table(headings, map(astuple, found))
    else:
        common.show("There is no stored work.")
