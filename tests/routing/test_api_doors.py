"""The HTTP doors, from `Instar` to a loopback server, held to the official SDKs' types."""

import gzip
import json
import logging
import os
import time
from email.utils import formatdate

import pytest
from starlette.responses import JSONResponse, Response

from instar_adapters import Instar
from instar_adapters.evaluation import load_cases
from instar_proto.errors import ConfigError
from tests.conftest import DEAD_END, DEAD_PORT
from tests.routing.questions import GATE, PLAIN, SECRET_TEXT, YES
from tests.support.models import HANG, completion, fake_models, message

pytestmark = pytest.mark.anyio
both_apis = pytest.mark.parametrize("kind", ["openai", "anthropic"])

KEY = "sk-test-0123456789abcdef"


@pytest.fixture
async def fake():
    async with fake_models() as fake:
        fake.always(YES)
        yield fake


def opened(*doors, **settings):
    named = {f"d{number}": door for number, door in enumerate(doors)}
    models = {"order": list(named), "doors": named, **settings}
    return Instar.open(":memory:", config={"models": models})


async def attempt(door, question=PLAIN):
    async with opened(door) as instar:
        await instar.models.ask(question)
        return (await instar.models.attempts())[-1].entry


@both_apis
async def test_a_spec_reaches_the_server_over_one_connection(fake, monkeypatch, kind):
    monkeypatch.setenv(f"{kind.upper()}_BASE_URL", f"{fake.url}/v1/")
    monkeypatch.setenv(f"{kind.upper()}_API_KEY", f"{KEY}\n")
    async with Instar.open(":memory:", model=f"{kind}:qwen3:8b") as instar:
        for _ in range(3):
            assert PLAIN.read(await instar.models.ask(PLAIN)) == "positive"
        today = (await instar.models.usage()).today
    assert (today.calls, today.tokens, len(fake.client_ports)) == (3, 330, 1)
    assert fake.requests[0]["model"] == "qwen3:8b"
    assert fake.headers[0]["authorization"] == f"Bearer {KEY}"


async def test_a_key_chooses_no_door_and_stays_with_its_vendor(fake, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    async with Instar.open(":memory:") as instar:
        assert (await instar.models.ask(PLAIN)).verbatim
    assert not fake.requests
    await attempt(fake.door())
    assert "authorization" not in fake.headers[0]


@pytest.mark.parametrize("rounds", [1, 2])
async def test_a_reply_that_is_packed_twice_is_not_unpacked(fake, rounds):
    body = json.dumps(completion(json.dumps(YES))).encode()
    for _ in range(rounds):
        body = gzip.compress(body)
    fake.always(Response(body, headers={"content-encoding": ", ".join(["gzip"] * rounds)}))
    assert ((await attempt(fake.door())).outcome == "ok") == (rounds == 1)


async def every_request(fake, kind):
    async with opened(fake.door(kind)) as instar:
        for [case] in load_cases(limit=1).values():
            await instar.models.ask(case.question)
    assert len(fake.requests) >= 3
    return fake.requests


def assert_typed(body, params):
    from pydantic import TypeAdapter

    adapter = TypeAdapter(params)
    # Validation drops unknown keys, so the round trip shows any.
    assert json.loads(adapter.dump_json(adapter.validate_python(body), warnings=False)) == body
    assert "temperature" not in body


def nodes(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for child in inner + ([schema["items"]] if "items" in schema else []):
        yield from nodes(child)


async def test_openai_requests_fit_the_sdk(fake):
    from openai.types.chat import ChatCompletion
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

    ChatCompletion.model_validate(completion("{}"))
    for body in await every_request(fake, "openai"):
        assert_typed(body, CompletionCreateParamsNonStreaming)
        assert "store" not in body and body["max_tokens"] == 8192
        for node in nodes(body["response_format"]["json_schema"]["schema"]):
            if node.get("type") == "object":
                assert node["additionalProperties"] is False
                assert node["required"] == list(node["properties"])


async def test_anthropic_requests_fit_the_sdk(fake):
    import anthropic
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

    anthropic.types.Message.model_validate(message("{}"))
    for body in await every_request(fake, "anthropic"):
        assert_typed(body, MessageCreateParamsNonStreaming)
        schema = body["output_config"]["format"]["schema"]
        assert anthropic.transform_schema(schema) == schema
    sdk = anthropic.Anthropic(api_key=KEY, base_url=DEAD_END)
    assert fake.headers[0]["anthropic-version"] == sdk.default_headers["anthropic-version"]


async def test_settings_shape_the_request(fake):
    await attempt(fake.door(legacy=True, structured=False, max_tokens=99, temperature=0))
    await attempt(fake.door("anthropic", extra_body={"output_config": {"effort": "max"}}))
    old, effort = fake.requests
    assert old.keys() == {"model", "messages", "max_tokens", "temperature"}
    assert (old["max_tokens"], old["temperature"]) == (99, 0)
    assert effort["output_config"].keys() == {"format", "effort"}
    assert effort["output_config"]["effort"] == "max"


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("openai", completion('{"verdict": "positive"}', "length")),
        ("openai", completion("{}", "content_filter")),
        ("openai", completion("{}", refusal="I cannot")),
        ("openai", completion(None)),
        ("anthropic", message('{"verdict": "positive"}', "max_tokens")),
        ("anthropic", message("{}", "refusal")),
        ("anthropic", message("{}", "schema_enforcement_failed")),
    ],
)
async def test_a_refused_or_cut_off_answer_is_bad_output_and_still_costs(fake, kind, body):
    fake.always(JSONResponse(body))
    record = await attempt(fake.door(kind))
    assert (record.outcome, record.input_tokens) == ("bad_output", 100)


