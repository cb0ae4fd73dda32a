"""A stand-in for CUDA's rules about devices, for machines that have no GPU.

Tensors stay on the CPU, and those that were asked onto ``cuda`` are marked. A call that mixes
marked and unmarked tensors, or reads a marked one as an array, fails as it would on a GPU.
"""

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

GPU = torch.device("cuda", 0)
_MAY_MIX = {
    "copy_",
    "_has_compatible_shallow_copy_type",
    "__set__",
    "backward",
    "grad",
    "_fused_adamw_",
}


class PretendGPU(TorchFunctionMode):
    """``syncs`` counts the calls that would wait for the GPU."""

    def __init__(self):
        self.marked, self.syncs = set(), 0

    def holds(self, value):
        return isinstance(value, Tensor) and _storage(value) in self.marked

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        there = any(map(self.holds, tensors))
        if name == "__get__" and there:
            answers = {"device": GPU, "is_cpu": False, "is_cuda": True}
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        if there and name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU was read as an array")
        if there and kwargs.get("generator") is not None:
            raise RuntimeError("a CPU generator was used for a tensor on the GPU")

        named = [v for v in (*args[1:] * (name == "to"), kwargs.get("device")) if _names_device(v)]
        if name == "cpu" or named:
            goes = bool(named) and (
                self.holds(named[0]) if isinstance(named[0], Tensor) else "cuda" in str(named[0])
            )
            args, kwargs = tree_map(_as_cpu, (args, kwargs))
            out = function(*args, **kwargs)
            if goes != self.holds(out) and (tensors or not goes or out.layout == torch.strided):
                self.syncs += not goes
                out = out.clone()
        else:
            goes = self.holds(args[0]) if name in ("copy_", "to") or name[:4] == "new_" else there
            if there and name not in _MAY_MIX and name[:4] != "new_" and name[-3:] != "_as":
                self._check(name, args, tensors)
            self.syncs += there and name in ("item", "tolist", "__bool__", "__int__", "nonzero")
            out = function(*args, **kwargs)
        if goes:
            self.marked |= {_storage(v) for v in tree_leaves(out) if isinstance(v, Tensor)}
        return out

    def _check(self, name, args, tensors):
        if name in ("__getitem__", "__setitem__") and self.holds(args[0]):
            by_tensor = any(isinstance(index, Tensor) for index in tree_leaves(args[1]))
            tensors = [value for value in args[2:] if isinstance(value, Tensor) and by_tensor]
        elif name == "__setitem__" and not any(map(self.holds, tree_leaves(args[1]))):
            tensors = []
        if any(tensor.dim() and not self.holds(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on both the CPU and the GPU")


def _storage(tensor):
    values = tensor if tensor.layout == torch.strided else tensor.values()
    return StorageWeakRef(values.untyped_storage())


def _names_device(value):
    return isinstance(value, torch.device | str | Tensor)


def _as_cpu(value):
    return "cpu" if isinstance(value, torch.device | str) and "cuda" in str(value) else value
