"""Does the agent's own Intent go against a constraint? A keyword test, so only advice."""

import re
from itertools import islice

from msgspec import Struct

from instar_proto.org._parser import Parsed
from instar_proto.org._tradeoffs import words

_MAX_CONFLICTS = 100
_NEGATION = re.compile(
    r"\W*+(?:(?:you|we|i)\s++)?"
    r"(?:never|no|not|avoid|cannot|(?:do|must|shall|should|may|will)\s++(?:not|never)"
    r"|(?:don|mustn|shouldn|won|can)['’]t)\b",
    re.IGNORECASE,
)


class Conflict(Struct, frozen=True, rename="camel"):
    org_constraint: str
    agent_statement: str


class Validation(Struct, frozen=True):
    valid: bool
    conflicts: tuple[Conflict, ...]
    warnings: tuple[str, ...]


def validate(parsed: Parsed, agent_intent: str) -> Validation:
    constraints = parsed.intent.constraints if parsed.intent else ()
    statements = [(line, *_stance(line)) for line in agent_intent.splitlines() if line[:2] != "# "]
    found = (
        Conflict(text, line)
        for text, forbids, subject in ((c.text, *_stance(c.text)) for c in constraints)
        for line, line_forbids, line_subject in statements
        if forbids != line_forbids and _overlap(subject, line_subject)
    )
    conflicts = tuple(islice(found, _MAX_CONFLICTS))
    warnings = list(parsed.warnings)
    if parsed.intent is None:
        warnings.append("the intent file holds no rules")
    if not statements:
        warnings.append("there is no agent Intent section to compare; see org.agent_file")
    return Validation(not conflicts, conflicts, tuple(warnings))


def _stance(text: str) -> tuple[bool, set[str]]:
    negation = _NEGATION.match(text)
    rest = text[negation.end() :] if negation else text
    return negation is not None, {word for word in words(rest) if len(word) >= 3}


def _overlap(one: set[str], other: set[str]) -> bool:
    shared = len(one & other)
    return shared >= 2 or (shared > 0 and 2 * shared >= min(len(one), len(other)))
