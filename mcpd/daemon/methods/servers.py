from contextlib import suppress
from typing import Any

import msgspec

from mcpd import config, folders, paths
from mcpd.core import jsontext
from mcpd.core.errors import McpdError
from mcpd.daemon import reports
from mcpd.daemon.control import Control, method
from mcpd.daemon.instance import Instance
from mcpd.daemon.links import SocketLink, new_client
from mcpd.daemon.methods.params import Named, Nothing
from mcpd.daemon.server import Server
from mcpd.settings import Table, assign, literal, settle


@method("servers/list", Nothing)
async def list_servers(control: Control, params: Nothing) -> object:
    usage = await reports.measure(list(control.registry.servers.values()))
    return {
        "servers": [
            reports.summary(server, usage) for _, server in sorted(control.registry.servers.items())
        ]
    }


@method("servers/status", Named)
async def status(control: Control, params: Named) -> object:
    server = control.registry.get(params.name)
    return reports.detail(server, await reports.measure([server]))


@method("servers/socket", Named)
async def socket(control: Control, params: Named) -> object:
    listener = control.registry.get(params.name).listener
    listener.keep()
    return {"path": listener.path}


class New(Named, kw_only=True):
    command: list[str] = []
    env: dict[str, str] = {}
    environment: dict[str, str] | None = None
    settings: dict[str, Any] = {}
    set: list[str] = []
    replace: bool = False
    wait: bool = True
    start: bool = True
    tmux: bool = False

    def table(self) -> Table:
        """As it would stand in a config file."""
        table: Table = {}
        if self.command:
            table |= {
                "command": literal(self.command[0]),
                "args": [literal(arg) for arg in self.command[1:]],
            }
        if self.cwd:
            table["cwd"] = literal(self.cwd)
        if self.env:
            table["env"] = {name: literal(value) for name, value in self.env.items()}
        table |= self.settings
        for assignment in self.set:
            assign(table, assignment)
        return table


def _refuse_other_command(server: Server, argv: tuple[str, ...], replace: bool) -> None:
    if server.settings.argv != argv and not replace:
        running = server.secrets.mask(" ".join(server.settings.argv))
        raise McpdError(
            f"{server.name} already runs another command ({running}); --replace replaces it"
        )


def _outcome(server: Server, instance: Instance) -> object:
    session = instance.router.session
    return {
        "name": server.name,
        "state": str(instance.lifecycle.state),
        "pid": instance.run.process.pid if instance.run else None,
        "protocol": session.handshake.version if session else None,
    }


def _start(control: Control, server: Server, cwd: str | None) -> Instance:
    server.open()
    instance = control.instance(server, cwd)
    instance.start()
    return instance


@method("servers/new", New)
async def new(control: Control, params: New) -> object:
    registry, name = control.registry, paths.check_name(params.name)
    settings = settle(params.table(), registry.config.defaults)
    server = registry.servers.get(name)
    if server and server.file and (params.replace or server.settings.argv != settings.argv):
        if server.settings.argv != settings.argv or server.settings != settings:
            raise McpdError(
                f"{name} is saved in {server.file}; change it there, or pick another name"
            )
    elif server:
        # A name is not held by a server that never came up.
        is_void = bool(server.request) and not server.has_been_ready and server.has_failed
        _refuse_other_command(server, settings.argv, params.replace or is_void)
        server = None if params.replace or is_void else server
    if not server:
        server = registry.define(name, settings, None, params.environment)
        server.request = msgspec.structs.asdict(params)
    if not params.start:
        return {"name": name, "state": "stopped", "pid": None, "protocol": None}
    instance = _start(control, server, params.cwd)
    if params.wait:
        try:
            await server.started([instance])
        except McpdError:
            if not server.file and not server.has_been_ready:
                await registry.forget(server, f"{name} did not start")
            raise
    return _outcome(server, instance)


