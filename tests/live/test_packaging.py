"""An installed copy does the main job from outside the checkout, with no extra installed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA_FILES = """
import anyio, httpx
from instar_adapters import Instar
from instar_adapters.starlette import Service

async def main():
    async with Instar.open("instar.db", config={"beacon": {"enabled": True}}) as instar:
        auth = {"Authorization": f"Bearer {(await instar.access.credentials()).token}"}
        transport = httpx.ASGITransport(Service.around(instar))
        async with httpx.AsyncClient(transport=transport, headers=auth) as client:
            print((await client.get("http://127.0.0.1/dashboard?topic=chat")).text)

anyio.run(main)
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install(tmp_path, source):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "venv", "builder")
        run("builder/bin/pip", "wheel", "--quiet", "--no-deps", ROOT)
        [target] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--quiet", "-c", ROOT / "constraints.txt", target)

    (tmp_path / "chat.txt").write_text("User: We ship on Friday\nAssistant: Noted.")
    assert "We ship on Friday" in run("env/bin/instar-proto", "track", "chat.txt")
    assert "We ship on Friday" in run("env/bin/python", "-c", DATA_FILES)
    scores = run("env/bin/instar-proto", "eval", "--question", "confirmation-answer", "--json")
    assert json.loads(scores) and "confirmation-answer" in scores
    run("env/bin/instar-proto", "lint")
    [installed] = tmp_path.glob("env/lib/*/site-packages")
    tracked = subprocess.check_output(
        ["git", "ls-tree", "-r", "--name-only", "HEAD:src"], cwd=ROOT, text=True
    )
    assert [name for name in tracked.splitlines() if not (installed / name).exists()] == []
