"""`daemon upgrade`: what crosses it, what it waits for, and how it fails."""

import json
import shlex
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from sandbox_support import need_bubblewrap, site
from support import (
    MODERN_META,
    PUPPET,
    ROOT,
    M,
    cancellation,
    is_alive,
    reason_of,
    request,
    text_of,
    tool_call,
    wait_for,
)
from web_support import WebPuppet

UPDATED = "notifications/resources/updated"


def about(wire, tool="about"):
    return json.loads(text_of(wire.call(tool)))


def begin_upgrade(mcpd, **params):
    """Returns the control connection, once the upgrade has said what it waits for."""
    control = mcpd.wire(None)
    control.send(request("up", "daemon/upgrade", {"timeout": 0} | params))
    while "to load" in (news := control.expect("daemon/waiting")["params"]["for"]):
        pass
    return control, news


def upgrades(mcpd):
    return (mcpd.home / "state" / "daemon.log").read_text().count("upgraded from")


def calls_of(mcpd, name, tool):
    return [each for each in mcpd.journal(name, "tools/call") if each["params"]["name"] == tool]


def test_servers_clients_and_history_cross_unchanged(mcpd):
    # A variable need not be UTF-8, and a number in a table keeps its spelling.
    env = {"ODD": "\udcff", "API_TOKEN": "hunter2-hunter2"}
    mcpd("new", "old", "--set", "env_command.KEY=echo from-$$-a-vault", "--", *PUPPET,
         "--journal", mcpd.folder / "old.journal", env=env)  # fmt: skip
    mcpd.puppet("new", "--modern")
    mcpd.puppet("off")
    mcpd("stop", "off")
    mcpd("new", "odd", "--set", f"args=[{json.dumps(PUPPET[1])}, 3.10]", "--", PUPPET[0])
    labelled = mcpd.json("call", "old", "about", "--session", "work")["pid"]
    mcpd("send-keys", "-t", "old", json.dumps(tool_call(1, "echo", message="typed")), "Enter")
    pane = mcpd("capture-pane", "-p", "-t", "old").stdout

    hosts = [mcpd.wire("old"), mcpd.connect("new"), mcpd.connect("@all")]
    for host in hosts:
        host.initialize()
    legacy, bridged, grouped = hosts
    listed = grouped.ask("resources/list")["result"]["resources"]
    uris = ["puppet://blob", "puppet://blob", listed[0]["uri"]]
    for host, uri in zip(hosts, uris, strict=True):
        assert "result" in host.ask("resources/subscribe", {"uri": uri})
    listeners = [mcpd.wire("old"), mcpd.wire("new"), mcpd.connect("@all")]
    for listener in listeners:
        wanted = {"_meta": MODERN_META, "notifications": {"toolsListChanged": True}}
        listener.send(request("listen", "subscriptions/listen", wanted))
        listener.expect("notifications/subscriptions/acknowledged")
    before = [about(legacy), about(bridged), about(grouped, "old__about")]
    secret = before[0]["env"]["KEY"]
    half = json.dumps(tool_call("split", "echo", message="whole")).encode()
    legacy.writer.write(half[:30])
    legacy.writer.flush()
    unread = mcpd.wire("new")
    unread.send(tool_call("big", "big", size=3_000_000))
    wait_for(lambda: mcpd.status("new")["tools"].get("big"))
    for host in hosts[1:]:
        host.ask("ping")
        host.heard.clear()
    capture = mcpd("capture", "old").stdout
    follower = mcpd.spawn("capture", "old", "-f", "-n", "1")
    assert follower.stdout.readline().decode() == capture.splitlines(True)[-1]
    journals = {name: len(mcpd.journal(name)) for name in ("old", "new")}
    statuses = {name: mcpd.status(name) for name in ("old", "new", "off", "odd")}
    (mcpd.home / "config.toml").write_text("an upgrade is no reload")
    pid = mcpd.daemon_pid()

    for _ in range(2):
        info = mcpd.json("daemon", "upgrade", "--json")
        assert (info["pid"], info["previous_version"]) == (pid, info["version"])
    assert upgrades(mcpd) == 2

    assert {name: len(mcpd.journal(name)) for name in journals} == journals
    lasting = ("state", "pid", "protocol", "restarts", "calls", "stopped_by_hand")
    for name, status in statuses.items():
        now = mcpd.status(name)
        assert [now[key] for key in lasting] == [status[key] for key in lasting]
        assert set(now["client_names"]) == set(status["client_names"])
    assert mcpd("capture", "old").stdout == capture
    assert mcpd("capture-pane", "-p", "-t", "old").stdout == pane
    legacy.send(half[30:])
    assert text_of(legacy.reply("split")) == "whole"
    assert json.loads(follower.stdout.readline())["message"]["id"] == "split"
    assert len(text_of(unread.reply("big"))) == 3_000_000
    assert [about(legacy), about(bridged), about(grouped, "old__about")] == before
    assert mcpd.json("call", "old", "about", "--session", "work")["pid"] == labelled
    assert [host.heard for host in hosts] == [[], [], []]

    for name in ("old", "new"):
        mcpd("call", name, "touch", "uri=puppet://blob")
        mcpd("call", name, "grow")
    assert all(host.expect(UPDATED) for host in hosts)
    for listener in listeners:
        change = listener.receive()
        assert change["method"] == "notifications/tools/list_changed"
        assert change["params"]["_meta"][M + "subscriptionId"] == "listen"

    legacy.call("raw", err=f"{secret}\n")
    wait_for(lambda: "stderr: ***" in mcpd("logs", "old").stdout)
    stored = b"".join(each.read_bytes() for each in mcpd.home.rglob("*") if each.is_file())
    assert b"hunter2" not in stored and secret.encode() not in stored
    (mcpd.home / "config.toml").write_text("[defaults]\ntimeout = 99")
    mcpd("reload")
    assert mcpd.json("call", "odd", "about")["argv"][-1] == "3.10"
    assert mcpd.json("call", "old", "about")["env"]["ODD"] == "\udcff"


