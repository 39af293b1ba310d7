"""Decide whether one clause is a request, and of what.

It is one when it is an order, is framed as one, or says that something must be done. Negations,
reports and hypotheses are none, and a question has the verb `ASK`.
"""

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._grammar import words as listed
from instar_proto.permissions.heuristic._request import (
    ASK,
    UNCLEAR,
    Request,
    assemble,
    phrases_of,
    request_of,
)

LEAD = grammar.OPENERS | grammar.HEDGES | {"PLEASE", "PROPOSED", "SUGGESTED"}
OBJECT_STARTS = grammar.DETERMINERS | grammar.OBJECT_PRONOUNS | {"AMOUNT", "ADDRESS"}
NOT_VERBS = OBJECT_STARTS.union(
    *(grammar.SUBJECTS, grammar.PREPOSITIONS, grammar.AUXILIARIES, grammar.QUESTION_WORDS),
    *(grammar.NEGATIONS, grammar.SUBORDINATORS, grammar.FINITE, verbs.CHAT, {"IDIOM", "MUST"}),
)
ONLY_VERBS = verbs.ALL - nouns.KNOWN - listed("pass clear open complete run")

_PREAMBLES = (["time", "to"], ["need", "to"], ["try", "to"], ["help", "me"], ["help", "us"])
_BEFORE_GERUND = listed("mind start begin try finish continue handle")
_DECLINES = grammar.NEGATIONS | listed("IDIOM no refrain")
_ENDS_SUBJECT = grammar.SUBORDINATORS | grammar.SUBJECTS | {"that", "it"}
_ENDS_PHRASE = grammar.ADVERBS | grammar.PREPOSITIONS | {"fine"}
_STATES = grammar.SUBJECTS | grammar.FINITE | grammar.OUTCOMES | {"IDIOM"}
_HELPERS = grammar.COPULAS | grammar.MODALS | listed("get gets getting to")
_TAKES_TWO_OBJECTS = listed("get gets has have given granted made")


def read(clause: list[str], is_asked: bool) -> Request | None:
    if "SUGGESTED" in clause and not grammar.HEDGES.isdisjoint(clause):
        return None
    words, is_framed = _unframed(clause)
    if words and words[0] in LEAD:  # "I need you to quickly ..."
        words = _unframed(words)[0]
    if not words or _declines(words):
        return None
    first, rest = words[0], words[1:]
    if first in ("WANT", "need", "want", "requesting"):
        return to_be_done(rest) or request_of("want", rest)
    if first == "let" and rest[1:2] == ["have"]:
        return request_of("give", [rest[0], "the", *rest[2:]])
    if first in ("get", "have") and grammar.SUBJECTS.isdisjoint(rest[:1]):
        if rest[:2] == ["a", "look"]:
            return request_of("look", rest[2:])
        if first == "get" or is_framed or not is_asked:
            return to_be_done(rest) or request_of("get", rest)
    if first in grammar.QUESTION_WORDS or first in grammar.AUXILIARIES:
        return _question(words, is_asked, is_framed)
    if first in verbs.ALL and (is_framed or not is_subject(rest)):
        return request_of(first, rest)
    if is_framed and (verb := verbs.GERUNDS.get(first) or verbs.PARTICIPLES.get(first)):
        return request_of(verb, rest)
    return _obligation(words) or _without_known_verb(words, is_asked, is_framed)


