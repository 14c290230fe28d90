"""The methods that make and remove servers. A change that fails leaves what was there."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from mcpd.config import files, folders, loader, references
from mcpd.config.settings import Settings, settle
from mcpd.daemon import background
from mcpd.daemon.control.connection import Control, Named, method
from mcpd.daemon.control.definition import New
from mcpd.daemon.control.methods.servers import outcome
from mcpd.daemon.control.rollback import (
    awaiting,
    check_can_start,
    define,
    has_something_to_lose,
    nothing,
    take_back,
    try_beside_hosts,
)
from mcpd.daemon.registry import Registry
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server, Undo
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.profile import Definition, Origin
from mcpd.oauth import live, store
from mcpd.wire.errors import McpdError


@method("servers/new", New)
async def new(control: Control, params: New) -> object:
    registry, name = control.registry, control.registry.check_name(params.name)
    if params.connect and not params.carried:
        with suppress(McpdError):
            await registry.arrived(name, None)  # `daemon restart` may be about to bring it.
    if not params.connect and not params.carried:
        _refuse_name_of_project(control, params)
    if not params.create:
        registry.get(name, None)
    wanted = params.definition(registry.config.defaults)
    known = registry.servers.get(name)
    if known and params.connect and known.refusal_reason and not params.carried:
        # The server stays stopped, but this host's command must be known when somebody starts it.
        params = replace(params, start=False, replace=False)
    if known and known.file:
        if params.replace or _other_command(known, wanted.settings, params):
            raise McpdError(
                f"{name} is saved in {known.file}; change it there, or pick another name"
            )
        return await _join(control, known, wanted, params)
    if known and not params.replace:
        # A server that never came up does not hold its name.
        holds_name = known.has_been_ready or not known.has_failed
        if _takes_own_definition(known, wanted, holds_name):
            return await _add_definition(control, known, wanted, params)
        if holds_name:
            _refuse_other_command(known, wanted.settings, params)
            return await _join(control, known, wanted, params)
    if _starts_with_the_host(wanted.settings, params) and params.wait:
        check_can_start(name, wanted, params.caller())  # The start would come too late to report.
    if known and has_something_to_lose(known):
        check_can_start(name, wanted, params.caller())
        if params.wait:
            await try_beside_hosts(known, wanted, params.caller())
    undo = define(registry, name, wanted)
    server = registry.servers[name]
    server.has_been_ready = params.carried  # The server has run under the last daemon.
    server.is_arriving = params.carried
    control.leases.bring(server, wanted, params.caller())
    return await _start(control, server, params, undo) | {"ignored": []}


@method("servers/add", New)
async def add(control: Control, params: New) -> object:
    registry, name = control.registry, control.registry.check_name(params.name)
    _refuse_name_of_project(control, params)
    on_disk = loader.load(folders.config_folder())
    table, path = params.table_to_save(on_disk.defaults), _own_file(on_disk, name)
    wanted = settle(table, on_disk.defaults)
    known, saved = registry.servers.get(name), on_disk.servers.get(name)
    restore_file: Undo = partial(loader.restore, path, path.read_bytes() if path.exists() else None)
    if known and not params.replace:
        _refuse_other_command(known, wanted, params)
    save_later: Callable[[], object] = nothing
    if params.replace or not saved:
        saved = loader.Saved(
            wanted, path, bool(wanted.cwd), "idle_timeout" in on_disk.defaults | table
        )
        if known:
            check_can_start(name, Definition.of_saved(saved), params.caller())
            if params.wait:
                await try_beside_hosts(known, Definition.of_saved(saved), params.caller())
        write_file = partial(loader.save, on_disk.folder, name, table, loader.ADD_HEADING)
        if path.exists() and params.start and params.wait:
            # A file that works is replaced only by one that works, whatever happens meanwhile.
            save_later, restore_file = write_file, nothing
        else:
            write_file()
    elif not references.is_same_command(saved.settings, wanted):
        other = "another url or other headers" if saved.settings.url else "another command"
        raise McpdError(f"{name} is saved with {other} in {path}; --replace replaces it")
    _refuse_missing_sandbox(saved.settings, wanted, params)
    undo: Undo = restore_file
    if not known or (known.settings, known.file) != (saved.settings, path):
        undo = define(registry, name, Definition.of_saved(saved), path, restore_file)
    server = registry.servers[name]
    result = await _start(control, server, params, undo, save_later)
    return result | {"ignored": params.unmet(wanted, server.settings)}


@method("servers/remove", Named)
async def remove(control: Control, params: Named) -> object:
    server = control.registry.get(params.name, params.cwd)
    if server.project:
        raise McpdError(f"{server.name} is defined in {server.file}; take it out of that file")
    if server.file:
        files.delete(_own_file(loader.load(folders.config_folder()), server.name))
    server.forget_all()
    if server.settings.url:
        live.forget(store.login_file(server.state, server.name))
    await control.registry.remove(server, f"{server.name} was removed")
    return {}


def _own_file(on_disk: loader.Config, name: str) -> Path:
    """mcpd changes or deletes a file only if that holds this one server, under its name."""
    advice = "edit that file, then run: mcpd reload"
    path = loader.saved_file(on_disk.folder, name)
    for other, saved in on_disk.servers.items():
        if other == name and saved.file != path:
            raise McpdError(f"{name} is defined in {saved.file}; {advice}")
        if other != name and saved.file == path:
            raise McpdError(f"{path} also defines {other}; {advice}")
    return path


# A name that is taken


def _refuse_name_of_project(control: Control, params: New) -> None:
    """The caller's next command would reach the project's server, and not the one that it made."""
    checkout = control.registry.projects.current(params.caller().project)
    if checkout and checkout.project.keeps(params.name):
        raise McpdError(
            f"{params.name} is a server of the project {checkout.project.folder}; pick another "
            f"name, or replace it there: mcpd add {params.name} --project --replace -- CMD"
        )


def _takes_own_definition(server: Server, wanted: Definition, holds_name: bool) -> bool:
    """Whether this host gets what it has brought, beside what the server's other hosts have."""
    if wanted.origin is not Origin.CONNECT or not modes.of(server.settings).follows_host:
        return False
    if server.pool.definitions.all[0].origin is Origin.CONNECT:
        return True
    return holds_name and references.is_same_command(server.settings, wanted.settings)


