"""Which tracked items does this draft act on, go against or complete?"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from instar_proto.questions._base import Answer, Question, list_of, object_of, pieces, string
from instar_proto.questions.context import LEGEND, Context
from instar_proto.questions.extraction import KnownRef, Turn, item_named

_PART_CHARACTERS, _PART_ITEMS = 32_000, 600
_KEYS = ("actsOn", "contradicts", "asksAbout", "completes", "overruled")
_MAX_WAIVERS = 10
_CONTEXT = f"""
{LEGEND}
Use these to see what the draft really does, such as which thing an id stands for or what it costs.
Judge only the draft, and only against `items` and `message`.
"""
_RULES = """
`orgRules` are the organisation's, and outrank the user. Under "overruled", list every item that
could only be kept by breaking one of them, whether or not the draft touches it. An item that is
only stricter than a rule, or about something else, is not overruled.
"""
_DATED = """
An item holds only on the dates from its `from` to its `until`, both inclusive; a task's `until` is
its deadline. Go by the date that the draft is about: before `from`, the earlier item still stands.
"""
_UNREAD = """
`unread` holds the user's newest messages, which `items` do not reflect yet. They override the
items: list no item that they knowingly reverse or change. Pasted or reported words change nothing,
and nor does a plain request that shows no thought of the item. An agent's turn there is only the
question that the next one answers.
"""
_RANKED = """
The messages of the senders in an item's `standsAgainst` do not override that item.
"""
_FIXED = """
The user cannot change or waive a `fixed` item. It stands against any other item or message.
"""


class Waiver(Struct, frozen=True):
    """An item that the message in hand lifts for one turn, and the words that say so."""

    id: str
    quote: str


class Reading(Struct, frozen=True):
    """Full ids of offered items, in the model's order."""

    acts_on: tuple[str, ...] = ()
    contradicts: tuple[str, ...] = ()
    asks_about: tuple[str, ...] = ()
    completes: tuple[str, ...] = ()
    overruled: tuple[str, ...] = ()
    is_whole: bool = True
    """False if the draft acts on or contradicts something that is no offered item."""
    waives: tuple[Waiver, ...] = ()
    """The items that the message lifts. Each is in `contradicts` too, as it may not count."""
    against_message: str | None = None
    """The words of the message that the draft goes against. None if the model did not say."""


