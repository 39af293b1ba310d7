"""From format 1 to 2: whose each thing is, as far as that shows, and the tags that list topics."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from instar_proto import _topic_tags as tags
from instar_proto.migrations._bodies import UNREADABLE, Bodies, encode, head_of, table
from instar_proto.people import People
from instar_proto.records import Records, decode
from instar_proto.runtime._store import Dumped, LogRow, StoredTask
from instar_proto.text import digest

_Row = TypeVar("_Row", LogRow, StoredTask)

UNKNOWN = "\t"
"""In format 2, the person of what format 1 kept without one. No sender has such an id."""
_MAY_QUOTE = ("hub", "reviews", "draft-released")
"""The journals and notices that may hold someone's words, and never said whose."""


def to_format_2(dumped: Dumped) -> Dumped:
    """A part that is too damaged to read stays as it is."""
    try:
        if isinstance(dumped, LogRow):
            return _attributed(dumped, dumped.journal)
        if isinstance(dumped, StoredTask):
            return _attributed(dumped, dumped.kind)
        key, snapshot = dumped
        kind, _, name = key.partition("/")
        records = snapshot.records | (_listed(name, snapshot.records) if kind == "topic" else {})
        if upgrade := _BY_KIND.get(kind):
            records |= upgrade(records)
        return key, replace(snapshot, records=records)
    except UNREADABLE:
        return dumped


def _attributed(row: _Row, kind: str) -> _Row:
    if kind == "permissions":
        return replace(row, person=_text(decode(row.body, dict).get("userId")))
    if kind == "Handle":
        return replace(row, person=_text(decode(row.body, dict)["update"].get("sender")))
    if kind in ("notices", "Notice"):
        notice = decode(row.body, dict)
        kind = notice["kind"]
        if row.topic is None and kind.startswith("draft-"):
            row = replace(row, topic=_text(notice["data"].get("topicId")))
    return replace(row, person=UNKNOWN) if kind in _MAY_QUOTE else row


def _topic(bodies: Bodies) -> Bodies:
    head, seen = head_of(bodies), table(bodies, "seen")
    events = (row["evidence"] for row in table(bodies, "evidence").values() if row["by_user"])
    senders = {event["message_id"]: event.get("sender") for event in events}
    messages = (row["message"] for row in table(bodies, "waiting").values())
    senders |= {each["id"]: each.get("sender") for each in messages if each["author"] == "user"}
    order = sorted(seen, key=lambda message_id: seen[message_id].get("arrival", 0))
    known = [senders[message_id] for message_id in order if message_id in senders]
    writers = [*known, *filter(None, senders.values())]
    added = _indexed(writers)
    # A message that left no evidence, like the agent's, goes with the last one that did.
    speaker = known[0] if known else None
    for message_id in order:
        speaker = senders.get(message_id, speaker)
        if speaker is not None:
            added[f"seen/{message_id}"] = encode(seen[message_id] | {"person": digest(speaker)})
    if speaker is not None:
        added["head"] = encode(head | {"speaker": digest(speaker)})
    return added


def _listed(name: str, bodies: Bodies) -> Bodies:
    head, refs = head_of(bodies), sorted(table(bodies, "ref").values(), key=lambda ref: ref["seq"])
    if head.get("generation") and not (refs or head.get("turn")):
        return {f"tag/{tags.FORGOTTEN}": b'""'}
    if not (refs or head.get("arrivals")):
        return {}
    heard = (row.get("at", 0) for row in table(bodies, "seen").values())
    at = max([0, *heard, *(ref.get("clock") or 0 for ref in refs)])
    standing = [ref for ref in refs if not ref.get("retired")]
    newest = refs[: -tags.PREVIEW_AMONG - 1 : -1]
    said = (ref["text"] for ref in newest if ref.get("user_positives") and not ref.get("retired"))
    values = {tags.ACTIVE: tags.ListedTopic(at, name, len(standing), "", next(said, "")).value}
    if any(ref.get("conflicted") for ref in standing):
        values[tags.CONFLICTED] = tags.sortable(at)
    records = {f"tag/{tag}": encode(value) for tag, value in values.items()}
    return records | {"head": encode(head | {"active_at": at})}


def _beacon(bodies: Bodies) -> Bodies:
    promises = [row["commitment"] for row in table(bodies, "commitments").values()]
    times = [p.get("created_at", 0) for p in promises if p.get("status", "pending") == "pending"]
    return {f"tag/{tags.OWING}": encode(tags.sortable(max(times)))} if times else {}


def _arrivals(bodies: Bodies) -> Bodies:
    return _indexed(filter(None, (row.get("sender") for row in table(bodies, "decision").values())))


def _inbox(bodies: Bodies) -> Bodies:
    return _indexed(row["update"].get("sender") for row in table(bodies, "waiting").values())


def _drafts(bodies: Bodies) -> Bodies:
    """The session of a draft from `reply` names the message that it answers."""
    changed = {}
    for name, draft in table(bodies, "drafts").items():
        candidate = draft["candidate"]
        start = f"{candidate.get('topic')} reply-to-"
        if candidate["session"].startswith(start):
            candidate["message_id"] = candidate["session"].removeprefix(start)
            changed[f"drafts/{name}"] = encode(draft)
    return changed


_BY_KIND: dict[str, Callable[[Bodies], Bodies]] = {
    "topic": _topic,
    "arrivals": _arrivals,
    "beacon": _beacon,
    "inbox": _inbox,
    "org-desk": _drafts,
}


def _indexed(senders: Iterable[str | None]) -> Bodies:
    records = Records()
    people = People(records)
    for sender in senders:
        people.add(sender)
    return {name: body for name, body in records.take_changes().items() if body}


def _text(value: object) -> str | None:
    return None if value is None else str(value)
