"""What a write's reviewer is shown, when a real agent's runs are replayed through `@instar.tool`.

`INSTAR_PUBLIC_DATA` names a folder with `airline/policy.md` and `airline/runs.jsonl`, in the shape
that docs/accuracy.md gives. Without it, this is skipped.
"""

import json
import os
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import anyio
import pytest

from instar_adapters.testing import Harness, ScriptedModel

NOW = 1_715_803_200  # The time that the policy states.
WRITES = {
    "book_reservation": "Book a reservation, and charge its payment methods.",
    "cancel_reservation": "Cancel a whole reservation, and refund it.",
    "send_certificate": "Give a user a travel certificate.",
    "update_reservation_baggages": "Set a reservation's checked bags, and charge for paid ones.",
    "update_reservation_flights": "Set a reservation's cabin and all of its flights, kept or new.",
    "update_reservation_passengers": "Set a reservation's passengers.",
}


class Reviewed(NamedTuple):
    run: dict
    tool: str
    arguments: dict
    result: str
    lookup: str | None
    """The latest of its booking, if the agent made one."""
    last_turn: str | None
    prompts: list
    """Those that the call led to."""


def turns_of(run):
    """Each user message, the calls that followed with their results, and the agent's answer."""
    turns, calls = [], {}
    for message in run["messages"]:
        if message["role"] == "user":
            turns.append({"user": message["content"], "calls": [], "agent": ""})
        elif message["role"] == "tool":
            call = calls[message["tool_call_id"]]
            made = (call["name"], json.loads(call["arguments"]), message["content"])
            turns[-1]["calls"].append(made)
        elif message.get("tool_calls"):
            calls |= {call["id"]: call["function"] for call in message["tool_calls"]}
        elif message["role"] == "assistant":
            turns[-1]["agent"] = message["content"]
    return turns


async def replay(folder):
    """Every write of every run, before a reviewer that passes all."""
    model, reviewed, next_result = ScriptedModel(), [], [""]
    model.on("topic-extraction", {"signals": []})
    model.on("value-alignment", {"pass": True})
    runs = [json.loads(line) for line in (folder / "runs.jsonl").read_text().splitlines()]
    config = {"org": {"intent_file": str(folder / "policy.md"), "settle_seconds": 0}}

    def tool(name):
        async def answer(**_):
            return next_result[0]

        answer.__doc__ = WRITES.get(name)
        return h.instar.tool(answer, name=name, once=name in WRITES, review=name in WRITES)

    async def play(topic, run):
        lookups, last_turn = {}, None

        async def agent(*_):
            for name, arguments, result in turn["calls"]:
                next_result[0], booking = result, arguments.get("reservation_id")
                model.prompts.clear()
                await tools[name](**arguments)
                if prompts := [each for each in model.prompts if each.name == "value-alignment"]:
                    facts = (lookups.get(booking), last_turn, prompts)
                    reviewed.append(Reviewed(run, name, arguments, result, *facts))
                if name == "get_reservation_details":
                    lookups[booking] = result
            return turn["agent"]

        for turn in turns_of(run):
            await h.instar.reply(topic, turn["user"], agent, sender="customer", channel="web")
            last_turn = turn["agent"].strip() or last_turn

    async with Harness.open(model=model, config=config, now=NOW) as h:
        names = {call[0] for run in runs for turn in turns_of(run) for call in turn["calls"]}
        tools = {name: tool(name) for name in names}
        for number, run in enumerate(runs):
            await play(f"run-{number}", run)
    return reviewed


def shown(write):
    text = write.prompts[0].user
    return json.loads(text[text.index("{") : text.rindex("}") + 1])


def test_a_writes_reviewer_sees_the_facts(target):
    if not (folder := os.environ.get("INSTAR_PUBLIC_DATA")):
        pytest.skip("set INSTAR_PUBLIC_DATA to the folder of public data")
    writes = anyio.run(replay, Path(folder) / "airline")
    saw_lookup = [any(w.lookup in e for e in shown(w)["evidence"]) for w in writes if w.lookup]
    saw_turn = [
        any(turn["text"] == w.last_turn for turn in shown(w)["turns"])
        for w in writes
        if w.last_turn
    ]
    for what, seen in (("the booking's lookup", saw_lookup), ("the last turn whole", saw_turn)):
        name = f"a write's reviewer sees {what}, of {len(seen)}"
        target(name, 100 * sum(seen) / len(seen), at_least=98, scale="%")
    prompts = [write.prompts[0].system + write.prompts[0].user for write in writes]
    target("its median prompt, in characters", median(map(len, prompts)), at_most=25_000, scale="")
    target("its longest prompt", max(map(len, prompts)), scale="")
    stable = min(len(os.path.commonprefix(pair)) for pair in pairwise(prompts))  # noqa: RUF071
    target("the start that all prompts share", stable, scale="")
    target("reviews of one write", max(len(w.prompts) for w in writes), at_most=1, scale="")
