"""Runs one script of tool calls from several projects at once, on an official client.

Stdin has the client's mode, the server's command, the projects, and the calls. In the calls,
PROJECT stands for the client's project. Stdout gets each project's results.
"""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import mcp
from mcp import types

job = json.load(sys.stdin)
command, *arguments = job["command"]


def client_in(project):
    if job["mode"] == "fastmcp":
        import fastmcp_tasks  # noqa: F401  It teaches FastMCP's client to follow a task.
        from fastmcp import Client
        from fastmcp.client.transports import StdioTransport

        transport = StdioTransport(command, arguments, dict(os.environ), project, keep_alive=False)
        return Client(transport)

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=Path(project).as_uri())])

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"name": Path(project).name})

    async def sample(context, params):
        content = types.TextContent(type="text", text=Path(project).name)
        return types.CreateMessageResult(role="assistant", content=content, model="none")

    inherited = dict(os.environ, AWS_PROFILE=Path(project).name)
    server = mcp.StdioServerParameters(command=command, args=arguments, cwd=project, env=inherited)
    return mcp.Client(
        mcp.stdio_client(server),
        mode=job["mode"],
        list_roots_callback=list_roots if job["roots"] else None,
        elicitation_callback=elicit,
        sampling_callback=sample,
    )


async def result_of(client, tool, values):
    try:
        result = await client.call_tool(job["prefix"] + tool, values)
    except mcp.MCPError as error:
        return {"error": error.code}
    return {"failed": bool(result.is_error), "text": [block.text for block in result.content]}


async def await_roots(client, project):
    """A server takes in its roots a moment after the handshake, and a direct call may overtake."""
    while project not in str(await result_of(client, "list_allowed_directories", {})):
        await asyncio.sleep(0.02)


async def main():
    async with AsyncExitStack() as stack:
        clients = {
            each: await stack.enter_async_context(client_in(each)) for each in job["projects"]
        }
        results = {project: [] for project in clients}
        for project, client in clients.items():
            if job["awaits_roots"]:
                await await_roots(client, project)
        for call in job["calls"]:
            for project, client in clients.items():
                tool, values = json.loads(json.dumps(call).replace("PROJECT", project))
                results[project].append(await result_of(client, tool, values))
    print(json.dumps(list(results.values())))


asyncio.run(main())
