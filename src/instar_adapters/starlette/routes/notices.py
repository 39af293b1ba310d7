"""Notices, to poll for or as server-sent events. Both go on from a cursor."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, ClassVar

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from instar_adapters._arguments import (
    Cursor,
    PageSize,
)
from instar_adapters.instar import Instar
from instar_adapters.starlette import _auth as auth
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette._errors import error_response
from instar_adapters.starlette.api import Api, HttpError
from instar_proto.errors import InstarError
from instar_proto.machine import Logged, Notice
from instar_proto.message import public_topic_id
from instar_proto.times import iso

api = Api("notices")

STREAM_PATH = "/notices/stream"

_KEEP_ALIVE_SECONDS = 15


class Resume(Struct, frozen=True):
    after: Cursor | None = None


class Poll(Resume, frozen=True):
    limit: PageSize = 100


class NoticeView(Struct, frozen=True, rename="camel"):
    """A notice. With no `topicId`, it is for the operator."""

    seq: int
    id: str
    at: str
    kind: str
    text: str
    topic_id: str | int | None
    data: dict[str, Any]


class Notices(Struct, frozen=True):
    """A page of notices. `cursor` is the next request's `after`."""

    notices: list[NoticeView]
    cursor: int


@api.get("/notices")
async def poll(instar: Instar, query: Poll) -> Notices:
    """List the first notices past `after`, or else the newest, oldest first."""
    rows = await instar.notices.recent(after=query.after, limit=query.limit)
    return Notices([_view(row) for row in rows], rows[-1].seq if rows else query.after or 0)


@api.get(STREAM_PATH, media_type="text/event-stream")
async def stream(instar: Instar, request: Request, query: Resume) -> StreamingResponse:
    """Stream the notices past `Last-Event-ID` or `after`, or else those from now on.

    Each is an event named `notice`, with its `seq` as its id. Past `max_streams`, 503.
    """
    after = query.after
    if last_seen := request.headers.get("last-event-id"):
        after = inputs.from_path(last_seen, Cursor, "Last-Event-ID")
    if after is None:
        after = max((row.seq for row in await instar.notices.recent(limit=1)), default=0)
    return _Stream(instar, _events(instar, request, after))


class _Stream(StreamingResponse):
    """An event stream.

    Each holds a socket as long as its client likes, so their number is capped.
    """

    media_type = "text/event-stream"
    _open: ClassVar[Counter[Instar]] = Counter()

    def __init__(self, instar: Instar, events: AsyncIterator[bytes]) -> None:
        super().__init__(events, headers={"X-Accel-Buffering": "no"})
        self._instar = instar

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        instar, most = self._instar, self._instar.config.server.max_streams
        if self._open[instar] >= most:
            why = f"{most} streams are open; poll /notices, or raise max_streams in [server]"
            refusal = HttpError(503, why, {"Retry-After": "15", "Connection": "close"})
            await error_response(refusal)(scope, receive, send)
            return
        self._open[instar] += 1
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._open[instar] -= 1
            if not self._open[instar]:
                del self._open[instar]


async def _events(instar: Instar, request: Request, after: int) -> AsyncIterator[bytes]:
    # With an id from the start, a client that reconnects before its first notice misses none.
    yield b"id: %d\n\n" % after
    following = instar.notices.follow(after=after)
    with suppress(HttpError, InstarError):
        while True:
            event = b": keep-alive\n\n"
            with instar.driver.clock.move_on_after(_KEEP_ALIVE_SECONDS):
                row = await anext(following)
                data = msgspec.json.encode(_view(row))
                event = b"id: %d\nevent: notice\ndata: %s\n\n" % (row.seq, data)
            await auth.require_token(instar, request)  # A rotation ends the stream.
            yield event


def _view(row: Logged[Notice]) -> NoticeView:
    notice = row.entry
    topic = None if notice.topic is None else public_topic_id(notice.topic)
    return NoticeView(row.seq, notice.id, iso(row.at), notice.kind, notice.text, topic, notice.data)
