"""The commands that connect a coding agent: by its hooks, or by MCP. `_hook` is the hook itself."""

import codecs
import os
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from instar_adapters.cli import loading
from instar_adapters.cli._command import (
    ModelSpec,
    Options,
    Scopes,
    command,
)
from instar_adapters.cli._output import Output, replace_file, warn
from instar_adapters.coding_agents._agents import AGENTS, CLAUDE_CODE, CODEX, GEMINI, Agent
from instar_adapters.coding_agents._messages import project_topic, repository_of
from instar_adapters.coding_agents._settings import groups_for, with_hooks
from instar_adapters.config import Config, load_config
from instar_adapters.instar import Instar
from instar_proto.errors import ConfigError, TooLarge, UsageError
from instar_proto.internal.routing import OFFLINE
from instar_proto.message import check_scopes, check_topic

_MAX_BYTES = 1024 * 1024


def _option(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning)


@command(takes=["json"])
def install_hooks(
    folder: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, metavar="[PROJECT]")
    ] = Path(),
    agent_name: Annotated[
        str, typer.Option("--agent", metavar="NAME", help="claude-code, codex or gemini.")
    ] = CLAUDE_CODE.name,
    capture: Annotated[bool, typer.Option("--capture", help="Track what is said.")] = False,
    review: Annotated[bool, typer.Option("--review", help="Review each answer.")] = False,
    check_tools: Annotated[
        str | None, _option("PATTERN", "Check calls of these tools, such as 'Bash|Edit'.")
    ] = None,
    topic: Annotated[str | None, _option("ID", "By default, one for the repository.")] = None,
    sender: Annotated[str | None, _option("ID", "The person whom the agent works for.")] = None,
    scopes: Scopes = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Use this running service.")
    ] = None,
    db: Annotated[
        str | None,
        _option("PATH_OR_URL", "By default the configuration's, or the project's instar.db."),
    ] = None,
    config: Annotated[
        Path | None, _option("FILE", "By default the project's instar.toml, if there is one.")
    ] = None,
    model: ModelSpec = None,
    local: Annotated[
        bool, typer.Option("--local", help="Use Claude Code's settings.local.json.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take our hooks out.")] = False,
) -> Output:
    """Add the hooks to a coding agent's settings in a project, and leave the rest of it as it is.

    Run it again to change their options.
    """
    project, agent = folder.resolve(), AGENTS.get(agent_name.lower())
    if agent is None:
        raise UsageError("--agent takes claude-code, codex or gemini")
    if local and agent is not CLAUDE_CODE:
        raise UsageError("--local is for Claude Code: the others have one file for a project")
    if config is None and (project / "instar.toml").exists():
        config = project / "instar.toml"
    wanted = {}
    if not remove:
        words = [shlex.quote(_program()), "hook"]
        words += [] if agent is CLAUDE_CODE else [f"--agent={agent.name}"]
        words += [f"--topic={shlex.quote(check_topic(topic))}"] if topic else ["--project"]
        words += ["--url", _shared(url)] if url else _store_options(agent, project, db, config)
        for name, value in (("model", model), ("sender", sender)):
            words += [f"--{name}={shlex.quote(value)}"] if value else []
        words += [f"--scope={scope}" for scope in check_scopes(scopes)]
        wanted = groups_for(agent, " ".join(words), capture, review, check_tools)
    path = project / (".claude/settings.local.json" if local else agent.file)
    try:
        has_changed = _update(path, wanted)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UsageError as error:
        raise UsageError(f"{path} was left as it is: {error}") from None
    if (review or check_tools) and not (remove or url or _has_judge(model, config)):
        warn(
            "with no model, no answer or call is checked against rules or decisions: "
            "give --model, or name one in instar.toml"
        )
    hooks = f"our hooks for {', '.join(wanted)}" if wanted else "none of our hooks"
    text = [f"{path} {'now' if has_changed else 'already'} has {hooks}."]
    if agent is CODEX and wanted and has_changed:
        text.append("Codex skips them until you trust the project, and them too with /hooks.")
    return Output({"file": str(path), "events": list(wanted), "changed": has_changed}, text)


