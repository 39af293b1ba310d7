"""Carries what has passed of a request's drafts to the client, as one reply.

The first draft of which anything goes out is passed on event by event. If it is stopped, the text
and the calls of later drafts are written into the same stream. Their reasoning is left out: it is
signed over feedback that the client's history will not have.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from instar_adapters.anyio import Clock
from instar_adapters.anyio._concurrency import task_group
from instar_adapters.anyio._driver import Handlers
from instar_adapters.proxy._api import Api, Json, encoded, object_at
from instar_adapters.proxy._draft import Draft, Event, Post
from instar_adapters.proxy._output import JSON, STREAM, Output
from instar_proto.internal.conversation import Emit, More, Written
from instar_proto.internal.proxy import Close, Entry, Forward, Further, Link, Release
from instar_proto.proxy import Call

KEEP_ALIVE_SECONDS = 3.0
_QUIET_SECONDS = 60.0
"""After so long a quiet stream begins after all, or its client might give up."""
_LAST_DRAFT_SECONDS = 10.0


class Relay:
    def __init__(
        self, api: Api, request: Json, link: Link | None, post: Post, output: Output, clock: Clock
    ) -> None:
        self._api, self._request, self._link = api, request, link
        self._post, self._output, self._clock = post, output, clock
        self._group: TaskGroup
        self._drafts: list[Draft] = []
        self._is_holding, self._is_quiet, self._is_live = anyio.Event(), False, False
        self._sent, self._has_sent = api.stream_reader(), False
        self._calls: tuple[Call, ...] = ()
        """Those that have gone out."""
        self._owed = ""
        """Text that has passed, but whose events are still held."""
        self._read = self._reported = 0
        """How many of the draft's `texts`, and of its `after_calls`, the checks have had."""
        self._is_text_read = False
        self._rest, self._headers = b"", JSON
        self.link: Link | None = None
        """Once closed, where a later request may go on from."""
        self.finished_items: set[str] = set()
        """The ids of the upstream's items that were stopped part way, and finished by us."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Handlers]:
        """Gives the handlers of the core's tasks. Leaving it ends all calls to the upstream."""
        async with task_group() as self._group:
            self._group.start_soon(self._keep_alive)
            yield {
                Forward: self._forward,
                More: self._more,
                Emit: self._emit,
                Further: self._further,
                Release: self._release,
                Close: self._close,
            }
            self._group.cancel_scope.cancel()

    def sent(self) -> Entry | None:
        """What the client has had of a stream."""
        return self._api.reply(self._sent.body()) if self._has_sent else None

    async def finish(self) -> None:
        await self._output.end(self._rest, 200, self._headers)

    async def _keep_alive(self) -> None:
        """Until the upstream accepts, its status can still be passed on."""
        await self._is_holding.wait()
        if self._is_quiet:
            await self._clock.sleep(_QUIET_SECONDS)
        while True:
            await self._clock.sleep(KEEP_ALIVE_SECONDS)
            with anyio.CancelScope(shield=True):  # Or the turn's end could cut an event in two.
                await self._output.write(self._api.keep_alive)

    async def _forward(self, task: Forward) -> Entry:
        api = self._api
        # An upstream that stores replies must finish one whose ids the client has.
        if self._drafts and not (self._has_sent and api.is_stored(self._request)):
            self._drafts[-1].scope.cancel()
        self.finished_items.update(self._sent.open_items())
        await self._write(self._pay())
        request = api.for_upstream(api.changed(self._request, task), self._link)
        draft = Draft(api, request, is_reviewed=task.is_reviewed, is_rest=self._has_sent)
        self._drafts.append(draft)
        self._read, self._reported, self._is_text_read = 0, 0, False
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
                await self._write(b"" if draft.reply else self._pass_on(len(draft.events)))
            return await self._whole()
        await self._until(lambda: draft.has_text or draft.is_at_calls)
        if draft.has_text or draft.is_at_calls or (draft.is_rest and draft.later_text.strip()):
            text = "".join(draft.texts) + draft.later_text * draft.is_rest
            return Entry("agent", (text,), is_partial=True)
        return await self._whole()

    async def _until(self, test: Callable[[], bool]) -> None:
        """Or until the draft ends. Raises its error, unless the test holds."""
        draft = self._drafts[-1]
        while True:
            changed = draft.changed
            if self._is_live and self._is_holding.is_set() and not draft.is_rest:
                await self._write(self._pass_text(draft))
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
        await self._until(lambda: self._read < len(draft.texts) or draft.is_at_calls)
        text, self._read = "".join(draft.texts[self._read :]), len(draft.texts)
        text += "" if draft.is_at_calls or not draft.reply else draft.later_text
        self._is_text_read = draft.is_at_calls or draft.reply is not None
        # Half of an emoji becomes one mark, so that the lengths of the two texts agree.
        return Written(text.encode(errors="replace").decode(), self._is_text_read)

    async def _emit(self, task: Emit) -> None:
        draft = self._drafts[-1]
        self._owed += task.text
        await self._write(self._pay() if draft.is_rest else self._pass_text(draft))

    async def _further(self, _: Further) -> Entry:
        draft = self._drafts[-1]
        await self._until(lambda: self._reported < len(draft.after_calls))
        if draft.reply:
            return await self._whole()
        self._reported = len(draft.after_calls)
        return Entry("agent", calls=draft.after_calls[-1][1], is_partial=True)

    async def _release(self, task: Release) -> tuple[Call, ...]:
        draft = self._drafts[-1]
        if draft.is_rest and draft.reply:
            listed = zip(draft.reply.calls, self._api.listed_calls(draft.body), strict=True)
            for call, written in listed:
                if call in task.calls:
                    self._calls += (call,)
                    await self._write(self._encoded(map(Event, self._sent.more_call(written))))
        for count, calls in draft.after_calls:
            if count > draft.gone and all(c in task.calls or c in self._calls for c in calls):
                self._calls = calls
                await self._write(self._pass_on(count - draft.gone))
        return self._calls

    async def _close(self, task: Close) -> Entry:
        api, request, draft = self._api, self._request, next(reversed(self._drafts), None)
        if draft and draft.is_stream and not draft.reply and api.is_stored(request):
            with self._clock.move_on_after(_LAST_DRAFT_SECONDS):
                while not (draft.reply or draft.error):
                    await draft.changed.wait()
        ended = next((each for each in reversed(self._drafts) if each.reply), None)
        usage = object_at(ended.body, "usage") if ended else {}
        whole = api.whole(task.line or "", task.reply_id, request, usage, self._clock.now())
        if task.line is None and draft and draft.reply and not draft.is_rest:
            sent, self._headers = draft.reply, draft.headers
            self._rest = self._pass_on(len(draft.events)) + draft.ending
        elif self._has_sent:
            self.finished_items.update(self._sent.open_items())
            self._owed += task.line or ""
            self._rest = self._pay()
            last = ended.body if ended and task.line is None else whole
            self._rest += self._encoded(map(Event, self._sent.ending(last, request))) + api.done
            sent = api.reply(self._sent.body())
        elif request.get("stream") or self._output.has_begun:
            sent, self._rest, self._headers = api.reply(whole), api.events(whole, request), STREAM
        else:
            sent, self._rest = api.reply(whole), encoded(whole)
        last_reply = ended.reply if ended else None
        self.link = api.link(request, self._link, last_reply, sent, task.line is not None)
        return replace(sent, id=last_reply.id if last_reply else "")

    def _pass_text(self, draft: Draft) -> bytes:
        """The draft's events up to the end of what is owed, or if live up to its next text."""
        data = bytearray()
        while draft.gone < draft.before_calls and draft.events:
            event, size = draft.events[0], len(self._owed)
            if not size and (event.text or not self._is_live):
                break
            if size < len(event.text):
                head = self._api.with_text(event.data, event.text[:size])
                data += self._encoded([Event(head)])
                [tail] = self._sent.more_text(event.text[size:])
                draft.events[0] = Event(tail, b"", event.text[size:])
            else:
                data += self._pass_on(1)
            self._owed = self._owed[len(event.text) :]
        return bytes(data)

    def _pass_on(self, count: int) -> bytes:
        draft = self._drafts[-1]
        draft.gone += count
        return self._encoded(draft.events.popleft() for _ in range(count))

    def _pay(self) -> bytes:
        """What is owed, in events of our own."""
        owed, self._owed = self._owed, ""
        return self._encoded(map(Event, self._sent.more_text(owed))) if owed else b""

    def _encoded(self, events: Iterable[Event]) -> bytes:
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
