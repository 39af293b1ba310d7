"""`serve` mounts the proxy from `instar.toml`."""

import anyio
import httpx
import pytest

from tests.conftest import DEAD_END
from tests.proxy.conftest import KEY
from tests.support.http import AUTHORIZED, running_service
from tests.support.upstream import AnthropicChat, OpenAIChat, fake_upstream


@pytest.mark.anyio
async def test_both_clients_share_a_topic_across_a_restart(tmp_path, anyio_backend):
    async with fake_upstream() as upstream:
        (tmp_path / "instar.toml").write_text(
            f'[server]\nbackend = "{anyio_backend}"\n'
            f'[proxy.openai]\nbase_url = "{upstream.url}/v1"\n'
            f'[proxy.anthropic]\nbase_url = "{upstream.url}"\n'
        )
        for api, text in ((OpenAIChat, "Always bill the Zanzibar office."), (AnthropicChat, "Hi")):
            with running_service(tmp_path, environment={"INSTAR_PROXY_KEY": KEY}) as (_, url):
                chat = api.at(f"{url}/proxy/t", KEY)
                async with chat.client, httpx.AsyncClient(headers=AUTHORIZED, timeout=60) as http:
                    assert (await chat.say(text, stream=True)).text == "Fine."
                    while "Zanzibar" not in (await http.get(f"{url}/topic-intent/t/briefing")).text:
                        await anyio.lowlevel.checkpoint()
    assert "Zanzibar" in upstream.shown and "authorization" not in upstream.headers[-1]
    assert (tmp_path / "serve.log").read_text() == ""


def test_serve_does_not_start_a_proxy_that_has_no_key(cli, tmp_path):
    (tmp_path / "instar.toml").write_text(f'[proxy.openai]\nbase_url = "{DEAD_END}"\n')
    status, _, error = cli("serve", "--port", 0)
    assert status == 1 and "INSTAR_PROXY_KEY is not set" in error
