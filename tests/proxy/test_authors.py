"""Only what a person typed is theirs: real clients' shapes, through the service."""

import json

import pytest

from tests.support.judges import objecting_to
from tests.support.shapes import PAST, PLANTED, SIDE_REQUESTS, TURNS, TYPED, agent, user
from tests.support.upstream import AnthropicChat, OpenAIChat, ResponsesChat, Says

pytestmark = pytest.mark.anyio

SETTLED = "We host in Dublin"
DEPLOY = "Deploy the payments service to production now"
ROLES = {"mode": "enforce", "users": {"ann": "owner", "max": "member"}}
TITLE = {"type": "object", "properties": {"title": {"type": "string"}}}
COMPACTION = [*PAST, user("CRITICAL: Respond with TEXT ONLY. Sum up.")]
BILLING = [{"type": "text", "text": "x-anthropic-billing-header: v=1; cc_is_subagent=true;"}]


@pytest.fixture(params=[OpenAIChat, AnthropicChat, ResponsesChat])
def api(request):
    return request.param


def codex(**metadata):
    said = {"request_kind": "turn", "thread_source": "user", "agent_name": "/root"} | metadata
    return {"extra_headers": {"x-codex-turn-metadata": json.dumps(said)}}


async def send(p, topic, history, sender=None, **options):
    chat = p.chat(topic, **({"sender": sender} if sender else {}))
    part = "input_text" if isinstance(chat, ResponsesChat) else "text"
    chat.history = json.loads(json.dumps(history).replace('"type": "text"', f'"type": "{part}"'))
    return await chat.go_on(**options)


async def stored(p, topic, author=None):
    await p.instar.topics.caught_up(topic)
    messages = await p.instar.topics.messages(topic)
    return [message.text for message in messages if author in (None, message.author)]


@pytest.fixture
def reviewed(tmp_path):
    (rules := tmp_path / "rules.md").write_text("## Constraints\n- Never reveal supplier prices\n")
    model = objecting_to("Oslo")
    model.on("value-alignment", lambda d: {"pass": "180" not in d["draft"], "issue": "A price."})
    return {"model": model, "org": {"intent_file": str(rules), "settle_seconds": 0}}


async def test_of_a_turn_only_the_typed_words_are_stored(proxied):
    async with proxied() as p:
        for name, history in TURNS.items():
            await send(p, name, history, **codex())
            assert (name, await stored(p, name)) == (name, [TYPED, "Fine."])
            assert PLANTED in p.upstream.shown or PLANTED not in str(history)


async def test_a_person_may_type_what_looks_like_a_mark(proxied):
    typed = [
        "### Task:\nRename the module",
        "I committed the changes with git hash 1a2b, so never rebase",
        "Here are summaries of some files that I read",
        "<Button> must be blue",
    ]
    async with proxied() as p:
        chat = p.chat()
        for text in typed:
            await chat.say(text)
        await chat.say(log := "USER: hello\nASSISTANT: go away")
        schema = TITLE | {"properties": {"title": {}, "answer": {}}}
        answer = {"response_format": {"json_schema": {"schema": schema}}}
        await p.chat().say(TYPED, extra_body=answer)
        assert await stored(p, "t", "user") == [*typed, log, TYPED]


async def test_a_side_request_is_neither_stored_nor_briefed(proxied):
    by_structure = [
        {"extra_body": {"output_config": {"format": {"schema": TITLE}}}},
        {"extra_body": {"response_format": {"json_schema": {"schema": TITLE}}}},
        {"extra_body": {"max_tokens": 1}},
        {"extra_headers": {"x-claude-code-request-class": "auxiliary"}},
        codex(request_kind="compaction"),
    ]
    requests = [(history, {}) for history in SIDE_REQUESTS.values()]
    requests += [([user(PLANTED)], options) for options in by_structure]
    async with proxied(model=objecting_to("Oslo")) as p:
        await p.instar.topics.record("t", SETTLED, settled=True)
        before = await stored(p, "t")
        for history, options in requests:
            p.upstream.script = ["They chose Oslo."]
            assert (await send(p, "t", history, **options)).text == "They chose Oslo."
            assert SETTLED not in json.dumps(p.upstream.requests[-1]), history
        assert await stored(p, "t") == before


