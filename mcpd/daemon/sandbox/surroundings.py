"""What a sandboxed server gets in place of its user's session: variables, and a git identity."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from mcpd.config.environment import PROXY_VARIABLES, Launch
from mcpd.daemon.sandbox.view import FileView

PROXY_PORT = 3128  # The manual names the port, for programs that ignore the proxy variables.

_GIT_TIMEOUT = 5
# The variables named here lead to places that the sandbox does not have.
_OUTSIDE_PLACES = re.compile(
    r"TMPDIR|XDG_\w+_(HOME|DIR)|(WAYLAND_)?DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|SSH_AUTH_SOCK"
)


def variables_inside(launch: Launch, view: FileView, chosen: Collection[str]) -> dict[str, str]:
    """`chosen` names the variables that the user has set for this server."""
    variables = {
        name: value
        for name, value in launch.env.items()
        if name in chosen or not _OUTSIDE_PLACES.fullmatch(name)
    }
    variables |= dict.fromkeys(PROXY_VARIABLES, f"http://127.0.0.1:{PROXY_PORT}")
    for name in {"no_proxy", "NO_PROXY"}.difference(chosen):
        variables.pop(name, None)
    variables.setdefault("NODE_USE_ENV_PROXY", "1")
    if any(map(_lacks_bytecode, view.readable)):
        # Python would otherwise compile that read-only environment anew at each start.
        variables.setdefault("PYTHONPYCACHEPREFIX", f"{launch.env['HOME']}/.cache/pycache")
    return variables


def _lacks_bytecode(folder: str) -> bool:
    """uv installs packages without compiling them."""
    if not os.path.isfile(os.path.join(os.path.dirname(folder), "pyvenv.cfg")):
        return False
    found = Path(folder).glob("python*/site-packages")
    return any(not any(packages.glob("*/__pycache__")) for packages in found)


def git_config(view: FileView, launch: Launch) -> bytes:
    """The user's name and address, for a server that may commit. A home of its own lacks them."""
    repositories = (path for path in sorted(view.writable) if os.path.exists(f"{path}/.git"))
    repository, git = next(repositories, None), shutil.which("git")
    if not repository or not git:
        return b""
    places = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
    known = {**launch.variables, **launch.env}
    env = {name: known[name] for name in places if name in known}
    # git is asked in the repository, since a config may choose an identity by folder.
    command = [git, "-C", repository, "config", "--show-scope", "--get-regexp", r"^user\."]
    try:
        found = subprocess.run(command, env=env, capture_output=True, timeout=_GIT_TIMEOUT).stdout
    except subprocess.TimeoutExpired:
        return b""
    identity = dict(
        re.findall(rb"^(?:system|global)\tuser\.(name|email) (.*)", found, re.MULTILINE)
    )
    lines = [b"[user]\n"]
    for key, value in identity.items():
        lines.append(b'\t%b = "%b"\n' % (key, re.sub(rb'["\\]', rb"\\\g<0>", value)))
    return b"".join(lines)
