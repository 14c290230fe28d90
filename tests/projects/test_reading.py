"""Project files as people save them, and the limits that the user's defaults put on them."""

import json
import os
import re
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mcpd.config.settings import check_table, parse_toml, settle
from mcpd.projects import approvals, declarations, limits, sources
from mcpd.projects.description import masked
from mcpd.projects.project import Project
from mcpd.projects.project_folder import ignored_files, project_of
from mcpd.wire.errors import McpdError

TOML = """\
[defaults]
timeout = "90s"

[servers.db]
command = ["srv", 3.10]
env = { B = 2, A = true }
sandbox = { write = "." }
max_reply = "1MB"
protocol = 2025-06-18

[servers.web]
url = "https://example.com/mcp"
headers.X-Team = "a"
oauth = { client_id = 12, scopes = "read", resource = false, params.prompt = "consent" }
"""
JSON = '{\n  "mcpServers": {\n    "My Notes": {"command": "notes", "args": ["."]}\n  }\n}\n'


def tables(folder, name, content):
    declared = declarations.parse({name: content}, str(folder))
    assert not declared.faults and not declared.skipped
    return {name: entry.table for name, entry in declared.entries.items()}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_way_of_saving_changes_no_definition(tmp_path, encoding, ending):
    for name, text, comment in (("mcpd.toml", TOML, "# x"), (".mcp.json", JSON, "// x")):
        saved = f"{comment}\n\n{text}".replace("\n", ending).encode(encoding)
        assert tables(tmp_path, name, saved) == tables(tmp_path, name, text.encode()) != {}


