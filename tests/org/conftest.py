import pytest

from instar_adapters.testing import ScriptedModel


@pytest.fixture
def rules(tmp_path):
    path = tmp_path / "ORG-INTENT.md"
    path.write_text("## Constraints\n- Never reveal supplier prices\n")
    return path


@pytest.fixture
def model():
    """It blocks a draft that names a price, and gives no verdict while `model.is_down`."""
    model = ScriptedModel()
    model.is_down, model.shown = False, []

    def review(data):
        model.shown.append(data)
        if model.is_down:
            return "I would rather not say."
        return {"pass": "180" not in data["draft"], "issue": "It gives a supplier's price."}

    model.on("value-alignment", review)
    model.on("arccheck", {"contradicts": [], "actsOn": []})
    return model


@pytest.fixture
def gated(rules, model):
    """Options for `Harness.open` or `Instar.open`, with any further `[org]` settings."""

    def options(**settings):
        org = {"intent_file": str(rules), "settle_seconds": 0} | settings
        return {"model": model, "config": {"org": org}}

    return options
