"""Hosts share a process only if each would have started the same one."""

import json
import os
import sys

import pytest
from sharing_support import WITNESS, Host, differs, projects
from support import is_alive, wait_for


def host(mcpd, *arguments, options=(), **more):
    return Host(mcpd, "w", *options, "--", *WITNESS, *arguments, **more)


def test_windows_of_one_host_in_one_project_share_and_so_does_a_script(mcpd):
    (a,) = projects(mcpd, "a")
    (a / "src").mkdir()
    first = host(mcpd, cwd=a, env={"TERM": "xterm", "QWEN_CODE_MESSAGING_TOKEN": "one"})
    second = host(mcpd, cwd=a, env={"WINDOWID": "7", "QWEN_CODE_MESSAGING_TOKEN": "other"})
    script = mcpd.json("call", "w", "about", cwd=a / "src", env={"OTHER": "1"})
    assert first.call()["pid"] == second.call()["pid"] == script["pid"]
    assert differs(mcpd) == [[]]
    assert first.leave() == second.leave() == ""


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_directory_and_a_variable_count_with_no_sign_of_them(mcpd, is_saved):
    a, b = projects(mcpd, "a", "b")
    words = ["w", "--", *WITNESS]
    if is_saved:
        mcpd.configure(w={"command": WITNESS, "share": "auto", "pass_env": ["AWS_*"]})
        mcpd("daemon", "start", env={"AWS_PROFILE": "of the daemon"})
        words = ["w"]
    wanted = [(a, "work"), (b, "work"), (a, "private"), (a, None), (a, "work")]
    hosts = [
        Host(mcpd, *words, cwd=cwd, env={"AWS_PROFILE": value} if value else {})
        for cwd, value in wanted
    ]
    seen = [each.call() for each in hosts]
    assert [(s["cwd"], s["env"].get("AWS_PROFILE")) for s in seen] == [
        (str(cwd), value) for cwd, value in wanted
    ]
    assert seen[0]["pid"] == seen[-1]["pid"]
    wait_for(lambda: differs(mcpd) == [["cwd", "env.AWS_PROFILE"]] * 4)
    # A shell gets the process that was last used in its project.
    hosts[2].call()
    from_shells = [mcpd.json("call", "w", "about", cwd=cwd)["pid"] for cwd in (a, b)]
    assert from_shells == [seen[2]["pid"], seen[1]["pid"]]


def test_each_command_and_cwd_option_gets_its_process_also_after_a_restart(mcpd):
    (a,) = projects(mcpd, "a")
    hosts = [host(mcpd, "one"), host(mcpd, "two"), host(mcpd, "one", options=["--cwd", a])]
    expected = [(["one"], str(mcpd.folder)), (["two"], str(mcpd.folder)), (["one"], str(a))]
    for _ in range(2):
        assert [(seen["argv"], seen["cwd"]) for seen in map(Host.call, hosts)] == expected
        assert differs(mcpd) == [["command", "cwd"]] * 3
        mcpd("daemon", "restart")


def test_a_changed_key_takes_effect_and_the_old_process_ends(mcpd):
    old = host(mcpd, env={"API_KEY": "old-key-value", "ACCOUNT": "old-account"})
    old_pid = old.call()["pid"]
    new = host(mcpd, env={"API_KEY": "new-key-value", "ACCOUNT": "new-account"})
    assert new.call()["env"]["API_KEY"] == "new-key-value"
    assert differs(mcpd) == [["env.ACCOUNT", "env.API_KEY"]] * 2
    shown = mcpd("status", "w").stdout + json.dumps(mcpd.status("w")) + mcpd("logs", "w").stdout
    assert "env.API_KEY" in shown and "-key-value" not in shown and "-account" not in shown
    old.leave()
    wait_for(lambda: not is_alive(old_pid))
    new_pid = new.call()["pid"]
    new.leave()
    assert mcpd.json("call", "w", "about")["pid"] == new_pid
    assert host(mcpd, env={"API_KEY": "third-key-value"}).call()["pid"] != new_pid
    wait_for(lambda: not is_alive(new_pid))


def test_a_program_that_path_finds_elsewhere_gets_its_process(mcpd):
    folders = projects(mcpd, "a", "b")
    for folder in folders:
        (folder / "srv").write_text(f"#!/bin/sh\nexec {' '.join(WITNESS)} {folder.name}\n")
        (folder / "srv").chmod(0o755)
    paths = [f"{folder}:{mcpd.env['PATH']}" for folder in folders]
    hosts = [Host(mcpd, "w", "--", "srv", env={"PATH": path}) for path in paths]
    assert [each.call()["argv"] for each in hosts] == [["a"], ["b"]]


def test_a_saved_server_follows_the_variables_and_the_directory_that_it_uses(mcpd):
    a, b = projects(mcpd, "a", "b")
    auto = {"share": "auto", "command": WITNESS}
    mcpd.configure(
        w=auto | {"env": {"WHERE": "${REGION}"}},
        dot=auto | {"args": ["."]},
        fixed=auto | {"args": ["."], "cwd": str(a)},
        plain=auto,
    )
    mcpd("daemon", "start")
    mcpd("wait", "fixed", "plain")
    assert mcpd.status("dot")["state"] == "stopped"
    hosts = [
        Host(mcpd, "w", env={"REGION": region, "OTHER": n}) for n, region in ["1e", "2u", "3e"]
    ]
    first, second, third = map(Host.call, hosts)
    assert (first["env"]["WHERE"], second["env"]["WHERE"], third["pid"]) == ("e", "u", first["pid"])
    assert "OTHER" not in first["env"] and differs(mcpd) == [["env.REGION"]] * 2
    assert [Host(mcpd, name, cwd=b).call()["cwd"] for name in ("dot", "fixed")] == [str(b), str(a)]


