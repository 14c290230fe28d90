"""`[groups.NAME]` in the config."""

import pytest

from mcpd.config import loader
from mcpd.wire.errors import McpdError


def load(folder, text):
    (folder / "config.toml").write_text(text)
    return loader.load(folder).groups


def test_a_group_matches_names_and_globs(tmp_path):
    groups = load(tmp_path, '[groups.work]\nservers = ["git", "db-*"]\ndeny_tools = "git__reset"')
    names = ["db-1", "git", "github"]
    assert groups["@work"].members_among(names) == ["db-1", "git"]
    assert groups["@work"].deny_tools == ("git__reset",)
    assert groups["@all"].members_among(names) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[groups.a]", "groups.a.servers: is missing"),
        ("[groups.a]\nserver = []", "did you mean 'servers'"),
        ("[groups.a]\nservers = [1]", "must be a list of names"),
        ('[groups.a]\nservers = "x, y"', "several patterns make a list"),
        ('[groups.a]\nservers = ["@b"]', "not of other groups"),
        ('[groups.a]\nservers = []\nsearch = "yes"', "search: must be true or false"),
        ('[groups]\na = ["x"]', "must be a table"),
        ("[groups.all]\nservers = []", "@all is always every server"),
        ("[groups.All]\nservers = []", "only in case"),
        ('[groups."@a"]\nservers = []', "'@a' is no group name"),
    ],
)
def test_a_bad_group_is_named_with_its_file(tmp_path, text, cause):
    with pytest.raises(McpdError, match=r"config\.toml") as raised:
        load(tmp_path, text)
    assert cause in str(raised.value)
