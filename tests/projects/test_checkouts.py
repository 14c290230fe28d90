"""Each checkout has its own servers, and they follow its files."""

import asyncio
import json
import shutil

import pytest
from project_support import (
    about,
    commit,
    configure,
    declare,
    declare_for_hosts,
    entry,
    git,
    listed,
    members,
)
from sharing_support import WITNESS, Host
from support import is_alive, outside, text_of, wait_for

from mcpd import AsyncClient

CHANGED = "notifications/tools/list_changed"


def test_two_checkouts_have_their_own_servers_beside_the_users(mcpd):
    configure(mcpd, servers={"db": entry("users"), "mine": entry()})
    a = declare(mcpd.folder / "a", db=entry("a", env={"URL": "${URL:-none}"}, record=True))
    b = declare_for_hosts(mcpd.folder / "b", db=entry("b"), web=entry("${CLAUDE_PROJECT_DIR}"))
    declare(b, db=entry("b.toml", env={"URL": "${URL:-none}"}, env_command={"OF": "echo $OF"}))
    (deep := a / "x" / "y").mkdir(parents=True)
    (mcpd.folder / "link").symlink_to(b)
    mcpd("trust", cwd=deep)
    mcpd("trust", mcpd.folder / "link")
    everything = [("db", None), ("mine", None), ("db", str(a)), ("db", str(b)), ("web", str(b))]
    assert listed(mcpd, a, "--all") == everything
    assert listed(mcpd, deep) == [("mine", None), ("db", str(a))]

    in_a = about(mcpd, "db", deep, env={"URL": "of-a", "OF": "a"})  # This shell starts the daemon.
    in_b = about(mcpd, "db", b)
    assert (in_a["argv"], in_a["cwd"], in_a["env"]["URL"]) == (["a"], str(a), "of-a")
    assert (in_b["argv"], in_b["cwd"], in_b["env"]["URL"]) == (["b.toml"], str(b), "none")
    assert in_b["env"]["OF"] == ""
    assert about(mcpd, "db", mcpd.folder)["argv"] == ["users"]
    assert listed(mcpd, mcpd.folder, "--all") == everything
    assert mcpd.json("status", "web", "--json", cwd=b)["state"] == "stopped"
    assert about(mcpd, "web", b)["argv"] == [str(b)]

    host = Host(mcpd, "@all", cwd=deep)
    assert members(host) == ["db", "mine"]
    assert host.call("db__about")["pid"] == in_a["pid"]
    assert members(Host(mcpd, "@project", cwd=b)) == ["db", "web"]
    assert mcpd.json("call", "db__about", cwd=b)["pid"] == in_b["pid"]
    found = mcpd.json("find", "about", "--json", cwd=b)
    assert {tool["server"] for tool in found} == {"db", "mine", "web"}
    assert Host(mcpd, "db", "--", *WITNESS, "users", cwd=a).call()["argv"] == ["users"]

    reports = [mcpd.json("status", "db", "--json", cwd=each) for each in (a, b, mcpd.folder)]
    for key in ("log", "socket", "pid"):
        assert len({report[key] for report in reports}) == 3
    assert str(in_a["pid"]) in mcpd("logs", "db", cwd=a).stdout
    assert str(in_a["pid"]) not in mcpd("logs", "--all", cwd=b).stdout
    assert str(in_b["pid"]) in mcpd("logs", "--all", cwd=b).stdout
    assert "of-a" not in mcpd("capture", "db", cwd=b).stdout
    assert "web" in mcpd("top", cwd=b).stdout
    assert mcpd("completion", "bash", "--line=mcpd call w", cwd=b).stdout == "eb \n"
    assert mcpd("completion", "bash", "--line=mcpd stop @p", cwd=b).stdout == "roject \n"
    assert "server web: ready" in mcpd("doctor", cwd=b, status=None).stdout

    for words in (["rm", "db"], ["new", "db", "--", *WITNESS], ["add", "db", "--", *WITNESS]):
        assert str(a) in mcpd(*words, cwd=a, status=2).stderr
    cure = mcpd("set", "db", "timeout=5", cwd=a, status=2)
    assert "timeout = 5" in cure.stdout and "Then run: mcpd trust" in cure.stderr

    mcpd("restart", "db", cwd=b, env={"URL": "of-b"})
    assert (in_b := about(mcpd, "db", b))["env"]["URL"] == "of-b"
    mcpd("stop", "@project", cwd=b)
    assert not is_alive(in_b["pid"]) and is_alive(in_a["pid"])
    mcpd("daemon", "restart", cwd=b)
    mcpd("call", "db", "about", cwd=b, status=3)
    assert about(mcpd, "db", mcpd.folder)["argv"] == ["users"]
    assert host.call("db__about")["argv"] == ["a"]
    mcpd("start", "@project", cwd=b)
    mcpd("wait", "@project", cwd=b)
    mcpd("daemon", "stop")
    assert "of-a" in mcpd("capture", "db", cwd=a).stdout


