"""Notes: how a briefing reaches an agent whose history is kept, and sent again, by someone else.

A provider signs thinking over all that came before it, and caches by prefix. So what we add to a
history must stay there unchanged. The first note is the whole briefing, and a later one says only
what is new. A host whose context simply stays in its session needs one call for each event:

    text = yield from session_note(topic, session_id, briefing, about=prompt, scopes=scopes)

A host that is given the history for each request puts the earlier notes back itself:

    *replies, (_, anchor) = anchors_at(audience, history)
    thread = yield from Thread.find(topic, [at for _, at in reversed(replies)], scopes=scopes)
    yield from thread.brief(anchor, len(history) - 1, briefing, about=message)
    ...  # Ask the model, with each of `thread.notes` at its place.
    yield from thread.mark(anchor)
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple, Self

import msgspec

from instar_proto import flow
from instar_proto._notes.machine import Held, Keep, Note, SentNotes
from instar_proto._terms import terms_of
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.text import block, digest, one_line, redact, well_formed
from instar_proto.topics import Topic
from instar_proto.topics._briefing.text import MAX_ITEM_CHARACTERS
from instar_proto.topics._items.index import MAX_QUERY_CHARACTERS
from instar_proto.topics._items.selection import ends_of

NOT_SENT = "[A draft, which was not sent.]"
"""What stands for the agent's turn before feedback, for models whose roles must alternate."""

_UPDATE = "UPDATE"
_GONE = "NO LONGER HOLDS"
_WINS = "The user's newest message wins over these notes"
_LIMITS = ("ORGANIZATIONAL INTENT", "Items marked fixed", ", by ")
_BUT = ", but not over the organisation's rules, fixed items or someone of a higher role"
_REPLACES = "This briefing replaces any earlier one."

# Sections, by the first words of their headings.
_STANDING = {"ACTIVE TASK FRAME", "SETTLED", "TENTATIVE", "TENTATIVE BY AGE", "UPCOMING"}
_ITEMS = {*_STANDING, "WITHDRAWN", "PROBABLY OVERRIDDEN"}
_QUOTES = "EARLIER MESSAGES"
_PASSING = (_QUOTES, "WITHDRAWN", "PROBABLY", "NOT YET READ", "Earlier calls", "This user's calls")
"""The sections from which a line may go without the agent being told."""

_FOR_ONE_MESSAGE = re.compile(
    r"^=== INSTAR (REPLY|NOTE ON YOUR LAST REPLY) ===$.*?^=== END INSTAR \1 ===$", re.M | re.S
)
_LABEL = re.compile(r"[^(:.]*[^(:. ]|")
_LISTED = re.compile(r" *(?:-|\d+\.) ")
_MORE = ("  (", "…and ")
_REMARKS = re.compile(r" \((?:said )?\d{4}-\d\d-\d\d(?:[^()]|\([^()]*\))*\)(?: \(CONFLICT.*)?$")
_DRIFTING = re.compile(r"(?<=\d), 0\.\d\d| \(turn \d+, retries \d+\)$")
_QUOTED_DAY = re.compile(r"^  - (\d{4}-\d\d-\d\d) ", re.M)

_UNTOLD_CHARACTERS = 900
_REMINDERS, _REMINDER_SHARE, _FRESH_NOTES = 2, 0.15, 3
_RECENT_ITEMS, _KEPT_CHARACTERS = 30, 2000
_LOOKS_BACK, _GIST_CHARACTERS = 24, 200


class _Line(NamedTuple):
    """A line of a briefing, with its section's heading and that heading's first words."""

    heading: str
    label: str
    text: str


def next_note(
    briefing: str,
    earlier: Sequence[str],
    about: str | None = None,
    *,
    standing: Mapping[str, bool] | None = None,
    history: Iterable[str] = (),
) -> str:
    """What an agent that has read the `earlier` notes still needs of a briefing. It may be "".

    Args:
        briefing: The whole of it, as it is now.
        earlier: The notes that the history holds, oldest first.
        about: The new message, if there is one.
        standing: The statements that hold, shown or not, and whether each must be told at once.
        history: What has been said in the history, which need not be quoted.
    """
    if not earlier:
        closing = block("NOTE", [f"{_REPLACES} {_wins(briefing)}"])
        return briefing and f"{briefing}\n\n{closing}"
    now, told = _lines(briefing), _told(earlier)
    return _later_note(briefing, now, earlier, told, about, standing or {}, history)


