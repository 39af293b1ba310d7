"""The commands that measure models, show their use, and lint their routing."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from instar_adapters.areas.models import with_model
from instar_adapters.cli._command import (
    WITH_MODEL,
    Options,
    command,
)
from instar_adapters.cli._output import Output, Table, Text
from instar_adapters.evaluation import load_conversations, question_classes
from instar_adapters.instar import Instar
from instar_proto import routing
from instar_proto.errors import UsageError
from instar_proto.internal.conversation import ConversationScore
from instar_proto.internal.routing import KEEP_DAYS, OFFLINE, Score, UsageReport, advice
from instar_proto.routing.events import AttemptRecord
from instar_proto.times import iso

_CONVERSATIONS = "conversations"


@command(takes=WITH_MODEL)
def eval_(
    options: Options,
    question: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Only this question, or `conversations`. May be repeated."
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="At most N cases of a question, and turns of a conversation."
        ),
    ] = None,
    cases: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Your own file or folder of cases.")
    ] = None,
    conversations: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Your own file or folder of conversations.")
    ] = None,
    min_accuracy: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="SHARE", help="Exit with 1 if a question scores less."),
    ] = None,
) -> Output:
    """Measure each door on labelled cases, and on whole conversations beside a naive baseline.

    A case is one model call and a turn about four, which you pay for: some 950 a door in all.
    They count as usage if the store exists. The exit status is 1 if a door could not be measured.
    """
    questions = [name for name in question or () if name != _CONVERSATIONS]
    is_everything = not (question or cases or conversations)
    asks = bool(is_everything or questions or cases)
    plays = bool(is_everything or conversations or _CONVERSATIONS in (question or ()))
    if min_accuracy and not asks:
        raise UsageError("--min-accuracy is for questions, and none is chosen")
    if plays:
        load_conversations(conversations, limit)  # A bad file should cost no call.
    scores: list[Score] = []
    played: list[ConversationScore] = []

    async def work(instar: Instar) -> None:
        hidden = not sys.stderr.isatty()
        with Progress(console=Console(stderr=True), transient=True, disable=hidden) as bar:

            def shown_as(title: str) -> Callable[[int, int], None]:
                task = bar.add_task(title, total=None)
                return lambda done, most: bar.update(task, completed=done, total=most)

            if asks:
                scores[:] = await instar.models.evaluate(
                    questions, cases=cases, limit=limit, on_progress=shown_as("Questions")
                )
            if plays:
                played[:] = await instar.models.evaluate_conversations(
                    conversations, limit=limit, on_progress=shown_as("Conversations")
                )

    (replace(options, db=":memory:") if options.missing_file else options).run(work)
    text: list[Text] = [_scores(scores), ""] if scores else []
    text += map(_conversation_scores, played)
    if (asks and not cases) or (plays and not conversations):
        text.append("The labels are a model's, and the cases few: take small gaps lightly.")
    fault = _fault(scores, played, min_accuracy)
    return Output({"results": scores, _CONVERSATIONS: played}, text, fault, failed=bool(fault))


def _fault(
    scores: list[Score], played: list[ConversationScore], min_accuracy: float | None
) -> str | None:
    measured = [score for score in scores if score.asked or score.door != OFFLINE]
    is_cut_short = any(score.played < score.turns for score in played)
    if is_cut_short or any(s.asked < s.cases or s.failed == s.asked for s in measured):
        return "a door could not be measured in full; `instar-proto doctor` says how to fix it"
    if min_accuracy and not (measured and all((s.accuracy or 0) >= min_accuracy for s in measured)):
        return f"accuracy is under {min_accuracy:.0%}"
    return None


def _scores(scores: list[Score]) -> Table:
    def cells(s: Score) -> tuple[object, ...]:
        rates = ("" if rate is None else f"{rate:.0%}" for rate in (s.accuracy, s.unparseable_rate))
        times = ("" if t is None else f"{t:.2f} s" for t in (s.median_seconds, s.p95_seconds))
        notes = [
            f"{s.failed} failed" if s.failed else None,
            f"{s.late} over the {s.time_limit:g} s limit" if s.late else None,
            s.trouble,
        ]
        asked = f"{s.asked}/{s.cases}"
        return s.question, s.door, s.model, asked, *rates, *times, "; ".join(filter(None, notes))

    return Table(
        ("question", "door", "model", "asked", "accuracy", "unparseable", "median", "p95", "notes"),
        map(cells, scores),
    )


def _conversation_scores(score: ConversationScore) -> Iterator[Text]:
    def share(count: int, of: int) -> str:
        return f"{count} of {of} ({count / of:.0%})" if of else ""

    columns = []
    for figures in (score.instar, score.naive):
        tokens = figures.input_tokens + figures.output_tokens
        columns.append(
            (
                share(figures.standing_briefed, score.standing),
                share(figures.reversed_briefed, score.reversed),
                share(figures.good_sent_back, score.played),
                share(figures.conflicts_caught, score.conflicts),
                f"{figures.calls / max(1, score.played):.1f}",
                f"{tokens / max(1, score.played):,.0f}" if tokens else "",
            )
        )
    names = (
        "standing items briefed",
        "reversed items still briefed",
        "good drafts sent back",
        "conflicts caught",
        "calls a turn",
        "tokens a turn",
    )
    notes = [
        f"{score.played} of {score.turns} turns",
        "it checks no drafts" if score.door == OFFLINE else None,
        f"{score.unparseable} calls unparseable" if score.unparseable else None,
        f"{score.failed} calls failed" if score.failed else None,
        score.trouble,
    ]
    yield f"Whole conversations through {score.door}: {'; '.join(filter(None, notes))}"
    if score.played:
        headings = ("", "instar-proto", "naive: the newest messages")
        yield Table(headings, zip(names, *columns, strict=True))
    yield ""


@command(takes=WITH_MODEL)
async def usage(
    instar: Instar,
    days: Annotated[int, typer.Option(min=1, max=KEEP_DAYS, metavar="N", help="Days to show.")] = 7,
    attempts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="List the last N attempts instead.")
    ] = None,
) -> Output:
    """Show model calls and tokens by day (UTC), door and question, and today's against the cap."""
    if attempts is None:
        report = await instar.models.usage(days)
        return Output(report, _days(report))
    rows = await instar.models.attempts(limit=attempts)
    headings = ("at", "question", "door", "tier", "outcome", "seconds", "in", "out", "notes")
    cells = (_attempt(row.at, row.entry) for row in rows)
    return Output({"attempts": rows}, Table(headings, cells, "No attempt is logged."))


