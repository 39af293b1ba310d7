import pytest

from instar_adapters.config import load_config
from instar_proto import ConfigError


def test_a_file_as_windows_saves_it_and_paths_relative_to_it(tmp_path):
    path = tmp_path / "instar.toml"
    path.write_bytes(b'\xef\xbb\xbfdb = "a.db"\r\n\r\n[topics]\r\nmax_per_section = 3\r\n')
    config = load_config(path)
    assert (config.db, config.topics.max_per_section) == (str(tmp_path / "a.db"), 3)


def test_a_choice_may_be_in_any_letter_case_while_ids_keep_theirs(tmp_path):
    (tmp_path / "instar.toml").write_text('[permissions]\nmode="ENFORCE"\nusers={U0aB="Owner"}')
    permissions = load_config(tmp_path / "instar.toml").permissions
    assert (permissions.mode, permissions.users) == ("enforce", {"U0aB": "owner"})


def test_a_dict_may_hold_paths_and_numeric_user_ids(tmp_path):
    config = load_config({"db": tmp_path / "a.db", "permissions": {"users": {12: "owner"}}})
    assert (config.db, config.permissions.users) == (str(tmp_path / "a.db"), {"12": "owner"})


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[topic]", "topic"),
        ("[topics]\nmax_items = 3", "max_items"),
        ('[topics]\nenabled = "yes"', "topics.enabled"),
        ("[topics]\nmax_per_section = 0", "max_per_section"),
        ('[permissions]\nmode = "enforse"', "permissions.mode.*enforce.*not 'enforse'"),
        ('[permissions]\nusers.U = "boss"', "permissions.users.U.*owner"),
        ('[models]\nchains.QUICK = ["offline"]', "models.chains.*FAST"),
        ("[topics\n", "line 1"),
        ("[topics]\nenabled =\u00a0true", "line 2.*NO-BREAK SPACE"),
        (r'db = "C:\Users\agent.db"', "single quotes"),
        (r'db = "C:\data\agent.db"', "single quotes"),
    ],
)
def test_an_error_names_the_file_and_the_key(tmp_path, text, named):
    (tmp_path / "instar.toml").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=f"instar.toml.*{named}"):
        load_config(tmp_path / "instar.toml")
