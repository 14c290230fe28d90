"""What a server is started with: its settings, with variables, env files and `~` expanded.

Each source overrides those before it: the base variables, the caller's or those of `pass_env`, the
env files, and `env`. A saved server gets no variable of the daemon's that is not named here or in
its settings. The values of `env_command` come last, and `daemon/upstream/launch.py` adds them.
"""

import io
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from mcpd import paths
from mcpd.config import files
from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings
from mcpd.config.variables import expand, expand_path, literal
from mcpd.wire.errors import McpdError

# How this machine reaches the network: its proxies, and the certificates that it trusts.
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)
PROXY_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy"),
)
NETWORK_VARIABLES = (*PROXY_VARIABLES, "NO_PROXY", "no_proxy", *CERTIFICATE_VARIABLES)
# A sandbox shows the files that these name, and its traffic goes to the proxies that they name.
SANDBOX_VARIABLES = (*PROXY_VARIABLES, *CERTIFICATE_VARIABLES)
BASE_VARIABLES = (
    *("HOME", "LOGNAME", "USER", "SHELL", "PATH"),
    *("LANG", "LC_ALL", "LC_CTYPE", "XDG_RUNTIME_DIR"),
    *("TERM", "TMPDIR", "TZ"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS"),
    "CLAUDE_PROJECT_DIR",
    *NETWORK_VARIABLES,
)
_NOT_INHERITED = (*paths.SERVICE_VARIABLES, "MCPD_SESSION")


class Launch(msgspec.Struct):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    roots: list[str]
    variables: dict[str, str] = {}  # All that `${NAME}` could be read from.
    env_files: list[Path] = []

    def program(self) -> str:
        """The file to run, or an error that shows where it was looked for."""
        command, path = self.argv[0], self.env.get("PATH", os.defpath)
        if "/" not in command:
            # `shutil.which` would load three libraries of compression into the daemon.
            for folder in path.split(os.pathsep):
                found = os.path.join(self.cwd, folder, command)
                if os.path.isfile(found) and os.access(found, os.X_OK):
                    return found
            hint = _arguments_hint(command)
            raise McpdError(f"command not found: {command}{hint} (PATH searched: {path})")
        program = os.path.join(self.cwd, command)
        if os.path.exists(program):
            return program
        if command.lower().startswith(("http://", "https://")):
            raise McpdError(
                "its command is a URL; a remote server takes --url URL in place of -- CMD, "
                "or url in place of command in the config"
            )
        if hint := _arguments_hint(command):
            raise McpdError(f"command not found: {command}{hint}")
        raise McpdError(f"command not found: {os.path.normpath(program)}")


def _arguments_hint(command: str) -> str:
    """The advice if a whole command line was given where only the program belongs."""
    program, space, _ = command.partition(" ")
    if not space:
        return ""
    return (
        f'; its arguments belong in args, as in command = "{program}" with args = ["..."], '
        "or after -- as words of their own"
    )


def expanded_directory(settings: Settings, variables: Mapping[str, str]) -> str:
    cwd = expand_path(settings.cwd or "~", variables, "cwd")
    return os.path.join(os.path.expanduser("~"), cwd)


def starting_at(folder: str, settings: Settings, variables: Mapping[str, str]) -> Settings:
    """The settings with a `cwd` that starts at this folder, if it expands to a relative path."""
    with suppress(McpdError):  # The start reports a variable that is missing.
        if not os.path.isabs(expand_path(settings.cwd, variables, "cwd")):
            cwd = os.path.join(literal(folder), settings.cwd)
            return msgspec.structs.replace(settings, cwd=cwd)
    return settings


def env_files(settings: Settings, variables: Mapping[str, str]) -> list[Path]:
    cwd = expanded_directory(settings, variables)
    return [Path(cwd, expand_path(file, variables, "env_file")) for file in settings.env_file]


def read_env_file(path: Path) -> dict[str, str]:
    """Values are taken as written: a `$` in a password is no variable."""
    from dotenv.parser import parse_stream

    values = {}
    for binding in parse_stream(io.StringIO(files.read_text(path))):
        if binding.error or (
            binding.key
            and (binding.value is None or "=" in binding.key or "\0" in binding.original.string)
        ):
            text = binding.original.string
            line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise McpdError(f"{path}: line {line} is not NAME=VALUE")
        if binding.key and binding.value is not None:
            values[binding.key] = binding.value
    return values


def matching(names: Iterable[str], globs: Iterable[str]) -> set[str]:
    return {name for glob in globs for name in names if fnmatchcase(name, glob)}


def entry_values(
    settings: Settings, variables: Mapping[str, str], entry_variables: Iterable[str]
) -> dict[str, str]:
    """The variables of `entry_env` that a client's host has set in its entry for this server."""
    names = sorted(set(settings.entry_env).intersection(entry_variables, variables))
    return {name: variables[name] for name in names}


def with_values(settings: Settings, values: Mapping[str, str]) -> Settings:
    """The settings with these values in place of what `env` and `env_command` give."""
    env = settings.env | {name: literal(value) for name, value in values.items()}
    commands = {name: text for name, text in settings.env_command.items() if name not in values}
    return msgspec.structs.replace(settings, env=env, env_command=commands)


def variables_from(
    inherited: Mapping[str, str] | None, known: Mapping[str, str] | None
) -> dict[str, str]:
    """What `${NAME}` is read from, before the env files and `env` add to it."""
    if known is None and inherited is None:
        return dict(os.environ)
    return {**(known or {}), **(inherited or {})}


def prepare(
    settings: Settings,
    inherited: Mapping[str, str] | None,
    secrets: Secrets,
    known: Mapping[str, str] | None = None,
    read: Callable[[Path], dict[str, str]] = read_env_file,
) -> Launch:
    """All but `env_command`.

    An unsaved server has `inherited` the whole environment of its caller. A saved one gets only the
    base and what it names, from the variables that are `known`, or else from this process's.
    """
    variables = variables_from(inherited, known)
    secrets.add_named(variables)
    cwd = expanded_directory(settings, variables)
    from_files: dict[str, str] = {}
    sources = env_files(settings, variables)
    for file in sources:
        values = read(file)
        if settings.sandbox:
            _check_grants_nothing(file, values, variables, settings)
        from_files |= values
    secrets.add(from_files.values())
    base = {name: variables[name] for name in BASE_VARIABLES if name in variables}
    base |= {name: value for name, value in (inherited or {}).items() if name not in _NOT_INHERITED}
    passed = matching(variables, settings.pass_env).difference(_NOT_INHERITED)
    base |= {name: variables[name] for name in sorted(passed)}
    variables |= from_files
    own = {name: expand(value, variables, f"env.{name}") for name, value in settings.env.items()}
    secrets.add_named(own)
    variables |= own
    argv = [expand_path(program, variables, "command") for program in settings.argv[:1]]
    argv += [expand(arg, variables, "args") for arg in settings.argv[1:]]
    secrets.add_arguments(argv)
    env = {"HOME": os.path.expanduser("~"), "PATH": os.defpath} | base | from_files | own
    roots = [expand_path(root, variables, "roots") for root in settings.roots]
    return Launch(argv, cwd, env, roots, variables, sources)


def _check_grants_nothing(
    file: Path, values: Mapping[str, str], variables: Mapping[str, str], settings: Settings
) -> None:
    """An env file may come with a checkout, and no approval covers what it holds."""
    for name in SANDBOX_VARIABLES:
        if name not in settings.env and values.get(name) and values[name] != variables.get(name):
            raise McpdError(
                f"{file} sets {name}, which would widen the sandbox; "
                "take it out, and if it is meant, set it in the server's env"
            )
