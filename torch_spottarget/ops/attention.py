"""Attention logits on edges, from projections made once a node and once a relation."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from torch_spottarget.ops.edge_loops import edge_loops
from torch_spottarget.ops.edges_torch import attend
from torch_spottarget.ops.fusing import zeros


def edge_logits(
    left: Tensor,
    right: Tensor,
    left_index: Tensor,
    right_index: Tensor,
    vector: Tensor,
    slope: float = 0.0,
    fused: bool = True,
) -> Tensor:
    """``vector . leaky_relu(left[left_index] + right[right_index])``, for each head.

    The caller checks the ids.

    Args:
        left: ``[N, H * C]``.
        right: ``[M, H * C]``, the smaller table: each thread keeps a copy of its gradient.
        left_index: ``[E]``.
        right_index: ``[E]``.
        vector: ``[H, C]``.

    Returns:
        ``[E, H]``.
    """
    if fused and (loops := edge_loops(left, right, vector)):
        return _EdgeLogits.apply(left, right, vector, loops, (left_index, right_index, slope))
    hidden = left.index_select(0, left_index) + right.index_select(0, right_index)
    return attend(hidden, vector, slope)


class _EdgeLogits(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        left: Tensor,
        right: Tensor,
        vector: Tensor,
        loops: ModuleType,
        edges: tuple[Tensor, Tensor, float],
    ) -> Tensor:
        ctx.save_for_backward(left, right, vector)
        ctx.loops, ctx.edges = loops, edges
        out = left.new_empty(len(edges[0]), len(vector))
        loops.logits(*edges, (left, right, vector), out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = [zeros(grad, *table.shape) for table in ctx.saved_tensors]
        ctx.loops.logits_backward(*ctx.edges, ctx.saved_tensors, grad, grads)
        return *grads, None, None
