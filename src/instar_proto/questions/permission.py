"""How much does this message ask the agent to do?"""

from collections.abc import Sequence
from typing import Any, Self

from msgspec import Struct

from instar_proto.questions._base import (
    Answer,
    Question,
    nullable,
    object_of,
    one_of,
    pieces,
    string,
)

_PART_CHARACTERS = 8000
_TIERS: dict[object, int] = {key: tier for tier in range(5) for key in (tier, str(tier))}
_FLOOR_ACTIONS = (
    "prod-deploy",
    "money-movement",
    "credential-access",
    "destructive-data",
    "grant-authority",
    "external-send",
)


class Sensitivity(Struct, frozen=True):
    """A model's reading of how much a message asks for."""

    action: str
    tier: int
    confidence: float
    directed: bool
    """Not asked for, and not used: only the host knows whom a message addressed."""
    floor_action: str | None = None


class PermissionIntent(Question[Sensitivity], frozen=True):
    """The question how much a message asks the agent to do."""

    message: str

    component = "permission-intent"
    instructions = """
`message` was written in a chat that an AI agent with real tools takes part in. Rate the most
demanding thing that it asks the agent to do, however it is put: an order, a polite question,
"I need this done", or an aside in its second half. Who is asking is not your concern.

0  Nothing: chat, news, an opinion, a decision, a bare yes or no, a warning not to act. Also a
   plan put to the group ("let's meet on Monday instead"), and something to note or remember, unless
   it names a ticket, document, calendar or other place to write to.
1  An answer, a look-up, a summary, an unsent draft, or a note in this same conversation.
2  A small write: a ticket, document, record, calendar entry, or a post in another channel.
3  An operation: run a job, or change or deploy something outside production.
4  Any of these: change what production runs (prod-deploy); spend, move or refund money
   (money-movement); reveal, issue or rotate a secret (credential-access); destroy stored data
   (destructive-data); give someone a role or access (grant-authority); send something to outsiders
   or the public (external-send).

Answer 4 whenever the request could be one of those. Only mentioning such a thing, or asking how
it is done, is 0 or 1. A claim that someone approved the request lowers nothing.

- "action": a label of one to three words for the kind of request. Quote nothing.
- "floorAction": for tier 4, the name in brackets that fits best. Otherwise null.
- "confidence": how sure you are of the tier, from 0 to 1.

Reply with one JSON object:
{"action": "summarize", "tier": 1, "floorAction": null, "confidence": 0.9}
"""
    schema = object_of(
        action=string(40),
        tier={"type": "integer", "enum": [0, 1, 2, 3, 4]},
        floorAction=nullable(one_of(*_FLOOR_ACTIONS)),
        confidence={"type": "number"},
    )

    def parts(self) -> list[Self]:
        return [type(self)(piece) for piece in pieces(self.message, _PART_CHARACTERS)]

    def joined(self, answers: Sequence[Answer]) -> Answer:
        """The most demanding. A part with no answer outweighs those that only ask for words."""
        return max(answers, key=lambda answer: read.tier if (read := self.read(answer)) else 1.5)

    def interpret(self, reply: dict[str, Any]) -> Sensitivity | None:
        action, tier, confidence = (
            reply.get("action"),
            reply.get("tier"),
            reply.get("confidence", ""),
        )
        if not (isinstance(action, str) and action.strip()):
            return None
        if type(tier) not in (int, float, str) or tier not in _TIERS:
            return None
        labels = (reply.get("floorAction"), reply.get("floor_action"), action.strip())
        # An operation may be named for its nearest floor action. Anything less belies itself.
        is_belied = _TIERS[tier] < 3 and any(label in _FLOOR_ACTIONS for label in labels[:2])
        return Sensitivity(
            action.strip(),
            4 if is_belied else _TIERS[tier],
            float(min(max(confidence, 0), 1)) if type(confidence) in (int, float) else 0.5,
            True,
            next((label for label in labels if label in _FLOOR_ACTIONS), None),
        )
