"""Several processes, GPUs or machines as one: all that uses ``torch.distributed``.

Every rank holds the whole graph and the same weights. A step's batch is that of a single process,
shared out, so the summed gradients are those of a single process too.
"""

import atexit
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from torch_spottarget.graph.threads import thread_map

T = TypeVar("T")
R = TypeVar("R")
_LONGEST_WAIT = timedelta(hours=1)  # For a rank that is busy. One that dies is noticed at once.


@dataclass(frozen=True)
class Team:
    """The ranks that work together; by default, one alone. All must make the same calls."""

    rank: int = 0
    size: int = 1

    @staticmethod
    def join() -> "Team":
        """The process group that exists, or that ``torchrun`` describes; else this process."""
        if not (dist.is_available() and dist.is_initialized()):
            if not _launched():
                return Team()
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            dist.init_process_group(backend, timeout=_LONGEST_WAIT)
            atexit.register(_leave)
        return Team(dist.get_rank(), dist.get_world_size())

    def share(self, total: int) -> slice:
        """This rank's part of ``range(total)``."""
        return slice(total * self.rank // self.size, total * (self.rank + 1) // self.size)

    def gather(self, value: T) -> list[T]:
        """Every rank's ``value``. It is also the way to wait for each other."""
        out: list[Any] = [value] * self.size
        if self.size > 1:
            with _connected():
                dist.all_gather_object(out, value)
        return out

    def first(self, function: Callable[[], T]) -> T:
        """Runs ``function`` on rank 0 alone. All ranks get its result, or its error."""
        if self.size == 1:
            return function()
        message: list[Any] = [None, None]
        if self.rank == 0:
            try:
                message[0] = function()
            except (ValueError, OSError) as error:
                message[1] = error
        with _connected():
            dist.broadcast_object_list(message)
        if message[1] is not None:
            raise message[1]
        return message[0]

    def map(self, function: Callable[[T], R], items: Sequence[T], threads: int = 1) -> list[R]:
        """``function`` of each item, in order. One rank computes each, and all get them all."""
        parts = self.gather(thread_map(function, items[self.rank :: self.size], threads))
        return [parts[i % self.size][i // self.size] for i in range(len(items))]

    def add_up(self, parameters: Sequence[torch.nn.Parameter], loss: float) -> float:
        """Sums the ranks' gradients in place, and returns the sum of their losses."""
        if self.size == 1:
            return loss
        learned = [p for p in parameters if p.requires_grad]
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in learned]
        # A weight that no rank has used keeps no gradient, as in one process, and does not decay.
        notes = parts[0].new_tensor([*(p.grad is not None for p in learned), loss])
        flat = torch.cat([*(part.flatten() for part in parts), notes])
        with _connected():
            dist.all_reduce(flat)
        *sums, notes = flat.split([*(p.numel() for p in learned), len(notes)])
        *used, loss = notes.tolist()
        for parameter, total, is_used in zip(learned, sums, used, strict=True):
            parameter.grad = total.view_as(parameter) if is_used else None
        return loss


ALONE = Team()


def is_first() -> bool:
    """Whether this process is alone, or the first that ``torchrun`` started. It waits for none."""
    return not _launched() or os.environ["RANK"] == "0"


def own_device(device: torch.device) -> torch.device:
    """Under ``torchrun``, a plain ``cuda`` is the GPU of this rank."""
    if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    return device


def _leave() -> None:
    if dist.is_initialized():
        # gloo's threads need the GIL to drop their last tensors. torch 2.7 holds it while it waits
        # for them to end, and so hangs unless they have had their turn.
        time.sleep(0.5)
        dist.destroy_process_group()


def _launched() -> bool:
    described = {"MASTER_ADDR", "RANK", "WORLD_SIZE"} <= os.environ.keys()
    return described and int(os.environ["WORLD_SIZE"]) > 1


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            f"another rank has stopped, or cannot be reached; 'resume' goes on from the last "
            f"checkpoint ({str(error).splitlines()[0][:200]})"
        ) from error
