"""Storing a topic's messages and queueing them for capture, or taking them off that queue."""

from msgspec.structs import replace

from instar_proto.errors import NotFound, StateError
from instar_proto.history import Verdict
from instar_proto.history._echoes import DELETED, FORGOTTEN
from instar_proto.history._history import Reservation
from instar_proto.history._rows import Entry
from instar_proto.machine import Cancel, Notice
from instar_proto.message import RELEASED, RESTATED, Message, as_quoted
from instar_proto.text import digest, redact, without_blocks
from instar_proto.times import DAY
from instar_proto.topics._capture.backlog import (
    MOST_IN_PARTS,
    Reread,
    Waiting,
    excerpt,
    without_text,
)
from instar_proto.topics._capture.batches import evidence_before
from instar_proto.topics._capture.quotes import CUT, has_question
from instar_proto.topics._items.evidence import STATES, Kept
from instar_proto.topics._items.speakers import may_answer
from instar_proto.topics._scopes.outbox import writable
from instar_proto.topics._state import TopicState
from instar_proto.topics.events import Heard, Receipt
from instar_proto.topics.settings import TopicSettings

_SAME_EXCHANGE_SECONDS = 60
_MAX_PLACES = 10_000
_PLACE_SECONDS = 45.0
"""How long a message's position is reserved: longer than both gates can take.

After it, the judging process has died or was cancelled.
"""


def as_stored(text: str) -> str:
    """A text as it is stored: with secrets redacted, and without our own briefing blocks."""
    return redact(without_blocks(text)).strip()


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))


