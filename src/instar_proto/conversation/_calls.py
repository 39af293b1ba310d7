"""A topic's tool calls, each of which runs at most once.

A call is stored as `running` before its tool starts, under a lease. If the lease lapses, nobody can
know whether the tool acted: the call is `in-doubt`, staff are told, and it never runs again.

    (new) -> running -> done | failed | in-doubt
    (new) -> held -> approved -> running          held | approved -> refused | expired
                                                  held -> replaced

A call's real arguments are kept only while it waits. All else that is shown is redacted.

Calls that have ended move, all but the latest, to a table that is looked up by message. So each is
kept for its whole time, and yet a turn costs no more for them. That table is swept once a day.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.conversation import _call_records as events
from instar_proto.conversation._arguments import as_text, identity, without_secrets
from instar_proto.conversation._call_records import (
    CALL_LOG,
    STANDING,
    Call,
    CallEntry,
    CallState,
    RunApproved,
    WaitingCall,
)
from instar_proto.errors import NotFound, StateError
from instar_proto.flow import Flow
from instar_proto.history import Echoes, ForgetEchoes
from instar_proto.history._echoes import FORGOTTEN
from instar_proto.machine import Cancel, Effect, Event, Notice, Reply, Tick
from instar_proto.message import public_topic_id
from instar_proto.people import ForgetPerson, Person, TopicMachine
from instar_proto.records import Records
from instar_proto.runtime import LEASE_SECONDS
from instar_proto.text import digest
from instar_proto.times import DAY, iso

MAX_CALLS = 1000
"""Of one message, or not yet ended."""
MAX_HELD = 100
SHOWN_CHARACTERS = 1500
WAITING_TAG = "waiting"

_BRIEFED_CALLS = 5
_RECENT_CALLS = 50
_KEPT_SECONDS = 7 * DAY
_LASTS: dict[CallState, float] = {"running": LEASE_SECONDS, "approved": DAY, "in-doubt": 30 * DAY}
_NOT_STARTED: tuple[CallState, ...] = ("held", "approved")
_FOR_THE_USER: dict[CallState, str] = {
    "done": "Your request ({}) was approved, and has been carried out.",
    "failed": "Your request ({}) was approved, but carrying it out failed.",
    "refused": "Your request ({}) was not approved.",
    "expired": "Your request ({}) waited too long, and has not been carried out.",
}
_FOR_STAFF: dict[CallState, str] = {
    "held": "A call to {} is held for you to approve or refuse",
    "in-doubt": "A call to {} was cut off, so it may or may not have acted. It will not run again",
    "done": "A held or doubtful call to {} has finished",
    "failed": "A held or doubtful call to {} has failed",
    "refused": "A call to {} was refused",
    "expired": "A call to {} waited too long, and will not run",
}


class _Head(Struct, omit_defaults=True):
    seq: int = 0
    generation: int = 0
    """How often the topic has been forgotten."""
    tags: tuple[str, ...] = ()
    sweep_at: float | None = None


class Calls(TopicMachine):
    """One for each topic."""

    kind = "calls"
    forgets_itself = True
    looked_up = ("past", "result", "tag")

    def __init__(self, name: str, records: Records | None = None) -> None:
        super().__init__(name, records)
        self._head = self.records.head(_Head)
        self._calls = self.records.table("call", Call)
        self._past = self.records.lookup("past", list[Call])
        self._arguments = self.records.table("arguments", dict[str, Any])
        self._results = self.records.lookup("result", list[Any])
        self._tags = self.records.tags

    @property
    def deadline(self) -> float | None:
        ends = [row.until for row in self._calls.rows.values()]
        return min(filter(None, (*ends, self._head.sweep_at)), default=None)

    @property
    def is_unknown(self) -> bool:
        return not (self._head.seq or self._head.generation)

    @property
    def generation(self) -> int:
        return self._head.generation

    def find(self, key: str, message_id: str, arguments: Mapping[str, Any]) -> Call | None:
        """The call that stands for this one: the message's own, or one that waits or is in doubt.

        A held call with other arguments does not, since the later message may have corrected it.
        """
        if own := next((call for call in self._made_for(message_id) if call.key == key), None):
            return own
        for call in filter(_waits, self._with_key(key)):
            if call.state != "held" or identity(self._arguments[call.id]) == identity(arguments):
                return call
        return None

    def running(self, key: str) -> list[str]:
        return [call.id for call in self._with_key(key) if call.state == "running"]

    def _with_key(self, key: str) -> list[Call]:
        return [call for call in self._calls.rows.values() if call.key == key]

    def _made_for(self, message_id: str) -> list[Call]:
        recent = [call for call in self._calls.rows.values() if call.is_for(message_id)]
        return sorted([*self._past.get(digest(message_id), ()), *recent], key=_seq)

    def _all(self) -> list[Call]:
        """This loads the past ones."""
        past = {call.id: call for calls in self._past.values() for call in calls}
        return sorted((past | self._calls.rows).values(), key=_seq)

    def get(self, call_id: str, message_id: str) -> Call | None:
        return next((call for call in self._made_for(message_id) if call.id == call_id), None)

    def is_running(self, call_id: str) -> bool:
        return call_id in self._calls and self._calls[call_id].state == "running"

    def result(self, call_id: str) -> Any:
        return self._results.get(call_id, [None])[0]

    def in_order(self) -> list[Call]:
        """Those that have not ended, and the latest that have."""
        return sorted(self._calls.rows.values(), key=_seq)

    def briefed(self) -> list[Call]:
        """The latest whose end the agent did not see."""
        unseen = (call for call in self.in_order() if call.reason or call.state == "in-doubt")
        return [call for call in unseen if not call.is_unrun_repeat][-_BRIEFED_CALLS:]

    def waiting(self, now: float) -> list[WaitingCall]:
        return [self._view(call) for call in self.in_order() if _waits(call) and now < call.until]

    def unsettled(self) -> list[Call]:
        """The latest that have no result, and so no row in the record."""
        calls = self.in_order()
        return [c for c in calls if c.state not in ("done", "failed", "forgotten")][
            -_BRIEFED_CALLS:
        ]

    def outcome(self, call: Call) -> str:
        """Its result, redacted and cut, or else the class of its error or why it was refused."""
        is_done = call.state == "done"
        return as_text(self.result(call.id), SHOWN_CHARACTERS) if is_done else call.outcome

    def overtaken_by(self, event: events.Overtake) -> list[Call]:
        return [
            call
            for call in self._calls.rows.values()
            if call.state == "held" and not call.is_overtaken
            if (call.message_id == event.message_id) == event.edited
        ]

    def messages_of(self, sender: str | None) -> dict[str, str]:
        return {call.message_id: "" for call in self._all() if sender in (None, call.sender)}

    def exported(self, person: Person, now: float) -> dict[str, Any]:
        calls = [call for call in self._all() if call.sender == person.id]
        return {"toolCalls": [{"call": self._view(c), "result": self.outcome(c)} for c in calls]}

    def looks_up(self, event: Event[Any]) -> Collection[str]:
        if not isinstance(event, events.Claim):
            return ()
        leaving = (name for call in self._leaving(event.call) for name, _ in _filed(call))
        return {f"past/{name}" for name in (digest(event.call.message_id), *leaving)}

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        effects = self._dispatch(event, now)
        tags = {WAITING_TAG for call in self._calls.rows.values() if _waits(call)}
        if by := getattr(event, "by", None):
            self._tags[staff_tag(by)] = ""
        for tag in sorted(tags.symmetric_difference(self._head.tags)):
            if tag in tags:
                self._tags[tag] = iso(now)
            else:
                del self._tags[tag]
        self._head.tags = tuple(sorted(tags))
        return effects

    def _dispatch(self, event: Event[Any], now: float) -> list[Effect]:
        call = self._calls.get(getattr(event, "id", ""))
        match event:
            case events.Claim():
                return self._claim(event, now)
            case events.Join(_, message_id) if call:
                self._join(call, message_id)
            case events.Start() if call and call.state == "approved" and now < call.until:
                taken = Reply((call, self._arguments[call.id]))
                return [*self._move(call, "running", now), taken]
            case events.Renew() if call and call.state == "running":
                self._calls[call.id] = replace(call, until=now + LEASE_SECONDS)
            case events.Finish(_, result, None) if call and call.state in ("running", "in-doubt"):
                self._results[call.id] = [result]
                return self._move(call, "done", now, result=without_secrets(result))
            case events.Finish(_, _, str(error)) if call and call.state in ("running", "in-doubt"):
                return self._move(replace(call, outcome=error), "failed", now, error=error)
            case events.Interrupt() if call and call.state == "running":
                return self._move(call, "in-doubt", now)
            case events.Approve(_, by):
                call = replace(_in_state(call, now, "held"), by=by)
                task = RunApproved(self.name, call.tool, call.sender, id=call.id)
                return [*self._move(call, "approved", now), task]
            case events.Refuse():
                return self._refuse(_in_state(call, now, *_NOT_STARTED, "in-doubt"), event, now)
            case events.Overtake():
                for held in self.overtaken_by(event):
                    self._calls[held.id] = replace(held, is_overtaken=True)
            case ForgetEchoes(echoes):
                return self._unsay(echoes, now)
            case events.Forget():
                return self._forget(None, now)
            case ForgetPerson(person):
                self.people.remove(person.id)
                return self._forget(person.id, now)
            case events.ForgetStaff(name):
                self._rewrite(lambda each: replace(each, by=None) if each.by == name else each)
                del self._tags[staff_tag(name)]
            case Tick():
                return self._tick(now)
            case (
                events.Join()
                | events.Start()
                | events.Renew()
                | events.Finish()
                | events.Interrupt()
            ):
                pass  # Too late: the call has moved on, or was forgotten.
            case _:
                return self.other(event)
        return []

    def _claim(self, event: events.Claim, now: float) -> list[Effect]:
        new = event.call
        if standing := self.find(new.key, new.message_id, event.arguments):
            self._join(standing, new.message_id)
            return [Reply(standing)]
        if event.generation != self.generation:
            return [Reply(None)]
        # A model words its arguments differently each time, so a redraft's call may be the same.
        is_inside_approved = new.attempt_id in self._calls
        made = self._made_for(new.message_id)
        for earlier in () if is_inside_approved else made:
            is_alike = earlier.tool == new.tool and earlier.message_id in (
                new.message_id,
                digest(new.message_id),
            )
            if is_alike and earlier.attempt_id != new.attempt_id:
                new = replace(new, reason="repeat", repeats=earlier.id)
                break
        self._file_away(self._leaving(new))
        is_full = max(len(made), len(self._calls)) >= MAX_CALLS
        if is_full or (new.reason and len(self._arguments) >= MAX_HELD):
            return [Reply(None)]
        self._head.seq += 1
        if new.sender is not None:
            self.people.add(new.sender)
        if new.reason:
            self._arguments[new.id] = event.arguments
        new = replace(new, seq=self._head.seq, at=now)
        effects: list[Effect] = []
        for outdated in self._with_key(new.key):
            if outdated.state == "held":
                effects += self._move(outdated, "replaced", now)
        effects += self._move(new, "held" if new.reason else "running", now)
        return [*effects, Reply(self._calls[new.id])]

    def _join(self, call: Call, message_id: str) -> None:
        if not call.is_for(message_id):
            self._calls[call.id] = replace(call, also_for=(*call.also_for, message_id))

    def _leaving(self, new: Call) -> list[Call]:
        """The ended calls that a new one moves to the past, a bounded number at a time."""
        briefed = self.briefed()
        return [
            call
            for call in self.in_order()[:-_RECENT_CALLS]
            if not (_waits(call) or call.state == "running" or call in briefed)
            if call.message_id != new.message_id
        ][:_RECENT_CALLS]

    def _file_away(self, calls: list[Call]) -> None:
        for call in calls:
            del self._calls[call.id]
            self._head.sweep_at = min(call.until, self._head.sweep_at or call.until)
            for name, copy in _filed(call):
                self._past[name] = [*self._past.get(name, ()), copy]

    def _sweep(self, now: float) -> None:
        for name, calls in list(self._past.items()):
            if over := [call for call in calls if now >= call.until]:
                self._past[name] = [call for call in calls if now < call.until]
                if not self._past[name]:
                    del self._past[name]
                for call in over:
                    self._drop_contents(call)
        self._head.sweep_at = now + DAY if self._past else None

    def _rewrite(self, change: Callable[[Call], Call]) -> None:
        for name, calls in list(self._past.items()):
            if (changed := list(map(change, calls))) != calls:
                self._past[name] = changed
        for call in self.in_order():
            if (new := change(call)) is not call:
                self._calls[call.id] = new

    def _refuse(self, call: Call, event: events.Refuse, now: float) -> list[Effect]:
        if call.state == "in-doubt":
            dismissed = self._calls[call.id] = replace(call, is_dismissed=True, by=event.by)
            return [self._logged(dismissed, "dismissed", event.reason)]
        refused = replace(call, by=event.by, outcome=event.reason)
        return [Cancel(call.id), *self._move(refused, "refused", now, reason=event.reason)]

    def _move(self, call: Call, state: CallState, now: float, **data: Any) -> list[Effect]:
        was_in_doubt = call.state == "in-doubt"
        until = now + _LASTS.get(state, _KEPT_SECONDS)
        call = self._calls[call.id] = replace(call, state=state, until=until)
        if state not in _NOT_STARTED:
            self._arguments.pop(call.id, None)
        if state == "running":
            return []
        effects: list[Effect] = [self._logged(call, state, data.get("reason", ""))]
        # The caller of a call that was never held has its result already.
        is_news = call.reason or was_in_doubt or state == "in-doubt"
        if is_news and state in _FOR_STAFF:
            effects.append(self._notice(call, data))
        return effects

    def _notice(self, call: Call, more: dict[str, Any]) -> Notice:
        """Its text quotes no argument and no result, as a chat shows it to whoever is there."""
        data = {
            "callId": call.id,
            "tool": call.tool,
            "topicId": public_topic_id(self.name),
            "sender": call.sender,
            "messageId": call.message_id,
            "channel": call.channel,
            "by": call.by,
            **more,
        }
        kind = f"call-{call.state}"
        if call.reason and call.state in _FOR_THE_USER and not call.is_unrun_repeat:
            text = _FOR_THE_USER[call.state].format(call.tool)
            return Notice(kind, text, self.name, data, person=call.sender)
        text = f"{_FOR_STAFF[call.state].format(call.tool)}. Its id is {call.id}"
        text += ": see `instar-proto calls list`." if _waits(call) else ""
        return Notice(kind, text, data=data, about=self.name, person=call.sender)

    def _logged(self, call: Call, outcome: str, note: str) -> Effect:
        entry = CallEntry(
            call.tool, outcome, self.name, call.sender, call.arguments, call.id, call.by, note
        )
        return CALL_LOG.log(entry, self.name, call.sender)

    def _tick(self, now: float) -> list[Effect]:
        effects: list[Effect] = []
        for call in self.in_order():
            if now < call.until:
                continue
            if call.state == "running":
                effects += self._move(call, "in-doubt", now)
            elif call.state in _NOT_STARTED:
                effects += [Cancel(call.id), *self._move(call, "expired", now)]
            else:
                del self._calls[call.id]
                self._drop_contents(call)
        if self._head.sweep_at is not None and now >= self._head.sweep_at:
            self._sweep(now)
        return effects

    def _forget(self, person: str | None, now: float) -> list[Effect]:
        """Digests stay, so that a redelivered message does not run its tools again."""
        self._head.generation += 1
        theirs = [call for call in self.in_order() if person in (None, call.sender)]
        cancels: list[Effect] = [Cancel(call.id) for call in theirs if call.state == "approved"]

        def erased(call: Call) -> Call:
            if call.state == "forgotten" or person not in (None, call.sender):
                return call
            self._drop_contents(call)
            stub = Call(call.id, call.tool, call.key, digest(call.message_id), call.attempt_id)
            return replace(
                stub,
                state="forgotten",
                seq=call.seq,
                also_for=tuple(map(digest, call.also_for)),
                until=now + _KEPT_SECONDS,
            )

        self._rewrite(erased)
        return cancels

    def _unsay(self, echoes: Echoes, now: float) -> list[Effect]:
        """A call loses what repeats forgotten words. If it has not started, it then never does."""
        effects: list[Effect] = []
        for call in self.in_order():
            if call.state in _NOT_STARTED and echoes.is_anywhere_in(self._arguments[call.id]):
                refusal = events.Refuse(call.id, reason="its arguments have been forgotten")
                effects += self._refuse(replace(call, arguments=FORGOTTEN), refusal, now)
        for call_id, result in list(self._results.items()):
            if echoes.is_anywhere_in(result):
                self._results[call_id] = [FORGOTTEN]

        def without(call: Call) -> Call:
            texts = {"arguments": call.arguments, "outcome": call.outcome}
            lost = {name: FORGOTTEN for name, text in texts.items() if echoes.is_in_json(text)}
            return replace(call, **lost) if lost else call

        self._rewrite(without)
        return effects

    def _drop_contents(self, call: Call) -> None:
        self._arguments.pop(call.id, None)
        if call.state == "done":
            del self._results[call.id]

    def _view(self, call: Call) -> WaitingCall:
        whole = self._arguments.get(call.id)
        return WaitingCall(
            call.id,
            call.state,
            call.tool,
            call.arguments if whole is None else without_secrets(whole),
            call.reason,
            call.repeats,
            call.is_overtaken,
            public_topic_id(self.name),
            call.sender,
            call.message_id,
            call.channel,
            call.by,
            iso(call.at),
            iso(call.until),
        )


def overtake(topic: str, message_id: str, *, edited: bool = False) -> Flow[None]:
    """Mark the held calls that a new message, or a change to their own, may have outdated."""
    event = events.Overtake(message_id, edited)
    if (yield from flow.read(Calls, topic, lambda m, _: m.overtaken_by(event), queued=True)):
        yield from flow.send(Calls, topic, event)


def staff_tag(name: str) -> str:
    """For a topic in which someone has approved or refused a call."""
    return f"staff/{digest(name)}"


def _seq(call: Call) -> int:
    return call.seq


def _filed(call: Call) -> Iterator[tuple[str, Call]]:
    """A call's copy for each message that it was made for, under that message's digest."""
    for message_id in (call.message_id, *call.also_for):
        name = message_id if call.state == "forgotten" else digest(message_id)
        yield name, replace(call, also_for=(message_id,) if message_id != call.message_id else ())


def _waits(call: Call) -> bool:
    return call.state in _NOT_STARTED or (call.state == "in-doubt" and not call.is_dismissed)


def _in_state(call: Call | None, now: float, *states: CallState) -> Call:
    if call is None or call.state == "forgotten":
        raise NotFound("there is no such call")
    state = "expired" if call.state in _NOT_STARTED and now >= call.until else call.state
    if state not in states:
        raise StateError(f"that call {STANDING[state]}")
    return call
