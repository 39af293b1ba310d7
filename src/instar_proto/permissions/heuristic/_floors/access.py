"""`grant-authority`: give a role or access."""

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._request import Phrase, Request
from instar_proto.permissions.heuristic._tables import words

_CONFERS = verbs.GIVE | verbs.APPOINT
_PRIVILEGED = words("access administer approve manage edit sudo admin")
_LEVELS = nouns.GROUPS | words("mode account policy")
_PRIVILEGED_GROUPS = nouns.ROLES | nouns.RIGHTS | nouns.PRODUCTION
_PERMISSIONS = words("read write push merge")
# The owner of one of these gains a chore, not authority.
_CHORES = (nouns.RECORDS - words("jira wiki confluence notion crm")) | words(
    "issue meeting invite call agenda item"
)


def grants_authority(request: Request) -> bool:
    verb, thing = request.verb, request.thing
    if verb in verbs.EMPOWER:
        return bool(request.words)
    if verb in ("let", "allow"):
        return _admits(request)
    is_known = verb in verbs.ALL
    if is_known and verb not in _CONFERS:
        return False
    if verb == "approve" and thing.head == "request":
        return request.names(nouns.RIGHTS)
    with_rights = any(phrase.head in nouns.RIGHTS for phrase in request.after("with"))
    if thing.head in nouns.PAPERWORK:
        return with_rights and verb in ("share", "invite")
    is_chore = any(phrase.link and phrase.head in _CHORES for phrase in request.phrases)
    if thing.head in nouns.RIGHTS or (thing.head in _LEVELS and thing.names(nouns.RIGHTS)):
        if is_chore and thing.head in ("role", "roles", "ownership"):
            return False
        return is_known or request.has_two_objects
    if is_chore or thing.head in nouns.INFORMATION:
        return False
    return with_rights or (is_known and (_gives_role(request) or _opens(request)))


def _admits(request: Request) -> bool:
    if request.verb == "let" and request.first.head in grammar.SELF:
        return request.words[1:2] in (["into"], ["in"])
    is_allowed_to = request.verb == "allow" and "to" in request.words
    return is_allowed_to or bool(request.after("into")) or request.names(_PRIVILEGED)


def _gives_role(request: Request) -> bool:
    verb, thing = request.verb, request.thing
    if thing.head in _PERMISSIONS and request.has_two_objects:
        return bool(request.after("on", "to"))
    if thing.head in nouns.ROLES and (request.has_two_objects or thing.words[0] != "the"):
        return verb in verbs.APPOINT or verb in ("give", "grant", "assign")
    places = request.after("to", "into", "in", "on", "as") if verb in verbs.APPOINT else []
    if any(map(_is_role, places or request.after("as"))):
        return True
    return verb in ("grant", "elevate") and thing.head not in nouns.FIGURATIVE


def _is_role(phrase: Phrase) -> bool:
    return phrase.head in nouns.ROLES or (
        phrase.head in nouns.GROUPS and phrase.names(_PRIVILEGED_GROUPS)
    )


def _opens(request: Request) -> bool:
    is_opened = request.verb == "unlock" or (request.verb == "open" and "up" in request.words)
    return is_opened and request.thing.head in nouns.DATA and bool(request.after("to", "for"))