def _wins(briefing: str) -> str:
    return _WINS + _BUT * any(limit in briefing for limit in _LIMITS) + "."


def _later_note(
    briefing: str,
    now: dict[str, _Line],
    earlier: Sequence[str],
    told: dict[str, _Line],
    about: str | None,
    standing: Mapping[str, bool],
    history: Iterable[str],
) -> str:
    wins, is_cut = _wins(briefing), any(f"\n{more}" in briefing for more in _MORE)
    news, untold, known = dict[str, _Line](), dict[str, _Line](), dict[str, _Line]()
    for key, line in now.items():
        if (old := told.get(key)) is None:
            # A crowded briefing shows other old items for each message.
            may_wait = line.label == _QUOTES or (is_cut and standing.get(key) is False)
            (untold if may_wait else news)[key] = line
        elif old != line and _steady(old) != _steady(line):
            news[key] = line
        elif line.label in _STANDING:
            known[key] = line
    for key, line in told.items():
        may_be_unshown = key in standing or (line.label not in _ITEMS and "\n…and " in briefing)
        if not (key in now or may_be_unshown or line.label.startswith(_PASSING)) and line.label:
            news[key] = _Line(f"{_GONE} (done, ended or replaced):", _GONE, f"  - {key}")
    if about:
        asked = set(terms_of(ends_of(about, MAX_QUERY_CHARACTERS)))
        said = list(history) if untold else []
        unheard = ((k, line) for k, line in _by_bearing(untold, asked, 0) if not _is_in(line, said))
        news |= _fitting(unheard, _UNTOLD_CHARACTERS)
        lately = "".join(earlier[-_FRESH_NOTES:])
        distant = {key: line for key, line in known.items() if key not in lately}
        room = _REMINDER_SHARE * len(briefing) - len(_update(news.values(), wins))
        if room > 0:
            bearing = _by_bearing(distant, asked, min(2, len(asked)) or 1)
            news |= _fitting(bearing[:_REMINDERS], room)
    passing = [found[0] for found in _FOR_ONE_MESSAGE.finditer(briefing)]
    passing = [text for text in passing if about or not any(text in note for note in earlier[-8:])]
    return "\n\n".join([*passing, _update(news.values(), wins)]) if news or passing else ""


def _listed(text: str) -> Iterator[tuple[str, _Line]]:
    """Each line of a briefing or a note, under a key that stays the same while it is reworded."""
    heading = label = lead = ""
    if "REPLY ===" in text:
        text = _FOR_ONE_MESSAGE.sub("", text)
    for line in [*text.split("\n"), ""]:
        if listed := _LISTED.match(line):
            if lead:
                heading, label, lead = lead, _LABEL.findall(lead)[0], ""
            body = line[listed.end() :]
            if label in _ITEMS:
                body = _REMARKS.sub("", body)
            elif label != _GONE:
                body = f"{label}: {_DRIFTING.sub('', body)}"
            yield body, _Line(heading, label, line)
        elif line.startswith(_MORE):
            lead = ""
        else:
            if lead:
                yield "today" if lead.startswith("Today is ") else lead, _Line("", "", lead)
            heading, label, lead = "", "", "" if line.startswith("=== ") else line


def _lines(briefing: str) -> dict[str, _Line]:
    """A briefing's lines by key. For an item taken back and said again, the standing one."""
    lines: dict[str, _Line] = {}
    for key, line in _listed(briefing):
        lines.setdefault(key, line)
    return lines


_lines_kept = lru_cache(maxsize=2048)(_lines)  # Each request reads all of its history's notes.


def _told(notes: Iterable[str]) -> dict[str, _Line]:
    told: dict[str, _Line] = {}
    for note in notes:
        told |= _lines_kept(note) if len(note) < _KEPT_CHARACTERS else _lines(note)
    return {key: line for key, line in told.items() if line.label != _GONE}


def _steady(line: _Line) -> tuple[str, str]:
    """A line without the figures that change by themselves."""
    return line.heading, _DRIFTING.sub("", line.text)


