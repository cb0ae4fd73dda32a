"""PPR's inner loop on CPU: in-place sweeps over 16 sources at a time.

A node's 16 scores fill one cache line. Nodes are sorted by degree, which keeps the hubs in cache
and makes the length of the neighbour loop predictable. The state is ``score / degree``, so that
an update is a plain sum over the neighbours.
"""

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.adjacency import Adjacency, group_by
from torch_spottarget.graph.jit import Array, ids, kernel
from torch_spottarget.graph.scratch import CPU, allocate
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
from torch_spottarget.ops.top_k import key_of, sample_for_cutoff, write_best

_ONE = np.uint64(1)


class SweepSolver:
    """The graph in degree order."""

    block_size = LANES
    device = CPU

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
        self.state = allocate(dtype, solver.device, len(solver.order), LANES).zero_().numpy()
        row, lane = solver.rank[ids(source)].astype(np.int64), np.arange(self.size)
        self.state[row, lane] = row >= solver.linked  # An isolated node keeps it all.
        self.rows = np.append(np.array(sorted(set(row.tolist()))), -1)
        self.inflow = np.zeros((len(self.rows), LANES), self.state.dtype)
        self.inflow[self.rows[:-1].searchsorted(row), lane] = solver.restart / solver.degree[row]
        self.omega = self._lanes(solver.omega, 0)

    def sweep(self, count: int) -> None:
        self._run(count, self.state[:0])

    def change(self, floor: Array) -> Array:
        return self._run(1, self._lanes(floor, 1))[0, : self.size]

    def freeze(self, done: Array) -> None:
        self.omega[0, : self.size][done] = 0

    def cutoff(self, k: int) -> Array:
        floor = _cutoff(self.state, self.solver.degree, *sample_for_cutoff(k), self.zero)
        return floor[0, : self.size]

    def scores(self) -> Tensor:
        return torch.from_numpy(
            _scores(self.state, self.solver.degree, self.solver.rank, self.size)
        )

    def best(self, floor: Array, index: Tensor, score: Tensor) -> Array:
        graph = self.state, self.solver.degree, self.solver.order
        keys, count = np.empty((LANES, len(self.state)), np.int64), np.zeros(LANES, np.int64)
        _collect(*graph, self._lanes(floor, np.inf), keys, count)
        if (short := count[: self.size] < min(index.size(1), len(self.state))).any():
            count[: self.size][short] = 0
            _collect(*graph, self._lanes(np.where(short, 0, np.inf), np.inf), keys, count)
        return write_best(keys[: self.size, : count.max()], index, score)

    def _lanes(self, values: Array | float, padding: float) -> Array:
        out = np.full((1, LANES), padding, self.state.dtype)
        out[0, : self.size] = values
        return out

    def _run(self, count: int, floor: Array) -> Array:
        s = self.solver
        graph = s.rowptr[: s.linked + 1], s.col, self.state, self.rows, self.inflow
        return _sweep(*graph, self.omega, 1 - s.restart, self.zero, count, floor)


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
    omega: Array,
    onward: float,
    zero: float,
    count: int,
    floor: Array,
) -> Array:
    nothing, small, step = splat(state, 0), splat(state, zero), load(omega, 0, 0)
    stay, known = splat(state, 1) - step, np.int64(0)
    change = move = least = nothing
    for _ in range(count):
        source = 0
        for v in range(len(rowptr) - 1):
            e, end = np.uint64(rowptr[v]), np.uint64(rowptr[v + 1])
            if np.int64(end - e) != known:  # Degrees come in long runs.
                known = np.int64(end - e)
                move = step * splat(state, onward / known)
                least = load(floor, 0, 0) * splat(state, 1 / known) if len(floor) else nothing
            even = odd = nothing  # Two sums, as each addition must wait for the one before it.
            while e + _ONE < end:
                even, odd = even + load(state, col[e], 0), odd + load(state, col[e + _ONE], 0)
                e += _ONE + _ONE
            if e < end:
                even = even + load(state, col[e], 0)
            old = load(state, v, 0)
            new = fma(even + odd, move, old * stay)
            if v == rows[source]:
                new = fma(load(inflow, source, 0), step, new)
                source += 1
            # Over-relaxation can overshoot below zero, and denormal numbers are slow.
            new = if_greater(new, small, new, nothing)
            store(state, v, 0, new)
            if len(floor):
                gap = if_greater(new, old, new - old, old - new)
                change = change + gap / if_greater(old, least, old, least)
    out = np.empty((1, LANES), state.dtype)
    store(out, 0, 0, change)
    return out


@kernel
def _cutoff(state: Array, degree: Array, stride: int, wanted: int, zero: float) -> Array:
    """Bisects on the logarithm for a score that ``wanted`` of every ``stride``-th node exceed.

    It looks at the maxima of a few times as many groups, among which the best nodes seldom meet.
    """
    size = min(4 * wanted, (len(state) + stride - 1) // stride)
    best, group = np.zeros((size, LANES), state.dtype), 0
    for v in range(0, len(state), stride):
        score, old = load(state, v, 0) * splat(state, degree[v]), load(best, group, 0)
        store(best, group, 0, if_greater(score, old, score, old))
        group = group + 1 if group + 1 < size else 0
    one, nothing = splat(state, 1), splat(state, 0)
    low, span = splat(state, zero), -np.log(zero)
    while span > 0.03:
        span /= 2
        bar, above = low * splat(state, np.exp(span)), nothing
        for i in range(size):
            above = above + if_greater(load(best, i, 0), bar, one, nothing)
        low = if_greater(splat(state, wanted), above, low, bar)
    store(best, 0, 0, low * splat(state, 0.9))  # Scores still move in the sweep that follows.
    return best[:1]


@kernel
def _collect(
    state: Array, degree: Array, order: Array, floor: Array, keys: Array, count: Array
) -> None:
    """Appends the keys above ``floor`` to each lane's, and pads all with zeros to one length."""
    above, bar = np.zeros(64, np.uint64), load(floor, 0, 0)
    # 64 nodes at a time, lane by lane: a loop that ends at random costs more than its work.
    for first in range(0, len(state), 64):
        lanes = np.uint64(0)
        for i in range(64):
            v = min(first + i, len(state) - 1)
            bits = greater_bits(load(state, v, 0) * splat(state, degree[v]), bar)
            above[i] = bits * (v == first + i)
            lanes |= above[i]
        while lanes:
            lane, found = lowest_bit(np.int64(lanes)), np.uint64(0)
            lanes, used = lanes & lanes - _ONE, count[lane]
            for i in range(64):
                found |= (above[i] >> np.uint64(lane) & _ONE) << np.uint64(i)
            while found:
                node = np.uint64(first + lowest_bit(np.int64(found)))
                found &= found - _ONE
                score = np.float64(state[node, lane] * degree[node]).view(np.int64)
                keys[lane, np.uint64(used)] = key_of(score, np.int64(order[node]))
                used += 1
            count[lane] = used
    for lane in range(LANES):
        for i in range(count[lane], count.max()):
            keys[lane, i] = 0


@kernel
def _scores(state: Array, degree: Array, rank: Array, size: int) -> Array:
    out = np.empty((size, len(rank)), state.dtype)
    for v in range(len(rank)):
        for lane in range(size):
            out[lane, v] = state[rank[v], lane] * degree[rank[v]]
    return out
