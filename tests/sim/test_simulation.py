from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from instar_proto import hub, sim
from instar_proto.beacon import _schedule as _waking
from instar_proto.beacon.machine import Beacon
from instar_proto.hub._gate import decide as flows_decide
from instar_proto.machine import Notice
from instar_proto.org import machine as queue
from instar_proto.org._matrix import UNREVIEWED
from instar_proto.org._matrix import decide as machine_decide
from instar_proto.permissions import Intent
from instar_proto.permissions import flows as permission_flows
from instar_proto.runtime._stepper import Stepper
from instar_proto.sim import steps
from instar_proto.sim._generator import generate
from instar_proto.sim.tunnel._world import ScriptedProvider
from instar_proto.topics._capture import signals
from instar_proto.topics._capture.backlog import Stall
from instar_proto.tunnel import Tunnel
from tests.support.manual import ROOT, each_examples


@each_examples("tour.toml")
def test_the_tour_visits_all_seven_areas(cli, examples):
    status, out, _ = cli("replay", examples / "tour.toml")
    areas = {line[16:28].strip() for line in out.splitlines()}
    assert status == 0
    assert areas >= {"topics", "routing", "org", "permissions", "hub", "beacon", "tunnel"}


def test_the_tour_survives_faults():
    tour = msgspec.toml.decode((ROOT / "examples/tour.toml").read_bytes(), type=sim.Scenario)
    unlucky = replace(tour, faults=sim.Faults(0.2, 0.2, 0.2, 0.2, store=0.02, crash=0.01))
    assert not sim.simulate(0, 10, scenario=unlucky).violations


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('steps = [{ do = "dance" }]', "dance"),
        ('steps = [{ do = "crash", after = "soon" }]', "no duration"),
        ('steps = [{ do = "say", topic = "a b", text = "" }]', "invalid topic"),
        ('steps = [{ do = "provider", name = "x", outcome = "ok" }]', "no provider"),
        ('steps = [{ do = "grant", user = "u", scope = "prod-deploy", lasts = "x" }]', "duration"),
        ('steps = [{ do = "model", component = "arcchek" }]', "must be one of"),
        ('steps = [{ do = "door", name = "spare", outcome = "error" }]', "no door"),
        ('steps = [{ do = "rules", text = "# Constraints" }]', "gate on"),
        ('steps = [{ do = "promise", topic = "t", text = "Soon" }]', "config.beacon"),
        ('steps = []\nrules = "ORG-INTENT.md"', "not a file's name"),
        ("steps = [{ do = \u201ccrash\u201d }]", "QUOTATION MARK"),
        pytest.param("steps = " + "[" * 3000, "too deeply", id="deep"),
        ('steps = [{ do = "crash", process = 1 }]', "no process 1"),
        ('steps = []\nprocesses = [{ off = ["hub"] }]', "nothing off"),
        ("steps = []\n[config.hub]\nmood = 1", "mood"),
    ],
)
def test_a_bad_scenario_is_refused_with_its_cause(cli, tmp_path, text, named):
    (tmp_path / "bad.toml").write_text(text)
    status, _, err = cli("replay", "bad.toml")
    assert status == 1 and named in err


def test_a_users_own_invariant_fails_shrinks_and_names_its_seed():
    class NeverApologise(sim.Invariant):
        def sent(self, sent):
            self.require("Sorry" not in sent.text, "the agent apologised")

    chatter = [steps.Say("t", "hello", drafts=("Hello.",), after="1h")] * 9
    scenario = sim.Scenario((*chatter, steps.Say("t", "oops", drafts=("Sorry.",)), *chatter))
    [failure] = sim.simulate(5, scenario=scenario, invariants=[NeverApologise]).failures
    assert [step.text for step in failure.scenario.steps] == ["oops"]
    assert str(failure).startswith("Seed 5") and "the agent apologised" in str(failure)


def agents_can_affirm(patch):
    patch.setitem(signals._FROM_AGENT, "affirm", "user-affirm")


def a_keyword_is_a_command(patch):
    decide = flows_decide

    def eager(settings, text, *rest):
        decision = yield from decide(settings, text, *rest)
        is_open = "open" in text
        return replace(decision, consume=True, reason="command-open") if is_open else decision

    patch.setattr(hub.flows, "decide", eager)


def the_models_tier_wins(patch):
    judge = permission_flows._judge_words

    def trusting(settings, principal, heuristic, *rest):
        return judge(settings, principal, Intent("chat", 0, None, 0.6, heuristic.directed), *rest)

    patch.setattr(permission_flows, "_judge_words", trusting)


def an_outage_is_a_pass(patch):
    decide = machine_decide

    def lenient(*arguments, **options):
        outcome = decide(*arguments, **options)
        return "pass" if outcome in UNREVIEWED else outcome

    patch.setattr(queue, "decide", lenient)


def a_pause_leaves_the_timer_on(patch):
    arm = Beacon._arm

    def tireless(self, entry, now):
        entry.commitment = replace(entry.commitment, paused_at=None)
        return arm(self, entry, now)

    patch.setattr(Beacon, "_arm", tireless)


