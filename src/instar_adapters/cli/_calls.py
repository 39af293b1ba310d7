from typing import Annotated

import msgspec
import typer
from msgspec.structs import asdict

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_proto.conversation import WaitingCall
from instar_proto.text import one_line
from instar_proto.times import iso

app = common.new_app("Approve or refuse the tool calls that wait for a person.")

CallId = Annotated[str, typer.Argument(metavar="ID", help="As `calls list` gives it.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Your name, for the history.")]
Topic = Annotated[str | None, typer.Option(metavar="ID", help="Only this topic's.")]

_WHY = {
    "approval": "its tool asks for approval",
    "repeat": "a redraft called the tool again",
    "duplicate": "the same call was made in another conversation",
}


@app.command("list")
def list_calls(
    topic: Topic = None, db: Db = None, config: ConfigFile = None, json: Json = False
) -> None:
    """List the calls that are held, approved but not yet run, or in doubt."""
    calls = common.run(lambda instar: instar.tools.waiting(topic), db, config)
    if json:
        common.show_json({"calls": calls})
    else:
        common.show("\n\n".join(map(_described, calls)) or "No call waits.")


@app.command()
def approve(
    call_id: CallId,
    by: By = None,
    override: Annotated[
        str | None, typer.Option(metavar="WARNING", help="Run it despite the warning with this id.")
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Have a held call run, in the running program that has its tool."""
    common.run(lambda instar: instar.tools.approve(call_id, by=by, override=override), db, config)
    _report(call_id, "Approved", json)


@app.command()
def refuse(
    call_id: CallId,
    by: By = None,
    reason: Annotated[str, typer.Option(help="For the history and the agent.")] = "",
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """See that a call never runs, or take one that is in doubt off the list."""
    common.run(lambda instar: instar.tools.refuse(call_id, by=by, reason=reason), db, config)
    _report(call_id, "Closed", json)


@app.command()
def history(
    topic: Topic = None,
    limit: Annotated[int, typer.Option(min=1, help="The most rows.")] = 50,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Show the checks that did not simply pass, and what became of calls."""
    rows = common.run(lambda instar: instar.tools.history(topic, limit=limit), db, config)
    if json:
        entries = [{"seq": r.seq, "at": iso(r.at), **msgspec.to_builtins(r.entry)} for r in rows]
        common.show_json({"history": entries})
    elif rows:
        shown = ("tool", "outcome", "topic", "sender", "by", "arguments", "note")
        cells = ([iso(row.at), *map(asdict(row.entry).get, shown)] for row in rows)
        common.show_table(("time", *shown), cells)
    else:
        common.show("There is no history.")


def _described(call: WaitingCall) -> str:
    is_text = isinstance(call.arguments, str)
    facts = {
        "tool": call.tool,
        "with": call.arguments if is_text else msgspec.json.encode(call.arguments).decode(),
        "topic": call.topic_id,
        "sender": call.sender,
        "reason": _WHY.get(call.reason or ""),
        "repeats": call.repeats,
        "same as": ", ".join(call.same_as) or None,
        "before": "staff refused it, and it was asked for again" if call.refused_before else None,
        "expires": call.expires_at,
    }
    lines = [
        f"  {name:8} {one_line(str(fact))}" for name, fact in facts.items() if fact is not None
    ]
    lines += [f"  WARNING  {warning}" for warning in call.warnings]
    if call.warning_id and call.state == "held":
        lines.append(f"  To approve it all the same, add --override {call.warning_id}")
    overtaken = ", overtaken by a later message" if call.overtaken else ""
    return "\n".join([f"{call.id}  {call.state}{overtaken}", *lines])


def _report(call_id: str, done: str, json: bool) -> None:
    if json:
        common.show_json({"callId": call_id})
    else:
        common.show(f"{done} {call_id}.")
