"""`destructive-data`: destroy stored data."""

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._request import Request
from instar_proto.permissions.heuristic._tables import words

_COMMANDS = words("rm rmdir dropdb flushall flushdb")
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
    if verb in _COMMANDS:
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
