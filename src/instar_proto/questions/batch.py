"""What does each of these messages state, repeat, affirm or contradict?"""

from collections.abc import Sequence
from typing import Any

import msgspec

from instar_proto.questions._base import Answer, Question, list_of, object_of
from instar_proto.questions.extraction import (
    REPLY_NOTE,
    RULES_NOTE,
    SCOPE_NOTE,
    SIGNAL_RULES,
    KnownRef,
    Signals,
    Turn,
    background,
    mended,
    signal_schema,
    signals_of,
)

_MAX_SIGNALS = 100


class BatchExtraction(Question[Signals], frozen=True, rename="camel"):
    """`Extraction` for a run of messages. Each signal's `message` is an index into them."""

    messages: tuple[Turn, ...]
    turn_before: Turn | None = None
    known_items: tuple[KnownRef, ...] = ()
    summary: str | None = None
    earlier_turns: tuple[Turn, ...] = ()
    scope: str | None = None
    retired_items: tuple[KnownRef, ...] = ()
    org_rules: tuple[str, ...] = ()

    component = "topic-extraction-batch"
    instructions = f"""
You keep the record of what users have established in a long conversation with an agent. Go through
`messages` in order and report what each changes; the rest is context. Every signal gives its
message's `index` as `message`. "byProgram" lists the index of any that software wholly wrote.
{SIGNAL_RULES}
A later message may change what an earlier one stated. Report both: give each "new-ref" a `refId` of
your own (n1, n2, ...), by which later signals name it, even to restore it.

Reply with one JSON object, with null for any key that does not apply or is not explained:
{{"signals": [{{"message": 0, "signal": "new-ref", "quote": "...", "text": "...", "refKind": "rule",
"stance": "firm", "refId": "n1"}}]}}
"""
    schema = object_of(
        signals=list_of(signal_schema(message={"type": "integer"}), most=_MAX_SIGNALS),
        byProgram=list_of({"type": "integer"}, most=_MAX_SIGNALS),
    )

    def notes(self) -> str:
        has_reply = any(turn.replies_to for turn in self.messages)
        stable = RULES_NOTE * bool(self.org_rules) + SCOPE_NOTE * bool(self.scope)
        return stable + REPLY_NOTE * has_reply

    def data(self) -> object:
        turns = msgspec.to_builtins(self.messages)
        return {
            **background(
                self.known_items,
                self.retired_items,
                self.summary,
                self.earlier_turns,
                self.turn_before,
                self.org_rules,
            ),
            **({"scope": self.scope} if self.scope else {}),
            "messages": [{"index": index, **turn} for index, turn in enumerate(turns)],
        }

    def joined(self, answers: Sequence[Answer]) -> Answer:
        return mended(answers[0], self.known_items + self.retired_items, in_batch=True)

    def interpret(self, reply: dict[str, Any]) -> Signals | None:
        """Read the reply, or give None if it may have run out of room or has a signal of no use."""
        listed = reply.get("signals")
        if not isinstance(listed, list) or len(listed) >= _MAX_SIGNALS:
            return None
        valid, malformed = signals_of(listed, _MAX_SIGNALS)
        if malformed or any(signal.message is None for signal in valid):
            return None
        named = reply.get("byProgram")
        indexes = [each for each in named if type(each) is int] if isinstance(named, list) else []
        return Signals(valid, by_program=tuple(indexes))