@pytest.mark.slow
def test_a_host_keeps_its_very_process_and_its_twin_finds_that(mcpd):
    def host(name, root, *options):
        journal = mcpd.folder / f"{name}.journal"
        wire = mcpd.connect(name, *options, "--", *PUPPET, "--journal", journal)
        wire.initialize(roots={})
        wire.send(tool_call("roots", "ask", method="roots/list"))
        question = wire.expect("roots/list")
        wire.send({"jsonrpc": "2.0", "id": question["id"], "result": {"roots": [{"uri": root}]}})
        assert root in text_of(wire.reply("roots"))
        return wire

    hosts = [host("auto", "file:///a"), host("auto", "file:///b")]
    hosts += [host("own", "file:///a", "--set", "share=none") for _ in range(2)]
    pids = [about(each)["pid"] for each in hosts]
    assert len(set(pids)) == 4
    for each in hosts:
        each.heard.clear()
    mcpd("daemon", "upgrade")
    assert [about(each)["pid"] for each in hosts] == pids
    assert "file:///b" in text_of(hosts[1].call("ask", method="roots/list"))
    assert [each.heard for each in hosts] == [[]] * 4
    assert len(mcpd.journal("own", "initialize")) == 2
    assert about(host("auto", "file:///b"))["pid"] == pids[1]
    assert about(host("own", "file:///a"))["pid"] not in pids
    hosts[2].close()
    wait_for(lambda: not is_alive(pids[2]))
    assert about(hosts[3])["pid"] == pids[3]


