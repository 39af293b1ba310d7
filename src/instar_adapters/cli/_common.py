"""The options, the opening and the output that commands share."""

import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import anyio
import msgspec
import typer
from msgspec.structs import replace
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from instar_adapters.config import Config, load_config
from instar_adapters.instar import Instar
from instar_adapters.stores import MemoryStore, SQLiteStore, Store, store_for

T = TypeVar("T")

Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="PATH_OR_URL",
        envvar="INSTAR_DB",
        help="The store. By default the configuration's, or instar.db.",
    ),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        envvar="INSTAR_CONFIG",
        help="The settings. By default instar.toml, if there is one.",
    ),
]
ModelSpec = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="SPEC",
        help="offline (the default), openai:MODEL, anthropic:MODEL, claude-code or codex-cli.",
    ),
]
Scopes = Annotated[
    list[str] | None,
    typer.Option(
        "--scope",
        metavar="ID",
        help="A topic that outlives this one. Repeat it for more; only the first is written to.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
TopicId = Annotated[str, typer.Argument(metavar="TOPIC")]
PersonId = Annotated[str, typer.Argument(metavar="PERSON", help="Their id as a sender.")]
OwnTopics = Annotated[
    list[str] | None,
    typer.Option("--topic", metavar="ID", help="A topic or scope that is all theirs. Repeatable."),
]

# Telegram's chat ids start with a minus, and would otherwise be read as options.
DASHED_ARGUMENTS = {"ignore_unknown_options": True}

# A command starts cold: within a turn's deadline it would never get to use the local embedder.
_MODEL_LOAD_SECONDS = 60
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def new_app(summary: str | None = None) -> typer.Typer:
    """A Typer app. With one command it is that command; with several, a group."""
    return typer.Typer(
        help=summary,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def read_config(path: Path | None) -> Config:
    default = Path("instar.toml")
    return load_config(path or (default if default.exists() else None))


def named_store(db: str | None, config: Path | None) -> Store:
    return store_for(read_config(config).db if db is None else db)


def run(
    work: Callable[[Instar], Awaitable[T]],
    db: str | None,
    config: Path | None,
    model: str | None = None,
    *,
    create: bool = False,
) -> T:
    """Do one job beside any server. Without `create`, a missing database reads as empty."""
    settings = read_config(config)
    if (settings.models.embed or "").partition(":")[0] == "local":
        wait = max(settings.topics.embed_wait, _MODEL_LOAD_SECONDS)
        settings = replace(settings, topics=replace(settings.topics, embed_wait=wait))
    store = store_for(settings.db if db is None else db)
    if isinstance(store, SQLiteStore) and not create and not store.path.exists():
        warn(f"there is no database at {store.path}; name one with --db")
        store = MemoryStore()

    async def open_and_work() -> T:
        async with Instar.open(store, config=settings, model=model, worker=False) as instar:
            return await work(instar)

    return anyio.run(open_and_work)


def show(text: str) -> None:
    """Print text that may be a user's, without letting it drive the terminal."""
    print(_CONTROL.sub(" ", text))


def warn(text: str) -> None:
    print(f"instar-proto: {_CONTROL.sub(' ', text)}", file=sys.stderr)


def show_json(value: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    print(_CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", text))


def show_counts(done: str, counts: dict[str, int], as_json: bool) -> None:
    if as_json:
        show_json(counts)
    else:
        show(f"{done}: {', '.join(f'{name} {count:,}' for name, count in counts.items())}.")


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        # Ids are there to be copied, so they are never broken across lines.
        table.add_column(heading, overflow="fold", no_wrap=heading in ("id", "item"))
    for row in rows:
        table.add_row(*(Text("" if c is None else _CONTROL.sub(" ", str(c))) for c in row))
    console = Console(width=None if sys.stdout.isatty() else 2000)
    for line in console.render_lines(table, pad=False):
        print("".join(segment.text for segment in line).rstrip())
