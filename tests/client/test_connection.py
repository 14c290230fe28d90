"""A daemon that is frozen, and what macOS says where Linux says something else."""

import _socket
import errno
import fcntl
import os
import signal
import socket
import sys
from contextlib import contextmanager

import pytest
from support import tool_call, wait_for

from mcpd import Client, McpdError, paths
from mcpd.client import connection, dialing
from mcpd.client.connection import Connection


@pytest.fixture
def here(mcpd, monkeypatch):
    """This process is a client of the test's daemon, and an impatient one."""
    for name in ("HOME", "MCPD_HOME"):
        monkeypatch.setenv(name, mcpd.env[name])
    monkeypatch.setattr(connection, "SILENCE_TIMEOUT", 1)
    return mcpd


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.slow
def test_commands_say_that_the_daemon_is_frozen(mcpd):
    mcpd.puppet()
    host, sender = (
        mcpd.connect("p"),
        mcpd.spawn("send", "p", '{"id":1,"method":"tools/call","params":{"name":"wait"}}'),
    )
    host.send(tool_call(1, "wait", path=str(mcpd.folder / "gate")))
    wait_for(lambda: len(mcpd.journal(method="tools/call")) == 2)
    with frozen(mcpd.daemon_pid()):
        words = (["ls"], ["call", "p", "echo"], ["connect", "p"], ["daemon", "stop"])
        commands = [sender, *(mcpd.spawn(*each) for each in words)]
        for command in commands:
            assert (command.wait(), b"frozen" in command.stderr.read()) == (4, True), command.args
        assert b"frozen" in host.process.stderr.readline()
        (mcpd.folder / "gate").touch()
    assert "result" in host.reply(1)  # A host's call outlasts the pause.


def test_a_long_call_is_no_frozen_daemon(here):
    here.puppet()
    with Client() as client:
        assert client.call("p", "echo", {"message": "late", "delay": 2.5})["content"]


def test_a_full_backlog_that_refuses_is_not_taken_for_no_daemon(here, monkeypatch):
    refusals = []

    class Refusing(_socket.socket):
        def connect(self, address):
            if refusals:
                raise refusals.pop()
            super().connect(address)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(_socket, "socket", Refusing)
    paths.make_folder(paths.run_folder())
    with open(os.path.join(paths.run_folder(), "daemon.lock"), "w") as lock:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(paths.control_socket())
            assert Connection.existing() is None  # Nobody listens, and nobody holds the lock.
            fcntl.flock(lock, fcntl.LOCK_EX)
            listener.listen()
            refusals += [ConnectionRefusedError()] * 3
            Connection.existing().close()
            assert not refusals
        monkeypatch.setattr(dialing, "ANSWER_TIMEOUT", 0.1)
        with pytest.raises(McpdError, match="frozen"):
            Connection.existing()
    monkeypatch.undo()


def test_not_connected_means_that_the_daemon_has_closed():
    class Disconnected:
        def fail(self, argument):
            raise OSError(errno.ENOTCONN, "Socket is not connected")

        shutdown = send = recv = fail

    closed = Connection(Disconnected())
    closed.finish()
    with pytest.raises(McpdError, match="the daemon closed the connection"):
        closed.ask("daemon/info")
