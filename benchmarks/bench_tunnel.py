"""A step of the tunnel, against a state-machine library on the same table and the same outage."""

import itertools

from automat import MethodicalMachine

from benchmarks.timing import seconds
from instar_proto.machine import Done, Failed, Task, Tick
from instar_proto.tunnel import Tunnel, events, tasks
from instar_proto.tunnel._stored_fields import CLEAN
from instar_proto.tunnel._transitions import STATES, TRANSITIONS
from instar_proto.tunnel.settings import TunnelSettings

CYCLES = 50


def new_tunnel():
    ids = map("{:032x}".format, itertools.count())
    return Tunnel(TunnelSettings(owner="owner", relay_providers=("relay",)), ids.__next__)


def record():
    """Outages from start to stop: failed rounds, a grant, the relay, self-heal and rotation."""
    tunnel, steps, causes = new_tunnel(), [], []

    def send(event, now, is_down):
        waiting = [event]
        for event in waiting:
            steps.append((event, now))
            for task in tunnel.handle(event, now):
                if isinstance(task, tasks.OpenTunnel) and is_down and not task.is_relay:
                    waiting.append(Failed(task.id, "rate-limited"))
                elif isinstance(task, Task):
                    waiting.append(
                        Done(task.id, CLEAN if isinstance(task, tasks.Load) else task.id)
                    )
            causes.extend(cause for _, cause in tunnel.moves)

    for now in range(0, CYCLES * 1000, 1000):
        send(events.Start(("named", "quick"), ("relay",)), now, is_down=True)
        send(Tick(), now + 5, is_down=True)
        send(events.Consent("grant", tunnel.pending_consent.nonce, "owner"), now + 9, is_down=True)
        while tunnel.state != "active":
            send(Tick(), tunnel.deadline, is_down=False)
        send(events.Stop(), now + 999, is_down=False)
    return steps, causes


def with_automat(causes):
    machine = MethodicalMachine()
    states = {name: machine.state(initial=name == "idle")(lambda self: None) for name in STATES}
    inputs = {cause: machine.input()(lambda self: None) for _, cause in TRANSITIONS}
    for (source, cause), target in TRANSITIONS.items():
        states[source].upon(inputs[cause], enter=states[target], outputs=[])
    instance = type("Automaton", (), {"machine": machine, **inputs})()
    return [getattr(instance, cause) for cause in causes]


def test_a_step(target):
    steps, causes = record()
    inputs = with_automat(causes)

    def ours():
        handle = new_tunnel().handle
        for event, now in steps:
            handle(event, now)

    def automat():
        for take in inputs:
            take()

    # Turn by turn, as the machine's speed wanders.
    rounds = [(seconds(ours, 1, 3), seconds(automat, 3, 3)) for _ in range(15)]
    whole, table_only = map(min, zip(*rounds, strict=True))
    target("tunnel: an outage, against automat on its table alone", whole / table_only)
    target("tunnel: a step", whole / len(steps) * 1e6, scale="us")
