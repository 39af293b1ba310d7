"""The router: it takes a call from door to door until one answers or none is left.

A call is always in one place: running an attempt, or waiting for a slot. A swap inherits the slot
that its failed attempt frees. The router keeps each attempt's deadline as well as telling the host
of it, so a door that is slow to cancel delays no caller.
"""

import math
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.machine import (
    Abandoned,
    Cancel,
    Done,
    Effect,
    Event,
    Failed,
    Machine,
    Resolve,
    Tick,
)
from instar_proto.questions import Answer, Question
from instar_proto.questions.offline import answer_offline
from instar_proto.routing._breaker import Breaker
from instar_proto.routing._policy import Policy
from instar_proto.routing._table import OFFLINE, Chain, Route
from instar_proto.routing.events import Attempt, AttemptRecord, Call, DoorResult, Report

_LEAST_FOR_A_SWAP = 0.25
_TIMED_OUT = DoorResult("timeout")


def offline_answer(question: Question[Any]) -> Answer:
    text = answer_offline(question)
    return Answer(failure="no_door") if text is None else Answer(text, None, OFFLINE, True)


class RouterStatistics(Struct, frozen=True, rename="camel"):
    running: int
    waiting: int
    open_until: dict[str, float]
    """The doors whose breakers are not closed."""


class _Trip(Struct, eq=False):
    """A call on its way."""

    id: str
    question: Question[Any]
    route: Route
    untried: list[str]
    budget_end: float
    door: str = ""
    since: float = 0
    until: float = 0
    """The end of its attempt, or of its wait."""
    failure: Answer | None = None
    """The first door's. Once there is one, a further attempt is a swap."""


