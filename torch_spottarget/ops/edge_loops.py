"""The choice among the versions of the loops over edges, which all have the same functions."""

from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from torch_spottarget.ops import edges_numba, edges_torch
from torch_spottarget.ops.devices import kernels


def edge_loops(x: Tensor, *others: Tensor | None) -> ModuleType | None:
    """The version for these tensors; ``None`` where they mix types, as under autocast."""
    if any(other is not None and other.dtype != x.dtype for other in others):
        return None
    version = kernels(x.device)
    if version == "numba" and x.dtype in (torch.float32, torch.float64):
        return edges_numba
    if version == "triton" and x.dtype == torch.float32:
        return import_module("torch_spottarget.ops.edges_triton")  # Triton is optional.
    return edges_torch
