"""Products of many rows with a small weight matrix.

With AVX-512, a register-tiled kernel does these twice as fast as the BLAS in torch's wheels does
on AMD's processors, and it can be fused with what comes before and after. Elsewhere torch does
them.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from torch_spottarget.graph.jit import Array, array, kernel
from torch_spottarget.graph.threads import shares, thread_map
from torch_spottarget.ops.devices import kernels
from torch_spottarget.ops.fusing import added, empty, zeros
from torch_spottarget.ops.simd import LANES, fma, load, splat, store

_WIDE = torch.backends.cpu.get_cpu_capability() == "AVX512"
_FEWEST_PRODUCTS, _MOST_WEIGHTS = 1 << 21, 1 << 17  # Past that, the weights leave the cache.
_BLOCK = 64


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    plus: Tensor | None = None,
    fused: bool = True,
) -> Tensor:
    """``F.linear`` for ``x`` of ``[n, D]``, with ``plus`` added to as many rows as it has."""
    suits = len(x) * weight.numel() >= _FEWEST_PRODUCTS and weight.numel() <= _MOST_WEIGHTS
    fits = x.shape[1:] == weight.shape[1:]  # If not, torch says so. The kernel checks nothing.
    if fused and _WIDE and suits and fits and is_plain(x, weight, bias, plus):
        return _Linear.apply(x, weight, bias, plus)
    out = F.linear(x, weight, bias)
    return out if plus is None else out + padded(plus, len(x))


def padded(x: Tensor, rows: int) -> Tensor:
    """``x`` with rows of zeros below it."""
    return x if len(x) == rows else torch.cat([x, x.new_zeros(rows - len(x), x.size(1))])


def is_plain(x: Tensor, *others: Tensor | None) -> bool:
    """Whether these are float32 tensors on CPU, for which there are fused dense kernels."""
    single = all(t is None or t.dtype == torch.float32 for t in (x, *others))
    return (
        single
        and x.layout == torch.strided
        and kernels(x.device) == "numba"
        and not torch.is_autocast_enabled("cpu")
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, plus: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.parts, out = shares(len(x), weight.numel() // 8), empty(x, len(x), len(weight))
        rows, turned, result = map(array, (x, weight.t(), out))
        shift = result[:0] if bias is None else array(bias)[None]
        more = result[:0] if plus is None else array(plus)
        thread_map(lambda p: _forward(rows[p], turned, shift, more[p], result[p]), ctx.parts)
        ctx.num_added = len(more)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        grad_x = empty(x, len(x) * needed[0], x.size(1))
        rows, matrix, outer, inner = map(array, (x, weight, grad, grad_x))

        def run(part: slice) -> tuple[Tensor, Tensor]:
            own = zeros(x, *weight.shape), zeros(x, int(needed[2]), len(weight))
            _backward(rows[part], matrix, outer[part], inner[part], *map(array, own))
            return own

        to_weight, to_bias = added(thread_map(run, ctx.parts))
        grads = grad_x, to_weight, to_bias.view(-1), grad[: ctx.num_added]
        return tuple(g if wanted else None for g, wanted in zip(grads, needed, strict=True))


@kernel
def product(a: Array, b: Array, out: Array, add: bool) -> None:
    """``out = a @ b``, or ``out += a @ b``, with four rows of two vectors in registers."""
    last, nothing = len(a) - 1, splat(b, 0)
    for j in range(0, b.shape[1], 2 * LANES):
        j1 = j + LANES
        for i0 in range(0, len(a), 4):
            i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = nothing
            if add:
                p0, p1 = load(out, i0, j), load(out, i1, j)
                p2, p3 = load(out, i2, j), load(out, i3, j)
                q0, q1 = load(out, i0, j1), load(out, i1, j1)
                q2, q3 = load(out, i2, j1), load(out, i3, j1)
            for k in range(a.shape[1]):
                p, q = load(b, k, j), load(b, k, j1)
                a0, a1 = splat(b, a[i0, k]), splat(b, a[i1, k])
                a2, a3 = splat(b, a[i2, k]), splat(b, a[i3, k])
                p0, p1, p2, p3 = fma(a0, p, p0), fma(a1, p, p1), fma(a2, p, p2), fma(a3, p, p3)
                q0, q1, q2, q3 = fma(a0, q, q0), fma(a1, q, q1), fma(a2, q, q2), fma(a3, q, q3)
            for i, p, q in ((i0, p0, q0), (i1, p1, q1), (i2, p2, q2), (i3, p3, q3)):
                store(out, i, j, p)
                store(out, i, j1, q)


@kernel
def _forward(x: Array, turned: Array, bias: Array, plus: Array, out: Array) -> None:
    for low in range(0, len(x), _BLOCK):
        product(x[low : low + _BLOCK], turned, out[low : low + _BLOCK], False)
        for i in range(low, min(low + _BLOCK, len(x) if len(bias) else len(plus))):
            for j in range(0, out.shape[1], LANES):
                value = load(out, i, j) + load(bias, 0, j) if len(bias) else load(out, i, j)
                store(out, i, j, value + load(plus, i, j) if i < len(plus) else value)


@kernel
def _backward(
    x: Array, weight: Array, grad: Array, grad_x: Array, grad_weight: Array, grad_bias: Array
) -> None:
    for low in range(0, len(x), _BLOCK):
        outer = grad[low : low + _BLOCK]
        product(outer.T, x[low : low + _BLOCK], grad_weight, True)
        if len(grad_x):
            product(outer, weight, grad_x[low : low + _BLOCK], False)
        for j in range(0, grad.shape[1] * len(grad_bias), LANES):
            column = load(grad_bias, 0, j)
            for i in range(len(outer)):
                column = column + load(outer, i, j)
            store(grad_bias, 0, j, column)
