"""The loops over edges as Triton kernels: a block of edges a program, added up by atomics.

They run in Triton's interpreter and compile for sm_90, but have never run on a GPU, so they are
used only where ``SPOTTARGET_KERNELS=triton`` asks for them.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as types of its own, so only its constants have any.

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_spottarget.ops import fusing
from torch_spottarget.ops.fusing import Edges, Inputs

_MUL, _ADD, _ROTATE = (tl.constexpr(kind) for kind in (fusing.MUL, fusing.ADD, fusing.ROTATE))
_SUM, _MAX = tl.constexpr(fusing.SUM), tl.constexpr(fusing.MAX)
_VALUES_PER_PROGRAM = 2048


def scatter(
    edges: Edges, inputs: Inputs, kind: int, mode: int, best: Tensor | None, out: Tensor
) -> None:
    _launch(_scatter, _heads(inputs), out.size(1), *edges, *inputs, best, out, KIND=kind, MODE=mode)


def scatter_backward(
    edges: Edges,
    inputs: Inputs,
    kind: int,
    best: Tensor | None,
    grad: Tensor,
    grads: Sequence[Tensor | None],
) -> None:
    tensors = *edges, *inputs, best, grad, *grads
    _launch(_scatter_backward, _heads(inputs), grad.size(1), *tensors, KIND=kind)


def logits(i: Tensor, j: Tensor, slope: float, tables: Sequence[Tensor], out: Tensor) -> None:
    _launch(_logits, len(tables[2]), tables[0].size(1), i, j, *tables, out, SLOPE=slope)


def logits_backward(
    i: Tensor,
    j: Tensor,
    slope: float,
    tables: Sequence[Tensor],
    grad: Tensor,
    grads: Sequence[Tensor],
) -> None:
    tensors = i, j, *tables, grad, *grads
    _launch(_logits_backward, len(tables[2]), tables[0].size(1), *tensors, SLOPE=slope)


def _heads(inputs: Inputs) -> int:
    return 1 if inputs[1] is None else inputs[1].size(1)


def _launch(function: Any, heads: int, width: int, *tensors: Any, **constants: Any) -> None:
    """The first tensor has one entry an edge. Those that are written to are contiguous already."""
    count, columns = len(tensors[0]), triton.next_power_of_2(width // heads)
    rows = max(1, _VALUES_PER_PROGRAM // columns)
    if count:
        with torch.cuda.device_of(tensors[0]):
            function[triton.cdiv(count, rows), heads](
                *(None if tensor is None else tensor.detach().contiguous() for tensor in tensors),
                count,
                SHAPE=(rows, columns, heads, width // heads),
                **constants,
                enable_fp_fusion=False,  # A maximum is found again by its exact value.
            )


@triton.jit
def _block(count, SHAPE: tl.constexpr):
    """This program's edges, their places in a table by head, its columns, and both masks."""
    edge = tl.program_id(0).to(tl.int64) * SHAPE[0] + tl.arange(0, SHAPE[0])
    column, head = tl.arange(0, SHAPE[1])[None, :], tl.program_id(1)
    is_edge = edge < count
    mask = is_edge[:, None] & (column < SHAPE[3])
    return edge, edge * SHAPE[2] + head, head * SHAPE[3] + column, is_edge, mask


@triton.jit
def _rows(index, edge, is_edge, SHAPE: tl.constexpr):
    """Where each edge's row starts."""
    return tl.load(index + edge, is_edge, 0)[:, None] * (SHAPE[2] * SHAPE[3])


@triton.jit
def _rotate(value, partner, table, row, column, mask, SIGN: tl.constexpr):
    """Times the complex numbers of ``table`` or, with a ``SIGN`` of -1, their conjugates."""
    real = tl.load(table + row + (column - (column & 1)), mask, 0.0)
    imaginary = tl.load(table + row + (column | 1), mask, 0.0)
    return value * real + partner * imaginary * ((2 * (column & 1) - 1) * SIGN)


@triton.jit
def _message(x, s, relation, r, column, mask, KIND: tl.constexpr):
    value = tl.load(x + s + column, mask, 0.0)
    if KIND == _MUL:
        value *= tl.load(relation + r + column, mask, 0.0)
    elif KIND == _ADD:
        value += tl.load(relation + r + column, mask, 0.0)
    elif KIND == _ROTATE:
        partner = tl.load(x + s + (column ^ 1), mask, 0.0)
        value = _rotate(value, partner, relation, r, column, mask, 1)
    return value


