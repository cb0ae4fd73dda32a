"""How kernels are compiled, fed and spread over threads.

Kernels are serial and release the GIL, and threads come from a pool made per call. numba's
``parallel=True`` and a module-level pool both hang or kill forked ``DataLoader`` workers.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
R = TypeVar("R")
Array = np.ndarray

_thread = threading.local()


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


def num_threads() -> int:
    """torch's thread count, or 1 inside :func:`thread_map`, whose threads are all busy."""
    return 1 if getattr(_thread, "busy", False) else torch.get_num_threads()


def thread_map(function: Callable[[T], R], items: Iterable[T], threads: int = 0) -> list[R]:
    """``[function(item) for item in items]``, on :func:`num_threads` threads unless told."""
    jobs = list(items)
    workers = min(threads or num_threads(), len(jobs))
    if workers <= 1:
        return [function(job) for job in jobs]

    results: list[Any] = [None] * len(jobs)
    queue = iter(range(len(jobs)))

    def work() -> None:
        _thread.busy = True
        try:
            for i in queue:
                results[i] = function(jobs[i])
        finally:
            _thread.busy = False
            for _ in queue:  # After an error or Ctrl-C, leave the others nothing to start.
                pass

    with ThreadPoolExecutor(workers - 1) as pool:
        helpers = [pool.submit(work) for _ in range(workers - 1)]
        work()
        for helper in helpers:
            helper.result()
    return results


@contextmanager
def own_threads() -> Iterator[int]:
    """Takes torch's threads for :func:`thread_map`, and yields their number.

    Whole shards of a batch side by side scale better than each small op spread over all cores.
    """
    threads = num_threads()
    if threads > 1:
        torch.set_num_threads(1)
    try:
        yield threads
    finally:
        if threads > 1:
            torch.set_num_threads(threads)


def spans(total: int, size: int) -> list[slice]:
    """Cuts ``range(total)`` into slices of at most ``size``."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


@kernel
def mix(value: int) -> Any:
    """Scrambles 64 bits (SplitMix64's finaliser): a hash, and a random stream when counted up."""
    z = np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(1))
