"""What a server offers, as far as the daemon knows it, and a call's arguments built from that."""

from contextlib import suppress
from typing import Literal

from mcpd.core.groups.lists import names, search
from mcpd.core.groups.lists.directory import TOOLS, Directory, merge, read_listing
from mcpd.core.groups.lists.names import Route
from mcpd.core.router import pin
from mcpd.core.session.snapshot import Handshake
from mcpd.daemon.control import catalogs
from mcpd.daemon.control.connection import Control, Named, method
from mcpd.daemon.servers import planned_restart
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.servers.tool_review import Sighting
from mcpd.schemas import arguments
from mcpd.schemas.schema import Schema
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError, from_reply, suggest
from mcpd.wire.jsonrpc import Json, member, members, string
from mcpd.wire.jsontext import Verbatim
from mcpd.wire.protocol import LISTS


def _by_name(body: bytes) -> dict[str, Json]:
    tools = {}
    for tool in jsonrpc.elements(member(body, "tools")):
        if (name := string(member(tool, "name"))) is not None:
            tools[name] = tool
    return tools


def _verbatim(value: Json) -> Verbatim:
    return Verbatim(str(value, "utf-8"))


class ToolArguments(Named, kw_only=True):
    tool: str
    given: list[tuple[str, Literal["text", "string", "json", "object"], str]] | None = None
    check: bool = True
    texts: dict[str, str] = {}


async def _find_tool(control: Control, params: ToolArguments) -> tuple[Json | None, bool]:
    """The tool's definition, and whether its server takes legacy tasks.

    A server that cannot list its tools may still run them. The definition is then None.
    """
    if params.name.startswith("@"):
        return await _find_tool_in_group(control, params)
    server = await control.server(params)
    instance = control.instance(server, params)
    await planned_restart.up_to_date(instance)  # The tool may have been written a moment ago.
    catalog = instance.router.catalog
    ok, body = catalog.fresh(TOOLS) or (False, b"")
    tools = _by_name(body)
    if params.tool not in tools:  # Not every server announces a new tool.
        ok, body = await catalogs.fetch(server, instance, TOOLS)
        tools = _by_name(body)
    if not ok:
        error = from_reply(jsonrpc.decode(body))
        if error.reason in ("timeout", "login_required"):
            raise error
        return None, False
    if params.tool in catalog.screened.withheld:
        raise McpdError(pin.refusal(server.name, params.tool), "not_accepted")
    if params.tool not in tools:
        advice = suggest(params.tool, list(tools))
        raise McpdError(f"{params.name} has no tool '{params.tool}'{advice}")
    return tools[params.tool], _takes_tasks(instance)


def _takes_tasks(instance: Instance) -> bool:
    snapshot = instance.router.catalog.snapshot
    return bool(snapshot and "tasks" in snapshot.handshake.capabilities)


async def _find_tool_in_group(control: Control, params: ToolArguments) -> tuple[Json | None, bool]:
    """Asks only the members that may own the name. Their failures are the call's."""
    group, name = await control.registry.group(params.name, params.cwd), params.tool
    if group.view.search and name in search.TOOLS:
        return search.TOOLS[name], False
    owners = {
        server: control.instance(server, params)
        for server in group.members(params.caller()).values()
        if names.may_own(server.name, name)
    }
    directory, _ = await catalogs.gather(group, owners, TOOLS, may_start=len(owners) > 1)
    listings = dict(directory.listings)
    for server, instance in owners.items():
        if name not in directory.routes:  # Not every server announces a new tool.
            ok, body = await catalogs.fetch(server, instance, TOOLS)
            if not ok:
                raise from_reply(jsonrpc.decode(body))
            listings[server.name] = catalogs.listing_of(server, TOOLS, body)
            directory = merge(TOOLS, listings, group.view.tool_filter)
    if name not in directory.routes:
        for server, instance in owners.items():
            withheld = [Route(server.name, t) for t in instance.router.catalog.screened.withheld]
            if pinned := names.name_all(withheld, listings).get(name):
                raise McpdError(pin.refusal(*pinned), "not_accepted")
        if not owners:
            _refuse_unapproved(control, params)
            directory = await _group_directory(control, params, TOOLS)
        advice = suggest(name, list(directory.routes))
        raise McpdError(f"{group.name} has no tool '{name}'{advice}")
    route = directory.routes[name]
    owner = next(instance for server, instance in owners.items() if server.name == route.server)
    return directory.original(route), _takes_tasks(owner)


def _refuse_unapproved(control: Control, params: ToolArguments) -> None:
    """Names the cause, if the tool may be that of an entry which its project cannot run."""
    if checkout := control.registry.projects.around(params.cwd):
        project = checkout.project
        for name in (*project.waiting, *project.declared.faults):
            if names.may_own(name, params.tool):
                raise McpdError(str(project.obstacle(name)), "unknown_server")
        if project.fault and project.is_trusted:
            raise McpdError(project.faults[0], "unknown_server")


async def _group_directory(control: Control, params: Named, list_method: str) -> Directory:
    """Starts no process."""
    group = control.registry.groups.get(params.name, params.cwd)
    instances = catalogs.members_of(control, group, params)
    directory, _ = await catalogs.gather(group, instances, list_method, may_start=False)
    return directory


