"""What a turn leaves in the record: the cost of each part, and with `keep_prompts` its prompts."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from instar_proto.flow import Traced
from instar_proto.history._history import History
from instar_proto.history._prompts import ModelCall
from instar_proto.history._rows import Figures
from instar_proto.questions import Answer, Question
from instar_proto.questions.context import MAX_TURNS
from instar_proto.text import redact
from instar_proto.topics._capture.batches import evidence_before, shortened
from instar_proto.topics._state import TopicState
from instar_proto.topics.events import TurnNoted

_PROMPT_CHARACTERS = 200_000


def cost_of(answers: Iterable[Answer], seconds: float = 0) -> Figures:
    calls = read = written = 0
    for answer in answers:
        calls += answer.door is not None and not answer.verbatim
        read, written = read + answer.input_tokens, written + answer.output_tokens
    return Figures(max(0, round(1000 * seconds)), calls, read, written)


def spent(traced: Traced[object]) -> Figures:
    return cost_of((answer for _, answer in traced.asked), traced.seconds)


def model_calls(asked: Iterable[tuple[Question[object], Answer]]) -> tuple[ModelCall, ...]:
    calls = []
    for question, answer in asked:
        prompt, reply = question.prompt(), answer.text and as_kept(answer.text)
        said = (prompt.name, _instructions_as_kept(prompt.system), as_kept(prompt.user))
        calls.append(ModelCall(*said, reply, answer.failure, answer.door))
    return tuple(calls)


def as_kept(text: str) -> str:
    return shortened(redact(text), _PROMPT_CHARACTERS)


_instructions_as_kept = lru_cache(maxsize=32)(as_kept)
"""A question's instructions are long, seldom change, and hold none of a user's words."""


def note(state: TopicState, event: TurnNoted, now: float) -> None:
    """Add a part of a turn to the record.

    A turn that was under way when something was forgotten may repeat it, so it is not noted.
    """
    history = state.history
    entry = history.find(event.message_id or state.head.answering)
    if entry is None or not history.is_kept(entry, now) or entry.author == "agent":
        return
    if entry.is_unquotable or entry.seq <= state.head.words_forgotten_to:
        return
    row = history.turn(entry.seq)
    if event.briefed or event.draft or event.check or event.cost:
        parts = (event.briefed, event.draft, event.check)
        row = history.note_turn(entry, now, event.cost, *parts, blocks=event.blocks)
    if event.prompts is not None and entry.seq > history.cursors.prompts_after:
        since = _oldest_at_hand(history, entry.seq, now)
        if row and row.briefed and any(call.name == "briefing" for call in event.prompts):
            for topic, seq in row.briefed.messages:
                quoted = None if topic else history.get(seq)
                since = min(since, quoted.kept_at if quoted else 0)
        history.prompts.keep(entry.seq, max(entry.seq, event.through), event.prompts, now, since)


def _oldest_at_hand(history: History, seq: int, now: float) -> float:
    """When the oldest message or call was stored that a question about this message may quote."""
    ids = [turn.id for turn in islice(evidence_before(history, seq + 1), MAX_TURNS + 2)]
    entries = filter(None, [history.get(seq), *map(history.find, ids[-1:])])
    return min(history.cursors.calls.kept_at or now, *(entry.kept_at for entry in entries))
