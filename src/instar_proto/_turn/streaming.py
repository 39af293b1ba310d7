"""Releasing a draft in pieces as they pass, while the agent is still writing it.

Each round reviews all the text so far, and one runs at a time. The host lets the agent write on
meanwhile, and answers two tasks: `More` gives what has been written, and `Emit` sends a piece.

    streamed = StreamedAnswer(drafts)
    while True:
        ...  # Have the agent start on `drafts.context`, and stop any earlier attempt.
        reviewed = yield from streamed.draft(is_last=...)
        if reviewed is None or not wants_redraft(reviewed):
            break
    if reviewed and reviewed.send:
        yield from drafts.sent(reviewed)
    elif reviewed:
        yield from streamed.end_with(reviewed.holding_line)

A host that cancels this, or sees it fail, passes what its client has had to `drafts.sent_in_part`.
"""

import re
from contextlib import suppress

from msgspec import Struct

from instar_proto import flow
from instar_proto._turn.drafts import Drafts, wants_redraft
from instar_proto._turn.review import Review
from instar_proto.errors import StoreError, TooLarge
from instar_proto.flow import Flow
from instar_proto.history._rows import UNDER_WAY, Drafted
from instar_proto.machine import Task
from instar_proto.message import MAX_TEXT_CHARACTERS
from instar_proto.topics import Topic, events
from instar_proto.topics._capture.intake import as_stored

_MARKS = re.compile(
    r"(?P<fence>`{3,}|~{3,})|[.!?…؟।][\"'”’»)*_]*+(?:\s+|\Z)|[。！？]+[」』”）]*\s*|\n\s*"
)
_NO_END = re.compile(
    r"(?:^\W*\d+|\b(?:\w|mrs?|ms|dr|prof|st|vs|no|etc|approx))\Z", re.IGNORECASE | re.MULTILINE
)
_LINE_END = re.compile(r"[ \t\r]*\n")
_LOOKS_BACK = 12


class CutPoints:
    """The places at which a growing text may be cut. None lies in a code block or in JSON or XML.

    Each character is looked at about once, however small the parts in which the text comes.
    """

    def __init__(self, start: int, *, is_structured: bool = False) -> None:
        self.first = self.sentence = self.anywhere = start
        """The end of the first sentence, of the last, and of all that is known to be prose."""
        self._start = self._seen = start
        self._is_structured: bool | None = is_structured or None
        self._fence = ""
        self._is_on_fence_line = False

    def scan(self, text: str) -> None:
        """Take in what has been added to `text` since the last call."""
        if self._is_structured is None and (opening := text[self._start :].lstrip()) not in "[":
            is_link = opening[0] == "[" and opening[1].isalpha()
            self._is_structured = opening[0] in "{[<" and not is_link
        if self._is_structured is not False:
            return
        # A run of these may yet grow into a fence, or turn out to close one.
        end = self._seen + len(text[self._seen :].rstrip("`~ \t\r" if self._fence else "`~"))
        for mark in _MARKS.finditer(text, self._seen, end):
            if fence := mark["fence"]:
                self._at_fence(text, fence, mark.end())
            elif self._fence:
                self._is_on_fence_line &= "\n" not in mark[0]
            elif self._ends_sentence(text, mark):
                self._cut(mark.end())
            if not self._fence:
                self.anywhere = mark.end()
            elif fence and self._is_on_fence_line:
                self.anywhere = max(self.anywhere, mark.start())
        if not self._fence:
            self.anywhere = end
        # A stop at the very end may be that of "3.5", so it is looked at again.
        self._seen = max(self._seen, end - text.endswith(".", 0, end))

    def _at_fence(self, text: str, fence: str, end: int) -> None:
        if not self._fence:
            self._fence, self._is_on_fence_line = fence, True
        elif self._fence in fence and (self._is_on_fence_line or _LINE_END.match(text, end)):
            self._fence = ""
        else:
            self._is_on_fence_line = False

    def _ends_sentence(self, text: str, mark: re.Match[str]) -> bool:
        at = mark.start()
        if mark[0][0] != "." or "\n" in mark[0]:
            return self.first > self._start or bool(text[self._start : at].strip())
        if mark[0] == "." and text[at - 1 : at].isdigit():
            return False
        return not _NO_END.search(text, max(0, at - _LOOKS_BACK), at)

    def _cut(self, place: int) -> None:
        self.sentence = place
        if self.first == self._start:
            self.first = place


def continuation(sent: str, written: str, *, is_whole: bool) -> str | None:
    """What follows `sent`, from an agent that was to write the rest and may repeat itself first.

    None while it is too early to tell whether it repeats.
    """
    if not sent:
        return written
    said, rest = sent.strip(), written.lstrip()
    if said.startswith(rest) and not is_whole:
        return None
    rest = rest.removeprefix(said).lstrip()
    return rest if sent[-1].isspace() or not rest else f" {rest}"


_SECOND_ROUND_CHARACTERS, _GROWTH = 350, 4
"""Rounds end after one sentence, then at 350, 1,400 and 5,600 characters at the earliest."""
_NOTE_SECONDS = 1.0