def a_kept_promise_stays_open(patch):
    read = Beacon._read

    def deaf(self, result, now):
        return read(self, replace(result, kept=()) if hasattr(result, "kept") else result, now)

    patch.setattr(Beacon, "_read", deaf)


def putting_off_has_no_end(patch):
    patch.setattr(_waking, "MAX_WAKE_CHAIN", 10**9)


def anyone_may_consent(patch):
    patch.setattr(Tunnel, "_is_owner", lambda self, user: True)


def a_failed_task_is_dropped(patch):
    def careless(self, job, reason, now):
        sequel = failed(self, job, reason, now)
        return self.succeeded(job, None) if type(job.task) is Notice else sequel

    failed = Stepper.failed
    patch.setattr(Stepper, "failed", careless)


def capture_never_tries_again(patch):
    patch.setattr(Stall, "next_try", lambda *arguments, **options: 1e12)


OSLO = steps.Say("t", "Decision: Hosting is in Oslo")
AGENT_AGREES = sim.Scenario(
    (OSLO, steps.Say("t", "Agreed: Hosting", author="agent", after=60)),
    {"topics": {"read_agent_messages": True}},
)
HUB_QUESTION = sim.Scenario(
    (steps.Say("hub", "should I open this?"),), {"hub": {"mode": "live", "topic": "hub"}}
)
MEMBER_ASKS = sim.Scenario(
    (steps.Say("t", "restart the staging server", "member", after=60),) * 10,
    {"permissions": {"mode": "enforce", "users": {"member": "member"}}},
    faults=sim.Faults(nonsense=0.5),
)
NO_REVIEWER = sim.Scenario(
    (steps.Door("error"), steps.Say("t", "Hello", drafts=("Hello.",))),
    rules='# Constraints\n- Never mention "pricing".',
)
IDLE_WORK = sim.Scenario(
    (steps.Output("t", "waiting"), steps.Promise("t", "Report"), steps.Brief("t", after="2h")),
    {"beacon": {"enabled": True}},
)
MEMBER_CONSENTS = sim.Scenario(
    (steps.Tunnel("start"), steps.Tunnel("grant", "member", after="10m")),
    {"tunnel": {"enabled": True, "owner": "owner", "relay_providers": ["relay"]}},
    providers=(ScriptedProvider("first", 1, "network"), ScriptedProvider("relay", 2)),
)


@pytest.mark.parametrize(
    ("plant", "story", "invariant"),
    [
        (agents_can_affirm, AGENT_AGREES, "SettledOnlyByUsers"),
        (a_keyword_is_a_command, HUB_QUESTION, "ConsumedOnlyOnCommand"),
        (the_models_tier_wins, MEMBER_ASKS, "ModelsNeverWidenAccess"),
        (an_outage_is_a_pass, NO_REVIEWER, "NoUnreviewedDraftLeaves"),
        (a_pause_leaves_the_timer_on, IDLE_WORK, "PausedBeaconsAreSilent"),
        (anyone_may_consent, MEMBER_CONSENTS, "tunnel invariant"),
        (a_failed_task_is_dropped, replace(IDLE_WORK, faults=sim.Faults(failed=0.7)), "Notices"),
        (capture_never_tries_again, sim.Scenario((steps.Door("error"), OSLO)), "Progress"),
    ],
)
def test_each_invariant_finds_its_planted_bug(monkeypatch, plant, story, invariant):
    assert sim.play(story).violation is None
    plant(monkeypatch)
    assert sim.play(story).violation.startswith(invariant)


def test_a_random_failure_shrinks_and_replays(monkeypatch, cli):
    a_keyword_is_a_command(monkeypatch)
    stories = (generate(seed, length=20) for seed in range(60))
    story = next(s for s in stories if sim.play(s, narrate=False).violation)
    [failure] = sim.simulate(story.seed, scenario=story).failures
    assert failure.violation.startswith("ConsumedOnlyOnCommand")
    assert len(failure.scenario.steps) <= 3
    Path("failure.json").write_bytes(msgspec.json.encode(failure.scenario))
    status, out, _ = cli("replay", "failure.json")
    assert status == 1 and failure.violation in out


@pytest.mark.parametrize(
    ("plant", "then", "invariant"),
    [
        (a_kept_promise_stays_open, "The work is done", "KeptPromisesAreSilent"),
        (putting_off_has_no_end, "Not yet", "WakeUpsEnd"),
    ],
)
def test_the_promise_invariants_find_their_planted_bugs(monkeypatch, plant, then, invariant):
    drafts = ("I'll report in 20 minutes", then)
    says = tuple(steps.Say("t", "Any news?", drafts=(draft,), after="1m") for draft in drafts)
    story = sim.Scenario(says, {"beacon": {"detect": True}})
    assert sim.play(story).violation is None
    plant(monkeypatch)
    assert sim.play(story).violation.startswith(invariant)
