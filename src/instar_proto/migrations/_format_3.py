"""From format 2 to 3: the copies of messages that each area kept move into their topic's record.

Keys come sorted, so the other machines' rows are at hand when their `topic/` key comes. A beacon
and the hub point into the record, so they are held back until it has been made. So is a topic with
recent words and a scope, which may have forgotten what they said.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from heapq import merge
from itertools import count, groupby
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from instar_proto._topic_tags import DUE, OWING, channel_tag, commitment_tag, sortable
from instar_proto.beacon._commitment import TIMES
from instar_proto.history import Verdict
from instar_proto.history._rows import Called, Entry
from instar_proto.machine import Notice
from instar_proto.message import REPLY_TO, Message
from instar_proto.migrations._bodies import (
    UNREADABLE,
    Bodies,
    Json,
    encode,
    head_of,
    table,
    without,
)
from instar_proto.migrations._format_2 import UNKNOWN
from instar_proto.people import tag_for
from instar_proto.records import Records, decode
from instar_proto.runtime import Snapshot
from instar_proto.runtime._notices import address_of
from instar_proto.runtime._store import Dumped, LogRow, StoredTask
from instar_proto.times import DAY
from instar_proto.topics._capture.backlog import MAX_MESSAGE_CHARACTERS, Waiting, without_text
from instar_proto.topics._capture.intake import Intake, as_stored
from instar_proto.topics._items.evidence import Ref
from instar_proto.topics._scopes.outbox import writable
from instar_proto.topics._state import TopicState
from instar_proto.topics._tagging import Tagger
from instar_proto.topics.events import Heard
from instar_proto.topics.settings import TopicHooks, TopicSettings

CONTEXT_SECONDS = 7.0 * DAY
"""How long format 2 kept recent turns and, by default, the agent's history."""

_REPLACED = ("seen", "waiting", "aside", "context", "history", "tag/word")
_WITH_ROOM = TopicSettings(backlog_messages=1_000_000)


class Carried(Struct):
    """What other machines held of a topic's messages."""

    decisions: dict[str, Json] = {}
    places: dict[str, Json] = {}
    people: Bodies = {}
    unread: list[Json] | None = None
    """The messages unread for promises, or None if detection has nothing to wait for."""
    hub_turns: dict[str, Json] | None = None
    """The hub's recent turns, or None unless this is the hub's topic."""
    calls: list[Json] = []
    """The tool calls that have run."""

    @property
    def has_messages(self) -> bool:
        return bool(self.decisions or self.unread or self.hub_turns or self.calls)


