"""Which sentences of the record say what no longer holds, by the items that rest on them."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from heapq import nlargest
from itertools import islice

from msgspec import Struct, field

from instar_proto import flow
from instar_proto._terms import terms_of
from instar_proto.flow import Flow
from instar_proto.history._echoes import Echoes, spans_of
from instar_proto.history._history import History
from instar_proto.history._passages import Span, sentences
from instar_proto.history._rows import Entry
from instar_proto.topics._capture.quotes import pasted_spans
from instar_proto.topics._items.beliefs import Beliefs
from instar_proto.topics._items.evidence import STATES, Ref
from instar_proto.topics._scopes.writes import qualified
from instar_proto.topics.machine import Topic

_AGENT_RUN = 3
_MATCHING, _LATEST = 8, 16
"""How many past items are looked for in other messages: the best matches, and the last to go."""


class MarkedMessage(Struct, dict=True):
    """A message, with what the items of its topic and its scopes make of it."""

    topic: str
    entry: Entry
    answered: Entry | None = None
    """For an agent's message, the message that it answered."""
    rests: list[tuple[str, str]] = field(default_factory=list)
    """The id of each standing item that rests on it, with the words that it rests on."""
    stale: list[str] = field(default_factory=list)
    """The words that retired items rest on. Empty ones stand for all of it."""
    over: list[str] = field(default_factory=list)
    """The words of items that have only run out, where the past is asked about."""
    echoes: list[tuple[Echoes, frozenset[str]]] = field(default_factory=list)
    """Matchers for past items that it may repeat without being their evidence.

    Each comes with the terms that only its successor has: a sentence with one of those tells of the
    change.
    """

    @cached_property
    def pasted(self) -> list[Span]:
        return pasted_spans(self.entry.text)

    def spans(self, quotes: Iterable[str], start: int, end: int) -> list[Span]:
        """The sentences from `start` to `end` that hold any of these quotes."""
        text, found = self.entry.text, list[Span]()
        for quote in quotes:
            found += spans_of(quote, text) or [(0, len(text))]
        if not found:
            return []
        own = self._sentences(start, end)
        return [(a, b) for a, b in own if any(first < b and a < last for first, last in found)]

    def taken_back(self, start: int, end: int) -> list[Span]:
        """The sentences from `start` to `end` that no longer hold."""
        text, loosely = self.entry.text, self.entry.author != "user"
        found = self.spans(self.stale, start, end)
        for first, last in self._sentences(start, end) if self.echoes else ():
            terms = frozenset(terms_of(sentence := text[first:last]))
            unchanged = (old for old, new in self.echoes if new.isdisjoint(terms))
            near = (old for old in unchanged if not terms.isdisjoint(old.statements))
            if any(each.is_in(sentence, loosely=loosely) for each in near):
                found.append((first, last))
        return sorted(set(found))

    def _sentences(self, start: int, end: int) -> list[Span]:
        return [(start + a, start + b) for a, b in sentences(self.entry.text[start:end])]


def unmarked(topic: str, history: History, entry: Entry) -> MarkedMessage:
    if entry.author != "agent":
        return MarkedMessage(topic, entry)
    if entry.answers is not None:
        return MarkedMessage(topic, entry, history.get(entry.answers))
    before = islice(history.before(entry.seq, page=1), _AGENT_RUN)
    return MarkedMessage(
        topic, entry, next((each for each in before if each.author != "agent"), None)
    )


def mark_what_holds(
    said: Sequence[MarkedMessage],
    terms: Sequence[str],
    scopes: Iterable[str] = (),
    looks_back: bool = False,
) -> Flow[None]:
    """Mark in each of `said` which words still hold. `terms` are those that found the messages.

    If the user `looks_back` at the past, a trip that is over is not stale: nobody took it back.
    """
    sources = (each for one in said for each in (one.entry, one.answered) if each)
    written = (scope for entry in sources for scope in entry.scopes[:1])
    for holder in dict.fromkeys((*(one.topic for one in said), *written, *scopes)):
        yield from flow.read(
            Topic, holder, partial(_judge_by, said, terms, looks_back), queued=True
        )


def _judge_by(
    said: Sequence[MarkedMessage],
    terms: Sequence[str],
    looks_back: bool,
    machine: Topic,
    now: float,
) -> None:
    beliefs, withdrawn = machine.beliefs, dict[str, Ref]()
    is_past = partial(_no_longer_holds, beliefs, now, looks_back)

    def resting_on(topic: str, entry: Entry) -> Iterable[tuple[Ref, str]]:
        name = entry.id if topic == machine.name else qualified(topic, entry.id)
        for kept in beliefs.from_message(name):
            if kept.weight > 0:
                yield beliefs.refs[kept.evidence.ref_id], kept.evidence.quote or ""

    for one in said:
        for ref, quote in resting_on(one.topic, one.entry):
            if is_past(ref):
                one.stale.append(quote)
                withdrawn |= {} if ref.done else {ref.id: ref}
            elif looks_back and _no_longer_holds(beliefs, now, False, ref):
                one.over.append(quote)
            else:
                one.rests.append((ref.replaced_by or ref.id, quote))
        # The answer to a task that is done is the work itself, and holds.
        asked = resting_on(one.topic, one.answered) if one.answered else ()
        if any(is_past(ref) and not ref.done for ref, _ in asked):
            one.stale.append("")
    latest = beliefs.index.withdrawn()[-_LATEST:] + beliefs.index.overridden()[-_LATEST:]
    if latest or beliefs.index.dated():
        scores = beliefs.index.words().scores(tuple(terms))
        past = (ref for ref in map(beliefs.refs.__getitem__, scores) if is_past(ref))
        matching = nlargest(_MATCHING, past, key=lambda ref: scores[ref.id])
        withdrawn |= {ref.id: ref for ref in matching if not ref.done}
        withdrawn |= {ref_id: beliefs.refs[ref_id] for _, _, ref_id in latest}
    for ref in withdrawn.values():
        events = [kept.evidence for kept in beliefs.evidence(ref.id)]
        successor = beliefs.refs.get(ref.replaced_by or "")
        texts = [ref.text, *(event.quote or "" for event in events if event.kind in STATES)]
        later = [successor.text] if successor else []
        echoes = Echoes.of(texts, later)
        new = frozenset(terms_of(" ".join(later))).difference(*map(terms_of, texts))
        ends = (event for event in events if event.retires or event.kind == "override")
        enders = {event.message_id.rpartition("\t")[2] for event in ends}
        until = ref.retired_at or ref.overridden_at or ref.clock or now
        for one in said:
            # A user who says it again later means it. An agent that does is behind.
            may_echo = one.entry.at <= until or one.entry.author == "agent"
            if may_echo and enders.isdisjoint(e.id for e in (one.entry, one.answered) if e):
                one.echoes.append((echoes, new))


def _no_longer_holds(beliefs: Beliefs, now: float, looks_back: bool, ref: Ref) -> bool:
    """Whether an item has stopped holding. A refined one holds while its refinement does."""
    for _ in beliefs.refs:
        if not (later := beliefs.reviser(ref, now)):
            break
        ref = later
    is_history = looks_back and beliefs.phase(ref, now) == "ended"
    return ref.is_overridden or not (is_history or beliefs.holds(ref, now))
