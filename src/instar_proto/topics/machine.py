"""The machine for one topic."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any, Self, cast

from msgspec.structs import replace

from instar_proto._topic_tags import FORGOTTEN, ListedTopic
from instar_proto.machine import (
    Done,
    Effect,
    Event,
    Failed,
    IdSource,
    Purge,
    Reply,
    Setup,
    Tallied,
    Tick,
)
from instar_proto.message import Author, Message
from instar_proto.people import ForgetPerson, Person, TopicMachine
from instar_proto.questions import Answer, Question
from instar_proto.records import Records
from instar_proto.text import digest
from instar_proto.times import DAY, iso
from instar_proto.topics import _authorship as authorship
from instar_proto.topics import _vouching as vouching
from instar_proto.topics import events
from instar_proto.topics._answering import Claim, Release
from instar_proto.topics._backlog import excerpt
from instar_proto.topics._batching import calls_for
from instar_proto.topics._behind import StalledElsewhere, listing
from instar_proto.topics._briefing import Briefing, Contents, contents, pending_section, write
from instar_proto.topics._capture import Capturer
from instar_proto.topics._disputes import DISPUTED, open_disputes
from instar_proto.topics._evidence import Evidence, Kept
from instar_proto.topics._gap import gap
from instar_proto.topics._importing import import_state
from instar_proto.topics._intake import Intake
from instar_proto.topics._outbox import Acknowledged, Delivered, LoansEnded, writable
from instar_proto.topics._scope_writes import ScopeWrites
from instar_proto.topics._shortlist import About
from instar_proto.topics._speakers import Speakers
from instar_proto.topics._state import TopicState
from instar_proto.topics._tagging import Tagger
from instar_proto.topics._vectors import Meaning
from instar_proto.topics.settings import TopicHooks, TopicSettings

_ONLY_BOOKKEEPING = (Claim, Release, Tallied)


class Topic(TopicMachine):
    kind = "topic"
    looked_up = ("seen", "tag")

    def __init__(
        self,
        name: str,
        new_id: IdSource,
        settings: TopicSettings | None = None,
        records: Records | None = None,
        hooks: TopicHooks | None = None,
    ) -> None:
        super().__init__(name, records)
        self.settings = settings or TopicSettings()
        self.state = TopicState(self.records, self.settings, hooks or TopicHooks(), new_id)
        """For reading only."""
        self.beliefs = self.state.beliefs
        self._intake = Intake(name, self.state, self.settings)
        self._tagger = Tagger(name, self.state, self.records)
        self._capturer = Capturer(name, self.state, self._intake, self.settings)
        self._as_scope = ScopeWrites(self.state, self.records)

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls(name, setup.new_id, setup.settings, records, setup.hooks)

    @property
    def deadline(self) -> float | None:
        capture, history = self._capturer.deadline, self.state.history.deadline
        return capture if history is None else min(history, capture or history)

    def question(
        self, task_id: str, now: float, meaning: Meaning | None = None
    ) -> Question[Any] | None:
        """What a `Capture` task asks, or None if it no longer matters."""
        return self._capturer.question(task_id, now, self.about("", meaning).similarity)

    def briefing(
        self,
        now: float,
        most: int | None = None,
        *,
        about: str | None = None,
        budget: int | None = None,
        meaning: Meaning | None = None,
        beside: Sequence[Contents] = (),
    ) -> Briefing:
        """In at most `budget` characters and `most` items a section; by default the settings'.

        If not all fits, it prefers what bears on the text `about`, whose vector is `meaning`.
        `beside` is what its scopes offer.
        """
        most, budget = most or self.settings.max_per_section, budget or self.settings.briefing_chars
        question = self.state.confirmations.state.outstanding
        extras = gap(self.state, now, budget, about or "")
        if question and (loan := self.state.askable.loans.get(question.ref_id)):
            if any(item.id == loan.ref.id for offer in beside for item in offer.items):
                extras.insert(0, pending_section(loan.ref, question))
            question = None
        own = contents(
            self.beliefs,
            question,
            now,
            self.about(about or "", meaning),
            budget,
            most,
            recall_faded=self.settings.recall_faded,
            extras=extras,
            speakers=self.state.head.speakers.ranks,
            is_alone=not any(offer.items for offer in beside),
            unchecked_at=self.state.head.unchecked_at,
        )
        return write([own, *beside], budget, most)

    def about(self, text: str, meaning: Meaning | None) -> About:
        """A text, with how near each ref is to it if `meaning` gives its vector."""
        return About(text, self.state.vectors.similarity(meaning) if meaning else {})

    @property
    def capture_scopes(self) -> tuple[str, ...]:
        """The scopes of the messages that the running `Capture` task reads."""
        return self._capturer.scopes

    @property
    def forgets(self) -> int:
        """How often it has forgotten an item, or everything."""
        return self._as_scope.forgets

    @property
    def embed_wait(self) -> float | None:
        """Seconds that a turn may wait for the embedder, or None if there is none."""
        return self.settings.embed_wait if self.state.hooks.has_embedder else None

    @property
    def lacks_vectors(self) -> bool:
        return self.state.hooks.has_embedder and len(self.state.vectors) < len(self.beliefs.refs)

    @property
    def has_given_up(self) -> bool:
        """Whether the model is down, so that a `Backfill`'s caller stops. Its messages wait on."""
        head = self.state.head
        return head.stall is not None and head.stall.outlasts_backfill(
            head.last_failure, head.retry_at
        )

    @property
    def is_stalled(self) -> bool:
        """Whether the last try to read a waiting message, or to write to a scope, failed."""
        return self.state.head.stall is not None or self.state.outbox.state.retry_at is not None

    def expected_calls(self, messages: Iterable[Message]) -> int:
        """The model calls that one `Backfill` of these takes, if each is answered."""
        unread = (excerpt(m) for m in messages if m.author != "system" and self.lacks(m.id))
        return calls_for(list(self._capturer.prefilter.sift(unread, "")))

    @property
    def is_forgotten(self) -> bool:
        """Whether only its tombstones are left: no user has spoken since, and it has no refs."""
        head = self.state.head
        return head.generation > 0 and not (head.turn or self.beliefs.refs)

    @property
    def is_unknown(self) -> bool:
        """Whether nothing of it is stored."""
        return not (self.records.size or self.state.backlog.seen)

    @property
    def listed(self) -> ListedTopic | None:
        """Its line in the list of topics, or None if it has no content."""
        return self._tagger.listed

    def messages_of(self, sender: str | None) -> dict[str, str]:
        return authorship.messages_of(self.state, sender)

    def exported(self, person: Person, now: float) -> dict[str, Any]:
        return authorship.exported(self.state, person, self.name in person.own_topics, now)

    def rests_on(self, person: Person) -> bool:
        """Whether no item would be left without them."""
        theirs = authorship.resting_on(self.state, self.messages_of(person.id))
        return len(theirs) == len(self.beliefs.refs)

    def has_seen(self, message_id: str) -> bool:
        return message_id in self.state.backlog.seen

    def recent_turns(self, most: int, now: float) -> tuple[Message, ...]:
        """The last turns that it still has, read or not, oldest first; redacted and shortened."""
        turns = {
            row.arrival: Message(row.message_id, cast("Author", row.author), row.text, row.sender)
            for row in self.state.turns.before()
            if row.expires_at and now < row.expires_at
        }
        unread = islice(reversed(self.state.backlog), most)
        turns |= {waiting.arrival: waiting.message for waiting in unread}
        return tuple(turns[arrival] for arrival in sorted(turns)[-most:])

    def lacks(self, message_id: str) -> bool:
        """Whether a message is unknown, or known but not read."""
        seen = self.state.backlog.seen.get(message_id)
        return seen is None or seen.fate == "degraded" or bool(self.state.backlog.find(message_id))

    def has_dropped(self, message_id: str) -> bool:
        """Whether a message was deleted or forgotten, and so is never read again."""
        seen = self.state.backlog.seen.get(message_id)
        return seen is not None and seen.fate == "gone"

    def has_captured(self, arrivals: int) -> bool:
        """Whether the first so many messages have all left the backlog, and reached their scope."""
        first = self.state.backlog.first
        return (first is None or first.seq > arrivals) and not self.state.outbox

    def looks_up(self, event: Event[Any]) -> Collection[str]:
        match event:
            case events.Heard(message, to=None, answers=str(answers)):
                return (f"seen/{message.id}", f"seen/{answers}")
            case events.Heard(message) | events.Edited(message):
                return (f"seen/{message.id}",)
            case events.Backfill(messages):
                return [f"seen/{message.id}" for message in messages]
            case Claim(reply_id):
                return (f"seen/{reply_id}",)
        return ()

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if isinstance(event, _ONLY_BOOKKEEPING):
            return self._dispatch(event, now)
        count, was_forgotten = len(self.beliefs.refs), self.is_forgotten
        effects = self._dispatch(event, now)
        if self.is_forgotten != was_forgotten:
            self._tagger.put(FORGOTTEN, None if was_forgotten else "")
        self._capturer.advance(now)
        effects += self.state.outbox.advance(self.name, self.state.new_id, now)
        if self.state.askable.loans:
            self.state.askable.keep_only(self.state.confirmations.ref_ids)
        self._tag_disputes(now)
        self._tagger.update(now)
        effects = [*self.state.effects, *effects, *listing(self.name, self.state)]
        self.state.effects.clear()
        is_due = len(self.beliefs.refs) != count or isinstance(event, events.Embedded)
        if is_due and self.lacks_vectors:
            effects.append(events.EmbedItems(self.name, id="embed"))
        return effects

    def _tag_disputes(self, now: float) -> None:
        head = self.state.head
        if bool(self.beliefs.contested and open_disputes(self.beliefs)) != head.has_dispute:
            head.has_dispute = not head.has_dispute
            self.records.tags[DISPUTED] = iso(now)
            if not head.has_dispute:
                del self.records.tags[DISPUTED]

    def _dispatch(self, event: Event[Any], now: float) -> list[Effect]:
        state, capturer = self.state, self._capturer
        match event:
            case events.Heard():
                return [Reply(self._heard(event, now))]
            case Delivered():
                return self._as_scope.take(event, now)
            case StalledElsewhere():
                state.head.warned_at = now if self.beliefs.refs else None
            case Acknowledged(number):
                return [*state.outbox.acknowledge(number), *state.outbox.restart()]
            case Done(task_id, number) if task_id == state.outbox.state.task_id:
                return state.outbox.done(number)
            case Failed(task_id) if task_id == state.outbox.state.task_id:
                self._intake.expire_waiting(now)
                return state.outbox.failed(self.name, self.settings.backlog_days * DAY, now)
            case Done(task_id, answer):
                capturer.answered(task_id, answer, now)
            case Failed(task_id, reason):
                capturer.answered(task_id, Answer(failure=reason), now)
            case Tick():
                state.history.expire(now)
            case Claim(is_renewal=True) if self.is_unknown:
                pass
            case Claim():
                return [Reply(state.leases.claim(event, now))]
            case Release():
                state.leases.release(event)
            case Tallied(counts):
                state.counts.update({} if self.is_unknown else counts)
            case events.Backfill(messages, scopes):
                # Starting the running task afresh spares a rerun the wait for a dead run's lease.
                self._intake.interrupt()
                state.effects += state.outbox.restart()
                state.head.stall = None
                accept = self._intake.accept
                return [Reply([accept(m, now, backfill=True, scopes=scopes) for m in messages])]
            case events.Retry(message_id):
                return [Reply(self._intake.retry(message_id, now))]
            case events.Edited(message):
                self._edited(message, now)
            case events.Deleted(message_id):
                self._withdraw(message_id, now)
                state.backlog.mark(message_id, "gone")
                self._intake.discard(message_id)
                return [Purge()]
            case events.Record():
                return [Reply(vouching.record(state, event, now))]
            case events.Confirm(ref_id, by_operator):
                vouching.confirm(state, ref_id, now, by_operator)
            case events.Retract(ref_id, by_operator):
                vouching.retract(state, ref_id, now, by_operator)
            case events.Pin(ref_id, pinned):
                self.beliefs.pin(ref_id, pinned)
            case events.Embedded(space, vectors):
                state.vectors.add(space, (pair for pair in vectors if pair[0] in self.beliefs.refs))
            case events.Asked():
                state.askable.borrow(event.loans)
                return [Reply(vouching.asked(state, event, now))]
            case events.Answered(verdict, question_id):
                question = state.confirmations.state.outstanding
                if question is None or question_id not in (None, question.id):
                    return [Reply("no-outstanding")]
                source = f"host-{state.new_id()}"
                return [Reply(state.confirmations.answer(verdict, source, state.head.turn, now))]
            case events.CancelQuestion():
                return [Reply(state.confirmations.cancel(state.head.turn, now))]
            case events.MayPropose(ref_id):
                return [Reply(self._may_propose(ref_id, now))]
            case events.Summarised(summary):
                state.turns.summarise(summary)
            case events.Titled(title, current):
                self._tagger.retitle(title, now, current=current)
            case events.Forget(ref_id):
                return self._forget(ref_id, now)
            case LoansEnded(ref_ids):
                for ref_id in ref_ids:
                    state.confirmations.drop(ref_id, state.head.turn, now)
                    state.askable.give_back(ref_id)
                self._intake.interrupt()  # A model may be judging an answer about one.
                return [Purge()]
            case events.DropUnread(sender):
                for message_id in self.messages_of(sender):
                    self._intake.discard(message_id)
            case ForgetPerson(person):
                authorship.forget(state, self._intake, person, now)
            case events.Import():
                return [Reply(import_state(state, event))]
            case _:
                return self.other(event)
        return []

    def _heard(self, event: events.Heard, now: float) -> events.Receipt:
        state = self.state
        state.leases.rows.pop(event.message.id, None)
        if event.generation not in (None, state.head.generation):
            return "duplicate"
        to = authorship.addressee(state, event)
        if state.head.speaker == authorship.FORGOTTEN:
            state.head.speaker = None
            if event.message.author == "agent" and to is None:
                return "duplicate"
        receipt = self._intake.accept(event.message, now, scopes=event.scopes, to=to)
        if receipt == "duplicate":
            return receipt
        state.askable.borrow(event.loans)
        speakers = state.head.speakers
        if event.to and event.message.author == "agent":
            speakers.answered = digest(event.to)
        for loan in event.loans:
            for sender in authorship.named_in(loan.ref):
                state.people.mention(sender)
        if event.is_unchecked:
            state.head.unchecked_at = now
        for ref_id in event.completes:
            ref = state.askable.refs.get(ref_id)
            if ref and ref.kind == "task" and not ref.retired:
                state.askable.fold(Evidence(ref_id, "task-done", event.message.id, now))
                state.confirmations.drop(ref_id, state.head.turn, now)
        ref = state.askable.refs.get(event.asked or "")
        if ref and not ref.done:
            asked = speakers.person(speakers.answered)
            state.confirmations.ask(ref.id, state.head.turn, now, event.also_asked, asked)
        return receipt

    def _edited(self, message: Message, now: float) -> None:
        seen = self.state.backlog.seen.get(message.id)
        if seen is None or seen.fate == "gone" or seen.digest == digest(message.text):
            return
        self.state.history.revise(message)
        if seen.author == "system":
            self.state.backlog.seen[message.id] = replace(seen, digest=digest(message.text))
        if "system" in (seen.author, message.author):
            return  # Nobody gains a say, or takes another's, by editing.
        withdrawn = self._withdraw(message.id, now)
        self._intake.revise(replace(message, author=seen.author), seen, withdrawn, now)

    def _withdraw(self, message_id: str, now: float) -> list[Kept]:
        seen = self.state.backlog.seen.get(message_id)
        if seen and (scope := writable(self.name, seen.scopes)):
            self.state.outbox.withdraw([scope], message_id, now)
        return self.state.withdraw(message_id, now)

    def _may_propose(self, ref_id: str, now: float) -> bool:
        state = self.state
        question = state.confirmations.state.outstanding
        is_open = question is not None and question.ref_id == ref_id and question.asked
        last = state.proposed_at.get(ref_id)
        if ref_id not in self.beliefs.refs or is_open or (last is not None and now < last + DAY):
            return False
        state.proposed_at[ref_id] = now
        return True

    def _forget(self, ref_id: str | None, now: float) -> list[Effect]:
        state = self.state
        if ref_id is not None:
            state.forget_ref(ref_id, now)
            self._as_scope.forgot("item", now)
            state.turns.clear()  # They and the summary may repeat it.
            state.history.clear()
            self._intake.interrupt()
            return [Purge()]
        self._as_scope.forgot("all", now)
        written = (writable(self.name, seen.scopes) for seen in state.backlog.seen.values())
        state.outbox.withdraw(filter(None, written), None, now)
        questions = state.confirmations.state
        questions.outstanding, questions.queue = None, []
        for ref in list(self.beliefs.refs.values()):
            state.remove_ref(ref.id, now)
            state.tombstones[ref.id] = state.head.arrivals
        state.turns.clear()
        state.history.clear()
        state.backlog.forget()
        state.counts.clear()
        head = state.head
        head.generation += 1
        head.turn, head.last_capture_at, head.last_failure = 0, None, None
        head.speaker = head.unchecked_at = None
        head.lost_until = 0
        head.speakers = Speakers()
        head.answering, head.title, head.active_at = None, "", None
        self._intake.interrupt()
        return [Purge(self.name)]
