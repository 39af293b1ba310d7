"""Gathering from the record what a model needs to judge a draft or a tool call.

The "message in hand" is the user's message that the draft or the call answers.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, islice

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._terms import terms_of
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.history._history import History
from instar_proto.history._rows import Called, Entry, decoded
from instar_proto.message import Message, as_quoted
from instar_proto.questions.context import (
    EARLIER,
    MAX_TURNS,
    TEXT_CHARACTERS,
    Context,
    Result,
    fitted,
)
from instar_proto.text import one_line
from instar_proto.times import HOUR, spelled
from instar_proto.topics._capture.backlog import Waiting
from instar_proto.topics._capture.batches import evidence_before, is_trivial
from instar_proto.topics._capture.quotes import has_question, is_refusal
from instar_proto.topics._checking.verdict import Asker
from instar_proto.topics._items.selection import ends_of
from instar_proto.topics.machine import Topic

MAX_CALLS = 500
_CALLS_CHARACTERS = 1_000_000
_LOOKS_BACK = 12
_ONLY_ASKS = re.compile(
    r"\W*(?:(?:hi|hello|hey)\b(?: there)?\W*)?(?:[^.!?\n,;]{0,200}\?|(?:please )?"
    r"(?:tell|explain|describe|write|show|give|list|summari[sz]e|help|go on)\b"
    r"[^.!?\n,;]{0,200}[.!]?)?\s*",
    re.IGNORECASE,
)
_CONDITION = re.compile(
    r"\b(?:no|not|never|without|except|only|always|avoid|but|must|instead|under|in|as)\b|n['’]t|[^\0-\x7f]",
    re.IGNORECASE,
)
_RULES_CHARACTERS, _RULE_CHARACTERS = 8000, 1000


class Occasion(Struct, frozen=True):
    """What a draft or a call is for, as far as the caller knows it beside the record."""

    message_id: str | None = None
    message: str | None = None
    sender: str | None = None
    replies_to: Message | None = None
    results: tuple[Result, ...] = ()
    tool: str = ""
    """The description of the tool that is called."""
    for_stranger: bool = False
    """Whether the sender has no role.

    A judge then sees only that turn, as its feedback goes to a stranger's agent.
    """
    channel: str | None = None
    external: bool | None = None
    is_call: bool = False


def in_hand(history: History, occasion: Occasion) -> Entry | None:
    """The message that is answered. With no id: the one with its text, or the users' latest."""
    found = occasion.message_id
    if found is None and occasion.for_stranger:
        latest = islice(history.before(), _LOOKS_BACK)
        theirs = (
            e for e in latest if e.verdict.is_stranger and occasion.sender in (None, e.sender)
        )
        found = next((entry.id for entry in theirs), None)
    elif found is None:
        users = (t for t in islice(evidence_before(history), _LOOKS_BACK) if t.author == "user")
        found = next((turn.id for turn in users if occasion.message in (None, turn.text)), None)
    entry = history.find(found)
    return entry if entry and entry.text and not entry.is_refused else None


def unread_in_hand(machine: Topic, occasion: Occasion) -> Waiting | None:
    """The message in hand, if it alone is unread, capture is at work, and a judge sees it whole."""
    state = machine.state
    if not state.backlog or machine.is_stalled or state.outbox or state.backlog.aside:
        return None
    unread = [*islice((w for w in reversed(state.backlog) if w.message.author == "user"), 2)]
    entry = in_hand(machine.history, occasion)
    if entry is None or [each.seq for each in unread] != [entry.seq]:
        return None
    is_whole = len(entry.text) <= TEXT_CHARACTERS and occasion.message in (None, entry.text)
    return unread[0] if is_whole and asker_of(machine, occasion) else None


def only_asks(message: str) -> bool:
    """Whether a message plainly lays nothing down, so that with no items a draft needs no check."""
    return is_trivial(message) or bool(
        _ONLY_ASKS.fullmatch(message) and not _CONDITION.search(message)
    )


def scopes_in_hand(topic: str, occasion: Occasion) -> Flow[tuple[str, ...]]:
    """The scopes of the message that is answered, for a check that names none."""

    def view(machine: Topic, _: float) -> tuple[str, ...]:
        entry = in_hand(machine.history, occasion) if machine.state.scopes else None
        return entry.scopes if entry and occasion.sender in (None, entry.sender) else ()

    try:
        return (yield from flow.read(Topic, topic, view, queued=True))
    except StoreError:
        return ()  # The check then fails on the store as well, and says so.


