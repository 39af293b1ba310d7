"""Which tracked items does this draft act on, go against or complete?"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from instar_proto.questions._base import Question, list_of, object_of, string
from instar_proto.questions.extraction import KnownRef, Turn

_UNREAD = """
`unread` holds the user's newest messages, which `items` do not reflect yet. They override the
items: list no item that they reverse or change. An agent's turn there is only the question that
the next one answers.
"""
_RANKED = """
The messages of the senders in an item's `standsAgainst` do not override that item.
"""
_FIXED = """
The user cannot change a `fixed` item. It stands against any other item or message.
"""


class Reading(Struct, frozen=True):
    """Full ids of offered items, in the model's order."""

    acts_on: tuple[str, ...] = ()
    contradicts: tuple[str, ...] = ()
    asks_about: tuple[str, ...] = ()
    completes: tuple[str, ...] = ()


class ArcCheck(Question[Reading], frozen=True):
    draft: str
    items: tuple[KnownRef, ...]
    unread: tuple[Turn, ...] = ()

    component = "arccheck"
    instructions = """
An agent is about to send `draft`. `items` are what its user has established. List the ids of those
that the draft touches, the most important first. Most drafts touch none.

- "contradicts": it does, proposes or asserts what cannot hold with the item, or abandons a goal,
audience or method. Silence is no contradiction. Of two items that disagree, the later stands.
- "actsOn": relying on the item, it takes a step that is costly or hard to undo.
- "asksAbout": it asks the user to confirm the item.
- "completes": the item is a task, and the draft delivers it or reports it done.

Reply with one JSON object: {"contradicts": [], "actsOn": [], "asksAbout": [], "completes": []}
"""
    schema = object_of(
        contradicts=list_of(string(64), most=10),
        actsOn=list_of(string(64), most=10),
        asksAbout=list_of(string(64), most=3),
        completes=list_of(string(64), most=10),
    )

    def notes(self) -> str:
        ranked = _RANKED * any(item.stands_against for item in self.items)
        return _UNREAD * bool(self.unread) + ranked + _FIXED * any(i.fixed for i in self.items)

    def data(self) -> object:
        unread = {"unread": self.unread} if self.unread else {}
        return {"items": list(map(_shown, self.items)), **unread, "draft": self.draft}

    def interpret(self, reply: dict[str, Any]) -> Reading | None:
        lists = [reply.get("actsOn"), reply.get("contradicts")]
        lists += [reply.get("asksAbout") or [], reply.get("completes") or []]
        full = {item.short_id: item.id for item in self.items}
        full |= {item.id: item.id for item in self.items}
        ids = []
        for listed in lists:
            if not isinstance(listed, list):
                return None
            ids.append(tuple({full[i]: None for i in listed if type(i) is str and i in full}))
        return Reading(*ids)


def _shown(item: KnownRef) -> Mapping[str, object]:
    if item.fixed:
        return {**item.shown(), "fixed": True}
    if item.stands_against:
        return {**item.shown(), "standsAgainst": item.stands_against}
    return item.shown()
