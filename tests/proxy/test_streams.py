"""A stream goes out as it passes, and a later draft finishes one that was stopped."""

import json

import anyio
import pytest

from instar_proto import flow
from instar_proto.topics import Topic
from tests.proxy.test_turns import DUBLIN, gate  # noqa: F401
from tests.support.judges import objecting_to
from tests.support.upstream import AnthropicChat, ChainedChat, OpenAIChat, ResponsesChat, Says

pytestmark = pytest.mark.anyio

START = "Let me plan it. "
GOOD, BAD = {"host": {"in": "Dublin"}}, {"move": {"to": "Oslo"}}


@pytest.fixture(params=[OpenAIChat, AnthropicChat, ResponsesChat, ChainedChat])
def api(request):
    return request.param


@pytest.fixture
async def p(proxied):
    async with proxied(model=objecting_to("Oslo")) as p:
        await p.instar.topics.record("t", DUBLIN, settled=True)
        p.upstream.thinks = True
        yield p


async def streamed(p, chat, first, *later, **options):
    """The first draft goes on only once the client has had some of its text."""
    first.pause = anyio.Event()
    p.upstream.script = [first, *later]
    with anyio.fail_after(60):
        return await chat.say("Set it up", stream=True, on_text=first.pause.set, **options)


async def said(p):
    return [m.text for m in await p.instar.topics.messages("t") if m.author == "agent"]


async def test_text_goes_out_as_it_passes_and_then_each_call(p):
    text, chat = f"{START}It will be in Dublin, as we said.", p.chat()
    got = await streamed(p, chat, Says(text, GOOD), tools=["host"])
    assert (got.text, got.calls, await said(p)) == (text, GOOD, [text])
    assert (await chat.give_result("up", stream=True, tools=["host"])).text == "Fine."


@pytest.mark.parametrize("rest", ["It goes to Dublin.", f"{START}It goes to Dublin."])
async def test_a_later_draft_finishes_the_same_stream(p, rest):
    chat = p.chat()
    first = Says(f"{START}It goes to Oslo, in the north.", reasoning="Hm")
    got = await streamed(p, chat, first, Says(rest, GOOD, reasoning="Ah"), tools=["host"])
    assert (got.text, got.calls) == (f"{START}It goes to Dublin.", GOOD)
    assert "Already sent: Let me plan it." in p.upstream.shown and "Oslo" not in repr(got.raw)
    assert await said(p) == [got.text]
    assert (await chat.give_result("up", stream=True, tools=["host"])).text == "Fine."
    assert "Already sent" not in p.upstream.shown
    assert type(chat) is not AnthropicChat or '"type": "thinking"' in p.upstream.shown


async def test_a_call_that_has_gone_out_is_not_sent_again(p):
    chat, fixed, tools = p.chat(), {"move": {"to": "Cork"}}, ["host", "move"]
    first = Says(f"{START}Here go the two calls.", GOOD | BAD)
    got = await streamed(p, chat, first, Says("Or rather:", GOOD | fixed), tools=tools)
    assert got.calls == GOOD | fixed and repr(got.raw).count("call2host") == 0
    assert got.text == f"{first.text} Or rather:" and "do not repeat it: host" in p.upstream.shown
    assert (await chat.give_result("done", tools=tools)).text == "Fine."


async def test_our_line_follows_a_call_that_has_gone_out(p):
    chat, options = p.chat(), {"stream": True, "tools": ["host", "move"]}
    p.upstream.script = [Says(calls=GOOD | BAD)] * 3
    got = await chat.say("Set it up", **options)
    assert got.calls == GOOD and "did not pass" in got.text
    assert (await chat.give_result("up", **options)).text == "Fine."


@pytest.mark.parametrize("api", [ResponsesChat])
async def test_a_reference_to_a_stopped_draft_is_followed_by_what_the_user_got(p):
    chat = p.chat()
    await streamed(p, chat, Says(f"{START}It goes to Oslo, in the north."), "It goes to Dublin.")
    chat.history[-1] = {"type": "item_reference", "id": chat.history[-1]["id"]}
    await chat.say("Thanks")
    assert p.upstream.requests[-1]["input"][-2]["content"] == f"{START}It goes to Dublin."
    assert len(await said(p)) == 2


async def test_a_gate_lets_text_and_calls_stream_but_no_unreviewed_reasoning(proxied, gate):  # noqa: F811
    async with proxied(**gate) as p:
        chat, leak = p.chat(), Says("Ask us.", reasoning="It is 180")
        got = await streamed(
            p, chat, Says(f"{START}It will take just a moment.", GOOD), leak, tools=["host"]
        )
        assert got.calls == GOOD
        got = await chat.give_result("up", stream=True, tools=["host"])
    assert got.text == "Ask us." and "180" not in repr(got.raw)


