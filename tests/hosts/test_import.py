"""`mcpd import`: what each host's file becomes."""

import json
import stat
import tomllib

import pytest
from support import DEMO, PUPPET, everything, time_server

SECRET = "s3cret-value-123"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def puppet(*args, **more):
    return {"command": PUPPET[0], "args": [*PUPPET[1:], *args], **more}


def saved(mcpd):
    """Without the PATH and the `share` that each one has, and the `pass_env` that most have."""
    servers = {}
    for file in mcpd.home.glob("servers.d/*.toml"):
        servers |= tomllib.loads(file.read_text())["servers"]
    for table in servers.values():
        assert mcpd.env["PATH"] in table["env"].pop("PATH")
        assert table.pop("share") == "auto"
        if table.get("pass_env") == ["*"]:
            del table["pass_env"]
    return servers


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture
def home(mcpd):
    return mcpd.folder / "home"


@pytest.fixture
def project(mcpd):
    (mcpd.folder / "my app").mkdir()
    return mcpd.folder / "my app"


def test_claude_desktop_expands_nothing(mcpd):
    entry = {"command": "srv", "args": ["${X}", 8080], "env": {"V": "1.10", "ON": True}}
    text = json.dumps({"mcpServers": {"Café Tools!": entry}}).replace('"1.10"', "1.10")
    mcpd("import", put(mcpd.folder / "claude_desktop_config.json", text))
    assert saved(mcpd) == {
        "Cafe-Tools": {
            "command": "srv",
            "args": ["$${X}", "8080"],
            "env": {"V": "1.10", "ON": "true"},
            "cwd": "~",
        }
    }
    assert not mcpd.daemons()


def test_claude_code_has_user_and_project_entries(mcpd, home, project):
    def entry(*args):
        return {"type": "stdio", "command": "srv", "args": list(args)}

    local = {
        "mcpServers": {"db": entry("${A:-a}", "$B"), "off": entry()},
        "disabledMcpServers": ["off"],
        "disabledMcpjsonServers": ["refused"],
    }
    projects = {str(project): local, "/no/such": {"mcpServers": {"old": entry()}}}
    put(home / ".claude.json", {"mcpServers": {"db": entry("${A}")}, "projects": projects})
    shared = {"db": entry("${CLAUDE_PROJECT_DIR}/x"), "refused": entry()}
    put(project / ".mcp.json", {"mcpServers": shared})
    done = mcpd("import", "claude-code", cwd=project)
    assert {name: (table["args"], table.get("cwd")) for name, table in saved(mcpd).items()} == {
        "db": (["${A}"], None),
        "db-my-app": (["${A:-a}", "$B"], str(project)),
        "db-my-app-2": ([f"{project}/x"], str(project)),
    }
    assert done.stdout.count("it is disabled") == 2 and "/no/such is gone" in done.stdout
    assert "db takes A from its client" in done.stderr
    assert "share=none" not in done.stderr


def test_only_a_browser_gets_advice_on_sharing_and_only_once(mcpd, home):
    servers = {"web": {"command": "npx", "args": ["@playwright/mcp"]}, "time": {"command": "t"}}
    put(home / ".cursor/mcp.json", {"mcpServers": servers})
    told = mcpd("import", "cursor").stderr
    assert told.count("share=none") == 1 and "mcpd set web share=none" in told
    assert "mcpd import cursor --rewrite" in told
    assert mcpd("import", "cursor").stderr == ""


def test_cursor(mcpd, home, project):
    args = ["${workspaceFolder}${/}x", "${workspaceFolderBasename}", "${userHome}", "${other}"]
    entry = {"command": "npx -y srv", "args": args, "envFile": ".env", "env": {"K": "${env:K}"}}
    put(project / ".cursor/mcp.json", {"mcpServers": {"a": entry}})
    put(home / ".cursor/mcp.json", {"mcpServers": {"everywhere": entry}})
    done = mcpd("import", "cursor", cwd=project)
    assert saved(mcpd) == {
        "a": {
            "command": "npx",
            "args": ["-y", "srv", f"{project}/x", "my app", str(home), "$${other}"],
            "cwd": str(project),
            "env_file": f"{project}/.env",
            "env": {"K": "${K}"},
        }
    }
    assert "${workspaceFolder} differs for each project" in done.stdout


