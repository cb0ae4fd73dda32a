"""Graphs that are already in memory: PyG objects, SciPy matrices and NetworkX graphs."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
import torch

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.graph.labels import has_labels, positives_and_negatives
from torch_spottarget.graph.links import Links, matches
from torch_spottarget.graph.stores import (
    EDGE,
    Graph,
    GraphView,
    default_time_attr,
    edge_stores,
    node_stores,
)
from torch_spottarget.leakage.reverses import Reverses
from torch_spottarget.leakage.splits import SPLITS


def numbered(count: int) -> list[str]:
    return list(map(str, range(count)))


def from_pyg(*parts: Graph) -> NamedGraph:
    """One graph, or the ``train, val, test`` of a split. A node's name is its id."""
    data = parts[0]
    view = GraphView(data, default_time_attr(data))
    view.require_edges()
    reverses, keys = Reverses(view.links), list[Any]()
    for key in sorted(view.links, key=lambda key: key[1].startswith("rev_")):
        keys += [key] * (reverses.types.get(key) not in keys)
    if len(keys) > 1:
        raise ValueError(
            f"'data' has the edge types {keys}, and an estimator takes one with its reverse: pass "
            f"data.to_homogeneous() for a knowledge graph, or use SpotTargetLoader"
        )
    key = keys[0]
    kinds, links = list(dict.fromkeys(key[::2])), view.links[key].to("cpu")
    splits, negatives = {"train": links}, dict[str, Links]()
    if len(parts) == 1 and has_labels(view.stores[key]):
        raise ValueError(
            "'data' is one part of a split: pass (train, val, test), or the whole graph"
        )
    for name, part in zip(SPLITS[1:], parts[1:], strict=False):
        splits[name], false = (p.to("cpu") for p in positives_and_negatives(edge_stores(part)[key]))
        negatives |= {name: false} if len(false) else {}
    if len(parts) > 1 and has_labels(view.stores[key]):  # Supervision edges that send no messages.
        extra = positives_and_negatives(view.stores[key])[0].to("cpu")
        splits["train"] = Links.cat([links, extra[~matches(extra, links)]])

    sizes = [view.num_nodes[kind] for kind in kinds]
    xs = [node_stores(data)[kind].get("x") for kind in kinds]
    blocks = [
        torch.zeros(n, 0) if x is None else x.detach().cpu().float()
        for n, x in zip(sizes, xs, strict=True)
    ]
    shift = torch.tensor([[0], [sizes[0] * (len(kinds) - 1)]])
    for group in (splits, negatives):
        for name, part in group.items():
            group[name] = Links(part.edge_index + shift, part.edge_type, part.time)
    relations = None
    if links.edge_type is not None:
        inverse = reverses.inverse(key) if key == EDGE else None
        for name, part in splits.items():
            if part.edge_type is None:
                raise ValueError(f"the {name} split of a typed graph needs 'edge_label_type'")
            splits[name] = Links(part.edge_index, part.edge_type)
        if inverse is not None and bool((inverse != torch.arange(len(inverse))).any()):
            # The reasoner adds inverses itself, and these would give each answer away.
            splits = {n: p[p.edge_type <= inverse[p.edge_type]] for n, p in splits.items()}  # type: ignore[operator]
        relations = numbered(1 + int(Links.cat(list(splits.values())).edge_type.max()))  # type: ignore[union-attr]
    return NamedGraph(
        [name for size in sizes for name in numbered(size)],
        splits,
        relations,
        num_sources=sizes[0] if len(kinds) == 2 else None,
        x=None if all(x is None for x in xs) else torch.block_diag(*blocks),
        negatives={} if relations else negatives,
    )


def from_matrix(matrix: Any, bipartite: bool) -> NamedGraph:
    """The non-zero entries of a SciPy matrix; if it is not square, from rows to columns."""
    rows, columns = matrix.shape
    edge_index = torch.from_numpy(np.stack(scipy.sparse.coo_array(matrix).nonzero())).long()
    if rows == columns and not bipartite:
        return NamedGraph(numbered(rows), {"train": Links(edge_index)})
    links = Links(edge_index + torch.tensor([[0], [rows]]))
    return NamedGraph(numbered(rows) + numbered(columns), {"train": links}, num_sources=rows)


def read_mat(path: Path) -> Any:
    """The matrix ``net``, or the only sparse one, of a MATLAB file."""
    try:
        content = scipy.io.loadmat(path)
    except (ValueError, NotImplementedError, scipy.io.matlab.MatReadError) as error:
        raise ValueError(f"{path} cannot be read as a MATLAB file: {error}") from error
    found = [name for name, value in content.items() if scipy.sparse.issparse(value)]
    if "net" not in content and len(found) != 1:
        raise ValueError(f"{path} must hold one sparse matrix, or one called 'net'; it has {found}")
    return content["net" if "net" in content else found[0]]


def from_networkx(graph: Any) -> NamedGraph:
    """Nodes are named by ``str``. The edge attributes ``relation`` and ``time`` are used."""
    names = [str(node) for node in graph]
    if len(set(names)) < len(names):
        raise ValueError("two nodes of 'data' have the same name as text, such as 1 and '1'")
    number, edges = {node: i for i, node in enumerate(graph)}, list(graph.edges(data=True))
    edge_index = torch.tensor([[number[u], number[v]] for u, v, _ in edges], dtype=torch.long)
    relations, relation, time = None, None, None
    if edges and all("relation" in attributes for _, _, attributes in edges):
        found, inverse = np.unique([str(e[2]["relation"]) for e in edges], return_inverse=True)
        relations, relation = found.tolist(), torch.from_numpy(inverse)
    elif edges and all("time" in attributes for _, _, attributes in edges):
        time = torch.from_numpy(np.array([e[2]["time"] for e in edges], np.float64))
    links = Links(edge_index.view(-1, 2).t().contiguous(), relation, time)
    return NamedGraph(names, {"train": links}, relations, directed=graph.is_directed())
