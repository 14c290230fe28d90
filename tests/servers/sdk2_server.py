"""A server on the official Python SDK 2.x, which speaks the era of its first request."""

from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.resolve import Elicit, Resolve
from pydantic import BaseModel

server = MCPServer("sdk2")


class Person(BaseModel):
    name: str


def ask_name() -> Elicit[Person]:
    return Elicit("Who?", Person)


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
def greet(person: Annotated[Person, Resolve(ask_name)]) -> str:
    return f"hello {person.name}"


@server.tool()
async def touch(uri: str, context: Context) -> str:
    await context.report_progress(1, 1)
    await context.notify_resource_updated(uri)
    await context.notify_tools_changed()
    return "touched"


@server.resource("note://a")
def note() -> str:
    return "a note"


server.run()
