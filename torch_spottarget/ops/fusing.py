"""What the fused autograd ops share: when they apply, their arguments, and their threads."""

import torch
from torch import Tensor

from torch_spottarget.graph.jit import Array, array, inlined, num_threads

# Multiply-adds below which starting a thread costs more than it saves.
_GRAIN = 1 << 22


def can_fuse(x: Tensor, *others: Tensor | None) -> bool:
    """Whether the kernels can read these tensors: on CPU, and all float32 or all float64."""
    return x.dtype in (torch.float32, torch.float64) and all(
        tensor.is_cpu and tensor.dtype == x.dtype for tensor in (x, *others) if tensor is not None
    )


def matrix(tensor: Tensor | None, like: Tensor, heads: int = 1) -> Array:
    """``[N, heads * C]`` as an ``[N * heads, C]`` array, and ``None`` as one without rows."""
    if tensor is None:
        return like.new_empty(0, 1).numpy()
    return array(tensor).reshape(-1, tensor.size(-1) // heads)


def zeros(like: Tensor, *shape: int) -> Tensor:
    """Zeros filled on this thread: torch's threads would spin on the cores that ours need next."""
    out = like.new_empty(shape)
    out.numpy().fill(0)
    return out


def num_parts(work: int) -> int:
    """How many threads to share ``work`` between: a power of two, for :func:`owns`."""
    return 1 << (max(1, min(num_threads(), work // _GRAIN)).bit_length() - 1)


@inlined
def owns(row: int, part: int, parts: int) -> bool:
    """Deals blocks of 256 rows to the threads in turn, so that no two write the same row."""
    return (row >> 8) & (parts - 1) == part
