"""Keys, bad requests, and upstreams and clients that fail."""

import json

import anyio
import httpx
import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from instar_adapters import Instar
from instar_adapters.starlette import Service
from instar_adapters.testing import VirtualClock
from instar_proto import ConfigError
from tests.conftest import DEAD_END
from tests.proxy.conftest import KEY, UPSTREAM_KEY
from tests.support.judges import objecting_to
from tests.support.upstream import Says

pytestmark = pytest.mark.anyio

RULE = "From now on, always bill the Zanzibar office."
HELD = {"org": {"hold_contradictions": True}}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Come back later"}}
live_or_held = pytest.mark.parametrize(
    "config", [{"proxy": {"live": True}}, HELD], ids=["live", "held"]
)


async def is_kept(instar):
    await instar.topics.caught_up("t")
    return "Zanzibar" in await instar.briefing("t")


async def test_each_key_works_only_in_its_own_place(proxied, api):
    async with proxied() as p:
        token = (await p.instar.access.credentials()).token
        for wrong in (token, UPSTREAM_KEY):
            with pytest.raises(api.sdk.AuthenticationError, match="INSTAR_PROXY_KEY"):
                await p.chat(key=wrong).say("Hello")
        assert (await p.http.get("/topic-intent")).status_code == 403
        chat = p.chat(sender="ann")
        await chat.say("Hello")
        headers = {"anthropic-beta": "b1", "x-title": KEY, "x-api-key": KEY, "host": "elsewhere"}
        await chat.say("Again", extra_headers=headers, extra_query={"beta": "true", "key": KEY})
    sent = p.upstream.headers[-1]
    assert (sent["authorization"], sent["anthropic-beta"]) == (f"Bearer {UPSTREAM_KEY}", "b1")
    assert not {KEY, "ann", "elsewhere", "seen=1"} & set(sent.values())
    assert p.upstream.queries[-1] == "beta=true"


async def test_a_key_is_limited_to_its_senders_and_scopes(proxied, api, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "the-shops-key")
    limits = {"senders": ["c-*"], "scopes": ["customer:*"], "read_only_scopes": ["team"]}
    async with proxied(proxy={"keys": {"shop": {"key_env": "SHOP_KEY", **limits}}}) as p:
        for topic, headers in [
            ("t", {}),
            ("t", {"sender": "ann"}),
            ("t", {"sender": "c-1", "scopes": "customer:1,board"}),
            ("t", {"sender": "c-1", "scopes": "team"}),
            ("team", {"sender": "c-1"}),
        ]:
            with pytest.raises(api.sdk.PermissionDeniedError, match="this key"):
                await p.chat(topic, "the-shops-key", **headers).say("Hello")
        assert not p.upstream.requests
        allowed = p.chat("t", "the-shops-key", sender="c-1", scopes="customer:1,team")
        assert (await allowed.say("Hello")).text == "Fine."


async def test_a_key_with_no_topics_reaches_only_those_that_it_began(
    proxied, api, monkeypatch, tmp_path
):
    keys = {name: {"key_env": name.upper(), "senders": [name]} for name in ("ann", "bo", "cy")}
    keys["cy"]["topics"] = ["cy-*"]
    for name in keys:
        monkeypatch.setenv(name.upper(), f"key-of-{name}")
    async with proxied(tmp_path / "a.db", proxy={"keys": keys}, beacon={"enabled": True}) as p:
        await p.chat("anns", "key-of-ann").say(RULE)
        await p.chat("the-operators").say(RULE)
        await p.instar.topics.record("team", RULE, settled=True)
        await p.instar.promise("promised", "Send the report")
        await p.instar.receive("ticket", "Thanks", scopes=["no-items-yet"])
    async with proxied(tmp_path / "a.db", proxy={"keys": keys}, hub={"topic": "hub"}) as p:
        used = ("anns", "the-operators", "team", "promised", "no-items-yet")
        for topic in (*used, "hub", "slack:C1", "cy-1"):
            with pytest.raises(api.sdk.PermissionDeniedError, match="may not use the topic"):
                await p.chat(topic, "key-of-bo").say("What did we decide?")
        assert not p.upstream.requests
        await p.instar.topics.caught_up("anns")
        await p.chat("anns", "key-of-ann").say("What did we decide?")
        assert "Zanzibar" in p.upstream.shown


async def test_other_endpoints_name_the_supported_ones(proxied, api):
    async with proxied() as p:
        with pytest.raises(api.sdk.NotFoundError, match=r"v1/chat/completions, .*v1/messages"):
            await p.chat().client.post("/embeddings", cast_to=object)


