"""Where the sockets are. That depends on HOME and MCPD_HOME alone, so all callers agree."""

import os
import stat

from mcpd.wire.errors import McpdError

MARKER_VARIABLE = "MCPD_PROCESS"  # in the environment of all that a server starts
SERVICE_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
DAEMON_LOCK = "daemon.lock"

_MAX_ADDRESS = 103  # macOS; Linux allows 107


def custom_home() -> str | None:
    home = os.environ.get("MCPD_HOME")
    return os.path.abspath(os.path.expanduser(home)) if home else None


def base_folder() -> str:
    return custom_home() or os.path.join(os.path.expanduser("~"), ".mcpd")


def run_folder() -> str:
    return os.path.join(base_folder(), "run")


def digest(path: str) -> str:
    """A short stand-in for a path. It guards nothing.

    The result must never change: it is in the names of installed services, and of the sockets at
    which a running daemon of an earlier release is found. Nor can a shell call afford hashlib.
    """
    number = int.from_bytes(os.fsencode(os.path.realpath(path)))
    return f"{number % 0xB7E151628AED2A6ABF71587F:024x}"


def _address(*parts: str) -> str:
    path = os.path.join(run_folder(), *parts)
    if len(os.fsencode(path)) <= _MAX_ADDRESS:
        return path
    return f"{spare_socket_folder()}/{digest(path)}.sock"


def spare_socket_folder() -> str:
    """Holds the sockets whose usual path is too long for an address."""
    return f"/tmp/mcpd-{os.geteuid()}"


def control_socket() -> str:
    return _address("control.sock")


def server_socket(name: str) -> str:
    return _address("servers", f"{name}.sock")


def check_private(folder: str) -> None:
    """Refuses a socket folder in which someone else could listen or pose as the daemon."""
    try:
        status = os.lstat(folder)
    except FileNotFoundError:
        return
    if stat.S_ISLNK(status.st_mode):
        fault = "is a symlink; remove it"
    elif not stat.S_ISDIR(status.st_mode):
        fault = "is not a folder; remove it"
    elif status.st_uid != os.geteuid():
        fault = f"belongs to someone else (uid {status.st_uid})"
    elif status.st_mode & 0o077:
        fault = "is open to others; chmod 700 it"
    else:
        return
    raise McpdError(f"the socket folder {folder} {fault}", "daemon_exited")


def lock_is_held(name: str) -> bool:
    import fcntl

    try:
        with open(os.path.join(run_folder(), name), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def make_folder(folder: str) -> None:
    """Like `os.makedirs`, but the parents that it makes are private too."""
    if not os.path.isdir(folder):
        make_folder(os.path.dirname(folder))
        try:
            os.mkdir(folder, 0o700)
        except FileExistsError:
            if not os.path.isdir(folder):  # or else somebody was quicker
                raise


def check_name(name: str) -> str:
    plain = name.replace("_", "").replace(".", "").replace("-", "")
    if not (name.isascii() and name[:1].isalnum() and plain.isalnum() and len(name) <= 64):
        raise McpdError(
            f"'{name}' is no server name: use up to 64 letters, digits, '_', '.' and '-', "
            "starting with a letter or a digit"
        )
    return name
