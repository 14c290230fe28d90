"""One entry of a host's config as a server's settings, or the reason why it cannot be one."""

import glob
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from mcpd.config.settings import Table
from mcpd.config.variables import is_relative, literal
from mcpd.hosts.formats import known
from mcpd.hosts.formats.sources import Entry
from mcpd.hosts.translate import entries, remote, variables
from mcpd.hosts.translate.variables import Part, Variable
from mcpd.wire.errors import McpdError

ALL_VARIABLES = "*"
HOME = "~"

# Every host gives these to its servers, and so does mcpd.
_ALWAYS_SET = ("HOME", "LOGNAME", "USER", "SHELL", "PATH")
_WORKSPACE = re.compile(r"\$\{workspace(Folder|Root)\}")
_FILTERS = {
    "enabled_tools": "allow_tools",
    "includeTools": "allow_tools",
    "disabled_tools": "deny_tools",
    "excludeTools": "deny_tools",
    "disabledTools": "deny_tools",
}


def with_hosts_ways(table: Table, entry: Entry) -> Table:
    """`table`, with what the entry's host gives a server although the entry does not say so."""
    if "command" not in table or table.get("share") not in ("auto", "none"):
        return table
    table = dict(table)
    passed = table.get("pass_env", [])
    passed = [passed] if isinstance(passed, str) else passed
    if entry.host.hands_on_environment and ALL_VARIABLES not in passed:
        table["pass_env"] = [*passed, ALL_VARIABLES]
    if not entry.host.has_projects and not entry.value.get("cwd"):
        table.setdefault("cwd", HOME)
    return table


def with_later_edits(original: Entry, rewritten: Entry) -> Entry:
    """A rewritten entry keeps its directory, filters and timeouts, so people change them there."""
    kept = {"cwd", "tools", *_FILTERS, *(key for key, _, _ in original.host.timeouts)}
    value = {key: item for key, item in original.value.items() if key not in kept}
    value |= {key: item for key, item in rewritten.value.items() if key in kept}
    return replace(original, value=value)


def _check_importable(entry: Entry) -> None:
    value = entry.value
    if not isinstance(value, dict):
        raise McpdError("it is not an object")
    if entry.is_switched_off or value.get("disabled") is True or value.get("enabled") is False:
        raise McpdError("it is disabled")
    for key in ("environment_id", "experimental_environment"):
        if value.get(key) not in (None, "local"):
            raise McpdError("it runs on a remote machine")
    if value.get("sandboxEnabled") is True:
        raise McpdError(f"it runs in the sandbox of {entry.host.title}, which mcpd cannot copy")
    if value.get("oidc"):
        raise McpdError(f"only {entry.host.title} can give it an OIDC token")
    if entry.host is known.ZED and not value.get("command") and not entries.is_remote(value):
        raise McpdError("it comes from an extension, and has no command")
    if entry.project and not os.path.isdir(entry.project):
        raise McpdError(f"its project {entry.project} is gone")


