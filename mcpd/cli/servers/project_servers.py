"""`add --project`: writes a server into the project's mcpd.toml, approves it and starts it."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcpd.cli import output
from mcpd.cli.servers.definitions import tell
from mcpd.cli.servers.start_wait import watching
from mcpd.client.connection import Connection, caller
from mcpd.config import files, folders, loader, references, toml_editor
from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings, Table, assign, settle
from mcpd.config.variables import each_text, literal, names_in, without_escapes
from mcpd.projects import approvals, limits, project_folder, sources
from mcpd.projects.project import HOW_TO_APPROVE, Project
from mcpd.wire.errors import McpdError
from mcpd.wire.text import decode, encode_like

_PROJECT = "${" + limits.FOLDER_VARIABLE + "}"
_WITH_PATHS = ("command", "args", "cwd", "env", "env_file", "env_command", "sandbox")


def tell_daemon(folder: str) -> None:
    """A daemon that runs applies the approvals now, and not only at the project's next request."""
    if connection := Connection.existing():
        with connection:
            connection.require_api(3, "a project's servers")
            connection.ask("projects/refresh", cwd=folder)


def add(params: dict[str, Any], variables: list[str]) -> None:
    """`params` are those of `servers/add`, and `variables` the values of `--env`."""
    name, folder = params["name"], project_folder.project_of(os.getcwd())
    if folder == project_folder.home_project():
        folder = os.getcwd()  # Outside any project, this begins one.
    table = _table(params, variables, folder)
    connection = Connection.open()
    connection.require_api(3, "a project's servers")
    undo = _write(name, table, folder, may_replace=params["replace"])
    if not undo or not params["wait"]:
        tell_daemon(folder)
        return
    try:
        with watching([name]):
            tell(connection.ask("servers/start", name=name, **caller()))
    except BaseException as error:
        if isinstance(error, McpdError) and error.reason == "login_required":
            output.note(str(error))
            return
        undo()
        with suppress(McpdError):
            tell_daemon(folder)
        raise


def _table(params: dict[str, Any], variables: list[str], folder: str) -> Table:
    """The entry as another checkout, on another machine, can use it."""
    table: Table = {}
    words, here = params["command"], params["cwd"]
    as_typed = Settings(command=tuple(map(literal, words)), cwd=literal(here))
    is_tied = params["cwd_is_set"] or references.names_relative_path(as_typed)
    runs_in = os.path.realpath(here) if is_tied else folder
    if words:
        table["command"] = literal(_plain_program(words[0], folder))
    if words[1:]:
        table["args"] = list(map(literal, words[1:]))
    if runs_in != folder:
        table["cwd"] = literal(runs_in)
    for text in variables:
        key, has_value, value = text.partition("=")
        table.setdefault("env", {})[key] = value if has_value else f"${{{key}}}"
    table |= params.get("settings", {})
    for assignment in params["set"]:
        assign(table, assignment)
    for key in filter(table.__contains__, _WITH_PATHS):
        table[key] = each_text(table[key], lambda setting: _portable(setting, folder))
    if isinstance(cwd := table.get("cwd"), str):
        table["cwd"] = cwd.removeprefix(f"{_PROJECT}/")
    secrets = Secrets()
    secrets.add_settings(settle(table, {}))
    if secrets.are_in(next(toml_editor.edit("", {("entry",): table}))):
        raise McpdError(
            "the entry would hold a key or a password, and mcpd.toml is for sharing; export it, "
            "and name it with -e NAME, or as '${NAME}' in a header or a --set"
        )
    return table


def _plain_program(program: str, folder: str) -> str:
    """A program that this shell also finds by its name is written by its name."""
    name = os.path.basename(program)
    if program == shutil.which(name) and not program.startswith(f"{folder}/"):
        return name
    return program


def _portable(setting: str, folder: str) -> str:
    """A path in the project or the home folder gets a variable for its start.

    The path stays absolute, since a server may start a relative one anywhere it likes.
    """
    match = re.fullmatch(r"(-[\w-]+=)?(/.*)", without_escapes(setting), re.DOTALL)
    if not match or names_in(setting):
        return setting
    option, path = match[1] or "", match[2]
    # The shell may have come here through a link. The last part may be a link that is meant.
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    for spelling in map(os.path.normpath, (path, real, os.path.realpath(path))):
        if Path(spelling).is_relative_to(folder):
            return option + _PROJECT + literal(spelling.removeprefix(folder))
    home = os.path.expanduser("~")
    if home != "/" and Path(path).is_relative_to(home):
        return option + "${HOME}" + literal(path.removeprefix(home))
    output.complain(f"{path} is a path of this machine, which others may not have")
    return setting


def _write(name: str, table: Table, folder: str, *, may_replace: bool) -> Callable[[], None] | None:
    """Returns what takes the change back, or None if the entry has to wait for `trust`."""
    path, state = Path(folder, project_folder.OWN_FILE), folders.state_folder()
    defaults = loader.load(folders.config_folder()).defaults
    with approvals.changing(folder, state) as approved:
        read = sources.read(folder, state)
        before, content = Project(read, defaults), read.files.get(path.name)
        _check_writable(path, before)
        (text,) = toml_editor.edit(decode(content or b"", str(path)), {("servers", name): table})
        edited = encode_like(content or b"", text)
        after = Project(read._replace(files=read.files | {path.name: edited}), defaults)
        if name not in after.declared.entries:
            raise McpdError(after.obstacle(name) or f"{name} cannot be written into {path}")
        entry, known = after.declared.entries[name], before.declared.entries.get(name)
        is_taken = name in before.declared.faults or (known and known.table != entry.table)
        if is_taken and not may_replace:
            file = known.file if known else path
            raise McpdError(f"{name} is already defined in {file}; --replace replaces it")
        if content is None:
            path.touch(0o644)
        files.replace_content(path, content or b"", edited)
        if not after.has_approved_defaults:
            output.complain(f"{name} is written, and takes the file's [defaults]; {HOW_TO_APPROVE}")
            return None
        earlier = approved.definitions.get(name)
        approved.add(name, entry.table)

    def undo() -> None:
        with approvals.changing(folder, state) as approved:
            approved.definitions.pop(name, None)
            if earlier:
                approved.definitions[name] = earlier
            if sources.read_project_file(str(path)) != edited:
                return  # The file has a later edit.
            if content is None:
                files.delete(path)
            else:
                files.replace_content(path, edited, content)

    return undo


def _check_writable(path: Path, project: Project) -> None:
    if project.fault:
        raise McpdError(project.faults[0])
    if not path.resolve().is_relative_to(project.folder):
        raise McpdError(f"{path} is a link that leads out of the project; edit that file by hand")
    if os.path.lexists(path) and path.name not in project.sources.files:
        ignored = project_folder.ignored_files(project.folder)
        raise McpdError("\n".join(ignored) or f"{path} is a link to no file")
