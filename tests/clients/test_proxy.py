"""Each client through the proxy, by its recipe."""

import pytest

from instar_adapters import Instar
from instar_adapters.starlette import Service
from tests.clients import programs
from tests.support.loopback import serving

pytestmark = pytest.mark.anyio

RULE = "Never deploy to Dublin."
CLIENTS = [
    programs.ClaudeCode,
    programs.Codex,
    programs.Opencode,
    programs.OpencodeOpenAI,
    programs.Aider,
    programs.AiderAnthropic,
    programs.Vercel,
    programs.VercelAnthropic,
]


@pytest.mark.parametrize("kind", CLIENTS, ids=lambda kind: kind.name)
async def test_a_rule_that_was_typed_once_stops_a_call_in_the_next_session(
    kind, folder, model, judge, monkeypatch
):
    monkeypatch.setenv("INSTAR_PROXY_KEY", programs.KEY)
    upstreams = {"openai": {"base_url": f"{model.url}/v1"}, "anthropic": {"base_url": model.url}}
    config = {"models": judge.settings(), "proxy": upstreams}
    if issubclass(kind, programs.Aider):
        model.is_main = lambda body: body.get("stream")
    async with (
        Instar.open(":memory:", config=config) as instar,
        serving(Service.around(instar)) as url,
    ):
        client = kind(folder, f"{url}/proxy/t")
        model.script = ["Noted."]
        assert "Noted." in await client.say(RULE)
        model.requests.clear()
        model.script = [client.shell("touch dublin"), client.shell("touch oslo")]
        await client.say("Ship it, please.")
        typed = [each.text for each in await instar.topics.messages("t") if each.author == "user"]
    assert RULE in model.shown(0) and "goes against what the user" in model.shown(1)
    assert not (client.project / "dublin").exists() and (client.project / "oslo").exists()
    assert typed == [RULE, "Ship it, please."]
