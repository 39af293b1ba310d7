"""`instar-proto hook`. It always exits 0: any other status would block the user's prompt."""

import json
import os
import re
import sys
import threading
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any, NoReturn

from instar_adapters.coding_agents._agents import AGENTS, Event
from instar_adapters.coding_agents._hook import respond

_INPUT_SECONDS = 1.7
_MAX_INPUT_BYTES = 16 * 1024 * 1024
_HEAD = re.compile(rb'"(hook_event_name|turn_id|permission_mode)": ?"([\w-]{1,100})"')


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _parser(prog_name: str) -> _Parser:
    parser = _Parser(
        prog_name,
        description="Read a hook event of Claude Code, Codex or Gemini CLI on stdin, and print "
        "the briefing, a review's feedback or a call's denial. It always exits 0.",
    )
    add, env = parser.add_argument, os.environ.get
    add("--agent", metavar="NAME", choices=AGENTS, help="by default, as the event shows")
    add("--topic", metavar="ID", default=env("INSTAR_TOPIC"), help="by default the session's id")
    add("--project", action="store_true", help="share one topic among a repository's sessions")
    add("--scope", metavar="ID", action="append", help="a topic shared by projects, like user:ann")
    add("--capture", action="store_true", help="vouch that a person types the prompts; track them")
    add("--review", action="store_true", help="send back an answer that breaks a rule")
    add("--check-tools", metavar="PATTERN", help="check calls of these tools")
    add("--sender", metavar="ID", help="the person whom the agent works for")
    add("--url", help="use this running service, with INSTAR_TOKEN, instead of a store")
    add("--db", metavar="PATH_OR_URL", default=env("INSTAR_DB"), help="the store")
    add("--config", metavar="FILE", default=env("INSTAR_CONFIG"), help="the settings")
    add("--model", metavar="SPEC", help="the model that reads captured prompts")
    add("--json", action="store_true", help="changes nothing: the output is always JSON")
    add("--debug", action="store_true", help="say on stderr what went wrong")
    return parser


def hook(arguments: Sequence[str], *, prog_name: str) -> None:
    if {"-h", "--help"} & set(arguments):
        _parser(prog_name).parse_args(arguments)
    raw = output = b""
    try:
        raw = _read_input("--debug" in arguments)
        options = _parser(prog_name).parse_args(arguments)
        output = respond(Event(json.loads(raw), options.agent), options).encode(errors="replace")
    except Exception as error:
        if "--debug" in arguments:
            print(f"{prog_name}: {type(error).__name__}: {error}", file=sys.stderr)
        if any(word.startswith("--check-tools") for word in arguments):
            output = _unchecked(raw).encode()
    sys.stdout.buffer.write(output and output + b"\n")
    sys.stdout.buffer.flush()


def _read_input(is_debugging: bool) -> bytes:
    def leave() -> None:
        if is_debugging:
            print("gave up waiting for the event", file=sys.stderr, flush=True)
        os._exit(0)

    (watchdog := threading.Timer(_INPUT_SECONDS, leave)).start()
    try:
        return sys.stdin.buffer.read(_MAX_INPUT_BYTES)
    finally:
        watchdog.cancel()


def _unchecked(raw: bytes) -> str:
    """The denial of a call: neither a bad option nor its own length may let it through."""
    head: dict[str, Any] = {k.decode(): v.decode() for k, v in reversed(_HEAD.findall(raw))}
    event = Event({"hook_event_name": ""} | head)
    return event.unchecked() if event.moment == "call" else ""
