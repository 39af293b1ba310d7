"""The wait that a user feels, in virtual time. L is the latency of the model that checks."""

import anyio

from instar_adapters.testing import Harness, ScriptedModel

L = 1.5
WORD_SECONDS = 0.025
SENTENCE = "Here is one more plain sentence about the whole plan. "
ANSWER = SENTENCE * 50


async def waits(is_streamed):
    """When the agent ended its first sentence and its last, when text came, and the rounds."""
    model, written, came = ScriptedModel(), [], []

    def slow(reply):
        async def answer(data):
            await kit.clock.sleep(L)
            return reply

        return answer

    async def agent(context, text):
        for word in ANSWER.split():
            await kit.clock.sleep(WORD_SECONDS)
            if word.endswith("."):
                written.append(kit.clock.now())
            yield f"{word} "

    async def turn():
        if not is_streamed:
            await kit.instar.reply("t", "We ship in May.", agent)
            return came.append(kit.clock.now())
        async with kit.instar.stream("t", "We ship in May.", agent) as stream:
            return came.extend([kit.clock.now() async for _ in stream])

    model.on("topic-extraction", slow({"signals": []}))
    model.on("arccheck", slow({"contradicts": [], "actsOn": []}))
    async with Harness.open(model=model) as kit, anyio.create_task_group() as group:
        await kit.instar.topics.record("t", "Always use Postgres.")
        group.start_soon(turn)
        await kit.advance(60)
    first, last = (round((came[end] - written[end]) / L, 3) for end in (0, -1))
    return first, last, model.asked("arccheck")


def test_the_added_wait(target):
    first, last, rounds = anyio.run(waits, True)
    target("stream: first piece, after the first sentence", first, at_most=1, scale="L")
    target("stream: last piece, after the agent's end", last, at_most=2, scale="L")
    target("stream: rounds for 500 words", rounds, at_most=4, scale="")
    target("reply: after its draft", anyio.run(waits, False)[1], at_most=1, scale="L")
