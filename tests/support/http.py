"""The HTTP service: around a test's own `Instar` with no socket, or as a real process."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx

from instar_adapters.starlette import Service
from tests.conftest import DEAD_END
from tests.support import warm

COMMAND = [sys.executable, "-m", "instar_adapters.cli"]
TOKEN = "a-token-for-tests-only"
EXAMPLES = Path(__file__).parents[2] / "examples"
# The review gate needs a model. This one is on a closed loopback port, so every call fails.
EVERY_AREA = f"""
[org]
intent_file = '{EXAMPLES / "ORG-INTENT.md"}'
[permissions]
mode = "enforce"
users = {{ U1 = "owner" }}
default_role = "member"
[hub]
mode = "live"
topic = "hub"
[beacon]
enabled = true
"""
NO_MODEL = {"OPENAI_BASE_URL": DEAD_END, "OPENAI_API_KEY": "none"}
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}


@asynccontextmanager
async def client_for(instar, *, authenticated=True):
    """An httpx client that sends the bearer token, which also opens the page at `/dashboard`."""
    headers = {}
    if authenticated:
        headers["Authorization"] = f"Bearer {(await instar.access.credentials()).token}"
    transport = httpx.ASGITransport(Service.around(instar))
    async with httpx.AsyncClient(
        transport=transport, base_url="http://127.0.0.1", headers=headers
    ) as client:
        yield client


@contextmanager
def running_service(folder, *options, token=TOKEN, environment=(), command=None):
    """`instar-proto serve` in a process of its own, on a free port. Gives it and its URL.

    The process is a `warm` one, unless `command` starts it in some other way.
    """
    process = subprocess.Popen(
        [*(command or [warm.instar_proto()]), "serve", "--port", "0", "--json", *map(str, options)],
        cwd=folder,
        env={"PATH": os.environ["PATH"], "INSTAR_TOKEN": token, **NO_MODEL, **dict(environment)},
        stdout=subprocess.PIPE,
        stderr=(log := (Path(folder) / "serve.log").open("a")),
    )
    with log, process:
        try:
            line = process.stdout.readline()
            assert line, Path(log.name).read_text()
            yield process, json.loads(line)["url"]
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