class NewRecord:
    """One topic in format 3, made from its old rows and from what other machines held."""

    def __init__(
        self, topic: str, old: Snapshot, carried: Carried, forgot_at: dict[str, float]
    ) -> None:
        """`forgot_at` has when each topic last forgot something."""
        self._topic, self._carried = topic, carried
        self._seen = table(old.records, "seen")
        self._history = table(old.records, "history")
        self._context = table(old.records, "context")
        self._waiting, self._aside = (_line(old.records, name) for name in ("waiting", "aside"))
        in_line = sorted(carried.places.items(), key=lambda named: named[1].get("seq", 0))
        self._in_line = {i: p for i, p in in_line if p.get("message") and i not in self._seen}

        bodies = carried.people | without(old.records, *_REPLACED)
        bodies.pop(f"tag/{tag_for(UNKNOWN)}", None)
        records, ids = Records(bodies), count()
        self._state = state = TopicState(records, _WITH_ROOM, TopicHooks(), lambda: str(next(ids)))
        self._date_refs()
        tagger = Tagger(topic, state, records)
        if summary := self._context.pop("summary", None):
            state.summary[""] = summary["text"]
        self.seqs: dict[str, int] = {}
        self._senders: set[str] = set()
        self._due = [] if old.due is None else [old.due]
        scopes = {scope for row in self._seen.values() for scope in row.get("scopes", ())}
        self._add_messages(max(forgot_at.get(name, -1) for name in (topic, *scopes)))
        self._renumber()
        self._queue_waiting()
        self._admit_those_in_line()
        self._add_calls()
        self.for_beacon = self._hold_for_beacon()
        """The messages that promise detection has yet to read, in order."""
        tagger.update(state.head.active_at or 0)

        changed = bodies | records.take_changes()
        bodies = {name: body for name, body in changed.items() if body is not None}
        self.snapshot = Snapshot(old.version, min(self._due, default=None), bodies)

    @property
    def only_writer(self) -> str | None:
        """The sender who wrote here, if nobody else did."""
        return next((s for s in self._senders if not self._state.people.has_others(s)), None)

    def _date_refs(self) -> None:
        """Format 1 kept no dates on a ref. Its score stays as it was stored."""
        beliefs = self._state.beliefs
        for ref in [ref for ref in beliefs.refs.values() if ref.stated_at is None]:
            for _, past in beliefs.replay(ref.id):
                ref.stated_at, ref.stated_by = past.stated_at, past.stated_by
                ref.holder, ref.retired_at = past.holder, past.retired_at if ref.retired else None
            self._state.records.table("ref", Ref)[ref.id] = ref

    def _copies(self) -> dict[str, Json]:
        """The fields that any copy of each message has. A truer copy overwrites a poorer one."""
        carried, beliefs = self._carried, self._state.beliefs
        known: defaultdict[str, Json] = defaultdict(dict)

        def note(message_id: str, fields: Json, kept_at: float | None = None) -> None:
            known[message_id] |= {name: v for name, v in fields.items() if v is not None}
            if kept_at is not None:
                known[message_id]["kept_at"] = kept_at

        for i, row in sorted((carried.hub_turns or {}).items(), key=lambda named: named[1]["seq"]):
            author = "user" if row["turn"]["from_user"] else "agent"
            note(i, {"author": author, "text": row["turn"]["text"], "lasts": DAY}, row["at"])
        for row in carried.unread or ():
            note(row["id"], row | {"lasts": CONTEXT_SECONDS}, row["arrived_at"])
        for kept in (kept for ref_id in beliefs.refs for kept in beliefs.evidence(ref_id)):
            if (said := kept.evidence).message_id in self._seen and kept.by_user:
                note(said.message_id, {"sender": said.sender, "name": said.sender_name})
                note(said.message_id, {"rank": said.rank})
        for i, row in carried.decisions.items():
            note(i, {name: row.get(name) for name in ("sender", "rank", "directed")}, row.get("at"))
        for row in self._context.values():
            # Format 1 did not say whose a turn was, so forgetting that person would miss it.
            if row.get("at") is not None or "sender" in known[row["message_id"]]:
                note(row["message_id"], row, row["expires_at"] - CONTEXT_SECONDS)
        for waiting in (*self._aside, *self._waiting):
            since = None if waiting.reread else waiting.waits_since
            note(waiting.message.id, msgspec.to_builtins(waiting.message), since)
        unread = {waiting.message.id for waiting in (*self._aside, *self._waiting)}
        for i, row in self._history.items():
            # The history missed another's edit, but its copy of a long message is the fuller one.
            is_best = i not in unread or len(row["message"]["text"]) > MAX_MESSAGE_CHARACTERS
            note(i, row["message"] if is_best else {}, row["kept_at"])
        return known

    def _in_order(self, known: dict[str, Json]) -> list[str]:
        def arrival(message_id: str) -> tuple[int, float, bool]:
            # One that capture did not take has the number of the next that it did.
            row = self._seen[message_id]
            is_taken = row.get("author") != "system" and row.get("fate", "taken") == "taken"
            place = self._history.get(message_id, {}).get("seq", -1)
            return row.get("arrival", 0), is_taken, place

        def kept_at(message_id: str) -> float:
            at: float = self._seen.get(message_id, {}).get("at", 0)
            return float(known.get(message_id, {}).get("kept_at", at))

        others = (i for i, row in known.items() if row and i not in self._seen)
        others_in_order = sorted((i for i in others if i not in self._in_line), key=kept_at)
        return list(merge(sorted(self._seen, key=arrival), others_in_order, key=kept_at))

    def _add_messages(self, forgot_at: float) -> None:
        state, known = self._state, self._copies()
        history, speaker = state.history, None
        for message_id in self._in_order(known):
            seq = self.seqs[message_id] = history.next_seq()
            copy = known.get(message_id, {})
            entry = self._entry(seq, message_id, copy)
            if entry.sender is not None:
                self._senders.add(entry.sender)
                speaker = state.people.add(entry.sender)
                entry = replace(entry, person=entry.person or speaker)
            elif entry.author == "agent" and message_id not in self._seen:
                entry = replace(entry, person=speaker)
            state.note_scopes(entry.scopes)
            # It goes when it would have, if topics were off or it may say what was forgotten since.
            is_fleeting = message_id not in self._seen or entry.kept_at <= forgot_at
            history.add(entry, is_fleeting=is_fleeting)
            if entry.text:
                # Its topic is then looked at no later than it was, and finds its own deadline.
                self._due.append(entry.kept_at + copy.get("lasts", CONTEXT_SECONDS))
                if is_fleeting:
                    state.records.table("fleeting", float)[str(seq)] = self._due[-1]
        if state.records.table("fleeting", float):
            history.cursors.fleeting_due = min(self._due)
        with_text = (entry.seq for entry in history.every() if entry.text)
        history.cursors.messages.seq = next(with_text, history.cursors.last + 1)

    def _entry(self, seq: int, message_id: str, copy: Json) -> Entry:
        seen, verdict = self._seen.get(message_id), self._verdict(message_id)
        if seen and seen.get("fate") == "gone":
            verdict = replace(verdict, is_evidence=False)
            return Entry(seq, message_id, verdict=verdict, fate="gone", person=seen.get("person"))
        fields = copy | ({} if seen is None else {"author": "user", "at": 0} | seen)
        at = fields.get("at", copy.get("kept_at", 0))
        is_answer = message_id.startswith(REPLY_TO)
        fields |= {
            "seq": seq,
            "id": message_id,
            "text": as_stored(copy.get("text", "")),
            "at": at,
            "delay": max(0, copy.get("kept_at", at) - at),
            "answers": self.seqs.get(message_id.removeprefix(REPLY_TO)) if is_answer else None,
        }
        return replace(msgspec.convert(fields, Entry), verdict=verdict)

    def _verdict(self, message_id: str) -> Verdict:
        decision = self._carried.decisions.get(message_id)
        return msgspec.convert({} if decision is None else decision | {"is_judged": True}, Verdict)

    def _renumber(self) -> None:
        """What counted arrivals now counts by `seq`."""
        state = self._state
        pairs = sorted((row.get("arrival", 0), self.seqs[i]) for i, row in self._seen.items())

        def seq_by(arrivals: int) -> int:
            place = bisect_right(pairs, arrivals, key=lambda pair: pair[0])
            return pairs[place - 1][1] if place and arrivals else 0

        for name, arrivals in list(state.tombstones.items()):
            state.tombstones[name] = seq_by(arrivals)
        head = state.head
        head.batch_end, head.singly_until = seq_by(head.batch_end), seq_by(head.singly_until)

    def _queue_waiting(self) -> None:
        state = self._state
        backlog, history = state.backlog, state.history

        def moved(old: Waiting) -> Waiting:
            seq = self.seqs[old.message.id]
            if scope := writable(self._topic, old.scopes):
                state.head.unread_scopes.setdefault(scope, 0)
            return replace(old, seq=seq, reread=old.reread and replace(old.reread, arrival=seq))

        for old in self._aside:
            backlog.aside[str(self.seqs[old.message.id])] = without_text(moved(old))
        in_turn = (self.seqs[old.message.id] for old in self._waiting if old.arrival == old.seq)
        backlog.progress.read_to = min(in_turn, default=history.cursors.last + 1) - 1
        for old in self._waiting:
            waiting = moved(old)
            if old.arrival != old.seq:
                backlog.add_again(waiting)
            elif entry := history.get(waiting.seq):
                backlog.add(entry := history.amend(entry, turn=old.turn))
                waiting.since = entry.kept_at
                if without_text(waiting) != without_text(backlog.of(entry)):
                    backlog.save(waiting)

    def _admit_those_in_line(self) -> None:
        """Admit the queued messages that the gates had let through before their process ended.

        Those not yet judged will be delivered again.
        """
        state = self._state
        for message_id, place in self._in_line.items():
            is_tracked = place.get("is_tracked") or bool(self._seen)
            intake = Intake(self._topic, state, replace(_WITH_ROOM, enabled=is_tracked))
            heard = Heard(
                msgspec.convert(place["message"], Message),
                scopes=tuple(place.get("scopes", ())),
                verdict=self._verdict(message_id),
                is_context=self._carried.unread is not None or self._carried.hub_turns is not None,
            )
            intake.accept(heard, at := place.get("at", 0))
            self.seqs[message_id] = state.history.cursors.last
            self._due.append(at)
            if not is_tracked:
                state.history.cursors.fleeting_due = at
            elif state.head.task_id is None and state.head.retry_at is None:
                state.head.retry_at = at

    def _add_calls(self) -> None:
        history = self._state.history
        for row in sorted(self._carried.calls, key=lambda call: call.get("seq", 0)):
            fields = row | {"call_id": row["id"], "has_failed": row["state"] == "failed"}
            fields["arguments"] = _as_json(row.get("arguments", ""))
            fields["result"] = _as_json(row.get("outcome", ""))
            last = history.cursors.last
            history.cursors.last = self.seqs.get(row["message_id"], last)  # The call follows that.
            history.add_call(msgspec.convert(fields, Called), row["at"])
            history.cursors.last = last
            if (sender := row.get("sender")) is not None:
                self._state.people.add(sender)
            self._due.append(row["at"] + CONTEXT_SECONDS)

    def _hold_for_beacon(self) -> list[Entry]:
        if (unread := self._carried.unread) is None:
            return []
        history = self._state.history
        found = map(history.find, (*(row["id"] for row in unread), *self._in_line))
        entries = sorted((each for each in found if each and each.text), key=lambda e: e.seq)
        if entries:
            history.cursors.held = (entries[0].seq, entries[-1].seq)
        return entries


