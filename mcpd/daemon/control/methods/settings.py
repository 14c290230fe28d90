"""The method that changes some of a server's settings, all of them or none.

A server that runs must come up again with the new settings, or it gets the old ones back. Its file
is written only after that. A server that had failed keeps the new settings even if it fails again,
since its cure may take several steps.
"""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

from msgspec.structs import replace

from mcpd.config import files, folders, loader, toml_editor
from mcpd.config.sandbox import check_sandbox
from mcpd.config.settings import Settings, Table, assign, parse_toml, settle, unassign
from mcpd.daemon.control.connection import Control, Named, method
from mcpd.daemon.control.rollback import awaiting, check_can_start, define, nothing, take_back
from mcpd.daemon.servers.server import Server, Undo
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.profile import Caller, Definition
from mcpd.projects.project_folder import OWN_FILE
from mcpd.wire.errors import McpdError


class SettingChanges(Named, kw_only=True):
    set: list[str] = []
    unset: list[str] = []

    def applied_to(self, table: Table, defaults: Table) -> Table:
        table = deepcopy(table)
        # A server's own sandbox replaces the default one, whose other grants must not get lost.
        names_a_grant = any(each.startswith("sandbox.") for each in (*self.set, *self.unset))
        if names_a_grant and "sandbox" not in table and defaults.get("sandbox"):
            inherited = defaults["sandbox"].items()
            table["sandbox"] = {kind: list(grants) for kind, grants in inherited if grants}
        for key in self.unset:
            unassign(table, key)
        for assignment in self.set:
            assign(table, assignment)
        return table


@method("servers/set", SettingChanges)
async def set_settings(control: Control, params: SettingChanges) -> object:
    registry = control.registry
    server = await control.server(params)
    result: Table = {"name": server.name, "changed": [], "failure": None, "by_hand": None}
    if server.project:
        return result | {"by_hand": _instructions_for_project(control, server, params)}
    edit = None
    if server.file:
        edit = _FileEdit(server.file, server.name, params, registry.config.defaults)
        if server.file != loader.saved_file(registry.config.folder, server.name):
            return result | {"by_hand": edit.instructions(server)}
        saved = loader.Saved(
            edit.settings, server.file, bool(edit.settings.cwd), edit.sets_idle_timeout
        )

    def change(known: Definition) -> Definition:
        if edit:
            return Definition.of_saved(saved)
        return _changed_definition(known, params, registry.config.defaults)

    wanted = change(server.definition)
    changed = [
        key
        for key in Settings.__struct_fields__
        if getattr(wanted.settings, key) != getattr(server.settings, key)
    ]
    undo, failure = await _apply(control, server, change, params.caller())
    try:
        if edit:
            edit.write()
    except McpdError:
        undo()
        raise
    return result | {"changed": changed, "failure": failure}


def _instructions_for_project(control: Control, server: Server, params: SettingChanges) -> object:
    """A project's file is shared with a team, so mcpd leaves the change to the user."""
    _refuse_wider_sandbox(server, params, control.registry.config.defaults)
    if not server.file or server.file.name != OWN_FILE:
        raise McpdError(
            f"{server.name} is defined in {server.file}; edit it there, or for mcpd's own "
            f"settings define it in {OWN_FILE}, which comes first; then run: mcpd trust"
        )
    defaults = control.registry.projects.by_folder[server.project].project.declared.defaults
    instructions = _FileEdit(server.file, server.name, params, defaults).instructions(server)
    return instructions and instructions | {"then": "mcpd trust"}


def _refuse_wider_sandbox(server: Server, params: SettingChanges, defaults: Table) -> None:
    """No edit of a project's file can give its server more than the user's default sandbox."""
    if not (allowed := defaults.get("sandbox")) or server.settings.url:
        return
    wanted = check_sandbox(params.applied_to({}, defaults).get("sandbox", True))
    if not isinstance(wanted, dict) or any(set(wanted[k]).difference(allowed[k]) for k in wanted):
        raise McpdError(
            f"{server.name} is a project's server, so it gets no more than the sandbox under "
            f"[defaults] in {folders.config_folder() / 'config.toml'} grants; widen that one, and "
            "the entry's own if it has one; then run: mcpd reload"
        )


def _changed_definition(known: Definition, params: SettingChanges, defaults: Table) -> Definition:
    table = dict(known.table)
    incidental_cwd = {}  # The directory in which the server's maker happened to be.
    if "cwd" in table and not known.cwd_is_set:
        incidental_cwd["cwd"] = table.pop("cwd")
    chosen = params.applied_to(table, defaults)
    request = {"command": [], "env": {}, "set": [], "settings": chosen, "cwd_is_set": False}
    unset = tuple(f"{key}{end}" for key in params.unset for end in "=.")
    amendments = (*(each for each in known.amendments if not each.startswith(unset)), *params.set)
    request["amendments"] = amendments
    return replace(
        known,
        amendments=amendments,
        names_relative_path=known.names_relative_path and "cwd" not in chosen,
        settings=settle(incidental_cwd | chosen, defaults),
        table=incidental_cwd | chosen,
        cwd_is_set="cwd" in chosen,
        idle_timeout_is_set="idle_timeout" in chosen or "idle_timeout" in defaults,
        request=known.request | request | ({} if incidental_cwd else {"cwd": None}),
    )


