"""The lease by which a message is answered once, even if it comes again or to two processes."""

from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from instar_proto import flow
from instar_proto._tombstones import is_forgotten
from instar_proto.errors import AnswerPending, StoreError
from instar_proto.flow import Flow
from instar_proto.history import Verdict
from instar_proto.message import REPLY_TO, Message
from instar_proto.runtime._stepper import LEASE_SECONDS
from instar_proto.topics import Topic, events
from instar_proto.topics._leases import ClaimAnswer, ReleaseAnswer, Standing

T = TypeVar("T")


class Answering:
    """This process's lease on answering one message. A store that is down stops no answer."""

    def __init__(self, owner: str, topic: str, message: Message) -> None:
        self.reply_id = REPLY_TO + message.id
        self.is_acquired = False
        self._message = message
        self._topic = topic
        self._claim = ClaimAnswer(self.reply_id, owner)
        self._release = ReleaseAnswer(self.reply_id, owner)

    def reserve(self) -> Flow[None]:
        """Ask for the lease, to be committed with the message."""
        with suppress(StoreError):
            yield from flow.post(Topic, self._topic, self._claim)

    def acquire(self) -> Flow[None]:
        """Take the lease if it is free, giving another holder time to finish or prove dead."""

        def is_free(topic: Topic, now: float) -> bool:
            return self._standing(topic, now) != "taken"

        try:
            standing = yield from flow.send(Topic, self._topic, self._claim)
            if standing == "taken":
                yield from flow.wait_until(Topic, self._topic, is_free, LEASE_SECONDS)
                standing = yield from flow.send(Topic, self._topic, self._claim)
        except StoreError:
            standing = "yours"
        self.is_acquired = _is_ours(standing)

    def hold(self, work: Flow[T]) -> Flow[T]:
        """Keep the lease for as long as `work` runs, and give it up if that fails."""
        renewal = replace(self._claim, is_renewal=True)
        return flow.holding(Topic, self._topic, renewal, self._release, work)

    def is_ours(self) -> Flow[bool]:
        """Whether to go on answering: not if another process has answered meanwhile."""
        with suppress(StoreError):
            return _is_ours((yield from flow.read(Topic, self._topic, self._standing, queued=True)))
        return True

    def close(self, generation: int | None = None, told: str | None = None) -> Flow[None]:
        """Mark the message as done with, though no draft went out. `told` is what Instar said."""
        if not (yield from is_forgotten(self._topic, self._message.id)):
            stand_in = Message(self.reply_id, "system", "")
            heard = events.Heard(stand_in, None, generation, to=self._message.sender)
            heard = replace(heard, verdict=Verdict(reply=told))
            yield from flow.send(Topic, self._topic, heard)

    def first_answer(self) -> Flow[str | None]:
        """What the sender was told when the message first came, if the record still has it."""

        def view(topic: Topic, _: float) -> str | None:
            asked, entry = map(topic.history.find, (self._message.id, self.reply_id))
            is_theirs = asked is None or asked.sender == self._message.sender
            return (entry.text or entry.verdict.reply) if entry and is_theirs else None

        with suppress(StoreError):
            return (yield from flow.read(Topic, self._topic, view, queued=True))
        return None

    def release(self) -> Flow[None]:
        """Leave the message unanswered, for its next delivery."""
        with suppress(StoreError):
            yield from flow.send(Topic, self._topic, self._release)

    def _standing(self, topic: Topic, now: float) -> Standing:
        return topic.state.leases.standing(self._claim, now)


def _is_ours(standing: Standing) -> bool:
    """Whether the lease is ours. Raises `AnswerPending` if another process holds it.

    To return from the turn would tell a queue that the message is done with.
    """
    if standing == "taken":
        raise AnswerPending("another process is still answering this message; deliver it later")
    return standing == "yours"