@triton.jit
def _scatter(
    source, target, index, x, weight, relation, best, out, count,
    SHAPE: tl.constexpr, KIND: tl.constexpr, MODE: tl.constexpr,
):  # fmt: skip
    edge, cell, column, is_edge, mask = _block(count, SHAPE)
    s, r = _rows(source, edge, is_edge, SHAPE), _rows(index, edge, is_edge, SHAPE)
    place = _rows(target, edge, is_edge, SHAPE) + column
    value = _message(x, s, relation, r, column, mask, KIND)
    if weight is not None:
        value *= tl.load(weight + cell, is_edge, 0.0)[:, None]
    if MODE == _SUM:
        tl.atomic_add(out + place, value, mask, sem="relaxed")
    elif MODE == _MAX:
        tl.atomic_max(out + place, value, mask, sem="relaxed")
    else:
        is_best = value >= tl.load(best + place, mask, 0.0)
        tl.atomic_add(out + place, is_best.to(tl.float32), mask, sem="relaxed")


@triton.jit
def _incoming(grad, best, place, value, mask):
    """The gradient that reaches a weighted message."""
    out = tl.load(grad + place, mask, 0.0)
    if best is not None:
        out = tl.where(value >= tl.load(best + place, mask, 0.0), out, 0.0)
    return out


@triton.jit
def _scatter_backward(
    source, target, index, x, weight, relation, best, grad, grad_x, grad_weight, grad_relation,
    count, SHAPE: tl.constexpr, KIND: tl.constexpr,
):  # fmt: skip
    edge, cell, column, is_edge, mask = _block(count, SHAPE)
    s, r = _rows(source, edge, is_edge, SHAPE), _rows(index, edge, is_edge, SHAPE)
    t, scale = _rows(target, edge, is_edge, SHAPE), 1.0
    if weight is not None:
        scale = tl.load(weight + cell, is_edge, 0.0)[:, None]
    value = _message(x, s, relation, r, column, mask, KIND)
    g = _incoming(grad, best, t + column, value * scale, mask)
    if grad_weight is not None:
        tl.store(grad_weight + cell, tl.sum(g * value, 1), is_edge)
    to_x, to_relation = g * scale, g * scale
    if KIND == _MUL:
        to_x *= tl.load(relation + r + column, mask, 0.0)
        to_relation *= tl.load(x + s + column, mask, 0.0)
    elif KIND == _ROTATE:
        value = _message(x, s, relation, r, column ^ 1, mask, KIND)
        partner = _incoming(grad, best, t + (column ^ 1), value * scale, mask) * scale
        to_x = _rotate(to_x, partner, relation, r, column, mask, -1)
        to_relation = _rotate(to_relation, partner, x, s, column, mask, -1)
    if grad_x is not None:
        tl.atomic_add(grad_x + s + column, to_x, mask, sem="relaxed")
    if grad_relation is not None:
        tl.atomic_add(grad_relation + r + column, to_relation, mask, sem="relaxed")


@triton.jit
def _logits(i, j, left, right, vector, out, count, SHAPE: tl.constexpr, SLOPE: tl.constexpr):
    edge, cell, column, is_edge, mask = _block(count, SHAPE)
    a, b = _rows(i, edge, is_edge, SHAPE) + column, _rows(j, edge, is_edge, SHAPE) + column
    z = tl.load(left + a, mask, 0.0) + tl.load(right + b, mask, 0.0)
    direction = tl.load(vector + column, column < SHAPE[2] * SHAPE[3], 0.0)
    tl.store(out + cell, tl.sum(tl.where(z > 0, z, z * SLOPE) * direction, 1), is_edge)


@triton.jit
def _logits_backward(
    i, j, left, right, vector, grad, grad_left, grad_right, grad_vector, count,
    SHAPE: tl.constexpr, SLOPE: tl.constexpr,
):  # fmt: skip
    edge, cell, column, is_edge, mask = _block(count, SHAPE)
    a, b = _rows(i, edge, is_edge, SHAPE) + column, _rows(j, edge, is_edge, SHAPE) + column
    z = tl.load(left + a, mask, 0.0) + tl.load(right + b, mask, 0.0)
    g = tl.load(grad + cell, is_edge, 0.0)[:, None] * tl.where(z > 0, 1.0, SLOPE)
    inside = column < SHAPE[2] * SHAPE[3]  # Columns of the next head only get zeros added.
    tl.atomic_add(grad_vector + column, tl.sum(g * z, 0)[None, :], inside, sem="relaxed")
    g *= tl.load(vector + column, inside, 0.0)
    tl.atomic_add(grad_left + a, g, mask, sem="relaxed")
    tl.atomic_add(grad_right + b, g, mask, sem="relaxed")
