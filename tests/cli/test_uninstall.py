"""Arriving and leaving: each step names the next, and `uninstall` takes all of them back."""

import json
import os
import re
import shlex
import sys
from codecs import BOM_UTF8
from pathlib import Path

import pytest
import tomli_w
from pty_support import ENTER, Terminal
from support import PUPPET, text_of, wait_for

from mcpd.config import files
from mcpd.daemon.search import model
from mcpd.oauth import store

SECRET = "s3cret-value-123"
ENTRY = {"command": PUPPET[0], "args": PUPPET[1:], "env": {"API_KEY": SECRET}}
NAMED_LIKE_MCPDS = (
    *("logs/app.log", "logs/app.log.1", "serve-token", "logins/app.json", "accepted/app.json"),
    *("cache/app.json", "cache/app/data", "history/bash", "homes/ada/notes", "projects/app/main.c"),
    *("search/model.json", "search/model/model.onnx", "search/index", ".draft-letter"),
    *("cache/app/main-0123abcd.json", "cache/app/handshake.json", "output/main-0123abcd.js"),
)


@pytest.fixture
def hosts(mcpd):
    """Three hosts' files with their texts, for a user who has no MCPD_HOME."""
    del mcpd.env["MCPD_HOME"]
    home = Path(mcpd.env["HOME"])
    texts = {
        home / ".cursor/mcp.json": "// mine\n" + json.dumps({"mcpServers": {"one": ENTRY}}),
        home / ".codex/config.toml": tomli_w.dumps({"mcp_servers": {"two": ENTRY}}),
        home / ".qwen/settings.json": json.dumps({"mcpServers": {"three": ENTRY}}, indent=2),
    }
    for file, text in texts.items():
        file.parent.mkdir()
        file.write_text(text)
    return texts


def rewrite_all(mcpd):
    for host in ("cursor", "codex", "qwen"):
        mcpd("import", host, "--rewrite")


def files_of(mcpd):
    home = Path(mcpd.env["HOME"])
    return {path: path.read_text() for path in home.rglob("*") if path.is_file()}


def test_from_an_empty_list_to_a_clean_machine(mcpd, hosts):
    assert "mcpd import" in mcpd("ls").stderr and "mcpd import" in mcpd("doctor").stdout
    told = mcpd("import").stderr
    told = mcpd(*shlex.split(re.search("run: mcpd (.*)", told)[1])).stderr
    assert "mcpd tools one" in told and "mcpd service install" in told
    rewrite_all(mcpd)
    mcpd("add", "added", "--env", f"API_KEY={SECRET}", "--", *PUPPET)
    mcpd("serve", "--print-token")
    host = mcpd.connect("two")
    assert text_of(host.call("echo", message="hi")) == "hi"
    host.close()
    host.process.wait()
    config = Path(mcpd.env["HOME"], ".config/mcpd")
    own = {config / "config.toml": "# mine\n", config / "servers.d/x.toml": "[servers]\n"}
    for file, text in own.items():
        file.write_text(text)

    refusal = mcpd("uninstall", "--purge", status=2).stderr
    assert "--yes" in refusal and f"delete {config}/servers.d/added.toml" in refusal
    assert all(f"restore {file}" in refusal for file in hosts) and mcpd.daemons()
    assert mcpd.json("uninstall", "--purge", "--yes", "--json")["left"] == []
    assert files_of(mcpd) == hosts | own and not mcpd.processes()
    assert "nothing to take back" in mcpd("uninstall", "--purge").stderr


def test_without_purge_it_asks_and_the_servers_stay(mcpd, hosts):
    rewrite_all(mcpd)
    for answer, status in (("", 2), ("y", 0)):
        assert all(file.read_text() != text for file, text in hosts.items())
        with Terminal(mcpd, "uninstall") as terminal:
            terminal.shows("Go on?")
            terminal.type(answer + ENTER)
            terminal.ends(status)
    assert hosts.items() <= files_of(mcpd).items()
    assert len(mcpd.json("ls", "--json")) == 3


def test_a_file_that_cannot_be_restored_keeps_its_backup_and_its_server(mcpd, hosts):
    moved = {"XDG_STATE_HOME": str(Path(mcpd.env["HOME"], "moved"))}
    mcpd("import", "cursor", "--rewrite", env=moved)
    rewrite_all(mcpd)
    broken, *others = hosts
    rewritten = broken.read_text()
    broken.write_text(rewritten + "oops")
    done = mcpd("uninstall", "--purge", "--yes", "--json", status=2)
    assert json.loads(done.stdout)["left"][0] == str(broken) and "invalid JSON" in done.stderr
    assert "Nothing was purged" in done.stderr and "by hand" not in done.stderr
    assert all(file.read_text() == hosts[file] for file in others)
    assert "one" in [server["name"] for server in mcpd.json("ls", "--json")]
    broken.write_text(rewritten)
    mcpd("uninstall", "--purge", "--yes")
    assert files_of(mcpd) == hosts


