"""How messages enter a topic's backlog, and every way but being read in which they leave it."""

from msgspec.structs import replace

from instar_proto.errors import NotFound
from instar_proto.machine import Cancel, Notice
from instar_proto.message import Message
from instar_proto.text import digest
from instar_proto.times import DAY
from instar_proto.topics._backlog import MOST_IN_PARTS, Reread, Seen, Waiting, excerpt
from instar_proto.topics._evidence import STATES, Kept
from instar_proto.topics._outbox import writable
from instar_proto.topics._speakers import may_answer
from instar_proto.topics._stance import has_question
from instar_proto.topics._state import TopicState
from instar_proto.topics.events import Receipt
from instar_proto.topics.settings import TopicSettings

_SAME_EXCHANGE_SECONDS = 60


class Intake:
    def __init__(self, topic: str, state: TopicState, settings: TopicSettings) -> None:
        self._topic = topic
        self._state = state
        self._settings = settings
        self._head = state.head
        self._backlog = state.backlog
        self._counts = state.counts

    def accept(
        self,
        message: Message,
        now: float,
        *,
        backfill: bool = False,
        scopes: tuple[str, ...] = (),
        to: str | None = None,
    ) -> Receipt:
        """`to` is the digest of whom an agent's message answers, if not of the last to write."""
        head = self._head
        if seen := self._backlog.seen.get(message.id):
            if not (backfill and seen.fate == "degraded"):
                return "duplicate"
            self._discard_from_capture(message.id)
            reread = Reread(seen.arrival)
            return self._enqueue(message, seen.at, now, seen.scopes, backfill=True, reread=reread)
        if message.author == "user":
            rank = self._state.beliefs.rank_of(message.sender, message.rank)
            message = replace(message, rank=rank)
            head.speakers.heard(message)
        elif message.author == "agent":
            head.speakers.answered = head.speakers.asking
        if message.author == "user" or (message.author == "system" and message.sender):
            to = self._state.people.add(message.sender) or None
            head.speaker = to if message.directed else head.speaker
        else:
            to = to or head.speaker
        self._backlog.seen[message.id] = Seen(person=to)
        if message.author != "system":
            self._counts["capture.turns_seen"] += 1
            head.turn += message.author == "user"
            head.answering = message.id if message.author == "user" and not backfill else None
            if head.stall and head.retry_at is not None:
                head.retry_at = min(head.retry_at, head.stall.hurried_try)
        if not backfill:
            self._state.history.add(message, now)
        # A time in the future would hold off decay and outrank every later correction.
        at = now if message.at is None else min(message.at, now)
        question = self._state.confirmations.state.outstanding
        is_live = message.author == "user" and not backfill
        if question and (loan := self._state.askable.loans.get(question.ref_id)):
            is_live &= loan.scope == writable(self._topic, scopes)
        question_id = self._state.confirmations.put_to(message) if is_live else None
        # A reply says itself what it answers, whomever the agent has spoken to since.
        last_answered = None if message.replies_to else head.speakers.answered
        if not (question_id or may_answer(message, head.speakers.person(last_answered))):
            message = replace(message, directed=False)
        scopes = scopes if message.author == "user" else ()
        return self._enqueue(message, at, now, scopes, backfill=backfill, question_id=question_id)

    def revise(self, message: Message, seen: Seen, withdrawn: list[Kept], now: float) -> None:
        """Read an edited message, in the role that the `withdrawn` evidence shows it had."""
        events = [kept.evidence for kept in withdrawn]
        confirmed = [event.ref_id for event in events if event.verdict]
        reread = Reread(
            seen.arrival,
            tuple(event.ref_id for event in events if event.kind in STATES),
            confirmed[0] if confirmed else None,
            tuple(event.ref_id for event in events if event.kind == "extract-user-firm"),
            tuple(confirmed[1:]),
        )
        waiting = self._backlog.find(message.id)
        if waiting is None:
            if said := next((e for e in events if message.sender in (None, e.sender)), None):
                rank = said.rank if message.rank is None else message.rank
                message = replace(message, sender=said.sender, name=said.sender_name, rank=rank)
            self._discard_from_capture(message.id)
            self._enqueue(message, seen.at, now, seen.scopes, reread=reread)
            return
        # It has not been read yet, so it keeps its place and the question that it may answer.
        self._backlog.seen[message.id] = replace(seen, digest=digest(message.text))
        waiting.message = self._in_parts(replace(waiting.message, text=message.text), now)
        waiting.signals, waiting.read_to = None, 0
        if confirmed:
            waiting.reread = reread
        self._backlog.save(waiting)
        self._stop_reading(waiting)

    def _enqueue(
        self,
        message: Message,
        at: float,
        now: float,
        scopes: tuple[str, ...],
        *,
        backfill: bool = False,
        question_id: str | None = None,
        reread: Reread | None = None,
    ) -> Receipt:
        head = self._head
        arrival = reread.arrival if reread else head.arrivals + 1
        seen = Seen(digest(message.text), at, author=message.author, arrival=arrival, scopes=scopes)
        self._backlog.seen[message.id] = replace(seen, person=self._backlog.seen[message.id].person)
        if message.author == "system":
            return "accepted"
        # An agent's prompt answer would cost the index a write, and tell nobody anything.
        slack = _SAME_EXCHANGE_SECONDS if message.author == "agent" else 0
        if head.active_at is None or at > head.active_at + slack:
            head.active_at = at
        if (scope := writable(self._topic, scopes)) and scope not in head.unread_scopes:
            head.unread_scopes += (scope,)
        if len(self._backlog) >= self._settings.backlog_messages:
            self._give_up(message, now)
            self._overflow(message.id)
            return "overflow"
        head.arrivals += 1
        kept = excerpt(message) if backfill else self._in_parts(message, now)
        waiting = Waiting(head.arrivals, kept, at, head.turn, backfill, question_id)
        waiting.reread, waiting.since, waiting.scopes = reread, now, scopes
        question = self._state.confirmations.state.outstanding
        is_open = question is not None and question.asked and not (reread or backfill)
        waiting.is_bystander = is_open and question_id is None
        if question_id and message.replies_to and not self._is_last_question(message.replies_to):
            waiting.question_id = None
        self._backlog.save(waiting)
        return "accepted"

    def _is_last_question(self, quoted: Message) -> bool:
        """By its letters alone, as a platform gives the agent's words back without their markup."""
        said = [turn.text for turn in self._state.turns.before() if turn.author == "agent"]
        unread = (w.message.text for w in reversed(self._backlog) if w.message.author == "agent")
        last = next(unread, said[-1] if said else "")
        part, whole = ("".join(filter(str.isalnum, text)) for text in (quoted.text, last))
        return quoted.author == "agent" and has_question(quoted.text) and part in whole

    def _in_parts(self, message: Message, now: float) -> Message:
        if len((kept := excerpt(message, in_parts=True)).text) >= MOST_IN_PARTS:
            self._head.lost_until = max(self._head.lost_until, now + DAY)
        return kept

    def _give_up(self, message: Message, now: float) -> None:
        if message.author == "user":
            until = now + self._settings.backlog_days * DAY
            self._head.lost_until = max(self._head.lost_until, until)

    def _overflow(self, message_id: str) -> None:
        self._counts["capture.overflow"] += 1
        self._backlog.mark(message_id, "degraded")
        if not self._head.has_overflowed:
            self._head.has_overflowed = True
            self._tell(
                "capture-overflow",
                f"{len(self._backlog):,} messages wait to be read, which is the limit. Further"
                " ones are delivered but will not be read, until a model has caught up.",
            )

    def discard(self, message_id: str) -> None:
        """Drop what is kept of a message's text."""
        self._state.history.drop(message_id)
        for line in (self._backlog, self._backlog.aside):
            for waiting in list(line):
                if (quoted := waiting.message.replies_to) and quoted.id == message_id:
                    # It stays a reply, or its yes would pass to the latest offer.
                    gone = Message("", "system", "[deleted]")
                    waiting.message = replace(waiting.message, replies_to=gone)
                    line.save(waiting)
        self._discard_from_capture(message_id)

    def _discard_from_capture(self, message_id: str) -> None:
        self._state.turns.drop(message_id)
        if aside := self._backlog.aside.find(message_id):
            self._backlog.aside.remove(aside)
        if waiting := self._backlog.find(message_id):
            self._stop_reading(waiting)
            self._backlog.remove(waiting)

    def _stop_reading(self, waiting: Waiting) -> None:
        if waiting is self._backlog.first or waiting.seq <= self._head.batch_end:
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
        self._head.arrivals += 1
        reread = waiting.reread or Reread(waiting.seq)
        aside = replace(waiting, seq=self._head.arrivals, reread=reread, since=now, failure=failure)
        self._backlog.aside.save(aside)
        self._tell(
            "capture-set-aside",
            f"the model failed on message {message_id} every time ({failure}), so it was set aside"
            " unread. `instar-proto backlog` lists it and can retry it.",
            messageId=message_id,
        )

    def retry(self, message_id: str | None, now: float) -> int:
        """Queue one set-aside message again, or all."""
        backlog, head = self._backlog, self._head
        chosen = [aside for aside in backlog.aside if message_id in (None, aside.message.id)]
        if message_id is not None and not chosen:
            raise NotFound(f"this topic has no set-aside message {message_id!r:.80}")
        for aside in chosen:
            backlog.aside.remove(aside)
            backlog.mark(aside.message.id, "taken")
            head.arrivals += 1
            backlog.save(replace(aside, seq=head.arrivals, since=now, failure=None, backfill=False))
        if backlog and head.task_id is None:
            # A deadline leaves the reading to a worker: a one-off command may have no model.
            head.retry_at = now + 0.001
        return len(chosen)

    @property
    def deadline(self) -> float | None:
        aside = self._backlog.aside.first
        return None if aside is None else self._end_of(aside)

    def expire_aside(self, now: float) -> None:
        while (aside := self._backlog.aside.first) and now >= self._end_of(aside):
            self._backlog.aside.remove(aside)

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
        self._backlog.mark(waiting.message.id, "degraded")
        self._backlog.remove(waiting)

    def _tell(self, kind: str, text: str, **data: str) -> None:
        """A notice for the operator. It names the topic, but is not addressed to it."""
        topic = self._topic
        notice = Notice(kind, f"Topic {topic}: {text}", data={"topic": topic, **data}, about=topic)
        self._state.effects.append(notice)
