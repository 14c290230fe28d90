"""An imported entry keeps its meaning, and importing again mends it. These run in memory."""

import json
import os
import shlex
import subprocess
import tomllib
from contextlib import suppress
from itertools import count, permutations
from pathlib import Path

import pytest
import tomli_w

from mcpd import paths
from mcpd.cli import commands_with, doctor, parse
from mcpd.cli.commands import host_import
from mcpd.config import environment, loader
from mcpd.config.secrets import Secrets
from mcpd.hosts.importer import saved
from mcpd.hosts.importer.saved import SavedFile
from mcpd.hosts.translate import mcp_json
from mcpd.wire.errors import McpdError

URL = "https://mcp.example.invalid/mcp"
FILES = {
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "claude-code": (".claude.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".config/Code/User/mcp.json", "servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "qwen": (".qwen/settings.json", "mcpServers"),
    "copilot": (".copilot/mcp-config.json", "mcpServers"),
    "windsurf": (".config/devin/mcp_config.json", "mcpServers"),
    "zed": (".config/zed/settings.json", "context_servers"),
    "opencode": (".config/opencode/opencode.json", "mcp"),
    "codex": (".codex/config.toml", "mcp_servers"),
}


class User:
    """Somebody with a home folder, hosts' files in it, and no daemon."""

    def __init__(self, home, capfd):
        self.home, self.config, self._capfd = home, home / "mcpd", capfd

    def file(self, host):
        return self.home / FILES[host][0]

    def put(self, host, **entries):
        dump = tomli_w.dumps if host == "codex" else json.dumps
        self.file(host).parent.mkdir(parents=True, exist_ok=True)
        self.file(host).write_text(dump({FILES[host][1]: entries}))
        return self.file(host)

    def entries(self, host):
        read = tomllib.loads if host == "codex" else json.loads
        return read(self.file(host).read_text())[FILES[host][1]]

    def run(self, *words):
        command = host_import.COMMANDS["import"]
        command.run(parse("import", command, list(map(str, words))))
        return self._capfd.readouterr().out

    def saved_file(self, name):
        return self.config / f"servers.d/{name}.toml"

    def table(self, name="a"):
        return tomllib.loads(self.saved_file(name).read_text())["servers"][name]

    def names(self):
        return sorted(loader.load(self.config).servers)

    def settings(self, name="a"):
        return loader.load(self.config).servers[name].settings

    def launch(self, name="a"):
        return environment.prepare(self.settings(name), None, Secrets())


@pytest.fixture
def user(tmp_path, monkeypatch, capfd):
    for name in list(os.environ):
        if name.endswith(("_HOME", "_CONFIG_DIR")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MCPD_HOME", str(tmp_path / "mcpd"))
    monkeypatch.setenv("PATH", "/usr/bin")
    monkeypatch.setattr("sys.platform", "linux")
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path / "shop")
    return User(tmp_path, capfd)


@pytest.mark.parametrize("host", ["copilot", "qwen", "windsurf", "codex", "gemini"])
def test_a_user_entry_runs_in_the_hosts_project(user, host):
    file = user.put(host, a={"command": "files", "args": ["."]}, b={"command": "time"})
    files, time = user.run(file).splitlines()[1:]
    assert user.table() == {
        "command": "files",
        "args": ["."],
        "env": {"PATH": "/usr/bin"},
        "share": "auto",
    } | ({} if host == "codex" else {"pass_env": ["*"]})
    assert all(line.endswith("saved: runs in its host's directory") for line in (files, time))
    assert user.run(host).count("unchanged") == 2


@pytest.mark.parametrize(("host", "cwd"), [("gemini", "sub"), ("vscode", "${workspaceFolder}/x")])
def test_a_user_entry_whose_cwd_follows_the_host(user, host, cwd):
    user.put(host, a={"command": "x", "cwd": cwd}, b={"command": "x", "cwd": "/srv"})
    assert "runs in /srv" in user.run(host, "--rewrite")
    assert user.table()["share"] == "auto" and "cwd" not in user.table()
    assert user.entries(host)["a"]["cwd"] == cwd


@pytest.mark.parametrize(
    ("host", "file"),
    [
        ("devin", ".devin/mcp_config.json"),
        ("qwen", ".qwen/settings.json"),
        ("copilot", ".github/mcp.json"),
    ],
)
def test_a_project_entry_runs_in_its_project(user, host, file):
    Path(file).parent.mkdir()
    Path(file).write_text('{"mcpServers": {"a": {"command": "x"}}}')
    assert f"runs in {user.home}/shop" in user.run(file)
    assert "unchanged" in user.run(host)


def test_claude_code_sets_its_project_directory(user):
    Path(".mcp.json").write_text('{"mcpServers": {"a": {"command": "x"}}}')
    user.put("claude-code", b={"command": "time"}, c={"command": "${CLAUDE_PROJECT_DIR}/run"})
    user.run("claude-code")
    assert user.launch().env["CLAUDE_PROJECT_DIR"] == str(user.home / "shop")
    assert "CLAUDE_PROJECT_DIR" not in user.saved_file("b").read_text()
    assert user.table("c")["command"] == "${CLAUDE_PROJECT_DIR:-.}/run"


@pytest.mark.parametrize(
    ("host", "written", "in_args", "in_env"),
    [
        ("vscode", "${env:d}", "", ""),
        ("windsurf", "${env:d}", "", ""),
        ("gemini", "$d", "$d", ""),
        ("gemini", "${d}", "${d}", ""),
        ("qwen", "$d", "$d", "$d"),
    ],
)
def test_a_variable_that_is_not_set(user, monkeypatch, host, written, in_args, in_env):
    user.put(host, a={"command": "x", "args": [f"<{written}>"], "env": {"K": written}})
    user.run(host)
    assert (user.launch().argv[1], user.launch().env["K"]) == (f"<{in_args}>", in_env)
    monkeypatch.setenv("d", "set")
    assert (user.launch().argv[1], user.launch().env["K"]) == ("<set>", "set")


def test_codex_leaves_out_a_variable_that_is_not_set(user, monkeypatch):
    user.put("codex", a={"command": "x", "env_vars": ["GIVEN", "MISSING"]})
    user.run("codex", "--rewrite")
    monkeypatch.setenv("GIVEN", "")
    assert user.launch().env["GIVEN"] == "" and "MISSING" not in user.launch().env
    assert user.entries("codex")["a"]["env_vars"] == ["GIVEN", "MISSING"]


def test_tool_filters(user):
    user.put("gemini", a={"command": "x", "includeTools": ["read(path)", "list"]})
    user.put("copilot", b={"command": "x", "tools": ["*"]}, c={"command": "x", "tools": ["one"]})
    user.run("gemini")
    user.run("copilot")
    allowed = [user.settings(name).allow_tools for name in "abc"]
    assert allowed == [("read", "list"), ("*",), ("one",)]


def test_codex_entries_of_another_machine_are_skipped(user):
    here, there = ({"command": "x", "environment_id": place} for place in ("local", "remote"))
    user.put("codex", a=here, b=there)
    assert "skipped: it runs on a remote machine" in user.run("codex")
    assert user.names() == ["a"]


def test_a_third_host_finds_the_second_hosts_server(user):
    for host, command in (("cursor", "one"), ("gemini", "two"), ("codex", "two"), ("qwen", "two")):
        user.run(user.put(host, a={"command": command}))
    assert user.names() == ["a", "a-gemini"]


def test_only(user):
    user.put("cursor", **{name: {"command": name} for name in ("one", "two", "three")})
    with pytest.raises(McpdError, match=r"no entry 'thre' .* did you mean 'three'"):
        user.run("cursor", "--only", "one", "--only", "thre")
    assert user.names() == []
    user.run("cursor", "--only", "one", "--only", "three", "--rewrite")
    assert user.names() == ["one", "three"] and user.entries("cursor")["two"] == {"command": "two"}


def test_a_huge_file_is_refused_unread(user):
    with open("huge.json", "wb") as file:
        file.truncate(700_000_000)
    with pytest.raises(McpdError, match=r"huge\.json is too large: mcpd reads at most 256 MiB"):
        user.run("huge.json")


# Variables after a rewrite


@pytest.mark.parametrize(
    ("host", "written"),
    [("gemini", "$TOKEN"), ("copilot", "${TOKEN}"), ("cursor", "${env:TOKEN}")],
)
def test_a_rewritten_entry_hands_on_what_the_host_expands(user, host, written):
    entry = {"command": "x", "env": {"AUTH": f"Bearer {written}", "KEY": "spelled out"}}
    user.put(host, a=entry)
    user.run(host, "--rewrite")
    rewritten = user.entries(host)["a"]
    assert rewritten["env"] == {"TOKEN": written, "MCPD_HOME": str(user.config)}
    rewritten["env"]["KEY"] = "changed"
    user.put(host, a=rewritten)
    user.run(host, "--undo")
    assert user.entries(host)["a"]["env"] == entry["env"] | {"KEY": "changed"}


def test_only_a_key_set_in_the_entry_beats_the_saved_one(user):
    user.put("gemini", a={"command": "x", "env": {"KEY": "old"}})
    user.run("gemini", "--rewrite")
    variables = {"KEY": "new ${x}", "LATER": "1"}

    def started_with(*entry_variables):
        values = environment.entry_values(user.settings(), variables, entry_variables)
        settings = environment.with_values(user.settings(), values)
        env = environment.prepare(settings, None, Secrets()).env
        return env["KEY"], env.get("LATER")

    assert started_with() == ("old", None)
    assert started_with("KEY", "LATER") == ("new ${x}", None)
    user.put("gemini", a=user.entries("gemini")["a"] | {"env": {"LATER": "1"}})
    user.run("gemini")
    assert started_with("LATER") == ("old", "1")


# Importing again


@pytest.mark.parametrize("flags", [[], ["--rewrite"]])
def test_a_renamed_folder_on_path_is_mended(user, monkeypatch, flags):
    (user.home / "v1").mkdir()
    (user.home / "v1/srv").touch(0o755)
    monkeypatch.setenv("PATH", f"{user.home}/v1:/usr/bin")
    user.put("cursor", a={"command": "srv"}, edited={"command": "srv"})
    user.run("cursor", *flags)
    edited = user.saved_file("edited").read_text().replace("args =", 'timeout = "1m"\nargs =')
    user.saved_file("edited").write_text(edited)
    (user.home / "v1").rename(user.home / "v2")
    monkeypatch.setenv("PATH", f"{user.home}/v2:/usr/bin")
    assert "updated: changed env.PATH" in user.run("cursor")
    assert user.launch().program() == f"{user.home}/v2/srv"
    assert user.saved_file("edited").read_text() == edited and user.names() == ["a", "edited"]
    assert user.run("cursor").count("unchanged") == 2


def test_a_changed_entry_updates_its_server_unless_another_entry_uses_it(user):
    def with_key(host, key):
        return user.run(user.put(host, a={"command": "x", "env": {"KEY": key}}))

    with_key("cursor", "first")
    said = with_key("cursor", "second")
    assert "updated: changed env.KEY" in said and "second" not in said
    with_key("gemini", "second")
    with_key("cursor", "third")
    keys = {name: user.table(name)["env"]["KEY"] for name in user.names()}
    assert keys == {"a": "second", "a-cursor": "third"}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("other", "seconds"), [({}, 600), ({"timeout": 3_600_000}, 3600)])
