"""The tags that list and find a topic of format 1, read from its JSON as that wrote it."""

from typing import Any

import msgspec

from instar_proto import _topic_tags as tags
from instar_proto.records import decode

_encode = msgspec.json.Encoder().encode


def listing_records(key: str, bodies: dict[str, bytes]) -> dict[str, bytes]:
    """The records to add to a key, or to put in place of its own."""
    kind, _, name = key.partition("/")
    if kind == "topic":
        return _topic(name, bodies)
    promises = [row["commitment"] for row in _rows(bodies, "commitments") if kind == "beacon"]
    times = [p.get("created_at", 0) for p in promises if p.get("status", "pending") == "pending"]
    return {f"tag/{tags.OWING}": _encode(tags.sortable(max(times)))} if times else {}


def _topic(name: str, bodies: dict[str, bytes]) -> dict[str, bytes]:
    head = decode(bodies.get("head", b"{}"), dict)
    refs = sorted(_rows(bodies, "ref"), key=lambda ref: ref["seq"])
    if head.get("generation") and not (refs or head.get("turn")):
        return {f"tag/{tags.FORGOTTEN}": b'""'}
    if not (refs or head.get("arrivals")):
        return {}
    heard = (row.get("at", 0) for row in _rows(bodies, "seen"))
    at = max([0, *heard, *(ref.get("clock") or 0 for ref in refs)])
    values = dict[str, str]()
    standing = [ref for ref in refs if not ref.get("retired")]
    newest = refs[: -tags.PREVIEW_AMONG - 1 : -1]
    said = (ref["text"] for ref in newest if ref.get("user_positives") and not ref.get("retired"))
    values[tags.ACTIVE] = tags.ListedTopic(at, name, len(standing), "", next(said, "")).value
    if any(ref.get("conflicted") for ref in standing):
        values[tags.CONFLICTED] = tags.sortable(at)
    records = {f"tag/{tag}": _encode(value) for tag, value in values.items()}
    return records | {"head": _encode(head | {"active_at": at})}


def _rows(bodies: dict[str, bytes], table: str) -> list[dict[str, Any]]:
    return [decode(body, dict) for name, body in bodies.items() if name.startswith(f"{table}/")]
