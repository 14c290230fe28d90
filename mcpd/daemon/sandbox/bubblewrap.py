"""Starts a server under bubblewrap. All of it blocks, so the daemon calls it in a thread.

    bwrap ─▶ bwrap, as pid 1 ─▶ sh, which becomes the server

bubblewrap keeps its own stdin and stdout open, which would hide that the server has closed them. So
the server's pipes travel as other descriptors, and the shell moves them into place. Until then the
shell's stdin and stdout are the gate, a socket on which it says that the sandbox stands, and waits
for the proxy's port to be bound.
"""

import fcntl
import os
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mcpd import paths
from mcpd.config.environment import Launch
from mcpd.config.sandbox import Grants
from mcpd.daemon.sandbox import mounts
from mcpd.daemon.sandbox.links import follow
from mcpd.daemon.sandbox.surroundings import PROXY_PORT, git_config, variables_inside
from mcpd.daemon.sandbox.view import plan_view
from mcpd.daemon.upstream.stdio.process import Child, with_pipes
from mcpd.wire.errors import OUT_OF_DESCRIPTORS, McpdError

# Without `--cap-drop`, root would keep the power to mount over its sandbox.
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL")
_SETUP_TIMEOUT = 30
# bubblewrap's descriptors are the gate twice, stderr, and then these.
_STDIN, _STDOUT, _OPTIONS, _GIT_CONFIG = range(3, 7)
_CREDENTIALS = struct.Struct("iII")


class Unavailable(McpdError):
    """This machine cannot make a sandbox."""

    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(f"{cause}; {cure}")
        self.cause = cause
        self.cure = cure


class Sandboxed(NamedTuple):
    child: Child
    listener: int  # The descriptor of the proxy's listening socket.

    def discard(self) -> None:
        os.close(self.listener)
        self.child.discard()


def find(search_path: str | None = None) -> str:
    if sys.platform != "linux":
        cure = "run the server in a Linux container, or without `sandbox`"
        raise Unavailable("a sandbox needs Linux", cure)
    if found := shutil.which("bwrap", path=search_path):
        return os.path.abspath(found)
    cure = "install the system's package, such as with: sudo apt install bubblewrap"
    raise Unavailable("a sandbox needs bubblewrap, and the daemon's PATH has no bwrap", cure)