def test_one_hosts_timeout_does_not_cut_another_hosts_calls_short(user, order, other, seconds):
    files = [
        user.put("codex", a={"command": "x", "tool_timeout_sec": 5}),
        user.put("gemini", a={"command": "x"} | other),
    ][::order]
    for file in files:
        user.run(file)
    assert (user.names(), user.settings().timeout) == (["a"], seconds)
    assert all("unchanged" in user.run(file) for file in files)


def test_a_filter_or_timeout_that_is_changed_in_a_rewritten_entry_counts(user):
    def change(**keys):
        return user.run(user.put("codex", a=user.entries("codex")["a"] | keys))

    entry = {"command": "x", "env": {"KEY": "k"}, "enabled_tools": ["read"], "tool_timeout_sec": 5}
    user.run(user.put("codex", a=entry), "--rewrite")
    said = change(enabled_tools=["read", "write"], tool_timeout_sec=50)
    assert "changed allow_tools, timeout;" in said
    saved = user.settings()
    assert (saved.allow_tools, saved.timeout, saved.env["KEY"]) == (("read", "write"), 50, "k")

    same = {"command": "x", "env": {"KEY": "k"}, "includeTools": ["read", "write"]}
    user.run(user.put("gemini", a=same))
    assert "mcpd set" not in change(tool_timeout_sec=60)
    assert 'mcpd set a \'allow_tools=["read", "drop"]\'' in change(enabled_tools=["read", "drop"])
    assert (user.names(), user.settings().allow_tools) == (["a"], ("read", "write"))


