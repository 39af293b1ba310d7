"""Capture: messages become evidence, one at a time and in arrival order, off the delivery path.

For the first waiting message: judge it as an answer, if a question was open when it arrived; then
extract from it. Each is one `Capture` task. A failure defers the message a few times and then
counts it as degraded.
"""

from typing import Any

from msgspec.structs import replace

from instar_proto.machine import Cancel, Effect
from instar_proto.message import Message
from instar_proto.questions import Answer, Question
from instar_proto.questions.confirmation import Confirmation
from instar_proto.questions.extraction import Extraction, Turn
from instar_proto.text import redact
from instar_proto.times import DAY
from instar_proto.topics._arccheck import known
from instar_proto.topics._backlog import (
    MAX_WAITING,
    Reread,
    Seen,
    Waiting,
    digest,
    excerpt,
    is_trivial,
)
from instar_proto.topics._beliefs import Kept
from instar_proto.topics._shortlist import About, offered
from instar_proto.topics._signals import Reception
from instar_proto.topics._state import Context, TopicState
from instar_proto.topics.events import Capture, Receipt
from instar_proto.topics.settings import consult

OFFERED_REFS = 60
_RATE_LIMIT = 30
_RATE_WINDOW_SECONDS = 60.0
_RETRY_SECONDS = (5.0, 30.0, 120.0)
_SHED_SECONDS = (60.0, 600.0, 3600.0, 6 * 3600.0, 18 * 3600.0)
_TURN_BEFORE_SECONDS = 7 * DAY
_EARLIER_TURNS = 6
_EARLIER_CHARACTERS = 400
_OUTAGES_TO_GIVE_UP = 3


