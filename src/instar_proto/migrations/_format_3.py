"""From format 2 to 3: the copies of messages that each area kept move into their topic's record.

Keys come sorted, so the other machines' rows are at hand when their `topic/` key comes. A beacon
and the hub point into the record, so they are held back until it has been made. So is a topic with
recent words and a scope, which may have forgotten what they said.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import TypeVar

from msgspec.structs import replace

from instar_proto._topic_tags import OWING
from instar_proto.beacon._directory import channel_tag
from instar_proto.machine import Notice
from instar_proto.migrations._bodies import UNREADABLE, Bodies, encode, head_of, table, without
from instar_proto.migrations._format_2 import UNKNOWN
from instar_proto.migrations._record import CONTEXT_SECONDS, Carried, NewRecord
from instar_proto.records import decode
from instar_proto.runtime import Dumped, LogRow, Snapshot, StoredTask
from instar_proto.runtime._notices import address_of

_Row = TypeVar("_Row", LogRow, StoredTask)

_HUB, _BEHIND = "hub/", "topics-behind/"
_HUB_NOTICES = ("surfaced ", "bound ")
_SAME_STEP_SECONDS = 60


def is_dissolved(key: str) -> bool:
    """Whether format 3 has no machine for a key, so that nothing could clear a damaged one."""
    return key.startswith("arrivals/")


def to_format_3(parts: Iterable[Dumped]) -> Iterator[Dumped]:
    upgrade = _Upgrade()
    for is_key, some in groupby(parts, lambda part: isinstance(part, tuple)):
        for part in some:
            if isinstance(part, tuple):
                yield from upgrade.key(*part)
            else:
                yield upgrade.task(part) if isinstance(part, StoredTask) else upgrade.row(part)
        if is_key:
            yield from upgrade.keys_held_back()


class _Upgrade:
    def __init__(self) -> None:
        self._carried: defaultdict[str, Carried] = defaultdict(Carried)
        self._held: dict[str, Snapshot] = {}
        self._with_scopes: dict[str, Snapshot] = {}
        self._forgot_at: dict[str, float] = {}
        self._only_writers: dict[str | None, str | None] = {}

    def key(self, key: str, snapshot: Snapshot) -> Iterator[Dumped]:
        kind, _, name = key.partition("/")
        bodies = snapshot.records
        if kind == "topic":
            with suppress(*UNREADABLE):
                if forgettings := table(bodies, "forgetting").values():
                    self._forgot_at[name] = max(row["at"] for row in forgettings)
            has_words = any(each.startswith(("context/", "history/")) for each in bodies)
            if has_words and any(b'"scopes":' in body for body in bodies.values()):
                self._with_scopes[name] = snapshot
            else:
                yield self._topic(name, snapshot)
            return
        with suppress(*UNREADABLE):
            if kind == "arrivals":
                carried = self._carried[name]
                carried.people = without(bodies, "decision", "place")
                carried.people.pop("head", None)
                carried.decisions = table(bodies, "decision")
                carried.places = table(bodies, "place")
            elif kind == "beacon":
                bodies = self._beacon(name, bodies)
            elif kind == "calls":
                bodies = self._calls(name, bodies)
            elif kind == "hub":
                bodies = self._hub(bodies)
        snapshot = replace(snapshot, records=bodies)
        if key in (_HUB, _BEHIND) or (kind == "beacon" and name in self._carried):
            self._held[key] = snapshot
        elif not is_dissolved(key):
            yield key, snapshot

    def keys_held_back(self) -> Iterator[Dumped]:
        while self._with_scopes:
            yield self._topic(*self._with_scopes.popitem())
        for name, carried in sorted(self._carried.items()):
            if carried.has_messages:  # Topics were off, or the gates let nothing through.
                yield self._topic(name, Snapshot(1))
        # With the old limit on record, the first worker applies a shorter one, or tells of none.
        behind = self._held.get(_BEHIND, Snapshot(1))
        limit = {"retention/seconds": encode(CONTEXT_SECONDS)}
        self._held[_BEHIND] = replace(behind, records=behind.records | limit)
        yield from sorted(self._held.items())
        self._held.clear()

    def _beacon(self, topic: str, bodies: Bodies) -> Bodies:
        head, unread = head_of(bodies), table(bodies, "unread")
        if head.pop("arrivals", 0) and (unread or f"tag/{OWING}" in bodies):
            self._carried[topic].unread = [unread[name] for name in sorted(unread, key=int)]
        bodies = without(bodies, "unread", "seen")
        if (tag := channel_tag(topic)) and (unread or f"tag/{OWING}" in bodies):
            bodies[f"tag/{tag}"], head["is_listed"] = bodies.get(f"tag/{OWING}", b'""'), True
        return bodies | {"head": encode(head)}

    def _calls(self, topic: str, bodies: Bodies) -> Bodies:
        calls = table(bodies, "call")
        if ended := [call for call in calls.values() if call.get("state") in ("done", "failed")]:
            self._carried[topic].calls = ended
        bodies = without(bodies, "lookup")
        for name, call in calls.items():
            if call.get("state") == "done":  # Its result moves to the record.
                bodies[f"call/{name}"] = encode({n: v for n, v in call.items() if n != "outcome"})
        return bodies

    def _hub(self, bodies: Bodies) -> Bodies:
        turns = table(bodies, "turn")
        # Format 1 did not note the hub's topic, but there its gate had judged these messages.
        judged_in = {
            name
            for name, carried in self._carried.items()
            for message_id in turns.keys() & carried.decisions.keys()
            if 0
            <= turns[message_id]["at"] - carried.decisions[message_id]["at"]
            < _SAME_STEP_SECONDS
        }
        topic = head_of(bodies).get("topic") or (judged_in.pop() if len(judged_in) == 1 else None)
        said = {name: turn for name, turn in turns.items() if not name.startswith(_HUB_NOTICES)}
        if topic is not None and turns:
            self._carried[topic].hub_turns = said
        return {n: body for n, body in bodies.items() if n.removeprefix("turn/") not in said}

    def _topic(self, name: str, snapshot: Snapshot) -> Dumped:
        carried = self._carried.pop(name, None) or Carried()
        try:
            record = NewRecord(name, snapshot, carried, self._forgot_at)
        except UNREADABLE:
            # With no head that fits, it is refused as damaged, and forgetting it erases it.
            old = snapshot.records
            spoilt = old | {"head": b"null", "old-head": old.get("head", b"{}")}
            return f"topic/{name}", replace(snapshot, records=spoilt)
        self._only_writers[name] = record.only_writer
        with suppress(*UNREADABLE):
            if record.for_beacon:
                first, last = record.for_beacon[0], record.for_beacon[-1]
                cursor = {
                    "read_to": first.seq - 1,
                    "judged_to": first.seq - 1,
                    "unread_to": last.seq,
                }
                self._amend(f"beacon/{name}", "head", **cursor, unread_since=first.kept_at)
                self._held[f"beacon/{name}"] = replace(self._held[f"beacon/{name}"], due=first.at)
            if (said := carried.hub_turns) is not None:
                for notice, row in table(self._held[_HUB].records, "turn").items():
                    earlier = (i for i, turn in said.items() if turn["seq"] < row["seq"])
                    after = max((record.seqs.get(i, 0) for i in earlier), default=0)
                    self._amend(_HUB, f"turn/{notice}", after=after)
        return f"topic/{name}", record.snapshot

    def _amend(self, key: str, name: str, /, **fields: float) -> None:
        bodies = self._held[key].records
        bodies[name] = encode(decode(bodies[name], dict) | fields)

    def task(self, task: StoredTask) -> StoredTask:
        if is_dissolved(task.key):
            task = replace(task, key=f"topic/{task.key.partition('/')[2]}")
        if task.kind == "Notice":  # Format 1 had no addresses.
            with suppress(*UNREADABLE):
                task = replace(task, kind=f"Notice:{address_of(decode(task.body, Notice))}")
        return self._attributed(task)

    def row(self, row: LogRow) -> LogRow:
        new = self._attributed(row)
        if row.person != UNKNOWN or new.person is not None or row.journal == "notices":
            return new
        # Forgetting whoever it quotes would not find it, so it keeps all but the words.
        with suppress(*UNREADABLE):
            entry = decode(row.body, dict)
            for part in (entry, *entry.get("opinions", ())):
                part |= dict.fromkeys(part.keys() & {"preview", "issue", "suggestion"}, "")
            new = replace(new, body=encode(entry))
        return new

    def _attributed(self, row: _Row) -> _Row:
        is_unknown = row.person == UNKNOWN
        return replace(row, person=self._only_writers.get(row.topic)) if is_unknown else row