class Written(Struct, frozen=True):
    """What the agent has added to its draft, and whether that is the end."""

    text: str
    is_end: bool = False


class More(Task[Written], frozen=True):
    """Wait until the agent has written more, or has ended, and give all that is new."""


class Emit(Task, frozen=True):
    """Send the user the next piece of the answer."""

    text: str


class StreamedAnswer:
    """One streamed answer, over all of its drafts.

    With `live`, text goes ahead of the check against items. An answer that `is_structured` goes
    out whole. `sent` is what an earlier attempt at the turn has sent.
    """

    def __init__(
        self, drafts: Drafts, *, live: bool = False, is_structured: bool = False, sent: str = ""
    ) -> None:
        self.text = sent
        """All that has gone out."""
        self.stopped = ""
        """The part of the last draft that has not gone out."""
        self._drafts, self._is_live, self._is_structured = drafts, live, is_structured
        self._noted_at = 0.0

    def draft(self, *, is_last: bool) -> Flow[Review | None]:
        """Release one draft for as long as it passes. None if the whole answer is blank.

        The review is of the whole answer, unless it `wants_redraft`: then the agent may still be
        writing, and `drafts.context` asks for the rest.
        """
        drafts, before, written = self._drafts, self.text, ""
        cuts = CutPoints(len(before), is_structured=self._is_structured)
        is_free, looked_to, passed, is_held = False, -1, None, False
        while True:
            more = yield from flow.perform(More())
            if len(written := written + more.text) > MAX_TEXT_CHARACTERS:
                raise TooLarge(f"the agent's draft is over {MAX_TEXT_CHARACTERS:,} characters")
            if (rest := continuation(before, written, is_whole=more.is_end)) is None:
                continue
            whole = before + rest
            cuts.scan(whole)
            if looked_to < cuts.sentence or more.is_end:  # A user may speak at any time.
                looked_to = cuts.sentence
                is_free = not (yield from drafts.can_be_stopped(live=self._is_live))
            if more.is_end:
                break
            if is_free and not is_held:
                yield from self._release(whole[: cuts.anywhere], is_checked=False)
            elif (end := self._next_round(cuts, before)) and not is_held:
                passed = yield from self._judge(whole[:end], whole, is_last, is_partial=True)
                if wants_redraft(passed):
                    return passed
                # What is held for a person, or for a later review, is the whole of the rest.
                if not (is_held := not passed.send):
                    yield from self._release(whole[:end], is_checked=True)
        if not whole.strip():
            return None
        if is_free and not is_held:
            yield from self._release(whole, is_checked=False)
        if passed and passed.draft.text.rstrip() == whole.rstrip() and not drafts.has_gate:
            reviewed = yield from drafts.accept(passed, whole)
        else:
            reviewed = yield from self._judge(whole, whole, is_last or is_free)
        if reviewed.send and not wants_redraft(reviewed):
            yield from self._release(whole, is_checked=False)
            reviewed = yield from drafts.check_late(reviewed)
        return reviewed

    def end_with(self, line: str | None) -> Flow[str]:
        """Close the answer with words of our own, such as the holding line. Gives that piece."""
        if piece := line and "\n\n" * bool(self.text) + line:
            yield from flow.perform(Emit(piece))
        return piece or ""

    def _next_round(self, cuts: CutPoints, before: str) -> int | None:
        gone = len(self.text)
        if gone == len(before):
            return cuts.first if cuts.first > gone else None
        enough = max(_SECOND_ROUND_CHARACTERS, _GROWTH * (gone - len(before)))
        return cuts.sentence if cuts.sentence - len(before) >= enough else None

    def _judge(
        self, text: str, whole: str, is_last: bool, *, is_partial: bool = False
    ) -> Flow[Review]:
        self.stopped = whole[len(self.text) :]
        return self._drafts.judge(
            text, is_last=is_last, is_partial=is_partial, sent=len(self.text), live=self._is_live
        )

    def _release(self, text: str, *, is_checked: bool) -> Flow[None]:
        if len(text) <= len(self.text) or not text.strip():
            return
        yield from flow.perform(Emit(text[len(self.text) :]))
        self.text = text
        now, turn = (yield from flow.now()), self._drafts.turn
        if is_checked or now >= self._noted_at + _NOTE_SECONDS:
            self._noted_at = now
            noted = events.TurnNoted(turn.message_id, draft=Drafted(as_stored(text), UNDER_WAY))
            with suppress(StoreError):
                yield from flow.post(Topic, turn.topic, noted)


def sent_before(topic: str, message_id: str) -> Flow[str]:
    """What had gone out of the answer to a message when its process died."""

    def view(machine: Topic, _: float) -> str:
        entry = machine.history.find(message_id)
        row = entry and machine.history.turn(entry.seq)
        return next((d.text for d in row.drafts if d.outcome == UNDER_WAY), "") if row else ""

    with suppress(StoreError):
        return (yield from flow.read(Topic, topic, view, queued=True))
    return ""
