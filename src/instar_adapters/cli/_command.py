"""Declaring commands. A function's signature gives its arguments, and it returns an `Output`.

    @command()
    async def drift(instar: Instar, days: Annotated[float, typer.Option()] = 7) -> Output:
        '''The help.'''

By name, a function may take `instar`, which is then opened for it, and `options`. A command that
only calls one of our methods takes its arguments and its help from that, and words the `result`:

    @command(of=TopicsArea.search)
    def search(result: RefList) -> Output:
"""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import anyio
import typer
from msgspec import inspect as types
from msgspec.structs import replace
from typer.models import ArgumentInfo, ParameterInfo

from instar_adapters._methods import AsyncMethod, Method, Parameter
from instar_adapters.cli._output import Output, show, show_json, warn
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

ON_STORE = ("db", "config", "json")
WITH_MODEL = ("db", "config", "model", "json")

_SHARED = {"db": Db, "config": ConfigFile, "model": ModelSpec, "json": Json}
# A command starts cold: within a turn's deadline it would never get to use the local embedder.
_MODEL_LOAD_SECONDS = 60


@dataclass(frozen=True)
class Options:
    """The options that commands share, and the settings and store that they name."""

    db: str | None = None
    config: Path | None = None
    model: str | None = None
    json: bool = False

    @cached_property
    def settings(self) -> Config:
        default = Path("instar.toml")
        return load_config(self.config or (default if default.exists() else None))

    @property
    def store_name(self) -> str:
        return self.settings.db if self.db is None else self.db

    @property
    def missing_file(self) -> Path | None:
        """The store's path, if it is a SQLite file that does not exist."""
        store = store_for(self.store_name)
        return store.path if isinstance(store, SQLiteStore) and not store.path.exists() else None

    def run(self, work: Callable[[Instar], Awaitable[T]], *, create: bool = False) -> T:
        """Do one job beside any server. Without `create`, a missing database reads as empty."""
        settings = self.settings
        if (settings.models.embed or "").partition(":")[0] == "local":
            wait = max(settings.topics.embed_wait, _MODEL_LOAD_SECONDS)
            settings = replace(settings, topics=replace(settings.topics, embed_wait=wait))
        store: str | Store = self.store_name
        if not create and (missing := self.missing_file):
            warn(f"there is no database at {missing}; name one with --db")
            store = MemoryStore()

        async def open_and_work() -> T:
            async with Instar.open(store, config=settings, model=self.model, worker=False) as it:
                return await work(it)

        return anyio.run(open_and_work)

    def finish(self, output: Output) -> None:
        """Print a command's result, and exit if it failed."""
        if self.json or output.text is None:
            show_json(output.data)
        else:
            show(output.text)
        if output.warning:
            warn(output.warning)
        if output.failed:
            raise typer.Exit(1)


def group(summary: str | None = None) -> typer.Typer:
    """A command that has commands of its own, such as `org`."""
    return typer.Typer(
        help=summary,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def command(
    parent: typer.Typer | None = None,
    name: str | None = None,
    *,
    of: AsyncMethod | None = None,
    takes: Sequence[str] = ON_STORE,
    creates: bool = False,
) -> Callable[[Callable[..., Output | Awaitable[Output] | None]], typer.Typer]:
    """Decorate a function, to make it a command.

    Args:
        parent, name: Its group, and its name there if that is not the function's.
        of: The method that it calls. The function may take its `result` and any of its parameters.
            To change one's help, annotate it for typer; to change the command's, write a docstring.
        takes: The shared options that it has.
        creates: Whether `instar` is opened on a new database, if there is none.
    """

    def declare(function: Callable[..., Any]) -> typer.Typer:
        method = Method(of) if of else None
        own = inspect.signature(function).parameters
        if method:
            parameters = [_from_method(each, own.get(each.name)) for each in method.parameters]
            if odd := own.keys() - {"result", "options", *(each.name for each in parameters)}:
                raise TypeError(f"{function.__name__} takes {min(odd)}: call it `result`")
        else:
            parameters = [each for each in own.values() if each.name not in ("instar", "options")]

        def run(**given: Any) -> None:
            options = Options(**{key: given.pop(key) for key in takes})

            def call(**supplied: object) -> Any:
                offered = given | supplied | {"options": options}
                return function(**{key: offered[key] for key in own})

            if method:
                chosen = {key: value for key, value in given.items() if value is not None}
                output = call(result=options.run(lambda it: method.call(it, chosen)))
            elif "instar" in own:
                output = options.run(lambda it: call(instar=it), create=creates)
            else:
                output = call()
            if output is not None:
                options.finish(output)

        shared = [_parameter(key, _SHARED[key], getattr(Options, key)) for key in takes]
        listed = [each.replace(kind=each.KEYWORD_ONLY) for each in (*parameters, *shared)]
        run.__dict__["__signature__"] = inspect.Signature(listed)
        run.__name__ = function.__name__
        run.__doc__ = function.__doc__ or (method.description if method else None)
        # Telegram's chat ids start with a minus, and would otherwise be read as options.
        settings = {"ignore_unknown_options": any(map(_is_chat_id, parameters))}
        app = parent or group()
        app.command(name, context_settings=settings)(run)
        return app

    return declare


def _from_method(parameter: Parameter, own: inspect.Parameter | None) -> inspect.Parameter:
    """A method's parameter as an argument if it is required, and otherwise as an option."""
    name, default, meaning = parameter.name, parameter.default, parameter.meaning or None
    if own and _typer_info(own):
        return own
    if parameter.is_required:
        return _parameter(name, Annotated[str, typer.Argument(metavar=name.upper(), help=meaning)])
    flag, kind = f"--{name.replace('_', '-')}", types.type_info(parameter.type)
    option = partial(typer.Option, help=meaning, show_default=bool(default))
    match kind.types[0] if isinstance(kind, types.UnionType) else kind:
        case types.BoolType():
            return _parameter(name, Annotated[bool, option(flag)], default)
        case types.IntType(ge=least, le=most):
            number = option(flag, metavar="N", min=least, max=most)
            return _parameter(name, Annotated[int | None, number], default)
        case types.StrType(max_length=longest, pattern=pattern):
            text = option(flag, metavar="ID" if longest or pattern else "TEXT")
            return _parameter(name, Annotated[str | None, text], default)
        case types.CollectionType():
            each = option(flag.removesuffix("s"), metavar="ID", help=f"{meaning} May be repeated.")
            return _parameter(name, Annotated[list[str] | None, each], None)
    raise TypeError(f"{name} has a type of which no option is made; annotate it for typer")


def _parameter(name: str, kind: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def _typer_info(parameter: inspect.Parameter) -> ParameterInfo | None:
    return next((x for x in get_args(parameter.annotation) if isinstance(x, ParameterInfo)), None)


def _is_chat_id(parameter: inspect.Parameter) -> bool:
    info = _typer_info(parameter)
    return isinstance(info, ArgumentInfo) and info.metavar in ("TOPIC", "[TOPIC]", "PERSON")