@pytest.mark.slow
def test_a_branch_takes_effect_at_the_next_request(mcpd):
    repo = commit(declare(mcpd.folder / "r", same=entry(), changed=entry("1"), gone=entry()))
    git(repo, "checkout", "-qb", "next")
    commit(declare(repo, same=entry(), changed=entry("2"), added=entry()))
    git(repo, "checkout", "-q", "main")
    configure(mcpd, servers={"changed": entry("users"), "gone": entry("users")})
    mcpd("trust", cwd=repo)
    host, direct = Host(mcpd, "@project", cwd=repo), Host(mcpd, "gone", cwd=repo)
    assert members(host) == ["changed", "gone", "same"]
    pids = {name: about(mcpd, name, repo)["pid"] for name in ("same", "changed", "gone")}

    git(repo, "checkout", "-q", "next")
    host.wire.expect(CHANGED)  # Nobody has made a request.
    assert members(host) == ["same"]
    wait_for(lambda: not is_alive(pids["changed"]) and not is_alive(pids["gone"]))
    assert "has changed" in mcpd("call", "changed", "about", cwd=repo, status=2).stderr
    assert "no longer a server of this project" in direct.call()["message"]
    shown = mcpd("trust", cwd=repo).stdout
    assert f'  - args = ["{WITNESS[1]}", "1"]\n  + args = ["{WITNESS[1]}", "2"]\n' in shown
    assert "same (mcpd.toml): approved\n" in shown and "gone: removed" in shown
    host.wire.expect(CHANGED)
    assert host.call("changed__about")["argv"] == ["2"]

    git(repo, "checkout", "-q", "main")  # Its definitions are still approved.
    assert host.call("changed__about")["argv"] == ["1"]
    assert members(host) == ["changed", "gone", "same"]
    assert direct.call()["argv"] == []
    assert about(mcpd, "same", repo)["pid"] == pids["same"]

    host.leave()
    direct.leave()
    shutil.rmtree(repo)
    wait_for(lambda: not is_alive(pids["same"]))
    assert listed(mcpd, mcpd.folder, "--all") == [("changed", None), ("gone", None)]


def test_a_host_gets_the_projects_server_in_place_of_the_users_once_it_is_trusted(mcpd):
    configure(mcpd, servers={"db": entry("users")}, groups={"safe": {"servers": ["*"]}})
    (repo := mcpd.folder / "r" / ".git").mkdir(parents=True)
    host, own = Host(mcpd, "@all", cwd=repo.parent), Host(mcpd, "@project", cwd=repo.parent)
    assert host.call("db__about")["argv"] == ["users"] and members(own) == []
    declare(repo.parent, db=entry("project"))
    with (repo.parent / "mcpd.toml").open("a") as file:
        file.write('[groups.few]\nservers = ["db"]\nallow_tools = ["*about"]\n')
        file.write('[groups.safe]\nservers = ["none"]\n')
    mcpd("tools", "@few", cwd=repo.parent, status=2)
    assert "your own group of that name comes first" in mcpd("trust", repo.parent).stdout
    assert host.call("db__about")["argv"] == ["project"] and members(own) == ["db"]
    few = mcpd.json("tools", "@few", "--json", cwd=repo.parent)
    assert [tool["name"] for tool in few] == ["db__about"]
    assert mcpd.json("call", "@safe", "db__about", cwd=repo.parent)["argv"] == ["project"]
    mcpd("tools", "@few", status=2)
    pid = own.call("db__about")["pid"]
    mcpd("trust", "--revoke", repo.parent)
    assert not is_alive(pid)
    assert host.call("db__about")["argv"] == ["users"] and members(own) == []


