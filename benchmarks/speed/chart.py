"""The one chart: a panel of bars for each table, as SVG."""

from collections.abc import Iterator, Sequence
from html import escape

from .report import number
from .results import Table

_WIDTH, _MARGIN, _ROW, _HEADING = 760, 16, 20, 46
_BARS_AT, _LONGEST_BAR = 200, 480
_MCPD, _OTHER, _INK = "#1f6feb", "#afb8c1", "#1f2328"


def chart(panels: Sequence[tuple[Table, str]]) -> str:
    """Each table comes with the word for its better end, "lower" or "higher"."""
    shapes: list[str] = []
    top = 0
    for table, better in panels:
        shapes += _panel(table, better, top)
        top += _HEADING + _ROW * len(table.samples)
    height = top + _MARGIN
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{_INK}">'
    )
    paper = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([opening, "<title>mcpd beside its peers</title>", paper, *shapes, "</svg>\n"])


def _panel(table: Table, better: str, top: int) -> Iterator[str]:
    yield (
        f'<text x="{_MARGIN}" y="{top + _HEADING - 12}" font-size="15">'
        f'<tspan font-weight="bold">{escape(table.title)}</tspan>'
        f", {escape(table.unit)} ({better} is better)</text>"
    )
    names = sorted(table.samples, key=table.__getitem__, reverse=better == "higher")
    largest = max(table.medians(names))
    for row, name in enumerate(names):
        y = top + _HEADING + _ROW * row
        length = max(1, _LONGEST_BAR * table[name] / largest)
        colour, weight = (_MCPD, "bold") if name.startswith("mcpd ") else (_OTHER, "normal")
        text = f'<text y="{y + 12}" font-weight="{weight}"'
        yield f'{text} x="{_BARS_AT - 8}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect x="{_BARS_AT}" y="{y}" width="{length:.1f}" height="15" fill="{colour}"/>'
        yield f'{text} x="{_BARS_AT + length + 6:.1f}">{number(table[name])}</text>'
