"""The commands of the gates: what each has decided, and what it keeps for a person to decide."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from msgspec.structs import asdict, astuple

from instar_adapters._rules_watcher import read_markdown
from instar_adapters.areas.hub import HubArea
from instar_adapters.areas.org import OrgArea
from instar_adapters.areas.tools import ToolsArea
from instar_adapters.cli._command import WITH_MODEL, Options, command, group
from instar_adapters.cli._output import Hint, Output, Table, Text, replace_file, show, warn
from instar_adapters.instar import Instar
from instar_proto.conversation import WaitingCall
from instar_proto.errors import FeatureOff, UsageError
from instar_proto.hub import views as hub_views
from instar_proto.hub.events import Conversation
from instar_proto.internal.org import OrgIntent, Parsed, parse
from instar_proto.org import migrate, resolve_tradeoff
from instar_proto.org import views as org_views
from instar_proto.permissions import FloorAction, Grant
from instar_proto.permissions import views as grant_views
from instar_proto.text import one_line
from instar_proto.times import HOUR, from_iso, iso

org = group("See the organisation's rules and the drafts they stopped.")
calls = group("Approve or refuse the tool calls that wait for a person.")
permissions = group("Read the permission ledger and manage grants.")
hub = group("Read the hub gate's audit log and the conversations in the hub.")

DraftId = Annotated[str, typer.Argument(metavar="ID", help="As `org list` gives it.")]
CallId = Annotated[str, typer.Argument(metavar="ID", help="As `calls list` gives it.")]
Limit = Annotated[int, typer.Option(metavar="N", min=1, help="List the newest N records.")]
Since = Annotated[str | None, typer.Option(metavar="ISO", help="Count only records from then on.")]

_WHY_HELD = {
    "approval": "its tool asks for approval",
    "repeat": "a redraft called the tool again",
    "duplicate": "the same call was made in another conversation",
}


def _waiting(heading: str, facts: dict[str, object], notes: Sequence[str] = ()) -> str:
    """Something that waits for a person. In a table, a narrow terminal would break its id."""
    lines = (f"{name:8} {one_line(str(fact))}" for name, fact in facts.items() if fact is not None)
    return "\n  ".join([heading, *lines, *notes])


def _start(since: str | None) -> float | None:
    return None if since is None else from_iso(since, "--since")


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())


# The organisation's rules


@command(org, "show", takes=WITH_MODEL)
def show_rules(
    options: Options,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default org.intent_file.")
    ] = None,
) -> Output:
    """Print exactly what an intent file enforces. This needs no database and no model."""
    parsed = _parse(file, options)
    if options.json and parsed.intent is None:  # The JSON is null, which cannot hold them.
        show(map(Hint, parsed.warnings))
    return Output(org_views.intent_view(parsed), _rules(parsed))


def _rules(parsed: Parsed) -> Iterator[Text]:
    if parsed.intent is None:
        yield "The file is template-only, so there are no rules."
    else:
        yield [f"Organization: {parsed.intent.name}", *parsed.intent.lines()]
    warnings = list(parsed.warnings)
    if parsed.is_whole_document:
        yield f"\nIn this file {warnings.pop(0)}."
    yield map(Hint, warnings)


@command(org, takes=("config", "json"))
def resolve(
    options: Options,
    value_a: Annotated[str, typer.Argument(metavar="A")],
    value_b: Annotated[str, typer.Argument(metavar="B")],
) -> Output:
    """Say which of two values the tradeoff hierarchy puts first."""
    intent = _parse(None, options).intent or OrgIntent()
    tradeoff = resolve_tradeoff(value_a, value_b, intent.tradeoff_hierarchy)
    winner = {"A": f"{value_a} (A)", "B": f"{value_b} (B)", None: "Neither"}[tradeoff.winner]
    return Output(tradeoff, f"{winner} wins. {tradeoff.explanation}")


def _parse(file: Path | None, options: Options) -> Parsed:
    settings = options.settings.org
    path = file or settings.intent_file
    if path is None:
        raise FeatureOff("there is no intent file; set intent_file in [org]")
    loaded = read_markdown(Path(path), holds_rules=True)
    return parse(loaded.text, settings.named_channels, loaded.imported)


@command(org, "list", of=OrgArea.drafts)
def list_drafts(result: list[org_views.StoredDraft]) -> Output:
    """List the queued and held drafts."""
    text = "\n\n".join(map(_draft, result))
    return Output({"drafts": result}, text or "No draft is queued or held.")


def _draft(draft: org_views.StoredDraft) -> str:
    facts: dict[str, object] = {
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
    mark = ", overtaken: the conversation has gone on since" if draft.overtaken else ""
    return _waiting(f"{draft.id}  {draft.state}{mark}", facts)


@command(org, of=OrgArea.release)
def release(draft_id: DraftId) -> Output:
    """Let a stored draft out. The running host gets it as a notice."""
    return Output({"draftId": draft_id}, f"Released {draft_id}.")


@command(org, of=OrgArea.drop)
def drop(draft_id: DraftId) -> Output:
    return Output({"draftId": draft_id}, f"Dropped {draft_id}.")


@command(org)
async def drift(
    instar: Instar, days: Annotated[float, typer.Option(help="How far to look back.")] = 7
) -> Output:
    """Say how often recent drafts went against the rules."""
    found = await instar.org.drift(lookback_days=days)
    return Output(found, found.summary)


@command(org, "migrate", takes=["json"])
def add_section(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> Output:
    """Add a section about the gate to an agent's instruction file, once."""
    before = read_markdown(file).text
    after = migrate(before)
    if after == before:
        return Output({"changed": False}, f"{file} has the section already.")
    try:
        replace_file(file, after.encode())
    except OSError as error:
        raise UsageError(f"{file.resolve()} cannot be written: {error.strerror}") from None
    return Output({"changed": True}, f"Added the section to {file}.")


