"""Capture in the core, on the synchronous host."""

import json

from hypothesis import given
from hypothesis import strategies as st

from instar_proto import flow
from instar_proto.message import Message
from instar_proto.questions import Answer, Ask
from instar_proto.questions.offline import answer_offline
from instar_proto.runtime import Assembly
from instar_proto.sim import Host
from instar_proto.sim._host import Outcome
from instar_proto.topics import SPEC, Topic, events, views
from instar_proto.topics._capture import flows as capture_flows
from instar_proto.topics._items.beliefs import WEIGHTS, Beliefs
from instar_proto.topics._items.evidence import BY_USER, Evidence
from instar_proto.topics.settings import TopicSettings


def host_with(model, **settings):
    def assemble(new_id):
        assembly = Assembly(new_id)
        assembly.add(SPEC, TopicSettings(**settings))
        return assembly

    host = Host(assemble)
    host.handle(Ask, lambda ask: model(ask.question))
    host.handle(capture_flows.Progressed, lambda task: Outcome())
    return host


def quoting(question):
    return Outcome(Answer(answer_offline(question)), after=1)


def signalling(**signal):
    return lambda question: Outcome(Answer(json.dumps({"signals": [signal]})))


def hear(host, number, text, author="user"):
    return host.run(flow.send(Topic, "t", events.Heard(Message(str(number), author, text))))


def look(host, view):
    return host.run(flow.read(Topic, "t", view))


def confidences(host):
    return {ref.text: ref.confidence for ref in look(host, views.ref_list).refs}


def counts(host):
    return look(host, lambda topic, _: views.telemetry(topic, {}))["capture"]


def test_a_model_cannot_pass_its_own_idea_off_as_the_users():
    host = host_with(signalling(signal="new-ref", quote="tabs", text="Tabs.", refKind="fact"))
    hear(host, 1, "please fix the build")
    host.advance(1)
    assert (confidences(host), counts(host)["signals_unquoted"]) == ({}, 1)


def test_the_agents_echo_is_one_item_that_never_stands():
    echo = signalling(signal="new-ref", text="Prefers tabs.", refKind="fact")
    host = host_with(echo, read_agent_messages=True)
    for number in range(50):
        hear(host, number, "you prefer tabs", "agent")
        host.advance(10)
    assert confidences(host) == {"Prefers tabs.": 0.15}


def test_a_secret_is_redacted_before_it_is_stored():
    host = host_with(quoting)
    hear(host, 1, "Use the key sk-abcdefgh12345678 for staging")
    host.advance(5)
    assert list(confidences(host)) == ["Use the key [redacted] for staging"]
    assert b"sk-abc" not in b"".join(host.store.load("topic/t").records.values())


def test_a_burst_is_not_lost_and_a_crash_counts_nothing_twice():
    host = host_with(quoting)
    for number in range(70):
        hear(host, number, f"Rule number {number} applies")
    host.advance(1.5)
    host.crash(down=3)
    host.advance(600)
    assert list(confidences(host).values()) == [0.4] * 70


def test_a_backfill_gives_up_on_a_dead_model_and_a_rerun_reads_the_rest():
    asked, is_down = [], True

    def model(question):
        asked.append(question)
        return Outcome(Answer(failure="timeout"), 60) if is_down else quoting(question)

    host = host_with(model)
    messages = [Message(str(n), "user", f"Rule number {n} applies") for n in range(250)]
    result = host.run(capture_flows.backfill("t", messages))
    assert (result.degraded, result.failure, len(asked)) == (250, "timeout", 5)
    is_down = False
    assert host.run(capture_flows.backfill("t", messages)).degraded == 0
    assert list(confidences(host).values()) == [0.4] * 250


EVENTS = st.lists(
    st.tuples(st.sampled_from(sorted(WEIGHTS)), st.sampled_from("abcdef"), st.integers(0, 10**7))
)


@given(EVENTS, st.integers(0, 10**8))
def test_only_a_user_can_settle_and_confidence_stays_in_range(history, now):
    beliefs = Beliefs(TopicSettings(weights={"extract-agent": 100}))
    ref = beliefs.add("r", "fact", "x")
    for event in history:
        beliefs.fold(Evidence("r", *event))
    is_backed = any(kind in BY_USER and WEIGHTS[kind] > 0 for kind, _, _ in history)
    assert 0 <= beliefs.confidence(ref, now) <= (1 if is_backed else 0.70 - 1e-6)
