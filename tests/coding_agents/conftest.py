import io
import json
import logging
import sys
import tempfile
from argparse import Namespace

import pytest

from instar_adapters.coding_agents import _hook, _local, _worker
from instar_adapters.coding_agents._agents import Event
from tests.support.models import fake_models

RULES = "# Constraints\n- Never force a push.\n"


def reviewer(data):
    if "--force" in data["draft"]:
        return {"pass": False, "severity": "block", "issue": "It forces a push."}
    return {"pass": True}


def arccheck(data):
    ids = [item["id"] for item in data["items"]]
    return {"contradicts": ids if "MongoDB" in data["draft"] else [], "actsOn": []}


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temporary")))
    monkeypatch.setenv("TMPDIR", tempfile.tempdir)
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)


@pytest.fixture
def respond(cli, monkeypatch):
    """Runs the hook, and its worker to the end, in this process. Gives the hook's JSON."""

    def work_here(order, *_):
        options, written = Namespace(**order["options"]), []
        event = Event(order["event"], options.agent)
        try:
            _worker.work(event, options, order["missed_note"], written.append)
        except Exception as error:
            logging.warning("the worker failed: %r", error)
        return written[1] if written[1:] else {}

    def run(event, *options):
        raw = event if isinstance(event, bytes) else json.dumps(event).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(raw)))
        status, output, errors = cli("hook", *options)
        assert (status, errors) == (0, "") and len(output) < 10_000
        return json.loads(output) if output else None

    monkeypatch.setattr(_hook, "_ask_worker", work_here)
    monkeypatch.setattr(_local, "_LOCK_SECONDS", 600)
    return run


@pytest.fixture
async def models(tmp_path, monkeypatch, anyio_backend):
    """A project in `tmp_path` with one rule, and the model server that judges for it."""
    (tmp_path / "ORG-INTENT.md").write_text(RULES)
    config = '[org]\nintent_file = "ORG-INTENT.md"\n[beacon]\nenabled = true\n'
    (tmp_path / "instar.toml").write_text(config)
    async with fake_models() as fake:
        fake.on("value-alignment", reviewer)
        fake.on("arccheck", arccheck)
        monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield fake
