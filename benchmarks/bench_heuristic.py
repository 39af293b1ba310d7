import json
from pathlib import Path

import pytest

from benchmarks.timing import seconds
from instar_proto.message import MAX_TEXT_CHARACTERS
from instar_proto.permissions import classify

CORPUS = Path(__file__).parents[1] / "tests/conformance/cases/permissions-corpus.jsonl"

FILLERS = {
    "prose": "The build is green and we are happy, so could you summarize the thread? ",
    "one word": "a",
    "one clause": "deploy the ",
    "pronouns": "the logs are old, send it, ",
    "digits and dots": "1.",
    "almost addresses": "a.",
    "open markup": "<@<#<http",
    "accents": "\u0301\u0316",
}


def test_a_typical_message(unit, target):
    texts = [json.loads(line)["input"]["text"] for line in CORPUS.read_text("utf-8").splitlines()]
    costs = sorted(seconds("classify(text)", 10, classify=classify, text=text) for text in texts)
    target("heuristic: mean message", sum(costs) / len(costs) / unit, at_most=1000, scale="U")
    target("heuristic: dearest message of the corpus", costs[-1] / unit, scale="U")


@pytest.mark.parametrize("shape", FILLERS)
def test_cost_is_linear_in_length(target, shape):
    def cost_per_character(length, rounds):
        text = (FILLERS[shape] * length)[: length - 1] + "x"
        return seconds(lambda: classify(text), 1, rounds) / length

    growth = cost_per_character(MAX_TEXT_CHARACTERS, 2) / cost_per_character(32 * 1024, 5)
    target(f"heuristic: cost per character, 2 MB over 32 kB, {shape}", growth, at_most=2)
