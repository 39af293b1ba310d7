"""The real doors against llama.cpp's server. The model is tiny: assert shape, never meaning."""

import json

import pytest

from instar_adapters import Instar
from instar_adapters.evaluation import load_cases, question_classes
from tests.conftest import DEAD_END
from tests.live.llama import KEY, llama_server
from tests.routing.questions import PLAIN

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(900)]

# The tiny model repeats a signal for as long as the schema lets it.
_SCHEMA = {"properties": {"signals": {"maxItems": 1}}}
ONE_SIGNAL = {"response_format": {"json_schema": {"schema": _SCHEMA}}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama") / "log") as url:
        yield url


@pytest.fixture
def door(server, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", KEY)
    return {
        "kind": "openai",
        "base_url": f"{server}/v1",
        "model": "smollm2",
        "api_key_env": "LLAMA_KEY",
        "min_timeout": 600,
        "temperature": 0,
    }


async def ask(door, question):
    config = {"models": {"order": ["llama"], "doors": {"llama": door}}}
    config["models"]["components"] = {question.component: {"budget": 600}}
    async with Instar.open(":memory:", config=config) as instar:
        answer = await instar.models.ask(question)
        return answer, (await instar.models.attempts())[-1].entry


@pytest.mark.parametrize("kind", question_classes(), ids=lambda kind: kind.component)
async def test_every_question_gets_a_reply_of_its_shape(door, kind):
    question = load_cases()[kind.component][0].question
    if "signals" in kind.schema["properties"]:
        door["extra_body"] = ONE_SIGNAL
    answer, record = await ask(door, question)
    assert question.read(answer) is not None, (answer, record)
    assert json.loads(answer.text).keys() == question.prompt().schema["properties"].keys()
    assert record.input_tokens > 0 and record.output_tokens > 0


async def test_a_cut_off_answer(door):
    answer, record = await ask(door | {"max_tokens": 2}, PLAIN)
    assert (answer.failure, record.detail) == ("bad_output", "the answer was cut off")


async def test_a_wrong_key(door, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", "wrong")
    assert (await ask(door, PLAIN))[1].detail == "HTTP 401: the key was refused"


async def test_too_long_a_prompt(door):
    _, record = await ask(door, type(PLAIN)("many words " * 5000, "yes"))
    assert record.detail == "HTTP 400: the prompt does not fit the model's context"


async def test_the_anthropic_door_reads_the_servers_messages_api(door):
    _, record = await ask(door | {"kind": "anthropic", "max_tokens": 2}, PLAIN)
    assert (record.detail, record.output_tokens) == ("the answer was cut off", 2)


def test_track_swaps_from_a_dead_door_to_the_live_one(door, cli, tmp_path):
    settings = "\n".join(f"{key} = {json.dumps(value)}" for key, value in door.items())
    (tmp_path / "instar.toml").write_text(
        '[models]\norder = ["dead", "llama"]\n'
        "components.topic-extraction.budget = 600\n"
        f'[models.doors.dead]\nkind = "openai"\nbase_url = "{DEAD_END}"\nmodel = "gone"\n'
        f"[models.doors.llama]\n{settings}\n"
        "extra_body.response_format.json_schema.schema.properties.signals.maxItems = 1"
    )
    (tmp_path / "chat.txt").write_text("User: We will use Postgres for storage.\n")
    status, out, _ = cli("track", "chat.txt", "--json")
    [topic] = json.loads(out)["topics"]
    assert (status, topic["new"], topic["degraded"]) == (0, 1, 0)
    attempts = json.loads(cli("usage", "--attempts", "9", "--json")[1])["attempts"]
    seen = [(a["entry"]["door"], a["entry"]["outcome"], "swap" in a["entry"]) for a in attempts]
    assert seen == [("dead", "error", False), ("llama", "ok", True)]


async def test_a_conversation_is_played_and_its_tokens_are_counted(door, tmp_path):
    turn = {"user": "We host in Dublin.", "agent": "Noted.", "states": {"host": ["dublin"]}}
    (tmp_path / "a.jsonl").write_text(json.dumps(turn))
    config = {"models": {"order": ["llama"], "doors": {"llama": door | {"max_tokens": 24}}}}
    async with Instar.open(":memory:", config=config) as instar:
        [score] = await instar.models.evaluate_conversations(tmp_path)
    assert (score.played, score.standing, score.failed) == (1, 1, 0)
    assert score.instar.input_tokens > 100 and score.naive.input_tokens > 100
