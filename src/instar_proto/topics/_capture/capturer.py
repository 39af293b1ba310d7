"""Capture: messages become evidence in arrival order, off the delivery path.

One `Capture` task runs at a time. It reads the first waiting message, or several in a batch, and
judges it as an answer if a question was open when it arrived. A failure costs a message nothing:
it waits, unless the model can read other messages and never this one.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from instar_proto.history._rows import Figures, Reading
from instar_proto.machine import Cancel
from instar_proto.message import Message
from instar_proto.questions import Answer, Question
from instar_proto.questions.confirmation import Confirmation, Verdict
from instar_proto.questions.extraction import (
    MAX_SIGNALS,
    BatchExtraction,
    Extraction,
    KnownRef,
    Signal,
    Signals,
)
from instar_proto.questions.offline import answer_offline
from instar_proto.text import digest
from instar_proto.times import DAY, local
from instar_proto.topics._capture.backlog import PROBE, Stall, Waiting, part_from
from instar_proto.topics._capture.batches import (
    BATCH_MESSAGES,
    Prefilter,
    as_turn,
    batch_size,
    is_trivial,
    turns_before,
)
from instar_proto.topics._capture.intake import Intake
from instar_proto.topics._capture.quotes import folded, is_one_off, sentence_behind
from instar_proto.topics._capture.signals import (
    apply_signals,
    beside_requests,
    forget_requests,
    short_quote,
)
from instar_proto.topics._checking.verdict import known
from instar_proto.topics._items.selection import About, bygone, offered
from instar_proto.topics._scopes.outbox import ScopeChange, writable
from instar_proto.topics._scopes.writes import ScopedAnswer, addressed
from instar_proto.topics._state import TopicState
from instar_proto.topics._turn_notes import cost_of
from instar_proto.topics.events import Capture
from instar_proto.topics.settings import TopicSettings, consult

OFFERED_REFS = 60
OFFERED_REFS_IN_BATCH = 200
_LASTING = frozenset({"rule", "fact"})
_ENDS = ("contradict", "done", "forget")
_DROPPED = ("capture.signals_unquoted", "capture.signals_skipped")
_CAUSES = {"no_door": "no_intelligence", "shed": "shed"}
_MAY_BE_THE_BATCH = (None, "bad_output", "error", "timeout", "no_door", "parked")


class Capturer:
    """The part of a topic that reads its backlog: it starts tasks, and applies their answers."""

    def __init__(
        self, topic: str, state: TopicState, intake: Intake, settings: TopicSettings
    ) -> None:
        self._topic = topic
        self._state = state
        self._intake = intake
        self._settings = settings
        self._head = state.head
        self._backlog = state.backlog
        self._counts = state.counts
        self.prefilter = Prefilter(settings, state.hooks)

    @property
    def deadline(self) -> float | None:
        # A waiting message may answer the open question, so that does not lapse meanwhile.
        state = self._state
        due = self._head.retry_at if self._backlog else state.confirmations.deadline
        due = state.outbox.state.retry_at if state.outbox else due
        return min(
            (time for time in (due, self._intake.deadline) if time is not None), default=None
        )

    @property
    def scopes(self) -> tuple[str, ...]:
        """The scopes of the messages that are read next."""
        first = self._backlog.first
        return first.scopes if first else ()

    def advance(self, now: float) -> None:
        """Work through the backlog until it needs a model or has to wait."""
        head, state = self._head, self._state
        self._intake.expire(now)
        if head.stall and head.stall.is_from_the_future(now):
            head.stall.since, head.stall.failed_at = min(head.stall.since, now), now
            head.retry_at = None
        while head.task_id is None and not state.outbox and (waiting := self._backlog.first):
            if head.retry_at is not None and now < head.retry_at:
                break
            head.retry_at = None
            if self._needs_model(waiting, now):
                head.task_id = state.new_id()
                state.effects.append(Capture(self._topic, id=head.task_id))
        if not self._backlog:
            head.stall, head.retry_at, head.has_overflowed = None, None, False
            state.confirmations.sweep(head.turn, now)
        self._backlog.catch_up()

    def _needs_model(self, waiting: Waiting, now: float) -> bool:
        """Prepare a message's model call. False if the message was finished or deferred instead."""
        head, message = self._head, waiting.message
        is_answer = bool(self._asked_about(waiting))
        if not is_answer and waiting.signals is not None:
            self._take(waiting, waiting.signals.valid, waiting.verbatim, now, {})
            return False
        if not is_answer and not self.prefilter.passes(message, self._agent_said(waiting)):
            self._skip(waiting, now)
            return False
        if consult(self._state.hooks.under_pressure, default=False):
            self._failed(waiting, Answer(failure="shed"), now)
            return False
        # While the model may be down, one message is the cheapest way to find out.
        if not head.stall and waiting.place[0] > head.singly_until and len(self._backlog) > 1:
            run = list(self._plain_run())
            sifted = self.prefilter.sift((w.message for w in run), self._agent_said(waiting))
            if (size := batch_size(sifted)) > 1:
                head.batch_end = run[size - 1].seq
        head.is_judging = self._is_only_answer(waiting)
        if not (head.is_judging or (head.stall and head.stall.probing)):
            self._counts["capture.extractions_attempted"] += 1
        return True

    def _plain_run(self) -> Iterator[Waiting]:
        """The first messages that can share a call: none is an answer, or out of its place."""
        first = self._backlog.first
        setting = first and (first.scopes, first.channel)
        for count, waiting in enumerate(self._backlog):
            is_special = waiting.reread or waiting.answered or self._asked_about(waiting)
            is_users = waiting.message.author == "user"
            is_elsewhere = is_users and (waiting.scopes, waiting.channel) != setting
            if is_special or is_elsewhere or count == BATCH_MESSAGES:
                return
            yield waiting

    def _batch(self) -> list[Waiting]:
        end = (self._head.batch_end, 0)
        return list(takewhile(lambda waiting: waiting.place <= end, self._backlog))

    def _asked_about(self, waiting: Waiting) -> list[str]:
        """The items that a message may say yes or no to, if that still matters."""
        question, reread = self._state.confirmations.state.outstanding, waiting.reread
        if reread and reread.confirmed:
            ids = [reread.confirmed, *reread.also_confirmed]
            return [i for i in ids if i in self._state.beliefs.refs]
        if question and question.id == waiting.question_id:
            return self._state.confirmations.read_back(question)
        return []

    def _is_only_answer(self, waiting: Waiting) -> bool:
        """Whether the call is for a verdict alone. Otherwise extraction gives it, saving a call."""
        if not self._asked_about(waiting):
            return False
        question, text = self._state.confirmations.state.outstanding, waiting.message.text
        if waiting.signals is not None or not self.prefilter.passes(waiting.message, "?"):
            return True
        is_next = question is None or question.age(waiting.turn) <= 1
        return is_next and _is_bare(text)

    def _turns_before(self, waiting: Waiting) -> Iterator[Message]:
        history = self._state.history
        if waiting.reread and not ((last := history.get(waiting.seq - 1)) and last.text):
            return iter(())  # An old "do that" must not adopt some other proposal.
        return turns_before(history, waiting.seq)

    def _agent_said(self, waiting: Waiting) -> str:
        """The agent's words that a message answers: those it picks, or else the latest."""
        if quoted := waiting.message.replies_to:
            return quoted.text if quoted.author == "agent" and waiting.message.directed else ""
        before = (turn for turn in self._turns_before(waiting) if turn.directed)
        turns = takewhile(lambda turn: turn.author == "agent", before)
        return "\n".join(reversed([turn.text for turn in turns if waiting.message.directed]))

    def _without_answers(self, waiting: Waiting, signals: Sequence[Signal]) -> Sequence[Signal]:
        """Drop a yes or no from someone who was not asked, even if the model counts it."""
        confirmations = self._state.confirmations
        question = confirmations.state.outstanding
        if not (question and waiting.is_bystander):
            return signals
        refs = [confirmations.ref(ref_id) for ref_id in confirmations.read_back(question)]
        names = {name for ref in refs for name in (ref.id, ref.short_id, ref.text)}

        def is_answer(signal: Signal) -> bool:
            if signal.signal == "new-ref":
                return signal.text in names
            is_rejection = signal.signal == "contradict" and not _is_bare(waiting.message.text)
            return signal.ref_id in names and not is_rejection

        return [signal for signal in signals if not is_answer(signal)]

    def question(
        self, task_id: str, now: float, similarity: dict[str, float]
    ) -> Question[Any] | None:
        waiting, head = self._backlog.first, self._head
        if waiting is None or task_id != head.task_id:
            return None
        if head.stall and head.stall.probing:
            return PROBE
        is_bare = head.stall and head.stall.doubts_context
        turns = [] if is_bare else [as_turn(turn, turn.at) for turn in self._turns_before(waiting)]
        turns.reverse()
        refs, message = self._state.askable.refs, waiting.message
        if (quoted := message.replies_to) and not head.batch_end:
            turns.append(as_turn(quoted, quoted.at))  # For a reply, that is the turn before.
        before, earlier = turns[-1] if turns else None, tuple(turns[:-1])
        statement = "\n".join(refs[i].text for i in self._asked_about(waiting))
        if head.is_judging:
            agent_said = before.text if before and before.author == "agent" else None
            return Confirmation(statement, waiting.part, agent_said) if statement else None
        batch = self._batch() or [waiting]
        messages = tuple(as_turn(replace(w.message, text=w.part), min(w.at, now)) for w in batch)
        # "No, scrap that" names nothing, but the turn before it does.
        said = [*(turn.text for turn in messages), before.text[-300:] if before else ""]
        said += (turn.replies_to.text[:300] for turn in messages if turn.replies_to)
        most = OFFERED_REFS_IN_BATCH if head.batch_end else OFFERED_REFS
        about, at = About("\n".join(said), similarity), min(waiting.at, now)
        items, retired = self._offered(about, at, most)
        summary, scope = self._state.summary.get(""), writable(self._topic, waiting.scopes)
        if head.batch_end:
            return BatchExtraction(messages, before, items, summary, earlier, scope, retired)
        in_hand = replace(messages[0], time=f"{local(at, message.time_zone):%H:%M}")
        asked = (waiting.answered, earlier, statement or None)
        return Extraction(in_hand, before, items, summary, *asked, scope, retired)

    def _offered(self, about: About, at: float, most: int) -> list[tuple[KnownRef, ...]]:
        """The items that hold, and a few that no longer do."""
        beliefs = self._state.beliefs
        both = offered(beliefs, at, about, most, observations=True), bygone(beliefs, at, about)
        return [tuple(known(ref, beliefs.confidence(ref, at)) for ref in refs) for refs in both]

    def answered(self, task_id: str, answer: Answer, now: float) -> None:
        waiting, head = self._backlog.first, self._head
        if waiting is None or task_id != head.task_id:
            return
        head.task_id = None
        if head.batch_end and not waiting.backfill:
            self._state.history.fetch(range(waiting.seq, head.batch_end + 1), "turn")
        if (answer.text or answer.input_tokens) and not (answer.verbatim or waiting.backfill):
            self._state.history.note_reading(waiting.seq, now, cost_of([answer]), None)
        if answer.failure == "parked":
            self._state.effects.append(Cancel(task_id))  # A new task takes its place.
        if head.stall and head.stall.probing:
            self._probed(waiting, head.stall, answer, now)
        elif head.batch_end:
            self._batch_read(answer, now)
        elif not head.is_judging:
            self._extracted(waiting, answer, now)
        elif self._asked_about(waiting):
            self._judged(waiting, answer, now)

    def _judged(self, waiting: Waiting, answer: Answer, now: float) -> None:
        verdict = Confirmation("", "").read(answer)
        if verdict is None:
            self._failed(waiting, answer, now)
            return
        self._head.stall = None
        self._count_verdict(waiting, verdict, now)
        if _is_bare(waiting.message.text) and verdict != "non-responsive":
            self._skip(waiting, now)

    def _count_verdict(self, waiting: Waiting, verdict: Verdict, now: float) -> None:
        message, confirmations = waiting.message, self._state.confirmations
        at, quote = min(waiting.at, now), short_quote(message.text)
        about = self._asked_about(waiting)
        if verdict == "negative" and is_one_off(message.text, message.text, ""):
            verdict = "non-responsive"
        result: str = verdict
        if waiting.question_id is not None:
            result = confirmations.answer(
                verdict, message.id, waiting.turn, at, message.sender, quote, message.rank
            )
        elif verdict in ("positive", "negative"):
            confirmations.fold_all(
                about, verdict, message.id, at, message.sender, quote, message.rank
            )
        waiting.answered = result == "positive" or (result == "negative" and len(about) == 1)
        self._end_verdict(waiting)

    def _end_verdict(self, waiting: Waiting) -> None:
        waiting.question_id = None
        waiting.reread = waiting.reread and replace(waiting.reread, confirmed=None)
        self._backlog.save(waiting)

    def _extracted(self, waiting: Waiting, answer: Answer, now: float) -> None:
        signals = PROBE.read(answer)
        if signals is None:
            self._failed(waiting, answer, now)
            return
        self._succeeded(signals)
        if not answer.verbatim:
            self._note_left_out(waiting, signals, now)
        if signals.by_program and waiting.message.author == "user":
            signals = Signals((), verdict="non-responsive", by_program=(0,))
        signals = self._addressed([waiting], signals, answer)
        if self._asked_about(waiting):
            if signals.verdict is None:
                waiting.signals, waiting.verbatim = signals, answer.verbatim
                self._backlog.save(waiting)
                return
            self._count_verdict(waiting, signals.verdict, now)
        self._take(waiting, signals.valid, answer.verbatim, now, {}, signals.malformed)
        if signals.by_program:
            self._disown(waiting)

    def _disown(self, waiting: Waiting) -> None:
        """Mark a program's prompt as not the user's words, unless it was read only in parts."""
        history, message = self._state.history, waiting.message
        is_whole = part_from(message.text, 0)[1] >= len(message.text)
        if message.author == "user" and is_whole and (entry := history.get(waiting.seq)):
            history.amend(entry, verdict=replace(entry.verdict, is_evidence=False))

    def _note_left_out(self, waiting: Waiting, signals: Signals, now: float) -> None:
        """Note what a reply missed.

        A full reply is followed by one for the rest. Other losses leave checks incomplete.
        """
        is_full = len(signals.valid) + signals.malformed >= MAX_SIGNALS
        text, start = waiting.message.text, waiting.read_to
        last = text.find(signals.valid[-1].quote or "", start) if is_full else start
        waiting.cut_at = last if last > start else 0
        is_lost = len(signals.valid) < MAX_SIGNALS and signals.malformed
        if (is_lost or (is_full and not waiting.cut_at)) and waiting.message.author == "user":
            self._head.lost_until = max(self._head.lost_until, now + DAY)

    def _batch_read(self, answer: Answer, now: float) -> None:
        batch, head = self._batch(), self._head
        head.batch_end = 0
        signals = BatchExtraction(()).read(answer)
        if signals is None:
            if answer.failure in _MAY_BE_THE_BATCH:
                head.singly_until = batch[-1].seq
                self._counts["capture.extractions_attempted"] -= 1  # Each is counted in its turn.
            else:
                self._failed(batch[0], answer, now)
            return
        strays = sum(signal.message not in range(len(batch)) for signal in signals.valid)
        self._succeeded(replace(signals, malformed=signals.malformed + strays))
        signals = self._addressed(batch, signals, answer)
        labels: dict[str, str] = {}
        for index, waiting in enumerate(batch):
            if self.prefilter.passes(waiting.message, self._agent_said(waiting)):
                self._counts["capture.extractions_attempted"] += index > 0
                its_own = [signal for signal in signals.valid if signal.message == index]
                is_programs = index in signals.by_program and waiting.message.author == "user"
                self._take(waiting, () if is_programs else its_own, answer.verbatim, now, labels)
                if is_programs:
                    self._disown(waiting)
            else:
                self._skip(waiting, now)

    def _succeeded(self, signals: Signals) -> None:
        self._head.stall = None
        if signals.malformed:
            self._counts["capture.signals_skipped"] += signals.malformed

    def _without_exceptions(
        self, batch: list[Waiting], signals: Sequence[Signal]
    ) -> Iterator[Signal]:
        """Drop the signals that take a "just this once" for the reversal of an item."""
        for signal in signals:
            index = (signal.message or 0) if len(batch) > 1 else 0
            supersedes = signal.replaces or signal.revises
            undoes = supersedes or signal.signal in ("contradict", "conflict", "doubt", "restore")
            said = batch[index] if undoes and index in range(len(batch)) else None
            if not (said and is_one_off(signal.quote or "", said.part, self._agent_said(said))):
                yield signal

    def _addressed(self, batch: list[Waiting], signals: Signals, answer: Answer) -> Signals:
        """Decide which signals are for the scope, while what the model was shown is at hand."""
        shown_by = [_in_own_words(batch, signal) for signal in signals.valid]
        signals = replace(signals, valid=tuple(self._without_exceptions(batch, shown_by)))
        if not (scopes := batch[0].scopes):
            return signals
        shown = answer if isinstance(answer, ScopedAnswer) else ScopedAnswer()
        for waiting in batch:
            waiting.scope_forgets = shown.forgets
        keeps_decisions = scopes[0].startswith(self._settings.keep_decisions_in)
        kinds = _LASTING | {"decision"} if keeps_decisions else _LASTING
        has_ranks = any(waiting.message.rank is not None for waiting in batch)
        valid = tuple(
            addressed(signals.valid, shown.from_scopes, self._state.beliefs, kinds, has_ranks)
        )
        return replace(signals, valid=valid)

    def _take(
        self,
        waiting: Waiting,
        signals: Sequence[Signal],
        verbatim: bool,
        now: float,
        labels: dict[str, str],
        malformed: int = 0,
    ) -> None:
        signals = self._without_answers(waiting, signals)
        state, agent_said = self._state, self._agent_said(waiting)
        if requests := forget_requests(signals, waiting.message):
            signals = beside_requests(signals, requests)
            if entry := state.history.get(waiting.seq):
                state.history.amend(entry, is_unquotable=True)
        scope = writable(self._topic, waiting.scopes)
        lasting = tuple(signal for signal in signals if scope and signal.lasting)
        own = [signal for signal in signals if not (scope and signal.lasting)]
        before = [self._counts[name] for name in _DROPPED]
        if (
            taken := apply_signals(state, waiting, own, verbatim, agent_said, labels, now)
        ) or lasting:
            self._counts["capture.extractions_emitted"] += 1
        unquoted, refused = (self._counts[n] - was for n, was in zip(_DROPPED, before, strict=True))
        # An import would pay a row for each message, to say what its items show anyway.
        if unquoted or refused or malformed or not waiting.backfill:
            reading = Reading(taken, len(lasting), unquoted, refused + malformed, verbatim)
            state.history.note_reading(waiting.seq, now, Figures(), reading)
        if scope and lasting:
            said = replace(waiting, signals=Signals(lasting), verbatim=verbatim)
            change = ScopeChange(scope, waiting.waits_since, waiting.message.id, said, agent_said)
            state.outbox.add(change, now)
            for signal in lasting:
                if ended := signal.ref_id if signal.signal in _ENDS else signal.replaces:
                    state.confirmations.drop(ended, waiting.turn, now)
        self._head.last_capture_at = now
        text = waiting.message.text
        next_part = part_from(text, waiting.read_to)[1]
        cut_at, waiting.cut_at = waiting.cut_at, 0
        if (start := min(next_part, cut_at or next_part)) < len(text):
            waiting.read_to, waiting.signals = start, None
            self._backlog.save(waiting)
        else:
            self._finish(waiting, now)

    def _skip(self, waiting: Waiting, now: float) -> None:
        self._counts["capture.prefilter_skipped"] += 1
        self._finish(waiting, now)

    def _finish(self, waiting: Waiting, now: float) -> None:
        message, at = waiting.message, min(waiting.at, now)
        self._backlog.remove(waiting)
        if message.author == "user":
            self._state.confirmations.sweep(waiting.turn, at)

    def _failed(self, waiting: Waiting, answer: Answer, now: float) -> None:
        head = self._head
        head.last_failure = failure = answer.failure or "unparseable"
        self._counts[f"capture.degraded_{_CAUSES.get(failure, 'cap_or_error')}"] += 1
        if failure == "rate_limited":
            self._counts["capture.rate_limited"] += 1
        stall = head.stall = head.stall or Stall(now, now)
        stall.failed(failure, now)
        head.singly_until = 0  # It was not the batch that the model could not take.
        if not stall.probing:
            self._defer(waiting, stall, answer, now)

    def _probed(self, waiting: Waiting, stall: Stall, answer: Answer, now: float) -> None:
        stall.probed(PROBE.read(answer) is not None and not answer.verbatim, now)
        if not stall.blames_message:
            self._defer(waiting, stall, answer, now)
            return
        self._head.stall = None
        if self._head.is_judging:
            self._end_verdict(waiting)  # The question stays open, and the message is still read.
        else:
            self._intake.set_aside(waiting, now)

    def _defer(self, waiting: Waiting, stall: Stall, answer: Answer, now: float) -> None:
        jitter = int(digest(self._topic + self._state.new_id()), 16) / 2**64
        self._head.retry_at = stall.next_try(answer.retry_at, jitter, is_awaited=waiting.backfill)
        self._intake.expire_waiting(now)


def _in_own_words(batch: list[Waiting], signal: Signal) -> Signal:
    """Replace a misquoted statement with the user's own sentence, hedged, so it undoes nothing."""
    index = (signal.message or 0) if len(batch) > 1 else 0
    if signal.signal != "new-ref" or index not in range(len(batch)):
        return signal
    said, quote = batch[index], folded(signal.quote or "")
    is_quoted = quote and any(quote in folded(text) for text in (said.part, said.message.text))
    if said.message.author != "user" or is_quoted:
        return replace(signal, text=signal.text or signal.quote)
    found = (sentence_behind(claim or "", said.part) for claim in (signal.text, signal.quote))
    if not (own := next(filter(None, found), None)):
        return signal
    hedged = Signal("new-ref", own, own, signal.ref_kind, signal.ref_id, stance="hedged")
    return replace(hedged, message=signal.message, lasting=signal.lasting)


def _is_bare(text: str) -> bool:
    """Whether a message is a yes or a no and nothing more."""
    question = Confirmation("", text)
    verdict = question.read(Answer(answer_offline(question)))
    return is_trivial(text) or verdict in ("positive", "negative")
