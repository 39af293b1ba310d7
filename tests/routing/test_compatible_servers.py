"""Servers differ in what they take and in how they refuse. Each is a loopback fake."""

import json

import pytest
from starlette.responses import JSONResponse, Response

from instar_adapters import Instar
from instar_adapters.anyio._clock import SystemClock
from instar_adapters.models import open_door
from instar_proto.questions.confirmation import Confirmation
from instar_proto.questions.extraction import Extraction, Turn
from instar_proto.routing._doors import DoorSettings
from tests.routing.questions import PLAIN, YES
from tests.support.models import completion, fake_models, message

pytestmark = pytest.mark.anyio


@pytest.fixture
async def fake():
    async with fake_models() as fake:
        fake.always(YES)
        yield fake


async def ask(fake, kind="openai", question=PLAIN, times=1, **door):
    models = {"order": ["d"], "doors": {"d": fake.door(kind, **door)}}
    async with Instar.open(":memory:", config={"models": models}) as instar:
        answers = [await instar.models.ask(question) for _ in range(times)]
        return answers[-1], (await instar.models.attempts())[-1].entry


def error(status, text="", headers=None, **fields):
    return JSONResponse({"error": {"message": text, **fields}}, status, headers)


@pytest.mark.parametrize(
    ("first", "is_retried"),
    [
        (error(529), True),
        (error(408), True),
        (error(200, code=502), True),
        (error(429, headers={"retry-after-ms": "20"}), True),
        (error(429, headers={"retry-after": "300"}), False),
        (error(503, headers={"retry-after": "30"}), False),
        (error(500, headers={"x-should-retry": "false"}), False),
        (error(401), False),
    ],
)
async def test_only_a_passing_failure_is_tried_again(fake, first, is_retried):
    fake.always(lambda data: first if len(fake.requests) == 1 else YES)
    answer, _ = await ask(fake)
    assert (answer.failure is None, len(fake.requests)) == (is_retried, 1 + is_retried)


async def test_it_is_tried_again_only_once(fake):
    fake.always(529)
    assert ((await ask(fake, "anthropic"))[0].failure, len(fake.requests)) == ("error", 2)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("openai", completion("{}", "eos")),
        ("openai", completion("{}", "STOP") | {"error": None}),
        ("openai", completion("{}") | {"usage": {"prompt_tokens": 5.0}}),
        ("anthropic", message("{}", None)),
        ("anthropic", message("{}", "a_new_reason")),
    ],
)
async def test_an_unusual_good_answer_is_taken(fake, kind, body):
    fake.always(JSONResponse(body))
    assert (await ask(fake, kind))[0].text == "{}"


SPENT = "You have reached your specified workspace API usage limits."
CAPPED = {"error_code": "enforced_spend_limit_reached"}
BAD_KEY = [{"error": {"code": 400, "message": "API key not valid."}}]


@pytest.mark.parametrize(
    ("response", "failure", "cause"),
    [
        (error(400, SPENT), "rate_limited", "spend limit"),
        (error(400, "Your credit balance is too low"), "rate_limited", "no credit"),
        (error(429, details=CAPPED), "rate_limited", "spend limit"),
        (error(200, code=402), "rate_limited", "no credit"),
        (error(200, code=429), "rate_limited", "rate limited"),
        (JSONResponse({"choices": [{"error": {"code": 429}}]}), "rate_limited", "rate limited"),
        (JSONResponse(completion("{}", "error")), "error", "while it answered"),
        (JSONResponse(BAD_KEY, 400), "error", "key was refused"),
        (JSONResponse({"error": "no such model"}, 404), "error", "model id"),
        (error(400, "'max_tokens' is over the maximum context length"), "error", "lower it"),
        (error(400, "This response_format is unavailable"), "error", "`structured`"),
        (error(400, code="content_filter"), "bad_output", "content filter"),
        (error(403, "Your input was flagged"), "bad_output", "content filter"),
        (error(400, "prompt is too long: 210000 tokens"), "bad_output", "does not fit"),
        (Response("<html>", 413), "bad_output", "does not fit"),
    ],
)
async def test_a_refusal_is_given_its_real_cause(fake, response, failure, cause):
    fake.always(response)
    answer, record = await ask(fake)
    assert (answer.failure, answer.retry_at is not None) == (failure, failure == "rate_limited")
    assert cause in record.detail


async def test_an_error_that_quotes_the_prompt_shuts_no_door(fake):
    fake.always(400)
    assert (await ask(fake, question=Confirmation(SPENT, "yes")))[0].failure == "error"


@pytest.mark.parametrize(
    ("kind", "part", "words"),
    [
        ("openai", '"max_tokens"', "'max_tokens' is not supported. Use 'max_completion_tokens'."),
        (
            "openai",
            '"maxLength"',
            "Invalid schema for response_format: 'maxLength' is not permitted",
        ),
        ("openai", '"maxItems"', "The schema produces a constraint that has too many states."),
        ("openai", '"maxItems"', "Request contains an invalid argument."),
        ("anthropic", '"effort"', "This model does not support the effort parameter."),
    ],
)
async def test_an_optional_part_that_is_refused_is_not_sent_again(fake, kind, part, words):
    fake.always(lambda data: error(400, words) if part in json.dumps(fake.requests[-1]) else YES)
    answer, _ = await ask(fake, kind, Extraction(Turn("user", "Hello")), times=2)
    assert (answer.failure, len(fake.requests)) == (None, 3)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("openai", "The maximum context length is 4096 tokens, but you requested 8192 for output."),
        ("openai", "Invalid max_tokens value: the range is [1, 4096]"),
        ("anthropic", "max_tokens: 8192 > 4096"),
    ],
)
async def test_a_model_with_no_room_for_the_cap_gets_a_smaller_one(fake, kind, words):
    fake.always(lambda data: error(400, words) if fake.requests[-1]["max_tokens"] > 4000 else YES)
    answer, _ = await ask(fake, kind, times=2)
    assert (answer.failure, [r["max_tokens"] for r in fake.requests]) == (None, [8192, 2048] * 2)


