"""The notes of a proxied request: those that its history had before, and where a new one goes."""

from copy import copy
from typing import Self

from instar_proto import flow
from instar_proto._notes.machine import Note
from instar_proto._notes.thread import Thread, anchors_at
from instar_proto._proxy.history import MetMessages
from instar_proto._proxy.receiving import Received
from instar_proto._proxy.request import Entry, Request, digest, reply_digest
from instar_proto.flow import Flow


class RequestNotes:
    """The notes of one proxied request, and the adding of a new one."""

    def __init__(self, received: Received, thread: Thread, anchor: str) -> None:
        self._received, self._request = received, received.request
        self._thread, self._anchor = thread, anchor
        self._pinned: Thread | None = None
        # The upstream has kept the earlier notes, with the rest of the history.
        self._skipped = len(thread.notes) if received.request.continues else 0

    @classmethod
    def open(cls, received: Received, *, is_ours: bool = False) -> Flow[Self]:
        """Find the earlier notes. Unless it is a side request, add the next.

        A history `is_ours` if all its replies were written over our notes.
        """
        request, link = received.request, received.request.continues
        entries, audience = request.entries[: request.last + 1], _audience(received)
        gists = [(entry.role == "agent", _gist(entry)) for entry in entries]
        *points, (_, anchor) = anchors_at(digest(audience, link.id if link else ""), gists)
        topic, scopes, last = request.topic, request.scopes, request.last
        # A reply that the provider paused is sent back to be finished, with its thinking.
        is_resumed = any(entry.signature for entry in request.entries[last + 1 :])
        end = len(request.entries) if is_resumed else last
        points += [(end - 1, anchor)] * is_resumed
        places = {digest(audience, link.upstream_id or ""): -1} if link else {}
        for tried in (points[-1:], points[:-1]):  # It is nearly always known by its last reply.
            for place, at in tried[::-1] * (link is None):
                places |= {_exact(request, at, request.entries[place]): place, at: place}
            thread = yield from Thread.find(
                topic, [*places], place=end, scopes=scopes, sender=request.sender
            )
            if thread.found or link or len(points) < 2:
                break
        # Since the last reply that we know, these were written over notes that we do not have.
        signed = [e for e in request.entries[places.get(thread.found, -1) + 1 :] if e.signature]
        is_ours = is_ours or bool(thread.found) or request.purpose == "subagent"
        is_first = received.briefing and not thread.notes
        if signed and (is_ours or (yield from _passed(request, signed))):
            thread.lost_before = end
        if is_resumed and is_first:  # The note will go before that reply.
            thread.lost_before = end
        noting = cls(received, thread, anchor)
        may_add = not (is_resumed or entries[-1].takes_no_text)
        if request.purpose != "side" and (is_first or (may_add and thread.notes)):
            is_new = not any(entry.role == "agent" for entry in entries[received.since + 1 :])
            about = (
                (received.turn.message or entries[max(received.since, 0)].text) if is_new else None
            )
            said = (text for entry in entries for text in entry.texts)
            yield from thread.brief(anchor, noting._place(), received.briefing, about, said)
        return noting

    @property
    def notes(self) -> tuple[Note, ...]:
        return tuple(self._thread.notes[self._skipped :])

    @property
    def lost_before(self) -> int:
        return self._thread.lost_before

    def feed_back(self, feedback: str) -> Flow[None]:
        return self._thread.feed_back(self._anchor, self._place(), feedback)

    def pin(self) -> None:
        """The client has the start of this draft, so later feedback stays out of its history."""
        self._pinned = self._pinned or copy(self._thread)

    def replied(self, sent: Entry) -> Flow[None]:
        """Whether the client gets a draft or a line of ours, its history has these notes."""
        anchors = [self._anchor, _exact(self._request, self._anchor, sent)]
        stored = [digest(_audience(self._received), sent.id)] if sent.id else []
        if self._pinned:
            yield from self._pinned.mark(*anchors)
        yield from self._thread.mark(*(() if self._pinned else anchors), *stored)

    def _place(self) -> int:
        """The last entry that may have text after it."""
        request = self._request
        if not request.entries[request.last].takes_no_text:
            return request.last
        self._thread.lost_before = max(self._thread.lost_before, request.last)
        entries = enumerate(request.entries[: request.last])
        return max((p for p, e in entries if e.role == "user" and not e.takes_no_text), default=0)


def _audience(received: Received) -> str:
    """A note is put back only for those who could have been told it."""
    request = received.request
    return digest(str(received.is_stranger), request.channel or "", *request.scopes)


def _gist(entry: Entry) -> str:
    """What clients leave alone. They shorten old results, and put the time in their own prompts."""
    if entry.calls:
        return entry.calls[0].id
    return "" if entry.role == "other" else entry.text


def _exact(request: Request, anchor: str, reply: Entry) -> str:
    """Two sessions may open with the same words, and even get the same reply."""
    session = (reply.signature,) if reply.signature else (request.session, request.sender or "")
    return digest(anchor, reply_digest(reply), *session)


def _passed(request: Request, replies: list[Entry]) -> Flow[bool]:
    """Whether one of these came through us. If none did, their thinking is still good."""
    names = set(map(reply_digest, replies))

    def view(history: MetMessages, _: float) -> bool:
        return any(names.intersection(said.replies) for said in history.said.rows.values())

    return flow.read(MetMessages, digest(request.topic), view, queued=True)