def _as_json(shown: str) -> str:
    """Format 2 kept a text as it was, and cut JSON anywhere."""
    try:
        msgspec.json.decode(shown)
    except msgspec.DecodeError:
        return encode(shown).decode()
    return shown


def _names(bodies: Bodies, table: str) -> list[str]:
    return [name.partition("/")[2] for name in bodies if name.startswith(f"{table}/")]


def _tags(names: Iterable[str]) -> Bodies:
    return {f"tag/{name}": b'""' for name in names}


def _line(bodies: Bodies, name: str) -> list[Waiting]:
    rows = (decode(body, Waiting) for n, body in bodies.items() if n.startswith(f"{name}/"))
    return sorted(rows, key=lambda waiting: waiting.seq)


_Row = TypeVar("_Row", LogRow, StoredTask)

_HUB = "hub/"
_INDEXES = ("topics-behind/", "commitment-due/", "commitment-page/")
_INDEX_TASKS = ("ListBehind", "IndexDueTime", "UnlistCommitments")
"""The machines that listed other machines, and the tasks that kept them in step: now tags."""
_HUB_NOTICES = ("surfaced ", "bound ")
_SAME_STEP_SECONDS = 60


def is_dissolved(key: str) -> bool:
    """Whether format 3 has no machine for a key, so that nothing could clear a damaged one."""
    return key.startswith(("arrivals/", *_INDEXES))


