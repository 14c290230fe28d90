"""A server on the official Python SDK 1.x."""

import anyio
from mcp.server.fastmcp import FastMCP

server = FastMCP("sdk1")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
async def nap(seconds: float) -> str:
    await anyio.sleep(seconds)
    return "rested"


server.run()
