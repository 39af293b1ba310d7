"""`prod-deploy`: change what production runs."""

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._request import Phrase, Request
from instar_proto.permissions.heuristic._tables import words

_INTO = ("to", "into", "onto", "on", "in", "against", "across")
_RUNNING = nouns.SOFTWARE | nouns.MACHINES | nouns.PRODUCTION
_SHIPPED = _RUNNING | grammar.POINTERS | {"NUMBER"}
_WRITTEN = nouns.NOTES | nouns.RECORDS
# "The production calendar" is about production, and is no part of it.
_ABOUT_PRODUCTION = (
    nouns.WORDS_ONLY.union(nouns.INSIDERS, nouns.GROUPS, nouns.RIGHTS, nouns.SECRETS)
    - nouns.SOFTWARE
)
_CARRIES = words("get want send bring copy take make load")
_SWITCHES = words("enable disable flip toggle activate")
_CHANGES = (verbs.RELEASE | verbs.OPERATE | verbs.ALTER) - words("backup snapshot clone")
_LAUNCHED = words("site website app feature")
_BUILDS = words("release build version hotfix")


def changes_production(request: Request) -> bool:
    verb, thing = request.verb, request.thing
    if verb == "golive":
        return thing.head not in nouns.INFORMATION or thing.head in nouns.SOFTWARE
    if _reaches_users(request):
        return True
    if not request.mentions(nouns.PRODUCTION):
        return False
    places = request.after(*_INTO)
    if places:
        places += request.after("of")
    if verb in _SWITCHES:
        places += request.after("for")
    is_target = any(map(_is_production, places))
    if not is_target and any(place.names(nouns.TEST_BEDS) for place in places):
        return False
    if verb in verbs.DEPLOY:
        return True
    if verb in verbs.RELEASE:
        is_source = any(map(_is_production, request.after("", "for", "from", "of")))
        return (is_target or is_source) and thing.head not in _WRITTEN
    return (is_target or _is_production(thing)) and _alters(request, is_target)


def _is_production(phrase: Phrase) -> bool:
    if not phrase.names(nouns.PRODUCTION) or phrase.head in _ABOUT_PRODUCTION:
        return False
    return "live" not in phrase.words or phrase.head in _RUNNING or phrase.head in nouns.DATA


def _reaches_users(request: Request) -> bool:
    """What users run is production, whatever it is called."""
    verb, thing = request.verb, request.thing
    if verb == "launch" and thing.head in _LAUNCHED and "new" in thing.words:
        return not request.after(*_INTO)
    is_release = (
        verb in verbs.DEPLOY
        or (verb in verbs.RELEASE and thing.head in _SHIPPED)
        or (verb in ("get", "send", "put") and thing.head in _BUILDS)
    )
    return is_release and request.leads_to(nouns.AUDIENCES) and not request.names(nouns.TEST_BEDS)


def _alters(request: Request, is_target: bool) -> bool:
    """Whether a request that names production changes it, rather than reads from it."""
    verb, thing = request.verb, request.thing
    if verb in verbs.RUN:
        starts_software = verb == "start" and is_target and thing.head in nouns.SOFTWARE
        is_change = starts_software or request.names(nouns.CHANGES_TO_RUN)
        return is_change and thing.head not in _ABOUT_PRODUCTION and "test" not in thing.head
    if verb in _CARRIES or verb not in verbs.ALL:
        if thing.head in nouns.CHANGES_TO_RUN or thing.head in ("prod", "production"):
            return True
        if verb == "make" and request.has_two_objects and _is_production(thing):
            return True
        is_fetched = thing.head in nouns.DATA or thing.head in _ABOUT_PRODUCTION
        return is_target and not is_fetched and request.first.head not in grammar.SELF
    if verb in verbs.REMOVE and thing.head in nouns.DATA:
        return False
    if thing.head in nouns.SECRETS or thing.head in nouns.RIGHTS:
        return False
    return verb in _CHANGES and (is_target or thing.head not in _ABOUT_PRODUCTION)