class Intake:
    """The part of a topic that stores its messages, and queues, sets aside or drops unread ones."""

    def __init__(self, topic: str, state: TopicState, settings: TopicSettings) -> None:
        self._topic = topic
        self._state = state
        self._settings = settings
        self._head = state.head
        self._history = state.history
        self._backlog = state.backlog
        self._counts = state.counts

    def keep_place(self, message_id: str, now: float) -> Verdict | None:
        """Reserve a message's position while the gates judge it, or give its earlier verdict."""
        history = self._history
        if earlier := history.find(message_id):
            return earlier.verdict if earlier.verdict.is_judged else None
        if message_id not in history.places:
            if len(history.places) >= _MAX_PLACES:
                raise StateError(f"{_MAX_PLACES:,} of this topic's messages wait at the gates")
            history.places[message_id] = Reservation(history.next_seq(), now)
        return None

    def accept(
        self, heard: Heard, now: float, *, backfill: bool = False, to: str | None = None
    ) -> Receipt:
        """Store a message, and queue it for capture if it is evidence.

        `to` is the digest of whom an agent's message answers, if not of the last to write.
        """
        head, history, message = self._head, self._history, heard.message
        if known := history.find(message.id):
            if not (backfill and known.fate == "degraded"):
                return "duplicate"
            self.stop_waiting(known)
            known = history.amend(known, text=as_stored(message.text))
            return self._read_again(known, Reread(known.seq), now, backfill=True)
        place = history.places.pop(message.id, None)
        seq = place.seq if place else history.next_seq()
        if message.author == "user" or (message.author == "system" and message.sender):
            to = self._state.people.add(message.sender) or None
            head.speaker = to if message.directed and heard.verdict.is_kept else head.speaker
        else:
            to = to or head.speaker
        if message.time_zone and self._state.zones.get(to or "") != message.time_zone:
            self._state.zones[to or ""] = message.time_zone
        # A time in the future would hold off decay and outrank every later correction.
        at = now if message.at is None else min(message.at, now)
        answered = history.find(heard.answers)
        entry = Entry(
            seq,
            message.id,
            message.author,
            as_stored(message.text) if self._settings.enabled or heard.is_context else "",
            at,
            now - at or 0,  # Unlike 0.0, that takes no room.
            message.sender,
            message.name,
            message.rank,
            message.directed,
            heard.verdict,
            digest=digest(message.text),
            person=to,
            time_zone=self._state.zone_of(to),
            answers=answered.seq if answered else None,
            replies_to=self._seq_of(as_quoted(message.replies_to)),
            scopes=heard.scopes if message.author != "agent" else (),
            channel=heard.channel if self._state.hooks.rules_for else None,
        )
        if place and place.is_forgotten:
            history.add(entry := replace(entry, text=""))
            history.drop(entry)
            return "duplicate"
        if message.author == "agent" and (asked := answered or history.find(head.answering)):
            # A person has judged the one, and the other is no new answer.
            if not entry.id.startswith((RELEASED, RESTATED)):
                history.note_sent(asked, entry, now)
            if asked.is_unquotable and entry.text:  # "I have forgotten that Tom lives in Leeds."
                entry = replace(entry, text=FORGOTTEN)
            if asked.seq > head.found_late_at:
                head.found_late, head.found_late_at = {}, 0
        self._state.note_scopes(entry.scopes if heard.verdict.is_kept else ())
        is_evidence = entry.message.author != "system" and heard.verdict.is_kept
        if is_evidence and self._settings.enabled:
            return self._take(entry, as_quoted(message.replies_to), now, backfill)
        history.add(entry, is_fleeting=not self._settings.enabled)
        return "accepted"

    def _take(self, entry: Entry, quoted: Message | None, now: float, backfill: bool) -> Receipt:
        """Store a message that is for capture to read."""
        head, confirmations = self._head, self._state.confirmations
        is_users = entry.author == "user"
        if is_users:
            entry = replace(entry, rank=self._state.beliefs.rank_of(entry.sender, entry.rank))
            head.speakers.heard(entry.message)
        else:
            head.speakers.answered = head.speakers.asking
        self._counts["capture.turns_seen"] += 1
        head.turn += is_users
        if entry.seq > self._backlog.progress.last_unread:  # Verdicts may come out of order.
            head.answering = entry.id if is_users and not backfill else None
        if head.stall and head.retry_at is not None:
            head.retry_at = min(head.retry_at, head.stall.hurried_try)
        # An agent's prompt answer would cost the index a write, and tell nobody anything.
        slack = 0 if is_users else _SAME_EXCHANGE_SECONDS
        if head.active_at is None or entry.at > head.active_at + slack:
            head.active_at = entry.at

        question, is_live = confirmations.state.outstanding, is_users and not backfill
        if question and (copy := self._state.askable.copies.get(question.ref_id)):
            is_live &= copy.scope == writable(self._topic, entry.scopes)
        question_id = confirmations.put_to(entry.message) if is_live else None
        # A reply says itself what it answers, whomever the agent has spoken to since.
        last_answered = head.speakers.person(None if quoted else head.speakers.answered)
        if not (question_id or may_answer(entry.message, last_answered)):
            entry = replace(entry, directed=False)
        if not self._has_room(entry, now):
            self._history.add(replace(entry, fate="degraded"))
            return "overflow"
        is_open = question is not None and question.asked and not backfill
        is_bystander = is_open and question_id is None
        if question_id and quoted and not self._is_last_question(quoted):
            question_id = None
        self._history.add(entry := replace(entry, turn=head.turn))
        self._backlog.add(entry)
        if backfill or question_id or is_bystander or quoted:
            waiting = self._backlog.of(entry)
            waiting.message = replace(waiting.message, replies_to=quoted)
            waiting.backfill, waiting.question_id = backfill, question_id
            waiting.is_bystander = is_bystander
            self._backlog.save(waiting)
        return "accepted"

    def _seq_of(self, quoted: Message | None) -> int | None:
        """Find a quoted message: by its id or else, among the last turns, by its letters."""
        if quoted is None:
            return None
        found = self._history.find(quoted.id)
        if found is None and (part := _letters(quoted.text)):
            theirs = (m for m in evidence_before(self._history) if m.author == quoted.author)
            found = self._history.find(
                next((m.id for m in theirs if part in _letters(m.text)), None)
            )
        return found.seq if found else None

    def _is_last_question(self, quoted: Message) -> bool:
        """Whether a quote is the agent's last question.

        It goes by letters alone, as a platform gives the agent's words back without their markup.
        """
        last = next((m.text for m in evidence_before(self._history) if m.author == "agent"), "")
        part, whole = _letters(quoted.text), _letters(last)
        return quoted.author == "agent" and has_question(quoted.text) and part in whole

    def revise(self, entry: Entry, edit: Message, withdrawn: list[Kept], now: float) -> None:
        """Read an edited message, in the role that the `withdrawn` evidence shows it had."""
        events = [kept.evidence for kept in withdrawn]
        confirmed = [event.ref_id for event in events if event.verdict]
        reread = Reread(
            entry.seq,
            tuple(event.ref_id for event in events if event.kind in STATES),
            confirmed[0] if confirmed else None,
            tuple(event.ref_id for event in events if event.kind == "extract-user-firm"),
            tuple(confirmed[1:]),
        )
        waiting = self._backlog.find(entry)
        if waiting is None:
            self.stop_waiting(entry)
            self._read_again(entry, reread, now, quoted=as_quoted(edit.replies_to))
            return
        # It has not been read yet, so it keeps its place and the question that it may answer.
        self._note_cut(entry, now)
        waiting.signals, waiting.read_to, waiting.cut_at = None, 0, 0
        if confirmed:
            waiting.reread = reread
        self._backlog.save(waiting)
        self._stop_reading(waiting)

    def _read_again(
        self,
        entry: Entry,
        reread: Reread,
        now: float,
        *,
        backfill: bool = False,
        quoted: Message | None = None,
    ) -> Receipt:
        if not self._has_room(entry, now):
            self._history.amend(entry, fate="degraded")
            return "overflow"
        waiting = self._backlog.of(self._history.amend(entry, fate="taken"))
        waiting.message = replace(waiting.message, replies_to=quoted)
        waiting.turn, waiting.since = self._head.turn, now
        waiting.reread, waiting.backfill = reread, backfill
        self._backlog.add_again(waiting)
        return "accepted"

    def _has_room(self, entry: Entry, now: float) -> bool:
        """Whether a message can wait to be read. Checks must know of any words that never are."""
        if scope := writable(self._topic, entry.scopes):
            self._head.unread_scopes.setdefault(scope, 0)
        if len(self._backlog) < self._settings.backlog_messages:
            self._note_cut(entry, now)
            return True
        self._give_up(entry.message, now)
        self._counts["capture.overflow"] += 1
        if not self._head.has_overflowed:
            self._head.has_overflowed = True
            self._tell(
                "capture-overflow",
                f"{len(self._backlog):,} messages wait to be read, which is the limit. Further"
                " ones are delivered but will not be read, until a model has caught up.",
            )
        return False

    def _note_cut(self, entry: Entry, now: float) -> None:
        if entry.author != "user" or len(entry.text) <= MOST_IN_PARTS:
            return
        is_cut = CUT in excerpt(entry.message, in_parts=True).text
        if is_cut:
            self._head.lost_until = max(self._head.lost_until, now + DAY)
        self._tell(
            "capture-cut",
            f"message {entry.id} has {len(entry.text):,} characters, and the limit is"
            f" {MOST_IN_PARTS:,}. It is read without its code blocks"
            + (", and without what is then still too much, near its end." if is_cut else "."),
            messageId=entry.id,
        )

    def _give_up(self, message: Message, now: float) -> None:
        if message.author == "user":
            until = now + self._settings.backlog_days * DAY
            self._head.lost_until = max(self._head.lost_until, until)

    def discard(self, entry: Entry) -> None:
        """Drop a message's text, wherever the topic has it."""
        self.stop_waiting(entry)
        self._history.drop(entry)
        for table in (self._backlog.saved, self._backlog.aside):
            for name, waiting in list(table.items()):
                quoted = waiting.message.replies_to
                if quoted and (quoted.id == entry.id or quoted.text == entry.text):
                    waiting.message = replace(waiting.message, replies_to=DELETED)
                    table[name] = waiting

    def stop_waiting(self, entry: Entry) -> None:
        """Take a message out of capture."""
        self._backlog.aside.pop(str(entry.seq), None)
        if waiting := self._backlog.find(entry):
            self._stop_reading(waiting)
            self._backlog.remove(waiting, is_first=False)

    def _stop_reading(self, waiting: Waiting) -> None:
        first = self._backlog.first
        if (first and first.seq == waiting.seq) or waiting.place[0] <= self._head.batch_end:
            self.interrupt()

    def interrupt(self) -> None:
        """Stop the running task, so that its reply changes nothing, and start afresh."""
        head = self._head
        if head.task_id:
            self._state.effects.append(Cancel(head.task_id))
        head.task_id, head.retry_at, head.batch_end = None, None, 0
        if head.stall:
            head.stall.faults, head.stall.probing = 0, False

    def set_aside(self, waiting: Waiting, now: float) -> None:
        message_id, failure = waiting.message.id, self._head.last_failure
        self._lose(waiting)
        aside = replace(waiting, reread=waiting.reread or Reread(waiting.seq), failure=failure)
        self._backlog.aside[str(waiting.seq)] = without_text(replace(aside, since=now))
        self._tell(
            "capture-set-aside",
            f"the model failed on message {message_id} every time ({failure}), so it was set aside"
            " unread. `instar-proto backlog` lists it and can retry it.",
            messageId=message_id,
        )

    def retry(self, message_id: str | None, now: float) -> int:
        """Queue one set-aside message again, or all."""
        backlog, head = self._backlog, self._head
        asides = sorted(backlog.aside.values(), key=lambda aside: aside.seq)
        chosen = [aside for aside in asides if message_id in (None, aside.message.id)]
        if message_id is not None and not chosen:
            raise NotFound(f"this topic has no set-aside message {message_id!r:.80}")
        self._history.fetch(aside.seq for aside in chosen)
        for aside in chosen:
            del backlog.aside[str(aside.seq)]
            self._set_fate(aside, "taken")
            backlog.add_again(replace(aside, since=now, failure=None, backfill=False))
        if backlog and head.task_id is None:
            # A deadline leaves the reading to a worker: a one-off command may have no model.
            head.retry_at = now + 0.001
        return len(chosen)

    @property
    def deadline(self) -> float | None:
        ends = [place.at + _PLACE_SECONDS for place in self._history.places.values()]
        return min([*ends, *map(self._end_of, self._backlog.aside.values())], default=None)

    def expire(self, now: float) -> None:
        places, asides = self._history.places, self._backlog.aside
        for name in [name for name, place in places.items() if now >= place.at + _PLACE_SECONDS]:
            del places[name]
        for name in [name for name, aside in asides.items() if now >= self._end_of(aside)]:
            del asides[name]

    def expire_waiting(self, now: float) -> None:
        """Give up what has waited too long. Only a failure leads here: a long downtime does not."""
        count = 0
        while (waiting := self._backlog.first) and now >= self._end_of(waiting):
            self._lose(waiting)
            self._give_up(waiting.message, now)
            count += 1
        last = self._head.expiry_told_at
        if count and (last is None or abs(now - last) >= DAY):
            self._head.expiry_told_at = now
            self._tell(
                "capture-expired",
                f"no model has answered for {self._settings.backlog_days:g} days, so the oldest"
                " waiting messages are being dropped unread.",
            )

    def _end_of(self, waiting: Waiting) -> float:
        return waiting.waits_since + self._settings.backlog_days * DAY

    def _lose(self, waiting: Waiting) -> None:
        self._counts["capture.messages_degraded"] += 1
        self._backlog.remove(waiting)
        self._set_fate(waiting, "degraded")

    def _set_fate(self, waiting: Waiting, fate: str) -> None:
        if entry := self._history.get(waiting.seq):
            self._history.amend(entry, fate=fate)

    def _tell(self, kind: str, text: str, **data: str) -> None:
        """Send the operator a notice. It names the topic, but is not addressed to it."""
        topic = self._topic
        notice = Notice(kind, f"Topic {topic}: {text}", data={"topic": topic, **data}, about=topic)
        self._state.effects.append(notice)
