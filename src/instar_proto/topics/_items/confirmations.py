"""Pending confirmations: one outstanding question to the user, and a short queue behind it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from instar_proto.message import Message
from instar_proto.questions.confirmation import Verdict
from instar_proto.times import DAY
from instar_proto.topics._items.beliefs import Beliefs, tier_of
from instar_proto.topics._items.evidence import Evidence, Ref
from instar_proto.topics._items.speakers import Addressee, may_answer
from instar_proto.topics._scopes.outbox import Askable

TTL_TURNS = 5
TTL_SECONDS = DAY
MAX_RETRIES = 2
_QUEUE_LIMIT = 3
_MOST_READ_BACK = 3

AskResult = Literal[
    "outstanding", "queued", "dropped-unknown-ref", "dropped-duplicate", "dropped-queue-full"
]
AnswerResult = Literal[
    "no-outstanding",
    "expired",
    "positive",
    "negative",
    "sharpen-retry",
    "abandoned",
    "non-responsive",
]


class OpenQuestion(Struct):
    """A question that asks the user to confirm an item.

    `turn` and `at` are when it became outstanding, and its time to live runs from them.
    """

    id: str
    ref_id: str
    queued_at: float
    turn: int
    at: float
    retries: int = 0
    asked: bool = False
    """Whether it is the question that the user last saw. Only then can a message answer it."""
    dequeued: bool = False
    others: tuple[str, ...] = ()
    """Further items that the same question read back, which a yes settles too."""
    to: Addressee | None = None
    """Whom it was put to, if that is known."""
    overheard: int = 0
    """Turns since by those who could not answer it, which do not use up its time."""

    def age(self, turn: int) -> int:
        return turn - self.turn - self.overheard


class Questions(Struct):
    """A topic's stored questions: the outstanding one, and those queued behind it."""

    outstanding: OpenQuestion | None = None
    queue: list[OpenQuestion] = []
    opened: int = 0


