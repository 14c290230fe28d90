"""Lists the groups, and searches their tools."""

from typing import Annotated

from msgspec import Meta

from mcpd.config.groups import ALL
from mcpd.core.groups.lists.directory import TOOLS
from mcpd.core.groups.lists.search import DEFAULT_LIMIT
from mcpd.daemon.control import catalogs
from mcpd.daemon.control.connection import Control, Located, Named, method
from mcpd.projects.project import warnings
from mcpd.wire.jsonrpc import build, members
from mcpd.wire.jsontext import Verbatim, encode


@method("groups/list", Located)
async def list_groups(control: Control, params: Located) -> object:
    checkout, caller = control.registry.projects.around(params.cwd), params.caller()
    groups = []
    for name, group in sorted(control.registry.groups.visible(checkout).items()):
        if group.is_of_project and not (checkout and checkout.project.is_trusted):
            continue
        settings = group.settings
        groups.append(
            {
                "name": name,
                "members": list(group.members(caller) if params.cwd else group.servers),
                "clients": len(group.clients),
                "servers": settings.servers,
                "allow_tools": settings.allow_tools,
                "deny_tools": settings.deny_tools,
                "search": settings.search,
            }
        )
    return {
        "groups": groups,
        "notices": warnings(checkout.project if checkout else None, params.cwd),
    }


class Find(Named, kw_only=True):
    name: str = ALL
    query: str
    limit: Annotated[int, Meta(ge=1)] = DEFAULT_LIMIT


@method("tools/find", Find)
async def find(control: Control, params: Find) -> object:
    group = await control.registry.group(params.name, params.cwd)
    instances = catalogs.members_of(control, group, params)
    directory, missing = await catalogs.gather(group, instances, TOOLS, may_start=True)
    tools = []
    reasons: list[str] = []
    for route in await group.search(directory, params.query, params.limit, reasons.append):
        tool = members(directory.original(route)) | {"server": encode(route.server)}
        tools.append(Verbatim(build(tool).decode()))
    result: dict[str, object] = {"tools": tools, "missing": missing}
    if reasons:
        result["words_only"] = reasons[0]
    return result
