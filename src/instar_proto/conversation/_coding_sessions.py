"""Notes and tool checks for an agent that runs by itself and calls us from its hooks."""

import re
from functools import partial
from itertools import groupby, islice, takewhile
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from instar_proto import flow
from instar_proto._config import Config
from instar_proto._context import TurnContext
from instar_proto._notes.thread import next_note, session_note
from instar_proto._tools.arguments import in_parts
from instar_proto._tools.check import Action, ActionVerdict, check_action
from instar_proto._tools.results import Reported, note_reported
from instar_proto._turn.briefing import briefing
from instar_proto.flow import Flow
from instar_proto.message import check_text, optional_id, scopes_for
from instar_proto.runtime import Assembly
from instar_proto.text import block, one_line
from instar_proto.times import spelled
from instar_proto.topics import Topic
from instar_proto.topics._briefing.recall import may_quote
from instar_proto.topics._briefing.taken_back import MarkedMessage, mark_what_holds, unmarked
from instar_proto.topics._checking.verdict import NO_JUDGE, is_complete, unchecked

_LOOKS_BACK = 40
_LAST_MESSAGES, _NEWEST_CHARACTERS, _CHARACTERS = 4, 1000, 300
_LAST_SESSION = (
    "The last session here stopped with these messages, on {}. They are only quoted: take that work"
    " up again only if the user asks."
)
_UNCHECKED = ActionVerdict(
    allowed=False, outcome="unchecked", feedback="It could not be checked.", checked=False
)
_ITEM = re.compile(r"\s|[-*] |\d+\. ")
_CUT = "  (more not shown)"


class NoteWanted(Struct, frozen=True, rename="camel"):
    """A session's request for its next note.

    `session` names a context that keeps what it is told; with `isFresh` it holds no notes.

    `idPrefix` starts the ids of this session's messages. With it, a session that is new is told
    where the last one stopped. `limit` is the most characters, as JavaScript counts them in JSON.
    """

    session: str
    about: str | None = None
    is_fresh: bool = False
    id_prefix: str | None = None
    limit: Annotated[int, Meta(ge=6000)] = 100_000
    channel: str | None = None
    scopes: tuple[str, ...] | None = None


class SessionCall(Struct, frozen=True):
    """A tool call that the agent's user wants checked."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    sender: str | None = None
    channel: str | None = None
    scopes: tuple[str, ...] | None = None


class SessionResult(SessionCall, frozen=True):
    """A call that has run. With the same `id` it counts once."""

    id: str = ""
    result: Any = None


def note(assembly: Assembly, config: Config, topic: str, wanted: NoteWanted) -> Flow[str]:
    """What a session has yet to be told. Unlike a briefing, it raises if the store is down."""
    text, last = yield from _to_tell(assembly, config, topic, wanted)
    return (
        yield from session_note(
            topic,
            wanted.session,
            text,
            about=wanted.about,
            scopes=scopes_for(topic, wanted.scopes),
            is_fresh=wanted.is_fresh,
            opening=last,
            fit=partial(fitted, room=wanted.limit - _size(last)),
        )
    )


def whole(assembly: Assembly, config: Config, topic: str, wanted: NoteWanted) -> Flow[str]:
    """The whole briefing, as a first note. Nothing is stored."""
    text, _ = yield from _to_tell(assembly, config, topic, wanted)
    return fitted(next_note(text, ()), wanted.limit)


def check(assembly: Assembly, config: Config, topic: str, call: SessionCall) -> Flow[ActionVerdict]:
    """Check a session's tool call. None passes that a model should have judged and did not.

    A name such as `Bash` tells nothing of how much harm a call can do.
    A long call is checked in parts.
    """
    turn = _turn(topic, call)

    def check_part(arguments: dict[str, Any]) -> Flow[ActionVerdict]:
        verdict = yield from check_action(assembly, config, turn, Action(call.name, arguments))
        arc = verdict.arc
        if not verdict.allowed or not arc or is_complete(arc) or arc.partly_checked:
            return verdict
        return verdict if arc.reason == unchecked(NO_JUDGE).reason else _UNCHECKED

    verdicts = yield from flow.gather(list(map(check_part, in_parts(call.arguments))))
    stops = [each for each in verdicts if not each.allowed]
    return min(stops or verdicts, key=lambda each: each.outcome == "unchecked")


def record(assembly: Assembly, config: Config, topic: str, call: SessionResult) -> Flow[None]:
    """Keep a call's result for later checks."""
    reported = Reported(call.id, call.name, call.arguments, call.result)
    return note_reported(_turn(topic, call), [reported])


