"""Split tokens into clauses, and read each in the light of those before it."""

from collections.abc import Iterator

from msgspec.structs import replace

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _moods as moods
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._grammar import words
from instar_proto.permissions.heuristic._request import (
    ASK,
    UNCLEAR,
    Phrase,
    Request,
    assemble,
    phrases_of,
    request_of,
)

# How much of an earlier clause a later one may refer to. It keeps the cost linear.
_RECALLED_WORDS = 24

_STOPS = frozenset(".?")
_JOINTS = _STOPS | grammar.CONJUNCTIONS | {",", ":"}
_FRAMES = words("PLEASE WANT")
_ONLY_A_TIME = grammar.TIMES | words("NUMBER in at on by a an the this next every")
_NOUNS = nouns.KNOWN | nouns.MAYBE_SECRETS
_SAID_OF = grammar.SUBJECTS.union(
    grammar.FINITE, grammar.NEGATIONS, grammar.QUESTION_WORDS, words("do need want that")
)
_OBJECT_IMPLIED = verbs.DEPLOY | verbs.DESTROY | words("send resend rotate reply process")
_RISKY = verbs.RELEASE.union(
    *(verbs.PAY, verbs.DESTROY, verbs.PUBLISH),
    words("send give grant make drop remove transfer rotate email share show run restart"),
)
# After one of these a verb is not an order: "the deploy", "we pay", "how to delete".
_GOVERNS = (moods.NOT_VERBS - grammar.COPULAS - {"MENTION"}) | _FRAMES | {"let"}
# Requests whose content may follow a colon.
_QUOTES = verbs.DRAFT | words("file log summarize summarise explain note comment")


def requests_in(tokens: list[str]) -> Iterator[Request]:
    """Every reading of every request. One that says "it" has several."""
    topic: list[str] = []
    previous: list[str] = []
    last: Request | None = None
    is_forbidding = is_proposal = False
    for joint, clause, end in _split(tokens):
        if is_forbidding and joint == "," and _FRAMES.isdisjoint(clause):
            is_forbidding = clause[0] not in verbs.ALL  # "Do not, on any account, delete it."
            continue
        is_forbidding = clause[-2:] == ["do", "not"] and grammar.SUBJECTS.isdisjoint(clause)
        request = None
        if not _continues(joint, clause, previous, last):
            previous = clause[:_RECALLED_WORDS]
            request = moods.read(clause, is_asked=end == "?")
            if last and request and _extends(last, joint, clause, request):
                request = _extended(last, clause)
            if request or clause[0] not in grammar.CONDITIONS:
                last = request if request and request.verb not in (ASK, UNCLEAR) else None
        goes_on = is_proposal and joint in ("and", "or") and _FRAMES.isdisjoint(clause)
        is_proposal = goes_on or "PROPOSED" in clause
        if request:
            readings = [request, *(_resolved(request, topic) if topic and last is request else ())]
            yield from (replace(one, is_proposal=is_proposal) for one in readings)
        if not _RISKY.isdisjoint(clause[1:]):
            yield from _run_on(clause)
        about = request.words if request else clause
        if not _NOUNS.isdisjoint(about):
            topic = about[:_RECALLED_WORDS]


def _split(tokens: list[str]) -> Iterator[tuple[str, list[str], str]]:
    """Each clause, with the tokens that join it to the one before and the one after."""
    joint, clause, has_content = ".", list[str](), False
    for at, token in enumerate([*tokens, "."]):
        if token in _JOINTS:
            if token == "," and tokens[at + 1 : at + 3] in (["PLEASE"], ["PLEASE", "."]):
                continue
            if not _ONLY_A_TIME.issuperset(clause):
                yield joint, clause, token
                joint = token
            elif joint not in _STOPS:
                joint = token if token in _STOPS else "then"
            clause, has_content = [], False
            continue
        if has_content and token in _FRAMES and _starts_anew(tokens, at, clause):
            yield joint, clause, ","
            joint, clause, has_content = ",", [], False
        clause.append(token)
        has_content = has_content or token not in moods.LEAD


def _starts_anew(tokens: list[str], at: int, clause: list[str]) -> bool:
    """Whether a frame begins a request, unlike "deploy it please" and "how can we deploy"."""
    before = clause[-1]
    is_embedded = (
        before in grammar.QUESTION_WORDS
        or not {"think", "not", "whether"}.isdisjoint(clause[-2:])
        or (before == "that" and tokens[at] == "WANT")
        or (before in ("do", "did", "if") and clause[0] in (before, *grammar.QUESTION_WORDS))
    )
    following = tokens[at + 1] if at + 1 < len(tokens) else "."
    return not is_embedded and following not in _JOINTS and following not in grammar.PREPOSITIONS


