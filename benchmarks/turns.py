"""Whole turns on SQLite with an instant model. It uses only what every release has.

    python benchmarks/turns.py FOLDER [gated]

For each line on standard input, it runs a round of turns and prints what one cost, as JSON.
"""

import json
import sys
import time
from itertools import count
from pathlib import Path

import anyio

from instar_adapters import Instar
from instar_adapters.stores import SQLiteStore

TOPICS = 100
ITEMS = 5
RULES = "# Rules\n\n## Constraints\n- Never promise a refund.\n"
REPLIES = {
    "arccheck": '{"contradicts": [], "actsOn": []}',
    "permission-intent": '{"action": "chat", "tier": 0, "confidence": 1, "directed": true}',
    "hub-intent": '{"intent": null}',
}


class Counted(SQLiteStore):
    commits = 0

    def commit(self, commits):
        self.commits += 1
        return super().commit(commits)


async def model(prompt):
    if prompt.name.startswith("topic-extraction"):
        return '{"signals": []}'
    return REPLIES.get(prompt.name, '{"pass": true}')


async def agent(context, text):
    assert "region 4" in context
    return "The migration plan has three steps, and I can walk you through each of them."


def gates(folder):
    (folder / "rules.md").write_text(RULES)
    return {
        "permissions": {"mode": "enforce", "users": {"ana": "owner"}},
        "org": {"intent_file": str(folder / "rules.md")},
        "models": {"daily_calls": 10**7},
    }


async def main(folder, is_gated):
    store, ids = Counted(folder / "turns.db"), count()
    async with Instar.open(store, model=model, config=gates(folder) if is_gated else {}) as instar:
        for topic in range(TOPICS):
            for item in range(ITEMS):
                await instar.topics.record(topic, f"Service {item} runs in region {item}")
        while await anyio.to_thread.run_sync(sys.stdin.readline):
            commits, start = store.commits, time.process_time()
            for topic in range(TOPICS):
                text = f"What is the plan for moving the billing data, take {next(ids)}?"
                turn = await instar.reply(topic, text, agent, sender="ana", message_id=next(ids))
                assert turn.review.send and turn.review.arc.checked
                assert await instar.topics.caught_up(topic, 30)
            commits = store.commits - commits
            await anyio.sleep(0.7)  # What is saved lazily is part of the price.
            cpu = time.process_time() - start
            print(json.dumps({"cpu": cpu / TOPICS, "commits": commits / TOPICS}), flush=True)


if __name__ == "__main__":
    anyio.run(main, Path(sys.argv[1]), "gated" in sys.argv[2:])
