"""The messages that capture has yet to read, and when it tries again after a failure."""

import re
from collections.abc import Iterator
from heapq import merge
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from instar_proto._backoff import Backoff
from instar_proto.history._history import History
from instar_proto.history._rows import Entry
from instar_proto.message import ATTACHED, Message
from instar_proto.questions.extraction import Extraction, Signals, Turn
from instar_proto.records import Records
from instar_proto.topics._capture.quotes import CUT

# Unread messages.


MAX_MESSAGE_CHARACTERS = 4000
"""The most of a message that one call reads. A user's longer one is read in parts."""
MOST_IN_PARTS = 100_000

_OVERLAP = 300
_SENTENCE_ENDS = ("\n\n", ".\n", ". ", "。", "! ", "? ")
_FENCE = re.compile(r"(```|~~~).*?(?:\1|(?P<open>\Z))", re.DOTALL)
_CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)


class Reread(Struct, frozen=True, omit_defaults=True):
    """A message that is read after later ones: it was edited, or its first reading failed."""

    arrival: int
    """Its place in the conversation."""
    stated: tuple[str, ...] = ()
    """The items that it had stated, and that other evidence kept alive."""
    confirmed: str | None = None
    """The item that it had said yes or no to, until the new text has been judged."""
    firm: tuple[str, ...] = ()
    """The items in `stated` that it had stated firmly."""
    also_confirmed: tuple[str, ...] = ()


class Waiting(Struct, omit_defaults=True):
    """An unread message. `question_id` is the question it may answer, until it has been judged."""

    seq: int
    message: Message
    at: float
    turn: int
    backfill: bool = False
    question_id: str | None = None
    answered: bool = False
    is_bystander: bool = False
    """Whether a question was open that this message may not answer."""
    reread: Reread | None = None
    since: float | None = None
    """When it was queued, or set aside."""
    failure: str | None = None
    """Why it was set aside."""
    signals: Signals | None = None
    """Signals from a reply that gave no verdict. They wait for one, which is applied first."""
    verbatim: bool = False
    scopes: tuple[str, ...] = ()
    scope_forgets: int | None = None
    """How often its scope had forgotten something, when the model was shown that scope."""
    read_to: int = 0
    """Where its next part starts."""
    queued: tuple[int, int] | None = None
    """If it is read out of its turn: the `seq` that it comes after, and a serial number."""
    channel: str | None = None
    cut_at: int = 0
    """Where the reply about this part ran out of room, if it did."""

    @property
    def part(self) -> str:
        """The text that a model reads next.

        If it starts inside a code block, the fence is added.
        """
        text, start = self.message.text, self.read_to
        blocks = _FENCE.finditer(text, 0, start)
        fence = next((f"{block[1]}\n" for block in blocks if block["open"] is not None), "")
        return fence + text[start : part_from(text, start)[0]]

    @property
    def place(self) -> tuple[int, int]:
        return self.queued or (self.seq, 0)

    @property
    def arrival(self) -> int:
        return self.reread.arrival if self.reread else self.seq

    @property
    def waits_since(self) -> float:
        return self.at if self.since is None else self.since


class Progress(Struct, omit_defaults=True):
    """How far capture has read, stored in the topic's head."""

    read_to: int = 0
    """The cursor: the `seq` of the last message that capture has passed."""
    unread: int = 0
    """How many after that are for it to read."""
    last_unread: int = 0
    serial: int = 0


def part_from(text: str, start: int) -> tuple[int, int]:
    """Where a part ends and the next starts. They overlap unless a sentence ends there."""
    half, end = start + MAX_MESSAGE_CHARACTERS // 2, start + MAX_MESSAGE_CHARACTERS
    if end >= len(text):
        return len(text), len(text)
    if (cut := max(text.rfind(gap, half, end) for gap in _SENTENCE_ENDS) + 1) > 0:
        return cut, cut

    def gap_before(limit: int) -> int:
        cuts = (text.rfind(gap, limit - _OVERLAP, limit) + 1 for gap in "\n ")
        return next(filter(None, cuts), limit)

    end = gap_before(end)
    return end, gap_before(end - _OVERLAP)


