"""`daemon restart` carries everything over, or loses nothing."""

import json
import shlex
import signal
import socket
import sys
import threading

from support import DEMO, PUPPET, is_alive, wait_for

from mcpd.cli.servers import handover
from mcpd.cli.servers.reports import server_state
from mcpd.client.connection import Connection

SERVER = shlex.join(PUPPET)


def states(mcpd):
    return {server["name"]: server["state"] for server in mcpd.json("ls", "--json")}


def test_failed_idle_and_stopped_servers_keep_their_state_and_their_names(mcpd):
    mcpd("new", "fickle", "--", "sh", "-c", f"[ -e down ] && echo offline >&2 && exit 7; {SERVER}")
    mcpd.puppet("idle", idle_timeout="100ms")
    mcpd("new", "held", "--set", "share=cwd", "--", *PUPPET)
    mcpd("stop", "held")
    mcpd.wait_for_state("idle", "stopped")
    (mcpd.folder / "down").touch()

    said = mcpd("daemon", "restart", status=3).stderr
    assert said == "mcpd: fickle exited with status 7\n  offline\n"
    assert states(mcpd) == {"fickle": "failed", "idle": "stopped", "held": "stopped"}
    assert len(mcpd.journal("idle", "initialize")) == 1
    for name in ("held", "fickle", "idle"):
        assert "--replace" in mcpd("new", name, "--", *DEMO, status=2).stderr

    (mcpd.folder / "down").unlink()
    for name in ("fickle", "idle"):
        assert mcpd("call", name, "echo", "message=back").stdout == "back\n"


def test_a_restart_during_another_ones_wait(mcpd):
    gate = mcpd.folder / "open"
    gate.touch()
    mcpd(
        "new",
        "p",
        "--",
        "sh",
        "-c",
        f"echo >>starts; until [ -e open ]; do sleep 0.05; done; {SERVER}",
    )
    gate.unlink()
    restarts = []
    for count in (2, 3):
        restarts.append(mcpd.spawn("daemon", "restart"))
        wait_for(lambda count=count: len((mcpd.folder / "starts").read_text()) == count)
    gate.touch()
    assert [(each.communicate()[1], each.returncode) for each in restarts] == [(b"", 0)] * 2
    assert states(mcpd) == {"p": "ready"}


def test_the_servers_wait_for_a_next_daemon_that_cannot_start_at_first(mcpd):
    # The config goes bad after it was checked, while the old daemon ends this server.
    config = mcpd.home / "config.toml"
    mcpd("new", "p", "--", "sh", "-c", f"{SERVER}; [ -e once ] || echo junk | tee once >{config}")
    said = mcpd("daemon", "restart", status=2).stderr
    assert "config.toml" in said and "keeps the unsaved servers" in said
    config.unlink()
    mcpd("daemon", "start")
    wait_for(lambda: states(mcpd) == {"p": "ready"})


def test_a_broken_installation_costs_no_daemon(mcpd):
    mcpd.puppet()
    pid = mcpd.status()["pid"]
    (mcpd.folder / "psutil.py").write_text("raise ImportError('no psutil')")
    said = mcpd("daemon", "restart", env={"PYTHONPATH": str(mcpd.folder)}, status=2).stderr
    assert "no psutil" in said and is_alive(pid)


def test_a_ctrl_c_during_the_fork_is_not_lost(mcpd):
    mcpd.puppet()
    pid = mcpd.daemon_pid()
    hook = "os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))"
    program = f"import os, signal; from mcpd import cli; {hook}; cli.main()"
    mcpd.shell(shlex.join([sys.executable, "-c", program, "daemon", "restart"]), status=130)
    assert not is_alive(pid) and mcpd.status()["state"] == "ready"


def test_a_daemon_that_is_on_its_way_out_counts_without_proc(mcpd, monkeypatch):
    """macOS has no /proc."""
    child = mcpd.spawn("daemon", "run")
    monkeypatch.setattr(handover, "open", None, raising=False)
    assert handover._is_alive(child.pid)
    child.send_signal(signal.SIGKILL)
    wait_for(lambda: not handover._is_alive(child.pid))


def first_release(results):
    """A connection to something that knows only these methods, and hangs up after a stop."""
    ours, theirs = socket.socketpair()

    def answer():
        with theirs, theirs.makefile("rwb", 0) as file:
            for line in file:
                method = json.loads(line)["method"]
                unknown = {"error": {"code": -32601, "message": "no such method"}}
                body = {"result": results[method]} if method in results else unknown
                file.write(json.dumps({"jsonrpc": "2.0", "id": 0} | body).encode() + b"\n")
                if method == "daemon/stop":
                    return

    threading.Thread(target=answer, daemon=True).start()
    return Connection(ours)


def test_what_a_daemon_of_the_first_release_leaves_out_is_filled_in(monkeypatch):
    servers = {"busy": "ready", "idle": "stopped", "held": "stopped"}
    connection = first_release(
        {
            "daemon/info": {"api": 1, "pid": 1 << 30},
            "servers/status": {"state": "ready"},
            "servers/list": {"servers": [{"name": k, "state": v} for k, v in servers.items()]},
            "daemon/stop": {
                "unsaved": [{"name": name, "start": True} for name in servers],
                "stopped": ["held"],
            },
        }
    )
    assert server_state(connection, "busy") == {"state": "ready"}
    monkeypatch.setattr(Connection, "existing", lambda: connection)
    assert handover.shut_down(handover=True).unsaved == [
        {"name": name, "start": name == "busy", "carried": True} for name in servers
    ]
