"""Breadth-first search."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.adjacency import group_by
from torch_spottarget.graph.jit import Array, ids, kernel
from torch_spottarget.ops.devices import kernels


class HopOrder(NamedTuple):
    """A graph renumbered by hops from some roots, so that a layer touches only a prefix of it.

    Attributes:
        node: ``[N]``, the old ids, nearest first and those out of reach last.
        new_id: ``[N]``, the inverse of that.
        edge: ``[e]``, the old ids of the edges that can carry a message, by their new source.
        edge_index: ``[2, e]``, those edges in the new ids.
        num_nodes: How many nodes lie within 0, 1, ... hops.
        num_edges: How many edges leave a node that lies within 0, 1, ... hops.
    """

    node: Tensor
    new_id: Tensor
    edge: Tensor
    edge_index: Tensor
    num_nodes: list[int]
    num_edges: list[int]


def hop_order(edge_index: Tensor, roots: Tensor, num_nodes: int, num_hops: int) -> HopOrder:
    """Orders a graph by hops from the distinct ``roots``, which become nodes 0, 1, and so on."""
    if kernels(edge_index.device) != "numba":
        return _by_relaxing(edge_index, roots, num_nodes, num_hops)
    source, target = ids(edge_index[0]), ids(edge_index[1])
    rowptr, by_source = group_by(source, num_nodes, np.arange(len(source), dtype=np.int32))
    found = _hop_order(rowptr, by_source, target, ids(roots), num_hops)
    node, new_id, edges, counts = map(torch.from_numpy, found)
    nodes_within, (_, *edges_within) = counts.tolist()
    edges = edges[:, : counts[1, -1]]
    return HopOrder(node, new_id, edges[2], edges[:2], nodes_within, edges_within)


def _by_relaxing(edge_index: Tensor, roots: Tensor, num_nodes: int, num_hops: int) -> HopOrder:
    """In torch's operators, with one look at the result from the host."""
    (source, target), place = edge_index, torch.arange(num_nodes, device=roots.device)
    hop = torch.full_like(place, num_hops + 1).index_fill_(0, roots, 0)
    for _ in range(num_hops):
        hop.scatter_reduce_(0, target, hop[source] + 1, "amin")
    node = (hop * num_nodes + place).index_copy_(0, roots, place[: len(roots)]).argsort()
    new_id = torch.empty_like(node).index_copy_(0, node, place)
    sender, edge = new_id[source].sort(stable=True)
    within = torch.searchsorted(hop[node], torch.arange(num_hops + 1).to(hop), right=True)
    nodes, edges = torch.stack([within, torch.searchsorted(sender, within)]).tolist()
    edge = edge[: edges[num_hops - 1] if num_hops else 0]
    return HopOrder(node, new_id, edge, new_id[edge_index[:, edge]], nodes, edges[:num_hops])


@kernel
def _hop_order(
    rowptr: Array, by_source: Array, target: Array, roots: Array, num_hops: int
) -> tuple[Array, Array, Array, Array]:
    new_id = np.full(len(rowptr) - 1, -1, np.int64)
    node = np.empty(len(rowptr) - 1, np.int64)
    edges = np.empty((3, len(target)), np.int64)
    counts = np.zeros((2, num_hops + 1), np.int64)
    for i in range(len(roots)):
        node[i], new_id[roots[i]] = roots[i], i
    done, found, used = 0, len(roots), 0
    counts[0, 0] = found
    for hop in range(num_hops):
        for i in range(done, counts[0, hop]):
            for slot in range(rowptr[node[i]], rowptr[node[i] + 1]):
                other = target[by_source[slot]]
                if new_id[other] < 0:
                    node[found], new_id[other] = other, found
                    found += 1
                edges[0, used], edges[1, used], edges[2, used] = i, new_id[other], by_source[slot]
                used += 1
        done = counts[0, hop]
        counts[0, hop + 1], counts[1, hop + 1] = found, used
    for other in range(len(node)):
        if new_id[other] < 0:
            node[found], new_id[other] = other, found
            found += 1
    return node, new_id, edges, counts


@kernel
def nearest_nodes(rowptr: Array, col: Array, source: int, k: int) -> Array:
    """The first ``k`` nodes that a breadth-first search from ``source`` meets."""
    seen = np.zeros(len(rowptr) - 1, np.bool_)
    queue = np.empty(k, np.int64)
    queue[0], seen[source] = source, True
    done, found = 0, 1
    while done < found < k:
        for other in col[rowptr[queue[done]] : rowptr[queue[done] + 1]]:
            if not seen[other] and found < k:
                queue[found], seen[other] = other, True
                found += 1
        done += 1
    return queue[:found]