async def test_bad_requests_get_an_error_in_the_apis_shape(proxied, api):
    hello = [{"role": "user", "content": "Hello"}]
    async with proxied(proxy={"max_body_bytes": 200_000}) as p:
        for topic, body, status in [
            ("t", b"{", 400),
            ("t", b"[" * 100_000, 400),
            ("t", {"messages": []}, 400),
            ("t", {"messages": ["Hello"]}, 400),
            ("t", {"messages": [{"role": "user", "content": {"text": "Hello"}}]}, 400),
            ("t", {"messages": [{"role": "user", "content": ["Hello"]}]}, 400),
            ("a b", {"messages": hello}, 400),
            ("t", {"messages": hello * 1001}, 413),
            ("t", b" " * 200_001, 413),
        ]:
            content = body if isinstance(body, bytes) else json.dumps(body)
            response = await p.http.post(f"/proxy/{topic}{api.path}", content=content)
            assert response.status_code == status and response.json()["error"]["message"]
            is_unread = topic == "a b" or len(content) > 200_000
            assert (response.headers.get("connection") == "close") == is_unread
            assert ("type" in response.json()) == api.path.endswith("messages")
        assert not p.upstream.requests
        half_emoji = json.dumps({"messages": [{"role": "user", "content": "Hi \ud83d"}]})
        assert (await p.http.post(f"/proxy/t{api.path}", content=half_emoji)).status_code == 200
        assert "Hi \ud83d" in p.upstream.shown


@live_or_held
@pytest.mark.parametrize("stream", [False, True])
async def test_an_upstream_error_passes_unchanged(proxied, api, config, stream):
    async with proxied(model=objecting_to("Oslo"), **config) as p:
        p.upstream.script = [JSONResponse(OVERLOADED, 429, {"retry-after": "7"})]
        with pytest.raises(api.sdk.RateLimitError) as caught:
            await p.chat().say(RULE, stream=stream)
        assert caught.value.response.json() == OVERLOADED and await is_kept(p.instar)
        assert caught.value.response.headers["retry-after"] == "7"


async def test_an_upstream_that_is_no_model_or_is_not_there(proxied, api):
    async with proxied() as p:
        for reply in (Response("<html>"), JSONResponse({}), RedirectResponse(DEAD_END)):
            p.upstream.script = [reply]
            with pytest.raises(api.sdk.InternalServerError, match="base_url"):
                await p.chat().say("Hello")
        p.upstream.script = [JSONResponse({"error": {"message": f"Bad {UPSTREAM_KEY}"}}, 401)]
        with pytest.raises(api.sdk.AuthenticationError, match=r"Bad \[redacted\]"):
            await p.chat().say("Hello")
    dead = {"base_url": DEAD_END}
    async with proxied(proxy={"openai": dead, "anthropic": dead}) as p:
        with pytest.raises(api.sdk.InternalServerError, match="cannot connect"):
            await p.chat().say(RULE)
        assert await is_kept(p.instar)


@pytest.mark.parametrize("key", ["sk-1234", "sk/the-upstreams-long-key"])
async def test_the_upstreams_key_never_reaches_the_client(proxied, api, monkeypatch, key):
    monkeypatch.setenv("UPSTREAM_KEY", key)
    error = json.dumps({"type": "error", "error": {"message": f"Bad {key}"}})
    answers = [
        Response(error),
        Response(error.replace("/", "\\/").replace("-", "\\u002D"), 400),
        Response(f"event: error\ndata: {error}\n\n", media_type="text/event-stream"),
        Response(f"data: {error}", media_type="text/event-stream"),
        Response("No", 401, {"www-authenticate": f"Bad {key}"}),
    ]
    if len(key) > 20:
        answers += [Says(f"Bad {key}" + " " * 40), Response('{"error": 1}', 200, {"x-key": key})]
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    async with proxied() as p:
        for answer in answers:
            p.upstream.script = [answer]
            response = await p.http.post(f"/proxy/t{api.path}", json=body)
            got = f"{response.text} {response.headers.raw}"
            assert key not in got and "[redacted]" in got


@pytest.mark.parametrize("how", ["whole", "live", "held"])
@pytest.mark.both_loops
async def test_a_client_that_stops_reading_loses_its_place(proxied, api, how):
    config, clock = HELD if how == "held" else {}, VirtualClock()
    body = {"stream": how != "whole", "messages": [{"role": "user", "content": "Hello"}]}
    stalled, hung_up = anyio.Event(), anyio.Event()

    async def never_read(scope, receive, send):
        async def stall(message):
            if message.get("body"):
                stalled.set()
                with anyio.CancelScope(shield=True):  # As hypercorn's send is, on trio.
                    await hung_up.wait()

        await Service.around(p.instar)(scope, receive, stall)
        await Response()(scope, receive, send)

    async with (
        proxied(model=objecting_to("Oslo"), clock=clock, proxy={"max_open": 1}, **config) as p,
        httpx.AsyncClient(transport=httpx.ASGITransport(never_read)) as client,
        anyio.create_task_group() as group,
    ):
        url = f"{p.http.base_url}/proxy/t{api.path}"
        group.start_soon(lambda: client.post(url, json=body, headers=p.http.headers))
        await stalled.wait()
        with pytest.raises(Exception, match="1 requests open"):
            await p.chat().say("Hello")
        clock.jump_to(clock.now() + 301)
        try:
            with anyio.fail_after(30):
                while (await p.http.post(url, json=body)).status_code == 503:
                    pass
        finally:
            hung_up.set()


