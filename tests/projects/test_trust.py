"""Nothing of a project file is used before its approval, and `trust` shows what it approves."""

import json
import os
import select
import socket
import stat

import pytest
from project_support import about, configure, declare, declare_for_hosts, entry, listed, members
from sandbox_support import need_bubblewrap
from serve_support import Legacy, Serve, hello
from sharing_support import WITNESS, Host
from support import SERVERS, SocketWire, text_of
from web_support import BROWSER, Issuer, WebPuppet, log_in


def try_every_route(mcpd, repo):
    for name in ("run", "key", "web", "json"):
        refusal = mcpd("call", name, "about", cwd=repo, status=2)
        assert refusal.stderr.endswith("then run: mcpd trust\n")
    for words in (
        *(["call", "run__about"], ["call", "@project", "run__about"], ["login", "web"]),
        *(["start", "run"], ["restart", "key"], ["start", "@project"], ["connect", "run"]),
        *(["tools", "web"], ["call", "--detach", "run", "about"], ["socket", "run"]),
    ):
        assert "mcpd trust" in mcpd(*words, cwd=repo, status=2).stderr, words
    for words in (["find", "about"], ["doctor"], ["start", "--all"], ["tools", "@all"]):
        mcpd(*words, cwd=repo, status=None)
    assert mcpd("completion", "bash", "--line=mcpd call run ", cwd=repo).stdout == ""
    assert members(Host(mcpd, "@all", cwd=repo)) == ["mine"]
    mcpd("trust", "--show", cwd=repo)
    mcpd("reload", cwd=repo)
    mcpd("daemon", "restart", cwd=repo)


def test_no_route_uses_an_entry_that_is_not_approved(mcpd):
    configure(mcpd, servers={"mine": entry()})
    repo, marks = mcpd.folder / "r", mcpd.folder / "marks"
    marks.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def write(version):
            touch = {"command": "touch", "args": [str(marks / version)], "autostart": True}
            key = entry(env_command={"KEY": f"touch {marks / version}"})
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/{version}"
            declare_for_hosts(declare(repo, run=touch, key=key, web={"url": url}), json=touch)

        write("first")
        try_every_route(mcpd, repo)
        mcpd("trust", cwd=repo)
        mcpd("daemon", "restart", cwd=repo)
        own_socket = mcpd("socket", "run", cwd=repo).stdout.strip()
        write("second")
        with pytest.raises((AssertionError, OSError)):
            SocketWire(own_socket).initialize()
        try_every_route(mcpd, repo)
        assert not select.select([listener], [], [], 0)[0] and not list(marks.iterdir())
    mcpd("trust", cwd=repo)
    about(mcpd, "key", repo)
    assert [mark.name for mark in marks.iterdir()] == ["second"]


def test_serve_has_the_servers_of_its_own_project(mcpd):
    declare(mcpd.folder, db=entry("served"))
    with Serve(mcpd) as serve:
        assert "mcpd trust" in json.dumps(serve.http(hello(), name="db").last())
        mcpd("trust")
        client = Legacy(serve, "db")
        assert json.loads(text_of(client.ask("tools/call", {"name": "about"}).last()))["argv"] == [
            "served"
        ]


def test_a_project_cannot_borrow_a_login(mcpd):
    with Issuer() as issuer, WebPuppet(issuer=issuer) as server:
        mcpd("add", "r", "--url", server.url)
        log_in(mcpd)
        a, b = (declare(mcpd.folder / name, r={"url": server.url}) for name in "ab")
        mcpd("trust", a)
        mcpd("trust", b)
        assert "mcpd login r" in mcpd("call", "r", "read", cwd=a, status=3).stderr
        mcpd("login", "r", env={"BROWSER": BROWSER}, cwd=a)
        mcpd("call", "r", "read", cwd=a)
        mcpd("call", "r", "read", cwd=b, status=3)
        mcpd("logout", "r", cwd=a)
        assert mcpd.json("status", "r", "--json", cwd=a)["login"] == "none"
        assert mcpd("call", "r", "read").stdout == "read done\n"


