"""The classic scores that count a pair's common neighbours."""

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.adjacency import Adjacency, lower_bound
from torch_spottarget.graph.jit import Array, ids, kernel
from torch_spottarget.graph.threads import spans, thread_map

NEIGHBOR_SCORES = ("common_neighbors", "adamic_adar", "resource_allocation")


def neighbor_scores(graph: Adjacency, pairs: Tensor) -> Tensor:
    """``[n, 3]``, in the order of ``NEIGHBOR_SCORES``, for checked pairs of a simple graph."""
    source, target = map(ids, pairs)
    out = np.zeros((len(source), len(NEIGHBOR_SCORES)))
    thread_map(
        lambda part: _scores(graph.rowptr, graph.col, source[part], target[part], out[part]),
        spans(len(out), 4096),
    )
    return torch.from_numpy(out).float()


@kernel
def _scores(rowptr: Array, col: Array, source: Array, target: Array, out: Array) -> None:
    for i in range(len(source)):
        u, v = source[i], target[i]
        if rowptr[u + 1] - rowptr[u] > rowptr[v + 1] - rowptr[v]:
            u, v = v, u
        cursor, end = rowptr[v], rowptr[v + 1]
        skewed = end - cursor > 16 * (rowptr[u + 1] - rowptr[u])
        for e in range(rowptr[u], rowptr[u + 1]):
            if skewed:
                cursor = lower_bound(col, cursor, end, col[e])
            while cursor < end and col[cursor] < col[e]:
                cursor += 1
            if cursor < end and col[cursor] == col[e]:
                degree = rowptr[col[e] + 1] - rowptr[col[e]]
                out[i, 0] += 1
                out[i, 1] += 1 / np.log(max(degree, 2))
                out[i, 2] += 1 / degree
