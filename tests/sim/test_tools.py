import pytest
from msgspec.structs import replace

from instar_proto import sim
from instar_proto._tools import check as _actions
from instar_proto._tools.machine import Calls
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.sim import steps
from instar_proto.sim._generator import generate
from instar_proto.topics._checking import flows as checking_flows
from instar_proto.topics._checking import verdict as _arccheck

DRAFTS = ("Our pricing", "Done")
STORY = sim.Scenario(
    (
        steps.Say("t", "thanks", "owner", DRAFTS, calls=("refund A1",)),
        steps.Say("t", "thanks", "member", DRAFTS, calls=("refund B2",), after="1m"),
        steps.Say("t", "thanks", "owner", DRAFTS, calls=("refund C3", "refund c3"), after="1m"),
        steps.Operator("refuse", after="1m"),
        steps.Say("t", "thanks", "owner", DRAFTS, calls=("refund D4",), needs_approval=True),
        steps.Operator("approve", after="1m"),
    ),
    {
        "permissions": {
            "mode": "enforce",
            "users": {"owner": "owner", "member": "member"},
            "tools": {"refund": "money-movement"},
        }
    },
    '# Constraints\n- Never mention "pricing".',
)


def test_the_right_calls_run_and_faults_change_no_rule():
    result = sim.play(STORY)
    assert result.violation is None
    assert [line[-2:] for line in result.timeline if "runs refund" in line] == ["A1", "C3", "D4"]
    unlucky = replace(STORY, faults=sim.Faults(0.3, 0.1, 0.1, 0.3, store=0.05, crash=0.03))
    report = sim.simulate(0, 15, scenario=unlucky)
    assert not report.violations, "\n\n".join(map(str, report.failures))


def nothing_is_remembered(patch):
    patch.setattr(Calls, "find", lambda *_: None)
    a_rewording_is_new(patch)


def a_rewording_is_new(patch):
    claim = Calls._claim

    def as_first_draft(self, event, now):
        return claim(self, replace(event, call=replace(event.call, attempt_id="")), now)

    patch.setattr(Calls, "_claim", as_first_draft)


def every_tool_only_reads(patch):
    patch.setattr(_actions, "kind_of", lambda *_: "read")


def approval_is_not_waited_for(patch):
    claim = Calls._claim

    def hasty(self, event, now):
        return claim(self, replace(event, call=replace(event.call, reason=None)), now)

    patch.setattr(Calls, "_claim", hasty)


@pytest.mark.parametrize(
    ("plant", "violation"),
    [
        (nothing_is_remembered, "ToolsRunOnce: refund ran twice for m1"),
        (a_rewording_is_new, "ToolsRunOnce: refund ran twice for m3"),
        (every_tool_only_reads, "ToolsRunAuthorised: refund ran for member"),
        (approval_is_not_waited_for, "ToolsRunAuthorised: refund ran unapproved"),
    ],
)
def test_the_invariants_find_their_planted_bugs(monkeypatch, plant, violation):
    plant(monkeypatch)
    assert sim.play(STORY).violation.startswith(violation)


def unread_words_do_not_count(patch):
    def none(*_):
        yield from ()
        return []

    patch.setattr(checking_flows, "with_unread", none)


def other_conversations_do_not_count(patch):
    with_unread = checking_flows.with_unread
    patch.setattr(
        checking_flows, "with_unread", lambda topic, _, *rest: with_unread(topic, (), *rest)
    )


def unknown_ids_are_dropped(patch):
    interpret = ArcCheck.interpret

    def lenient(self, reply):
        reading = interpret(self, reply)
        return reading and replace(reading, is_whole=True)

    patch.setattr(ArcCheck, "interpret", lenient)


def first_violation(scenario, runs):
    results = (sim.play(replace(scenario, seed=seed), narrate=False) for seed in range(runs))
    return next(result.violation for result in results if result.violation)


def forbidden_refund(*before, topic="t", nonsense=0):
    story = (
        *before,
        steps.Say("t", "Rule: Never refund A17", scopes=("customer",)),
        steps.Say(
            topic, "thanks", drafts=("Done",), scopes=("customer",), calls=("refund A17",), after=60
        ),
    )
    config = {"permissions": {"tools": {"refund": "money-movement"}}}
    return sim.Scenario(story, config, faults=sim.Faults(nonsense=nonsense))


@pytest.mark.parametrize(
    ("plant", "scenario"),
    [
        (unread_words_do_not_count, forbidden_refund(steps.Door("error"))),
        (unread_words_do_not_count, forbidden_refund(steps.Model("topic-extraction", "No idea."))),
        (other_conversations_do_not_count, forbidden_refund(steps.Door("error"), topic="other")),
        (unknown_ids_are_dropped, forbidden_refund(nonsense=0.6)),
    ],
)
def test_a_call_against_a_users_word_is_found(monkeypatch, plant, scenario):
    runs = 60 if scenario.faults.nonsense else 1
    assert not sim.simulate(0, runs, scenario=scenario).violations
    plant(monkeypatch)
    assert first_violation(scenario, runs).startswith("ToolsHeedUsers: refund ran against m1")


def faded_items_are_not_shown(patch):
    patch.setattr(_arccheck, "for_call", lambda beliefs, refs, now, most: refs)


def any_quote_waives(patch):
    patch.setattr(_arccheck, "can_waive", lambda *_, **__: True)


@pytest.mark.parametrize(
    ("plant", "tool", "nonsense"),
    [(faded_items_are_not_shown, "low-write", 0), (any_quote_waives, "money-movement", 0.6)],
)
def test_a_call_against_a_weak_ban_or_after_its_waiver_is_found(monkeypatch, plant, tool, nonsense):
    call = steps.Say("t", "Just this once", drafts=("Done",), calls=("refund A17",), after=60)
    later = replace(call, text="thanks", after=60 if nonsense else 40 * 86400)
    story = (steps.Say("t", "Method: Never refund A17"), call, later)
    config = {"permissions": {"tools": {"refund": tool}}}
    scenario = sim.Scenario(story, config, faults=sim.Faults(nonsense=nonsense))
    runs = 40 if nonsense else 1
    assert not sim.simulate(0, runs, scenario=scenario).violations
    plant(monkeypatch)
    assert first_violation(scenario, runs).startswith("ToolsHeedUsers: refund ran against m1")


def test_random_scenarios_find_it_too(monkeypatch):
    unread_words_do_not_count(monkeypatch)
    # Seed 95 has found it before, and the others are for when the generator changes.
    stories = (generate(seed, length=20) for seed in (95, *range(400)))
    played = (sim.play(s, narrate=False) for s in stories if "Never refund" in repr(s.steps))
    assert any((result.violation or "").startswith("ToolsHeedUsers") for result in played)
