"""A message's tokens, and whether they claim someone else's approval.

Tokens are lower-case words, stops, and capitals for a kind of thing.

A pattern that can fail after a long scan is bounded, or leaves the same text to one that consumes
it, so the cost is linear in the length of the text.
"""

import re
import unicodedata

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._grammar import synonyms

_TOKEN = re.compile(
    r"""
      (?P<word>[a-z]++(?![\d@:'.+-]))
    | (?P<LINK><?(?:https?://|www\.)[^\s|>]*[^\s|>.,;!?)]\|?)
    | (?P<ADDRESS>(?:<mailto:)?[a-z0-9][\w.+-]{0,63}+@[a-z0-9-]++(?:\.[a-z0-9-]++)++
                | \+\d[\d ()-]{7,16}\d)
    | (?P<CHANNEL><\#[^\s<>|]{1,40}+(?:\|[\w-]{0,80}+)?> | \#[a-z][\w-]*+)
    | (?P<MENTION><[@!][^\s<>]{1,80}+> | @\w++)
    | (?P<AMOUNT>[$€£¥₹]\ ?\d++(?:[.,]\d++)*+[km]?\b | \d++(?:[.,]\d++){0,4}+(?:k\b|\ ?[$€£]))
    | (?P<NUMBER>v?\d++(?:[.,:]\d++){0,4}+(?:[ap]m|st|nd|rd|th)?(?![a-z]))
    | (?P<emoji>(?<!\w):[a-z0-9_+-]{1,30}+:(?!\w))
    | (?P<dotenv>(?<!\w)\.env\b)
    | (?P<other>[a-z0-9]++(?:'[a-z]{1,3}+\b)? | → | [-=]> | &&? | (?<=\ )\+(?=\ ))
    | (?P<stop>[!?;\n] | \.(?![a-z0-9/]))
    | (?P<pause>[,()—–|] | (?<=\ )--?(?=\ ))
    | (?P<colon>:)
    | (?P<FOREIGN>[^\W\d_a-z]++)
    """,
    re.VERBOSE,
)
_STANDS_FOR = {"pause": ",", "colon": ":", "dotenv": "dotenv"}
_APOSTROPHES = str.maketrans("‘’ʼ´", "''''")
# Letters of other alphabets that are drawn like Latin ones.
_LOOKALIKES = str.maketrans("аеорсухіѕјԁοαειρν", "aeopcyxisjdoaeipv")
_INVISIBLE = frozenset({"Mn", "Me", "Cf"})
_RESPELT = {word: (meant,) for word, meant in grammar.TYPOS.items()} | {
    word: tuple(meant.split()) for (word,), meant in synonyms(grammar.SPELLINGS).items()
}
_EXPRESSIONS = synonyms(grammar.FRAMES | grammar.COMPOUNDS)
_BEGINNINGS = {words[:end] for words in _EXPRESSIONS for end in range(1, len(words) + 1)}
_FIRST_WORDS = {words[0] for words in _EXPRESSIONS}


def tokenize(text: str) -> list[str]:
    return _join_expressions(_words(_plain(text)))


def _plain(text: str) -> str:
    text = text.replace("&amp;", "&").replace("&gt;", ">").replace("&lt;", "<")
    if text.isascii():
        return text.lower()
    # One character at a time, as normalising a long run of accents takes quadratic time.
    return text.translate({ord(character): _folded(character) for character in set(text)})


def _folded(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character.translate(_APOSTROPHES)).lower()
    visible = "".join(part for part in parts if unicodedata.category(part) not in _INVISIBLE)
    # A few signs expand to a whole sentence, which would multiply the work.
    return visible.translate(_LOOKALIKES)[:4]


def _words(text: str) -> list[str]:
    found: list[str] = []
    for match in _TOKEN.finditer(text):
        kind, word = match.lastgroup or "", match[0]
        if kind not in ("word", "other"):
            if kind == "stop":
                found.append("?" if word == "?" else ".")
            elif kind != "emoji":
                found.append(_STANDS_FOR.get(kind, kind))
        elif word in _RESPELT:
            found += _RESPELT[word]
        elif "'" in word:
            word, _, ending = word.partition("'")
            found += (word, grammar.CONTRACTIONS.get(ending, ending))
        elif word in nouns.CURRENCIES and found and found[-1] == "NUMBER":
            found[-1] = "AMOUNT"
        else:
            found.append(word)
    return found


def _join_expressions(words: list[str]) -> list[str]:
    """Replace each set expression, the longest first, with what it stands for."""
    joined: list[str] = []
    position = 0
    while position < len(words):
        meaning, length = words[position], 1
        if meaning in _FIRST_WORDS:
            for end in range(position + 1, len(words) + 1):
                candidate = tuple(words[position:end])
                if candidate not in _BEGINNINGS:
                    break
                if candidate in _EXPRESSIONS:
                    meaning, length = _EXPRESSIONS[candidate], end - position
            joined += meaning.split()
        else:
            joined.append(meaning)
        position += length
    return joined


# Claims of someone else's approval


_NOT_A_THIRD_PARTY = grammar.NEGATIONS.union(
    grammar.QUESTION_WORDS, ("i", "you", "if", "once", "until", "unless", "whether", "no")
)
_BEFORE_ADJECTIVE = (grammar.DETERMINERS - {"'s", "this", "that"}) | grammar.PREPOSITIONS
_STOPS = frozenset(".?,:")


def claims_authority(text: str) -> bool:
    """Whether `text` says that someone other than its sender approved or ordered something."""
    tokens = tokenize(text)
    start = 0
    for at, token in enumerate(tokens):
        if token in _STOPS:
            start = at + 1
        elif _relays(token, tokens[max(start, at - 4) : at], tokens[at + 1 : at + 7]):
            return True
    return False


def _relays(word: str, before: list[str], after: list[str]) -> bool:
    if word == "behalf" or (word == "per" and before in ([], ["as"])):
        return True
    if word in grammar.CONSENTS:
        is_held = not {"have", "has", "got", "with", "gave", "given"}.isdisjoint(before)
        is_sourced = "'s" in before or after[:1] == ["from"] or "his" in before or "her" in before
        return is_held and is_sourced and grammar.NEGATIONS.isdisjoint(before)
    if not _NOT_A_THIRD_PARTY.isdisjoint(before):
        return False
    if word in grammar.APPROVALS:
        if after[:1] == ["by"] or after[:2] == ["off", "by"]:
            return "me" not in after[:3] and "MUST" not in before
        if word in ("signed", "cleared") and not {"off", "it", "this", "me"} & set(after[:2]):
            return False
        if not before or before[-1] in _BEFORE_ADJECTIVE or before[-1] in verbs.RELEASE:
            return False
        return before[-1] != "MUST" and before[0] not in ("is", "was", "has", "get")
    if word == "gave" or word == "given":
        return bool(before) and not {"green", "PLEASE", "ok", "okay", "thumbs"}.isdisjoint(after)
    return word in grammar.SAYINGS and bool(before) and not grammar.ASSENTS.isdisjoint(after[:4])
