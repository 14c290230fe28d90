"""An entry as it is when it runs `mcpd connect`, and as it was before."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from mcpd import paths
from mcpd.hosts.formats import known
from mcpd.hosts.formats.known import Host
from mcpd.hosts.translate import entries, remote
from mcpd.hosts.translate.entries import launch_of
from mcpd.service.installed import own_command

Value = dict[str, Any]


class Target(Struct, frozen=True):
    """A saved server, and the variables that it takes from its host, as in `Translation`."""

    name: str
    needs: Mapping[str, str | None]

    def passed_env(self) -> dict[str, str]:
        """Hosts withhold most variables, or secrets, from a command unless its entry names them."""
        return {name: reference for name, reference in self.needs.items() if reference}


def connected(entry: Value, target: Target, host: Host) -> Value:
    """`cwd` stays, since a server with no directory of its own runs where `connect` does."""
    is_nested = launch_of(entry) is not entry
    launch = dict(launch_of(entry))
    if entries.connected_to(entry):
        env = target.passed_env() | _env_of(launch, host.env_key)
    else:
        _set_command(launch, [*own_command(), "connect", target.name], host, is_nested)
        env = target.passed_env()
        home = paths.custom_home()
        if home:
            env["MCPD_HOME"] = home
    if env or launch.get(host.env_key):
        launch[host.env_key] = env
    if host is known.CODEX and entries.is_remote(entry) and target.needs:
        launch["env_vars"] = list(target.needs)
    return entry | {"command": launch} if is_nested else launch


def _env_of(launch: Value, env_key: str) -> Value:
    env = launch.get(env_key)
    return dict(env) if isinstance(env, dict) else {}


def _set_command(launch: Value, command: list[str], host: Host, is_nested: bool) -> None:
    if entries.is_remote(launch):
        for key in remote.KEYS:
            launch.pop(key, None)
        if "type" in launch:
            launch["type"] = "local" if host is known.OPENCODE else "stdio"
    if host is known.OPENCODE or isinstance(launch.get("command"), list):
        launch["command"] = command
        launch.pop("args", None)
    else:
        launch["path" if is_nested else "command"] = command[0]
        launch["args"] = command[1:]
    launch.pop("envFile", None)


def disconnected(
    entry: Value, original: Value, env_key: str, passed: Mapping[str, str]
) -> Value | None:
    """The original's way to start, with all that the user has added or changed since.

    The result is None if the original has no place for that: hosts refuse `env` beside a `url`.
    """
    launch, old = dict(launch_of(entry)), launch_of(original)
    keys = ["command", "path", "args"]
    if entries.is_remote(original):
        keys += ["type", "env_vars", *remote.KEYS]
    for key in keys:
        if key in old:
            launch[key] = old[key]
        else:
            launch.pop(key, None)
    if "envFile" in old:
        launch.setdefault("envFile", old["envFile"])
    added = {
        name: value
        for name, value in _env_of(launch, env_key).items()
        if name != "MCPD_HOME" and (name, value) not in passed.items()
    }
    if added and entries.is_remote(original):
        return None
    launch.pop(env_key, None)
    if added:
        launch[env_key] = _env_of(old, env_key) | added
    elif env_key in old:
        launch[env_key] = old[env_key]
    if launch_of(entry) is not entry:
        return entry | {"command": launch}
    if old is not original and "path" in launch:  # Zed has flattened the entry since.
        launch["command"] = launch.pop("path")
    return launch
