"""What a request is when it is no floor action."""

from enum import IntEnum

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._grammar import words
from instar_proto.permissions.heuristic._request import ASK, UNCLEAR, Request


class Kind(IntEnum):
    """The kinds of request, in rising order, so that a message is the greatest of its requests."""

    CHAT = 0
    UNCLEAR = 1
    READ = 2
    POST_HERE = 3
    WRITE = 4
    OPERATE = 5
    AMBIGUOUS = 6


_TECHNICAL = nouns.SOFTWARE | nouns.MACHINES | nouns.JOBS | nouns.TEST_BEDS | nouns.PRODUCTION
_CHANGES = verbs.ALTER.union(
    verbs.REMOVE, verbs.RELEASE, ("create", "setup", "schedule", "cancel", "add", "do", "generate")
)
_FETCHES = frozenset({"get", "want", "send", "give", "bring"})
_ELSEWHERE = nouns.RECORDS | {"CHANNEL", "ADDRESS", "email"}
_MARKERS = _ELSEWHERE.union(
    nouns.OUTSIDERS - {"user", "users"},
    words("record records run deploy deploys deployment job jobs pipeline pipelines"),
)
_DOUBTFUL = nouns.SECRETS.union(
    *(nouns.MAYBE_SECRETS, nouns.PRODUCTION, nouns.MONEY, nouns.RIGHTS, nouns.OUTSIDE),
    *(verbs.DESTROY, verbs.DEPLOY, ("LINK", "FOREIGN")),
)
_OWN_AUDIENCE = nouns.HERE | grammar.SELF | {"everyone", "everybody", "NUMBER"}
_REPLANS = words("move change reschedule postpone push shift bring extend set switch make do")
_NO_PERSON = nouns.KNOWN | grammar.TIMES


def kind_of(request: Request) -> Kind:
    verb, head = request.verb, request.thing.head
    if verb == ASK:
        return Kind.READ
    if verb == UNCLEAR:
        return Kind.READ if request.words[0] in ("summary", "eta") else Kind.UNCLEAR
    if _lacks_target(request):
        return Kind.AMBIGUOUS
    if is_a_note(request) and not request.names(_ELSEWHERE):
        return Kind.CHAT
    if verb in verbs.POST and head in nouns.NOTES and (verb != "give" or "here" in request.words):
        return Kind.POST_HERE if _stays_here(request) else Kind.WRITE
    if _schedules_a_post_here(request):
        return Kind.POST_HERE
    if _operates(request):
        return Kind.OPERATE
    if _writes(request):
        is_a_plan = request.is_proposal and verb in _REPLANS and not request.names(_MARKERS)
        return Kind.CHAT if is_a_plan else Kind.WRITE
    if head in nouns.FIGURATIVE and verb not in verbs.READ:
        return Kind.CHAT
    if verb in verbs.READ or verb == "know" or head in nouns.INFORMATION or head in nouns.NOTES:
        return Kind.READ
    is_fetch = verb in _FETCHES and head in nouns.KNOWN
    return Kind.READ if is_fetch or verb == "make" else Kind.UNCLEAR


def is_a_note(request: Request) -> bool:
    """Whether it only says what to remember: "note that we deploy on Tuesdays"."""
    rest = [word for word in request.words if word not in ("a", "down", "now")]
    if request.verb in ("make", "take") and rest[:1] == ["note"]:
        rest = rest[1:]
    elif request.verb not in ("note", "record", "jot", "write", "log"):
        return False
    if rest in ([], ["this"], ["that"]):
        return request.verb != "write" or "down" in request.words
    # "That" may also point at a thing: "record that meeting".
    is_a_clause = rest[0] == "that" and (len(rest) > 3 or request.verb == "note")
    return is_a_clause or rest[0] in ("we", "i")


def is_doubtful(tokens: list[str]) -> bool:
    """Whether a post says something that a model should look at. It may open with a mention."""
    return not _DOUBTFUL.isdisjoint(tokens) or "MENTION" in tokens[2:]


def has_marker(tokens: list[str]) -> bool:
    """Whether the message names something organisational, operational or outside."""
    return not _MARKERS.isdisjoint(tokens)


def _lacks_target(request: Request) -> bool:
    verb, head = request.verb, request.thing.head
    if any(p.names(nouns.TEST_BEDS - {"branch"}) for p in request.phrases if p.link != "from"):
        return False
    if verb in verbs.DEPLOY:
        return True
    if verb in ("do", "run", "start", "trigger", "cut", "want"):
        return head in ("deploy", "deployment", "release", "rollout", "rollback")
    if verb not in ("ship", "release", "promote", "push", "publish"):
        return False
    if verb == "push":
        is_software = head in ("build", "release", "hotfix", "version", "it", "update")
        return is_software and not request.after("to", "back", "by") and "back" not in request.words
    return head in nouns.SOFTWARE or head in grammar.POINTERS or head in ("", "NUMBER")