def _turn(topic: str, call: SessionCall) -> TurnContext:
    sender = optional_id(call.sender, "sender")
    channel = optional_id(call.channel, "channel")
    return TurnContext(topic, sender, channel=channel, scopes=scopes_for(topic, call.scopes))


def _to_tell(
    assembly: Assembly, config: Config, topic: str, wanted: NoteWanted
) -> Flow[tuple[str, str]]:
    """The briefing, and where the last session stopped."""
    last = yield from _last_session(topic, wanted.id_prefix if config.topics.enabled else None)
    about = wanted.about and check_text(wanted.about, "about")
    channel = optional_id(wanted.channel, "channel")
    text = yield from briefing(
        assembly, config, topic, about=about, scopes=wanted.scopes, channel=channel
    )
    return text, last


def _last_session(topic: str, id_prefix: str | None) -> Flow[str]:
    """The last session's last messages, unless the session with this prefix has some of its own."""

    def view(machine: Topic, now: float) -> list[MarkedMessage]:
        history = machine.history
        is_wanted = id_prefix and history.retention.seconds
        rows = list(islice(history.before(), _LOOKS_BACK)) if is_wanted else []
        if not rows or any(entry.id.startswith(id_prefix or "") for entry in rows):
            return []
        # Sessions may have run side by side. Messages from elsewhere have no such prefix.
        last = rows[0].id[: len(id_prefix or "")]
        theirs = last if last.partition("-")[0] == (id_prefix or "").partition("-")[0] else ""
        kept = (e for e in rows if e.id.startswith(theirs) and e.text and history.is_kept(e, now))
        said = (unmarked(topic, history, entry) for entry in kept)
        return list(islice(filter(may_quote, said), _LAST_MESSAGES))

    said = yield from flow.read(Topic, topic, view, queued=True)
    yield from mark_what_holds(said, ())
    if not said:
        return ""
    lines = [_quoted(one, _NEWEST_CHARACTERS if one is said[0] else _CHARACTERS) for one in said]
    when = spelled(said[0].entry.at, said[0].entry.time_zone)
    return block("LAST SESSION", [_LAST_SESSION.format(when), *lines[::-1]])


def _quoted(said: MarkedMessage, most: int) -> str:
    """A message's two ends as a line of a note, without the sentences that no longer hold."""
    text, half = said.entry.text, most // 2
    ends = [(0, len(text))] if len(text) <= most else [(0, half), (len(text) - half, len(text))]
    parts = [text[start:end] for start, end in ends]
    for place, part in enumerate(ends):
        for start, end in said.taken_back(*part):
            parts[place] = parts[place].replace(text[start:end].strip(), "[taken back]", 1)
    words = one_line(" … ".join(parts), most + 3)
    return f"  - {said.entry.author}: {msgspec.json.encode(words).decode()}"


def fitted(text: str, room: int) -> str:
    """Cut a note to `room`, from the end of its longest list, so each section keeps its start."""
    runs = [list(run) for _, run in groupby(_fewer_quotes(text, room), key=_is_cuttable)]
    sizes = {n: sum(map(_size, run)) for n, run in enumerate(runs) if _is_cuttable(run[0])}
    excess = sum(_size(line) for run in runs for line in run) - room
    cut: set[int] = set()
    while excess > 0 and any(sizes.values()):
        longest = max(sizes, key=sizes.__getitem__)
        freed = _size(runs[longest].pop())
        sizes[longest] -= freed
        excess -= freed - (0 if longest in cut else _size(_CUT))
        cut.add(longest)
    lines = [line for n, run in enumerate(runs) for line in (*run, *[_CUT] * (n in cut))]
    return "\n".join(lines) if excess <= 0 else text[: room // 6]


def _fewer_quotes(text: str, room: int) -> list[str]:
    """A note's lines, less the oldest quotes if it is too long. They go before any rule or item."""
    lines = text.split("\n")
    excess = sum(map(_size, lines)) - room
    at = next((n for n, line in enumerate(lines) if line.startswith("EARLIER MESSAGES (")), None)
    if at is not None:
        quotes = list(takewhile(_ITEM.match, lines[at + 1 :]))
        end = at + 1 + len(quotes)
        while quotes and excess > 0:
            excess -= _size(quotes.pop(0))
        lines[at:end] = [lines[at], *quotes] if quotes else []
    return lines


def _is_cuttable(line: str) -> bool:
    return bool(_ITEM.match(line)) or len(line) > 200


def _size(line: str) -> int:
    """A line's length in JSON, in JavaScript's UTF-16 units. The quotes count as its break."""
    return len(msgspec.json.encode(line).decode().encode("utf-16-le")) // 2
