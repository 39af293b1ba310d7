"""Turns through a model on loopback, by this library or by mem0, each with its defaults.

    python benchmarks/peer_turns.py FOLDER instar|mem0

`OPENAI_BASE_URL` names the model. For each line on standard input, it runs a round of turns and
prints what one cost, as JSON.
"""

import asyncio
import json
import os
import sys
import time
from itertools import count
from pathlib import Path

TOPICS = 20
FACTS = [f"Service {number} runs in region {number}" for number in range(5)]
ANSWER = "The migration plan has three steps, and I can walk you through each of them."
IDS = count()


async def rounds(turn):
    while await asyncio.to_thread(sys.stdin.readline):
        start = time.process_time()
        for topic in range(TOPICS):
            await turn(topic, f"What is the plan for moving the billing data, take {next(IDS)}?")
        await asyncio.sleep(0.7)  # What is saved lazily is part of the price.
        print(json.dumps({"cpu": (time.process_time() - start) / TOPICS}), flush=True)


async def with_instar(folder):
    from instar_adapters import Instar

    async def agent(context, text):
        assert FACTS[-1] in context
        return ANSWER

    async def turn(topic, text):
        done = await instar.reply(topic, text, agent, sender="ana", message_id=next(IDS))
        assert done.review.send and done.review.arc.checked
        assert await instar.topics.caught_up(topic, 30)

    door = {"kind": "openai", "base_url": os.environ["OPENAI_BASE_URL"], "model": "any"}
    config = {"models": {"order": ["local"], "doors": {"local": door}}}
    async with Instar.open(folder / "turns.db", config=config) as instar:
        for topic in range(TOPICS):
            for fact in FACTS:
                await instar.topics.record(topic, fact)
        await rounds(turn)


async def with_mem0(folder):
    from mem0 import Memory

    async def turn(topic, text):
        found = memory.search(text, filters={"user_id": str(topic)})["results"]
        assert FACTS[-1] in [each["memory"] for each in found]
        said = [{"role": "user", "content": text}, {"role": "assistant", "content": ANSWER}]
        memory.add(said, user_id=str(topic))

    vectors = {"provider": "qdrant", "config": {"path": str(folder / "vectors")}}
    memory = Memory.from_config({"vector_store": vectors})
    for topic in range(TOPICS):
        for fact in FACTS:
            memory.add(fact, user_id=str(topic), infer=False)
    await rounds(turn)


if __name__ == "__main__":
    asyncio.run({"instar": with_instar, "mem0": with_mem0}[sys.argv[2]](Path(sys.argv[1])))
