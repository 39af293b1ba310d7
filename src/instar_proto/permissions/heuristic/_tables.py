"""Build the vocabulary's sets and maps from plain lists of words."""

Words = frozenset[str]


def words(listed: str) -> Words:
    return frozenset(listed.split())


def with_s(word: str) -> str:
    if word.endswith(("s", "x", "ch", "sh")):
        return word + "es"
    return word[:-1] + "ies" if word.endswith("y") and word[-2] not in "aeou" else word + "s"


def nouns(listed: str) -> Words:
    """The words and their plurals."""
    return frozenset(form for word in listed.split() for form in (word, with_s(word)))


def synonyms(table: dict[str, str]) -> dict[tuple[str, ...], str]:
    """Map each comma-separated expression to the key that it is listed under.

    `can/could you` stands for both `can you` and `could you`.
    """
    meanings = {}
    for meaning, listed in table.items():
        for expression in listed.split(","):
            forms: list[tuple[str, ...]] = [()]
            for choices in expression.split():
                forms = [(*form, choice) for form in forms for choice in choices.split("/")]
            meanings.update(dict.fromkeys(forms, meaning))
    return meanings


def inflections(verbs: Words, ending: str) -> dict[str, str]:
    """Map `-ed` or `-ing` forms to their verbs. Forms that English lacks do no harm."""
    forms = {}
    for verb in sorted(verbs):
        forms[verb.removesuffix("e") + ending] = forms[verb + verb[-1] + ending] = verb
        if verb.endswith("y") and ending == "ed":
            forms[verb[:-1] + "ied"] = verb
    return forms


def slips(listed: str) -> dict[str, str]:
    """Map each word with two letters swapped, or an inner one lost or doubled, to the word."""
    meant = {}
    for word in listed.split():
        for at in range(1, len(word) - 1):
            before, letter, after = word[:at], word[at], word[at + 1 :]
            meant[before + after[0] + letter + after[1:]] = word
            meant[before + letter * 2 + after] = word
            if len(word) > 5:
                meant[before + after] = word
    return meant