def excerpt(message: Message, *, in_parts: bool = False) -> Message:
    """A stored message as a model is shown it. A long one loses its code, then its middle."""
    # A long message comes here for each of its parts, and the pattern is slow to find nothing.
    text = ATTACHED.sub("", message.text) if "[Attached: " in message.text else message.text
    most = MOST_IN_PARTS if in_parts and message.author == "user" else MAX_MESSAGE_CHARACTERS
    if len(text) > most:
        text = _CODE_BLOCK.sub("```\n```", text)
    if len(text) > most:
        text = f"{text[: most - 1000]}{CUT}{text[-997:]}"
    return replace(message, text=text)


class Backlog:
    """The queue of a topic's unread messages: a cursor into the record.

    Most messages need no row here. One that does has it without its text.
    """

    def __init__(self, records: Records, history: History, progress: Progress) -> None:
        self.progress = progress
        self.saved = records.table("waiting", Waiting)
        self.aside = records.table("aside", Waiting)
        """The messages set aside because a working model failed on them every time."""
        self._history = history

    def __len__(self) -> int:
        return self.progress.unread + len(self._queued())

    def __bool__(self) -> bool:
        return bool(self.progress.unread or (self.saved.rows and self._queued()))

    def __iter__(self) -> Iterator[Waiting]:
        """The unread messages in order, up to the first that the gates have yet to judge."""
        decided_to, unread = self._history.decided_to, self._in_turn()
        if self.saved.rows:
            unread = merge(unread, self._again(), key=lambda each: each.place)
        for waiting in unread:
            if waiting.place[0] > decided_to:
                return
            yield waiting

    def __reversed__(self) -> Iterator[Waiting]:
        progress = self.progress
        newest = self._history.before(progress.last_unread + 1)
        in_turn = self._from(takewhile(lambda entry: entry.seq > progress.read_to, newest))
        again = reversed(list(self._again()))
        return merge(in_turn, again, key=lambda each: each.place, reverse=True)

    def _in_turn(self) -> Iterator[Waiting]:
        return self._from(self._history.after(self.progress.read_to))

    def _from(self, entries: Iterator[Entry]) -> Iterator[Waiting]:
        left = self.progress.unread
        while left and (entry := next(entries, None)):
            if self._is_in_turn(entry):
                left -= 1
                yield self.of(entry)

    def _is_in_turn(self, entry: Entry) -> bool:
        return entry.turn is not None and entry.seq > self.progress.read_to

    def _queued(self) -> list[Waiting]:
        return [waiting for waiting in self.saved.rows.values() if waiting.queued]

    def _again(self) -> Iterator[Waiting]:
        seqs = (waiting.seq for waiting in sorted(self._queued(), key=lambda each: each.place))
        return map(self.of, filter(None, map(self._history.get, seqs)))

    def of(self, entry: Entry) -> Waiting:
        """A message as capture reads it. After changing that, `save` it."""
        message = excerpt(entry.message, in_parts=True)
        if saved := self.saved.get(str(entry.seq)):
            return replace(saved, message=replace(message, replies_to=saved.message.replies_to))
        turn, since = entry.turn or 0, entry.kept_at
        waiting = Waiting(entry.seq, message, entry.at, turn, since=since, scopes=entry.scopes)
        waiting.channel = entry.channel
        return waiting

    @property
    def first(self) -> Waiting | None:
        return next(iter(self), None) if self else None

    def find(self, entry: Entry | None) -> Waiting | None:
        is_unread = entry and (self._is_in_turn(entry) or str(entry.seq) in self.saved)
        return self.of(entry) if entry and is_unread else None

    def has_read(self, seq: int) -> bool:
        """Whether nothing up to a message waits any more."""
        progress = self.progress
        is_passed = not progress.unread or progress.read_to >= seq
        return is_passed and all(waiting.place[0] > seq for waiting in self._queued())

    @property
    def last(self) -> int:
        """The `seq` to pass to `has_read`, to ask whether all that waits now has been read."""
        return max([self.progress.last_unread, *(each.place[0] for each in self._queued())])

    def is_wanted(self, seq: int) -> bool:
        """Whether a message that the cursor has passed may yet be read."""
        return str(seq) in self.saved or str(seq) in self.aside

    def add(self, entry: Entry) -> None:
        """Count a message that has just been given a `turn`."""
        self.progress.unread += 1
        self.progress.last_unread = max(self.progress.last_unread, entry.seq)

    def add_again(self, waiting: Waiting) -> None:
        """Queue a message that the cursor has passed, behind all that wait now."""
        progress = self.progress
        progress.serial += 1
        waiting.queued = (max(progress.read_to, progress.last_unread), progress.serial)
        self.save(waiting)

    def save(self, waiting: Waiting) -> None:
        self.saved[str(waiting.seq)] = without_text(waiting)

    def remove(self, waiting: Waiting, *, is_first: bool = True) -> None:
        self.saved.pop(str(waiting.seq), None)
        if not waiting.queued:
            self.progress.unread -= 1
            if is_first:
                self.progress.read_to = waiting.seq
            elif entry := self._history.get(waiting.seq):
                self._history.amend(entry, turn=None)

    def catch_up(self) -> None:
        """Move the cursor over what is not for capture."""
        progress, decided_to = self.progress, self._history.decided_to
        if not progress.unread:
            progress.read_to = max(progress.read_to, decided_to)

    def clear(self) -> None:
        self.saved.clear()
        self.aside.clear()
        self.progress.unread = 0


