"""What an area needs to take part in `export_person` and `forget_person`.

A person is found through indexes. Journal rows and stored tasks name theirs (`Journal.log`,
`Task.person_id`), and a `TopicMachine` notes who has written in its topic. An area's other
machines are reached through `AreaSpec.on_export_person` and `on_forget_person`.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Struct

from instar_proto.machine import Event, Machine
from instar_proto.message import Message
from instar_proto.records import Records
from instar_proto.text import digest

__all__ = ["ForgetPerson", "TopicMachine"]


def tag_for(person: str) -> str:
    """The tag on the machines that hold a person's words."""
    return f"person/{digest(person)}"


class Person(Struct, frozen=True):
    """Someone who is being exported or forgotten, and what the indexes say of them."""

    id: str
    """Their id, or "" for everybody in the export of a whole conversation."""
    messages: Mapping[str, Mapping[str, str]]
    """For each topic of theirs, the ids of their messages and of the agent's answers to those.

    With each id goes the digest of its text, or "" if that is not known.
    """
    tasks: frozenset[str] = frozenset()
    """The ids of their stored tasks, which are removed for you."""
    own_topics: frozenset[str] = frozenset()
    """The topics that are theirs alone, so that all in them counts as theirs."""

    @property
    def digest(self) -> str:
        """What stands for their id in a row that has no other use for it."""
        return digest(self.id)

    def wrote(self, topic: str, quoted: Message) -> bool:
        """Whether a quoted message is theirs, or an answer to them."""
        return quoted.sender == self.id or quoted.id in self.messages.get(topic, ())


class ForgetPerson(Event, frozen=True):
    """The event that has a machine remove all that is a person's. A repeat changes nothing."""

    person: Person


class People:
    """Who has written in a machine's topic, by digest, with the tags by which it is found."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._digests = records.table("person", bool)

    def add(self, sender: str | None) -> str:
        """Note a sender, or with None that someone unnamed wrote. Gives their digest."""
        name = "" if sender is None else digest(sender)
        if name not in self._digests:
            self._digests[name] = True
            if sender is not None:
                self.mention(sender)
        return name

    def mention(self, sender: str) -> None:
        """Have the machine found for someone whose words it holds, though they wrote elsewhere."""
        self._records.tags[tag_for(sender)] = ""

    def remove(self, sender: str) -> None:
        """Take a sender out of the index."""
        self._digests.pop(digest(sender), None)
        if tag_for(sender) in self._records.tags:
            del self._records.tags[tag_for(sender)]

    @property
    def only(self) -> str | None:
        """The digest of the one person who has written, if that is all and they have a name."""
        return next(iter(self._digests)) or None if len(self._digests) == 1 else None

    @property
    def everyone(self) -> set[str]:
        """The digests of all who have written, with "" for those who have no name."""
        return set(self._digests)

    def has_others(self, sender: str) -> bool:
        """Whether anyone else has written."""
        return len(self._digests) > (digest(sender) in self._digests)


class TopicMachine(Machine):
    """A stored machine that is named by a topic. It takes `ForgetPerson`.

    If it keeps words, it also takes `history.ForgetEchoes` and `history.ForgetMessage`.
    If the topic is one person's alone, forgetting them erases the machine instead.
    """

    forgets_itself: ClassVar[bool] = False
    """True if its area's `on_forget` clears it. Otherwise forgetting its topic erases it."""

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        super().__init__(name, records)
        self.people = People(self.records)

    def messages_of(self, sender: str | None) -> Mapping[str, str]:
        """This machine's part of `Person.messages`. With None, everybody's."""
        return {}

    def exported(self, person: Person, now: float) -> Mapping[str, Any]:
        """This machine's part of a topic's export: lists of what JSON can hold, by name."""
        return {}