class Confirmations:
    """The rules for opening, answering and expiring the questions that confirm items."""

    def __init__(
        self,
        beliefs: Beliefs | Askable,
        state: Questions | None = None,
        counts: Counter[str] | None = None,
        still_relevant: Callable[[str], bool] = lambda statement: True,
    ) -> None:
        self.state = Questions() if state is None else state
        self.counts = Counter() if counts is None else counts
        self._beliefs = beliefs
        self._still_relevant = still_relevant

    @property
    def deadline(self) -> float | None:
        question = self.state.outstanding
        return None if question is None else question.at + TTL_SECONDS

    @property
    def ref_ids(self) -> list[str]:
        """Each item that an open or a queued question is about."""
        questions = filter(None, (self.state.outstanding, *self.state.queue))
        return [i for question in questions for i in (question.ref_id, *question.others)]

    def ask(
        self,
        ref_id: str,
        turn: int,
        now: float,
        others: Sequence[str] = (),
        to: Addressee | None = None,
    ) -> AskResult:
        """Note that the user has been asked about an item and, in one question, `others`."""
        state = self.state
        if ref_id not in self._beliefs.refs:
            return "dropped-unknown-ref"
        also = tuple(dict.fromkeys((ref_id, *others)))[1:_MOST_READ_BACK]
        if state.outstanding and state.outstanding.ref_id in also:
            # It is the open question that was asked again, with more beside it.
            open_id = state.outstanding.ref_id
            ref_id, also = open_id, tuple(i for i in (ref_id, *also) if i != open_id)
        if state.outstanding:
            if state.outstanding.ref_id == ref_id:
                state.outstanding.others, state.outstanding.to = also, to
            # After a question about something else, a "yes" is no answer to this one.
            state.outstanding.asked = state.outstanding.ref_id == ref_id
            if any(ref_id == question.ref_id for question in (state.outstanding, *state.queue)):
                return "dropped-duplicate"
            if len(state.queue) >= _QUEUE_LIMIT:
                self.counts["pending_confirm_queue_dropped_total"] += 1
                return "dropped-queue-full"
        self.counts["pending_confirm_created_total"] += 1
        state.opened += 1
        question = OpenQuestion(f"question-{state.opened}", ref_id, now, turn, now)
        if state.outstanding:
            state.queue.append(question)
            return "queued"
        question.asked, question.others, question.to = True, also, to
        state.outstanding = question
        return "outstanding"

    def put_to(self, message: Message) -> str | None:
        """The id of the question that a user's new message may answer. An item's author may."""
        question = self.state.outstanding
        if question is None or not question.asked:
            return None
        authors = {self._beliefs.refs[i].stated_by for i in self.read_back(question)}
        is_own = message.sender is not None and authors == {message.sender}
        if may_answer(message, None if is_own else question.to):
            return question.id
        question.overheard += 1
        return None

    def ref(self, ref_id: str) -> Ref:
        return self._beliefs.refs[ref_id]

    def read_back(self, question: OpenQuestion) -> list[str]:
        """The items that an answer to this question is about."""
        refs = self._beliefs.refs
        return [question.ref_id, *(i for i in question.others if i in refs and not refs[i].retired)]

    def answer(
        self,
        verdict: Verdict,
        message_id: str,
        turn: int,
        at: float,
        sender: str | None = None,
        quote: str | None = None,
        rank: int | None = None,
    ) -> AnswerResult:
        question = self.state.outstanding
        if question is None:
            return "no-outstanding"
        if at - question.at >= TTL_SECONDS or question.age(turn) > TTL_TURNS:
            self._close("expired", turn, at)
            return "expired"
        self.counts[f"pending_confirm_answered_total.{verdict}"] += 1
        if verdict == "non-responsive":
            return verdict
        if verdict == "ambiguous":
            return self._sharpen(question, message_id, turn, at)
        self.fold_all(self.read_back(question), verdict, message_id, at, sender, quote, rank)
        self._close(None, turn, at)
        return verdict

    def fold_all(
        self,
        ref_ids: Sequence[str],
        verdict: Verdict,
        message_id: str,
        at: float,
        sender: str | None,
        quote: str | None,
        rank: int | None = None,
    ) -> None:
        """Count a yes for each item. A no to several does not say which, so it counts for none."""
        for ref_id in ref_ids if verdict == "positive" or len(ref_ids) == 1 else ():
            self.fold(ref_id, verdict, message_id, at, sender, quote, rank)

    def fold(
        self,
        ref_id: str,
        verdict: Verdict,
        message_id: str,
        at: float,
        sender: str | None,
        quote: str | None = None,
        rank: int | None = None,
    ) -> None:
        """Count a positive or negative verdict as evidence."""
        self._beliefs.fold(
            Evidence(
                ref_id,
                "pending-confirm-positive" if verdict == "positive" else "pending-confirm-negative",
                message_id,
                at,
                sender=sender,
                verdict=verdict,
                quote=quote,
                rank=rank,
            )
        )

    def _sharpen(
        self, question: OpenQuestion, message_id: str, turn: int, at: float
    ) -> AnswerResult:
        final = question.retries >= MAX_RETRIES
        question.retries += not final
        kind: Literal["sharpen-retry-issued"] = "sharpen-retry-issued"
        self._beliefs.fold(
            Evidence(question.ref_id, kind, message_id, at, retry=question.retries, final=final)
        )
        if not final:
            return "sharpen-retry"
        self._close("abandoned", turn, at)
        return "abandoned"

    def sweep(self, turn: int, now: float) -> Literal["expired", "none"]:
        question = self.state.outstanding
        if question and (question.age(turn) >= TTL_TURNS or now >= question.at + TTL_SECONDS):
            self._close("expired", turn, now)
            return "expired"
        return "none"

    def cancel(self, turn: int, now: float) -> Literal["abandoned", "no-outstanding"]:
        if self.state.outstanding is None:
            return "no-outstanding"
        self._close("abandoned", turn, now)
        return "abandoned"

    def drop(self, ref_id: str, turn: int, now: float) -> None:
        """Close any question about an item that is gone, or that was settled some other way."""
        self.state.queue = [question for question in self.state.queue if question.ref_id != ref_id]
        if self.state.outstanding and self.state.outstanding.ref_id == ref_id:
            self._close(None, turn, now)

    def _close(self, how: Literal["expired", "abandoned"] | None, turn: int, now: float) -> None:
        if how:
            self.counts[f"pending_confirm_{how}_total"] += 1
        self.state.outstanding = None
        while self.state.queue:
            question = self.state.queue.pop(0)
            ref = self._beliefs.refs[question.ref_id]
            is_tentative = tier_of(self._beliefs.confidence(ref, now)) == "tentative"
            is_over = ref.retired or (ref.period and ref.period.is_over(now) and ref.kind != "task")
            if is_tentative and not is_over and self._still_relevant(ref.text):
                question.turn, question.at, question.dequeued = turn, now, True
                self.state.outstanding = question
                return
            self.counts["pending_confirm_expired_total"] += 1
