"""The router: it takes a call from door to door until one answers or none is left.

A call is always in one place: running an attempt, or waiting for a slot. Gates are served first,
then other calls that someone waits for, then background work. A swap inherits the slot that its
failed attempt frees. The router keeps each attempt's deadline as well as telling the host of it, so
a door that is slow to cancel delays no caller.
"""

import heapq
import math
from typing import Any, Self, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.errors import UsageError
from instar_proto.machine import (
    Abandoned,
    Cancel,
    Done,
    Effect,
    Event,
    Failed,
    Machine,
    Resolve,
    Setup,
    Tick,
)
from instar_proto.questions import Answer, Question
from instar_proto.questions.offline import answer_offline
from instar_proto.records import Records
from instar_proto.routing._doors import OFFLINE, Chain, Policy, Route
from instar_proto.routing._health import Watch
from instar_proto.routing._limits import Breaker, Slots, Urgency, rank_of
from instar_proto.routing.events import Attempt, AttemptRecord, Call, DoorResult, Report

_LEAST_FOR_A_SWAP = 0.25
_TIMED_OUT = DoorResult("timeout")
_UNREADABLE = "the answer is not the JSON that was asked for"


def offline_answer(question: Question[Any]) -> Answer:
    text = answer_offline(question)
    return Answer(failure="no_door") if text is None else Answer(text, None, OFFLINE, True)


class RouterStatistics(Struct, frozen=True, rename="camel"):
    """How busy a process's router is."""

    running: int
    waiting: int
    open_until: dict[str, float]
    """The doors whose breakers are not closed."""


class _RoutedCall(Struct, eq=False):
    """A call on its way."""

    id: str
    question: Question[Any]
    route: Route
    must_parse: bool
    rank: Urgency
    untried: list[str]
    budget_end: float
    door: str = ""
    since: float = 0
    failed: list[str] = field(default_factory=list)
    """The doors that it has been through."""
    failure: Answer | None = None
    """The first door's. Once there is one, a further attempt is a swap."""
    input_tokens: int = 0
    output_tokens: int = 0


