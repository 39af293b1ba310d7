"""Finding items by meaning, and going by words when the embedder is of no use."""

import json
import math

import anyio
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from instar_adapters import Instar, embedders
from instar_adapters.blocking import BlockingInstar
from instar_adapters.testing import Harness
from instar_proto.errors import ConfigError
from tests.support.loopback import serving

pytestmark = pytest.mark.anyio

GLUTEN, OSLO = "I cannot eat gluten.", "Backups are kept in Oslo."
SMALL = {"topics": {"briefing_chars": 500, "embed_wait": 30}}
SUBJECTS = [("gluten", "bakery"), ("Invoice",), ("Lorem",), ("Oslo",)]


class Embedder:
    def __init__(self):
        self.texts, self.fault, self.padding = [], None, 0

    def vectors(self, texts):
        self.texts += texts
        rows = ([float(any(w in text for w in words)) for words in SUBJECTS] for text in texts)
        return [[0.0] * self.padding + row for row in rows]

    async def __call__(self, texts):
        return await self.fault(texts) if self.fault else self.vectors(texts)


async def fill(instar):
    for text in (GLUTEN, OSLO, *(f"Invoice {n} is filed." for n in range(40))):
        await instar.topics.record("t", text)


async def embedder_check(instar):
    [check] = [check for check in await instar.checks() if check.name.startswith("embedder")]
    return check


async def test_a_message_is_embedded_only_when_the_topic_is_over_budget():
    embed = Embedder()
    async with Harness.open(embed=embed, config=SMALL) as kit:
        await fill(kit.instar)
        assert GLUTEN in await kit.instar.briefing("t", "Find a bakery", 8000)
        assert "Find a bakery" not in embed.texts
        assert GLUTEN in await kit.instar.briefing("t", "Find a bakery")
        assert [ref.text for ref in (await kit.instar.topics.search("t", "bakery")).refs] == [
            GLUTEN
        ]
        assert (await embedder_check(kit.instar)).status == "ok"


async def test_old_items_are_embedded_in_the_background_and_once():
    embed = Embedder()
    async with Harness.open(config=SMALL) as kit:
        await fill(kit.instar)
        await kit.restart(embed=embed)
        await kit.restart()
        assert embed.texts.count(GLUTEN) == 1


async def test_secrets_do_not_go_to_the_embedder():
    embed, key = Embedder(), "sk-" + "a1B2" * 10
    async with Harness.open(embed=embed, config=SMALL) as kit:
        await fill(kit.instar)
        await kit.instar.receive("t", f"The bakery's key is {key}")
        await kit.idle()
    assert any("bakery" in text for text in embed.texts) and key not in "".join(embed.texts)


async def raises(texts):
    raise RuntimeError(texts)


def gives(make):
    async def fault(texts):
        return make(len(texts))

    return fault


@pytest.mark.parametrize(
    "fault",
    [
        raises,
        gives(lambda n: None),
        gives(lambda n: []),
        gives(lambda n: [[]] * n),
        gives(lambda n: [[math.nan, 1.0]] * n),
        gives(lambda n: [["a"]] * n),
        gives(lambda n: [[1.0] * (size + 1) for size in range(n)]),
    ],
)
async def test_words_stand_in_for_a_broken_embedder_until_it_mends(fault, caplog):
    embed = Embedder()
    embed.fault = fault
    async with Harness.open(embed=embed, config=SMALL) as kit:
        await fill(kit.instar)
        assert OSLO in (await kit.instar.receive("t", "Where are the backups?")).briefing
        assert (await embedder_check(kit.instar)).status == "error"
        await kit.idle()
        embed.fault = None
        assert GLUTEN in await kit.instar.briefing("t", "Find a bakery")
    assert "backups" not in caplog.text.lower()


async def test_a_hanging_embedder_delays_a_turn_by_its_deadline_and_doctor_says_so():
    embed, ended = Embedder(), []

    async def agent(context, text):
        return context

    async def turn():
        ended.append((await kit.instar.reply("t", "Where are the backups?", agent)).text)

    async def doctor():
        ended.append(await embedder_check(kit.instar))

    config = {"topics": {"briefing_chars": 500}}
    async with Harness.open(embed=embed, config=config) as kit, anyio.create_task_group() as group:
        embed.fault = lambda texts: kit.clock.sleep(10**6)
        await fill(kit.instar)
        for n in range(200):
            await kit.instar.topics.record("t", f"Receipt {n} is filed.")
        group.start_soon(turn)
        await kit.advance(1.01)
        assert OSLO in ended[0]
        group.start_soon(doctor)
        await kit.advance(11)
        assert (ended[1].status, ended[1].detail) == ("error", "no answer in 10 s")


async def test_a_change_of_dimension_mixes_no_vectors_and_doctor_says_so():
    embed = Embedder()
    async with Harness.open(embed=embed, config=SMALL) as kit:
        await fill(kit.instar)
        await kit.idle()
        embed.padding = 3
        assert "dimension" in (check := await embedder_check(kit.instar)).detail
        assert check.status == "warning"
        assert GLUTEN in await kit.instar.briefing("t", "Find a bakery")
        assert embed.texts.count(GLUTEN) == 2


@pytest.mark.parametrize(("most", "status"), [(32, 413), (10, 400), (1, 422)])
async def test_a_server_named_in_the_settings_embeds_whatever_its_batch_limit(
    tmp_path, monkeypatch, most, status
):
    sizes = []

    async def embeddings(request):
        body = await request.json()
        sizes.append(len(body["input"]))
        if sizes[-1] > most:
            return JSONResponse({"message": f"batch size > maximum of {most}"}, status)
        assert (body["model"], request.headers["authorization"]) == ("small", "Bearer key")
        rows = enumerate(Embedder().vectors(body["input"]))
        return JSONResponse({"data": [{"index": n, "embedding": row} for n, row in rows][::-1]})

    path = tmp_path / "instar.toml"
    path.write_text('[models]\nembed = "openai:small"\n[topics]\nembed_wait = 60')
    async with serving(
        Starlette(routes=[Route("/v1/embeddings", embeddings, methods=["POST"])])
    ) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        async with Instar.open(tmp_path / "db") as instar:
            await fill(instar)
        async with Instar.open(tmp_path / "db", config=path) as instar:
            assert GLUTEN in await instar.briefing("t", "Find a bakery", 500)
    assert max(sizes) == 32


def test_blocking_instar_takes_a_plain_function():
    with BlockingInstar(":memory:", embed=Embedder().vectors, config=SMALL) as instar:
        instar.call(lambda: fill(instar.instar))
        assert GLUTEN in instar.briefing("t", "Find a bakery")


@pytest.mark.parametrize("embed", ["minilm", "openai:", "anthropic:claude", "", 7])
async def test_an_unknown_embedder_is_refused(embed):
    with pytest.raises(ConfigError, match="embed must be"):
        async with Instar.open(":memory:", embed=embed):
            pass


def test_a_missing_extra_gets_the_command_that_installs_it(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(embedders, "find_spec", lambda name: None)
    (tmp_path / "instar.toml").write_text('[models]\nembed = "local"')
    for command in (["briefing", "t"], ["doctor"]):
        status, output, errors = cli(*command)
        assert status != 0 and 'pip install ".[local]", in the clone' in output + errors


def test_doctor_names_an_embedder_that_is_down(cli, tmp_path):
    (tmp_path / "instar.toml").write_text('[models]\nembed = "openai:small"')
    status, output, _ = cli("doctor", "--json")
    assert status != 0 and "embedder openai:small" in json.dumps(json.loads(output))
