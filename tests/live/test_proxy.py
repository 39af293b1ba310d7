"""The makers' clients, the proxy, and llama.cpp's server. Assert shape, never meaning."""

import json
from contextlib import asynccontextmanager

import pytest

from instar_adapters import Instar
from instar_adapters.starlette import Service
from tests.live.llama import KEY, llama_server
from tests.support.judges import objecting_to
from tests.support.loopback import serving
from tests.support.upstream import AnthropicChat, OpenAIChat

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.timeout(900),
    pytest.mark.parametrize("api", [OpenAIChat, AnthropicChat]),
]
SHORT = {"max_tokens": 8}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama") / "log") as url:
        yield url


@pytest.fixture
def chatting(server, api, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", KEY)
    monkeypatch.setenv("INSTAR_PROXY_KEY", "the-proxys-key")

    @asynccontextmanager
    async def open_chat(model=None, **config):
        upstream = {"base_url": f"{server}/v1", "api_key_env": "LLAMA_KEY"}
        config["proxy"] = {"openai": upstream, "anthropic": upstream, "max_redrafts": 1}
        async with (
            Instar.open(":memory:", model=model, config=config) as instar,
            serving(Service.around(instar)) as url,
        ):
            await instar.topics.record("t", "We host in Dublin", settled=True)
            chat = api.at(f"{url}/proxy/t", "the-proxys-key")
            async with chat.client:
                yield chat
            chat.items = [ref.text for ref in (await instar.topics.refs("t")).refs]

    return open_chat


@pytest.mark.parametrize("stream", [False, True])
async def test_turns_keep_the_servers_prefix_cache(chatting, stream):
    async with chatting() as chat:
        await chat.say("Here is my list: " + "apples, pears, " * 50, stream=stream, **SHORT)
        got = await chat.say("Name one of them.", stream=stream, **SHORT)
    usage = got.raw.usage
    details = getattr(usage, "prompt_tokens_details", None)
    assert got.text and (details.cached_tokens if details else usage.cache_read_input_tokens) > 200


async def test_the_model_is_briefed_and_the_message_captured(chatting, server, api):
    said, direct = "We will use Postgres for storage.", api.at(server, KEY)
    async with direct.client, chatting() as chat:
        briefed, plain = await chat.say(said, **SHORT), await direct.say(said, **SHORT)
    assert prompt_tokens(briefed) > prompt_tokens(plain) + 20
    assert sorted(chat.items) == ["We host in Dublin", said]


def prompt_tokens(got):
    """Anthropic's API counts the cached ones apart."""
    usage = got.raw.usage
    if hasattr(usage, "prompt_tokens"):
        return usage.prompt_tokens
    return usage.input_tokens + (usage.cache_read_input_tokens or 0)


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_a_held_stream(chatting, is_stopped):
    model = objecting_to("" if is_stopped else "no such words")
    async with chatting(model, org={"hold_contradictions": True}) as chat:
        got = await chat.say("Say hello.", stream=True, **SHORT)
    # The number of checks depends on where the sampled text happens to end a sentence.
    checked = [json.loads(p.user)["draft"] for p in model.prompts if p.name == "arccheck"]
    if is_stopped:
        assert got.text.startswith("A person needs to check") and len(checked) >= 2
    else:
        assert got.text and checked[-1] == got.text


async def test_the_servers_own_error_comes_through(chatting, api):
    async with chatting() as chat:
        with pytest.raises(api.sdk.BadRequestError, match="exceed"):
            await chat.say("many words " * 5000, **SHORT)
