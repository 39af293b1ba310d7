"""Checks go the whole way: the worker's claim, a snapshot, SQLite's commits and a notice."""

import time
from statistics import median

import anyio
import pytest

from benchmarks.timing import seconds
from instar_adapters import Instar
from instar_adapters.testing import VirtualClock
from instar_proto.beacon import Commitment, Terms, events, snapshot_changed
from instar_proto.beacon.machine import Beacon
from instar_proto.machine import Done, Tick

ON = {"beacon": {"enabled": True, "pause_after": 0}, "topics": {"enabled": False}}
SCREEN = "\n".join(f"10:00:{n % 60:02} compiled module_{n}.py in {n}ms" for n in range(200))
SLOW = 21_600


async def fill(instar, count, topics):
    async def promise(numbers):
        for number in numbers:
            await instar.beacon.promise(number % topics, "I'll report back", cadence=SLOW)

    async with anyio.create_task_group() as group:
        for first in range(50):
            group.start_soon(promise, range(first, count, 50))


class Rig:
    """Open commitments, of which one in topic 0 falls due each minute."""

    def __init__(self, path):
        self.clock = VirtualClock()
        self.opened = Instar.open(path, config=ON, clock=self.clock, on_notice=self._hear)

    async def _hear(self, notice):
        self.heard.set()

    async def prepare(self, instar, count, topics):
        await fill(instar, count - 1, topics)
        instar.beacon.watch(0, self._screen)
        await instar.beacon.promise(0, "I'll report back", cadence=60)

    async def _screen(self):
        return "waiting"

    async def check(self):
        await anyio.sleep(0.01)  # Lets the last check's notice be struck off.
        self.heard, start = anyio.Event(), time.perf_counter()
        self.clock.jump_to(self.clock.now() + 60)
        await self.heard.wait()
        return time.perf_counter() - start


@pytest.mark.timeout(600)
@pytest.mark.parametrize("spread", ["a topic each", "one topic"])
def test_a_check_among_many(tmp_path, target, spread):
    async def measure():
        few, many = Rig(tmp_path / "few.db"), Rig(tmp_path / "many.db")
        async with few.opened as small, many.opened as large:
            await few.prepare(small, 100, 1 if spread == "one topic" else 100)
            await many.prepare(large, 10_000, 1 if spread == "one topic" else 10_000)
            times = [(await few.check(), await many.check()) for _ in range(200)]
        return map(median, zip(*times, strict=True))

    async def idle_share(path):
        async with Instar.open(path, config=ON, clock=Frozen()) as instar:
            await anyio.sleep(0.5)
            steps, start = instar.driver.activity, time.process_time()
            await anyio.sleep(3)
            assert instar.driver.activity == steps
            return (time.process_time() - start) / 3 * 100

    few, many = anyio.run(measure)
    target(f"beacon: a check among 100 ({spread})", few * 1000, scale="ms")
    target(f"beacon: a check among 10,000, against 100 ({spread})", many / few, at_most=1.5)
    for name, path in (("no commitment", "none.db"), (f"10,000 ({spread})", "many.db")):
        share = anyio.run(idle_share, tmp_path / path)
        target(f"beacon: CPU between deadlines with {name}", share, scale="%")


@pytest.mark.timeout(600)
def test_a_round_over_all_topics(tmp_path, target):
    """The two sides cannot take turns, so it compares CPU time, which noise disturbs less."""

    async def per_check(count, rounds):
        clock, times = VirtualClock(), []

        async def hear(notice):
            unheard.discard(notice.topic)
            if not unheard:
                all_heard.set()

        path = tmp_path / f"{count}.db"
        async with Instar.open(path, config=ON, clock=clock, on_notice=hear) as instar:
            await fill(instar, count, count)
            for _ in range(rounds):
                await anyio.sleep(0.2)
                unheard, all_heard = set(map(str, range(count))), anyio.Event()
                start = time.process_time()
                clock.jump_to(clock.now() + SLOW)
                await all_heard.wait()
                times.append((time.process_time() - start) / count)
        return median(times)

    few, many = anyio.run(per_check, 100, 21), anyio.run(per_check, 10_000, 1)
    target("beacon: CPU for a check when 100 topics are due at once", few * 1000, scale="ms")
    target("beacon: CPU for a check when 10,000 are, against that", many / few, at_most=1.5)


class Frozen(VirtualClock):
    """Waits take real time, as in production, but no deadline comes."""

    def move_on_after(self, seconds):
        return anyio.move_on_after(seconds)


def test_a_round_in_which_all_are_due(target):
    def per_commitment(count):
        beacon, now = Beacon("t", lambda: "look"), 0
        for number in range(1, count + 1):
            promise = Commitment("Soon", "t", terms=Terms(pause_after=0), id=f"CMT-{number:03}")
            beacon.handle(events.RecordCommitment(promise), now)

        def round_of_checks():
            nonlocal now
            now += 600
            beacon.handle(Tick(), now)
            [notice] = beacon.handle(Done("look", events.LookResult(now)), now)
            assert len(notice.data["notices"]) == count < len(beacon.records.take_changes())

        return seconds(round_of_checks, 10_000 // count) / count

    ratio = per_commitment(10_000) / per_commitment(100)
    target("beacon: each of 10,000 due at once in the core, against 100", ratio, at_most=1.5)


def test_comparing_screens(target):
    taken = seconds(lambda: snapshot_changed(SCREEN, SCREEN), 20)
    target("beacon: comparing two screens of 200 lines", taken * 1000, scale="ms")
