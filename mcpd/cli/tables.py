"""Tables and figures for people."""

import os

from mcpd.cli import output

STATE_STYLES = {"ready": "green", "failed": "red", "stopped": "dim", "backoff": "yellow"}


def cell(value: object) -> str:
    return "-" if value is None else " ".join(output.visible(str(value)).split())


def size(count: int | None) -> str | None:
    return f"{count / (1 << 20):.1f} MiB" if count else None


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"


def print_table(headers: list[str], rows: list[list[object]]) -> None:
    cells = [[cell(value) for value in row] for row in rows]
    if os.isatty(output.STDOUT):
        _print_on_terminal(headers, cells)
        return
    widths = [max(map(len, column)) for column in zip(headers, *cells, strict=True)]
    output.line(
        "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in [headers, *cells])
    )


def _print_on_terminal(headers: list[str], cells: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, no_wrap=header != headers[-1], overflow="fold")
    for row in cells:
        styles = [
            STATE_STYLES.get(text, "") if header == "STATE" else ""
            for header, text in zip(headers, row, strict=True)
        ]
        table.add_row(*map(Text, row, styles))
    Console(color_system=None if os.environ.get("NO_COLOR") else "auto").print(table)
