import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from instar_proto._turn.agent_prompt import without_thoughts
from instar_proto.questions._base import read_object

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), VALUES, max_size=3))
def test_prose_fences_thinking_and_stray_braces_leave_the_object_unchanged(value):
    reply = f'<think>{{"a": 1}}</think>Use {{x}}:\n```json\n{json.dumps(value)}\n``` }}'
    assert read_object(reply) == value


@given(st.text('{}[]":,\\a1 '))
def test_no_reply_makes_it_raise(reply):
    assert isinstance(read_object(reply), dict | None)


def test_a_fence_inside_a_value_stays():
    assert read_object('```json\n{"a": "```py\\nx = {}\\n```"}\n```') == {"a": "```py\nx = {}\n```"}


@pytest.mark.parametrize(
    "reply",
    ["looks fine", '{"a": 1} {"a": 2}', '{"a": NaN}', '{"a": {"pass": true}', '<think>{"a": 1}'],
)
def test_none_several_or_a_broken_one_is_unparseable(reply):
    assert read_object(reply) is None


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ('Maybe {"pass": true}? No.</think>{"pass": false}', {"pass": False}),
        ('Maybe {"pass": true}? No.</think>It fails.', None),
        ('Maybe {"pass": "tr</think>{"pass": false}', {"pass": False}),
        ('{"a": 1}</think>{"a": 2}</think>{"a": 3}', {"a": 3}),
        ('Hm.</think>{"issue": "it prints </think>"}', {"issue": "it prints </think>"}),
        ('{"a":</think>' * 15_000, None),
    ],
    ids=range(6),
)
def test_only_what_follows_the_end_of_thinking_counts(reply, value):
    assert read_object(reply) == value


@pytest.mark.parametrize("end", ["</THINK>", "</thinking>", "</thought>", "[/THINK]"])
def test_other_models_end_their_thinking_in_other_words(end):
    draft, start = 'Maybe {"pass": true}? No.', end.replace("/", "")
    assert read_object(f'{start}{draft}{end}{{"pass": false}}') == {"pass": False}
    assert read_object(f"{draft}{end}It fails.") is read_object(start + draft) is None


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (" <thought>a plan</thought>\nHello.", "Hello."),
        ("a plan[/THINK]Hello.", "Hello."),
        ("<think>a plan that is cut o", ""),
        ("Put it in <thinking></thinking> tags.", "Put it in <thinking></thinking> tags."),
    ],
)
def test_an_agents_prose_loses_only_its_thinking(reply, said):
    assert without_thoughts(reply) == said
