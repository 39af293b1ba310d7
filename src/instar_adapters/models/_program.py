"""A program as a door: the prompt on its stdin, the answer on its stdout.

It runs in an empty folder, with little of our environment, in a process group of its own, which
is killed when the attempt ends in any way. Its stderr may quote the prompt, and is dropped.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import anyio
import msgspec
from anyio.abc import Process
from msgspec.structs import replace

from instar_adapters.anyio._concurrency import task_group
from instar_adapters.models._door import MAX_REPLY_BYTES, TOO_LONG, Door, reply_result
from instar_adapters.models._refusals import Refusal
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult, Tier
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
    program: ClassVar[str] = ""
    own_variables: ClassVar[tuple[str, ...]] = ()
    default_variables: ClassVar[dict[str, str]] = {}

    def arguments(self, prompt: Prompt, model: str, folder: Path) -> list[str]:
        """What follows `command`. `folder` is the working directory."""
        return []

    def stdin(self, prompt: Prompt) -> str:
        parts = [prompt.system]
        if self.settings.structured:
            parts.append(f"The reply must fit this JSON Schema: {schema_text(prompt)}")
        return "\n\n".join([*parts, "The user turn:", prompt.user])

    def read(self, status: int, stdout: str, prompt: Prompt) -> DoorResult:
        return exit_failure(status) if status else reply_result(stdout)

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


def schema_text(prompt: Prompt) -> str:
    return msgspec.json.encode(prompt.schema).decode()


def exit_failure(status: int) -> DoorResult:
    """A program ended without an answer."""
    detail = f"no answer, and exit status {status}; is it up to date, and logged in?"
    return DoorResult("error", detail=detail)


def reported_failure(message: str, prompt: Prompt, status: int | None = None) -> DoorResult:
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
