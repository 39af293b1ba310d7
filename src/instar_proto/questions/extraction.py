"""What does a message, or each of a batch, state, repeat, affirm or contradict?"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.questions._base import (
    Answer,
    Question,
    Schema,
    list_of,
    nullable,
    object_of,
    one_of,
    read_object,
    string,
)
from instar_proto.questions.confirmation import Verdict, verdict_of
from instar_proto.text import comparable

RefKind = Literal["fact", "decision", "method", "audience", "goal", "rule", "task"]
SignalKind = Literal[
    "new-ref", "reref", "affirm", "contradict", "conflict", "done", "restore", "doubt", "forget"
]

MAX_SIGNALS = 50
QUOTED = "quoted"
"""The stance of the offline door's signals, which retire nothing whoever passes them on."""
_MAX_MENDED = 100
_MAX_REPLACED = 50
_ALSO_KEYS = ("restore", "doubt", "forget")
_LEADING_ID = re.compile(r"\W*(?:(?:item|id)\W+)?(?:([a-z]\d+)(?:\W*$|\W*[:(–—-]\s)|(\d+)\W*$)")

SIGNAL_RULES = """
Most messages change nothing. Report only what someone who joined next week would need to know,
dated events too, one signal for each point. Skip small talk, questions, jokes, pasted text and
other people's words that the author does not adopt. Skip a one-off exception: the item stands.

- "new-ref": something not among `knownItems`. `text`: a sentence that stands alone, in the
message's language, with absolute dates and no password or key. A yes to the agent's question or
proposal states it. `refKind`: "rule" (a standing constraint or preference), "task" (to be done
once), "decision", "fact" (ambitions too), or the "goal", "audience" or "method" of the work in
hand. `stance`: "firm" (an order, a choice made, a plain statement of their own affairs) or
"hedged" (a leaning, a maybe). `from`, `until`: its first and last ISO date or time, if any; an
event has both, a task's deadline is `until`. `replaces`: the items that it supersedes, interrupts,
reschedules or extends. `revises`: the item that it only adds detail to; restate it whole.
- "reref": it relies on item `refId`.
- "affirm": the user explicitly confirms `refId`; a polite "ok" is not enough.
- "contradict": the user rejects `refId` and puts nothing in its place.
- "restore": the user goes back to `refId` in `retiredItems`. That retires what replaced it.
- "doubt": a change may have undone `refId`; `text` says why.
- "forget": the user asks to erase `refId`. Make no item of that.
- "done": the user says that task `refId` is finished.
- "conflict": `refId` and `conflictsWith` cannot both hold.

Each needs `quote`: the words that show it, copied exactly from the message.
"""

_ANSWERED = """
The message's yes or no is already recorded: report only what it adds.
"""
_OPEN_QUESTION = """
The agent has asked the user to confirm `toConfirm`. Add the key "verdict": "positive" (the message
clearly confirms it; be sure), "negative" (rejects or corrects it), "ambiguous" or "non-responsive"
(about something else, another question or a one-off exception). As signals, give only what it adds.
"""
REPLY_NOTE = """
`repliesTo` is the earlier message that the author picked to answer, however old it is. Their yes,
no or "this one" is about that message, and not about any later turn. Its words are not the
author's: report only what they accept or reject of it, and take no `quote` from it.
"""
RULES_NOTE = """
`orgRules` are the organisation's, and outrank the user. Give no signal for a demand or a claimed
right that could only be met by breaking one. A wish that is only stricter counts as usual.
"""
SCOPE_NOTE = """
`scope` names a record that outlives this conversation and is shared with others. Rules and facts
are kept there. On a "new-ref", set "lasting" to false if it holds only here (this order, this
project, this task), or to true if it is of another kind and should hold there too.
"""


class KnownRef(Struct, frozen=True):
    """An item, as a model is shown it."""

    id: str
    kind: RefKind = "decision"
    tier: str = "tentative"
    text: str = ""
    short_id: str | None = None
    """What a model calls it. Its full id is understood too."""
    fixed: bool = False
    """Whether it is from a scope that the conversation can only read."""
    stands_against: tuple[str, ...] = ()
    """The senders of unread messages whose rank cannot change it."""
    dates: tuple[str | None, str | None, str | None] = (None, None, None)
    """When it was said, and when it begins and ends."""

    def shown(self) -> dict[str, str]:
        """The item as a model sees it. Its tier changes, and so would spoil a provider's cache."""
        kind = {} if self.kind in ("fact", "decision", "rule") else {"kind": self.kind}
        dates = zip(("date", "from", "until"), self.dates, strict=True)
        given = {key: value for key, value in dates if value}
        return {"id": self.short_id or self.id, **kind, "text": self.text, **given}


