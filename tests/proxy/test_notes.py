"""What we add to a history stays there. The fake upstream refuses a history that breaks a rule."""

import json

import pytest

from instar_adapters.proxy._notes import with_notes
from instar_adapters.proxy._openai import OpenAIApi
from instar_adapters.testing import ScriptedModel
from instar_proto.internal.conversation import NOT_SENT
from instar_proto.internal.proxy import Note
from tests.proxy.test_turns import DUBLIN, ROLES, either_way
from tests.support import responses, rules
from tests.support.judges import objecting_to
from tests.support.upstream import AnthropicChat, ChainedChat, OpenAIChat, ResponsesChat, Says

pytestmark = pytest.mark.anyio
claude = pytest.mark.parametrize("api", [AnthropicChat])
WHOLE = "=== INSTAR TOPIC BRIEFING"


@pytest.fixture(params=[OpenAIChat, AnthropicChat, ResponsesChat, ChainedChat])
def api(request):
    return request.param


def read(upstream, number=-1):
    """All that the model read for a request."""
    body = upstream.requests[number]
    return body.get("messages") or responses.context(body, upstream.stored)


def misses(upstream):
    """The requests that could not read an earlier one's cache."""
    bodies = [b | {"messages": read(upstream, n)} for n, b in enumerate(upstream.requests)]
    return [n for n, body in enumerate(bodies) if not rules.is_cached(body, bodies[:n])]


def thoughts(upstream):
    return json.dumps(read(upstream)).count('"type": "thinking"')


async def test_fifty_turns_keep_their_prefix_and_cost_a_quarter_of_their_briefings(proxied, api):
    async with proxied(model=ScriptedModel()) as p:
        chat, whole, p.upstream.thinks = p.chat(), 0, True
        for turn in range(50):
            if turn % 2 == 0:
                await p.instar.topics.record("t", f"Service s{turn} runs in Dublin", settled=True)
            words = f"What is left to do for service s{turn // 2}, as of turn {turn}?"
            whole += len(await p.instar.briefing("t", about=words))
            p.upstream.script = [f"Service s{turn // 2} needs a restart at step {turn}."]
            await chat.say(words, stream=turn % 3 == 0)
    last = json.dumps(read(p.upstream))
    assert misses(p.upstream) == [0] and last.count(WHOLE) == 1
    assert all(f"Service s{turn} runs" in last for turn in range(0, 50, 2))
    assert last.count("newest message wins") == last.count("=== INSTAR ") - 1
    assert len(last) - len(json.dumps(chat.history[:-1])) <= whole / 4
    assert thoughts(p.upstream) == 49 * (api is AnthropicChat)


@either_way
async def test_feedback_and_a_note_within_a_tool_loop_stay_too(proxied, stream):
    async with proxied(model=objecting_to("Oslo")) as p:
        await p.instar.topics.record("t", DUBLIN, settled=True)
        chat, how, p.upstream.thinks = p.chat(), {"tools": ["host"], "stream": stream}, True
        p.upstream.script = [Says("On it.", {"host": {"in": city}}) for city in ("Oslo", "Dublin")]
        await chat.say("Set it up", **how)
        await p.instar.topics.record("t", "The port is 8443", settled=True)
        await chat.give_result("done", **how)
        await chat.say("Thanks", **how)
    last = json.dumps(read(p.upstream))
    assert misses(p.upstream) == [0]
    # In a stream the first draft's text has gone out, and with it thinking that knew no feedback.
    kept = not stream or isinstance(chat, ChainedChat)
    assert last.count("=== INSTAR REVIEW FEEDBACK") == kept and "8443" in last


@pytest.mark.parametrize("differ_by", ["reply", "header"])
async def test_two_sessions_that_open_alike_keep_their_own_notes(proxied, differ_by):
    async with proxied() as p:
        chats, p.upstream.thinks = [p.chat(), p.chat()], True
        for turn in range(6):
            await p.instar.topics.record("t", f"Rule {turn} holds", settled=True)
            header = {"x-session-id": str(turn % 2)} if differ_by == "header" else {}
            p.upstream.script = [] if header else [f"Answer {turn}"]
            await chats[turn % 2].say(f"Hello {turn // 2}", extra_headers=header)
            assert all(f"Rule {n} holds" in str(read(p.upstream)) for n in range(turn + 1))
    assert misses(p.upstream) == [0, 1]


@pytest.mark.parametrize("api", [OpenAIChat, AnthropicChat, ResponsesChat])
@pytest.mark.parametrize("how", ["forgotten", "compacted"])
async def test_a_history_that_lost_its_notes_is_briefed_whole_for_one_miss(proxied, how):
    async with proxied(model=ScriptedModel()) as p:
        secret = await p.instar.topics.record("t", "The codename is Heron", settled=True)
        await p.instar.topics.record("t", DUBLIN, settled=True)
        chat, p.upstream.thinks = p.chat(), True
        for turn in range(6):
            if turn == 3 and how == "forgotten":
                await p.instar.forget("t", secret)
            elif turn == 3:
                chat.history[:2] = [{"role": "user", "content": "Summary of the chat: we began."}]
            await chat.say(f"Step {turn}")
    last = json.dumps(read(p.upstream))
    assert misses(p.upstream) == [0, 3] and last.count(WHOLE) == 1 and DUBLIN in last
    assert ("Heron" in last) == (how == "compacted")


