"""A user's long message is read whole, in parts."""

import json
from itertools import product

import pytest

from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.message import Message

pytestmark = pytest.mark.anyio

RULE = "never deploy on Fridays"


def prose(size):
    lines = (f"The survey of plot {n} found wet clay there. " for n in range(size // 40))
    return "".join(lines)[:size].rpartition(". ")[0] + ". "


def code(size, fence="```"):
    return f"\n{fence}\n" + "total = total + 1\n" * (size // 18) + f"{fence}\n"


TEXTS = {
    "7,000": f"{prose(3500)}Please {RULE}. {prose(3500)}",
    "90,000": f"{prose(45_000)}Please {RULE}. {prose(45_000)}",
    "after code": f"See this.{code(6000)}Please {RULE}.{code(3000)}",
    "after tildes": f"See this.{code(6000, '~~~')}Please {RULE}.",
    "across a cut": "la " * 1329 + RULE + " la" * 1000,
    "wrapped": f"{prose(3900)}\nwhatever else you take from all of these notes of mine, never\n"
    f"deploy on Fridays. {prose(3000)}",
}


def reader():
    def extract(data):
        said = " ".join(data["message"]["text"].split())
        signal = {"signal": "new-ref", "text": RULE, "quote": RULE, "refKind": "rule"}
        return {"signals": [signal] * (RULE in said)}

    model = ScriptedModel()
    model.on("topic-extraction", extract)
    return model


@pytest.mark.parametrize(
    ("name", "way", "has_model"),
    [
        (name, way, has_model)
        for name, way, has_model in product(TEXTS, ["live", "edited", "backfill"], [False, True])
        # Each way cuts the parts before any reader sees them, so the longest needs only one.
        if name != "90,000" or has_model or way == "live"
    ],
)
async def test_a_rule_in_the_middle_is_briefed(name, way, has_model):
    async with Harness.open(**({"model": reader()} if has_model else {})) as kit:
        if way == "backfill":
            await kit.instar.topics.backfill("t", [Message("m", "user", TEXTS[name])])
        else:
            await kit.instar.receive("t", TEXTS[name] if way == "live" else "Hi", message_id="m")
            await kit.idle()
            await kit.instar.edited("t", "m", TEXTS[name])
        await kit.advance(minutes=30)
        assert RULE in await kit.instar.briefing("t")
        assert kit.notices == []


async def test_a_model_is_shown_code_blocks_and_the_calls_are_as_expected():
    model = reader()
    texts = ["Hello there", code(6000).replace("1\n", f"1 # {RULE}\n"), "Use tabs", *TEXTS.values()]
    messages = [Message(str(n), "user", text) for n, text in enumerate(texts)]
    async with Harness.open(model=model) as kit:
        expected = await kit.instar.topics.expected_calls("t", messages)
        await kit.instar.topics.backfill("t", messages)
        assert model.asked("topic-extraction") == expected > 30
        [ref] = (await kit.instar.topics.refs("t")).refs
        assert ref.evidence[0].message_id == "1"


@pytest.mark.parametrize("scopes", [None, ["customer:c1"]])
@pytest.mark.parametrize("days", [["Monday", "Friday"], ["Monday", "Friday", "Monday"]])
@pytest.mark.parametrize("has_model", [False, True])
async def test_the_last_part_has_the_last_word(days, scopes, has_model):
    def extract(data):
        old = next((item["id"] for item in data["knownItems"]), None)
        said = [text for text in rules if text in data["message"]["text"]][:1]
        stated = {"signal": "new-ref", "refKind": "rule", "stance": "firm", "replaces": old}
        return {"signals": [stated | {"text": text, "quote": text} for text in said]}

    rules, model = [f"Always ship on {day}." for day in days], ScriptedModel()
    model.on("topic-extraction", extract)
    async with Harness.open(**({"model": model} if has_model else {})) as kit:
        await kit.instar.receive("t", f" {prose(5000)}".join(rules), scopes=scopes)
        await kit.advance(minutes=30)
        refs = (await kit.instar.topics.refs(scopes[0] if scopes else "t")).refs
        stand = [r.text for r in refs if r.text in rules and not (r.retired or r.overridden)]
        assert stand == rules[-1:]


@pytest.mark.parametrize("text", [prose(120_000), code(120_000)], ids=["prose", "code"])
async def test_past_the_limit_the_operator_is_told(text):
    async with Harness.open(model=reader()) as kit:
        await kit.instar.receive("t", f"{text}Please {RULE}.")
        await kit.advance(minutes=30)
        assert RULE in await kit.instar.briefing("t")
        [notice] = kit.notices
        assert (notice.kind, "100,000" in notice.text) == ("capture-cut", True)


def test_track_reads_it_whole_and_says_what_was_too_long(cli, tmp_path):
    chat = [{"role": "user", "content": text} for text in (TEXTS["7,000"], code(120_000))]
    (path := tmp_path / "chat.json").write_text(json.dumps(chat))
    _, out, errors = cli("track", str(path))
    assert (RULE in out, "[rule]" in out, "100,000" in errors) == (True, False, True)