def test_an_entry_that_matches_a_server_of_the_users_own_is_told_how_that_is_shared(user):
    user.saved_file("a").parent.mkdir(parents=True)
    user.saved_file("a").write_text('[servers.a]\ncommand = "x"\n')
    file = user.put("gemini", a={"command": "x"})
    assert "mcpd set a share=auto" in user.run(file)
    assert "share=auto" not in user.run(file, "--share", "auto")
    assert user.settings().share == "auto"


# What the first release stored for this entry of Gemini CLI's.
OLD_ENTRY = {
    "command": "srv",
    "args": [".", "$d", "é"],
    "env": {"KEY": "one"},
    "includeTools": ["read(path)"],
}
OLD_FILE = """# Imported from a host's entry with the checksum 995e2c00.
[servers.fs]
command = "srv"
args = [".", "${d}", "é"]
allow_tools = ["read(path)"]

[servers.fs.env]
KEY = "one"
PATH = "/old/bin:/usr/bin"
"""


def store_as_the_first_release(user, text=OLD_FILE, *, rewritten):
    file = user.put("gemini", fs=OLD_ENTRY)
    user.saved_file("fs").parent.mkdir(parents=True, mode=0o700)
    user.saved_file("fs").write_text(text)
    if rewritten:
        folder = user.config / "state/imports" / paths.digest(str(file))
        paths.make_folder(str(folder))
        before = file.read_text()
        (folder / "backup.json").write_text(before)
        user.put("gemini", fs=OLD_ENTRY | {"command": "mcpd", "args": ["connect", "fs"], "env": {}})
        step = {
            "backup": "backup.json",
            "env_key": "env",
            "servers": [[["mcpServers", "fs"], "fs"]],
            "pieces": [[before, file.read_text()]],
        }
        record = {"version": 1, "file": str(file), "rewrites": [step]}
        (folder / "rewrites.json").write_text(json.dumps(record))


