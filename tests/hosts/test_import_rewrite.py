"""`mcpd import --rewrite` and `--undo`."""

import json
import os
import re
import stat
import subprocess
import tomllib

import pytest
from support import MCPD, PUPPET, request, time_server

from mcpd.hosts.formats import jsonc

CLAUDE = """{
  "numStartups": 12345678901234567890123,
  "mcpServers": {
    "my café": {
      "command": "srv", // note 1
      "args": [
        "-y", // note 2
        /* note 3 */ "pkg"
      ],
      "env": {
        // note 4
        "PORT": 1.10,
        "TOKEN": "abc" // note 5
      },
      "autoApprove": ["x"]
    },
    "bare": {
      "command": "bare" // note 6
    },
    "web": {"url": "https://example.invalid//mcp"}
  }
}
"""
VS_CODE = """// note 1
{"servers": {
\t"my café": {"envFile": "a", "command": "srv", "env": {"A": null}, "envFile": ".env"},
\t"bare": {
\t\t"command": "bare",
\t},
},}"""
ZED = """{"theme": "x", /* note 1 */ "context_servers": {
  "my café": {"command": {"path": "srv", "args": ["a"], "env": null}, "settings": {}},
  "bare": {"command": "bare", "args": []}}}
"""
OPENCODE = """{"mcp": { // note 1
  "my café": {"type": "local", "command": ["srv", "a"], "environment": {"A": "b"}},
  "bare": {"type": "local", "command": ["bare"], "enabled": true}
}}
"""
CODEX = """model = "m" # note 1

[mcp_servers."my café"]
command = 'srv' # note 2
args = [
  "-y#", # note 3
  "pkg",
]
tool_timeout_sec = 1.50

[projects."/x"]
trust_level = "trusted"

[mcp_servers."my café".env]
# note 4
TOKEN = "abc" # note 5

# note 6
[mcp_servers.bare]
command = "bare\""""
CODEX_INLINE = """[mcp_servers]
"my café" = { command = "srv", env = { A = "b", C = "d" } } # note 1
bare.command = "bare"
bare.env.A = "b"
"""
FILES = {
    "claude": (".claude.json", CLAUDE, "mcpServers"),
    "vscode": ("app/.vscode/mcp.json", VS_CODE, "servers"),
    "zed": (".config/zed/settings.json", ZED, "context_servers"),
    "opencode": (".config/opencode/opencode.jsonc", OPENCODE, "mcp"),
    "codex": (".codex/config.toml", CODEX, "mcp_servers"),
    "codex-inline": (".codex/config.toml", CODEX_INLINE, "mcp_servers"),
}
SAVED_AS = [("", "\n", "utf-8"), ("\ufeff", "\r\n", "utf-8"), ("\ufeff", "\r\n", "utf-16-be")]


def install(mcpd, host, content=None):
    file = mcpd.folder / "home" / FILES[host][0]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content or FILES[host][1].encode())
    return file


def read(host, text):
    return (tomllib if host.startswith("codex") else jsonc).loads(text)


def launch(entry):
    """As the host would read it."""
    if isinstance(entry["command"], dict):
        return launch(entry["command"] | {"command": entry["command"]["path"]})
    if isinstance(entry["command"], list):
        return entry["command"], entry.get("environment")
    return [entry["command"], *entry["args"]], entry.get("env")


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


@pytest.mark.parametrize(("bom", "newline", "encoding"), SAVED_AS)
@pytest.mark.parametrize("host", FILES)
def test_rewrite_keeps_the_rest_and_undo_gives_the_same_bytes(mcpd, host, bom, newline, encoding):
    _, clean, section = FILES[host]
    original = (bom + clean.replace("\n", newline)).encode(encoding)
    file = install(mcpd, host, original)
    backup = re.search("The backup is (.*);", mcpd("import", file, "--rewrite").stderr)[1]
    with open(backup, "rb") as copy:
        assert copy.read() == original
    text = file.read_bytes().decode(encoding)
    assert text.startswith(bom) and set(re.findall("\r?\n", text)) == {newline}
    assert sorted(re.findall(r"note \d", text)) == re.findall(r"note \d", clean)
    before, after = read(host, clean), read(host, text.removeprefix(bom))
    for key, name in (("my café", "my-cafe"), ("bare", "bare")):
        old, new = before[section].pop(key), after[section].pop(key)
        assert launch(new) == ([MCPD, "connect", name], {"MCPD_HOME": str(mcpd.home)})
        others = old.keys() - {"command", "args", "env", "environment", "envFile"}
        assert all(new[other] == old[other] for other in others) and "envFile" not in new
    assert before == after
    assert mcpd("import", file, "--rewrite").stdout.count("unchanged") == 2
    assert file.read_bytes().decode(encoding) == text
    mcpd("import", file, "--undo")
    assert file.read_bytes() == original
    assert not list(mcpd.home.glob("state/imports/*"))


@pytest.mark.parametrize("host", FILES)
def test_without_mcpd_home_no_variable_is_left_in_the_entry(mcpd, host):
    del mcpd.env["MCPD_HOME"]
    file = install(mcpd, host)
    mcpd("import", file, "--rewrite")
    servers = read(host, file.read_text())[FILES[host][2]]
    assert not launch(servers["my café"])[1] and not launch(servers["bare"])[1]
    mcpd("import", file, "--undo")
    assert file.read_text() == FILES[host][1]


@pytest.mark.parametrize("host", FILES)
def test_undo_keeps_edits_around_the_entries_byte_for_byte(mcpd, host):
    file = install(mcpd, host)
    mcpd("import", file, "--rewrite")
    mark = "# mine\n" if host.startswith("codex") else "// mine\n"
    file.write_text(f"{mark}{file.read_text()}\n{mark}")
    mcpd("import", file, "--undo")
    assert file.read_text() == f"{mark}{FILES[host][1]}\n{mark}"


