"""A page of a conversation: its messages, calls and notices in order. It reads no other page."""

from bisect import bisect_right
from itertools import islice, takewhile
from math import inf

from msgspec import Struct

from instar_proto import flow
from instar_proto._tools.events import Call
from instar_proto._tools.machine import Calls
from instar_proto.conversation._explanation import (
    MAX_CALLS,
    CallStory,
    NoticeView,
    checked_call,
    ended_call,
    stored_call,
)
from instar_proto.errors import NotFound
from instar_proto.flow import Flow
from instar_proto.history._history import History
from instar_proto.history._rows import Called, Entry, Figures, TurnRow
from instar_proto.machine import NOTICES
from instar_proto.topics import Topic

PAGE = 50
_BEFORE = 6
"""How many rows are shown before the message that is asked for."""


class Step(Struct):
    """One row of the record, with what came after it and before the next."""

    entry: Entry
    is_kept: bool
    figures: Figures | None
    """The figures of the turn that it began, or answered."""
    calls: list[CallStory] = []
    notices: list[NoticeView] = []


class Timeline(Struct, frozen=True):
    """One page of a conversation."""

    steps: list[Step]
    focus: int | None
    """The `seq` of the message that was asked for."""
    older: int | None
    newer: int | None
    """The values of `before` for the pages on each side."""
    more_calls: bool


def timeline(
    topic: str,
    *,
    before: int | None = None,
    message_id: str | None = None,
    seq: int | None = None,
    since: float | None = None,
) -> Flow[Timeline]:
    """The page before a `seq`, or the one that opens near a message or a time, or else the last."""
    called: list[Called] = []
    rows: dict[int, TurnRow] = {}
    until = inf

    def view(machine: Topic, now: float) -> Timeline:
        nonlocal called, rows, until
        history = machine.history
        first, last = history.cursors.messages.seq, history.cursors.last
        focus = _focus(history, message_id, seq, since)
        end = focus - _BEFORE + PAGE if focus else before or last + 1
        end = min(max(end, first + PAGE if focus else first), last + 1)
        seqs = range(max(first, end - PAGE), end)
        history.fetch(range(seqs.start, end + 1))
        near = range(max(first, seqs.start - _BEFORE), end)
        young = now - history.retention.detail_seconds
        rows = {row.seq: row for row in history.turns(near) if row.kept_at > young}
        ours = takewhile(lambda call: call.after < end, history.calls_after(seqs.start))
        called = [call for call in islice(ours, MAX_CALLS + 1) if call.kept_at > young]
        until = next_one.kept_at or inf if (next_one := history.get(end)) else inf
        figures = {row.seq: row.counted() for row in rows.values()}
        # An answer has no badge for what its turn's calls did.
        figures |= {r.answer: figures[r.seq] - r.figures for r in rows.values() if r.answer}
        steps = [
            Step(e, history.is_kept(e, now), figures.get(e.seq))
            for e in filter(None, map(history.get, seqs))
        ]
        older, newer = (
            seqs.start if seqs.start > first else None,
            end + PAGE if end <= last else None,
        )
        return Timeline(steps, focus, older, newer, len(called) > MAX_CALLS)

    def unended(calls: Calls, _: float) -> list[Call]:
        return [call for call in calls.in_order() if call.state not in ("done", "failed")]

    yield from flow.save_notes()
    page = yield from flow.read(Topic, topic, view, queued=True)
    if not (steps := page.steps):
        return page
    for step in steps:
        checks = rows[step.entry.seq].checks if step.entry.seq in rows else ()
        step.calls += (checked_call(check) for check in checks if check.is_stopped)
    seqs = [step.entry.seq for step in steps]
    for call in called[:MAX_CALLS]:
        steps[max(0, bisect_right(seqs, call.after) - 1)].calls.append(ended_call(call))
    by_id = {step.entry.id: step for step in steps if step.is_kept}
    for stored in (yield from flow.read(Calls, topic, unended, queued=True)):
        if stored.message_id in by_id:
            by_id[stored.message_id].calls.append(stored_call(stored))
    timed = [step for step in steps if step.entry.kept_at] or steps[-1:]
    times, start = [step.entry.kept_at for step in timed], timed[0].entry.kept_at
    for row in (yield from flow.entries(NOTICES, MAX_CALLS, after=0, since=start, topic=topic)):
        # A released draft is a message already.
        if row.at < until and row.entry.kind != "draft-released":
            timed[max(0, bisect_right(times, row.at) - 1)].notices.append(NoticeView.of(row))
    return page


def _focus(
    history: History, message_id: str | None, seq: int | None, since: float | None
) -> int | None:
    if since is not None:
        entry = history.first_since(since)
    elif message_id is not None or seq is not None:
        entry = history.find(message_id) if seq is None else history.get(seq)
        if entry is None or entry.seq < history.cursors.messages.seq:
            raise NotFound("That message is no longer kept, or never was.")
    else:
        return None
    return entry.seq if entry else None
