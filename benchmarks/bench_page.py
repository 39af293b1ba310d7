"""The page among 10,000 topics and among 100, on SQLite. The two stores take turns."""

from contextlib import AsyncExitStack
from time import process_time

import anyio
import pytest

from instar_adapters import Instar
from tests.support.http import client_for

FEW, MANY = 100, 10_000
RARE_IN = 10
# The name of each view, its address, the topics that it shows, and its target.
VIEWS = (
    ("the front page", "/dashboard", 15, 3),
    ("a list of 50", "/dashboard?panel=topics", 50, 3),
    (f"a search for a word of {RARE_IN}", "/dashboard?q=zebra", RARE_IN, 3),
    ("a search for a word of all", "/dashboard?q=parcel", 10, None),
)


async def fill(path, count):
    async with Instar.open(path) as instar:
        for number in range(count):
            carrier = "zebra" if number < RARE_IN else "van"
            await instar.topics.record(f"order-{number}", f"Parcel {number} goes by {carrier}.")


async def cost(client, address, shown):
    start = process_time()
    page = await client.get(address)
    spent = process_time() - start
    assert page.text.count('class="name"') + page.text.count('class="hit"') == shown
    return spent


@pytest.mark.timeout(600)
def test_the_page_among_many_topics(tmp_path, target):
    async def measure():
        async with AsyncExitStack() as stack:
            clients = {}
            for count in (FEW, MANY):
                await fill(path := tmp_path / f"{count}.db", count)
                opening = Instar.open(path, config={"beacon": {"enabled": True}})
                instar = await stack.enter_async_context(opening)
                clients[count] = await stack.enter_async_context(client_for(instar))
            for name, address, shown, most in VIEWS:
                costs = {count: [] for count in clients}
                for _ in range(15):
                    for count, client in clients.items():
                        costs[count].append(await cost(client, address, shown))
                ratio = min(costs[MANY]) / min(costs[FEW])
                target(f"page: {name}, among 10,000 topics, to among 100", ratio, at_most=most)

    anyio.run(measure)
