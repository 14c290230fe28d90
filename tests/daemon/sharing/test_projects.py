"""Clients without a command stay in their own project, and the processes stay few."""

import json
import os
import signal

import pytest
from sharing_support import WITNESS, Host, projects
from support import is_alive, reason_of, wait_for


def definer(mcpd, cwd, *arguments, key=None):
    return Host(mcpd, "w", "--", *WITNESS, *arguments, cwd=cwd, env={"KEY": key or cwd.name})


def place(result):
    return os.path.basename(result["cwd"]), result["env"].get("KEY")


def tools_of(host):
    return [tool["name"] for tool in host.ask("tools/list", {})["result"]["tools"]]


def test_a_shell_and_a_label_start_a_saved_server_in_their_projects_folder(mcpd):
    a, b = projects(mcpd, "a", "b")
    (a / "src").mkdir()
    mcpd.configure(w={"command": WITNESS, "share": "auto", "pass_env": ["*"]})
    for label in ([], ["--session", "x"]):
        seen = mcpd.json("call", "w", "about", *label, cwd=a / "src", env={"PWD": str(a / "src")})
        assert seen["cwd"] == seen["env"]["PWD"] == str(a)
    assert mcpd.json("call", "w", "about", cwd=b)["cwd"] == str(b)
    assert mcpd.json("call", "w", "about", cwd="/")["cwd"] == mcpd.env["HOME"]


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_clients_without_a_command_never_take_another_projects_definition(mcpd, end):
    a, b = projects(mcpd, "a", "b")
    in_a, in_b = definer(mcpd, a), definer(mcpd, b)
    named, grouped = Host(mcpd, "w", cwd=a), Host(mcpd, "@all", cwd=a)
    assert place(named.call()) == place(grouped.call("w__about")) == ("a", "a")
    in_a.wire.process.send_signal(signal.SIGSTOP)  # So B is the first to come back.
    if end == "kill":
        mcpd.kill_daemon()
    else:
        mcpd("daemon", "stop")
    wait_for(lambda: "pid" in in_b.call())
    wait_for(lambda: "has not come back" in named.call()["message"])
    wait_for(lambda: "result" in grouped.ask("ping", {}))
    assert tools_of(grouped) == []
    in_a.wire.process.send_signal(signal.SIGCONT)
    wait_for(lambda: "pid" in in_a.call())
    assert place(named.call()) == ("a", "a")
    assert "w__about" in tools_of(grouped) and place(grouped.call("w__about")) == ("a", "a")


def test_a_client_that_reconnects_keeps_its_definition_among_those_of_its_project(mcpd):
    (a,) = projects(mcpd, "a")
    first, named = definer(mcpd, a, key="first"), Host(mcpd, "w", cwd=a)
    second = definer(mcpd, a, key="second")
    mcpd("daemon", "restart")
    wait_for(lambda: "pid" in named.call())
    assert place(named.call()) == ("a", "first")
    first.leave(), second.leave()


def test_a_name_of_other_projects_is_borrowed_only_if_that_is_safe(mcpd):
    a, b, c = projects(mcpd, "a", "b", "c")
    definer(mcpd, a)
    done = mcpd("call", "w", "about", cwd=c, env={"OWN": "1"})
    assert place(seen := json.loads(done.stdout)) == ("c", "a") and seen["env"]["OWN"] == "1"
    assert str(a) in done.stderr and str(c) in done.stderr
    assert tools_of(Host(mcpd, "@all", cwd=c)) == []
    assert mcpd.json("find", "about", "--json", cwd=c, status=None) == []
    definer(mcpd, b)
    refusal = mcpd("call", "w", "about", cwd=c, status=2).stderr
    assert str(a) in refusal and str(b) in refusal
    assert reason_of(mcpd.wire("w").receive()) == "unknown_server"
    mcpd("kill", "w")
    definer(mcpd, a, ".")
    assert str(a) in mcpd("call", "w", "about", cwd=c, status=2).stderr


def test_a_shell_stops_borrowing_once_a_host_of_its_project_has_defined_the_name(mcpd):
    a, b = projects(mcpd, "a", "b")
    definer(mcpd, a, "--of-a")
    assert place(mcpd.json("call", "w", "about", cwd=b)) == ("b", "a")
    definer(mcpd, b, "--of-b")
    assert place(mcpd.json("call", "w", "about", cwd=b)) == ("b", "b")


def test_what_names_a_place_is_never_another_projects(mcpd):
    a, b = projects(mcpd, "a", "b")
    of_a, of_b = ({"PWD": str(each), "CLAUDE_PROJECT_DIR": str(each)} for each in (a, b))
    Host(mcpd, "w", "--", *WITNESS, cwd=a, env=of_a)
    assert of_b.items() <= mcpd.json("call", "w", "about", cwd=b, env=of_b)["env"].items()
    mcpd("new", "n", "--set", "share=auto", "--", *WITNESS, cwd=a, env=of_a)
    assert mcpd.json("call", "n", "about", cwd=b, env=of_b)["env"]["PWD"] == str(b)


