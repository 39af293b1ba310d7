"""What forgetting a person costs among 10,000 topics, beside the same among 100."""

from contextlib import AsyncExitStack
from statistics import median
from time import perf_counter

import anyio
import pytest

from instar_adapters import Instar

PEOPLE = 15


async def fill(db, topics):
    async with Instar.open(db) as instar:
        for n in range(topics):
            said = f"My address is {n} Elm Street, Leeds."
            await instar.receive(f"ticket-{n}", said, sender=f"customer-{n}")
            await instar.topics.caught_up(f"ticket-{n}")


@pytest.mark.timeout(1800)
def test_forgetting_a_person(target, tmp_path):
    """Each has a conversation, a scope and a few words in a shared topic, in a SQLite file."""
    seconds = {100: [], 10_000: []}

    async def forget_one(instar, person):
        scopes = [f"customer:{person}"]
        await instar.receive(f"chat-{person}", "I live in York.", sender=person, scopes=scopes)
        await instar.receive("forum", f"Never ship to {person} by air.", sender=person)
        for topic in (f"chat-{person}", "forum"):
            await instar.topics.caught_up(topic)
        start = perf_counter()
        gone = await instar.forget_person(person)
        took = perf_counter() - start
        assert (len(gone.erased_topics), gone.shared_topics) == (2, ["forum"])
        return took

    async def run():
        async with AsyncExitStack() as stack:
            instars = {}
            for size in seconds:
                await fill(tmp_path / f"{size}.db", size)
                instar = await stack.enter_async_context(Instar.open(tmp_path / f"{size}.db"))
                await instar.receive("forum", "Always ship by rail.", sender="staff")
                instars[size] = instar
            # The two take turns, so that a busy machine slows both alike.
            for n in range(PEOPLE):
                for size, instar in instars.items():
                    seconds[size].append(await forget_one(instar, f"person-{n}"))

    anyio.run(run)
    few, many = map(median, seconds.values())
    target("forget_person among 100 topics, SQLite", few * 1000, scale="ms")
    target("forget_person among 10,000 topics against 100", many / few, at_most=2)