@pytest.mark.parametrize("first", ["uninstall --purge --yes", "import cursor --rewrite"])
def test_the_draft_of_a_killed_command_outlasts_no_purge(mcpd, hosts, first):
    if first.startswith("uninstall"):
        rewrite_all(mcpd)
    dying = "import os; from mcpd import cli; os.replace = lambda *_: os._exit(9); cli.main()"
    mcpd.shell(f"{shlex.join([sys.executable, '-c', dying])} {first}", status=9)
    assert list(mcpd.folder.rglob(".draft-*"))
    mcpd("uninstall", "--purge", "--yes")
    assert files_of(mcpd) == hosts


def test_the_backup_of_a_file_that_is_gone_stays(mcpd, hosts):
    mcpd("import", "cursor", "--rewrite")
    file = next(iter(hosts))
    file.unlink()
    assert "backups" in mcpd("uninstall", "--purge", "--yes").stderr
    assert hosts[file] in files_of(mcpd).values()


def test_an_entry_that_has_lost_its_server(mcpd, hosts):
    rewrite_all(mcpd)
    warning = mcpd("rm", "two").stderr
    assert "config.toml still needs two" in warning and "mcpd import codex --undo" in warning
    said = mcpd("doctor", status=1).stdout
    assert said.count("FAULT") == 1 and "needs the server two" in said
    mcpd("import", "--undo")
    assert hosts.items() <= files_of(mcpd).items()
    mcpd("doctor")
    assert mcpd("rm", "one").stderr == ""


def test_a_home_that_holds_other_things_keeps_them(mcpd, tmp_path):
    home, elsewhere = Path(mcpd.env["MCPD_HOME"]), tmp_path / "elsewhere"
    mcpd("add", "added", "--", *PUPPET)
    mcpd("add", "extended", "--", *PUPPET)
    mcpd("call", "added", "echo", "message=" + "x" * 99, "--max-output", "9")
    extended = home / "servers.d/extended.toml"
    texts = {extended: extended.read_text() + '[servers.mine]\ncommand = "mine"\n'}
    names = ("notes.txt", "folders.json", "run/job.sh", "state/app.db", "state/logs/notes.txt")
    names += ("run/processes/1.json", "run/servers/web.sock", "state/output/report.txt")
    names += tuple(f"state/{name}" for name in NAMED_LIKE_MCPDS)
    texts |= {home / name: "mine" for name in names}
    texts[elsewhere / "mine.jsonl"] = "mine"
    elsewhere.mkdir()
    (home / "state/recordings").symlink_to(elsewhere)
    for file, text in texts.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        os.utime(file, (0, 0))
    mcpd("call", "added", "echo", "message=" + "x" * 99, "--max-output", "9")

    said = mcpd("uninstall", "--purge", "--yes").stderr
    found = [path for path in (*home.rglob("*"), *elsewhere.iterdir()) if path.is_file()]
    assert {path: path.read_text() for path in found} == texts
    assert f"{home}/state/recordings" in said.partition("did not write")[2]


def test_a_purge_knows_each_kind_of_file_that_mcpd_writes(mcpd):
    home = Path(mcpd.env["MCPD_HOME"])
    mcpd("add", "p", "--set", "record=true", "--set", "pin=true", "--", *PUPPET)
    mcpd("diff", "p")
    mcpd("serve", "--print-token")
    host = mcpd.connect("p")
    host.initialize()
    host.close()
    host.process.wait()
    (mcpd.folder / "mcpd.toml").write_text("")
    mcpd("trust", mcpd.folder)
    with Terminal(mcpd, "attach", "p") as console:
        console.shows("p>")
        console.type("echo message=hello" + ENTER)
        wait_for((home / "state/history/p").exists)
        wait_for((home / "state/history/p").read_text)
    files.write_record(store.login_file(home / "state", "p"), store._File(1, []))
    model.choose(home / "state", home / "state/search/model")
    for name in ("homes/p/.cache/go", "search/model/.cache/huggingface", "cache/emptied"):
        (home / "state" / name).mkdir(parents=True)
    mcpd("uninstall", "--purge", "--yes")
    assert not home.exists(), list(home.rglob("*"))


def test_a_damaged_record_keeps_the_servers_that_it_would_name(mcpd, hosts):
    mcpd("import", "cursor", "--rewrite")
    (record,) = Path(mcpd.env["HOME"]).rglob("rewrites.json")
    record.write_text("{")
    before = files_of(mcpd)
    assert "damaged" in mcpd("uninstall", "--purge", "--yes", status=2).stderr
    assert files_of(mcpd) == before


def test_an_import_edits_a_linked_file_where_it_is(mcpd, hosts, tmp_path):
    mcpd("import", "cursor")
    link, kept = Path(mcpd.env["HOME"], ".config/mcpd/servers.d/one.toml"), tmp_path / "one.toml"
    kept.write_text(link.read_text(), encoding="utf-8-sig", newline="\r\n")
    link.unlink()
    link.symlink_to(kept)
    mcpd("import", "cursor", "--share", "none")
    content = kept.read_bytes()
    assert link.is_symlink() and b'share = "none"' in content
    assert content.startswith(BOM_UTF8) and content.count(b"\n") == content.count(b"\r\n")
