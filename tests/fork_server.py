"""Starts `mcpd` commands and daemons without the cost of their imports.

Importing is most of what a short-lived daemon ever does. So each pytest process keeps a server
that has imported mcpd and has run nothing, and that forks for every command. The child takes on
the arguments, environment, directory and streams that `exec` would have given it, and calls `main`.
A daemon that the child starts is forked too. Every test thus keeps a daemon of its own, in a
process of its own, and MCP servers are started as always.

There are two such servers. The lean one has no library that a new daemon lacks. The heavy one, for
the commands in `_HEAVY_WORDS`, has those of the console, of `import`, of `serve` and of HTTP.

A command starts cold, by `exec`, wherever a fork would differ: in a test that is marked `cold` or
`slow`, with an option or a variable that only `exec` can honour, and on any system but Linux.
"""

import atexit
import ctypes
import fcntl
import functools
import gc
import importlib
import os
import pickle
import pkgutil
import selectors
import socket
import subprocess
import sys
import tempfile
import termios
import time
import weakref
from pathlib import Path

SCRIPT = str(Path(sys.executable).with_name("mcpd"))
MODULE = [sys.executable, "-m", "mcpd"]

_HEAVY_WORDS = {"attach", "check", "doctor", "import", "login", "serve", "top", "watch", "--url"}
# `mcpd.serve` is left out, since it draws a key as it is imported.
_WHOLE_PACKAGES = ("mcpd.cli", "mcpd.hosts", "mcpd.oauth", "mcpd.daemon.upstream")
_LEAN = ("mcpd.client.launch", "mcpd.service.systemd", "mimetypes")
_MODULES = {"lean": _LEAN, "heavy": (*_LEAN, *_WHOLE_PACKAGES, "aiohttp.web", "jsonschema")}
_OPTIONS = {"cwd", "env", "stdin", "stdout", "stderr", "start_new_session", "umask"}
_INTERPRETER_VARIABLES = ("PYTHON", "LANG", "LC_", "LD_")
_ROOM = 16384  # The bytes in which a child shows its arguments, and as many for its environment.
_LOCALE = {"LANG": "C.UTF-8"}
# `connect` compares its environment with its parent's, so a server has no test's variables.
_FIRST_ENVIRONMENT = {name: text for name, text in os.environ.items() if not name.startswith("LC_")}

is_enabled = False  # conftest.py sets this for each test.


def start(args, *, in_terminal=False, **options):
    """Like `subprocess.Popen`. With `in_terminal`, stdin becomes the controlling terminal."""
    args = list(map(os.fspath, args))
    options.setdefault("start_new_session", in_terminal)
    if _can_fork(args, options):
        return _Forked(args, in_terminal, **options)
    if in_terminal:
        options["preexec_fn"] = _take_terminal
    return subprocess.Popen(args, **options)


def run(args, *, input=None, timeout=None, **options):
    """Like `subprocess.run`."""
    if input is not None:
        options["stdin"] = subprocess.PIPE
    with start(args, **options) as process:
        try:
            output = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(args, process.returncode, *output)


def _can_fork(args, options):
    is_mcpd = args[0] == SCRIPT or args[:3] == MODULE
    if not (is_enabled and is_mcpd and sys.platform == "linux" and options.keys() <= _OPTIONS):
        return False
    env = options["env"]
    special = {name: env[name] for name in env if name.startswith(_INTERPRETER_VARIABLES)}
    return special == _LOCALE and len(_joined(args)) + len(_environ_text(env)) < _ROOM


def _joined(words):
    return b"".join(os.fsencode(word) + b"\0" for word in words)


def _environ_text(env):
    return _joined(f"{name}={value}" for name, value in env.items())


