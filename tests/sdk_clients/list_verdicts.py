"""Prints, for each JSON command line among its arguments, whether the SDK takes its tools."""

import json
import sys

import anyio
import mcp


async def takes(command, *arguments):
    server = mcp.StdioServerParameters(command=command, args=list(arguments))
    try:
        async with mcp.Client(mcp.stdio_client(server), mode="legacy") as client:
            await client.list_tools()
    except Exception:
        return False
    return True


for text in sys.argv[1:]:
    print(json.dumps(anyio.run(takes, *json.loads(text))), flush=True)
