"""A cache for the index that a transform builds from its input."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class LastGraph(Generic[T]):
    """Keeps what was built for the last graph. Contents are compared, so it is never stale."""

    def __init__(self) -> None:
        self._entry: tuple[list[Any], T] | None = None

    def get(self, build: Callable[[], T], *key: Any) -> T:
        entry = self._entry
        if entry is None or not all(map(_same, entry[0], key)):
            copies = [part.clone() if isinstance(part, Tensor) else part for part in key]
            entry = self._entry = copies, build()
        return entry[1]


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.device == b.device and a.dtype == b.dtype and torch.equal(a, b)
    return type(a) is type(b) and a == b