def import_faults():
    return [found for found in doctor.examine() if found.subject == "import" and found.cure]


@pytest.mark.parametrize("rewritten", [False, True])
def test_a_file_of_the_first_release_is_named_by_doctor_and_mended(user, rewritten):
    store_as_the_first_release(user, rewritten=rewritten)
    (fault,) = import_faults()
    assert "fs" in fault.text and "directory" in fault.text
    assert fault.cure == "mcpd import gemini --only=fs" + " --rewrite" * rewritten
    assert "updated" in user.run("gemini", "--rewrite")
    assert user.names() == ["fs"] and not import_faults()
    assert user.table("fs") == {
        "command": "srv",
        "args": [".", "${d:-$d}", "é"],
        "allow_tools": ["read"],
        "env": {"KEY": "one", "PATH": "/old/bin:/usr/bin"},
        "entry_env": ["KEY"],
        "pass_env": ["*"],
        "share": "auto",
    }
    assert user.entries("gemini")["fs"]["env"]["d"] == "$d"
    assert "unchanged" in user.run("gemini", "--rewrite")
    user.run("gemini", "--undo")
    assert user.file("gemini").read_text() == json.dumps({"mcpServers": {"fs": OLD_ENTRY}})


@pytest.mark.parametrize(
    "edit", [('"one"', '"two"'), ("args =", "restart = false\nargs ="), ('"srv"', '"srv" # mine')]
)
def test_an_edited_file_of_the_first_release_stays(user, edit):
    store_as_the_first_release(user, OLD_FILE.replace(*edit), rewritten=False)
    assert "mcpd set fs share=auto" in user.run("gemini")
    assert user.names() == ["fs"] and user.saved_file("fs").read_text() == OLD_FILE.replace(*edit)