def _by_bearing(lines: dict[str, _Line], asked: set[str], least: int) -> list[tuple[str, _Line]]:
    shared = {key: len(asked.intersection(terms_of(key))) for key in lines}
    ranked = sorted(lines.items(), key=lambda pair: -shared[pair[0]])
    return [pair for pair in ranked if shared[pair[0]] >= least]


def _fitting(lines: Iterable[tuple[str, _Line]], room: float) -> Iterator[tuple[str, _Line]]:
    headings = set()
    for key, line in lines:
        room -= len(line.text) + 1 + (0 if line.heading in headings else len(line.heading) + 1)
        if room < 0:
            return
        headings.add(line.heading)
        yield key, line


def _is_in(line: _Line, said: Sequence[str]) -> bool:
    """Whether a line quotes only what a history has already."""
    if said and line.label == _QUOTES:
        with suppress(msgspec.DecodeError):
            quote = msgspec.json.decode(line.text[line.text.find(': "') + 2 :], type=str)
            parts = [part.strip() for part in quote.split("…")]
            return all(any(part in text for text in said) for part in parts)
    return False


def _update(lines: Iterable[_Line], wins: str) -> str:
    sections: dict[str, list[str]] = {"": []}
    for line in lines:
        sections.setdefault(line.heading, []).append(line.text)
    if quotes := next((each for name, each in sections.items() if name.startswith(_QUOTES)), None):
        quotes.sort(key=lambda text: text[:14])  # By date.
    listed = [text for heading, texts in sections.items() for text in (heading, *texts) if text]
    return block(_UPDATE, [*listed, wins])


def anchors_at(audience: str, entries: Sequence[tuple[bool, str]]) -> list[tuple[int, str]]:
    """The anchors of a history's last replies, each after the index of that reply's last entry.

    An anchor is a digest of the history that a reply answered.

    The final pair is for the reply to come. Each entry is given as whether it is the agent's, and
    its text. Of a long one only the ends count, since to hash them all would cost most of a turn.
    """
    replies: list[list[int]] = []
    for place in (place for place, (is_agents, _) in enumerate(entries) if is_agents):
        if replies and replies[-1][1] == place - 1:
            replies[-1][1] = place
        else:
            replies.append([place, place])
    so_far, done, found, size = blake2b(audience.encode(), digest_size=12), 0, [], _GIST_CHARACTERS
    for first, last in [*replies[-_LOOKS_BACK:], [len(entries)] * 2]:
        gists = [f"{len(t)} {t[:size]}{t[-size:]}\0" for _, t in entries[done:first]]
        so_far.update("".join(gists).encode(errors="replace"))
        found.append((last, so_far.hexdigest()))
        done = first
    return found


