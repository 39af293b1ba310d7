"""The `claude` program, with its tools, hooks, plugins and memory turned off."""

from pathlib import Path
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from instar_adapters.models._door import ClaudeUsage, flaw_of, reply_result
from instar_adapters.models._program import ProgramDoor, exit_failure, reported_failure, schema_text
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult

# `--safe-mode` keeps a subscription's login, which `--bare` would not read.
_FLAGS = (
    *("-p", "--output-format", "json", "--tools", ""),
    *("--strict-mcp-config", "--safe-mode", "--disable-slash-commands", "--no-session-persistence"),
)


class _Result(Struct):
    subtype: str = "success"
    is_error: bool = False
    result: str | None = None
    errors: list[Any] | None = None
    structured_output: Any = None
    api_error_status: int | None = None
    stop_reason: str | None = None
    usage: ClaudeUsage | None = None


class ClaudeCodeDoor(ProgramDoor):
    program = "claude"
    own_variables = ("CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN")
    # A variable, because a version or a model that has no such setting ignores it.
    default_variables: ClassVar = {"CLAUDE_CODE_EFFORT_LEVEL": "low"}

    def arguments(self, prompt: Prompt, model: str, folder: Path) -> list[str]:
        schema = ["--json-schema", schema_text(prompt)] if self.settings.structured else []
        return [*_FLAGS, "--model", model, "--system-prompt", prompt.system, *schema]

    def stdin(self, prompt: Prompt) -> str:
        return prompt.user

    def read(self, status: int, stdout: str, prompt: Prompt) -> DoorResult:
        try:
            reply = msgspec.convert(_result_in(msgspec.json.decode(stdout)), _Result)
        except (msgspec.DecodeError, RecursionError):
            return exit_failure(status)
        # Structured output comes by way of a tool, so here that is a good ending.
        flaw = None if reply.stop_reason == "tool_use" else flaw_of(reply.stop_reason)
        if reply.subtype.startswith("error_max_"):
            flaw = "the answer is unfinished"
        if not flaw and (status or reply.is_error or reply.subtype != "success"):
            said = " ".join(str(part) for part in (reply.result, *(reply.errors or ())) if part)
            return reported_failure(said, prompt, reply.api_error_status)
        text = reply.result
        if reply.structured_output is not None:
            text = msgspec.json.encode(reply.structured_output).decode()
        return reply_result(text, flaw, *(reply.usage or ClaudeUsage()).counts())


def _result_in(output: Any) -> Any:
    """With the user's `verbose` setting on, the program prints every message of the run."""
    if not isinstance(output, list):
        return output
    results = [each for each in output if isinstance(each, dict) and each.get("type") == "result"]
    return results[-1] if results else None
