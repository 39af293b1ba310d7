"""A request as a verb, its objects, and the phrases that say where and for whom."""

from msgspec import Struct

from instar_proto.permissions.heuristic import _grammar as grammar
from instar_proto.permissions.heuristic import _nouns as nouns
from instar_proto.permissions.heuristic import _verbs as verbs
from instar_proto.permissions.heuristic._grammar import Words

ASK = "ASK"
"""The verb of a question."""
UNCLEAR = "UNCLEAR"
"""The verb of a clause that is neither a request nor plainly a statement."""

_ASIDES = grammar.SUBORDINATORS | grammar.SUBJECTS | grammar.FINITE | {"that"}
_BREAKS = grammar.PREPOSITIONS | grammar.ADVERBS | _ASIDES | grammar.CONJUNCTIONS | {"PLEASE"}
_STARTS = (grammar.DETERMINERS | grammar.OBJECT_PRONOUNS | {"AMOUNT"}) - {"'s"}
_AFTER_SECRET = grammar.OUTCOMES.union(
    {"NUMBER", "value", "values", "pair", "file", "json", "yaml", "yml", "txt", "string"}
)


class Phrase(Struct, frozen=True):
    """A noun phrase. `link` is the preposition before it, and is empty for an object."""

    link: str
    words: list[str]
    head: str

    def names(self, kind: Words) -> bool:
        return not kind.isdisjoint(self.words)


NOTHING = Phrase("", [], "")


class Request(Struct, frozen=True):
    """One request in a message: a verb and its objects.

    `words` is all that follows the verb; `phrases` leaves out subordinate clauses.

    In "send Ana the file", Ana is the `first` object and the file is the `thing`.
    """

    verb: str
    words: list[str]
    phrases: list[Phrase]
    first: Phrase
    thing: Phrase
    is_proposal: bool = False
    """Whether it is put to the group, as with "let's", and not to the listener."""

    def names(self, kind: Words) -> bool:
        return not kind.isdisjoint(self.words)

    def mentions(self, kind: Words) -> bool:
        """The `names`, with what "it" brought from an earlier clause."""
        return self.names(kind) or any(phrase.names(kind) for phrase in self.phrases)

    @property
    def has_two_objects(self) -> bool:
        return self.first is not self.thing

    def after(self, *links: str) -> list[Phrase]:
        return [phrase for phrase in self.phrases if phrase.link in links]

    def leads_to(self, kind: Words) -> bool:
        """Whether a phrase such as "to X" or "in X" has a head of this kind."""
        return any(p.head in kind and p.link in grammar.DESTINATIONS for p in self.phrases)


def request_of(verb: str, words: list[str]) -> Request:
    verb, words = _with_particle(verb, words)
    return assemble(verb, words, phrases_of(words))


def assemble(verb: str, words: list[str], phrases: list[Phrase]) -> Request:
    objects = []
    for phrase in phrases:
        if phrase.link:
            break
        objects.append(phrase)
    first = objects[0] if objects else NOTHING
    thing = objects[1] if len(objects) > 1 and not _is_a_time(objects[1]) else first
    return Request(verb, words, phrases, first, thing)


def _is_a_time(phrase: Phrase) -> bool:
    return phrase.words[0] in ("this", "every", "each") and phrase.head in nouns.FIGURATIVE


def _with_particle(verb: str, words: list[str]) -> tuple[str, list[str]]:
    """Find the two halves of a phrasal verb: "roll it out" is "rollout it"."""
    for at, word in enumerate(words):
        if word in grammar.PARTICLES and (verb, word) in verbs.PHRASAL:
            stands_alone = at + 1 == len(words) or words[at + 1] in _BREAKS
            if at == 0 or stands_alone or word == "know" or words[at - 1] in grammar.SELF:
                rest = words[at + 1 :] if at == 0 else [*words[:at], "now", *words[at + 1 :]]
                return verbs.PHRASAL[verb, word], rest
    return verb, words


def phrases_of(words: list[str]) -> list[Phrase]:
    phrases: list[Phrase] = []
    link, current, aside = "", list[str](), False

    def close() -> None:
        head = _head(current)
        if link == "of" and phrases and phrases[-1].words[-1] in nouns.CONTAINERS:
            phrases.append(Phrase(phrases.pop().link, current, head))
        else:
            phrases.append(Phrase(link, current, head))

    for at, word in enumerate(words):
        if word in _BREAKS and (current or word != "that"):
            if current and not aside:
                close()
                link = "" if link == "" and word in grammar.ADVERBS else "then"
            current = []
            if word in _ASIDES or (word == "to" and _is_infinitive(words, at)):
                aside = True
            elif word in grammar.PREPOSITIONS:
                # "The fix that Ana wrote to prod" comes back to the request.
                aside = aside and word != "to"
                is_particle = not phrases and word in (
                    "out",
                    "up",
                    "down",
                    "back",
                    "off",
                    "over",
                    "through",
                )
                link = "" if is_particle else word
        elif current and (
            (word in _STARTS and current[-1] not in grammar.DETERMINERS)
            or (current[-1] in grammar.OBJECT_PRONOUNS and word != "'s")
        ):
            if not aside:
                close()
            link, current = "then" if link else "", [word]
        else:
            current.append(word)
    if current and not aside:
        close()
    return phrases


def _is_infinitive(words: list[str], at: int) -> bool:
    verb, following = [*words[at + 1 : at + 3], "", ""][:2]
    return verb in verbs.ALL and (verb not in nouns.KNOWN or following in _STARTS)


def _head(words: list[str]) -> str:
    """The last known noun, since names and numbers may follow it: "order 4411", "table foo"."""
    for at in range(len(words) - 1, -1, -1):
        word = words[at]
        if word in nouns.MAYBE_SECRETS:
            following = words[at + 1] if at + 1 < len(words) else "NUMBER"
            if following in _AFTER_SECRET or following in verbs.PARTICIPLES:
                return "name" if at and words[at - 1] in nouns.NOT_SECRET else "credential"
        elif word in nouns.KNOWN and not (word == "file" and words[at - 1] in nouns.MAYBE_SECRETS):
            return word
        elif word == "'s":
            break
    return words[-1]
