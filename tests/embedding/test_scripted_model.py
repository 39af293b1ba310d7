import pytest

from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.errors import UsageError

pytestmark = pytest.mark.anyio


async def review_with(model):
    async with Harness.open(model=model) as harness:
        await harness.instar.topics.record("t", "Use Postgres", settled=True)
        return await harness.instar.review("t", "I set up MongoDB.")


def test_a_strict_model_refuses_a_misspelt_question():
    with pytest.raises(UsageError, match="arccheck"):
        ScriptedModel(strict=True).on("arc-check", {})


async def test_only_a_strict_model_fails_the_test_for_a_broken_or_missing_script():
    lenient, strict = ScriptedModel(), ScriptedModel(strict=True)
    for model in (lenient, strict):
        model.on("arccheck", lambda data: data["darft"])
    assert not (await review_with(lenient)).arc.checked
    with pytest.raises(AssertionError, match="arccheck raised"):
        await review_with(strict)
    with pytest.raises(AssertionError, match="arccheck is missing"):
        await review_with(ScriptedModel(strict=True))
