"""The page's logs: each journal in words, newest first, with filters and a cursor."""

from collections.abc import Awaitable, Callable, Container
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace
from starlette.responses import Response

from instar_adapters.config import Config
from instar_adapters.instar import Instar
from instar_adapters.starlette._page import html, wording
from instar_adapters.starlette._page.actions import ACTIONS
from instar_adapters.starlette._page.conversation import last_week, sender_label
from instar_proto import access, flow, permissions
from instar_proto.errors import InstarError, NotFound, UsageError
from instar_proto.hub.views import AUDIT, AuditRecord
from instar_proto.internal.conversation import CALL_LOG, CallEntry, reviewed_drafts
from instar_proto.internal.history import Drafted, decoded
from instar_proto.internal.org import HISTORY, Reviewed
from instar_proto.internal.text import Query
from instar_proto.internal.topics import search
from instar_proto.machine import NOTICES, Journal, Notice
from instar_proto.message import TOPIC_ID, check_id
from instar_proto.permissions.views import LEDGER
from instar_proto.text import comparable
from instar_proto.topics import Topic

_PER_PAGE = 50
_IN_A_PANEL = 3
_CHUNK = 500
_UNSENT = ("Dropped", "Expired", "Replaced")
_MOST_READ = 10_000
"""How many rows one page reads. If a filter finds too few, the next page goes on from there."""


class Row(Struct, frozen=True):
    """A journal's entry, in words."""

    outcome: str
    tone: str
    reason: str
    topic: str | None = None
    person: str | None = None
    quote: str = ""
    detail: str = ""
    is_routine: bool = False
    arguments: Any = None
    """A call's arguments, which are shown in place of `quote`."""
    item_ids: tuple[str, ...] = ()
    draft: str = ""
    """The text of a draft that was never sent, while its turn keeps it."""
    id: str = ""
    at: float = 0
    message_id: str | None = None
    """The message whose turn it was part of."""


async def _as_they_are(instar: Instar, rows: list[Row]) -> list[Row]:
    return rows


class Log(Struct, frozen=True):
    """One tab of the logs."""

    title: str
    journal: Journal[Any]
    describe: Callable[[Any], Row]
    is_on: Callable[[Config], bool] = lambda config: True
    has_routine: bool = False
    complete: Callable[[Instar, list[Row]], Awaitable[list[Row]]] = _as_they_are
    """Adds what must be looked up elsewhere, to the rows that are shown."""
    before_filter: Callable[[Instar, list[Row]], Awaitable[list[Row]]] = _as_they_are
    """Adds what the filters must see, to all rows that are read."""


class _Query(Struct, frozen=True):
    log: str | None = None
    person: str = ""
    show: Literal["notable", "all"] = "notable"
    q: Annotated[str, Meta(max_length=200)] = ""
    before: Annotated[int, Meta(ge=1, le=2**62)] | None = None


def _by(name: str | None) -> str:
    ours = {None: "", "operator": " by the operator", "review": " by a later review"}
    return ours.get(name, f" by {name}")


def _fate(fate: str, by: str | None, edited: bool) -> str:
    return fate + _by(by) + ", with an edit" * edited


def _review(entry: Reviewed) -> Row:
    outcome, tone = wording.REVIEW_OUTCOMES[entry.outcome]
    reason, channel = wording.findings(entry.opinions), entry.audience.channel
    row = Row(outcome, tone, reason, entry.topic, entry.sender)
    row = replace(row, detail=f"for {channel}" if channel else "")
    if entry.fate:
        fate = _fate(entry.fate, entry.by, entry.edited)
        row = replace(row, outcome=entry.fate.capitalize(), tone="", reason=f"A draft was {fate}.")
    is_routine = entry.outcome == "pass" and not entry.fate
    return replace(row, is_routine=is_routine, id=entry.id, message_id=entry.message_id)


async def _with_turns(instar: Instar, rows: list[Row], topics: Container[str] | None) -> list[Row]:
    """Reviews with what became of each draft, which its turn knows and the gate does not."""
    wanted: dict[str, set[str]] = {}
    for row in rows:
        if row.topic and row.message_id and row.outcome.startswith(("Passed", *_UNSENT)):
            wanted.setdefault(row.topic, set()).add(row.message_id)
    drafts: dict[str | None, Drafted] = {}
    for topic in (name for name in wanted if topics is None or name in topics):
        with suppress(InstarError):
            drafts |= await instar.driver.run(reviewed_drafts(topic, wanted[topic]))

    def told(row: Row) -> Row:
        if row.outcome in _UNSENT:
            return replace(row, draft=drafts[row.id].text if row.id in drafts else "")
        if not (row.outcome.startswith("Passed") and (draft := drafts.get(row.id))):
            return row
        if draft.text and draft.is_sent_back:
            why = "goes against an item" if draft.goes_against else "relies on an unconfirmed item"
            reason = f"It {why}. {row.reason}".strip()
            return replace(
                row, outcome="Sent back to the agent", tone="warn", reason=reason, is_routine=False
            )
        if not draft.text and draft.goes_against:
            reason = f"It went out although it goes against an item. {row.reason}".strip()
            return replace(
                row, outcome="Sent against an item", tone="bad", reason=reason, is_routine=False
            )
        return row if draft.text else replace(row, outcome=row.outcome.replace("Passed", "Sent"))

    return list(map(told, rows))


