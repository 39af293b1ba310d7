"""A scripted chat platform and agent. The platform delivers a message until its turn has ended."""

from contextlib import closing
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import conversation, flow, inbox
from instar_proto.conversation import Deliver, Inbound, Incoming, Turn, Write
from instar_proto.errors import StoreError, TaskFailed
from instar_proto.flow import Flow
from instar_proto.machine import Notice, Task
from instar_proto.message import Message
from instar_proto.sim._host import Outcome
from instar_proto.sim.steps import Say

if TYPE_CHECKING:
    from instar_proto.sim._world import World

_REDELIVERY_SECONDS = 30


class Sent(Struct, frozen=True):
    """What reached a topic, or with None the operator. `kind` is `draft`, `line` or a notice's."""

    topic: str | None
    text: str
    kind: str
    channel: str | None = None
    notice: Notice | None = None


class Pause(Task, frozen=True):
    seconds: float


class Post(Task, frozen=True):
    sent: Sent


class Chat:
    def __init__(self, world: "World") -> None:
        self.messages: dict[tuple[str, str], Say] = {}
        """By topic and id."""
        self.unfinished: dict[tuple[str, str], None] = {}
        self.delivered: dict[tuple[str, str], None] = {}
        """Those for which a call returned that said to deliver."""
        self._world = world
        world.host.handle(Pause, lambda pause: Outcome(after=pause.seconds))
        world.host.handle(Post, lambda post: self._post(post.sent, may_hang=False))
        world.host.handle(Notice, self._announce)

    def arrive(self, say: Say) -> None:
        name = (say.topic, say.id or f"m{len(self.messages) + 1}")
        self.messages.setdefault(name, say)
        self.unfinished[name] = None
        self._world.start(self._deliver(name, 0))
        luck = self._world.luck
        if luck.strikes(luck.faults.repeated, "redelivery"):
            self._world.start(self._deliver(name, round(luck.roll("redelivery delay") * 10, 3)))

    def restarted(self) -> None:
        for name in self.unfinished:
            self._world.start(self._deliver(name, 0))

    def _deliver(self, name: tuple[str, str], delay: float) -> Flow[None]:
        while True:
            if delay:
                yield from flow.perform(Pause(delay))
            try:
                inbound = yield from self._turn(self.messages[name], name[1])
                break
            except (StoreError, TaskFailed):
                delay = _REDELIVERY_SECONDS
        self.unfinished.pop(name, None)
        for invariant in self._world.invariants:
            invariant.briefed(self.messages[name], inbound.briefing)
        if inbound.deliver:
            self.delivered[name] = None

    def _turn(self, say: Say, message_id: str) -> Flow[Inbound]:
        world = self._world
        message = Message(message_id, say.author, say.text, say.sender or None)
        incoming = Incoming(say.topic, message, say.channel, say.directed, scopes=say.scopes)
        if not say.drafts:
            return (yield from conversation.receive(world.host.assembly, world.config, incoming))
        turn = conversation.reply(world.host.assembly, world.config, incoming)
        return (yield from self._as_agent(turn, say)).inbound

    def _as_agent(self, turn: Flow[Turn], say: Say) -> Flow[Turn]:
        """Run a turn, standing in for the host's callables."""
        drafts = list(say.drafts)
        resume: Any = turn.send
        result: Any = None
        with closing(turn):
            while True:
                try:
                    step = resume(result)
                except StopIteration as stop:
                    finished: Turn = stop.value
                    return finished
                resume = turn.send
                match step:
                    case flow.InTurn() | flow.Holding():
                        step = replace(step, flow=self._as_agent(step.flow, say))
                    case flow.Perform(Write()):
                        result = drafts.pop(0) if len(drafts) > 1 else drafts[0]
                        self._world.note("agent", f"drafts for {say.topic}: {result}")
                        continue
                    case flow.Perform(Deliver(text)):
                        kind = "draft" if text in say.drafts else "line"
                        step = flow.Perform(Post(Sent(say.topic, text, kind, say.channel)))
                try:
                    result = yield step
                except Exception as error:
                    resume, result = turn.throw, error

    def _announce(self, notice: Notice) -> Outcome:
        if notice.topic and (update := inbox.wake_up(notice.topic, notice)):
            # The worst of agents: it answers each wake-up by putting the promise off.
            draft = f"I'll report in 5 minutes ({update.id})"
            self.arrive(Say(update.topic, update.text, "", (draft,), update.id, update.author))
        channel = notice.data.get("channel")
        return self._post(Sent(notice.topic, notice.text, notice.kind, channel, notice))

    def _post(self, sent: Sent, *, may_hang: bool = True) -> Outcome:
        outcome = self._world.luck.outcome("send", may_hang=may_hang)
        if not outcome.failure:
            self._world.sent(sent)
        return outcome
