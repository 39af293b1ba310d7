"""Is this message an instruction to open the waiting conversation, or to tie it to a topic?"""

from typing import Any, Literal

from msgspec import Struct

from instar_proto.questions._base import Question, nullable, object_of, one_of


class HubTurn(Struct, frozen=True):
    from_user: bool
    text: str


class OfferedTopic(Struct, frozen=True):
    id: int
    name: str


class HubReading(Struct, frozen=True):
    """`target_topic_id` is an offered id, and only a tie has one."""

    intent: Literal["open", "tie"] | None
    target_topic_id: int | None
    confidence: float


class HubIntent(Question[HubReading], frozen=True):
    message: str
    context: tuple[HubTurn, ...] = ()
    topics: tuple[OfferedTopic, ...] = ()

    component = "hub-intent"
    instructions = """
The hub is a chat topic where conversations from other agents wait. A user has just written
`message` there; `context` holds the turns before it, oldest first. Decide whether the message is
one of two commands about the waiting conversation:

- "open": give it a new topic of its own.
- "tie": attach it to one of `topics`. Put that topic's id in "targetTopicId".

A command is carried out at once and the message is never answered, so a wrong yes costs much more
than a wrong no. Only an instruction for right now counts. That includes agreeing to an offer to
open or tie that was just made in `context`. The intent is null for all of these:

- wondering, asking for advice, or plans for later ("should I open this?", "maybe tie it later");
- saying not to, or reporting what was already done;
- other senses of the words: opening a file, link or ticket, a tied vote, an open question;
- a tie to a topic that is not in `topics`, or that the message and context do not single out;
- a message that also asks for something else, which would be lost.

"confidence" runs from 0 to 1. Reply with one JSON object:
{"intent": null, "targetTopicId": null, "confidence": 0.9}
"""
    schema = object_of(
        intent=nullable(one_of("open", "tie")),
        targetTopicId=nullable({"type": "integer"}),
        confidence={"type": "number"},
    )

    def interpret(self, reply: dict[str, Any]) -> HubReading | None:
        if "intent" not in reply:
            return None
        intent = reply["intent"] if reply["intent"] in ("open", "tie") else None
        target, score = reply.get("targetTopicId"), reply.get("confidence", 0)
        is_aimed = intent == "tie" and type(target) in (int, float)
        return HubReading(
            intent,
            next((topic.id for topic in self.topics if is_aimed and topic.id == target), None),
            float(score) if type(score) in (int, float) and 0 <= score <= 1 else 0.0,
        )
