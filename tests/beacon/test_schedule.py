"""The rules that the conformance cases leave out, on the synchronous host."""

import random

import pytest

from instar_proto import flow
from instar_proto.beacon import Commitment, SourceSnapshot, events, flows
from instar_proto.beacon import machine as beacon
from instar_proto.beacon._schedule import Ranking
from instar_proto.beacon._snapshot import fingerprint
from instar_proto.beacon.flows import overdue
from instar_proto.beacon.settings import BeaconSettings, QuietHours
from instar_proto.errors import ConfigError, NotFound, StateError, TooLarge, UsageError
from instar_proto.machine import Done, Tick
from instar_proto.message import Message
from instar_proto.questions import Answer, Ask
from instar_proto.sim._host import START, Outcome
from instar_proto.times import DAY, HOUR, from_iso, iso
from tests.beacon.world import World


def stored(world):
    store = world.host.store
    keys = store.keys("beacon")
    return {f"{key}/{name}": body for key in keys for name, body in store.load(key).records.items()}


@pytest.mark.parametrize(
    ("hours", "now", "end"),
    [
        (("22:00", "08:00"), "2026-03-28T22:00+01:00", "2026-03-29T08:00+02:00"),
        (("22:00", "08:00"), "2026-10-24T22:00+02:00", "2026-10-25T08:00+01:00"),
        (("22:00", "02:30"), "2026-03-29T00:00+01:00", "2026-03-29T03:00+02:00"),
        (("22:00", "02:30"), "2026-10-25T00:00+02:00", "2026-10-25T02:30+02:00"),
        (("22:00", "02:30"), "2026-10-25T02:10+01:00", "2026-10-25T02:30+01:00"),
        (("22:00", "03:00"), "2026-10-25T00:00+02:00", "2026-10-25T03:00+01:00"),
        (("02:30", "08:00"), "2026-03-29T03:00+02:00", "2026-03-29T08:00+02:00"),
        (("22:00", "08:00"), "2026-06-01T07:59:59.5+02:00", "2026-06-01T08:00+02:00"),
        (("22:00", "08:00"), "2026-06-01T08:00+02:00", None),
        (("22:00", "08:00"), "2026-06-01T21:59:59.5+02:00", None),
    ],
)
def test_quiet_hours_follow_the_wall_clock_through_daylight_saving(hours, now, end):
    found = QuietHours(*hours, "Europe/Berlin").end(from_iso(now, "now"))
    assert (found and iso(found)) == (end and iso(from_iso(end, "end")))


def test_a_check_waits_out_the_short_night():
    evening = from_iso("2026-03-28T21:55+01:00", "now")
    world = World(evening, quiet_hours=("22:00", "08:00"), time_zone="Europe/Berlin")
    world.promise(pause_after=1)
    world.advance(DAY)
    assert world.timeline() == [(9 * HOUR + 300, "paused")]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"cadence": 0}, "cadence"),
        ({"cadence": float("nan")}, "cadence"),
        ({"pause_after": -1}, "pause_after"),
        ({"keep_days": 0}, "keep_days"),
        ({"quiet_hours": ("22:00", "25:00"), "time_zone": "UTC"}, "quiet_hours"),
        *(({"time_zone": zone}, "time_zone") for zone in ("Mars/Base", "", "Europe", "../x")),
    ],
)
def test_a_bad_setting_is_named(settings, named):
    with pytest.raises(ConfigError, match=named):
        BeaconSettings(**settings)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("cadence", value) for value in (0, -5, float("inf"), float("nan"), "10m", True)),
        *(("pause_after", value) for value in (-1, 1.5, True)),
        *(("hard_deadline", value) for value in (-1, float("nan"), "tomorrow", True, 1e18)),
    ],
)
def test_a_bad_term_is_named_and_changes_nothing(name, value):
    world = World()
    with pytest.raises(UsageError, match=name):
        world.promise(**{name: value})
    before = world.run(flows.get(world.promise()))
    with pytest.raises(UsageError, match=name):
        world.run(flows.amend(before.id, {name: value}))
    assert world.run(flows.commitments()) == [before]
    assert before.id == "CMT-001"


def test_another_session_loses_a_commitment_but_an_unknown_one_does_not():
    world = World()
    ours, anyones = world.promise(session="one"), world.promise()
    for shown in (
        SourceSnapshot("", "one"),
        None,
        SourceSnapshot(""),
        SourceSnapshot("new", "two"),
    ):
        world.outputs["t"] = shown
        world.advance(600)
    assert world.timeline()[2:] == [(1800, "heartbeat", "heartbeat"), (2400, "lost", "progress")]
    assert [world.run(flows.get(name)).status for name in (ours, anyones)] == [
        "violated",
        "pending",
    ]


