"""The flows that record, find, change and forget commitments, and that look at their work."""

from contextlib import suppress
from datetime import UTC, tzinfo
from math import inf
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._topic_tags import DUE, OWING, channel_tag, commitment_tag, sortable
from instar_proto.beacon import events
from instar_proto.beacon._commitment import (
    Closer,
    Commitment,
    checked_closer,
    checked_terms,
    checked_words,
    number_of,
)
from instar_proto.beacon._snapshot import SourceSnapshot, excerpt, fingerprint
from instar_proto.beacon._wording import asks_to_keep_watching, summary
from instar_proto.beacon.machine import Beacon, IdCounter
from instar_proto.beacon.settings import BeaconSettings, zone_of
from instar_proto.errors import InstarError, NotFound, TaskFailed
from instar_proto.flow import Flow
from instar_proto.history import ForgetMessage
from instar_proto.machine import NOTICES, Purge
from instar_proto.message import Message, check_id, check_topic, optional_id
from instar_proto.people import ForgetPerson, Person
from instar_proto.questions.promises import BeaconStatus, StatusLine
from instar_proto.text import block

_NO_TOPIC = ""
_MAX_IN_CONTEXT = 20
_MAX_IN_BRIEFING = 5
_MAX_THREADS = 40
_READING_SECONDS = 30.0


class ActiveContext(Struct, frozen=True):
    """The oldest pending commitments of all topics, as text for the agent."""

    snippet: str
    total: int
    shown: int


def record(commitment: Commitment, idempotency_key: str | None = None) -> Flow[Commitment]:
    """Give a commitment its id and start its beacon, or give the one that has its key."""
    commitment = _checked(commitment)
    topic = commitment.topic or _NO_TOPIC
    if idempotency_key is None:
        return (yield from _record(topic, commitment, None))
    key = check_id(idempotency_key, "idempotency_key")

    def once() -> Flow[Commitment]:
        first = yield from flow.read(
            Beacon, topic, lambda beacon, now: beacon.recorded_as(key, commitment, now), queued=True
        )
        return first or (yield from _record(topic, commitment, key))

    return (yield from flow.in_turn(f"commitment {topic} {key}", once()))


def _record(topic: str, commitment: Commitment, key: str | None) -> Flow[Commitment]:
    baseline = (yield from _baseline(topic)) if commitment.terms.enabled else b""
    named = replace(commitment, id=(yield from next_id()))
    return (yield from flow.send(Beacon, topic, events.RecordCommitment(named, baseline, key)))


def next_id() -> Flow[str]:
    return flow.send(IdCounter, "", events.NextId())


def get(commitment_id: str) -> Flow[Commitment]:
    topic = yield from _topic_of(commitment_id)
    return (
        yield from flow.read(
            Beacon, topic, lambda m, now: m.commitment(commitment_id, now), queued=True
        )
    )


def commitments(topic: str | None = None, *, only_pending: bool = False) -> Flow[list[Commitment]]:
    """One topic's commitments, or else everyone's, in recording order."""

    def view(beacon: Beacon, now: float) -> list[Commitment]:
        return list(beacon.commitments(only_pending=only_pending, now=now))

    found = []
    for name in (yield from flow.names(Beacon)) if topic is None else [topic]:
        found += yield from flow.read(Beacon, name, view, queued=True)
    return sorted(found, key=lambda commitment: number_of(commitment.id))


def overdue() -> Flow[list[Commitment]]:
    """All topics' pending commitments that are past their time, the longest overdue first."""
    found = []
    soon = sortable((yield from flow.now()) + 1)  # A tag's time is rounded.
    for topic in (yield from flow.all_tagged(Beacon, DUE, below=soon)):
        found += yield from flow.read(Beacon, topic, Beacon.overdue, queued=True)
    return sorted(found, key=lambda one: (one.due_at, number_of(one.id)))


def owing(limit: int) -> Flow[list[str]]:
    """The topics that have a pending commitment, the latest promised first. None is loaded."""
    return [name for _, name in (yield from flow.tagged(Beacon, OWING, limit))]