def _other_command(server: Server, wanted: Settings, params: New) -> str:
    """Says what the server runs, if that is not what is wanted."""
    actual = server.settings
    running = server.secrets.mask(" ".join(actual.argv) or actual.url)
    if (actual.argv, actual.url) != (wanted.argv, wanted.url):
        return running
    mode = modes.of(actual)
    runs_in_one_place = not mode.follows_place or (mode.merges_twins and actual.cwd)
    # A host would give up on a command that exits, and the user has named this server for all.
    if runs_in_one_place and not params.connect and (word := references.other_file(actual, wanted)):
        return f"{running}, where {word} is in {references.directory_of(actual)}"
    return ""


def _refuse_other_command(server: Server, wanted: Settings, params: New) -> None:
    if running := _other_command(server, wanted, params):
        raise McpdError(
            f"{server.name} already runs another command ({running}); --replace replaces it"
        )


def _refuse_missing_sandbox(actual: Settings, wanted: Settings, params: New) -> None:
    """A note, as for any other setting that is not met, would not do: no host shows one."""
    is_asked_for = "sandbox" in [*params.settings, *params.unmet(wanted, actual)]
    if is_asked_for and wanted.sandbox and not actual.sandbox:
        cure = f"mcpd set {params.name} sandbox=true"
        raise McpdError(f"{params.name} exists and has no sandbox; to give it one: {cure}")


async def _join(control: Control, server: Server, wanted: Definition, params: New) -> object:
    _refuse_missing_sandbox(server.settings, wanted.settings, params)
    if params.connect:
        server.secrets.add_named(params.env)
        control.leases.bring(server, server.definition, params.caller())
    result = await _start(control, server, params, nothing)
    actual = modes.settings_for(server.definition, params.caller())
    return result | {"ignored": params.unmet(wanted.settings, actual)}


async def _add_definition(
    control: Control, server: Server, wanted: Definition, params: New
) -> object:
    own = params.definition(control.registry.config.defaults, beside=server.definition)
    is_news = not server.pool.definitions.has_twin(own)
    undo = server.add_definition(own)
    if is_news:
        control.registry.groups.refresh()
    control.leases.bring(server, own, params.caller())
    result = await _start(control, server, params, undo)
    return result | {"ignored": params.unmet(wanted.settings, own.settings)}


# Starting


async def _start(
    control: Control,
    server: Server,
    params: New,
    undo: Undo,
    save: Callable[[], object] = nothing,
) -> dict[str, object]:
    """`save` is called once the server has started, and is given only if the caller waits."""
    if params.start:
        server.accept_requests()
    instance = control.instance(server, params)
    if not params.start or _starts_with_the_host(server.settings, params):
        return outcome(server, instance)
    instance.start()
    # A host does not wait for a server whose handshake and lists are in the cache.
    is_answerable = params.connect and instance.router.catalog.snapshot and not params.replace
    if params.wait and not is_answerable:
        if login := await _finish_change(control.registry, server, instance, undo, save):
            return outcome(server, instance) | {"login": login}
    elif params.replace:
        background.spawn(_await_start_quietly(server, instance, undo))
    return outcome(server, instance)


def _starts_with_the_host(settings: Settings, params: New) -> bool:
    """Whether the process is to be greeted with a host's handshake that has yet to come."""
    mode = modes.of(settings)
    if not params.connect or not mode.follows_host:
        return False
    if params.first_message:
        return mode.is_exclusive and not params.wait
    # A host that keeps silent still learns from `connect` whether its command works.
    return mode.is_exclusive or not (params.wait or params.carried)


async def _finish_change(
    registry: Registry,
    server: Server,
    instance: Instance,
    undo: Undo,
    save: Callable[[], object],
) -> str | None:
    """Saves the change or takes it back. Returns the error of a server that only needs a login."""
    login = None
    try:
        with awaiting(registry, undo):
            await _await_start(server, instance, undo)
    except McpdError as error:
        if error.reason != "login_required":
            raise
        login = str(error)
    try:
        save()
    except McpdError:
        undo()
        raise
    return login


async def _await_start(server: Server, instance: Instance, undo: Undo) -> None:
    generation = server.generation
    try:
        await server.started([instance])
    except McpdError as error:
        is_unchanged = server.generation == generation and not server.is_gone
        if is_unchanged and error.reason != "login_required":
            await take_back(server, undo)
        raise
    if server.generation != generation:
        raise McpdError(f"{server.name} was replaced while it started", "server_unavailable")


async def _await_start_quietly(server: Server, instance: Instance, undo: Undo) -> None:
    def undo_unless_stopped() -> None:
        """The command has reported a success, and a stop by hand is no failure of its start."""
        if not server.refusal_reason:
            undo()

    with suppress(McpdError):  # The server's log says what became of it.
        await _await_start(server, instance, undo_unless_stopped)
