"""The doors that are programs: `claude`, `codex`, or any that reads a prompt on stdin."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import anyio
import msgspec
from anyio.abc import Process
from msgspec import Struct, field
from msgspec.structs import replace

from instar_adapters.anyio._concurrency import task_group
from instar_adapters.models._door import (
    MAX_REPLY_BYTES,
    TOO_LONG,
    ClaudeUsage,
    Door,
    flaw_of,
    reply_result,
)
from instar_adapters.models._refusal import Refusal
from instar_proto.internal.routing import Tier
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult
from instar_proto.text import one_line, redact

_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TMPDIR|XDG_\w+|SSL_CERT_\w+|NODE_EXTRA_CA_CERTS"
    r"|(?:HTTPS?|ALL|NO)_PROXY|SYSTEMROOT|USERPROFILE|(?:LOCAL)?APPDATA",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"(?:usage|rate|weekly|session|\d-hour) limit|hit your (?:\w+ )?limit|quota exceeded"
    r"|credit balance is too low|too many requests|status:? (?:429|402)"
)
_TOO_LONG = re.compile(r"prompt is too long|context window")
_CAUSES = {
    re.compile(r"log ?in|logged|unauthorized|authenticat|api key"): "it is not logged in",
    re.compile(r"model.{0,80}?(?:not supported|not exist|not found)"): "it refuses this model id",
}


class ProgramDoor(Door):
    """A door that runs a program for each attempt.

    The program has an empty folder, little of our environment, and a process group of its own,
    which is killed however the attempt ends. Its stderr may quote the prompt, and is dropped.
    """

    program: ClassVar[str] = ""
    own_variables: ClassVar[tuple[str, ...]] = ()
    default_variables: ClassVar[dict[str, str]] = {}

    def arguments(self, prompt: Prompt, model: str, folder: Path) -> list[str]:
        """What follows `command`. `folder` is the working directory."""
        return []

    def stdin(self, prompt: Prompt) -> str:
        parts = [prompt.system]
        if self.settings.structured:
            parts.append(f"The reply must fit this JSON Schema: {_schema_text(prompt)}")
        return "\n\n".join([*parts, "The user turn:", prompt.user])

    def read(self, status: int, stdout: str, prompt: Prompt) -> DoorResult:
        return _exit_failure(status) if status else reply_result(stdout)

    async def ask(self, prompt: Prompt, tier: Tier) -> DoorResult:
        model = self.settings.models.get(tier, "")
        name, *words = self.settings.command or (self.program,)
        found = shutil.which(os.path.expanduser(name))  # noqa: ASYNC240, PTH111
        if found is None:
            return DoorResult("unavailable", detail=f"the program {name} is not on PATH")
        command = [str(Path.cwd() / found), *(word.replace("{model}", model) for word in words)]
        try:
            with TemporaryDirectory(prefix="instar-", ignore_cleanup_errors=True) as folder:
                command += self.arguments(prompt, model, Path(folder))
                status, stdout = await self._run(command, self.stdin(prompt).encode(), folder)
        except OSError as error:
            return DoorResult("error", detail=f"{name} did not start: {error.strerror}")
        if len(stdout) > MAX_REPLY_BYTES:
            return TOO_LONG
        return self.read(status, stdout.decode(errors="replace"), prompt)

    async def _run(self, command: list[str], stdin: bytes, folder: str) -> tuple[int, bytearray]:
        named = {*self.own_variables, *self.settings.pass_env}
        environment = {k: v for k, v in os.environ.items() if k in named or _INHERITED.fullmatch(k)}
        with anyio.CancelScope(shield=True):  # A child must not start without our knowing it.
            child = await anyio.open_process(
                command,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env=self.default_variables | environment,
                start_new_session=True,
            )
        stdout = bytearray()
        try:
            async with task_group() as group:
                group.start_soon(_feed, child, stdin)
                group.start_soon(_collect, child, stdout)
                status = await child.wait()
                _kill(child)  # Whatever it left running would hold the pipes open.
            return status, stdout
        finally:
            _kill(child)
            with anyio.CancelScope(shield=True):
                await child.aclose()


def _schema_text(prompt: Prompt) -> str:
    return msgspec.json.encode(prompt.schema).decode()


def _exit_failure(status: int) -> DoorResult:
    """The result of a program that ended without an answer."""
    detail = f"no answer, and exit status {status}; is it up to date, and logged in?"
    return DoorResult("error", detail=detail)


def _reported_failure(message: str, prompt: Prompt, status: int | None = None) -> DoorResult:
    """Read a program's error field, and the HTTP status behind it if it gives one."""
    refusal = Refusal(status or 0, "", message[:2000])
    if status in (402, 429) or (not status and refusal.says(_LIMIT, prompt)):
        result = DoorResult("rate_limited", detail="its usage limit is reached")
    elif refusal.says(_TOO_LONG, prompt):
        result = DoorResult("error", detail="the prompt is too long for it", rejected=True)
    elif causes := [cause for words, cause in _CAUSES.items() if refusal.says(words, prompt)]:
        result = DoorResult("error", detail=causes[0])
    elif status:
        result = refusal.result(prompt, None)
    else:
        result = DoorResult("error", detail="it reported an error; `instar-proto doctor` shows it")
    return replace(result, server_text=one_line(redact(refusal.message), 400))


