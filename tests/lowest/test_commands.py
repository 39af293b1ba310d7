"""Every command's help and error paths. `make test-lowest` runs them on the oldest libraries."""

import os
from importlib.metadata import version

import pytest
from packaging.version import Version
from typer.main import get_command

from instar_adapters.cli import _COMMANDS, _app_of
from tests.lowest.floors import floors


def commands():
    """Each one's words and parameters. The hook has its own parser, and never fails."""
    for name in (name for group in _COMMANDS.values() for name in group if name != "hook"):
        top = get_command(_app_of(name))
        below = getattr(top, "commands", {})
        for words, command in [([name], top), *(([name, n], c) for n, c in below.items())]:
            yield pytest.param(words, command.params, id=" ".join(words))


@pytest.mark.parametrize(("words", "parameters"), list(commands()))
def test_help_and_mistakes(cli, words, parameters):
    def refused(*arguments):
        status, out, error = cli(*words, *arguments)
        assert (status, out) == (2, "")
        return error

    status, out, error = cli(*words, "--help")
    assert (status, error) == (0, "") and out.startswith(f"Usage: instar-proto {' '.join(words)}")
    if any(parameter.required for parameter in parameters):
        assert "Missing" in refused()
    else:
        assert "--unknown" in refused("--unknown", "--unknown-too")  # One may pass for a topic.
    options = [p for p in parameters if p.param_type_name == "option" and not p.is_flag]
    for option in options:
        assert option.opts[0] in out or option.hidden
        assert "requires an argument" in refused(option.opts[0])
        if type(option.default) in (int, float):
            assert "Invalid value" in refused(option.opts[0], "many")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('[permissions]\nmode = "strict"', "`permissions.mode` takes one of"),
        ('[models.doors.a]\nkind = "opnai"', "openai"),
        ("[topics]\nenabeld = true", "enabeld"),
        ("[topics", "not valid TOML"),
    ],
)
def test_bad_settings_are_named(cli, tmp_path, settings, cause):
    (tmp_path / "instar.toml").write_text(settings)
    status, out, error = cli("show")
    assert (status, out) == (1, "") and cause in error


def test_a_missing_file_is_named(cli):
    status, _, error = cli("track", "chat.json")
    assert status in (1, 2) and "chat.json" in error


def test_the_hook_has_help_and_is_silent_about_a_mistake(cli):
    assert "--capture" in cli("hook", "--help")[1]
    assert cli("hook", "--no-such-option") == (0, "", "")


@pytest.mark.skipif("EXPECT_LOWEST" not in os.environ, reason="only under make test-lowest")
def test_the_lowest_versions_are_the_ones_installed():
    wanted = {name: Version(lowest) for name, lowest in floors().items()}
    assert {name: Version(version(name)) for name in wanted} == wanted
