"""Streamable HTTP from revision 2026-07-28: no session, and headers that repeat the request."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from mcpd.daemon.upstream.http import messages
from mcpd.daemon.upstream.http.channel import Channel
from mcpd.daemon.upstream.http.failures import HttpError
from mcpd.daemon.upstream.http.messages import Outgoing
from mcpd.daemon.upstream.http.responses import Deliver, Responses
from mcpd.web.client import Dropped, Response, is_temporary
from mcpd.wire import http_headers, jsonrpc
from mcpd.wire.errors import UNSUPPORTED_VERSION, McpdError
from mcpd.wire.framer import Oversize
from mcpd.wire.jsonrpc import Members
from mcpd.wire.pager import Pages
from mcpd.wire.protocol import LISTEN, MODERN_REQUEST_KEYS, MODERN_REVISION, VERSION_KEY

LIST_TIMEOUT = 10.0
_LISTEN_INTERVAL = 2.0  # A listen is opened no more often than this.
_OWN_ID = b'"mcpd-tools"'
_TOOLS_CHANGED = b"notifications/tools/list_changed"


class ModernCarrier:
    def __init__(
        self, channel: Channel, responses: Responses, deliver: Deliver, note: Callable[[str], None]
    ) -> None:
        self.channel = channel
        self._responses = responses
        self._deliver = deliver
        self._note = note
        self._tools = http_headers.ToolHeaders()
        self._listing = asyncio.Lock()

    async def carry(self, message: Outgoing) -> None:
        if not message.method:
            return  # A modern server asks nothing that could be answered.
        if message.method == LISTEN:
            await self._listen(message)
            return
        response = await self._post(message)
        if not message.request_id:
            response.release()
        elif message.method == "tools/list":
            await self._read(response, message.request_id, self._deliver_tools)
        else:
            await self._read(response, message.request_id, self._deliver)

    async def _listen(self, message: Outgoing) -> None:
        """Gateways cut streams that are silent. Asking again runs nothing, so nobody need know."""
        has_worked = False

        def deliver(line: bytes | Oversize, request_id: bytes) -> None:
            nonlocal has_worked
            has_worked = True
            if isinstance(line, bytes) and _TOOLS_CHANGED in line:
                self._tools.is_complete = False
            self._deliver(line, request_id)

        while True:
            opened_at = time.monotonic()
            try:
                await self._read(await self._post(message), message.request_id, deliver)
                return
            except Dropped:
                if not has_worked:
                    raise
            except HttpError as error:
                if not has_worked or not is_temporary(error.status):
                    raise
            await asyncio.sleep(opened_at + _LISTEN_INTERVAL - time.monotonic())

    async def _post(self, message: Outgoing) -> Response:
        fields = jsonrpc.members(message.params)
        is_call = message.method == "tools/call"
        if is_call and not self._tools.is_complete:
            await self._list_tools(fields)
        headers = self._headers(message.method, fields)
        try:
            return await self.channel.post(message.body, headers)
        except HttpError as error:
            # Both refusals below come before the request runs, and may not hold for a second try.
            if is_call and error.code == http_headers.HEADER_MISMATCH:
                self._tools.is_complete = False
                await self._list_tools(fields)
                if self._headers(message.method, fields) == headers:
                    raise
            elif not _supports_ours_after_all(error):
                raise
        return await self.channel.post(message.body, self._headers(message.method, fields))

    def _headers(self, method: str, fields: Members) -> dict[str, str]:
        version = jsonrpc.string(jsonrpc.member(fields.get("_meta"), VERSION_KEY))
        headers = {"MCP-Protocol-Version": version or MODERN_REVISION, "Mcp-Method": method}
        if method in http_headers.NAME_PARAMS:
            name = jsonrpc.string(fields.get(http_headers.NAME_PARAMS[method]))
            if name is not None:
                headers["Mcp-Name"] = http_headers.encode_value(name)
        if method == "tools/call":
            headers |= self._param_headers(fields)
        return headers

    async def _read(self, response: Response, request_id: bytes, deliver: Deliver) -> None:
        reader = self._responses.new_reader()
        if not await self._responses.read_reply(response, request_id, reader, deliver):
            raise Dropped("ended the stream before it answered")

    def _param_headers(self, params: Members) -> dict[str, str]:
        name = jsonrpc.string(params.get("name")) or ""
        if name in self._tools.faults:
            raise McpdError(f"has an invalid tool {name}: {self._tools.faults[name]}")
        if name not in self._tools.by_tool:
            return {}
        arguments = jsonrpc.decode(params.get("arguments"))
        values = http_headers.param_values(self._tools.by_tool[name], arguments)
        return {header: http_headers.encode_value(value) for header, value in values.items()}

    def _learn_tools(self, reply: bytes) -> bytes:
        """Takes a reply to `tools/list`. Returns it without the tools that clients must not get."""
        message = jsonrpc.read_envelope(reply)
        result, known_faults = jsonrpc.members(message.result), dict(self._tools.faults)
        if "tools" not in result or (valid := self._tools.learn(result)) is None:
            return reply
        for name, fault in self._tools.faults.items():
            if fault != known_faults.get(name):
                self._note(f"left out the tool {name}: {fault}")
        result["tools"] = jsonrpc.build_array(valid)
        return jsonrpc.response(message.id, True, jsonrpc.build(result)).rstrip()

    def _deliver_tools(self, line: bytes | Oversize, request_id: bytes) -> None:
        self._deliver(self._learn_tools(line) if isinstance(line, bytes) else line, request_id)

    async def _list_tools(self, call: Members) -> None:
        """A call's headers depend on its tool's schema, and a client may call without listing."""
        meta = jsonrpc.members(call.get("_meta"))
        meta = {key: value for key, value in meta.items() if key in MODERN_REQUEST_KEYS}
        # Without a list the call goes all the same. The server will say if a header is missing.
        with suppress(McpdError, TimeoutError):
            async with asyncio.timeout(LIST_TIMEOUT), self._listing:
                pages = Pages("tools/list")
                while pages.params is not None and not self._tools.is_complete:
                    pages.add(await self._list_page(jsonrpc.with_meta(pages.params, meta)))
        self._tools.is_complete = True

    async def _list_page(self, params: bytes) -> Members:
        result: Members = {}

        def keep(line: bytes | Oversize, request_id: bytes) -> None:
            if isinstance(line, bytes):
                result.update(
                    jsonrpc.members(jsonrpc.read_envelope(self._learn_tools(line)).result)
                )

        request = messages.outgoing(jsonrpc.request(_OWN_ID, "tools/list", params))
        await self._read(await self._post(request), _OWN_ID, keep)
        return result


def _supports_ours_after_all(error: HttpError) -> bool:
    """The specification says to try again with a listed version. Replicas may differ in theirs."""
    if error.code != UNSUPPORTED_VERSION:
        return False
    supported = jsonrpc.elements(jsonrpc.member(error.error, "data", "supported"))
    return MODERN_REVISION in map(jsonrpc.string, supported)
