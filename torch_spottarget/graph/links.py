"""Edges with their relations and times, and the two ways to compare sets of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.scratch import CPU, allocate


@dataclass(frozen=True)
class Links:
    """``n`` edges.

    Attributes:
        edge_index: ``[2, n]``.
        edge_type: ``[n]``, their relations.
        time: ``[n]``.
        owner: ``[n]``, the labelled pair that each belongs to, in a batch of disjoint trees.

    A comparison of two ``Links`` uses only the columns that both have.
    """

    edge_index: Tensor
    edge_type: Tensor | None = None
    time: Tensor | None = None
    owner: Tensor | None = None

    def __len__(self) -> int:
        return self.edge_index.size(1)

    def __getitem__(self, index: Tensor | slice) -> "Links":
        if isinstance(index, Tensor) and index.dtype == torch.bool:
            index = true_positions(index)
        return self._map(lambda column: select(column, index, -1))

    def flip(self) -> "Links":
        return replace(self, edge_index=self.edge_index.flip(0))

    def sort_ends(self) -> "Links":
        """Each pair with its lower id first."""
        row, col = self.edge_index
        return replace(self, edge_index=torch.stack([row.minimum(col), row.maximum(col)]))

    def to(self, device: torch.device | str) -> "Links":
        return self._map(lambda column: column.to(device))

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Links":
        return Links(**{name: function(c) for name, c in vars(self).items() if c is not None})

    @staticmethod
    def cat(parts: Sequence["Links"]) -> "Links":
        if len(parts) == 1:
            return parts[0]
        columns = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
        shared = {name: cs for name, cs in columns.items() if all(c is not None for c in cs)}
        return Links(**{name: torch.cat(cs, -1) for name, cs in shared.items()})


def select(value: Tensor, index: Tensor | slice, dim: int) -> Tensor:
    """``index_select``. On CPU it reuses memory, and for ids NumPy is several times faster."""
    if isinstance(index, slice):
        return value[(slice(None),) * (dim % value.dim()) + (index,)]
    plain = type(value) is Tensor and value.is_cpu and value.layout == torch.strided
    if not plain or value.requires_grad:
        return value.index_select(dim, index.to(value.device))
    if value.dtype == torch.int64:
        return torch.from_numpy(value.numpy().take(index.cpu().numpy(), dim))
    shape = list(value.shape)
    shape[dim] = index.numel()
    return torch.index_select(value, dim, index.cpu(), out=allocate(value.dtype, CPU, *shape))


def true_positions(mask: Tensor) -> Tensor:
    return torch.from_numpy(mask.numpy().nonzero()[0]) if mask.is_cpu else mask.nonzero().view(-1)


def joined(parts: Sequence[np.ndarray]) -> Tensor:
    """Vectors of ids, one after the other."""
    out = allocate(torch.int64, CPU, sum(map(len, parts)))
    np.concatenate(parts, out=out.numpy())
    return out


def sort(keys: Tensor) -> Tensor:
    """Sorted along the last dimension. On CPU, NumPy is several times faster than torch."""
    return torch.from_numpy(np.sort(keys.numpy())) if keys.is_cpu else keys.sort().values


def time_dtype(a: Tensor, b: Tensor) -> torch.dtype:
    """The type in which to compare times: the coarser float, so that equal times stay equal."""
    floats = [t.dtype for t in (a, b) if t.is_floating_point()]
    return min(floats, key=lambda dtype: dtype.itemsize) if floats else torch.int64


def at_or_after(time: Tensor, limit: Tensor) -> Tensor:
    dtype = time_dtype(time, limit)
    return time.to(dtype) >= limit.to(time.device, dtype)


def matches(edges: Links, hidden: Links) -> Tensor:
    """``[len(edges)]``: which edges are copies of a ``hidden`` one.

    A copy has the same ends, relation and owner, and is not earlier. Takes O(len(edges)) when
    ``hidden`` is the smaller.
    """
    if (edges.time is None or hidden.time is None) and (
        edges.owner is None or hidden.owner is None
    ):
        hit = EdgeSet(*_columns(hidden, edges)).hits(*_columns(edges, hidden))[0]
    else:
        hit, number, own, size = _match(edges, hidden)
    if edges.time is not None and hidden.time is not None:
        earliest = hidden.time.new_empty(size)
        earliest.scatter_reduce_(0, own, hidden.time, "amin", include_self=False)
        hit = hit[at_or_after(edges.time[hit], earliest[number.to(own.device)])]
    return edges.edge_index.new_zeros(len(edges), dtype=torch.bool).index_fill_(0, hit, True)


def count_copies(links: Links, edges: Links) -> Tensor:
    """``[len(links)]``: the copies of each link among ``edges``; at most 1 if both have times."""
    hit, number, own, size = _match(edges, links)
    number = number.to(own.device)
    count = torch.bincount(number, minlength=size)[own]
    if edges.time is None or links.time is None:
        return count
    latest = edges.time.new_zeros(size, device=own.device)
    latest.scatter_reduce_(0, number, edges.time[hit].to(own.device), "amax", include_self=False)
    return ((count > 0) & at_or_after(latest[own], links.time)).long()


def _columns(links: Links, other: Links) -> tuple[Tensor, Tensor | None]:
    """The ends of ``links``, and their relations if ``other`` has some to compare them with."""
    return links.edge_index, None if other.edge_type is None else links.edge_type


def _match(many: Links, few: Links) -> tuple[Tensor, Tensor, Tensor, int]:
    """Numbers the distinct ``few``: which of ``many`` are among them, both numberings, the size."""
    index = EdgeSet(*_columns(few, many))
    own, (hit, number) = index.find(*_columns(few, many)), index.hits(*_columns(many, few))
    if many.owner is not None and few.owner is not None:
        owned = torch.stack([few.owner, own])
        index = EdgeSet(owned)
        inner, number = index.hits(torch.stack([many.owner[hit], number]))
        hit, own = hit[inner], index.find(owned)
    return hit, number, own, len(index)
