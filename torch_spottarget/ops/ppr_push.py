"""Local PPR: the top-k by pushing residual mass out from the source (Andersen et al., 2006).

Its work follows ``k`` and the degrees around the source, and not the size of the graph. Nodes are
numbered as they are met, and each pass over them pushes those whose residual exceeds a falling
threshold times their degree. Scores are looked at each time that the work has doubled.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torch_spottarget.graph.holes import Holes, Masked, holes_before, visible
from torch_spottarget.graph.jit import Array, ids, inlined, kernel
from torch_spottarget.ops.top_k import key_of, kth_largest, write_best

# Edges to read before the first look, for each wanted node; and how many times that at most.
_EDGES_PER_NODE, _FEWEST_NODES, _MOST = 64, 1000, 64
_DOUBT = 0.2  # With these, the mean overlap with the exact top-k is above 90%.
_FALL, _LOWEST_THRESHOLD = 0.6, 1e-12
_TRACE = np.float32(1e-36)  # Denormal numbers are slow, and a score of zero means out of reach.


class _Met(NamedTuple):
    """The nodes met so far, numbered from 1. Only ``slot``, their number or 0, is by node id."""

    slot: Array
    node: Array
    residual: Array
    moved: Array
    degree: Array
    score: Array


def push_topk(graph: Masked, source: Tensor, restart: float, index: Tensor, score: Tensor) -> None:
    """Fills both ``[Q, k]`` tensors."""
    rowptr, col, _ = graph.adjacency
    with graph.scratch.lend("push", partial(_workspace, len(rowptr) + 1)) as met:
        for row, node in enumerate(ids(source)):
            keys = _solve(rowptr, col, graph.holes, met, node, index.size(1), restart)
            write_best(keys[None], index[row : row + 1], score[row : row + 1])


def _workspace(size: int) -> _Met:
    return _Met(*np.zeros((2, size), np.uint32), *np.zeros((4, size), np.float32))


@kernel
def _solve(
    rowptr: Array, col: Array, holes: Holes, met: _Met, source: int, k: int, restart: float
) -> Array:
    """The keys of at least the best ``k`` nodes, in no order."""
    slot, node, residual, moved, degree, score = met
    own, volume = visible(holes, rowptr[source], rowptr[source + 1]), visible(holes, 0, len(col))
    slot[source], node[1], residual[1], degree[1], score[1] = 1, source, 1, own, 1
    first = due = _EDGES_PER_NODE * max(k, _FEWEST_NODES) + 2.0 * own
    used, work, left, threshold = 2, 0.0, 1.0, 1.0 / max(own, 1)
    cutoff, doubt = np.float32(1), 1.0 if own and restart < 1 else 0.0
    while doubt > _DOUBT:
        while (work < due or used <= k) and threshold > _LOWEST_THRESHOLD:
            known, bar, before = used, np.float32(threshold), work
            for i in range(1, known):
                if residual[i] >= bar * degree[i] and (work < due or used <= k):
                    mass, residual[i] = residual[i], 0
                    moved[i], left, work = moved[i] + mass, left - restart * mass, work + degree[i]
                    share = (1 - restart) * mass / degree[i]
                    used = _push(rowptr, col, holes, slot, node, residual, i, share, used)
            _degrees(rowptr, holes, node[known:used], degree[known:used])
            threshold *= _FALL if work - before < known / 4 else 1

        i, known = 1, used
        while i < used <= k:  # Along a path, scores soon fall below any threshold.
            used, i = _push(rowptr, col, holes, slot, node, residual, i, 0.0, used), i + 1
        degree[known:used] = 1

        cutoff, change = _rescore(met, used, k, restart, max(left, 0) / volume, cutoff)
        # Mass that keeps reaching new nodes is spread too thinly to matter. Mass that circles
        # among the same nodes will still change their order.
        circling = max(1 - 2 * used / work, 0) * (threshold > _LOWEST_THRESHOLD)
        doubt, due = circling * max(change, left) * (work < _MOST * first), 2 * work

    if work:
        _pull(rowptr, col, holes, met, used, k, restart, first / k)
    cutoff, keys, count = kth_largest(score[1:used], k), np.empty(used, np.int64), 0
    for i in range(1, used):
        keys[count] = key_of(np.float64(score[i]).view(np.int64), np.int64(node[i]))
        count += score[i] >= cutoff
        slot[node[i]] = 0
    residual[:used] = moved[:used] = score[:used] = 0
    return keys[:count]


@inlined
def _push(
    rowptr: Array,
    col: Array,
    holes: Holes,
    slot: Array,
    node: Array,
    residual: Array,
    number: int,
    share: float,
    used: int,
) -> int:
    """Gives each neighbour of a node a ``share``, and numbers the new ones from ``used`` on."""
    low, end = rowptr[node[number]], rowptr[node[number] + 1]
    hole, amount = holes_before(holes, low), max(np.float32(share), _TRACE)
    while low < end:
        high = min(end, holes.position[hole])
        for e in range(np.uint64(low), np.uint64(high)):  # No branch to mispredict.
            v = node[np.uint64(used)] = np.uint32(col[e])
            is_new = slot[v] == 0
            place = slot[v] = np.uint32(slot[v] + used * is_new)
            residual[place] += amount
            used += is_new
        low, hole = high + 1, hole + 1
    return used


@kernel
def _degrees(rowptr: Array, holes: Holes, node: Array, degree: Array) -> None:
    """In two loops: the first has no branch, so that its cache misses overlap."""
    bounds = np.empty((min(len(node), 512), 2), np.int64)
    for first in range(0, len(node), 512):
        for i in range(min(512, len(node) - first)):
            bounds[i, 0], bounds[i, 1] = rowptr[node[first + i]], rowptr[node[first + i] + 1]
        for i in range(min(512, len(node) - first)):
            degree[first + i] = visible(holes, bounds[i, 0], bounds[i, 1])


@kernel
def _rescore(
    met: _Met, used: int, k: int, restart: float, density: float, cutoff: float
) -> tuple[float, float]:
    """The k-th best score, and the best ones' mean relative change, which is 1 for a newcomer.

    A hub that is reached at all holds about its degree's share of the mass that is still on its
    way, the ``density``. Counting that keeps hubs in the list where walks mix fast.
    """
    _, _, residual, moved, degree, score = met
    new, stay = np.empty(used, np.float32), np.float32(restart)
    for i in range(used):
        rest = min(residual[i], np.float32(density) * degree[i])
        new[i] = stay * (moved[i] + residual[i]) + (np.float32(1) - stay) * rest
    bar, count, change = kth_largest(new[1:], k), 0, 0.0
    for i in range(1, used):
        if new[i] >= bar:
            count += 1
            change += 1 if score[i] < cutoff else min(abs(1 - score[i] / new[i]), 1)
        score[i] = new[i]
    return bar, change / count


@kernel
def _pull(
    rowptr: Array,
    col: Array,
    holes: Holes,
    met: _Met,
    used: int,
    k: int,
    restart: float,
    most_degree: float,
) -> None:
    """Adds one more step, from the contenders' side. It tells near neighbours apart."""
    slot, node, residual, _, degree, score = met
    bar = kth_largest(score[1:used], 2 * k)
    for i in range(1, used):
        if score[i] >= bar and degree[i] <= most_degree:
            hole, inflow = holes_before(holes, rowptr[node[i]]), 0.0
            for e in range(rowptr[node[i]], rowptr[node[i] + 1]):
                if e == holes.position[hole]:
                    hole += 1
                elif slot[col[e]]:
                    inflow += residual[slot[col[e]]] / degree[slot[col[e]]]
            score[i] += restart * (1 - restart) * inflow
