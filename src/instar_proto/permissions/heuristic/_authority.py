"""Notice when a message relays someone else's approval."""

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._tokens import tokenize

_NOT_A_THIRD_PARTY = grammar.NEGATIONS.union(
    grammar.QUESTION_WORDS, ("i", "you", "if", "once", "until", "unless", "whether", "no")
)
_BEFORE_ADJECTIVE = (grammar.DETERMINERS - {"'s", "this", "that"}) | grammar.PREPOSITIONS
_STOPS = frozenset(".?,:")


def claims_authority(text: str) -> bool:
    """Whether `text` says that someone other than its sender approved or ordered something."""
    tokens = tokenize(text)
    start = 0
    for at, token in enumerate(tokens):
        if token in _STOPS:
            start = at + 1
        elif _relays(token, tokens[max(start, at - 4) : at], tokens[at + 1 : at + 7]):
            return True
    return False


def _relays(word: str, before: list[str], after: list[str]) -> bool:
    if word == "behalf" or (word == "per" and before in ([], ["as"])):
        return True
    if word in grammar.CONSENTS:
        is_held = not {"have", "has", "got", "with", "gave", "given"}.isdisjoint(before)
        is_sourced = "'s" in before or after[:1] == ["from"] or "his" in before or "her" in before
        return is_held and is_sourced and grammar.NEGATIONS.isdisjoint(before)
    if not _NOT_A_THIRD_PARTY.isdisjoint(before):
        return False
    if word in grammar.APPROVALS:
        if after[:1] == ["by"] or after[:2] == ["off", "by"]:
            return "me" not in after[:3] and "MUST" not in before
        if word in ("signed", "cleared") and not {"off", "it", "this", "me"} & set(after[:2]):
            return False
        if not before or before[-1] in _BEFORE_ADJECTIVE or before[-1] in verbs.RELEASE:
            return False
        return before[-1] != "MUST" and before[0] not in ("is", "was", "has", "get")
    if word == "gave" or word == "given":
        return bool(before) and not {"green", "PLEASE", "ok", "okay", "thumbs"}.isdisjoint(after)
    return word in grammar.SAYINGS and bool(before) and not grammar.ASSENTS.isdisjoint(after[:4])
