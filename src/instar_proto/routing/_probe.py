"""The daily probe: does the model in use still catch the two mistakes that topics exist for?

Each is put through the live questions and routes: the model reads a statement, and then a draft
that goes against whatever it made of it. Nothing of a real conversation is sent or changed.
"""

from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.machine import Done, Effect, Event, Machine, Notice, Task, Tick
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.questions.extraction import Extraction, KnownRef, Turn
from instar_proto.records import Records
from instar_proto.times import DAY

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
    started_at: float | None = None
    measured_at: float | None = None
    missed: tuple[str, ...] = ()


class Probe(Machine):
    """Its first tick runs it. The operator hears when catching stops, and when it resumes."""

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
