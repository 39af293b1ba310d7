"""A rules file that imports others with `@path`."""

import json

import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness
from instar_proto import ConfigError

pytestmark = pytest.mark.anyio

RULE = "Never reveal a borrower's address."


@pytest.fixture
def project(tmp_path):
    (tmp_path / "outside.md").write_text("- TRAP")
    (tmp_path / "project/.git").mkdir(parents=True)
    (tmp_path / "project/docs").mkdir()
    (tmp_path / "project/.env").write_text("KEY=TRAP")
    (tmp_path / "project/AGENTS.md").write_text(f"- {RULE}\n")
    return tmp_path / "project"


@pytest.fixture
def show(cli, project):
    def shown(text, name="CLAUDE.md"):
        (project / name).write_text(text)
        status, out, err = cli("org", "show", project / name, "--json")
        assert status == 0, err
        return json.loads(out)

    return shown


def texts(view):
    return [rule["text"] for rule in view["constraints"]]


@pytest.mark.parametrize(
    "text",
    [
        "@AGENTS.md\n",
        "\ufeff- @./AGENTS.md\r\n- @docs/../AGENTS.md\r\n",
        "## Rules for every agent\n@AGENTS.md",
        "## Goals\n- Be brief\n\n@AGENTS.md",
    ],
)
def test_an_import_gives_that_files_rules(show, text):
    assert texts(show(text)) == [RULE]


def test_imports_nest_and_may_loop(show, project):
    (project / "docs/a b.md").write_text("---\nx: y\n---\n@../AGENTS.md\n@c.md\n## Values\n- Calm")
    (project / "docs/c.md").write_text("See @a\\ b.md, and @again/c.md.\n\n@../CLAUDE.md")
    (project / "docs/again").symlink_to(".")
    view = show("@docs/a\\ b.md\n\n- No jokes")
    assert texts(view) == ["No jokes", RULE, "See @a\\ b.md, and @again/c.md."]
    assert (view["values"], view["warnings"]) == (["Calm"], [])
    assert texts(show("@../AGENTS.md", "docs/CLAUDE.md")) == [RULE]


def test_an_import_keeps_its_scope_and_an_empty_section_its_kind(show, project):
    (project / "values.md").write_text("- Calm")
    view = show("## Constraints\n- [only: sms] @AGENTS.md\n## Values\n@values.md")
    assert view["constraints"] == [{"text": RULE, "only": ["sms"], "except": []}]
    assert view["values"] == ["Calm"]
    assert show("## Values\n[only: sms] @values.md")["values"] == ["[only: sms] Calm"]
    view = show("- [only: sms] No links\n@AGENTS.md\nNo jokes")
    assert texts(view) == ["No links", "No jokes", RULE] and not view["constraints"][-1]["only"]


@pytest.mark.parametrize(
    "name", ["../outside.md", "{}/outside.md", "link.md", "up/outside.md", "env.md", "loop.md"]
)
def test_nothing_outside_the_project_is_read(show, project, name):
    links = {"link.md": "../outside.md", "up": "..", "env.md": ".env", "loop.md": "loop.md"}
    for link, target in links.items():
        (project / link).symlink_to(target)
    view = show(f"@AGENTS.md\n@{name.format(project.parent)}")
    assert texts(view) == [RULE] and "outside the project" in view["warnings"][-1]


@pytest.mark.parametrize(
    "text", ["Write `@AGENTS.md`", "Ask a@AGENTS.md", "Hide @.env", "A\n```\n@AGENTS.md\n```"]
)
def test_what_is_no_import(show, text):
    assert texts(show(text)) == [text.split("\n")[0]]


def test_imports_count_towards_the_limits(cli, project):
    for name in ("a.md", "b.md"):
        (project / name).write_text("x" * 600_000)
    for text, cause in [
        ("@a.md @b.md", "1 MB"),
        (" ".join(map("@{}.md".format, range(101))), "100"),
    ]:
        (project / "CLAUDE.md").write_text(text)
        status, _, err = cli("org", "show", project / "CLAUDE.md")
        assert status == 1 and cause in err


@pytest.mark.parametrize("damage", [None, b"", b"\xff"])
async def test_an_imported_file_is_watched_like_the_first(gated, rules, model, damage):
    imported = rules.with_name("AGENTS.md")
    rules.write_text("- Be kind\n\n@AGENTS.md")
    imported.write_text("- Never joke")
    async with Harness.open(**gated()) as kit:
        imported.write_text(f"- {RULE}")
        assert RULE in await kit.instar.briefing("t")
        imported.unlink() if damage is None else imported.write_bytes(damage)
        await kit.instar.review("t", "Hello.")
        await kit.idle()
        assert model.shown[-1]["constraints"] == ["Be kind", RULE]
    assert ["imports AGENTS.md" in notice.text for notice in kit.notices] == [True]


async def test_the_gate_does_not_start_when_its_only_rules_are_not_found(gated, rules):
    rules.write_text("@AGENTS.md")
    with pytest.raises(ConfigError, match=r"imports AGENTS\.md"):
        async with Instar.open(":memory:", **gated()):
            pass
