"""``read_graph``: any supported input, as a graph with names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from torch_spottarget.datasets.benchmarks import benchmark_folder, holds_cora, read_cora
from torch_spottarget.datasets.columns import Columns
from torch_spottarget.datasets.features import join_features
from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.objects import from_matrix, from_networkx, from_pyg, read_mat
from torch_spottarget.datasets.ogb import holds_ogb, read_ogb
from torch_spottarget.datasets.tables import LinkTable
from torch_spottarget.graph.links import Links

SPLIT_FILES = {
    "facts": "train",
    "train": "train",
    "valid": "val",
    "val": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
}
_SUFFIXES = (".txt", ".tsv", ".csv", ".parquet", ".edges", ".mat")


def read_graph(
    data: Any,
    *,
    source_column: str | int | None = None,
    target_column: str | int | None = None,
    relation_column: str | int | None = None,
    time_column: str | int | None = None,
    bipartite: bool = False,
    directed: bool = False,
    features: Any = None,
    separator: str | None = None,
    time_format: str | None = None,
) -> NamedGraph:
    """Reads pairs, or (head, relation, tail) triples. Names stay text, as they were typed.

    Args:
        data: A delimited file (gzipped or not), a Parquet or ``.mat`` file, or a folder of
            ``train``, ``valid`` and ``test`` files; a benchmark's name or folder; a pandas or
            Arrow table, a SciPy matrix, a NetworkX or PyG graph, or PyG's ``(train, val, test)``.
        source_column: A name from the header, or a number from 1. Usual names are found.
        target_column: Likewise.
        relation_column: Likewise. With relations the graph is a knowledge graph.
        time_column: Likewise. With times, the latest links are the ones held out.
        bipartite: Sources and targets are different kinds of node, even if named alike.
        directed: ``(a, b)`` and ``(b, a)`` are different links.
        features: A table with node names in its first column and numbers in the others.
        separator: Of a text file. Found from its first lines if not given.
        time_format: For dates that are not like ``2024-01-31``, in the codes of ``strptime``.

    Example:
        >>> graph = read_graph("purchases.csv", source_column="customer", bipartite=True)
    """
    columns = Columns(source_column, target_column, relation_column, time_column)
    data, features = (Path(v) if isinstance(v, str | os.PathLike) else v for v in (data, features))
    if isinstance(data, Path) and not data.exists():
        data = benchmark_folder(str(data)) or data
    for name, path in (("data", data), ("features", features)):
        if isinstance(path, Path) and not path.exists():
            raise FileNotFoundError(
                f"'{name}' is {str(path)!r}, and there is no such file or folder"
            )

    if isinstance(data, Path) and data.is_dir():
        data = _only_file(data)
    if isinstance(data, NamedGraph):
        graph = data
    elif isinstance(data, Data | HeteroData):
        graph = from_pyg(data)
    elif isinstance(data, tuple | list) and data and isinstance(data[0], Data | HeteroData):
        graph = from_pyg(*data)
    elif isinstance(data, Path) and holds_ogb(data):
        graph = read_ogb(data)
    elif isinstance(data, Path) and holds_cora(data):
        graph = read_cora(data)
    elif isinstance(data, Path) and data.suffix.lower() == ".mat":
        graph = from_matrix(read_mat(data), bipartite)
    elif scipy.sparse.issparse(data):
        graph = from_matrix(data, bipartite)
    elif hasattr(data, "is_multigraph"):
        graph = from_networkx(data)
    elif isinstance(data, Path | pa.Table | dict) or hasattr(data, "columns"):
        sources = (
            _split_files(data) if isinstance(data, Path) and data.is_dir() else [("train", data)]
        )
        graph = _from_tables(sources, columns, separator, bipartite, time_format)
    else:
        raise TypeError(f"'data' must be a path, a table or a graph, got {type(data).__name__}")
    graph = replace(graph, directed=True) if directed else graph
    return graph if features is None else join_features(graph, features, separator)


def read_splits(files: Mapping[str, Any]) -> NamedGraph:
    """Reads one file for each of ``"train"``, ``"val"`` and ``"test"``, with default options."""
    return _from_tables([(split, Path(path)) for split, path in files.items()], Columns())


def _data_files(folder: Path) -> dict[Path, str]:
    """The files of a folder that may hold a graph, each with its name less its suffixes."""
    names = {p: Path(p.name.lower().removesuffix(".gz")) for p in sorted(folder.glob("[!.]*"))}
    return {path: name.stem for path, name in names.items() if name.suffix in _SUFFIXES}


def _only_file(folder: Path) -> Path:
    """The one file of a folder that holds no splits; else the folder."""
    files = _data_files(folder) | _data_files(folder / "raw")
    alone = len(files) == 1 and not {*files.values()} & {*SPLIT_FILES}
    return next(iter(files)) if alone and not holds_ogb(folder) else folder


def _split_files(folder: Path) -> list[tuple[str, Path]]:
    """Each table's split and path."""
    for place in (folder, folder / "raw"):
        files = _data_files(place)
        found = [(stem, path) for stem in SPLIT_FILES for path in files if files[path] == stem]
        roles = ["facts" if stem == "facts" else SPLIT_FILES[stem] for stem, _ in found]
        if len(set(roles)) < len(roles):
            names = [path.name for _, path in found]
            raise ValueError(f"{place} has two files for one split, among {names}")
        if "train" in roles:
            return [(SPLIT_FILES[stem], path) for stem, path in found]
    raise ValueError(f"{folder} has no train.txt, train.tsv or train.csv: name the file to read")


