from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_proto.machine import Logged
from instar_proto.routing import AttemptRecord, UsageReport
from instar_proto.routing._usage import KEEP_DAYS
from instar_proto.times import iso

app = common.new_app()


@app.command()
def usage(
    days: Annotated[int, typer.Option(min=1, max=KEEP_DAYS, metavar="N", help="Days to show.")] = 7,
    attempts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="List the last N attempts instead.")
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
) -> None:
    """Show model calls and tokens by day (UTC), door and question, and today's against the cap."""
    if attempts is None:
        report = common.run(lambda instar: instar.models.usage(days), db, config, model)
        (common.show_json if json else _show_days)(report)
        return
    rows = common.run(lambda instar: instar.models.attempts(limit=attempts), db, config, model)
    if json:
        common.show_json({"attempts": rows})
    else:
        _show_attempts(rows)


def _show_days(report: UsageReport) -> None:
    if report.rows:
        counts = ("attempts", "failures", "swaps", "clamps", "refused")
        common.show_table(
            ("day", "door", "question", *counts, "tokens in", "tokens out"),
            (
                (
                    *(row.day, row.door, row.component),
                    *(f"{getattr(row, n):,}" for n in (*counts, "input_tokens", "output_tokens")),
                )
                for row in report.rows
            ),
        )
    else:
        common.show("No model was called in that time. The offline door is not counted.")
    today = report.today
    calls, tokens = _of(today.calls, today.daily_calls), _of(today.tokens, today.daily_tokens)
    common.show(f"Today: {calls} calls, {tokens} tokens, {today.shed:,} calls shed.")


def _of(used: int, cap: int | None) -> str:
    return f"{used:,}" if cap is None else f"{used:,} of {cap:,}"


def _show_attempts(rows: list[Logged[AttemptRecord]]) -> None:
    def cells(at: float, e: AttemptRecord) -> tuple[object, ...]:
        notes = ["swap"] * e.swap + ["clamped"] * e.clamped + ([e.detail] if e.detail else [])
        spent = f"{e.seconds:.2f}", e.input_tokens, e.output_tokens
        return iso(at), e.component, e.door, e.tier, e.outcome, *spent, ", ".join(notes)

    common.show_table(
        ("at", "question", "door", "tier", "outcome", "seconds", "in", "out", "notes"),
        (cells(row.at, row.entry) for row in rows),
    )
