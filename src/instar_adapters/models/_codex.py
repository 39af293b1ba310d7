"""The `codex` program. It has no one switch for its tools, so each is turned off by name."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from instar_adapters.models._door import reply_result
from instar_adapters.models._program import ProgramDoor, exit_failure, reported_failure, schema_text
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult

_FLAGS = (
    *("exec", "--json", "--sandbox", "read-only", "--skip-git-repo-check", "--ephemeral"),
    *("--ignore-user-config", "--ignore-rules", "-c", 'web_search="disabled"'),
    # `--disable` fails on a name that this version lacks: right for the shell, and for it alone.
    *("--disable", "shell_tool"),
)
_TOOLS = (
    *("unified_exec", "apps", "plugins", "hooks", "multi_agent"),
    *("browser_use", "computer_use", "view_image", "image_generation"),
)


class _Part(Struct):
    """An item, an error or a count of tokens."""

    type: str = ""
    text: str = ""
    message: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Line(Struct):
    type: str
    message: str = ""
    item: _Part = field(default_factory=_Part)
    error: _Part = field(default_factory=_Part)
    usage: _Part | None = None


class CodexDoor(ProgramDoor):
    program = "codex"
    own_variables = ("CODEX_HOME",)

    def arguments(self, prompt: Prompt, model: str, folder: Path) -> list[str]:
        arguments = [*_FLAGS, *(("--model", model) if model else ()), "--cd", str(folder)]
        for tool in _TOOLS:
            arguments += ["-c", f"features.{tool}=false"]
        if self.settings.structured:
            (folder / "schema.json").write_text(schema_text(prompt), encoding="utf-8")
            arguments += ["--output-schema", str(folder / "schema.json")]
        return [*arguments, "-"]

    def read(self, status: int, stdout: str, prompt: Prompt) -> DoorResult:
        text, error = None, ""
        for line in _lines(stdout):
            if line.type == "item.completed" and line.item.type == "agent_message":
                text = line.item.text
            elif line.type == "error":
                error = line.message  # It may yet reconnect and finish.
            elif line.type == "turn.failed":
                return reported_failure(line.error.message or error, prompt)
            elif line.type == "turn.completed":
                usage = line.usage or _Part()
                return reply_result(text, None, usage.input_tokens, usage.output_tokens)
        return reported_failure(error, prompt) if error else exit_failure(status)


def _lines(stdout: str) -> Iterator[_Line]:
    for line in stdout.split("\n"):
        with suppress(msgspec.DecodeError, RecursionError):
            yield msgspec.json.decode(line, type=_Line)