async def _apply(
    control: Control, server: Server, change: Callable[[Definition], Definition], caller: Caller
) -> tuple[Undo, str | None]:
    """Returns what takes the change back, and why a server that had failed still fails."""
    known = server.definition
    if server.is_member_for(caller):  # Of several hosts' definitions, this project's is meant.
        known = server.pool.definitions.for_caller(caller, may_borrow=False)
    wanted = change(known)
    if (wanted.settings, wanted.table) == (known.settings, known.table):
        return nothing, None
    was_running = any(instance.lifecycle.is_running for instance in server.instances)
    was_failing = not was_running and any(each.lifecycle.reason for each in server.instances)
    if _can_start(server.name, known, caller):  # A shell may lack what the server's hosts have.
        check_can_start(server.name, wanted, caller)
    if server.pool.definitions.are_of_hosts and modes.of(wanted.settings).follows_host:
        undo = _amend_each(server, change)
    else:
        undo = define(control.registry, server.name, wanted, server.file)
    if server.refusal_reason or not (was_running or was_failing):
        return undo, None
    starting = [instance for instance in server.pool.open_instances() if not instance.is_resting]
    if not starting and server.is_member_for(caller):
        starting = [control.leases.instance(server, caller)]
        starting[0].start()
    generation, failure = server.generation, None
    try:
        with awaiting(control.registry, undo):
            await server.started(starting)
    except McpdError as error:
        failure = error
    if server.generation != generation or server.is_gone:
        raise McpdError(f"{server.name} was changed or removed meanwhile", "server_unavailable")
    if failure and was_running and failure.reason != "login_required":
        await take_back(server, undo)
        raise McpdError(f"nothing was changed, since {failure}", failure.reason)
    return undo, str(failure) if failure else None


def _amend_each(server: Server, change: Callable[[Definition], Definition]) -> Undo:
    """Each host keeps its own command, directory and variables. Returns the way back."""
    earlier: dict[Definition, Definition] = {}

    def remember(known: Definition) -> Definition:
        changed = change(known)
        earlier[changed] = known
        return changed

    server.amend(remember)
    pool, amended = server.pool, server.pool.definitions.all

    def undo() -> None:
        # A host that has come meanwhile has the change in its definition, so it must come again.
        if not earlier.keys() >= set(pool.definitions_in_use()):
            for instance in server.instances:
                pool.close(instance, f"{server.name} has its earlier settings back; connect again")
        pool.definitions.all = amended
        server.amend(lambda changed: earlier.get(changed, changed))

    return undo


def _can_start(name: str, definition: Definition, caller: Caller) -> bool:
    try:
        check_can_start(name, definition, caller)
    except McpdError:
        return False
    return True


class _FileEdit:
    """A config file's text before and after the changes. Its comments and its encoding stay."""

    def __init__(self, path: Path, name: str, params: SettingChanges, defaults: Table) -> None:
        self._file, self._name = files.EditedFile(path), name
        self._before = self._file.text
        try:
            table = toml_editor.loads(self._before)["servers"][name]
            settle(table, defaults)
        except (McpdError, KeyError, TypeError):
            raise McpdError(f"{path} has been edited; first run: mcpd reload") from None
        table = params.applied_to(table, defaults)
        settle(table, defaults)
        (self._after,) = toml_editor.edit(self._before, {("servers", name): table})
        self.settings = settle(parse_toml(self._after)["servers"][name], defaults)
        self.sets_idle_timeout = "idle_timeout" in defaults | table

    def write(self) -> None:
        text = self._after
        if text != self._before and loader.is_added_by_first_release(self._before, self._name):
            # A purge knows such a file by its form, which the edit may change. At the top, the
            # heading would give a meaning to the file's `cwd`.
            text += f"\n{loader.ADD_HEADING}"
        self._file.write(text)

    def instructions(self, server: Server) -> dict[str, object] | None:
        """The lines to take out and those to write, each under its table's header."""
        if self._after == self._before:
            return None
        import difflib  # Few daemons ever need it.

        before, after = self._before.splitlines(), self._after.splitlines()
        remove: list[str] = []
        write: list[str] = []
        for kind, i, j, k, m in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
            if kind != "equal":
                _add_with_header(remove, before, i, j)
                _add_with_header(write, after, k, m)
        return {
            "file": str(self._file.path),
            "then": "mcpd reload",
            "remove": [server.secrets.mask(line) for line in remove],
            "write": [server.secrets.mask(line) for line in write],
        }


def _add_with_header(shown: list[str], lines: list[str], start: int, end: int) -> None:
    if start < end:
        headers = [line for line in lines[:start] if line.startswith("[")]
        shown += [header for header in headers[-1:] if header not in shown]
        shown += filter(str.strip, lines[start:end])
