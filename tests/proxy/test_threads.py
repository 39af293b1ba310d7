"""Anthropic's threads, in which the upstream keeps the history and the client names a reply."""

import pytest

from tests.proxy.test_turns import DEPLOY, ROLES, either_way
from tests.support.upstream import AnthropicChat, Says

pytestmark = pytest.mark.anyio


@pytest.fixture
def api():
    return AnthropicChat


@either_way
async def test_a_thread_goes_on_after_our_own_lines(proxied, stream):
    roles = ROLES | {"tools": {"ship": "prod-deploy"}}
    async with proxied(permissions=roles, proxy={"max_redrafts": 0}) as p:
        chat, thread = p.chat(sender="max"), {"type": "create"}
        p.upstream.script = ["Hello.", Says(calls={"ship": {}})]
        for text in (DEPLOY, "Hello", "Where is my parcel?", DEPLOY, "Thanks"):
            chat.history.clear()
            got = await chat.say(text, stream=stream, extra_body={"thread": thread})
            thread = {"type": "continue", "previous_message_id": got.raw.id}
            assert not got.calls
    known = {"type": "continue", "previous_message_id": "m1"}
    assert [sent["thread"] for sent in p.upstream.requests] == [{"type": "create"}, known, known]
    result, stopped, typed, *_ = p.upstream.requests[-1]["messages"][0]["content"]
    assert (result["tool_use_id"], typed["text"]) == ("call2ship", "Thanks")
    assert "stopped" in stopped["text"] and got.text == "Fine."