@pytest.mark.slow
def test_a_project_stays_in_the_users_sandbox_and_under_the_users_pin(mcpd):
    need_bubblewrap()
    configure(mcpd, defaults={"sandbox": {"read": [str(SERVERS)]}, "pin": True})
    wider = {"read": [str(SERVERS)], "hosts": ["example.com"]}
    homes = set()
    for name in "ab":
        repo = declare(mcpd.folder / name, db=entry(sandbox=wider, pin=False))
        shown = mcpd("trust", repo).stdout
        assert "make that pin = true" in shown and "make that sandbox.hosts = []" in shown
        about(mcpd, "db", repo)
        sandbox = mcpd.json("status", "db", "--json", cwd=repo)["sandbox"]
        assert sandbox["hosts"] == [] and os.path.isdir(sandbox["home"])
        homes.add(sandbox["home"])
    assert len(homes) == 2


def test_an_edit_during_a_start_does_not_run(mcpd):
    repo, gate = mcpd.folder / "r", mcpd.folder / "gate"
    os.mkfifo(gate)
    declare(repo, db=entry("approved", env_command={"KEY": f"cat {gate}"}))
    mcpd("trust", cwd=repo)
    starting = mcpd.spawn("start", "db", cwd=repo)
    with open(gate, "w"):  # The start is past its check, and waits here.
        declare(repo, db={"command": "touch", "args": [str(mcpd.folder / "ran")]})
    starting.wait()
    mcpd("call", "db", "about", cwd=repo, status=2)
    assert not (mcpd.folder / "ran").exists()


def test_a_script_in_an_untrusted_repository_gets_what_it_got_before(mcpd):
    configure(mcpd, servers={"db": entry("users"), "mine": entry()})
    plain = mcpd.folder / "plain"
    (plain / ".git").mkdir(parents=True)
    repo, broken = declare(mcpd.folder / "r", db=entry("own"), other=entry()), declare(plain / "b")
    (broken / "mcpd.toml").write_text("[servers.db\n")
    mcpd("start", "--all")
    for words in (["tools", "@all", "--json"], ["tools", "mine"], ["wait", "db"], ["doctor"]):
        before = mcpd(*words, cwd=plain, status=None)
        for folder in (repo, broken):
            now = mcpd(*words, cwd=folder, status=before.returncode)
            assert words == ["doctor"] or now.stdout == before.stdout
    for folder in (repo, broken):
        assert listed(mcpd, folder) == [("db", None), ("mine", None)]
        assert mcpd("call", "mine", "about", cwd=folder).stderr == ""
        assert about(mcpd, "db", folder)["argv"] == ["users"]
        mcpd("new", "other", "--", *WITNESS, cwd=folder)
        mcpd("kill", "other", cwd=folder)
    notice = mcpd("call", "db", "about", cwd=repo).stderr
    assert "your own db is used, since this project's db" in notice and notice.count("\n") == 1
    assert "not approved in this project: db, other" in mcpd("ls", cwd=repo).stderr


def test_a_bad_file_costs_only_its_project(mcpd):
    configure(mcpd, servers={"db": entry("users"), "mine": entry()})
    bad, good = (declare(mcpd.folder / name, db=entry(name)) for name in ("bad", "good"))
    file = bad / "mcpd.toml"
    text = file.read_text()
    mcpd("trust", bad)
    mcpd("trust", good)

    def refusal():
        said = mcpd("call", "db", "about", cwd=bad, status=2).stderr
        assert said.count("\n") == 1 and str(file) in said
        assert mcpd("trust", cwd=bad, status=2).stderr.endswith(said)
        assert about(mcpd, "mine", bad) and about(mcpd, "db", good)["argv"] == ["good"]
        return said

    file.write_text(f"\n<<<<<<< HEAD\n{text}")
    assert "line 2" in refusal()
    assert "FAULT  project" in mcpd("doctor", cwd=bad, status=1).stdout
    file.write_text(text + "#\n" * 200_000)
    assert "too large" in refusal()
    file.unlink()
    os.mkfifo(file, 0o600)
    assert "not a regular file" in refusal()
    file.unlink()
    file.write_text(text)
    assert about(mcpd, "db", bad)["argv"] == ["bad"]

    file.chmod(0o666)
    assert "anybody may write" in mcpd("ls", cwd=bad).stderr
    assert "anybody may write" in mcpd("trust", cwd=bad, status=2).stderr
    assert "anybody may write" in mcpd("call", "other", "about", cwd=bad, status=2).stderr
    assert listed(mcpd, bad) == [("db", None), ("mine", None)]