def test_a_share_that_was_chosen_under_the_first_release_stays(user):
    store_as_the_first_release(
        user, OLD_FILE.replace("args =", 'share = "all"\nargs ='), rewritten=False
    )
    assert not import_faults()
    user.run("gemini")
    assert user.table("fs")["share"] == "all" and user.table("fs")["allow_tools"] == ["read"]


def store_as_the_second_release(user, *hosts, flags=()):
    """That release wrote the same heading, less its version, and knew nothing of hosts' ways."""
    for host in hosts:
        user.run(user.put(host, a={"command": "x"}), *flags)
    file = SavedFile(user.saved_file("a"), "a")
    table = {key: value for key, value in file.table.items() if key not in ("cwd", "pass_env")}
    path = saved.write(user.config, "a", table, file.entry_digest, file.origins)
    path.write_text(path.read_text().replace(" version=3", ""))


@pytest.mark.parametrize("flags", [[], ["--rewrite"]])
@pytest.mark.parametrize(
    ("hosts", "cwd", "pass_env"),
    [
        (["claude-desktop"], "~", ()),
        (["codex"], "", ()),
        (["qwen"], "", ("*",)),
        (["claude-desktop", "codex"], "", ()),
        (["codex", "cursor", "claude-desktop"], "", ("*",)),
    ],
)
def test_each_host_gives_its_ways_and_takes_none_away(user, hosts, cwd, pass_env, flags):
    def check():
        assert (user.settings().cwd, user.settings().pass_env) == (cwd, pass_env)
        assert user.names() == ["a"] and not import_faults()

    for order in permutations(hosts):
        user.saved_file("a").unlink(missing_ok=True)
        for host in order:
            user.run(user.put(host, a={"command": "x"}))
        assert all("unchanged" in user.run(host) for host in order)
        check()
    store_as_the_second_release(user, *hosts, flags=flags)
    faults = import_faults()
    assert len(faults) == bool(cwd or pass_env)
    for fault in faults:
        user.run(*shlex.split(fault.cure)[2:])
    check()


def test_one_process_for_all_gets_no_variables_of_the_daemon(user):
    user.run(user.put("qwen", a={"command": "x"}))
    user.run("qwen", "--share", "all")
    assert user.settings().pass_env == () and not import_faults()


def test_an_earlier_import_whose_entry_is_gone_is_no_fault(user):
    store_as_the_second_release(user, "qwen")
    user.file("qwen").unlink()
    (finding,) = (found for found in doctor.examine() if found.subject == "import")
    assert "mcpd import" in finding.advice and not finding.cure


def test_an_uninstall_that_is_interrupted_at_any_step_can_be_run_again(user, monkeypatch):
    def uninstall():
        command = commands_with("uninstall")["uninstall"]
        return command.run(parse("uninstall", command, ["--purge", "--yes"]))

    def interrupting(step):
        def run(*arguments, **options):
            if next(steps) == fatal_step:
                raise KeyboardInterrupt
            return step(*arguments, **options)

        return run

    entries = {"cursor": {"command": "x", "env": {"KEY": "k"}}, "codex": {"command": "y"}}
    for fatal_step in count():  # noqa: B007
        written = [user.put(host, **{host: entry}) for host, entry in entries.items()]
        originals = {file: file.read_text() for file in written}
        for host in entries:
            user.run(host, "--rewrite")
        steps = count()
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, interrupting(getattr(os, name)))
            uninstall()
            break
        for host, entry in entries.items():
            assert user.entries(host)[host] == entry or host in user.names()
        assert uninstall() == 0
        files = (path for path in user.home.rglob("*") if path.is_file())
        assert {file: file.read_text() for file in files} == originals
    assert fatal_step > 8


# A project's `.mcp.json`


@pytest.mark.parametrize("words", [["claude-code"], [".mcp.json"]])
def test_servers_at_the_top_of_mcp_json(user, words):
    text = '{"$schema": "s", "a": {"command": "x"}, "projects": {"command": "y"}}'
    Path(".mcp.json").write_text(text)
    user.run(*words, "--rewrite")
    assert user.names() == ["a", "projects"] and user.table()["cwd"] == str(user.home / "shop")
    assert json.loads(Path(".mcp.json").read_text())["a"]["args"] == ["connect", "a"]
    user.run("--undo")
    assert Path(".mcp.json").read_text() == text


