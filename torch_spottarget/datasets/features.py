"""A table of node features, joined by name."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from torch_spottarget.datasets.columns import is_numeric, with_decimal_points
from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.tables import open_table


def join_features(graph: NamedGraph, source: Any, separator: str | None) -> NamedGraph:
    """Reads names from the first column and numbers from the others."""
    file = open_table(source, _is_header, separator)
    if file.used_width < 2:
        raise ValueError(f"'features' needs a column of names and one of numbers, in {file.path}")
    names, *columns = (pc.utf8_trim_whitespace(c) for c in file.read(range(file.used_width)))
    filled = pc.not_equal(names, "")
    names = names.filter(filled)
    values = np.stack([_numbers(file, i, c.filter(filled)) for i, c in enumerate(columns, 1)], 1)
    counts = pc.value_counts(names)
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if len(repeated):
        raise ValueError(f"{file.path} has more than one row for {repeated[0].as_py()!r}")

    row = pc.fill_null(pc.index_in(pa.array(graph.nodes, pa.string()), names), -1).to_numpy()
    found = row >= 0
    if not found.any():
        raise ValueError(f"no name in the first column of {file.path} is a node of the graph")
    if len(np.unique(row[found])) < found.sum():
        twice = names[int(np.bincount(row[found]).argmax())].as_py()
        raise ValueError(f"{file.path}: {twice!r} names both a source and a target; rename one")
    notes = [f"{(~found).sum():,} node(s) have no features, and get zeros"] * bool((~found).any())
    unused = len(names) - found.sum()
    notes += [f"{unused:,} row(s) of features name no node of the graph"] * bool(unused)
    x = torch.from_numpy(values[row] * found[:, None])
    return replace(graph, x=x, notes=graph.notes + file.notes + notes)


def _is_header(cells: list[str]) -> bool:
    """Names above the columns or, as pandas writes them, the numbers from 0."""
    rest = [cell for cell in cells[1:] if cell]
    counted = len(rest) > 1 and rest == [str(i) for i in range(len(rest))]
    named = cells[0].casefold() in ("", "id", "name", "node")
    return bool(rest) and (named if counted else not any(is_numeric(pa.array([c])) for c in rest))


def _numbers(file: Any, position: int, cells: pa.ChunkedArray) -> np.ndarray:
    numbers = with_decimal_points(cells, file.separator)
    try:
        values = numbers.cast(pa.float32()).to_numpy()
        if np.isfinite(values).all():
            return values
    except pa.ArrowInvalid:
        pass
    both = zip(cells.to_pylist(), numbers.to_pylist(), strict=True)
    wrong = next((cell for cell, number in both if not _is_number(number)), None)
    place = file.where(lambda row: row[position : position + 1] == [wrong])
    raise ValueError(f"{place}: column {position + 1} of 'features' must hold a number, like 1.5")


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(np.float32(text)))
    except ValueError:
        return False
