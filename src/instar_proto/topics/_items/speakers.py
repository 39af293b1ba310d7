"""Who is talking to the agent, whom it has answered, and what a briefing calls them."""

import re

from msgspec import Struct

from instar_proto.message import Message
from instar_proto.text import comparable, digest, one_line

_REMEMBERED = 16
_NAME_CHARACTERS = 40
_MARKUP = re.compile(r'[()\[\]{}<>,;="]')


class Addressee(Struct, frozen=True, omit_defaults=True):
    """Someone to whom a question is put."""

    digest: str
    rank: int | None = None

    def is_answered_by(self, message: Message) -> bool:
        if message.rank is None:
            return message.sender is None or digest(message.sender) == self.digest
        is_higher = self.rank is not None and message.rank > self.rank
        return is_higher or digest(message.sender or "") == self.digest


class Speakers(Struct, omit_defaults=True):
    """A topic's latest speakers, by digest, so that no id outlives its messages here."""

    ranks: dict[str, int | None] = {}
    """The ranks of the last few speakers, in the order in which they last spoke."""
    names: dict[str, str] = {}
    """Their display names."""
    asking: str | None = None
    """The last to speak to the agent."""
    answered: str | None = None
    """Whom the agent's last message was for."""

    def heard(self, message: Message) -> None:
        name = None if message.sender is None else digest(message.sender)
        if message.directed:
            self.asking = name
        if name is not None:
            self.ranks.pop(name, None)
            self.ranks[name] = message.rank
            if message.name:
                self.names[name] = message.name
            if len(self.ranks) > _REMEMBERED:
                oldest = next(iter(self.ranks))
                del self.ranks[oldest]
                self.names.pop(oldest, None)

    def forget(self, name: str) -> None:
        self.ranks.pop(name, None)
        self.names.pop(name, None)
        self.asking = None if self.asking == name else self.asking
        self.answered = None if self.answered == name else self.answered

    def called(self, sender: str) -> str:
        """A sender's name and id, for an operator, who needs both: anyone can take any name."""
        name = _plain(self.names.get(digest(sender), ""))
        return f"{name} ({sender})" if name else sender

    def person(self, name: str | None) -> Addressee | None:
        return None if name is None else Addressee(name, self.ranks.get(name))


def may_answer(message: Message, person: Addressee | None) -> bool:
    """Whether a message can answer what the agent put to this person, or with None to anyone."""
    return message.directed and (person is None or person.is_answered_by(message))


def labels(people: list[tuple[str, str | None]]) -> dict[str, str]:
    """What to call each sender, given ids and display names. A name that two have gets the id."""
    names = {sender: _plain(sender) for sender, _ in people}
    names |= {sender: text for sender, name in people if name and (text := _plain(name))}
    owners: dict[str, set[str]] = {}
    for sender, name in names.items():
        for key in (name, sender):
            owners.setdefault(comparable(key), set()).add(sender)
    return {
        sender: name if len(owners[comparable(name)]) == 1 else f"{name} [{_plain(sender)}]"
        for sender, name in names.items()
    }


def _plain(text: str) -> str:
    return one_line(_MARKUP.sub(" ", text), _NAME_CHARACTERS)
