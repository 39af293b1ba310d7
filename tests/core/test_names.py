"""Public types that share a name can be imported side by side."""

from collections import defaultdict
from importlib import import_module
from pkgutil import walk_packages

import instar_adapters
import instar_proto
from instar_proto.questions import confirmation
from instar_proto.tunnel import events


def exported_types():
    """Pairs of a name and a type, from each public package's `__all__`."""
    for root in (instar_proto, instar_adapters):
        found = walk_packages(root.__path__, f"{root.__name__}.")
        packages = [each.name for each in found if each.ispkg and "._" not in each.name]
        for package in (root, *map(import_module, packages)):
            for name in getattr(package, "__all__", ()):
                if name[0].isupper() and not name.isupper():
                    yield name, getattr(package, name)


def test_of_the_types_with_one_name_at_most_one_has_no_name_of_its_own():
    meanings = defaultdict(set)
    for name, meaning in exported_types():
        meanings[name].add(meaning)
    distinct = set().union(*(types for types in meanings.values() if len(types) == 1))
    assert len(meanings["Verdict"]) > 1
    assert [name for name, types in meanings.items() if len(types - distinct) > 1] == []


def test_the_verdicts_that_are_plain_words_have_names_of_their_own():
    assert confirmation.ConfirmationVerdict is confirmation.Verdict
    assert events.ConsentVerdict is events.Verdict