async def _feed(child: Process, stdin: bytes) -> None:
    assert child.stdin
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
        await child.stdin.send(stdin)
        await child.stdin.aclose()


async def _collect(child: Process, stdout: bytearray) -> None:
    assert child.stdout
    async for chunk in child.stdout:
        stdout += chunk
        if len(stdout) > MAX_REPLY_BYTES:
            _kill(child)
            await child.stdout.aclose()
            return


def _kill(child: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, signal.SIGKILL)


# `claude`
#
# Its tools, hooks, plugins and memory are turned off.


# `--safe-mode` keeps a subscription's login, which `--bare` would not read.
_CLAUDE_CODE_FLAGS = (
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
        schema = ["--json-schema", _schema_text(prompt)] if self.settings.structured else []
        return [*_CLAUDE_CODE_FLAGS, "--model", model, "--system-prompt", prompt.system, *schema]

    def stdin(self, prompt: Prompt) -> str:
        return prompt.user

    def read(self, status: int, stdout: str, prompt: Prompt) -> DoorResult:
        try:
            reply = msgspec.convert(_result_in(msgspec.json.decode(stdout)), _Result)
        except (msgspec.DecodeError, RecursionError):
            return _exit_failure(status)
        # Structured output comes by way of a tool, so here that is a good ending.
        flaw = None if reply.stop_reason == "tool_use" else flaw_of(reply.stop_reason)
        if reply.subtype.startswith("error_max_"):
            flaw = "the answer is unfinished"
        if not flaw and (status or reply.is_error or reply.subtype != "success"):
            said = " ".join(str(part) for part in (reply.result, *(reply.errors or ())) if part)
            return _reported_failure(said, prompt, reply.api_error_status)
        text = reply.result
        if reply.structured_output is not None:
            text = msgspec.json.encode(reply.structured_output).decode()
        return reply_result(text, flaw, *(reply.usage or ClaudeUsage()).counts())


def _result_in(output: Any) -> Any:
    """The result in the program's output, which has every message if the user set `verbose`."""
    if not isinstance(output, list):
        return output
    results = [each for each in output if isinstance(each, dict) and each.get("type") == "result"]
    return results[-1] if results else None


# `codex`
#
# It has no one switch for its tools, so each is turned off by name.


_CODEX_FLAGS = (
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
        arguments = [*_CODEX_FLAGS, *(("--model", model) if model else ()), "--cd", str(folder)]
        for tool in _TOOLS:
            arguments += ["-c", f"features.{tool}=false"]
        if self.settings.structured:
            (folder / "schema.json").write_text(_schema_text(prompt), encoding="utf-8")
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
                return _reported_failure(line.error.message or error, prompt)
            elif line.type == "turn.completed":
                usage = line.usage or _Part()
                return reply_result(text, None, usage.input_tokens, usage.output_tokens)
        return _reported_failure(error, prompt) if error else _exit_failure(status)


def _lines(stdout: str) -> Iterator[_Line]:
    for line in stdout.split("\n"):
        with suppress(msgspec.DecodeError, RecursionError):
            yield msgspec.json.decode(line, type=_Line)


PROGRAM_DOORS = {"claude-code": ClaudeCodeDoor, "codex-cli": CodexDoor, "program": ProgramDoor}