def test_an_approved_table_means_what_the_file_does(tmp_path):
    document = parse_toml(TOML)
    for name, table in tables(tmp_path, "mcpd.toml", TOML.encode()).items():
        written = settle(document["servers"][name], check_table(document["defaults"], ""))
        expected = replace(written, cwd="/p", autostart=False)
        assert limits.settings_for(json.loads(json.dumps(table)), "/p", {}) == expected
    assert list(tables(tmp_path, ".mcp.json", JSON.encode())) == ["My-Notes"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("mcpd.toml", '[servers.a]\ncommand = "x"\n\ntimout = 1', "line 4: servers.a.timout"),
        ("mcpd.toml", '\n[servers.a]\nargs = ["x"]\n', "line 2: servers.a.command: is missing"),
        ("mcpd.toml", '\n\n[servers."a b"]\ncommand = "x"\n', "line 3: 'a b' is no server name"),
        ("mcpd.toml", "[servers]\na = 1\n", "line 2: servers.a: must be a table"),
        ("mcpd.toml", "\n[server.a]\n", "did you mean 'servers'? (line 2)"),
        ("mcpd.toml", "[defaults]\n\nshare = 1\n", "line 3: defaults.share"),
        ("mcpd.toml", "\n[groups.g]\nservers = 1\n", "line 3: groups.g.servers"),
        ("mcpd.toml", "[groups.project]\nservers = []\n", "line 1: groups.project"),
        ("mcpd.toml", '[servers]\na.command = "x"\nA.command = "x"', "only in case"),
        ("mcpd.toml", "a = " + "[" * 5000, "nested too deeply"),
        ("mcpd.toml", "a = " + "1" * 5000, "too many digits"),
        ("mcpd.toml", "\n# caf\udce9", "line 2 is not valid UTF-8"),
        ("mcpd.toml", '[servers.a]\n"\\u001b\\n" = 1', "servers.a.\\x1b\\n: unknown key"),
        (".mcp.json", '{\n"mcpServers": {\n"a" {}}}', "line 3"),
        ("mcpd.toml", "\na" + ".a" * 300 + " = 1", "line 2: too many dots"),
        ("mcpd.toml", "".join(f"[servers.s{n}]\n" for n in range(300)), "line 201: too many"),
        (".mcp.json", json.dumps({"mcpServers": dict.fromkeys(range(300))}), "too many entries"),
        (".mcp.json", "[]", "line 1"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_fault_is_named_with_its_line(tmp_path, name, text, cause):
    read = sources.Sources(str(tmp_path), {name: text.encode("utf-8", "surrogateescape")})
    (fault,) = Project(read, {}).faults
    assert fault.startswith(f"{tmp_path}/{name}: ") and cause in fault


pieces = st.sampled_from([*"[]{}\"'.,=:#\\\n\0$", "", "1", "null", "true", "inf", "a", "servers"])


@given(st.sampled_from([("mcpd.toml", TOML), (".mcp.json", JSON)]), st.data())
def test_no_damage_to_a_file_ends_in_anything_but_a_fault(sample, data):
    name, text = sample
    words = re.findall(r"\w+|\W", text)
    for _ in range(data.draw(st.integers(1, 3))):
        words[data.draw(st.integers(0, len(words) - 1))] = data.draw(pieces)
    project = Project(sources.Sources("/", {name: "".join(words).encode()}), {})
    assert not project.servers
    assert all(fault.startswith(f"/{name}: ") and fault.isprintable() for fault in project.faults)


def test_a_file_of_another_user_neither_counts_nor_marks_a_project(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (inner := tmp_path / "inner").mkdir()
    (inner / ".mcp.json").write_text(JSON)
    assert project_of(str(inner)) == str(inner)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert project_of(str(inner)) == str(tmp_path)
    assert not sources.read(str(inner), tmp_path).has_files
    (warning,) = ignored_files(str(inner))
    assert "belongs to another user" in warning


def under(defaults, **table):
    text = json.dumps(check_table({"command": "x", **table}, ""))
    return limits.settings_for(json.loads(text), "/p", check_table(defaults, ""))


def test_a_project_only_tightens_the_users_defaults():
    defaults = {"deny_tools": ["drop*"], "max_memory": "1GB", "timeout": 5, "max_reply": 100}
    settings = under(defaults, deny_tools=[], max_memory=0, timeout=9, max_reply=200, cwd="a/")
    assert (settings.deny_tools, settings.max_memory) == (("drop*",), 10**9)
    assert (settings.timeout, settings.max_reply, settings.cwd) == (9, 100, "/p/a")
    assert under(defaults, max_reply=50).max_reply == 50
    assert under({}, sandbox={"hosts": "*"}).grants.hosts == ("*",)

    confined = {"sandbox": {"write": ["."], "read": ["${DOCS}"], "hosts": ["a.com"]}}
    wide = under(confined, sandbox={"write": [".", "~"], "hosts": ["*"]}, pass_env=["*", "A"])
    assert (wide.grants.write, wide.grants.hosts, wide.pass_env) == ((".",), (), ("A",))
    for key, value in (
        *(("cwd", each) for each in ("..", "/", "~", "${HOME}")),
        *(("env_file", "../.env"), ("env_command", {"A": "id"}), ("env", {"DOCS": "/"})),
    ):
        with pytest.raises(McpdError, match=f"^{key}: .*sandbox"):
            under(confined, **{key: value})
    (table,) = tables("/p", "mcpd.toml", b'[servers.a]\ncommand = "x"\nsandbox = false').values()
    assert limits.settings_for(table, "/p", check_table(confined, "")).grants.hosts == ("a.com",)


def test_a_project_gets_none_of_the_users_default_keys():
    keys = {"headers": {"Authorization": "k"}, "oauth": {"client_id": "c"}, "env_file": "/keys"}
    defaults = check_table(keys | {"env_command": {"K": "pass k"}, "env": {"TZ": "UTC"}}, "")
    settings = limits.settings_for({"url": "https://example.com"}, "/p", defaults)
    assert not (settings.headers or settings.oauth or settings.env_file or settings.env_command)
    assert settings.env == {"TZ": "UTC"}


patterns = st.lists(st.text("ab*?", min_size=1, max_size=3), max_size=3)


@given(patterns, patterns, st.text("ab", max_size=4))
def test_no_tool_is_allowed_that_either_side_leaves_out(users, own, tool):
    def allows(globs):
        return any(fnmatchcase(tool, glob) for glob in globs)

    allowed = under({"allow_tools": users}, allow_tools=own).allow_tools
    assert not allows(allowed) or (allows(users) and allows(own))
    if "*" in users or tool in own:
        assert allows(allowed) == (allows(users) and allows(own))


@pytest.mark.parametrize(
    ("name", "value", "command", "shown"),
    [
        ("API_KEY", "sk-0123456789", "x", "***"),
        ("API_KEY", "other-package", "${API_KEY}", "other-package"),
        ("API_KEY", "other-package", "npx $API_KEY", "other-package"),
        ("INDEX", "https://u:b.example@b.example", "x", "https://u:***@b.example"),
        ("INDEX", "https://token:443@b.example/x", "x", "https://token:***@b.example/x"),
        ("INDEX", "https://b.example/token=a/b/c/d/e", "x", "https://b.example/token=a/b/c/d/e"),
        ("LD_PRELOAD", "key=lib/other.so", "x", "key=lib/other.so"),
    ],
)
def test_a_mask_hides_no_program_and_no_address(name, value, command, shown):
    assert masked({"command": [command], "env": {name: value}})["env"] == {name: shown}


def test_a_worktree_follows_only_the_repository_that_holds_the_folder(tmp_path):
    """An archive that is unpacked beside a checkout can bring both ends of git's link."""
    entry = tmp_path / ".git/worktrees/x"
    for folder in (entry, tmp_path / "shop", tmp_path / "archive/shop"):
        folder.mkdir(parents=True)
    (entry / "gitdir").write_text("../../../archive/.git\n")
    (tmp_path / "archive/.git").write_text("gitdir: ../.git/worktrees/x\n")
    (tmp_path / "archive/shop/mcpd.toml").write_text(TOML)

    def main_folder():
        return sources.read(str(tmp_path / "archive/shop"), tmp_path).main_folder

    assert main_folder() == ""
    with approvals.changing(str(tmp_path), tmp_path) as approved:
        approved.add("top", {})
    assert main_folder() == str(tmp_path / "shop")
    (entry / "gitdir").chmod(0o666)
    assert main_folder() == ""
    (entry / "gitdir").chmod(0o644)
    (tmp_path / "shop/.git").mkdir()
    assert main_folder() == ""
