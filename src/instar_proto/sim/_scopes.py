"""What must hold between conversations and their scopes."""

import re
from typing import Any

from instar_proto.machine import Event
from instar_proto.message import REPLY_TO
from instar_proto.runtime import Plan
from instar_proto.sim import steps
from instar_proto.sim._invariant import Invariant
from instar_proto.sim._model import mentions
from instar_proto.sim._world import World
from instar_proto.topics import Topic
from instar_proto.topics._evidence import STATES
from instar_proto.topics._scope_writes import origin, qualified

_ITEM = re.compile(r"^  - \[\w+\] (.+?) \(\d{4}-\d\d-\d\d", re.MULTILINE)


class NoScopeLeaks(Invariant):
    """A message changes only its topic and its first scope, and is briefed only on its own."""

    kinds = (Topic.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._homes: dict[str, set[str]] = {}
        """For each item's text, the topics that have ever held it."""

    def stepped(self, machine: Topic, event: Event[Any], plan: Plan) -> None:
        for name, body in plan.commit.records.items() if plan.commit else ():
            table, _, row = name.partition("/")
            if body and table == "ref":
                self._homes.setdefault(machine.beliefs.refs[row].text, set()).add(machine.name)
            elif body and table == "evidence":
                topic, message_id = origin(row.partition("\t")[2])
                say = self.world.chat.messages.get((topic or "", message_id.removeprefix(REPLY_TO)))
                is_named = topic is None or (say is not None and say.scopes[:1] == (machine.name,))
                self.require(is_named, f"{message_id} of {topic} wrote to {machine.name}")

    def briefed(self, say: steps.Say, briefing: str) -> None:
        for text in _ITEM.findall(briefing):
            homes = self._homes.get(text)
            is_its_own = homes is None or not homes.isdisjoint((say.topic, *say.scopes))
            self.require(is_its_own, f'{say.topic} was briefed "{text}" from {sorted(homes or ())}')


class ScopesMissNothing(Invariant):
    """What a conversation has read for its scope gets there, once, and goes when it is deleted."""

    kinds = (Topic.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._owed: dict[tuple[str, str, str], list[str]] = {}
        """By scope, topic and message, the texts that were sent to be kept."""
        self._ranks: dict[tuple[str, str], int | None] = {}
        changes = (s for s in world.scenario.steps if isinstance(s, steps.Edit | steps.Forget))
        self._changed = {(step.topic, getattr(step, "id", None)) for step in changes}

    def stepped(self, machine: Topic, event: Event[Any], plan: Plan) -> None:
        for _, parcel in machine.state.outbox.parcels():
            if (said := parcel.said) and said.signals:
                self._ranks[machine.name, said.message.id] = said.message.rank
                self._owed[parcel.scope, machine.name, said.message.id] = [
                    signal.text
                    for signal in said.signals.valid
                    if signal.signal == "new-ref" and signal.text
                    if signal.quote and signal.quote in said.message.text
                ]

    def _is_untouched(self, scope: str, topic: str, message_id: str) -> bool:
        return self._changed.isdisjoint([(scope, None), (topic, None), (topic, message_id)])

    def _is_unwanted(self, text: str) -> bool:
        """Whether someone has asked, in words, to have this forgotten."""
        said = (s.text or "" for s in self.world.acted if isinstance(s, steps.Say | steps.Edit))
        return any(each.startswith("Forget:") and mentions(each, text) for each in said)

    def ended(self) -> None:
        host = self.world.host
        for topic in dict.fromkeys(topic for topic, _ in self.world.chat.messages):
            self.require(
                not host.machine(Topic, topic).state.outbox, f"{topic} is stuck on a scope"
            )
        for (scope, topic, message_id), texts in self._owed.items():
            beliefs, name = host.machine(Topic, scope).beliefs, qualified(topic, message_id)
            its_own = {
                ref.id: kept.evidence.kind
                for ref in beliefs.refs.values()
                for kept in beliefs.evidence(ref.id)
                if kept.evidence.message_id == name
            }
            if host.machine(Topic, topic).has_dropped(message_id):
                self.require(not its_own, f"{scope} still has the deleted message {message_id}")
            elif self._is_untouched(scope, topic, message_id):
                for text in texts:
                    ref, rank = beliefs.with_text(text), self._ranks[topic, message_id]
                    # To repeat what a higher role has left open adds nothing to it.
                    is_outranked = ref and rank is not None and (ref.rank or 0) > rank
                    is_kept = ref and (ref.id in its_own or is_outranked)
                    self.require(is_kept or self._is_unwanted(text), f'{scope} lost "{text}"')
                stated = sum(kind in STATES for kind in its_own.values())
                self.require(stated <= len(texts), f"{scope} took {message_id} of {topic} twice")
