"""Progress bars and questions, for a person at a terminal."""

import signal
import sys
from typing import Any

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from mcpd.cli import output
from mcpd.cli.ui import form, tables
from mcpd.wire.protocol import DECLINED

_MAX_AMOUNT = 1e18  # The bound also keeps out NaN and the infinities, on which rich fails.
_MAX_MESSAGE = 200


def _amount(value: object) -> float | None:
    if isinstance(value, int | float) and 0 <= value < _MAX_AMOUNT:
        return value
    return None


class ProgressBar:
    def __init__(self) -> None:
        self._progress = Progress(
            *(BarColumn(20), TaskProgressColumn(), TimeElapsedColumn()),
            TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            console=tables.console(stderr=True),
            transient=True,
            expand=True,
        )
        self._task = self._progress.add_task("", total=None)

    def update(self, params: dict[str, Any]) -> None:
        done, total = _amount(params.get("progress")), _amount(params.get("total"))
        message = str(params.get("message") or "")
        if not message and not total and done is not None:
            message = str(done)  # With no total the bar cannot show it.
        description = tables.cell(message[:_MAX_MESSAGE])
        self._progress.update(
            self._task, completed=done, total=total or None, description=description
        )
        # A Ctrl-C in the middle of the first drawing would leave that bar on the screen.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self._progress.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    def close(self) -> None:
        self._progress.stop()


def ask(question: dict[str, Any]) -> dict[str, object]:
    """The result of an `elicitation/create`."""
    dialogue = form.fill(question, output.note)
    try:
        prompt = next(dialogue)
        while True:
            output.write(prompt, output.STDERR)
            if not (line := sys.stdin.buffer.readline()):
                output.note("")
                return DECLINED
            prompt = dialogue.send(line.decode("utf-8", "replace").rstrip("\r\n"))
    except StopIteration as end:
        return dict(end.value)