def _continues(joint: str, clause: list[str], previous: list[str], last: Request | None) -> bool:
    """Whether a clause shares what makes the one before no request: "I'll test and deploy"."""
    if "PLEASE" in clause or clause[0] not in verbs.ALL:
        return False
    if (
        joint in ("and", "or")
        and previous[-1:]
        and previous[-1] in moods.ONLY_VERBS
        and last is None
    ):
        return True  # Two verbs share one object: "between DELETE and TRUNCATE in SQL".
    if joint == ":":
        return last is not None and (last.verb in _QUOTES or last.thing.head in nouns.RECORDS)
    if last is not None or joint not in ("and", "or"):
        return False
    if not grammar.NEGATIONS.isdisjoint(previous[:3]) and grammar.SUBJECTS.isdisjoint(previous):
        return joint == "or" or previous[-1] == "go"
    return not grammar.SUBJECTS.isdisjoint(previous[:3]) and (
        "how" in previous or "to" in previous[:5] or not grammar.MODALS.isdisjoint(previous[:3])
    )


def _extends(last: Request, joint: str, clause: list[str], request: Request) -> bool:
    """Whether a clause goes on with a list: "send the report and the password"."""
    is_fragment = request.verb == UNCLEAR or (
        request.verb == "want" and {"WANT", "need", "want"}.isdisjoint(clause)
    )
    return (
        is_fragment
        and joint in ("and", "plus", ",", "then")
        and (clause[0] == "to" or grammar.SUBORDINATORS.isdisjoint(last.words[-_RECALLED_WORDS:]))
    )


def _extended(last: Request, clause: list[str]) -> Request:
    """The last request again, for the next thing in its list."""
    if passive := last.verb in ("want", "get") and moods.to_be_done(clause):
        return passive
    link = last.phrases[-1].link if last.phrases else ""
    is_place = clause[0] in grammar.PREPOSITIONS
    if is_place or link in ("to", "with"):
        kept = last.thing.words[-_RECALLED_WORDS:]
        return request_of(last.verb, [*kept, *([] if is_place else [link]), *clause])
    return request_of(last.verb, clause)


def _resolved(request: Request, topic: list[str]) -> Iterator[Request]:
    """The request again, with each thing just spoken of in place of "it" or "them"."""
    pointer = request.first.words
    if not grammar.POINTERS.issuperset(pointer) or not (pointer or request.verb in _OBJECT_IMPLIED):
        return
    # The verbs of a statement would hide its object: "we do not need the logs".
    spoken_of = phrases_of(["now" if word in _SAID_OF else word for word in topic])
    others = request.phrases[1 if pointer else 0 :]
    if not request.after("to", "into"):
        others += [phrase for phrase in spoken_of if phrase.link]
    for phrase in spoken_of[:3]:
        if phrase.link in ("", "then", "for"):
            thing = Phrase("", phrase.words, phrase.head)
            yield assemble(request.verb, [*thing.words, *request.words], [thing, *others])


def _run_on(clause: list[str]) -> Iterator[Request]:
    """Orders that no punctuation sets off: "tests are green deploy to prod"."""
    starts = [
        at
        for at, word in enumerate(clause)
        if word in _RISKY and at and clause[at - 1] not in moods.LEAD and _is_free(clause, at)
    ]
    for start, end in zip(starts, [*starts[1:], len(clause)], strict=False):
        rest = clause[start + 1 : end]
        if rest and not moods.is_subject(rest):
            yield request_of(clause[start], rest)


def _is_free(clause: list[str], at: int) -> bool:
    """Whether nothing just before a verb makes it a noun, or gives it a subject."""
    before = clause[max(at - 3, 0) : at]
    if clause[0] in grammar.CONDITIONS and len(before) > 2 and clause[at - 1] not in _GOVERNS:
        # "When the tests pass deploy it", but not "if customers pay the bill".
        return clause[at - 1] not in nouns.KNOWN and "would" not in clause[-6:]
    if not _GOVERNS.isdisjoint(before) or before[-1] in grammar.COPULAS:
        return False
    if before[-1] in nouns.KNOWN or before[-1] in verbs.ALL:
        return False
    following = clause[at + 1] if at + 1 < len(clause) else ""
    return at > 3 or following in moods.OBJECT_STARTS or following in ("to", "order", "main")
