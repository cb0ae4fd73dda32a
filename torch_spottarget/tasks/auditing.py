"""``audit``: reads anyone's splits for the leakage checks, and writes repaired ones."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.ogb import ogb_splits
from torch_spottarget.datasets.reader import read_graph, read_splits
from torch_spottarget.datasets.writer import write_splits
from torch_spottarget.graph.labels import has_labels, positives_and_negatives
from torch_spottarget.graph.links import Links
from torch_spottarget.graph.stores import EDGE, GraphView, default_time_attr
from torch_spottarget.leakage.audit import Split, check_splits
from torch_spottarget.leakage.held_out import read_held_out
from torch_spottarget.leakage.report import LeakageReport
from torch_spottarget.leakage.reverses import Reverses
from torch_spottarget.leakage.splits import SPLITS
from torch_spottarget.tasks.splitting import repair


def audit(
    train: Any,
    val: Any = None,
    test: Any = None,
    *,
    exclude_reverse: bool | None = None,
    edge_type: Any = None,
    rev_edge_types: Any = None,
    num_relations: int | None = None,
    time_attr: str | None = None,
) -> LeakageReport:
    """Looks for held-out edges that a model could see, and for faulty splits and negatives.

    Args:
        train: PyG ``Data`` or ``HeteroData``, an OGB dictionary, ``[2, n]`` pairs, ``[3, n]``
            triples or a file. Alone: a folder of splits, what :func:`read_graph` returns, or all
            that OGB's ``get_edge_split`` returns.
        val: In the same form. A split without a graph of its own is scored on ``train``'s.
        test: Likewise.
        exclude_reverse: ``False`` for a directed graph, where a reverse is another link.
        edge_type: In a heterogeneous graph, the type of plain tensors.
        rev_edge_types: Its reverse type, or a dictionary of them. Found if not given.
        num_relations: ``R``, if a typed graph holds inverses under ``r + R``. Found if not given.
        time_attr: The edges' times. Defaults to ``edge_time`` or ``time`` if the labels have times.

    Example:
        >>> audit(*RandomLinkSplit()(data)).raise_if_leaking()
    """
    if val is None and test is None and isinstance(train, tuple | list):
        train, val, test = train
    given = {
        name: part
        for name, part in zip(SPLITS, (train, val, test), strict=True)
        if part is not None
    }
    if isinstance(train, Mapping) and "train" in train:
        given = {"val" if name == "valid" else name: part for name, part in train.items()}

    if isinstance(train, NamedGraph | str | os.PathLike):
        graph = read_graph(train) if len(given) == 1 else read_splits(given)
        return _audit_named(graph, graph.undirected if exclude_reverse is None else exclude_reverse)
    if len(given) == 1:
        raise ValueError("'val' and 'test' are both missing, so nothing is held out")
    if isinstance(given["train"], Mapping) and all(isinstance(key, str) for key in given["train"]):
        official = ogb_splits(given)
        splits = _on_training_graph(official.splits, official.negatives)
        exclude_reverse = not official.directed if exclude_reverse is None else exclude_reverse
    else:
        splits = _from_pyg(given, edge_type, time_attr)
    held_out = [
        item for name in SPLITS[1:] if name in splits for item in splits[name].positives.items()
    ]
    options = exclude_reverse is not False, edge_type, rev_edge_types, num_relations
    return check_splits(splits, Reverses(splits["train"].messages, *options, held_out))


def fix(graph: NamedGraph, out: str | os.PathLike[str]) -> NamedGraph:
    """Writes ``graph``'s splits, repaired, into the new folder ``out``."""
    repaired = repair(graph)
    write_splits(repaired, Path(out))
    return repaired


def _audit_named(graph: NamedGraph, exclude_reverse: bool) -> LeakageReport:
    if len(graph.splits) == 1:
        raise ValueError(
            "the data is not split, so nothing can leak yet: give a folder with train, valid and "
            "test files"
        )

    def describe(_: Any, link: Links) -> str:
        return f"({', '.join(column[0] for column in graph.columns(link).values())})"

    reverses = Reverses({EDGE: None}, exclude_reverse and graph.relations is None)
    return check_splits(_on_training_graph(graph.splits, graph.negatives), reverses, describe)


def _on_training_graph(
    positives: dict[str, Links], negatives: dict[str, Links]
) -> dict[str, Split]:
    messages = {EDGE: positives["train"]}
    return {
        name: Split(
            messages,
            messages if name == "train" else {EDGE: links},
            {EDGE: negatives[name]} if name in negatives else {},
        )
        for name, links in positives.items()
    }


def _from_pyg(given: dict[str, Any], edge_type: Any, time_attr: str | None) -> dict[str, Split]:
    graphs = [part for part in given.values() if isinstance(part, Data | HeteroData)]
    timed = any("edge_label_time" in store for graph in graphs for store in graph.stores)
    splits: dict[str, Split] = {}
    for name, part in given.items():
        if not isinstance(part, Data | HeteroData):
            known = splits["train"].messages if splits else [EDGE]
            links = dict(
                read_held_out(
                    name,
                    part if isinstance(part, Mapping) else torch.as_tensor(part),
                    known,
                    edge_type,
                )
            )
            splits[name] = Split(splits["train"].messages if splits else links, links)
            continue
        view = GraphView(part, time_attr or (default_time_attr(part) if timed else None))
        labels = {k: positives_and_negatives(s) for k, s in view.stores.items() if has_labels(s)}
        if not labels and name != "train":
            raise ValueError(f"'{name}' has no 'edge_label_index' or 'pos_edge_label_index'")
        positives, negatives = ({key: pair[i] for key, pair in labels.items()} for i in (0, 1))
        splits[name] = Split(view.links, positives or view.links, negatives)
    return splits
