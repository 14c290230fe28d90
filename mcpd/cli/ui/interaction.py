"""What a server says or asks while a command waits for its result."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mcpd.cli import output
from mcpd.schemas.answers import acceptance, is_address, take_next
from mcpd.wire import jsontext
from mcpd.wire.protocol import DECLINED

if TYPE_CHECKING:
    from mcpd.cli.ui.terminal import ProgressBar


class Interaction:
    def __init__(self, answers: Sequence[str], verbose: bool) -> None:
        self.is_verbose = verbose
        self._answers = list(answers)
        self._bar: ProgressBar | None = None
        self._progress: dict[str, Any] = {}

    def close(self) -> None:
        """Takes the progress bar off the terminal."""
        if self._bar:
            self._bar.close()
        self._bar = None

    def show(self, method: object, params: str) -> None:
        fields = jsontext.loads(params)
        if not isinstance(fields, dict):
            return
        if method == "notifications/progress":
            self.show_progress(fields)
        elif method == "notifications/message" and self.is_verbose:
            self.close()
            output.note(_log_line(fields))

    def show_status(self, status: str) -> None:
        """A task's status message takes the place of the progress message."""
        self.show_progress(self._progress | {"message": status or self._progress.get("message")})

    def show_progress(self, params: dict[str, Any]) -> None:
        self._progress = params
        if os.isatty(output.STDERR):
            from mcpd.cli.ui import terminal

            self._bar = self._bar or terminal.ProgressBar()
            self._bar.update(params)

    def answer(self, question: str) -> dict[str, object]:
        """The result of an elicitation with those params."""
        if self._answers and not is_address(question):
            return acceptance(question, take_next(self._answers, question))
        self.close()
        params = jsontext.loads(question)
        if not isinstance(params, dict):
            params = {}
        if output.can_ask():
            from mcpd.cli.ui import terminal

            return terminal.ask(params)
        output.complain(
            f'declined the question "{params.get("message")}"; --answer JSON accepts it'
        )
        return DECLINED


def _log_line(params: dict[str, Any]) -> str:
    data = params.get("data")
    source = " ".join(str(params[key]) for key in ("level", "logger") if params.get(key))
    return f"[{source}] {data if isinstance(data, str) else jsontext.dumps(data)}"
