"""Which of a message's signals belong to its conversation, and which to its scope."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from instar_proto.questions import Answer
from instar_proto.questions.extraction import KnownRef, Signal
from instar_proto.text import comparable
from instar_proto.topics._capture.signals import ref_text
from instar_proto.topics._items.beliefs import Beliefs


class ScopedAnswer(Answer, frozen=True):
    """A model's reply, with what it was shown of the message's scopes."""

    lent: tuple[KnownRef, ...] = ()
    forgets: int | None = None


def addressed(
    signals: Sequence[Signal],
    lent: Sequence[KnownRef],
    own: Beliefs,
    kinds: frozenset[str],
    has_ranks: bool,
) -> Iterator[Signal]:
    """The signals with `lasting` decided, and with the scope's items under names that it knows.

    Whatever touches a read-only item is left out, and so is a statement that would replace one:
    kept beside it, that would undo it in all but name.
    """
    names: dict[str, KnownRef] = {}
    for ref in lent:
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
        lent_ids = {"replaces": old and old.id, "revises": refined and refined.id}
        yield replace(signal, **lent_ids, lasting=True)
        # A later message of a batch may name it, and the scope will know it by its text.
        labels = (signal.ref_id, str(signal.message)) if signal.message is not None else ()
        for name in (comparable(text), *filter(None, labels)):
            names.setdefault(name, KnownRef(text))


def _rejection(signal: Signal, name: str, *, lasting: bool) -> Signal:
    rejection = Signal("contradict", signal.quote, ref_id=name, stance=signal.stance)
    return replace(rejection, message=signal.message, lasting=lasting)