class Thread:
    """The notes of one history. As with a briefing, a broken store stops no reply."""

    def __init__(self, topic: str, scopes: Sequence[str], sender: str | None) -> None:
        self.notes: list[Note] = []
        """Oldest first."""
        self.lost_before = 0
        """Thinking before this entry was signed over notes that are gone, and must go too."""
        self.found = ""
        """The anchor by which the history was known, if it was."""
        self._topic, self._scopes, self._reader = topic, scopes, digest(sender or "")
        self._ids: tuple[int, ...] = ()
        self._generation = 0

    @classmethod
    def find(
        cls,
        topic: str,
        anchors: Sequence[str],
        *,
        place: int = 0,
        scopes: Sequence[str] = (),
        sender: str | None = None,
    ) -> Flow[Self]:
        """Load the notes at the first known anchor. The next will go at the entry `place`."""
        thread = cls(topic, scopes, sender)

        def view(machine: SentNotes, _: float) -> tuple[int, str, Held | None, list[Note | None]]:
            return machine.head.generation, *machine.find(anchors)

        with suppress(StoreError):
            found = yield from flow.read(SentNotes, digest(topic), view, queued=True)
            thread._generation, thread.found, held, notes = found
            kept = [note for note in notes if note and note.reader in (None, thread._reader)]
            if held and len(kept) == len(notes):
                thread.notes, thread._ids, thread.lost_before = kept, held.ids, held.lost_before
            elif held:
                thread.lost_before = place
        return thread

    def brief(
        self,
        anchor: str,
        place: int,
        briefing: str,
        about: str | None = None,
        history: Iterable[str] = (),
        fit: Callable[[str], str] = str,
    ) -> Flow[str]:
        """Add the `next_note`, and give it. It is stored first, as a reply may be cut short."""
        earlier = [note.text for note in self.notes if not note.is_feedback]
        if earlier:
            now, told = _lines(briefing), _told(earlier)
            standing = yield from self._standing(now.keys() ^ told.keys())
            text = _later_note(briefing, now, earlier, told, about, standing, history)
        else:
            text = next_note(briefing, ())
        if text := fit(text):
            yield from self._add(anchor, place, text)
        return text

    def feed_back(self, anchor: str, place: int, feedback: str) -> Flow[None]:
        """Add the feedback on a stopped draft. The next draft's thinking is signed over it."""
        return self._add(anchor, place, redact(feedback), is_feedback=True)

    def mark(self, *anchors: str) -> Flow[None]:
        """Note that a history which comes to one of these anchors holds these notes."""
        with suppress(StoreError):
            keep = Keep(anchors, Held(self._ids, self.lost_before), self._generation)
            yield from flow.post(SentNotes, digest(self._topic), keep)

    def _add(self, anchor: str, place: int, text: str, *, is_feedback: bool = False) -> Flow[None]:
        text, sources = well_formed(text), [*map(digest, self._scopes)]
        is_personal = "\nThis user's calls" in text
        quoted = None
        with suppress(ValueError):
            first = min(_QUOTED_DAY.findall(text.partition(f"\n{_QUOTES}")[2]))
            quoted = datetime.fromisoformat(f"{first}T00:00Z").timestamp()
        reader = self._reader if is_personal else None
        note = Note(place, text, is_feedback, reader, (yield from flow.now()), quoted)
        self.notes.append(note)
        with suppress(StoreError):
            if is_personal:
                only = yield from flow.read(Topic, self._topic, lambda m, _: m.state.people.only)
                sources.append(only or self._reader)
            held = Held(self._ids, self.lost_before)
            keep = Keep((anchor,), held, self._generation, note, tuple(sources))
            self._ids = yield from flow.send(SentNotes, digest(self._topic), keep)

    def _standing(self, keys: Collection[str]) -> Flow[dict[str, bool]]:
        """Which of these items still hold, and whether each must be told at once.

        An item may be missing from a briefing only for lack of room.
        """
        statements = (key for key in keys if key[:1] in '"[')
        by_text = {k[1:-1] if k[0] == '"' else k.partition("] ")[2]: k for k in statements if k}

        def view(machine: Topic, now: float) -> dict[str, bool]:
            found = {}
            for age, ref in enumerate(reversed(machine.beliefs.refs.values())):
                key = by_text.get(one_line(ref.text, MAX_ITEM_CHARACTERS))
                if key and machine.beliefs.holds(ref, now):
                    is_rule = ref.kind == "rule" and not ref.verbatim
                    found[key] = age < _RECENT_ITEMS or ref.pinned or is_rule
            return found

        standing: dict[str, bool] = {}
        try:
            for name in dict.fromkeys((self._topic, *self._scopes) if by_text else ()):
                standing |= yield from flow.read(Topic, name, view, queued=True)
        except StoreError:
            return dict.fromkeys(keys, True)
        return standing


def session_note(
    topic: str,
    session: str,
    briefing: str,
    *,
    about: str | None = None,
    scopes: Sequence[str] = (),
    is_fresh: bool = False,
    opening: str = "",
    fit: Callable[[str], str] = str,
) -> Flow[str]:
    """The next note for a session that keeps whatever it is told. It may be "".

    Args:
        topic, scopes: Those that the briefing was made from.
        session: Any id. A sub-agent has a context of its own, and so needs its own id.
        briefing: The whole of it, as it is now.
        about: The new message, if there is one.
        is_fresh: The context has no notes: it is new, cleared or compacted.
        opening: Goes before a context's first note, and is not stored.
        fit: Cuts a note that is too long. What it leaves out is still untold.
    """
    anchor = digest(well_formed(f"session {session}"))
    thread = yield from Thread.find(topic, () if is_fresh else [anchor], scopes=scopes)
    text = yield from thread.brief(anchor, 0, briefing, about, fit=fit)
    if not text and (about or is_fresh):  # A session in use keeps its row.
        yield from thread.mark(anchor)
    return text if thread.found else f"{opening}\n\n{text}".strip()
