"""`replay`."""

from mcpd.cli.options import SESSION, TIMEOUT, Arguments, Command, Option


def replay(arguments: Arguments) -> int:
    from mcpd.cli.replay import compare, player, script

    name, source = arguments.words
    ignored = [compare.parse_path(text) for text in arguments.all("--ignore")]
    return player.Player(name, ignored).play(script.load(source))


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
    )
}