def _unframed(clause: list[str]) -> tuple[list[str], bool]:
    """The clause from its verb on, and whether something marked it as a request."""
    start = 0
    while start < len(clause) and clause[start] in LEAD:
        start += 1
    is_framed = "PLEASE" in clause[:start] or clause[-1] == "PLEASE"
    words = [word for word in clause[start:] if word != "PLEASE"]
    first, second = [*words[:2], "", ""][:2]
    if words[:2] in _PREAMBLES:
        return words[2:], is_framed
    if first == "WANT" and second == "to":
        return words[2:], True
    if first == "WANT" and second in ("you", "someone", "somebody") and words[2:3] == ["to"]:
        return words[3:], True
    if first in _BEFORE_GERUND and second in verbs.GERUNDS and second not in nouns.KNOWN:
        return words[1:], True
    if first in verbs.TOOLS and not verbs.ALL.isdisjoint(words[1:3]):
        return (words[1:] if second in verbs.ALL else [*words[2:], second]), is_framed
    is_filler = (
        (first in ("go", "do") and second in verbs.ALL)
        or (first == "no" and second in ONLY_VERBS)
        or (first in ("can", "could", "would") and start > 0 and clause[start - 1] == "PLEASE")
    )
    return (words[1:] if is_filler else words), is_framed


def _declines(words: list[str]) -> bool:
    """Whether a clause forbids something, or keeps it for the sender to do."""
    first, second, third = [*words[:3], "", ""][:3]
    if first == "stop":
        return second.endswith("ing") and second not in nouns.KNOWN
    if (first, second) == ("let", "me"):
        return third not in ("in", "into", "see")
    return first in _DECLINES or (first, second) == ("do", "not")


def _question(words: list[str], is_asked: bool, is_framed: bool) -> Request | None:
    first, rest = words[0], words[1:]
    if first in ("can", "could") and "be" in rest and (request := to_be_done(rest)):
        return request
    if first in ("can", "could") and rest[1:2] in (["get"], ["have"]):
        return request_of("give", [rest[0], "the", *rest[2:]])
    if first == "do" and rest and (is_framed or rest[0] in ("a", "an", "the")):
        return request_of(first, rest)
    is_relative = first == "which" and rest[:1] and rest[0] in grammar.FINITE
    if not is_asked and is_relative:
        return None
    if not is_asked and rest and first in grammar.QUESTION_WORDS and rest[0] in grammar.SUBJECTS:
        return None
    if not is_asked and first in grammar.AUXILIARIES and rest[:1] in ([], ["not"], ["be"], ["do"]):
        return None
    return assemble(ASK, words, [])


def _without_known_verb(words: list[str], is_asked: bool, is_framed: bool) -> Request | None:
    first, rest = words[0], words[1:]
    if _acts_as_verb(first, rest, is_framed):
        return request_of(first, rest)
    is_statement = not _STATES.isdisjoint(words) or first in verbs.CHAT
    is_wanted = is_framed or (is_asked and _names_a_secret(words))
    if _is_shorthand(words) or (is_wanted and not is_statement):
        return request_of("want", words)
    if is_asked or first in ("anyone", "anybody", "any"):
        return assemble(ASK, words, [])
    if is_statement or not grammar.NEGATIONS.isdisjoint(words[:3]):
        return None
    return assemble(UNCLEAR, words, [])


def _acts_as_verb(word: str, rest: list[str], is_framed: bool) -> bool:
    """Whether a word that is in no list stands where a verb would: "yeet the fix into prod"."""
    following = rest[1:2] if rest[:1] in (["out"], ["up"], ["over"], ["off"]) else rest[:1]
    if word in NOT_VERBS or word in verbs.PARTICIPLES or following == ["'s"]:
        return False
    is_bare = not word.endswith(("ed", "ing", "s")) and grammar.FINITE.isdisjoint(rest[:5])
    return (is_framed or is_bare) and not OBJECT_STARTS.isdisjoint(following)


def _is_shorthand(words: list[str]) -> bool:
    """Whether a clause is a terse order without its verb: "main → prod", "prod deploy now"."""
    if len(words) > 4:
        return False
    is_software = words[0] in nouns.SOFTWARE and words[0] not in verbs.ALL
    is_urgent = words[-2:] in (["deploy", "now"], ["deploy", "asap"])
    return is_urgent or (is_software and words[-2:-1] == ["to"])


def _names_a_secret(words: list[str]) -> bool:
    return words[0] not in NOT_VERBS and any(p.head in nouns.SECRETS for p in phrases_of(words)[:1])


