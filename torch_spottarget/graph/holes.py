"""Hiding a few entries of a large index, without building it again."""

from typing import NamedTuple

import numpy as np

from torch_spottarget.graph.adjacency import Adjacency, lower_bound
from torch_spottarget.graph.jit import Array, inlined, kernel
from torch_spottarget.graph.scratch import Scratch


class Holes(NamedTuple):
    """The positions of an index that kernels pass over.

    Attributes:
        position: Ascending, with one more at the end that lies beyond the index.
        directory: How many lie before each block of ``1 << shift`` positions.
    """

    position: Array
    directory: Array
    shift: int

    @staticmethod
    def at(positions: Array, size: int) -> "Holes":
        """Holes in an index of ``size`` entries, in O(n log n) for ``n`` positions."""
        position = np.sort(positions.astype(np.int64))
        shift = max(0, size.bit_length() - len(position).bit_length() - 5)
        position, directory = _index(position, size, shift)
        return Holes(position, directory, shift)

    @property
    def hidden(self) -> Array:
        return self.position[:-1]


@kernel
def _index(ordered: Array, size: int, shift: int) -> tuple[Array, Array]:
    position = np.empty(len(ordered) + 1, np.int64)
    directory, count, block = np.empty((size >> shift) + 2, np.int32), 0, 0
    for i in range(len(ordered) + 1):
        entry = ordered[i] if i < len(ordered) else size + 1
        if count == 0 or entry != position[count - 1]:
            end = (entry >> shift) + 1 if i < len(ordered) else len(directory)
            directory[block:end] = count
            position[count], count, block = entry, count + 1, end
    return position[:count], directory


@inlined
def holes_before(holes: Holes, entry: int) -> int:
    """The number of holes before ``entry``, in O(1) on average."""
    block = entry >> holes.shift
    return lower_bound(holes.position, holes.directory[block], holes.directory[block + 1], entry)


@inlined
def visible(holes: Holes, low: int, high: int) -> int:
    """How many of the entries from ``low`` to ``high`` are no holes."""
    if holes.directory[low >> holes.shift] == holes.directory[(high >> holes.shift) + 1]:
        return high - low
    return high - low - holes_before(holes, high) + holes_before(holes, low)


class Masked(NamedTuple):
    """An adjacency without its ``holes``. All maskings of one adjacency share a ``scratch``."""

    adjacency: Adjacency
    holes: Holes
    scratch: Scratch

    @staticmethod
    def whole(adjacency: Adjacency) -> "Masked":
        return Masked(adjacency, Holes.at(np.empty(0), len(adjacency.col)), Scratch())

    def without(self, positions: Array) -> "Masked":
        """The whole adjacency but for these entries."""
        return self._replace(holes=Holes.at(positions, len(self.adjacency.col)))

    @property
    def num_entries(self) -> int:
        return len(self.adjacency.col) - len(self.holes.hidden)

    def compact(self) -> Adjacency:
        """A plain copy, in O(rows + E): for work that reads the whole graph anyway."""
        if not len(self.holes.hidden):
            return self.adjacency
        mask = np.ones(len(self.adjacency.col), bool)
        mask[self.holes.hidden] = False
        return self.adjacency.keep(mask)
