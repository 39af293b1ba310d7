"""The `claude` program, with its tools, hooks, plugins and memory turned off."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from instar_adapters.models._door import reply_result
from instar_adapters.models._program import ProgramDoor, exit_failure, reported_failure, schema_text
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult

# `--safe-mode` keeps a subscription's login, which `--bare` would not read.
_FLAGS = (
    *("-p", "--output-format", "json", "--tools", ""),
    *("--strict-mcp-config", "--safe-mode", "--disable-slash-commands", "--no-session-persistence"),
)
_UNFINISHED = {"max_tokens": "the answer was cut off", "refusal": "the model refused"}


class _Usage(Struct):
    input_tokens: int = 0
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int = 0


class _Result(Struct):
    subtype: str = "success"
    is_error: bool = False
    result: str | None = None
    structured_output: Any = None
    api_error_status: int | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None


class ClaudeCodeDoor(ProgramDoor):
    program = "claude"
    own_variables = ("CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN")

    def arguments(self, prompt: Prompt, model: str, folder: Path) -> list[str]:
        schema = ["--json-schema", schema_text(prompt)] if self.settings.structured else []
        return [*_FLAGS, "--model", model, "--system-prompt", prompt.system, *schema]

    def stdin(self, prompt: Prompt) -> str:
        return prompt.user

    def read(self, status: int, stdout: str, prompt: Prompt) -> DoorResult:
        try:
            reply = msgspec.json.decode(stdout, type=_Result)
        except (msgspec.DecodeError, RecursionError):
            return exit_failure(status)
        flaw = _UNFINISHED.get(reply.stop_reason or "")
        if reply.subtype.startswith("error_max_"):
            flaw = "the answer is unfinished"
        if not flaw and (status or reply.is_error or reply.subtype != "success"):
            if reply.api_error_status is None:
                return reported_failure(reply.result or "", prompt)
            is_limited = reply.api_error_status in (402, 429)
            detail = f"HTTP {reply.api_error_status} behind the program"
            return DoorResult("rate_limited" if is_limited else "error", detail=detail)
        text = reply.result
        if reply.structured_output is not None:
            text = msgspec.json.encode(reply.structured_output).decode()
        if (usage := reply.usage) is None:
            return reply_result(text, flaw)
        cached = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
        return reply_result(text, flaw, usage.input_tokens + cached, usage.output_tokens)