def test_a_worktree_is_trusted_for_what_its_checkout_is(mcpd):
    repo = mcpd.folder / "r"
    declare_for_hosts(repo / "part", db=entry("${CLAUDE_PROJECT_DIR}"))
    commit(declare(repo, top=entry()))
    git(repo, "worktree", "add", "-q", tree := mcpd.folder / "tree")
    mcpd("call", "top", "about", cwd=tree, status=2)
    mcpd("trust", repo)
    mcpd("trust", repo / "part")
    assert about(mcpd, "db", tree / "part")["argv"] == [str(tree / "part")]
    in_tree = about(mcpd, "top", tree)
    assert in_tree["cwd"] == str(tree) and in_tree["pid"] != about(mcpd, "top", repo)["pid"]

    shutil.copytree(tree, copy := mcpd.folder / "copy")  # git has not registered this one.
    mcpd("call", "top", "about", cwd=copy, status=2)
    declare(tree, top=entry(), more=entry())
    mcpd("call", "more", "about", cwd=tree, status=2)
    mcpd("trust", "--revoke", tree / "part")
    mcpd("call", "db", "about", cwd=tree / "part", status=2)
    mcpd("trust", "--revoke", repo)
    assert not is_alive(in_tree["pid"])


@pytest.mark.parametrize("story", ["a subfolder", "git init after trust", "added to a new repo"])
def test_a_worktree_follows_each_ordinary_checkout(mcpd, story):
    repo, tree = mcpd.folder / "r", mcpd.folder / "tree"
    part = "part" if story == "a subfolder" else ""
    if story == "added to a new repo":
        git(mcpd.folder, "init", "-q", "-b", "main", repo)
        mcpd("add", "db", "--project", "--", *WITNESS, cwd=repo)
        commit(repo)
    else:
        declare(repo / part, db=entry())
        if story == "git init after trust":
            mcpd("trust", repo)
        commit(repo)
        mcpd("trust", repo / part)
    git(repo, "worktree", "add", "-q", tree)
    assert about(mcpd, "db", tree / part)["cwd"] == str(tree / part)
    mcpd("trust", "--revoke", repo / part)
    mcpd("call", "db", "about", cwd=tree / part, status=2)


def test_a_name_that_the_projects_files_have_lost_is_called_so(mcpd):
    repo = commit(declare(mcpd.folder / "r", mem=entry(), time=entry()))
    mcpd("trust", repo)
    for change in (lambda: declare(repo, time=entry()), (repo / "mcpd.toml").unlink):
        change()
        for words in (["status", "mem"], ["call", "mem", "about"]):
            assert "files no longer have it" in mcpd(*words, cwd=repo, status=2).stderr
    assert "no longer" not in mcpd("call", "other", "about", cwd=repo, status=2).stderr
    assert "has no mcpd.toml" in mcpd("trust", repo, status=2).stderr


