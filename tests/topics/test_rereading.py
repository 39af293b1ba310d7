"""Messages that are read after later ones: edits, and a rerun's retries."""

import json

import pytest

from instar_proto import flow
from instar_proto.message import Message
from instar_proto.questions import Answer
from instar_proto.sim._host import Outcome
from instar_proto.topics import Topic, events, views
from instar_proto.topics._capture import flows as capture_flows
from tests.topics.test_capture import confidences, hear, host_with, look, quoting


def send(host, event):
    host.run(flow.send(Topic, "t", event))
    host.advance(10)


def say(host, number, text, author="user"):
    send(host, events.Heard(Message(str(number), author, text)))


def edit(host, number, text):
    send(host, events.Edited(Message(str(number), "user", text)))


def first_ref(host):
    return look(host, views.ref_list).refs[0].ref_id


def standing(host):
    return look(host, lambda topic, now: [ref.text for *_, ref in topic.beliefs.standing(now)])


def correcting(question):
    """Takes every message for a correction of the newest item."""
    text, known = question.message.text, question.known_items
    signal = {"signal": "new-ref", "quote": text, "text": text, "refKind": "fact"}
    signal["replaces"] = known[-1].id if known else None
    if text.startswith("Thanks"):
        return Outcome(Answer('{"signals": []}'))
    return Outcome(Answer(json.dumps({"signals": [signal]})))


def asked_about_postgres():
    host = host_with(quoting)
    say(host, 1, "We use Postgres")
    send(host, events.Asked(first_ref(host)))
    return host


def test_tidying_a_statement_leaves_it_settled():
    host = asked_about_postgres()
    say(host, 2, "yes")
    edit(host, 1, "We use Postgres.")
    assert confidences(host) == {"We use Postgres": 0.9}


@pytest.mark.parametrize("seconds", [0, 1.5, 10], ids=["waiting", "half-read", "read"])
@pytest.mark.parametrize(("text", "confidence"), [("Yes!", 0.9), ("no", 0), ("hmm", 0.4)])
def test_an_edited_answer_is_judged_again(seconds, text, confidence):
    host = asked_about_postgres()
    hear(host, 2, "yes please")
    host.advance(seconds)
    edit(host, 2, text)
    assert confidences(host) == {"We use Postgres": confidence}


def test_fixing_a_typo_in_an_old_message_undoes_no_correction():
    host = host_with(correcting)
    say(host, 1, "We host in Dubln")
    say(host, 2, "We moved to Oslo")
    edit(host, 1, "We host in Dublin")
    assert standing(host) == ["We moved to Oslo"]


def test_a_retried_message_undoes_no_later_correction():
    def model(question):
        is_refused = is_refusing and "Dublin" in question.prompt().user
        return Outcome(Answer("I cannot.")) if is_refused else correcting(question)

    host, is_refusing = host_with(model), True
    chat = [Message("1", "user", "We host in Dublin"), Message("2", "user", "We moved to Oslo")]
    assert host.run(capture_flows.backfill("t", chat)).degraded == 1
    is_refusing = False
    assert host.run(capture_flows.backfill("t", chat)).degraded == 0
    assert standing(host) == ["We moved to Oslo"]


def test_an_edit_neither_accepts_nor_hides_the_latest_proposal():
    host = host_with(quoting)
    say(host, 1, "sounds god")
    say(host, 2, "Shall I drop the old tables?", "agent")
    edit(host, 1, "sounds good")
    assert standing(host) == []
    say(host, 3, "go ahead")
    assert standing(host) == ["Accepted: Shall I drop the old tables?"]


def test_an_edit_does_not_revive_a_forgotten_item():
    host = host_with(quoting)
    say(host, 1, "My salary is 90k. We ship on Fridy.")
    send(host, events.Forget(first_ref(host)))
    edit(host, 1, "My salary is 90k. We ship on Friday.")
    assert standing(host) == ["We ship on Friday."]