async def test_a_prompt_that_fits_beside_no_cap_is_its_own_fault(fake):
    fake.always(error(400, "The maximum context length is 8192 tokens."))
    assert ((await ask(fake))[0].failure, len(fake.requests)) == ("bad_output", 2)


@pytest.mark.parametrize(
    ("model", "effort"),
    [("claude-haiku-5-5", "low"), ("claude-opus-4-8", "low"), ("claude-haiku-4-5-20251001", None)],
)
async def test_claude_is_asked_for_low_effort_where_it_has_the_setting(fake, model, effort):
    await ask(fake, "anthropic", model=model)
    assert fake.requests[0]["output_config"].get("effort") == effort


def test_openai_itself_gets_its_newer_fields():
    """The request is only built, and never sent."""
    door = open_door(DoorSettings("openai", base_url="https://api.openai.com/v1"), SystemClock())
    request = door.request(PLAIN.prompt(), "m", 8192, set())
    assert (request["store"], request["max_completion_tokens"]) == (False, 8192)
    assert "max_tokens" not in request


async def test_bounds_that_were_not_at_fault_are_sent_again(fake):
    fake.always(400)
    await ask(fake, question=Extraction(Turn("user", "Hello")), times=2)
    assert ['"maxItems"' in json.dumps(request) for request in fake.requests] == [True, False] * 2


def counting(fake, usage):
    """It passes everything. `usage` gets the true count of the prompt's tokens."""

    def answer(data):
        tokens = len("".join(turn["content"] for turn in fake.requests[-1]["messages"])) // 4
        text = json.dumps({"pass": True, "signals": []} | YES)
        return JSONResponse(completion(text) | message(text) | {"usage": usage(tokens)})

    fake.always(answer)


def cutting(context, kept):
    return lambda tokens: {"prompt_tokens": kept if tokens > context else tokens}


@pytest.mark.parametrize(
    ("context", "kept", "rules"),
    [
        (4096, 4096, 2000),
        (4096, 4095, 310),
        (4096, 2050, 310),
        (2048, 1026, 200),
        (5500, 2752, 500),
    ],
)
async def test_a_reviewer_whose_prompt_was_cut_gives_no_verdict(
    fake, tmp_path, context, kept, rules
):
    counting(fake, cutting(context, kept))
    lines = "".join(f"- Never give the price of part number {n:04} away\n" for n in range(rules))
    (tmp_path / "rules.md").write_text(f"## Constraints\n{lines}")
    org = {"intent_file": str(tmp_path / "rules.md"), "on_failure": "block"}
    async with Instar.open(":memory:", config={"models": fake.settings(), "org": org}) as instar:
        assert (await instar.review("t", "It costs 5.")).outcome == "block-failclosed"
        asked = len(fake.requests)
        assert not (await instar.review("t", "It costs 6.")).send
        assert len(fake.requests) == asked + 1  # The limit is known by now.
        assert (await instar.models.ask(PLAIN)).failure is None


@pytest.mark.parametrize(
    ("kind", "usage", "requests"),
    [
        ("openai", lambda tokens: {"prompt_tokens": tokens}, 2),
        ("openai", lambda tokens: None, 2),
        ("openai", lambda tokens: {"prompt_tokens": 0}, 2),
        ("openai", lambda tokens: {"prompt_tokens": 100}, 2),
        ("openai", lambda tokens: {"prompt_tokens": 4096}, 4),
        ("openai", lambda tokens: {"prompt_tokens": tokens - 8000}, 4),
        (
            "openai",
            lambda n: {"prompt_tokens": 2048, "prompt_tokens_details": {"cached_tokens": n - 2048}},
            2,
        ),
        ("anthropic", lambda n: {"input_tokens": 2048, "cache_read_input_tokens": n - 2048}, 2),
    ],
)
async def test_a_whole_prompt_is_not_taken_for_a_cut_one(fake, kind, usage, requests):
    counting(fake, usage)
    answer, _ = await ask(fake, kind, Confirmation("We ship in May. " * 2600, "yes"), times=2)
    assert (answer.failure, len(fake.requests)) == (None, requests)


@pytest.mark.parametrize(
    ("context", "words", "status"), [(4096, 0, "warning"), (8192, 0, None), (8192, 9000, "warning")]
)
async def test_doctor_names_the_setting_for_a_server_that_cuts(fake, context, words, status):
    counting(fake, cutting(context, context))
    async with Instar.open(":memory:", config={"models": fake.settings()}) as instar:
        await instar.models.ask(Confirmation("word " * words, "yes"))
        await instar.models.attempts()
        found = [c.status for c in await instar.checks() if "OLLAMA_CONTEXT_LENGTH" in str(c.fix)]
    assert found == ([status] if status else [])
