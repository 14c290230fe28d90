"""Fetches a server's lists, and finds one entry in them."""

from mcpd.cli import output, requests
from mcpd.client.connection import Connection, caller
from mcpd.wire import jsontext, pager
from mcpd.wire.errors import McpdError, suggest, unknown_server
from mcpd.wire.protocol import LEGACY_REVISIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def attach_to_process(connection: Connection, name: str) -> Connection:
    """Starts a server that sleeps, whose lists would otherwise come from the cache."""
    if not name.startswith("@"):
        connection.ask("servers/info", name=name, start=True, **caller())
    return requests.attach(connection, name)


def handshake(connection: Connection) -> "Any":
    """What an attached server or group tells a legacy host that can do nothing."""
    params: dict[str, object] = {"protocolVersion": LEGACY_REVISIONS[-1], "capabilities": {}}
    return jsontext.loads(requests.request(connection, "initialize", params))


def fetch(name: str, method: str, *, is_live: bool = False) -> list[jsontext.Verbatim]:
    """Every page's items, as the server wrote them."""
    attach = attach_to_process if is_live else requests.attach
    connection = attach(Connection.open(), name)

    def ask(method: str, params: dict[str, object]) -> str:
        try:
            result = requests.request(connection, method, params)
        except McpdError as error:
            if error.reason != "server_error":
                raise
            raise McpdError(f"{name} has refused {method}: {error}", error.reason) from None
        if name.startswith("@"):
            tell_missing(jsontext.member(result, "_meta", "mcpd/missing") or "{}")
        return result

    items = pager.list_all(method, ask)
    if not items and name.startswith("@"):
        tell_left_out()
    return items


def servers_of(name: str) -> list[str]:
    """A group stands for its members."""
    if not name.startswith("@"):
        return [name]
    with Connection.open() as connection:
        found = connection.ask("groups/list", **caller())
    groups = {group["name"]: group["members"] for group in found["groups"]}
    if notices := found.get("notices"):
        if name not in groups or (name == "@project" and not groups[name]):
            raise McpdError("\n".join(notices), "unknown_server")
        if "@project" in groups:
            output.tell_notices(found)
    if name not in groups:
        raise unknown_server(name, list(groups))
    return list(groups[name])


def tell_left_out() -> None:
    """Names the servers of this directory's project that no group has, and why."""
    with Connection.open() as connection:
        output.tell_notices(connection.ask("groups/list", **caller()))


def summary(item: "dict[str, object]") -> str:
    """The first line of a tool's, a prompt's or a resource's description."""
    return str(item.get("description") or "").strip().partition("\n")[0]


def tell_missing(reasons: str) -> None:
    """Names the members that a group has left out. `reasons` is a JSON object."""
    for member, reason in jsontext.loads(reasons).items():
        first_line = reason.partition("\n")[0]
        output.complain(f"left out {member}: {first_line}")


def find(name: str, kind: str, wanted: str) -> jsontext.Verbatim:
    """`kind` is `tool` or `prompt`."""
    found = {str(jsontext.loads(item).get("name")): item for item in fetch(name, f"{kind}s/list")}
    if wanted not in found:
        if kind == "tool":  # The daemon knows if a pin or a missing approval is the cause.
            requests.call_params(Connection.open(), name, wanted, [], check=False)
        raise McpdError(f"{name} has no {kind} '{wanted}'{suggest(wanted, list(found))}")
    return found[wanted]


def show_tool(name: str, tool: str, *, as_json: bool) -> int:
    definition = find(name, "tool", tool)
    if as_json:
        output.line(jsontext.dumps([definition]))
    else:
        from mcpd.cli.ui import descriptions

        output.line(descriptions.tool(name, jsontext.loads(definition)))
    return 0