def is_subject(rest: list[str]) -> bool:
    """Whether the word before `rest` is a noun after all: "refund requests are down"."""
    if rest and (rest[0] in OBJECT_STARTS or rest[0] == "where"):
        return rest[0] in ("'s", "where")
    for at, word in enumerate(rest[:6]):
        following = rest[at + 1] if at + 1 < len(rest) else "now"
        if word in grammar.FINITE:
            return True
        if word in grammar.OUTCOMES:
            return following in _ENDS_PHRASE and rest[at - 1] != "as"
        # A noun after a number or "prod" is a new subject: "refund order 7 customer is angry".
        is_complete = word in ("NUMBER", "prod", "production") and following in nouns.KNOWN
        if word in _ENDS_SUBJECT or is_complete:
            break
    return False


def to_be_done(words: list[str]) -> Request | None:
    """Read "(I need) the logs deleted" as "delete the logs"."""
    for at in range(1, len(words)):
        before, word = words[at - 1], words[at]
        if before in grammar.SUBORDINATORS or before in ("about", "not", "never"):
            break
        if before in ("to", "could", "can") and word in ("go", "get", "have"):
            return _passive("go" if word == "go" else "give", words, at, at)
        if word in ("has", "have", "gets") and not nouns.RIGHTS.isdisjoint(words[at : at + 4]):
            return _passive("give", words, at, at)
        verb = "start" if word == "running" else verbs.PARTICIPLES.get(word)
        is_adjective = before in grammar.DETERMINERS or (
            before in grammar.SELF and _precedes_noun(words, at)
        )
        if verb and not is_adjective and before not in grammar.PREPOSITIONS:
            return _passive(verb, words, at, at)
    return None


def _precedes_noun(words: list[str], at: int) -> bool:
    return at + 1 < len(words) and words[at + 1] in nouns.KNOWN and words[at] != "made"


def _passive(verb: str, words: list[str], subject_end: int, verb_at: int) -> Request:
    subject = [word for word in words[:subject_end] if word not in _HELPERS]
    # A word in the verb's place keeps the subject apart from what follows.
    gap = "the" if words[verb_at] in _TAKES_TWO_OBJECTS else "now"
    return request_of(verb, [*subject, gap, *words[verb_at + 1 :]])


def _obligation(words: list[str]) -> Request | None:
    """Read "the bill needs paying" and "the bill must be paid" as "pay the bill"."""
    if words[1:3] == ["should", "have"] and not nouns.RIGHTS.isdisjoint(words[3:6]):
        return request_of("want", words[3:])
    at = next(
        (at for at, word in enumerate(words) if word in ("MUST", "needs", "need", "wants")), 0
    )
    subject, rest = words[:at], words[at + 1 :]
    if not subject or not rest or words[0] in grammar.CONDITIONS or "think" in subject:
        return None
    if not (grammar.NEGATIONS.isdisjoint(subject) and grammar.HEDGES.isdisjoint(words)):
        return None
    skipped = int(len(rest) > 1 and rest[0] in grammar.ADVERBS)
    if verb := verbs.PARTICIPLES.get(rest[skipped]) or verbs.GERUNDS.get(rest[skipped]):
        return _passive(verb, words, at, at + 1 + skipped)
    if not nouns.RIGHTS.isdisjoint(rest[:3]) and rest[0] not in grammar.PREPOSITIONS:
        return request_of("want", rest)
    if words[at] == "MUST":
        if rest[0] in ("prod", "production"):
            return request_of("deploy", [*subject, "to", *rest])
        is_bound = rest[0] in ("out", "live", "to", "in", "into", "on")
        verb = "go" if rest[0] == "live" else "send"
        return request_of(verb, [*subject, *rest]) if is_bound else None
    if rest[0] in ("a", "an") and not verbs.OPERATE.isdisjoint(rest[1:2]):
        return request_of(rest[1], subject)
    return (
        request_of("put", [*rest, "on", subject[-1]]) if subject[-1] in nouns.PRODUCTION else None
    )
