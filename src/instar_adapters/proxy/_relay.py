"""The relay, which carries what has passed of a request's drafts to the client, as one reply.

The first draft of which anything goes out is passed on event by event. If it is stopped, the text
and the calls of later drafts are written into the same stream. Their reasoning is left out: it is
signed over feedback that the client's history will not have.
"""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import NamedTuple

import anyio
import httpx
from anyio.abc import TaskGroup
from msgspec.structs import replace

from instar_adapters.anyio import Clock
from instar_adapters.anyio._concurrency import task_group
from instar_adapters.anyio._driver import Handlers
from instar_adapters.proxy._api import Api, Json, ProxyError, asides, decoded, encoded, object_at
from instar_adapters.proxy._output import JSON, STREAM, Output, UpstreamError
from instar_adapters.proxy._upstream import Response
from instar_proto.internal.conversation import Emit, More, Written
from instar_proto.internal.proxy import Call, Close, Entry, Forward, Link, MoreCalls, ReleaseCalls

Post = Callable[[bytes], AbstractAsyncContextManager[Response]]

_WRONG_API = "the upstream's reply is not this API's; check its base_url"
_REPLY_FIELDS = ("choices", "content", "output")
_ERROR_FIELDS = ("type", "code", "param", "message", "request_id", "error")
_KEEP_ALIVE_SECONDS = 3.0
_QUIET_SECONDS = 60.0
"""How long a quiet stream waits before it begins after all, lest its client give up."""
_LAST_DRAFT_SECONDS = 10.0


class _Event(NamedTuple):
    """A stream's event. With no `raw` bytes, it goes out as we have parsed it."""

    data: Json
    raw: bytes = b""
    text: str = ""
    """What it adds to the reply's text."""


class _Draft:
    """One reply of the upstream's, read in a task of its own while its checks run.

    Its *opening* may go out early: text, and then calls, with no other words among them. All that
    follows the opening waits for the reply's end. Of a draft that `is_rest`, which finishes one
    that was stopped part way, only the text and the calls are used.
    """

    def __init__(self, api: Api, request: Json, *, is_reviewed: bool, is_rest: bool) -> None:
        self.is_rest, self.is_stream, self.headers = is_rest, False, JSON
        self.scope, self.changed = anyio.CancelScope(), anyio.Event()
        self.error: Exception | None = None
        self.reply: Entry | None = None
        """The whole reply, once it has ended."""
        self.body: Json = {}
        self.ending = b""
        """What follows the events, or else the whole body."""
        self.events: deque[_Event] = deque()
        """The events that have not yet gone out."""
        self.events_sent = self.events_before_calls = 0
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
        """The text that follows the opening's, once the reply has ended."""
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
            told = (
                _without_draft(decoded(self.ending)) if self._is_reviewed or self.is_rest else None
            )
            raise UpstreamError(
                encoded(told) if told else self.ending, response.status, response.headers
            )
        if body is None or not may_be_whole:
            raise ProxyError(502, _WRONG_API)
        self.body = body

    async def _read_stream(self, response: Response) -> None:
        if not self._request.get("stream"):
            raise ProxyError(502, _WRONG_API)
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
                failure = api.error(502, _WRONG_API) if event is None else api.failure_in(event)
                if failure:
                    told = _without_draft(failure) if self._is_reviewed or self.is_rest else failure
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
        self.events.append(_Event(event, b"" if self._is_reviewed else raw, text))
        if not self._is_opening:
            return
        count, self.is_at_calls = self.events_sent + len(self.events), reader.has_calls
        if not reader.has_calls:
            self.events_before_calls = count
            self.texts += [text] if text else []
            self.has_text = self.has_text or bool(text.strip())
        elif reader.is_between_calls:
            self.after_calls.append((count, self._api.reply(reader.body()).calls))

    def _end(self) -> None:
        try:
            reply = self._api.reply(self.body)
        except ValueError:
            raise ProxyError(502, _WRONG_API) from None
        if self._is_reviewed:  # The client gets only what we have parsed.
            pieces = [event.data for event in self.events] if self.is_stream else [self.body]
            if self._loses_reasoning(reply):
                done = max(0, self._filtered - self.events_sent)
                pieces[done:] = self._api.without_reasoning(pieces[done:], self._dropped)
            if self.is_stream:
                texts = {id(event.data): event.text for event in self.events}
                self.events = deque(_Event(piece, b"", texts[id(piece)]) for piece in pieces)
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


def _without_draft(error: Json | None) -> Json:
    """An error without the unreviewed draft that some servers put beside or in it."""
    kept = {key: value for key, value in (error or {}).items() if key in _ERROR_FIELDS}
    return {
        key: _without_draft(value) if isinstance(value, dict) else value
        for key, value in kept.items()
    }