def test_vs_code(mcpd, project):
    text = """{ // mine
      "inputs": [{"id": "key", "type": "promptString", "password": true},],
      "servers": {
        "a": {"command": "srv", "cwd": "sub", "env": {"PORT": 80, "GONE": null,},},
        "asks": {"command": "srv", "env": {"KEY": "${input:key}"}},
        "boxed": {"command": "srv", "sandboxEnabled": true},
        "web": {"type": "http", "url": "https://example.invalid/mcp"},
      },
    }"""
    done = mcpd("import", put(project / ".vscode/mcp.json", text))
    assert saved(mcpd) == {
        "a": {"command": "srv", "args": [], "cwd": f"{project}/sub", "env": {"PORT": "80"}}
    }
    for reason in ("only VS Code can fill in ${input:key}", "sandbox", "it is remote"):
        assert reason in done.stdout


def test_codex(mcpd, home):
    text = """model = "m"
        [mcp_servers."my docs"]
        command = "srv"
        env_vars = ["TOKEN", { name = "OTHER" }, "HOME"]
        enabled_tools = ["a*"]
        disabled_tools = ["b"]
        startup_timeout_sec = 20.5
        tool_timeout_sec = 45
        env = { A = "${B}" }
        [mcp_servers.off]
        command = "srv"
        enabled = false"""
    put(home / "elsewhere/config.toml", text)
    done = mcpd("import", "codex", env={"CODEX_HOME": str(home / "elsewhere")})
    assert saved(mcpd) == {
        "my-docs": {
            "command": "srv",
            "args": [],
            "env": {"A": "$${B}"},
            "pass_env": ["TOKEN", "OTHER"],
            "allow_tools": ["a[*]"],
            "deny_tools": ["b"],
            "start_timeout": "20.5s",
            "timeout": "45s",
        }
    }
    assert "takes TOKEN, OTHER from" in done.stderr


def test_gemini(mcpd, home):
    entry = {"command": "srv", "args": ["$A/${B}"], "timeout": 1500, "excludeTools": ["rm"]}
    servers = {"a": entry, "b": entry, "C": entry, "web": {"httpUrl": "https://example.invalid"}}
    put(home / ".gemini/settings.json", {"mcpServers": servers, "mcp": {"excluded": ["b"]}})
    put(home / ".gemini/mcp-server-enablement.json", {"c": {"enabled": False}})
    mcpd("import", "gemini-cli")
    assert saved(mcpd) == {
        "a": {
            "command": "srv",
            "args": ["${A:-$A}/${B:-$${B}}"],
            "env": {},
            "deny_tools": ["rm"],
            "timeout": "1500ms",
        }
    }


def test_zed_in_both_forms(mcpd, home):
    servers = {
        "new": {"source": "custom", "command": "srv", "args": ["x"], "env": {"A": "1"}},
        "old": {"command": {"path": "srv", "args": ["x"], "env": {"A": "1"}}, "settings": {}},
        "plugin": {"source": "extension", "settings": {}},
    }
    put(home / ".config/zed/settings.json", {"context_servers": servers})
    assert "from an extension" in mcpd("import", "zed").stdout
    table = {"command": "srv", "args": ["x"], "env": {"A": "1"}}
    assert saved(mcpd) == {"new": table, "old": table}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("file", ["opencode.jsonc", "copy.json"])
def test_opencode_in_both_forms(mcpd, project, is_nested, file):
    entry = {"type": "local", "command": ["srv", "{env:A}"], "environment": {"B": "{env:C}"}}
    servers = {"servers": entry, "off": entry | {"enabled": False}}
    mcpd("import", put(project / file, {"mcp": {"servers": servers} if is_nested else servers}))
    assert saved(mcpd) == {
        "servers": {
            "command": "srv",
            "args": ["${A:-}"],
            "cwd": str(project),
            "env": {"B": "${C:-}"},
        }
    }


def test_the_server_gets_what_windsurf_would_give_it(mcpd, home):
    (home / "it's a key").write_bytes(SECRET.encode() + b"\r\n")
    env = {
        "AUTH": "Bearer '${file:~/it's a key}' ${env:WHO}",
        "PRICE": "$${env:WHO} ${WHO} $${WHO}",
        "PATH": "/opt/x:${env:PATH}",
    }
    servers = {"p": puppet(env=env), "in args": puppet("${file:~/key}")}
    put(home / ".codeium/windsurf/mcp_config.json", {"mcpServers": servers})
    assert "not into a command line" in mcpd("import", "windsurf").stdout
    assert SECRET not in (mcpd.home / "servers.d/p.toml").read_text()
    seen = mcpd.json("call", "p", "about", env={"WHO": "me", "PATH": "/usr/bin:/bin"})["env"]
    assert {name: seen[name] for name in env} == {
        "AUTH": f"Bearer '{SECRET}' me",
        "PRICE": "$me ${WHO} $${WHO}",
        "PATH": f"/opt/x:{mcpd.env['PATH']}",
    }