def _days(report: UsageReport) -> Iterator[Text]:
    counts = ("attempts", "failures", "swaps", "clamps", "refused")
    rows = (
        (
            *(row.day, row.door, row.component),
            *(f"{getattr(row, name):,}" for name in (*counts, "input_tokens", "output_tokens")),
        )
        for row in report.rows
    )
    none = "No model was called in that time. The offline door is not counted."
    yield Table(("day", "door", "question", *counts, "tokens in", "tokens out"), rows, none)
    today = report.today
    calls, tokens = _of(today.calls, today.daily_calls), _of(today.tokens, today.daily_tokens)
    yield f"Today: {calls} calls, {tokens} tokens, {today.shed:,} calls shed."


def _of(used: int, cap: int | None) -> str:
    return f"{used:,}" if cap is None else f"{used:,} of {cap:,}"


def _attempt(at: float, e: AttemptRecord) -> tuple[object, ...]:
    notes = ["swap"] * e.swap + ["clamped"] * e.clamped + ([e.detail] if e.detail else [])
    spent = f"{e.seconds:.2f}", e.input_tokens, e.output_tokens
    return iso(at), e.component, e.door, e.tier, e.outcome, *spent, ", ".join(notes)


@command(takes=WITH_MODEL)
def lint(options: Options) -> Output:
    """Check that each question has a coherent route, and that no verdict takes a banned one.

    It calls no model and opens no store. The exit status is 1 if there is a finding.
    """
    settings = with_model(options.settings, options.model).models
    findings = routing.lint(settings, [question.component for question in question_classes()])
    lines = [f"{found}  {advice(found)}" for found in findings]
    return Output({"findings": findings}, lines or "No findings.", failed=bool(findings))
