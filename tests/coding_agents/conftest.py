import pytest

from tests.support.models import fake_models

RULES = "# Constraints\n- Never force a push.\n"


def reviewer(data):
    if "--force" in data["draft"]:
        return {"pass": False, "severity": "block", "issue": "It forces a push."}
    return {"pass": True}


def arccheck(data):
    ids = [item["id"] for item in data["items"]]
    return {"contradicts": ids if "MongoDB" in data["draft"] else [], "actsOn": []}


@pytest.fixture
async def models(tmp_path, monkeypatch, anyio_backend):
    """A project in `tmp_path` with one rule, and the model server that judges for it."""
    (tmp_path / "ORG-INTENT.md").write_text(RULES)
    config = '[org]\nintent_file = "ORG-INTENT.md"\n[beacon]\nenabled = true\n'
    (tmp_path / "instar.toml").write_text(config)
    async with fake_models() as fake:
        fake.on("value-alignment", reviewer)
        fake.on("arccheck", arccheck)
        monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
        yield fake