@both_apis
async def test_what_is_no_reply_is_an_error(fake, kind):
    for script in (529, 400, 307, Response("<html>"), Response(b"\xff"), JSONResponse({})):
        fake.always(script)
        assert (await attempt(fake.door(kind))).outcome == "error"


async def test_an_endless_reply_is_cut_short(fake):
    fake.always("x" * 5_000_000)
    assert (await attempt(fake.door())).outcome == "bad_output"


@pytest.mark.parametrize(
    ("status", "headers", "code", "window"),
    [
        (429, {}, None, 30),
        (429, {"retry-after": "nan"}, None, 30),
        (429, {"retry-after": "100.5"}, None, 100.5),
        (429, {"retry-after": "100", "retry-after-ms": "200000"}, None, 200),
        (429, {"retry-after": "date"}, None, 300),
        (429, {}, "insufficient_quota", 900),
        (402, {}, None, 900),
    ],
)
async def test_a_limit_opens_the_breaker_for_its_hint(fake, status, headers, code, window):
    start = int(time.time())
    if headers.get("retry-after") == "date":
        headers = {"retry-after": formatdate(start + window, usegmt=True)}
    fake.always(JSONResponse({"error": {"code": code}}, status, headers))
    async with opened(fake.door()) as instar:
        failures = [(await instar.models.ask(PLAIN)).failure for _ in range(2)]
        until = (await instar.models.statistics()).open_until["d0"]
    assert failures == ["rate_limited", "circuit_open"]
    assert start <= until - window <= time.time()


async def test_a_hanging_server_is_a_timeout(fake):
    fake.always(HANG)
    async with opened(fake.door(), components={PLAIN.component: {"timeout": 0.2}}) as instar:
        assert (await instar.models.ask(PLAIN)).failure == "timeout"


async def test_a_gate_passes_a_dead_door_and_one_without_its_key(fake):
    dead, keyless = fake.door(base_url=DEAD_END), fake.door(api_key_env="INSTAR_NO_KEY")
    async with opened(dead, keyless, fake.door("anthropic"), swap_timeout=60) as instar:
        assert (await instar.models.ask(GATE)).door == "d2"
        records = [row.entry for row in await instar.models.attempts()]
    assert [record.outcome for record in records] == ["error", "unavailable", "ok"]
    assert records[1].detail == "INSTAR_NO_KEY is not set"


@both_apis
@pytest.mark.parametrize("key", [KEY, f"{KEY}\nx", f"{KEY}é"])
async def test_no_key_or_message_reaches_a_log(fake, monkeypatch, caplog, kind, key):
    monkeypatch.setenv("INSTAR_KEY", key)
    caplog.set_level(logging.DEBUG)
    fake.always(JSONResponse({"error": {"message": KEY + SECRET_TEXT, "code": KEY}}, 401))
    record = await attempt(fake.door(kind, api_key_env="INSTAR_KEY"))
    assert record.detail in caplog.text
    assert KEY not in f"{caplog.text}{record}" and SECRET_TEXT not in f"{caplog.text}{record}"


@pytest.fixture
def set_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda url: monkeypatch.setenv("ALL_PROXY", url)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_door_on_this_machine_takes_no_proxy(fake, set_proxy, host):
    set_proxy(DEAD_END)
    assert (await attempt(fake.door(base_url=fake.url.replace("127.0.0.1", host)))).outcome == "ok"


async def test_a_proxy_that_cannot_be_used_is_named(fake, set_proxy, caplog):
    door = fake.door(base_url="http://models.invalid")
    set_proxy(f"socks4://user:hunter2@127.0.0.1:{DEAD_PORT}")
    assert "proxy cannot be used" in (await attempt(door)).detail
    assert "hunter2" not in caplog.text and "raised" not in caplog.text


async def test_a_failure_names_the_setting_to_mend(fake, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
    fake.always(401)
    assert "no key was sent; set the door's `api_key_env`" in (await attempt(fake.door())).detail
    assert "no key was sent; set OPENAI_API_KEY" in (await attempt(fake.door(base_url=None))).detail
    fake.always(308)
    assert "it redirects" in (await attempt(fake.door())).detail
    plain = fake.door(base_url=fake.url.replace("http:", "https:"))
    assert "TLS failed" in (await attempt(plain)).detail
    assert "TLS" not in (await attempt(fake.door(base_url=DEAD_END))).detail


@pytest.mark.parametrize("url", ["http://127.0.0.1:114340/v1", "http://[::1]:99999", "http://:80"])
async def test_an_impossible_address_is_an_error_at_start(url):
    with pytest.raises(ConfigError, match="base_url"):
        async with opened({"kind": "openai", "model": "m", "base_url": url}):
            pass
