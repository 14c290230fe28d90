"""Names that differ only in case. Links stand in for a file system that ignores case."""

import os

import pytest
from support import PUPPET

from mcpd.config import loader
from mcpd.wire.errors import McpdError


def test_a_twin_is_refused_only_where_case_is_ignored(mcpd):
    mcpd.puppet("git")
    if not (mcpd.home / "RUN").exists():
        mcpd("new", "GIT", "--", *PUPPET)
        mcpd("kill", "GIT")
        (mcpd.home / "RUN").symlink_to("run")
    for command in ("new", "add"):
        said = mcpd(command, "Git", "--", *PUPPET, status=2).stderr
        assert "'Git' differs from the server 'git' only in case" in said
    assert not list(mcpd.home.glob("servers.d/*"))
    mcpd.configure(db={"command": PUPPET}, DB={"command": PUPPET})
    assert "'DB' differs from the server 'db'" in mcpd("doctor", status=1).stdout


def test_saving_overwrites_no_twins_file(tmp_path, monkeypatch):
    path = loader.save(tmp_path, "git", {"command": "a"})
    loader.save(tmp_path, "git", {"command": "b"})
    monkeypatch.setattr(os.path, "exists", lambda asked: str(asked).lower() == str(path).lower())
    with pytest.raises(McpdError, match="'Git' differs from the server 'git'"):
        loader.save(tmp_path, "Git", {"command": "c"})
    assert os.listdir(path.parent) == ["git.toml"] and '"b"' in path.read_text()
