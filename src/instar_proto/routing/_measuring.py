"""Measuring a door on labelled cases, with the live prompts, readers and tiers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct, field

from instar_proto import flow
from instar_proto.errors import TaskFailed
from instar_proto.flow import Flow
from instar_proto.machine import Task
from instar_proto.questions import Answer, Question
from instar_proto.routing._doors import OFFLINE, Route
from instar_proto.routing._usage import Admit, Attempted, Usage
from instar_proto.routing.events import Attempt, DoorResult
from instar_proto.routing.machine import offline_answer
from instar_proto.routing.settings import RoutingSettings
from instar_proto.text import comparable

PATIENCE = 60.0
"""The least time that a case gets, so that a slow model's accuracy is still measured."""
CAPPED = "the daily cap is reached"
_FAILURES_IN_A_ROW = 3
_FINAL = ("rate_limited", "unavailable")
_BACKGROUND = Route(chain="SORT")


class Case(Struct, frozen=True):
    """A labelled case. `expect` is a part of the typed reply, as JSON. See `fits`."""

    id: str
    question: Question[Any]
    expect: Any


Cases: TypeAlias = Mapping[str, Sequence[Case]]
"""Labelled cases, by component."""


class Score(Struct, rename="camel"):
    """One door on one question. Both rates are shares of the cases asked, failed ones included."""

    question: str
    door: str
    model: str | None
    cases: int
    time_limit: float
    """The live limit. An answer that took longer is `late`: in use it would be a timeout."""
    asked: int = 0
    correct: int = 0
    unparseable: int = 0
    """Refused, cut off, or not in the shape asked for."""
    failed: int = 0
    late: int = 0
    accuracy: float | None = None
    unparseable_rate: float | None = None
    median_seconds: float | None = None
    p95_seconds: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    missed: list[str] = field(default_factory=list)
    """Ids of the cases that were not answered correctly."""
    trouble: str | None = None
    """The last failure's cause, or why cases were left out."""

    @property
    def is_whole(self) -> bool:
        return self.asked == self.cases and not self.failed


class Measured(Task, frozen=True):
    """One more case, or turn of a conversation, is done."""


def fits(expected: Any, actual: Any) -> bool:
    """Whether a reply matches what a case expects.

    Objects may have more keys; lists match in length, in any order.

    Text matches in any case or spacing, and `{"contains": WORDS}` matches text that holds them.
    """
    if isinstance(expected, dict):
        if isinstance(actual, str) and isinstance(words := expected.get("contains"), str):
            return comparable(words) in comparable(actual)
        return isinstance(actual, dict) and all(
            k in actual and fits(v, actual[k]) for k, v in expected.items()
        )
    if isinstance(expected, list):
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            return False
        rest = list(actual)
        for item in expected:
            index = next((i for i, other in enumerate(rest) if fits(item, other)), None)
            if index is None:
                return False
            del rest[index]
        return True
    if isinstance(expected, str) and isinstance(actual, str):
        return comparable(expected) == comparable(actual)
    return bool(expected == actual) and isinstance(expected, bool) == isinstance(actual, bool)


def measure(
    settings: RoutingSettings, doors: Sequence[str], cases: Cases, *, is_job: bool = False
) -> Flow[list[Score]]:
    """Put each case to each door, one at a time, with no swap and no breaker.

    A job is background work under the daily cap. Otherwise `Measured` reports the progress.
    """
    scores = []
    for component, its_cases in cases.items():
        for door in doors:
            scores.append((yield from _score(settings, door, component, its_cases, is_job)))
    return scores


def _score(
    settings: RoutingSettings, door: str, component: str, cases: Sequence[Case], is_job: bool
) -> Flow[Score]:
    policy, route = settings.policy(door), settings.route(component)
    tier = policy.tier(door, route)
    limit = policy.first_limit(door, route)
    score = Score(component, door, settings.door(door).models.get(tier), len(cases), limit)
    times: list[float] = []
    in_a_row = 0
    for case in cases:
        if is_job and not (yield from _admitted(settings, door, component)):
            score.trouble = CAPPED
            break
        result, seconds = yield from put_to_door(settings, door, case.question)
        if result.outcome != "unavailable":
            _count(score, case, result)
        if result.outcome in ("ok", "bad_output"):
            times.append(seconds)
            in_a_row = 0
        else:
            score.trouble = result.detail or result.outcome
            in_a_row += 1
        if not is_job:
            yield from flow.perform(Measured())
        if is_given_up(result, in_a_row):
            break
    if score.asked:
        score.accuracy = score.correct / score.asked
        score.unparseable_rate = score.unparseable / score.asked
    if times:
        times.sort()
        score.late = sum(seconds > limit for seconds in times)
        score.median_seconds, score.p95_seconds = (
            round(times[math.ceil(share * len(times)) - 1], 3) for share in (0.5, 0.95)
        )
    return score


def _admitted(settings: RoutingSettings, door: str, component: str) -> Flow[bool]:
    if door == OFFLINE or not settings.has_cap:
        return True
    return (yield from flow.send(Usage, "", Admit("", component, _BACKGROUND)))


def is_given_up(result: DoorResult, failures_in_a_row: int) -> bool:
    return result.outcome in _FINAL or failures_in_a_row >= _FAILURES_IN_A_ROW


def put_to_door(
    settings: RoutingSettings, door: str, question: Question[Any]
) -> Flow[tuple[DoorResult, float]]:
    """One attempt at the live tier, counted as usage. Gives its result and its seconds."""
    policy, route = settings.policy(door), settings.route(question.component)
    tier, limit = policy.tier(door, route), max(policy.first_limit(door, route), PATIENCE)
    start = yield from flow.now()
    if door == OFFLINE:
        text = offline_answer(question).text
        lacking = DoorResult("unavailable", detail="no provider for this question")
        result = lacking if text is None else DoorResult("ok", text)
    else:
        try:
            result = yield from flow.perform(Attempt(door, tier, limit, question))
        except TaskFailed as failure:
            result = DoorResult("timeout" if failure.reason == "timeout" else "error")
    seconds = max(0.0, (yield from flow.now()) - start)
    if door != OFFLINE:
        record = result.record("", "eval", door, tier, seconds)
        yield from flow.send(Usage, "", Attempted(record))
    return result, seconds


def _count(score: Score, case: Case, result: DoorResult) -> None:
    reply = case.question.read(Answer(result.text)) if result.outcome == "ok" else None
    is_correct = reply is not None and fits(case.expect, msgspec.to_builtins(reply))
    is_failure = result.outcome not in ("ok", "bad_output")
    score.asked += 1
    score.correct += is_correct
    score.failed += is_failure
    score.unparseable += reply is None and not is_failure
    score.input_tokens += result.input_tokens or 0
    score.output_tokens += result.output_tokens or 0
    if not is_correct:
        score.missed.append(case.id)
