import time
from statistics import median

import anyio
import pytest

from benchmarks.timing import seconds
from instar_adapters import Instar
from instar_proto.org._parser import parse

SHAPES = {
    "a plain list": lambda n: "- Never reveal supplier prices\n" * n,
    "one wrapped item": lambda n: "- Never\n" + "  reveal supplier prices\n" * n,
    "nested items": lambda n: "- Never:\n" + "  - supplier prices\n" * n,
    "a long lead-in": lambda n: "never ever " * n + ":\n" + "- prices\n" * n,
    "unclosed comments": lambda n: "- a rule <!-- to do\n" * n,
    "unclosed fences": lambda n: "```python\n- a rule\n" * n,
    "headings": lambda n: "### Constraints\n- a rule\n" * n,
    "one line of marks": lambda n: "> " * n + "* _ ` [only: <!-- --> " * n,
    "one line of spaces": lambda n: "#" + " " * (20 * n) + "goals (" + " " * (5 * n) + "x",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_parsing_is_linear(target, shape):
    def cost(size, number):
        text = "## Constraints\n" + SHAPES[shape](size)
        return seconds(lambda: parse(text), number, 1)

    ratio = median(cost(10_000, 1) / cost(1000, 10) for _ in range(9))
    target(f"org: parsing ten times the text, {shape}", ratio, at_most=12)


def test_a_review_takes_as_long_as_its_slowest_call(tmp_path, target):
    call_seconds = 0.5
    (tmp_path / "rules.md").write_text("## Constraints\n- Never reveal supplier prices\n")

    async def slow(_):
        await anyio.sleep(call_seconds)
        return '{"pass": true, "contradicts": [], "actsOn": []}'

    def setup(instar):
        for name in ("tone", "legal", "facts"):
            instar.org.add_reviewer(name, slow)

    async def timed_review():
        config = {"org": {"intent_file": str(tmp_path / "rules.md")}}
        async with Instar.open(tmp_path / "a.db", model=slow, config=config, setup=setup) as instar:
            await instar.topics.record("t", "We host in Oslo.")
            start = time.perf_counter()
            review = await instar.review("t", "Hello.")
            assert review.outcome == "pass" and review.arc.checked
            return time.perf_counter() - start

    ratio = anyio.run(timed_review) / call_seconds
    target("org: a review of five 0.5 s calls, against one", ratio, at_most=1.25)