def to_format_3(parts: Iterable[Dumped]) -> Iterator[Dumped]:
    upgrade = _Upgrade()
    for is_key, some in groupby(parts, lambda part: isinstance(part, tuple)):
        for part in some:
            if isinstance(part, tuple):
                yield from upgrade.key(*part)
            elif isinstance(part, LogRow):
                yield upgrade.row(part)
            elif part.kind not in _INDEX_TASKS:
                yield upgrade.task(part)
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
        if kind == "beacon":  # By their names alone, so that a damaged one is still found.
            bodies = bodies | _tags(map(commitment_tag, _names(bodies, "commitments")))
        elif kind == "org-desk":
            staff = (f"staff/{name}" for name in _names(bodies, "staff"))
            bodies = without(bodies, "staff") | _tags(staff)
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
        if key == _HUB or (kind == "beacon" and name in self._carried):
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
        limit = {"head": encode({"seconds": CONTEXT_SECONDS})}
        self._held["retention/"] = Snapshot(1, None, limit)
        yield from sorted(self._held.items())
        self._held.clear()

    def _beacon(self, topic: str, bodies: Bodies) -> Bodies:
        head, unread = head_of(bodies), table(bodies, "unread")
        if head.pop("arrivals", 0) and (unread or f"tag/{OWING}" in bodies):
            self._carried[topic].unread = [unread[name] for name in sorted(unread, key=int)]
        bodies = without(bodies, "unread", "seen")
        if (tag := channel_tag(topic)) and (unread or f"tag/{OWING}" in bodies):
            bodies[f"tag/{tag}"], head["is_listed"] = bodies.get(f"tag/{OWING}", b'""'), True
        promises = (row["commitment"] for row in table(bodies, "commitments").values())
        terms = (p.get("terms", {}) for p in promises if p.get("status", "pending") == "pending")
        if times := [each[name] for each in terms for name in TIMES if name in each]:
            bodies[f"tag/{DUE}"] = encode(sortable(min(times)))
        head.pop("indexed_due", None)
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
        if task.key.startswith("arrivals/"):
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