def without_text(waiting: Waiting) -> Waiting:
    said = waiting.message
    return replace(waiting, message=Message(said.id, said.author, "", replies_to=said.replies_to))


# Retries.


PROBE = Extraction(Turn("user", "Thanks, that is all for today."))

_FIRST_WAIT = 5.0
_LONGEST_WAIT = (60.0, 600.0)
"""The cap on a wait grows between these, as a tenth of the time that the failures have lasted."""
_RETRIES = Backoff.doubling(_FIRST_WAIT, _LONGEST_WAIT[1])
_HURRIED_WAIT = 30.0
_FAULTS_FOR_NO_CONTEXT = 3
_FAULTS_TO_SET_ASIDE = 5
_BACKFILL_FAILURES = 3
_BACKFILL_PATIENCE = 120.0
_NEVER_SENT = ("capacity", "circuit_open", "rate_limited", "shed", "no_door", "scope_unreadable")


class Stall(Struct, omit_defaults=True):
    """A run of failed capture calls, which the next success ends. Meanwhile capture is "stalled".

    A failed call does not say whether the model is down or cannot take this one message: a content
    filter and an outage can both look like an error. So after a few failures the model gets a
    made-up message, `PROBE`. Only if it answers that, time and again, while it fails on the real
    one is the message to blame.
    """

    since: float
    failed_at: float
    failures: int = 0
    faults: int = 0
    """Failures in a row on the first message, after each of which the probe was answered."""
    probing: bool = False

    @property
    def doubts_context(self) -> bool:
        """Whether to leave out the earlier turns, as one of them may be what the model refuses."""
        return self.faults >= _FAULTS_FOR_NO_CONTEXT

    @property
    def blames_message(self) -> bool:
        return self.faults >= _FAULTS_TO_SET_ASIDE

    def is_from_the_future(self, now: float) -> bool:
        """Whether the clock was ahead at the last failure, so that its wait means nothing."""
        return now < self.failed_at - _FIRST_WAIT

    def failed(self, failure: str, now: float) -> None:
        self.failed_at = now
        self.failures += 1
        is_due = self.faults > 0 or self.failures % 4 == 2
        self.probing = is_due and failure not in _NEVER_SENT

    def probed(self, is_answered: bool, now: float) -> None:
        self.failed_at, self.probing = now, False
        self.faults = self.faults + 1 if is_answered else 0

    def next_try(self, open_at: float | None, jitter: float, *, is_awaited: bool) -> float:
        """When to try again, with backoff.

        `open_at` is when a breaker or cap lets calls through again; `jitter` is from 0 to 1.
        """
        now = self.failed_at
        if open_at is not None and open_at > now:
            # Not all at once, and no later than usual: a restart forgets breakers, and lifts caps.
            return min(open_at, now + _LONGEST_WAIT[1]) + _FIRST_WAIT * jitter
        if is_awaited and (self.faults or self.failures < _BACKFILL_FAILURES):
            return now
        wait = _RETRIES.after(1 if self.faults else self.failures)
        cap = max(_LONGEST_WAIT[0], (now - self.since) / 10)
        return now + min(wait, cap) * (1 - jitter / 2)

    @property
    def hurried_try(self) -> float:
        """When to try at the latest while someone is writing in the topic."""
        return self.failed_at + _HURRIED_WAIT

    def outlasts_backfill(self, failure: str | None, retry_at: float | None) -> bool:
        """Whether a caller that waits for past messages should stop waiting."""
        if retry_at is None or self.faults or failure == "capacity":
            return False
        return self.failures >= _BACKFILL_FAILURES or retry_at > self.failed_at + _BACKFILL_PATIENCE
