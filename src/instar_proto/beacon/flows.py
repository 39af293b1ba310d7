"""The procedures that span a topic's beacon, the directory, a snapshot source and a model."""

from itertools import groupby, islice
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.beacon import events
from instar_proto.beacon._commitment import Commitment, checked_terms, checked_words, number_of
from instar_proto.beacon._directory import DirectoryPage, Enlist, IdCounter, NextId, Unlist, page_of
from instar_proto.beacon._snapshot import Snapshot, excerpt, fingerprint
from instar_proto.beacon._wording import asks_to_keep_watching, summary
from instar_proto.beacon.machine import Beacon
from instar_proto.errors import InstarError, TaskFailed, UsageError
from instar_proto.flow import Flow
from instar_proto.message import Message, check_id, check_topic
from instar_proto.questions.beacon import BeaconStatus, StatusLine
from instar_proto.text import block

_NO_TOPIC = ""
_MAX_IN_CONTEXT = 20
_MAX_IN_BRIEFING = 5


class ActiveContext(Struct, frozen=True):
    """The oldest pending commitments of all topics, as text for the agent."""

    snippet: str
    total: int
    shown: int


def record(commitment: Commitment) -> Flow[Commitment]:
    """Give a commitment its id and start its beacon.

    It exists from the last commit on, and can be found by then. A crash before that costs an id
    and at most a directory row that leads nowhere.
    """
    commitment = _checked(commitment)
    topic = commitment.topic or _NO_TOPIC
    baseline = (yield from _baseline(topic)) if commitment.terms.enabled else b""
    name = yield from flow.send(IdCounter, "", NextId())
    yield from flow.send(DirectoryPage, page_of(name), Enlist(name, topic))
    try:
        event = events.Record(replace(commitment, id=name), baseline)
        return (yield from flow.send(Beacon, topic, event))
    except UsageError:
        yield from flow.send(DirectoryPage, page_of(name), Unlist((name,)))
        raise


def get(commitment_id: str) -> Flow[Commitment]:
    topic = yield from _topic_of(commitment_id)
    return (
        yield from flow.read(Beacon, topic, lambda m, _: m.commitment(commitment_id), queued=True)
    )


def commitments(topic: str | None = None, *, only_pending: bool = False) -> Flow[list[Commitment]]:
    """One topic's commitments, or else everyone's, in recording order."""

    def view(beacon: Beacon, now: float) -> list[Commitment]:
        return list(beacon.commitments(only_pending=only_pending))

    found = []
    for name in (yield from flow.names(Beacon)) if topic is None else [topic]:
        found += yield from flow.read(Beacon, name, view, queued=True)
    return sorted(found, key=lambda commitment: number_of(commitment.id))


def active_context() -> Flow[ActiveContext]:
    pending = yield from commitments(only_pending=True)
    shown = pending[:_MAX_IN_CONTEXT]
    return ActiveContext(_reminder(shown, len(pending)), len(pending), len(shown))


def amend(commitment_id: str, changes: dict[str, Any]) -> Flow[Commitment]:
    topic = yield from _topic_of(commitment_id)
    baseline = (yield from _baseline(topic)) if changes.get("enabled") else b""
    return (yield from flow.send(Beacon, topic, events.Amend(commitment_id, changes, baseline)))


def deliver(commitment_id: str, message_id: str | int | None = None) -> Flow[Commitment]:
    message = None if message_id is None else check_id(message_id, "message_id")
    topic = yield from _topic_of(commitment_id)
    return (yield from flow.send(Beacon, topic, events.Deliver(commitment_id, message)))


def withdraw(commitment_id: str, reason: str) -> Flow[Commitment]:
    event = events.Withdraw(commitment_id, checked_words(reason, "reason"))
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


def brief(topic: str) -> Flow[str]:
    def view(beacon: Beacon, now: float) -> str:
        shown = list(islice(beacon.commitments(only_pending=True), _MAX_IN_BRIEFING))
        return _reminder(shown, beacon.pending_count)

    try:
        return (yield from flow.read(Beacon, topic, view, queued=True))
    except InstarError:
        return ""


def forget(topic: str) -> Flow[None]:
    yield from flow.send(Beacon, topic, events.Forget())


def look(task: events.LookAtTopic) -> Flow[events.Sight]:
    """A source or a model that fails or hangs only makes the seen poorer."""
    at = yield from flow.now()
    snapshot = yield from _snapshot(task.topic)
    seen = events.Sight(at, fingerprint(snapshot.text), snapshot.session)
    if not seen.fingerprint:
        return seen
    promises = yield from flow.read(
        Beacon, task.topic, lambda beacon, _: beacon.promises_with_news(seen), queued=True
    )
    if not promises:
        return seen
    try:
        question = BeaconStatus(promises, excerpt(snapshot.text))
        return replace(seen, status=(yield from flow.perform(events.Describe(question))))
    except TaskFailed:
        return seen


def describe(task: events.Describe) -> Flow[StatusLine | None]:
    return task.question.read((yield from flow.ask(task.question)))


def unlist(task: events.UnlistCommitments) -> Flow[None]:
    for page, ids in groupby(sorted(task.ids, key=number_of), page_of):
        yield from flow.send(DirectoryPage, page, Unlist(tuple(ids)))


def _checked(draft: Commitment) -> Commitment:
    topic = None if draft.topic is None else check_topic(draft.topic)
    return Commitment(
        checked_words(draft.text, "text"),
        topic,
        checked_words(draft.request, "request", required=False),
        checked_terms(draft.terms, topic),
        None if draft.session is None else check_id(draft.session, "session"),
    )


def _topic_of(commitment_id: str) -> Flow[str]:
    return flow.read(
        DirectoryPage, page_of(commitment_id), lambda page, _: page.topic_of(commitment_id)
    )


def _snapshot(topic: str) -> Flow[Snapshot]:
    try:
        return (yield from flow.perform(events.TakeSnapshot(topic))) or Snapshot("")
    except TaskFailed:
        return Snapshot("")


def _baseline(topic: str) -> Flow[bytes]:
    return fingerprint((yield from _snapshot(topic)).text) if topic != _NO_TOPIC else b""


def _reminder(shown: list[Commitment], total: int) -> str:
    if not shown:
        return ""
    lines = ["You promised these and have not yet delivered them:", *map(summary, shown)]
    if total > len(shown):
        lines.append(f"…and {total - len(shown):,} more.")
    return block("OPEN COMMITMENTS", lines)