def _has_judge(model: str | None, config: Path | None) -> bool:
    doors = [model] if model else load_config(config).models.doors_in_use
    return any(door != OFFLINE for door in doors)


def _program() -> str:
    """The command that runs us: its bare name if possible, as other machines may share the file."""
    if shutil.which("instar-proto"):
        return "instar-proto"
    return shutil.which("instar-proto", path=Path(sys.executable).parent) or "instar-proto"


def _store_options(agent: Agent, project: Path, db: str | None, config: Path | None) -> list[str]:
    """The hook's --config and --db. They are spelt out, since the agent changes folder."""
    words = ["--config", _anchored(config, agent, project)] if config else []
    names_no_store = load_config(config).db == Config().db
    if db and "://" in db:
        return [*words, "--db", _shared(db)]
    if db or names_no_store:
        path = Path(db) if db else project / Config().db
        return [*words, "--db", _anchored(path, agent, project)]
    return words


def _anchored(path: Path, agent: Agent, project: Path) -> str:
    """A path as seen from the project's folder, so that the hooks file works in any clone."""
    path = path.expanduser().resolve()
    top: Path | None = project
    variable = "${GEMINI_PROJECT_DIR:-.}" if agent is GEMINI else "${CLAUDE_PROJECT_DIR:-.}"
    if agent is CODEX:  # It names no folder, and may be started in any of the repository's.
        top, variable = repository_of(project), "$(git rev-parse --show-toplevel)"
    if top and path.is_relative_to(top):
        return f'"{variable}"/{shlex.quote(path.relative_to(top).as_posix())}'
    return shlex.quote(str(path))


def _shared(url: str) -> str:
    try:
        has_password = urlsplit(url).password or "password=" in url
    except ValueError:
        raise UsageError("the URL cannot be read") from None
    if has_password:
        raise UsageError("a password does not belong in a settings file: leave it to PGPASSWORD")
    return shlex.quote(url)


def _update(path: Path, wanted: dict[str, Any]) -> bool:
    path = path.resolve()
    exists = path.exists()
    if not (exists or wanted):
        return False
    if exists and path.stat().st_size > _MAX_BYTES:
        raise TooLarge("it is over the limit of 1 MB")
    before = path.read_bytes() if exists else b""
    encoding = "utf-8-sig" if before.startswith(codecs.BOM_UTF8) else "utf-8"
    try:
        text = before.decode(encoding)
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8 text; save it as UTF-8") from None
    after = with_hooks(text, wanted).encode(encoding)
    if after == before:
        return False
    path.parent.mkdir(exist_ok=True)
    replace_file(path, after)
    return True


@command(takes=("db", "config", "model"))
def mcp(
    options: Options,
    topic: Annotated[
        str | None,
        typer.Option(
            metavar="ID", envvar="INSTAR_TOPIC", help="The only topic that the agent may reach."
        ),
    ] = None,
    project: Annotated[
        bool, typer.Option("--project", help="The repository's topic, as for the hook.")
    ] = False,
    sender: Annotated[
        str | None, typer.Option(metavar="ID", help="The person whom the agent works for.")
    ] = None,
    scopes: Scopes = None,
) -> None:
    """Serve the briefing, search, checks and promises as MCP tools, on stdin and stdout."""
    if find_spec("mcp") is None:
        raise ConfigError('this command needs an extra: pip install ".[mcp]", in the clone')
    with loading():
        from instar_adapters.coding_agents._mcp_server import create_server

    if project and not topic:
        topic = project_topic(Path(os.environ.get("CLAUDE_PROJECT_DIR") or "."))

    async def serve(instar: Instar) -> None:
        await create_server(instar, topic, sender, scopes).run_stdio_async()

    options.run(serve, create=True)
