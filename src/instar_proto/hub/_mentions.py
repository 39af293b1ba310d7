"""Which waiting conversation a command is about: the model's pick, held against the words."""

import re
from collections import Counter
from collections.abc import Sequence

from instar_proto.hub._conversation import Conversation
from instar_proto.text import comparable

_WORD = re.compile(r"[^\W_]{3,}")
_COMMAND_WORDS = frozenset(
    _WORD.findall(
        "the this that one and for with from into about its own new now yes you can could please"
        " thanks open tie link bind move topic thread chat conversation agent bot"
    )
)


def meant_by(
    text: str, waiting: Sequence[Conversation], picked: Conversation | None, target: str
) -> set[str]:
    """The thread ids that a command may mean. None stands for the latest, and several for doubt.

    `target` is the name of the topic to tie to, whose words name no conversation.
    """
    if len(waiting) < 2:
        return {each.thread_id for each in waiting}
    said = set(Counter(_listed(text)) - Counter(_listed(target)))
    named = [each for each in waiting if _is_named(each, said)]
    if picked and (picked in named or not named):
        return {picked.thread_id}
    if named:
        return {each.thread_id for each in (*named, picked) if each}
    # A word from an older one's subject is no choice of it, but it is a doubt about the latest.
    said -= _words(f"{waiting[-1].peer} {waiting[-1].subject}")
    hinted = [each for each in waiting if said & _words(f"{each.peer} {each.subject}")]
    return {each.thread_id for each in (*hinted, waiting[-1])} if hinted else set()


def _is_named(conversation: Conversation, said: set[str]) -> bool:
    names = (_words(conversation.subject), _words(conversation.peer))
    return any(name and name <= said for name in names)


def _words(text: str) -> set[str]:
    return set(_listed(text))


def _listed(text: str) -> list[str]:
    return [word for word in map(comparable, _WORD.findall(text)) if word not in _COMMAND_WORDS]
