"""`serve`."""

from mcpd.cli import Arguments, Command, Option, output
from mcpd.client.connection import current_directory
from mcpd.wire.errors import McpdError

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 6273
MAX_PORT = 65535


def serve(arguments: Arguments) -> None:
    from mcpd.serve.tokens import load_token

    if arguments.has("--print-token"):
        output.line(load_token())
        return
    port = arguments.number("--port")
    if port is None:
        port = DEFAULT_PORT
    if port > MAX_PORT:
        raise McpdError(f"--port takes a number up to {MAX_PORT}, not '{port}'")
    host = (arguments.get("--host") or DEFAULT_HOST).strip("[]")
    token = None if arguments.has("--no-auth") else load_token()

    from mcpd.serve import main

    main.serve(arguments.words, host, port, arguments.all("--allow-host"), token, _announce)


def _announce(url: str) -> None:
    """HTTP does not say where a client is, so none of them gets a process in its own project."""
    output.complain(
        f"every HTTP client counts as being in {current_directory() or 'a deleted directory'}, "
        "so servers that follow their client's directory run there"
    )
    output.line_if_read(url)


COMMANDS = {
    "serve": Command(
        serve,
        "[NAME...]",
        "offer servers and groups over HTTP, at /mcp/NAME",
        "mcpd serve time @work --port 8080",
        (
            Option("--port P", f"listen on port P, not {DEFAULT_PORT}; 0 picks a free one"),
            Option("--host H", f"listen on address H, not {DEFAULT_HOST}"),
            Option("--allow-host NAME", "accept NAME in the Host and Origin headers too; repeats"),
            Option("--print-token", "print the bearer token, and exit"),
            Option("--no-auth", "ask for no token, of local users or pages; on loopback alone"),
        ),
        "With no NAME it offers all. It prints its base URL, and runs until it is stopped.\n"
        "Every request needs the header `Authorization: Bearer TOKEN`.",
    )
}
