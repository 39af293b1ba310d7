"""A scripted chat platform and agent. The platform delivers a message until its turn has ended."""

from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import conversation, flow, inbox
from instar_proto.conversation import Deliver, Inbound, Incoming, Write
from instar_proto.errors import AnswerPending, StoreError, TaskFailed
from instar_proto.flow import Flow
from instar_proto.machine import Notice, Task
from instar_proto.message import Message
from instar_proto.runtime import Commit
from instar_proto.runtime._notices import NoticeFilter
from instar_proto.sim._host import Outcome
from instar_proto.sim._processes import Process
from instar_proto.sim.steps import Say
from instar_proto.topics import Topic

if TYPE_CHECKING:
    from instar_proto.sim._world import World


T = TypeVar("T")

_REDELIVERY_SECONDS = 30
_SLOWEST_AGENT_SECONDS = 60

Name = tuple[str, str]
"""A message's topic and id."""


class Sent(Struct, frozen=True):
    """What reached a topic, or with None the operator. `kind` is `draft`, `line` or a notice's."""

    topic: str | None
    text: str
    kind: str
    channel: str | None = None
    notice: Notice | None = None
    answers: str | None = None
    """The id of the message that a draft or a line answers."""


class Pause(Task, frozen=True):
    seconds: float


class Post(Task, frozen=True):
    sent: Sent


class _Delivery(Struct, eq=False):
    name: Name
    process: Process
    has_sent: bool = False


