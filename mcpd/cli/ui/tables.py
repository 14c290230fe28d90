"""Tables and figures for people."""

import os

from mcpd.cli import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

STATE_STYLES = {
    "ready": "green",
    "failed": "red",
    "idle": "dim",
    "stopped": "dim",
    "backoff": "yellow",
}

_NEED_NO_QUOTES = frozenset(
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"
)


def cell(value: object) -> str:
    """On one line, and without the lone surrogates that JSON can hold and rich fails on."""
    text = "-" if value is None else " ".join(output.visible(str(value)).split())
    return text.encode("utf-8", "backslashreplace").decode()


def command_line(words: list[str]) -> str:
    """As `shlex.join`, whose import of `re` would take longer than the rest of `ls` does."""
    quoted = []
    for word in words:
        if word and _NEED_NO_QUOTES.issuperset(word):
            quoted.append(word)
        else:
            quoted.append("'" + word.replace("'", "'\"'\"'") + "'")
    return " ".join(quoted)


def size(count: int | None) -> str | None:
    return f"{count / (1 << 20):.1f} MiB" if count else None


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"


def latency(milliseconds: float | None) -> str | None:
    if milliseconds is None:
        return None
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:.1f} s"
    if milliseconds >= 10:
        return f"{milliseconds:.0f} ms"
    return f"{milliseconds:.1f} ms"


def print_table(headers: list[str], rows: list[list[object]]) -> None:
    if os.isatty(output.STDOUT):
        console().print(rich_table(headers, rows, wraps=headers[-1]))
        return
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(headers, *cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in [headers, *cells]]
    output.line("\n".join(lines))


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    made = Console(stderr=stderr, color_system=None if os.environ.get("NO_COLOR") else "auto")
    if stderr:
        made.width -= 3  # An echoed ^C must not wrap, or a bar or a spinner would stay behind.
    return made


def rich_table(
    headers: list[str], rows: list[list[object]], wraps: str, figures_from: int | None = None
) -> "Table":
    """The column `wraps` gives way in a narrow window. Figures are set to the right."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        is_figure = figures_from is not None and index >= figures_from
        table.add_column(
            header,
            no_wrap=header != wraps,
            overflow="fold",
            justify="right" if is_figure else "left",
        )
    for row in rows:
        texts = list(map(cell, row))
        styles = [
            STATE_STYLES.get(text, "") if header == "STATE" else ""
            for header, text in zip(headers, texts, strict=True)
        ]
        table.add_row(*map(Text, texts, styles))
    return table
