"""Which of a message's signals are for its scope, and how a topic as a scope takes them."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.machine import Effect, Purge
from instar_proto.questions import Answer
from instar_proto.questions.extraction import KnownRef, Signal
from instar_proto.records import Records
from instar_proto.text import comparable, digest
from instar_proto.topics._capture.backlog import Reread, Waiting
from instar_proto.topics._capture.signals import apply_signals, ref_text
from instar_proto.topics._items.beliefs import Beliefs
from instar_proto.topics._items.evidence import STATES, Ref
from instar_proto.topics._scopes.outbox import Delivered, ScopeChange
from instar_proto.topics._state import TopicState

_NEVER_FORGOTTEN = 2**62


class ScopedAnswer(Answer, frozen=True):
    """A model's reply, with what it was shown of the message's scopes."""

    from_scopes: tuple[KnownRef, ...] = ()
    forgets: int | None = None


def addressed(
    signals: Sequence[Signal],
    from_scopes: Sequence[KnownRef],
    own: Beliefs,
    kinds: frozenset[str],
    has_ranks: bool,
) -> Iterator[Signal]:
    """The signals with `lasting` decided, and with the scope's items under names that it knows.

    Whatever touches a read-only item is left out, and so is a statement that would replace one:
    kept beside it, that would undo it in all but name.
    """
    names: dict[str, KnownRef] = {}
    for ref in from_scopes:
        names |= dict.fromkeys((ref.id, ref.short_id or ref.id, comparable(ref.text)), ref)

    def find(name: str | None) -> KnownRef | None:
        if not name or own.named(name):
            return None
        return names.get(name) or names.get(comparable(name))

    for signal in sorted(signals, key=lambda signal: signal.message or 0):
        if signal.signal != "new-ref":
            about, second = find(signal.ref_id), find(signal.conflicts_with)
            if about is None:
                yield replace(signal, lasting=False)
            elif not about.fixed:
                rival = second.id if second else None
                yield replace(signal, ref_id=about.id, conflicts_with=rival, lasting=True)
            continue
        text = ref_text(signal.text or "")
        old, same, here = find(signal.replaces), find(text), own.with_text(text)
        refined = find(signal.revises)
        if any(ref and ref.fixed for ref in (old, same, refined)):
            continue
        other = old or refined or own.named(signal.replaces or signal.revises or "")
        is_lasting = signal.lasting
        if here and not here.retired:
            is_lasting = False
        elif other and (has_ranks or signal.first or signal.until or signal.revises):
            is_lasting = bool(old or refined)  # Rank and dates are weighed where both sides are.
        elif same or is_lasting is None:
            is_lasting = bool(same or old) or signal.ref_kind in kinds
        if not is_lasting:
            yield replace(signal, lasting=False)
            if old and signal.lasting is not False:
                yield _rejection(signal, old.id, lasting=True)
            continue
        if signal.replaces and not old:
            yield _rejection(signal, signal.replaces, lasting=False)
        scope_ids = {"replaces": old and old.id, "revises": refined and refined.id}
        yield replace(signal, **scope_ids, lasting=True)
        # A later message of a batch may name it, and the scope will know it by its text.
        labels = (signal.ref_id, str(signal.message)) if signal.message is not None else ()
        for name in (comparable(text), *filter(None, labels)):
            names.setdefault(name, KnownRef(text))


def _rejection(signal: Signal, name: str, *, lasting: bool) -> Signal:
    rejection = Signal("contradict", signal.quote, ref_id=name, stance=signal.stance)
    return replace(rejection, message=signal.message, lasting=lasting)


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
        for number, change in event.changes:
            is_idle = change.is_withdrawal and not (change.overtakes or source in self._had)
            if is_idle or number <= self._had.get(source, -1):
                continue
            self._had[source] = number
            name = qualified(topic, change.message_id or "")
            if change.said:
                self._hear(name, change, change.said, now)
            elif evidence := change.evidence:
                if evidence.ref_id in self._state.beliefs.refs:
                    self._state.beliefs.fold(replace(evidence, message_id=name))
            else:
                (self._withdraw if change.message_id else self._withdraw_all)(name, now)
                effects = [Purge()]
        return effects

    def _hear(self, name: str, change: ScopeChange, said: Waiting, now: float) -> None:
        def predates(what: str) -> bool:
            last, had_seen = self._forgettings.get(what), said.scope_forgets
            if last is None:
                return False
            return change.since < last.at <= now or (had_seen is not None and had_seen < last.count)

        if predates("all") or said.signals is None:
            return
        # Conversations are read at their own pace, so any message may be older than an item.
        arrival = 0 if predates("item") else _NEVER_FORGOTTEN
        reread = replace(self._edits.pop(digest(name), Reread(0)), arrival=arrival)
        here = replace(said, message=replace(said.message, id=name), reread=reread)
        here.turn = self._state.head.turn
        apply_signals(
            self._state, here, said.signals.valid, said.verbatim, change.agent_said, {}, now
        )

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