@method("servers/add", New)
async def add(control: Control, params: New) -> object:
    registry, name = control.registry, paths.check_name(params.name)
    on_disk = config.load(folders.config_folder())
    table = params.table()
    settings = settle(table, on_disk.defaults)
    path = config.saved_file(on_disk.folder, name)
    _refuse_users_file(on_disk, name)
    if server := registry.servers.get(name):
        _refuse_other_command(server, settings.argv, params.replace)
    elif (
        name in on_disk.servers
        and on_disk.servers[name].settings.argv != settings.argv
        and not params.replace
    ):
        raise McpdError(
            f"{name} is already saved with another command in {path}; --replace replaces it"
        )
    before = path.read_bytes() if path.exists() else None
    was = server and (server.settings, server.file, server.inherited)
    config.save(on_disk.folder, name, table)
    if not server or not server.file or server.settings != settings:
        server = registry.define(name, settings, path, None)
    instance = _start(control, server, params.cwd)
    try:
        if params.wait:
            await server.started([instance])
    except McpdError:
        config.restore(path, before)
        if not was:
            await registry.forget(server, f"{name} did not start")
        elif not server.is_gone and was[:2] != (settings, path):
            registry.define(name, *was).autostart()
        raise
    return _outcome(server, instance)


def _refuse_users_file(on_disk: config.Config, name: str) -> None:
    """mcpd changes or deletes a file only if that holds this one server, under its name."""
    advice = "edit that file, then run: mcpd reload"
    path = config.saved_file(on_disk.folder, name)
    if name in on_disk.servers and on_disk.servers[name].file != path:
        raise McpdError(f"{name} is defined in {on_disk.servers[name].file}; {advice}")
    if others := [
        other for other, saved in on_disk.servers.items() if saved.file == path and other != name
    ]:
        raise McpdError(f"{path} also defines {others[0]}; {advice}")


@method("servers/remove", Named)
async def remove(control: Control, params: Named) -> object:
    server = control.registry.get(params.name)
    if server.file:
        _refuse_users_file(config.load(folders.config_folder()), server.name)
        with suppress(FileNotFoundError):
            server.file.unlink()
        server.forget_cached()
    await control.registry.forget(server, f"{server.name} was removed")
    return {}


@method("servers/start", Named)
async def start(control: Control, params: Named) -> object:
    server = control.registry.get(params.name)
    server.forget_cached()
    instance = _start(control, server, params.cwd)
    await server.started([instance])
    return _outcome(server, instance)


@method("servers/restart", Named)
async def restart(control: Control, params: Named) -> object:
    server = control.registry.get(params.name)
    server.open()
    instances = server.restart() or [_start(control, server, params.cwd)]
    await server.started(instances)
    return _outcome(server, instances[0])


@method("servers/stop", Named)
async def stop(control: Control, params: Named) -> object:
    server = control.registry.get(params.name)
    server.stop(f"{server.name} is stopped; run: mcpd start {server.name}")
    await server.stopped()
    return {}


@method("servers/kill", Named)
async def kill(control: Control, params: Named) -> object:
    server = control.registry.get(params.name)
    if server.file:
        return await stop(control, params)
    await control.registry.forget(server, f"{server.name} was killed")
    return {}


class Connect(Named, kw_only=True):
    capabilities: dict[str, Any] = {}
    detach: bool = False
    restore: list[str] | None = None


@method("servers/connect", Connect)
async def connect(control: Control, params: Connect) -> object:
    server = control.registry.get(params.name)
    instance = control.instance(server, params.cwd)
    client = new_client()
    client.capabilities = jsontext.encode(params.capabilities)

    def take_over() -> None:
        SocketLink(instance, client, control.peer, params.detach)
        if params.restore is not None:
            lines = [jsontext.encode(jsontext.one_line(line)) for line in params.restore]
            instance.enter().restore(client, lines)

    control.successor = take_over
    return {
        "client": client.name,
        "state": str(instance.lifecycle.state),
        "closed": server.closed,
        "max_request": server.settings.max_request,
    }
