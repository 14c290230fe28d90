"""`mock`."""

import os

from mcpd import inputs
from mcpd.cli import output
from mcpd.cli.options import Arguments, Command
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Framer
from mcpd.wire.recovery import refuse_oversize_request

_READ_SIZE = 1 << 16
_MAX_LINE = 64 << 20


def mock(arguments: Arguments) -> None:
    from mcpd.cli.replay import mock_server, script

    source = arguments.words[0]
    if source == "-":
        raise McpdError("mock takes its requests from stdin, so the capture must be a file")
    server = mock_server.Mock(script.read(source))
    if server.is_empty:
        raise McpdError(
            f"nothing to answer from: {inputs.name_of(source)} holds no request with the server's "
            "reply, as `mcpd capture` prints them"
        )
    framer = Framer(_MAX_LINE)
    while True:
        chunk = os.read(0, _READ_SIZE)
        for line in framer.feed(chunk) if chunk else framer.finish():
            if not isinstance(line, bytes):
                output.write_bytes(refuse_oversize_request(line, "mock", _MAX_LINE))
            elif reply := server.reply_to(line):
                output.line(jsontext.dumps(reply))
        if not chunk:
            return


COMMANDS = {
    "mock": Command(
        mock,
        "FILE",
        "be an MCP server on stdin and stdout that answers from a capture",
        "mcpd new fake -- mcpd mock before.jsonl",
        details="FILE is what `mcpd capture` prints. It needs no daemon, and no tool runs.\n"
        "Requests match by method and params, in any order and whatever their ids and _meta.",
    )
}
