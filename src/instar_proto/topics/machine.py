"""The machine for one topic."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any, Self

from msgspec.structs import replace

from instar_proto._topic_tags import FORGOTTEN, ListedTopic, in_scope
from instar_proto.history._echoes import FORGOTTEN as FORGOTTEN_WORDS
from instar_proto.history._history import TABLES, Followed, Recorded
from instar_proto.history._rows import Entry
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
from instar_proto.message import Message
from instar_proto.people import ForgetPerson, Person
from instar_proto.questions import Answer, Question
from instar_proto.records import Records
from instar_proto.text import comparable, digest
from instar_proto.times import DAY
from instar_proto.topics import events
from instar_proto.topics._briefing.passages import Passage
from instar_proto.topics._briefing.text import (
    Briefing,
    Contents,
    contents,
    pending_section,
    today_line,
    under_rules,
    write,
)
from instar_proto.topics._briefing.unread import unread_section
from instar_proto.topics._capture.backlog import excerpt
from instar_proto.topics._capture.batches import calls_for, evidence_before
from instar_proto.topics._capture.capturer import Capturer
from instar_proto.topics._capture.intake import Intake, as_stored
from instar_proto.topics._capture.quotes import asks_leave
from instar_proto.topics._forgetting import people
from instar_proto.topics._forgetting.words import forget_words
from instar_proto.topics._items import overrides
from instar_proto.topics._items.evidence import Evidence, Kept
from instar_proto.topics._items.overrides import import_state
from instar_proto.topics._items.selection import About
from instar_proto.topics._items.speakers import Speakers
from instar_proto.topics._items.vectors import Meaning
from instar_proto.topics._leases import ClaimAnswer, ReleaseAnswer
from instar_proto.topics._scopes.outbox import Acknowledged, Delivered, OriginalsGone, writable
from instar_proto.topics._scopes.writes import ScopeWrites
from instar_proto.topics._state import TopicState
from instar_proto.topics._tagging import Tagger
from instar_proto.topics._turn_notes import note
from instar_proto.topics.events import StalledElsewhere
from instar_proto.topics.settings import TopicHooks, TopicSettings

_ONLY_BOOKKEEPING = (
    ClaimAnswer,
    ReleaseAnswer,
    Tallied,
    events.Arrived,
    events.TurnNoted,
    events.TurnSeen,
    events.DropPrompts,
    events.CallNoted,
)
_REMOVES_WORDS = (events.Deleted, events.Forget, events.ForgetWords, ForgetPerson)
_MAX_SUMMARY_CHARACTERS = 2000
_EMBED_BATCH = 16
_MAX_STOPPED = 30


class Topic(Recorded):
    """The machine for one topic: its record, its items and the capture of its messages."""

    looked_up = (*TABLES, "tag")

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
        """Its stored state, for reading only."""
        self.beliefs, self.history = self.state.beliefs, self.state.history
        self._intake = Intake(name, self.state, self.settings)
        self._tagger = Tagger(name, self.state, self.records)
        self._capturer = Capturer(name, self.state, self._intake, self.settings)
        self._as_scope = ScopeWrites(self.state, self.records)

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls(name, setup.new_id, setup.settings, records, setup.hooks)

    @property
    def deadline(self) -> float | None:
        capture, history = self._capturer.deadline, self.history.deadline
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
        earlier: Sequence[Passage] = (),
        rules: Sequence[str] = (),
    ) -> Briefing:
        """The briefing, in at most `budget` characters and `most` items a section.

        Both default to the settings'. If not all fits, it prefers what bears on the text `about`,
        whose vector is `meaning`. `beside` is what its scopes offer, and `earlier` the passages
        that it may quote. `rules` are the organisation's constraints in force.
        """
        most, budget = most or self.settings.max_per_section, budget or self.settings.briefing_chars
        question = self.state.confirmations.state.outstanding
        extras = unread_section(self.state, now, budget, about or "")
        if question and (copy := self.state.askable.copies.get(question.ref_id)):
            if any(item.id == copy.ref.id for offer in beside for item in offer.items):
                extras.insert(0, pending_section(copy.ref, question))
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
            is_alone=not earlier and not any(offer.items for offer in beside),
            unchecked_at=self.state.head.unchecked_at,
        )
        today = today_line(now, self.state.time_zone)
        return write(under_rules([own, *beside], rules), budget, most, earlier, today)

    def about(self, text: str, meaning: Meaning | None) -> About:
        """A text, with how near each item is to it if `meaning` gives its vector."""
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
    def unembedded(self) -> int:
        """How many messages wait for the embedder, if there is one."""
        return self.state.message_vectors.lag if self.state.hooks.has_embedder else 0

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

    def expected_calls(self, messages: Sequence[Message]) -> int:
        """How many model calls one `Backfill` of these messages takes, if each is answered."""
        self.history.fetch_named(message.id for message in messages)
        new = (m for m in messages if m.author != "system" and self.lacks(m.id))
        unread = (excerpt(replace(m, text=as_stored(m.text)), in_parts=True) for m in new)
        return calls_for(list(self._capturer.prefilter.sift(unread, "")))

    @property
    def is_forgotten(self) -> bool:
        """Whether only its tombstones are left: no user has spoken since, and it has no items."""
        head = self.state.head
        return head.generation > 0 and not (head.turn or self.beliefs.refs)

    @property
    def is_unknown(self) -> bool:
        """Whether nothing of it is stored."""
        return not (self.records.size or self.history.cursors.last)

    @property
    def listed(self) -> ListedTopic | None:
        """The topic's row in the list of topics, or None if it has no content."""
        return self._tagger.listed

    def listed_at(self, now: float) -> ListedTopic | None:
        """The topic's row in the list of topics, without the items that have ended by `now`."""
        return self._tagger.listed_at(now)

    def messages_of(self, sender: str | None) -> dict[str, str]:
        return people.messages_of(self.state, sender)

    def exported(self, person: Person, now: float) -> dict[str, Any]:
        return people.exported(self.state, person, self.name in person.own_topics, now)

    def rests_on(self, person: Person) -> bool:
        """Whether every item would go if this person were forgotten."""
        theirs = people.resting_on(self.state, self.messages_of(person.id))
        return len(theirs) == len(self.beliefs.refs)

    @property
    def written_scopes(self) -> list[str]:
        """The scopes that its messages may have changed."""
        return [s for s, is_first in self.state.scopes.items() if is_first and s != self.name]

    def recent_turns(self, most: int) -> tuple[Message, ...]:
        """The last turns whose words count, read or not, oldest first, and shortened if long."""
        return tuple(map(excerpt, islice(evidence_before(self.history), most)))[::-1]

    def lacks(self, message_id: str) -> bool:
        """Whether a message is unknown, or known but not read."""
        entry = self.history.find(message_id)
        return entry is None or entry.fate == "degraded" or bool(self.state.backlog.find(entry))

    def has_dropped(self, message_id: str) -> bool:
        """Whether a message was deleted or forgotten, and so is never read again."""
        entry = self.history.find(message_id)
        return entry is not None and entry.fate == "gone"

    def has_captured(self, seq: int) -> bool:
        """Whether the messages up to this one have all been read, and reached their scope."""
        return self.state.backlog.has_read(seq) and not self.state.outbox

    def looks_up(self, event: Event[Any]) -> Collection[str]:
        ids: Iterable[str | None] = ()
        match event:
            case Tallied() | ReleaseAnswer() | events.CallNoted():
                return ()
            case ClaimAnswer(reply_id):
                return (f"id/{reply_id}",)
            case events.Heard(message, answers=answers):
                ids = (message.id, answers or self.state.head.answering)
            case events.Edited(message):
                ids = (message.id,)
            case events.Arrived(message_id) | events.Deleted(message_id):
                ids = (message_id,)
            case events.TurnNoted(message_id):
                last = self.history.cursors.last
                rows = (f"{table}/{last - n}" for table in ("message", "turn") for n in (0, 1))
                return (f"id/{message_id or self.state.head.answering}", *rows)
            case events.Backfill(messages):
                ids = (message.id for message in messages)
        named = [f"id/{name}" for name in ids if name]
        return named + self.history.names_at_hand(self.state.backlog.progress.read_to)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if isinstance(event, _ONLY_BOOKKEEPING):
            return self._dispatch(event, now)
        count, was_forgotten = len(self.beliefs.refs), self.is_forgotten
        effects = self._dispatch(event, now)
        if isinstance(event, _REMOVES_WORDS):
            self.history.drop_prompts()
        if self.is_forgotten != was_forgotten:
            self.records.tag(FORGOTTEN, None if was_forgotten else "")
        self._capturer.advance(now)
        backlog = self.state.backlog
        self.history.let_go(now, backlog.progress.read_to, backlog.is_wanted)
        effects += self.state.outbox.advance(self.name, self.state.new_id, now)
        if self.state.askable.copies:
            self.state.askable.keep_only(self.state.confirmations.ref_ids)
        self._tagger.update(now)
        effects = [*self.state.effects, *effects]
        effects += (events.EraseItem(self.name, ref_id) for ref_id in self.state.to_forget)
        self.state.effects.clear()
        self.state.to_forget.clear()
        is_due = len(self.beliefs.refs) != count or isinstance(event, events.Embedded)
        # Messages wait until they fill a batch, or a briefing wants them.
        is_wanted = isinstance(event, events.Embedded) and not event.vectors
        if (is_due and self.lacks_vectors) or self.unembedded >= (1 if is_wanted else _EMBED_BATCH):
            effects.append(events.EmbedItems(self.name, id="embed"))
        return effects

    def _dispatch(self, event: Event[Any], now: float) -> list[Effect]:
        state, capturer = self.state, self._capturer
        match event:
            case events.Arrived(message_id):
                return [Reply(self._intake.keep_place(message_id, now))]
            case events.Heard():
                if (receipt := self._heard(event, now)) == "duplicate":
                    return [Reply(receipt)]
                if event.followers and (entry := self.history.find(event.message.id)):
                    self.history.hold(entry)
                return [*event.effects, *event.followers, Reply(receipt)]
            case Followed(seq):
                self.history.followed(seq)
            case events.TurnNoted():
                note(state, event, now)
            case events.TurnSeen(message_id):
                if entry := self.history.find(message_id):
                    self.history.note_seen(entry.seq)
            case events.DropPrompts():
                self.history.drop_prompts()
                return [Purge()]
            case events.CallNoted(call, generation):
                if generation == state.head.generation:
                    if call.sender is not None:
                        state.people.add(call.sender)
                    self.history.add_call(call, now)
            case events.FoundLate(refs, generation):
                if generation in (None, state.head.generation) and not self.is_unknown:
                    state.head.found_late = state.head.found_late | refs
                    state.head.found_late_at = self.history.cursors.last
            case events.CallStopped(ref_ids):
                if not self.is_unknown:
                    state.head.stopped_by = (*state.head.stopped_by, *ref_ids)[-_MAX_STOPPED:]
            case events.Overruled(refs):
                for ref_id in refs.keys() & self.beliefs.refs.keys():
                    self.beliefs.overruled.pop(ref_id, None)
                    if rules := refs[ref_id]:
                        self.beliefs.overruled[ref_id] = rules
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
                self.history.expire(now)
            case ClaimAnswer(is_renewal=True) if self.is_unknown:
                pass
            case ClaimAnswer():
                return [Reply(state.leases.claim(event, now))]
            case ReleaseAnswer():
                state.leases.release(event)
            case Tallied(counts):
                state.counts.update({} if self.is_unknown else counts)
            case events.Backfill(messages, scopes):
                # Starting the running task afresh spares a rerun the wait for a dead run's lease.
                self._intake.interrupt()
                state.effects += state.outbox.restart()
                state.head.stall = None
                heard = (events.Heard(message, scopes=scopes) for message in messages)
                receipts = [self._intake.accept(each, now, backfill=True) for each in heard]
                if event.is_live and receipts[-1:] == ["accepted"]:
                    last = messages[-1]
                    state.head.answering = last.id if last.author == "user" else None
                return [Reply(receipts)]
            case events.Retry(message_id):
                return [Reply(self._intake.retry(message_id, now))]
            case events.Edited(message):
                self._edited(message, now)
            case events.Deleted(message_id):
                state.drop_unbacked(self._withdraw(message_id, now), now)
                entry = self.history.find(message_id) or self._unseen(message_id)
                if entry.text:
                    state.summary.clear()
                    if comparable(entry.text).startswith(comparable(state.head.title.rstrip(".…"))):
                        state.head.title = ""  # Many hosts name a topic by its first words.
                self._intake.discard(entry)
                return [Purge()]
            case events.Record():
                return [Reply(overrides.record(state, event, now))]
            case events.Confirm(ref_id, by_operator):
                overrides.confirm(state, ref_id, now, by_operator)
            case events.Retract(ref_id, by_operator):
                overrides.retract(state, ref_id, now, by_operator)
            case events.Pin(ref_id, pinned):
                self.beliefs.pin(ref_id, pinned)
            case events.Embedded(space, vectors):
                if not state.vectors.are_in(space):
                    state.message_vectors.restart()
                elif event.read_to:
                    state.message_vectors.add(event.read_to, event.passages)
                state.vectors.add(space, (pair for pair in vectors if pair[0] in self.beliefs.refs))
            case events.Asked():
                state.askable.keep_copies(event.copies)
                return [Reply(overrides.asked(state, event, now))]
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
                state.summary.clear()
                if summary:
                    state.summary[""] = as_stored(summary)[:_MAX_SUMMARY_CHARACTERS]
            case events.Titled(title, current):
                self._tagger.retitle(title, now, current=current)
            case events.Forget(ref_id):
                return self._forget(ref_id, now)
            case events.ForgetWords():
                forget_words(state, self._intake, event, now)
                return [Purge()]
            case OriginalsGone(ref_ids):
                for ref_id in ref_ids:
                    state.confirmations.drop(ref_id, state.head.turn, now)
                    state.askable.drop_copy(ref_id)
                self._intake.interrupt()  # A model may be judging an answer about one.
                return [Purge()]
            case events.DropUnread(sender):
                state.people.mention(sender)
                for entry in filter(None, map(self.history.find, self.messages_of(sender))):
                    self._intake.stop_waiting(entry)
            case ForgetPerson(person):
                people.forget(state, self._intake, self.name, person, now)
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
        to = people.addressee(state, event)
        if state.head.speaker == people.FORGOTTEN:
            state.head.speaker = None
            if event.message.author == "agent" and to is None:
                return "duplicate"
        if event.message.author == "agent" and event.generation is not None:
            answered = self.history.find(event.answers or state.head.answering)
            if answered and answered.seq <= state.head.words_forgotten_to:
                event = replace(event, message=replace(event.message, text=FORGOTTEN_WORDS))
        receipt = self._intake.accept(event, now, to=to)
        if receipt == "duplicate":
            return receipt
        state.askable.keep_copies(event.copies)
        speakers = state.head.speakers
        if event.to and event.message.author == "agent":
            speakers.answered = digest(event.to)
        for copy in event.copies:
            for sender in people.named_in(copy.ref):
                state.people.mention(sender)
        if event.is_unchecked:
            state.head.unchecked_at = now
        for ref_id in event.completes:
            ref = state.askable.refs.get(ref_id)
            if ref and ref.kind == "task" and not ref.retired:
                state.askable.fold(Evidence(ref_id, "task-done", event.message.id, now))
                state.confirmations.drop(ref_id, state.head.turn, now)
        ref = state.askable.refs.get(event.asked or "")
        if event.message.author == "agent" and self._asks_leave(event):
            # A no to "shall I, all the same?" must not be taken for a no to the item.
            if question := state.confirmations.state.outstanding:
                question.asked = False
        elif ref and not ref.done:
            asked = speakers.person(speakers.answered)
            state.confirmations.ask(ref.id, state.head.turn, now, event.also_asked, asked)
        return receipt

    def _asks_leave(self, said: events.Heard) -> bool:
        """Whether the agent's message asks for an exception, as a stopped call tells it to."""
        head = self.state.head
        stopped_by, head.stopped_by = head.stopped_by, ()
        about = {said.asked, *said.also_asked} if said.asked else self.state.confirmations.ref_ids
        was_told_to = any(ref_id in stopped_by for ref_id in about)
        return bool(about) and asks_leave(said.message.text, was_told_to=was_told_to)

    def _unseen(self, message_id: str) -> Entry:
        """A row for a message that is deleted before it has come, so that it never does."""
        place = self.history.places.pop(message_id, None)
        entry = Entry(place.seq if place else self.history.next_seq(), message_id)
        self.history.add(entry)
        return entry

    def _edited(self, edit: Message, now: float) -> None:
        entry = self.history.find(edit.id)
        if entry is None or entry.fate == "gone" or entry.digest == digest(edit.text):
            return
        is_theirs = edit.sender in (None, entry.sender)
        counted = entry.verdict.is_kept and entry.message.author != "system"
        is_evidence = counted and edit.author != "system"
        # Nobody gains a say, or takes another's, by editing.
        if not (is_evidence or (is_theirs and not counted)):
            return
        text = as_stored(edit.text) if self.settings.enabled or entry.text else ""
        changes: dict[str, Any] = {"text": text, "digest": digest(edit.text)}
        if not is_theirs:
            changes |= {"sender": edit.sender, "name": edit.name, "rank": edit.rank}
            changes["person"] = self.state.people.add(edit.sender)
        elif edit.rank is not None:
            changes["rank"] = edit.rank
        entry = self.history.amend(entry, **changes)
        if is_evidence and self.settings.enabled:
            self._intake.revise(entry, edit, self._withdraw(edit.id, now), now)

    def _withdraw(self, message_id: str, now: float) -> list[Kept]:
        entry = self.history.find(message_id)
        if entry and (scope := writable(self.name, entry.scopes)):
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
            self._intake.interrupt()
            return [Purge()]
        self._as_scope.forgot("all", now)
        state.outbox.withdraw(self.written_scopes, None, now)
        for scope in list(state.scopes):
            del state.scopes[scope], self.records.tags[in_scope(scope)]
        questions = state.confirmations.state
        questions.outstanding, questions.queue = None, []
        for ref in list(self.beliefs.refs.values()):
            state.remove_ref(ref.id, now)
            state.tombstones[ref.id] = self.history.cursors.last
        state.summary.clear()
        state.zones.clear()
        state.backlog.clear()
        self.history.clear()
        state.counts.clear()
        head = state.head
        head.generation += 1
        head.forgotten_to = self.history.cursors.last
        head.turn, head.last_capture_at, head.last_failure = 0, None, None
        head.speaker = head.unchecked_at = None
        head.lost_until, head.stopped_by = 0, ()
        head.speakers = Speakers()
        head.answering, head.title, head.active_at = None, "", None
        self._intake.interrupt()
        return [Purge(self.name)]
