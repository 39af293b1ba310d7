"""`money-movement`: any spend or refund."""

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._request import Request
from instar_proto.permissions.heuristic._tables import words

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
