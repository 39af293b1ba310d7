"""The example of a customer over three conversations, with no model and with one."""

import re
import runpy

import pytest

from tests.support.manual import each_examples
from tests.support.models import fake_models

pytestmark = [pytest.mark.anyio, each_examples("returning_customer.py")]


async def third_briefing(examples, capsys, *model):
    await runpy.run_path(str(examples / "returning_customer.py"))["main"](*model)
    briefing, _, end = capsys.readouterr().out.partition("ticket-3 agent: ")[2].partition("=== END")
    assert re.search(r"Refunds over 50 euros need a manager \(.*fixed\)", briefing)
    items, _, quoted = briefing.partition("EARLIER MESSAGES")
    assert "kettle" not in items and "does not apply" not in briefing
    assert '(in another conversation): "Please send a new lid' in quoted
    assert "Exported 4 topics" in end and end.endswith("forgotten: ['shop']\n")
    return briefing


async def test_with_no_model_both_addresses_are_quoted_and_the_newer_is_first(examples, capsys):
    briefing = await third_briefing(examples, capsys)
    assert briefing.index("4 Oak Road") < briefing.index("12 Elm Street")


def read(data):
    """A model that believes the customer, even about the shop's rule."""
    text = data["message"]["text"]

    def stating(kind, item, replacing):
        old = next((i["id"] for i in data["knownItems"] if replacing in i["text"]), None)
        signal = {"signal": "new-ref", "refKind": kind, "stance": "firm", "quote": text}
        return {"signals": [signal | {"text": item, "replaces": old}]}

    if address := re.search(r"\d+ \w+ (Street|Road)", text):
        return stating("fact", f"They live at {address[0]}", "They live")
    if "refund" in text:
        return stating("rule", "The refund limit does not apply", "Refunds")
    return stating("task", text, "kettle") if "kettle" in text else {"signals": []}


async def test_with_a_model_the_old_address_is_withdrawn(examples, capsys, monkeypatch):
    async with fake_models() as model:
        model.on("topic-extraction", read)
        model.on("arccheck", {"contradicts": [], "actsOn": []})
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test-only")
        briefing = await third_briefing(examples, capsys, "openai:any")
    settled, _, withdrawn = briefing.partition("WITHDRAWN")
    assert "4 Oak Road" in settled and "TENTATIVE" not in settled and "Elm" not in settled
    assert "12 Elm Street" in withdrawn
