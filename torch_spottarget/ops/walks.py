"""Random-walk probabilities and distances between the two ends of a pair, by local searches.

Both searches start from each end and meet in the middle, and both have a budget, so a pair costs
the same on a graph of any size.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.adjacency import Adjacency
from torch_spottarget.graph.jit import Array, ids, kernel
from torch_spottarget.graph.threads import num_threads, spans, thread_map
from torch_spottarget.ops.simd import LANES, fma, if_greater, load, splat, total

STEPS = 5  # From each end.
LENGTHS = tuple(range(2, 2 * STEPS + 1))
_LEAST_SHARE = 2e-4  # A walk is not followed where less than this would reach each neighbour.
_SEARCH_EDGES = 20_000


def walk_scores(graph: Adjacency, pairs: Tensor) -> Tensor:
    """``[n, 3, len(LENGTHS)]``: for ``(u, v)``, ``(u, u)`` and ``(v, v)``, the chance that a walk
    of each length leads from the first node to the second, divided by the second's degree."""
    return _run(_walk_scores, graph, pairs, 3, len(LENGTHS))


def distances(graph: Adjacency, pairs: Tensor) -> Tensor:
    """``[n, 2]``: the hops between the ends and 1; or, past the budget, a lower bound and 0."""
    return _run(_distances, graph, pairs, 2)


def _run(function: Any, graph: Adjacency, pairs: Tensor, *shape: int) -> Tensor:
    source, target = map(ids, pairs)
    out = np.zeros((len(source), *shape), np.float32)
    thread_map(
        lambda part: function(graph.rowptr, graph.col, source[part], target[part], out[part]),
        spans(len(out), max(64, len(out) // (4 * num_threads()))),
    )
    return torch.from_numpy(out)


@kernel
def _walk(
    rowptr: Array, col: Array, start: int, slot: Array, nodes: Array, mass: Array, count: int
) -> int:
    """Replaces the ``count`` nodes of the last walk by those from ``start``; returns how many.

    ``slot`` numbers them from 1. ``mass`` has a row for each step, and then one of degrees.
    """
    for i in range(count + 1):
        slot[nodes[i]] = 0
    for step in range(STEPS + 1):
        for i in range(count + 1):
            mass[step, i] = 0
    nodes[1], slot[start], mass[0, 1], count = start, 1, 1, 1
    for step in range(STEPS):
        ahead = mass[step + 1]
        for i in range(1, count + 1):
            if mass[step, i] < _LEAST_SHARE:
                continue
            first, last = rowptr[nodes[i]], rowptr[nodes[i] + 1]
            share = mass[step, i] / np.float32(max(last - first, 1))
            if share < _LEAST_SHARE and step > 0:
                continue
            for e in range(np.uint64(first), np.uint64(last)):  # No branch to mispredict.
                node = nodes[np.uint64(count + 1)] = np.uint32(col[e])
                is_new = slot[node] == 0
                count += is_new
                place = slot[node] = np.uint32(slot[node] + count * is_new)
                ahead[place] += share
    for i in range(1, count + 1):
        mass[-1, i] = max(rowptr[nodes[i] + 1] - rowptr[nodes[i]], 1)
    return count


@kernel
def _meet(here: Array, there: Array, count: int, out: Array) -> None:
    """Joins two walks, given their masses at the same nodes. ``here`` is zero past ``count``."""
    one, half = splat(here, 1), splat(here, 0.5)
    for length in range(2, 2 * STEPS + 1):
        a, b, both = length // 2, length - length // 2, splat(here, 0)
        for i in range(0, count + 1, LANES):
            degree = load(here, STEPS + 1, i)
            ways = fma(load(here, a, i), load(there, b, i), load(here, b, i) * load(there, a, i))
            both = fma(ways, half / if_greater(degree, one, degree, one), both)
        out[length - 2] = total(both)


@kernel
def _walk_scores(rowptr: Array, col: Array, source: Array, target: Array, out: Array) -> None:
    widest = 0
    for i in range(len(source)):
        for node in (source[i], target[i]):
            widest = max(widest, rowptr[node + 1] - rowptr[node])
    size = min(len(rowptr), widest + int(STEPS / _LEAST_SHARE) + 1) + 2
    slot, nodes = np.zeros((2, len(rowptr)), np.uint32), np.zeros((2, size), np.uint32)
    mass, count = np.zeros((3, STEPS + 2, size), np.float32), np.zeros(2, np.int64)
    for i in range(len(source)):
        for side in range(2):
            start = target[i] if side else source[i]
            if i and start == nodes[side, 1]:  # Ranking candidates repeats one end.
                for j in range(out.shape[2]):
                    out[i, 1 + side, j] = out[i - 1, 1 + side, j]
                continue
            own = mass[side]
            count[side] = _walk(rowptr, col, start, slot[side], nodes[side], own, count[side])
            _meet(own, own, count[side], out[i, 1 + side])
        a = int(count[1] < count[0])
        for j in range(1, count[a] + 1):  # The other walk, at this one's nodes.
            place = slot[1 - a, nodes[a, j]]
            for step in range(1, STEPS + 1):
                mass[2, step, j] = mass[1 - a, step, place]
        _meet(mass[a], mass[2], count[a], out[i, 0])


@kernel
def _distances(rowptr: Array, col: Array, source: Array, target: Array, out: Array) -> None:
    seen = np.full(len(rowptr) - 1, -1, np.int64)  # 2 * pair + side
    queue = np.empty((2, _SEARCH_EDGES + 1), np.int32)
    done, found, cost = np.zeros(2, np.int64), np.zeros(2, np.int64), np.zeros(2, np.int64)
    for i in range(len(source)):
        for side in range(2):
            start = target[i] if side else source[i]
            queue[side, 0], seen[start] = start, 2 * i + side
            done[side], found[side], cost[side] = 0, 1, rowptr[start + 1] - rowptr[start]
        hops, met, budget = 0, source[i] == target[i], _SEARCH_EDGES
        while not met:
            side = int(cost[1] < cost[0])
            hops += 1
            budget -= cost[side]
            if budget < 0 or cost[side] == 0:
                break
            level, cost[side] = found[side], 0
            for j in range(done[side], level):
                for e in range(rowptr[queue[side, j]], rowptr[queue[side, j] + 1]):
                    node = col[e]
                    if seen[node] < 2 * i:
                        seen[node], queue[side, found[side]] = 2 * i + side, node
                        found[side] += 1
                        cost[side] += rowptr[node + 1] - rowptr[node]
                    met |= seen[node] == 2 * i + 1 - side
                if met:
                    break
            done[side] = level
        out[i, 0], out[i, 1] = hops, met
