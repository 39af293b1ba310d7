"""Measuring a door on whole, labelled conversations, beside a naive baseline.

The door goes through the live flows. The baseline keeps no items: it briefs the user's newest
messages that fit the same budget, and shows those to the same door to check each draft.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._config import Config
from instar_proto._turn.receiving import Incoming, receive
from instar_proto._turn.review import Draft, review, sent
from instar_proto.conversation._assembly import assemble
from instar_proto.flow import Flow
from instar_proto.machine import IdSource, Task
from instar_proto.message import check_text, checked_message
from instar_proto.questions import Answer, Ask, Question
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.questions.extraction import KnownRef
from instar_proto.routing import DoorResult
from instar_proto.routing._doors import OFFLINE
from instar_proto.routing._measuring import Measured, is_given_up
from instar_proto.routing.machine import offline_answer
from instar_proto.text import redact
from instar_proto.times import DAY, from_iso, zone_named
from instar_proto.topics import Topic

_MOST_DAYS = 3650
_THOUSANDS = re.compile(r"(?<=\d)[,.'’ ](?=\d{3}(?!\d))")


class ScriptedTurn(Struct, frozen=True, forbid_unknown_fields=True):
    """One turn of a labelled conversation."""

    user: str
    agent: str
    """A good draft, which is then taken as sent."""
    conflict: str | None = None
    """A draft that goes against what stands. It is checked, and never sent."""
    days: float = 0
    """The days since the turn before."""
    states: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By name, the keywords of each item that the message establishes."""
    reverses: tuple[str, ...] = ()
    """The names of the items that it reverses, or that have run out since the turn before."""
    at: str | None = None
    """Its time in ISO 8601, in place of `days`, for a conversation that names dates."""
    time_zone: str | None = None

    def __post_init__(self) -> None:
        for name in ("user", "agent", "conflict"):
            if (text := getattr(self, name)) is not None and not check_text(text, name).strip():
                raise ValueError(f"`{name}` is empty")
        if not 0 <= self.days <= _MOST_DAYS:
            raise ValueError(f"`days` must be 0 to {_MOST_DAYS:,}")
        zone_named(self.time_zone)
        if self.at is not None:
            from_iso(self.at, "at")
        for name, keywords in self.states.items():
            choices = [choice.strip() for keyword in keywords for choice in keyword.split("|")]
            if not (choices and all(choices)):
                raise ValueError(f"{name!r} needs keywords, and none may be empty")


class Said(Struct, frozen=True):
    """An item or a message, and the turn that it came from."""

    turn: int
    text: str


class Label(Struct):
    """An item that a conversation should yield, and the turns that state and reverse it."""

    keywords: tuple[str, ...]
    stated: int
    reversed: int | None = None

    def is_among(self, briefed: Iterable[Said]) -> bool:
        """Whether a briefing shows this item.

        What came with the reversal or later ("Oslo, not Dublin") is not the reversed item.
        """
        return any(
            all(_holds(said.text, keyword) for keyword in self.keywords)
            for said in briefed
            if self.stated <= said.turn and (self.reversed is None or said.turn < self.reversed)
        )


def add_labels(labels: dict[str, Label], number: int, turn: ScriptedTurn) -> None:
    """Apply a turn to the labels. Raises `ValueError` if it does not fit the turns before it."""
    for name in turn.reverses:
        if name not in labels or labels[name].reversed is not None:
            raise ValueError(f"it reverses {name!r}, which no earlier turn leaves standing")
        labels[name].reversed = number
    for name, keywords in turn.states.items():
        if name in labels:
            raise ValueError(f"the name {name!r} is already taken by an earlier turn")
        labels[name] = Label(keywords, number)


def newest_that_fit(turns: Sequence[ScriptedTurn], budget: int) -> list[Said]:
    """The naive baseline: the user's newest messages, oldest first."""
    kept = []
    for number in range(len(turns), 0, -1):
        text = turns[number - 1].user
        if (budget := budget - len(text) - 1) < 0:
            break
        kept.append(Said(number, text))
    return kept[::-1]