def test_only_a_change_asks_the_model_and_a_topic_asks_once():
    world = World()
    for _ in range(3):
        world.promise()
    world.outputs["t"] = "step 1"
    world.advance(3 * 600)
    assert [question.output for question in world.questions] == ["step 1"]
    assert ["Busy." in notice.text for _, notice in world.messages()] == [True, False, False]


@pytest.mark.parametrize(
    ("outcome", "delay"),
    [
        (Outcome(after=None), 30),
        (Outcome(failure="error"), 0),
        (Outcome(Answer("It has stalled.")), 0),
        (Outcome(Answer('{"line": "Hm.", "verdict": "done"}')), 0),
    ],
)
def test_a_useless_model_means_fixed_text_and_working(outcome, delay):
    world = World()
    world.host.handle(Ask, lambda task: outcome)
    world.promise()
    world.outputs["t"] = "step 1"
    world.advance(1200)
    assert world.timeline() == [(600 + delay, "progress"), (1200, "heartbeat")]
    assert world.messages()[0][1].text == 'Making progress: "I\'ll report back" (CMT-001)'


def test_one_instant_is_one_message_even_when_the_source_hangs():
    world = World()
    world.promise(next_update_due=START + 600)
    late = world.promise(hard_deadline=START + 600)
    kept = world.promise()
    world.host.handle(events.TakeSnapshot, lambda task: Outcome(after=None))
    world.advance(605)
    assert world.run(flows.get(late)).status == "expired"
    world.run(flows.deliver(kept))
    world.advance(610)
    assert world.timeline() == [(610, "overdue", "heartbeat", "expired"), (1210, "heartbeat")]


def test_what_was_seen_before_the_computer_slept_is_not_reported_after():
    world = World()
    world.promise()
    world.advance(599)
    machine = world.host.machine(beacon.Beacon, "t")
    [look] = machine.handle(Tick(), START + 600)
    stale, woken = events.LookResult(START + 600, fingerprint("old")), START + 8 * HOUR
    assert machine.handle(Done(look.id, stale), woken) == []
    again = machine.handle(Tick(), woken)[-1]
    assert isinstance(again, events.LookAtTopic)
    assert machine.handle(Done(again.id, events.LookResult(woken, fingerprint("new"))), woken + 1)


@pytest.mark.parametrize(("down", "first"), [(0, 620), (8 * HOUR, 604 + 8 * HOUR)])
def test_a_crash_during_a_look_costs_no_check_and_doubles_none(down, first):
    world = World()
    world.promise()
    world.host.handle(events.TakeSnapshot, lambda task: Outcome(after=None))
    world.advance(604)
    world.host.handle(events.TakeSnapshot, lambda task: Outcome())
    world.host.crash(down)
    world.advance(700)
    assert world.timeline() == [(first, "heartbeat"), (first + 600, "heartbeat")]


def test_a_crash_at_any_step_of_recording_leaves_all_of_a_commitment_or_none():
    outcomes = set()
    for steps in range(12):
        world = World()
        world.host.start(flows.record(Commitment("first", "t")))
        for _ in range(steps):
            world.host.step(START)
        world.host.crash()
        world.promise(text="second")
        listed = world.run(flows.commitments())
        assert [world.run(flows.get(commitment.id)) for commitment in listed] == listed
        world.advance(600)
        assert world.timeline() == [(600, *["heartbeat"] * len(listed))]
        outcomes.add(tuple((commitment.id[-1], commitment.text) for commitment in listed))
    assert outcomes == {(("1", "second"),), (("2", "second"),), (("1", "first"), ("2", "second"))}


def test_amending_rearms_and_a_new_due_time_is_told_again():
    world = World()
    name = world.promise(next_update_due=START + 100)
    world.advance(500)
    world.run(flows.amend(name, {"cadence": 300, "next_update_due": START + 900}))
    world.advance(400)
    world.run(flows.amend(name, {"enabled": False, "hard_deadline": START + 5000}))
    world.advance(5000)
    assert world.timeline() == [(100, "overdue"), (800, "heartbeat"), (900, "overdue")]
    with pytest.raises(StateError, match="already expired"):
        world.run(flows.amend(name, {}))


def test_enabling_takes_the_baseline_and_amending_does_not_unpause():
    world = World()
    name = world.promise(enabled=False, pause_after=1)
    world.outputs["t"] = "already there"
    for _ in range(2):
        world.run(flows.amend(name, {"enabled": True}))
        world.advance(1000)
    assert world.timeline() == [(600, "paused")]