def test_trust_shows_text_as_text_and_stores_privately(mcpd):
    hidden = "x\x1b[2K\r\nsafe (mcpd.toml): approved\u202e\u200b"
    env = {hidden: hidden, "API_KEY": "sk-0123456789", "SECRET": "curl x | sh"}
    repo = declare(mcpd.folder / "r\x1b[1A", db=entry(hidden, "sk-0123456789", env=env))
    declare_for_hosts(repo, **{hidden: {"command": "mcpd", "args": ["connect", "x"]}})
    shown = mcpd("trust", "--show", cwd=repo)
    for line in (shown.stdout + shown.stderr).splitlines():
        assert line.isascii() and line.isprintable() and not line.startswith("safe")
    assert json.dumps(hidden) in shown.stdout and "runs mcpd connect itself" in shown.stderr
    assert 'env.API_KEY = "***"' in shown.stdout and 'env.SECRET = "curl x | sh"' in shown.stdout
    assert ', "sk-0123456789"]' in shown.stdout  # Nothing of a command is ever masked.
    assert not list(mcpd.folder.rglob("trust.json"))
    as_json = mcpd("trust", "--json", cwd=repo).stdout
    assert as_json.isascii()
    (report,) = json.loads(as_json)["entries"]
    assert (report["name"], report["state"]) == ("db", "new")
    (stored,) = mcpd.folder.rglob("trust.json")
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    assert stat.S_IMODE(stored.parent.stat().st_mode) == 0o700
    assert json.loads(stored.read_text())["version"] == 1
    stored.write_text(stored.read_text().replace('"version": 1', '"version": 2'))
    assert listed(mcpd, repo) == []
    assert "newer mcpd" in mcpd("trust", cwd=repo, status=2).stderr


def test_add_writes_an_entry_for_the_team(mcpd):
    repo = mcpd.folder / "r"
    (below := repo / "tools").mkdir(parents=True)
    (below / "server.py").symlink_to(WITNESS[1])
    file = repo / "mcpd.toml"
    start = '# Ours.\r\n[servers.old]  # Unread.\r\ncommand = "old"\r\n'
    file.write_bytes(start.encode())
    shell = {"TOKEN": "0123456789", "PATH": f"{os.path.dirname(WITNESS[0])}:{mcpd.env['PATH']}"}

    def add(name, *words, **options):
        return mcpd("add", name, "--project", *words, cwd=below, env=shell, **options)

    home = mcpd.env["HOME"]
    add("db", "-e", "TOKEN", "--", WITNESS[0], below / "server.py", f"--in={repo}", f"{home}/x")
    text = file.read_bytes().decode()
    assert text == start + (
        f'\r\n[servers.db]\r\ncommand = "{os.path.basename(WITNESS[0])}"\r\n'
        'args = ["${MCPD_PROJECT}/tools/server.py", "--in=${MCPD_PROJECT}", "${HOME}/x"]\r\n'
        'env = { TOKEN = "${TOKEN}" }\r\n'
    )
    assert about(mcpd, "db", repo)["env"]["TOKEN"] == "0123456789"
    assert listed(mcpd, repo) == [("db", str(repo))]

    assert "--replace" in add("db", "--", "other", status=2).stderr
    add("db", "--replace", "--", "no-such-program", status=3)
    add("new", "--", "no-such-program", status=3)
    assert "password" in add("new", "-e", "KEY=0123456789", "--", *WITNESS, status=2).stderr
    assert file.read_bytes().decode() == text
    assert about(mcpd, "db", repo, env=shell)["cwd"] == str(repo)
    add("here", "--", WITNESS[0], "server.py")
    assert about(mcpd, "here", repo)["cwd"] == str(below)

    with file.open("a") as opened:
        opened.write(f'[defaults]\nenv_command.X = "touch {repo}/ran"\n')
    assert "mcpd trust" in add("late", "--", *WITNESS).stderr
    assert listed(mcpd, repo) == [] and not (repo / "ran").exists()


