"""The methods that report on servers, start and stop them, and connect to them."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from mcpd.daemon.clients.attachment import Attachment, new_client
from mcpd.daemon.clients.base import Sink
from mcpd.daemon.clients.socket import SocketClient
from mcpd.daemon.control.connection import Control, Located, Named, method
from mcpd.daemon.reports import server_reports
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.definitions import mark_for
from mcpd.daemon.sharing.profile import Caller, Origin
from mcpd.projects.project import warnings
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

# What a client of a project's server sends back when it reconnects.
_OF_PROJECT = "project"


class Listing(Located, kw_only=True):
    all: bool = False


@method("servers/list", Listing)
async def list_servers(control: Control, params: Listing) -> object:
    registry = control.registry
    checkout = registry.projects.around(params.cwd)
    if params.all:
        registry.projects.read_all()
    servers = registry.all_servers() if params.all else list(registry.visible(checkout).values())
    servers.sort(key=lambda server: (server.project, server.name))
    usage = await server_reports.measure(servers)
    return {
        "servers": [server_reports.summary(server, usage) for server in servers],
        "notices": warnings(checkout.project if checkout else None, params.cwd),
    }


@method("servers/status", Named)
async def status(control: Control, params: Named) -> object:
    server = await control.server(params)
    return server_reports.detail(server, await server_reports.measure([server]))


@method("servers/state", Named)
async def state(control: Control, params: Named) -> object:
    server = await control.server(params)
    notices = _passed_over(control, [server], params.caller())
    return server_reports.brief(server) | {"notices": notices}


@method("servers/socket", Named)
async def socket(control: Control, params: Named) -> object:
    if params.name.startswith("@"):
        return {"path": control.registry.groups.get(params.name, params.cwd).listen()}
    listener = (await control.server(params)).listener
    listener.keep()
    return {"path": listener.path}


def outcome(server: Server, instance: Instance) -> dict[str, object]:
    handshake = instance.router.handshake
    return {
        "name": server.name,
        "state": str(instance.lifecycle.state),
        "pid": instance.description.pid if instance.description else None,
        "protocol": handshake.version if handshake else None,
    }


def _start_for(control: Control, server: Server, params: Named) -> Instance:
    server.accept_requests()
    instance = control.instance(server, params)
    instance.start()
    return instance


@method("servers/start", Named)
async def start(control: Control, params: Named) -> object:
    server = await control.server(params)
    server.forget_cached()
    if not server.is_member_for(params.caller()) and server.pool.definitions.are_of_hosts:
        server.accept_requests()  # The hosts of other projects start their own processes.
        return {"name": server.name, "state": "stopped", "pid": None, "protocol": None}
    instance = _start_for(control, server, params)
    await server.started([instance])
    return outcome(server, instance)


@method("servers/restart", Named)
async def restart(control: Control, params: Named) -> object:
    server = await control.server(params)
    server.accept_requests()
    if server.project and params.environment:  # Its variables are those of whoever starts it.
        for instance in server.instances:
            if params.session == instance.profile.key.session:
                instance.starter = params.caller()
    instances = server.restart(params.session) or [_start_for(control, server, params)]
    await server.started(instances)
    return outcome(server, instances[0])


@method("servers/stop", Named)
async def stop(control: Control, params: Named) -> object:
    # `daemon restart` itself sends this, so it cannot wait for that to end.
    server = control.registry.get(params.name, params.cwd)
    server.stop(f"{server.name} is stopped; run: mcpd start {server.name}")
    await server.stopped()
    return {}


@method("servers/kill", Named)
async def kill(control: Control, params: Named) -> object:
    server = await control.server(params)
    if params.session:
        labelled = [each for each in server.instances if each.profile.key.session == params.session]
        for instance in labelled:
            server.pool.close(instance, f"the session {params.session} of {server.name} was killed")
        for instance in labelled:
            await instance.stopped()
        return {"session": params.session, "ended": len(labelled)}
    if server.file:
        return await stop(control, params)
    await control.registry.remove(server, f"{server.name} was killed")
    return {}


class Connect(Named, kw_only=True):
    capabilities: dict[str, Any] = {}
    detach: bool = False
    restore: list[str] | None = None
    search: bool = False
    host: bool = False
    any_process: bool = False
    tagged: bool = False
    definitions: dict[str, str] | None = None

    def caller(self) -> Caller:
        return replace(
            super().caller(),
            is_host=self.host,
            any_process=self.any_process,
            former_definitions=None if self.restore is None else self.definitions or {},
        )

    def set_up(self, client: SocketClient) -> None:
        client.is_tagged = self.tagged
        if self.restore is not None:
            lines = [jsontext.encode(jsontext.one_line(line)) for line in self.restore]
            client.attachment.restore(lines)


@method("servers/connect", Connect)
async def connect(control: Control, params: Connect) -> object:
    if params.name.startswith("@"):
        return await _connect_to_group(control, params)
    server = await _server_to_join(control, params)
    caller = control.leases.caller(server, params.caller())
    instance = control.leases.instance(server, caller)
    client = new_client(jsontext.encode(params.capabilities))

    def attach(sink: Sink) -> Attachment:
        return server.attach(sink, caller, client, instance)

    def take_over() -> None:
        socket_client = SocketClient(control.peer, attach, server.log, params.detach)
        socket_client.follow_files = server.follow_files
        params.set_up(socket_client)

    control.successor = take_over
    marks = _marks({server.name: caller})
    return {
        "client": client.name,
        "state": str(instance.lifecycle.state),
        "closed": server.refusal_reason,
        "max_request": instance.settings.max_request,
        "session": params.session,
        "tagged": params.tagged,
        "definitions": {server.name: _OF_PROJECT} if server.project else marks,
        "notices": _notices(server, caller, instance) + _passed_over(control, [server], caller),
        "project": server.project or None,
    }


async def _server_to_join(control: Control, params: Connect) -> Server:
    """A host keeps the command that it has brought, and the server that it had before."""
    name, directory = params.name, params.cwd
    was_of_project = (params.definitions or {}).get(name) == _OF_PROJECT
    was_users = params.restore is not None and params.definitions is not None and not was_of_project
    if was_users or control.leases.has_brought(name):
        directory = None
    server = await control.registry.arrived(name, directory)
    if was_of_project and not server.project:
        raise McpdError(f"{name} is no longer a server of this project", "unknown_server")
    return server


def _passed_over(control: Control, servers: Iterable[Server], caller: Caller) -> list[str]:
    """Says where the user's server is used because the project's own is not approved."""
    checkout = control.registry.projects.by_folder.get(caller.project or "")
    if not checkout or caller.has_command:
        return []
    return [
        f"your own {server.name} is used, since {checkout.project.obstacle(server.name)}"
        for server in servers
        if server.name in checkout.project.waiting
    ]


def _marks(callers: dict[str, Caller]) -> dict[str, str]:
    """What the client sends back when it reconnects, for the definitions that hosts have made."""
    return {
        name: mark_for(caller.definition, caller)
        for name, caller in callers.items()
        if caller.definition and caller.definition.origin is Origin.CONNECT
    }


def _notices(server: Server, caller: Caller, instance: Instance) -> list[str]:
    definition = caller.definition
    if caller.session or not server.pool.definitions.are_of_hosts or not definition:
        return []
    if definition.origin is not Origin.CONNECT or definition.project == caller.project:
        return []
    place = f", and runs in {instance.profile.key.cwd}" if instance.profile.key.cwd else ""
    return [f"{server.name} was defined by a host in {definition.project}{place}"]


async def _connect_to_group(control: Control, params: Connect) -> object:
    group, caller = await control.registry.group(params.name, params.cwd), params.caller()
    client = new_client(jsontext.encode(params.capabilities))
    servers = group.members(caller)
    members = {name: each.pool.resolve(caller) for name, each in servers.items()}
    notices = _passed_over(control, servers.values(), caller)
    checkout = control.registry.projects.by_folder.get(caller.project or "")
    if checkout and (checkout.project.is_trusted or group.is_of_project or params.host):
        notices = warnings(checkout.project, params.cwd)

    def take_over() -> None:
        params.set_up(
            group.serve(control.peer, caller, client, search=params.search, detach=params.detach)
        )

    control.successor = take_over
    return {
        "client": client.name,
        "state": "ready",
        "closed": None,
        "max_request": group.max_request,
        "session": params.session,
        "tagged": params.tagged,
        "definitions": (params.definitions or {}) | _marks(members),
        "notices": notices,
    }
