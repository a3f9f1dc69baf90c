"""Numbers and tables, as text and as HTML."""

from html import escape
from typing import NamedTuple

import numpy as np

type Table = list[list[str]]  # the header, then the other rows


class Notation(NamedTuple):
    squared: str
    plus_minus: str
    matrix_gap: str


# Printed text must suit any console, whatever its encoding.
ASCII = Notation(squared="^2", plus_minus="+/-", matrix_gap="||K - M||")
UNICODE = Notation(squared="²", plus_minus="±", matrix_gap="‖K − M‖₂")


def number(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:z.3f}"


def signed(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:+z.3f}"


def text_table(rows: Table) -> str:
    """The first column is aligned to the left, and the others to the right."""
    columns = zip(*rows, strict=True)
    name_width, *widths = [max(map(len, column)) for column in columns]
    lines = []
    for name, *cells in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths, strict=True)]
        line = "  ".join([name.ljust(name_width), *aligned])
        lines.append(line.rstrip())
    return "\n".join(lines)


def html_table(rows: Table) -> str:
    header = _html_row(rows[0], "th")
    body = "".join(_html_row(row, "td") for row in rows[1:])
    table = f'<table class="dataframe"><thead>{header}</thead><tbody>{body}</tbody></table>'
    return f'<div style="overflow-x: auto">{table}</div>'


def _html_row(row: list[str], tag: str) -> str:
    cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
    return f"<tr>{cells}</tr>"
