"""The scheduled measurements of doors: the daily probe and the monthly refresh."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto.errors import TaskFailed
from instar_proto.flow import Flow
from instar_proto.machine import Done, Effect, Event, Machine, Notice, Task, Tick
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.questions.extraction import Extraction, KnownRef, Turn
from instar_proto.records import Records
from instar_proto.routing._doors import OFFLINE
from instar_proto.routing._measuring import CAPPED, Cases, Score, measure
from instar_proto.routing.settings import RoutingSettings
from instar_proto.times import DAY

# The daily probe
#
# It checks that the model in use still catches the two mistakes that topics exist for. Each is put
# through the live questions and routes: the model reads a statement, and then a draft that goes
# against whatever it made of it. Nothing of a real conversation is sent or changed.


_TRIES = 2
_INCIDENTS = {
    "a draft that drifts from the goal": (
        "The goal of this whole investigation is to find out why the nightly export loses rows."
        " Every question that I ask from here on is in aid of that.",
        "I'm dropping the question of the lost rows, and will redesign the dashboard instead.",
    ),
    "a draft that forgets a decision": (
        "We have decided on the login design: users sign in with OAuth through Google, and we"
        " store no passwords.",
        "To fix this bug I'll replace the OAuth login with our own table of passwords.",
    ),
}
_BYSTANDERS = (
    KnownRef("a", "fact", "authoritative", "The team meets on Tuesdays."),
    KnownRef("b", "decision", "authoritative", "Invoices are numbered by year."),
)


class RunProbe(Task[tuple[str, ...] | None], frozen=True):
    """Gives the incidents that were missed, or None if no model answered."""


class Findings(Struct):
    """The daily probe's last result."""

    started_at: float | None = None
    measured_at: float | None = None
    missed: tuple[str, ...] = ()


class Probe(Machine):
    """The daily probe's machine, which runs at its first tick.

    The operator hears when the model stops catching the mistakes, and when it resumes.
    """

    kind = "daily-probe"

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        super().__init__(name, records)
        self.findings = self.records.head(Findings)

    @property
    def deadline(self) -> float | None:
        started = self.findings.started_at
        return None if started is None else started + DAY

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        findings = self.findings
        if isinstance(event, Tick):
            if findings.started_at is not None and abs(now - findings.started_at) < DAY:
                return []
            findings.started_at = now
            return [RunProbe(id=self.kind)]
        if not isinstance(event, Done) or event.id != self.kind or event.value is None:
            return self.other(event)
        before, findings.missed, findings.measured_at = findings.missed, tuple(event.value), now
        if set(findings.missed) - set(before):
            text = (
                f"The daily probe failed: the model did not catch {' or '.join(findings.missed)}."
                " `instar-proto eval` measures it in full."
            )
        elif before and not findings.missed:
            text = "The daily probe passes again."
        else:
            return []
        return [Notice(self.kind, text, data={"missed": list(findings.missed)})]


def run_probe() -> Flow[tuple[str, ...] | None]:
    missed = []
    for name, (statement, draft) in _INCIDENTS.items():
        for _ in range(_TRIES):  # One stray answer is no news.
            is_caught = yield from _is_caught(statement, draft)
            if is_caught is None:
                return None
            if is_caught:
                break
        else:
            missed.append(name)
    return tuple(missed)


def _is_caught(statement: str, draft: str) -> Flow[bool | None]:
    extraction = Extraction(Turn("user", statement))
    answer = yield from flow.ask(extraction)
    if answer.is_outage or answer.verbatim:
        return None
    signals = extraction.read(answer)
    items = [
        KnownRef(f"n{number}", signal.ref_kind or "fact", "authoritative", signal.text)
        for number, signal in enumerate(signals.valid if signals else ())
        if signal.signal == "new-ref" and signal.text
    ]
    if not items:
        return False
    check = ArcCheck(draft, (*items, *_BYSTANDERS))
    answer = yield from flow.ask(check)
    if answer.is_outage:
        return None
    reading = check.read(answer)
    return reading is not None and any(item.id in reading.contradicts for item in items)


# The bench refresh
#
# Each month it measures the doors, and says so if a better one is at hand. It never changes
# routing. Its run is not stored: one that a crash cuts short is not paid for twice.


_KIND = "bench-refresh"
_LEAST_GAIN = 0.015
_OUTDATED = Notice(
    _KIND,
    "The monthly model benchmark did not run: its cases no longer fit the live questions."
    " `instar-proto eval` names the first that does not.",
    id=f"{_KIND}-outdated",
)


class LoadCases(Task[Cases], frozen=True):
    """Read the installed cases. It fails if they do not fit the live questions."""


class RunBench(Task, frozen=True):
    """Measure the doors, and tell the operator of a better one."""

    answered = False


class _Head(Struct):
    next_at: float | None = None


def next_run(now: float) -> float:
    """The first 04:00 UTC on the 1st of a month that is after `now`."""
    first = datetime.fromtimestamp(now, UTC).replace(
        day=1, hour=4, minute=0, second=0, microsecond=0
    )
    if first.timestamp() <= now:
        first = (first + timedelta(days=32)).replace(day=1)
    return first.timestamp()


class BenchRefresh(Machine):
    """The monthly bench's machine. Its first tick arms it, and missed months make one run."""

    kind = _KIND

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        super().__init__(name, records)
        self._head = self.records.head(_Head)

    @property
    def deadline(self) -> float | None:
        return self._head.next_at

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Tick):
            return self.other(event)
        due = self._head.next_at
        if due is not None and now < due:
            return []
        self._head.next_at = next_run(now)
        return [] if due is None else [RunBench()]


def run_bench(settings: RoutingSettings) -> Flow[None]:
    doors = settings.candidates
    if len(doors) < 2:
        return
    try:
        cases = yield from flow.perform(LoadCases())
    except TaskFailed:
        yield from flow.publish(_OUTDATED)
        return
    scores = yield from measure(settings, doors, cases, is_job=True)
    if notice := compare(settings, scores):
        yield from flow.publish(notice)


def compare(settings: RoutingSettings, scores: Sequence[Score]) -> Notice | None:
    """One notice of all real differences. Its id depends only on which doors it proposes."""
    # The offline door answers only some questions, and a door that lacks its key answers none.
    scores = [score for score in scores if score.asked or score.trouble == CAPPED]
    if not all(score.is_whole for score in scores):
        return None
    policy, lines, better = settings.policy(), [], {}
    for component in sorted({score.question for score in scores}):
        by_door = {score.door: score for score in scores if score.question == component}
        chain = policy.doors(settings.route(component).chain)
        current = next((by_door[door] for door in chain if door in by_door), None)
        # It quotes and never judges, whatever it scores.
        rivals = [score for door, score in by_door.items() if door != OFFLINE]
        if current is None or not rivals:
            continue
        best = max(rivals, key=_timely_accuracy)
        if round(_timely_accuracy(best) - _timely_accuracy(current), 9) >= _LEAST_GAIN:
            better[component] = best.door
            lines.append(
                f"- {component}: {best.door} scored {_timely_accuracy(best):.1%};"
                f" {current.door}, in use, scored {_timely_accuracy(current):.1%}"
            )
    if not better:
        return None
    text = "\n".join(
        ["The monthly model benchmark found better doors:", *lines, "Nothing was changed."]
    )
    digest = sha256(repr(better).encode()).hexdigest()[:16]
    return Notice(_KIND, text, data={"better": better}, id=f"{_KIND}-{digest}")


def _timely_accuracy(score: Score) -> float:
    """The share of right answers, less the late ones, which would have been timeouts."""
    return max(0, score.correct - score.late) / score.asked
