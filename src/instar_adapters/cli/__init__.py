"""`instar-proto`. A command's module is imported only when it is run."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from io import TextIOWrapper
from typing import Any

from instar_proto import InstarError, __version__

# By heading and module. The module has each command under its name, or that and an underscore.
_COMMANDS = {
    ("Topics", "_track"): {"track": "Read a chat export and print its briefing"},
    ("Topics", "_topics"): {
        "show": "List a topic's items, or the topics",
        "briefing": "Print a topic's briefing",
        "search": "Find a topic's items that bear on some text",
        "messages": "List a topic's newest messages",
        "search-messages": "Find a topic's messages by their words",
        "pin": "Keep an item in every briefing",
        "unpin": "Let a pinned item fade again",
        "check": "Check a draft against a topic",
        "explain": "Show the signals behind each confidence",
    },
    ("Topics", "_store"): {
        "forget": "Remove an item or a topic for good",
        "import": "Import the TypeScript instar's topic files",
    },
    ("Serving", "_serving"): {
        "serve": "Run the HTTP service and its page",
        "login": "Print a one-time link to act on the page",
        "token": "Print or rotate the service's token and PIN",
        "tunnel": "See the tunnel and answer its relay question",
    },
    ("Coding agents", "_hook"): {
        "hook": "Brief a coding agent from its hooks, and hold it to the rules",
    },
    ("Coding agents", "_coding_agents"): {
        "install-hooks": "Add those hooks to a project's settings",
        "mcp": "Offer the briefing, checks and promises as MCP tools",
    },
    ("Gates", "_gates"): {
        "org": "See the organisation's rules and the drafts they stopped",
        "calls": "Approve or refuse the tool calls that wait for a person",
        "permissions": "Read the permission ledger and manage grants",
        "hub": "Read the hub gate's audit log",
    },
    ("Models", "_models"): {
        "eval": "Measure your models on our questions",
        "usage": "Show model calls and tokens by day",
        "lint": "Check the routing configuration",
    },
    ("Operating", "_init"): {"init": "Write a starter instar.toml"},
    ("Operating", "_doctor"): {"doctor": "Check the configuration, the store and each door"},
    ("Operating", "_store"): {
        "backlog": "Show unread messages, and retry those set aside",
        "tasks": "List, retry or drop stored background work",
        "export-person": "Print all that is stored of one person",
        "forget-person": "Remove one person from every topic for good",
        "vacuum": "Rewrite a SQLite store, to leave no trace of what was forgotten",
        "export": "Write the whole store to a file",
        "restore": "Fill an empty store from an export",
    },
    ("Simulation", "_simulation"): {
        "simulate": "Run seeded simulations with faults",
        "replay": "Run a scenario file and print its timeline",
    },
}
_MODULES = {name: module for (_, module), names in _COMMANDS.items() for name in names}


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print(_help())
        return 0
    if name == "--version":
        print(__version__)
        return 0
    if name not in _MODULES:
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
    names, name = vars(import_module(f"{__name__}.{_MODULES[command]}")), command.replace("-", "_")
    return names.get(name) or names[f"{name}_"]


def _help() -> str:
    lines = ["Usage: instar-proto COMMAND [--help]", "", "Keeps a chat agent coherent and safe."]
    for (heading, _), commands in _COMMANDS.items():
        if f"{heading}:" not in lines:
            lines += ["", f"{heading}:"]
        lines += [f"  {name:<17}{what}" for name, what in commands.items()]
    return "\n".join(lines)