class Chat:
    def __init__(self, world: "World") -> None:
        self.messages: dict[Name, Say] = {}
        self.unfinished: dict[Name, None] = {}
        self.delivered: dict[Name, None] = {}
        """Those for which a call returned that said to deliver, in a process with topics on."""
        self.in_doubt: set[Name] = set()
        """Those of which no process can know whether they have been answered."""
        self._world = world
        self._deliveries: list[_Delivery] = []
        self._bots = [process for process in world.processes.all if process.role.hears_chat]
        world.processes.store.on_failure.append(self._commit_failed)
        for process in world.processes.all:
            process.handle(Pause, lambda pause: Outcome(after=pause.seconds))
            process.handle(Post, lambda post: self._post(post.sent, may_hang=False))
            if wanted := process.role.notices:
                addresses = wanted.addresses if isinstance(wanted, NoticeFilter) else None
                process.handle(Notice, partial(self._announce, process), addresses)

    @property
    def under_way(self) -> set[Name]:
        """The messages that a process has in hand, or is yet to be given again."""
        return {delivery.name for delivery in self._deliveries}

    def arrive(self, say: Say) -> None:
        name = (say.topic, say.id or f"m{len(self.messages) + 1}")
        self.messages.setdefault(name, say)
        self.unfinished[name] = None
        self._start(name, self._world.processes.all[say.process], 0)
        luck = self._world.luck
        if luck.strikes(luck.faults.repeated, "redelivery"):
            self._start(name, None, round(luck.roll("redelivery delay") * 10, 3))

    def stopped(self, process: Process) -> None:
        cut_off = (each for each in self._deliveries if each.process is process)
        self.in_doubt.update(each.name for each in cut_off if each.has_sent)

    def restarted(self, process: Process) -> None:
        """The platform tries again, perhaps with another process."""
        lost = [each.name for each in self._deliveries if each.process is process]
        self._deliveries = [each for each in self._deliveries if each.process is not process]
        for name in dict.fromkeys(lost):
            self._start(name, None, 0)

    def doubt(self, topic: str | None = None) -> None:
        """Mark the messages under way as in doubt.

        A lease on answering cannot be relied on, as the clock has jumped or a commit failed.
        """
        self.in_doubt.update(name for name in self.under_way if topic in (None, name[0]))

    def _commit_failed(self, commit: Commit) -> None:
        kind, _, name = commit.key.partition("/")
        if kind == Topic.kind:
            self.doubt(name)

    def _start(self, name: Name, process: Process | None, delay: float) -> None:
        process = process or self._world.processes.pick(self._bots, "bot")
        self._deliveries.append(delivery := _Delivery(name, process))
        self._world.start(self._deliver(delivery, delay), process.index)

    def _deliver(self, delivery: _Delivery, delay: float) -> Flow[None]:
        name = delivery.name
        while True:
            if delay:
                yield from flow.perform(Pause(delay))
            try:
                inbound = yield from self._turn(delivery)
                break
            except (AnswerPending, StoreError, TaskFailed):
                delay = _REDELIVERY_SECONDS
                if delivery.has_sent:
                    self.in_doubt.add(name)
        self._deliveries.remove(delivery)
        self.unfinished.pop(name, None)
        for invariant in self._world.invariants:
            invariant.briefed(self.messages[name], inbound.briefing)
        # A duplicate may first have come to a process that had topics off.
        is_first = not inbound.duplicate or all(bot.config.topics.enabled for bot in self._bots)
        if inbound.deliver and is_first and delivery.process.config.topics.enabled:
            self.delivered[name] = None

    def _turn(self, delivery: _Delivery) -> Flow[Inbound]:
        say, process = self.messages[delivery.name], delivery.process
        message = Message(delivery.name[1], say.author, say.text, say.sender or None)
        incoming = Incoming(say.topic, message, say.channel, say.directed, scopes=say.scopes)
        if not say.drafts:
            return (yield from conversation.receive(process.assembly, process.config, incoming))
        turn = conversation.reply(process.assembly, process.config, incoming)
        return (yield from self._as_agent(turn, delivery, list(say.drafts))).inbound

    def _as_agent(self, turn: Flow[T], delivery: _Delivery, drafts: list[str]) -> Flow[T]:
        """Run a turn, standing in for the host's callables."""
        say, luck = self.messages[delivery.name], self._world.luck
        resume: Any = turn.send
        result: Any = None
        with closing(turn):
            while True:
                try:
                    step = resume(result)
                except StopIteration as stop:
                    finished: T = stop.value
                    return finished
                resume = turn.send
                match step:
                    case flow.Perform(Write(_, given)):
                        if say.calls and given:
                            yield from self._world.tools.call(delivery.process, given, say)
                        if luck.strikes(luck.faults.slow, "slow agent"):
                            seconds = round(luck.roll("agent") * _SLOWEST_AGENT_SECONDS, 3)
                            yield from flow.perform(Pause(seconds))
                        result = drafts.pop(0) if len(drafts) > 1 else drafts[0]
                        self._world.note("agent", f"drafts for {say.topic}: {result}")
                        continue
                    case flow.Perform(Deliver(text)):
                        kind = "draft" if text in say.drafts else "line"
                        sent = Sent(say.topic, text, kind, say.channel, answers=delivery.name[1])
                        step, delivery.has_sent = flow.Perform(Post(sent)), True
                    case flow.InTurn() | flow.Holding():
                        step = replace(step, flow=self._as_agent(step.flow, delivery, drafts))
                try:
                    result = yield step
                except Exception as error:
                    resume, result = turn.throw, error

    def _announce(self, process: Process, notice: Notice) -> Outcome:
        if not process.role.wants(notice):
            return Outcome(failure="declined")
        if notice.topic and (update := inbox.wake_up(notice.topic, notice)):
            # The worst of agents: it answers each wake-up by putting the promise off.
            draft = f"I'll report in 5 minutes ({update.id})"
            say = Say(update.topic, update.text, "", (draft,), update.id, update.author)
            self.arrive(replace(say, process=process.index if process.role.hears_chat else 0))
        channel = notice.data.get("channel")
        return self._post(Sent(notice.topic, notice.text, notice.kind, channel, notice))

    def _post(self, sent: Sent, *, may_hang: bool = True) -> Outcome:
        outcome = self._world.luck.outcome("send", may_hang=may_hang)
        if not outcome.failure:
            self._world.sent(sent)
        return outcome
