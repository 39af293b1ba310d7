"""The last week of all conversations: its figures, and the turns behind each.

The figures are summed from tags, so no topic is loaded for them.
"""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

from msgspec import Struct

from instar_proto import flow
from instar_proto.conversation._explanation import summary_of
from instar_proto.flow import Flow
from instar_proto.history._rows import WEEK, Day, Entry, Figures, days_in, first_day
from instar_proto.message import RELEASED
from instar_proto.times import DAY
from instar_proto.topics import Topic

_TAGS_AT_ONCE = 1000
_ROWS_AT_ONCE = 1000
_MOST_READ = 10_000
"""The most rows read for one page. If they hold too little, the next page goes on from there."""


class Week(Struct, frozen=True):
    """The last week's figures, in total and by topic."""

    since: float
    figures: Figures
    topics: list[tuple[str, list[Day]]]
    """Each topic with its days, the last to have had a turn first."""


class ListedTurn(Struct, frozen=True):
    """One turn in the list behind a figure."""

    topic: str
    title: str
    entry: Entry
    answer: str
    summary: str
    figures: Figures


def week() -> Flow[Week]:
    """The figures of today and the six days before it, in UTC."""
    yield from flow.save_notes()
    first = first_day((yield from flow.now()))
    topics: list[tuple[str, list[Day]]] = []
    page: list[tuple[str, str]] = []
    while len(topics) % _TAGS_AT_ONCE == 0:
        page = yield from flow.tagged(Topic, WEEK, _TAGS_AT_ONCE, before=page[-1] if page else None)
        page = list(takewhile(lambda tag: int(tag[0].partition(" ")[0]) >= first * DAY, page))
        if not page:
            break
        topics += ((name, [d for d in days_in(value) if d.number >= first]) for value, name in page)
    return Week(
        first * DAY, sum((d.figures for _, days in topics for d in days), Figures()), topics
    )


def turns_with(
    of: Week, figure: str, most: int, after: tuple[str, int] | None = None
) -> Flow[tuple[list[ListedTurn], tuple[str, int] | None]]:
    """The turns that add to a figure, by conversation and newest first, and where more may follow.

    `after` is a topic and a `seq` in it, as the page before gave them.
    """
    found: list[ListedTurn] = []
    read = 0
    for topic, days, seqs in _stretches(of, figure, after):
        if len(found) >= most or read >= _MOST_READ:
            return found, (topic, seqs.start + 1)
        view = partial(_listed, figure, days, seqs, most + 1 - len(found))
        found += yield from flow.read(Topic, topic, view, queued=True)
        read += len(seqs)
        if len(found) > most:
            return found[:most], (topic, found[most].entry.seq + 1)
    return found, None


def _stretches(
    of: Week, figure: str, after: tuple[str, int] | None
) -> Iterator[tuple[str, set[int], range]]:
    names = [name for name, _ in of.topics]
    for topic, days in of.topics[names.index(after[0]) if after and after[0] in names else 0 :]:
        if days := [day for day in days if getattr(day.figures, figure)]:
            top, end = max(day.last for day in days), min(day.first for day in days) - 1
            top = min(top, after[1] - 1) if after and after[0] == topic else top
            for start in range(top, end, -_ROWS_AT_ONCE):
                seqs = range(start, max(end, start - _ROWS_AT_ONCE), -1)
                yield topic, {day.number for day in days}, seqs


def _listed(
    figure: str, days: set[int], seqs: range, most: int, machine: Topic, now: float
) -> list[ListedTurn]:
    history, rows = machine.history, []
    for row in history.turns(seqs):
        if row.kept_at // DAY in days and getattr(row.counted(), figure):
            rows.append(row)
            if len(rows) == most:
                break
    history.fetch(seq for row in rows for seq in (row.seq, row.answer) if seq)
    listed = []
    for row in rows:
        entry, answer = history.get(row.seq), history.get(row.answer) if row.answer else None
        if not answer and row.drafts and row.drafts[-1].outcome in ("hold", "queue"):
            answer = history.find(f"{RELEASED}{row.drafts[-1].review_id}")
        if entry and history.is_kept(entry, now):
            told = (
                answer.text if answer else "",
                summary_of(entry, row, bool(answer)),
                row.counted(),
            )
            listed.append(ListedTurn(machine.name, machine.state.head.title, entry, *told))
    return listed
