"""A crash between a conversation and its scope, and the checks that would notice a fault."""

import pytest
from msgspec.structs import replace

from instar_proto import conversation, routing
from instar_proto.conversation import Config, Incoming
from instar_proto.message import Message
from instar_proto.sim import Faults, Host, Scenario, play, simulate
from instar_proto.sim._host import Outcome
from instar_proto.sim.steps import Edit, Say
from instar_proto.topics import Topic
from instar_proto.topics._briefing import flows
from instar_proto.topics._capture import capturer as _capture
from instar_proto.topics._scopes import outbox as _outbox
from instar_proto.topics._scopes import writes as _scope_writes
from instar_proto.topics._scopes.flows import offers

CONFIG = Config(models=routing.RoutingSettings(order=("callable",)))
A, B = ("customer:a", "team"), ("customer:b", "team")
STORY = (
    Say("setup", "Rule: Refunds need a receipt", scopes=("team",)),
    Say("one", "Fact: Parcels go to Dublin", id="m1", scopes=A, after=5),
    Say("two", "Fact: Invoices go to Rome", id="m1", scopes=B, after=5),
    Say("three", "Correction: Parcels go to Oslo", id="m1", scopes=A, after=60),
    Say("three", "Wrong: Refunds need a receipt", id="m2", scopes=A, drafts=("No",), after=5),
    Edit("two", "m1", after=60),
    Say("four", "Where do things go?", scopes=B, after=60),
)


def test_an_item_that_a_user_had_forgotten_is_no_loss():
    said = ("Fact: Parcels go to Dublin", "Forget: Parcels go to Dublin")
    result = play(Scenario(tuple(Say("one", text, scopes=A, after=5) for text in said)))
    assert result.violation is None and any("is retired" in line for line in result.timeline)


def test_a_crash_after_any_step_loses_and_doubles_nothing():
    steps = 0
    while crash_after(steps):
        steps += 1
    assert steps > 8


def crash_after(steps):
    """The model words the item anew each time, so a second reading would show as a second item."""
    calls = []

    def answer(attempt):
        calls.append(attempt)
        signals = [
            f'{{"signal": "new-ref", "quote": "Dublin", "text": "Dublin {kind} {len(calls)}",'
            f' "refKind": "{kind}"}}'
            for kind in ("fact", "decision")
        ]
        return Outcome(routing.DoorResult("ok", f'{{"signals": [{", ".join(signals)}]}}'), after=1)

    def receive():
        incoming = Incoming("one", Message("m1", "user", "Dublin it is"), scopes=A)
        return conversation.receive(host.assembly, CONFIG, incoming)

    host = Host(lambda new_id: conversation.assemble(CONFIG, new_id))
    host.handle(routing.Attempt, answer)
    host.start(receive())
    end = host.now + 10
    was_busy = all(host.step(end) for _ in range(steps))
    host.crash(down=1)
    host.run(receive())
    host.advance(300)
    for topic, kind in [("one", "decision"), ("customer:a", "fact")]:
        beliefs = host.machine(Topic, topic).beliefs
        assert [(ref.kind, ref.score) for ref in beliefs.refs.values()] == [(kind, 40)]
    assert not host.store.tasks()
    return was_busy


def test_the_story_holds_under_faults():
    faults = Faults(slow=0.2, failed=0.1, repeated=0.3, store=0.05, crash=0.05)
    assert simulate(runs=15, scenario=Scenario(STORY, faults=faults)).failures == []


def test_a_lower_roles_repeat_is_no_loss():
    roles = {"permissions": {"mode": "observe", "users": {"o": "owner", "m": "member"}}}
    says = (Say("t", "Fact: Parcels go to Dublin", who, scopes=A, after=60) for who in "om")
    assert play(Scenario(tuple(says), roles)).violation is None


def lose(patch):
    patch.setattr(_scope_writes.ScopeWrites, "take", lambda *_: [])


def keep_deleted(patch):
    patch.setattr(_outbox.Outbox, "withdraw", lambda *_: None)


def write_to_the_last(patch):
    patch.setattr(_capture, "writable", lambda topic, scopes: scopes[-1] if scopes else None)


def read_anothers(patch):
    patch.setattr(flows, "offers", lambda topic, _, *rest, **more: offers(topic, A, *rest, **more))


def double(patch):
    take = _scope_writes.ScopeWrites.take

    def twice(self, event, now):
        """The second copy gets past the check of numbers, and words its items differently."""
        changes = [(number + 1, reworded(change)) for number, change in event.changes]
        return take(self, event, now) + take(self, replace(event, changes=changes), now)

    def reworded(change):
        if not change.said:
            return change
        valid = tuple(replace(s, text=f"{s.text} again") for s in change.said.signals.valid)
        return replace(
            change, said=replace(change.said, signals=replace(change.said.signals, valid=valid))
        )

    patch.setattr(_scope_writes.ScopeWrites, "take", twice)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (lose, "lost"),
        (double, "twice"),
        (keep_deleted, "still has"),
        (write_to_the_last, "wrote to team"),
        (read_anothers, "was briefed"),
    ],
)
def test_the_checks_notice(monkeypatch, fault, complaint):
    fault(monkeypatch)
    assert complaint in play(Scenario(STORY), narrate=False).violation
