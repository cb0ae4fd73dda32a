"""Gather, combine and scatter in one pass: the message passing of every layer.

Memory does not grow with ``edges x width``, forward or backward. The plain path beside it builds
such tensors, and is the oracle of the fused one.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch_geometric.utils import scatter

from torch_spottarget.ops.edge_loops import edge_loops
from torch_spottarget.ops.edges_torch import messages
from torch_spottarget.ops.fusing import COPY, COUNT_TIES, MAX, SUM, Edges, zeros

MESSAGES = ("mul", "add", "rotate")
AGGREGATIONS = ("sum", "mean", "max")


def aggregate(
    x: Tensor,
    edge_index: Tensor | tuple[Tensor, Tensor],
    num_targets: int,
    *,
    weight: Tensor | None = None,
    relation: Tensor | None = None,
    relation_index: Tensor | None = None,
    message: str = "mul",
    aggr: str = "sum",
    fused: bool = True,
) -> Tensor:
    """``out[t] = aggr(weight[e] * message(x[s], relation[relation_index[e]]))``, ``e = (s, t)``.

    The caller checks the ids. A target without edges gets zeros.

    Args:
        x: ``[N, D]``.
        edge_index: ``[2, E]``.
        weight: ``[E, H]``, one weight for each of ``H`` equal parts (heads) of ``D``.
        relation: ``[T, D]``, with one head only. Without it the message is ``x[s]``.
        relation_index: ``[E]``.
        message: ``"mul"``, ``"add"``, or ``"rotate"``: the product of complex numbers, each
            stored in two neighbouring columns.
        aggr: ``"sum"``, ``"mean"`` or ``"max"``.
        fused: Whether to take the fused path where there is one.

    Returns:
        ``[num_targets, D]``.
    """
    source, target = edge_index
    index = source if relation_index is None else relation_index
    kind = COPY if relation is None else MESSAGES.index(message)
    loops = edge_loops(x, weight, relation) if fused else None
    if loops is None:
        rows = None if relation is None else relation.index_select(0, index)
        out = messages(x.index_select(0, source), weight, rows, kind)
        return scatter(out, target, 0, num_targets, aggr)

    if aggr == "mean":
        share = torch.bincount(target).to(x.dtype).reciprocal_().index_select(0, target)[:, None]
        weight = share if weight is None else weight * share
    edges = source, target, index
    return _Aggregate.apply(x, weight, relation, loops, edges, num_targets, kind, aggr == "max")


def gather_rows(table: Tensor, index: Tensor, fused: bool = True) -> Tensor:
    """``table[index]``, whose backward pass on CPU is several times faster than torch's."""
    rows = torch.arange(len(index), device=index.device)
    return aggregate(table, (index, rows), len(index), fused=fused)


def scale_rows(x: Tensor, table: Tensor, index: Tensor, fused: bool = True) -> Tensor:
    """``x * table[index]``, in one pass."""
    rows = torch.arange(len(x), device=x.device)
    return aggregate(x, (rows, rows), len(x), relation=table, relation_index=index, fused=fused)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        relation: Tensor | None,
        loops: ModuleType,
        edges: Edges,
        num_targets: int,
        kind: int,
        is_max: bool,
    ) -> Tensor:
        ctx.loops, ctx.edges, ctx.kind = loops, edges, kind
        out = zeros(x, num_targets, x.size(1))
        if is_max:
            reached = out.new_zeros(num_targets).index_fill_(0, edges[1], -torch.inf)
            out += reached[:, None]
        loops.scatter(edges, (x, weight, relation), kind, MAX if is_max else SUM, None, out)
        ctx.save_for_backward(x, weight, relation, out.clone() if is_max else None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, best = ctx.saved_tensors
        if best is not None:  # Equal messages share the gradient, as they do in torch.
            ties = zeros(best, *best.shape)
            ctx.loops.scatter(ctx.edges, inputs, ctx.kind, COUNT_TIES, best, ties)
            grad = grad / ties.clamp_(min=1)
        grads = [
            zeros(grad, *tensor.shape) if needed else None
            for tensor, needed in zip(inputs, ctx.needs_input_grad, strict=False)
        ]
        ctx.loops.scatter_backward(ctx.edges, inputs, ctx.kind, best, grad, grads)
        return *grads, *[None] * 5
