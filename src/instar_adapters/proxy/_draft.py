"""One reply of the upstream's, read in a task of its own while its checks run."""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import NamedTuple

import anyio
import httpx
from msgspec.structs import replace

from instar_adapters.proxy._api import Api, Json, ProxyError, asides, decoded, encoded
from instar_adapters.proxy._output import JSON, UpstreamError
from instar_adapters.proxy._upstream import Response
from instar_proto.internal.proxy import Entry
from instar_proto.proxy import Call

Post = Callable[[bytes], AbstractAsyncContextManager[Response]]

FOREIGN = "the upstream's reply is not this API's; check its base_url"
_REPLY_FIELDS = ("choices", "content", "output")
_ERROR_FIELDS = ("type", "code", "param", "message", "request_id", "error")


class Event(NamedTuple):
    """A stream's event. With no `raw` bytes, it goes out as we have parsed it."""

    data: Json
    raw: bytes = b""
    text: str = ""
    """What it adds to the reply's text."""


class Draft:
    """Its opening may go out early: text, and then calls, with no other words among them.

    All that follows the opening waits for the reply's end. Of a draft that `is_rest`, which
    finishes an earlier one, only the text and the calls are used.
    """

    def __init__(self, api: Api, request: Json, *, is_reviewed: bool, is_rest: bool) -> None:
        self.is_rest, self.is_stream, self.headers = is_rest, False, JSON
        self.scope, self.changed = anyio.CancelScope(), anyio.Event()
        self.error: Exception | None = None
        self.reply: Entry | None = None
        """Once it has ended."""
        self.body: Json = {}
        self.ending = b""
        """What follows the events, or else the whole body."""
        self.events: deque[Event] = deque()
        """Those that have not gone out, which `gone` have."""
        self.gone = self.before_calls = 0
        self.after_calls: list[tuple[int, tuple[Call, ...]]] = []
        """Each point at which calls are complete: the count of events up to it, and those calls."""
        self.texts: list[str] = []
        """The opening's text."""
        self.has_text = self.is_at_calls = False
        self._api, self._request, self._reader = api, request, api.stream_reader()
        self._is_reviewed, self._is_opening = is_reviewed and not is_rest, True
        # Reasoning quotes rules and stopped drafts, so a reviewed reply goes without it. But a
        # provider may want it back with a tool's result: then it is reviewed as well.
        self._drops_early = self._is_reviewed and not (api.needs_reasoning and api.tools(request))
        self._dropped: set[int] = set()
        self._filtered = 0

    @property
    def later_text(self) -> str:
        """Of a reply that has ended, the text that is not the opening's."""
        whole, early = "".join(self.reply.texts if self.reply else ()), "".join(self.texts)
        return whole[len(early) :] if whole.startswith(early) else f"\n\n{whole}"

    async def read(self, post: Post, *, may_be_whole: bool) -> None:
        try:
            with self.scope:
                async with post(encoded(self._request)) as response:
                    self.headers = response.headers
                    if response.is_stream and response.status == 200:
                        await self._read_stream(response)
                    else:
                        await self._read_whole(response, may_be_whole)
                self._end()
        except Exception as error:
            self.error = error
        self._announce()

    def _announce(self) -> None:
        self.changed.set()
        self.changed = anyio.Event()

    async def _read_whole(self, response: Response, may_be_whole: bool) -> None:
        self.ending = await response.read()
        body = decoded(self.ending) if response.status == 200 else None
        is_error = body and body.get("error") and not any(map(body.get, _REPLY_FIELDS))
        if response.status >= 400 or is_error:
            told = _bare(decoded(self.ending)) if self._is_reviewed or self.is_rest else None
            raise UpstreamError(
                encoded(told) if told else self.ending, response.status, response.headers
            )
        if body is None or not may_be_whole:
            raise ProxyError(502, FOREIGN)
        self.body = body

    async def _read_stream(self, response: Response) -> None:
        if not self._request.get("stream"):
            raise ProxyError(502, FOREIGN)
        api, self.is_stream, has_ended = self._api, True, False
        self._announce()
        while not has_ended and (events := await response.events()):
            for raw in events:
                data = _data_of(raw)
                event = decoded(data) if data else {}
                if has_ended := api.is_last(data, event):
                    self._is_opening = False
                    if event:
                        self._take(event, raw)
                    self.ending = api.done
                    break
                # What cannot be parsed cannot be checked, and no client could read it.
                failure = api.error(502, FOREIGN) if event is None else api.failure_in(event)
                if failure:
                    told = _bare(failure) if self._is_reviewed or self.is_rest else failure
                    raise UpstreamError(api.error_event(told), None, response.headers)
                if event:
                    self._take(event, raw)
            self._announce()
        if not (has_ended or self._reader.is_whole):
            raise ProxyError(502, "the upstream broke off its stream")
        with suppress(httpx.HTTPError):
            await response.drain()
        self.body = self._reader.body()

    def _take(self, event: Json, raw: bytes) -> None:
        reader = self._reader
        text = reader.take(event)
        is_late = reader.has_calls and bool(text or self.is_rest)
        self._is_opening = self._is_opening and reader.is_plain and not is_late
        if self._is_opening and self._drops_early:
            if not self._api.without_reasoning([event], self._dropped):
                return
            self._filtered += 1
        if self._is_opening and self._is_reviewed:
            said = Entry("agent", (text,) if text or reader.has_calls else tuple(self.texts))
            self._is_opening = not self._asides([event], said)
        self.events.append(Event(event, b"" if self._is_reviewed else raw, text))
        if not self._is_opening:
            return
        count, self.is_at_calls = self.gone + len(self.events), reader.has_calls
        if not reader.has_calls:
            self.before_calls = count
            self.texts += [text] if text else []
            self.has_text = self.has_text or bool(text.strip())
        elif reader.is_between_calls:
            self.after_calls.append((count, self._api.reply(reader.body()).calls))

    def _end(self) -> None:
        try:
            reply = self._api.reply(self.body)
        except ValueError:
            raise ProxyError(502, FOREIGN) from None
        if self._is_reviewed:  # The client gets only what we have parsed.
            pieces = [event.data for event in self.events] if self.is_stream else [self.body]
            if self._loses_reasoning(reply):
                done = max(0, self._filtered - self.gone)
                pieces[done:] = self._api.without_reasoning(pieces[done:], self._dropped)
            if self.is_stream:
                texts = {id(event.data): event.text for event in self.events}
                self.events = deque(Event(piece, b"", texts[id(piece)]) for piece in pieces)
            else:
                self.ending = encoded(self.body)
            reply = replace(reply, asides=self._asides(pieces, reply))
        self.reply = reply

    def _loses_reasoning(self, reply: Entry) -> bool:
        if self._dropped or not self._api.needs_reasoning:
            return True
        # Events of the opening keep their places, as the relay may already count on them.
        return not reply.calls and (self._drops_early or not self.has_text)

    def _asides(self, pieces: list[Json], reply: Entry) -> str:
        return asides([self._api.without_echoes(each, self._request) for each in pieces], reply)


def _bare(error: Json | None) -> Json:
    """An error without the unreviewed draft that some servers put beside or in it."""
    kept = {key: value for key, value in (error or {}).items() if key in _ERROR_FIELDS}
    return {key: _bare(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _data_of(event: bytes) -> bytes:
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
