"""A scripted chat platform, the agent that answers on it, and the agent's tools."""

from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import conversation, flow, inbox
from instar_proto._tools.approvals import approve_call, refuse_call, waiting_calls
from instar_proto._tools.check import Action
from instar_proto._tools.events import RunApproved
from instar_proto._tools.running import Invoke, ToolCall, call_tool
from instar_proto.conversation import Config, Deliver, Inbound, Incoming, TurnContext, Write
from instar_proto.errors import AnswerPending, NotFound, StoreError, TaskFailed
from instar_proto.flow import Flow
from instar_proto.machine import Notice, Task
from instar_proto.message import Message
from instar_proto.runtime import Commit
from instar_proto.runtime._notices import NoticeFilter
from instar_proto.sim._host import Outcome
from instar_proto.sim._observers import Narrator, Observer, Sent
from instar_proto.sim._processes import Process, Processes
from instar_proto.sim.steps import Say
from instar_proto.topics import Topic

T = TypeVar("T")

_REDELIVERY_SECONDS = 30
_SLOWEST_AGENT_SECONDS = 60

MessageKey = tuple[str, str]
"""A message's topic and id."""


class Pause(Task, frozen=True):
    """A wait of the platform or the agent, as a task, so that a crash ends it."""

    seconds: float


class Post(Task, frozen=True):
    """The sending of an answer to the chat."""

    sent: Sent


class _Delivery(Struct, eq=False):
    name: MessageKey
    process: Process
    has_sent: bool = False


class Tools:
    """The agent's tools, and the staff who decide on the calls that are held."""

    def __init__(
        self, processes: Processes, narrator: Narrator, observers: Sequence[Observer]
    ) -> None:
        self.approved: set[str] = set()
        """The ids of the calls that staff have tried to approve."""
        self.overridden: set[str] = set()
        """Those among them that had a warning, which staff override."""
        self.without_topics: set[str] = set()
        """The ids of the agent's runs in a process that has topics off."""
        self._luck, self._narrator, self._observers = processes.luck, narrator, observers
        for process in processes.all:
            if process.tools:
                process.handle(Invoke, self._run)
                # This only says which tools it has: the assembly's flow does the task.
                process.handle(RunApproved, lambda _: Outcome(), process.tools)

    def call(self, process: Process, turn: TurnContext, say: Say) -> Flow[None]:
        """Make the call that comes before this draft."""
        words = say.calls[min(turn.attempt, len(say.calls)) - 1]
        name, _, argument = words.partition(" ")
        call = ToolCall(Action(name, {"what": argument}), needs_approval=say.needs_approval)
        if not process.config.topics.enabled:
            self.without_topics.add(turn.attempt_id)
        with suppress(TaskFailed):  # The agent takes a tool's error in its stride.
            result = yield from call_tool(process.assembly, process.config, turn, call)
            if result.call_id and not process.config.topics.enabled:
                self.without_topics.add(result.call_id)  # An approved call's run has its id.
            self._narrator.note("agent", f"calls {words}: {result.outcome}")

    def decide(self, config: Config, *, approve: bool) -> Flow[None]:
        waiting = yield from waiting_calls(config)
        held = next((call for call in waiting if call.state == "held"), None)
        if held is None:
            raise NotFound("no call is held")
        if not approve:
            return (yield from refuse_call(held.id))
        self.approved.add(held.id)
        if held.warning_id:
            self.overridden.add(held.id)
        yield from approve_call(held.id, override=held.warning_id)

    def _run(self, call: Invoke) -> Outcome:
        """Run a tool. It acts at once, whatever then becomes of its result."""
        self._narrator.note("tools", f"runs {call.tool} {call.arguments['what']}")
        for observer in self._observers:
            observer.ran(call)
        return self._luck.outcome("tool", "done", may_hang=False)


