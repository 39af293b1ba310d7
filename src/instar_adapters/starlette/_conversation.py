"""The page's views of conversations: one in order, a turn opened in it, and a figure's turns.

`dashboard-conversation?topic=T` shows the newest messages. With `message=ID`, `seq=N` or `date=D`
it shows the page that holds that message, whose anchor is `#here`. `turn=ID` also explains it.
"""

from typing import Annotated, Any
from weakref import WeakKeyDictionary

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from instar_adapters.instar import Instar
from instar_adapters.starlette import _html as html
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette._errors import HttpError
from instar_proto.errors import NotFound, UsageError
from instar_proto.internal.conversation import Week, timeline, turns_with, week
from instar_proto.times import from_iso
from instar_proto.topics import Topic

FIGURES = {
    "turns": "Turns",
    "sent_back": "Drafts sent back",
    "stopped": "Calls stopped",
    "unchecked": "Went out unchecked",
    "objected": "Sent against a check",
    "wait_ms": "Wait added",
    "tokens": "Tokens added",
}
MOST_LISTED = 30
_MANY_TOPICS, _REUSED_SECONDS = 300, 60
_summed: WeakKeyDictionary[Instar, tuple[float, Week]] = WeakKeyDictionary()
_TURNS_A_PAGE = 30
_Seq = Annotated[int, Meta(ge=1, le=2**53)]
_Id = Annotated[str, Meta(max_length=1000)]


class _Place(Struct, frozen=True):
    before: _Seq | None = None
    seq: _Seq | None = None
    message: _Id | None = None
    turn: _Id | None = None
    date: Annotated[str, Meta(max_length=40)] = ""


class _Figure(Struct, frozen=True):
    figure: str = "turns"
    after: _Id | None = None
    seq: _Seq = 2**53


async def last_week(instar: Instar) -> Week:
    """The last week's summary.

    To sum it costs a row for each active topic, so a sum of many is used for a minute.
    """
    now = instar.driver.clock.now()
    if (last := _summed.get(instar)) and last[0] <= now < last[0] + _REUSED_SECONDS:
        return last[1]
    summed = await instar.driver.run(week())
    if len(summed.topics) > _MANY_TOPICS:
        _summed[instar] = now, summed
    return summed


def scopes_of(topic: Topic) -> list[str]:
    return sorted(scope for scope in topic.state.scopes if scope != topic.name)[:MOST_LISTED]


def _require_full_login(instar: Instar, shared: dict[str, Any]) -> None:
    if not shared["visitor"].may_act:
        how = "Open the link that `instar-proto login --db STORE` prints."
        raise HttpError(403, f"A PIN login sees no conversation. {how}")
    instar.topics.require_on()


async def show(instar: Instar, request: Request, shared: dict[str, Any]) -> Response:
    _require_full_login(instar, shared)
    if not (topic := shared["topic"]):
        raise UsageError("Name a topic.")
    asked = inputs.from_query(request, _Place, {})
    about = await instar.topics.read(
        topic, lambda m, _: None if m.is_unknown else (m.state.head.title, scopes_of(m))
    )
    if about is None:
        raise NotFound("There is no such topic: nothing is stored under that id.")
    opened = await instar.explain(topic, asked.turn, refused=True) if asked.turn else None
    reading = timeline(
        topic,
        before=asked.before,
        message_id=opened.message.message_id if opened else asked.message,
        seq=asked.seq,
        since=from_iso(asked.date, "date") if asked.date else None,
    )
    page = await instar.driver.run(reading)
    title, scopes = about
    return html.respond(
        "conversation.html", 200, page=page, opened=opened, title=title, scopes=scopes, **shared
    )


async def show_turns(instar: Instar, request: Request, shared: dict[str, Any]) -> Response:
    _require_full_login(instar, shared)
    asked = inputs.from_query(request, _Figure, {})
    if asked.figure not in FIGURES:
        raise NotFound("There is no such figure.")
    summed = await last_week(instar)
    after = (asked.after, asked.seq) if asked.after else None
    turns, older = await instar.driver.run(turns_with(summed, asked.figure, _TURNS_A_PAGE, after))
    found = {"week": summed, "turns": turns, "older": older}
    return html.respond("turns.html", 200, figures=FIGURES, figure=asked.figure, **found, **shared)