def test_what_the_daemon_lacks_comes_from_the_client_that_starts_a_server(mcpd):
    mcpd.configure(w={"command": WITNESS, "env": {"WHERE": "${REGION}"}})
    mcpd("daemon", "start", env={"TZ": "UTC"})
    mcpd.wait_for_state("w", "failed")
    own = {"REGION": "eu", "https_proxy": "http://localhost:1", "TZ": "Asia/Tokyo", "OTHER": "1"}
    env = Host(mcpd, "w", env=own).call()["env"]
    wanted = {"WHERE": "eu", "https_proxy": "http://localhost:1", "TZ": "UTC", "OTHER": None}
    assert {name: env.get(name) for name in wanted} == wanted


@pytest.mark.parametrize("is_saved", [False, True])
def test_share_none_is_as_good_as_a_direct_connection(mcpd, is_saved):
    a, b = projects(mcpd, "a", "b")
    words = ["w", "--set", "share=none", "--", *WITNESS, "--roots"]
    if is_saved:
        mcpd("add", *words)
        words = ["w"]
    work = Host(mcpd, *words, cwd=a, env={"ACCOUNT": "work"}, roots=["file:///a"]).call()
    private = Host(mcpd, *words, cwd=b, env={"ACCOUNT": "private"}, modern=True).call()
    assert (work["cwd"], work["env"]["ACCOUNT"], work["roots"]) == (str(a), "work", ["file:///a"])
    assert work["handshake"] == {
        "protocolVersion": "2025-11-25",
        "capabilities": {"roots": {}},
        "clientInfo": {"name": "test", "version": "1"},
    }
    assert (private["cwd"], private["env"]["ACCOUNT"]) == (str(b), "private")
    assert private["is_modern"] and private["handshake"] == {"capabilities": {}}


def test_the_same_words_are_another_command_in_a_second_checkout(mcpd):
    a, b = projects(mcpd, "a", "b")
    (a / "server.py").symlink_to(WITNESS[1])
    (b / "server.py").touch()
    command = ["--", sys.executable, "server.py"]
    mcpd("new", "w", *command, cwd=a)
    for verb in ("new", "add"):
        assert str(a) in mcpd(verb, "w", *command, cwd=b, status=2).stderr
    mcpd("new", "w", *command, cwd=a)
    assert Host(mcpd, "w", *command, cwd=b).call()["cwd"] == str(a)  # It was named for everybody.


def test_a_starting_server_is_answered_for_from_the_cache_of_each_project(mcpd):
    a, b = projects(mcpd, "a", "b")
    os.mkfifo(gate := mcpd.folder / "gate")
    is_open = os.open(gate, os.O_RDWR)
    for cwd in (a, b):
        host(mcpd, ".", cwd=cwd, env={"GATE": str(gate)}).leave()
    mcpd("daemon", "stop")
    os.close(is_open)
    hosts = [host(mcpd, ".", cwd=cwd, env={"GATE": str(gate)}) for cwd in (a, b)]
    for each in hosts:
        assert len(each.ask("tools/list", {})["result"]["tools"]) == 4
    assert mcpd.status("w")["state"] == "starting"
    is_open = os.open(gate, os.O_RDWR)
    assert [each.call()["cwd"] for each in hosts] == [str(a), str(b)]
    os.close(is_open)


def test_a_host_that_joins_a_stopped_server_gets_its_own_process_once_that_is_started(mcpd):
    a, b = projects(mcpd, "a", "b")
    host(mcpd, ".", cwd=a).leave()
    mcpd("stop", "w")
    late = host(mcpd, ".", cwd=b)
    assert "is stopped" in late.call()["message"]
    mcpd("start", "w")
    assert late.call()["cwd"] == str(b)


def test_a_lazy_server_keeps_the_lists_of_each_directory(mcpd):
    folders = projects(mcpd, "a", "b")
    mcpd.configure(w={"command": WITNESS, "share": "cwd", "autostart": False})
    for cwd in folders:
        mcpd("call", "w", "about", cwd=cwd)
    mcpd("daemon", "stop")
    for cwd in folders:
        assert len(Host(mcpd, "w", cwd=cwd).ask("tools/list", {})["result"]["tools"]) == 4
    assert mcpd.status("w")["state"] == "stopped"


def test_one_hosts_failed_start_leaves_that_of_another(mcpd):
    os.mkfifo(gate := mcpd.folder / "gate")
    failing = mcpd.spawn("connect", "w", "--", "sh", "-c", "until [ -e go ]; do sleep .05; done")
    wait_for(lambda: mcpd("has-session", "-t", "w", status=None).returncode == 0)
    wire = mcpd.connect("w", "--", *WITNESS, env={"GATE": str(gate)})
    wait_for(lambda: mcpd.status("w")["instances"] == 2)
    (mcpd.folder / "go").touch()
    assert failing.wait() == 3
    with open(gate, "r+b", buffering=0):
        assert "result" in wire.initialize()
