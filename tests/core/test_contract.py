"""Every new machine keeps the one contract. tests/sim/test_seeds.py holds old ones to it."""

from copy import deepcopy
from itertools import count

import pytest

from instar_proto import UsageError, conversation
from instar_proto.machine import Abandoned, Done, Event, Failed, Reply, Tick
from instar_proto.records import Records

NOW = 1_767_268_800.0
STRAYS = (Done("unknown", None), Failed("unknown", "error"), Abandoned("unknown"))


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
