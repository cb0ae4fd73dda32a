"""Small graphs, and plain ways to look at them."""

import numpy as np
import pytest
import scipy.sparse
import torch
import torch_geometric.typing
from scipy.sparse.linalg import splu
from torch_geometric.data import Data, HeteroData

from torch_spottarget import NamedGraph
from torch_spottarget.graph.links import Links

needs_pyg_lib = pytest.mark.skipif(
    not torch_geometric.typing.WITH_PYG_LIB, reason="pyg_lib is not installed"
)
needs_torch_sparse = pytest.mark.skipif(
    not torch_geometric.typing.WITH_TORCH_SPARSE, reason="torch_sparse is not installed"
)
BUYS, BOUGHT = ("user", "buys", "item"), ("item", "rev_buys", "user")
VIEWS = ("user", "views", "item")


def edges(*pairs):
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2).t().contiguous()


def both_ways(edge_index):
    return torch.cat([edge_index, edge_index.flip(0)], 1)


def as_set(edge_index):
    return set(map(tuple, edge_index.t().tolist()))


def undirected(*pairs, num_nodes=None, **attributes):
    edge_index = both_ways(edges(*pairs))
    return Data(
        edge_index=edge_index, num_nodes=num_nodes or int(edge_index.max()) + 1, **attributes
    )


def path(size, **attributes):
    return undirected(*((i, i + 1) for i in range(size - 1)), **attributes)


def random_pairs(num_nodes, count, seed=0, skew=1.0):
    """Distinct pairs without loops, the lower id first."""
    ends = torch.rand(2, count, generator=torch.Generator().manual_seed(seed)) ** skew * num_nodes
    pairs = ends.long().sort(0).values.unique(dim=1)
    return pairs[:, pairs[0] != pairs[1]]


def random_triples(num_nodes, num_relations, count, seed=0):
    rng = torch.Generator().manual_seed(seed)
    sizes = num_nodes, num_relations, num_nodes
    return torch.stack([torch.randint(s, (count,), generator=rng) for s in sizes]).unique(dim=1)


def knowledge_graph(triples, num_nodes, num_relations, queries=None):
    data = Data(edge_index=triples[::2], edge_type=triples[1], num_nodes=num_nodes)
    data.num_relations = num_relations
    for name, row in zip(
        ("query_index", "query_type", "answer_index"),
        [] if queries is None else queries,
        strict=False,
    ):
        data[name] = row
    return data


def shop(users, items, pairs, reverse=BOUGHT):
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = users, items
    data[BUYS].edge_index = pairs
    data[reverse].edge_index = pairs.flip(0)[:, torch.randperm(pairs.size(1))]
    return data


def named(num_nodes, edge_index, edge_type=None, time=None, **options):
    relations = None if edge_type is None else [f"r{i}" for i in range(int(edge_type.max()) + 1)]
    links = {"train": Links(edge_index, edge_type, time)}
    return NamedGraph([f"n{i}" for i in range(num_nodes)], links, relations, **options)


def communities(num_nodes=120, count=700, seed=0):
    """Pairs that mostly lie within blocks of 12 nodes, so that there is something to learn."""
    pairs = random_pairs(num_nodes, 10 * count, seed)
    luck = torch.rand(pairs.size(1), generator=torch.Generator().manual_seed(seed))
    return pairs[:, (pairs[0] // 12 == pairs[1] // 12) | (luck < 0.005)]


def global_edges(batch):
    return as_set(batch.n_id[batch.edge_index])


def positives(split):
    return split.edge_label_index[:, split.edge_label != 0]


def negatives(split):
    return split.edge_label_index[:, split.edge_label == 0]


def exact_ppr(edge_index, size, source, restart=0.15):
    matrix = scipy.sparse.coo_array((np.ones(edge_index.size(1)), edge_index.numpy()), (size, size))
    matrix = ((matrix + matrix.T) > 0).astype(float).tolil()
    matrix.setdiag(0)
    matrix.setdiag(matrix.sum(0) == 0)
    walk = matrix.tocsc() @ scipy.sparse.diags_array(1 / matrix.sum(0))
    system = (scipy.sparse.eye_array(size) - (1 - restart) * walk).tocsc()
    start = np.zeros((size, len(source)))
    start[source, np.arange(len(source))] = restart
    return torch.from_numpy(splu(system, "MMD_AT_PLUS_A").solve(start).T)


def overlap(index, truth, k, slack=1e-9):
    bar = truth.topk(k).values[:, -1:]
    found = (index >= 0) & (truth.gather(1, index.clamp(min=0)) >= bar * (1 - slack))
    return float((found.sum(1) / (truth > 0).sum(1).clamp(max=k)).mean())


def grid(side):
    node = torch.arange(side * side).view(side, side)
    right, down = torch.stack([node[:, :-1], node[:, 1:]]), torch.stack([node[:-1], node[1:]])
    return torch.cat([right.flatten(1), down.flatten(1)], 1)
