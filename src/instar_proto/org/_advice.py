"""Advice with no model: conflicts with the agent's intent, trade-offs, and its instructions."""

import re
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import Literal

from msgspec import Struct

from instar_proto.org._parser import Parsed

# Trade-offs


_WORD = re.compile(r"[^\W_]+")
_OUTRANKS = re.compile(r"\b(?:wins over|over|before|above|trumps|beats)\b")

Winner = Literal["A", "B"]
Basis = Literal["pair-pattern", "list-order", "tie", "no-match"]


class Tradeoff(Struct, frozen=True, rename="camel"):
    """Which of two values comes first, and why.

    An index is that of the value's first entry in the hierarchy, or -1.
    """

    winner: Winner | None
    basis: Basis
    explanation: str
    matched_index_a: int
    matched_index_b: int
    hierarchy: tuple[str, ...]


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def resolve_tradeoff(value_a: str, value_b: str, hierarchy: Sequence[str]) -> Tradeoff:
    """Which of two values comes first in the organisation's hierarchy, and why."""
    a, b = _spaced(value_a), _spaced(value_b)
    entries = [_spaced(entry) for entry in hierarchy]
    index_a, index_b = (_first(value, entries) for value in (a, b))

    def result(winner: Winner | None, basis: Basis, explanation: str) -> Tradeoff:
        return Tradeoff(winner, basis, explanation, index_a, index_b, tuple(hierarchy))

    if not (a.strip() and b.strip()):
        return result(None, "no-match", "A value has no words to look for.")
    rankings = [[p for p in _OUTRANKS.split(entry) if p.strip()] for entry in entries]
    for number, phrases in enumerate(rankings, 1):
        if winner := _only(_is_above(a, b, phrases), _is_above(b, a, phrases)):
            return result(winner, "pair-pattern", f"Entry {number} ranks {winner} over the other.")
    if winner := _only(_reaches(a, b, rankings), _reaches(b, a, rankings)):
        return result(winner, "pair-pattern", f"A chain of entries ranks {winner} over the other.")
    if index_a == index_b == -1:
        return result(None, "no-match", "The hierarchy names neither value.")
    if index_a == index_b:
        return result(None, "tie", f"Entry {index_a + 1} names both, and ranks neither first.")
    if -1 in (index_a, index_b):
        winner = "A" if index_b == -1 else "B"
        return result(winner, "list-order", f"The hierarchy names only {winner}.")
    winner = "A" if index_a < index_b else "B"
    return result(winner, "list-order", f"{winner} comes earlier in the hierarchy.")


def _spaced(text: str) -> str:
    """Words with a space on either side of each, so that `in` matches only whole ones."""
    return f" {' '.join(words(text))} "


def _first(value: str, texts: list[str]) -> int:
    return next((i for i, text in enumerate(texts) if value.strip() and value in text), -1)


def _only(a: bool, b: bool) -> Winner | None:
    return None if a == b else "A" if a else "B"


def _is_above(higher: str, lower: str, phrases: list[str]) -> bool:
    place = _first(higher, phrases)
    return place >= 0 and any(lower in phrase for phrase in phrases[place + 1 :])


def _reaches(higher: str, lower: str, rankings: list[list[str]]) -> bool:
    below: dict[str, list[str]] = {}
    for phrases in rankings:
        for upper, under in pairwise(phrases):
            below.setdefault(upper, []).append(under)
    frontier = [phrase for phrase in below if higher in phrase]
    while frontier:
        reached = below.pop(frontier.pop(), [])
        if any(lower in phrase for phrase in reached):
            return True
        frontier += reached
    return False


# Conflicts with the agent's own intent
#
# This is a keyword test, so it is only advice.


_MAX_CONFLICTS = 100
_NEGATION = re.compile(
    r"\W*+(?:(?:you|we|i)\s++)?"
    r"(?:never|no|not|avoid|cannot|(?:do|must|shall|should|may|will)\s++(?:not|never)"
    r"|(?:don|mustn|shouldn|won|can)['’]t)\b",
    re.IGNORECASE,
)


class Conflict(Struct, frozen=True, rename="camel"):
    """A statement of the agent's intent that seems to go against a constraint."""

    org_constraint: str
    agent_statement: str


class Validation(Struct, frozen=True):
    """The result of comparing the agent's intent with the organisation's."""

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


# The agent's instruction file


_TITLE = "Organizational Intent at Runtime"
_ANCHOR = "**Topic-Project Bindings**"
_SUBSECTION = f"""\
### {_TITLE}

Your drafts are reviewed against the organization's ORG-INTENT.md before they are sent.

- Constraints are mandatory. A draft that breaks one comes back to you, or is held for an operator.
- Goals are defaults. You may specialise them, but not contradict them.
- Values shape your tone, and the tradeoff hierarchy breaks ties, earlier first.
- `instar-proto org show` prints the rules in force.
- `instar-proto org resolve A B` says which of two values wins.
"""


def migrate(text: str) -> str:
    """Add a subsection about the gate to an agent's instructions, unless it is there.

    It only inserts, with the file's own line ending.
    """
    if _TITLE in text:
        return text
    ending = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
    subsection = _SUBSECTION.replace("\n", ending)
    if (anchor := text.find(_ANCHOR)) >= 0:
        after_bom = int(text.startswith("\ufeff"))
        start = max(text.rfind("\n", 0, anchor) + 1, text.rfind("\r", 0, anchor) + 1, after_bom)
        return text[:start] + subsection + ending + text[start:]
    if not text.strip("\ufeff") or text.endswith(ending * 2):
        return text + subsection
    return text + ending * (1 if text.endswith(ending) else 2) + subsection
