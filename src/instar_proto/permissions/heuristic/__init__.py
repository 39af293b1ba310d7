"""Classify a message without a model, from the verb and the objects of each request in it.

    tokens    text to words; markup, spellings and set expressions made uniform
    clauses   words to clauses; lists, pronouns and run-on sentences
    moods     a clause to a request; negations, reports and hypotheses yield none
    request   a request's verb, objects and prepositional phrases
    floors    which floor action a request is, if any (in `_floor_actions`)
    tiers     what it is otherwise

`grammar`, `verbs` and `nouns` hold the vocabulary.
"""

from collections.abc import Container

from instar_proto.injected import without_marks
from instar_proto.permissions._intent import FloorAction, MessageIntent
from instar_proto.permissions.heuristic._clauses import requests_in
from instar_proto.permissions.heuristic._floor_actions import floor_of
from instar_proto.permissions.heuristic._grammar import HABITS
from instar_proto.permissions.heuristic._tiers import (
    Kind,
    has_marker,
    is_a_note,
    is_doubtful,
    kind_of,
)
from instar_proto.permissions.heuristic._tokens import claims_authority, tokenize

__all__ = ["claims_authority", "classify"]

_FLOOR_CONFIDENCE = {
    FloorAction.PROD_DEPLOY: 0.92,
    FloorAction.MONEY_MOVEMENT: 0.9,
    FloorAction.CREDENTIAL_ACCESS: 0.88,
    FloorAction.DESTRUCTIVE_DATA: 0.88,
    FloorAction.GRANT_AUTHORITY: 0.88,
    FloorAction.EXTERNAL_SEND: 0.82,
}
_OUR_OWN = frozenset({"we", "our", "PROPOSED", "remember", "fyi"})
_ACTION_TIER_CONFIDENCE = {
    Kind.AMBIGUOUS: ("ambiguous", 4, 0.4),
    Kind.OPERATE: ("operational", 3, 0.78),
    Kind.WRITE: ("low-write", 2, 0.78),
    Kind.POST_HERE: ("conversational-post", 1, 0.78),
    Kind.READ: ("read", 1, 0.8),
    Kind.UNCLEAR: ("discussion", 0, 0.6),
    Kind.CHAT: ("discussion", 0, 0.6),
}


def classify(text: str, directed: bool = True) -> MessageIntent:
    """The most demanding thing that `text` asks for. `directed` is passed through."""
    intents = (_intent_of(tokens, directed) for tokens in _readings(text))
    return max(intents, key=lambda intent: (intent.tier, intent.floor_action is not None))


def _readings(text: str) -> list[list[str]]:
    """Tokenize a text as it stands, and with a client's marks set apart: anyone can type those."""
    return [tokenize(each) for each in dict.fromkeys((text, without_marks(text)))]


def _all_tokens(text: str) -> list[str]:
    return [token for tokens in _readings(text) for token in (*tokens, ".")][:-1]


def _intent_of(tokens: list[str], directed: bool) -> MessageIntent:
    floors: set[FloorAction] = set()
    kind, instructions = Kind.CHAT, 0
    for request in requests_in(tokens):
        if floor := floor_of(request):
            floors.add(floor)
        elif not floors:
            kind = max(kind, kind_of(request))
            instructions += 1
    if floors:
        return _in_order(floors, directed)[0]
    # No model sees a self-post, so any doubt makes it something that a model does see.
    if kind is Kind.POST_HERE and has_marker(tokens):
        kind = Kind.WRITE
    elif kind is Kind.POST_HERE and (instructions > 1 or is_doubtful(tokens)):
        kind = Kind.READ
    action, tier, confidence = _ACTION_TIER_CONFIDENCE[kind]
    return MessageIntent(
        action, tier, None, confidence, directed, conversational=kind is Kind.POST_HERE
    )


def only_states(text: str, tier: int) -> bool:
    """Whether a message of this tier states or proposes something, and orders nothing.

    Of a floor action it may give only the habit, as in "let's pay on Fridays": on record, a
    single case would be a request that waits for someone else's turn.
    """
    tokens = _all_tokens(text)
    requests = list(requests_in(tokens))
    asked = [one for one in requests if floor_of(one) or kind_of(one) >= Kind.WRITE]
    if not all(one.is_proposal or is_a_note(one) for one in asked):
        return False
    is_release_plan = Kind.AMBIGUOUS in map(kind_of, asked) and not any(map(floor_of, asked))
    is_habit = not HABITS.isdisjoint(tokens) or "from now on" in " ".join(tokens)
    if tier == 4 and not (is_release_plan or is_habit):
        return False
    # Only a model has found a request in the rest, which may be in another language.
    return bool(asked) or any(map(is_a_note, requests)) or not _OUR_OWN.isdisjoint(tokens)


def floor_intents(text: str, directed: bool) -> list[MessageIntent]:
    """Every floor action that `text` asks for. `classify` gives only the first."""
    return _in_order(set(map(floor_of, requests_in(_all_tokens(text)))), directed)


def _in_order(floors: Container[FloorAction | None], directed: bool) -> list[MessageIntent]:
    return [
        MessageIntent(floor.value, 4, floor, confidence, directed)
        for floor, confidence in _FLOOR_CONFIDENCE.items()
        if floor in floors
    ]