def asker_of(machine: Topic, occasion: Occasion) -> Asker | None:
    """The message in hand, if it is a user's word and its sender has not called it off since."""
    history = machine.history
    entry = in_hand(history, occasion)
    if entry is None or entry.message.author != "user" or occasion.for_stranger:
        return None
    is_in_turn = occasion.message_id or entry.id == machine.state.head.answering
    if not is_in_turn or occasion.sender not in (None, entry.sender):
        return None
    later = [e for e in islice(history.after(entry.seq), MAX_TURNS) if e.author == "user"]
    if any(e.sender == entry.sender and is_refusal(e.text) for e in later):
        return None
    before = islice(evidence_before(history, entry.seq), _LOOKS_BACK)
    asked = next((t for t in before if t.author == "agent" or t.sender == entry.sender), None)
    if quoted := entry.replies_to and history.get(entry.replies_to):
        asked = quoted.message
    asked = as_quoted(occasion.replies_to) or asked
    follows_question = bool(asked and asked.author == "agent" and has_question(asked.text))
    is_unread = machine.state.backlog.find(entry) is not None
    return Asker(entry.message, follows_question, frozenset(e.id for e in later), is_unread)


def rules_shown(rules: Sequence[str], about: str) -> tuple[str, ...]:
    """The organisation's rules that fit in a prompt.

    If not all fit, the first have half of the room, and those that bear on `about` the rest.
    """
    lines = [one_line(rule, _RULE_CHARACTERS) for rule in rules]
    if sum(map(len, lines)) <= _RULES_CHARACTERS:
        return tuple(lines)
    terms = set(terms_of(ends_of(about, _RULES_CHARACTERS)))
    first = sum(size <= _RULES_CHARACTERS // 2 for size in accumulate(map(len, lines)))
    rest = sorted(lines[first:], key=lambda line: -len(terms.intersection(terms_of(line))))
    lines[first:] = rest
    return tuple(lines[: sum(size <= _RULES_CHARACTERS for size in accumulate(map(len, lines)))])


def context_for(topic: str, draft: str, occasion: Occasion) -> Flow[Context]:
    """A judge's context for a draft. If the store is down, only what the caller gave, marked so."""

    def view(machine: Topic, now: float) -> Context:
        history, is_on = machine.history, machine.settings.enabled
        entry = in_hand(history, occasion) if is_on else None
        turns: list[Message] = []
        quoted = as_quoted(occasion.replies_to)
        if is_on and not occasion.for_stranger:
            turns += islice(evidence_before(history, entry.seq if entry else None), MAX_TURNS + 1)
            earlier = history.get(entry.replies_to) if entry and entry.replies_to else None
            if not quoted and earlier and earlier.text and not earlier.is_refused:
                quoted = earlier.message
        zone = entry.time_zone if entry else machine.state.time_zone
        results, is_all = _results(history, entry, occasion, now, zone)
        message = entry.text if entry and occasion.message is None else occasion.message
        made = fitted(draft, message or "", turns[::-1], [*results, *occasion.results], quoted)
        made = replace(made, time_zone=zone)
        return made if is_all else replace(made, left_out=(*made.left_out, "Older tool results."))

    context = None
    with suppress(StoreError):
        context = yield from flow.read(Topic, topic, view, queued=True)
    if context is None:
        given = fitted(draft, occasion.message or "", (), occasion.results)
        context = replace(given, left_out=("The conversation, which could not be read.",))
    return replace(context, tool=occasion.tool, now=(yield from flow.now()))


def _results(
    history: History, entry: Entry | None, occasion: Occasion, now: float, zone: str | None
) -> tuple[list[Result], bool]:
    """Tool results, oldest first, and whether that is all of them.

    A repeated lookup counts once.
    """
    message_id = entry.id if entry else occasion.message_id
    sender = occasion.sender or (entry.sender if entry else None)
    since = entry.seq if entry else history.cursors.last
    found: dict[object, Result] = {}
    room = _CALLS_CHARACTERS
    for count, row in enumerate(history.calls(now)):
        if count == MAX_CALLS or (room := room - len(row.arguments) - len(row.result)) < 0:
            return list(found.values())[::-1], occasion.for_stranger
        is_own = row.message_id == message_id if row.message_id else row.after >= since
        if not occasion.for_stranger or (is_own and row.sender == sender):
            same = row.call_id or row.report or (row.tool, row.arguments, row.result)
            found.setdefault(same, _worded(row, is_own, now, zone))
    return list(found.values())[::-1], True


def _worded(row: Called, is_own: bool, now: float, zone: str | None) -> Result:
    result = decoded(row.result)
    # Text that holds JSON would be escaped twice.
    end = f"returned {result if isinstance(result, str) and result else row.result}"
    end = "ended with an error" if row.has_failed else end
    when = f", on {spelled(row.kept_at, zone)}," if now - row.kept_at > HOUR else ""
    text = f"The call to the tool {row.tool} with {row.arguments}{when} {end}"
    matters = is_own or row.call_id is not None
    return Result(text if is_own else EARLIER + text, matters, row.tool, row.arguments)
