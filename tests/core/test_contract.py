"""Every machine keeps the one contract, when new and along the simulator's histories."""

from collections import defaultdict
from copy import deepcopy
from functools import cache
from itertools import count

import pytest

from instar_proto import UsageError, conversation, inbox, sim
from instar_proto.machine import Abandoned, Done, Event, Failed, Reply, Tick
from instar_proto.records import Records
from instar_proto.sim._generator import generate

NOW = 1_767_268_800.0
STRAYS = (Done("unknown", None), Failed("unknown", "error"), Abandoned("unknown"))
UPDATE = inbox.Update(id="u", topic="telegram:1", message_id="m", text="Hello")
CHAT_HISTORIES = {
    "inbox/telegram:1": [
        inbox.Arrived(UPDATE),
        inbox.Answered("u", ("Hi", "there")),
        *(Done(f"{number:032x}") for number in range(3)),
    ],
    "chat/telegram:1": [inbox.Named("telegram:1:2", "Budget"), inbox.ForgetUpdates("telegram:1:2")],
}


class Twin:
    """One machine, with its own ids and its own saved records."""

    def __init__(self, config, key):
        numbers = count()
        kind, _, self._name = key.partition("/")
        assembly = conversation.assemble(config, lambda: f"{next(numbers):032x}")
        self._make = assembly.machines[kind][1]
        self.saved = {}
        self.restore()

    def restore(self):
        self.machine = self._make(self._name, Records(self.saved))

    def handle(self, event, now):
        try:
            effects = self.machine.handle(deepcopy(event), now)
        except UsageError as error:
            effects = [str(error)]
        self.saved |= self.machine.records.take_changes()
        self.saved = {name: body for name, body in self.saved.items() if body is not None}
        return effects


def work_in(effects):
    return [effect for effect in effects if not isinstance(effect, Reply)]


@cache
def histories():
    found = defaultdict(list)

    class Recorder(sim.Invariant):
        kinds = tuple(KINDS)

        def stepped(self, machine, event, plan):
            if type(event) is not Event:
                events[f"{machine.kind}/{machine.name}"].append((event, self.world.host.now))
                configs.append(self.world.config)

    for seed in range(6):
        events, configs = defaultdict(list), []
        sim.simulate(seed, scenario=generate(seed, length=40), invariants=[Recorder])
        for key, history in events.items():
            found[key.partition("/")[0]].append((configs[0], key, history[:150]))
    for key, history in CHAT_HISTORIES.items():
        timed = [(event, NOW) for event in history]
        found[key.partition("/")[0]].append((conversation.Config(), key, timed))
    return found


KINDS = sorted(conversation.assemble(conversation.Config(), str).machines)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_machine_takes_ticks_and_stray_answers_and_refuses_what_is_not_its_own(kind):
    class Foreign(Event, frozen=True):
        pass

    twin = Twin(conversation.Config(), f"{kind}/")
    assert [work_in(twin.handle(stray, NOW)) for stray in STRAYS] == [[], [], []]
    twin.machine.handle(Tick(), NOW)
    assert twin.machine.deadline is None or twin.machine.deadline > NOW
    with pytest.raises(UsageError, match="Foreign"):
        twin.machine.handle(Foreign(), NOW)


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