def active_context(zone: tzinfo = UTC) -> Flow[ActiveContext]:
    pending = yield from commitments(only_pending=True)
    shown = pending[:_MAX_IN_CONTEXT]
    return ActiveContext(_reminder(shown, len(pending), zone), len(pending), len(shown))


def amend(commitment_id: str, changes: dict[str, Any]) -> Flow[Commitment]:
    topic = yield from _topic_of(commitment_id)
    baseline = (yield from _baseline(topic)) if changes.get("enabled") else b""
    return (yield from flow.send(Beacon, topic, events.Amend(commitment_id, changes, baseline)))


def deliver(
    commitment_id: str, message_id: str | int | None = None, by: Closer = "host"
) -> Flow[Commitment]:
    message = optional_id(message_id, "message_id")
    event = events.DeliverCommitment(commitment_id, message, checked_closer(by))
    return (yield from flow.send(Beacon, (yield from _topic_of(commitment_id)), event))


def withdraw(commitment_id: str, reason: str, by: Closer = "host") -> Flow[Commitment]:
    event = events.Withdraw(commitment_id, checked_words(reason, "reason"), checked_closer(by))
    return (yield from flow.send(Beacon, (yield from _topic_of(commitment_id)), event))


def resume(commitment_id: str) -> Flow[Commitment]:
    topic = yield from _topic_of(commitment_id)
    event = events.Resume(commitment_id, (yield from _baseline(topic)))
    return (yield from flow.send(Beacon, topic, event))


def hear(topic: str, message: Message) -> Flow[None]:
    """Resume on "keep watching". Any other message takes no step at all."""
    if asks_to_keep_watching(message.text) and (
        yield from flow.read(Beacon, topic, lambda beacon, _: beacon.has_paused, queued=True)
    ):
        yield from flow.send(Beacon, topic, events.KeepWatching((yield from _baseline(topic))))


def other_threads(topic: str) -> Flow[list[str]]:
    """The rest of a topic's Slack channel that may owe something, the latest promised first."""
    tag = channel_tag(topic)
    listed = (yield from flow.tagged(Beacon, tag, _MAX_THREADS)) if tag else []
    return [name for _, name in listed if name != topic]


def has_read_up_to(thread: str, arrived_at: float, topic: str) -> Flow[bool]:
    """Wait while a thread reads what came before a message of `topic`. False if it has not."""

    def has_read(beacon: Beacon, _: float) -> bool:
        return not beacon.has_unread_before(arrived_at, topic)

    yield from flow.wait_until(
        Beacon, thread, lambda m, now: has_read(m, now) or not m.is_reading, _READING_SECONDS
    )
    return (yield from flow.read(Beacon, thread, has_read, queued=True))


def is_still_due(topic: str) -> Flow[bool]:
    """Whether a queued wake-up is still wanted: the turn before it may have kept the promise."""
    for name in (topic, *(yield from other_threads(topic))):
        yield from flow.wait_until(Beacon, name, lambda m, _: not m.is_reading, _READING_SECONDS)
    return (yield from flow.read(Beacon, topic, lambda m, _: m.has_rung, queued=True))


def brief(topic: str, zone: tzinfo = UTC) -> Flow[str]:
    def view(beacon: Beacon, now: float) -> str:
        return _reminder(beacon.most_urgent(_MAX_IN_BRIEFING, now), beacon.pending_count, zone)

    try:
        return (yield from flow.read(Beacon, topic, view, queued=True))
    except InstarError:
        return ""


def brief_channel(topic: str, settings: BeaconSettings) -> Flow[str]:
    """What the other threads of a topic's Slack channel are owed, the soonest due first."""

    def view(beacon: Beacon, now: float) -> tuple[list[Commitment], int]:
        return beacon.most_urgent(_MAX_IN_BRIEFING, now), beacon.pending_count

    owed, total = list[Commitment](), 0
    with suppress(InstarError):
        for name in (yield from other_threads(topic)):
            urgent, count = yield from flow.read(Beacon, name, view, queued=True)
            owed, total = owed + urgent, total + count
    owed.sort(key=lambda one: (one.due_at or inf, number_of(one.id)))
    return _reminder(
        owed[:_MAX_IN_BRIEFING], total, zone_of(settings), " elsewhere in this channel"
    )


