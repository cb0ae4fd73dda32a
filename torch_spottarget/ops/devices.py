"""Which version of an inner loop runs on a device."""

import os

import torch

from torch_spottarget.graph.checks import check_choice

VARIABLE = "SPOTTARGET_KERNELS"


def kernels(device: torch.device) -> str:
    """``"numba"`` on CPU, and ``"torch"``, its own operators, on any other device.

    The environment variable ``SPOTTARGET_KERNELS`` may ask for ``torch`` on CPU too, or for
    ``triton`` on CUDA and in Triton's interpreter.
    """
    wanted = os.environ.get(VARIABLE) or "auto"
    check_choice(VARIABLE, wanted, ("auto", "torch", "triton"))
    if wanted == "triton" and (device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"):
        return wanted
    return "numba" if device.type == "cpu" and wanted != "torch" else "torch"
