"""The README's code, each whole program in the manual, and the links between the pages."""

import re
import shutil
import subprocess
import sys

import pytest

from instar_adapters.cli._init import STARTER
from instar_adapters.config import load_config
from tests.support import warm
from tests.support.manual import GUIDES, PAGES, ROOT, blocks, documented, each_examples, is_whole

# The chat tests run their page's bot against a fake, and tests/manual follows the tutorial.
RUN_ELSEWHERE = ("chat.md", "tutorial.md")


def programs():
    for block in documented("python"):
        if is_whole(block.code) and block.page not in RUN_ELSEWHERE:
            yield pytest.param(block.code, id=block.id)


def run(folder, *arguments, examples=ROOT / "examples", python=None):
    shutil.copytree(examples, folder / "examples", dirs_exist_ok=True)
    command = [python or warm.python(), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("code", list(programs()))
def test_a_program_runs_as_written(tmp_path, code):
    run(tmp_path, "-c", code)


def test_the_readme_briefs_the_agent_in_under_twenty_lines(tmp_path):
    [code] = blocks(ROOT / "README.md", "python")
    assert len(code.splitlines()) < 20
    assert "We host everything in Dublin." in run(tmp_path, "-c", code, python=sys.executable)


def test_the_readme_shows_what_the_demo_prints(tmp_path):
    [shown] = blocks(ROOT / "README.md", "console")
    printed = "$ make run\n" + run(tmp_path, "examples/demo.py")
    assert re.sub(r"\d{4}-\d\d-\d\d", "", printed) == re.sub(r"\d{4}-\d\d-\d\d", "", shown)


@each_examples("demo.py", "test_bot.py")
def test_the_demo_and_the_example_of_a_test_run(tmp_path, examples):
    assert "I will put it in Oslo." in run(tmp_path, "examples/demo.py", examples=examples)
    if examples != ROOT / "examples":  # pytest collects today's by itself.
        pytest_alone = ("-m", "pytest", "--disable-plugin-autoload", "-p", "anyio")
        run(tmp_path, *pytest_alone, "examples/test_bot.py", "-k", "asyncio", examples=examples)


def test_the_contents_list_every_page():
    contents = ROOT / "docs/README.md"
    listed = re.findall(r"\(([\w/-]+\.md)\)", contents.read_text())
    assert {*PAGES[1:], *GUIDES} - {contents} == {contents.parent / path for path in listed}


@each_examples("core_by_hand.py")
def test_the_core_runs_by_hand_and_loads_no_async_or_http_library(tmp_path, examples):
    code = (
        "import runpy, sys; runpy.run_path('examples/core_by_hand.py'); import instar_proto.sim;"
        "print({'anyio', 'asyncio', 'trio', 'httpx', 'instar_adapters'} & sys.modules.keys())"
    )
    out = run(tmp_path, "-c", code, examples=examples, python=sys.executable)
    assert "first of May" in out and out.endswith("It has faded.\n\nset()\n")


@each_examples("own_host.py")
def test_a_host_of_ones_own_runs_a_gated_turn_with_no_async_library(tmp_path, examples):
    code = (
        "import runpy, sys; runpy.run_path('examples/own_host.py');"
        "print({'anyio', 'asyncio', 'trio', 'instar_proto.sim'} & sys.modules.keys())"
    )
    out = run(tmp_path, "-c", code, examples=examples, python=sys.executable)
    assert "[rule] Always host customer data in Dublin." in out and out.endswith("set()\n")
    assert "needs the owner role" in out
    assert len((ROOT / "examples" / "own_host.py").read_text().splitlines()) < 60


def test_help_loads_no_library(tmp_path):
    code = (
        "import sys; from instar_adapters.cli import main; main(['--help']);"
        "print({'anyio', 'msgspec', 'typer', 'rich'} & sys.modules.keys())"
    )
    assert run(tmp_path, "-c", code, python=sys.executable).endswith("set()\n")


def test_every_listed_command_has_help(cli):
    for name in re.findall(r"^  ([\w-]+)", cli("--help")[1], re.MULTILINE):
        status, out, _ = cli(name, "--help")
        assert status == 0 and f"instar-proto {name}" in out


def test_init_writes_settings_that_work_with_every_comment_taken_out(cli, tmp_path):
    assert cli("init")[0] == 0 and cli("doctor")[0] == 0
    assert "exists" in cli("init")[2]
    everything = re.sub(
        r"^# (\w+ = )", r"\1", STARTER.replace('order = ["offline"]', ""), flags=re.M
    )
    (tmp_path / "all.toml").write_text(everything)
    config = load_config(tmp_path / "all.toml")
    assert config.beacon.enabled and config.org.enabled and config.tunnel.allowed_relays


@pytest.mark.parametrize(
    "page", [*PAGES, *GUIDES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        text = (page.parent / path if path else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert not anchor or anchor in slugs, f"{path}#{anchor}"
