"""The flows that notice promises in what the agent sends, and close them."""

from datetime import date, datetime, time, tzinfo
from functools import partial

from msgspec.structs import replace

from instar_proto import flow
from instar_proto.beacon import events, flows
from instar_proto.beacon._commitment import Commitment
from instar_proto.beacon._cues import may_promise, may_release, shortened
from instar_proto.beacon._directory import issue_id
from instar_proto.beacon._snapshot import fingerprint
from instar_proto.beacon.events import Detected, Judged, NotJudged, Unread
from instar_proto.beacon.machine import Beacon
from instar_proto.beacon.settings import BeaconSettings, zone_of
from instar_proto.flow import Flow
from instar_proto.message import Message
from instar_proto.questions.promises import (
    MAX_OPEN_PROMISES,
    OpenPromise,
    Promise,
    PromiseDetection,
    SentMessage,
    wording,
)
from instar_proto.text import redact, without_blocks
from instar_proto.times import DAY

_HISTORY_SECONDS = 7 * DAY
"""A message that is older when it arrives is being imported, and nobody waits on its promises."""
_FURTHEST_DUE_SECONDS = 3650 * DAY
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def hear_agent(topic: str, message: Message) -> Flow[None]:
    """With no cue and nothing open, this is one read and no commit."""
    text = shortened(without_blocks(message.text))
    if text.strip() and (
        may_promise(text)
        or (yield from flow.read(Beacon, topic, lambda beacon, _: beacon.may_owe, queued=True))
        or (yield from flows.other_threads(topic))
    ):
        yield from _hand_in(topic, message, text)


def hear_user(topic: str, message: Message) -> Flow[None]:
    may_owe, was_woken = yield from flow.read(
        Beacon, topic, lambda beacon, _: (beacon.may_owe, beacon.was_woken), queued=True
    )
    if was_woken:
        yield from flow.send(Beacon, topic, events.UserWrote())
    if (
        message.directed
        and (may_owe or (yield from flows.other_threads(topic)))
        and may_release(text := shortened(without_blocks(message.text)))
    ):
        yield from _hand_in(topic, message, text)


def _hand_in(topic: str, message: Message, text: str) -> Flow[None]:
    now = yield from flow.now()
    at = now if message.at is None else min(message.at, now)
    if at >= now - _HISTORY_SECONDS:
        is_users = message.author == "user"
        sender = message.sender if is_users else None
        unread = Unread(message.id, "user" if is_users else "agent", redact(text), at, now, sender)
        yield from flow.send(Beacon, topic, events.Said(unread))


def detect(settings: BeaconSettings, task: events.DetectPromises) -> Flow[Judged | NotJudged]:
    """Judge a topic's oldest unread message. The beacon applies the result in one step."""
    message, pending = yield from flow.read(
        Beacon, task.topic, lambda m, _: m.to_judge(task.id, MAX_OPEN_PROMISES), queued=True
    )
    if message is None:
        return Judged()
    elsewhere: list[Commitment] = []
    for thread in (yield from flows.other_threads(task.topic)):
        if not (yield from flows.has_read_up_to(thread, message.arrived_at, task.topic)):
            return NotJudged()  # It may make the promise that this message keeps.
        room = MAX_OPEN_PROMISES - len(pending) - len(elsewhere)
        elsewhere += yield from flow.read(Beacon, thread, partial(_newest, room), queued=True)
    if not (pending or elsewhere or (message.author == "agent" and may_promise(message.text))):
        return Judged()
    zone = zone_of(settings)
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
            name = yield from issue_id(task.topic)
            made.append(Detected(name, promise.text, promise.quote, due))
    # A message cannot close what it puts off, nor what the host recorded after it.
    spared = {one.id for one in amended} | {
        one.id
        for one in pending + elsewhere
        if one.quote is None and one.created_at > message.arrived_at
    }
    judged = Judged(
        (),
        tuple(amended),
        tuple(name for name in changes.kept if name not in spared),
        tuple(name for name in changes.released if name not in spared),
    )
    # Each beacon takes from it only what concerns its own promises.
    changed = ended | {one.id for one in amended}
    for thread in dict.fromkeys(one.topic or "" for one in elsewhere if one.id in changed):
        yield from flow.send(Beacon, thread, events.SaidElsewhere(judged, message.id, message.at))
    snapshot = (yield from flows.snapshot(task.topic)) if made else None
    baseline = None if snapshot is None else fingerprint(snapshot.text)
    return replace(judged, made=tuple(made), baseline=baseline)


def _newest(most: int, beacon: Beacon, _: float) -> list[Commitment]:
    return beacon.newest(most)


def due_time(text: str | None, zone: tzinfo, said_at: float) -> float | None:
    """None for a time that cannot be read or had passed. A bare date means that day's end."""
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
    message: Unread, pending: list[Commitment], elsewhere: list[Commitment], zone: tzinfo
) -> PromiseDetection:
    def local(seconds: float) -> str:
        return datetime.fromtimestamp(seconds, zone).isoformat(timespec="seconds")

    def shown(one: Commitment, in_other_thread: bool) -> OpenPromise:
        due = None if one.due_at is None else local(one.due_at)
        return OpenPromise(one.id, one.gist, due, in_other_thread)

    weekday = _WEEKDAYS[datetime.fromtimestamp(message.at, zone).weekday()]
    return PromiseDetection(
        SentMessage(message.text, message.author, local(message.at), weekday),
        (*(shown(one, False) for one in pending), *(shown(one, True) for one in elsewhere)),
    )


def _repeated(promise: Promise, message: Unread, pending: list[Commitment]) -> str | None:
    """The open promise with the same words, for a model that does not say what it amends.

    A host records the agent's own words, where a model gives a summary of them.
    """
    summary = wording(promise.text)
    said = (summary, wording(promise.quote), wording(message.text))
    for one in pending:
        if (known := wording(one.gist)) and known in (said if one.quote is None else (summary,)):
            return one.id
    return None