class Router(Machine):
    kind = "router"
    stored = False

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._policy = policy
        self._doors = {chain: policy.doors(chain) for chain in get_args(Chain)}
        self._breakers = {
            door: Breaker(policy.open_for) for doors in self._doors.values() for door in doors
        }
        self._running: dict[str, _Trip] = {}
        self._waiting: list[_Trip] = []
        self._attempts = 0
        self._effects: list[Effect] = []

    def statistics(self) -> RouterStatistics:
        windows = {door: breaker.open_until for door, breaker in self._breakers.items()}
        opened = {door: until for door, until in windows.items() if until is not None}
        return RouterStatistics(len(self._running), len(self._waiting), opened)

    @property
    def deadline(self) -> float | None:
        trips = (*self._running.values(), *self._waiting)
        return min([trip.until for trip in trips]) if trips else None

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        effects = self._effects = []
        if isinstance(event, Call):
            route = event.route
            end = math.inf if route.budget is None else now + route.budget
            doors = list(self._doors[route.chain])
            self._next_door(_Trip(event.id, event.question, route, doors, end), now)
        elif isinstance(event, Done):
            self._ended(event.id, event.value, now)
        elif isinstance(event, Failed):
            result = _TIMED_OUT if event.reason == "timeout" else DoorResult("error")
            self._ended(event.id, result, now)
        elif isinstance(event, Abandoned):
            self._abandon(event.id, now)
        elif isinstance(event, Tick):
            self._time_out(now)
        else:
            raise self.unexpected(event)
        if self._waiting:
            self._serve_waiting(now)
        self._effects = []  # They hold message text.
        return effects

    def _next_door(self, trip: _Trip, now: float) -> None:
        policy = self._policy
        while trip.untried and not self._is_out_of_time(trip, now):
            door = trip.door = trip.untried.pop(0)
            if trip.failure and not trip.route.gating and door in policy.framed:
                continue
            if door == OFFLINE:
                answer = offline_answer(trip.question)
                if answer.failure:
                    continue
                if trip.failure:
                    self._report(trip, "ok")
                self._effects.append(Resolve(trip.id, answer))
            elif self._breakers[door].refuses(now):
                self._refuse(trip, "circuit_open", now)
            elif self._has_slot(trip):
                self._start(trip, now)
            elif len(self._waiting) < policy.max_waiting:
                trip.until = min(now + policy.max_wait, trip.budget_end)
                self._waiting.append(trip)
            else:
                self._refuse(trip, "capacity", now)
            return
        self._effects.append(Resolve(trip.id, trip.failure or Answer(failure="no_door")))

    def _is_out_of_time(self, trip: _Trip, now: float) -> bool:
        return trip.failure is not None and trip.budget_end - now <= _LEAST_FOR_A_SWAP

    def _has_slot(self, trip: _Trip) -> bool:
        policy, running = self._policy, self._running
        if len(running) >= policy.max_running:
            return False
        if len(running) < policy.max_background or not trip.route.is_background:
            return True
        return sum(other.route.is_background for other in running.values()) < policy.max_background

    def _start(self, trip: _Trip, now: float) -> None:
        policy, door = self._policy, trip.door
        limit = policy.limit(door, trip.route, is_swap=trip.failure is not None)
        limit = min(limit, trip.budget_end - now)
        trip.since, trip.until = now, now + limit
        self._attempts += 1
        attempt_id = str(self._attempts)
        self._running[attempt_id] = trip
        self._breakers[door].started(attempt_id)
        tier = policy.tier(door, trip.route)
        self._effects.append(Attempt(door, tier, limit, trip.question, id=attempt_id))

    def _ended(self, attempt_id: str, result: DoorResult, now: float) -> None:
        trip = self._running.pop(attempt_id, None)
        if trip is None:
            return
        breaker, outcome = self._breakers[trip.door], result.outcome
        if outcome == "unavailable":
            # As if it had never been listed: the next door takes its place, not a swap's.
            breaker.withdrawn(attempt_id)
            self._report(trip, outcome, detail=result.detail)
            self._next_door(trip, now)
            return
        breaker.ended(attempt_id, outcome == "rate_limited", result.retry_after, now)
        self._effects.append(Report(self._record(trip, result, now)))
        if outcome == "ok":
            self._effects.append(Resolve(trip.id, Answer(result.text, None, trip.door)))
        else:
            self._swap(trip, outcome, now)

    def _refuse(self, trip: _Trip, failure: str, now: float) -> None:
        self._report(trip, failure)
        self._swap(trip, failure, now)

    def _swap(self, trip: _Trip, failure: str, now: float) -> None:
        if not trip.route.gating and (trip.failure or failure == "bad_output"):
            trip.untried.clear()
        trip.failure = trip.failure or Answer(failure=failure, door=trip.door)
        self._next_door(trip, now)

    def _serve_waiting(self, now: float) -> None:
        for trip in list(self._waiting):
            if now >= trip.until or self._is_out_of_time(trip, now):
                self._waiting.remove(trip)
                self._refuse(trip, "capacity", now)
            elif self._breakers[trip.door].refuses(now):
                self._waiting.remove(trip)
                self._refuse(trip, "circuit_open", now)
            elif self._has_slot(trip):
                self._waiting.remove(trip)
                self._start(trip, now)

    def _time_out(self, now: float) -> None:
        for attempt_id, trip in list(self._running.items()):
            if trip.until <= now:
                self._effects.append(Cancel(attempt_id))
                self._ended(attempt_id, _TIMED_OUT, now)

    def _abandon(self, call_id: str, now: float) -> None:
        self._waiting = [trip for trip in self._waiting if trip.id != call_id]
        for attempt_id, trip in list(self._running.items()):
            if trip.id == call_id:
                del self._running[attempt_id]
                self._breakers[trip.door].withdrawn(attempt_id)
                record = replace(self._record(trip, _TIMED_OUT, now), outcome="cancelled")
                self._effects += [Cancel(attempt_id), Report(record)]

    def _record(self, trip: _Trip, result: DoorResult, now: float) -> AttemptRecord:
        tier, seconds = self._policy.tier(trip.door, trip.route), max(0.0, now - trip.since)
        is_swap, is_clamped = trip.failure is not None, tier != trip.route.tier
        component = trip.question.component
        return result.record(trip.id, component, trip.door, tier, seconds, is_swap, is_clamped)

    def _report(self, trip: _Trip, outcome: str, detail: str | None = None) -> None:
        component, is_swap = trip.question.component, trip.failure is not None
        record = AttemptRecord(trip.id, component, trip.door, outcome, swap=is_swap, detail=detail)
        self._effects.append(Report(record))
