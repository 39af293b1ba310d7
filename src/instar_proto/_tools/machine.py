"""A topic's tool calls, each of which runs at most once.

A call is stored as `running` before its tool starts, under a lease. If the lease lapses, nobody can
know whether the tool acted: the call is `in-doubt`, staff are told, and it never runs again.

    (new) -> running -> done | failed | in-doubt
    (new) -> held -> approved -> running          held | approved -> refused | expired
                                                  held -> replaced
                     approved -> held, if something new speaks against it

A call's real arguments are kept only while it waits. All else that is shown is redacted.

Calls that have ended move, all but the latest, to a table that is looked up by message. So each is
kept for its whole time, and yet a turn costs no more for them. That table is swept once a day.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._staff import ForgetStaff, staff_tag
from instar_proto._tools import events
from instar_proto._tools.arguments import as_text, identity, without_secrets
from instar_proto._tools.events import (
    CALL_LOG,
    CAUTIONS,
    NOT_STARTED,
    STANDING,
    Call,
    CallEntry,
    CallState,
    RunApproved,
    WaitingCall,
)
from instar_proto.errors import NotFound, StateError
from instar_proto.flow import Flow
from instar_proto.history import ForgetEchoes
from instar_proto.history._echoes import FORGOTTEN, Echoes
from instar_proto.machine import Cancel, Effect, Event, Notice, Reply, Tick
from instar_proto.message import public_topic_id
from instar_proto.people import ForgetPerson, Person, TopicMachine
from instar_proto.records import Records
from instar_proto.runtime._stepper import LEASE_SECONDS
from instar_proto.text import digest
from instar_proto.times import DAY, iso

MAX_CALLS = 1000
"""The most calls for one message, and the most that have not ended."""
MAX_HELD = 100
SHOWN_CHARACTERS = 1500
WAITING_TAG = "waiting"
FAILED_TAG = "failed"

_BRIEFED_CALLS = 5
_RECENT_CALLS = 50
_KEPT_SECONDS = 7 * DAY
_RECHECK_SECONDS = 10
_MAX_SAME, _MAX_RELATED = 30, 5
_LASTS: dict[CallState, float] = {
    "running": LEASE_SECONDS,
    "approved": DAY,
    "in-doubt": 30 * DAY,
    "refused": 30 * DAY,
}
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
    """The head of `Calls`."""

    seq: int = 0
    generation: int = 0
    """How often the topic has been forgotten."""
    tags: tuple[str, ...] = ()
    sweep_at: float | None = None
    recheck_at: float | None = None


class Calls(TopicMachine):
    """The tool calls of one topic."""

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
        return min(filter(None, (*ends, self._head.sweep_at, self._head.recheck_at)), default=None)

    @property
    def is_unknown(self) -> bool:
        return not (self._head.seq or self._head.generation)

    @property
    def generation(self) -> int:
        return self._head.generation

    def find(self, key: str, message_id: str, arguments: Mapping[str, Any]) -> Call | None:
        """The stored call that stands for this one: the message's own, or one waiting or in doubt.

        A held call with other arguments does not, since the later message may have corrected it.
        """
        if own := next((call for call in self.made_for(message_id) if call.key == key), None):
            return own
        for call in filter(_waits, self._with_key(key)):
            if call.state != "held" or identity(self._arguments[call.id]) == identity(arguments):
                return call
        return None

    def repeated_by(self, new: Call) -> Call | None:
        """An earlier draft's call to the same tool, which `new` may repeat in other words."""
        is_inside_approved = new.attempt_id in self._calls
        own = (new.message_id, digest(new.message_id))
        for earlier in () if is_inside_approved else self.made_for(new.message_id):
            is_alike = earlier.tool == new.tool and earlier.message_id in own
            if is_alike and earlier.attempt_id != new.attempt_id:
                return earlier
        return None

    def same_as(self, same: str) -> list[Call]:
        recent = [call for call in self.in_order() if call.same == same]
        return [*(call for call in self._past.get(same, ()) if call.same == same), *recent]

    def arguments(self, call_id: str) -> dict[str, Any] | None:
        return self._arguments.get(call_id)

    def not_started(self, now: float) -> list[Call]:
        return [c for c in self.in_order() if c.state in NOT_STARTED and now < c.until]

    def seen(self, call_id: str, override: str | None) -> tuple[str, ...]:
        """The keys of a call's cautions, if `override` names them."""
        call = self._calls.get(call_id)
        return tuple(c.key for c in call.cautions) if call and call.warning_id == override else ()

    def is_news(self, event: events.Rechecked) -> bool:
        call = self._calls.get(event.id)
        return call is not None and call.state in NOT_STARTED and _as_checked(call, event) != call

    def running(self, key: str) -> list[str]:
        return [call.id for call in self._with_key(key) if call.state == "running"]

    def _with_key(self, key: str) -> list[Call]:
        return [call for call in self._calls.rows.values() if call.key == key]

    def made_for(self, message_id: str) -> list[Call]:
        recent = [call for call in self._calls.rows.values() if call.is_for(message_id)]
        return sorted([*self._past.get(digest(message_id), ()), *recent], key=_seq)

    def _all(self) -> list[Call]:
        """Every call, oldest first. This loads the past ones."""
        past = {call.id: call for calls in self._past.values() for call in calls}
        return sorted((past | self._calls.rows).values(), key=_seq)

    def get(self, call_id: str, message_id: str) -> Call | None:
        return next((call for call in self.made_for(message_id) if call.id == call_id), None)

    def is_running(self, call_id: str) -> bool:
        return call_id in self._calls and self._calls[call_id].state == "running"

    def result(self, call_id: str) -> Any:
        return self._results.get(call_id, [None])[0]

    def in_order(self) -> list[Call]:
        """The calls that have not ended, and the latest that have, oldest first."""
        return sorted(self._calls.rows.values(), key=_seq)

    def briefed(self) -> list[Call]:
        """The latest calls whose end the agent did not see."""
        unseen = (call for call in self.in_order() if call.reason or call.state == "in-doubt")
        return [call for call in unseen if not call.is_unrun_repeat][-_BRIEFED_CALLS:]

    def waiting(self, now: float) -> list[tuple[Call, WaitingCall]]:
        return [(c, self._view(c)) for c in self.in_order() if _waits(c) and now < c.until]

    def failures(self, now: float) -> list[tuple[WaitingCall, str]]:
        """The approved calls that failed, each with its error's class, until staff dismiss them."""
        failed = (c for c in self.in_order() if _has_failed_unseen(c) and now < c.until)
        return [(self._view(call), call.outcome) for call in failed]

    def unsettled(self) -> list[Call]:
        """The latest calls that have no result, and so no row in the record."""
        calls = self.in_order()
        return [c for c in calls if c.state not in ("done", "failed", "forgotten")][
            -_BRIEFED_CALLS:
        ]

    def outcome(self, call: Call) -> str:
        """A call's result, redacted and cut, or else its error's class or why it was refused."""
        is_done = call.state == "done"
        return as_text(self.result(call.id), SHOWN_CHARACTERS) if is_done else call.outcome

    def overtaken_by(self, event: events.Overtake) -> list[Call]:
        return [
            call
            for call in self._calls.rows.values()
            if call.state in NOT_STARTED
            if (
                call.is_for(event.message_id)
                if event.edited
                else call.message_id != event.message_id
            )
        ]

    def messages_of(self, sender: str | None) -> dict[str, str]:
        return {call.message_id: "" for call in self._all() if sender in (None, call.sender)}

    def exported(self, person: Person, now: float) -> dict[str, Any]:
        calls = [call for call in self._all() if person.id in ("", call.sender)]
        return {"toolCalls": [{"call": self._view(c), "result": self.outcome(c)} for c in calls]}

    def looks_up(self, event: Event[Any]) -> Collection[str]:
        if not isinstance(event, events.ClaimCall):
            return ()
        leaving = (name for call in self._leaving(event.call) for name, _ in _filed(call))
        return {f"past/{name}" for name in (digest(event.call.message_id), *leaving)}

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        effects = self._dispatch(event, now)
        tags = {WAITING_TAG for call in self._calls.rows.values() if _waits(call)}
        tags |= {FAILED_TAG for call in self._calls.rows.values() if _has_failed_unseen(call)}
        tags |= {_customer_tag(c.customer) for c in self._calls.rows.values() if c.customer}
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
            case events.ClaimCall():
                return self._claim(event, now)
            case events.Hold(held, arguments) if self.is_running(held.id):
                self._arguments[held.id] = arguments
                return self._move(held, "held", now)
            case events.Rechecked() if call and call.state in NOT_STARTED:
                return self._checked(call, _as_checked(call, event), now)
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
            case events.Approve():
                return self._approve(_in_state(call, now, "held"), event, now)
            case events.Refuse() if call and _has_failed_unseen(call):
                return self._refuse(call, event, now)
            case events.Refuse():
                return self._refuse(_in_state(call, now, *NOT_STARTED, "in-doubt"), event, now)
            case events.Overtake(_, edited):
                for held in self.overtaken_by(event):
                    self._calls[held.id] = replace(
                        held, is_overtaken=True, edits=held.edits + edited
                    )
                self._recheck_soon(now)
            case events.RecheckSoon():
                self._recheck_soon(now)
            case ForgetEchoes(echoes):
                return self._forget_words(echoes, now)
            case events.ForgetCalls():
                return self._forget(None, now)
            case ForgetPerson(person):
                self.people.remove(person.id)
                return self._forget(person.id, now)
            case ForgetStaff(name):
                self._rewrite(lambda each: replace(each, by=None) if each.by == name else each)
                del self._tags[staff_tag(name)]
            case Tick():
                return self._tick(now)
            case (
                events.Join()
                | events.Hold()
                | events.Rechecked()
                | events.Start()
                | events.Renew()
                | events.Finish()
                | events.Interrupt()
            ):
                pass  # Too late: the call has moved on, or was forgotten.
            case _:
                return self.other(event)
        return []

    def _claim(self, event: events.ClaimCall, now: float) -> list[Effect]:
        new = event.call
        standing = self.find(new.key, new.message_id, event.arguments)
        if standing and (standing.id, standing.state) != (event.in_place_of, "held"):
            self._join(standing, new.message_id)
            return [Reply(standing)]
        if event.generation != self.generation:
            return [Reply(None)]
        made = self.made_for(new.message_id)
        if earlier := self.repeated_by(new):
            new = replace(new, reason="repeat", repeats=earlier.id)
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
        for tag in (_same_tag(new.same), _customer_tag(new.customer)) if new.customer else ():
            self._tags[tag] = _tag_value(new)
        effects: list[Effect] = []
        for outdated in self._with_key(new.key):
            if outdated.state == "held":
                effects += self._move(outdated, "replaced", now)
        effects += self._move(new, "held" if new.reason else "running", now)
        return [*effects, Reply(self._calls[new.id])]

    def _recheck_soon(self, now: float) -> None:
        """Schedule a recheck, late enough for a burst of messages to be read and cost one."""
        if self.not_started(now) and self._head.recheck_at is None:
            self._head.recheck_at = now + _RECHECK_SECONDS

    def _checked(self, before: Call, call: Call, now: float) -> list[Effect]:
        self._calls[call.id] = call
        if call.state == "approved":
            if all(caution.key in call.overridden for caution in call.cautions):
                return []
            call = replace(call, by=None, overridden=(), returns=call.returns + 1)
            call = self._calls[call.id] = replace(call, state="held", until=now + _KEPT_SECONDS)
        elif {c.kind for c in call.cautions} <= {c.kind for c in before.cautions}:
            return []
        told = self._notice(call, {"warning": call.warning, "warningId": call.warning_id})
        text = f"A call to {call.tool} is held, with a warning. {call.warning} Its id is {call.id}"
        told = replace(told, kind="call-warning", text=f"{text}: see `instar-proto calls list`.")
        return [self._logged(call, "warning", call.warning), told]

    def _approve(self, call: Call, event: events.Approve, now: float) -> list[Effect]:
        keys = tuple(caution.key for caution in call.cautions)
        if event.override != call.warning_id and not set(keys) <= set(event.seen):
            lead = "has a warning" if event.override is None else "now has another warning"
            raise StateError(
                f"that call {lead}, and was not approved. {call.warning}"
                f" To have it run all the same, override the warning {call.warning_id}"
            )
        call = replace(call, by=event.by, overridden=tuple(dict.fromkeys((*keys, *event.seen))))
        note = f"Overrode the warning {event.override}: {call.warning}" if keys else ""
        task = RunApproved(self.name, call.tool, call.sender, call.id, id=call.task_id)
        return [*self._move(call, "approved", now, reason=note), task]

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
            if call.message_id != new.message_id and not _has_failed_unseen(call)
        ][:_RECENT_CALLS]

    def _file_away(self, calls: list[Call]) -> None:
        for call in calls:
            del self._calls[call.id]
            self._head.sweep_at = min(call.until, self._head.sweep_at or call.until)
            for name, copy in _filed(call):
                others = () if name == call.same else self._past.get(name, ())
                self._past[name] = [*others, copy]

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
        if call.state in ("in-doubt", "failed"):
            dismissed = self._calls[call.id] = replace(call, is_dismissed=True, by=event.by)
            return [self._logged(dismissed, "dismissed", event.reason)]
        refused = replace(call, by=event.by, outcome=event.reason)
        refused = replace(refused, after=event.after, refused_at=now)
        return [Cancel(call.task_id), *self._move(refused, "refused", now, reason=event.reason)]

    def _move(self, call: Call, state: CallState, now: float, **data: Any) -> list[Effect]:
        was_in_doubt = call.state == "in-doubt"
        until = now + _LASTS.get(state, _KEPT_SECONDS)
        call = self._calls[call.id] = replace(call, state=state, until=until)
        if state not in NOT_STARTED:
            self._arguments.pop(call.id, None)
            call = self._calls[call.id] = replace(call, cautions=(), description="")
        if state == "running":
            return []
        effects: list[Effect] = [
            self._logged(call, state, data.get("reason", data.get("error", "")))
        ]
        # The caller of a call that was never held has its result already.
        is_news = call.reason or was_in_doubt or state == "in-doubt"
        if is_news and state in _FOR_STAFF:
            effects.append(self._notice(call, data))
        return effects

    def _notice(self, call: Call, more: dict[str, Any]) -> Notice:
        """The notice of a call's state. A chat shows its text, so that quotes nothing."""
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
            elif call.state in NOT_STARTED:
                effects += [Cancel(call.task_id), *self._move(call, "expired", now)]
            else:
                del self._calls[call.id]
                self._drop_contents(call)
        if self._head.sweep_at is not None and now >= self._head.sweep_at:
            self._sweep(now)
        if self._head.recheck_at is not None and now >= self._head.recheck_at:
            self._head.recheck_at = None
            effects.append(events.RecheckCalls(self.name))
        return effects

    def _forget(self, person: str | None, now: float) -> list[Effect]:
        """Erase a person's calls, or all. Digests stay, so a redelivery does not run them again."""
        self._head.generation += 1

        def is_theirs(call: Call) -> bool:
            return person is None or person == call.sender or digest(person) == call.customer

        theirs = [call for call in self.in_order() if is_theirs(call)]
        cancels: list[Effect] = [
            Cancel(call.task_id) for call in theirs if call.state == "approved"
        ]

        def erased(call: Call) -> Call:
            if call.state == "forgotten" or not is_theirs(call):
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

    def _forget_words(self, echoes: Echoes, now: float) -> list[Effect]:
        """Remove forgotten words from calls. One that has not started and loses any is refused."""
        effects: list[Effect] = []
        for call in self.in_order():
            if call.state in NOT_STARTED and echoes.is_anywhere_in(self._arguments[call.id]):
                refusal = events.Refuse(call.id, reason="its arguments have been forgotten")
                effects += self._refuse(replace(call, arguments=FORGOTTEN), refusal, now)
        for call_id, result in list(self._results.items()):
            if echoes.is_anywhere_in(result):
                self._results[call_id] = [FORGOTTEN]

        def without(call: Call) -> Call:
            texts = {"arguments": call.arguments, "outcome": call.outcome}
            lost = {name: FORGOTTEN for name, text in texts.items() if echoes.is_in_json(text)}
            if any(echoes.is_anywhere_in(caution.note) for caution in call.cautions):
                call = replace(call, cautions=tuple(replace(c, note="") for c in call.cautions))
            return replace(call, **lost) if lost else call

        self._rewrite(without)
        return effects

    def _drop_contents(self, call: Call) -> None:
        self._arguments.pop(call.id, None)
        if call.customer and self._tags.get(_same_tag(call.same)) == _tag_value(call):
            del self._tags[_same_tag(call.same)]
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
            tuple(f"{CAUTIONS[caution.kind]}." for caution in call.cautions),
            call.warning_id,
            refused_before=call.was_refused,
        )


