"""Argument checks. Kernels do no bounds checks, so every id passes through here first."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor


def check_ids(name: str, value: Any, size: int | None = None, length: int | None = None) -> Tensor:
    """Returns ``value`` as a plain int64 tensor whose entries lie in ``[0, size)``."""
    tensor = torch.as_tensor(value)
    if type(tensor) is not Tensor and hasattr(tensor, "as_tensor"):  # PyG's EdgeIndex and Index
        tensor = tensor.as_tensor()
    if tensor.numel() and (tensor.is_floating_point() or tensor.dtype == torch.bool):
        raise ValueError(f"'{name}' must hold integer ids, got {tensor.dtype}")
    if length is not None and tensor.shape != (length,):
        raise ValueError(f"'{name}' must have shape [{length}], got {list(tensor.shape)}")
    if tensor.numel():
        low, high = (int(bound) for bound in torch.aminmax(tensor))
        if low < 0:
            raise ValueError(f"'{name}' holds the negative id {low}")
        if size is not None and high >= size:
            raise ValueError(f"'{name}' holds the id {high}, but ids must be below {size}")
    return tensor.long()


def check_vector(name: str, value: Any, size: int | None = None) -> Tensor:
    """:func:`check_ids` for one id or a flat list of them."""
    tensor = torch.atleast_1d(check_ids(name, value, size))
    if tensor.dim() != 1:
        raise ValueError(f"'{name}' must have one dimension, got shape {list(tensor.shape)}")
    return tensor


def check_edges(name: str, value: Any, size: int | tuple[int, int] | None = None) -> Tensor:
    """:func:`check_ids` for ``[2, n]`` pairs; ``size`` may differ between the two rows."""
    if value is None:
        raise ValueError(f"'{name}' is missing")
    tensor = check_ids(name, value, max(size) if isinstance(size, tuple) else size)
    if tensor.dim() != 2 or tensor.size(0) != 2:
        raise ValueError(f"'{name}' must have shape [2, n], got {list(tensor.shape)}")
    if isinstance(size, tuple) and size[0] != size[1]:
        smaller = int(size[1] < size[0])
        check_ids(name, tensor[smaller], size[smaller])
    return tensor


def check_ratio(name: str, value: Any) -> None:
    """Requires a number, or numbers, in (0, 1]."""
    ratio = torch.as_tensor(value, dtype=torch.float64)
    if not ratio.numel() or not bool(((ratio > 0) & (ratio <= 1)).all()):
        raise ValueError(f"'{name}' must lie in (0, 1], got {value}")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Requires an integer of at least ``least``."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"'{name}' must be an integer of at least {least}, got {value!r}")


def check_threshold(value: Any) -> None:
    """Requires a degree threshold from 0 to infinity."""
    if not isinstance(value, Real) or not float(value) >= 0:
        raise ValueError(f"'degree_threshold' must be a number of at least 0, got {value!r}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Requires one of ``choices``."""
    if value not in choices:
        raise ValueError(f"'{name}' must be one of {', '.join(map(repr, choices))}, got {value!r}")
