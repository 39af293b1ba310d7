import shutil
from pathlib import Path
from typing import Annotated

import typer

from instar_adapters._rules_watcher import read_markdown
from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_proto import org
from instar_proto.errors import FeatureOff, UsageError
from instar_proto.internal.org import OrgIntent, Parsed, parse
from instar_proto.org import views
from instar_proto.text import one_line

app = common.new_app("See the organisation's rules and the drafts they stopped.")

DraftId = Annotated[str, typer.Argument(metavar="ID", help="As `org list` gives it.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who does it, for the history.")]


@app.command()
def show(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default org.intent_file.")
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    model: common.ModelSpec = None,
    json: Json = False,
) -> None:
    """Print exactly what an intent file enforces. This needs no database and no model."""
    parsed = _parse(file, config)
    if json:
        common.show_json(views.intent_view(parsed))
    elif parsed.intent is None:
        common.show("The file is template-only, so there are no rules.")
    else:
        common.show("\n".join([f"Organization: {parsed.intent.name}", *parsed.intent.lines()]))
    if not (json and parsed.intent):
        warnings = list(parsed.warnings)
        if parsed.is_whole_document:
            common.show(f"\nIn this file {warnings.pop(0)}.")
        for warning in warnings:
            common.warn(warning)


@app.command()
def resolve(
    value_a: Annotated[str, typer.Argument(metavar="A")],
    value_b: Annotated[str, typer.Argument(metavar="B")],
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Say which of two values the tradeoff hierarchy puts first."""
    intent = _parse(None, config).intent or OrgIntent()
    tradeoff = org.resolve_tradeoff(value_a, value_b, intent.tradeoff_hierarchy)
    if json:
        common.show_json(tradeoff)
    else:
        winner = {"A": f"{value_a} (A)", "B": f"{value_b} (B)", None: "Neither"}[tradeoff.winner]
        common.show(f"{winner} wins. {tradeoff.explanation}")


@app.command("list")
def list_drafts(db: Db = None, config: ConfigFile = None, json: Json = False) -> None:
    """List the queued and held drafts."""
    drafts = common.run(lambda instar: instar.org.drafts(), db, config)
    if json:
        common.show_json({"drafts": drafts})
    elif not drafts:
        common.show("No draft is queued or held.")
    else:
        common.show("\n\n".join(map(_described, drafts)))


@app.command()
def release(
    draft_id: DraftId,
    text: Annotated[str | None, typer.Option(help="Send this in its place, unreviewed.")] = None,
    by: By = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Let a stored draft out. The running host gets it as a notice."""
    common.run(lambda instar: instar.org.release(draft_id, text=text, by=by), db, config)
    _report({"draftId": draft_id}, f"Released {draft_id}.", json)


@app.command()
def drop(
    draft_id: DraftId, by: By = None, db: Db = None, config: ConfigFile = None, json: Json = False
) -> None:
    """Discard a stored draft."""
    common.run(lambda instar: instar.org.drop(draft_id, by=by), db, config)
    _report({"draftId": draft_id}, f"Dropped {draft_id}.", json)


@app.command()
def drift(
    days: Annotated[float, typer.Option(help="How far to look back.")] = 7,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Say how often recent drafts went against the rules."""
    found = common.run(lambda instar: instar.org.drift(lookback_days=days), db, config)
    _report(found, found.summary, json)


@app.command()
def migrate(file: Annotated[Path, typer.Argument(metavar="FILE")], json: Json = False) -> None:
    """Add a section about the gate to an agent's instruction file, once."""
    before = read_markdown(file).text
    after = org.migrate(before)
    if after == before:
        _report({"changed": False}, f"{file} has the section already.", json)
    else:
        _replace(file.resolve(), after)
        _report({"changed": True}, f"Added the section to {file}.", json)


def _parse(file: Path | None, config: Path | None) -> Parsed:
    settings = common.read_config(config).org
    path = file or settings.intent_file
    if path is None:
        raise FeatureOff("there is no intent file; set intent_file in [org]")
    loaded = read_markdown(Path(path), holds_rules=True)
    return parse(loaded.text, settings.named_channels, loaded.imported)


def _described(draft: views.StoredDraft) -> str:
    """A draft as labelled lines. In a table, a narrow terminal would break the id to be copied."""
    facts = {
        "topic": draft.topic_id,
        "channel": draft.channel,
        "expires": draft.expires_at,
        "reason": draft.reason,
        "sender": draft.sender,
        "answers": draft.message or None,
        "evidence": " | ".join(draft.evidence) or None,
        "metadata": draft.metadata or None,
        "text": draft.text,
    }
    lines = [
        f"  {name:8} {one_line(str(fact))}" for name, fact in facts.items() if fact is not None
    ]
    mark = ", overtaken: the conversation has gone on since" if draft.overtaken else ""
    return "\n".join([f"{draft.id}  {draft.state}{mark}", *lines])


def _replace(path: Path, text: str) -> None:
    """Replace a file's text atomically, so that a full disk costs no instructions."""
    beside = path.with_name(f".{path.name}.migrating")
    try:
        beside.touch(0o600)
        beside.write_bytes(text.encode())
        shutil.copymode(path, beside)
        beside.replace(path)
    except OSError as error:
        beside.unlink(missing_ok=True)
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None


def _report(value: object, sentence: str, json: bool) -> None:
    if json:
        common.show_json(value)
    else:
        common.show(sentence)
