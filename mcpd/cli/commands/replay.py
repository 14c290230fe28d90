"""`replay` and `mock`, which play the two sides of a capture."""

from mcpd import inputs
from mcpd.cli import SESSION, TIMEOUT, Arguments, Command, Option
from mcpd.cli.replay import compare, mock_server, player, script
from mcpd.wire.errors import McpdError


def replay(arguments: Arguments) -> int:
    name, source = arguments.words
    ignored = [compare.parse_path(text) for text in arguments.all("--ignore")]
    return player.Player(name, ignored).play(script.load(source))


def mock(arguments: Arguments) -> None:
    source = arguments.words[0]
    if source == "-":
        raise McpdError("mock takes its requests from stdin, so the capture must be a file")
    server = mock_server.Mock(script.read(source))
    if server.is_empty:
        raise McpdError(
            f"nothing to answer from: {inputs.name_of(source)} holds no request with the server's "
            "reply, as `mcpd capture` prints them"
        )
    mock_server.serve(server)


COMMANDS = {
    "replay": Command(
        replay,
        "NAME FILE",
        "send a capture's requests again, and compare the replies",
        "mcpd replay time before.jsonl --ignore '**.datetime'",
        (Option("--ignore PATH", "do not compare what is at PATH; repeats"), SESSION, TIMEOUT),
        "FILE is what `mcpd capture` prints; - reads it from stdin. The tools really run.\n"
        "A PATH is like result.content[0].text, where * is any one step and ** any number.\n"
        "Exit 1 if a reply differs.",
    ),
    "mock": Command(
        mock,
        "FILE",
        "be an MCP server on stdin and stdout that answers from a capture",
        "mcpd new fake -- mcpd mock before.jsonl",
        details="FILE is what `mcpd capture` prints. It needs no daemon, and no tool runs.\n"
        "Requests match by method and params, in any order and whatever their ids and _meta.",
    ),
}