def test_jobs_run_on_and_keep_their_results(mcpd):
    mcpd.puppet("old")
    mcpd.puppet("new", "--modern")
    gate = mcpd.folder / "gate"

    def start(*words):
        return mcpd("call", *words, "--detach").stdout.strip()

    ended = start("old", "echo", "message=early")
    mcpd("job", "wait", ended)
    targets = [("old", "wait"), ("new", "wait"), ("@all", "old__wait")]
    running = [start(*target, f"path={gate}") for target in targets]
    cancelled = start("old", "wait")
    wait_for(lambda: len(calls_of(mcpd, "old", "wait") + calls_of(mcpd, "new", "wait")) == 4)
    waiter = mcpd.wire(None)
    waiter.send(request(1, "jobs/wait", {"id": running[0]}))
    waiter.expect("jobs/progress")
    mcpd("daemon", "upgrade")
    mcpd("job", "cancel", cancelled)
    wait_for(lambda: mcpd.journal("old", "notifications/cancelled"))
    gate.touch()
    assert text_of(waiter.reply(1)["result"]) == "released"
    assert [mcpd("job", "wait", id).stdout for id in running] == ["released\n"] * 3
    assert mcpd("job", "wait", ended).stdout == "early\n"
    assert len(calls_of(mcpd, "old", "wait") + calls_of(mcpd, "new", "wait")) == 4


@pytest.mark.slow
def test_calls_in_flight_are_answered_and_new_ones_wait(mcpd):
    mcpd.puppet()
    gate = mcpd.folder / "gate"
    busy, asked, doubtful, late = mcpd.wires("p", 4)
    asked.initialize(elicitation={})
    asked.send(tool_call("asks", "ask"))
    question = asked.expect("elicitation/create")
    busy.send(tool_call("slow", "wait", path=str(gate)))
    doubtful.send(tool_call("endless", "wait"))
    wait_for(lambda: len(calls_of(mcpd, "p", "wait")) == 2)
    control, news = begin_upgrade(mcpd)
    assert "p to answer wait" in news

    late.send(tool_call("held", "echo", message="one"), tool_call("given up", "wait"))
    late.send(cancellation("given up"))
    late.socket.shutdown(socket.SHUT_WR)
    shell = mcpd.spawn("call", "p", "echo", "message=two")
    second = mcpd("daemon", "upgrade", status=3)
    assert "another upgrade" in second.stderr
    doubtful.send(cancellation("endless"))
    asked.send({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "decline"}})
    assert "decline" in text_of(asked.reply("asks"))
    wait_for(lambda: mcpd.journal("p", "notifications/cancelled"))
    assert not calls_of(mcpd, "p", "echo") and not upgrades(mcpd)
    gate.touch()
    assert text_of(busy.reply("slow")) == "released"
    assert "version" in control.reply("up")["result"]
    assert text_of(late.reply("held")) == "one"
    assert late.reader.read() == b""
    assert shell.communicate()[0] == b"two\n"
    assert len(calls_of(mcpd, "p", "echo")) == 2


@pytest.mark.slow
def test_a_daemon_that_dies_meanwhile_is_reported_with_the_next_step(mcpd):
    mcpd.puppet()
    mcpd.wire().send(tool_call(1, "wait"))
    wait_for(lambda: calls_of(mcpd, "p", "wait"))
    command = mcpd.spawn("daemon", "upgrade")
    while b"p to answer wait" not in command.stderr.readline():
        assert command.poll() is None
    mcpd.kill_daemon()
    assert command.wait() == 4 and b"run: mcpd daemon start" in command.stderr.read()


@pytest.mark.slow
def test_a_call_that_does_not_end_and_an_interrupt_leave_the_old_daemon(mcpd):
    mcpd.puppet()
    busy, late = mcpd.wires("p", 2)
    busy.send(tool_call(1, "wait"))
    wait_for(lambda: calls_of(mcpd, "p", "wait"))
    command = mcpd.spawn("daemon", "upgrade")
    while b"p to answer wait" not in command.stderr.readline():
        assert command.poll() is None
    late.send(tool_call(1, "echo", message="held"))
    command.send_signal(signal.SIGINT)
    assert command.wait() == 130 and b"The daemon goes on" in command.stderr.read()
    assert text_of(late.reply(1)) == "held"

    failed = mcpd("daemon", "upgrade", "--timeout", "2", status=3)
    assert "goes on as it was: after 2s it still waited for" in failed.stderr
    assert text_of(late.call("echo", message="on")) == "on"
    assert not upgrades(mcpd)
    assert len(psutil.Process(mcpd.daemon_pid()).children()) == 1

    busy.close()
    mcpd.puppet("q")
    job = mcpd("call", "q", "ask", "--detach").stdout.strip()
    mcpd("job", "wait", job, status=5)
    control, news = begin_upgrade(mcpd)
    assert f"job {job}, which has a question" in news
    assert text_of(late.call("echo", message="not held")) == "not held"
    mcpd("job", "answer", job, "name=Ada")
    assert "version" in control.reply("up")["result"]
    assert "Ada" in mcpd("job", "wait", job).stdout