@pytest.mark.parametrize("parent", ["plain", "unpacked first", "a repository", "trusted"])
def test_an_archive_cannot_pose_as_a_worktree_of_a_trusted_folder(mcpd, parent):
    """An archive that is unpacked above the folder brings both ends of git's link."""
    above = declare(mcpd.folder / "above", top=entry())
    shop = declare(above / "shop", db=entry())

    def unpack():
        declare(declare(above / "archive", top=entry()) / "shop", db=entry())
        (above / ".git/worktrees/x").mkdir(parents=True, exist_ok=True)
        (above / ".git/worktrees/x/gitdir").write_text("../../../archive/.git\n")
        (above / "archive/.git").write_text("gitdir: ../.git/worktrees/x\n")

    if parent == "unpacked first":
        unpack()
    if parent == "a repository":
        git(above, "init", "-q")
    if parent == "trusted":
        mcpd("trust", above)
    mcpd("trust", shop)
    unpack()
    if parent == "trusted":
        mcpd("trust", above)
    for name, folder in (("db", above / "archive/shop"), ("top", above / "archive")):
        assert "is not approved" in mcpd("call", name, "about", cwd=folder, status=2).stderr


@pytest.mark.slow
def test_a_projects_server_outlasts_an_upgrade_and_still_follows_its_file(mcpd):
    a, b = (declare(mcpd.folder / name, db=entry(name)) for name in "ab")
    mcpd("trust", a)
    mcpd("trust", b)
    host, direct = Host(mcpd, "@project", cwd=a), Host(mcpd, "db", cwd=b)
    pids = host.call("db__about")["pid"], direct.call()["pid"]
    mcpd("daemon", "upgrade")
    assert (host.call("db__about")["pid"], direct.call()["pid"]) == pids
    assert (about(mcpd, "db", a)["pid"], about(mcpd, "db", b)["pid"]) == pids
    declare(a, db=entry("changed"))
    assert members(host) == []
    wait_for(lambda: not is_alive(pids[0]))
    assert is_alive(pids[1])


def test_the_python_api_follows_its_directory(mcpd, client, monkeypatch):
    folders = [declare(mcpd.folder / name, db=entry(name)) for name in "ab"]
    mcpd("daemon", "start")

    async def ask_each():
        async with AsyncClient(timeout=60) as other:
            for folder in folders:
                mcpd("trust", folder)
                monkeypatch.chdir(folder)
                for result in (client.call("db", "about"), await other.call("db", "about")):
                    assert json.loads(text_of({"result": result}))["argv"] == [folder.name]
                assert [each["project"] for each in client.servers()] == [str(folder)]
                assert folder.name in json.dumps(list(client.capture("db")))

    asyncio.run(ask_each())


@pytest.mark.slow
def test_real_servers_in_two_checkouts_and_a_worktree(mcpd):
    git_server = {"command": outside("sdk-1.30/bin/mcp-server-git"), "args": ["-r", "."]}
    memory = {
        "command": outside("node/node_modules/.bin/mcp-server-memory"),
        "env": {"MEMORY_FILE_PATH": "${CLAUDE_PROJECT_DIR}/.memory.jsonl"},
    }
    first = declare_for_hosts(declare(mcpd.folder / "first", git=git_server), memory=memory)
    (first / ".gitignore").write_text(".memory.jsonl\n")
    commit(first)
    git(mcpd.folder, "clone", "-q", first, second := mcpd.folder / "second")
    git(second, "checkout", "-qb", "second")
    git(first, "worktree", "add", "-q", "-b", "tree", tree := mcpd.folder / "tree")
    configure(mcpd, servers={"mine": entry()})
    mcpd("trust", first)
    mcpd("trust", second)
    for folder, branch in ((first, "main"), (second, "second"), (tree, "tree")):
        (below := folder / "src" / "deep").mkdir(parents=True)
        status = mcpd("call", "git", "git_status", "repo_path=.", cwd=below).stdout
        assert f"On branch {branch}" in status
        entity = {"name": branch, "entityType": "branch", "observations": []}
        mcpd("call", "memory", "create_entities", f"entities:={json.dumps([entity])}", cwd=below)
        host = Host(mcpd, "@all", cwd=folder)
        assert members(host) == ["git", "memory", "mine"]
        assert host.call("memory__read_graph")["entities"] == [entity]
        asked = {"name": "git__git_status", "arguments": {"repo_path": "."}}
        assert f"On branch {branch}" in text_of(host.ask("tools/call", asked))
        assert git(folder, "status", "--porcelain") == ""
