"""The synchronous `Host`, and what an assembly refuses."""

from itertools import count
from secrets import token_hex

import pytest

from instar_proto import StateError, UsageError, conversation, flow
from instar_proto.errors import TaskFailed
from instar_proto.machine import Event, Machine, Notice, Reply, Task
from instar_proto.message import Message
from instar_proto.questions.confirmation import Confirmation
from instar_proto.routing import RoutingSettings
from instar_proto.runtime import AreaSpec, Host, MemoryStore
from instar_proto.runtime._notices import NoticeFilter


class Add(Event[int], frozen=True):
    name: str


class Names(Machine):
    kind = "names"
    looked_up = ("name", "tag")

    def __init__(self, name, records=None):
        super().__init__(name, records)
        self.names = self.records.lookup("name", int)
        self.tags = self.records.tags

    def handle(self, event, now):
        if not isinstance(event, Add):
            return self.other(event)
        self.names[event.name] = self.names.get(event.name, 0) + 1
        self.tags["last"] = event.name
        return [Reply(self.names[event.name])]


class Fetch(Task[str], frozen=True):
    def time_limit(self):
        return 5


class Shared(MemoryStore):
    commits = 0

    def commit(self, commits):
        self.commits += len(commits)
        return super().commit(commits)


class Rig:
    def __init__(self):
        self.now, self.store, self._ids = 1000.0, Shared(), count()

    def host(self):
        assembly = conversation.assemble(conversation.Config(), lambda: f"{next(self._ids):032x}")
        assembly.add(AreaSpec(name="names", machines=(Names,)), None)
        return Host(assembly, self.store, lambda: self.now)


def run(host, work):
    started = host.start(work)
    assert host.poll() == []
    return started.result()


@pytest.fixture
def rig():
    return Rig()


def test_it_hands_out_io_and_takes_the_result_back_later(rig):
    host = rig.host()
    started = host.start(flow.perform(Fetch()))
    [request] = host.poll()
    assert (request.task, started.done, host.deadline) == (Fetch(), False, 1005)
    with pytest.raises(StateError):
        started.result()
    request.finish("here")
    assert host.poll() == [] and started.result() == "here"


def test_a_draft_that_is_not_text_is_named_as_the_mistake(rig):
    config = conversation.Config()
    assembly = conversation.assemble(config, lambda: token_hex(16))
    host = Host(assembly, rig.store, lambda: rig.now)
    incoming = conversation.Incoming("t", Message("1", "user", "Hello"))
    started = host.start(conversation.reply(assembly, config, incoming))
    [request] = host.poll()
    request.finish()
    host.poll()
    with pytest.raises(UsageError, match="draft must be a string, not NoneType"):
        started.result()


def test_io_that_outlasts_its_limit_is_cancelled_and_its_answer_ignored(rig):
    host = rig.host()
    started = host.start(flow.perform(Fetch()))
    [request] = host.poll()
    rig.now = host.deadline
    host.poll()
    request.finish("late")
    host.poll()
    assert request.is_cancelled
    with pytest.raises(TaskFailed, match="timeout"):
        started.result()


def test_a_posted_event_goes_with_the_next_commit_or_at_the_deadline(rig):
    host = rig.host()
    assert run(host, flow.post(Names, "n", Add("a"))) == 1
    assert run(host, flow.send(Names, "n", Add("a"))) == 2
    assert rig.store.commits == 1
    run(host, flow.post(Names, "n", Add("a")))
    rig.now = host.deadline
    host.poll()
    assert rig.now <= 1000.5 and rig.host().machine(Names, "n").names["a"] == 3


def test_a_posted_event_is_handled_again_after_another_process_commits(rig):
    one, other = rig.host(), rig.host()
    run(one, flow.post(Names, "n", Add("a")))
    assert run(other, flow.send(Names, "n", Add("a"))) == 1
    one.close()
    assert run(other, flow.send(Names, "n", Add("a"))) == 3
    with pytest.raises(StateError, match="closed"):
        one.start(flow.now())


def test_rows_that_are_looked_up_are_not_loaded_with_their_machine(rig):
    host = rig.host()
    for number in range(200):
        run(host, flow.send(Names, "n", Add(str(number))))
    cold = rig.host()
    assert run(cold, flow.send(Names, "n", Add("7"))) == 2
    assert list(cold.machine(Names, "n").names.rows) == ["7"]
    assert run(cold, flow.read(Names, "n", lambda machine, _: len(machine.names))) == 200


def test_tags_list_machines_in_pages_until_one_is_erased(rig):
    host = rig.host()
    for name, last in [("x", "2"), ("y", "3"), ("z", "1")]:
        run(host, flow.post(Names, name, Add(last)))
    first = run(host, flow.tagged(Names, "last", 2))
    assert first == [("3", "y"), ("2", "x")]
    assert run(host, flow.tagged(Names, "last", 2, before=first[-1])) == [("1", "z")]
    run(host, flow.erase(Names, "y"))
    assert run(host, flow.tagged(Names, "last", 1)) == [("2", "x")]
    assert run(host, flow.names(Names)) == ["x", "z"]


def test_a_notice_waits_for_the_process_that_wants_it(rig):
    bystander, bot = rig.host(), rig.host()
    bystander.accept(Notice, NoticeFilter(platform="telegram").addresses)
    run(bystander, flow.publish(Notice("draft-released", "Hello", "t", {"channel": "email"})))
    bot.accept(Notice)
    assert [request.task.text for request in bot.poll()] == ["Hello"]


def test_a_task_or_machine_with_one_of_our_names_is_refused(rig):
    class Capture(Task, frozen=True):
        durable = True

    class Impostor(Names):
        kind = "topic"

    host = rig.host()
    with pytest.raises(UsageError, match="task name 'Capture'"):
        host.accept(Capture)
    with pytest.raises(UsageError, match="kind 'topic'"):
        host.assembly.add(AreaSpec(name="mine", machines=(Impostor,)), None)


def test_a_mistake_in_the_background_is_a_warning_by_default(rig):
    config = conversation.Config(models=RoutingSettings(order=("callable",)))
    host = Host(conversation.assemble(config, token_hex), rig.store, lambda: rig.now)
    host.start(flow.ask(Confirmation("We host in Oslo", "yes")))
    [request] = host.poll()
    request.finish("a bare string")
    with pytest.warns(RuntimeWarning, match="must be a DoorResult"):
        host.poll()
