"""What does this message state, repeat, affirm or contradict?"""

from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from instar_proto.questions._base import Question, list_of, nullable, object_of, one_of, string

RefKind = Literal["fact", "decision", "method", "audience", "goal", "rule", "task"]
SignalKind = Literal["new-ref", "reref", "affirm", "contradict", "conflict"]

MAX_SIGNALS = 50


class KnownRef(Struct, frozen=True):
    id: str
    kind: RefKind
    tier: str
    text: str


class Turn(Struct, frozen=True):
    author: str
    text: str


class Signal(Struct, frozen=True, rename="camel"):
    signal: SignalKind
    quote: str | None = None
    text: str | None = None
    ref_kind: RefKind | None = None
    ref_id: str | None = None
    replaces: str | None = None
    conflicts_with: str | None = None


class Signals(Struct, frozen=True):
    valid: tuple[Signal, ...]
    malformed: int = 0


class Extraction(Question[Signals], frozen=True, rename="camel"):
    message: Turn
    turn_before: Turn | None = None
    known_items: tuple[KnownRef, ...] = ()
    summary: str | None = None
    answered_a_confirmation: bool = False

    component = "topic-extraction"
    instructions = """
You keep the record of what a user has really established in a long conversation with an agent.
Read `message` and report what it changes. `turnBefore` and `summary` are context only.

Most messages change nothing, and few change more than one thing. Report only what someone who
joined next week would need to know. Skip small talk, questions, musings, hypotheticals, jokes,
passing troubles, pasted logs and other people's words that the author does not adopt.

Signals:
- "new-ref": something lasting that is not among `knownItems`. Give `text`, one or two sentences
  that stand alone, in the message's language, and `refKind`: "decision" (a choice, rule or
  requirement), "fact" (how things are), "goal" (what the work is for), "audience" (who it is for)
  or "method" (how the work is to be done). When the user accepts a proposal in `turnBefore`, that
  proposal is the text. When it corrects or supersedes a known item, set `replaces` to that id.
- "reref": the message relies on or mentions the known item `refId` as still true.
- "affirm": the user explicitly confirms the known item `refId`. A polite "ok" is not enough.
- "contradict": the user rejects the known item `refId` and puts nothing in its place.
- "conflict": the authoritative items `refId` and `conflictsWith` cannot both hold.

Every signal needs `quote`: a few words copied exactly from `message.text` that show it. Use only
ids from `knownItems`. If `answeredAConfirmation` is true, the yes or no is already recorded:
report only what the message adds. Never put a password or key in `text`.

Reply with one JSON object, with null for each key that does not apply:
{"signals": [{"signal": "new-ref", "quote": "...", "text": "...", "refKind": "decision",
"refId": null, "replaces": null, "conflictsWith": null}]}
If nothing changes: {"signals": []}
"""
    schema = object_of(
        signals=list_of(
            object_of(
                signal=one_of(*get_args(SignalKind)),
                quote=string(200),
                text=nullable(string(400)),
                refKind=nullable(one_of(*get_args(RefKind))),
                refId=nullable(string(64)),
                replaces=nullable(string(64)),
                conflictsWith=nullable(string(64)),
            ),
            most=6,
        )
    )

    def interpret(self, reply: dict[str, Any]) -> Signals | None:
        listed = reply.get("signals")
        if not isinstance(listed, list):
            return None
        valid = []
        for item in listed[:MAX_SIGNALS]:
            try:
                valid.append(msgspec.convert(item, Signal))
            except msgspec.ValidationError:
                continue
        return Signals(tuple(valid), len(listed) - len(valid))
