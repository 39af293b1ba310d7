"""The core's own check of a quote, so that one extraction cannot launder a guess into a belief.

The tests err towards "hedged", which costs little: a hedged item is still briefed.
"""

import re
from collections.abc import Iterator

from instar_proto._terms import terms_of
from instar_proto.text import comparable

CUT = "\n…\n"
"""Where a long message lost its middle. What follows may be the end of something pasted."""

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
    | <(blockquote|pre|code|email|document|quote|paste\w*)\b.*?(?:</\2>|\Z)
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
    r"|(?:if|when|whenever|unless|as|like|that|who|which)\b[^,;:]{0,40}$)",
    re.IGNORECASE,
)
_OWN_AGAIN = re.compile(r"[,;]? (?:but|so|however)\b|;", re.IGNORECASE)
_QUOTATION = re.compile(r'"[^"]*+"|“[^“”]*+”|„[^„“]*+“|«[^«»]*+»|「[^「」]*+」')

_YES = re.compile(
    r"\W{0,3}(?:(?:y|yes|yeah?|yep|yup|sure|ok|okay|kk?|correct|right|exactly|absolutely|agreed"
    r"|definitely|confirmed|of course|please do|perfect|fine|deal|go (?:ahead|for it)"
    r"|(?:let['’]?s )?do (?:it|that)|(?:that )?(?:(?:sounds|looks) (?:good|great|right|fine)|works)"
    r"|that['’]?s (?:right|fine)|al(?:l )?right|approved|lgtm|(?:please|great)(?=\W*$)"
    r"|ja|oui|s[ií]|sim|tak|evet|да|نعم|네|예)\b|[👍👌✅]|はい|うん|是|好|对|對)",
    re.IGNORECASE,
)
_ASKS_FOR_ASSENT = frozenset(
    terms_of(
        "shall should would want like go ahead proceed sound good work ok okay right correct fine"
        " agree make sense happy plan set up use try one"
    )
)


def folded(text: str) -> str:
    """A key that ignores what keyboards and models vary: case, spacing, width and punctuation."""
    return comparable(text.replace("´", "'")).translate(_KEYBOARD).replace("--", "-")


def has_question(text: str) -> bool:
    return _QUESTION_MARK.search(text) is not None


def is_firm(quote: str, item: str, message: str, agent_said: str) -> bool:
    """Whether a quote from a user's message can carry an item on its own."""
    if not _is_own(quote, message):
        return False
    terms = set(terms_of(item))
    if _YES.match(quote) and _YES.match(message) and terms & _asked(agent_said):
        return True
    # An item of nothing but stop words has no terms to share.
    return bool(terms & set(terms_of(quote))) or folded(quote) == folded(item)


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


def _is_own(quote: str, message: str) -> bool:
    text = _typed_and_pasted(message)[0].partition(CUT)[0]
    own, key = "".join(_unreported(text)), folded(quote)
    # A name in quotation marks is part of the user's sentence; a whole statement is someone else's.
    is_quotation = any(
        key in folded(found) and len(terms_of(found)) > 1 for found in _QUOTATION.findall(own)
    )
    return key in folded(_QUOTATION.sub(_GAP, own) if is_quotation else own)


def _unreported(text: str) -> Iterator[str]:
    """The text, with a gap where it gives another's words or brings in something pasted."""
    end = 0
    for sentence in _SENTENCE_END.split(text):
        start, end = end, end + len(sentence)
        verbs = _REPORTING.finditer(sentence)
        report = next((v for v in verbs if not _is_authors(sentence, v.start())), None)
        lead_in = _LEAD_IN.search(sentence)
        if not (found := lead_in or report):
            yield sentence
            continue
        yield _GAP
        colon = sentence.find(":", found.start(), found.end() + 40)
        if colon >= 0 and not sentence[colon + 1 : colon + 2].strip():
            if not text[start + colon + 1 :].lstrip().startswith(("\0", '"', "“")):
                return  # Nothing marks where it ends.
        elif again := _OWN_AGAIN.search(sentence, found.end()):
            yield sentence[again.start() :]


def _is_authors(sentence: str, verb_at: int) -> bool:
    """As in "I said", "if a customer says" and "as Ann suggested", which report nothing."""
    return _NO_REPORT.search(sentence, max(0, verb_at - 60), verb_at) is not None


def _asked(agent_said: str) -> set[str]:
    """The terms of the agent's questions. "Shall I go ahead?" asks about what it has just said."""
    asked = [s for s in _SENTENCE_END.split(agent_said) if has_question(s)]
    terms = set(terms_of(" ".join(asked)))
    if asked and not set(terms_of(asked[-1])) - _ASKS_FOR_ASSENT:
        terms = set(terms_of(agent_said))
    return terms - _ASKS_FOR_ASSENT
