"""Does this message answer the question that the agent asked?"""

from typing import Any, Literal, cast, get_args

from instar_proto.questions._base import Question, object_of, one_of

Verdict = Literal["positive", "negative", "ambiguous", "non-responsive"]


def verdict_of(reply: dict[str, Any]) -> Verdict | None:
    verdict = str(reply.get("verdict")).strip().lower()
    return cast("Verdict", verdict) if verdict in get_args(Verdict) else None


class Confirmation(Question[Verdict], frozen=True, rename="camel"):
    """The question whether a message says yes or no to a statement."""

    statement: str
    user_reply: str
    agent_last_said: str | None = None

    component = "confirmation-answer"
    instructions = """
An agent asked a user to confirm `statement`. Decide what `userReply` says about that statement.
If it has several lines, each is a point, and only a yes to them all is positive.

- "positive": it clearly confirms the statement as it stands.
- "negative": it rejects or corrects the statement.
- "ambiguous": it responds to the question, but hedges or could be read either way.
- "non-responsive": it is about something else. A yes or no that answers a different question in
  `agentLastSaid` is non-responsive, and so is allowing or refusing a one-off exception.

A positive verdict makes the statement settled, so give it only when you are sure.
Reply with one JSON object: {"verdict": "positive"}
"""
    schema = object_of(verdict=one_of(*get_args(Verdict)))

    def interpret(self, reply: dict[str, Any]) -> Verdict | None:
        return verdict_of(reply)
