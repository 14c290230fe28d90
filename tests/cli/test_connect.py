import json
import os
import shlex
import sys

import psutil
from support import (
    MCPD,
    MODERN_META,
    PUPPET,
    is_alive,
    reason_of,
    request,
    text_of,
    tool_call,
    wait_for,
)


def test_a_command_needs_no_config_and_is_shared(mcpd):
    hosts = [mcpd.connect("p", "--env", "A=1", "--", *PUPPET) for _ in range(3)]
    abouts = [json.loads(text_of(host.call("about"))) for host in hosts]
    assert {(about["pid"], about["env"]["A"]) for about in abouts} == {(mcpd.status()["pid"], "1")}
    assert "no server is named" in mcpd("connect", "q", status=2).stderr
    assert "status 1" in mcpd("connect", "q", "--", "false", status=3).stderr


def test_after_the_end_of_stdin_replies_come_until_nobody_reads_them(mcpd):
    mcpd.puppet()
    host = mcpd.connect("p")
    host.initialize(elicitation={})
    host.send(
        tool_call(1, "wait"), tool_call(2, "echo", message="due", delay=3), tool_call(3, "ask")
    )
    host.process.stdin.close()
    assert "error" in json.dumps(host.reply(3))  # Nobody is left to answer its question.
    assert text_of(host.reply(2)) == "due"
    host.process.stdout.close()
    assert host.process.wait() == 0
    wait_for(lambda: mcpd.journal(method="notifications/cancelled"))


def test_a_crash_fails_what_is_in_flight_and_restores_the_session(mcpd):
    host = mcpd.connect("p", "--", *PUPPET, "--journal", "p.journal")
    host.initialize(elicitation={})
    host.ask("logging/setLevel", {"level": "error"})
    for method, uri in [("subscribe", "kept"), ("subscribe", "gone"), ("unsubscribe", "gone")]:
        host.ask(f"resources/{method}", {"uri": uri})
    host.send(
        request(
            "l",
            "subscriptions/listen",
            {"_meta": MODERN_META, "notifications": {"resourceSubscriptions": ["heard"]}},
        )
    )
    host.expect("notifications/subscriptions/acknowledged")
    host.send(tool_call("é", "wait"))
    wait_for(lambda: mcpd.journal(method="tools/call"))
    mcpd.kill_daemon()
    assert reason_of(host.reply("é")) == "daemon_exited"
    host.expect("notifications/tools/list_changed")
    for uri in ("kept", "gone", "heard"):
        host.call("touch", uri=uri)
    host.call("log", level="info")
    assert [
        note["params"]["uri"] for note in host.heard if "list_changed" not in note["method"]
    ] == ["kept", "heard"]
    host.send(tool_call(1, "ask"))
    host.expect("elicitation/create")
    assert [call["params"]["name"] for call in mcpd.journal(method="tools/call")].count("wait") == 1


def test_after_a_stop_only_a_request_starts_the_daemon(mcpd):
    host = mcpd.connect("p", "--", *PUPPET)
    host.send(tool_call(1, "wait"))
    host.ask("ping")
    mcpd("daemon", "stop")
    assert reason_of(host.reply(1)) == "daemon_exited"
    host.send({"method": "notifications/initialized"})
    mcpd("daemon", "status", status=4)
    assert not mcpd.daemons()
    assert text_of(host.call("echo", message="back")) == "back"


def test_a_server_that_is_gone_gets_errors_until_it_is_back(mcpd):
    mcpd.puppet()
    host = mcpd.connect("p")
    host.ask("ping")
    mcpd("kill", "p")
    assert reason_of(host.ask("ping")) == "server_unavailable"
    mcpd.puppet()
    assert host.ask("ping")["result"] == {}


def test_a_request_past_the_limit_is_refused_with_its_id(mcpd):
    mcpd.puppet(max_request=1000)
    host = mcpd.connect("p")
    refused = host.call("echo", message="x" * 200_000)
    assert reason_of(refused) == "too_large"
    assert "run: mcpd set p max_request=SIZE" in refused["error"]["message"]
    host.send(b"{oops")
    assert host.reply(None)["error"]["code"] == -32700
    assert host.ask("ping")["result"] == {}


def test_it_exits_when_its_host_is_killed_even_if_the_pipes_stay_open(mcpd):
    mcpd.puppet()
    script = f"import subprocess; subprocess.run([{MCPD!r}, 'connect', 'p'])"
    pipe, held = os.pipe()
    host = psutil.Popen([sys.executable, "-c", script], env=mcpd.env, stdin=pipe)
    wait_for(lambda: mcpd.status()["clients"])
    (connect,) = host.children()
    host.kill()
    host.wait()
    wait_for(lambda: not is_alive(connect.pid))
    assert mcpd.status()["clients"] == 0
    os.close(pipe)
    os.close(held)