@method("tools/arguments", ToolArguments)
async def build_arguments(control: Control, params: ToolArguments) -> object:
    definition, takes_tasks = await _find_tool(control, params)
    tool = members(definition)
    root = jsonrpc.decode(tool.get("inputSchema"))
    support = string(member(tool.get("execution"), "taskSupport"))
    result: dict[str, object] = {"task": takes_tasks and support == "required", "warnings": []}
    if params.given is not None:
        built = arguments.build(params.given, root, check=params.check)
        result["arguments"], result["warnings"] = built
    else:
        schema = Schema.of(root)
        result["arguments"] = {
            key: arguments.typed(key, text, schema.member(key))
            for key, text in params.texts.items()
        }
    return result


async def _known_list(control: Control, params: Named, list_method: str) -> bytes:
    """Starts no process. One that runs is asked, if its list is not known."""
    if params.name.startswith("@"):
        items = (await _group_directory(control, params, list_method)).items()
        if (
            list_method == TOOLS
            and control.registry.groups.get(params.name, params.cwd).view.search
        ):
            items += search.TOOLS.values()
        return jsonrpc.build({LISTS[list_method][1]: jsonrpc.build_array(items)})
    server = control.registry.get(params.name, params.cwd)
    instance = control.instance(server, params)
    if not instance.router.handshake and list_method == TOOLS:
        instance = next((each for each in server.instances if each.router.handshake), instance)
    handshake, catalog = instance.router.handshake, instance.router.catalog
    is_offered = handshake and LISTS[list_method][0] in handshake.capabilities
    if is_offered and not catalog.fresh(list_method):
        await catalogs.fetch(server, instance, list_method)
    lists = catalog.snapshot.lists if catalog.snapshot else {}
    return lists.get(list_method, (False, b""))[1]


@method("tools/cached", Named)
async def cached_tools(control: Control, params: Named) -> object:
    tools = _by_name(await _known_list(control, params, TOOLS))
    return {"tools": [_verbatim(tool) for tool in tools.values()]}


class CachedList(Named, kw_only=True):
    method: Literal["tools/list", "prompts/list", "resources/list", "resources/templates/list"]


@method("lists/cached", CachedList)
async def cached_list(control: Control, params: CachedList) -> object:
    body = await _known_list(control, params, params.method)
    items = jsonrpc.elements(member(body, LISTS[params.method][1]))
    return {"items": [_verbatim(item) for item in items if jsonrpc.is_object(item)]}


class Diff(Named, kw_only=True):
    accept: bool = False


@method("tools/diff", Diff)
async def diff(control: Control, params: Diff) -> object:
    server = await control.server(params)
    instance, is_first = control.instance(server, params), not server.review.has_lists
    _, body = await catalogs.fetch(server, instance, TOOLS)
    sighting = Sighting.of(instance.router, instance.profile.key)
    if not sighting:
        raise from_reply(jsonrpc.decode(body))
    found = await server.review.compare(sighting, instance.router.policy, accept=params.accept)
    changes = [{"tool": tool, "what": what, "breaking": breaks} for tool, what, breaks in found]
    return {"changes": changes, "first": is_first}


@method("tools/withheld", Named)
async def withheld(control: Control, params: Named) -> object:
    if params.name.startswith("@"):
        tools = await _withheld_in_group(control, params)
    else:
        server = await control.server(params)
        tools = await _withheld_at(server, control.instance(server, params))
    return {"tools": [_verbatim(tool) for tool in tools]}


async def _withheld_in_group(control: Control, params: Named) -> list[Json]:
    """The tools have the names that the group would give them."""
    group = await control.registry.group(params.name, params.cwd)
    if group.view.search:
        return []  # Its list has no tool of any member.
    listings = {}
    for server, instance in catalogs.members_of(control, group, params).items():
        tools = []
        with suppress(McpdError):  # The group's list leaves that member out, and says why.
            tools = await _withheld_at(server, instance)
        listings[server.name] = read_listing(TOOLS, jsonrpc.build_array(tools))
    return merge(TOOLS, listings, group.view.tool_filter).items()


async def _withheld_at(server: Server, instance: Instance) -> list[Json]:
    catalog, policy = instance.router.catalog, instance.router.policy
    if policy.pin:
        await catalogs.fetch(server, instance, TOOLS)
    offered = catalog.snapshot.offered_tools if catalog.snapshot else None
    hidden = filter(policy.shows, sorted(catalog.screened.withheld))
    tools = _by_name(offered or b"")
    return [tools[name] for name in hidden]


class Info(Named, kw_only=True):
    start: bool = False


@method("servers/info", Info)
async def info(control: Control, params: Info) -> object:
    server = await control.server(params)
    instance = control.instance(server, params)
    catalog = instance.router.catalog
    if params.start or server.refusal_reason or not catalog.snapshot:
        await catalogs.start(server, instance)
    if not catalog.snapshot:
        fault = f"{server.name} exited right after its handshake; see: mcpd logs {server.name}"
        raise McpdError(fault, "server_exited")
    return _introduction(server.name, catalog.snapshot.handshake)


def _introduction(name: str, handshake: Handshake) -> dict[str, object]:
    own = {key: _verbatim(value) for key, value in members(handshake.server_info(name)).items()}
    return {"name": name, "version": None, **own} | {
        "protocol": handshake.version,
        "capabilities": _verbatim(jsonrpc.build(handshake.capabilities)),
        "instructions": string(member(handshake.result, "instructions")),
    }