def probe(search_path: str | None = None) -> None:
    """Makes an empty sandbox, or raises Unavailable."""
    command = [find(search_path), *_ISOLATION, *mounts.for_system(), "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(command, env={}, capture_output=True, timeout=_SETUP_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _refusal(str(error)) from None
    if done.returncode:
        raise _refusal(_last_line(done.stderr))


def _refusal(cause: str) -> Unavailable:
    cure = (
        "let users make namespaces: on Ubuntu, load AppArmor's profile bwrap-userns-restrict; "
        "elsewhere, see the sysctl user.max_user_namespaces, or the container's security options"
    )
    return Unavailable(f"bubblewrap cannot run here ({cause})", cure)


def _last_line(output: bytes) -> str:
    return output.decode("utf-8", "replace").strip().rpartition("\n")[2]


def start(
    grants: Grants, launch: Launch, program: str, own_home: Path, chosen: Collection[str]
) -> Sandboxed:
    """`chosen` names the variables that the user has set for this server."""
    bwrap = find()
    view = plan_view(grants, launch, program)
    options = [*_ISOLATION, *mounts.for_server(view, launch, own_home, _GIT_CONFIG)]
    script, variables = _script(variables_inside(launch, view, chosen))
    for name, value in variables.items():
        options += ["--setenv", name, value]
    if any("\0" in option for option in options):
        raise McpdError("a variable holds a NUL character")
    # The folders before a `..` in the program's path may be missing inside.
    program = os.path.join(follow(os.path.dirname(program)).real, os.path.basename(program))
    argv = [bwrap, "--args", str(_OPTIONS), "/bin/sh", "-c", script, "sh", program]
    argv += launch.argv[1:]
    # The options hold secrets, so they are not put where `ps` shows them.
    contents = [b"".join(os.fsencode(each) + b"\0" for each in options), git_config(view, launch)]
    outer_env = {name: launch.env[name] for name in ("HOME", paths.MARKER_VARIABLE)}

    gate, inner_gate = socket.socketpair()
    with gate:
        with inner_gate:
            gate.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            gate.settimeout(_SETUP_TIMEOUT)
            spawn = partial(_spawn, argv, outer_env, inner_gate.fileno(), contents)
            child = with_pipes(spawn, is_wrapped=True)
        try:
            listener = _bind_inside(_pid_at_gate(gate, child))
        except BaseException:
            child.discard()
            raise
        with suppress(OSError):  # A sandbox that has died meanwhile is reported as any exit is.
            gate.send(b"\n")
    return Sandboxed(child, listener)


def _spawn(
    argv: list[str], env: dict[str, str], gate: int, contents: list[bytes], pipes: Sequence[int]
) -> int:
    stdin, stdout, stderr = pipes
    with ExitStack() as opened:
        descriptors = [gate, gate, stderr, stdin, stdout]
        for content in contents:
            file = opened.enter_context(open(os.memfd_create("sandbox"), "w+b"))
            file.write(content)
            file.seek(0)
            descriptors.append(file.fileno())
        actions: list[tuple[int, ...]] = []
        for number, descriptor in enumerate(descriptors):
            # A copy above the numbers that are being filled cannot be overwritten before its turn.
            copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, len(descriptors))
            opened.callback(os.close, copy)
            actions.append((os.POSIX_SPAWN_DUP2, copy, number))
        # Any descriptor that the daemon has inherited would be a way out.
        for number in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if number >= len(descriptors) and os.get_inheritable(number):
                    actions.append((os.POSIX_SPAWN_CLOSE, number))
        ignored = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these two for itself.
        return os.posix_spawn(
            argv[0], argv, env, file_actions=actions, setsid=True, setsigdef=ignored
        )


def _pid_at_gate(gate: socket.socket, child: Child) -> int:
    """Linux says who has sent a message, by the pid that the sender has out here."""
    data, extras, _, _ = gate.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
    if not data:
        cause = _last_line(os.read(child.stderr, 1 << 16))
        probe()  # Its error has the cure, if the fault is the machine's.
        raise McpdError(f"its sandbox cannot be made: {cause}")
    pid: int = _CREDENTIALS.unpack(extras[0][2])[0]
    return pid


def _bind_inside(pid: int) -> int:
    script = str(Path(__file__).with_name("listener.py"))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [sys.executable, "-I", "-S", script, str(pid), str(PROXY_PORT)]
        done = subprocess.run(command, stdin=theirs.fileno(), capture_output=True)
        if done.returncode:
            raise McpdError(f"its sandbox's proxy cannot listen: {_last_line(done.stderr)}")
        descriptors = socket.recv_fds(ours, 1, 1)[1]
    if not descriptors:
        raise McpdError(OUT_OF_DESCRIPTORS)
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]


def _script(variables: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The shell's script, and the variables to give the shell.

    A shell may drop a variable with a name like `api-key`. Such a value travels under another name,
    and `env` gives it its own again.
    """
    passed: dict[str, str] = {}
    removals, assignments = [], []
    for number, (name, value) in enumerate(variables.items()):
        if name.isascii() and name.isidentifier():
            passed[name] = value
        else:
            passed[f"MCPD_{number}"] = value
            removals.append(f"-u MCPD_{number}")
            assignments.append(f'{shlex.quote(name)}="$MCPD_{number}"')
    command = '"$@"'
    if assignments:
        command = " ".join(["/usr/bin/env", *removals, "--", *assignments, command])
    pipes = f"<&{_STDIN} >&{_STDOUT} {_STDIN}<&- {_STDOUT}>&-"
    return f"echo && read MCPD_GATE && exec {command} {pipes}", passed
