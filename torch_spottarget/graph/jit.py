"""How kernels are compiled and fed. They are serial, and release the GIL for ``thread_map``."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

Array = np.ndarray


def kernel(function: Callable[..., Any], inline: bool = False) -> Any:
    """Compiles ``function`` on first use, and keeps the result on disk where that is allowed."""
    options = {"nogil": True, "error_model": "numpy", "forceinline": inline}
    options["_nrt"] = not inline
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the install nor the home folder is writable.
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A :func:`kernel` that becomes part of its callers, so that vectors stay in registers.

    It cannot make or return an array: it counts no references, which would cost more than its work.
    """
    return kernel(function, inline=True)


def array(tensor: Tensor, dtype: torch.dtype | None = None) -> Array:
    """A contiguous CPU view or copy of ``tensor``, so that a kernel is compiled for one layout."""
    if not tensor.is_cpu or (dtype is not None and tensor.dtype != dtype):
        tensor = tensor.to("cpu", dtype)
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def ids(tensor: Tensor) -> Array:
    """``tensor`` as a contiguous int64 array."""
    return array(tensor, torch.int64)


@inlined
def mix(value: int) -> Any:
    """Scrambles 64 bits (SplitMix64's finaliser): a hash, and a random stream when counted up."""
    z = np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(1))
