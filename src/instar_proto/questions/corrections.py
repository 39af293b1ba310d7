"""Which earlier quotes a sentence plainly overrides, from its wording alone.

Either it corrects one about the same subject, or it is the same statement with another value.
A miss leaves two quotes side by side and a false match hides one, so doubt overrides nothing.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from instar_proto._terms import terms_of


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(r"(?<!\w)(?:" + re.sub(r"\n\s*", "", words) + r")(?!\w)", re.IGNORECASE)


_MONTH = "(?:jan|febr)uary|march|april|(?-i:May)|ju(?:ne|ly)|august|(?:septem|octo|novem|decem)ber"
_VALUE = _any_of(
    rf"""(?P<name>'[^'\s][^']{{0,39}}'|"[^"]{{1,40}}"|“[^”]{{1,40}}”|`[^`]{{1,60}}`)
    |(?P<address>[\w.+-]{{1,64}}@[\w.-]+\w|https?://\S+\w)
    |(?P<street>\d+\w? (?:\w+ ){{1,2}}(?:street|st|road|rd|lane|avenue|ave)(?:, (?-i:[A-Z])\w+)?)
    |(?P<phone>\+?\d{{2,4}}(?:[ -]\d{{3,6}}){{1,3}})
    |(?P<day>(?:mon|tues|wednes|thurs|fri|satur|sun)days?|tomorrow|\d{{4}}-\d\d-\d\d
    |(?:\d\d?(?:st|nd|rd|th)? (?:of )?)?(?:{_MONTH})(?: \d\d?(?:st|nd|rd|th)?)?
    |\d\d?(?:st|nd|rd|th))
    |(?P<time>\d\d?(?::\d\d)? ?[ap]m|\d\d?:\d\d|noon|midnight|(?<=\bat )\d\d?(?! \w))
    |(?P<number>[$€£]?\d(?:[\d,.]*\d)?(?:k|%|m?s|[kmg]b|[kcm]?m|k?g|px|h|min)?|two
    |three|four|five|six|seven|eight|nine|ten|twelve)
    |(?P<colour>red|orange|yellow|green|blue|purple|pink|brown|black|white|gr[ae]y|navy|teal)
    |(?P<language>english|french|german|spanish|italian|portuguese|dutch|japanese|chinese)
    |(?P<manner>tabs|spaces|metric|imperial|celsius|fahrenheit|(?:in)?formal|casual|daily|weekly
    |monthly|single|double|(?:camel|snake|pascal|kebab|upper|lower)[ _-]?case)
    |(?P<proper>(?<=[\w,:] )(?-i:(?!I\b)[A-Z][\w+#-]*(?: (?!I\b)[A-Z][\w+#-]*){{0,3}}))"""
)
_CHANGE = _any_of(
    """instead|after all|change of plans?|changed? (?:my|our) minds?|on second thoughts?|i meant
    |correction|(?:scra(?:p|tch)|forget) (?:that|it)|(?:^|(?<=[,:] )|(?<=ly )
    |(?<=lets ))make (?:that|it)
    (?= \\S+(?: \\S+)?$)|(?:(?:switch|chang|reschedul|postpon)(?:e|ed|ing)?|moved|migrated|raised
    |lowered|(?:move|push|pushed)(?=.* to (?:\\d|\\w+day|\\w+ \\d)))(?=(?: \\S+){0,4} to (?!how
    |the \\w+ing))"""
)
_SECOND_THOUGHT = _any_of(
    "actually|^(?:(?:no|oh|sorry|wait|oops) )*(?:no|sorry|wait|oops|update)(?=[,:])|(?:is|are) now"
)
_SUPPOSED = _any_of("^(?:what )?if|^suppos(?:e|ing)")
_ADDITION = _any_of("""also|too(?=\\W*$)|as well|additionally|in addition|another|either|plus|extra
    |second""")
_REJECTED = _any_of(
    """(?:instead of|rather than|no longer|no more|(?<=, )not|^not(?=[^,]+,)
    |stop(?:ped)?(?= \\w+ing)
    |(?:^|(?<=[,:] )|(?<=lets ))(?:scrap|forget(?: about)?|cancel|drop|ditch)(?= (?:the|my|our) )
    |(?:dont|do not|doesnt|not)(?=[^,;]+ any ?more)|from(?=(?: \\S+){1,2} to ))
    (?P<what> .+?)(?=[,;]|\\.?$| to (?=[A-Z\\d])| but | and | any ?more)"""
)
_NEGATION = _any_of("never|not|no|dont|doesnt|cant|cannot|wont|shouldnt|mustnt|isnt|arent|avoid")
_ONE_OF_MANY = _any_of(
    """add|adding|import|include|install|invite|buy|bring|order|attach|support|allow|accept|cc|tag
    |create
    |(?:i|we) (?:really )?(?:like|love|enjoy|hate|know|speak)(?! to| you| it)|allergic|can
    |(?:have|has|got|book|schedule|is|theres) an?|(?:free|busy|away|off|available|closed|open)
    |(?:i|we|he|she|they)(?: have| just)* (?!mov|switch|chang|decid|agree|need)(?:\\w+ed|went|ran
    |saw|met|had
    |spent|paid|got|took|made|bought|read|did)|was|were"""
)
_PERSONAL = _any_of("i(?! (?:would )?(?:like|want|need) you| meant)|my(?! mind)|me")
_REASON = _any_of(
    """because|since|so that|as in|such as|for (?:example|instance)|e\\.g|followed by|which
    |(?<=, )(?:like|so|as)|(?<=['"`] )(?:to(?! (?:the|all|every|your|my|our) )|like|as an?)"""
)
_LEADS_TO_A_NAME = _any_of(
    """(?:with|to|as|is|are|be|now|us(?:e|ing)|prefix|suffix|called|named|(?:call|name) (?:it|me))
    (?: (?:an?|the)(?: \\w+){0,2})?(?= $)"""
)
_LEADS_TO_A_PROPER_NOUN = _any_of(
    """(?:is|are|be|now|called|named|call (?:it|me)|(?:is|are|be|lives?|based|located) (?:in|at)
    |works? (?:at|for)|(?:deploy|host|ship|deliver|run|meet|write)\\w*(?: \\w+){0,2} (?:to|on|in
    |at))(?= $)"""
)
_LEADS_TO_AN_AMOUNT = _any_of(
    """(?:is|are|be|to|at|of|in|for|with|by|under|over|than|most|least|within|every|after|about|now
    |only|just|us(?:e|ing)|costs?|ha(?:ve|s)|need|want|meant|say|it|that|port|version|size|python
    |max|limit|budget|timeout|actually|no):?,?(?= $)"""
)
_GOVERNS_BOTH = _any_of("if|when|whenever|unless|between|only|^(?:for|on|in|at|after|before)")
_CHOICE = _any_of("us(?:e|ing) (?P<what>[\\w.+#-]+) (?:for|as)")
_HOME = _any_of("(i|we)(?: have| am| are| just| now)* (?:moved to|live in|based in)")
_FRAMING = frozenset(
    terms_of(
        """always never dont lets like want need prefer make sure ensure
        remember going moving forward henceforth today use keep set go name firstly secondly
        lastly finally similarly additionally regarding convention prefix suffix well new still
        first letter word string sorry wait oops update actually instead rather longer anymore
        every decided put think"""
    )
)
_SAME_MEANING = {
    _any_of(r"start(?= \w+ing)|^(?:now, )?regarding [^,]+,(?=(?: \S+){8})"): "",
    _any_of("begin|prefix(?:ed)?"): "start",
    _any_of("suffix(?:ed)?"): "end",
}
_HAS_ONLY_ONE = _any_of(r"(?:start|begin|end)\w*(?: \S+){0,5} with")
_IN_FULL = {"s": " is", "m": " am", "re": " are", "ve": " have", "d": " would", "ll": " will"}
_CONTRACTED = re.compile(r"(?<=\w)(?<!\b[Ll]et)'(s|m|re|ve|d|ll)\b")
_MAX_CHARACTERS, _MAX_LOOSE_TERMS = 400, 5

Terms = frozenset[str]


class _Claim(NamedTuple):
    subject: Terms
    values: dict[str, Terms]
    """The values that it names, by their type: a day, a number, a name."""
    settable: Terms
    """The types whose value sets something. The others say which thing is meant."""
    rejected: Terms
    is_negative: bool
    is_one_of_many: bool
    is_addition: bool
    is_change: bool
    is_correction: bool

    @property
    def terms(self) -> Terms:
        return self.subject.union(*map(_terms, map(" ".join, self.values.values())))


def _terms(text: str) -> Terms:
    return frozenset(terms_of(text)) - _FRAMING


def _plain(sentence: str) -> str:
    text = sentence[:_MAX_CHARACTERS].replace("’", "'").replace("‘", "'")
    text = _CONTRACTED.sub(lambda found: _IN_FULL[found[1]], text)
    return re.sub(r"(?<=\w)'(?=\w)", "", text)


@lru_cache(maxsize=2048)
def _claim(sentence: str) -> _Claim:
    whole = _plain(sentence)
    is_change = bool(_CHANGE.search(whole))
    rejected = _terms(" ".join(found["what"] for found in _REJECTED.finditer(whole)))
    if re.search(r"\bfrom\b", whole) and not (
        is_change or _REJECTED.search(whole.replace("from", ""))
    ):
        rejected, text = frozenset(), whole  # "From 9 to 5" is a span.
    else:
        text = _REJECTED.sub("", whole)
    is_correction = is_change or bool(rejected or _SECOND_THOUGHT.search(whole))
    if (first := _VALUE.search(text)) and (reason := _REASON.search(text, first.end())):
        text = text[: reason.start()]
    values: dict[str, Terms] = {}
    settable, rest, end = set(), "", 0
    for found in _VALUE.finditer(text):
        kind, before = found.lastgroup or "", text[: found.start()]
        # "Order 17" and "order 18" are two things, not two values.
        is_label = kind == "number" and found[0][0] not in "$€£"
        if not before or (is_label and not _LEADS_TO_AN_AMOUNT.search(before)):
            continue
        value = found[0].lower().strip("'\"“”`")
        value = value.removesuffix("s") if kind == "day" else value
        values[kind] = values.get(kind, frozenset()) | {value}
        lead = {"name": _LEADS_TO_A_NAME, "proper": _LEADS_TO_A_PROPER_NOUN}.get(kind)
        if lead is None or lead.search(before):
            settable.add(kind)
        rest, end = f"{rest} {text[end : found.start()]}", found.end()
    rest = f"{rest} {text[end:]}".strip()
    if choice := _CHOICE.search(text):
        if not _VALUE.search(text, *choice.span("what")):
            values["proper"] = values.get("proper", frozenset()) | {choice["what"].lower()}
            rest = rest.replace(choice["what"], "", 1)
        settable.add("proper")
    is_one_of_many = bool(_ONE_OF_MANY.search(rest))
    rest = _HOME.sub(lambda found: f"{found[1]}home", rest)
    rest = _SECOND_THOUGHT.sub("", _CHANGE.sub("", rest.replace("  ", " it ")))
    for pattern, word in _SAME_MEANING.items():
        rest = pattern.sub(word, rest)
    is_addition = bool(_ADDITION.search(_CHANGE.sub("", whole))) and not (is_change or rejected)
    if whole.lower().startswith(("also,", "additionally,")) and "name" in values:
        # It may only add a point to the message: nothing can have a second beginning.
        is_addition &= not _HAS_ONLY_ONE.search(whole)
    return _Claim(
        _terms(_NEGATION.sub("", rest)),
        values,
        frozenset(settable),
        rejected,
        bool(_NEGATION.search(_SECOND_THOUGHT.sub("", text))),
        is_one_of_many,
        is_addition,
        is_change,
        is_correction,
    )


def overridden(sentence: str, earlier: Iterable[str], just_said: Collection[str] = ()) -> list[str]:
    """The `earlier` quotes that a sentence overrides. `just_said` is in the order of saying."""
    new = _claim(sentence)
    if new.is_addition:
        return []
    olds = {text: _claim(text) for text in earlier}
    if _SUPPOSED.match(sentence):  # What is only supposed changes only what was supposed.
        olds = {text: old for text, old in olds.items() if _SUPPOSED.match(text)}
    found = [text for text, old in olds.items() if _restates(new, old) or _rejects(new, old)]
    if found or not new.is_correction:
        return found
    fits = {text: _fit(new, old, text in just_said) for text, old in olds.items()}
    if best := max(fits.values(), default=0):
        return [text for text, fit in fits.items() if fit == best]
    # "Actually, make it Tuesday" has no subject but that of the last thing said.
    last = (text for text in reversed(list(just_said)) if _differing(new, _claim(text)))
    return [text for text in [next(last, "")] if text and _is_elliptical(new)]


def is_correction(sentence: str) -> bool:
    return _claim(sentence).is_correction


def is_personal(sentence: str) -> bool:
    """Whether it is about its author, so that another's words are about something else."""
    return bool(_PERSONAL.search(_plain(sentence)))


def points_of(sentence: str) -> list[str]:
    """A sentence that sets two things, as two: a later one may override only one of them."""
    for gap in re.finditer(r",? and ", sentence[:_MAX_CHARACTERS]):
        halves = [sentence[: gap.start()], sentence[gap.end() :]]
        claims = list(map(_claim, halves))
        is_bound = _GOVERNS_BOTH.search(halves[0])
        if not (is_bound or claims[0].is_negative) and all(
            claim.values.keys() - {"proper"} and claim.subject and len(half.split()) > 3
            for claim, half in zip(claims, halves, strict=True)
        ):
            return halves
    return [sentence]


def _differing(new: _Claim, old: _Claim) -> set[str]:
    both = new.values.keys() & old.values.keys()
    return {kind for kind in both if not new.values[kind] >= old.values[kind]}


def _restates(new: _Claim, old: _Claim) -> bool:
    """The same statement with another value, or its plain opposite."""
    # In "Use Python 3.12", the name is the subject.
    is_named = "number" in new.values and new.values.get("proper", ()) == old.values.get("proper")
    if new.subject != old.subject or not (new.subject or is_named):
        return False
    if new.is_negative != old.is_negative:
        return new.values == old.values
    differing = _differing(new, old)
    if new.is_negative or not differing:
        return False
    if len(differing) > 1 and differing != {"day", "time"}:
        return False
    if new.is_correction:
        return new.is_change or not new.is_one_of_many
    # With a further value, such as a day beside a time, it is an exception or another case.
    is_setting = differing <= new.settable & old.settable and new.values.keys() == old.values.keys()
    is_list = any(new.values[kind] & old.values[kind] for kind in differing)
    return is_setting and not (is_list or new.is_one_of_many or old.is_one_of_many)


def _rejects(new: _Claim, old: _Claim) -> bool:
    """Whether the new claim names, as no longer holding, much of what the old one said."""
    if not new.rejected or old.is_negative or not new.rejected <= (terms := old.terms):
        return False
    if len(new.terms) == 1 and len(terms) <= _MAX_LOOSE_TERMS and not old.is_one_of_many:
        return True  # "Use this instead of that" needs no subject.
    return 2 * len(terms & (new.rejected | new.subject)) >= len(terms) - bool(old.values)


def _fit(new: _Claim, old: _Claim, is_just_said: bool) -> float:
    """How surely a correction is about an earlier quote's subject, or 0."""
    shared = new.subject & old.subject
    if not shared or old.terms <= new.terms or (new.is_one_of_many and not new.is_change):
        return 0
    if new.is_negative != old.is_negative:
        return float(new.terms <= old.terms and len(new.terms) > 1)
    overlap = 2 * len(shared) / (len(new.subject) + len(old.subject))
    if differing := _differing(new, old):
        is_within = shared in (new.subject, old.subject)
        is_another = "proper" in differing and len(differing) > 1
        is_about = is_within or (is_just_said and new.is_change and overlap >= 0.5)
        return 1 + overlap if is_about and not is_another else 0
    is_comparable = new.values.keys() == old.values.keys() or (new.is_change and overlap > 0.6)
    if new.terms <= old.terms or new.is_negative or new.rejected or not is_comparable:
        return 0
    if max(len(new.subject), len(old.subject)) > _MAX_LOOSE_TERMS:
        return 0  # Long sentences share words by chance.
    least = (0.3 if is_just_said else 0.5) if new.is_change else 0.5 if is_just_said else 0.66
    return overlap if overlap >= least else 0


def _is_elliptical(claim: _Claim) -> bool:
    return not claim.is_negative and claim.subject <= _terms("do say try one wehome")
