"""Unread messages, as a briefing and a check show them."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from instar_proto._terms import terms_of
from instar_proto.message import Message
from instar_proto.questions.extraction import Turn
from instar_proto.text import one_line
from instar_proto.topics._briefing.text import Extra, more
from instar_proto.topics._capture.batches import as_turn, is_trivial, shortened, turns_before
from instar_proto.topics._capture.quotes import has_question
from instar_proto.topics._items.index import MAX_QUERY_CHARACTERS
from instar_proto.topics._state import TopicState

ELSEWHERE = Extra(
    "NOT YET READ ELSEWHERE (capture is stalled):",
    ("  - Another conversation may have changed these items. Check before a costly step.",),
)
"""The warning that capture is failing in another conversation of the same scope.

It quotes nothing: only what lasts is meant for a scope, and no model has yet said what does.
"""

_HEADING = "NOT YET READ (capture is stalled; these unread messages, newest first, override items):"
_RANKED_HEADING = _HEADING.replace("override items", "override their senders' own items")
_LATE_SECONDS = 10.0
_LOOKS_BACK = 400
_ARCCHECK_ROOM, _BRIEFING_SHARE = 12_000, 0.3
_TURN_CHARACTERS, _LINE_CHARACTERS = 600, 300
_ANSWER_WORDS, _ANSWER_CHARACTERS = 3, 24
_DECORATION = 16


class Unread(NamedTuple):
    """A user's waiting message, shortened. `asked` is the question that it briefly answers."""

    message: Message
    at: float
    text: str
    asked: str

    @property
    def size(self) -> int:
        return len(self.text) + len(self.asked) + _DECORATION


def _unread(state: TopicState, longest: int) -> Iterator[Unread]:
    """Users' unread messages, oldest first. Only evidence is ever in the backlog."""
    waits = list(islice(reversed(state.backlog), _LOOKS_BACK))[::-1]
    before = turns_before(state.history, waits[0].seq) if waits else ()
    agent_said = next((turn for turn in before if turn.directed), None)
    last = agent_said.text if agent_said and agent_said.author == "agent" else ""
    for waiting in waits:
        message = waiting.message
        if message.author != "user":
            last = message.text
            continue
        is_in_turn = message.directed and not waiting.reread
        asked = last if is_in_turn and _is_brief(message.text) and has_question(last) else ""
        last = "" if is_in_turn else last
        if not is_trivial(message.text, is_asked=bool(asked)):
            text, asked = (shortened(each, longest) for each in (message.text, asked))
            yield Unread(message, waiting.at, text, asked)


def _is_brief(text: str) -> bool:
    is_short = len(text) <= _ANSWER_CHARACTERS and len(text.split()) <= _ANSWER_WORDS
    return is_short and not has_question(text)


def _fitting(unread: list[Unread], about: str, room: float) -> list[Unread]:
    """The messages that fit: the newest for half of the room, then the closest to `about`."""
    if sum(each.size for each in unread) <= room:
        return unread
    *older, newest = range(len(unread))
    chosen, used = [newest], unread[newest].size
    while older and used + unread[older[-1]].size <= room / 2:
        chosen.append(older.pop())
        used += unread[chosen[-1]].size
    terms = set(terms_of(about[:MAX_QUERY_CHARACTERS]))

    def claim(index: int) -> tuple[int, int]:
        said = terms_of(f"{unread[index].asked} {unread[index].text}") if terms else ()
        return len(terms.intersection(said)), index

    for index in sorted(older, key=claim, reverse=True):
        if used + unread[index].size <= room:
            chosen.append(index)
            used += unread[index].size
    return [unread[index] for index in sorted(chosen)]


def unread_for(state: TopicState, draft: str) -> list[Unread]:
    """The unread messages that the check of a draft is shown, oldest first."""
    return _fitting(list(_unread(state, _TURN_CHARACTERS)), draft, _ARCCHECK_ROOM)


def as_turns(unread: Sequence[Unread]) -> tuple[Turn, ...]:
    turns = []
    for each in unread:
        turns += [Turn("agent", each.asked)] if each.asked else []
        turns.append(as_turn(each.message, each.at, _TURN_CHARACTERS))
    return tuple(turns)


def unread_section(state: TopicState, now: float, budget: int, about: str) -> list[Extra]:
    """The briefing's section on unread messages, if capture is failing or late."""
    first = state.backlog.first
    if first is None or not (state.head.stall or now - first.waits_since > _LATE_SECONDS):
        return []
    unread = list(_unread(state, max(40, min(_LINE_CHARACTERS, budget // 8))))
    shown = _fitting(unread, about, budget * _BRIEFING_SHARE)[::-1]
    lines = [
        f'  - "{one_line(each.text)}"' + (f' (to "{one_line(each.asked)}")' if each.asked else "")
        for each in shown
    ]
    lines += [more(len(unread) - len(shown))] if len(shown) < len(unread) else []
    has_ranks = any(rank is not None for rank in state.head.speakers.ranks.values())
    heading = _RANKED_HEADING if has_ranks else _HEADING
    people = tuple((each.message.sender, each.message.name) for each in shown)
    return [Extra(heading, tuple(lines) or ("  (only short replies)",), people)]