async def test_a_call_goes_out_while_the_next_is_being_written(p, api):
    p.upstream.script = [Says(calls=GOOD | BAD, pause=(go := anyio.Event()), pause_at="move")]
    body = {"stream": True, "tools": [{"name": "host"}]}
    body |= {key: [{"role": "user", "content": "Go"}] for key in ("messages", "input")}
    got = ""
    with anyio.fail_after(60):
        async with p.http.stream("POST", f"/proxy/t{api.path}", json=body) as response:
            async for chunk in response.aiter_text():
                if "blin" in (got := got + chunk):
                    go.set()
    assert "move" not in got and "Fine." in got


async def test_a_stream_that_never_passes_ends_in_our_line(proxied, gate):  # noqa: F811
    async with proxied(**gate) as p:
        chat, bad = p.chat(), "It costs us 180, all told."
        got = await streamed(p, chat, Says(START + bad), bad, bad)
        assert got.text == f"{START}\n\n{p.instar.config.org.line_when_held}"
        assert "180" not in repr(got.raw) and await said(p) == [got.text]
        assert (await chat.say("Thanks")).text == "Fine."


async def test_no_part_of_a_failing_code_block_leaves(p):
    edit = "```\nx = 1. Or so.\n\nregion = '{}'\n```\n"
    first = Says(f"{START}See:\n{edit.format('Oslo')}")
    got = await streamed(p, p.chat(), first, edit.format("Dublin"))
    assert got.text.count("```") == 2 and got.text.endswith(edit.format("Dublin"))


async def test_a_structured_answer_goes_out_whole(p, api):
    asked = {
        OpenAIChat: {"response_format": {"type": "json_object"}},
        AnthropicChat: {"output_config": {"format": {"type": "json_schema", "schema": {}}}},
    }.get(api, {"text": {"format": {"type": "json_object"}}})
    answers = [json.dumps(f"{START}Then we go to {city}.") for city in ("Oslo", "Dublin")]
    p.upstream.script = list(answers)
    assert (await p.chat().say("Plan it", stream=True, extra_body=asked)).text == answers[1]


async def test_with_nothing_to_check_against_text_passes_at_once(proxied):
    async with proxied() as p:
        assert (await streamed(p, p.chat(), Says("No full stop"))).text == "No full stop"


async def test_live_text_goes_ahead_and_the_next_briefing_has_the_finding(p):
    chat = p.chat(live="true")
    assert (await streamed(p, chat, Says("Oslo it is, then."))).text == "Oslo it is, then."
    await chat.say("Go on", stream=True)
    assert f'went against "{DUBLIN}"' in p.upstream.shown


async def test_live_text_that_a_client_had_before_it_left_is_checked_too(p):
    p.upstream.script = [Says("Oslo it is, then. And so on", pause=anyio.Event())]
    chat = p.chat(live="true")
    with anyio.CancelScope() as scope:
        await chat.say("Set it up", stream=True, on_text=scope.cancel)
    with anyio.fail_after(60):
        assert await p.instar.driver.run(
            flow.wait_until(Topic, "t", lambda topic, _: bool(topic.state.head.found_late), 5)
        )
    assert f'went against "{DUBLIN}"' in await p.instar.briefing("t")


async def test_live_text_never_goes_ahead_of_an_enforced_rule(proxied, gate):  # noqa: F811
    async with proxied(proxy={"live": True}, **gate) as p:
        p.upstream.script = ["It costs us 180.", "Ask us."]
        assert (await p.chat().say("The price?", stream=True)).text == "Ask us."


async def test_a_client_that_leaves_stops_the_writing_and_its_part_is_recorded(p):
    p.upstream.script = [Says(f"{START}And so on and so forth", pause=anyio.Event())]
    with anyio.CancelScope() as scope:
        await p.chat().say("Set it up", stream=True, on_text=scope.cancel)
    with anyio.fail_after(60):
        await p.upstream.left.wait()
        while not await said(p):
            await anyio.wait_all_tasks_blocked()
    await p.chat().say("Set it up", stream=True)  # A retry starts afresh.
    assert await said(p) == [START.strip(), "Fine."]


async def test_each_step_of_a_tool_loop_is_explained_with_its_own_text(p):
    chat, p.upstream.script = p.chat(), [Says(START, GOOD)]
    await chat.say("Set it up", stream=True, tools=["host"])
    await chat.give_result("up", stream=True, tools=["host"])
    assert [draft.text for draft in (await p.instar.explain("t")).drafts] == [
        START.strip(),
        "Fine.",
    ]


async def test_our_line_is_no_answer_when_it_comes_back_in_a_history(proxied):
    async with proxied(model=objecting_to("Oslo"), org={"hold_contradictions": True}) as p:
        await p.instar.topics.record("t", DUBLIN, settled=True)
        chat, p.upstream.script = p.chat(), [Says("Oslo.") for _ in range(3)]
        await chat.say("Where?")
        [asked] = await p.instar.topics.messages("t")
        await chat.say("Well?")
        assert (await p.instar.explain("t", asked.message_id)).summary.startswith(
            "No answer went out"
        )