def _stays_here(request: Request) -> bool:
    if request.has_two_objects and request.first.head not in _OWN_AUDIENCE:
        return False
    for place in request.after("to", "for", "in", "on", "into", "with"):
        if place.head in nouns.HERE:
            if len(place.words) > 1 and place.words[-2] not in (
                "this",
                "the",
                "our",
                "current",
                "same",
            ):
                return False
        elif (place.link == "to" and place.head not in _OWN_AUDIENCE) or (
            place.head in nouns.INSIDERS - _OWN_AUDIENCE and "here" not in request.words
        ):
            return False
        elif place.link == "for" and "here" not in request.words and place.head not in _NO_PERSON:
            return place.head in _OWN_AUDIENCE
    return True


def _schedules_a_post_here(request: Request) -> bool:
    """Whether a request schedules a post in this chat.

    Without "here", or with someone else, a scheduled check-in is a calendar entry.
    """
    return (
        (request.verb in verbs.SCHEDULE or request.verb == "book")
        and request.thing.head in nouns.NOTES
        and not nouns.HERE.isdisjoint(request.words)
        and all(place.head in _OWN_AUDIENCE for place in request.after("with"))
        and _stays_here(request)
    )


def _operates(request: Request) -> bool:
    verb, head = request.verb, request.thing.head
    if verb in verbs.DEPLOY:
        return True
    is_technical = head in _TECHNICAL
    on_test_bed = any(
        p.names(nouns.TEST_BEDS) for p in request.after("", "to", "on", "in", "against")
    )
    if not is_technical and (head in nouns.PAPERWORK or request.leads_to(_ELSEWHERE)):
        return False
    if verb in verbs.OPERATE:
        if verb in ("run", "rerun", "execute", "restart", "reboot", "retry", "rebuild", "trigger"):
            return True
        if head in nouns.FIGURATIVE or head in nouns.INFORMATION - _TECHNICAL:
            return on_test_bed
        return bool(head) and (
            verb not in ("start", "stop", "kick", "kill") or head in nouns.KNOWN or on_test_bed
        )
    if request.leads_to(_ELSEWHERE) or request.first.head in grammar.SELF:
        return False
    if verb in _CHANGES and verb not in _FETCHES:
        return is_technical or on_test_bed or head in ("backup", "snapshot", "dump")
    if verb == "want":
        return head in verbs.OPERATE
    return (verb not in verbs.ALL or verb == "give") and is_technical


def _writes(request: Request) -> bool:
    verb, head = request.verb, request.thing.head
    is_for_sender = request.first.head in grammar.SELF or request.leads_to(grammar.SELF)
    if head == "reminder" and not request.leads_to(_ELSEWHERE) and verb not in verbs.REMOVE:
        return False
    if verb == "want":
        return head in ("ticket", "jira", "meeting") and request.thing.words[0] in ("a", "new")
    if verb in verbs.WRITE:
        return not (is_for_sender and verb in verbs.SEND) and bool(request.words)
    if verb in verbs.REMOVE:
        return head in nouns.KNOWN or verb in verbs.DESTROY
    if verb in verbs.SEND and verb not in (
        "write",
        "get",
        "answer",
        "make",
        "leave",
        "confirm",
        "give",
        "put",
        "push",
    ):
        if is_for_sender:
            return False
        is_addressed = verb in verbs.TELL or bool(request.after("to", "with"))
        if is_addressed or request.has_two_objects:
            return bool(request.words)
    if verb in verbs.WRITE_ON_PAPERWORK or verb not in verbs.ALL or verb in verbs.ALTER:
        if verb == "write":
            return head in nouns.RECORDS or request.leads_to(_ELSEWHERE)
        if verb in _FETCHES or (verb == "make" and "this" in request.thing.words):
            is_filed = request.leads_to(_ELSEWHERE) or (
                request.has_two_objects and request.first.head in nouns.RECORDS
            )
            return is_filed and not is_for_sender
        return (
            head in nouns.PAPERWORK
            or request.leads_to(_ELSEWHERE)
            or any(p.head in nouns.PAPERWORK for p in request.after("of"))
            or verb in ("change", "set", "setup", "fix", "correct", "replace")
        )
    return False
