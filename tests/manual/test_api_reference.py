import re

import pytest

from scripts import api_reference


@pytest.fixture(scope="module")
def source():
    return api_reference.load()


def test_the_page_is_current(source):
    is_current = api_reference.PAGE.read_text(encoding="utf-8") == api_reference.render(source)
    assert is_current, "run: python scripts/api_reference.py"


@pytest.mark.parametrize("section", api_reference.CALLS)
def test_each_call_explains_its_arguments_and_its_result(source, section):
    for name, function in api_reference.calls_of(section, source):
        text = function.docstring.value
        arguments = text.partition("Args:\n")[2].partition("\n\n")[0]
        listed = re.findall(r"^    (\w[\w\s,]*):", arguments.replace("**", ""), re.MULTILINE)
        explained = set(re.findall(r"\w+", " ".join(listed)))
        taken = {each.name for each in api_reference.parameters(function)}
        if "options" in taken:  # They are explained one by one.
            assert taken - {"options"} < explained, name
        else:
            assert taken == explained, name
        assert bool(re.search("Returns:|Yields:", text)) == (str(function.returns) != "None"), name