@pytest.mark.slow
def test_imported_real_servers_answer(mcpd):
    servers = {"the time": {"command": time_server()[0]}, "all": {"command": everything()[0]}}
    mcpd("import", put(mcpd.folder / "hosts.json", {"mcpServers": servers}))
    answer = mcpd.json("call", "the-time", "get_current_time", "timezone=Asia/Tokyo")
    assert answer["timezone"] == "Asia/Tokyo"
    assert "hello" in mcpd("call", "all", "echo", "message=hello").stdout


def test_a_running_daemon_picks_them_up_and_keeps_its_own(mcpd, project):
    mcpd("new", "p", "--", *DEMO)
    pid = mcpd.status("p")["pid"]
    servers = {"p": puppet(), "broken": {"command": "no-such-command"}}
    done = mcpd("import", put(project / ".mcp.json", {"mcpServers": servers}))
    assert mcpd.status("p")["pid"] == pid and mcpd.status("p-my-app")["state"] == "ready"
    assert mcpd.json("call", "p-my-app", "about")["cwd"] == str(project)
    assert "broken is saved, but" in done.stderr and "command not found" in done.stderr


def test_importing_twice_changes_nothing(mcpd, home):
    mcpd.configure(a={"command": "mine"})
    servers = {
        "a": {"command": "one", "env": {"K": "${env:K}", "PATH": "/x:${env:PATH}"}},
        "A": {"command": "two"},
        "a b": {"command": "three"},
        "a-b": {"command": "four"},
        "日本語": {"command": "five"},
        "../" + "x" * 70: {"command": "six"},
    }
    put(home / ".cursor/mcp.json", {"mcpServers": servers})
    mcpd("import", "cursor")
    assert {name: table["command"] for name, table in saved(mcpd).items()} == {
        "a-cursor": "one",
        "A-cursor-2": "two",
        "a-b": "three",
        "a-b-cursor": "four",
        "server": "five",
        "x" * 64: "six",
    }
    file = mcpd.home / "servers.d/a-cursor.toml"
    file.write_text(
        file.read_text().replace("args =", 'env_file = "~/k.env"\ndeny_tools = ["x"]\nargs =')
    )
    before = snapshot(mcpd.folder)
    done = mcpd("import", "cursor", env={"PATH": "/another/shell"})
    assert snapshot(mcpd.folder) == before and done.stdout.count("unchanged") == 6
    assert len(mcpd.json("ls", "--json")) == 7


def test_two_hosts_share_a_server_unless_their_accounts_differ(mcpd, home):
    for folder, token in ((".cursor/mcp.json", "one"), (".gemini/settings.json", "two")):
        servers = {"same": {"command": "srv"}, "git": {"command": "srv", "env": {"T": token}}}
        mcpd("import", put(home / folder, {"mcpServers": servers}))
    assert sorted(saved(mcpd)) == ["git", "git-gemini", "same"]


def test_share_also_changes_what_was_imported_before(mcpd, home):
    put(home / ".cursor/mcp.json", {"mcpServers": {"p": puppet()}})
    mcpd("import", "cursor", "--rewrite", "--share", "cwd")
    assert mcpd.json("call", "p", "about")["cwd"] == str(mcpd.folder)
    file = mcpd.home / "servers.d/p.toml"
    file.write_text("# my note\n" + file.read_text())
    assert "updated" in mcpd("import", "cursor", "--share", "none").stdout
    assert mcpd.status("p")["share"] == "none" and "# my note" in file.read_text()