def test_a_host_whose_start_fails_leaves_its_project_the_earlier_definition(mcpd):
    a, b = projects(mcpd, "a", "b")
    definer(mcpd, a).leave(), definer(mcpd, b).leave()
    mcpd("stop", "w"), mcpd("start", "w", cwd=b)
    mcpd("connect", "w", "--", "false", cwd=a, status=3)
    assert place(mcpd.json("call", "w", "about", cwd=a)) == ("a", "a")


def test_each_project_keeps_its_definition_between_auto_and_none(mcpd):
    a, b = projects(mcpd, "a", "b")
    definer(mcpd, a).leave(), definer(mcpd, b).leave()
    for share, processes in (("none", 2), ("auto", 1)):
        mcpd("set", "w", f"share={share}", cwd=b)
        seen = [mcpd.json("call", "w", "about", cwd=a) for _ in range(2)]
        assert place(seen[0]) == ("a", "a") and len({each["pid"] for each in seen}) == processes


def test_a_change_of_share_that_does_not_start_is_taken_back_for_every_host(mcpd):
    a, b = projects(mcpd, "a", "b")
    in_a, _ = definer(mcpd, a), definer(mcpd, b)
    os.mkfifo(gate := mcpd.folder / "gate")
    failing = json.dumps(["-c", f"open({str(gate)!r}).read(); exit(1)"])
    change = mcpd.spawn("set", "w", "share=none", f"args={failing}", cwd=b)
    wait_for(lambda: mcpd.status("w")["share"] == "none")
    in_a.wire.send({"id": "ping", "method": "ping"})  # The host comes back during the trial.
    wait_for(lambda: mcpd.status("w")["clients"])
    with open(gate, "w"):
        gate.unlink()
    assert change.wait() == 3 and mcpd.status("w")["share"] == "auto"
    assert place(mcpd.json("call", "w", "about", cwd=a)) == ("a", "a")
    assert place(definer(mcpd, a).call()) == ("a", "a")


def test_a_host_that_brings_a_saved_servers_command_gets_its_own_env_and_cwd_options(mcpd):
    a, b = projects(mcpd, "a", "b")
    mcpd.configure(w={"command": WITNESS, "share": "auto", "env": {"KEY": "saved"}})
    plain = Host(mcpd, "w", "--", *WITNESS, cwd=a)
    own = Host(mcpd, "w", "--env", "KEY=own", "--cwd", str(b), "--", *WITNESS, cwd=a)
    assert (place(plain.call()), place(own.call())) == (("a", "saved"), ("b", "own"))
    assert own.leave() == ""


@pytest.mark.parametrize("word", [".", "--root=.", "notes.txt"])
def test_a_relative_path_gives_each_project_its_process(mcpd, word):
    a, b = projects(mcpd, "a", "b")
    (b / "notes.txt").touch()
    in_a, in_b, in_a_too = (definer(mcpd, cwd, word, key="same").call() for cwd in (a, b, a))
    assert (in_a["cwd"], in_b["cwd"], in_a_too["pid"]) == (str(a), str(b), in_a["pid"])
    assert mcpd.json("call", "w", "about", cwd=b)["pid"] == in_b["pid"]
    # Such a command is never run in a directory where no host has run it.
    mcpd("call", "w", "about", cwd="/", status=2)


def test_set_changes_the_definition_of_every_host_and_of_later_ones(mcpd):
    a, b = projects(mcpd, "a", "b")
    first, second = definer(mcpd, a, key="one"), definer(mcpd, a, key="other")
    in_b = definer(mcpd, b)
    mcpd("set", "w", "ignore_env=KEY", "env.ADDED=1")
    later = definer(mcpd, a, key="third")
    seen = [each.call() for each in (first, second, later, in_b)]
    assert seen[0]["pid"] == seen[1]["pid"] == seen[2]["pid"] and place(seen[3]) == ("b", "b")
    assert {each["env"]["ADDED"] for each in seen} == {"1"}


def test_the_process_that_starts_with_the_daemon_ends_once_another_is_ready(mcpd):
    (a,) = projects(mcpd, "a")
    mcpd.configure(w={"command": WITNESS, "share": "auto"})
    mcpd("daemon", "start")
    spare = mcpd.wait_for_state("w", "ready")["pid"]
    mcpd("tools", "w", cwd=a)
    wait_for(lambda: not is_alive(spare))
    wait_for(lambda: [each["cwd"] for each in mcpd.status("w")["processes"]] == [str(a)])


def test_a_fixed_server_starts_as_its_last_host_greeted_it(mcpd):
    a, b = projects(mcpd, "a", "b")
    mcpd.configure(w={"command": [*WITNESS, "--roots"], "share": "auto", "cwd": str(a)})
    for is_known in (False, True):
        mcpd("daemon", "start")
        started = mcpd.wait_for_state("w", "ready")["pid"]
        host = Host(mcpd, "w", cwd=b, capabilities={"sampling": {}})
        assert (host.call()["pid"] == started) == is_known
        host.leave()
        mcpd("daemon", "stop")


