"""Conversations on the page: one in order, the week's turns, and the words around a held draft.

`dashboard-conversation?topic=T` shows the newest messages. With `message=ID`, `seq=N` or `date=D`
it shows the page that holds that message, whose anchor is `#here`. `turn=ID` also explains it.
"""

from contextlib import suppress
from datetime import datetime
from itertools import islice, takewhile
from typing import Annotated
from weakref import WeakKeyDictionary

from msgspec import Meta, Struct
from starlette.responses import Response

from instar_adapters.instar import Instar
from instar_adapters.starlette._errors import HttpError
from instar_adapters.starlette._page import html
from instar_proto.conversation import WaitingCall
from instar_proto.errors import InstarError, NotFound, UsageError
from instar_proto.internal.conversation import Week, timeline, turns_with, week
from instar_proto.internal.history import Entry
from instar_proto.org.views import StoredDraft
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
MOST_SCOPES = 30
_MANY_TOPICS, _REUSED_SECONDS = 300, 60
_summed: WeakKeyDictionary[Instar, tuple[float, Week]] = WeakKeyDictionary()
_TURNS_A_PAGE = 30
_MESSAGES_LOOKED_AT, _LATER_SHOWN = 200, 3
_Seq = Annotated[int, Meta(ge=1, le=2**53)]
_Id = Annotated[str, Meta(max_length=1000)]


class _ConversationQuery(Struct, frozen=True):
    before: _Seq | None = None
    seq: _Seq | None = None
    message: _Id | None = None
    turn: _Id | None = None
    date: Annotated[str, Meta(max_length=40)] = ""


class _TurnsQuery(Struct, frozen=True):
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
    return sorted(scope for scope in topic.state.scopes if scope != topic.name)[:MOST_SCOPES]


class Exchange(Struct, frozen=True):
    """The message that a draft or a call answers, and the latest that users have written since."""

    request: Entry | None = None
    later: list[Entry] = []
    left_out: int = 0


async def exchange_around(instar: Instar, held: StoredDraft | WaitingCall) -> Exchange:
    at = datetime.fromisoformat(held.stored_at).timestamp() + 0.001

    def view(topic: Topic, _: float) -> Exchange:
        own = topic.history.find(held.message_id)
        newest = islice(topic.history.before(), _MESSAGES_LOOKED_AT)
        since = takewhile(lambda e: e.seq > own.seq if own else e.kept_at > at, newest)
        later = [e for e in since if e.author == "user" and e.text and not e.is_refused]
        request = own if own and own.text and not own.is_refused else None
        return Exchange(request, later[:_LATER_SHOWN][::-1], len(later[_LATER_SHOWN:]))

    if held.topic_id is None or not instar.config.topics.enabled:
        return Exchange()
    return await instar.topics.read(held.topic_id, view)


async def sender_label(instar: Instar, topic: str | int | None, sender: str | None) -> str | None:
    """A sender's id, after their name if the topic knows it."""
    if topic is not None and sender:
        with suppress(InstarError):
            return await instar.topics.read(
                topic, lambda m, _: m.state.head.speakers.called(sender)
            )
    return sender


def _require_full_login(visit: html.Visit) -> None:
    if not visit.visitor.may_act:
        how = "Open the link that `instar-proto login --db STORE` prints."
        raise HttpError(403, f"A PIN login sees no conversation. {how}")
    visit.instar.topics.require_on()


async def show(visit: html.Visit) -> Response:
    _require_full_login(visit)
    instar = visit.instar
    if not (topic := visit.topic):
        raise UsageError("Name a topic.")
    asked = html.asked(visit.request, _ConversationQuery)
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
    return visit.respond("conversation.html", page=page, opened=opened, title=title, scopes=scopes)


async def show_turns(visit: html.Visit) -> Response:
    """The last week's turns that count towards one of its figures."""
    _require_full_login(visit)
    instar = visit.instar
    asked = html.asked(visit.request, _TurnsQuery)
    if asked.figure not in FIGURES:
        raise NotFound("There is no such figure.")
    summed = await last_week(instar)
    after = (asked.after, asked.seq) if asked.after else None
    turns, older = await instar.driver.run(turns_with(summed, asked.figure, _TURNS_A_PAGE, after))
    return visit.respond(
        "turns.html", figures=FIGURES, figure=asked.figure, turns=turns, older=older
    )
