"""A topic as a scope: how it takes what its conversations send."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.machine import Effect, Purge
from instar_proto.records import Records
from instar_proto.text import digest
from instar_proto.topics._capture.backlog import Reread, Waiting
from instar_proto.topics._capture.signals import receive
from instar_proto.topics._items.evidence import STATES, Ref
from instar_proto.topics._scopes.outbox import Delivered, Parcel
from instar_proto.topics._state import TopicState

_NEVER_FORGOTTEN = 2**62


def qualified(topic: str, message_id: str) -> str:
    """A message's name in a scope, where the ids of two conversations may be the same."""
    return f"{topic}\t{message_id}"


def origin(name: str) -> tuple[str | None, str]:
    """The conversation, if it is another topic, and the message's id there."""
    topic, _, message_id = name.rpartition("\t")
    return topic or None, message_id


class _Forgetting(Struct, frozen=True):
    """The scope's latest forgetting of one kind: its serial number and its time."""

    count: int
    at: float


class ScopeWrites:
    """The part of a topic that, as a scope, applies its conversations' changes once each."""

    def __init__(self, state: TopicState, records: Records) -> None:
        self._state = state
        self._had = records.table("source", int)
        """By a conversation's digest, the number of the last change taken from it."""
        self._forgettings = records.table("forgetting", _Forgetting)
        self._edits = records.table("edit", Reread)
        """By a withdrawn message's digest, the surviving items that it had stated."""

    @property
    def forgets(self) -> int:
        return max((row.count for row in self._forgettings.rows.values()), default=0)

    def forgot(self, what: Literal["item", "all"], now: float) -> None:
        """Note a forgetting, so that earlier words that are still on their way revive nothing."""
        self._forgettings[what] = _Forgetting(self.forgets + 1, now)
        if what == "all":
            self._edits.clear()

    def take(self, event: Delivered, now: float) -> list[Effect]:
        source, topic = digest(event.topic), event.topic
        effects: list[Effect] = []
        for number, parcel in event.parcels:
            is_idle = parcel.is_withdrawal and not (parcel.overtakes or source in self._had)
            if is_idle or number <= self._had.get(source, -1):
                continue
            self._had[source] = number
            name = qualified(topic, parcel.message_id or "")
            if parcel.said:
                self._hear(name, parcel, parcel.said, now)
            elif evidence := parcel.evidence:
                if evidence.ref_id in self._state.beliefs.refs:
                    self._state.beliefs.fold(replace(evidence, message_id=name))
            else:
                (self._withdraw if parcel.message_id else self._withdraw_all)(name, now)
                effects = [Purge()]
        return effects

    def _hear(self, name: str, parcel: Parcel, said: Waiting, now: float) -> None:
        def predates(what: str) -> bool:
            last, had_seen = self._forgettings.get(what), said.scope_forgets
            if last is None:
                return False
            return parcel.since < last.at <= now or (had_seen is not None and had_seen < last.count)

        if predates("all") or said.signals is None:
            return
        # Conversations are read at their own pace, so any message may be older than an item.
        arrival = 0 if predates("item") else _NEVER_FORGOTTEN
        reread = replace(self._edits.pop(digest(name), Reread(0)), arrival=arrival)
        here = replace(said, message=replace(said.message, id=name), reread=reread)
        here.turn = self._state.head.turn
        receive(self._state, here, said.signals.valid, said.verbatim, parcel.agent_said, {}, now)

    def _withdraw(self, name: str, now: float) -> None:
        refs = self._state.beliefs.refs
        events = [kept.evidence for kept in self._state.withdraw(name, now)]
        if stated := [e for e in events if e.kind in STATES and e.ref_id in refs]:
            firm = tuple(e.ref_id for e in stated if e.kind == "extract-user-firm")
            self._edits[digest(name)] = Reread(0, tuple(e.ref_id for e in stated), firm=firm)

    def _withdraw_all(self, prefix: str, now: float) -> None:
        """Remove a forgotten conversation's evidence. What it took back stays taken back."""
        beliefs = self._state.beliefs

        def has_ended(ref: Ref) -> bool:
            return ref.retired or ref.is_overridden

        its_own = [
            kept
            for ref_id in beliefs.refs
            for kept in beliefs.evidence(ref_id)
            if kept.evidence.message_id.startswith(prefix)
        ]
        ends = [
            kept.evidence
            for kept in its_own
            if (kept.evidence.retires or kept.marks_done or kept.evidence.kind == "override")
            and has_ended(beliefs.refs[kept.evidence.ref_id])
        ]
        for name in dict.fromkeys(kept.evidence.message_id for kept in its_own):
            self._state.withdraw(name, now)
        for end in ends:
            if (ref := beliefs.refs.get(end.ref_id)) and not has_ended(ref):
                name = f"forgotten-{self._state.new_id()[-12:]}"
                blank = replace(end, message_id=name, sender=None, quote=None, replaced_by=None)
                beliefs.fold(replace(blank, sender_name=None, rank=None))