async def _with_notable_turns(instar: Instar, rows: list[Row]) -> list[Row]:
    """`_with_turns`, loading only the topics whose week has a draft sent back or objected to."""
    week = await last_week(instar)
    notable = {
        topic
        for topic, days in week.topics
        if any(day.figures.sent_back or day.figures.objected for day in days)
    }
    return await _with_turns(instar, rows, notable)


async def _with_fates(instar: Instar, rows: list[Row]) -> list[Row]:
    rows = await _with_turns(instar, rows, None)
    stored = [wording.REVIEW_OUTCOMES[outcome][0] for outcome in ("hold", "queue")]
    if not any(row.outcome in stored for row in rows):
        return rows
    history = (await instar.org.history(limit=HISTORY.keep_entries)).history
    later = {e.id: f" It was later {_fate(e.fate, e.by, e.edited)}." for e in history if e.fate}
    return [
        replace(row, reason=row.reason + later.get(row.id, "")) if row.outcome in stored else row
        for row in rows
    ]


def _call(entry: CallEntry) -> Row:
    unknown = (entry.outcome.replace("-", " ").capitalize(), "warn", "did not run")
    outcome, tone, words = wording.CALL_OUTCOMES.get(entry.outcome, unknown)
    is_decision = entry.by and entry.outcome in ("approved", "refused", "dismissed")
    reason = f"The call to {entry.tool} {words}{_by(entry.by) if is_decision else ''}. {entry.note}"
    row = Row(outcome, tone, reason.strip(), entry.topic, entry.sender, entry.arguments)
    row = replace(row, arguments=decoded(entry.arguments), item_ids=entry.goes_against)
    return replace(row, is_routine=entry.outcome == "done" and not entry.by)


async def _with_items(instar: Instar, rows: list[Row]) -> list[Row]:
    """The rows with their items' text, looked up so that forgetting has no copy to reach."""
    texts: dict[str, str] = {}
    wanted = {ref_id for row in rows for ref_id in row.item_ids}

    def view(topic: Topic, _: float) -> list[str]:
        texts.update((i, ref.text) for i in wanted if (ref := topic.beliefs.refs.get(i)))
        return list(topic.state.scopes)

    for name in {row.topic for row in rows if row.topic and row.item_ids}:
        with suppress(InstarError):
            for scope in await instar.topics.read(name, view):
                await instar.topics.read(scope, view)
    said = ("".join(f" “{texts[i]}”" for i in row.item_ids if i in texts) for row in rows)
    return [replace(row, reason=row.reason + each) for row, each in zip(rows, said, strict=True)]


def _permission(verdict: permissions.PermissionVerdict) -> Row:
    if verdict.allowed:
        outcome, tone = "Allowed", "ok"
    elif verdict.basis == "overheard":
        outcome, tone = "Overheard", ""
    else:
        outcome, tone = ("Refused", "bad") if verdict.enforced else ("Would be refused", "warn")
    row = Row(outcome, tone, wording.permission(verdict), verdict.topic, verdict.user_id)
    return replace(row, is_routine=tone in ("ok", ""))


def _hub(record: AuditRecord) -> Row:
    outcomes = {"pass": "Passed on", "would-swallow": "Would be obeyed", "swallow": "Obeyed"}
    is_routine = record.reason == "not-a-command"
    tone = "" if is_routine else "ok" if record.decision == "swallow" else "warn"
    row = Row(outcomes[record.decision], tone, wording.hub(record), record.hub_topic_id)
    return replace(row, quote=record.preview, is_routine=is_routine)


def _notice(notice: Notice) -> Row:
    reader = "for the conversation" if notice.topic else "for the operator"
    if notice.kind == "promise-due":
        reader = "for the agent"
    kind = notice.kind.replace("-", " ").capitalize()
    return Row(kind, "", "", notice.topic_id(), notice.person, notice.text, reader, id=notice.id)


async def _with_deliveries(instar: Instar, rows: list[Row]) -> list[Row]:
    waiting = {(t.topic, t.id): t for t in await instar.tasks.all() if t.kind == "Notice"}

    def told(row: Row) -> Row:
        if (task := waiting.get((row.topic, row.id))) is None:
            return row
        words = "Its delivery waits: no handler has taken it. A reader of /notices may have it."
        if task.attempts:
            ending = "has been given up" if task.state == "parked" else "waits"
            words = f"Its delivery {ending}, after {html.count(task.attempts, 'attempt')}."
        return replace(row, tone="warn", reason=words)

    return list(map(told, rows))


