from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest

from instar_adapters import Instar
from instar_adapters.starlette import Service
from tests.support.loopback import serving
from tests.support.upstream import AnthropicChat, OpenAIChat, fake_upstream

KEY, UPSTREAM_KEY = "the-proxys-key", "the-upstreams-key"


@pytest.fixture(params=[OpenAIChat, AnthropicChat], ids=["openai", "anthropic"])
def api(request):
    return request.param


@pytest.fixture
def proxied(api, monkeypatch):
    """Opens the service on a port, before a fake upstream. `chat` makes a real client of it."""
    monkeypatch.setenv("INSTAR_PROXY_KEY", KEY)
    monkeypatch.setenv("UPSTREAM_KEY", UPSTREAM_KEY)

    @asynccontextmanager
    async def open_proxy(db=":memory:", model=None, clock=None, proxy=None, **config):
        async with AsyncExitStack() as stack:
            upstream = await stack.enter_async_context(fake_upstream())
            section = {"base_url": f"{upstream.url}/v1", "api_key_env": "UPSTREAM_KEY"}
            config["proxy"] = {"openai": section, "anthropic": section} | (proxy or {})
            opened = Instar.open(db, model=model, config=config, clock=clock)
            instar = await stack.enter_async_context(opened)
            url = await stack.enter_async_context(serving(Service.around(instar)))
            headers = {"Authorization": f"Bearer {KEY}"}
            http = httpx.AsyncClient(base_url=url, headers=headers, timeout=60)
            await stack.enter_async_context(http)

            def chat(topic="t", key=KEY, **headers):
                named = {f"X-Instar-{name}": value for name, value in headers.items()}
                made = api.at(f"{url}/proxy/{topic}", key, default_headers=named)
                stack.push_async_callback(made.client.close)
                return made

            yield SimpleNamespace(instar=instar, upstream=upstream, chat=chat, http=http)

    return open_proxy
