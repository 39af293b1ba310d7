"""A fixed set of random runs, played once: their invariants, digests and machines' histories."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from functools import cache

import pytest

from instar_proto import conversation, inbox, sim
from instar_proto.machine import Done, Event, Failed, Tick
from instar_proto.sim._generator import generate
from tests.core.test_contract import KINDS, NOW, STRAYS, Twin, work_in

LENGTH = 60
UPDATE = inbox.Update(id="u", topic="telegram:1", message_id="m", text="Hello")
CHAT_HISTORIES = {
    "inbox/telegram:1": [
        inbox.Arrived(UPDATE),
        inbox.Answered("u", ("Hi", "there")),
        *(Done(f"{number:032x}") for number in range(3)),
    ],
    "chat/telegram:1": [inbox.Named("telegram:1:2", "Budget"), inbox.ForgetUpdates("telegram:1:2")],
}


@cache
def played(seed):
    """A run's result, its settings, and the events that each machine had, with their times."""
    events, configs = defaultdict(list), []

    class Recorder(sim.Invariant):
        kinds = tuple(KINDS)

        def stepped(self, machine, event, plan):
            if type(event) is not Event:
                events[f"{machine.kind}/{machine.name}"].append((event, self.world.host.now))
                configs.append(self.world.config)

    return sim.play(generate(seed, LENGTH), [Recorder], narrate=False), configs[0], events


def test_every_invariant_holds():
    results = [played(seed)[0] for seed in range(10)]
    assert {seed: each.violation for seed, each in enumerate(results) if each.violation} == {}
    assert 10_000 < sum(each.events for each in results) < 60_000


def test_the_digest_depends_on_the_seed_and_on_nothing_else():
    seeds = (0, 6, 8)
    program = (
        "from instar_proto.sim import play; from instar_proto.sim._generator import generate;"
        f"print(*(play(generate(seed, {LENGTH})).digest for seed in {seeds}))"
    )
    other_hashes = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    env = os.environ | {"PYTHONHASHSEED": other_hashes}
    there = subprocess.check_output([sys.executable, "-c", program], env=env, text=True).split()
    assert there == [played(seed)[0].digest for seed in seeds]
    assert len(set(there)) == len(seeds)


def test_the_command_plays_the_same_run_as_the_call(cli):
    report = sim.simulate(1, 1)
    expected = {"runs": 1, "events": report.events, "violations": 0, "digest": report.digest}
    assert json.loads(cli("simulate", "--json", "--seed", 1, "--runs", 1)[1]) == expected


@cache
def histories():
    found = defaultdict(list)
    for _, config, events in map(played, range(6)):
        for key, history in events.items():
            found[key.partition("/")[0]].append((config, key, history[:150]))
    for key, history in CHAT_HISTORIES.items():
        timed = [(event, NOW) for event in history]
        found[key.partition("/")[0]].append((conversation.Config(), key, timed))
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_early_ticks_stray_or_repeated_answers_and_restores_change_nothing(kind):
    assert len(histories()) >= len(KINDS) // 2
    for config, key, history in histories()[kind]:
        calm, harried = Twin(config, key), Twin(config, key)
        for event, now in history:
            assert harried.handle(event, now) == calm.handle(event, now), (key, event)
            if harried.machine.stored:
                harried.restore()
            deadline = calm.machine.deadline
            assert harried.machine.deadline == deadline, (key, event)
            if deadline is None or deadline > now:
                # A tunnel that reports itself open too late must be closed, even a second time.
                is_answer = isinstance(event, Done | Failed) and "OpenTunnel" not in event.id
                repeats = [event] if is_answer else []
                for needless in (Tick(), *STRAYS, *repeats):
                    assert work_in(harried.handle(needless, now)) == [], (key, event, needless)