def test_a_file_that_git_tracks_is_not_rewritten(user):
    text = '{"mcpServers": {"a": {"command": "x"}}}'
    Path(".mcp.json").write_text(text)
    subprocess.run("git init -q && git add .mcp.json", shell=True, check=True)
    assert "saved" in user.run(".mcp.json", "--rewrite")
    assert Path(".mcp.json").read_text() == text


def test_the_text_of_mcp_json_alone_gives_tables_and_the_lines_of_faults():
    text = """{"mcpServers": {
      "a": {"command": "./run", "env": {"PATH": "bin:${PATH}"}},\r
      "bad": {"command": "x", "args": "y"},
      "self": {"command": "mcpd", "args": ["connect", "@all"]},
      "web": {"url": "https://a.invalid"}}}"""
    tables, skipped = mcp_json.read(text, Path("/"))
    assert tables == {
        "a": {
            "command": "./run",
            "args": [],
            "cwd": "/",
            "env": {"PATH": "bin:${PATH}", "CLAUDE_PROJECT_DIR": "/"},
            "pass_env": ["*"],
            "share": "auto",
        },
        "web": {"url": "https://a.invalid", "share": "auto"},
    }
    assert skipped == {
        "bad": "line 3: args must be a list",
        "self": "line 4: it runs mcpd connect itself",
    }
    for faulty in ('{\n"mcpServers": [1]}', "{\n,}"):
        with pytest.raises(McpdError, match="line 2"):
            mcp_json.read(faulty, Path("/"))


# Remote entries

CLIENT = {"client_id": "me", "client_secret": "hush", "scopes": ["a", "b"]}
REMOTE = {
    "claude-code": (
        {
            "type": "http",
            "url": URL,
            "headers": {"K": "${T}"},
            "oauth": {"clientId": "me", "callbackPort": 81},
        },
        {"headers": {"K": "${T}"}, "oauth": {"client_id": "me", "callback_port": 81}},
    ),
    "cursor": (
        {"url": URL, "auth": {"CLIENT_ID": "me", "CLIENT_SECRET": "hush", "scopes": ["a", "b"]}},
        {"oauth": CLIENT},
    ),
    "vscode": (
        {"type": "sse", "url": URL, "headers": {"K": "${env:T}"}},
        {"headers": {"K": "${T:-}"}},
    ),
    "gemini": (
        {"httpUrl": URL, "oauth": {"enabled": True, "redirectUri": "http://localhost:77/cb"}},
        {"oauth": {"redirect_uri": "http://localhost:77/cb"}},
    ),
    "qwen": ({"httpUrl": URL, "timeout": 5}, {"timeout": "5ms"}),
    "copilot": (
        {"type": "http", "url": URL, "tools": ["*"], "oauthClientId": "me"},
        {"oauth": {"client_id": "me"}},
    ),
    "windsurf": ({"serverUrl": URL, "transport": "http"}, {}),
    "zed": ({"url": URL, "headers": {"K": "${v}"}}, {"headers": {"K": "$${v}"}}),
    "opencode": (
        {
            "type": "remote",
            "url": URL,
            "oauth": {"clientId": "me", "clientSecret": "hush", "scope": "a b"},
        },
        {"oauth": CLIENT},
    ),
    "codex": (
        {
            "url": URL,
            "bearer_token_env_var": "T",
            "oauth_resource": "urn:r",
            "http_headers": {"A": "1"},
            "env_http_headers": {"B": "U"},
        },
        {
            "headers": {"A": "1", "B": "${U:-}", "Authorization": "Bearer ${T}"},
            "oauth": {"resource": "urn:r"},
        },
    ),
}


