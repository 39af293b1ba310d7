"""Our entries in a coding agent's settings file."""

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field

from instar_adapters.coding_agents._agents import CLAUDE_CODE, GEMINI, Agent, Moment, tool_pattern
from instar_adapters.coding_agents._hook import GATE_SECONDS
from instar_adapters.coding_agents._json_edit import added, removed
from instar_proto.errors import UsageError

_PROGRAM = re.compile(r"(?:^|[/\\])instar-proto(?:\.exe)?$")
# An agent matches tools in JavaScript's or Rust's dialect, and skips a hook that it cannot read.
_NOT_PORTABLE = re.compile(r"\(\?(?!:)|\\[AZ1-9]|[*+?}]\+|\{,")


class _Handler(Struct):
    command: str = ""


class _Group(Struct):
    hooks: list[_Handler] = field(default_factory=list)


class _Settings(Struct):
    hooks: dict[str, list[_Group]] = field(default_factory=dict)


def groups_for(
    agent: Agent, command: str, capture: bool, review: bool, tools: str | None
) -> dict[str, dict[str, Any]]:
    """By event, the group that runs `command` with the options that bear on that event."""
    captured = " --capture" * capture
    options: dict[Moment, str] = {"start": captured, "prompt": captured, "subagent": ""}
    matchers: dict[Moment, str] = {}
    if capture or review:
        options["stop"] = captured + " --review" * review
    if capture and (review or tools):  # Only the checks read results.
        options["result"] = captured
    if tools is not None or agent.delegates_by:
        options["call"] = f" --check-tools={shlex.quote(tools)}" if tools else ""
        names = (None if tools is None else _matcher(agent, tools), agent.delegates_by)
        matchers["call"] = "*" if tools == "*" else "|".join(filter(None, names))
    groups = {}
    for moment, event in agent.events.items():
        if moment in options:
            # The hook gives up first, so that it can say so.
            timeout = (GATE_SECONDS + 10) * (1000 if agent is GEMINI else 1)
            hook = {"type": "command", "command": command + options[moment], "timeout": timeout}
            hook |= {"async": True} if moment == "result" and agent is CLAUDE_CODE else {}
            matcher = {"matcher": matchers[moment]} if moment in matchers else {}
            groups[event] = {**matcher, "hooks": [hook]}
    return groups


def _matcher(agent: Agent, tools: str) -> str:
    with suppress(re.error):
        if (pattern := tool_pattern(agent, tools)) and not _NOT_PORTABLE.search(pattern):
            return re.compile(pattern).pattern
    raise UsageError(
        "--check-tools takes names, like 'Bash,Edit', or a regular expression with no flags,"
        " look-arounds or named groups, like 'Bash|mcp__.*'"
    )


def with_hooks(text: str, wanted: Mapping[str, dict[str, Any]]) -> str:
    """The file's text with these groups, by event, in place of the hooks of ours that it has.

    Raises `UsageError` if it is not a settings file.
    """
    text = text if text.strip() else "{}\n"
    settings = _read(text)
    for event in dict.fromkeys([*settings.hooks, *wanted]):
        ours = [
            (group_index, index)
            for group_index, group in enumerate(settings.hooks.get(event, ()))
            for index, handler in enumerate(group.hooks)
            if _is_ours(handler.command)
        ]
        if len(ours) == 1 and json.loads(text)["hooks"][event][ours[0][0]] == wanted.get(event):
            continue
        for group_index, index in reversed(ours):
            text = _without(text, event, group_index, index)
        if event in wanted:
            text = _with(text, event, wanted[event])
    return text


def _read(text: str) -> _Settings:
    try:
        return msgspec.convert(json.loads(text), _Settings)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"line {error.lineno} is not valid JSON ({error.msg}); it may have no comments,"
            " trailing commas or curly quotes"
        ) from None
    except RecursionError:
        raise UsageError("it is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"it is not a settings file: {error}") from None


def _is_ours(command: str) -> bool:
    """Whether a command just runs our hook. A pipeline or the like is the user's."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        program, name, *rest = words
    except ValueError:
        return False
    is_compound = "\n" in command or any(not word.strip(words.punctuation_chars) for word in rest)
    return bool(_PROGRAM.search(program)) and name == "hook" and not is_compound


def _without(text: str, event: str, group_index: int, index: int) -> str:
    """The text without one hook, and without a group or an event that held nothing else."""
    groups = json.loads(text)["hooks"][event]
    if len(groups[group_index]["hooks"]) > 1:
        return removed(text, ("hooks", event, group_index, "hooks", index))
    return removed(text, ("hooks", event, group_index) if len(groups) > 1 else ("hooks", event))


def _with(text: str, event: str, group: dict[str, Any]) -> str:
    hooks = json.loads(text).get("hooks")
    if hooks is None:
        return added(text, (), {event: [group]}, "hooks")
    if event not in hooks:
        return added(text, ("hooks",), [group], event)
    return added(text, ("hooks", event), group)