@claude
async def test_notes_outlast_a_restart_and_serve_side_requests(proxied, tmp_path):
    async with proxied(tmp_path / "a.db") as p:
        await p.instar.topics.record("t", DUBLIN, settled=True)
        before, p.upstream.thinks = p.chat(), True
        await before.say("Hello")
    async with proxied(tmp_path / "a.db") as p:
        chat, p.upstream.thinks = p.chat(), True
        chat.history = before.history
        await chat.say("[SUGGESTION MODE: Suggest what the user might type next.]")
        assert thoughts(p.upstream) == 1 and p.upstream.shown.count(WHOLE) == 1
        del chat.history[-2:]
        counted = await chat.client.messages.count_tokens(model="m", messages=chat.history)
        assert rules.anthropic_fault(json.loads(counted.body)) is None and DUBLIN in counted.body
        await chat.say("Go on")
        assert thoughts(p.upstream) == 1


@claude
async def test_a_paused_reply_is_finished_over_the_same_notes(proxied):
    async with proxied() as p:
        await p.instar.topics.record("t", DUBLIN, settled=True)
        chat, p.upstream.thinks = p.chat(), True
        await chat.say("Look it up")
        await p.instar.topics.record("t", "The port is 8443", settled=True)
        await chat.go_on()
        await chat.say("Thanks")
    assert misses(p.upstream) == [0] and thoughts(p.upstream) == 2 and "8443" in p.upstream.shown


@claude
async def test_a_note_goes_only_where_anthropic_allows(proxied):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
    async with proxied() as p:
        await p.instar.topics.record("t", DUBLIN, settled=True)
        chat = p.chat()
        chat.history = [{"role": "user", "content": "Hi"}, {"role": "system", "content": "Plan."}]
        p.upstream.script = [Says("On it.", {"read": {}})]
        await chat.go_on(tools=["read"])
        assert DUBLIN in str(read(p.upstream)[0])
        chat.history[-1]["content"].append(search)
        await p.instar.topics.record("t", "The port is 8443", settled=True)
        await chat.give_result("text", tools=["read"])
        assert misses(p.upstream) == [0]

        unseen = p.chat()
        unseen.history = [{"role": "user", "content": "Look it up"}, *chat.history[2:4]]
        await unseen.go_on(tools=["read"])
        assert "8443" in p.upstream.shown


@pytest.mark.parametrize("api", [OpenAIChat])
async def test_a_copy_of_a_history_brings_no_notes_to_someone_who_may_not_read_them(proxied):
    async with proxied(permissions=ROLES) as p:
        await p.instar.topics.record("team", DUBLIN, settled=True)
        await p.instar.topics.record("t", "The port is 8443", settled=True)
        for scopes, sender, secret in (("team", "max", DUBLIN), ("", "eve", "8443")):
            await (anns := p.chat(sender="ann", scopes=scopes)).say(f"Hello {sender}")
            assert secret in p.upstream.shown
            other = p.chat(sender=sender)
            other.history = list(anns.history)
            assert (await other.say("Hello")).text == "Fine."
            assert secret not in p.upstream.shown


@pytest.mark.parametrize("api", [OpenAIChat])
@pytest.mark.parametrize("shared", [None, "topic", "scope"])
async def test_a_persons_export_has_the_notes_that_quote_nobody_else(proxied, shared):
    async with proxied() as p:
        await p.instar.topics.record("team", DUBLIN, settled=True)
        await p.instar.topics.record("t", "The port is 8443", settled=True)
        await p.chat(sender="ann", scopes="team" * (shared == "scope")).say("Hello")
        if shared == "topic":
            await p.chat(sender="max").say("Good morning")
        export = await p.instar.export_person("ann", topics=["t"] * (shared != "topic"))
        notes = [note["text"] for topic in export["topics"] for note in topic.get("notes", ())]
        assert ["8443" in note for note in notes] == [True] * (shared is None)


def test_a_later_note_for_one_place_goes_after_all_that_was_added_there():
    messages = [{"role": "user", "content": "Hi"}]
    notes = [Note(0, "first"), Note(0, "feedback", is_feedback=True), Note(0, "second")]
    shown = with_notes(OpenAIApi(), messages, notes, 0)
    assert [m["content"] for m in shown] == ["Hi\n\nfirst", NOT_SENT, "feedback\n\nsecond"]
    assert messages == [{"role": "user", "content": "Hi"}]
