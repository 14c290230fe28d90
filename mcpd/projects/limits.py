"""Turns a project's approved table into settings, under the user's `[defaults]`.

The user's own servers may override any default. A project's may only tighten one that protects the
user, and get none that holds a key or that would change which server runs.
"""

import glob
import os
import re
from fnmatch import fnmatchcase
from functools import partial

from msgspec.structs import replace

from mcpd.config import references
from mcpd.config.environment import SANDBOX_VARIABLES
from mcpd.config.settings import Settings, Table, settle
from mcpd.config.variables import each_text, filled, is_relative, literal
from mcpd.wire.errors import McpdError

FOLDER_VARIABLE = "MCPD_PROJECT"

_NOT_LENT = ("command", "args", "url", "cwd", "headers", "oauth", "env_file", "env_command")
_CEILINGS = ("max_memory", "max_request", "max_reply", "max_processes", "capture_size")


def settings_for(table: Table, folder: str, defaults: Table) -> Settings:
    """Raises McpdError for an entry that cannot be kept within the user's sandbox."""
    lent = {key: value for key, value in defaults.items() if key not in _NOT_LENT}
    tables = [table | tightened(table, defaults), lent]
    settings = settle(*each_text(tables, lambda text: filled(text, FOLDER_VARIABLE, folder)))
    if defaults.get("sandbox"):
        _check_confined(table, folder, settings)
    cwd = settings.cwd
    if is_relative(cwd):
        cwd = os.path.normpath(os.path.join(literal(folder), cwd))
    # A pull may bring a link, and a sandbox distrusts those only in a relative grant.
    inside = re.compile(f"^{re.escape(cwd)}(?=/)")
    sandbox = each_text(settings.sandbox, partial(inside.sub, "."))
    return replace(settings, cwd=cwd, sandbox=sandbox, autostart=False)


def tightened(table: Table, defaults: Table) -> Table:
    """The values that take the place of those of the table, because the user's are stricter."""
    kept: Table = {}
    for key in table.keys() & defaults.keys():
        own, users = table[key], defaults[key]
        if key == "deny_tools":
            kept[key] = list(dict.fromkeys([*own, *users]))
        elif key == "allow_tools":
            kept[key] = _in_both(own, users)
        elif key == "pin":
            kept[key] = own or users
        elif key == "max_memory" and not (own and users):
            kept[key] = own or users  # 0 is no limit.
        elif key in _CEILINGS:
            kept[key] = min(own, users)
        elif key == "sandbox" and users:
            kept[key] = {kind: [each for each in own[kind] if each in users[kind]] for kind in own}
    if defaults.get("sandbox") and "pass_env" in table:
        # A pattern would carry every key of the user's shell into the sandbox.
        kept["pass_env"] = [name for name in table["pass_env"] if not glob.has_magic(name)]
    return {key: value for key, value in kept.items() if value != table[key]}


def _in_both(first: list[str], second: list[str]) -> list[str]:
    """Patterns that match only what both lists match. Where that is in doubt, they match less."""
    narrower = [one for one in first if any(_is_within(one, other) for other in second)]
    narrower += [one for one in second if any(_is_within(one, other) for other in first)]
    return list(dict.fromkeys(narrower))


def _is_within(pattern: str, wider: str) -> bool:
    if not glob.has_magic(pattern):
        return fnmatchcase(pattern, wider)
    prefix = wider.removesuffix("*")
    is_any_ending = prefix != wider and not glob.has_magic(prefix)
    return pattern == wider or (is_any_ending and pattern.startswith(prefix))


def _check_confined(table: Table, folder: str, settings: Settings) -> None:
    """Refuses what acts outside a sandbox, and what would move the user's grants elsewhere."""

    def refusal(key: str, cause: str) -> McpdError:
        return McpdError(f"{key}: {cause}, and your [defaults] put every server in a sandbox")

    if settings.env_command:
        raise refusal("env_command", "it would run outside the sandbox")
    places = {"cwd": [settings.cwd]}
    places["env_file"] = [os.path.join(settings.cwd, file) for file in settings.env_file]
    for key, written in places.items():
        if not all(_is_inside(path, folder) for path in written):
            raise refusal(key, "it may lead out of the project")
    if grants := settings.grants:
        if widening := table.get("env", {}).keys() & SANDBOX_VARIABLES:
            raise refusal("env", f"{min(widening)} would widen the sandbox")
        granting = [settings.env.get(name, "") for name in SANDBOX_VARIABLES]
        used = references.variables_used(Settings(command=(*grants.read, *grants.write, *granting)))
        if used and (settings.env_file or used & table.get("env", {}).keys()):
            raise refusal("env", f"it may set {min(used)}, on which your grants depend")


def _is_inside(path: str, folder: str) -> bool:
    if "${" in path or path.startswith("~") or "/~" in path:
        return False
    return (os.path.realpath(os.path.join(folder, path)) + "/").startswith(folder + "/")