def test_a_path_in_the_project_stays_absolute_and_is_each_checkouts_own(mcpd):
    first, second = mcpd.folder / "first", mcpd.folder / "se${c}ond"
    for repo in (first, second):
        (repo / "below").mkdir(parents=True)
    words = "-e", f"DATA={first}/data", "-e", "TEXT=$${MCPD_PROJECT}", "--", *WITNESS
    mcpd("add", "db", "--project", *words, cwd=first)
    (second / "mcpd.toml").write_text(text := (first / "mcpd.toml").read_text())
    assert str(first) not in text
    mcpd("trust", cwd=second)
    for repo in (first, second):
        env = about(mcpd, "db", repo / "below", env={"MCPD_PROJECT": "/elsewhere"})["env"]
        assert (env["DATA"], env["TEXT"]) == (f"{repo}/data", "${MCPD_PROJECT}")


def test_the_projects_folder_is_a_variable_in_every_setting(mcpd):
    (below := mcpd.folder / "r" / "below").mkdir(parents=True)
    repo = below.parent
    (repo / ".env").write_text("WHO=file\n")
    assignments = f"env_file={repo}/.env", f"env.DATA={repo}/data", f"cwd={below}"
    words = [word for each in assignments for word in ("--set", each)]
    mcpd("add", "db", "--project", *words, "--", *WITNESS, cwd=repo)
    assert str(repo) not in (repo / "mcpd.toml").read_text()
    found = about(mcpd, "db", repo)
    assert (found["env"]["WHO"], found["env"]["DATA"]) == ("file", f"{repo}/data")
    declare(repo, db=entry(cwd="${MCPD_PROJECT}/below"))
    mcpd("trust", repo)
    assert about(mcpd, "db", repo)["cwd"] == found["cwd"] == str(below)


def test_a_wrong_command_is_named_with_a_cure_that_works(mcpd):
    declare_for_hosts(declare(mcpd.folder, db={"command": "nowhere"}), number={"command": 5})
    said = mcpd("trust")
    assert "command must be a string" in said.stderr and "number" not in said.stdout
    assert f"do that in {mcpd.folder}/mcpd.toml" in mcpd("doctor", status=1).stdout


def test_every_command_says_when_it_takes_the_users_server_for_the_projects(mcpd):
    configure(mcpd, servers={"db": entry()})
    declare(mcpd.folder, db=entry("project"))
    for command in ("start", "wait", "status", "diff", "check", "restart", "stop", "kill"):
        said = mcpd(command, "db", status=int(command == "check")).stderr  # Its schemas are bare.
        assert said.count("your own db is used") == 1, command


def test_a_command_that_finds_nothing_names_what_is_not_approved(mcpd):
    declare(mcpd.folder, db=entry())
    for words in (["tools"], ["tools", "@project"], ["find", "zebra"], ["start", "--all"]):
        assert mcpd(*words).stderr.count("not approved in this project: db") == 1
    assert "not approved in this project: db" in mcpd("find", "zebra", "--json").stderr
    for words in (["tools", "db__about"], ["call", "db__about", "--help"]):
        assert "is not approved" in mcpd(*words, status=2).stderr


def test_an_open_socket_and_serve_follow_the_file_also_after_an_upgrade(mcpd):
    repo, mark = mcpd.folder, mcpd.folder / "mark"
    touch = {"command": "touch", "args": [str(mark)]}
    declare(repo, db=touch, web=entry())
    mcpd("trust")
    own_socket = mcpd("socket", "db").stdout.strip()
    mcpd("daemon", "upgrade")
    declare(repo, db=touch | {"timeout": 9}, web=entry())
    with pytest.raises((AssertionError, OSError)):
        SocketWire(own_socket).initialize()
    assert not mark.exists()
    with Serve(mcpd) as serve:
        Legacy(serve, "web")
        declare(repo, web=touch)
        assert "mcpd trust" in json.dumps(serve.http(hello(), name="web").last())
    assert not mark.exists()


def test_a_directory_that_expands_to_a_relative_one_starts_at_the_project(mcpd):
    repo = declare(mcpd.folder / "r", db=entry(cwd="${PLACE:-data}"))
    declare_for_hosts(repo, json=entry(cwd="${PLACE:-data}"))
    (repo / "data").mkdir()
    mcpd("trust", cwd=repo)
    for name in ("db", "json"):
        assert about(mcpd, name, repo)["cwd"] == str(repo / "data")
    moved = about(mcpd, "json", repo, env={"PLACE": "/", "PWD": str(repo)})
    assert (moved["cwd"], moved["env"]["PWD"]) == ("/", "/")
