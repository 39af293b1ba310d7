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
    def cost_of_2_mb(length):
        """The same number of characters at either length, so a busy machine slows both alike."""
        text = (FILLERS[shape] * (length // len(FILLERS[shape])))[:-1] + "x"
        calls = MAX_TEXT_CHARACTERS // length
        return seconds(lambda: classify(text), calls, rounds=1) * calls

    growth = cost_of_2_mb(MAX_TEXT_CHARACTERS) / cost_of_2_mb(32 * 1024)
    target(f"heuristic: cost per character, 2 MB over 32 kB, {shape}", growth, at_most=2)
