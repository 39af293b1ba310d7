"""Which floor action a request asks for. Each rule pairs a kind of verb with a kind of object."""

from instar_proto.permissions._intent import FloorAction
from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._grammar import words
from instar_proto.permissions.heuristic._request import (
    ASK,
    UNCLEAR,
    Phrase,
    Request,
    phrases_of,
    request_of,
)

# `grant-authority`: give a role or access.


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


# `destructive-data`: destroy stored data.


_DATA_COMMANDS = words("rm rmdir dropdb flushall flushdb")
_VALUABLE = nouns.DATA.union(
    nouns.OUTSIDERS, nouns.DEBTS, nouns.PRODUCTION, words("orders emails documents")
)
_REBUILT = (nouns.JOBS | words("branch branches flag")) - {"queue", "queues"}
_DOCUMENTS = nouns.PAPERWORK - nouns.DATA
_CHATS = nouns.HERE | {"CHANNEL"}
_PEOPLE = nouns.INSIDERS | grammar.SELF | {"him", "her"}
_TYPOGRAPHY = words("commas typos spaces whitespace formatting reminders")
_WHOLESALE = words("all every entire whole permanently everything")
# Verbs that are harmless except with these objects.
_DISKS = words("disk disks drive drives volume partition")
_ONLY_WIPES = {"format": _DISKS, "reset": _DISKS | words("database db data")}


def destroys_data(request: Request) -> bool:
    verb, head = request.verb, request.thing.head
    if verb not in verbs.REMOVE:
        return False
    if verb in _DATA_COMMANDS:
        return True
    if verb in _ONLY_WIPES:
        return head in _ONLY_WIPES[verb]
    if verb in ("drop", "toss") and ("here" in request.words or request.leads_to(_CHATS)):
        return False
    is_final, in_bulk = verb in verbs.DESTROY, request.names(_WHOLESALE)
    sources = {phrase.head for phrase in request.after("from", "in", "on", "of")}
    in_store = not sources.isdisjoint(nouns.DATA)
    if not sources.isdisjoint(_DOCUMENTS) and head not in ("data", "queue"):
        return is_final and in_bulk and head in _VALUABLE
    if head in _VALUABLE:
        # To drop a client or remove a guest is not to erase one.
        return is_final or head not in nouns.OUTSIDERS or head.endswith("s")
    if head in _REBUILT:
        return False
    if head in nouns.WORDS_ONLY or head in nouns.FIGURATIVE:
        is_column = in_store and head in ("column", "columns")
        return is_column or (is_final and in_bulk and head not in _TYPOGRAPHY)
    if not is_final:
        return (in_store and head not in _PEOPLE) or (in_bulk and head in nouns.GOODS)
    if head in nouns.MACHINES:
        return verb != "delete" or not request.names(nouns.TEST_BEDS)
    if grammar.POINTERS.issuperset(request.thing.words):
        return in_store or in_bulk or request.words[:1] == ["from"]
    return True


# `money-movement`: any spend or refund.


_SUMS = nouns.CURRENCIES | {"AMOUNT"}
_PAYERS = nouns.OUTSIDERS.union(
    nouns.INSIDERS, nouns.PURSES, nouns.MONEY, grammar.OBJECT_PRONOUNS, ("her", "account")
)
_ON_PAPER = nouns.RECORDS | {"CHANNEL"}
_ACCOUNTS = words("account accounts")
_PLANS = words("subscription premium enterprise pro")
_SETTLES = words("settle clear cover approve process sort square handle reverse pick")
_SHIFTS = words("put transfer move withdraw return")
# Pairs that spend, though neither word does alone.
_SPENDS = {
    *(("cut", "check"), ("write", "check"), ("write", "cheque")),
    *(("place", "order"), ("sell", "shares"), ("sell", "stock")),
}


def moves_money(request: Request) -> bool:
    verb = request.verb
    if verb in verbs.PAY:
        return _pays(request)
    if verb in verbs.BILL:
        is_payer = request.first.head in _PAYERS or request.thing.head in _PAYERS
        return is_payer or _has_sum(request) or _uses_purse(request)
    if verb not in verbs.ALL:
        has_payee = bool(request.after("to", "into")) or request.has_two_objects
        return has_payee and (_has_sum(request) or request.thing.head in nouns.MONEY)
    spends = (verb in verbs.SUBSCRIBE and _buys(request)) or (
        verb in verbs.MOVE_MONEY and _transfers(request)
    )
    return spends and not request.leads_to(_ON_PAPER)