@pytest.mark.parametrize("host", REMOTE)
def test_a_remote_entry_is_saved_rewritten_and_given_back(user, host):
    entry, expected = REMOTE[host]
    original = user.put(host, a=entry).read_bytes()
    assert "skipped: it is remote; --remote" in user.run(host) and not user.names()
    assert "runs remotely" in user.run(host, "--remote", "--rewrite")
    assert user.table() == {"url": URL, "share": "auto"} | expected
    rewritten = user.entries(host)["a"]
    assert rewritten["command" if host == "opencode" else "args"][-2:] == ["connect", "a"]
    assert rewritten.keys() <= {
        "type",
        "command",
        "args",
        "env",
        "environment",
        "env_vars",
        "tools",
        "timeout",
    }
    assert rewritten.get("type", "stdio") == ("local" if host == "opencode" else "stdio")
    assert rewritten.get("env_vars") == (["U", "T"] if host == "codex" else None)
    assert "unchanged" in user.run(host, "--rewrite")
    user.run(host, "--undo")
    assert user.file(host).read_bytes() == original
    # Once more, after the host has written the file in its own way.
    user.run(host, "--remote", "--rewrite")
    user.put(host, a=dict(sorted(user.entries(host)["a"].items())) | {"note": "mine"})
    user.run(host, "--undo")
    assert user.entries(host)["a"] == entry | {"note": "mine"}


def test_mcp_remote_without_a_resource_stays_so(user):
    args = ["mcp-remote", URL, "--disable-resource-parameter"]
    user.put("cursor", a={"command": "npx", "args": args})
    user.run("cursor", "--remote")
    assert user.table()["oauth"] == {"resource": False}


@pytest.mark.parametrize("flags", [[], ["--rewrite"]])
def test_mcp_remote_becomes_a_url(user, flags):
    client = json.dumps({"client_id": "me", "client_secret": "hush"})
    args = ["-y", "mcp-remote@latest", URL, "3334", "--header", "Authorization:${AUTH}"]
    args += ["--transport", "http-only", "--static-oauth-client-info", client]
    args += ["--resource", "urn:r", "--authorize-param", "prompt=consent"]
    user.put("cursor", a={"command": "npx", "args": args, "env": {"AUTH": "Bearer t"}})
    assert "--remote would" in user.run("cursor", *flags) and user.table()["command"] == "npx"
    assert "updated" in user.run("cursor", "--remote", *flags)
    assert "unchanged" in user.run("cursor", *flags)
    table = user.table()
    table.pop("entry_env", None)
    assert table == {
        "url": URL,
        "headers": {"Authorization": "${AUTH}"},
        "oauth": {
            "client_id": "me",
            "client_secret": "hush",
            "callback_port": 3334,
            "resource": "urn:r",
            "params": {"prompt": "consent"},
        },
        "env": {"AUTH": "Bearer t"},
        "share": "auto",
    }


def test_undo_loses_no_variable_that_was_added_to_a_remote_entry(user):
    remote = {"url": URL, "bearer_token_env_var": "TOKEN"}
    user.run(user.put("codex", a=remote, b=remote), "--remote", "--rewrite")
    now = user.entries("codex")
    now["a"]["env"]["TOKEN"] = "only here"
    user.run(user.put("codex", **now), "--undo")
    assert user.entries("codex") == {"a": now["a"], "b": remote}


def test_a_variable_that_the_entry_gives_mcp_remote_is_not_asked_of_the_host(user):
    args = [URL, "--header", "A:${OWN}", "--header", "B:${PASSED}"]
    env = {"OWN": "1", "PASSED": "${PASSED}"}
    user.put("claude-code", a={"command": "mcp-remote", "args": args, "env": env})
    user.run("claude-code", "--remote", "--rewrite")
    assert set(user.entries("claude-code")["a"]["env"]) - {"MCPD_HOME"} == {"PASSED"}


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"command": "mcp-remote", "args": [URL, "--resource=hush"]}, "saved: it stays a command"),
        ({"type": "ws", "url": "wss://hush.invalid"}, "skipped: it uses a WebSocket"),
        ({"type": "http"}, "skipped: it has no url"),
        ({"url": "hush"}, "skipped: url: must start with"),
        ({"url": URL, "headersHelper": "hush"}, "skipped: mcpd has nothing like its headersHelper"),
        ({"url": URL, "headers": ["hush"]}, "skipped: headers must be an object"),
        ({"url": URL, "headers": {"K": "hush\r\nX: y"}}, "skipped: headers: the value of K"),
        ({"url": URL, "oauth": {"callbackPort": "hush"}}, "must be a port number"),
    ],
)
def test_a_remote_entry_that_mcpd_cannot_copy(user, entry, said):
    user.put("claude-code", a=entry)
    printed = user.run("claude-code", "--remote")
    assert said in printed and "hush" not in printed