def _from_tables(
    sources: Sequence[tuple[str, Any]],
    columns: Columns,
    separator: str | None = None,
    bipartite: bool = False,
    time_format: str | None = None,
) -> NamedGraph:
    tables: list[tuple[str, LinkTable]] = []
    for split, source in sources:
        tables.append(
            (split, LinkTable(source, columns, separator, tables[0][1] if tables else None))
        )
    first = tables[0][1]
    if not sum(len(table) for split, table in tables if split == "train"):
        raise ValueError(f"{first.file.path} holds no links: the graph is empty")
    if bipartite and "relation" in first.cells:
        raise ValueError("'bipartite' is for pairs, and this table has a relation column")

    def column(role: str) -> list[pa.ChunkedArray]:
        return [table.cells[role] for _, table in tables]

    if bipartite:
        (nodes, source), (targets, target) = _number(column("source")), _number(column("target"))
        edge_index, num_sources = torch.stack([source, target + len(nodes)]), len(nodes)
        nodes += targets
    else:
        nodes, ends = _number(column("source") + column("target"))
        edge_index, num_sources = ends.view(2, -1), None
    relations, edge_type = (
        _number(column("relation")) if "relation" in first.cells else (None, None)
    )
    time = None
    if "time" in first.cells:
        times = [table.times(time_format) for _, table in tables]
        time = (
            torch.cat(times)
            if len({t.dtype for t in times}) == 1
            else torch.cat([t.double() for t in times])
        )

    links, bounds = Links(edge_index, edge_type, time), dict[str, tuple[int, int]]()
    for split, table in tables:  # The files of one split are next to each other.
        start = max([0, *(end for _, end in bounds.values())])
        bounds[split] = bounds.get(split, (start,))[0], start + len(table)
    splits = {split: links[start:end] for split, (start, end) in bounds.items() if start < end}
    notes = [note for _, table in tables for note in table.notes]
    return NamedGraph(nodes, splits, relations, num_sources, notes=notes)


def _number(columns: list[pa.ChunkedArray]) -> tuple[list[str], Tensor]:
    """The distinct names, without spaces around them, and each cell's number."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    encoded = pa.chunked_array(chunks, pa.string()).dictionary_encode()
    raw = encoded.chunks[-1].dictionary
    number = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks], dtype=np.int64)
    names = pc.utf8_trim_whitespace(raw)
    if not names.equals(raw):
        # Arrow leaves the quotes of `a, "b"` in place, as a space comes before them.
        names = pc.if_else(
            pc.starts_with(raw, " "), pc.replace_substring_regex(names, '^"(.*)"$', r"\1"), names
        ).dictionary_encode()
        number, names = names.indices.to_numpy().astype(np.int64)[number], names.dictionary
    broken = names.filter(pc.match_substring(names, "\n"))
    if len(broken):
        raise ValueError(f"the name {broken[0].as_py()[:80]!r} spans lines: is a quote left open?")
    return names.to_pylist(), torch.from_numpy(number)
