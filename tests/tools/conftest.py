import pytest

from instar_adapters.testing import ScriptedModel


@pytest.fixture
def model():
    """MySQL goes against every item, and 900 against the rules. It has no verdict if `is_down`."""
    model = ScriptedModel()
    model.is_down, model.shown = False, []

    def arccheck(data):
        ids = [item["id"] for item in data["items"] if "MySQL" in data["draft"]]
        return "No idea." if model.is_down else {"contradicts": ids, "actsOn": []}

    def review(data):
        model.shown.append(data)
        verdict = {"pass": "900" not in data["draft"], "issue": "It is over 500 euros."}
        return "No idea." if model.is_down else verdict

    model.on("arccheck", arccheck)
    model.on("value-alignment", review)
    model.on("permission-intent", "{}")
    return model


@pytest.fixture
def rules(tmp_path):
    """The `[org]` section."""
    path = tmp_path / "ORG-INTENT.md"
    path.write_text("## Constraints\n- Refund no more than 500 euros\n")
    return {"org": {"intent_file": str(path), "settle_seconds": 0}}


@pytest.fixture
def roles():
    """The `[permissions]` section."""
    users = {"owner": "owner", "member": "member"}
    tools = {"refund": "money-movement", "find_order": "read"}
    return {"permissions": {"mode": "enforce", "users": users, "tools": tools}}
