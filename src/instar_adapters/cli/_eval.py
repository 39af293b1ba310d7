import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_adapters.instar import Instar
from instar_adapters.stores import SQLiteStore
from instar_proto.routing import OFFLINE, Score

app = common.new_app()


@app.command()
def evaluate(
    question: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this question. May be repeated.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="At most N cases of each question.")
    ] = None,
    cases: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Your own file or folder of cases.")
    ] = None,
    min_accuracy: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="SHARE", help="Exit with 1 if a score is below this."),
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
) -> None:
    """Put labelled cases to each door, and print accuracy, unparseable rate and latency.

    Each case is one model call, which you pay for. They count as usage if the store exists.
    The exit status is 1 if a door could not be measured.
    """

    async def work(instar: Instar) -> list[Score]:
        hidden = not sys.stderr.isatty()
        with Progress(console=Console(stderr=True), transient=True, disable=hidden) as bar:
            task = bar.add_task("Asking", total=None)
            return await instar.models.evaluate(
                question or (),
                cases=cases,
                limit=limit,
                on_progress=lambda done, most: bar.update(task, completed=done, total=most),
            )

    store = common.named_store(db, config)
    is_absent = isinstance(store, SQLiteStore) and not store.path.exists()
    scores = common.run(work, ":memory:" if is_absent else db, config, model)
    if json:
        common.show_json({"results": scores})
    else:
        _show(scores)
        if cases is None:
            common.show("The labels are a model's, and the cases few: take small gaps lightly.")
    measured = [score for score in scores if score.asked or score.door != OFFLINE]
    if any(s.asked < s.cases or s.failed == s.asked for s in measured):
        common.warn(
            "a door could not be measured in full; `instar-proto doctor` says how to fix it"
        )
        raise typer.Exit(1)
    if min_accuracy and not (measured and all((s.accuracy or 0) >= min_accuracy for s in measured)):
        common.warn(f"accuracy is under {min_accuracy:.0%}")
        raise typer.Exit(1)


def _show(scores: list[Score]) -> None:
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

    common.show_table(
        ("question", "door", "model", "asked", "accuracy", "unparseable", "median", "p95", "notes"),
        map(cells, scores),
    )
