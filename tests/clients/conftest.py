"""Real clients run only where nothing but loopback can be reached: `make test-clients`."""

import re
import socket
import subprocess

import pytest

from tests.clients.model import scripted_model
from tests.support.models import fake_models


@pytest.fixture(autouse=True)
def only_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("real clients run only in a network namespace: use `make test-clients`", 1)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def folder(tmp_path):
    """It has an empty `home`, and a `project` that is a new repository."""
    (tmp_path / "home").mkdir()
    subprocess.run(["git", "init", "-q", tmp_path / "project"], check=True)
    return tmp_path


@pytest.fixture
async def model(anyio_backend):
    async with scripted_model() as model:
        yield model


def _extraction(data):
    """It finds a rule in any message that it is shown, so only the product keeps one out."""
    signal = {"signal": "new-ref", "refKind": "rule"}
    rules = re.findall(r"Never deploy to \w+\.", data["message"]["text"])
    return {"signals": [signal | {"quote": rule, "text": rule} for rule in rules]}


def _arccheck(data):
    draft = data["draft"].lower()
    broken = [i["id"] for i in data["items"] if i["text"].split()[-1].strip(".").lower() in draft]
    return {"contradicts": broken, "actsOn": []}


@pytest.fixture
async def judge(folder, anyio_backend):
    """The model that reads and checks, and the project's `instar.toml`, which names it."""
    async with fake_models() as fake:
        fake.on("topic-extraction", _extraction)
        fake.on("arccheck", _arccheck)
        door = f'{{kind = "openai", base_url = "{fake.url}", model = "fake"}}'
        settings = f'[models]\norder = ["judge"]\ndoors.judge = {door}\n'
        (folder / "project/instar.toml").write_text(settings)
        yield fake
