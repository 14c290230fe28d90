"""The prompts and resources, and the server that offers them and the tools."""

import json
import re
import socket
import sys
import warnings
from typing import Any

import anyio
import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import ListenHandler
from mcp.shared.exceptions import MCPError

from . import rounds
from .content import IMAGE, PNG, Context, Json, embedded, from_user, text
from .tools import CHANGES, TOOLS

PROMPT_ARGUMENTS = {
    "test_simple_prompt": [],
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
    "test_prompt_with_image": [],
    "test_input_required_result_prompt": [],
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "static words"},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    "test://watched-resource": {"mimeType": "text/plain", "text": "watched words"},
}


async def list_tools(context: Context, params: object) -> types.ListToolsResult:
    tools = [
        types.Tool(name=name, description=name.replace("_", " "), input_schema=schema)
        for name, (schema, _) in TOOLS.items()
    ]
    return types.ListToolsResult(tools=tools)


async def call_tool(
    context: Context, params: types.CallToolRequestParams
) -> types.CallToolResult | types.InputRequiredResult:
    if params.name not in TOOLS:
        raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name}")
    _, handler = TOOLS[params.name]
    result = await handler(context, params)
    if "inputRequests" in result:
        return types.InputRequiredResult.model_validate(result)
    return types.CallToolResult.model_validate(result)


async def list_prompts(context: Context, params: object) -> types.ListPromptsResult:
    prompts = []
    for name, keys in PROMPT_ARGUMENTS.items():
        arguments = [types.PromptArgument(name=key, required=True) for key in keys]
        description = name.replace("_", " ")
        prompts.append(types.Prompt(name=name, description=description, arguments=arguments))
    return types.ListPromptsResult(prompts=prompts)


async def get_prompt(
    context: Context, params: types.GetPromptRequestParams
) -> types.GetPromptResult | types.InputRequiredResult:
    arguments, answers = params.arguments or {}, rounds.answers_of(context)
    blocks: list[Json]
    match params.name:
        case "test_simple_prompt":
            blocks = [text("a plain prompt")]
        case "test_prompt_with_arguments":
            blocks = [text(f"given {arguments['arg1']} and {arguments['arg2']}")]
        case "test_prompt_with_embedded_resource":
            blocks = [embedded(arguments["resourceUri"], "inside"), text("Read this.")]
        case "test_prompt_with_image":
            blocks = [IMAGE, text("Look at this.")]
        case "test_input_required_result_prompt" if "user_context" in answers:
            blocks = [text(f"answered: {json.dumps(answers['user_context'])}")]
        case "test_input_required_result_prompt":
            questions = {"user_context": rounds.elicitation(context="string")}
            return types.InputRequiredResult.model_validate(rounds.input_required(questions))
        case _:
            raise MCPError(types.INVALID_PARAMS, f"Unknown prompt: {params.name}")
    return types.GetPromptResult.model_validate({"messages": from_user(*blocks)})


async def list_resources(context: Context, params: object) -> types.ListResourcesResult:
    resources = [types.Resource(uri=uri, name=uri, description="fixed") for uri in RESOURCES]
    return types.ListResourcesResult(resources=resources)


async def list_templates(context: Context, params: object) -> types.ListResourceTemplatesResult:
    template = types.ResourceTemplate(name="data", uri_template="test://template/{id}/data")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(
    context: Context, params: types.ReadResourceRequestParams
) -> types.ReadResourceResult:
    content = RESOURCES.get(params.uri)
    filled = re.fullmatch(r"test://template/(\w+)/data", params.uri)
    if filled:
        content = {"mimeType": "text/plain", "text": f"the data of {filled[1]}"}
    if content is None:
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": params.uri})
    return types.ReadResourceResult.model_validate({"contents": [{"uri": params.uri, **content}]})


async def complete(context: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
    values = [f"{params.argument.value}-completed"]
    return types.CompleteResult(completion=types.Completion(values=values))


async def accept(context: Context, params: object) -> types.EmptyResult:
    """The resources never change and every log message is sent, so there is nothing to keep."""
    return types.EmptyResult()


async def main() -> None:
    # Logging and sampling are deprecated, and the legacy scenarios need both.
    warnings.simplefilter("ignore")
    server: Server[Any] = Server(
        "mcpd-fixture",
        version="1",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_subscribe_resource=accept,
        on_unsubscribe_resource=accept,
        on_subscriptions_listen=ListenHandler(CHANGES),
        on_completion=complete,
        on_set_logging_level=accept,
    )
    security = RequestStateSecurity.ephemeral()
    server.middleware.append(RequestStateBoundary(security, default_audience=server.name))
    if sys.argv[1:] == ["http"]:
        await serve_over_http(server)
        return
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


async def serve_over_http(server: Server[Any]) -> None:
    """Prints its URL, and serves until it is ended."""
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    await uvicorn.Server(config).serve([listener])


anyio.run(main)
