"""Attention logits on edges, from projections made once a node and once a relation."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from torch_spottarget.graph.jit import Array, ids, kernel, thread_map
from torch_spottarget.ops.fusing import can_fuse, matrix, num_parts, owns, zeros
from torch_spottarget.ops.simd import LANES, fma, if_greater, load, splat, store, total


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
    if fused and can_fuse(left, right, vector):
        return _EdgeLogits.apply(left, right, vector, ids(left_index), ids(right_index), slope)
    hidden = left.index_select(0, left_index) + right.index_select(0, right_index)
    return (F.leaky_relu(hidden, slope).unflatten(1, vector.shape) * vector).sum(2)


class _EdgeLogits(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, left: Tensor, right: Tensor, vector: Tensor, i: Array, j: Array, slope: float
    ) -> Tensor:
        ctx.save_for_backward(left, right, vector)
        ctx.edges, ctx.parts = (i, j, slope), num_parts(len(i) * left.size(1))
        out = left.new_empty(len(i), len(vector))
        args = *ctx.edges, *_tables(left, right, vector), out.numpy()
        thread_map(lambda part: _forward(*args, part, ctx.parts), range(ctx.parts))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right, vector = ctx.saved_tensors
        args = *ctx.edges, *_tables(left, right, vector), matrix(grad, left)
        grad_left = zeros(left, *left.shape)

        def run(part: int) -> tuple[Tensor, Tensor]:
            own = zeros(left, *right.shape), zeros(left, *vector.shape)
            _backward(*args, *_tables(grad_left, *own), part, ctx.parts)
            return own

        shares = zip(*thread_map(run, range(ctx.parts)), strict=True)
        return grad_left, *(sum(others, first) for first, *others in shares), None, None, None


def _tables(left: Tensor, right: Tensor, vector: Tensor) -> tuple[Array, Array, Array]:
    return matrix(left, left, len(vector)), matrix(right, left, len(vector)), matrix(vector, left)


@kernel
def _forward(
    left_index: Array,
    right_index: Array,
    slope: float,
    left: Array,
    right: Array,
    vector: Array,
    out: Array,
    part: int,
    parts: int,
) -> None:
    heads, nothing, leak = len(vector), splat(left, 0), splat(left, slope)
    for e in range(len(out) * part // parts, len(out) * (part + 1) // parts):
        for head in range(heads):
            a, b = left_index[e] * heads + head, right_index[e] * heads + head
            dot = nothing
            for j in range(0, left.shape[1], LANES):
                z = load(left, a, j) + load(right, b, j)
                dot = fma(if_greater(z, nothing, z, z * leak), load(vector, head, j), dot)
            out[e, head] = total(dot)


@kernel
def _backward(
    left_index: Array,
    right_index: Array,
    slope: float,
    left: Array,
    right: Array,
    vector: Array,
    grad: Array,
    grad_left: Array,
    grad_right: Array,
    grad_vector: Array,
    part: int,
    parts: int,
) -> None:
    heads, nothing, leak = len(vector), splat(left, 0), splat(left, slope)
    for e in range(len(grad)):
        if not owns(left_index[e], part, parts):
            continue
        for head in range(heads):
            a, b = left_index[e] * heads + head, right_index[e] * heads + head
            outer = splat(left, grad[e, head])
            for j in range(0, left.shape[1], LANES):
                z = load(left, a, j) + load(right, b, j)
                g = if_greater(z, nothing, outer, outer * leak)
                store(grad_vector, head, j, fma(g, z, load(grad_vector, head, j)))
                g = g * load(vector, head, j)
                store(grad_left, a, j, load(grad_left, a, j) + g)
                store(grad_right, b, j, load(grad_right, b, j) + g)
