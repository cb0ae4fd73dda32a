"""Small generated graphs for the examples. Put your own data in their place."""

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import coalesce, remove_self_loops

GROUPS = 50


def _pairs(sources, targets, count):
    """Pairs whose two ends are in the same group: a node's group is its id modulo ``GROUPS``."""
    source = torch.randint(sources, (count,))
    target = torch.randint(targets // GROUPS, (count,)) * GROUPS + source % GROUPS
    return coalesce(torch.stack([source, target]))


def _features(count):
    """A noisy hint of each node's group."""
    return torch.eye(GROUPS)[torch.arange(count) % GROUPS] + 0.3 * torch.randn(count, GROUPS)


def friendships(timed=False):
    pairs = coalesce(remove_self_loops(_pairs(2000, 2000, 8000))[0].sort(0).values)
    data = Data(x=_features(2000), edge_index=torch.cat([pairs, pairs.flip(0)], 1))
    if timed:
        data.edge_time = torch.randint(1000, (pairs.size(1),)).repeat(2)
    return data


def purchases():
    data = HeteroData()
    data["user"].x, data["item"].num_nodes = _features(2000), 500
    data["user", "buys", "item"].edge_index = _pairs(2000, 500, 8000)
    return ToUndirected()(data)


def kinship():
    """``[3, n]`` triples on 2,000 people. Relation 0 leads to a parent, and 1 to a grandparent."""
    person = torch.arange(4, 2000)
    steps = [torch.stack([person, torch.full_like(person, r), person >> r + 1]) for r in (0, 1)]
    triples = torch.cat(steps, 1)
    return triples[:, torch.randperm(triples.size(1))]
