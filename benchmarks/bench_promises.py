"""The pre-filter of promise detection: what it lets through, and what that costs."""

import json
import os
from pathlib import Path

import anyio
import pytest

from instar_adapters.testing import Harness, ScriptedModel

HELD_OUT = Path(__file__).parents[1] / "tests/beacon/held-out-messages.jsonl"


def share_asked(texts):
    """The percentage of sent messages that reach the model while no promise is open."""
    model = ScriptedModel()
    model.on("promise-detection", {"promises": [], "kept": []})

    async def send_all():
        config = {"beacon": {"detect": True}, "topics": {"enabled": False}}
        async with Harness.open(model=model, config=config) as kit:
            for text in texts:
                await kit.instar.sent(await kit.instar.review("t", text))
                await kit.idle()

    anyio.run(send_all)
    return 100 * model.asked("promise-detection") / len(texts)


def test_held_out_messages(target):
    rows = [json.loads(line) for line in HELD_OUT.read_text(encoding="utf-8").splitlines()]
    for name, label, goal in (("promises", True, 95), ("other messages", False, None)):
        texts = [row["text"] for row in rows if row["promise"] is label]
        title = f"promise pre-filter: passed, of {len(texts)} held-out {name}"
        target(title, share_asked(texts), at_least=goal, scale="%")


def test_a_real_chat(target):
    if not (path := os.environ.get("INSTAR_REAL_CHAT")):
        pytest.skip("set INSTAR_REAL_CHAT to a JSON list of messages with role and content")
    messages = json.loads(Path(path).read_bytes())
    texts = [message["content"] for message in messages if message["role"] == "assistant"]
    title = f"promise pre-filter: calls, of {len(texts)} real agent messages"
    target(title, share_asked(texts), at_most=25, scale="%")
