"""`external-send`: send something to outsiders or the public."""

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._request import Phrase, Request
from instar_proto.permissions.heuristic._tables import words

_INSIDE = nouns.INSIDERS.union(nouns.HERE, nouns.RECORDS, grammar.SELF, ("intranet",)) - words(
    "everyone everybody support"
)
_OUR_SUPPORT = words("the our it tech internal customer")
# "The customer list" and "the partner team" are not outsiders.
_NOT_ADDRESSEES = nouns.INSIDERS | nouns.INFORMATION | nouns.DATA | nouns.DEBTS
_MESSAGES = nouns.CORRESPONDENCE | nouns.NOTES
_OPENLY = words("externally publicly ADDRESS")
_MAILS = words("send email mail resend fax")
_RELEASES = (verbs.RELEASE - {"revert"}) | {"upload"}
_REGISTRIES = words("npm pypi rubygems nuget cran cpan packagist homebrew dockerhub crates")
_STORES = words("app play")
_TIMES = grammar.TIMES | {"NUMBER"}


def sends_outside(request: Request) -> bool:
    verb, thing = request.verb, request.thing
    if verb not in verbs.ALL:
        return thing.head in _MESSAGES and any(map(_is_outsider, request.after("to")))
    if verb in _RELEASES and _leads_to_a_registry(request):
        return True
    if (verb not in verbs.SEND and verb not in verbs.PUBLISH) or request.first.head in grammar.SELF:
        return False
    if verb == "update":
        is_person = _is_outsider(thing) and thing.head not in nouns.DATA
        return is_person or (_is_public(thing) and not request.names(nouns.TEST_BEDS))
    if verb == "make":
        is_said = thing.head in nouns.CORRESPONDENCE or thing.head == "post"
        return is_said and (_is_public(thing) or any(map(_is_public, request.after("on"))))
    if verb == "write" and thing.head and not _is_outsider(request.first):
        return False  # "Write an email to the client" asks for a draft.
    if _addresses_outsider(request):
        return True
    places = request.after("to", "in", "on", "into", "onto", "with", "via")
    if "internal" in request.words or any(place.head in _INSIDE for place in places):
        return False
    if verb in verbs.PUBLISH:
        return thing.head not in nouns.SOFTWARE and not request.names(nouns.TEST_BEDS)
    if any(map(_is_public, places)) or request.names(_OPENLY):
        return True
    if thing.head in nouns.MAILINGS:
        return verb in _MAILS or verb in ("blast", "release", "post", "issue", "trigger")
    return (verb in _MAILS and thing.head in nouns.FOR_OUTSIDERS) or _names_a_firm(request)


def _leads_to_a_registry(request: Request) -> bool:
    return any(
        place.head in _REGISTRIES or (place.head == "store" and place.names(_STORES))
        for place in request.after("to", "on", "onto")
        if not place.names(nouns.TEST_BEDS | {"internal", "private"})
    )


def _addresses_outsider(request: Request) -> bool:
    verb, first = request.verb, request.first
    if (verb in verbs.TELL or request.has_two_objects) and _is_outsider(first):
        return True
    if verb in ("email", "tell", "text", "notify") and first.names(nouns.OUTSIDERS):
        return first.head not in _NOT_ADDRESSEES
    links = ("to", "with") if verb in ("share", "confirm", "file") else ("to",)
    return any(
        _is_outsider(phrase)
        or (verb in _MAILS and phrase.head in ("list", "base") and phrase.names(nouns.OUTSIDERS))
        for phrase in request.after(*links)
    )


def _names_a_firm(request: Request) -> bool:
    """Find the outsider in "email the buyer at Acme" and "answer the donor's letter"."""
    if request.verb in ("answer", "reply", "respond"):
        return request.names(nouns.OUTSIDERS)
    return request.verb in ("email", "contact", "fax") and any(
        _is_outsider(phrase) or not (phrase.head in nouns.KNOWN or phrase.head in _TIMES)
        for phrase in request.after("at", "from")
    )


def _is_outsider(phrase: Phrase) -> bool:
    if phrase.names(nouns.OUTSIDE):
        return phrase.head not in nouns.WORDS_ONLY
    if phrase.head == "support":
        return len(phrase.words) > 1 and phrase.words[-2] not in _OUR_SUPPORT
    return (
        phrase.head in nouns.OUTSIDERS and phrase.head != "lead" and "internal" not in phrase.words
    )


def _is_public(phrase: Phrase) -> bool:
    is_open = phrase.head in nouns.PUBLIC_PLACES or "public" in phrase.words
    return is_open and not phrase.names(nouns.TEST_BEDS)