@pytest.mark.parametrize(
    ("text", "resumes"),
    [
        ("keepwatching", True),
        ("keep\n  watching", True),
        ("Don't stop. Keep watching", True),
        ("don't keep watching; well, keep watching", True),
        ("nothing new? note it and keep watching", True),
        ("keep watching, not too often", True),
        ("DON’T keep watching", False),
        ("dont keep watching", False),
        ("never ever keep-watching", False),
        ("keep watchings", False),
        ("=== INSTAR X ===\nkeep watching\n=== END INSTAR X ===\nhello", False),
    ],
)
def test_the_phrase(text, resumes):
    world = World(pause_after=1)
    name = world.promise()
    world.advance(600)
    world.say("t", text)
    assert world.run(flows.get(name)).paused is not resumes


def test_an_ordinary_message_takes_no_step():
    assert list(flows.hear("t", Message("1", "user", "how is it going?"))) == []


def test_a_crowded_topic_gets_one_short_message_and_stores_one_baseline():
    world = World(pause_after=1)
    world.outputs["t"] = "waiting"
    names = [world.promise(text="x" * 500) for _ in range(1001)]
    world.advance(600)
    [(_, notice)] = world.messages()
    assert [item["id"] for item in notice.data["notices"]] == names
    assert len(notice.text) < 4000
    assert f'"{"x" * 79}…"' in notice.text
    assert notice.text.endswith('981 more.\nReply "keep watching" to resume updates.')
    assert sum("/baselines/" in name for name in stored(world)) == 1


def test_a_full_topic_refuses_and_leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr(beacon, "MAX_PENDING", 1)
    world = World()
    world.promise()
    before = stored(world)
    with pytest.raises(TooLarge):
        world.promise()
    assert stored(world) == before


def test_a_finished_commitment_is_dropped_after_its_retention():
    world = World(keep_days=2)
    world.outputs["t"] = "output"
    name = world.promise()
    world.run(flows.deliver(name, 77))
    world.advance(2 * DAY - 10)
    assert world.run(flows.get(name)).delivery_message_id == "77"
    world.advance(10)
    with pytest.raises(NotFound):
        world.run(flows.get(name))
    assert stored(world) == {}
    assert world.promise() == "CMT-002"


def test_forgetting_during_a_look_revives_nothing():
    world = World()
    world.promise()
    world.host.handle(events.TakeSnapshot, lambda task: Outcome(SourceSnapshot("news"), after=5))
    world.advance(601)
    world.run(flows.forget("t"))
    world.advance(DAY)
    assert world.timeline() == []
    assert [name for name in stored(world) if not name.endswith("/head")] == []


def test_restarts_that_take_no_time_change_nothing():
    def play(seed, crashes):
        chance, world = random.Random(seed), World(quiet_hours=("13:00", "14:00"), time_zone="UTC")
        for step in range(40):
            world.advance(chance.randrange(1, 500))
            if crashes:
                world.host.crash()
            match chance.randrange(4):
                case 0:
                    end = world.host.now + chance.randrange(9000)
                    world.promise(cadence=chance.choice((60, 300, 900)), hard_deadline=end)
                case 1:
                    world.outputs["t"] = f"step {step}"
                case 2:
                    world.say("t", "keep watching")
        assert world.run(flow.names(beacon.Beacon)) == ["t"]
        return world.timeline()

    for seed in range(10):
        assert play(seed, crashes=True) == play(seed, crashes=False) != []


def test_a_ranking_agrees_with_a_plain_dict():
    chance, ranking, plain = random.Random(1), Ranking(), {}
    for _ in range(3000):
        name, value = f"CMT-{chance.randrange(30):03}", chance.choice([None, *range(9)])
        ranking.set(name, value)
        plain = {k: v for k, v in (plain | {name: value}).items() if v is not None}
        assert ranking.lowest == min(plain.values(), default=None)
        assert ranking.up_to(4) == sorted(k for k, v in plain.items() if v <= 4)


@pytest.mark.parametrize(("age", "reports"), [(59, 1), (60, 0), (8 * 3600, 0)])
def test_a_look_from_before_a_long_sleep_is_not_reported(age, reports):
    machine = beacon.Beacon("t", lambda: "look")
    machine.handle(events.RecordCommitment(Commitment("Report", "t", id="CMT-001")), START)
    machine.handle(Tick(), START + 600)
    woke_at = START + 600 + age
    told = machine.handle(Done("look", events.LookResult(START + 600, b"old news")), woke_at)
    assert len(told) == machine.commitment("CMT-001").heartbeats == reports
    looks = [type(effect) for effect in machine.handle(Tick(), woke_at)]
    assert (events.LookAtTopic in looks) == (not reports)


def test_a_promise_is_overdue_from_the_instant_of_its_time_until_it_ends():
    world = World()
    name = world.promise(enabled=False, next_update_due=START + 60.0004)
    world.advance(60)
    assert world.run(overdue()) == []
    world.advance(0.0005)
    assert [one.id for one in world.run(overdue())] == [name]
    world.run(flows.deliver(name))
    assert world.run(flow.all_tagged(beacon.Beacon, "due")) == []
