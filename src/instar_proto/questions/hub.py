"""Is this message an instruction to open the waiting conversation, or to tie it to a topic?"""

from typing import Any, Literal

from msgspec import Struct

from instar_proto.questions._base import Question, nullable, object_of, one_of

NOT_OFFERED = 0
"""Stands for a conversation that the model named and was not offered."""


class HubTurn(Struct, frozen=True):
    """An earlier turn in the hub, as a model is shown it."""

    from_user: bool
    text: str


class OfferedTopic(Struct, frozen=True):
    """A topic that a command may name."""

    id: int
    name: str


class OfferedConversation(Struct, frozen=True):
    """A waiting conversation that a command may be about."""

    number: int
    peer: str
    subject: str


class HubReading(Struct, frozen=True):
    """A model's reading of a message in the hub.

    `target_topic_id` is an offered id, and only a tie has one.
    """

    intent: Literal["open", "tie"] | None
    target_topic_id: int | None
    confidence: float
    conversation: int | None = None
    """An offered one's number, or None if the message names none."""


class HubIntent(Question[HubReading], frozen=True):
    """The question whether a message is a hub command."""

    message: str
    context: tuple[HubTurn, ...] = ()
    topics: tuple[OfferedTopic, ...] = ()
    waiting: tuple[OfferedConversation, ...] = ()

    component = "hub-intent"
    instructions = """
The hub is a chat topic where conversations from other agents wait. A user has just written
`message` there; `context` holds the turns before it, and `waiting` the conversations, both oldest
first. Decide whether the message is one of two commands about a waiting conversation:

- "open": give it a new topic of its own.
- "tie": attach it to one of `topics`. Put that topic's id in "targetTopicId".

If the message, or the offer that it accepts, says which conversation by its subject, sender or
place in the list, put its number in "conversation". For a bare "this" or "it", put null.

A command is carried out at once and the message is never answered, so a wrong yes costs much more
than a wrong no. Only an instruction for right now counts. That includes agreeing to an offer to
open or tie that was just made in `context`. The intent is null for all of these:

- wondering, asking for advice, or plans for later ("should I open this?", "maybe tie it later");
- saying not to, or reporting what was already done;
- other senses of the words: opening a file, link or ticket, a tied vote, an open question;
- a tie to a topic that is not in `topics`, or that the message and context do not single out;
- a command about several conversations, one that is not in `waiting`, or one that you cannot
  tell from the others;
- a message that also asks for something else, which would be lost.

"confidence" runs from 0 to 1. Reply with one JSON object:
{"intent": null, "targetTopicId": null, "conversation": null, "confidence": 0.9}
"""
    schema = object_of(
        intent=nullable(one_of("open", "tie")),
        targetTopicId=nullable({"type": "integer"}),
        conversation=nullable({"type": "integer"}),
        confidence={"type": "number"},
    )

    def data(self) -> object:
        shown = {"message": self.message, "context": self.context, "topics": self.topics}
        return shown | {"waiting": self.waiting} if self.waiting else shown

    def interpret(self, reply: dict[str, Any]) -> HubReading | None:
        if "intent" not in reply:
            return None
        intent = reply["intent"] if reply["intent"] in ("open", "tie") else None
        target, score = reply.get("targetTopicId"), reply.get("confidence", 0)
        is_aimed = intent == "tie" and type(target) in (int, float)
        named = reply.get("conversation")
        offered = (c.number for c in self.waiting if type(named) is not bool and c.number == named)
        return HubReading(
            intent,
            next((topic.id for topic in self.topics if is_aimed and topic.id == target), None),
            float(score) if type(score) in (int, float) and 0 <= score <= 1 else 0.0,
            None if named is None else next(offered, NOT_OFFERED),
        )
