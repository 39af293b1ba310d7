"""Writing the tool calls that have ended, with their results, into a topic's record."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._context import TurnContext
from instar_proto._tombstones import answers_forgotten
from instar_proto._tools.arguments import as_kept, identity, storable
from instar_proto._tools.machine import Calls
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.history._echoes import FORGOTTEN
from instar_proto.history._rows import Called, decoded
from instar_proto.text import one_line, well_formed
from instar_proto.topics import Topic, events
from instar_proto.topics._checking.context import MAX_CALLS

_MAX_REPORTED = 128
_NAME_CHARACTERS = 128

Forgets = tuple[int, int]
"""How often a topic has been forgotten whole, and how often it or a person in it has."""


class Reported(NamedTuple):
    """A call that a framework or a client ran itself. `id` is theirs, and may be empty."""

    id: str
    tool: str
    arguments: object
    result: object


class PastCall(Struct, frozen=True):
    """A call that has returned in this conversation, as a tool's test gets it.

    `arguments` and `result` are JSON, redacted. A result over 20,000 characters is cut text.
    """

    tool: str
    arguments: dict[str, Any]
    result: Any
    sender: str | None
    message_id: str | None
    at: float


def past_calls(topic: str) -> Flow[list[PastCall]]:
    """A topic's last calls that returned a result, oldest first."""

    def view(machine: Topic, now: float) -> list[PastCall]:
        found = []
        for row in islice(machine.history.calls(now), MAX_CALLS):
            if not row.has_failed and row.result != FORGOTTEN:
                given, result = decoded(row.arguments), decoded(row.result)
                named = given if isinstance(given, dict) else {"input": given}
                found.append(
                    PastCall(row.tool, named, result, row.sender, row.message_id, row.kept_at)
                )
        return found[::-1]

    return flow.read(Topic, topic, view, queued=True)


def forgets(topic: str) -> Flow[Forgets | None]:
    """A topic's `Forgets`, or None if the store cannot say."""
    with suppress(StoreError):
        whole = yield from flow.read(
            Topic, topic, lambda m, _: m.state.head.generation, queued=True
        )
        return whole, (yield from flow.read(Calls, topic, lambda m, _: m.generation, queued=True))
    return None


def called(turn: TurnContext, tool: str, arguments: object, result: object) -> Called:
    """The record's row for a call that has returned."""
    return Called(tool, as_kept(arguments), as_kept(result), turn.message_id, turn.sender)


def note_call(turn: TurnContext, row: Called, began: Forgets | None) -> Flow[None]:
    """Store a call's row, unless its topic or a person there was forgotten since it `began`.

    A lookup's joins the next commit. An acting call's is on disk before the call counts as ended.
    """
    topic = turn.topic
    if began is None or (yield from forgets(topic)) not in (began, None):
        return
    noted = events.CallNoted(row, began[0])
    try:
        if not (yield from answers_forgotten(topic, turn.message_id)):
            yield from (flow.send if row.call_id else flow.post)(Topic, topic, noted)
    except StoreError:
        yield from flow.note(Topic, topic, noted)


def note_reported(turn: TurnContext, calls: Sequence[Reported]) -> Flow[None]:
    """Store the reported calls that the record lacks. A history repeats them at each step."""
    named = {identity(*map(storable, c), turn.message_id): c for c in calls[-_MAX_REPORTED:]}

    def new(machine: Topic, now: float) -> list[str]:
        if machine.has_dropped(turn.message_id or ""):
            return []  # A client's copy revives nothing.
        known = {row.report for row in islice(machine.history.calls(now), 2 * len(named) + 8)}
        return [name for name in named if name not in known]

    if not named:
        return
    began = yield from forgets(turn.topic)
    with suppress(StoreError):
        for name in (yield from flow.read(Topic, turn.topic, new, queued=True)):
            _, tool, arguments, result = named[name]
            if isinstance(arguments, str):
                with suppress(ValueError, RecursionError):
                    arguments = msgspec.json.decode(arguments)
            row = called(turn, one_line(well_formed(tool), _NAME_CHARACTERS), arguments, result)
            yield from note_call(turn, replace(row, report=name), began)