def test_a_bad_entry_is_skipped_and_the_rest_loads(mcpd):
    bad = [
        *(None, [], {}, {"command": ""}, {"command": [[]]}, {"command": {}}, {"type": []}),
        *({"command": "x", "args": args} for args in ("a", [None], ["\0"], ["\ud800"])),
        *({"command": "x", "env": env} for env in (["A"], {"A": {}}, {f"A={SECRET}": ""})),
        {"command": "x", "cwd": ["a"]},
        {"command": "${A:-${B}}"},
    ]
    servers = {f"\x1b[2J{n}": entry for n, entry in enumerate(bad)} | {"good": {"command": "x"}}
    done = mcpd("import", put(mcpd.folder / "x.json", {"mcpServers": servers}))
    assert done.stdout.count("skipped: ") == len(bad)
    assert "\x1b" not in done.stdout and SECRET not in done.stdout
    assert [server["name"] for server in mcpd.json("ls", "--json")] == ["good"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["curser"], "did you mean 'cursor'?"),
        (["zed"], "Zed has no config at"),
        (["gone.json"], "gone.json: No such file"),
        (["./home"], "Is a directory"),
        (["broken.json"], "broken.json: invalid JSON at line 2"),
        (["broken.toml"], "broken.toml: invalid TOML"),
        (["latin.json"], "line 1 is not valid UTF-8"),
        (["list.json"], "no MCP servers in"),
        (["list.json", "--undo"], "nothing to undo"),
        (["--rewrite"], "needs a FILE or a CLIENT"),
        (["zed", "--undo", "--rewrite"], "does not go with"),
        (["zed", "--share", "some"], "takes all, cwd or none"),
    ],
)
def test_bad_input_gets_one_message(mcpd, words, cause):
    put(mcpd.folder / "broken.json", f'{{"mcpServers":\n{SECRET}}}')
    put(mcpd.folder / "broken.toml", f"token = {SECRET}")
    put(mcpd.folder / "list.json", "[]")
    (mcpd.folder / "latin.json").write_bytes(b'{"caf\xe9": 1}')
    done = mcpd("import", *words, status=2)
    assert cause in done.stderr and done.stderr.count("\n") == 1 and SECRET not in done.stderr
    assert not saved(mcpd)


def test_with_no_argument_it_lists_and_changes_nothing(mcpd, home, project):
    assert mcpd("import").stdout == ""
    put(home / ".cursor/mcp.json", {"mcpServers": {"a": {"command": "x"}, "b": {"url": "u"}}})
    put(project / ".vscode/mcp.json", {"servers": {"c": {"command": "x"}}})
    put(home / ".gemini/settings.json", "{oops")
    before = snapshot(mcpd.folder)
    done = mcpd("import", cwd=project)
    assert [" ".join(line.split()) for line in done.stdout.splitlines()[1:]] == [
        f"cursor {home}/.cursor/mcp.json a, b (would be skipped)",
        f"vscode {project}/.vscode/mcp.json c",
    ]
    assert "settings.json: invalid JSON" in done.stderr and snapshot(mcpd.folder) == before


def test_a_secret_is_not_shown_and_its_copies_are_private(mcpd, home):
    servers = {
        "p": puppet(env={"API_KEY": SECRET}),
        "other": puppet(),
        "broken": {"command": "no-such-command", "args": ["--token", SECRET]},
        "web": {"url": f"https://example.invalid/?key={SECRET}"},
    }
    put(home / ".cursor/mcp.json", {"mcpServers": servers})
    mcpd("daemon", "start")
    for words in (["import"], ["import", "cursor", "--rewrite"], ["ls", "--json"], ["status", "p"]):
        done = mcpd(*words, umask=0)
        assert SECRET not in done.stdout + done.stderr
    assert SECRET not in mcpd("call", "other", "about").stdout
    assert mcpd.json("call", "p", "about")["env"]["API_KEY"] == SECRET
    copies = [path for path, (data, _) in snapshot(mcpd.home).items() if SECRET.encode() in data]
    assert len(copies) == 4  # two servers, the backup and its record
    for path in copies:
        assert [stat.S_IMODE(part.stat().st_mode) for part in (path, path.parent)] == [0o600, 0o700]


@pytest.mark.parametrize(
    ("file", "text", "args"),
    [
        ("COPY.TOML", 'mcp_servers.a = { command = "x", args = ["${A}"] }', ["$${A}"]),
        ("settings.json", {"mcpServers": {"a": {"command": "x", "args": ["$A"]}}}, ["${A:-$A}"]),
        ("x.json", {"mcpServers": {"a": {"command": "x", "args": ["$A${env:B}"]}}}, ["$A${B}"]),
        ("x.json", {"mcp": {"servers": {"a": {"command": "x", "args": ["${/}"]}}}}, ["/"]),
        ("x.json", {"context_servers": {"a": {"command": "x", "args": ["${A}"]}}}, ["$${A}"]),
    ],
)
def test_a_file_in_another_place_is_known_by_its_content(mcpd, project, file, text, args):
    mcpd("import", put(project / file, text))
    assert saved(mcpd) == {"a": {"command": "x", "args": args, "cwd": str(project), "env": {}}}


def test_a_server_that_cannot_start_shows_its_stderr(mcpd, home):
    entry = {"command": "sh", "args": ["-c", "echo the licence has run out >&2; exit 2"]}
    mcpd("daemon", "start")
    done = mcpd("import", put(home / ".cursor/mcp.json", {"mcpServers": {"a": entry}}))
    assert "exited with status 2" in done.stderr and "  the licence has run out" in done.stderr
