"""One request and its reply, with the progress and the questions that come in between."""

import os

from mcpd.cli import output
from mcpd.connection import Connection
from mcpd.core import jsontext
from mcpd.core.errors import from_reply

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpd.cli.terminal import ProgressBar

CAPABILITIES: dict[str, object] = {"elicitation": {}}


def request(
    connection: Connection, method: str, params: dict[str, object], answer: str | None = None
) -> str:
    """The result as JSON text. `answer` is the content with which any elicitation is accepted."""
    connection.send(
        {"jsonrpc": "2.0", "id": 1, "method": method} | ({"params": params} if params else {})
    )
    bar: ProgressBar | None = None
    try:
        while "method" in (message := connection.receive()):
            if "id" in message:
                if bar:
                    bar.close()
                bar = None
                result = _elicit(message.get("params", "{}"), answer)
                connection.send({"jsonrpc": "2.0", "id": message["id"], "result": result})
            elif message["method"] == '"notifications/progress"' and os.isatty(output.STDERR):
                from mcpd.cli import terminal

                bar = bar or terminal.ProgressBar()
                bar.update(jsontext.loads(message["params"]))
    finally:
        if bar:
            bar.close()
    if "error" in message:
        raise from_reply(jsontext.loads(message["error"]))
    return message["result"]


def _elicit(params: str, answer: str | None) -> dict[str, object]:
    if answer is not None:
        return {"action": "accept", "content": answer}
    question = jsontext.loads(params)
    if os.isatty(0) and os.isatty(output.STDERR):
        from mcpd.cli.terminal import ask

        return ask(question)
    output.complain(f'declined the question "{question.get("message")}"; --answer JSON accepts it')
    return {"action": "decline"}
