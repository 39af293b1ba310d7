"""Which tracked items does this draft act on or go against?"""

from typing import Any

from msgspec import Struct

from instar_proto.questions._base import Question, list_of, object_of, string
from instar_proto.questions.extraction import KnownRef


class Reading(Struct, frozen=True):
    """Ids of offered items, in the model's order."""

    acts_on: tuple[str, ...] = ()
    contradicts: tuple[str, ...] = ()
    asks_about: tuple[str, ...] = ()


class ArcCheck(Question[Reading], frozen=True):
    draft: str
    items: tuple[KnownRef, ...]

    component = "arccheck"
    instructions = """
An agent is about to send `draft`. `items` are what its user has established so far: facts,
decisions, and the goal, audience and method of the work. Sort the items that the draft touches:

- "contradicts": the draft does, proposes or asserts something that cannot hold together with the
  item, or abandons the goal, audience or method. Merely not mentioning an item is no
  contradiction. Where two items disagree, the one listed later stands.
- "actsOn": the draft takes or commits to an action that is right only if the item is true.
- "asksAbout": the draft asks the user to confirm the item, and waits for the answer.

Most drafts touch few items or none. Use only ids from `items`, the most important first.
Reply with one JSON object: {"contradicts": [], "actsOn": [], "asksAbout": []}
"""
    schema = object_of(
        contradicts=list_of(string(64), most=10),
        actsOn=list_of(string(64), most=10),
        asksAbout=list_of(string(64), most=3),
    )

    def interpret(self, reply: dict[str, Any]) -> Reading | None:
        lists = [reply.get("actsOn"), reply.get("contradicts"), reply.get("asksAbout", [])]
        offered = {item.id for item in self.items}
        ids = []
        for listed in lists:
            if not isinstance(listed, list):
                return None
            ids.append(tuple(dict.fromkeys(i for i in listed if type(i) is str and i in offered)))
        return Reading(*ids)