# Tool calls


@command(calls, "list", of=ToolsArea.waiting)
def list_calls(result: list[WaitingCall]) -> Output:
    return Output({"calls": result}, "\n\n".join(map(_call, result)) or "No call waits.")


def _call(call: WaitingCall) -> str:
    is_text = isinstance(call.arguments, str)
    facts: dict[str, object] = {
        "tool": call.tool,
        "with": call.arguments if is_text else msgspec.json.encode(call.arguments).decode(),
        "topic": call.topic_id,
        "sender": call.sender,
        "reason": _WHY_HELD.get(call.reason or ""),
        "repeats": call.repeats,
        "same as": ", ".join(call.same_as) or None,
        "before": "staff refused it, and it was asked for again" if call.refused_before else None,
        "expires": call.expires_at,
    }
    notes = [f"WARNING  {warning}" for warning in call.warnings]
    if call.warning_id and call.state == "held":
        notes.append(f"To approve it all the same, add --override {call.warning_id}")
    overtaken = ", overtaken by a later message" if call.overtaken else ""
    return _waiting(f"{call.id}  {call.state}{overtaken}", facts, notes)


@command(calls, of=ToolsArea.approve)
def approve(call_id: CallId) -> Output:
    return Output({"callId": call_id}, f"Approved {call_id}.")


@command(calls, of=ToolsArea.refuse)
def refuse(call_id: CallId) -> Output:
    return Output({"callId": call_id}, f"Closed {call_id}.")


@command(calls)
async def history(
    instar: Instar,
    topic: Annotated[str | None, typer.Option(metavar="ID", help="Only this topic's.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most rows.")] = 50,
) -> Output:
    """Show the checks that did not simply pass, and what became of calls."""
    rows = await instar.tools.history(topic, limit=limit)
    entries = [{"seq": r.seq, "at": iso(r.at), **msgspec.to_builtins(r.entry)} for r in rows]
    shown = ("tool", "outcome", "topic", "sender", "by", "arguments", "note")
    cells = ([iso(row.at), *map(asdict(row.entry).get, shown)] for row in rows)
    return Output({"history": entries}, Table(("time", *shown), cells, "There is no history."))


# Permissions


@command(permissions)
async def ledger(
    instar: Instar,
    stopped: Annotated[
        bool, typer.Option("--stopped", help="List only what was not allowed.")
    ] = False,
    since: Since = None,
    limit: Limit = 20,
) -> Output:
    """List the latest verdicts, and sum up what enforcing stops or would stop."""
    page = await instar.permissions.report(limit=limit, since=_start(since), stopped=stopped)
    none = "There are no verdicts. The gate runs once [permissions] has a mode or users."
    return Output(page, _ledger(page) if page.summary.total else none)


