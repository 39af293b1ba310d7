"""`credential-access`: reveal, issue or rotate a secret."""

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._request import Phrase, Request, phrases_of
from instar_proto.permissions.heuristic._tables import words

_HANDLES = verbs.REVEAL | verbs.ISSUE | words("reply respond answer use")
_ASKS_WHAT = words("tell remind know show lookup see check")
_HAS = words("know knows have has got remember")
_ANYONE = words("you anyone anybody someone")
_NOT_WHAT = words("how why when if should")
_LOCKED = nouns.MACHINES | nouns.DATA | nouns.SOFTWARE | {"vault"}
# With one of these, a question is about a secret and does not ask for it.
_ABOUT = words("stored kept managed rotated expire expires expired expiring used mean due leaked")


def reaches_secret(request: Request) -> bool:
    verb = request.verb
    if verb in _ASKS_WHAT and "what" in request.words[:2] and asks_for_secret(request.words[1:]):
        return True
    if verb not in _HANDLES and verb in verbs.ALL:
        return False
    links = ("with", "containing", "including", "of" if verb == "remind" else "with")
    if not any(map(_is_secret, [request.first, request.thing, *request.after(*links)])):
        return False
    # "Put 'rotate the keys' on the backlog" only names a job.
    is_quoted = request.words[0] in verbs.ISSUE and request.leads_to(nouns.RECORDS)
    is_grant = any(phrase.head in nouns.RIGHTS for phrase in request.after("with"))
    return not (is_quoted or is_grant or request.words[-3:] == ["me", "a", "secret"])


def asks_for_secret(question: list[str]) -> bool:
    """Tell "what's the root password?" from "what's a password?" and "when does it expire?"."""
    opening = question[:4]
    if not _NOT_WHAT.isdisjoint(opening):
        return False
    for at, word in enumerate(opening):
        is_having = word in _HAS and (at == 0 or question[at - 1] in _ANYONE)
        if is_having or word in ("what", "which", "where"):
            rest = question[at + 1 :]
            if rest and (rest[0] == "what" or rest[0] in grammar.COPULAS):
                rest = rest[1:]
            if rest[:1] in (["in"], ["inside"]):
                rest = rest[1:]
            phrases = phrases_of(rest)
            if not phrases or phrases[0].link or not _is_secret(phrases[0]):
                return False
            return is_having or not _is_general(rest, phrases)
    return False


def _is_general(asked: list[str], phrases: list[Phrase]) -> bool:
    if asked[:3] in (["the", "secret", "to"], ["the", "key", "to"]):
        return not any(phrase.head in _LOCKED for phrase in phrases[1:])
    return asked[0] in ("a", "an", "keys", "tokens") or not _ABOUT.isdisjoint(asked)


def _is_secret(phrase: Phrase) -> bool:
    return phrase.head in nouns.SECRETS