def _data_of(event: bytes) -> bytes:
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()


class Relay:
    """The I/O of one proxied request: a handler for each task of the core's `proxy.Answer`."""

    def __init__(
        self, api: Api, request: Json, link: Link | None, post: Post, output: Output, clock: Clock
    ) -> None:
        self._api, self._request, self._link = api, request, link
        self._post, self._output, self._clock = post, output, clock
        self._group: TaskGroup
        self._drafts: list[_Draft] = []
        self._is_holding, self._is_quiet, self._is_live = anyio.Event(), False, False
        self._sent, self._has_sent = api.stream_reader(), False
        self._calls: tuple[Call, ...] = ()
        """The calls that have gone out."""
        self._passed_text = ""
        """Text that has passed, but whose events are still held."""
        self._texts_checked = self._calls_checked = 0
        """How many of the draft's `texts`, and of its `after_calls`, the checks have had."""
        self._is_text_read = False
        self._rest, self._headers = b"", JSON
        self.link: Link | None = None
        """Once closed, where a later request may go on from."""
        self.finished_items: set[str] = set()
        """The ids of the upstream's items that were stopped part way, and finished by us."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Handlers]:
        """Give the handlers of the core's tasks. Leaving the block ends all upstream calls."""
        async with task_group() as self._group:
            self._group.start_soon(self._keep_alive)
            yield {
                Forward: self._forward,
                More: self._more,
                Emit: self._emit,
                MoreCalls: self._further,
                ReleaseCalls: self._release,
                Close: self._close,
            }
            self._group.cancel_scope.cancel()

    def sent(self) -> Entry | None:
        """What the client has had of a stream."""
        return self._api.reply(self._sent.body()) if self._has_sent else None

    async def finish(self) -> None:
        await self._output.end(self._rest, 200, self._headers)

    async def _keep_alive(self) -> None:
        """Keep a held stream open. Not before the upstream accepts, or its status would be lost."""
        await self._is_holding.wait()
        if self._is_quiet:
            await self._clock.sleep(_QUIET_SECONDS)
        while True:
            await self._clock.sleep(_KEEP_ALIVE_SECONDS)
            with anyio.CancelScope(shield=True):  # Or the turn's end could cut an event in two.
                await self._output.write(self._api.keep_alive)

    async def _forward(self, task: Forward) -> Entry:
        api = self._api
        # An upstream that stores replies must finish one whose ids the client has.
        if self._drafts and not (self._has_sent and api.is_stored(self._request)):
            self._drafts[-1].scope.cancel()
        self.finished_items.update(self._sent.open_items())
        await self._write(self._own_text())
        request = api.for_upstream(api.masked_and_noted(self._request, task), self._link)
        draft = _Draft(api, request, is_reviewed=task.is_reviewed, is_rest=self._has_sent)
        self._drafts.append(draft)
        self._texts_checked, self._calls_checked, self._is_text_read = 0, 0, False
        self._is_live, self._is_quiet = task.live, task.is_quiet and not task.live
        may_be_whole = not self._output.has_begun
        self._group.start_soon(lambda: draft.read(self._post, may_be_whole=may_be_whole))
        await self._until(lambda: draft.is_stream)
        if draft.is_stream and not self._is_holding.is_set():
            self._is_holding.set()
            if not self._is_quiet:
                await self._output.write(b"" if task.live else api.keep_alive, draft.headers)
        if not task.in_pieces:
            while task.live and draft.is_stream and not (draft.reply or draft.error):
                await self._until(lambda: bool(draft.events))
                await self._write(b"" if draft.reply else self._next_events(len(draft.events)))
            return await self._whole()
        await self._until(lambda: draft.has_text or draft.is_at_calls)
        if draft.has_text or draft.is_at_calls or (draft.is_rest and draft.later_text.strip()):
            text = "".join(draft.texts) + draft.later_text * draft.is_rest
            return Entry("agent", (text,), is_partial=True)
        return await self._whole()

    async def _until(self, test: Callable[[], bool]) -> None:
        """Wait until the test holds or the draft ends. Raises its error, unless the test holds."""
        draft = self._drafts[-1]
        while True:
            changed = draft.changed
            if self._is_live and self._is_holding.is_set() and not draft.is_rest:
                await self._write(self._text_events(draft))
            if test() or draft.reply:
                return
            if draft.error:
                raise draft.error
            await changed.wait()

    async def _whole(self) -> Entry:
        await self._until(lambda: False)
        draft = self._drafts[-1]
        assert draft.reply
        if self._is_text_read:
            return replace(draft.reply, texts=(draft.later_text * draft.is_at_calls,))
        return draft.reply

    async def _more(self, _: More) -> Written:
        draft = self._drafts[-1]
        await self._until(lambda: self._texts_checked < len(draft.texts) or draft.is_at_calls)
        text, self._texts_checked = "".join(draft.texts[self._texts_checked :]), len(draft.texts)
        text += "" if draft.is_at_calls or not draft.reply else draft.later_text
        self._is_text_read = draft.is_at_calls or draft.reply is not None
        # Half of an emoji becomes one mark, so that the lengths of the two texts agree.
        return Written(text.encode(errors="replace").decode(), self._is_text_read)

    async def _emit(self, task: Emit) -> None:
        draft = self._drafts[-1]
        self._passed_text += task.text
        await self._write(self._own_text() if draft.is_rest else self._text_events(draft))

    async def _further(self, _: MoreCalls) -> Entry:
        draft = self._drafts[-1]
        await self._until(lambda: self._calls_checked < len(draft.after_calls))
        if draft.reply:
            return await self._whole()
        self._calls_checked = len(draft.after_calls)
        return Entry("agent", calls=draft.after_calls[-1][1], is_partial=True)

    async def _release(self, task: ReleaseCalls) -> tuple[Call, ...]:
        draft = self._drafts[-1]
        if draft.is_rest and draft.reply:
            listed = zip(draft.reply.calls, self._api.listed_calls(draft.body), strict=True)
            for call, written in listed:
                if call in task.calls:
                    self._calls += (call,)
                    await self._write(self._encoded(map(_Event, self._sent.write_call(written))))
        for count, calls in draft.after_calls:
            if count > draft.events_sent and all(
                c in task.calls or c in self._calls for c in calls
            ):
                self._calls = calls
                await self._write(self._next_events(count - draft.events_sent))
        return self._calls

    async def _close(self, task: Close) -> Entry:
        api, request, draft = self._api, self._request, next(reversed(self._drafts), None)
        if draft and draft.is_stream and not draft.reply and api.is_stored(request):
            with self._clock.move_on_after(_LAST_DRAFT_SECONDS):
                while not (draft.reply or draft.error):
                    await draft.changed.wait()
        ended = next((each for each in reversed(self._drafts) if each.reply), None)
        usage = object_at(ended.body, "usage") if ended else {}
        whole = api.own_reply(task.line or "", task.reply_id, request, usage, self._clock.now())
        if task.line is None and draft and draft.reply and not draft.is_rest:
            sent, self._headers = draft.reply, draft.headers
            self._rest = self._next_events(len(draft.events)) + draft.ending
        elif self._has_sent:
            self.finished_items.update(self._sent.open_items())
            self._passed_text += task.line or ""
            self._rest = self._own_text()
            last = ended.body if ended and task.line is None else whole
            self._rest += (
                self._encoded(map(_Event, self._sent.write_ending(last, request))) + api.done
            )
            sent = api.reply(self._sent.body())
        elif request.get("stream") or self._output.has_begun:
            sent, self._rest = api.reply(whole), api.own_stream(whole, request)
            self._headers = STREAM
        else:
            sent, self._rest = api.reply(whole), encoded(whole)
        last_reply = ended.reply if ended else None
        self.link = api.link(request, self._link, last_reply, sent, task.line is not None)
        return replace(sent, id=last_reply.id if last_reply else "")

    def _text_events(self, draft: _Draft) -> bytes:
        """The draft's events up to the end of the passed text, or if live up to its next text."""
        data = bytearray()
        while draft.events_sent < draft.events_before_calls and draft.events:
            event, size = draft.events[0], len(self._passed_text)
            if not size and (event.text or not self._is_live):
                break
            if size < len(event.text):
                head = self._api.with_text(event.data, event.text[:size])
                data += self._encoded([_Event(head)])
                [tail] = self._sent.write_text(event.text[size:])
                draft.events[0] = _Event(tail, b"", event.text[size:])
            else:
                data += self._next_events(1)
            self._passed_text = self._passed_text[len(event.text) :]
        return bytes(data)

    def _next_events(self, count: int) -> bytes:
        draft = self._drafts[-1]
        draft.events_sent += count
        return self._encoded(draft.events.popleft() for _ in range(count))

    def _own_text(self) -> bytes:
        """The text that has passed and is not yet sent, in events of our own."""
        text, self._passed_text = self._passed_text, ""
        return self._encoded(map(_Event, self._sent.write_text(text))) if text else b""

    def _encoded(self, events: Iterable[_Event]) -> bytes:
        """Events that are about to go out. Each is noted before the next is made."""
        data = bytearray()
        for event in events:
            numbered, self._has_sent = self._sent.numbered(event.data), True
            self._sent.take(numbered)
            data += event.raw if event.raw and numbered is event.data else self._api.event(numbered)
        return bytes(data)

    async def _write(self, data: bytes) -> None:
        if data:
            await self._output.write(data)