@live_or_held
@pytest.mark.parametrize(
    ("cut", "told"),
    [
        (b"", "broke off"),
        (b'data: {"half', "upstream"),
        (b"event: error\ndata: %s\n\n" % json.dumps(OVERLOADED).encode(), "Come back later"),
    ],
    ids=["ends", "mid-event", "error"],
)
async def test_a_stream_that_breaks_off(proxied, api, config, cut, told):
    async with proxied(model=objecting_to("Oslo"), **config) as p:
        p.upstream.script, seen = [Says("Half of this", cut=cut)], anyio.Event()
        with pytest.raises(api.sdk.APIError, match=told):
            await p.chat().say(RULE, stream=True, on_text=seen.set)
        assert seen.is_set() == (config != HELD) and await is_kept(p.instar)


async def test_a_redraft_that_fails_in_a_held_stream(proxied, api):
    async with proxied(model=objecting_to("Oslo"), **HELD) as p:
        await p.instar.topics.record("t", "We host in Dublin", settled=True)
        p.upstream.script = ["Oslo it is.", JSONResponse(OVERLOADED, 529)]
        with pytest.raises(api.sdk.APIError, match="Come back later"):
            await p.chat().say("Set it up", stream=True)


@pytest.mark.parametrize(("stream", "is_midway"), [(False, False), (True, False), (True, True)])
async def test_an_upstream_that_hangs(proxied, api, stream, is_midway):
    async with proxied(clock=(clock := VirtualClock())) as p, anyio.create_task_group() as group:
        p.upstream.script = [Says("Half of this", pause=anyio.Event()) if is_midway else None]
        seen = anyio.Event()

        async def let_time_pass():
            await (seen if is_midway else p.upstream.asked).wait()
            await anyio.wait_all_tasks_blocked()
            clock.jump_to(clock.now() + 301)

        group.start_soon(let_time_pass)
        with pytest.raises(api.sdk.APIError, match="nothing for 300 seconds"):
            await p.chat().say(RULE, stream=stream, on_text=seen.set)
        await p.upstream.left.wait()
        assert await is_kept(p.instar)


@pytest.mark.parametrize("how", ["whole", "live", "held"])
@pytest.mark.both_loops
async def test_a_client_that_leaves_cancels_the_upstream_call(proxied, how):
    config = HELD if how == "held" else {}
    async with proxied(model=objecting_to("Oslo"), proxy={"max_open": 1}, **config) as p:
        p.upstream.script = [None if how == "whole" else Says("Half", pause=anyio.Event())]
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: p.chat().say(RULE, stream=how != "whole"))
            await p.upstream.asked.wait()
            with pytest.raises(Exception, match="1 requests open"):
                await p.chat().say("Hello")
            group.cancel_scope.cancel()
        with anyio.fail_after(30):
            await p.upstream.left.wait()
        assert await is_kept(p.instar)
        assert (await p.chat().say("Hello")).text == "Fine."


@pytest.mark.parametrize(
    ("environment", "named"),
    [
        ({"UPSTREAM_KEY": "u"}, "INSTAR_PROXY_KEY is not set"),
        ({"INSTAR_PROXY_KEY": "k"}, "UPSTREAM_KEY is not set"),
        ({"INSTAR_PROXY_KEY": "k", "UPSTREAM_KEY": "k"}, "must differ"),
        ({"INSTAR_PROXY_KEY": "k", "UPSTREAM_KEY": "u", "INSTAR_TOKEN": "k"}, "must differ"),
    ],
)
async def test_doctor_and_serve_name_what_is_missing(monkeypatch, environment, named):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    config = {"proxy": {"openai": {"base_url": DEAD_END, "api_key_env": "UPSTREAM_KEY"}}}
    async with Instar.open(":memory:", config=config) as instar:
        [check] = [check for check in await instar.checks() if check.name == "proxy openai"]
        assert check.status == "error" and named in check.detail
        with pytest.raises(ConfigError, match=named):
            instar.proxy.require_usable()
