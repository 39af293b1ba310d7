"""The simulator finds each way of losing, doubling or keeping too much, once it is planted."""

from collections import defaultdict

import msgspec
import pytest
from msgspec.structs import replace

from instar_proto import conversation, sim
from instar_proto.runtime import Assembly
from instar_proto.runtime._notices import NoticeFilter
from instar_proto.runtime._stepper import Stepper
from instar_proto.sim import steps
from instar_proto.sim._generator import generate
from instar_proto.topics._capture.capturer import Capturer
from instar_proto.topics._leases import Lease

OSLO = "Decision: Hosting is in Oslo"
ROLES = {"permissions": {"mode": "enforce", "users": {"owner": "owner"}}}
BOT = steps.Process()


def after_three_tries(patch, give_up):
    failed = Capturer._failed

    def impatient(self, waiting, answer, now):
        if self._head.stall and self._head.stall.failures >= 2:
            self._head.stall = None
            give_up(self, waiting, now)
        else:
            failed(self, waiting, answer, now)

    patch.setattr(Capturer, "_failed", impatient)


def capture_gives_up(patch):
    """As the first release did."""
    after_three_tries(patch, lambda self, waiting, now: self._intake._lose(waiting))


def capture_gives_up_and_says_it_has_read(patch):
    after_three_tries(patch, Capturer._finish)


def answering_needs_no_lease(patch):
    patch.setattr(Lease, "holds", lambda self, now: False)


def a_declined_notice_counts_as_delivered(patch):
    failed = Stepper.failed

    def careless(self, job, reason, now):
        return self.succeeded(job, None) if reason == "declined" else failed(self, job, reason, now)

    patch.setattr(Stepper, "failed", careless)


def an_area_that_is_off_forgets_nothing(patch):
    add = Assembly.add

    def lazy(self, area, settings, hooks=None):
        add(self, area if area.is_on(settings) else replace(area, on_forget=None), settings, hooks)

    patch.setattr(Assembly, "add", lazy)


OUTAGE = sim.Scenario((steps.Door("error"), steps.Say("t", OSLO), steps.Door("ok", after="3m")))
BURST = sim.Scenario(
    (*(steps.Say(f"t{n}", f"{OSLO} ({n})") for n in range(100)), steps.Clock(0, after="5m")),
    {"models": {"order": ["callable"], "max_running": 2, "max_waiting": 0}},
    faults=sim.Faults(slow=0.9),
)
REDELIVERED = sim.Scenario(
    tuple(steps.Say("t", "Hello?", drafts=(f"Hello {n}",), after="5m") for n in range(30)),
    faults=sim.Faults(slow=0.9, repeated=0.9),
    processes=(BOT, BOT),
)
PICKY = sim.Scenario(
    (steps.Promise("t", "Report"), steps.Crash("1h", process=1), steps.Brief("t", after="10h")),
    {"beacon": {"enabled": True}},
    processes=(
        steps.Process(notices=NoticeFilter(kind_prefix="draft")),
        steps.Process(off=("beacon",)),
    ),
)
FORGOTTEN_ELSEWHERE = sim.Scenario(
    (steps.Promise("t", "Report on case1234"), steps.Forget("t", after="1m", process=1)),
    {"beacon": {"enabled": True}},
    processes=(BOT, steps.Process(off=("beacon",))),
)


@pytest.mark.parametrize(
    ("plant", "story", "invariant"),
    [
        (capture_gives_up, OUTAGE, "ReadOrReported"),
        (capture_gives_up, BURST, "ReadOrReported"),
        (capture_gives_up_and_says_it_has_read, OUTAGE, "ReadOrReported"),
        (answering_needs_no_lease, REDELIVERED, "AnsweredOnce"),
        (a_declined_notice_counts_as_delivered, PICKY, "NoticesArrive"),
        (an_area_that_is_off_forgets_nothing, FORGOTTEN_ELSEWHERE, "ForgottenLeavesNoText"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, story, invariant):
    assert sim.play(story).violation is None
    plant(monkeypatch)
    assert sim.play(story).violation.startswith(invariant)


def test_random_scenarios_find_the_first_releases_loss(monkeypatch):
    # Seed 6 has found it before, and the others are for when the generator changes.
    stories = (generate(seed, length=40) for seed in (6, *range(40)))
    with monkeypatch.context() as patch:
        capture_gives_up(patch)
        story = next(s for s in stories if sim.play(s, narrate=False).violation)
        assert sim.play(story, narrate=False).violation.startswith("ReadOrReported")
    assert sim.play(story, narrate=False).violation is None


def test_a_worker_with_topics_off_leaves_what_a_crashed_bot_has_yet_to_read(monkeypatch):
    says = tuple(steps.Say("t", f"{OSLO} ({number})", after=1) for number in range(20))
    worker = steps.Process(off=("topics",))
    story = sim.Scenario(
        tuple(replace(say, process=number % 2) for number, say in enumerate(says)),
        ROLES,
        faults=sim.Faults(slow=0.5, crash=0.02),
        processes=(BOT, worker),
    )
    assert not sim.simulate(0, 5, scenario=story).violations
    advance = Capturer.advance

    def skipping(self, now):
        if not self._settings.enabled:
            self._state.backlog.clear()
        advance(self, now)

    monkeypatch.setattr(Capturer, "advance", skipping)
    assert any(sim.play(replace(story, seed=seed)).violation for seed in range(5))


def test_an_item_that_another_conversation_backed_is_no_leftover():
    told = steps.Say("one", "Fact: Parcels go to depot123", scopes=("team",))
    agreed = steps.Say("two", "Agreed: Parcels go there", scopes=("team",), after="1m")
    then = steps.Forget("one", after="1m"), steps.Brief("team", after="1m")
    for story, stays in [((told, agreed, *then), True), ((told, *then), False)]:
        result = sim.play(sim.Scenario((*story, steps.Clock(0, after=1))))
        assert result.violation is None
        assert ("depot123" in result.timeline[-2]) == stays


def test_a_notice_waits_for_the_process_that_wants_it():
    reports = [line for line in sim.play(PICKY).timeline if "(CMT-001)" in line]
    assert len(reports) == 4 and all(line[6:11] >= "13:00" for line in reports)


def test_seeds_vary_the_processes_and_every_number_and_switch():
    stories, values = [generate(seed, length=0) for seed in range(150)], defaultdict(set)
    for story in stories:
        config = msgspec.to_builtins(msgspec.convert(story.config, conversation.Config))
        for section, settings in config.items():
            for name, value in settings.items() if isinstance(settings, dict) else ():
                if isinstance(value, int | float):
                    values[f"{section}.{name}"].add(value)
    fixed = {name for name, seen in values.items() if len(seen) == 1}
    assert fixed == {"beacon.enabled", "tunnel.enabled"}
    assert {len(story.processes) for story in stories} == {1, 2, 3}
