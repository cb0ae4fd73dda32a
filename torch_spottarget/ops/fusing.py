"""What the fused autograd ops share: their arguments and their results."""

import torch
from torch import Tensor

from torch_spottarget.graph.scratch import allocate

MUL, ADD, ROTATE, COPY = range(4)  # How a state meets its relation.
SUM, MAX, COUNT_TIES = range(3)  # What happens to the messages into a node.
Edges = tuple[Tensor, Tensor, Tensor]  # Sources, targets, and rows of the relations.
Inputs = tuple[Tensor, Tensor | None, Tensor | None]  # States, weights and relations.


def empty(like: Tensor, *shape: int) -> Tensor:
    return allocate(like.dtype, like.device, *shape)


def zeros(like: Tensor, *shape: int) -> Tensor:
    return empty(like, *shape).zero_()


def added(parts: list[tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
    """The sums of the gradients that each thread has found."""
    for other in parts[1:]:
        torch._foreach_add_(parts[0], other)
    return parts[0]
