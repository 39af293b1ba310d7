"""What format 2 adds to data of format 1. Every migration and `restore` pass it all through here.

That is whose each thing is, as far as format 1 shows it, and the tags that list topics and find
people. An upgrade reads the stored JSON as format 1 wrote it, and not through today's types. It
keeps a key's name and version, a task's key and id, and a row's `seq`.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from instar_proto.errors import DamagedData
from instar_proto.people import UNKNOWN, People, tag_for
from instar_proto.records import Records, decode
from instar_proto.runtime._store import Dumped, LogRow, StoredTask
from instar_proto.runtime._upgrade_listing import listing_records
from instar_proto.text import digest

_Bodies = dict[str, bytes]
_Row = TypeVar("_Row", LogRow, StoredTask)
_encode = msgspec.json.Encoder().encode

_MAY_QUOTE = ("hub", "reviews", "draft-released")
"""The journals and notices that may hold someone's words, and never said whose."""


def upgraded(dumped: Dumped) -> Dumped:
    """A part of a store of format 1, as format 2 keeps it.

    A part that is too damaged to read stays as it is, so that the rest of the store still opens.
    """
    try:
        if isinstance(dumped, LogRow):
            return _attributed(dumped, dumped.journal)
        if isinstance(dumped, StoredTask):
            return _attributed(dumped, dumped.kind)
        key, snapshot = dumped
        records = snapshot.records | listing_records(key, snapshot.records)
        if upgrade := _BY_KIND.get(key.partition("/")[0]):
            records |= upgrade(records)
        return key, replace(snapshot, records=records)
    except (DamagedData, AttributeError, KeyError, TypeError, ValueError):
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


def _topic(bodies: _Bodies) -> _Bodies:
    head, seen = decode(bodies.get("head", b"{}"), dict), _table(bodies, "seen")
    events = (row["evidence"] for row in _table(bodies, "evidence").values() if row["by_user"])
    senders = {event["message_id"]: event.get("sender") for event in events}
    messages = (row["message"] for row in _table(bodies, "waiting").values())
    senders |= {each["id"]: each.get("sender") for each in messages if each["author"] == "user"}
    order = sorted(seen, key=lambda message_id: seen[message_id].get("arrival", 0))
    known = [senders[message_id] for message_id in order if message_id in senders]
    writers = [*known, *filter(None, senders.values())]
    added = _indexed(writers, has_unattributed="context/before" in bodies)
    # A message that left no evidence, like the agent's, goes with the last one that did.
    speaker = known[0] if known else None
    for message_id in order:
        speaker = senders.get(message_id, speaker)
        if speaker is not None:
            added[f"seen/{message_id}"] = _encode(seen[message_id] | {"person": digest(speaker)})
    if speaker is not None:
        added["head"] = _encode(head | {"speaker": digest(speaker)})
    return added


def _arrivals(bodies: _Bodies) -> _Bodies:
    return _indexed(
        filter(None, (row.get("sender") for row in _table(bodies, "decision").values()))
    )


def _inbox(bodies: _Bodies) -> _Bodies:
    return _indexed(row["update"].get("sender") for row in _table(bodies, "waiting").values())


def _drafts(bodies: _Bodies) -> _Bodies:
    """The session of a draft from `reply` names the message that it answers."""
    changed = {}
    for name, draft in _table(bodies, "drafts").items():
        candidate = draft["candidate"]
        start = f"{candidate.get('topic')} reply-to-"
        if candidate["session"].startswith(start):
            candidate["message_id"] = candidate["session"].removeprefix(start)
            changed[f"drafts/{name}"] = _encode(draft)
    return changed


_BY_KIND: dict[str, Callable[[_Bodies], _Bodies]] = {
    "topic": _topic,
    "arrivals": _arrivals,
    "inbox": _inbox,
    "org-desk": _drafts,
}


def _indexed(senders: Iterable[str | None], *, has_unattributed: bool = False) -> _Bodies:
    records = Records()
    people = People(records)
    for sender in senders:
        people.add(sender)
    if has_unattributed:
        records.tags[tag_for(UNKNOWN)] = ""
    return {name: body for name, body in records.take_changes().items() if body}


def _table(bodies: _Bodies, table: str) -> dict[str, dict[str, Any]]:
    rows = ((*name.partition("/"), body) for name, body in bodies.items())
    return {name: decode(body, dict) for prefix, _, name, body in rows if prefix == table}


def _text(value: object) -> str | None:
    return None if value is None else str(value)