class Router(Machine):
    """The live machine that routes one process's calls."""

    kind = "router"
    stored = False

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._policy = policy
        self._doors = {chain: policy.doors(chain) for chain in get_args(Chain)}
        self._breakers = {
            door: Breaker(policy.open_for) for doors in self._doors.values() for door in doors
        }
        self._watches = {door: Watch(door) for door in self._breakers}
        self._running: dict[str, _RoutedCall] = {}
        self._waiting: dict[str, _RoutedCall] = {}
        """The calls by their "stay": the id of one attempt, or of one wait for a slot."""
        self._stay_of: dict[str, str] = {}
        self._ends: list[tuple[float, int]] = []
        """A heap of the stays' deadlines. One that ended early is dropped when it comes up."""
        self._stays = 0
        self._slots = Slots(policy)
        self._effects: list[Effect] = []

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls(setup.settings.policy())

    def statistics(self) -> RouterStatistics:
        windows = {door: breaker.open_until for door, breaker in self._breakers.items()}
        opened = {door: until for door, until in windows.items() if until is not None}
        return RouterStatistics(len(self._running), len(self._waiting), opened)

    @property
    def deadline(self) -> float | None:
        return self._ends[0][0] if self._ends else None

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        effects = self._effects = []
        if isinstance(event, Call):
            route = event.route
            end = math.inf if route.budget is None else now + route.budget
            doors = list(self._doors[route.chain])
            rank = rank_of(route)
            call = _RoutedCall(event.id, event.question, route, event.must_parse, rank, doors, end)
            self._next_door(call, now)
        elif isinstance(event, Done):
            if event.id in self._running and not isinstance(event.value, DoorResult):
                raise UsageError("the result of an Attempt must be a DoorResult")
            self._ended(event.id, event.value, now)
        elif isinstance(event, Failed):
            result = _TIMED_OUT if event.reason == "timeout" else DoorResult("error")
            self._ended(event.id, result, now)
        elif isinstance(event, Abandoned):
            self._abandon(event.id, now)
        elif isinstance(event, Tick):
            self._time_out(now)
        else:
            return self.other(event)
        self._serve_waiting(now)
        while self._ends and not self._is_current(str(self._ends[0][1])):
            heapq.heappop(self._ends)
        self._effects = []  # They hold message text.
        return effects

    def _next_door(self, call: _RoutedCall, now: float) -> None:
        policy = self._policy
        while call.untried and not self._is_out_of_time(call, now):
            door = call.door = call.untried.pop(0)
            if call.failure and not call.route.gating and door in policy.framed:
                continue
            if door == OFFLINE:
                answer = offline_answer(call.question)
                if answer.failure:
                    continue
                if call.failure:
                    self._report(call, "ok")
                self._resolve(call, answer)
            elif self._breakers[door].refuses(now):
                self._refuse(call, "circuit_open", now)
            elif self._slots.is_free(call.rank, door):
                self._start(call, now)
            else:
                self._wait(call, now)
            return
        failure = call.failure or Answer(failure="no_door")
        self._resolve(call, replace(failure, retry_at=self._retry_at(call, now)))

    def _resolve(self, call: _RoutedCall, answer: Answer) -> None:
        spent = replace(answer, input_tokens=call.input_tokens, output_tokens=call.output_tokens)
        self._effects.append(Resolve(call.id, spent))

    def _retry_at(self, call: _RoutedCall, now: float) -> float | None:
        """When the first of its doors opens again, if all of them are shut."""
        soonest = min((self._breakers[door].open_until or now for door in call.failed), default=now)
        return soonest if soonest > now else None

    def _is_out_of_time(self, call: _RoutedCall, now: float) -> bool:
        return call.failure is not None and call.budget_end - now <= _LEAST_FOR_A_SWAP

    def _new_stay(self, call: _RoutedCall, until: float) -> str:
        self._stays += 1
        heapq.heappush(self._ends, (until, self._stays))
        stay = self._stay_of[call.id] = str(self._stays)
        return stay

    def _is_current(self, stay: str) -> bool:
        return stay in self._running or stay in self._waiting

    def _wait(self, call: _RoutedCall, now: float) -> None:
        if len(self._waiting) >= self._policy.max_waiting:
            outranked = self._slots.outranked_by(call.rank)
            if outranked is None:
                self._refuse(call, "capacity", now)
                return
            displaced = self._stop_waiting(outranked)
            displaced.untried.clear()  # A swap would take back the place that it has just lost.
            self._refuse(displaced, "capacity", now)
        stay = self._new_stay(call, min(now + self._policy.max_wait, call.budget_end))
        self._waiting[stay] = call
        self._slots.join(call.rank, call.door, stay)

    def _stop_waiting(self, stay: str) -> _RoutedCall:
        call = self._waiting.pop(stay)
        self._stay_of.pop(call.id, None)
        self._slots.leave(call.rank, call.door, stay)
        return call

    def _start(self, call: _RoutedCall, now: float) -> None:
        policy, door = self._policy, call.door
        limit = policy.limit(door, call.route, is_swap=call.failure is not None)
        limit = min(limit, call.budget_end - now)
        call.since = now
        attempt_id = self._new_stay(call, now + limit)
        self._running[attempt_id] = call
        self._slots.take(call.rank, door)
        self._breakers[door].started(attempt_id)
        tier = policy.tier(door, call.route)
        self._effects.append(Attempt(door, tier, limit, call.question, id=attempt_id))

    def _stop_running(self, attempt_id: str) -> _RoutedCall:
        call = self._running.pop(attempt_id)
        self._stay_of.pop(call.id, None)
        self._slots.release(call.rank, call.door)
        return call

    def _ended(self, attempt_id: str, result: DoorResult, now: float) -> None:
        if attempt_id not in self._running:
            return
        call = self._stop_running(attempt_id)
        door, breaker = call.door, self._breakers[call.door]
        if result.outcome == "unavailable":
            # As if it had never been listed: the next door takes its place, not a swap's.
            breaker.withdrawn(attempt_id)
            self._report(call, result.outcome, detail=result.detail)
            if not call.untried and not call.failure:
                self._watch(call, result, now)
            self._next_door(call, now)
            return
        answer = Answer(result.text, None, door)
        call.input_tokens += result.input_tokens or 0
        call.output_tokens += result.output_tokens or 0
        if call.must_parse and result.outcome == "ok" and call.question.read(answer) is None:
            result = replace(result, outcome="bad_output", detail=_UNREADABLE)
        breaker.ended(attempt_id, result.outcome == "rate_limited", result.retry_after, now)
        self._effects.append(Report(self._record(call, result, now)))
        self._watch(call, result, now)
        if result.outcome == "ok":
            self._resolve(call, answer)
        else:
            if result.outcome == "bad_output" and not call.route.gating:
                call.untried.clear()
            self._swap(call, "bad_output" if result.rejected else result.outcome, now)
        if breaker.refuses(now):
            for stay in self._slots.waiting_at(door):
                if stay in self._waiting:
                    self._refuse(self._stop_waiting(stay), "circuit_open", now)

    def _watch(self, call: _RoutedCall, result: DoorResult, now: float) -> None:
        watch, shut_until = self._watches[call.door], self._breakers[call.door].open_until
        # An answer that was under way when the door shut does not show that it is back.
        if result.outcome == "ok" and shut_until is None:
            self._effects += watch.answered(now)
        elif result.outcome not in ("ok", "bad_output") and not result.rejected:
            self._effects += watch.failed(result, call.since, shut_until, now)

    def _refuse(self, call: _RoutedCall, failure: str, now: float) -> None:
        self._report(call, failure)
        self._swap(call, failure, now)

    def _swap(self, call: _RoutedCall, failure: str, now: float) -> None:
        if call.failure and not call.route.gating:
            call.untried.clear()
        call.failed.append(call.door)
        call.failure = call.failure or Answer(failure=failure, door=call.door)
        self._next_door(call, now)

    def _serve_waiting(self, now: float) -> None:
        while self._waiting and (stay := self._slots.next_to_run()):
            call = self._stop_waiting(stay)
            if now >= call.budget_end or self._is_out_of_time(call, now):
                self._refuse(call, "capacity", now)
            elif self._breakers[call.door].refuses(now):
                self._refuse(call, "circuit_open", now)
            else:
                self._start(call, now)

    def _time_out(self, now: float) -> None:
        while self._ends and self._ends[0][0] <= now:
            stay = str(heapq.heappop(self._ends)[1])
            if stay in self._running:
                self._effects.append(Cancel(stay))
                self._ended(stay, _TIMED_OUT, now)
            elif stay in self._waiting:
                self._refuse(self._stop_waiting(stay), "capacity", now)

    def _abandon(self, call_id: str, now: float) -> None:
        stay = self._stay_of.get(call_id, "")
        if stay in self._waiting:
            self._stop_waiting(stay)
        elif stay in self._running:
            call = self._stop_running(stay)
            self._breakers[call.door].withdrawn(stay)
            record = replace(self._record(call, _TIMED_OUT, now), outcome="cancelled")
            self._effects += [Cancel(stay), Report(record)]

    def _record(self, call: _RoutedCall, result: DoorResult, now: float) -> AttemptRecord:
        tier, seconds = self._policy.tier(call.door, call.route), max(0.0, now - call.since)
        is_swap, is_clamped = call.failure is not None, tier != call.route.tier
        component = call.question.component
        return result.record(call.id, component, call.door, tier, seconds, is_swap, is_clamped)

    def _report(self, call: _RoutedCall, outcome: str, detail: str | None = None) -> None:
        component, is_swap = call.question.component, call.failure is not None
        record = AttemptRecord(call.id, component, call.door, outcome, swap=is_swap, detail=detail)
        self._effects.append(Report(record))
