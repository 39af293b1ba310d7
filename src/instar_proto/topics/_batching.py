"""Which messages are worth a model call, and how many of them share one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from instar_proto.message import Message
from instar_proto.topics._backlog import MAX_MESSAGE_CHARACTERS, part_from
from instar_proto.topics._stance import has_question
from instar_proto.topics.settings import TopicHooks, TopicSettings, consult

BATCH_MESSAGES = 25
_BATCH_CHARACTERS = 16_000

_ACKNOWLEDGEMENT = re.compile(
    r"(?:(?P<answer>ok|okay|kk?|y|n|yes|yep|yup|yeah|no|nope|nah|[👍👌✅])|thanks|thank you|thx|ty"
    r"|cheers|cool|nice|great|got it|noted|lol|haha|[🙏❤🙂])"
    r"[\ufe0f\U0001f3fb-\U0001f3ff]?[\s.,!?…]*",
    re.IGNORECASE,
)


def is_trivial(text: str, *, is_asked: bool = False) -> bool:
    """Blank, or a mere acknowledgement. After a question, a yes or no is more than that."""
    text = text.strip()
    found = _ACKNOWLEDGEMENT.fullmatch(text) if len(text) <= 16 else None
    return not text or (found is not None and not (is_asked and found["answer"]))


class Prefilter:
    def __init__(self, settings: TopicSettings, hooks: TopicHooks) -> None:
        self._reads_agent = settings.read_agent_messages
        self._is_status_line = hooks.is_status_line

    def passes(self, message: Message, agent_said: str) -> bool:
        """Whether a model should read a message, given the agent's words just before it."""
        if message.author == "user":
            quoted = message.replies_to
            is_asked = quoted.author == "agent" if quoted else has_question(agent_said)
            return not is_trivial(message.text, is_asked=is_asked and message.directed)
        return (
            self._reads_agent
            and not is_trivial(message.text)
            and not consult(self._is_status_line, message.text, default=False)
        )

    def sift(self, messages: Iterable[Message], agent_said: str) -> Iterator[tuple[Message, bool]]:
        for message in messages:
            yield message, self.passes(message, agent_said)
            if message.directed:
                agent_said = f"{agent_said}\n{message.text}" if message.author == "agent" else ""


def batch_size(sifted: Iterable[tuple[Message, bool]]) -> int:
    """How many of the first messages go in one call. The last of them is one worth reading."""
    size, characters = 1, 0
    for count, (message, passes) in enumerate(islice(sifted, BATCH_MESSAGES), 1):
        characters += len(message.text) + len(message.replies_to.text if message.replies_to else "")
        if characters > _BATCH_CHARACTERS or len(message.text) > MAX_MESSAGE_CHARACTERS:
            break
        if passes:
            size = count
    return size


def calls_for(sifted: Sequence[tuple[Message, bool]]) -> int:
    """The calls that a backlog of these takes, if each is answered."""
    calls = position = 0
    while position < len(sifted):
        (message, passes), start = sifted[position], 0
        while passes and start < len(message.text):
            calls, start = calls + 1, part_from(message.text, start)[1]
        position += batch_size(sifted[position : position + BATCH_MESSAGES]) if passes else 1
    return calls