def test_max_processes_ends_the_longest_idle_and_refuses_one_label_too_many(mcpd):
    folders = projects(mcpd, "a", "b", "c")
    mcpd.configure(w={"command": WITNESS, "share": "auto", "max_processes": 2, "autostart": False})
    pids = [mcpd.json("call", "w", "about", cwd=cwd)["pid"] for cwd in folders]
    wait_for(lambda: list(map(is_alive, pids)) == [False, True, True])
    labelled = [mcpd.json("call", "w", "about", "--session", label)["pid"] for label in "xy"]
    wait_for(lambda: not any(map(is_alive, pids)))
    refusal = mcpd("call", "w", "about", "--session", "z", status=None)
    assert refusal.returncode and "mcpd set w max_processes=4" in refusal.stderr
    assert mcpd.json("call", "w", "about", "--session", "x")["pid"] == labelled[0]


def test_a_member_that_starts_is_answered_for_from_another_projects_cache(mcpd):
    a, b = projects(mcpd, "a", "b")
    os.mkfifo(gate := mcpd.folder / "gate")
    mcpd.configure(
        w={"command": WITNESS, "share": "auto", "autostart": False, "env": {"GATE": str(gate)}}
    )
    waiting = mcpd.spawn("tools", "--timeout", "2m", cwd=a)
    mcpd.wait_for_state("w", "starting")
    with open(gate, "r+b", buffering=0):
        assert b"w__about" in waiting.stdout.read()
    wait_for(lambda: list(mcpd.home.rglob("cache/w/lists-*")))
    host = Host(mcpd, "@all", cwd=b, roots=["file:///b"])
    assert "w__about" in tools_of(host)
    assert sorted(each["state"] for each in mcpd.status("w")["processes"]) == ["ready", "starting"]
    with open(gate, "r+b", buffering=0):
        assert host.call("w__about")["cwd"] == str(b)


@pytest.mark.parametrize("share", ["auto", "none"])
def test_a_label_gives_no_host_a_process_that_its_command_would_not_have_started(mcpd, share):
    a, b, c = projects(mcpd, "a", "b", "c")

    def seen_by_host(cwd, *arguments):
        words = ["--set", f"share={share}", "--", *WITNESS, *arguments]
        return Host(mcpd, "w", *words, cwd=cwd, env={"MCPD_SESSION": "x"}).call()

    first, twin, other, in_b = (seen_by_host(*each) for each in ([a], [a], [a, "--other"], [b]))
    assert (twin["pid"], other["argv"], in_b["cwd"]) == (first["pid"], ["--other"], str(b))
    for cwd, seen in ((a, first), (b, in_b), (c, first)):
        assert mcpd.json("call", "w", "about", "--session", "x", cwd=cwd)["pid"] == seen["pid"]


@pytest.mark.parametrize("end", ["restart", "kill"])
def test_a_client_finds_its_definition_again_whatever_has_been_set(mcpd, end):
    (a,) = projects(mcpd, "a")
    host, early = definer(mcpd, a), Host(mcpd, "w", cwd=a)
    mcpd("set", "w", "env.ADDED=1", f"args={json.dumps([WITNESS[1], '--set'])}")
    late = Host(mcpd, "w", cwd=a)
    if end == "kill":
        mcpd.kill_daemon()
        wait_for(lambda: "pid" in host.call())
    else:
        host.leave()
        mcpd("daemon", "restart")
    for client in (early, late):
        wait_for(lambda client=client: "pid" in client.call())
        assert client.call()["argv"] == (["--set"] if end == "restart" else [])


def test_the_defaults_reach_every_hosts_definition_and_each_stays_its_own(mcpd):
    a, b = projects(mcpd, "a", "b")

    def reload(defaults):
        (mcpd.home / "config.toml").write_text(f"[defaults]\n{defaults}")
        return mcpd("reload").stderr

    mcpd("daemon", "start")
    reload('share = "auto"')
    definer(mcpd, a).leave()
    Host(mcpd, "w", "--set", "env.ADDED=own", "--", *WITNESS, cwd=b, env={"KEY": "b"}).leave()
    reload('share = "auto"\nenv.ADDED = "default"')
    assert mcpd.json("call", "w", "about", cwd=a)["env"]["ADDED"] == "default"
    reload('share = "none"')
    assert mcpd.status("w")["share"] == "none"
    for cwd in (a, b):
        seen = [mcpd.json("call", "w", "about", cwd=cwd) for _ in range(2)]
        assert place(seen[0]) == (cwd.name, cwd.name) and seen[0]["pid"] != seen[1]["pid"]
    reload('share = "all"')
    assert place(mcpd.json("call", "w", "about", cwd=b)) == ("a", "a")
