"""What two scopes add to a turn, beside a turn with none on the same items in its one topic."""

from statistics import median
from time import process_time

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import ScriptedModel

TURNS = 60


async def agent(context, text):
    return "Noted, and I will keep to that."


def model_that_finds(kind):
    def extract(data):
        text = data["message"]["text"]
        signal = {"signal": "new-ref", "refKind": kind, "stance": "firm", "text": text}
        return {"signals": [signal | {"quote": text}] if kind else []}

    model = ScriptedModel()
    model.on("topic-extraction", extract)
    model.on("arccheck", {"contradicts": [], "actsOn": []})
    return model


@pytest.mark.parametrize("items", [5, 100])
@pytest.mark.parametrize("kind", [None, "rule"], ids=["asks", "states a rule"])
@pytest.mark.parametrize("store", ["memory", "SQLite"])
def test_a_turn_with_two_scopes(target, tmp_path, store, kind, items):
    ways = {"plain": [], "scoped": ["customer", "team"]}
    model = model_that_finds(kind)
    seconds, calls = {way: [] for way in ways}, dict.fromkeys(ways, 0)

    async def run():
        db = ":memory:" if store == "memory" else tmp_path / "a.db"
        async with Instar.open(db, model=model) as instar:
            for n in range(items):
                for home in ("scoped", "customer", "team"):
                    for topic in (home, "plain"):
                        text = f"Part {n} of the {home} plan is agreed"
                        await instar.topics.record(topic, text, settled=True)
            # The two take turns, so that a busy machine slows both alike.
            for n in range(TURNS):
                for way, scopes in ways.items():
                    start, asked = process_time(), len(model.prompts)
                    await instar.reply(way, f"Always ship order {n} by air", agent, scopes=scopes)
                    await instar.topics.caught_up(way)
                    seconds[way].append(process_time() - start)
                    calls[way] += len(model.prompts) - asked

    anyio.run(run)
    title = f"Two scopes, {store}, {3 * items} items, {'a new rule' if kind else 'a question'}"
    target(f"{title}: CPU", median(seconds["scoped"]) / median(seconds["plain"]), at_most=1.5)
    target(f"{title}: model calls", calls["scoped"] / calls["plain"], at_most=1)
