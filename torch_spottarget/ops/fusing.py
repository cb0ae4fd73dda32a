"""What the fused autograd ops share: their arguments and their threads."""

from torch import Tensor

from torch_spottarget.graph.jit import num_threads

MUL, ADD, ROTATE, COPY = range(4)  # How a state meets its relation.
SUM, MAX, COUNT_TIES = range(3)  # What happens to the messages into a node.
Edges = tuple[Tensor, Tensor, Tensor]  # Sources, targets, and rows of the relations.
Inputs = tuple[Tensor, Tensor | None, Tensor | None]  # States, weights and relations.

# Multiply-adds below which starting a thread costs more than it saves.
_GRAIN = 1 << 22


def zeros(like: Tensor, *shape: int) -> Tensor:
    """Zeros filled on this thread: torch's threads would spin on the cores that ours need next."""
    if not like.is_cpu or like.element_size() < 4:
        return like.new_zeros(shape)
    out = like.new_empty(shape)
    out.numpy().fill(0)
    return out


def num_parts(work: int) -> int:
    """How many threads to share ``work`` between: a power of two."""
    return 1 << (max(1, min(num_threads(), work // _GRAIN)).bit_length() - 1)
