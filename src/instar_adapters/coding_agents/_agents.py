"""The coding agents that have hooks, and all that differs between them."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

CHANNEL = "cli"
"""An internal channel: the reader is the developer, and nothing is queued to be sent later."""

Moment = Literal["start", "prompt", "subagent", "call", "result", "stop"]

_NAMES = re.compile(r"[\w\s,|-]+")
_UNATTENDED = ("bypassPermissions", "dontAsk")
_UNCHECKED = "instar-proto could not check this call against the rules."
_NOT_RUN = "It was not run. Try it once more, and if that fails too, tell the user."


class Agent(NamedTuple):
    """A coding agent. `events` has its name for each moment at which it runs a hook."""

    name: str
    file: str
    """Where a project keeps its hooks."""
    events: Mapping[Moment, str]
    aliases: Mapping[str, str] = {}
    """By Claude Code's name for a tool, this agent's."""
    delegates_by: str | None = None
    """The tool that starts a sub-agent, where no event says so."""


_EVENTS: Mapping[Moment, str] = {
    "start": "SessionStart",
    "prompt": "UserPromptSubmit",
    "subagent": "SubagentStart",
    "call": "PreToolUse",
    "result": "PostToolUse",
    "stop": "Stop",
}
CLAUDE_CODE = Agent("claude-code", ".claude/settings.json", _EVENTS)
CODEX = Agent(
    "codex", ".codex/hooks.json", _EVENTS, {"Edit": "apply_patch", "Write": "apply_patch"}
)
# Not its SessionStart: with `-p` that hook's context goes in front of the first prompt, and
# `--resume` then drops that prompt from the history.
GEMINI = Agent(
    "gemini",
    ".gemini/settings.json",
    {"prompt": "BeforeAgent", "call": "BeforeTool", "result": "AfterTool", "stop": "AfterAgent"},
    {"Bash": "run_shell_command", "Edit": "replace", "Write": "write_file", "Read": "read_file"},
    "invoke_agent",
)
AGENTS = {agent.name: agent for agent in (CLAUDE_CODE, CODEX, GEMINI)}
AGENTS |= {"claude": CLAUDE_CODE, "codex-cli": CODEX, "gemini-cli": GEMINI}
_MOMENTS = {name: moment for agent in AGENTS.values() for moment, name in agent.events.items()}


def tool_pattern(agent: Agent, given: str) -> str:
    """A regular expression for whole names, from one or from a list such as `Edit, Write`."""
    if given == "*":
        return ".*"
    parts = re.findall(r"[\w-]+", given) if _NAMES.fullmatch(given) else [given]
    own = [name for alias, name in agent.aliases.items() if re.fullmatch("|".join(parts), alias)]
    return "|".join(dict.fromkeys([*parts, *own]))


class Event:
    """A hook's input, and the answers that its agent understands."""

    def __init__(self, fields: Mapping[str, Any], agent: str | None = None) -> None:
        self.fields = fields
        self.name: str = fields["hook_event_name"]
        self.moment = _MOMENTS.get(self.name)
        self.agent = CLAUDE_CODE
        if self.name in GEMINI.events.values():
            self.agent = GEMINI
        elif "turn_id" in fields:  # Codex also runs a file that was written for Claude Code.
            self.agent = CODEX
        elif agent:
            self.agent = AGENTS[agent]

    @property
    def session(self) -> str:
        """The context that our answer goes into. A sub-agent has its own."""
        return f"{self.fields.get('session_id')} {self.fields.get('agent_id') or ''}"

    @property
    def delegates(self) -> bool:
        """Whether this is a call that starts a sub-agent."""
        tool = self.fields.get("tool_name", "")
        return self.moment == "call" and tool == self.agent.delegates_by

    def is_call_of(self, tools: str | None) -> bool:
        """Whether this is a call of one of these tools, or of one whose name cannot be read."""
        if self.moment != "call" or not tools:
            return False
        name, pattern = self.fields.get("tool_name"), tool_pattern(self.agent, tools)
        return not isinstance(name, str) or bool(re.fullmatch(pattern, name))

    def context(self, text: str) -> str:
        """The answer that adds text to what the agent reads."""
        if not (text and self.delegates):
            return text and self._specific(additionalContext=text)
        given = self.fields["tool_input"]
        return self._specific(tool_input=given | {"prompt": f"{text}\n\n{given.get('prompt', '')}"})

    def denial(self, reason: str) -> str:
        if self.agent is GEMINI:
            return json.dumps({"decision": "deny", "reason": reason})
        return self._specific(permissionDecision="deny", permissionDecisionReason=reason)

    def unchecked(self) -> str:
        """The answer for a call that could not be checked: ask the user if possible, or deny it.

        Codex would take "ask" as leave to run the call.
        """
        if self.agent is CLAUDE_CODE and self.fields.get("permission_mode") not in _UNATTENDED:
            return self._specific(permissionDecision="ask", permissionDecisionReason=_UNCHECKED)
        return self.denial(f"{_UNCHECKED} {_NOT_RUN}")

    def sending_back(self, reason: str) -> str:
        """The answer that has the agent go on when it would stop."""
        # Claude Code shows a block as an error. The versions that number prompts take context.
        if self.agent is CLAUDE_CODE and "prompt_id" in self.fields:
            return self.context(reason)
        decision = "deny" if self.agent is GEMINI else "block"
        return json.dumps({"decision": decision, "reason": reason})

    def _specific(self, **answer: object) -> str:
        output = {"hookSpecificOutput": {"hookEventName": self.name, **answer}}
        return json.dumps(output, ensure_ascii=False)
