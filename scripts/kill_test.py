"""Kill a loaded server with SIGKILL, again and again, and audit what it had acknowledged.

    python scripts/kill_test.py [--kills 200] [--store sqlite|postgresql]

It needs the dev extra and, for PostgreSQL, the server's programs: it starts a server of its own.
Clients resend what was not answered, as a chat platform does. The exit status is 1 if a message
or a notice was lost, a message counted twice, or the load was under `--min-rate`.
"""

import argparse
import random
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.load import Load
from tests.support.postgres import running_server

STORES = ("sqlite", "postgresql")
TOPICS = [f"topic-{number}" for number in range(2001)]
CLIENTS = 16
# Notices go one at a time through the one hub: with more of them, the clients mostly wait there.
NOTICE_EVERY = 20
LIFETIME_SECONDS = (0.2, 3.0)


def run(store: str, kills: int, seed: int) -> float:
    """Gives the messages acknowledged in a second of load. A failed audit raises."""
    moments, seconds = random.Random(seed), 0.0
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        is_file = store == "sqlite"
        db = (
            folder / "a.db"
            if is_file
            else stack.enter_context(running_server(syncs=True)).new_database()
        )
        load = Load(db, folder, TOPICS, CLIENTS, NOTICE_EVERY)
        for _ in range(kills):
            with load.server():
                load.wait_for(1)
                started = time.monotonic()
                time.sleep(moments.uniform(*LIFETIME_SECONDS))
                seconds += time.monotonic() - started
        anyio.run(load.audit)
    rate = load.messages / seconds
    print(
        f"{store}: {kills} kills; {load.messages:,} messages ({rate:.0f} a second) and"
        f" {len(load.acknowledged) - load.messages:,} notices acknowledged;"
        " none lost, and no message doubled"
    )
    return rate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--store", choices=STORES, help="by default, each in turn")
    parser.add_argument("--min-rate", type=float, default=100, help="messages a second")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.kills < 1 or not __debug__:
        parser.error("it takes at least one kill, and no -O: the audit is made of assertions")
    stores = [options.store] if options.store else STORES
    if min(run(store, options.kills, options.seed) for store in stores) < options.min_rate:
        print(f"The load was under {options.min_rate:g} messages a second.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
