"""How much a sentence reads like a standing instruction, from its wording alone.

These cues rank what the offline door quotes. They drop nothing: many decisions have none.
"""

import re


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(r"\b(?:" + re.sub(r"\n\s*", "", words) + r")\b")


_LASTING = _any_of(
    """always|never(?! mind)|from (?:now|today|here|this point)|(?:going|moving) forward|henceforth
    |in (?:the )?future,|(?:every|each|any) time|whenever|no longer|any ?more|by default
    |at all times|as a rule|under no circumstances|no exceptions?"""
)
_PREFERENCE = _any_of(
    """(?:i|we)(?: \\w+ly)? (?:prefer|hate|dislike|avoid|refuse|only|cant|cannot|dont (?:like|want
    |eat|drink|use|do))|id rather|allergic|allergy|intolerant|vegan|vegetarian"""
)
_BINDING = re.compile(
    r"\b(?:must(?! (?:have been|feel|be (?:so |really )?(?:tough|hard|nice|exciting)))"
    r"|mustnt|not allowed|required to|forbidden)\b"
    r"|(?:^|[,;:] |\b(?:and|but|please|also) )(?:dont|do not|avoid|only|no \w+(?: \w+)?(?:[,.]|$))"
)
_DIRECTIVE = _any_of(
    """should|shouldnt|needs? to|ha(?:ve|s) to|make sure|ensure|remember to|please|lets|instead
    |(?:want|like|need) you to|i (?:want|need)|switch(?:ing)? to|decided|go with
    |at (?:most|least)"""
)
_PRACTICE = _any_of(
    """us(?:e|es|ing)|nam(?:e|es|ed|ing)|call(?:ed)?|start(?:s|ing)?|begin|end(?:s|ing)?|prefix\\w*
    |suffix\\w*|includ(?:e|ing)|all|every|conventions?|polic(?:y|ies)|rules?|standards?|formats?"""
)
_PLEASANTRY = _any_of(
    """(?:im|we are|were|i am) (?:always |really |so )?(?:here|happy|glad|proud|excited
    |confident|sure)
    |(?:happy|glad|great|good|nice|fantastic|wonderful|pleasure) to (?:hear|see|help|know|meet|have)
    |feel free|hesitate|dont worry|keep (?:it )?up|let me know|door is|youre (?:doing|welcome)
    |(?:great|good|excellent) (?:job|work|question|point)|(?:its|thats|it is|there is|theres) always
    |appreciate|proud of|looking forward|look forward"""
)
_CORRECTION = re.compile(
    r"^(?:(?:oh|ok|sorry|wait)\W+)*(?:actually|no,|correction|make (?:that|it))"
    r"|\b(?:instead|after all|change of plans?|changed my mind|on second thoughts?|i meant"
    r"|scra(?:p|tch) (?:that|the))\b"
)
_NAME = re.compile(
    r"""(?<!\w)(?:'[^'\s][^']{0,39}'(?!\w)|"[^"]{1,40}"|‘[^’]{1,40}’|“[^”]{1,40}”|@\w|--\w)"""
    r"|`[^`]{1,60}`|「|\w_|_\w"
)
_NUMBER = re.compile(r"\d|\b(?:once|twice)\b")
_PROPER_NOUN = re.compile(r"(?<=[a-z] )[A-Z]\w")
_RULE_WITHIN = re.compile(
    r"(?<= )(?:(?:do not|don['’]t|not) )?(?:always|never|from now on|do not|don['’]t)"
    r" [^;]{5,120}(?!\w)",
    re.IGNORECASE,
)
_LONG = 200


def instruction_cues(sentence: str) -> int:
    """Score how much a sentence reads as an instruction, from 0, for small talk, to about 10.

    A statement with no cue either way has 1.
    """
    plain = _plain(sentence)
    cues = (
        1
        + 2 * (_lasts(plain) or bool(_CORRECTION.search(plain)))
        + 3 * bool(_NAME.search(sentence))
        + bool(_NUMBER.search(plain) or _PROPER_NOUN.search(sentence))
        + bool(_DIRECTIVE.search(plain))
        + bool(_PRACTICE.search(plain))
        - 3 * bool(_PLEASANTRY.search(plain))
        - (len(sentence) > _LONG)
    )
    return max(0, cues)


def reads_like_a_rule(sentence: str) -> bool:
    """Whether it seems meant to hold from now on, so that it should not fade."""
    plain = _plain(sentence)
    if _NAME.search(sentence) and (_PRACTICE.search(plain) or "should" in plain):
        return True
    return _lasts(plain) and not _PLEASANTRY.search(plain)


def rules_within(text: str) -> list[str]:
    """The stretches of a run-on text that begin like a rule."""
    return _RULE_WITHIN.findall(text) if len(text) > _LONG // 2 else []


def corrected(sentence: str) -> str:
    """What a sentence says besides that it is a correction, or nothing if it seems to be none."""
    rest, cues = _CORRECTION.subn("", _plain(sentence))
    return rest if cues else ""


def _lasts(plain: str) -> bool:
    return bool(_LASTING.search(plain) or _PREFERENCE.search(plain) or _BINDING.search(plain))


def _plain(sentence: str) -> str:
    return sentence.lower().replace("'", "").replace("’", "")
