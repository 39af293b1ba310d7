"""What a model is given in one call: the messages worth reading, and the turns before them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from instar_proto.history._history import History
from instar_proto.message import Message
from instar_proto.questions.extraction import Turn
from instar_proto.times import dated
from instar_proto.topics._capture.backlog import MAX_MESSAGE_CHARACTERS, excerpt, part_from
from instar_proto.topics._capture.quotes import has_question
from instar_proto.topics.settings import TopicHooks, TopicSettings, consult

# The turns before a message.


_TURNS = 6
_EARLIER_CHARACTERS = 400
_LOOKS_BACK = 80


def evidence_before(history: History, seq: int | None = None) -> Iterator[Message]:
    """What the agent and those whose words count have said lately, newest first."""
    for entry in islice(history.before(seq, page=2 * _TURNS), _LOOKS_BACK):
        # One that was never read may be what the model refuses.
        is_usable = entry.text and entry.fate == "taken" and entry.verdict.is_kept
        if is_usable and (message := entry.message).author != "system":
            yield message


def turns_before(history: History, seq: int) -> Iterator[Message]:
    """The turns before a message, newest first. All but the newest are shortened."""
    turns = islice(evidence_before(history, seq), _TURNS)
    yield from map(excerpt, islice(turns, 1))
    for turn in turns:
        yield replace(turn, text=shortened(turn.text, _EARLIER_CHARACTERS))


def as_turn(message: Message, at: float | None, most: int | None = None) -> Turn:
    text = message.text if most is None else shortened(message.text, most)
    earlier = message.replies_to
    quoted = as_turn(earlier, earlier.at, most) if earlier else None
    date = None if at is None else dated(at, message.time_zone)
    return Turn(message.author, text, date, message.sender, quoted)


def shortened(text: str, most: int) -> str:
    """Cut a long text to its two ends, as a turn's point or question is seldom in its middle."""
    half = (most - 3) // 2
    return text if len(text) <= most else f"{text[:half]} … {text[-half:]}"


# Choosing and batching messages.


BATCH_MESSAGES = 25
_BATCH_CHARACTERS = 16_000

_ACKNOWLEDGEMENT = re.compile(
    r"(?:(?P<answer>ok|okay|kk?|y|n|yes|yep|yup|yeah|no|nope|nah|[👍👌✅])|thanks|thank you|thx|ty"
    r"|cheers|cool|nice|great|got it|noted|lol|haha|[🙏❤🙂])"
    r"[\ufe0f\U0001f3fb-\U0001f3ff]?[\s.,!?…]*",
    re.IGNORECASE,
)


def is_trivial(text: str, *, is_asked: bool = False) -> bool:
    """Whether a text is blank or a mere acknowledgement. A yes or no to a question is neither."""
    text = text.strip()
    found = _ACKNOWLEDGEMENT.fullmatch(text) if len(text) <= 16 else None
    return not text or (found is not None and not (is_asked and found["answer"]))


class Prefilter:
    """The test of whether a message is worth a model call."""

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
    """How many model calls it takes to read these messages, if each is answered."""
    calls = position = 0
    while position < len(sifted):
        (message, passes), start = sifted[position], 0
        while passes and start < len(message.text):
            calls, start = calls + 1, part_from(message.text, start)[1]
        position += batch_size(sifted[position : position + BATCH_MESSAGES]) if passes else 1
    return calls
