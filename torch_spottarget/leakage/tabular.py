"""Results that print as tables, in a terminal, a notebook or a page."""

import html
import io
import re
import shutil
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

Rows = tuple[list[str], list[list[Any]]]  # A header, and the rows below it.

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Tabular:
    """Users' names stay text in every form: they are never read as markup or terminal escapes."""

    def tables(self) -> dict[str, Rows]:
        """By title."""
        raise NotImplementedError

    def conclusion(self) -> str:
        """A sentence to go below the tables."""
        return ""

    def __repr__(self) -> str:
        parts = [f"{title}\n{_text_table(*rows)}" for title, rows in self.tables().items()]
        return "\n\n".join([*parts, self.conclusion()]).strip("\n")

    def _repr_html_(self) -> str:
        parts = []
        for title, (header, rows) in self.tables().items():
            body = _html_row("th", header) + "".join(_html_row("td", row) for row in rows)
            parts.append(f"<h3>{html.escape(title)}</h3><table>{body}</table>")
        return "".join(parts) + f"<p>{html.escape(self.conclusion())}</p>"


def as_text(value: Any) -> str:
    text = "" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def _text_table(header: list[str], rows: list[list[Any]]) -> str:
    columns = (Column(Text(as_text(title)), overflow="fold") for title in header)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_header=any(header), show_edge=False, pad_edge=False
    )
    for row in rows:
        table.add_row(*(Text(as_text(cell)) for cell in row))
    out = io.StringIO()
    width = shutil.get_terminal_size((160, 0)).columns
    Console(file=out, width=width, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def _html_row(tag: str, cells: list[Any]) -> str:
    # MathJax reads `$...$` in a notebook's tables unless it is told not to.
    start = f'<{tag} class="tex2jax_ignore mathjax_ignore">'
    texts = (html.escape(as_text(cell)).replace("\n", "<br>") for cell in cells)
    return f"<tr>{''.join(f'{start}{text}</{tag}>' for text in texts)}</tr>"
