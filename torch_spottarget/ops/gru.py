"""A GRU step in one pass over memory, for a set of nodes that grows between layers.

Rows go through the matrix products and the gates in blocks that stay in cache, and the backward
pass computes the gates again: that is cheaper than to store six values for each one of the state.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from torch_spottarget.graph.jit import Array, array, inlined, kernel
from torch_spottarget.graph.threads import shares, thread_map
from torch_spottarget.ops.dense import is_plain, padded, product
from torch_spottarget.ops.fusing import added, empty, zeros
from torch_spottarget.ops.simd import LANES, fma, if_greater, load, splat, store

_BLOCK = 32


def gru_step(cell: torch.nn.GRUCell, x: Tensor, state: Tensor, fused: bool = True) -> Tensor:
    """``cell(x, state)`` for ``x`` of ``[n, D]``, where ``state`` may lack its last, zero rows."""
    if not (fused and is_plain(x, state, cell.weight_ih)):
        return cell(x, padded(state, len(x)))
    bias = torch.cat([cell.bias_ih, cell.bias_hh]).view(6, -1)
    return _Step.apply(x, state, torch.stack([cell.weight_ih, cell.weight_hh]), bias)


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, state: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, state, weight, bias)
        known = len(state)  # A row with a state counts twice, as it has twice the products.
        ctx.parts = [
            slice(*(max(cost // 2, cost - known) for cost in (part.start, part.stop)))
            for part in shares(len(x) + known, weight.numel() // 16)
        ]
        out = empty(x, *x.shape)
        args = [array(tensor) for tensor in (x, state, weight.mT, bias, out)]
        thread_map(lambda part: _forward(*args, part.start, part.stop), ctx.parts)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x, state, weight, bias = ctx.saved_tensors
        grads = empty(x, *x.shape), empty(x, *state.shape)
        args = [array(tensor) for tensor in (x, state, weight.mT, bias, weight, grad, *grads)]

        def run(part: slice) -> tuple[Tensor, Tensor]:
            own = zeros(x, *weight.shape), zeros(x, *bias.shape)
            _backward(*args, *map(array, own), part.start, part.stop)
            return own

        return *grads, *added(thread_map(run, ctx.parts))


def _lambert(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """``p`` and ``q`` in ``tanh(x) = x p(x^2) / q(x^2)``, from Lambert's continued fraction."""
    square = np.polynomial.Polynomial([0, 1])
    p, q = square * 0, square**0
    for level in range(depth, 0, -1):
        p, q = q, (2 * level - 1) * q + (square * p)
    return tuple(tuple(np.float32(c) for c in side.coef[::-1] / q.coef[0]) for side in (p, q))


_P, _Q = _lambert(14)  # Exact to float32 rounding up to 9, where tanh is 1.


@inlined
def _tanh(x: Any) -> Any:
    high, low = splat(x, 9), splat(x, -9)
    x = if_greater(x, high, high, if_greater(low, x, low, x))
    square = x * x
    p, q = splat(x, _P[0]), splat(x, _Q[0])
    for coefficient in _P[1:]:
        p = fma(p, square, splat(x, coefficient))
    for coefficient in _Q[1:]:
        q = fma(q, square, splat(x, coefficient))
    return x * p / q


@kernel
def _gates(x: Array, state: Array, weight: Array, bias: Array, gates: Array, memory: Array) -> None:
    """Fills three rows a node, in torch's order: reset, keep and candidate."""
    width = x.shape[1]
    product(x, weight[0], gates.reshape(-1, 3 * width), False)
    product(state, weight[1], memory.reshape(-1, 3 * width), False)
    memory[3 * len(state) : 3 * len(x)] = 0
    half = splat(x, 0.5)
    for j in range(0, width, LANES):
        for gate in range(2):
            shift = load(bias, gate, j) + load(bias, 3 + gate, j)
            for i in range(gate, 3 * len(x), 3):
                value = load(gates, i, j) + load(memory, i, j) + shift
                store(gates, i, j, fma(_tanh(value * half), half, half))
        for i in range(2, 3 * len(x), 3):
            value = load(memory, i, j) + load(bias, 5, j)
            store(memory, i, j, value)
            value = fma(load(gates, i - 2, j), value, load(gates, i, j) + load(bias, 2, j))
            store(gates, i, j, _tanh(value))


@kernel
def _forward(
    x: Array, state: Array, turned: Array, bias: Array, out: Array, start: int, stop: int
) -> None:
    scratch = np.empty((2, 3 * _BLOCK, x.shape[1]), x.dtype)
    gates, memory = scratch[0], scratch[1]
    for low in range(start, stop, _BLOCK):
        high = min(low + _BLOCK, stop)
        _gates(x[low:high], state[low:high], turned, bias, gates, memory)
        for i in range(low, high):
            for j in range(0, x.shape[1], LANES):
                keep, new = load(gates, 3 * (i - low) + 1, j), load(gates, 3 * (i - low) + 2, j)
                old = load(state, i, j) if i < len(state) else splat(x, 0)
                store(out, i, j, fma(keep, old - new, new))


@kernel
def _backward(
    x: Array,
    state: Array,
    turned: Array,
    bias: Array,
    weight: Array,
    grad: Array,
    grad_x: Array,
    grad_state: Array,
    grad_weight: Array,
    grad_bias: Array,
    start: int,
    stop: int,
) -> None:
    one, width = splat(x, 1), x.shape[1]
    scratch = np.empty((2, 3 * _BLOCK, width), x.dtype)
    gates, memory = scratch[0], scratch[1]
    for low in range(start, stop, _BLOCK):
        high = min(low + _BLOCK, stop)
        _gates(x[low:high], state[low:high], turned, bias, gates, memory)
        for j in range(0, width, LANES):
            b0 = b1 = b2 = b5 = nothing = splat(x, 0)
            for i in range(low, high):  # The gates give way to their gradients.
                row, g = 3 * (i - low), load(grad, i, j)
                reset, keep = load(gates, row, j), load(gates, row + 1, j)
                new, old = load(gates, row + 2, j), nothing
                if i < len(state):
                    old = load(state, i, j)
                    store(grad_state, i, j, g * keep)
                to_new = g * (one - keep) * (one - new * new)
                to_keep = g * (old - new) * keep * (one - keep)
                to_reset = to_new * load(memory, row + 2, j) * reset * (one - reset)
                for table, third in ((gates, to_new), (memory, to_new * reset)):
                    store(table, row, j, to_reset)
                    store(table, row + 1, j, to_keep)
                    store(table, row + 2, j, third)
                b0, b1, b2, b5 = b0 + to_reset, b1 + to_keep, b2 + to_new, fma(to_new, reset, b5)
            for gate, share in enumerate((b0, b1, b2, b0, b1, b5)):
                store(grad_bias, gate, j, load(grad_bias, gate, j) + share)
        for side in range(2):
            rows = state[low:high] if side else x[low:high]
            inner = scratch[side].reshape(-1, 3 * width)[: len(rows)]
            product(inner, weight[side], (grad_state if side else grad_x)[low:high], side == 1)
            product(inner.T, rows, grad_weight[side], True)
