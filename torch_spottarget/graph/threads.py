"""Spreading serial kernels, which release the GIL, over torch's threads.

After each parallel op, torch's OpenMP threads spin on their cores for milliseconds, so threads of
our own would find no core free. Jobs therefore run on torch's team itself. Where that cannot be
reached (on Windows, or after a fork, which OpenMP does not survive) a pool is made for the call.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch

T = TypeVar("T")
R = TypeVar("R")

# Simple operations, such as multiply-adds, below which a second thread costs more than it saves.
_GRAIN = 1 << 19
_Member = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_process, _thread = os.getpid(), threading.local()


def num_threads() -> int:
    """torch's thread count, or 1 inside :func:`thread_map`, whose threads are all busy."""
    return 1 if getattr(_thread, "busy", False) else torch.get_num_threads()


def num_parts(work: int) -> int:
    """How many threads to share ``work`` operations between."""
    return 1 if work < 2 * _GRAIN else min(num_threads(), work // _GRAIN)


def spans(total: int, size: int) -> list[slice]:
    """Cuts ``range(total)`` into slices of at most ``size``."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def shares(total: int, cost: int) -> list[slice]:
    """Cuts ``total`` items, of ``cost`` operations each, into one slice for each thread."""
    parts = min(num_parts(total * cost), max(total, 1))
    return [slice(total * i // parts, total * (i + 1) // parts) for i in range(parts)]


def thread_map(function: Callable[[T], R], items: Iterable[T], threads: int = 0) -> list[R]:
    """``[function(item) for item in items]``, on :func:`num_threads` threads unless told.

    torch's ops inside ``function`` then run on one thread each.
    """
    jobs, threads, forked = list(items), threads or num_threads(), os.getpid() != _process
    if threads < 2 or (len(jobs) < 2 and not forked):
        return [function(job) for job in jobs]
    results: list[Any] = [None] * len(jobs)
    queue, errors = iter(range(len(jobs))), list[BaseException]()

    def work(_: object = None) -> None:
        try:
            _thread.busy = True
            for i in queue:
                results[i] = function(jobs[i])
        except BaseException as error:  # Ctrl-C too. Leave the others nothing to start.
            errors.append(error)
            list(queue)
        finally:
            _thread.busy = False

    if _parallel is None or forked:
        _in_pool(work, min(threads, len(jobs)) - 1)
    else:
        _parallel(_Member(work), None, threads, 0)
    if errors:
        raise errors.pop(0)
    return results


def map_shares(
    function: Callable[[slice], tuple[np.ndarray, ...]], total: int, cost: int
) -> tuple[np.ndarray, ...]:
    """The arrays that ``function`` gives for each of the :func:`shares`, joined end to end."""
    first, *others = parts = thread_map(function, shares(total, cost))
    return tuple(map(np.concatenate, zip(*parts, strict=True))) if others else first


def _in_pool(work: Callable[[], None], helpers: int) -> None:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(max(helpers, 1)) as pool:
            for _ in range(helpers):
                pool.submit(work)
            work()
    finally:
        torch.set_num_threads(before)
