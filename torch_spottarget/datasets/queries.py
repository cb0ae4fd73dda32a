"""A file of questions for a trained model."""

from pathlib import Path

import pyarrow.compute as pc

from torch_spottarget.datasets.columns import Columns, usual_role
from torch_spottarget.datasets.tables import open_table


def read_queries(path: Path, roles: tuple[str, ...]) -> list[dict[str, str]]:
    """Each row's names by role. An empty cell, or ``?``, is what the row asks for.

    Args:
        roles: What the columns hold, in order, unless a header says so.
    """
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {str(path)!r}")
    file = open_table(path, _is_header, None, one_column="relation" not in roles)
    width = min(file.width, file.used_width)
    if file.header:
        found = {usual_role(name): i for i, name in enumerate(file.header)}
        position = {
            role: i for role, i in found.items() if role in ("source", "relation", "target")
        }
    elif width > len(roles):
        raise ValueError(f"{path} has {width} columns and no header: expected {', '.join(roles)}")
    else:
        position = {role: i for i, role in enumerate(roles[:width])}
    columns = file.read(list(position.values())) if position else []
    rows = zip(*(pc.utf8_trim_whitespace(column).to_pylist() for column in columns), strict=True)
    out = [
        {role: cell for role, cell in zip(position, row, strict=True) if cell not in ("", "?")}
        for row in rows
        if any(row)
    ]
    if not out:
        raise ValueError(f"{path} holds no names in a column for {' or '.join(roles)}")
    return out


def _is_header(cells: list[str]) -> bool:
    """One usual name is enough only if there is no other: a node may be called ``gene``."""
    roles = {usual_role(cell) for cell in cells if cell}
    return Columns().is_header(cells) or (None not in roles and bool(roles - {"relation"}))