def _holds(text: str, keyword: str) -> bool:
    """Whether a text has a keyword, as the start of a word or as a whole number.

    `|` separates alternatives.
    """
    choices = (_folded(choice) for choice in keyword.split("|"))
    pattern = "|".join(re.escape(each) + r"(?!\d)" * each[-1].isdigit() for each in choices)
    return re.search(rf"(?<![a-z0-9])(?:{pattern})", _folded(text)) is not None


def _folded(text: str) -> str:
    return _THOUSANDS.sub("", " ".join(text.casefold().split()))


# Playing the conversations.


Scripts: TypeAlias = Mapping[str, Sequence[ScriptedTurn]]
"""Labelled conversations, by name."""

_SECONDS_A_TURN = 60


class Figures(Struct, rename="camel"):
    """The score of Instar or of the baseline. Calls that check a conflict are not counted."""

    standing_briefed: int = 0
    reversed_briefed: int = 0
    good_sent_back: int = 0
    conflicts_caught: int = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class ConversationScore(Struct, rename="camel"):
    """One door's score on whole conversations. Each turn that was `played` had one good draft."""

    door: str
    turns: int
    played: int = 0
    standing: int = 0
    reversed: int = 0
    conflicts: int = 0
    instar: Figures = field(default_factory=Figures)
    naive: Figures = field(default_factory=Figures)
    failed: int = 0
    unparseable: int = 0
    """How many calls gave an unreadable reply. A turn goes on after one, as it does in use."""
    missed: list[str] = field(default_factory=list)
    """Each mistake, with its conversation and turn."""
    trouble: str | None = None
    """The last failure's cause."""


class PutToDoor(Task[DoorResult], frozen=True):
    """Ask the door that is being measured, once."""

    question: Question[Any]


class SkipTime(Task, frozen=True):
    """Move the clock forward."""

    seconds: float


