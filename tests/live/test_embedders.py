"""The real all-MiniLM-L6-v2: in this process on ONNX Runtime, and behind llama.cpp's server."""

import json
import shutil
import subprocess

import pytest
from huggingface_hub import hf_hub_download

from instar_adapters import Instar
from tests.live.llama import KEY, llama_server
from tests.support.http import COMMAND

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(900)]

# No request shares a word with its item.
NEEDED = {
    "Recommend a bakery for breakfast pastries": "I cannot eat gluten or wheat.",
    "Book my trip from Paris to Rome": "I am afraid of flying, so only trains.",
    "Which puppy should we adopt?": "My son is allergic to dogs.",
}
OTHERS = [f"Invoice {n} is filed under cost centre {n * 7}." for n in range(30)]
PATIENT = {"topics": {"embed_wait": 300}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama") / "log", embeddings=True) as url:
        yield url


@pytest.fixture(params=["local", "local:FOLDER", "openai:minilm"])
def embed(request, monkeypatch, tmp_path):
    # A turn goes on by words alone while a slow download lasts, so that is done first.
    names = ("onnx/model.onnx", "tokenizer.json")
    files = [hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in names]
    if request.param == "local:FOLDER":
        for file in files:
            shutil.copy(file, tmp_path)
        return f"local:{tmp_path}"
    if request.param != "local":
        monkeypatch.setenv("OPENAI_BASE_URL", f"{request.getfixturevalue('server')}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return request.param


async def fill(db):
    async with Instar.open(db) as instar:
        for text in (*NEEDED.values(), *OTHERS):
            await instar.topics.record("t", text, kind="rule")
        for request, item in NEEDED.items():
            assert item not in await instar.briefing("t", request, 500)


async def test_items_stored_before_the_embedder_are_found_by_meaning(embed, tmp_path):
    await fill(tmp_path / "db")
    async with Instar.open(tmp_path / "db", embed=embed, config=PATIENT) as instar:
        for request, item in NEEDED.items():
            assert item in await instar.briefing("t", request, 500)
            assert (await instar.topics.search("t", request)).refs[0].text == item
        [check] = [check for check in await instar.checks() if "embedder" in check.name]
        assert check.status == "ok" and "384 dimensions" in check.detail


async def test_texts_of_many_tokens_do_not_turn_meaning_off(embed, caplog):
    async with Instar.open(":memory:", embed=embed, config=PATIENT) as instar:
        for text in (*NEEDED.values(), "予算は五万円です。" * 100):
            await instar.topics.record("t", text, kind="rule")
        assert (await instar.topics.search("t", "Which puppy? " + "犬を飼う。" * 2000)).refs
    assert not caplog.records


async def test_a_command_waits_for_the_model_to_load(embed, tmp_path):
    await fill(tmp_path / "db")
    wait = "" if embed.startswith("local") else "[topics]\nembed_wait = 300"
    (tmp_path / "instar.toml").write_text(f"db = 'db'\n[models]\nembed = '{embed}'\n{wait}")
    command = [*COMMAND, "search", "t", "Which puppy should we adopt?", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)  # noqa: ASYNC221
    assert json.loads(done.stdout)["refs"][0]["text"] == "My son is allergic to dogs."


async def test_a_wrong_key_is_named_by_doctor(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    async with Instar.open(":memory:", embed="openai:minilm") as instar:
        [check] = [check for check in await instar.checks() if "embedder" in check.name]
    assert (check.status, check.detail) == ("error", "HTTP 401: the key was refused")