def stand_in(mcpd, change):
    """A Python whose examiner is this version's, after a change."""
    program = mcpd.folder / "python"
    program.write_text(
        f"#!{sys.executable}\nimport os, sys, time\nsys.path.insert(0, {str(ROOT)!r})\n"
        f"from mcpd.daemon.upgrade import __main__, snapshot\n{change}\n__main__.main()\n"
    )
    program.chmod(0o755)
    return str(program)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("import no_such_library", "cannot be loaded: ModuleNotFoundError"),
        ("compile('if', 'broken.py', 'exec')", "invalid syntax (broken.py, line 1)"),
        ("snapshot.FORMAT = 2", "reads the snapshot format 2, and not 1"),
        ("snapshot.decode = lambda data: os.kill(os.getpid(), 9)", "has ended without a word"),
        ("from mcpd.daemon.servers import records; del records.client_from", "'client_from'"),
        ("from mcpd.daemon.servers import instance; del instance.Instance.on_opened", "on_opened"),
        ("os.unlink(sys.argv[0])", "No such file"),
        pytest.param(
            "snapshot.decode = lambda data: time.sleep(60)", "in time", marks=pytest.mark.slow
        ),
    ],
)
def test_a_new_version_that_fails_leaves_the_old_daemon(mcpd, change, cause):
    mcpd.puppet()
    wire, control = mcpd.wire(), mcpd.wire(None)
    before, daemon = about(wire), psutil.Process(control.ask("daemon/info")["result"]["pid"])
    descriptors = daemon.num_fds()
    params = {"python": stand_in(mcpd, change), "timeout": 5 if cause == "in time" else 0}
    failure = control.ask("daemon/upgrade", params)
    assert reason_of(failure) == "server_unavailable" and cause in failure["error"]["message"]
    assert about(wire) == before
    assert [child.pid for child in daemon.children()] == [before["pid"]]
    assert daemon.num_fds() <= descriptors and daemon.cwd() == "/"
    daemon.terminate()
    wait_for(lambda: not is_alive(daemon.pid))


@pytest.mark.slow
@pytest.mark.parametrize("step", ["waiting", "examining", "starting", "restoring"])
def test_a_kill_at_any_step_is_no_worse_than_a_crash(mcpd, step):
    mcpd.configure(p={"command": [*PUPPET, "--stubborn"]})
    host = mcpd.connect("p")
    host.initialize()
    first, daemon = about(host)["pid"], mcpd.daemon_pid()
    kill = f"lambda *_: os.kill({daemon}, 9) or time.sleep(0.2) or os._exit(1)"
    resume = "if 'run' in sys.argv:\n from mcpd import cli; sys.argv[1:3] = []\n {}\n cli.main()"
    change = {
        "waiting": f"({kill})()",
        "examining": f"snapshot.decode = {kill}",
        "starting": resume.format(f"({kill})()"),
        "restoring": resume.format(
            f"from mcpd.daemon.upgrade.hold import HOLD; HOLD.lift = {kill}"
        ),
    }[step]
    mcpd.wire(None).send(request(1, "daemon/upgrade", {"python": stand_in(mcpd, change)}))
    wait_for(lambda: not is_alive(daemon))
    second = wait_for(lambda: host.call("about").get("result"))
    assert json.loads(second["content"][0]["text"])["pid"] != first
    assert not is_alive(first)
    mcpd("daemon", "upgrade")


@pytest.mark.slow
def test_a_projects_server_keeps_its_process_and_follows_its_file(mcpd):
    project = mcpd.folder / "project"
    project.mkdir()
    (project / "mcpd.toml").write_text(f"[servers.db]\ncommand = {json.dumps(PUPPET)}\n")
    mcpd("trust", cwd=project)
    host, grouped = mcpd.connect("db", cwd=project), mcpd.connect("@project", cwd=project)
    before = [about(host), about(grouped, "db__about")]
    mcpd("daemon", "upgrade")
    assert [about(host), about(grouped, "db__about")] == before
    (project / "mcpd.toml").unlink()
    wait_for(lambda: not is_alive(before[0]["pid"]))


