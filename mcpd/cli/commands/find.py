"""`find`. Agents run it often, so it imports little, and the daemon keeps the index."""

from mcpd.cli import SESSION, TIMEOUT, Arguments, Command, Option, lists, output
from mcpd.cli.ui import tables
from mcpd.client.connection import Connection, caller
from mcpd.schemas.signature import signature
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

MAX_SUMMARY = 200


def find(arguments: Arguments) -> None:
    if arguments.has("--setup"):
        _set_up(arguments.words)
        return
    query = " ".join(arguments.words)
    count, group = arguments.number("-n", least=1), arguments.get("--in")
    if not query.strip():
        raise McpdError("find needs a word to look for")
    params = {"query": query, **caller()}
    if count is not None:
        params["limit"] = count
    if group is not None:
        if not group.startswith("@"):
            raise McpdError(f"--in takes a group, such as @{group or 'all'}")
        params["name"] = group
    result = jsontext.members(Connection.open().ask_text("tools/find", params))
    lists.tell_missing(result["missing"])
    if "words_only" in result:
        output.complain(f"ranked by words alone: {jsontext.loads(result['words_only'])}")
    tools = jsontext.loads(result["tools"])
    if arguments.has("--json"):
        output.line(result["tools"])
    elif tools:
        output.line("\n".join(map(_entry, tools)))
    else:
        output.complain(f"no tool matches '{query}'; {_next_step()}")
    if not tools:
        lists.tell_left_out()


def _next_step() -> str:
    from mcpd.config import folders
    from mcpd.daemon.search import model

    step = "try other words, or list the tools: mcpd tools"
    if model.choice_file(folders.state_folder()).exists():
        return step
    return f"{step}\nthis search goes by words; for one by meaning, see: mcpd find --help"


def _set_up(words: list[str]) -> None:
    from pathlib import Path

    from mcpd.config import folders
    from mcpd.daemon.search import model

    if len(words) > 1:
        raise McpdError("--setup takes one folder at most, and no words to look for")
    if not model.has_extra():
        raise McpdError("search by meaning needs an extra; install 'mcp-sessiond[search]'")
    from mcpd.daemon.search.embedder import Encoder

    state = folders.state_folder()
    folder = Path(words[0]).expanduser().absolute() if words else model.download(state)
    Encoder.checked(folder)
    model.choose(state, folder)
    output.note(f"find now ranks by meaning too, with the model in {folder}")
    if connection := Connection.existing():
        connection.require_api(3, "search by meaning")


def _entry(tool: dict[str, object]) -> str:
    """The first two words of an entry are those that `mcpd call` takes."""
    entry = tables.cell(f"{tool['server']} {signature(tool)}")
    summary = lists.summary(tool)
    if len(summary) > MAX_SUMMARY:
        summary = f"{summary[:MAX_SUMMARY]}..."
    return f"{entry}\n    {tables.cell(summary)}" if summary else entry


COMMANDS = {
    "find": Command(
        find,
        "[WORDS...]",
        "search the tools of all servers, best first",
        "mcpd find current time",
        (
            Option("-n N", "print that many tools; the default is 5"),
            Option("--in @GROUP", "search only the tools of that group"),
            Option("--json", "print one JSON array of tools, each with its server"),
            Option("--setup", "download the model that ranks by meaning"),
            SESSION,
            TIMEOUT,
        ),
        "With the extra [search] installed, `mcpd find --setup` makes the search go by meaning\n"
        "as well as by words. `mcpd find --setup DIR` takes the ONNX model in that folder instead.",
    )
}
