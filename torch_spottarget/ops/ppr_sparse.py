"""PPR's inner loop on any device: sparse matrix products, by torch's CSR or by ``torch_sparse``."""

import warnings
from typing import Any

import torch
import torch_geometric.typing
from torch import Tensor

from torch_spottarget.graph.adjacency import MAX_NODES, Adjacency
from torch_spottarget.graph.jit import Array, array
from torch_spottarget.ops.top_k import as_key, sample_for_cutoff


class SparseSolver:
    """The walk matrix ``(1 - restart) * A D^-1``, built once for each precision."""

    def __init__(
        self, graph: Adjacency, restart: float, omega: float, backend: str, device: torch.device
    ) -> None:
        self.rowptr = torch.from_numpy(graph.rowptr).to(device)
        self.col = torch.from_numpy(graph.col).to(device, torch.long)
        self.degree = self.rowptr.diff()
        self.restart, self.omega, self.backend, self.device = restart, omega, backend, device
        budget = 2**22 if device.type == "cpu" else 2**26
        self.block_size = min(1024, max(1, budget // graph.num_rows))
        self._matrices: dict[torch.dtype, Any] = {}

    def start(self, source: Tensor, dtype: torch.dtype, zero: float) -> "Products":
        if dtype not in self._matrices:
            self._matrices[dtype] = self._matrix(dtype)
        source = source.to(self.device)
        inflow = torch.zeros(len(self.degree), len(source), dtype=dtype, device=self.device)
        mass = torch.where(self.degree[source] > 0, inflow.new_tensor(self.restart), 1.0)
        inflow.scatter_(0, source[None], mass[None])
        return Products(self._matrices[dtype], inflow, self.omega, zero)

    def _matrix(self, dtype: torch.dtype) -> Any:
        value = (1 - self.restart) / self.degree[self.col].to(dtype)
        size = (len(self.degree),) * 2
        if self.backend == "torch_sparse":
            return torch_geometric.typing.SparseTensor(
                rowptr=self.rowptr, col=self.col, value=value, sparse_sizes=size, is_sorted=True
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            return torch.sparse_csr_tensor(
                self.rowptr, self.col, value, size, check_invariants=False
            )


class Products:
    """An :class:`~torch_spottarget.ops.ppr.Iteration` by second-order Richardson steps.

    Two such steps are one over-relaxed sweep on two copies of the graph that feed each other.
    """

    def __init__(self, matrix: Any, inflow: Tensor, omega: float, zero: float) -> None:
        self.matrix, self.inflow, self.omega, self.zero = matrix, inflow, omega, zero
        self.previous = self.state = inflow
        self._frozen: Tensor | None = None

    def sweep(self, count: int) -> None:
        before = self.state
        for _ in range(2 * count):
            new = (self.matrix @ self.state).add_(self.inflow).lerp_(self.previous, 1 - self.omega)
            self.previous, self.state = self.state, torch.threshold_(new, self.zero, 0)
        if self._frozen is not None:
            self.state = torch.where(self._frozen, before, self.state)

    def change(self, floor: Array) -> Array:
        old = self.state
        self.sweep(1)
        return array(((self.state - old).abs_() / torch.maximum(old, old.new_tensor(floor))).sum(0))

    def freeze(self, done: Array) -> None:
        self._frozen = torch.as_tensor(done, device=self.state.device)

    def cutoff(self, k: int) -> Array:
        stride, wanted = sample_for_cutoff(k)
        sample = self.state[::stride].t()
        return array(sample.topk(min(wanted, sample.size(1)), sorted=False).values.amin(1))

    def scores(self) -> Tensor:
        return self.state.t().contiguous()

    def best(self, floor: Array, index: Tensor, score: Tensor) -> Array:
        exact = self.scores().double()
        keys = as_key(exact.view(torch.long), torch.arange(exact.size(1), device=exact.device))
        keys, nodes = keys.masked_fill_(exact == 0, 0).topk(min(index.size(1), exact.size(1)))
        exact = (keys & ~MAX_NODES).view(torch.float64)
        index.fill_(-1)[:, : keys.size(1)] = nodes.masked_fill_(keys == 0, -1)
        score.zero_()[:, : keys.size(1)] = exact
        return array(exact.masked_fill(keys == 0, 1).amin(1))
