"""The loops over edges on CPU. Each thread owns some of the rows that are written to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.jit import Array, array, ids, inlined, kernel
from torch_spottarget.graph.threads import num_parts, thread_map
from torch_spottarget.ops.fusing import (
    ADD,
    COPY,
    MAX,
    MUL,
    ROTATE,
    SUM,
    Edges,
    Inputs,
)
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

_NO_ROWS = {
    dtype: torch.empty(0, 1, dtype=dtype).numpy() for dtype in (torch.float32, torch.float64)
}


def scatter(
    edges: Edges, inputs: Inputs, kind: int, mode: int, best: Tensor | None, out: Tensor
) -> None:
    """Adds the messages to ``out``, keeps their maximum, or counts those that equal ``best``."""
    x, weight, relation = inputs
    heads, parts = 1 if weight is None else weight.size(1), num_parts(len(edges[0]) * x.size(1))
    rows = [_matrix(tensor, x, heads) for tensor in (x, relation, best, out)]
    args = *map(ids, edges), _matrix(weight, x), kind, mode, *rows
    thread_map(lambda part: _scatter(*args, part, parts), range(parts))


def scatter_backward(
    edges: Edges,
    inputs: Inputs,
    kind: int,
    best: Tensor | None,
    grad: Tensor,
    grads: Sequence[Tensor | None],
) -> None:
    """Adds to those ``grads`` of the ``inputs`` that are wanted."""
    (x, weight, relation), (grad_x, grad_weight, grad_relation) = inputs, grads
    heads, parts = 1 if weight is None else weight.size(1), num_parts(len(edges[0]) * x.size(1))
    rows = [_matrix(tensor, x, heads) for tensor in (x, relation, best, grad, grad_x)]
    args = *map(ids, edges), _matrix(weight, x), kind, *rows, _matrix(grad_weight, x)
    own = _copies(_matrix(grad_relation, x), parts)
    thread_map(lambda part: _scatter_backward(*args, own[part], part, parts), range(parts))
    _merge(own)


def logits(i: Tensor, j: Tensor, slope: float, tables: Sequence[Tensor], out: Tensor) -> None:
    """Fills ``out`` with the attention logits."""
    parts = num_parts(len(i) * tables[0].size(1))
    args = ids(i), ids(j), slope, *_tables(*tables), out.numpy()
    thread_map(lambda part: _logits(*args, part, parts), range(parts))


def logits_backward(
    i: Tensor,
    j: Tensor,
    slope: float,
    tables: Sequence[Tensor],
    grad: Tensor,
    grads: Sequence[Tensor],
) -> None:
    """Adds to the ``grads`` of the ``tables``."""
    parts, (left, *shared) = num_parts(len(i) * tables[0].size(1)), _tables(*grads)
    args = ids(i), ids(j), slope, *_tables(*tables), _matrix(grad, grad), left
    right, vector = (_copies(table, parts) for table in shared)
    thread_map(lambda p: _logits_backward(*args, right[p], vector[p], p, parts), range(parts))
    _merge(right)
    _merge(vector)


def _matrix(tensor: Tensor | None, like: Tensor, heads: int = 1) -> Array:
    """``[N, heads * C]`` as an ``[N * heads, C]`` array, and ``None`` as one without rows."""
    if tensor is None:
        return _NO_ROWS[like.dtype]
    return array(tensor).reshape(-1, tensor.size(-1) // heads)


def _tables(left: Tensor, right: Tensor, vector: Tensor) -> tuple[Array, ...]:
    heads = len(vector)
    return _matrix(left, left, heads), _matrix(right, left, heads), _matrix(vector, left)


def _copies(blank: Array, parts: int) -> list[Array]:
    """A table that every thread adds to, once for each."""
    return [blank, *(blank.copy() for _ in range(parts - 1))]


def _merge(copies: list[Array]) -> None:
    for other in copies[1:]:
        copies[0] += other


@kernel
def _owned(row: Array, part: int, parts: int) -> Array:
    """The edges that write to this thread's rows. Blocks of 64 rows are dealt out evenly."""
    out, count = np.empty(len(row) + 1, np.uint32), 0
    for e in range(len(row)):  # No branch to mispredict, and no division.
        out[count] = e
        count += ((row[e] >> 6) * 40503 & 0xFFFF) * parts >> 16 == part
    return out[:count]


@inlined
def _message(kind: int, x: Any, relation: Any) -> Any:
    if kind == MUL:
        return x * relation
    return x + relation if kind == ADD else rotate(x, relation)


@kernel
def _scatter(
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
    for e in _owned(target, part, parts):
        for head in range(heads):
            s, t, r = source[e] * heads + head, target[e] * heads + head, relation_index[e]
            scale = splat(x, weight[e, head]) if len(weight) else one
            for j in range(0, x.shape[1], LANES):
                value, old = load(x, s, j), load(out, t, j)
                if kind != COPY:
                    value = _message(kind, value, load(relation, r, j))
                if mode == SUM:
                    new = fma(value, scale, old)
                elif mode == MAX:
                    new = if_greater(old, value * scale, old, value * scale)
                else:
                    new = old + if_greater(load(best, t, j), value * scale, nothing, one)
                store(out, t, j, new)


@kernel
def _scatter_backward(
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
    for e in _owned(source, part, parts):
        for head in range(heads):
            s, t, r = source[e] * heads + head, target[e] * heads + head, relation_index[e]
            scale = splat(x, weight[e, head]) if len(weight) else one
            dot = nothing
            for j in range(0, x.shape[1], LANES):
                state, g = load(x, s, j), load(grad, t, j)
                other = one if kind == COPY else load(relation, r, j)
                value = state if kind == COPY else _message(kind, state, other)
                if len(best):
                    g = if_greater(load(best, t, j), value * scale, nothing, g)
                dot = fma(g, value, dot)
                to_x = to_relation = g * scale
                if kind == MUL:
                    to_x, to_relation = to_x * other, to_x * state
                elif kind == ROTATE:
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


@kernel
def _logits(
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
def _logits_backward(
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
    for e in _owned(left_index, part, parts):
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
