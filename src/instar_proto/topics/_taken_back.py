"""Which sentences of the record say what no longer holds, by the items that rest on them."""

from collections.abc import Iterable, Sequence
from functools import partial
from heapq import nlargest
from itertools import islice

from msgspec import Struct, field

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.history import Echoes, Entry, History
from instar_proto.history._echoes import spans_of
from instar_proto.history._passages import Span, sentences
from instar_proto.topics._evidence import STATES, Ref
from instar_proto.topics._scope_writes import qualified
from instar_proto.topics.machine import Topic

_AGENT_RUN = 3
_MOST_ECHOED = 8


class Said(Struct):
    """A message, with what the items of its topic and its scopes make of it."""

    topic: str
    entry: Entry
    answered: Entry | None = None
    """For the agent's, the message that it answered."""
    rests: list[tuple[str, str]] = field(default_factory=list)
    """The id of each standing item that rests on it, with the words that it rests on."""
    stale: list[str] = field(default_factory=list)
    """The words that retired items rest on. Empty ones stand for all of it."""
    echoes: list[Echoes] = field(default_factory=list)
    """Of items that were withdrawn after it, which it may repeat without being their evidence."""

    def spans(self, quotes: Iterable[str], start: int, end: int) -> list[Span]:
        """The sentences between two places that hold any of these quotes."""
        text, found = self.entry.text, list[Span]()
        for quote in quotes:
            found += spans_of(quote, text) or [(0, len(text))]
        own = self._sentences(start, end) if found else []
        return [(a, b) for a, b in own if any(first < b and a < last for first, last in found)]

    def taken_back(self, start: int, end: int) -> list[Span]:
        """The sentences between two places that no longer hold."""
        text, loosely = self.entry.text, self.entry.author != "user"
        found = self.spans(self.stale, start, end)
        for first, last in self._sentences(start, end) if self.echoes else ():
            if any(each.is_in(text[first:last], loosely=loosely) for each in self.echoes):
                found.append((first, last))
        return sorted(set(found))

    def _sentences(self, start: int, end: int) -> list[Span]:
        return [(start + a, start + b) for a, b in sentences(self.entry.text[start:end])]


def said_in(topic: str, history: History, entry: Entry) -> Said:
    if entry.author != "agent":
        return Said(topic, entry)
    if entry.answers is not None:
        return Said(topic, entry, history.get(entry.answers))
    before = islice(history.before(entry.seq, page=1), _AGENT_RUN)
    return Said(topic, entry, next((each for each in before if each.author != "agent"), None))


def judge(said: Sequence[Said], terms: Sequence[str], scopes: Iterable[str] = ()) -> Flow[None]:
    """Fill in what the items make of some messages, which were found by these terms."""
    sources = (each for one in said for each in (one.entry, one.answered) if each)
    written = (scope for entry in sources for scope in entry.scopes[:1])
    for holder in dict.fromkeys((*(one.topic for one in said), *written, *scopes)):
        yield from flow.read(Topic, holder, partial(_judge_by, said, terms), queued=True)


def _judge_by(said: Sequence[Said], terms: Sequence[str], machine: Topic, now: float) -> None:
    beliefs, withdrawn = machine.beliefs, dict[str, Ref]()

    def resting_on(topic: str, entry: Entry) -> Iterable[tuple[Ref, str]]:
        name = entry.id if topic == machine.name else qualified(topic, entry.id)
        for kept in beliefs.from_message(name):
            if kept.weight > 0:
                yield beliefs.refs[kept.evidence.ref_id], kept.evidence.quote or ""

    for one in said:
        for ref, quote in resting_on(one.topic, one.entry):
            if _is_past(ref):
                one.stale.append(quote)
                withdrawn |= {} if ref.done else {ref.id: ref}
            else:
                one.rests.append((ref.id, quote))
        # The answer to a task that is done is the work itself, and holds.
        asked = resting_on(one.topic, one.answered) if one.answered else ()
        if any(_is_past(ref) and not ref.done for ref, _ in asked):
            one.stale.append("")
    if any(_is_past(ref) for ref in withdrawn.values()) or beliefs.index.withdrawn():
        scores = beliefs.index.words().scores(tuple(terms))
        past = (ref for ref in map(beliefs.refs.__getitem__, scores) if _is_past(ref))
        matching = nlargest(_MOST_ECHOED, past, key=lambda ref: scores[ref.id])
        withdrawn |= {ref.id: ref for ref in matching if not ref.done}
    for ref in islice(withdrawn.values(), 2 * _MOST_ECHOED):
        events = [kept.evidence for kept in beliefs.evidence(ref.id)]
        successor = beliefs.refs.get(ref.replaced_by or "")
        quotes = (event.quote or "" for event in events if event.kind in STATES)
        echoes = Echoes.of([ref.text, *quotes], [successor.text] if successor else [])
        enders = {event.message_id.rpartition("\t")[2] for event in events if event.retires}
        until = ref.retired_at or ref.clock or now
        for one in said:
            if one.entry.at <= until and one.entry.id not in enders:
                one.echoes.append(echoes)


def _is_past(ref: Ref) -> bool:
    return ref.retired or ref.is_overridden
