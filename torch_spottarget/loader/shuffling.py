"""A random order for tens of millions of links."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch.utils.data import RandomSampler


class _Shuffle(RandomSampler):
    """torch's own turns a whole pass into Python numbers first, at 40 bytes each."""

    def __iter__(self) -> Iterator[int]:
        rng = self.generator or torch.Generator().manual_seed(int(torch.randint(2**62, ())))
        blocks = torch.randperm(len(self), generator=rng).split(1 << 14)
        return chain.from_iterable(block.tolist() for block in blocks)


def with_lean_shuffle(options: dict[str, Any], count: int) -> dict[str, Any]:
    """A ``DataLoader``'s options for ``count`` items, with ``shuffle`` as a sampler of ours."""
    if not options.get("shuffle") or options.get("sampler") or options.get("batch_sampler"):
        return options
    sampler = _Shuffle(range(count), generator=options.get("generator"))
    return options | {"shuffle": False, "sampler": sampler}
