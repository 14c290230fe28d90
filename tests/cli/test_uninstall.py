"""Arriving and leaving: each step names the next, and `uninstall` takes all of them back."""

import json
import re
import shlex
from pathlib import Path

import pytest
import tomli_w
from pty_support import ENTER, Terminal
from support import PUPPET, text_of

SECRET = "s3cret-value-123"
ENTRY = {"command": PUPPET[0], "args": PUPPET[1:], "env": {"API_KEY": SECRET}}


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
    assert all(file.read_text() == hosts[file] for file in others)
    assert [server["name"] for server in mcpd.json("ls", "--json")] == ["one"]
    broken.write_text(rewritten)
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