def test_a_session_is_restored_while_its_server_is_stopped(mcpd):
    mcpd.puppet()
    host = mcpd.connect("p")
    host.ask("resources/subscribe", {"uri": "u"})
    mcpd("stop", "p")
    mcpd("daemon", "restart")
    assert reason_of(host.ask("ping")) == "server_unavailable"
    mcpd("start", "p")
    host.call("touch", uri="u")
    assert host.heard_of("notifications/resources/updated")


def test_a_new_window_does_not_undo_a_stop(mcpd):
    mcpd("new", "p", "--", *PUPPET)
    mcpd("stop", "p")
    assert reason_of(mcpd.connect("p", "--", *PUPPET).ask("ping")) == "server_unavailable"


def test_an_answer_for_the_last_daemon_fits_no_question_of_the_next(mcpd):
    host = mcpd.connect("p", "--", *PUPPET)
    host.initialize(elicitation={})
    host.send(tool_call(1, "ask"))
    old = host.expect("elicitation/create")["id"]
    mcpd.kill_daemon()
    assert host.expect("notifications/cancelled")["params"]["requestId"] == old
    host.send(tool_call(2, "ask"))
    new = host.expect("elicitation/create")["id"]
    host.send({"id": old, "result": {"for": "old"}}, {"id": new, "result": {"for": "new"}})
    assert json.loads(text_of(host.reply(2))) == [{"for": "new"}]


def test_a_slow_start_shows_the_servers_stderr_once(mcpd):
    waits = "echo sign in here >&2; until test -e gate; do sleep 0.05; done; echo thanks >&2"
    command = ["sh", "-c", f'{waits}; exec "$@"', "sh", *PUPPET]
    host = mcpd.connect("p", "--", *command)
    while (said := host.process.stderr.readline()).startswith(b"mcpd:"):
        pass
    assert said == b"p: sign in here\n"
    hurried = mcpd("connect", "p", "--timeout", "2", "--", *command, status=124)
    assert hurried.stderr.count("sign in here") == 1
    (mcpd.folder / "gate").touch()
    assert host.ask("ping")["result"] == {}


def test_env_without_a_value_copies_the_callers(mcpd):
    mcpd("add", "p", "--env", "COPIED", "--", *PUPPET, env={"COPIED": "a=${b}"})
    assert mcpd.json("call", "p", "about")["env"]["COPIED"] == "a=${b}"
    assert "UNSET is not set" in mcpd("connect", "q", "-e", "UNSET", "--", "x", status=2).stderr


def test_a_daemon_that_it_starts_lacks_its_entrys_variables(mcpd):
    script = f"KEY=of-one-entry mcpd connect p -- {shlex.join(PUPPET)} < /dev/null; true"
    mcpd.shell(script, env={"OF_THE_HOST": "1"})
    of_daemon = psutil.Process(mcpd.daemon_pid()).environ()
    assert "OF_THE_HOST" in of_daemon and "KEY" not in of_daemon
    assert mcpd.json("call", "p", "about")["env"]["KEY"] == "of-one-entry"


def test_a_daemon_that_cannot_start_is_explained(mcpd):
    mcpd.configure(p={"comand": "x"})
    assert "comand" in mcpd("connect", "p", status=2).stderr


def test_a_server_that_was_killed_comes_back_only_for_a_request(mcpd):
    host = mcpd.connect("p", "--", *PUPPET)
    host.ask("ping")
    host.send(tool_call(1, "wait"))
    wait_for(lambda: mcpd.status()["in_flight"])
    mcpd("kill", "p")
    assert "error" in host.reply(1)
    host.send(b"x" * (65 << 20))  # Its refusal shows that connect has dealt with the loss.
    assert reason_of(host.reply(None)) == "too_large"
    assert mcpd.json("ls", "--json") == []
    assert text_of(host.call("echo", message="back")) == "back"


def test_a_batch_is_answered_as_one_also_when_the_daemon_dies(mcpd):
    mcpd.puppet()
    host = mcpd.connect("p")
    host.initialize("2025-03-26")
    host.send([request(1, "ping"), tool_call(2, "echo", message="two")])
    assert sorted(reply["id"] for reply in host.receive()) == [1, 2]
    host.send([request(3, "ping"), tool_call(4, "wait")])
    wait_for(lambda: len(mcpd.journal(method="tools/call")) == 2)
    mcpd.kill_daemon()
    assert [(reply["id"], reason_of(reply)) for reply in host.receive()] == [
        (3, "daemon_exited"),
        (4, "daemon_exited"),
    ]
