"""Putting a batch's features and edges into memory that an earlier batch has given back."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.jit import Array


class Buffers:
    """The system zeroes fresh pages, which takes as long as filling them.

    A buffer returns here only when no tensor refers to it any more.
    """

    def __init__(self) -> None:
        self._spare: deque[Array] = deque(maxlen=2)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        """``x[index]``, for a dense ``x`` on the CPU that needs no gradient."""
        return torch.index_select(x, 0, index, out=self.empty(x.dtype, len(index), *x.shape[1:]))

    def join(self, parts: list[Array]) -> Tensor:
        """Vectors of ids, one after the other."""
        out = self.empty(torch.int64, sum(map(len, parts)))
        np.concatenate(parts, out=out.numpy())
        return out

    def empty(self, dtype: torch.dtype, *shape: int) -> Tensor:
        size = dtype.itemsize * math.prod(shape)
        if size < 1 << 17:
            return torch.empty(shape, dtype=dtype, device="cpu")
        buffer = self._take(size + 64)
        lent = buffer[-buffer.ctypes.data % 64 :][:size]
        weakref.finalize(lent, self._spare.append, buffer)
        return torch.from_numpy(lent).view(dtype).view(shape)

    def _take(self, size: int) -> Array:
        try:
            buffer = self._spare.pop()
        except IndexError:
            buffer = np.empty(0, np.uint8)
        # With room for a larger batch. NumPy, unlike torch, asks for huge pages.
        return buffer if len(buffer) >= size else np.empty(size + size // 4, np.uint8)

    def __reduce__(self) -> Any:
        return Buffers, ()
