"""The methods that report on servers, start and stop them, and connect to them."""

from typing import Any

from msgspec.structs import replace

from mcpd.daemon.clients.attachment import Attachment, new_client
from mcpd.daemon.clients.base import Sink
from mcpd.daemon.clients.socket import SocketClient
from mcpd.daemon.control.connection import Control, method
from mcpd.daemon.control.params import Named, Nothing
from mcpd.daemon.reports import server_reports
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.definitions import mark_for
from mcpd.daemon.sharing.profile import Caller, Origin
from mcpd.wire import jsontext


@method("servers/list", Nothing)
async def list_servers(control: Control, params: Nothing) -> object:
    usage = await server_reports.measure(list(control.registry.servers.values()))
    return {
        "servers": [
            server_reports.summary(server, usage)
            for _, server in sorted(control.registry.servers.items())
        ]
    }


@method("servers/status", Named)
async def status(control: Control, params: Named) -> object:
    server = await control.registry.arrived(params.name)
    return server_reports.detail(
        server, await server_reports.measure([server]), control.registry.state_folder
    )


@method("servers/state", Named)
async def state(control: Control, params: Named) -> object:
    return server_reports.brief(await control.registry.arrived(params.name))


@method("servers/socket", Named)
async def socket(control: Control, params: Named) -> object:
    if params.name.startswith("@"):
        return {"path": control.registry.groups.get(params.name).listen()}
    listener = (await control.registry.arrived(params.name)).listener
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


def start_for(control: Control, server: Server, params: Named) -> Instance:
    server.accept_requests()
    instance = control.instance(server, params.caller())
    instance.start()
    return instance


@method("servers/start", Named)
async def start(control: Control, params: Named) -> object:
    server = await control.registry.arrived(params.name)
    server.forget_cached()
    if not server.is_member_for(params.caller()) and server.pool.definitions.are_of_hosts:
        server.accept_requests()  # The hosts of other projects start their own processes.
        return {"name": server.name, "state": "stopped", "pid": None, "protocol": None}
    instance = start_for(control, server, params)
    await server.started([instance])
    return outcome(server, instance)


@method("servers/restart", Named)
async def restart(control: Control, params: Named) -> object:
    server = await control.registry.arrived(params.name)
    server.accept_requests()
    instances = server.restart(params.session) or [start_for(control, server, params)]
    await server.started(instances)
    return outcome(server, instances[0])


@method("servers/stop", Named)
async def stop(control: Control, params: Named) -> object:
    # `daemon restart` itself sends this, so it cannot wait for that to end.
    server = control.registry.get(params.name)
    server.stop(f"{server.name} is stopped; run: mcpd start {server.name}")
    await server.stopped()
    return {}


@method("servers/kill", Named)
async def kill(control: Control, params: Named) -> object:
    server = await control.registry.arrived(params.name)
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
    definitions: dict[str, str] = {}

    def caller(self) -> Caller:
        return replace(
            super().caller(),
            is_host=self.host,
            any_process=self.any_process,
            former_definitions=None if self.restore is None else self.definitions,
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
    server = await control.registry.arrived(params.name)
    caller = control.leases.caller(server, params.caller())
    instance = control.instance(server, caller)
    client = new_client(jsontext.encode(params.capabilities))

    def attach(sink: Sink) -> Attachment:
        return server.attach(sink, caller, client, instance)

    def take_over() -> None:
        params.set_up(SocketClient(control.peer, attach, server.log, params.detach))

    control.successor = take_over
    return {
        "client": client.name,
        "state": str(instance.lifecycle.state),
        "closed": server.refusal_reason,
        "max_request": instance.settings.max_request,
        "session": params.session,
        "tagged": params.tagged,
        "definitions": _marks({server.name: caller}),
        "notices": _notices(server, caller, instance),
    }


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
    group, caller = await control.registry.group(params.name), params.caller()
    client = new_client(jsontext.encode(params.capabilities))
    members = {name: each.pool.resolve(caller) for name, each in group.members(caller).items()}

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
        "definitions": params.definitions | _marks(members),
        "notices": [],
    }