@pytest.mark.slow
def test_remote_pinned_and_sandboxed_servers_go_on(mcpd):
    need_bubblewrap()
    mcpd.puppet("pinned", pin=True)
    mcpd("call", "pinned", "grow")
    with WebPuppet() as remote, site() as listed:
        remote.machines = {}
        asked = mcpd.folder / "asked"
        vault = f"env_command.KEY=echo >>{asked}; echo key"
        mcpd("new", "remote", "--url", remote.url, "--set", vault)
        grants = {"read": [str(ROOT / "tests")], "hosts": [listed.address]}
        mcpd("new", "box", "--set", f"sandbox={json.dumps(grants)}", "--", *PUPPET)
        boxed = mcpd.status("box")["pid"]
        job = mcpd.wire(None).ask("jobs/start", {"name": "remote", "tool": "stall"})["result"]["id"]
        control, news = begin_upgrade(mcpd)
        assert news.startswith("remote to answer stall") and news.endswith(job)
        mcpd("job", "cancel", job)
        assert "version" in control.reply("up")["result"]

        assert mcpd("call", "remote", "next").stdout == "next done\n"
        assert (len(remote.posted("initialize")), asked.read_text()) == (1, "\n")
        fetch = f"import urllib.request as r; r.urlopen('http://{listed.address}/')"
        mcpd("call", "box", "shell", f"command={shlex.join([sys.executable, '-c', fetch])}")
        assert listed.requests and mcpd.status("box")["pid"] == boxed
    assert "mcpd diff" in mcpd("call", "pinned", "grown", status=2).stderr
    mcpd("call", "pinned", "about")


def test_a_restart_names_what_it_has_ended(mcpd):
    assert "no daemon runs" in mcpd("daemon", "upgrade", status=4).stderr
    mcpd.puppet()
    mcpd("call", "p", "about", "--session", "work")
    mcpd("job", "wait", mcpd("call", "p", "about", "--detach").stdout.strip())
    job = mcpd("call", "p", "wait", "--detach").stdout.strip()
    said = mcpd("daemon", "restart").stderr
    assert said == f"ended the session work of p\nended job {job} (p wait)\n"
    assert mcpd("daemon", "restart").stderr == ""


@pytest.mark.slow
def test_questions_and_groups_under_traffic_beside_servers_that_do_not_run(mcpd):
    mcpd.configure(
        old={"command": PUPPET, "share": "auto"},
        new={"command": [*PUPPET, "--modern"]},
        failed={"command": ["false"], "restart": False},
        asleep={"command": PUPPET, "autostart": False},
    )
    mcpd("daemon", "start")
    reason = mcpd.wait_for_state("failed", "failed")["reason"]
    is_over = threading.Event()

    def converse(name, tool):
        host, rounds = mcpd.connect(name), 0
        host.initialize(elicitation={})
        while not is_over.is_set():
            rounds += 1
            host.send(tool_call(rounds, tool))
            answer = {"action": "accept", "content": {"name": f"number {rounds}"}}
            host.send({"id": host.expect("elicitation/create")["id"], "result": answer})
            assert f"number {rounds}" in text_of(host.reply(rounds))
        return rounds

    with ThreadPoolExecutor() as threads:
        hosts = [("@all", "old__ask"), ("@all", "new__ask"), ("new", "ask")]
        conversations = [threads.submit(converse, *each) for each in hosts]
        try:
            wait_for(lambda: all(mcpd.status(name)["tools"] for name in ("old", "new")))
            for _ in range(3):
                mcpd("daemon", "upgrade")
        finally:
            is_over.set()
        assert all(each.result() > 1 for each in conversations)
    assert mcpd.wait_for_state("failed", "failed")["reason"] == reason
    assert mcpd("call", "asleep", "echo", "message=awake").stdout == "awake\n"
