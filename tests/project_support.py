"""Checkouts whose files declare the witness server."""

import json
import subprocess

import tomli_w
from sharing_support import WITNESS


def entry(*args, **settings):
    return {"command": WITNESS[0], "args": [*WITNESS[1:], *args], **settings}


def declare(folder, **servers):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "mcpd.toml").write_text(tomli_w.dumps({"servers": servers}))
    return folder


def declare_for_hosts(folder, **servers):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".mcp.json").write_text(json.dumps({"mcpServers": servers}, indent=2))
    return folder


def configure(mcpd, **sections):
    home = mcpd.folder / mcpd.env["MCPD_HOME"]
    home.mkdir(mode=0o700, exist_ok=True)
    (home / "config.toml").write_text(tomli_w.dumps(sections))


def about(mcpd, name, cwd, **options):
    return mcpd.json("call", name, "about", cwd=cwd, **options)


def listed(mcpd, cwd, *words):
    return [(each["name"], each["project"]) for each in mcpd.json("ls", "--json", *words, cwd=cwd)]


def members(host):
    tools = host.ask("tools/list", {})["result"]["tools"]
    return sorted({tool["name"].partition("__")[0] for tool in tools})


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", *identity, "-C", folder, *words], capture_output=True, text=True, check=True
    )
    return done.stdout


def commit(folder):
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change the servers")
    return folder
