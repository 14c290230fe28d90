"""Which arguments of a modern server's tools go into headers, learnt from its tool lists."""

from collections.abc import Callable

from mcpd.wire import http_headers, jsonrpc
from mcpd.wire.errors import McpdError
from mcpd.wire.jsonrpc import Json, Members

_ANNOTATION = http_headers.ANNOTATION.encode()


class ToolHeaders:
    def __init__(self, note: Callable[[str], None]) -> None:
        self.is_complete = False  # Whether the last page of a list has been seen.
        self._note = note
        self._headers: dict[str, http_headers.ParamHeaders] = {}
        self._faults: dict[str, str] = {}

    def learn(self, reply: bytes) -> bytes:
        """Takes a reply to `tools/list`. Returns it without the tools that clients must not get."""
        message = jsonrpc.read_envelope(reply)
        result = jsonrpc.members(message.result)
        if "tools" not in result:
            return reply
        tools = jsonrpc.elements(result["tools"])
        valid = [tool for tool in tools if self._learn_tool(tool)]
        if jsonrpc.is_null(result.get("nextCursor")):
            self.is_complete = True
        if len(valid) == len(tools):
            return reply
        result["tools"] = jsonrpc.build_array(valid)
        return jsonrpc.response(message.id, True, jsonrpc.build(result)).rstrip()

    def _learn_tool(self, tool: Json) -> bool:
        fields = jsonrpc.members(tool)
        name = jsonrpc.string(fields.get("name")) or ""
        schema = bytes(fields.get("inputSchema", b""))
        self._headers.pop(name, None)
        known_fault = self._faults.pop(name, None)
        if _ANNOTATION not in schema:
            return True
        try:
            self._headers[name] = http_headers.param_headers(jsonrpc.decode(schema))
        except (ValueError, RecursionError) as error:
            self._faults[name] = str(error)
            if str(error) != known_fault:
                self._note(f"left out the tool {name}: {error}")
            return False
        return True

    def for_call(self, params: Members) -> dict[str, str]:
        name = jsonrpc.string(params.get("name")) or ""
        if name in self._faults:
            raise McpdError(f"has an invalid tool {name}: {self._faults[name]}")
        if name not in self._headers:
            return {}
        arguments = jsonrpc.decode(params.get("arguments"))
        values = http_headers.param_values(self._headers[name], arguments)
        return {header: http_headers.encode_value(value) for header, value in values.items()}
