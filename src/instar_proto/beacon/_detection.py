"""Noticing promises in what the agent sends, and closing them."""

from datetime import date, datetime, time, tzinfo
from functools import partial
from itertools import islice, takewhile

from msgspec.structs import replace

from instar_proto import flow
from instar_proto.beacon import events, flows
from instar_proto.beacon._commitment import Commitment
from instar_proto.beacon._cues import (
    may_promise,
    may_release,
    shortened,
)
from instar_proto.beacon._snapshot import fingerprint
from instar_proto.beacon.events import Detected, Judged, NotJudged
from instar_proto.beacon.machine import Beacon
from instar_proto.beacon.settings import BeaconSettings, zone_of
from instar_proto.flow import Flow
from instar_proto.history._history import Followed, Recorded
from instar_proto.history._rows import Entry
from instar_proto.message import Message
from instar_proto.questions.promises import (
    MAX_OPEN_PROMISES,
    OpenPromise,
    Promise,
    PromiseDetection,
    SentMessage,
    wording,
)
from instar_proto.text import without_blocks
from instar_proto.times import DAY, zone_named

_HISTORY_SECONDS = 7 * DAY
"""A message that is older when it arrives is being imported, and nobody waits on its promises."""
_ROWS_AT_ONCE = 200
_FURTHEST_DUE_SECONDS = 3650 * DAY
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def may_matter(topic: str, message: Message) -> Flow[events.FollowRecord | None]:
    """The task that checks a message for promises, or None if it cannot matter.

    With no cue and nothing open, this is one read and no commit.
    """
    now, text = (yield from flow.now()), shortened(without_blocks(message.text))
    is_users = message.author == "user"
    if not text.strip() or now - (message.at or now) > _HISTORY_SECONDS:
        return None
    if is_users and not (message.directed and may_release(text)):
        return None
    is_wanted = (
        (not is_users and may_promise(text))
        or (yield from flow.read(Beacon, topic, lambda beacon, _: beacon.may_owe, queued=True))
        or (yield from flows.other_threads(topic))
    )
    return events.FollowRecord(topic, message.id) if is_wanted else None


def hear_user(topic: str) -> Flow[None]:
    if (yield from flow.read(Beacon, topic, lambda beacon, _: beacon.was_woken, queued=True)):
        yield from flow.send(Beacon, topic, events.UserWrote())


def follow(task: events.FollowRecord) -> Flow[None]:
    def view(machine: Recorded, _: float) -> events.ReadFrom | None:
        history = machine.history
        if not (first := history.find(task.message_id)) or first.fate == "gone":
            return None
        # An earlier message's task may come late, after a crash, and the cursor never goes back.
        for entry in islice(history.before(first.seq), _ROWS_AT_ONCE):
            if entry.seq <= judged_to:
                break
            first = entry if entry.is_followed else first
        return events.ReadFrom(first.seq, history.cursors.last, first.kept_at)

    judged_to = yield from flow.read(Beacon, task.topic, lambda m, _: m.judged_to, queued=True)
    # Those that came meanwhile are read too: when they did, nothing was known to be open.
    if said := (yield from flow.read(Recorded, task.topic, view, queued=True)):
        yield from flow.send(Beacon, task.topic, said)


def detect(settings: BeaconSettings, task: events.DetectPromises) -> Flow[Judged | NotJudged]:
    """Judge the next message that may matter. The beacon applies the result in one step."""
    (read_to, unread_to), pending = yield from flow.read(
        Beacon, task.topic, lambda m, _: m.to_judge(task.id, MAX_OPEN_PROMISES), queued=True
    )
    threads = yield from flows.other_threads(task.topic)
    too_old_after = max(settings.keep_days, 30) * DAY

    def find(machine: Recorded, now: float) -> tuple[Entry | None, Judged, bool]:
        history, too_old = machine.history, 0
        end = min(unread_to, read_to + _ROWS_AT_ONCE, history.decided_to)
        end = unread_to if history.cursors.last < unread_to else end  # It has been erased.
        rows = takewhile(lambda entry: entry.seq <= end, history.after(read_to))
        for entry in rows:
            if _is_worth_reading(entry, bool(pending or threads)):
                if now < entry.kept_at + too_old_after and not too_old:
                    later = next(rows, None)
                    place = Judged(seq=entry.seq, message_id=entry.id, at=entry.at)
                    place = replace(place, next_at=later.kept_at if later else None)
                    return entry, place, bool(history.cursors.held)
                if now < entry.kept_at + too_old_after:
                    end = entry.seq - 1
                    break
                too_old += 1
        return None, Judged(seq=end, too_old=too_old), bool(history.cursors.held)

    entry, place, is_held = yield from flow.read(Recorded, task.topic, find, queued=True)
    if entry is None and place.seq <= read_to < unread_to:
        return NotJudged()  # The next message is still at the gates.
    judged = place
    if entry is not None:
        message = replace(entry, text=shortened(entry.text))
        result = yield from _judge(settings, task.topic, message, place, pending, threads)
        if isinstance(result, NotJudged):
            return replace(result, seq=entry.seq)
        judged = result
    if is_held:
        yield from flow.note(Recorded, task.topic, Followed(place.seq))
    return judged