class Translation:
    """`table` holds what the entry says, as settings for a config file.

    `needs` has the variables that the entry names. Each comes with the text that the host replaces
    with its value, or with None if the host hands it on in another way.

    With `saves_path`, the table has this shell's PATH, for callers such as cron that have none.
    """

    def __init__(
        self, entry: Entry, *, takes_remote: bool = False, saves_path: bool = True
    ) -> None:
        _check_importable(entry)
        self._entry = entry
        self._path_to_save = variables.callers_path() if saves_path else None
        self.needs: dict[str, str | None] = {}
        self.table: Table = {}
        self.note = ""
        self.has_moving_cwd = False  # The entry's `cwd` depends on where the host is.
        if not entries.is_remote(entry.value):
            self._add_process(takes_remote)
        elif takes_remote:
            self.table |= remote.from_entry(entry, self._setting, self._need)
            self._add_env_file()
        else:
            raise McpdError("it is remote; --remote takes it too")
        self._add_filters()
        self._add_timeouts()
        self.table["share"] = "auto"

    def _need(self, name: str, reference: str | None = None) -> None:
        if name in _ALWAYS_SET:
            return
        # Of several forms, the one with an empty default leaves each use its own fallback.
        if name not in self.needs or reference == f"${{{name}:-}}":
            self.needs[name] = reference

    def _split(self, text: str, if_unset: known.IfUnset | None = None) -> list[Part]:
        parts = variables.split(
            text, self._entry, if_unset or self._entry.host.if_unset, self._path_to_save
        )
        for part in parts:
            if isinstance(part, Variable):
                self._need(part.name, part.reference)
        return parts

    def _setting(self, text: str) -> str:
        return variables.as_setting(self._split(text))

    def _add_process(self, takes_remote: bool) -> None:
        command, *args = entries.command_line(self._entry.value)
        # Cursor takes a whole command line here.
        if self._entry.host.name == known.CURSOR.name and "/" not in command.partition(" ")[0]:
            with suppress(ValueError):
                command, *args = shlex.split(command) + args
        self.table["command"] = self._setting(command)
        self.table["args"] = [self._setting(arg) for arg in args]
        self._add_directory()
        self._add_env_file()
        self._add_environment()
        words = remote.mcp_remote_arguments([self.table["command"], *self.table["args"]])
        if words is not None and takes_remote:
            self._replace_mcp_remote(words)
        elif words is not None:
            self.note = "--remote would do without mcp-remote"

    def _replace_mcp_remote(self, words: list[str]) -> None:
        try:
            settings = remote.from_mcp_remote(words)
        except McpdError as error:
            self.note = f"it stays a command, since {error}"
            return
        for key in ("command", "args", "cwd"):
            self.table.pop(key, None)
        env = self.table.pop("env")
        for name in ("PATH", variables.CLAUDE_PROJECT_DIR):
            env.pop(name, None)
        # A header's variable that the entry sets itself is not the host's to give.
        for name in env:
            if not any(f"${{{name}" in value for value in env.values()):
                self.needs.pop(name, None)
        self.table |= settings
        if env:
            self.table["env"] = env

    def _path(self, key: str) -> str:
        """A relative path starts at the entry's project, if it has one."""
        path = self._setting(entries.text(self._entry.value[key], key))
        if self._entry.project and not path.startswith(("~", "${")):
            return str(Path(literal(str(self._entry.project)), path))
        return path

    def _add_directory(self) -> None:
        cwd, project = self._entry.value.get("cwd"), self._entry.project
        if not cwd:
            if project:
                self.table["cwd"] = entries.text(literal(str(project)), "its directory")
        elif not project and self._follows_the_host(entries.text(cwd, "cwd")):
            # A rewritten entry keeps its `cwd`, so the host starts `connect` in that directory.
            self.has_moving_cwd = True
        else:
            self.table["cwd"] = entries.text(self._path("cwd"), "its directory")

    def _follows_the_host(self, cwd: str) -> bool:
        return bool(_WORKSPACE.match(cwd)) or is_relative(self._setting(cwd))

    def _add_env_file(self) -> None:
        if self._entry.value.get("envFile"):
            self.table["env_file"] = self._path("envFile")

    def _add_environment(self) -> None:
        entry, key = self._entry, self._entry.host.env_key
        env, commands = {}, {}
        passed = entries.forwarded_names(entry.value)
        for name, text in entries.named_texts(entries.launch_of(entry.value).get(key), key).items():
            parts = self._split(text, entry.host.if_unset_in_env)
            if any(isinstance(part, Path) for part in parts):
                commands[name] = variables.as_command(parts)
                passed += [part.name for part in parts if isinstance(part, Variable)]
            else:
                env[name] = variables.as_setting(parts)
        if self._path_to_save is not None:
            env.setdefault("PATH", literal(self._path_to_save))
        if entry.host is known.CLAUDE_CODE and entry.project:
            env.setdefault(variables.CLAUDE_PROJECT_DIR, literal(str(entry.project)))
        passed = [name for name in dict.fromkeys(passed) if name not in (*_ALWAYS_SET, *env)]
        for name in passed:
            self._need(name)
        self.table["env"] = env
        if commands:
            self.table["env_command"] = commands
        if passed:
            self.table["pass_env"] = passed

    def _add_filters(self) -> None:
        value = self._entry.value
        for key, setting in _FILTERS.items():
            # An empty allow list allows nothing, and an empty deny list denies nothing.
            if not value.get(key) and not (value.get(key) == [] and setting == "allow_tools"):
                continue
            tools = entries.texts(value[key], key)
            if key == "includeTools":  # Gemini CLI takes `read(path)` for `read`.
                tools = [tool.partition("(")[0] for tool in tools]
            self.table[setting] = [glob.escape(tool) for tool in tools]
        if self._entry.host is known.COPILOT and value.get("tools") is not None:
            tools = entries.texts(value["tools"], "tools")
            if "*" not in tools:
                self.table["allow_tools"] = [glob.escape(tool) for tool in tools]

    def _add_timeouts(self) -> None:
        for key, setting, unit in self._entry.host.timeouts:
            if self._entry.value.get(key) is not None:
                self.table[setting] = entries.text(self._entry.value[key], key) + unit
