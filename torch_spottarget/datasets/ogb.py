"""The link-prediction sets of the Open Graph Benchmark, as dictionaries or in their folders."""

import pickle
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
import torch
from torch import Tensor

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.objects import numbered
from torch_spottarget.graph.checks import check_edges, check_ids
from torch_spottarget.graph.links import Links

Dictionaries = Mapping[str, Mapping[str, Any]]
_FILES = {"train": "train.pt", "val": "valid.pt", "test": "test.pt"}
# OGB's metric, by the name of the folder that holds the split.
_METRICS = {"target": "hits@20", "time": "hits@50"}


@dataclass
class Official:
    """OGB's splits, as the fields of :class:`NamedGraph` with the same names."""

    directed: bool
    splits: dict[str, Links] = field(default_factory=dict)
    negatives: dict[str, Links] = field(default_factory=dict)
    rivals: dict[str, Tensor] = field(default_factory=dict)


def ogb_splits(given: Dictionaries, sizes: Mapping[str, int] | None = None) -> Official:
    """Typed entities are numbered in one sequence, by their types' ``sizes`` or largest ids."""
    start, out = _type_offsets(given, sizes), Official(directed="edge" not in given["train"])
    for name, split in given.items():
        if "edge" in split:
            year = torch.as_tensor(split["year"]).view(-1) if "year" in split else None
            out.splits[name] = Links(_pairs(f"{name}['edge']", split["edge"]), time=year)
            if "edge_neg" in split:
                out.negatives[name] = Links(_pairs(f"{name}['edge_neg']", split["edge_neg"]))
            continue
        keys = ("head", "tail") if "head" in split else ("source_node", "target_node")
        if not all(key in split for key in keys):
            raise ValueError(f"'{name}' is none of OGB's forms: it has the keys {list(split)}")
        shift = {key: _shift(split.get(f"{key}_type"), start) for key in keys}
        ends = torch.stack([check_ids(key, split[key]) + shift[key] for key in keys])
        relation = check_ids("relation", split["relation"]) if "relation" in split else None
        out.splits[name] = Links(ends, relation)
        sides = [key for key in keys[::-1] if f"{key}_neg" in split]
        if sides:
            false = [
                check_ids(f"{k}_neg", split[f"{k}_neg"]).int() + shift[k][:, None] for k in sides
            ]
            out.rivals[name] = torch.stack(false)
    return out


def holds_ogb(folder: Path) -> bool:
    return any(folder.glob("split/*/train.pt")) or folder.match("ogbl*.tar.*")


def read_ogb(folder: Path) -> NamedGraph:
    """Reads OGB's own layout, or a tar archive of it. A node's name is its id, after its type."""
    train = next(folder.glob("split/*/train.pt"), None)
    if train is None:
        with (
            tempfile.TemporaryDirectory() as scratch,
            tarfile.open(folder) as tar,
        ):
            tar.extractall(scratch, filter="data")
            inner = [path.parents[2] for path in Path(scratch).glob("**/split/*/train.pt")]
            if not inner:
                raise ValueError(f"the archive {folder} holds no OGB split")
            return read_ogb(inner[0])
    raw, sizes = folder / "raw", None
    if (raw / "num-node-dict.csv.gz").exists():
        sizes = pyarrow.csv.read_csv(raw / "num-node-dict.csv.gz").to_pylist()[0]
        nodes = [f"{kind} {i}" for kind, size in sizes.items() for i in range(size)]
    else:
        nodes = numbered(int(_numbers(raw / "num-node-list.csv.gz")[0, 0]))
    found = ogb_splits({name: _load(train.with_name(file)) for name, file in _FILES.items()}, sizes)
    relation = Links.cat(list(found.splits.values())).edge_type
    has_features = (raw / "node-feat.csv.gz").exists()
    metric = "mrr" if found.rivals else _METRICS.get(train.parent.name, "hits@50")
    return NamedGraph(
        nodes,
        relations=None if relation is None else numbered(int(relation.max()) + 1),
        x=_numbers(raw / "node-feat.csv.gz").float() if has_features else None,
        notes=[f"OGB's official split and negatives; its metric is {metric}"],
        **vars(found),
    )


def _load(path: Path) -> dict[str, Any]:
    """Unpickles tensors and NumPy's arrays of numbers, and nothing else."""
    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [
        rebuild,
        (rebuild, "numpy.core.multiarray._reconstruct"),
        np.ndarray,
        np.dtype,
    ]
    allowed += [type(np.dtype(code)) for code in "bhilqfd"]
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or holds more than arrays of numbers") from error


def _numbers(path: Path) -> Tensor:
    table = pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(autogenerate_column_names=True))
    return torch.from_numpy(np.stack([column.to_numpy() for column in table.columns], 1))


def _pairs(name: str, value: Any) -> Tensor:
    return check_edges(name, torch.as_tensor(value).t()).contiguous()


def _type_offsets(given: Dictionaries, sizes: Mapping[str, int] | None) -> dict[str, int]:
    if sizes is None:
        parts = given.values()
        kinds = sorted(
            {k for s in parts for end in ("head", "tail") for k in s.get(f"{end}_type", ())}
        )
        ids = [s[key] for s in parts for key in s if kinds and not key.endswith("_type")]
        sizes = dict.fromkeys(kinds, 1 + max((int(part.max()) for part in ids), default=0))
    return dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))


def _shift(kinds: Any, start: dict[str, int]) -> Tensor:
    return torch.tensor(
        [0] if kinds is None else [start[kind] for kind in kinds], dtype=torch.int32
    )
