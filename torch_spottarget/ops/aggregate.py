"""Gather, combine and scatter in one pass: the message passing of every layer.

On CPU no ``edges x width`` tensor is ever built, forward or backward. The plain path beside it
runs on any device and is the oracle of the fused one.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch_geometric.utils import scatter

from torch_spottarget.graph.jit import Array, ids, inlined, kernel, thread_map
from torch_spottarget.ops.fusing import can_fuse, matrix, num_parts, owns, zeros
from torch_spottarget.ops.simd import (
    LANES,
    conjugate,
    fma,
    if_greater,
    load,
    rotate,
    splat,
    store,
    total,
)

MESSAGES = ("mul", "add", "rotate")
AGGREGATIONS = ("sum", "mean", "max")
_MUL, _ADD, _ROTATE, _COPY = range(4)
_SUM, _MAX, _COUNT_TIES = range(3)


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
    if not (fused and can_fuse(x, weight, relation)):
        out = x.index_select(0, source)
        if relation is not None and relation_index is not None:
            out = _combine(out, relation.index_select(0, relation_index), message)
        if weight is not None:
            out = (out.unflatten(1, (weight.size(1), -1)) * weight[..., None]).flatten(1)
        return scatter(out, target, 0, num_targets, aggr)

    kind = _COPY if relation is None else MESSAGES.index(message)
    edges = ids(source), ids(target), ids(source if relation_index is None else relation_index)
    out = _Aggregate.apply(x, weight, relation, edges, num_targets, kind, aggr == "max")
    if aggr == "mean":
        out = out / torch.bincount(target, minlength=num_targets).clamp_(min=1)[:, None]
    return out


def gather_rows(table: Tensor, index: Tensor, fused: bool = True) -> Tensor:
    """``table[index]``, whose backward pass on CPU is several times faster than torch's."""
    rows = torch.arange(len(index), device=index.device)
    return aggregate(table, (index, rows), len(index), fused=fused)


def _combine(x: Tensor, relation: Tensor, message: str) -> Tensor:
    if message != "rotate":
        return x * relation if message == "mul" else x + relation
    a, b, c, d = x[:, ::2], x[:, 1::2], relation[:, ::2], relation[:, 1::2]
    return torch.stack([a * c - b * d, a * d + b * c], 2).flatten(1)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        relation: Tensor | None,
        edges: tuple[Array, Array, Array],
        num_targets: int,
        kind: int,
        is_max: bool,
    ) -> Tensor:
        ctx.edges, ctx.kind = edges, kind
        ctx.heads = 1 if weight is None else weight.size(1)
        ctx.parts = num_parts(len(edges[0]) * x.size(1))
        out = zeros(x, num_targets, x.size(1))
        if is_max:
            out[edges[1]] = -torch.inf
        _Aggregate.scatter(ctx, (x, weight, relation), _MAX if is_max else _SUM, None, out)
        ctx.save_for_backward(x, weight, relation, out.clone() if is_max else None)
        return out

    @staticmethod
    def scatter(ctx: Any, inputs: Any, mode: int, best: Tensor | None, out: Tensor) -> None:
        x, weight, relation = inputs
        rows = [matrix(tensor, x, ctx.heads) for tensor in (x, relation, best, out)]
        args = *ctx.edges, matrix(weight, x), ctx.kind, mode, *rows
        thread_map(lambda part: _forward(*args, part, ctx.parts), range(ctx.parts))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, relation, best = ctx.saved_tensors
        if best is not None:  # Equal messages share the gradient, as they do in torch.
            ties = torch.zeros_like(best)
            _Aggregate.scatter(ctx, (x, weight, relation), _COUNT_TIES, best, ties)
            grad = grad / ties.clamp_(min=1)
        needs_x, needs_weight, needs_relation = ctx.needs_input_grad[:3]
        grad_x = zeros(x, *x.shape) if needs_x else None
        grad_weight = x.new_empty(weight.shape) if needs_weight else None
        rows = [matrix(tensor, x, ctx.heads) for tensor in (x, relation, best, grad, grad_x)]
        args = *ctx.edges, matrix(weight, x), ctx.kind, *rows, matrix(grad_weight, x)

        def run(part: int) -> Any:
            grad_relation = zeros(x, *relation.shape) if needs_relation else None
            _backward(*args, matrix(grad_relation, x), part, ctx.parts)
            return grad_relation

        first, *others = thread_map(run, range(ctx.parts))
        return grad_x, grad_weight, sum(others, first) if needs_relation else None, *[None] * 4


@inlined
def _message(kind: int, x: Any, relation: Any) -> Any:
    if kind == _MUL:
        return x * relation
    return x + relation if kind == _ADD else rotate(x, relation)


@kernel
def _forward(
    source: Array,
    target: Array,
    relation_index: Array,
    weight: Array,
    kind: int,
    mode: int,
    x: Array,
    relation: Array,
    best: Array,
    out: Array,
    part: int,
    parts: int,
) -> None:
    heads = weight.shape[1]
    one, nothing = splat(x, 1), splat(x, 0)
    for e in range(len(source)):
        if not owns(target[e], part, parts):
            continue
        for head in range(heads):
            s, t, r = source[e] * heads + head, target[e] * heads + head, relation_index[e]
            scale = splat(x, weight[e, head]) if len(weight) else one
            for j in range(0, x.shape[1], LANES):
                value, old = load(x, s, j), load(out, t, j)
                if kind != _COPY:
                    value = _message(kind, value, load(relation, r, j))
                if mode == _SUM:
                    new = fma(value, scale, old)
                elif mode == _MAX:
                    new = if_greater(old, value * scale, old, value * scale)
                else:
                    new = old + if_greater(load(best, t, j), value * scale, nothing, one)
                store(out, t, j, new)


@kernel
def _backward(
    source: Array,
    target: Array,
    relation_index: Array,
    weight: Array,
    kind: int,
    x: Array,
    relation: Array,
    best: Array,
    grad: Array,
    grad_x: Array,
    grad_weight: Array,
    grad_relation: Array,
    part: int,
    parts: int,
) -> None:
    heads = weight.shape[1]
    one, nothing = splat(x, 1), splat(x, 0)
    for e in range(len(source)):
        if not owns(source[e], part, parts):
            continue
        for head in range(heads):
            s, t, r = source[e] * heads + head, target[e] * heads + head, relation_index[e]
            scale = splat(x, weight[e, head]) if len(weight) else one
            dot = nothing
            for j in range(0, x.shape[1], LANES):
                state, g = load(x, s, j), load(grad, t, j)
                other = one if kind == _COPY else load(relation, r, j)
                value = state if kind == _COPY else _message(kind, state, other)
                if len(best):
                    g = if_greater(load(best, t, j), value * scale, nothing, g)
                dot = fma(g, value, dot)
                to_x = to_relation = g * scale
                if kind == _MUL:
                    to_x, to_relation = to_x * other, to_x * state
                elif kind == _ROTATE:
                    to_x, to_relation = (
                        rotate(to_x, conjugate(other)),
                        rotate(to_x, conjugate(state)),
                    )
                if len(grad_x):
                    store(grad_x, s, j, load(grad_x, s, j) + to_x)
                if len(grad_relation):
                    store(grad_relation, r, j, load(grad_relation, r, j) + to_relation)
            if len(grad_weight):
                grad_weight[e, head] = total(dot)
