"""`instar-proto`. A command's module is imported only when it is run."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from io import TextIOWrapper
from typing import Any

from instar_proto import InstarError, __version__

_COMMANDS = {
    "Topics": {
        "track": "Read a chat export and print its briefing",
        "show": "List a topic's items, or the topics",
        "briefing": "Print a topic's briefing",
        "search": "Find a topic's items that bear on some text",
        "messages": "List a topic's newest messages",
        "search-messages": "Find a topic's messages by their words",
        "pin": "Keep an item in every briefing",
        "unpin": "Let a pinned item fade again",
        "check": "Check a draft against a topic",
        "explain": "Show the signals behind each confidence",
        "forget": "Remove an item or a topic for good",
        "import": "Import the TypeScript instar's topic files",
    },
    "Serving": {
        "serve": "Run the HTTP service and its page",
        "login": "Print a one-time link to act on the page",
        "token": "Print or rotate the service's token and PIN",
        "tunnel": "See the tunnel and answer its relay question",
    },
    "Coding agents": {
        "hook": "Brief a coding agent from its hooks, and hold it to the rules",
        "install-hooks": "Add those hooks to a project's settings",
        "mcp": "Offer the briefing, checks and promises as MCP tools",
    },
    "Gates": {
        "org": "See the organisation's rules and the drafts they stopped",
        "calls": "Approve or refuse the tool calls that wait for a person",
        "permissions": "Read the permission ledger and manage grants",
        "hub": "Read the hub gate's audit log",
    },
    "Models": {
        "eval": "Measure your models on our questions",
        "usage": "Show model calls and tokens by day",
        "lint": "Check the routing configuration",
    },
    "Operating": {
        "init": "Write a starter instar.toml",
        "doctor": "Check the configuration, the store and each door",
        "backlog": "Show unread messages, and retry those set aside",
        "tasks": "List, retry or drop stored background work",
        "export-person": "Print all that is stored of one person",
        "forget-person": "Remove one person from every topic for good",
        "vacuum": "Rewrite a SQLite store, to leave no trace of what was forgotten",
        "export": "Write the whole store to a file",
        "restore": "Fill an empty store from an export",
    },
    "Simulation": {
        "simulate": "Run seeded simulations with faults",
        "replay": "Run a scenario file and print its timeline",
    },
}

_SHARED_MODULES = {
    "_topics": "show briefing search messages search-messages pin unpin check explain",
    "_forgetting": "forget export-person forget-person vacuum",
    "_backups": "export restore import",
    "_models": "eval usage lint",
    "_serving": "serve login token tunnel",
    "_operating": "init doctor backlog tasks",
    "_simulation": "simulate replay",
}
"""Each has a `NAME_app` for these commands. Any other command is a module with an `app`."""


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print(_help())
        return 0
    if name == "--version":
        print(__version__)
        return 0
    if not any(name in group for group in _COMMANDS.values()):
        print(f"instar-proto: there is no command {name!r}\n\n{_help()}", file=sys.stderr)
        return 2
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # Whatever the locale.
    with loading() if argv is None else nullcontext():
        app = _app_of(name)
    try:
        app(arguments, prog_name=f"instar-proto {name}")
    except SystemExit as stop:
        return int(stop.code or 0)
    except InstarError as error:
        print(f"instar-proto: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        if error.filename is None:
            raise
        print(f"instar-proto: {error.filename!s:.200}: {error.strerror}", file=sys.stderr)
        return 1
    return 0


@contextmanager
def loading() -> Iterator[None]:
    """Pause garbage collection for imports. It takes a quarter of their time, and frees little."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _app_of(command: str) -> Any:
    name = command.replace("-", "_")
    for module, commands in _SHARED_MODULES.items():
        if command in commands.split():
            return getattr(import_module(f"{__name__}.{module}"), f"{name}_app")
    return import_module(f"{__name__}._{name}").app


def _help() -> str:
    lines = ["Usage: instar-proto COMMAND [--help]", "", "Keeps a chat agent coherent and safe."]
    for title, group in _COMMANDS.items():
        lines += ["", f"{title}:", *(f"  {name:<17}{what}" for name, what in group.items())]
    return "\n".join(lines)
