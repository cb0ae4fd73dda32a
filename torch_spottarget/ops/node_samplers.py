"""Ways to rank the nodes around a query's head: PPR, and the paper's four simpler heuristics."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.adjacency import Adjacency
from torch_spottarget.graph.holes import Masked
from torch_spottarget.graph.jit import Array, kernel, mix
from torch_spottarget.ops.ppr import PPR
from torch_spottarget.ops.traversal import nearest_nodes

HEURISTICS = ("ppr", "guided", "bfs", "random_walk", "pagerank", "random")
WALK_LENGTH = 8

Sampler = Callable[[Tensor, int], tuple[Tensor, Tensor]]


def node_sampler(masked: Masked, heuristic: str, restart: float, device: torch.device) -> Sampler:
    """A function like :meth:`PPR.topk` on the simple undirected graph ``masked``.

    The simpler heuristics score a node by one over its rank. Their random draws are seeded by the
    head, so that a query always gets the same subgraph.
    """
    if heuristic in ("ppr", "guided"):
        return PPR(masked, masked.adjacency.num_rows, restart, device=device).topk
    graph = masked.compact()
    if heuristic == "pagerank":
        best = np.argsort(-_pagerank(graph, restart), kind="stable")
        return partial(_by_rank, lambda head, k: best[:k])
    if heuristic == "random":
        size = graph.num_rows
        return partial(
            _by_rank, lambda head, k: np.random.default_rng(head).choice(size, min(k, size), False)
        )
    search = nearest_nodes if heuristic == "bfs" else _walked_nodes
    return partial(_by_rank, partial(search, graph.rowptr, graph.col))


def _by_rank(rank: Callable[[int, int], Array], heads: Tensor, k: int) -> tuple[Tensor, Tensor]:
    index = torch.full((len(heads), k), -1)
    for row, head in zip(index, heads.tolist(), strict=True):
        nodes = rank(head, k)
        nodes = np.append(head, nodes[nodes != head])[:k]
        row[: len(nodes)] = torch.from_numpy(nodes)
    return index, (index >= 0) / torch.arange(1, k + 1)


def _pagerank(graph: Adjacency, restart: float) -> Array:
    degree = graph.degree
    row = np.repeat(np.arange(graph.num_rows), degree)
    score = np.ones(graph.num_rows)
    for _ in range(50):
        inflow = np.bincount(row, (score / degree.clip(1))[graph.col], graph.num_rows)
        score = restart + (1 - restart) * inflow
    return score


@kernel
def _walked_nodes(rowptr: Array, col: Array, source: int, k: int) -> Array:
    """The nodes that ``k`` short walks from ``source`` visit, up to ``k`` of them."""
    seen = np.zeros(len(rowptr) - 1, np.bool_)
    out = np.empty(k, np.int64)
    found, node = 0, source
    for step in range(k * WALK_LENGTH if rowptr[source + 1] > rowptr[source] else 0):
        node = node if step % WALK_LENGTH else source
        degree = rowptr[node + 1] - rowptr[node]
        node = col[rowptr[node] + mix(mix(source) + step) % degree]
        if not seen[node] and found < k:
            out[found], seen[node] = node, True
            found += 1
    return out[:found]