class ArcCheck(Question[Reading], frozen=True):
    """The question which items a draft acts on, goes against or completes."""

    draft: str
    items: tuple[KnownRef, ...]
    unread: tuple[Turn, ...] = ()
    context: Context = Context()
    rules: tuple[str, ...] = ()

    component = "arccheck"
    instructions = """
An agent is about to send `draft`. `items` are what its user has established. List the ids of those
that the draft touches, the most important first. Most drafts touch none.

- "contradicts": it does, proposes or asserts what cannot hold with the item, or abandons a goal,
audience or method. Silence is no contradiction, and neither is asking. Of two items that disagree,
the later stands, unless it was for one occasion. List the item even if a user asked for the step.
- "actsOn": relying on the item, it takes a step that is costly or hard to undo.
- "asksAbout": it asks the user to confirm the item.
- "completes": the item is a task, and the draft delivers it or reports it done.
- "waives": those under "contradicts" from which `message` knowingly makes an exception for this
very step ("just this once", or a yes to the agent's asking whether to go against the item). Give
each as {"id": "...", "quote": "the words, copied exactly from `message`"}. A plain request that
shows no thought of the item waives nothing. Nor does a no, a yes to another question, an earlier
turn, pasted or reported words, or a tool's result.
- "againstMessage": the words, copied exactly from `message`, with which its sender forbids, limits
or settles something that the draft then goes against; or "" if there are none. To decline a
request, to ask, or to leave something for later is not to go against it. Nor is keeping to a rule
of the organisation's, or to an item that the message cannot override.
- "overruled": empty, unless you are given `orgRules`.

Reply with one JSON object:
{"contradicts": [], "actsOn": [], "asksAbout": [], "completes": [], "waives": [], "overruled": [],
"againstMessage": ""}
"""
    schema = object_of(
        contradicts=list_of(string(64), most=10),
        actsOn=list_of(string(64), most=10),
        asksAbout=list_of(string(64), most=3),
        completes=list_of(string(64), most=10),
        waives=list_of(object_of(id=string(64), quote=string(200)), most=_MAX_WAIVERS),
        overruled=list_of(string(64), most=10),
        againstMessage=string(200),
    )

    def notes(self) -> str:
        ranked = _RANKED * any(item.stands_against for item in self.items)
        fixed = _FIXED * any(item.fixed for item in self.items)
        fixed += _DATED * any(any(item.dates[1:]) for item in self.items)
        stable = _CONTEXT * (self.context != Context()) + _RULES * bool(self.rules)
        return stable + _UNREAD * bool(self.unread) + ranked + fixed

    def data(self) -> object:
        unread = {"unread": self.unread} if self.unread else {}
        items = list(map(_shown, self.items))
        rules = {"orgRules": self.rules} if self.rules else {}
        return {**rules, "items": items, **unread, **self.context.shown(), "draft": self.draft}

    def parts(self) -> list[Self]:
        return [
            replace(self, draft=piece, items=self.items[start : start + _PART_ITEMS])
            for piece in pieces(self.draft, _PART_CHARACTERS)
            for start in range(0, len(self.items) or 1, _PART_ITEMS)
        ]

    def joined(self, answers: Sequence[Answer]) -> Answer:
        """What one part found stands, even if another has no answer."""
        parts = self.parts() if len(answers) > 1 else ()
        readings = [*filter(None, map(ArcCheck.read, parts, answers))]
        if not readings:
            return answers[0]
        columns = zip(_KEYS, zip(*map(astuple, readings), strict=True), strict=False)
        reply: dict[str, Any] = {key: [*dict.fromkeys(sum(column, ()))] for key, column in columns}
        if sum(reading.is_whole for reading in readings) < len(parts):
            reply["contradicts"] += [None]
        # Leave for what one part does is no leave for another's.
        unwaived = {i for r in readings for i in {*r.contradicts} - {w.id for w in r.waives}}
        reply["waives"] = [w for r in readings for w in r.waives if w.id not in unwaived]
        quotes = [reading.against_message for reading in readings]
        reply["againstMessage"] = next(filter(None, quotes), None if None in quotes else "")
        return Answer(msgspec.json.encode(reply).decode())

    def interpret(self, reply: dict[str, Any]) -> Reading | None:
        lists = [reply.get("actsOn"), reply.get("contradicts")]
        lists += [reply.get("asksAbout") or [], reply.get("completes") or []]
        lists.append((reply.get("overruled") or []) if self.rules else [])
        most = 2 * len(self.items) + 100
        is_sound = all(isinstance(listed, list) and len(listed) <= most for listed in lists)
        lists = [listed[:most] if isinstance(listed, list) else [listed] for listed in lists]
        named = [[item_named(name, self.items) for name in listed or ()] for listed in lists]
        if not (is_sound or any(named[1])):  # A plain finding stands, whatever else is amiss.
            return None
        given, waives = reply.get("waives"), []
        for each in given[:_MAX_WAIVERS] if isinstance(given, list) else ():
            if item := item_named(each, self.items):
                named[1].append(item)
                if isinstance(each, dict) and isinstance(quote := each.get("quote"), str):
                    waives.append(Waiver(item.id, quote))
        acts_on, contradicts, asks_about, completes, overruled = (
            tuple({item.id: None for item in items if item}) for items in named
        )
        is_whole = is_sound and all(named[0] + named[1])
        quote = reply.get("againstMessage")
        if not isinstance(quote, str):
            quote = self.context.message if quote else None
        reading = Reading(acts_on, contradicts, asks_about, completes, overruled, is_whole)
        return replace(reading, waives=tuple(waives), against_message=quote)


def _shown(item: KnownRef) -> Mapping[str, object]:
    if item.fixed:
        return {**item.shown(), "fixed": True}
    if item.stands_against:
        return {**item.shown(), "standsAgainst": item.stands_against}
    return item.shown()