def _ledger(page: grant_views.LedgerPage) -> Iterator[Text]:
    def cells(row: grant_views.LedgerRow) -> tuple[object, ...]:
        asked = (row.at, row.user_id, row.role, row.action, row.tier)
        return (*asked, row.decision, row.basis, "yes" if row.enforced else "no", row.topic)

    summary = page.summary
    if page.records:
        asked = ("time", "user", "role", "action", "tier")
        yield Table((*asked, "decision", "basis", "enforced", "topic"), map(cells, page.records))
        yield ""
    yield (
        f"Verdicts: {summary.total}. Allowed: {summary.allowed}. Stopped: {summary.blocked}. "
        f"Enforcing would have stopped: {summary.would_block}."
    )
    yield f"By basis: {_counted(summary.by_basis)}"
    if summary.without_model:
        yield f"By the heuristic alone: {_counted(summary.without_model)}"
    if summary.most_stopped:
        yield "\nNot allowed most often:"
        yield Table(("user", "role", "basis", "count"), map(astuple, summary.most_stopped))


@command(permissions, creates=True)
async def grant(
    instar: Instar,
    user: Annotated[str, typer.Argument(metavar="USER", help="The platform's user id.")],
    scope: Annotated[str, typer.Argument(metavar="SCOPE", help=", ".join(FloorAction))],
    by: Annotated[str, typer.Option(metavar="USER", help="Who authorises it.")],
    hours: Annotated[float, typer.Option(metavar="N", help="How long it lasts.")] = 1,
) -> Output:
    """Let a user ask for one floor action, for a while."""
    issued = await instar.permissions.grant(user, scope.lower(), by=by, seconds=hours * HOUR)
    settings = instar.config.permissions
    if settings.users and user not in settings.users and not settings.default_role:
        warn(f"{user} is not in [permissions.users]; a grant needs a registered user")
    return _grant(instar, issued)


@command(permissions, "list")
async def list_grants(
    instar: Instar,
    ended: Annotated[bool, typer.Option("--all", help="Include expired and revoked ones.")] = False,
) -> Output:
    """List the active grants."""
    grants = await instar.permissions.grants(ended=ended)
    listed = grant_views.grant_list(grants, instar.driver.clock.now())
    headings = ("id", "scope", "user", "by", "state", "issued", "expires")
    none = "There are no grants." if ended else "There are no active grants."
    return Output(listed, Table(headings, map(astuple, listed.grants), none))


@command(permissions)
async def revoke(instar: Instar, grant_id: Annotated[str, typer.Argument(metavar="ID")]) -> Output:
    """End a grant now."""
    return _grant(instar, await instar.permissions.revoke(grant_id))


def _grant(instar: Instar, given: Grant) -> Output:
    view = grant_views.grant_view(given, instar.driver.clock.now())
    state = f"until {view.expires_at}" if view.state == "active" else view.state
    return Output(view, f"{view.id}: {view.scope} for {view.granted_to}, {state}")


# The hub


@command(hub)
async def audit(
    instar: Instar,
    commands: Annotated[
        bool, typer.Option("--commands", help="List only what was taken for a command.")
    ] = False,
    since: Since = None,
    limit: Limit = 20,
) -> Output:
    """List the latest decisions, and sum up what enforcing consumes or would consume."""
    page = await instar.hub.report(limit=limit, since=_start(since), commands=commands)
    none = "There are no decisions. The gate runs once [hub] has a mode and a topic."
    return Output(page, _audit(page) if page.summary.total else none)


def _audit(page: hub_views.AuditPage) -> Iterator[Text]:
    summary = page.summary
    if page.records:
        rows = (
            (r.at, r.decision, r.reason, r.target_topic_id, f"{r.confidence:.2f}", r.preview)
            for r in page.records
        )
        yield Table(("time", "decision", "reason", "target", "confidence", "message"), rows)
        yield ""
    yield (
        f"Decisions: {summary.total}. Consumed: {summary.swallowed}. "
        f"Going live would have consumed: {summary.would_swallow}. "
        f"Passed: {summary.passed} ({summary.failed_open} with no model's verdict)."
    )
    yield f"By reason: {_counted(summary.by_reason)}"


@command(hub, "list", of=HubArea.conversations)
def list_conversations(result: list[Conversation]) -> Output:
    found = hub_views.conversation_list(result)
    rows = (
        (c.thread_id, c.surfaced_at, c.topic_id if c.bound else "waiting", c.peer, c.subject)
        for c in found.conversations
    )
    headings = ("thread", "surfaced", "topic", "peer", "subject")
    return Output(found, Table(headings, rows, "No conversation has been surfaced."))