def _is_worth_reading(entry: Entry, may_owe: bool) -> bool:
    text = shortened(entry.text)
    if not (text and entry.verdict.is_kept and entry.verdict.is_evidence):
        return False
    if entry.delay > _HISTORY_SECONDS or entry.author == "system":
        return False
    if entry.author == "agent":
        return may_owe or may_promise(text)
    return may_owe and entry.directed and may_release(text)


def _judge(
    settings: BeaconSettings,
    topic: str,
    message: Entry,
    place: Judged,
    pending: list[Commitment],
    threads: list[str],
) -> Flow[Judged | NotJudged]:
    elsewhere: list[Commitment] = []
    for thread in threads:
        if not (yield from flows.has_read_up_to(thread, message.kept_at, topic)):
            return NotJudged()  # It may make the promise that this message keeps.
        room = MAX_OPEN_PROMISES - len(pending) - len(elsewhere)
        elsewhere += yield from flow.read(Beacon, thread, partial(_newest, room), queued=True)
    if not (pending or elsewhere or (message.author == "agent" and may_promise(message.text))):
        return place
    zone = zone_named(message.time_zone) if message.time_zone else zone_of(settings)
    question = _question(message, pending, elsewhere, zone)
    answer = yield from flow.ask(question)
    changes = question.read(answer)
    if changes is None:
        return NotJudged(answer.is_outage, answer.retry_at)

    ended = {*changes.kept, *changes.released}
    still_open = [one for one in pending if one.id not in ended]
    made, amended = [], []
    for promise in {wording(one.text) or one.text: one for one in changes.promises}.values():
        due = due_time(promise.due, zone, message.at)
        if name := promise.amends or _repeated(promise, message, still_open):
            amended.append(Detected(name, promise.text, promise.quote, due))
        else:
            name = yield from flows.next_id()
            made.append(Detected(name, promise.text, promise.quote, due))
    # A message cannot close what it puts off, nor what the host recorded after it.
    spared = {one.id for one in amended} | {
        one.id
        for one in pending + elsewhere
        if one.quote is None and one.created_at > message.kept_at
    }
    judged = replace(
        place,
        amended=tuple(amended),
        kept=tuple(name for name in changes.kept if name not in spared),
        released=tuple(name for name in changes.released if name not in spared),
    )
    # Each beacon takes from it only what concerns its own promises.
    changed = ended | {one.id for one in amended}
    for thread in dict.fromkeys(one.topic or "" for one in elsewhere if one.id in changed):
        yield from flow.send(Beacon, thread, events.SaidElsewhere(judged))
    snapshot = (yield from flows.snapshot(topic)) if made else None
    baseline = None if snapshot is None else fingerprint(snapshot.text)
    return replace(judged, made=tuple(made), baseline=baseline)


def _newest(most: int, beacon: Beacon, _: float) -> list[Commitment]:
    return beacon.newest(most)


def due_time(text: str | None, zone: tzinfo, said_at: float) -> float | None:
    """Read a due time, or give None if it is unreadable or had passed.

    A bare date means the end of that day.
    """
    written = (text or "").strip().upper()
    try:
        if len(written) <= len("2026-03-01"):
            moment = datetime.combine(date.fromisoformat(written), time(23, 59))
        else:
            moment = datetime.fromisoformat(written)
        due = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        return None
    return due if said_at < due <= said_at + _FURTHEST_DUE_SECONDS else None


def _question(
    message: Entry, pending: list[Commitment], elsewhere: list[Commitment], zone: tzinfo
) -> PromiseDetection:
    def local(seconds: float) -> str:
        return datetime.fromtimestamp(seconds, zone).isoformat(timespec="seconds")

    def shown(one: Commitment, in_other_thread: bool) -> OpenPromise:
        due = None if one.due_at is None else local(one.due_at)
        return OpenPromise(one.id, one.gist, due, in_other_thread)

    weekday = _WEEKDAYS[datetime.fromtimestamp(message.at, zone).weekday()]
    return PromiseDetection(
        SentMessage(
            message.text,
            "user" if message.author == "user" else "agent",
            local(message.at),
            weekday,
        ),
        (*(shown(one, False) for one in pending), *(shown(one, True) for one in elsewhere)),
    )


def _repeated(promise: Promise, message: Entry, pending: list[Commitment]) -> str | None:
    """The open promise with the same words, for a model that does not say what it amends.

    A host records the agent's own words, where a model gives a summary of them.
    """
    summary = wording(promise.text)
    said = (summary, wording(promise.quote), wording(message.text))
    for one in pending:
        if (known := wording(one.gist)) and known in (said if one.quote is None else (summary,)):
            return one.id
    return None