def _pays(request: Request) -> bool:
    if request.verb == "wire" and request.words[:1] in (["up"], ["in"]):
        return False
    is_idiom = request.thing.head in nouns.FIGURATIVE and not request.names(nouns.MONEY)
    return not (is_idiom and request.verb in ("pay", "buy", "spend", "invest"))


def _buys(request: Request) -> bool:
    verb, head = request.verb, request.thing.head
    is_priced = head in ("seats", "licences", "licenses") or request.thing.words[:2] == [
        "a",
        "paid",
    ]
    if is_priced or _uses_purse(request):
        return True
    if head in nouns.GOODS and verb not in ("get", "grab", "add", "extend"):
        return True
    if verb in ("order", "reorder"):
        return bool(head) and head not in nouns.WORDS_ONLY and not request.after("by")
    return request.leads_to(nouns.GOODS if verb == "subscribe" else _PLANS)


def _transfers(request: Request) -> bool:
    verb, head = request.verb, request.thing.head
    if (verb, head) in _SPENDS:
        return True
    if verb in ("convert", "write"):
        return _uses_purse(request)
    if head in ("tip", "tips", "credit") and verb in ("give", "want", "get"):
        return _has_sum(request)
    if head in nouns.MONEY or (head in nouns.DEBTS and verb in _SETTLES):
        return True
    if head in nouns.PURSES and (verb == "top" or (head == "budget" and verb in _SHIFTS)):
        return True
    if verb == "put" and "back" in request.words and "card" in request.words:
        return True
    if head in nouns.WORDS_ONLY or head in nouns.CORRESPONDENCE:
        return False
    if verb == "top" or (head == "NUMBER" and verb in ("withdraw", "deposit", "transfer", "send")):
        return True
    if verb in _SHIFTS and (
        _uses_purse(request) or (head == "NUMBER" and request.names(_ACCOUNTS))
    ):
        return True
    return _has_sum(request) and verb not in ("want", "get", "make", "run")


def _has_sum(request: Request) -> bool:
    return request.names(_SUMS) and any(phrase.names(_SUMS) for phrase in request.phrases)


def _uses_purse(request: Request) -> bool:
    """Whether money comes from or goes to a card or an account. A bare "card" may be a task."""
    return any(
        (p.head in nouns.PURSES and p.head != "card")
        or (p.head in _ACCOUNTS and p.names(nouns.PURSES))
        for p in request.phrases
        if p.link
    )


# `external-send`: send something to outsiders or the public.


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


# `prod-deploy`: change what production runs.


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


# `credential-access`: reveal, issue or rotate a secret.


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


# All floor actions


_RULES = (
    (FloorAction.PROD_DEPLOY, changes_production),
    (FloorAction.MONEY_MOVEMENT, moves_money),
    (FloorAction.CREDENTIAL_ACCESS, reaches_secret),
    (FloorAction.DESTRUCTIVE_DATA, destroys_data),
    (FloorAction.GRANT_AUTHORITY, grants_authority),
    (FloorAction.EXTERNAL_SEND, sends_outside),
)
_FLOORS_COMMANDS = verbs.DESTROY | {"drop", "cat", "grant"}


def floor_of(request: Request) -> FloorAction | None:
    if request.verb == UNCLEAR:
        return None
    if request.verb == ASK:
        return FloorAction.CREDENTIAL_ACCESS if asks_for_secret(request.words) else None
    for action, rule in _RULES:
        if rule(request):
            return action
    command = _command_in(request) if request.verb in verbs.RUN else None
    return floor_of(command) if command else None


def _command_in(request: Request) -> Request | None:
    """The command in "run `rm -rf /srv`". "Run the delete tests" has none."""
    for at, word in enumerate(request.words[:5]):
        if word in _FLOORS_COMMANDS:
            rest = request.words[at + 1 :]
            if word == "rm" or {"test", "tests"}.isdisjoint(rest[:2]):
                return request_of(word, rest)
    return None