def _take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class _Forked(subprocess.Popen):
    """A child of the server. Its connection gives its pid, and later its exit status."""

    def __init__(self, args, in_terminal, **options):
        os.umask(own_umask := os.umask(0o022))
        self._setup = (
            os.path.abspath(options.get("cwd") or "."),
            options["env"],
            options.get("umask", own_umask),
            options["start_new_session"],
            in_terminal,
        )
        self._kind = "heavy" if _HEAVY_WORDS.intersection(args) else "lean"
        super().__init__(args, **options)

    def _execute_child(self, *arguments):
        pipes = arguments[10:16]  # Both ends for each of the three streams.
        given = (pipes[0], pipes[3], pipes[5])
        streams = [own if fd == -1 else fd for own, fd in enumerate(given)]
        self._connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        weakref.finalize(self, self._connection.close)
        self._connection.connect(_address(self._kind))
        socket.send_fds(self._connection, [pickle.dumps((self.args, *self._setup))], streams)
        self.pid = int(self._connection.recv(16))
        self._close_pipe_fds(*pipes)

    def poll(self):
        try:
            return self.wait(0)
        except subprocess.TimeoutExpired:
            return None

    def wait(self, timeout=None):
        """The status stays in the connection, so that any number of threads may wait."""
        with selectors.PollSelector() as selector:
            selector.register(self._connection, selectors.EVENT_READ)
            if not selector.select(timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
        self.returncode = int(self._connection.recv(16, socket.MSG_PEEK))
        return self.returncode


@functools.cache
def _address(kind):
    """Starts a server, which ends with its stdin, and so with this process."""
    folder = tempfile.TemporaryDirectory(prefix="mcpd-forks-")
    address = os.path.join(folder.name, "socket")
    room = " " * _ROOM
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen(128)
        server = subprocess.Popen(
            [sys.executable, "-I", __file__, str(listener.fileno()), kind, room],
            env=_FIRST_ENVIRONMENT | _LOCALE | {"ROOM": room},
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)
    return address


def _import_mcpd(kind):
    importlib.import_module("mcpd.cli").all_commands()
    importlib.import_module("mcpd.daemon.main").load()
    for name in _MODULES[kind]:
        module = importlib.import_module(name)
        if name in _WHOLE_PACKAGES:
            for part in pkgutil.walk_packages(module.__path__, f"{name}."):
                importlib.import_module(part.name)
    gc.freeze()


def _serve(listener):
    """Returns only in a child, with the connection that has asked for it."""
    with selectors.PollSelector() as selector:
        selector.register(0, selectors.EVENT_READ)
        selector.register(listener, selectors.EVENT_READ)
        while True:
            for key, _ in selector.select():
                if key.fd == 0:
                    os._exit(0)
                if key.data:
                    selector.unregister(key.fd)
                    os.close(key.fd)
                    _report_exit(*key.data)
                    continue
                connection = listener.accept()[0].detach()
                if (pid := os.fork()) == 0:
                    listener.close()
                    return connection
                selector.register(os.pidfd_open(pid), selectors.EVENT_READ, (pid, connection))


def _report_exit(pid, connection):
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        os.write(connection, b"%d" % status)
    except ConnectionError:  # Whoever asked for this child has been killed.
        pass
    os.close(connection)


def _become_command(fd):
    with socket.socket(fileno=fd) as connection:
        request, streams, _, _ = socket.recv_fds(connection, 4 * _ROOM, 3)
        args, cwd, env, umask, has_own_session, in_terminal = pickle.loads(request)
        for own, given in enumerate(streams):
            os.dup2(given, own)
        if has_own_session:
            os.setsid()
        if in_terminal:
            _take_terminal()
        os.chdir(cwd)
        os.umask(umask)
        os.environ.clear()
        os.environ.update({name: os.fspath(value) for name, value in env.items()})
        time.tzset()
        if args[0] == SCRIPT:
            sys.argv = args
            args = [sys.executable, *args]
        else:
            sys.argv = [os.path.join(sys.modules["mcpd"].__path__[0], "__main__.py"), *args[3:]]
        _show_in_process_table(args, env)
        connection.send(b"%d" % os.getpid())
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    for own, name in enumerate(("stdin", "stdout", "stderr")):
        errors = "backslashreplace" if name == "stderr" else "surrogateescape"
        buffering = 1 if name == "stderr" else -1
        stream = open(own, "w" if own else "r", buffering, errors=errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _show_in_process_table(args, env):
    """/proc shows the memory in which `exec` left the two, so a child writes its own there."""
    fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    args_start, args_end, env_start, env_end = map(int, fields[45:49])
    for text, start, end in (
        (_joined(args), args_start, args_end),
        (_environ_text(env), env_start, env_end),
    ):
        ctypes.memmove(start, text.ljust(end - start, b"\0"), end - start)


def _fork_daemons_too(address):
    """mcpd starts its daemon with `subprocess.run` or, under `connect`, with `os.execve`."""
    global is_enabled, _address
    is_enabled, _address = True, lambda kind: address
    cold_run, cold_execve = subprocess.run, os.execve

    def warm_run(args, *, check=False, **options):
        if args[:5] == [*MODULE, "daemon", "run"]:
            return run(args, **options)
        return cold_run(args, check=check, **options)

    def warm_execve(path, args, env):
        if args[:4] == [*MODULE, "daemon"] and "--resume" not in args:
            os._exit(run(args, env=env).returncode)
        cold_execve(path, args, env)

    subprocess.run, os.execve = warm_run, warm_execve


if __name__ == "__main__":
    listener = socket.socket(fileno=int(sys.argv[1]))
    _import_mcpd(sys.argv[2])
    _fork_daemons_too(listener.getsockname())
    _become_command(_serve(listener))
    sys.modules["mcpd.cli"].main()