class Capturer:
    def __init__(self, topic: str, state: TopicState) -> None:
        self._topic = topic
        self._state = state
        self._head = state.head
        self._backlog = state.backlog
        self._counts = state.counts

    @property
    def deadline(self) -> float | None:
        if self._backlog:
            # A waiting message may answer the question or need the turn before, so those wait.
            return self._head.retry_at
        expiries = (turn.expires_at for turn in self._state.context.rows.values())
        times = (self._state.confirmations.deadline, *expiries)
        return min((time for time in times if time is not None), default=None)

    @property
    def has_given_up(self) -> bool:
        """Past messages stop asking a model that is down: each might wait out its time limit."""
        return self._head.outages >= _OUTAGES_TO_GIVE_UP

    def accept(self, message: Message, now: float, *, backfill: bool = False) -> Receipt:
        seen = self._backlog.seen.rows.get(message.id)
        if seen:
            if not (backfill and seen.fate == "degraded"):
                return "duplicate"
            return self._enqueue(message, seen.at, backfill=True, reread=Reread(seen.arrival))
        if message.author != "system":
            self._counts["capture.turns_seen"] += 1
            self._head.turn += message.author == "user"
        # A time in the future would hold off decay and outrank every later correction.
        at = now if message.at is None else min(message.at, now)
        question = self._state.confirmations.state.outstanding
        may_answer = message.author == "user" and not backfill
        question_id = question.id if may_answer and question and question.asked else None
        return self._enqueue(message, at, backfill=backfill, question_id=question_id)

    def revise(self, message: Message, seen: Seen, withdrawn: list[Kept]) -> list[Effect]:
        """Read an edited message, in the role that the `withdrawn` evidence shows it had."""
        events = [kept.evidence for kept in withdrawn]
        stated = tuple(event.ref_id for event in events if event.kind == "extract-user")
        confirmed = next((event.ref_id for event in events if event.verdict), None)
        waiting = self._backlog.find(message.id)
        if waiting is None:
            self.discard(message.id)
            self._enqueue(message, seen.at, reread=Reread(seen.arrival, stated, confirmed))
            return []
        # It has not been read yet, so it keeps its place and the question that it may answer.
        self._backlog.seen[message.id] = replace(seen, digest=digest(message.text))
        waiting.message = excerpt(message)
        if confirmed:
            waiting.reread = replace(waiting.reread or Reread(waiting.seq), confirmed=confirmed)
        self._backlog.save(waiting)
        return self.interrupt() if waiting is self._backlog.first else []

    def _enqueue(
        self,
        message: Message,
        at: float,
        *,
        backfill: bool = False,
        question_id: str | None = None,
        reread: Reread | None = None,
    ) -> Receipt:
        head = self._head
        arrival = reread.arrival if reread else head.arrivals + 1
        seen = Seen(digest(message.text), at, author=message.author, arrival=arrival)
        self._backlog.seen[message.id] = seen
        if message.author == "system":
            return "accepted"
        if len(self._backlog) >= MAX_WAITING:
            self._counts["capture.overflow"] += 1
            self._backlog.mark(message.id, "degraded")
            return "overflow"
        head.arrivals += 1
        waiting = Waiting(head.arrivals, excerpt(message), at, head.turn, backfill, question_id)
        waiting.reread = reread
        self._backlog.append(waiting)
        return "accepted"

    def discard(self, message_id: str) -> list[Effect]:
        """Drop what is kept of a message's text."""
        for name, turn in list(self._state.context.rows.items()):
            if turn.message_id == message_id:
                del self._state.context[name]
        waiting = self._backlog.find(message_id)
        if waiting is None:
            return []
        effects = self.interrupt() if waiting is self._backlog.first else []
        self._backlog.remove(waiting)
        return effects

    def interrupt(self) -> list[Effect]:
        """Stop the running task, so that its reply changes nothing."""
        task_id, self._head.task_id, self._head.retry_at = self._head.task_id, None, None
        return [Cancel(task_id)] if task_id else []

    def advance(self, now: float) -> list[Effect]:
        """Work through the backlog until it needs a model or has to wait."""
        head = self._head
        if head.retry_at is not None and now >= head.retry_at:
            head.retry_at = None
        while head.task_id is None and head.retry_at is None and (waiting := self._backlog.first):
            if self._needs_model(waiting, now):
                head.task_id = self._state.new_id()
                return [Capture(self._topic, id=head.task_id)]
        if not self._backlog:
            self._state.confirmations.sweep(head.turn, now)
            for name, turn in list(self._state.context.rows.items()):
                if turn.expires_at is not None and now >= turn.expires_at:
                    del self._state.context[name]
        return []

    def _needs_model(self, waiting: Waiting, now: float) -> bool:
        """False if the message was finished or deferred instead."""
        message, hooks, head = waiting.message, self._state.hooks, self._head
        if _awaits_verdict(waiting):
            if self._asked_about(waiting):
                return True
            self._end_verdict(waiting)
        is_agent = message.author == "agent"
        if is_trivial(message.text) or (
            is_agent and consult(hooks.is_status_line, message.text, default=False)
        ):
            self._counts["capture.prefilter_skipped"] += 1
            self._finish(waiting, now)
            return False
        if waiting.backfill and self.has_given_up:
            self._degrade(waiting, now)
            return False
        if consult(hooks.under_pressure, default=False):
            self._fail(waiting, "shed", now)
            return False
        if not waiting.backfill:
            recent = [t for t in head.attempt_times if t <= now < t + _RATE_WINDOW_SECONDS]
            head.attempt_times = recent
            if len(recent) >= _RATE_LIMIT:
                self._counts["capture.rate_limited"] += 1
                head.retry_at = recent[0] + _RATE_WINDOW_SECONDS
                return False
            recent.append(now)
        self._counts["capture.extractions_attempted"] += 1
        return True

    def _asked_about(self, waiting: Waiting) -> str | None:
        """The ref that a message may say yes or no to, if that still matters."""
        if waiting.reread and waiting.reread.confirmed in self._state.beliefs.refs:
            return waiting.reread.confirmed
        question = self._state.confirmations.state.outstanding
        return question.ref_id if question and question.id == waiting.question_id else None

    def _end_verdict(self, waiting: Waiting) -> None:
        waiting.question_id, waiting.failures = None, 0
        waiting.reread = waiting.reread and replace(waiting.reread, confirmed=None)
        self._backlog.save(waiting)

    def question(
        self, task_id: str, now: float, similarity: dict[str, float]
    ) -> Question[Any] | None:
        waiting = self._backlog.first
        if waiting is None or task_id != self._head.task_id:
            return None
        beliefs, context, message = self._state.beliefs, self._state.context, waiting.message
        before, summary = context.get("before"), context.get("summary")
        if waiting.reread and before and before.arrival != waiting.arrival - 1:
            before = None  # An old "do that" must not adopt the agent's latest proposal.
        if _awaits_verdict(waiting):
            if (ref_id := self._asked_about(waiting)) is None:
                return None
            agent_said = before.text if before and before.author == "agent" else None
            return Confirmation(beliefs.refs[ref_id].text, message.text, agent_said)
        at = min(waiting.at, now)
        # "No, scrap that" names nothing, but the turn before it does.
        about = About(f"{message.text}\n{before.text[-300:] if before else ''}", similarity)
        refs = offered(beliefs, at, about, OFFERED_REFS, observations=True)
        return Extraction(
            Turn(message.author, message.text),
            Turn(before.author, before.text) if before else None,
            tuple(known(ref, beliefs.confidence(ref, at)) for ref in refs),
            summary.text if summary else None,
            waiting.answered,
        )

    def answered(self, task_id: str, answer: Answer, now: float) -> None:
        waiting = self._backlog.first
        if waiting is None or task_id != self._head.task_id:
            return
        self._head.task_id = None
        if not _awaits_verdict(waiting):
            self._extracted(waiting, answer, now)
        elif ref_id := self._asked_about(waiting):
            self._judged(waiting, ref_id, answer, now)

    def _judged(self, waiting: Waiting, ref_id: str, answer: Answer, now: float) -> None:
        message, confirmations = waiting.message, self._state.confirmations
        verdict = Confirmation("", "").read(answer)
        if verdict is None:
            if self._defer(waiting, answer.failure or "unparseable", now):
                return
        elif waiting.question_id is None:
            waiting.answered = verdict in ("positive", "negative")
            if waiting.answered:
                confirmations.fold(ref_id, verdict, message.id, waiting.at, message.sender)
        else:
            result = confirmations.answer(
                verdict, message.id, waiting.turn, waiting.at, message.sender
            )
            waiting.answered = result in ("positive", "negative")
        self._end_verdict(waiting)

    def _extracted(self, waiting: Waiting, answer: Answer, now: float) -> None:
        state, message = self._state, waiting.message
        signals = Extraction(Turn(message.author, message.text)).read(answer)
        if waiting.backfill:
            is_outage = answer.failure not in (None, "bad_output")
            self._head.outages = self._head.outages + 1 if is_outage else 0
        if signals is None:
            self._fail(waiting, answer.failure or "unparseable", now)
            return
        if answer.verbatim and not waiting.backfill:
            del self._head.attempt_times[-1:]  # The rate limit guards a quota; this used none.
        reread, arrival = waiting.reread, waiting.arrival
        reception = Reception(
            state.beliefs,
            self._counts,
            message,
            waiting.at,
            lambda kind, text: state.create_ref(kind, text, arrival, answer.verbatim),
            reread.stated if reread else (),
            lambda ref_id: bool(reread) and state.is_backed_after(ref_id, waiting.at, arrival),
        )
        reception.apply(signals)
        for ref_id in reception.retired:
            state.confirmations.drop(ref_id, waiting.turn, now)
        if reception.events:
            self._counts["capture.extractions_emitted"] += 1
        self._head.last_capture_at = now
        self._finish(waiting, now)

    def _fail(self, waiting: Waiting, failure: str, now: float) -> None:
        if not self._defer(waiting, failure, now):
            self._degrade(waiting, now)

    def _degrade(self, waiting: Waiting, now: float) -> None:
        self._counts["capture.messages_degraded"] += 1
        self._backlog.mark(waiting.message.id, "degraded")
        self._finish(waiting, now)

    def _defer(self, waiting: Waiting, failure: str, now: float) -> bool:
        """Count a failure, and set a retry if the message has one left."""
        cause = {"no_door": "no_intelligence", "shed": "shed"}.get(failure, "cap_or_error")
        self._counts[f"capture.degraded_{cause}"] += 1
        self._head.last_failure = failure
        delays = _SHED_SECONDS if failure == "shed" else _RETRY_SECONDS
        if waiting.backfill or failure in ("no_door", "parked") or waiting.failures >= len(delays):
            return False
        self._head.retry_at = now + delays[waiting.failures]
        waiting.failures += 1
        self._backlog.save(waiting)
        return True

    def _finish(self, waiting: Waiting, now: float) -> None:
        message = waiting.message
        self._backlog.remove(waiting)
        self._keep_turn(waiting, now)
        if message.author == "user":
            self._state.confirmations.sweep(waiting.turn, waiting.at)

    def _keep_turn(self, waiting: Waiting, now: float) -> None:
        """The newest is kept whole, for extraction, and a few more in short, for reviewers."""
        context, message, expiry = self._state.context, waiting.message, now + _TURN_BEFORE_SECONDS
        text, arrival = redact(message.text), waiting.arrival
        newest = Context(text, message.author, message.id, expiry, arrival, sender=message.sender)
        other = context.get("before")
        if other and not waiting.backfill and other.arrival > newest.arrival:
            newest, other = other, newest
        context["before"] = newest
        if other:
            context[str(other.arrival)] = replace(other, text=other.text[:_EARLIER_CHARACTERS])
        for name in sorted(filter(str.isdigit, context), key=int)[:-_EARLIER_TURNS]:
            del context[name]


def _awaits_verdict(waiting: Waiting) -> bool:
    return bool(waiting.question_id or (waiting.reread and waiting.reread.confirmed))
