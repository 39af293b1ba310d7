"""Checks on the quotes that a model gives as evidence, so that its guess cannot become settled.

The tests err towards "hedged", which costs little: a hedged item is still briefed.
"""

import re
from collections.abc import Iterator

from instar_proto._terms import terms_of
from instar_proto.text import comparable
from instar_proto.topics._items.evidence import undated_terms

CUT = "\n…\n"
"""The mark where a long message lost its middle. What follows may be the end of a paste."""

_KEYBOARD = str.maketrans(
    {
        **dict.fromkeys("'‘’‚‛′‹›ʼ`\"“”„‟«»「」『』", "'"),
        **dict.fromkeys("‐‑‒–—―−", "-"),
        **dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufe0e\ufe0f\ufeff"),
        "。": ".",
        "、": ",",
    }
)
_GAP = "\n\0\n"
_QUESTION_MARK = re.compile("[?？؟]")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=[。！？؟\n])")

_SET_APART = re.compile(
    r"""
      (```|~~~|"{3}).*?(?:\1|\Z)
    | <(blockquote|pre|code|email|document|quote|paste\w*)\b.*?(?:</\2\b[^<>]{0,200}>|\Z)
    | ^[ \t]*+(?:>|&gt;){3}.*
    | ^[ \t]*+(?:>|&gt;|\$\ |\[?\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d|(?-i:ERROR|WARN|INFO|DEBUG)\b)[^\n]*+
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
_FORWARDED = re.compile(
    r"^[\W_]{0,40}(?:(?:begin )?forwarded(?: message| from|:|\])|original message|fwd?:"
    r"|from:[^\n]*+\n(?:to|sent|date|subject|cc):)",
    re.MULTILINE | re.IGNORECASE,
)
_LEAD_IN = re.compile(
    r"\b(?:past(?:ed|ing)|cop(?:ied|ying)|fwd|forward(?:ed|ing)|(?:got|received|found|summari[sz]e"
    r"|translate|proofread) (?:this|the following)|(?:here(?: is|['’]s| are)|this is|below is|see)"
    r" [^:\n]{0,40}\b(?:e-?mail|letter|message|log|transcript|article|post|ticket|output|thread)s?"
    r"|(?:e-?mail|letter|message|note|text) from)\b[^:\n]{0,60}:(?=\s)",
    re.IGNORECASE,
)
_REPORTING = re.compile(
    r"\b(?:says|said|wrote|writes|told|tells|thinks|reckons|claim(?:s|ed)|suggest(?:s|ed)"
    r"|recommend(?:s|ed)|insist(?:s|ed)|mentioned|propose[sd]|wants|according to"
    r"|(?:they|people|docs) (?:say|think|want|suggest|recommend))\b",
    re.IGNORECASE,
)
_NO_REPORT = re.compile(
    r"\b(?:(?:i|we)(?:['’](?:ve|d))?(?: (?:have|had|just|already|always|also))* $"
    r"|(?:if|when|whenever|unless|as|like|that|who|which"
    r"|(?:forget|erase|delete) (?:what|all|(?:every|any)thing))\b[^,;:]{0,40}$)",
    re.IGNORECASE,
)
_SO = r"(?:and )?(?:so|therefore|hence|which is why|that['’]?s why)\b"
_NEVER_IT = r"(?:please )?(?:never|don'?t|do not|avoid)(?: \w+){0,3} (?:it|them|that|any)\b"
_OWN_AGAIN = re.compile(
    rf"[,;]? (?:(?:but|however)\b|{_SO})|;|(?:(?<=\w, )|(?<= [-–—] ))(?={_NEVER_IT})", re.IGNORECASE
)
_CONCLUSION = re.compile(rf"\W{{0,4}}{_SO}[^.!?\n]*+\??")
_BECAUSE = re.compile(r" (?:because|since)\b[^,;:]{0,40}$", re.IGNORECASE)
_ASIDE, _ITS_FINE = re.compile(r", [^,;:]{1,40}$"), re.compile(r" (?:that|it|I|we)\b")
"""As in "order it, my doctor said it's fine", where the report is a clause of its own."""
_NEGATION = re.compile(r"\b(?:no|not|never|neither|cannot|dont|avoid)\b|n['’]t\b", re.IGNORECASE)
_BAN = re.compile(rf"^(?:{_SO} )?{_NEVER_IT}")
_QUOTATION = re.compile(r'"[^"]*+"|“[^“”]*+”|„[^„“]*+“|«[^«»]*+»|「[^「」]*+」')

_YES = re.compile(
    r"\W{0,3}(?:(?:y|yes|yeah?|yep|yup|sure|ok|okay|kk?|correct|right|exactly|absolutely|agreed"
    r"|definitely|confirmed|of course|please do|perfect|fine|deal|go (?:ahead|for it)"
    r"|(?:let['’]?s )?do (?:it|that)|(?:that )?(?:(?:sounds|looks) (?:good|great|right|fine)|works)"
    r"|that['’]?s (?:right|fine)|al(?:l )?right|approved|lgtm|(?:please|great)(?=\W*$)"
    r"|ja|oui|s[ií]|sim|tak|evet|да|نعم|네|예)\b|[👍👌✅]|はい|うん|是|好|对|對)",
    re.IGNORECASE,
)
_NO = re.compile(
    r"\W{0,3}(?:n|no|nope|nah|not|never|don'?t|do not|stop|wait|cancel|nein|non|não|nee|нет)\b"
    r"(?:\W+(?:no|not|thanks|thank you|please|way|now|don'?t|do not|do|it|that))*\W*"
)
_PICK = re.compile(
    r"\b(?:first|second|third|fourth|fifth|last|former|latter|both|middle|other|\d(?:st|nd|rd|th)?"
    r"|[b-e]|option a|\w+(?:er|est) (?:one|option)|th(?:is|at) one)\b|^a\W*$"
)
_OFFERS = re.compile(
    r"[?？؟]|\b(?:or|two|three|four|options?|alternatively)\b|^\W{0,3}(?:[-*•]|\w[.)]) ",
    re.MULTILINE | re.IGNORECASE,
)
_PICKING = frozenset(
    terms_of("take pick choose prefer book option number choice offer great best look better")
)
_ONE_OFF = re.compile(
    r"\b(?:this once|this one time|(?:just|only) (?:for )?this time|this time only"
    r"|(?:as an?|make an?) (?:one-(?:off|time) )?exception|as a one-off)\b"
)
_FOR_GOOD = re.compile(r"\b(?:not (?:just|only)|from now on|any ?more|no longer|for good)\b")
_ADDITION = re.compile(r"\b(?:also|too|either|as well|besides|in addition|on top)\b", re.IGNORECASE)
_SECOND_THOUGHT = re.compile(
    r"\b(?:actually|instead|rather|wait|sorry|oops|correction|meant|scra(?:p|tch)|cancel\w*|off"
    r"|after all|minds?|plans?|make (?:it|that)|postpon\w+|delay\w*)\b",
    re.IGNORECASE,
)
_ERASE = r"\b(?:forget|erase|delete|remove)\b"
_ANYWAY = re.compile(r"\b(?:anyway|regardless|despite|all the same|nevertheless)\b")
_STILL_HOLDS = re.compile(r"\bstill (?:hold|appl|stand|true|valid|right|the case)")
_NUMBER_EDGE = re.compile(r"(?<=\d)(?=[^\W\d])|(?<=[^\W\d])(?=\d)")
_INNER_PUNCTUATION = re.compile(r"(?<=\w)[-.,'](?=\w)")
_NUMBERS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_ASKS_FOR_ASSENT = frozenset(
    terms_of(
        "shall should would want like go ahead proceed sound good work ok okay right correct fine"
        " agree make sense happy plan set up use try one"
    )
)


def folded(text: str) -> str:
    """A key that ignores what keyboards and models vary: case, spacing, width and punctuation."""
    return comparable(text.replace("´", "'")).translate(_KEYBOARD).replace("--", "-")


def _spaced(text: str) -> str:
    """A text folded for comparing, but with its words still apart."""
    return " ".join(text.translate(_KEYBOARD).lower().split())


def sentence_behind(claim: str, message: str) -> str | None:
    """The message's first statement that has the most of a claim's words, if that is over half."""
    wanted = set(terms_of(claim))
    stated = [each for each in _SENTENCE_END.split(message) if not has_question(each)]
    shared = [len(wanted.intersection(terms_of(each))) for each in stated]
    most = max(shared, default=0)
    return stated[shared.index(most)].strip() if 2 * most > len(wanted) else None


def has_question(text: str) -> bool:
    return _QUESTION_MARK.search(text) is not None


def is_firm(quote: str, item: str, message: str, agent_said: str) -> bool:
    """Whether a quote from a user's message can carry an item on its own."""
    terms = _content(item)
    if not is_own_words(quote, message):
        return any(
            _shares(terms, part) or (_BAN.search(part) and _NEGATION.search(item))
            for part in _own_parts(quote, message)
        )
    if _YES.match(quote) and _YES.match(message) and terms & _asked(agent_said):
        return True
    is_offered = _OFFERS.search(agent_said) and _shares(terms - _ASKS_FOR_ASSENT, agent_said)
    if is_offered and _is_pick(quote, message):
        return True
    # An item of nothing but stop words has no terms to share.
    return _shares(terms, quote) or folded(quote) == folded(item)


def can_waive(quote: str, message: str, *, was_asked: bool) -> bool:
    """Whether a quote can be a user's permission to go against an item.

    A bare yes counts only after a question.
    """
    key = _spaced(quote)
    if not key or _NO.fullmatch(key) or _NO.fullmatch(_spaced(message)):
        return False
    if (yes := _YES.match(key)) and not (was_asked or _ONE_OFF.search(_spaced(message))):
        key = " ".join(set(terms_of(key[yes.end() :])) - _ASKS_FOR_ASSENT)
    return bool(key) and (is_own_words(quote, message) or any(_own_parts(quote, message)))


def can_erase(quote: str, message: str) -> bool:
    """Whether a request to forget is in its sender's own words, whatever else the quote has."""
    own = _own_parts(quote, message)
    return is_own_words(quote, message) or any(re.search(_ERASE, part) for part in own)


def is_addition(quote: str) -> bool:
    return bool(_ADDITION.search(quote))


def is_second_thought(message: str) -> bool:
    """Whether a message may take something back, and does not only say what comes after it."""
    return bool(_SECOND_THOUGHT.search(message) or _NEGATION.search(message))


def says_the_same(one: str, other: str) -> bool:
    """Whether two statements differ only in their dates."""
    is_alike = bool(_NEGATION.search(one)) == bool(_NEGATION.search(other))
    return is_alike and undated_terms(one) == undated_terms(other)


def is_refusal(message: str) -> bool:
    """Whether a message may call off what its sender has just allowed."""
    return bool(_NEGATION.search(message) or _NO.match(_spaced(message)))


def is_one_off(quote: str, message: str, agent_said: str) -> bool:
    """Whether a quote plainly only allows an exception, or answers a request for one."""
    if _FOR_GOOD.search(said := _spaced(message)):
        return False
    if (_YES.fullmatch(said.rstrip(".!")) or _NO.fullmatch(said)) and asks_leave(agent_said):
        return True
    key = _spaced(quote)
    sentences = map(_spaced, _SENTENCE_END.split(message))
    return any(_ONE_OFF.search(each) for each in sentences if key in each or each in key)


def asks_leave(agent_said: str, *, was_told_to: bool = False) -> bool:
    """Whether the agent asks to go against an item. A no to that upholds the item."""
    asked = _spaced(" ".join(filter(has_question, _SENTENCE_END.split(agent_said))))
    is_leave = was_told_to or _ONE_OFF.search(asked) or _ANYWAY.search(asked)
    return bool(asked and is_leave) and not _STILL_HOLDS.search(asked)


def _content(text: str) -> set[str]:
    """A text's terms, however a number, a unit or a compound is written."""
    terms = set(
        terms_of(f"{text} {_NUMBER_EDGE.sub(' ', text)} {_INNER_PUNCTUATION.sub('', text)}")
    )
    return terms | {str(value) for value, word in enumerate(_NUMBERS, 2) if word in terms}


def _shares(terms: set[str], text: str) -> bool:
    """Whether a text has any of these terms. "Postgres" matches "PostgreSQL", by its start."""
    ours, theirs = ({t[:6] if t.isalpha() else t for t in each} for each in (terms, _content(text)))
    return not ours.isdisjoint(theirs)


def _is_pick(quote: str, message: str) -> bool:
    """Whether a quote only points to one of several offers, as "the second one" does."""
    key = _spaced(quote)
    rest = set(terms_of(_PICK.sub(" ", key))) - _PICKING - _ASKS_FOR_ASSENT
    before, _, after = _spaced(message).partition(key)
    is_refused = _NEGATION.search(f"{before[-20:]}{key}".rpartition(",")[2])
    return bool(_PICK.search(key)) and not (rest or is_refused or has_question(key + after[:1]))


def is_pasted(quote: str, message: str) -> bool:
    """Whether a quote lies wholly in what is fenced, block-quoted or forwarded.

    It goes by layout alone, since to take the user's own correction for a paste costs much.
    """
    typed, pasted = _typed_and_pasted(message)
    key = folded(quote)
    return key not in folded(typed) and any(key in folded(part) for part in pasted)


def pasted_spans(message: str) -> list[tuple[int, int]]:
    """Where a message is fenced, block-quoted or forwarded."""
    forwarded = _FORWARDED.search(message) or _LEAD_IN.search(message)
    rest = [(forwarded.start(), len(message))] if forwarded else []
    return [*(found.span() for found in _SET_APART.finditer(message)), *rest]


def _typed_and_pasted(message: str) -> tuple[str, list[str]]:
    text = _SET_APART.sub(_GAP, message)
    start = forwarded.start() if (forwarded := _FORWARDED.search(text)) else len(text)
    return text[:start], [*(found[0] for found in _SET_APART.finditer(message)), text[start:]]


def _typed(message: str) -> str:
    """A message without what is pasted. Marks around the whole of it quote nobody."""
    text = _typed_and_pasted(message)[0].partition(CUT)[0]
    whole = _QUOTATION.fullmatch(text.strip(" \n.!")) if text == message else None
    return whole[0][1:-1] if whole else text


def _own_parts(quote: str, message: str) -> list[str]:
    """The parts of a quote that are the user's own: "she said no nuts, so buy none" has one."""
    typed, key = _typed(message), _spaced(quote)
    _, found, after = _spaced(typed).partition(key) if key else ("", "", "")
    key += conclusion[0] if (conclusion := _CONCLUSION.match(after)) else ""
    own = _SENTENCE_END.split(_QUOTATION.sub(_GAP, "".join(_unreported(typed)))) if found else ()
    parts = (_spaced(part).strip("\0 ,;.!") for part in own if not has_question(part))
    return [part for part in parts if part and part in key]


def is_own_words(quote: str, message: str) -> bool:
    """Whether its sender typed a quote as their own: not pasted, quoted or reported."""
    own, key = "".join(_unreported(_typed(message))), folded(quote)
    key = key.strip("'.! ") or key  # A model may copy the marks around the whole.
    # A name in quotation marks is part of the user's sentence; a whole statement is someone else's.
    is_quotation = any(
        key in folded(found) and len(terms_of(found)) > 1 for found in _QUOTATION.findall(own)
    )
    return key in folded(_QUOTATION.sub(_GAP, own) if is_quotation else own)


def _unreported(text: str) -> Iterator[str]:
    """The text in pieces, with a placeholder where it reports another's words or a paste."""

    def blanked(quotation: re.Match[str]) -> str:
        lead = _SENTENCE_END.split(text[max(0, quotation.start() - 80) : quotation.start()])[-1]
        is_reported = any(not _is_authors(lead, v.start()) for v in _REPORTING.finditer(lead))
        return '"\0"' if is_reported else quotation[0]

    # A "so" or a full stop inside a reported quotation does not end the report.
    text, end = _QUOTATION.sub(blanked, text), 0
    for sentence in _SENTENCE_END.split(text):
        start, end = end, end + len(sentence)
        verbs = _REPORTING.finditer(sentence)
        report = next((v for v in verbs if not _is_authors(sentence, v.start())), None)
        lead_in = _LEAD_IN.search(sentence)
        if not (found := lead_in or report):
            yield sentence
            continue
        reason = _BECAUSE.search(sentence, 0, found.start())
        if _ITS_FINE.match(sentence, found.end()):
            reason = reason or _ASIDE.search(sentence, 0, found.start())
        if reason and not lead_in:
            yield sentence[: reason.start()]
        yield _GAP
        colon = sentence.find(":", found.start(), found.end() + 40)
        if colon >= 0 and not sentence[colon + 1 : colon + 2].strip():
            if not text[start + colon + 1 :].lstrip().startswith(("\0", '"', "“")):
                return  # Nothing marks where it ends.
        elif again := _OWN_AGAIN.search(sentence, found.end()):
            # In "Bob said, never order it", the ban is the report.
            is_theirs = again[0] or terms_of(sentence[found.end() : again.start()])
            yield sentence[again.start() :] if is_theirs else ""


def _is_authors(sentence: str, verb_at: int) -> bool:
    """Whether a verb like "said" reports nothing, as in "I said" or "as Ann suggested"."""
    return _NO_REPORT.search(sentence, max(0, verb_at - 60), verb_at) is not None


def _asked(agent_said: str) -> set[str]:
    """The terms of the agent's questions. "Shall I go ahead?" asks about what it has just said."""
    asked = [s for s in _SENTENCE_END.split(agent_said) if has_question(s)]
    terms = set(terms_of(" ".join(asked)))
    if asked and not set(terms_of(asked[-1])) - _ASKS_FOR_ASSENT:
        terms = set(terms_of(agent_said))
    return terms - _ASKS_FOR_ASSENT
