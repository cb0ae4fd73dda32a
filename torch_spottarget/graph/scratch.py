"""Memory for large arrays. Touching a page for the first time can cost more than an op's work."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

_HUGE = 1 << 22  # NumPy, unlike torch, asks for huge pages from this many bytes on.
_DTYPES = {torch.float32: np.float32, torch.float64: np.float64, torch.int64: np.int64}


def allocate(dtype: torch.dtype, device: torch.device, *shape: int) -> Tensor:
    """``torch.empty``, on huge pages where it is large."""
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE or device.type != "cpu" or dtype not in _DTYPES:
        return torch.empty(shape, dtype=dtype, device=device)
    memory = np.empty(size + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :][:size]
    return torch.from_numpy(aligned.view(_DTYPES[dtype]).reshape(shape))


class Scratch:
    """Lends each thread its own working arrays. A borrower leaves them as it found them."""

    def __init__(self) -> None:
        self._free: dict[str, list[Any]] = {}

    @contextmanager
    def lend(self, name: str, make: Callable[[], Any]) -> Iterator[Any]:
        """Yields what ``make`` gave for ``name``. After an error it is never lent again."""
        free = self._free.setdefault(name, [])
        try:
            arrays = free.pop()
        except IndexError:
            arrays = make()
        yield arrays
        free.append(arrays)
