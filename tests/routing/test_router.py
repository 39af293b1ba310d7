"""What the conformance cases leave out: the cap, cancellation, daily caps and invariants."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from instar_proto import flow
from instar_proto.errors import ConfigError
from instar_proto.machine import Done, Resolve, Tick
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.routing import SPEC, Attempt, DoorResult, RoutingSettings
from instar_proto.routing._doors import Policy, Route
from instar_proto.routing._usage import ATTEMPTS, Usage
from instar_proto.routing.events import Call
from instar_proto.routing.machine import Router
from instar_proto.runtime import Assembly
from instar_proto.sim import Host
from instar_proto.sim._host import Outcome
from instar_proto.times import DAY
from tests.routing.questions import BACKGROUND, GATE, PLAIN

YES = '{"verdict": "positive"}'
OK = DoorResult("ok", YES, input_tokens=90, output_tokens=10)
LIMITED = DoorResult("rate_limited")
NARROW = {"max_running": 8, "max_waiting": 64, "max_wait": 5}


def host_with(door=lambda attempt: Outcome(OK, 1), **settings):
    settings = msgspec.convert({"order": ["openai:a"], **settings}, RoutingSettings)

    def assemble(new_id):
        assembly = Assembly(new_id)
        assembly.add(SPEC, settings)
        return assembly

    host = Host(assemble)
    host.handle(Attempt, door)
    return host


def router(host):
    return host.run(flow.read(Router, "", lambda machine, _: machine.statistics()))


def usage(host):
    host.advance()
    return host.run(flow.read(Usage, "", Usage.report))


def failures(host, *questions):
    return [host.run(flow.ask(question)).failure for question in questions]


def test_the_cap_queues_then_refuses_and_tells_the_breaker_nothing():
    host = host_with(lambda attempt: Outcome(OK, 20), **NARROW)
    runs = [host.start(flow.ask(PLAIN)) for _ in range(80)]
    host.advance(4.9)
    assert (router(host).running, router(host).waiting, sum(r.done for r in runs)) == (8, 64, 8)
    host.advance(20)
    assert [run.result().failure for run in runs] == [None] * 8 + ["capacity"] * 72
    assert not router(host).open_until


def test_background_work_leaves_two_slots_even_with_a_full_queue():
    host = host_with(lambda attempt: Outcome(OK, 3), **NARROW)
    background = [host.start(flow.ask(BACKGROUND)) for _ in range(70)]
    gates = [host.start(flow.ask(GATE)) for _ in range(2)]
    host.advance(3)
    assert [run.result().failure for run in gates] == [None, None]
    host.advance(10)
    assert sum(run.result().failure is None for run in background) == 12


def test_gates_go_first_then_other_waiting_people_then_background_work():
    order = []

    def door(attempt):
        order.append(attempt.question)
        return Outcome(OK, 1)

    host = host_with(door, max_running=1, max_waiting=3)
    asked = [PLAIN, BACKGROUND, BACKGROUND, PLAIN, GATE]
    runs = [host.start(flow.ask(question)) for question in asked]
    host.advance(10)
    assert order == [PLAIN, GATE, PLAIN, BACKGROUND]
    assert [run.result().failure for run in runs] == [None, None, "capacity", None, None]


def test_the_defaults_hold_a_hundred_turns_behind_a_thousand_captures():
    host = host_with(lambda attempt: Outcome(OK, 5))
    background = [host.start(flow.ask(BACKGROUND)) for _ in range(1000)]
    turns = [host.start(flow.ask(question)) for question in [GATE, PLAIN] * 100]
    host.advance(10)
    assert {run.result().failure for run in turns} == {None}
    host.advance(50)
    assert {run.result().failure for run in background} == {None}


def test_a_program_runs_eight_at_once_and_holds_up_no_other_door():
    host = host_with(lambda attempt: Outcome(OK, 5), chains={"SORT": ["codex-cli"]})
    for question in [BACKGROUND, PLAIN] * 20:
        host.start(flow.ask(question))
    host.advance(1)
    assert (router(host).running, router(host).waiting) == (6 + 20, 14)


def test_a_failure_says_when_to_try_again_only_if_every_door_is_shut():
    results = {"openai:a": DoorResult("rate_limited", retry_after=300)}
    host = host_with(
        lambda attempt: Outcome(results.get(attempt.door, DoorResult("error"))),
        order=["openai:a", "openai:b"],
    )
    start = host.now
    assert host.run(flow.ask(BACKGROUND)).retry_at is None
    results["openai:b"] = LIMITED
    answers = [host.run(flow.ask(BACKGROUND)) for _ in range(2)]
    assert {(answer.retry_at, answer.is_outage) for answer in answers} == {(start + 300, True)}


def test_a_prompt_that_a_door_rejects_is_no_outage_and_may_suit_the_next():
    def door(attempt):
        return Outcome(OK if attempt.door == "openai:b" else DoorResult("error", rejected=True))

    answer = host_with(door).run(flow.ask(BACKGROUND))
    assert (answer.failure, answer.is_outage) == ("bad_output", False)
    assert host_with(door, order=["openai:a", "openai:b"]).run(flow.ask(BACKGROUND)).text


def test_a_gate_swaps_on_an_unreadable_answer_and_it_counts_against_the_door():
    def door(attempt):
        return Outcome(OK if attempt.door == "openai:b" else DoorResult("ok", "Looks fine."))

    host = host_with(door, order=["openai:a", "openai:b"])
    assert [host.run(flow.ask(q)).door for q in (GATE, PLAIN)] == ["openai:b", "openai:a"]
    failed = [(row.door, row.component) for row in usage(host).rows if row.failures]
    assert failed == [("openai:a", GATE.component)]


def test_a_shed_call_may_be_tried_again_at_midnight():
    host = host_with(daily_calls=0)
    host.advance(100)
    retry_at = host.run(flow.ask(BACKGROUND)).retry_at
    assert retry_at % DAY == 0 and 0 < retry_at - host.now < DAY


def test_a_budget_bounds_the_wait_for_a_slot():
    host = host_with(
        lambda attempt: Outcome(after=None), components={GATE.component: {"budget": 2}}, **NARROW
    )
    for _ in range(8):
        host.start(flow.ask(PLAIN))
    start = host.now
    assert (failures(host, GATE), host.now - start) == (["capacity"], 2)


def test_a_cancelled_probe_hands_its_role_on():
    results = [Outcome(LIMITED), Outcome(after=None), Outcome(OK)]
    host = host_with(lambda attempt: results.pop(0))
    failures(host, PLAIN)
    host.advance(900)
    probe = host.start(flow.ask(PLAIN))
    host.advance(1)
    assert failures(host, PLAIN) == ["circuit_open"]
    probe.cancel()
    assert failures(host, PLAIN) == [None]
    assert (router(host).running, router(host).open_until) == (0, {})


def test_the_router_keeps_the_deadline_itself_and_ignores_a_late_answer():
    machine = Router(Policy(("a",)))
    [attempt] = machine.handle(Call("c", PLAIN, Route()), 0)
    assert machine.handle(Tick(), 29) == []
    assert machine.handle(Tick(), machine.deadline)[-1].value.failure == "timeout"
    assert (machine.handle(Done(attempt.id, OK), 31), machine.deadline) == ([], None)


def test_programs_get_longer_limits_first_or_in_a_swap():
    limits = []

    def door(attempt):
        limits.append(attempt.limit)
        return Outcome(DoorResult("error"))

    failures(host_with(door, order=["claude-code", "anthropic", "codex-cli"]), GATE)
    assert limits == [30, 5, 30]


def test_a_door_that_lacks_its_key_uses_up_no_swap():
    outcomes = {"openai:a": "unavailable", "openai:b": "error", "openai:c": "unavailable"}
    host = host_with(
        lambda attempt: Outcome(DoorResult(outcomes.get(attempt.door, "ok"), "{}")),
        order=[*outcomes, "openai:d"],
    )
    assert host.run(flow.ask(PLAIN)).door == "openai:d"


def test_offline_stands_in_only_for_its_own_questions_and_commits_nothing_alone():
    host = host_with(lambda attempt: Outcome(DoorResult("error")), order=["openai:a", "offline"])
    assert host.run(flow.ask(PLAIN)).verbatim
    assert failures(host, ArcCheck("draft", ())) == ["error"]
    host = host_with(order=["offline"], daily_calls=0)
    assert failures(host, PLAIN, ArcCheck("draft", ())) == [None, "no_door"]
    assert not host.store.keys("usage")


def test_a_daily_cap_sheds_background_work_first_and_outlasts_a_crash():
    host = host_with(daily_calls=10)
    runs = [host.start(flow.ask(BACKGROUND)) for _ in range(12)]
    host.advance(0.5)
    assert [run.result().failure for run in runs if run.done] == ["shed"] * 4
    host.crash()
    assert failures(host, BACKGROUND, GATE, PLAIN, GATE) == ["shed", None, None, "shed"]
    assert sum(task.kind == "Notice:operator" for task in host.store.tasks()) == 2
    host.advance(DAY)
    assert failures(host, BACKGROUND) == [None]


def test_a_token_cap_can_spare_gates():
    host = host_with(daily_tokens=200, shed_gates=False)
    assert failures(host, PLAIN, PLAIN, PLAIN, GATE) == [None, None, "shed", None]


def test_calls_that_reach_no_door_cost_nothing():
    host = host_with(lambda attempt: Outcome(LIMITED), daily_calls=2)
    assert failures(host, PLAIN, PLAIN, PLAIN) == ["rate_limited", "circuit_open", "circuit_open"]
    assert usage(host).today.calls == 1


def test_usage_counts_swaps_and_clamps_and_is_kept_for_90_days():
    host = host_with(
        lambda attempt: Outcome(OK if attempt.door == "claude-code" else DoorResult("error"), 1),
        order=["anthropic", "claude-code"],
        components={GATE.component: {"tier": "capable"}},
    )
    failures(host, GATE)
    rows = [(r.door, r.failures, r.swaps, r.clamps, r.input_tokens) for r in usage(host).rows]
    assert rows == [("anthropic", 1, 0, 0, 0), ("claude-code", 0, 1, 1, 90)]
    tiers = [row.entry.tier for row in host.run(flow.entries(ATTEMPTS, 10))]
    assert tiers == ["capable", "balanced"]
    host.advance(90 * DAY)
    failures(host, GATE)
    host.advance(1)
    assert len(usage(host).rows) == len(host.store.load("usage/").records) - 1 == 2


OUTCOMES = st.sampled_from(["ok", "error", "rate_limited", "bad_output", "unavailable"])
ROUTES = st.builds(
    Route,
    timeout=st.just(10),
    gating=st.booleans(),
    budget=st.none() | st.just(4),
    chain=st.sampled_from(["FAST", "SORT"]),
)


@given(st.lists(st.tuples(ROUTES | OUTCOMES, st.floats(-1, 3)), min_size=20, max_size=80))
def test_each_call_ends_once_tries_no_door_twice_and_keeps_to_the_cap(script):
    machine = Router(
        Policy(("a", "claude-code", "b"), max_running=3, max_background=2, max_waiting=2)
    )
    now, calls, ended, tried, open_attempts = 0, [], [], [], []

    def feed(event):
        for effect in machine.handle(event, now):
            if isinstance(effect, Attempt):
                tried.append((effect.question.draft, effect.door))
                open_attempts.append(effect.id)
            elif isinstance(effect, Resolve):
                ended.append(effect.id)
        assert machine.statistics().running <= 3 and machine.statistics().waiting <= 2

    for step, delay in script:
        now += delay
        if isinstance(step, Route):
            calls.append(str(len(calls)))
            feed(Call(calls[-1], ArcCheck(calls[-1], ()), step))
        elif open_attempts:
            feed(Done(open_attempts.pop(0), DoorResult(step, "{}")))
    while machine.deadline is not None:
        now = max(now, machine.deadline)
        feed(Tick())
        assert machine.deadline is None or machine.deadline > now
    assert sorted(ended) == sorted(calls)
    assert len(tried) == len(set(tried))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"order": ["gpt4"], "doors": {"local": {"kind": "openai"}}}, "local, offline, openai:"),
        ({"order": ["openai"]}, "write openai:MODEL"),
        ({"order": ["openai:"]}, "valid ones"),
        ({"order": ["claude-code:--verbose"]}, "leading -"),
        ({"order": []}, "need a door"),
        ({"chains": {"JUDGE": ["nope"]}}, "no door 'nope'"),
        ({"door_timeouts": {"codex": 9}}, "no door 'codex'"),
        ({"components": {"hub": {}}}, "hub-intent"),
        ({"doors": {"x": {}}}, "needs a `kind`"),
        ({"doors": {"x": {"kind": "program"}}}, "needs a `command`"),
        ({"doors": {"codex-cli": {"temperature": 0}}}, "`temperature` is for"),
        ({"doors": {"openai": {"api_key_env": "sk-abc"}}}, "not the key"),
        ({"doors": {"openai": {"base_url": "http://me:pw@host/v1"}}}, "no password"),
        ({"swap_timeout": float("nan")}, "swap_timeout"),
        ({"daily_calls": -1}, "daily_calls"),
    ],
)
def test_bad_settings_say_what_is_valid(settings, complaint):
    with pytest.raises((ConfigError, msgspec.ValidationError), match=complaint):
        msgspec.convert(settings, RoutingSettings)