def overtake(topic: str, message_id: str, *, edited: bool = False) -> Flow[None]:
    """Mark the held calls that a new message, or a change to their own, may have outdated."""
    event = events.Overtake(message_id, edited)
    if (yield from flow.read(Calls, topic, lambda m, _: m.overtaken_by(event), queued=True)):
        yield from flow.send(Calls, topic, event)


def recheck_others(topic: str, sender: str | None) -> Flow[None]:
    """What a customer says in one conversation may forbid a call that waits in another."""
    for name in (yield from _others(topic, digest(sender))) if sender else ():
        if (yield from flow.read(Calls, name, Calls.not_started, queued=True)):
            yield from flow.send(Calls, name, events.RecheckSoon())


def same_calls(same: str) -> Flow[list[Call]]:
    """One customer's calls that share this `Call.same`, from all their conversations."""
    found: list[Call] = []
    for _, name in (yield from flow.tagged(Calls, _same_tag(same), _MAX_SAME)):
        found += yield from flow.read(Calls, name, lambda m, _: m.same_as(same), queued=True)
    return found


def calls_elsewhere(topic: str, customer: str) -> Flow[list[Call]]:
    """A customer's latest calls in their other conversations that have acted or may."""
    found: list[Call] = []
    for name in (yield from _others(topic, customer)):
        calls = yield from flow.read(Calls, name, lambda m, _: m.in_order(), queued=True)
        found += [call for call in calls if call.customer == customer and call.may_act]
    return sorted(found, key=lambda call: (_waits(call), call.at))[-2 * _BRIEFED_CALLS :]