def forget(topic: str) -> Flow[None]:
    yield from flow.send(Beacon, topic, events.ForgetCommitments())


def forget_person(person: Person) -> Flow[None]:
    for topic in person.messages:
        theirs = yield from flow.read(Beacon, topic, lambda m, _: m.made_to(person), queued=True)
        yield from _purge_reports(topic, {commitment.id for commitment in theirs})
        yield from flow.send(Beacon, topic, ForgetPerson(person))


def forget_promises(topic: str, gone: ForgetMessage) -> Flow[None]:
    """Forget the commitments that a deleted message made, and the reports on them."""
    made = yield from flow.read(Beacon, topic, lambda m, _: m.made_in(gone.message_id), queued=True)
    yield from _purge_reports(topic, {entry.commitment.id for entry in made})
    yield from flow.send(Beacon, topic, gone)


def _purge_reports(topic: str, ids: set[str]) -> Flow[None]:
    """A report quotes its promises, which may have been made to several people."""
    logged = (yield from flow.entries(NOTICES, NOTICES.keep_entries, topic=topic)) if ids else []
    reports = (row for row in logged if row.entry.kind in ("beacon", "promise-due"))
    if rows := [r.seq for r in reports if any(n["id"] in ids for n in r.entry.data["notices"])]:
        yield from flow.publish(Purge(rows=tuple(rows)))


def look(task: events.LookAtTopic) -> Flow[events.LookResult]:
    """A source or a model that fails or hangs only makes the result poorer."""
    at = yield from flow.now()
    shown = yield from snapshot(task.topic)
    if shown is None:
        return events.LookResult(at)
    seen = events.LookResult(at, fingerprint(shown.text), shown.session)
    if not seen.fingerprint:
        return seen
    promises = yield from flow.read(
        Beacon, task.topic, lambda beacon, _: beacon.promises_with_news(seen), queued=True
    )
    if not promises:
        return seen
    try:
        question = BeaconStatus(promises, excerpt(shown.text))
        status = yield from flow.perform(events.Describe(question))
    except TaskFailed:
        return seen
    if status and not (yield from _may_send(task.topic, status.line)):
        status = replace(status, line="")
    return replace(seen, status=status)


def snapshot(topic: str) -> Flow[SourceSnapshot | None]:
    """What a topic's source shows, or None if it has none or it fails."""
    try:
        return (yield from flow.perform(events.TakeSnapshot(topic)))
    except TaskFailed:
        return None


def describe(task: events.Describe) -> Flow[StatusLine | None]:
    return task.question.read((yield from flow.ask(task.question)))


def _checked(draft: Commitment) -> Commitment:
    topic = None if draft.topic is None else check_topic(draft.topic)
    return Commitment(
        checked_words(draft.text, "text"),
        topic,
        checked_words(draft.request, "request", required=False),
        checked_terms(draft.terms, topic),
        optional_id(draft.session, "session"),
    )


def _topic_of(commitment_id: str) -> Flow[str]:
    number_of(commitment_id)
    for _, topic in (yield from flow.tagged(Beacon, commitment_tag(commitment_id), 1)):
        return topic
    raise NotFound(f"no commitment {commitment_id}")


def _may_send(topic: str, line: str) -> Flow[bool]:
    try:
        return bool(line) and (yield from flow.perform(events.ReviewLine(topic, line)))
    except TaskFailed:
        return False


def _baseline(topic: str) -> Flow[bytes]:
    shown = (yield from snapshot(topic)) if topic != _NO_TOPIC else None
    return fingerprint(shown.text) if shown else b""


def _reminder(shown: list[Commitment], total: int, zone: tzinfo, where: str = "") -> str:
    if not shown:
        return ""
    lines = [f"You promised these{where} and have not yet delivered them:"]
    lines += [summary(one, zone) for one in shown]
    if total > len(shown):
        lines.append(f"…and {total - len(shown):,} more.")
    return block(f"OPEN COMMITMENTS{where.upper()}", lines)
