"""This installation of mcpd: the command that runs it, and its service, if it has one."""

import os
import sys
import sysconfig
from contextlib import suppress

from mcpd import paths
from mcpd.service.manager import Manager, ManagerError, Program
from mcpd.wire.errors import McpdError


def manager() -> Manager:
    """Each MCPD_HOME has a service of its own. Like the sockets, it depends on nothing else."""
    home = paths.custom_home()
    name = f"mcpd-{paths.digest(home)[-12:]}" if home else "mcpd"
    if sys.platform == "darwin":
        from mcpd.service.launchd import Launchd

        return Launchd(name)
    else:
        from mcpd.service.systemd import Systemd

        return Systemd(name)


def own_program() -> Program:
    """This mcpd, with the caller's PATH, proxies and certificates.

    A manager's own PATH has no nvm, pyenv or ~/.local/bin, and it reads no shell profile.
    """
    from mcpd.config.environment import NETWORK_VARIABLES

    variables = {"HOME": os.path.expanduser("~"), "PATH": os.environ.get("PATH", os.defpath)}
    if home := paths.custom_home():
        variables["MCPD_HOME"] = home
    for name in NETWORK_VARIABLES:
        if name in os.environ:
            variables[name] = os.environ[name]
    return Program(own_command(), variables)


def own_command() -> list[str]:
    """The absolute path of the `mcpd` script or, where none would work, `python -m mcpd`."""
    # The path that was run comes first: a link in ~/.local/bin outlives the venv behind it.
    for script in (sys.argv[0], os.path.join(sysconfig.get_path("scripts"), "mcpd")):
        if _runs_this_python(script):
            return [os.path.abspath(script)]
    return [sys.executable, "-m", "mcpd"]


def _runs_this_python(script: str) -> bool:
    if os.path.basename(script) != "mcpd" or not os.access(script, os.X_OK):
        return False
    try:
        with open(script, "rb") as file:
            first_line = os.fsdecode(file.readline(256))
        # The kernel ends the path at its first space, which pip does not allow for.
        interpreter = first_line.removeprefix("#!").split()[0]
        return (
            first_line.startswith("#!")
            and os.path.samefile(interpreter, sys.executable)
            and os.path.samefile(os.path.dirname(interpreter), os.path.dirname(sys.executable))
        )
    except (OSError, IndexError, ValueError):
        return False


def variables() -> dict[str, str]:
    """What the service's files would give its daemon. Nothing if they are missing or damaged."""
    service = manager()
    if service.is_installed():
        with suppress(McpdError):
            return service.variables()
    return {}


def runs_this_process() -> bool:
    """The manager is asked, since the files of earlier releases give the daemon no sign."""
    service = manager()
    with suppress(ManagerError):
        return service.is_installed() and service.pid() == os.getpid()
    return False


def start_if_installed() -> bool:
    """Whether a service manager has agreed to start the daemon."""
    service = manager()
    if not service.is_installed():
        return False
    from mcpd.config import folders  # Most starts do without this slow import.

    folders.remember()  # The service will not see this caller's XDG variables.
    try:
        service.start()
    except ManagerError:
        return False
    return True