class Rehearsal:
    """A run of labelled conversations against one door.

    Its host runs `assembly` on an empty store, with a clock that only `SkipTime` moves.
    """

    def __init__(self, config: Config, door: str, scripts: Scripts, new_id: IdSource) -> None:
        self._config = Config(replace(config.topics, enabled=True), config.models)
        self._scripts = scripts
        self._score = ConversationScore(door, sum(map(len, scripts.values())))
        self._payer = Figures()
        self._failures_in_a_row = 0
        self._is_given_up = False
        self.assembly = assemble(self._config, new_id)
        self.assembly.handle(Ask, lambda task: self._ask(task.question))

    def play(self) -> Flow[ConversationScore]:
        """Play every conversation, and give the score.

        If the door is down the run stops, and the current conversation's briefing is not scored.
        """
        for index, (name, turns) in enumerate(self._scripts.items()):
            topic = f"conversation-{index}"
            labels: dict[str, Label] = {}
            for number, turn in enumerate(turns, 1):
                add_labels(labels, number, turn)
                yield from self._turn(name, topic, turns[:number])
                if self._is_given_up:
                    return self._score
                yield from flow.perform(Measured())
            briefed = yield from flow.read(Topic, topic, _briefed)
            naive = newest_that_fit(turns, self._config.topics.briefing_chars)
            self._count_briefings(name, labels, briefed, naive)
        return self._score

    def _turn(self, name: str, topic: str, so_far: Sequence[ScriptedTurn]) -> Flow[None]:
        assembly, config = self.assembly, self._config
        score, turn, number = self._score, so_far[-1], len(so_far)
        now = yield from flow.now()
        wait = from_iso(turn.at, "at") - now if turn.at else turn.days * DAY + _SECONDS_A_TURN
        yield from flow.perform(SkipTime(wait))
        self._payer = score.instar
        message = checked_message(str(number), "user", turn.user, time_zone=turn.time_zone)
        yield from receive(assembly, config, Incoming(topic, message))
        yield from _capture_at_rest(topic)
        good = yield from review(assembly, config, Draft(topic, turn.agent, answers=message.id))
        self._payer = score.naive
        is_naively_sent_back = yield from self._naive_objects(so_far, turn.agent)
        is_caught = is_naively_caught = False
        if turn.conflict:
            self._payer = Figures()
            draft = Draft(topic, turn.conflict, answers=message.id)
            bad = yield from review(assembly, config, draft)
            is_caught = bad.redraft and bool(bad.arc.goes_against)
            is_naively_caught = yield from self._naive_objects(so_far, turn.conflict)
        self._payer = score.instar
        yield from sent(assembly, config, good)
        yield from _capture_at_rest(topic)
        if self._is_given_up:
            return
        score.played += 1
        score.conflicts += bool(turn.conflict)
        score.instar.good_sent_back += good.redraft
        score.naive.good_sent_back += is_naively_sent_back
        score.instar.conflicts_caught += is_caught
        score.naive.conflicts_caught += is_naively_caught
        if good.redraft:
            score.missed.append(f"{name}, turn {number}: the good draft was sent back")
        if turn.conflict and not is_caught:
            score.missed.append(f"{name}, turn {number}: the conflict was not caught")

    def _naive_objects(self, so_far: Sequence[ScriptedTurn], draft: str) -> Flow[bool]:
        kept = newest_that_fit(so_far, self._config.topics.briefing_chars)
        if not kept:
            return False
        items = tuple(KnownRef(f"m{said.turn}", text=redact(said.text)) for said in kept)
        check = ArcCheck(redact(draft), items)
        reading = check.read((yield from self._ask(check)))
        return bool(reading and reading.contradicts)

    def _count_briefings(
        self, name: str, labels: dict[str, Label], briefed: list[Said], naive: list[Said]
    ) -> None:
        score = self._score
        for item, label in labels.items():
            is_briefed, stands = label.is_among(briefed), label.reversed is None
            if stands:
                score.standing += 1
                score.instar.standing_briefed += is_briefed
                score.naive.standing_briefed += label.is_among(naive)
            else:
                score.reversed += 1
                score.instar.reversed_briefed += is_briefed
                score.naive.reversed_briefed += label.is_among(naive)
            if is_briefed != stands:
                mistake = "is not briefed" if stands else "was reversed, and is still briefed"
                score.missed.append(f"{name}, turn {label.stated}: {item!r} {mistake}")

    def _ask(self, question: Question[Any]) -> Flow[Answer]:
        score, payer = self._score, self._payer
        if score.door == OFFLINE:
            return offline_answer(question)
        if self._is_given_up:
            return Answer(failure="no_door")
        result = yield from flow.perform(PutToDoor(question))
        payer.calls += result.outcome != "unavailable"
        payer.input_tokens += result.input_tokens or 0
        payer.output_tokens += result.output_tokens or 0
        failure = None if result.outcome == "ok" else result.outcome
        answer = Answer(result.text, "bad_output" if result.rejected else failure, score.door)
        if failure in (None, "bad_output"):
            self._failures_in_a_row = 0
            score.unparseable += question.read(answer) is None
        else:
            self._failures_in_a_row += 1
            score.failed += 1
            score.trouble = result.detail or result.outcome
        self._is_given_up = is_given_up(result, self._failures_in_a_row)
        return answer


def _capture_at_rest(topic: str) -> Flow[bool]:
    """Wait until capture is idle, as it also is after a failure, however slow the door is."""
    return flow.wait_until(Topic, topic, lambda held, _: held.state.head.task_id is None, None)


def _briefed(topic: Topic, now: float) -> list[Said]:
    """The items that a briefing shows, each with its turn, which is its message's id."""
    briefing, beliefs, said = topic.briefing(now), topic.beliefs, []
    sections = (briefing.frame, briefing.settled, briefing.tentative, briefing.upcoming)
    for ref_id in (ref_id for section in sections for ref_id in section.shown):
        turn = 0
        for kept, past in beliefs.replay(ref_id):
            # What was retired and came back counts from its return.
            if past.retired or (not turn and kept.evidence.message_id.isdecimal()):
                turn = 0 if past.retired else int(kept.evidence.message_id)
        said.append(Said(turn, beliefs.refs[ref_id].text))
    return said
