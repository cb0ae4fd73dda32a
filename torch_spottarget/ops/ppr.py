"""Personalized PageRank, batched and on demand."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
import torch_geometric.typing
from torch import Tensor

from torch_spottarget.graph.adjacency import Adjacency
from torch_spottarget.graph.checks import (
    check_choice,
    check_count,
    check_edges,
    check_ratio,
    check_vector,
)
from torch_spottarget.graph.holes import Masked
from torch_spottarget.graph.jit import Array, array
from torch_spottarget.graph.scratch import CPU, allocate
from torch_spottarget.graph.threads import spans, thread_map
from torch_spottarget.ops.devices import kernels
from torch_spottarget.ops.ppr_push import push_topk
from torch_spottarget.ops.ppr_sparse import SparseSolver
from torch_spottarget.ops.ppr_sweeps import SweepSolver
from torch_spottarget.ops.traversal import nearest_nodes

BACKENDS = ("auto", "numba", "push", "torch", "torch_sparse")
DEFAULT_TOL = 2e-2
# In a long list the misses at the cut-off average out, and it holds 99% of the exact one sooner.
LONG_LIST, LONG_LIST_TOL = 1024, 0.2
# Up to this many nodes plus edges, an exact solve costs next to nothing, and makes true ties equal.
SMALL_GRAPH = 8192
# Sweeps take a nanosecond or two for each node and edge. Past both bounds, push is far faster.
LARGE_GRAPH, LARGE_AGAINST_K = 2_000_000, 400
# A large graph with fewer nodes is dense: push meets them all at once, and cannot tell them apart.
MANY_NODES = 50_000
# The smallest score that each precision is trusted with; solvers round far smaller ones to zero.
TINY = {torch.float32: 1e-22, torch.float64: 1e-270}


class Iteration(Protocol):
    """The running solve for a block of ``Q`` sources. Arrays are ``[Q]``."""

    def sweep(self, count: int) -> None:
        """Improves the scores ``count`` times."""

    def change(self, floor: Array) -> Array:
        """Sweeps once, and sums every node's change relative to ``max(old score, floor)``."""

    def freeze(self, done: Array) -> None:
        """Leaves these sources' scores as they are from now on."""

    def cutoff(self, k: int) -> Array:
        """A score at or a little below the k-th best."""

    def scores(self) -> Tensor:
        """``[Q, N]``."""

    def best(self, floor: Array, index: Tensor, score: Tensor) -> Array:
        """Fills both ``[Q, k]`` tensors as :meth:`PPR.topk` does; returns each last exact score."""


