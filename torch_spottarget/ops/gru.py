"""A GRU step whose gates are one pass over memory, for a set of nodes that grows between layers."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from torch_spottarget.graph.jit import Array, array, kernel, spans, thread_map
from torch_spottarget.ops.fusing import can_fuse, num_parts, zeros
from torch_spottarget.ops.simd import LANES, fma, if_greater, load, splat, store


def gru_step(cell: torch.nn.GRUCell, x: Tensor, state: Tensor, fused: bool = True) -> Tensor:
    """``cell(x, state)`` for ``x`` of ``[n, D]``, where ``state`` may lack its last, zero rows."""
    if not (fused and x.dtype == torch.float32 and can_fuse(x, state, cell.weight_ih)):
        return cell(x, F.pad(state, (0, 0, 0, len(x) - len(state))))
    products = F.linear(x, cell.weight_ih), F.linear(state, cell.weight_hh)
    return _Gates.apply(*products, state, torch.cat([cell.bias_ih, cell.bias_hh]))


class _Gates(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, from_x: Tensor, from_state: Tensor, state: Tensor, bias: Tensor
    ) -> Tensor:
        ctx.save_for_backward(from_x, from_state, state, bias)
        count = len(from_x)
        ctx.parts = spans(count, count // num_parts(4 * from_x.numel()) + 1)
        out = from_x.new_empty(count, state.size(1))
        args = _rows(state, from_x, from_state, state, bias, out)
        thread_map(lambda part: _forward(*args, part.start, part.stop), ctx.parts)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        *inputs, bias = ctx.saved_tensors
        grads = [tensor.new_empty(tensor.shape) for tensor in inputs]
        args = _rows(inputs[2], *inputs, bias, grad, *grads)

        def run(part: slice) -> Tensor:
            grad_bias = zeros(bias, len(bias))
            _backward(*args, *_rows(inputs[2], grad_bias), part.start, part.stop)
            return grad_bias

        return *grads, sum(thread_map(run, ctx.parts), torch.zeros_like(bias))


def _rows(state: Tensor, *tensors: Tensor) -> list[Array]:
    """One row a gate: reset, keep and candidate, as torch orders them."""
    return [array(tensor).reshape(-1, state.size(1)) for tensor in tensors]


def _lambert(depth: int) -> tuple[tuple[float, ...], ...]:
    """``p`` and ``q`` in ``tanh(x) = x p(x^2) / q(x^2)``, from Lambert's continued fraction."""
    square = np.polynomial.Polynomial([0, 1])
    p, q = square * 0, square**0
    for level in range(depth, 0, -1):
        p, q = q, (2 * level - 1) * q + (square * p)
    return tuple(tuple(side.coef[::-1] / q.coef[0]) for side in (p, q))


_P, _Q = _lambert(14)  # Exact to float32 rounding up to 9, where tanh is 1.


@kernel
def _tanh(x: Any) -> Any:
    high, low = splat(x, 9), splat(x, -9)
    x = if_greater(x, high, high, if_greater(low, x, low, x))
    square = x * x
    p = q = splat(x, 0)
    for coefficient in _P:
        p = fma(p, square, splat(x, coefficient))
    for coefficient in _Q:
        q = fma(q, square, splat(x, coefficient))
    return x * p / q


@kernel
def _sigmoid(x: Any) -> Any:
    half = splat(x, 0.5)
    return fma(_tanh(x * half), half, half)


@kernel
def _gates(from_x: Array, from_state: Array, state: Array, bias: Array, i: int, j: int) -> Any:
    reset = load(from_x, 3 * i, j) + load(bias, 0, j) + load(bias, 3, j)
    keep = load(from_x, 3 * i + 1, j) + load(bias, 1, j) + load(bias, 4, j)
    memory, old = load(bias, 5, j), splat(bias, 0)
    if i < len(state):
        reset = reset + load(from_state, 3 * i, j)
        keep = keep + load(from_state, 3 * i + 1, j)
        memory, old = memory + load(from_state, 3 * i + 2, j), load(state, i, j)
    reset, keep = _sigmoid(reset), _sigmoid(keep)
    new = _tanh(fma(reset, memory, load(from_x, 3 * i + 2, j) + load(bias, 2, j)))
    return reset, keep, memory, new, old


@kernel
def _forward(
    from_x: Array, from_state: Array, state: Array, bias: Array, out: Array, start: int, stop: int
) -> None:
    for i in range(start, stop):
        for j in range(0, out.shape[1], LANES):
            _, keep, _, new, old = _gates(from_x, from_state, state, bias, i, j)
            store(out, i, j, fma(keep, old - new, new))


@kernel
def _backward(
    from_x: Array,
    from_state: Array,
    state: Array,
    bias: Array,
    grad: Array,
    grad_from_x: Array,
    grad_from_state: Array,
    grad_state: Array,
    grad_bias: Array,
    start: int,
    stop: int,
) -> None:
    one = splat(bias, 1)
    for i in range(start, stop):
        for j in range(0, grad.shape[1], LANES):
            reset, keep, memory, new, old = _gates(from_x, from_state, state, bias, i, j)
            g = load(grad, i, j)
            to_new = g * (one - keep) * (one - new * new)
            to_keep = g * (old - new) * keep * (one - keep)
            to_reset = to_new * memory * reset * (one - reset)
            shares = to_reset, to_keep, to_new, to_reset, to_keep, to_new * reset
            for gate in range(3):
                store(grad_from_x, 3 * i + gate, j, shares[gate])
                if i < len(state):
                    store(grad_from_state, 3 * i + gate, j, shares[3 + gate])
            for gate in range(6):
                store(grad_bias, gate, j, load(grad_bias, gate, j) + shares[gate])
            if i < len(state):
                store(grad_state, i, j, g * keep)