class Chat:
    """The platform and its agent. A message is delivered again until its turn has ended."""

    def __init__(
        self, processes: Processes, narrator: Narrator, observers: Sequence[Observer]
    ) -> None:
        self.messages: dict[MessageKey, Say] = {}
        self.unfinished: dict[MessageKey, None] = {}
        self.delivered: dict[MessageKey, None] = {}
        """The messages that a process with topics on has told its caller to deliver."""
        self.in_doubt: set[MessageKey] = set()
        """The messages of which no process can know whether they have been answered."""
        self.tools = Tools(processes, narrator, observers)
        self._processes, self._luck = processes, processes.luck
        self._narrator, self._observers = narrator, observers
        self._deliveries: list[_Delivery] = []
        self._bots = [process for process in processes.all if process.spec.hears_chat]
        processes.store.on_failure.append(self._commit_failed)
        for process in processes.all:
            process.handle(Pause, lambda pause: Outcome(after=pause.seconds))
            process.handle(Post, lambda post: self._post(post.sent, may_hang=False))
            if wanted := process.spec.notices:
                addresses = wanted.addresses if isinstance(wanted, NoticeFilter) else None
                process.handle(Notice, partial(self._announce, process), addresses)

    @property
    def under_way(self) -> set[MessageKey]:
        """The messages that a process has in hand, or is yet to be given again."""
        return {delivery.name for delivery in self._deliveries}

    def arrive(self, say: Say) -> None:
        name = (say.topic, say.id or f"m{len(self.messages) + 1}")
        self.messages.setdefault(name, say)
        self.unfinished[name] = None
        self._start(name, self._processes.all[say.process], 0)
        luck = self._luck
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

    def put_in_doubt(self, topic: str | None = None) -> None:
        """Mark the messages under way as in put_in_doubt.

        A lease on answering cannot be relied on, as the clock has jumped or a commit failed.
        """
        self.in_doubt.update(name for name in self.under_way if topic in (None, name[0]))

    def _commit_failed(self, commit: Commit) -> None:
        kind, _, name = commit.key.partition("/")
        if kind == Topic.kind:
            self.put_in_doubt(name)

    def _start(self, name: MessageKey, process: Process | None, delay: float) -> None:
        process = process or self._processes.pick(self._bots, "bot")
        self._deliveries.append(delivery := _Delivery(name, process))
        process.call(self._deliver(delivery, delay), self._narrator.failed)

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
        for observer in self._observers:
            observer.briefed(self.messages[name], inbound.briefing)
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
        say, luck = self.messages[delivery.name], self._luck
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
                            yield from self.tools.call(delivery.process, given, say)
                        if luck.strikes(luck.faults.slow, "slow agent"):
                            seconds = round(luck.roll("agent") * _SLOWEST_AGENT_SECONDS, 3)
                            yield from flow.perform(Pause(seconds))
                        result = drafts.pop(0) if len(drafts) > 1 else drafts[0]
                        self._narrator.note("agent", f"drafts for {say.topic}: {result}")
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
        if not process.spec.wants(notice):
            return Outcome(failure="declined")
        if notice.topic and (update := inbox.wake_up(notice.topic, notice)):
            # The worst of agents: it answers each wake-up by putting the promise off.
            draft = f"I'll report in 5 minutes ({update.id})"
            say = Say(update.topic, update.text, "", (draft,), update.id, update.author)
            self.arrive(replace(say, process=process.index if process.spec.hears_chat else 0))
        channel = notice.data.get("channel")
        return self._post(Sent(notice.topic, notice.text, notice.kind, channel, notice))

    def _post(self, sent: Sent, *, may_hang: bool = True) -> Outcome:
        outcome = self._luck.outcome("send", may_hang=may_hang)
        if not outcome.failure:
            reader = "the agent" if sent.kind == "promise-due" else sent.topic or "the operator"
            self._narrator.note("chat", f"to {reader}: {sent.text}")
            for observer in self._observers:
                observer.sent(sent)
        return outcome