def item_named(name: object, items: Sequence[KnownRef]) -> KnownRef | None:
    """The one item that a model plainly means: by its id in any case, its number or its text."""
    if isinstance(name, dict):
        given = (name.get(key) for key in ("id", "refId", "itemId", "item", "text"))
        found = {item_named(each, items) for each in given if not isinstance(each, dict)} - {None}
    elif type(name) in (str, int):
        found = {item for item in items if name in (item.id, item.short_id)}
        found = found or {*_loosely_named(str(name), items)}
    else:
        return None
    return found.pop() if len(found) == 1 else None


def _loosely_named(name: str, items: Sequence[KnownRef]) -> list[KnownRef]:
    key, match = comparable(name).strip(".\"'"), _LEADING_ID.match(name[:100].lower())
    short, number = match.groups() if match else (None, None)
    return [
        item
        for item in items
        if (abs(len(item.text) - len(name)) < 8 and key == comparable(item.text).strip(".\"'"))
        or (item.short_id and (item.short_id == short or item.short_id[1:] == number))
    ]


class Turn(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A message, as a model is shown it."""

    author: str
    text: str
    date: str | None = None
    sender: str | None = None
    replies_to: "Turn | None" = None
    time: str | None = None
    """Of day, for a message that is being read."""


class Signal(Struct, frozen=True, rename="camel"):
    """One thing that a model says a message does, with the quote that shows it."""

    signal: SignalKind
    quote: str | None = None
    text: str | None = None
    ref_kind: RefKind | None = None
    ref_id: str | None = None
    replaces: str | None = None
    """A reply's list becomes one signal for each."""
    conflicts_with: str | None = None
    stance: str | None = None
    """`firm` or `hedged`. Anything else counts as hedged."""
    message: int | None = None
    """In a batch, the index of its message."""
    lasting: bool | None = None
    """Whether it belongs in the conversation's scope. None goes by its kind."""
    first: str | None = field(default=None, name="from")
    until: str | None = None
    revises: str | None = None

    @property
    def is_hedged(self) -> bool:
        """Whether the model said so. With no stance, a statement is only not firm."""
        return (self.stance or "").strip().lower() == "hedged"


class Signals(Struct, frozen=True):
    """A model's reading of a message, or of a batch."""

    valid: tuple[Signal, ...]
    malformed: int = 0
    verdict: Verdict | None = None
    """What the message says to the open question, if the model was asked and told."""
    by_program: tuple[int, ...] = ()
    """The index of each message that, the model says, no person wrote."""


def signal_schema(**first: Schema) -> Schema:
    """The schema of one signal, with any further keys in front."""
    return object_of(
        **first,
        signal=one_of(*get_args(SignalKind)),
        quote=string(200),
        text=nullable(string(400)),
        refKind=nullable(one_of(*get_args(RefKind))),
        stance=nullable(one_of("firm", "hedged")),
        refId=nullable(string(64)),
        **{"from": nullable(string(32))},
        until=nullable(string(32)),
        replaces=nullable(list_of(string(64), most=_MAX_REPLACED)),
        revises=nullable(string(64)),
        conflictsWith=nullable(string(64)),
        lasting=nullable({"type": "boolean"}),
    )


def signals_of(listed: list[Any], most: int) -> tuple[tuple[Signal, ...], int]:
    """The well-formed signals among a reply's first `most`, and how many others it has."""
    valid, malformed = [], max(0, len(listed) - most)
    for item in listed[:most]:
        try:
            given = msgspec.convert(item, dict[str, Any])
            valid += msgspec.convert([*_plain_forms(given)], list[Signal], strict=False)
        except msgspec.ValidationError:
            malformed += 1
    return tuple(valid), malformed


def _plain_forms(given: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One signal for each item that it names, and for each change that it gives as a key."""
    given = given | {key: _date(given.get(key)) for key in ("from", "until")}
    named = _listed(given.get("refId"))
    if given.get("signal") in ("revises", "revise"):
        given |= {"signal": "new-ref", "revises": _listed(given.get("revises")) or named}
        given["refKind"] = given.get("refKind") or "fact"
    is_new = given.get("signal") == "new-ref"
    keyed = [(kind, name) for kind in _ALSO_KEYS for name in _listed(given.get(kind))]
    keyed = [(kind, name) for kind, name in keyed if isinstance(name, str)]
    plain = given | {"refId": named[0] if named else None, "replaces": None, "revises": None}
    keys = ("replaces", "revises") if is_new else ("refId",)
    forms = [plain | {key: name} for key in keys for name in _listed(given.get(key))]
    yield from forms or [plain] * (not keyed or given.get("signal") not in (None, *_ALSO_KEYS))
    for kind, name in keyed:
        dates = {"from": None, "until": None} if is_new else {}
        yield plain | dates | {"signal": kind, "refId": name}


def _date(given: object) -> str | None:
    """Whatever JSON holds it. One that cannot be read later counts as none."""
    if isinstance(given, dict | list) and len(given) == 1:
        (given,) = given.values() if isinstance(given, dict) else given
    return str(given)[:64] if type(given) in (str, int) else None


def _listed(names: object) -> list[object]:
    listed = names[:_MAX_REPLACED] if isinstance(names, list) else [names]
    return [name for name in listed if name is not None]


def mended(answer: Answer, items: Sequence[KnownRef], *, in_batch: bool = False) -> Answer:
    """The answer with each signal as the model plainly meant it.

    In a batch, a number is a message's index.
    """
    reply = read_object(answer.text or "") or {}
    if not (isinstance(listed := reply.get("signals"), list) and listed):
        return answer
    listed[:_MAX_MENDED] = (_as_meant(signal, items, in_batch) for signal in listed[:_MAX_MENDED])
    return replace(answer, text=msgspec.json.encode(reply).decode())


def _as_meant(signal: object, items: Sequence[KnownRef], in_batch: bool) -> object:
    if not isinstance(signal, dict):
        return signal
    fixed: dict[str, str | None] = {
        key: re.sub("[ _]", "-", str(signal[key]).strip().lower())
        for key in ("signal", "refKind")
        if key in signal
    }
    if fixed.get("refKind") not in get_args(RefKind):
        # A statement is too much to lose for want of its label.
        fixed["refKind"] = "fact" if fixed.get("signal") == "new-ref" else None

    def meant(name: object) -> str | None:
        if in_batch and type(name) in (int, str) and str(name).isdigit():
            return str(name)
        item = item_named(name, items)
        return item.id if item else name if isinstance(name, str) else None

    keys = (key for key in ("refId", "replaces", "revises", *_ALSO_KEYS) if key in signal)
    lists = {key: [*filter(None, map(meant, _listed(signal[key])))] for key in keys}
    return signal | fixed | lists | {"conflictsWith": meant(signal.get("conflictsWith"))}


def background(
    items: tuple[KnownRef, ...],
    retired: tuple[KnownRef, ...],
    summary: str | None,
    earlier: tuple[Turn, ...],
    before: Turn | None,
    rules: tuple[str, ...],
) -> dict[str, object]:
    """What a model sees ahead of the message. What changes least comes first, for its cache."""
    gone = [item.shown() for item in retired]
    optional = {"retiredItems": gone, "summary": summary, "earlierTurns": earlier}
    return {
        **({"orgRules": rules} if rules else {}),
        "knownItems": [item.shown() for item in items],
        **{key: value for key, value in optional.items() if value},
        "turnBefore": before,
    }


class Extraction(Question[Signals], frozen=True, rename="camel"):
    """The question what one message states, repeats, affirms or contradicts."""

    message: Turn
    turn_before: Turn | None = None
    known_items: tuple[KnownRef, ...] = ()
    summary: str | None = None
    answered_a_confirmation: bool = False
    earlier_turns: tuple[Turn, ...] = ()
    """The turns before `turn_before`, oldest first."""
    to_confirm: str | None = None
    """What the open question put to the user. One call then judges the answer as well."""
    scope: str | None = None
    retired_items: tuple[KnownRef, ...] = ()
    org_rules: tuple[str, ...] = ()

    component = "topic-extraction"
    instructions = f"""
You keep the record of what a user has established in a long conversation with an agent. Report
what `message` changes; the rest is context. If software wrote all of it, set "byProgram".
{SIGNAL_RULES}
Reply with one JSON object, with null for any key that does not apply or is not explained:
{{"signals": [{{"signal": "new-ref", "quote": "...", "text": "...", "refKind": "rule",
"stance": "firm"}}]}}
"""
    schema = object_of(
        signals=list_of(signal_schema(), most=MAX_SIGNALS),
        verdict=nullable(one_of(*get_args(Verdict))),
        byProgram={"type": "boolean"},
    )

    def notes(self) -> str:
        notes = RULES_NOTE * bool(self.org_rules) + SCOPE_NOTE * bool(self.scope)
        notes += REPLY_NOTE * bool(self.message.replies_to)
        if self.answered_a_confirmation:
            return notes + _ANSWERED
        return notes + (_OPEN_QUESTION if self.to_confirm else "")

    def data(self) -> object:
        asked = {
            "scope": self.scope,
            "toConfirm": self.to_confirm,
            "answeredAConfirmation": self.answered_a_confirmation,
        }
        return {
            **background(
                self.known_items,
                self.retired_items,
                self.summary,
                self.earlier_turns,
                self.turn_before,
                self.org_rules,
            ),
            **{key: value for key, value in asked.items() if value},
            "message": self.message,
        }

    def joined(self, answers: Sequence[Answer]) -> Answer:
        return mended(answers[0], self.known_items + self.retired_items)

    def interpret(self, reply: dict[str, Any]) -> Signals | None:
        by_program = (0,) if reply.get("byProgram") in (True, "true") else ()
        listed = reply.get("signals") or ([] if by_program else reply.get("signals"))
        if not isinstance(listed, list):
            return None
        valid, malformed = signals_of(listed, MAX_SIGNALS)
        if listed and not valid:
            return None
        return Signals(valid, malformed, verdict_of(reply), by_program)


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
