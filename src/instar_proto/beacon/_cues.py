"""Cues that pick the messages worth reading for promises.

They are English, so a message in any other language always passes.
"""

import re

_LONGEST_MESSAGE = 12_000


def _words(pattern: str) -> re.Pattern[str]:
    """Whole words in text from `_prose`. Spaces are literal; line breaks only lay it out."""
    return re.compile(r"\b(?:" + re.sub(r"\n\s*", "", pattern) + r")\b")


_FENCED = re.compile(r"(```|~~~).*?(?:\1|\Z)", re.DOTALL)


_INLINE_CODE = re.compile(r"`[^`\n]{1,200}`")


_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])|\n")


_WORD = re.compile(r"[^\W\d_]+(?:'[a-z]+)?")


_INTENT = _words(
    r"""(?:i|we)(?:'ll| will| shall| won't)|ill|going to|gonna|about to|let me(?! know)|lemme
    |(?:i|we) (?:plan|intend|aim|hope|expect|mean|need|have|should|must) to"""
)


_LATER = _words(
    r"""later|soon|shortly|asap|tomorrow|tonight|today|overnight|eod|eow|cob|noon|midnight
    |(?:mon|tues|wednes|thurs|fri|satur|sun)days?|morning|afternoon|evening|weekend
    |(?:next|this|every|each) (?:week|month|quarter|sprint|day|hour|time)|daily|weekly|hourly
    |sec|second|moment|min|minute|hour|day|week|month|secs|seconds|mins|minutes|hours|hrs|days|weeks
    |\d+ ?(?:am|pm|m|h)|\d:\d\d|\d\d:\d\d|\d+(?:st|nd|rd|th)|by|once|when|after|afterwards|until
    |then|next|meanwhile|background"""
)


_WAITING = _words(
    r"""(?:get|getting|come|coming|circle|circling|report|reporting|check|be|right|hear|write) back
    |back (?:to you|with|in|soon|shortly|by|at)|let(?:ting)? you know|keep(?:ing)? (?:you|an eye)
    |follow(?:ing)?[ -]up|to follow|in touch|reach out|stay tuned|(?:hang|sit) tight|hang on|hold on
    |bear with|stand by|standby|brb|eta|tbd|will do|on it|leave (?:it|that|this) (?:with|to) me
    |(?:ping|update|notify|remind|alert|nudge|email|call|text|message|contact|tell) you|reminder
    |promise|owe|count on|you have my word|consider it done|as soon as|give (?:me|us)|next update
    |(?:one|a|just a) (?:sec|second|moment|minute)|you(?:'ll| will| should) (?:have|get|hear|receive
    |know|be)|expect|coming|on (?:its|the|my) way|under ?way|in progress|not (?:\w+ )?yet|still
    |(?:will|should|to) be (?:\w+ )?(?:ready|done|finished|sent|up|live|fixed|with you|there)
    |working on|looking into|(?:i'm|i am|we're|we are) (?:\w+ )?\w+ing|\w+ing (?:\w+ ){0,3}now
    |shortly|soon|asap|tomorrow|tonight|eod|later|next week|more time
    |(?:by|until|till|before) (?:the )?(?:\w+day|\d\w*|end|noon|then|morning)
    |(?:in|within|another|about) (?:\S+ ){1,3}(?:min|minute|hour|hr|day|week)s?"""
)


_FUTURE = _words(r"will|\w+'ll|should")


_DATED = _words(r"today|\w+day|\d+ ?(?:am|pm)|\d\d?:\d\d|you")


_UNFINISHED = _words(
    r"""(?:i|we) (?:can|could|may|might)(?!'t)|to come|to-?do|my list|timer|wait|waiting|awaiting
    |pending|queued|scheduled|booked|started|kicked off|escalated|forwarded|raised|(?:is|are) being
    |(?:i|we)(?:'ve| have)? asked|watch this|look (?:out )?for|allow
    |(?:is|are|it's|they're) (?:\w+ )?\w{2,}(?<!th)ing|(?:i|we)'d|(?:happy|glad) to|before|ahead of
    |follows?|comes?|arrives?|lands?|updates|news|word|outcome|chase|queue|a (?:while|bit)|be long
    |on (?:the case|top of|this|that)|in hand|(?:is|are|it's) with|take[sn]? (?:care|some|a)
    |longer|due|behind|at the end|revisit"""
)


_UNDER_WAY = re.compile(r"\W*(?:\w+, )?(?:just |currently )?\w{2,}(?<!th)ing\b")


_PERSONAL = _words(r"i|me|my|mine|we|us|our|you|your|yours|here")


_COURTESY = _words(
    r"""thank you|you're welcome|you are welcome|my pleasure|(?:you're|you are) right
    |here(?:'s| is| are| you go| it is)|let me know|(?:that )?you (?:asked for|wanted|can)
    |if you|i (?:see|agree)"""
)