@pytest.mark.parametrize("host", ["claude", "vscode", "zed", "opencode"])
def test_undo_after_the_host_has_written_the_file_anew(mcpd, host):
    file, section = install(mcpd, host), FILES[host][2]
    mcpd("import", file, "--rewrite")
    data, expected = jsonc.loads(file.read_text()), jsonc.loads(FILES[host][1])
    for each in (data, expected):
        each[section]["renamed"] = each[section].pop("bare") | {"disabled": True}
        each[section]["added"] = {"command": "new"}
    file.write_text(json.dumps(data, indent=8, sort_keys=True))
    mcpd("import", file, "--undo")
    assert jsonc.loads(file.read_text()) == expected


@pytest.mark.parametrize(
    ("host", "old", "new"),
    [
        ("claude", '"MCPD_HOME":', '"DEBUG": "1", /* mine */ "MCPD_HOME":'),
        ("codex", "MCPD_HOME =", 'DEBUG = "1" # mine\nMCPD_HOME ='),
    ],
)
def test_undo_keeps_edits_inside_an_entry(mcpd, host, old, new):
    file, section = install(mcpd, host), FILES[host][2]
    mcpd("import", file, "--rewrite")
    replace(file, old, new)
    mcpd("import", file, "--undo")
    expected = read(host, FILES[host][1])
    expected[section]["my café"]["env"]["DEBUG"] = "1"
    assert read(host, file.read_text()) == expected and "mine" in file.read_text()
    assert len(re.findall(r"note \d", file.read_text())) == 6


def test_undo_leaves_an_entry_that_runs_something_else_now(mcpd):
    file = install(mcpd, "claude")
    mcpd("import", file, "--rewrite")
    replace(file, '["connect", "bare"]', '["mine"]')
    backup = re.search("bare was changed .* see (.*)", mcpd("import", file, "--undo").stderr)[1]
    servers = jsonc.loads(file.read_text())["mcpServers"]
    assert servers["bare"]["args"] == ["mine"] and servers["my café"]["command"] == "srv"
    with open(backup) as copy:
        assert copy.read() == CLAUDE


@pytest.mark.parametrize("own", ["", "mcp_optional_startup_grace_ms = 0\n"])
def test_a_longer_wait_is_advised_for_codex_unless_the_user_has_chosen_one(mcpd, own):
    install(mcpd, "codex", (own + CODEX).encode())
    said = mcpd("import", "codex", "--rewrite").stderr
    assert ("mcp_optional_startup_grace_ms = 3000" in said) == (not own)


def test_one_undo_takes_back_several_rewrites(mcpd):
    file, later = install(mcpd, "claude"), '"later": {"command": "later"},\n"web":'
    mcpd("import", "claude-code", "--rewrite")
    replace(file, '"web":', later)
    mcpd("import", "claude-code", "--rewrite")
    assert file.read_text().count('"connect"') == 3
    mcpd("import", "claude-code", "--undo")
    assert file.read_text() == CLAUDE.replace('"web":', later)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_links_and_the_mode_stay(mcpd, link):
    real, file = mcpd.folder / "dotfile", mcpd.folder / "home/.claude.json"
    real.write_text(CLAUDE)
    real.chmod(0o640)
    link(real, file)
    for flag, is_rewritten in (("--rewrite", True), ("--undo", False)):
        mcpd("import", "claude-code", flag)
        assert file.samefile(real) and stat.S_IMODE(real.stat().st_mode) == 0o640
        assert (real.read_text() != CLAUDE) == is_rewritten


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
def test_a_read_only_file_is_refused(mcpd):
    file = install(mcpd, "claude")
    file.chmod(0o444)
    assert f"{file}: Permission denied" in mcpd("import", file, "--rewrite", status=2).stderr
    assert file.read_text() == CLAUDE
    assert "nothing to undo" in mcpd("import", file, "--undo", status=2).stderr


@pytest.mark.slow
def test_a_pipe_is_imported_but_not_rewritten(mcpd):
    text = json.dumps({"mcpServers": {"p": {"command": PUPPET[0], "args": PUPPET[1:]}}})
    done = mcpd("import", "/dev/stdin", "--rewrite", input=text, status=2)
    assert "no regular file" in done.stderr
    assert mcpd.json("call", "p", "about")["cwd"] == mcpd.env["HOME"]


@pytest.mark.slow
def test_a_host_reaches_a_real_server_through_the_rewritten_entry(mcpd):
    servers = {"mcpServers": {"time": {"command": time_server()[0]}}}
    file = install(mcpd, "claude", json.dumps(servers).encode())
    mcpd("import", "claude-code", "--rewrite")
    command, env = launch(json.loads(file.read_text())["mcpServers"]["time"])
    with subprocess.Popen(
        command,
        env={"HOME": mcpd.env["HOME"], "PATH": "/usr/bin:/bin"} | env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as host:
        print(json.dumps(request(1, "tools/list")), file=host.stdin, flush=True)
        assert "get_current_time" in host.stdout.readline()
    assert mcpd.status("time")["state"] == "ready"


def test_a_record_that_cannot_be_read_holds_up_no_other_undo(mcpd):
    file = install(mcpd, "claude")
    mcpd("import", file, "--rewrite")
    (record,) = mcpd.folder.rglob("rewrites.json")
    (record.parent.with_name("0") / record.name).mkdir(parents=True)
    assert "cannot read" in mcpd("import", "--undo", status=2).stderr
    assert file.read_text() == CLAUDE
