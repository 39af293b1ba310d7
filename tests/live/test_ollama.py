"""A real Ollama, reached as the manual says. The model is tiny: assert shape, never meaning."""

import pytest

from instar_adapters import Instar
from instar_proto.questions.confirmation import Confirmation
from tests.live.llama import ollama_server
from tests.routing.questions import PLAIN

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.timeout(900),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as url:
        yield url


@pytest.fixture(autouse=True)
def base_url(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server}/v1")


async def ask(model="smollm2", question=PLAIN, **door):
    config = {"models": {"doors": {"openai": {"min_timeout": 600, "temperature": 0, **door}}}}
    async with Instar.open(":memory:", model=f"openai:{model}", config=config) as instar:
        return await instar.models.ask(question), (await instar.models.attempts())[-1].entry


async def test_it_keeps_to_the_schema_with_no_key():
    answer, record = await ask()
    assert PLAIN.read(answer) is not None and record.input_tokens > 0


async def test_it_keeps_to_the_output_cap():
    _, record = await ask(max_tokens=2)
    assert (record.detail, record.output_tokens) == ("the answer was cut off", 2)


async def test_a_prompt_that_it_cuts_gets_no_verdict():
    answer, record = await ask(
        "cramped", Confirmation("We ship in May. " * 50, "yes"), max_tokens=32
    )
    assert answer.text is None and "OLLAMA_CONTEXT_LENGTH" in record.detail


async def test_doctor_quotes_it_on_a_model_that_was_never_pulled():
    async with Instar.open(":memory:", model="openai:missing") as instar:
        [check] = [check for check in await instar.checks() if check.name.startswith("door")]
    assert "check the model id" in check.detail and "'missing' not found" in check.detail


async def test_it_embeds():
    config = {"topics": {"embed_wait": 300}}
    async with Instar.open(":memory:", embed="openai:minilm", config=config) as instar:
        for text in ("Invoices are numbered by year.", "My son is allergic to dogs."):
            await instar.topics.record("t", text, kind="rule")
        found = await instar.topics.search("t", "Which puppy should we adopt?")
    assert "dogs" in found.refs[0].text