_PAST = _words(
    r"""was|were|had|did|\w{2,}(?<!e)ed
    |found|made|sent|wrote|ran|kept|took|gave|got|done|built|left"""
)


_CLAUSE_END = re.compile(r"[,;:] | [-–—] ")


_RELEASE = _words(
    r"""never ?mind|nvm|forget|no need|needn't|no longer|any ?more|don't|dont|do not|not needed
    |not necessary|unnecessary|cancel\w*|drop|skip|scrap|scratch|stop|disregard|ignore|leave it
    |off the hook|releas\w+|call (?:\w+ )?off|myself|ourselves|already|sorted|solved|resolved|moot
    |all (?:set|good)|abort|withdraw|won't|changed my mind|let it go|no (?:worries|point)|bother
    |not required|do without|take (?:\w+ )?back|close|hold off|(?:it|that)'s (?:fine|ok|okay)
    |(?:i|we)(?:'ve| have)? (?:got|found|done|did|fixed|handled|managed)|instead|after all
    |let (?:\w+ ){1,2}go|let's not|not interested|(?:all|we're|we are|i'm|i am) (?:fine|good|ok)
    |work(?:s|ing) (?:now|again)|arrived|turned up|went with|elsewhere|too late|obsolete"""
)


# Other languages borrow these, so they show nothing.
_INTERJECTION = _words(r"yes|ok|okay|sure|thanks|please|sorry|hello|hi|great|certainly")


# Words that are common in English and rare in other languages.
_ENGLISH = _words(
    r"""the|and|you|your|it|its|that|this|these|those|there|here|with|from|have|has|are|were|been
    |not|what|which|when|how|why|can|would|should|could|they|our|my|but|if|or|done
    |thank|good|welcome|now|any|into|because|than
    |(?:i|you|we|it|that|here|there|let|they)'(?:m|s|d|ll|ve|re)|\w+n't"""
)


def may_promise(text: str) -> bool:
    """Whether an agent's message may leave its reader waiting for something."""
    prose = _prose(text)
    if _may_be_foreign(prose) or _WAITING.search(prose):
        return True
    work_at = prose.rfind("```")
    if work_at < 0:
        cues = (_INTENT, _FUTURE, _LATER, _UNFINISHED)
        sentences = _SENTENCE_END.split(prose)
        return any(cue.search(prose) for cue in cues) or any(map(_is_in_doubt, sentences))
    # Beside code, the future tense mostly says what that code will do.
    position = 0
    for sentence in _SENTENCE_END.split(prose):
        position = prose.index(sentence, position) + len(sentence)
        # "I'll change it", and then the change, leaves nothing owed, unless it names a later time.
        if _INTENT.search(sentence) and (work_at < position or _LATER.search(sentence)):
            return True
        if _FUTURE.search(sentence) and _DATED.search(sentence):
            return True
    return False


def may_release(text: str) -> bool:
    """Whether a user's message may call off something that they were promised."""
    prose = _prose(text)
    return bool(_RELEASE.search(prose)) or _may_be_foreign(prose)


def shortened(text: str) -> str:
    """Cut a long message to its two ends, and the sentences between them that have a cue."""
    if len(text) <= _LONGEST_MESSAGE:
        return text
    end = _LONGEST_MESSAGE // 4
    sentences = _SENTENCE_END.split(_FENCED.sub("\n", text))
    cued = (one[:end] for one in dict.fromkeys(sentences) if _has_cue(_prose(one[:end])))
    return "\n…\n".join([text[:end], "\n".join(cued)[: 2 * end], text[-end:]])


def _is_in_doubt(sentence: str) -> bool:
    """Whether a sentence with no cue may still be a promise.

    No list has every way to promise, so what concerns either party passes unless it is past.
    """
    if sentence.rstrip().endswith("?"):
        return False
    return bool(_UNDER_WAY.match(sentence)) or any(
        _PERSONAL.search(_COURTESY.sub("", clause)) and not _PAST.search(clause)
        for clause in _CLAUSE_END.split(sentence)
    )


def _has_cue(prose: str) -> bool:
    return bool(_INTENT.search(prose) or _WAITING.search(prose))


def _prose(text: str) -> str:
    """Lower case, with a bare fence for each code block."""
    parts = _FENCED.sub("\0", text).split("\0")
    plain = "\n```\n".join(_INLINE_CODE.sub("_", part) for part in parts)
    return plain.lower().replace("’", "'").replace("*", "")


def _may_be_foreign(prose: str) -> bool:
    words = _WORD.findall(_INTERJECTION.sub("", prose))
    if not all(word.isascii() for word in words) or 8 * len(_ENGLISH.findall(prose)) < len(words):
        return True
    # One such sentence in an English message is enough. A list's terse items are not sentences.
    return any(
        sentence[:1].isalpha() and len(sentence.split()) > 3 and not _ENGLISH.search(sentence)
        for sentence in _SENTENCE_END.split(prose)
    )
