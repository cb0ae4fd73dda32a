"""Memory for large arrays. Touching a page for the first time can cost more than an op's work."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")
_LEAST_REUSED, _MOST_SPARE = 1 << 18, 1 << 29  # bytes
_DTYPES = {torch.float32: np.float32, torch.float64: np.float64, torch.int64: np.int64}
_spare: dict[int, np.ndarray] = {}  # By id, oldest first. Only atomic operations touch it.


def allocate(dtype: torch.dtype, device: torch.device, *shape: int) -> Tensor:
    """``torch.empty``. On CPU, large tensors take memory that no tensor refers to any more."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LEAST_REUSED or device.type != "cpu" or dtype not in _DTYPES:
        return torch.empty(shape, dtype=dtype, device=device)
    block = _take(size + 64)
    lent = np.ndarray(shape, _DTYPES[dtype], block, -block.__array_interface__["data"][0] % 64)
    weakref.finalize(lent, _give_back, block).atexit = False
    return torch.from_numpy(lent)


def _take(size: int) -> np.ndarray:
    for block in reversed(list(_spare.values())):  # The latest may still be in the cache.
        if size <= len(block) <= 2 * size and _spare.pop(id(block), None) is not None:
            return block
    # With room for a larger batch. NumPy, unlike torch, asks for huge pages.
    return np.empty(size + size // 4, np.uint8)


def _give_back(block: np.ndarray) -> None:
    if len(block) <= _MOST_SPARE:
        _spare[id(block)] = block
    while sum(map(len, blocks := list(_spare.values()))) > _MOST_SPARE:
        _spare.pop(id(blocks[0]), None)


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
