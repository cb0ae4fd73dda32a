"""Tables as plain text, for the ``repr`` of every result."""

import io
import re
import shutil
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def text_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Users' names stay text: they are never read as markup or as terminal escapes."""
    columns = (Column(_cell(title), overflow="fold") for title in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(_cell, row))
    out = io.StringIO()
    width = shutil.get_terminal_size((120, 0)).columns
    Console(file=out, width=width, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def _cell(value: Any) -> Text:
    text = "" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
    return Text(_CONTROL.sub(lambda match: repr(match[0])[1:-1], text))
