"""Loads for `bench_capture.py`. They use only what the last release had too, and print JSON."""

import json
import statistics
import sys

import anyio

from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.message import Message
from instar_proto.routing import DoorResult


def statement(number):
    return f"Service {number} must keep its backups in region {number * 7 % 31} for 30 days"


class Reader:
    """A model that takes each user's message for a firm decision, and finds no draft wrong."""

    def __init__(self, seconds=0):
        self.seconds, self.is_down, self.clock = seconds, False, None
        self.script = script = ScriptedModel()
        script.on("topic-extraction", lambda data: self.read([data["message"]]))
        script.on("topic-extraction-batch", lambda data: self.read(data["messages"]))
        script.on("arccheck", {"contradicts": [], "actsOn": []})

    def read(self, messages):
        stated = {"signal": "new-ref", "refKind": "decision", "stance": "firm"}
        return {
            "signals": [
                stated | {"message": index, "text": said["text"], "quote": said["text"]}
                for index, said in enumerate(messages)
                if said["author"] == "user"
            ]
        }

    async def __call__(self, prompt):
        if self.seconds:
            await self.clock.sleep(self.seconds)
        return DoorResult("error") if self.is_down else await self.script(prompt)


async def items(kit, topic="t"):
    return len((await kit.instar.topics.refs(topic)).refs)


async def agent(context, text):
    return "Understood. I have changed the backup schedule, and it applies from tonight."


async def hundred_turns(kit, reader):
    for number in range(100):
        await kit.instar.reply("t", statement(number), agent)
        await kit.advance(60)
    prompts = reader.script.prompts
    characters = sum(len(prompt.system) + len(prompt.user) for prompt in prompts)
    return {"items": await items(kit), "calls": len(prompts), "characters": characters}


async def reading_prompts(kit, reader):
    """The reader's characters for a first message, and among items of which some are retired."""
    topics, sizes = kit.instar.topics, {}
    for count in (0, 12, 60):
        for number in range(count):
            last = await topics.record(count, statement(number), settled=True)
        for number in range(3 * bool(count)):
            last = await topics.record(count, statement(70 + number), settled=True, replaces=last)
        for number in range(4 if count else 1):
            await kit.instar.reply(count, statement(100 + number), agent)
            await kit.advance(60)
        *_, prompt = (each for each in reader.script.prompts if each.name == "topic-extraction")
        sizes[count] = len(prompt.system + prompt.user)
    return sizes


async def many_topics(kit, reader):
    reader.seconds = 5
    for topic in range(1000):
        await kit.instar.receive(topic, statement(topic))
    await kit.advance(minutes=30)
    return {"lost": 1000 - sum([await items(kit, topic) for topic in range(1000)])}


async def long_outage(kit, reader):
    reader.is_down = True
    for number in range(96):
        await kit.instar.receive(number % 4, statement(number))
        await kit.advance(minutes=30)
    reader.is_down = False
    await kit.advance(hours=1)
    return {"lost": 96 - sum([await items(kit, topic) for topic in range(4)])}


async def busy_topic(kit, reader):
    reader.seconds, waits = 1, []

    async def turn(number):
        start = kit.clock.now()
        await kit.instar.reply("t", statement(number), agent)
        waits.append(kit.clock.now() - start)

    async with anyio.create_task_group() as group:
        for number in range(180):
            group.start_soon(turn, number)
            await kit.advance(1)
        await kit.advance(120)
    return {"median": statistics.median(waits)}


async def long_chat(kit, reader):
    """As `track` reads a file."""
    chat = [Message(str(number), "user", statement(number)) for number in range(1000)]
    await kit.instar.topics.backfill("t", chat)
    return {"items": await items(kit), "calls": len(reader.script.prompts)}


async def main(load):
    reader = Reader()
    async with Harness.open(model=reader) as kit:
        reader.clock = kit.clock
        print(json.dumps(await load(kit, reader)))


if __name__ == "__main__":
    anyio.run(main, globals()[sys.argv[1]])
