"""The compressed adjacency index that the kernels walk."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.jit import Array, array, ids, inlined, kernel

MAX_NODES = 2**29 - 1  # PPR packs a node id beside a score in one int64.
MAX_EDGES = 2**31 - 1


class Adjacency(NamedTuple):
    """Rows of neighbours: row ``v`` is ``col[rowptr[v]:rowptr[v + 1]]``.

    Attributes:
        rowptr: ``[rows + 1]`` int64.
        col: ``[E]`` int32, ascending within a row unless another order was asked for.
        edge_id: ``[E]`` int32, each entry's position in the input.
    """

    rowptr: Array
    col: Array
    edge_id: Array

    @staticmethod
    def build(
        row: Tensor, col: Tensor, size: tuple[int, int], order: Tensor | None = None
    ) -> "Adjacency":
        """Indexes checked ids in O(rows + E). Within a row, entries follow ``order`` if given."""
        if max(size) > MAX_NODES or len(row) > MAX_EDGES:
            raise ValueError(
                f"a graph may have {MAX_NODES:,} nodes and {MAX_EDGES:,} stored edges, "
                f"got {max(size):,} and {len(row):,}"
            )
        cols = ids(col)
        first = np.arange(len(cols), dtype=np.int32) if order is None else array(order, torch.int32)
        if order is None and (cols[1:] < cols[:-1]).any():
            _, first = group_by(cols, size[1], first)
        rowptr, edge_id = group_by(ids(row), size[0], first)
        return Adjacency(rowptr, cols.astype(np.int32).take(edge_id), edge_id)

    @staticmethod
    def both_ways(edge_index: Tensor, num_nodes: int) -> "Adjacency":
        """Every edge ``e`` and, under the id ``e + E``, its reverse."""
        row, col = edge_index.cpu()
        return Adjacency.build(torch.cat([row, col]), torch.cat([col, row]), (num_nodes, num_nodes))

    @property
    def num_rows(self) -> int:
        return len(self.rowptr) - 1

    @property
    def degree(self) -> Array:
        return np.diff(self.rowptr)

    def keep(self, mask: Array) -> "Adjacency":
        """The entries at which ``mask`` is true."""
        return Adjacency(*_keep(*self, mask))

    def simple(self) -> "Adjacency":
        """Without loops and parallel copies."""
        return self.keep(_is_simple(self.rowptr, self.col))


@kernel
def group_by(key: Array, size: int, items: Array) -> tuple[Array, Array]:
    """Stable counting sort of ``items`` by ``key[item]``: the groups' offsets, and the items."""
    ptr = np.zeros(size + 2, np.int64)
    for item in items:
        ptr[key[item] + 2] += 1
    for i in range(2, size + 2):
        ptr[i] += ptr[i - 1]
    out = np.empty_like(items)
    for item in items:
        slot = key[item] + 1
        out[ptr[slot]] = item
        ptr[slot] += 1
    return ptr[:-1], out


@inlined
def lower_bound(values: Array, low: int, high: int, value: float) -> int:
    """The first position in the ascending ``values[low:high]`` that is not below ``value``."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def find_entries(ptr: Array, values: Array, row: Array, wanted: Array) -> Array:
    """The positions of all copies of each ``wanted`` value, in the ascending ``row`` beside it."""
    out = [0][:0]
    for i in range(len(row)):
        last = ptr[row[i] + 1]
        entry = lower_bound(values, np.int64(ptr[row[i]]), np.int64(last), wanted[i])
        while entry < last and values[entry] == wanted[i]:
            out.append(entry)
            entry += 1
    return np.array(out)


@kernel
def _keep(rowptr: Array, col: Array, edge_id: Array, mask: Array) -> tuple[Array, Array, Array]:
    before = np.empty(len(col) + 1, np.int32)
    new_col, new_id = np.empty_like(col), np.empty_like(edge_id)
    count = 0
    for e in range(len(col)):
        before[e] = count
        new_col[count], new_id[count] = col[e], edge_id[e]
        count += mask[e]
    before[len(col)] = count
    new_ptr = np.empty_like(rowptr)
    for v in range(len(rowptr)):
        new_ptr[v] = before[rowptr[v]]
    return new_ptr, new_col[:count], new_id[:count]


@kernel
def _is_simple(rowptr: Array, col: Array) -> Array:
    mask = np.empty(len(col), np.bool_)
    for v in range(len(rowptr) - 1):
        previous = -1
        for e in range(rowptr[v], rowptr[v + 1]):
            mask[e] = (col[e] != v) & (col[e] != previous)
            previous = col[e]
    return mask
