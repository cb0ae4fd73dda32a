"""PPR's inner loop on CPU: in-place sweeps over 16 sources at a time.

A node's 16 scores fill one cache line. Nodes are sorted by degree, which keeps the hubs in cache
and makes the length of the neighbour loop predictable. The state is ``score / degree``, so that
an update is a plain sum over the neighbours.
"""

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.adjacency import MAX_NODES, Adjacency, group_by
from torch_spottarget.graph.jit import Array, array, ids, kernel
from torch_spottarget.ops.simd import (
    LANES,
    fma,
    greater_bits,
    if_greater,
    load,
    lowest_bit,
    splat,
    store,
)


def sample_for_cutoff(k: int) -> tuple[int, int]:
    """A stride over the nodes, and the rank in that sample of a score a little below the k-th."""
    # About 128 of the top k are in the sample; 40% more is 4 standard deviations of margin.
    stride = max(1, k // 128)
    return stride, k if stride == 1 else int(1.4 * k / stride)


class SweepSolver:
    """The graph in degree order."""

    block_size = LANES
    device = torch.device("cpu")

    def __init__(self, graph: Adjacency, restart: float, omega: float) -> None:
        degree = graph.degree
        top = int(degree.max())
        _, self.order = group_by(top - degree, top + 1, np.arange(len(degree), dtype=np.int32))
        self.rank, self.rowptr, self.col = _renumber(graph.rowptr, graph.col, self.order)
        self.degree = np.maximum(degree[self.order], 1).astype(np.float32)
        self.linked = int(np.count_nonzero(degree))
        self.restart, self.omega = restart, omega

    def start(self, source: Tensor, dtype: torch.dtype, zero: float) -> "Sweeps":
        return Sweeps(self, source, dtype, zero)


class Sweeps:
    """An :class:`~torch_spottarget.ops.ppr.Iteration` over one block of sources."""

    def __init__(self, solver: SweepSolver, source: Tensor, dtype: torch.dtype, zero: float):
        self.solver, self.zero, self.size = solver, zero, len(source)
        # torch aligns to the cache line, and NumPy does not.
        self.state = torch.empty(len(solver.order), LANES, dtype=dtype).numpy()
        self.state.fill(0)
        row = solver.rank[ids(source)].astype(np.int64)
        self.state[row, np.arange(len(row))] = (
            row >= solver.linked
        )  # An isolated node keeps it all.
        rows, slot = np.unique(row, return_inverse=True)
        self.rows = np.append(rows, -1)
        self.inflow = np.zeros((len(rows), LANES), self.state.dtype)
        self.inflow[slot, np.arange(len(row))] = solver.omega * solver.restart / solver.degree[row]

    def sweep(self, count: int) -> None:
        self._run(count, np.empty((0, LANES), self.state.dtype))

    def change(self, floor: Tensor) -> Tensor:
        return torch.from_numpy(self._run(1, self._lanes(array(floor), 1))[0, : self.size])

    def cutoff(self, k: int) -> Tensor:
        stride, wanted = sample_for_cutoff(k)
        floor = _cutoff(self.state, self.solver.degree, stride, wanted, self.zero)
        return torch.from_numpy(floor[0, : self.size])

    def scores(self) -> Tensor:
        return torch.from_numpy(
            _scores(self.state, self.solver.degree, self.solver.rank, self.size)
        )

    def best(self, k: int, floor: Tensor, wanted: Tensor) -> Tensor:
        lanes = wanted.numpy()
        graph = self.state, self.solver.degree, self.solver.order
        keys = np.empty((LANES, len(self.state)), np.int64)
        count = _collect(*graph, self._lanes(np.where(lanes, array(floor), np.inf), np.inf), keys)
        short = lanes & (count[: self.size] < k)
        if short.any():
            more = _collect(*graph, self._lanes(np.where(short, 0, np.inf), np.inf), keys)
            count = np.maximum(count, more)
        out = np.zeros((lanes.sum(), k), np.int64)
        for row, lane in zip(out, np.flatnonzero(lanes), strict=True):
            found = keys[lane, : count[lane]]
            found.sort()
            row[: len(found)] = found[::-1][:k]
        return torch.from_numpy(out)

    def _lanes(self, values: Array, padding: float) -> Array:
        out = np.full((1, LANES), padding, self.state.dtype)
        out[0, : self.size] = values
        return out

    def _run(self, count: int, floor: Array) -> Array:
        s = self.solver
        weights = 1 - s.omega, s.omega * (1 - s.restart), self.zero
        rowptr = s.rowptr[: s.linked + 1]
        return _sweep(rowptr, s.col, self.state, self.rows, self.inflow, *weights, count, floor)


@kernel
def _renumber(rowptr: Array, col: Array, order: Array) -> tuple[Array, Array, Array]:
    rank = np.empty(len(order), np.uint32)
    for i in range(len(order)):
        rank[order[i]] = i
    new_ptr = np.zeros(len(rowptr), np.uint32)
    new_col = np.empty(len(col), np.uint32)
    count = 0
    for i in range(len(order)):
        for e in range(rowptr[order[i]], rowptr[order[i] + 1]):
            new_col[count] = rank[col[e]]
            count += 1
        new_ptr[i + 1] = count
    return rank, new_ptr, new_col


@kernel
def _sweep(
    rowptr: Array,
    col: Array,
    state: Array,
    rows: Array,
    inflow: Array,
    stay: float,
    move: float,
    zero: float,
    count: int,
    floor: Array,
) -> Array:
    nothing, small = splat(state, 0), splat(state, zero)
    change = nothing
    for _ in range(count):
        source = 0
        for v in range(len(rowptr) - 1):
            degree = np.int64(rowptr[v + 1]) - np.int64(rowptr[v])
            around = nothing
            for e in range(rowptr[v], rowptr[v + 1]):
                around = around + load(state, col[e], 0)
            old = load(state, v, 0)
            new = fma(around, splat(state, move / degree), old * splat(state, stay))
            if v == rows[source]:
                new = new + load(inflow, source, 0)
                source += 1
            # Over-relaxation can overshoot below zero, and denormal numbers are slow.
            new = if_greater(new, small, new, nothing)
            store(state, v, 0, new)
            if len(floor):
                least = load(floor, 0, 0) * splat(state, 1 / degree)
                step = if_greater(new, old, new - old, old - new)
                change = change + step / if_greater(old, least, old, least)
    out = np.empty((1, LANES), state.dtype)
    store(out, 0, 0, change)
    return out


@kernel
def _cutoff(state: Array, degree: Array, stride: int, wanted: int, zero: float) -> Array:
    """Bisects on the logarithm for a score that ``wanted`` of every ``stride``-th node exceed."""
    low, high = np.full(LANES, np.log(zero)), np.zeros(LANES)
    guess, count = np.empty((1, LANES), state.dtype), np.empty((1, LANES), state.dtype)
    one, nothing = splat(state, 1), splat(state, 0)
    for _ in range(int(np.log2(-20 * np.log(zero))) + 1):
        for lane in range(LANES):
            guess[0, lane] = np.exp((low[lane] + high[lane]) / 2)
        bar, above = load(guess, 0, 0), nothing
        for v in range(0, len(state), stride):
            above = above + if_greater(
                load(state, v, 0) * splat(state, degree[v]), bar, one, nothing
            )
        store(count, 0, 0, above)
        for lane in range(LANES):
            bound = low if count[0, lane] >= wanted else high
            bound[lane] = (low[lane] + high[lane]) / 2
    for lane in range(LANES):
        guess[0, lane] = 0.9 * np.exp(low[lane])  # Scores still move in the sweep that follows.
    return guess


@kernel
def _collect(state: Array, degree: Array, order: Array, floor: Array, keys: Array) -> Array:
    count, bar = np.zeros(LANES, np.int64), load(floor, 0, 0)
    above = np.zeros(64, np.uint64)
    # 64 nodes at a time, lane by lane: a loop that ends at random costs more than its work.
    for first in range(0, len(state), 64):
        for i in range(64):
            v = min(first + i, len(state) - 1)
            bits = greater_bits(load(state, v, 0) * splat(state, degree[v]), bar)
            above[i] = bits * (v == first + i)
        for lane in range(LANES):
            found, used = np.uint64(0), count[lane]
            for i in range(64):
                found |= (above[i] >> np.uint64(lane) & np.uint64(1)) << np.uint64(i)
            while found:
                node = np.uint64(first + lowest_bit(np.int64(found)))
                found &= found - np.uint64(1)
                score = np.float64(state[node, lane] * degree[node]).view(np.int64)
                keys[lane, np.uint64(used)] = ((score + (MAX_NODES >> 1)) | MAX_NODES) - order[node]
                used += 1
            count[lane] = used
    return count


@kernel
def _scores(state: Array, degree: Array, rank: Array, size: int) -> Array:
    out = np.empty((size, len(rank)), state.dtype)
    for v in range(len(rank)):
        for lane in range(size):
            out[lane, v] = state[rank[v], lane] * degree[rank[v]]
    return out