class PPR:
    """Personalized PageRank on the undirected simple graph of ``edge_index``.

    Solves ``p = restart * s + (1 - restart) * A D^-1 p`` for many sources at once, by over-relaxed
    iteration. Each source stops by its own progress, so its result does not depend on its batch.

    Args:
        edge_index: ``[2, E]``. Direction, loops and parallel edges are ignored.
        num_nodes: The number of nodes ``N``.
        restart: The chance of jumping back to the source at each step.
        tol: The mean relative change of the wanted scores, in one sweep, at which to stop. The
            default recovers 99% of the exact top-k; 1e-9 gives the exact solution in float32.
        backend: ``"numba"`` sweeps the whole graph on CPU; ``"push"`` finds the top-k locally, to
            90% of the exact one; ``"torch"`` and ``"torch_sparse"`` multiply sparse matrices on any
            device. ``"auto"`` takes the fastest that the device has, and pushes only without a
            ``tol``, on over 50,000 nodes, where they and the stored edges exceed both two
            million and ``400 * k``.
        device: Where results are returned. Defaults to the device of ``edge_index``.

    Example:
        >>> PPR(torch.tensor([[0, 1], [1, 2]]), 3).topk(torch.tensor([0]), 2)
        (tensor([[1, 0]]), tensor([[0.4595, 0.3453]]))
    """

    def __init__(
        self,
        edge_index: Tensor | Masked,
        num_nodes: int,
        restart: float = 0.15,
        tol: float | None = None,
        backend: str = "auto",
        device: torch.device | str | None = None,
    ) -> None:
        check_count("num_nodes", num_nodes)
        check_ratio("restart", restart)
        check_choice("backend", backend, BACKENDS)
        if tol is not None and not 0 < tol < 1:
            raise ValueError(f"'tol' must lie in (0, 1), got {tol}")
        if tol is not None and backend == "push":
            raise ValueError("backend='push' stops by a rule of its own, and takes no 'tol'")
        if isinstance(edge_index, Masked):  # Already undirected and simple.
            self._masked = edge_index
        else:
            edge_index = check_edges("edge_index", edge_index, num_nodes)
            device = device or edge_index.device
            self._masked = Masked.whole(Adjacency.both_ways(edge_index, num_nodes).simple())
        self.num_nodes, self.restart = num_nodes, restart
        self.device = torch.device(device or "cpu")
        size = num_nodes + self._masked.num_entries
        small = size <= SMALL_GRAPH
        self.tol = max(tol, 1e-13) if tol else 1e-11 if small else DEFAULT_TOL
        self._long_list_tol = self.tol if tol or small else LONG_LIST_TOL
        self._dtype = torch.float32 if self.tol >= 1e-4 else torch.float64
        self.push_up_to = num_nodes if backend == "push" else 0
        if backend == "auto" and kernels(self.device) == "numba":
            backend = "numba"
            large = size > LARGE_GRAPH and num_nodes > MANY_NODES
            self.push_up_to = size // LARGE_AGAINST_K if large and not tol else 0
        elif backend == "auto":
            backend = "torch_sparse" if torch_geometric.typing.WITH_TORCH_SPARSE else "torch"
        elif backend == "torch_sparse" and not torch_geometric.typing.WITH_TORCH_SPARSE:
            raise ValueError("'backend' is 'torch_sparse', which is not installed")
        self.backend = backend
        # The best over-relaxation for a spectral radius of 1 - restart (Young, 1950).
        self._omega = 2 / (1 + math.sqrt(1 - (1 - restart) ** 2))
        self._rate = max(self._omega - 1, 0.01)

    def scores(self, source: Tensor) -> Tensor:
        """``[Q, N]``: every node's score from each of the ``Q`` nodes in ``source``."""
        source = check_vector("source", source, self.num_nodes)
        out = torch.empty(len(source), self.num_nodes, device=self.device)

        def solve(part: slice) -> None:
            out[part] = self._solve(source[part], None, self._dtype)[0].scores()

        self._blocks(solve, spans(len(source), self._solver.block_size))
        return out

    def topk(self, source: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The ``k`` best nodes from each source, best first; ties go to the lower id.

        Returns:
            ``index`` and ``score``, both ``[Q, k]``, with -1 and 0 where fewer are reachable.
        """
        source = check_vector("source", source, self.num_nodes)
        check_count("k", k)
        pushes = min(k, self.num_nodes) <= self.push_up_to
        device = CPU if pushes else self._solver.device
        index = allocate(torch.long, device, len(source), k)
        score = allocate(torch.float32, device, len(source), k)

        def solve(part: slice) -> None:
            if pushes:
                push_topk(self._masked, source[part], self.restart, index[part], score[part])
            else:
                self._topk(source[part], self._dtype, index[part], score[part])

        self._blocks(solve, spans(len(source), 2 if pushes else self._solver.block_size))
        return index.to(self.device), score.to(self.device)

    @cached_property
    def _graph(self) -> Adjacency:
        return self._masked.compact()

    @cached_property
    def _solver(self) -> SweepSolver | SparseSolver:
        if self.backend in ("numba", "push"):
            return SweepSolver(self._graph, self.restart, self._omega)
        return SparseSolver(self._graph, self.restart, self._omega, self.backend, self.device)

    def _blocks(self, solve: Callable[[slice], None], parts: list[slice]) -> None:
        if self.backend in ("numba", "push"):
            thread_map(solve, parts)
        else:  # Sparse products bring their own threads.
            for part in parts:
                solve(part)

    def _topk(self, source: Tensor, dtype: torch.dtype, index: Tensor, score: Tensor) -> None:
        k = min(index.size(1), self.num_nodes)
        iteration, floor = self._solve(source, k, dtype)
        # Along a path, scores leave float32 after 100 hops, and float64 after 1,000.
        rows = np.flatnonzero(iteration.best(floor, index, score) < 10 * k * TINY[dtype]).tolist()
        if rows and dtype == torch.float32:
            again = index[rows], score[rows]
            self._topk(source[rows], torch.float64, *again)
            index[rows], score[rows] = again
            return
        for row in rows:
            found = index[row][index[row] >= 0].cpu().numpy()
            near = nearest_nodes(self._graph.rowptr, self._graph.col, int(source[row]), k)
            rest = near[~np.isin(near, found)][: k - len(found)]
            index[row, len(found) : len(found) + len(rest)] = torch.from_numpy(rest)

    def _solve(self, source: Tensor, k: int | None, dtype: torch.dtype) -> tuple[Iteration, Array]:
        """Iterates until each source's top ``k``, or all scores, settle. With the cut-offs."""
        tiny, tol = TINY[dtype], self._long_list_tol if k and k >= LONG_LIST else self.tol
        iteration: Iteration = self._solver.start(source, dtype, tiny * 1e-8)
        floor = np.full(len(source), tiny)
        limit = 4 * math.log(tiny * tol) / math.log(self._rate)
        done, count = 0, math.ceil(math.log(tol) / math.log(self._rate)) + 2
        while True:
            iteration.sweep(count)
            if k is not None:
                floor = np.maximum(iteration.cutoff(k), tiny)
            size = k or array((iteration.scores() > 0).sum(1))
            settled = iteration.change(floor) <= tol * (1 - self._rate) * size
            done += count + 1
            if settled.all() or done > limit:
                return iteration, floor
            iteration.freeze(settled)
            count = done // 5
