"""The loops over edges in torch's own operators, for any device.

Edges go through in blocks of a fixed size, and the backward pass computes each block again, so
memory does not grow with ``edges x width``. The formulas here are also those of the plain path.
"""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_spottarget.graph.threads import spans
from torch_spottarget.ops.fusing import MAX, MUL, ROTATE, SUM, Edges, Inputs

_BLOCK = 1 << 24  # values


def messages(x: Tensor, weight: Tensor | None, relation: Tensor | None, kind: int) -> Tensor:
    """``[E, D]``, from one row of each argument for each edge."""
    if relation is not None and kind != ROTATE:
        x = x * relation if kind == MUL else x + relation
    elif relation is not None:
        a, b, c, d = x[:, ::2], x[:, 1::2], relation[:, ::2], relation[:, 1::2]
        x = torch.stack([a * c - b * d, a * d + b * c], 2).flatten(1)
    if weight is None:
        return x
    return (x.unflatten(1, (weight.size(1), -1)) * weight[..., None]).flatten(1)


def attend(hidden: Tensor, vector: Tensor, slope: float) -> Tensor:
    """``[E, H]`` logits, from ``[E, H * C]`` sums."""
    return (F.leaky_relu(hidden, slope).unflatten(1, vector.shape) * vector).sum(2)


def scatter(
    edges: Edges, inputs: Inputs, kind: int, mode: int, best: Tensor | None, out: Tensor
) -> None:
    for part, rows in _blocks(edges, inputs):
        target, value = edges[1][part], messages(*rows, kind)
        if mode == SUM:
            out.index_add_(0, target, value)
        elif mode == MAX:
            out.scatter_reduce_(0, target[:, None].expand_as(value), value, "amax")
        elif best is not None:
            out.index_add_(0, target, (value >= best[target]).to(out))


def scatter_backward(
    edges: Edges,
    inputs: Inputs,
    kind: int,
    best: Tensor | None,
    grad: Tensor,
    grads: Sequence[Tensor | None],
) -> None:
    for part, rows in _blocks(edges, inputs):
        places = edges[0][part], None, edges[2][part]
        wanted = [
            (row.requires_grad_(), total, place)
            for row, total, place in zip(rows, grads, places, strict=True)
            if row is not None and total is not None
        ]
        with torch.enable_grad():
            value = messages(*rows, kind)
        outer = grad.index_select(0, edges[1][part])
        if best is not None:
            outer *= value >= best[edges[1][part]]
        found = torch.autograd.grad(value, [row for row, _, _ in wanted], outer)
        for piece, (_, total, place) in zip(found, wanted, strict=True):
            if place is None:
                total[part] = piece
            else:
                total.index_add_(0, place, piece)


def logits(i: Tensor, j: Tensor, slope: float, tables: Sequence[Tensor], out: Tensor) -> None:
    left, right, vector = tables
    for part in spans(len(i), max(1, _BLOCK // left.size(1))):
        out[part] = attend(left[i[part]] + right[j[part]], vector, slope)


def logits_backward(
    i: Tensor,
    j: Tensor,
    slope: float,
    tables: Sequence[Tensor],
    grad: Tensor,
    grads: Sequence[Tensor],
) -> None:
    left, right, vector = (table.detach() for table in tables)
    for part in spans(len(i), max(1, _BLOCK // left.size(1))):
        leaves = (left[i[part]] + right[j[part]]).requires_grad_(), vector.requires_grad_()
        with torch.enable_grad():
            to_hidden, to_vector = torch.autograd.grad(attend(*leaves, slope), leaves, grad[part])
        grads[0].index_add_(0, i[part], to_hidden)
        grads[1].index_add_(0, j[part], to_hidden)
        grads[2].add_(to_vector)


def _blocks(edges: Edges, inputs: Inputs) -> Iterator[tuple[slice, Inputs]]:
    x, weight, relation = inputs
    for part in spans(len(edges[0]), max(1, _BLOCK // x.size(1))):
        rows = (
            x.detach().index_select(0, edges[0][part]),
            None if weight is None else weight.detach()[part],
            None if relation is None else relation.detach().index_select(0, edges[2][part]),
        )
        yield part, rows
