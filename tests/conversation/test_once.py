"""A message is answered once: with topics off, and in two processes."""

from itertools import count

import pytest

from instar_proto import conversation
from instar_proto.conversation import Config, Deliver, Incoming, Write
from instar_proto.errors import AnswerPending, TaskFailed
from instar_proto.message import Message
from instar_proto.permissions import PermissionSettings
from instar_proto.routing import RoutingSettings
from instar_proto.runtime import Host, MemoryStore
from instar_proto.runtime._stepper import LEASE_SECONDS
from instar_proto.topics.settings import TopicSettings

OFFLINE = RoutingSettings(order=("offline",))
CONFIGS = {
    "topics": Config(models=OFFLINE),
    "topics off": Config(TopicSettings(enabled=False), OFFLINE),
    "gated": Config(models=OFFLINE, permissions=PermissionSettings("enforce", {"ana": "owner"})),
}


class Pair:
    """Two processes on one store. Their agents answer when the test says so."""

    def __init__(self, config):
        self.config, self.now, self.sent, self.asked = config, 1000.0, [], []
        store, ids = MemoryStore(), (f"{number:032x}" for number in count())
        store.poll_seconds = 1
        self.hosts = [
            Host(conversation.assemble(config, ids.__next__), store, lambda: self.now)
            for _ in range(2)
        ]
        self.alive = list(self.hosts)

    def deliver_to(self, index):
        host, incoming = self.hosts[index], Incoming("t", Message("m1", "user", "Hello", "ana"))
        run = host.start(conversation.reply(host.assembly, self.config, incoming))
        self.wait(0)
        return run

    def wait(self, seconds):
        for tenth in range(int(seconds * 10) + 1):
            self.now += 0.1 * bool(tenth)
            while requests := [request for host in self.alive for request in host.poll()]:
                for request in requests:
                    if isinstance(request.task, Write):
                        self.asked.append(request)
                    elif isinstance(request.task, Deliver):
                        self.sent.append(request.task.text)
                        request.finish()
                    else:
                        request.fail()

    def answer(self, index, text):
        self.asked[index].finish(text)
        self.wait(1)


@pytest.fixture(params=CONFIGS)
def pair(request):
    return Pair(CONFIGS[request.param])


@pytest.mark.parametrize("process", [0, 1])
def test_a_message_that_comes_again_is_not_answered_again(pair, process):
    pair.deliver_to(0)
    pair.answer(0, "Hi.")
    again = pair.deliver_to(process).result()
    assert (again.text, again.inbound.duplicate, pair.sent) == (None, True, ["Hi."])
    assert len(pair.asked) == 1


def test_a_second_process_stays_out_however_long_the_agent_takes(pair):
    first = pair.deliver_to(0)
    for _ in range(3):
        second = pair.deliver_to(1)
        pair.wait(LEASE_SECONDS + 1)
        with pytest.raises(AnswerPending):
            second.result()
    pair.answer(0, "Hi.")
    assert (first.result().text, pair.sent, len(pair.asked)) == ("Hi.", ["Hi."], 1)


def test_it_takes_over_from_one_that_died_and_that_one_stays_silent_if_it_wakes(pair):
    first = pair.deliver_to(0)
    pair.alive.pop(0)
    pair.deliver_to(1)
    pair.wait(LEASE_SECONDS + 1)
    pair.alive.append(pair.hosts[0])
    pair.answer(0, "Late.")
    pair.answer(1, "Hi.")
    with pytest.raises(AnswerPending):  # When it woke, the other had yet to answer.
        first.result()
    assert pair.sent == ["Hi."]


def test_a_redelivery_does_not_return_before_someone_has_answered(pair):
    pair.deliver_to(0)
    second = pair.deliver_to(1)
    pair.wait(LEASE_SECONDS / 2)
    assert not second.done
    pair.answer(0, "Hi.")
    assert (second.result().text, second.result().inbound.duplicate) == (None, True)


def test_a_message_whose_holder_dies_late_is_left_for_the_next_delivery(pair):
    pair.deliver_to(0)
    second = pair.deliver_to(1)
    pair.wait(LEASE_SECONDS / 2)
    pair.alive.pop(0)
    pair.wait(LEASE_SECONDS)
    with pytest.raises(AnswerPending):
        second.result()
    pair.deliver_to(1)
    pair.wait(LEASE_SECONDS)
    pair.answer(1, "Hi.")
    assert pair.sent == ["Hi."]


def test_an_agent_that_fails_leaves_the_message_to_the_next_delivery_at_once(pair):
    first = pair.deliver_to(0)
    pair.asked[0].fail()
    pair.wait(0)
    with pytest.raises(TaskFailed):
        first.result()
    pair.deliver_to(1)
    pair.answer(1, "Hi.")
    assert pair.sent == ["Hi."]