def _others(topic: str, customer: str) -> Flow[list[str]]:
    tagged = yield from flow.tagged(Calls, _customer_tag(customer), _MAX_RELATED + 1)
    return [name for _, name in tagged if name != topic]


def _same_tag(same: str) -> str:
    return f"same/{same}"


def _customer_tag(customer: str) -> str:
    return f"customer/{customer}"


def _tag_value(call: Call) -> str:
    return f"{iso(call.at)} {call.seq}"


def _as_checked(call: Call, event: events.Rechecked) -> Call:
    marked = replace(call, items_mark=event.items_mark, words_mark=event.words_mark)
    return replace(marked, cautions=event.cautions)


def _seq(call: Call) -> int:
    return call.seq


def _filed(call: Call) -> Iterator[tuple[str, Call]]:
    """A call's copy for each message that it was made for, under that message's digest.

    A call that is done or refused also has a copy under `Call.same`.
    """
    if call.same and call.state in ("done", "refused"):
        yield call.same, call
    for message_id in (call.message_id, *call.also_for):
        name = message_id if call.state == "forgotten" else digest(message_id)
        yield name, replace(call, also_for=(message_id,) if message_id != call.message_id else ())


def _waits(call: Call) -> bool:
    return call.state in NOT_STARTED or (call.state == "in-doubt" and not call.is_dismissed)


def _has_failed_unseen(call: Call) -> bool:
    """Whether an approved call failed with no agent there to see, and awaits a person."""
    return call.state == "failed" and bool(call.reason) and not call.is_dismissed


def _in_state(call: Call | None, now: float, *states: CallState) -> Call:
    if call is None or call.state == "forgotten":
        raise NotFound("there is no such call")
    state = "expired" if call.state in NOT_STARTED and now >= call.until else call.state
    if state not in states:
        raise StateError(f"that call {STANDING[state]}")
    return call
