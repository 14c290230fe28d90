"""A server on the Python SDK 2.x with each era's way of asking. Each works only in its own era."""

import os

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import BaseModel

server = MCPServer("questions")


class Person(BaseModel):
    name: str


@server.tool()
async def ask_by_request(context: Context) -> str:
    return (await context.elicit("Who?", Person)).data.name


@server.tool()
async def ask_by_result(context: Context) -> str | InputRequiredResult:
    if answers := context.input_responses:
        return answers["who"].content["name"]
    params = ElicitRequestFormParams(message="Who?", requested_schema=Person.model_json_schema())
    return InputRequiredResult(input_requests={"who": ElicitRequest(params=params)})


@server.tool()
def whereabouts() -> str:
    return f"{os.getcwd()} {os.environ.get('AWS_PROFILE')}"


server.run()