def _operator(entry: access.OperatorAction) -> Row:
    done = ACTIONS[entry.action].done if entry.action in ACTIONS else entry.action
    done = {"export": "Exported what is stored."}.get(done, done)
    return Row("Operator", "", done, entry.topic, detail=entry.target)


LOGS = {
    "reviews": Log(
        "Reviews",
        HISTORY,
        _review,
        lambda config: config.org.enabled or config.org.holds_contradictions,
        has_routine=True,
        complete=_with_fates,
        before_filter=_with_notable_turns,
    ),
    "calls": Log("Tool calls", CALL_LOG, _call, has_routine=True, complete=_with_items),
    "permissions": Log("Permissions", LEDGER, _permission, lambda c: c.permissions.enabled, True),
    "hub": Log("Hub", AUDIT, _hub, lambda config: config.hub.mode != "off", True),
    "notices": Log("Notices", NOTICES, _notice, complete=_with_deliveries),
    "operator": Log("Operator", access.ACTIONS, _operator),
}


async def show(visit: html.Visit) -> Response:
    instar, asked = visit.instar, html.asked(visit.request, _Query)
    logs = {name: log for name, log in LOGS.items() if log.is_on(instar.config)}
    name = asked.log or next(iter(logs))
    if name not in logs:
        raise NotFound("There is no such log, or its area is off.")
    part, query = asked.q.strip().casefold(), Query(asked.q)

    def is_wanted(row: Row) -> bool:
        if row.is_routine and asked.show != "all":
            return False
        text = f"{row.outcome} {row.reason} {row.quote} {row.detail} {row.topic} {row.person}"
        return part in text.casefold() or query.is_in(text)

    respond = partial(visit.respond, "logs.html", logs=logs, name=name)
    try:
        topic = await _id_of(instar, "topic", visit.query.get("topic", ""))
        person = await _id_of(instar, "person", asked.person)
    except UsageError as error:
        return respond(400, problem=str(error), rows=[], older=None)
    rows, older = await _page(
        instar, logs[name], is_wanted, _PER_PAGE, _MOST_READ, asked.before, topic, person
    )
    return respond(200, problem=None, rows=rows, older=older)


async def _id_of(instar: Instar, kind: Literal["topic", "person"], typed: str) -> str | None:
    """The id that was typed, or that of the one whose title or name it is."""
    if not (typed := typed.strip()):
        return None
    is_id = kind == "person" or bool(TOPIC_ID.fullmatch(typed))
    named: dict[str, str] = {kind: check_id(typed, kind)} if is_id else {}
    if named and await has_rows(instar, **named):
        return typed
    hits = (await instar.driver.run(search(typed, [kind], _PER_PAGE)))[kind].found
    whole = [hit for hit in hits if comparable(hit.text).startswith(comparable(f"{typed} ("))]
    if any(hit.id == typed for hit in hits) or (is_id and not hits):
        return typed
    if len(whole or hits) != 1:
        many = "More than one" if hits else "No"
        raise UsageError(f"{many} {kind} is called “{typed}”. Search for it, and give its id.")
    return (whole or hits)[0].id


async def has_rows(instar: Instar, topic: str | None = None, person: str | None = None) -> bool:
    """Whether any log knows of this topic or person."""
    for log in LOGS.values():
        if await instar.driver.run(flow.entries(log.journal, 1, topic=topic, person=person)):
            return True
    return False


async def latest(instar: Instar, name: str) -> list[Row]:
    """The newest rows of a log that are not routine, for a panel."""
    rows, _ = await _page(instar, LOGS[name], lambda row: not row.is_routine, _IN_A_PANEL, _CHUNK)
    return rows


async def _page(
    instar: Instar,
    log: Log,
    is_wanted: Callable[[Row], bool],
    size: int,
    most_read: int,
    before: int | None = None,
    topic: str | None = None,
    person: str | None = None,
) -> tuple[list[Row], int | None]:
    """A page of a log's rows, and the cursor of the next page if there may be one."""
    rows: list[Row] = []
    for _ in range(most_read // _CHUNK):
        reading = flow.entries(log.journal, _CHUNK, before=before, topic=topic, person=person)
        chunk = await instar.driver.run(reading)
        described = await log.before_filter(instar, [log.describe(each.entry) for each in chunk])
        for logged, row in zip(chunk[::-1], described[::-1], strict=True):
            if is_wanted(row):
                if len(rows) == size:
                    return await log.complete(instar, rows), before
                who = await sender_label(instar, row.topic, row.person)
                rows.append(replace(row, at=logged.at, person=who))
            before = logged.seq
        if len(chunk) < _CHUNK:
            before = None
            break
    return await log.complete(instar, rows), before
