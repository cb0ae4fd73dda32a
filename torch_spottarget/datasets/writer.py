"""Writing tables in which users' names stay text."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from torch_spottarget.datasets.named_graph import NamedGraph

# What a spreadsheet would run as a formula. A plain negative number is none.
_FORMULA = re.compile(r"(?![-+]?\d+\.?\d*$)[=+\-@\t\r]")


def write_table(columns: Mapping[str, Sequence[Any]], path: Path) -> None:
    """Parquet, or CSV with an apostrophe before each name that looks like a formula."""
    if path.suffix.lower() == ".parquet":
        pyarrow.parquet.write_table(pa.table(dict(columns)), path)
        return
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerow(columns)
        for row in zip(*columns.values(), strict=True):
            writer.writerow(f"'{v}" if isinstance(v, str) and _FORMULA.match(v) else v for v in row)


def write_splits(graph: NamedGraph, folder: Path) -> None:
    """One file a split, which :func:`read_graph` reads back to the same names.

    They are TSV, unless a name would have to be escaped for a spreadsheet: then they are Parquet.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} is not a new or empty folder, and nothing is overwritten")
    folder.mkdir(parents=True, exist_ok=True)
    names = [*graph.nodes, *(graph.relations or ())]
    plain = not any(_FORMULA.match(name) or name[:1] in '#%"' for name in names)
    for split, links in graph.splits.items():
        columns = graph.columns(links) | (
            {} if links.time is None else {"time": links.time.tolist()}
        )
        stem = "valid" if split == "val" else split
        write_table(columns, folder / f"{stem}.{'tsv' if plain else 'parquet'}")
