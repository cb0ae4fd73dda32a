"""Personalized PageRank, batched and on demand."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
import torch_geometric.typing
from torch import Tensor

from torch_spottarget.graph.adjacency import MAX_NODES, Adjacency
from torch_spottarget.graph.checks import (
    check_choice,
    check_count,
    check_edges,
    check_ratio,
    check_vector,
)
from torch_spottarget.graph.holes import Masked
from torch_spottarget.graph.jit import own_threads, spans, thread_map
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
# The smallest score that each precision is trusted with; solvers round far smaller ones to zero.
TINY = {torch.float32: 1e-22, torch.float64: 1e-270}


class Iteration(Protocol):
    """The running solve for a block of ``Q`` sources. Tensors are ``[Q]`` unless noted."""

    def sweep(self, count: int) -> None:
        """Improves the scores ``count`` times."""

    def change(self, floor: Tensor) -> Tensor:
        """Sweeps once, and sums every node's change relative to ``max(old score, floor)``."""

    def cutoff(self, k: int) -> Tensor:
        """A score at or a little below the k-th best."""

    def scores(self) -> Tensor:
        """``[Q, N]``."""

    def best(self, k: int, floor: Tensor, wanted: Tensor) -> Tensor:
        """``[wanted.sum(), k]``: the largest keys, descending, and 0 for a score of zero.

        A key is a float64 score rounded to 23 bits of mantissa, with ``MAX_NODES - id`` in the 29
        bits that this frees: keys order by score, and then by the lower id.
        """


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
            ``tol``, where nodes plus stored edges exceed both two million and ``400 * k``.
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
        self._push_up_to = num_nodes if backend == "push" else 0
        if backend == "auto" and kernels(self.device) == "numba":
            backend = "numba"
            self._push_up_to = 0 if tol or size <= LARGE_GRAPH else size // LARGE_AGAINST_K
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
            def finish(iteration: Iteration, floor: Tensor, ready: Tensor) -> None:
                out[part][ready] = iteration.scores()[ready].to(out)

            self._solve(source[part], None, self._dtype, finish)

        self._blocks(solve, spans(len(source), self._solver.block_size))
        return out

    def topk(self, source: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The ``k`` best nodes from each source, best first; ties go to the lower id.

        Returns:
            ``index`` and ``score``, both ``[Q, k]``, with -1 and 0 where fewer are reachable.
        """
        source = check_vector("source", source, self.num_nodes)
        check_count("k", k)
        index = torch.full((len(source), k), -1, device=self.device)
        score = torch.zeros(len(source), k, device=self.device)
        k = min(k, self.num_nodes)

        def solve(part: slice) -> None:
            index[part, :k], score[part, :k] = self._topk(source[part], k, self._dtype)

        def push(part: slice) -> None:
            keys = push_topk(self._masked, source[part], k, self.restart)
            index[part, :k], score[part, :k] = _unpack(keys)

        if k <= self._push_up_to:
            self._blocks(push, spans(len(source), SweepSolver.block_size))
        else:
            self._blocks(solve, spans(len(source), self._solver.block_size))
        return index, score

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
            with own_threads() as threads:
                thread_map(solve, parts, threads)
        else:  # Sparse products bring their own threads.
            for part in parts:
                solve(part)

    def _topk(self, source: Tensor, k: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        keys = torch.empty(len(source), k, dtype=torch.long, device=self._solver.device)

        def finish(iteration: Iteration, floor: Tensor, ready: Tensor) -> None:
            keys[ready] = iteration.best(k, floor, ready)

        self._solve(source, k, dtype, finish)
        index, exact = _unpack(keys)
        score = exact.float()
        last = exact.gather(1, (index >= 0).sum(1, keepdim=True) - 1).view(-1)

        # Along a path, scores leave float32 after 100 hops, and float64 after 1,000.
        rows = (last < 10 * k * TINY[dtype]).nonzero().view(-1)
        if len(rows) and dtype == torch.float32:
            index[rows], score[rows] = self._topk(source[rows.to(source.device)], k, torch.float64)
        else:
            for row in rows.tolist():
                found = index[row][index[row] >= 0].cpu().numpy()
                near = nearest_nodes(self._graph.rowptr, self._graph.col, int(source[row]), k)
                rest = near[~np.isin(near, found)][: k - len(found)]
                index[row, len(found) : len(found) + len(rest)] = torch.from_numpy(rest)
        return index, score

    def _solve(
        self,
        source: Tensor,
        k: int | None,
        dtype: torch.dtype,
        finish: Callable[[Iteration, Tensor, Tensor], None],
    ) -> None:
        """Iterates until the top ``k`` (or all scores) settle, and finishes each source then."""
        tiny, tol = TINY[dtype], self._long_list_tol if k and k >= LONG_LIST else self.tol
        iteration: Iteration = self._solver.start(source, dtype, tiny * 1e-8)
        waiting = torch.ones(len(source), dtype=torch.bool, device=self._solver.device)
        floor = torch.full_like(waiting, tiny, dtype=dtype)
        limit = 4 * math.log(tiny * tol) / math.log(self._rate)
        done, count = 0, math.ceil(math.log(tol) / math.log(self._rate)) + 2
        while waiting.any():
            iteration.sweep(count)
            if k is not None:
                floor = iteration.cutoff(k).clamp_(min=tiny)
            size = k or (iteration.scores() > 0).sum(1)
            settled = iteration.change(floor) <= tol * (1 - self._rate) * size
            done += count + 1
            ready = waiting & (settled | (done > limit))
            if ready.any():
                finish(iteration, floor, ready)
            waiting &= ~ready
            count = done // 5


def _unpack(keys: Tensor) -> tuple[Tensor, Tensor]:
    index = (MAX_NODES - (keys & MAX_NODES)).masked_fill_(keys == 0, -1)
    return index, (keys & ~MAX_NODES).view(torch.float64)