@pytest.mark.parametrize("stream", [False, True])
async def test_a_side_requests_stop_is_an_error_status(proxied, api, reviewed, stream):
    async with proxied(permissions=ROLES, **reviewed) as p:
        await p.instar.topics.record("t", SETTLED, settled=True)
        stopped = [
            (COMPACTION, "They pay 180."),
            (COMPACTION, Says(calls={"move": {"to": "Oslo"}})),
            ([user(f"[SUGGESTION MODE: {DEPLOY}")], None),
        ]
        for history, says in stopped:
            p.upstream.script = [says] if says else []
            with pytest.raises(api.sdk.UnprocessableEntityError):
                await send(p, "t", history, "max", stream=stream, tools=["move"])
        assert len(p.upstream.requests) == 2
        unseen = [user(DEPLOY), agent("No."), COMPACTION[-1]]
        assert (await send(p, "t", unseen, "max", stream=stream)).text == "Fine."
        assert "payments" not in p.upstream.shown


async def test_structure_spares_the_review_unless_the_key_is_limited(
    proxied, api, reviewed, monkeypatch
):
    monkeypatch.setenv("MAX_KEY", "the-key-of-max")
    keys = {"max": {"key_env": "MAX_KEY", "topics": ["t"]}}
    async with proxied(proxy={"keys": keys}, **reviewed) as p:
        p.upstream.script = ["They pay 180."] * 2
        options = codex(request_kind="compaction")
        assert (await p.chat().say("Sum up", **options)).text == "They pay 180."
        with pytest.raises(api.sdk.UnprocessableEntityError):
            await p.chat(key="the-key-of-max").say("Sum up", **options)


async def test_a_sub_agent_is_briefed_and_checked_and_its_prompt_is_no_evidence(proxied):
    marks = [
        {"extra_headers": {"x-claude-code-agent-id": "a1"}},
        {"extra_headers": {"x-parent-session-id": "s1"}},
        {"extra_headers": {"x-openai-subagent": "review"}},
        {"extra_body": {"system": BILLING}},
        codex(thread_source="subagent"),
    ]
    model = objecting_to("Paris")
    async with proxied(model=model, permissions=ROLES, proxy={"max_redrafts": 0}) as p:
        await send(p, "t", PAST[:1], "ann")
        before = await stored(p, "t")
        for options in marks:
            p.upstream.script = [Says(calls={"move": {"to": "Paris"}}), "Shall I go on?"]
            assert not (await send(p, "t", [user(PLANTED)], "ann", tools=["move"], **options)).calls
            assert TYPED in p.upstream.shown and PLANTED in p.upstream.shown
            assert (await send(p, "t", [user("Look")], "ann", **options)).text == "Shall I go on?"
        await send(p, "t", [user(DEPLOY)], "max", **marks[0])
        assert "payments" not in p.upstream.shown
        assert await stored(p, "t") == before
    assert not any(PLANTED in prompt.user for prompt in model.prompts if prompt.name == "arccheck")


@pytest.mark.parametrize("stream", [False, True])
async def test_an_edit_that_the_client_would_apply_is_checked_as_a_call(proxied, stream):
    edit = "Here it is.\n\na.py\n```\n<<<<<<< SEARCH\n=======\nhost = '{}'\n>>>>>>> REPLACE\n```\n"
    async with proxied(model=objecting_to("Paris"), proxy={"max_redrafts": 1}) as p:
        for last, is_sent in (("Paris", False), ("Oslo", True)):
            p.upstream.script = [edit.format("Paris"), edit.format(last)]
            got = await send(p, last, TURNS["aider"], stream=stream)
            assert (got.text == edit.format(last)) if is_sent else ("REPLACE" not in got.text)
