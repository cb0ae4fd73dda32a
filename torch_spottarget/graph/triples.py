"""The index of a knowledge graph: its triples, their inverses, and what is counted from them."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.adjacency import Adjacency, find_entries, group_by, lower_bound
from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.holes import Holes, Masked, visible
from torch_spottarget.graph.jit import Array, ids, inlined, kernel

T = TypeVar("T")


def invert(triples: Tensor, num_relations: int) -> Tensor:
    """``(t, r + R, h)`` for each ``(h, r, t)`` of ``[3, n]``, and back."""
    head, relation, tail = triples
    return torch.stack([tail, (relation + num_relations) % (2 * num_relations), head])


def with_inverses(triples: Tensor, num_relations: int) -> Tensor:
    """``[3, 2n]``: the triples, then their inverses."""
    return torch.cat([triples, invert(triples, num_relations)], 1)


def triple_set(triples: Tensor) -> EdgeSet:
    """The edge set of ``[3, n]`` triples."""
    return EdgeSet(triples[::2], triples[1])


class Rows(NamedTuple):
    """Each node's facts and inverse facts, in one group for each relation that leaves it.

    Attributes:
        ptr: ``[N + 1]``, each node's groups.
        relation: ``[G]``, below ``2R`` and ascending within a node.
        start: ``[G + 1]``, each group's entries.
        answer: ``[2E]``, ascending within a group.
        holes: The entries that are hidden.
        num_relations: ``R``.
    """

    ptr: Array
    relation: Array
    start: Array
    answer: Array
    holes: Holes
    num_relations: int


class TripleIndex:
    """The facts that a reasoner may use.

    :meth:`without` shares the arrays and marks holes in them. Whatever is read through the holes,
    down to its order, is what a graph that never had those triples would give.

    Args:
        triples: ``[3, E]`` checked head, relation and tail ids, without inverses.

    Attributes:
        rows: The facts by node and relation.
        neighbors: The undirected simple graph, for PPR.
        oriented: Each triple once, at its end of lower degree, so that a hub's row is short. Its
            ``edge_id`` is the triple's, plus ``E`` where the row is its tail.
        hidden: ``[3, n]``, the triples that are hidden.
    """

    def __init__(self, triples: Tensor, num_nodes: int, num_relations: int) -> None:
        self.triples, self.hidden = triples.cpu().contiguous(), torch.empty(3, 0, dtype=torch.long)
        self.num_nodes, self.num_relations = num_nodes, num_relations
        both = Adjacency.both_ways(self.triples[::2], num_nodes)
        self.neighbors = Masked.whole(both.simple())
        self.oriented = Masked.whole(both.keep(_points_up(*both, both.degree.astype(np.int32))))
        self.rows = _rows(both, self.triples[1].int().numpy(), num_relations)
        self._whole_rows, self._derived = self.rows, dict[Any, Any]()

    @property
    def num_triples(self) -> int:
        return self.triples.size(1) - self.hidden.size(1)

    def without(self, triples: Tensor, any_relation: bool = False) -> "TripleIndex":
        """Hides ``[3, n]`` triples or inverses; with ``any_relation``, all links of their pairs.

        Its time follows ``n``, and not the size of the graph.
        """
        asked = with_inverses(torch.cat([triples.cpu(), self.hidden], 1), self.num_relations)
        graph, simple, rows = self.oriented.adjacency, self.neighbors.adjacency, self.rows
        entry = np.unique(find_entries(graph.rowptr, graph.col, ids(asked[0]), ids(asked[2])))
        linking = self.triples[:, graph.edge_id[entry].astype(np.int64) % self.triples.size(1)]
        goes = triple_set(asked).contains(linking[::2], linking[1])
        if any_relation:
            pairs = triples[::2].cpu()
            goes |= EdgeSet(torch.cat([pairs, pairs.flip(0)], 1)).contains(linking[::2])

        out = copy.copy(self)
        out.hidden, out.oriented = linking[:, goes], self.oriented.without(entry[goes.numpy()])
        gone, left = (with_inverses(linking[:, m], self.num_relations) for m in (goes, ~goes))
        cut = ids(gone[::2, ~EdgeSet(left[::2]).contains(gone[::2])])
        out.neighbors = self.neighbors.without(find_entries(simple.rowptr, simple.col, *cut))
        head, relation, tail = ids(gone)
        group = find_entries(rows.ptr, rows.relation, head, relation)
        entry = find_entries(rows.start, rows.answer, group, tail)
        out.rows = rows._replace(holes=Holes.at(entry, len(rows.answer)))
        return out

    def tally(self, count: Callable[[Rows, Array, int, Array], None], *shape: int) -> Array:
        """A table to which ``count(rows, nodes, sign, table)`` adds the share of some nodes.

        The whole graph is counted once. After that, only the ends of hidden triples are.
        """

        def whole(rows: Rows) -> Array:
            table = np.zeros(shape, np.int32)
            count(rows, np.arange(self.num_nodes), 1, table)
            return table

        table, ends = self.derive((count.__name__, shape), whole), np.unique(ids(self.hidden[::2]))
        if len(ends):
            table = table.copy()
            count(self._whole_rows, ends, -1, table)
            count(self.rows, ends, 1, table)
        return table

    def derive(self, key: Any, build: Callable[[Rows], T]) -> T:
        """``build`` of the rows with nothing hidden, made once. The caller corrects for holes."""
        if key not in self._derived:
            self._derived[key] = build(self._whole_rows)
        return self._derived[key]

    def slots(self) -> AbstractContextManager[Array]:
        """Lends ``[N]`` zeros, for a kernel to number the nodes that it meets."""
        return self.oriented.scratch.lend("slots", partial(np.zeros, self.num_nodes, np.int32))

    def profile(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """How often each of ``nodes`` answers each relation.

        Returns:
            ``[2, n]`` positions in ``nodes`` and relations, their ``[n]`` counts, and each degree.
        """
        entries, count, degree = map(torch.from_numpy, _profile(self.rows, ids(nodes)))
        return entries, count, degree


@inlined
def inverse(rows: Rows, relation: int) -> int:
    """A node with the fact ``(v, r, x)`` answers the query ``(x, inverse(r), ?)``."""
    count = rows.num_relations
    return relation + count if relation < count else relation - count


@inlined
def group_of(rows: Rows, node: int, relation: int) -> tuple[int, int]:
    """The entries that answer ``(node, relation, ?)``, holes included."""
    last = rows.ptr[node + 1]
    group = lower_bound(rows.relation, rows.ptr[node], last, relation)
    found = group < last and rows.relation[group] == relation
    return rows.start[group], rows.start[group + found]


@inlined
def degree_of(rows: Rows, node: int) -> tuple[int, bool]:
    """The number of a node's facts, and whether that is all that it had."""
    low, high = rows.start[rows.ptr[node]], rows.start[rows.ptr[node + 1]]
    degree = visible(rows.holes, low, high)
    return degree, degree == high - low


@inlined
def group_size(rows: Rows, group: int, intact: bool) -> int:
    low, high = rows.start[np.uint32(group)], rows.start[np.uint32(group + 1)]
    return high - low if intact else visible(rows.holes, low, high)


def _rows(both: Adjacency, relation: Array, num_relations: int) -> Rows:
    relation = np.concatenate([relation, relation + num_relations])[both.edge_id]
    source = np.repeat(np.arange(both.num_rows, dtype=np.int32), both.degree)
    _, order = group_by(relation, 2 * num_relations, np.arange(len(relation), dtype=np.int32))
    _, order = group_by(source, both.num_rows, order)
    relation = relation[order]
    is_first = np.append(True, (relation[1:] != relation[:-1]) | (source[1:] != source[:-1]))
    start = np.flatnonzero(np.append(is_first[: len(relation)], True)).astype(np.int32)
    ptr = start.searchsorted(both.rowptr.astype(np.int32)).astype(np.int32)
    holes = Holes.at(np.empty(0), len(relation))
    return Rows(ptr, relation[start[:-1]], start, both.col[order], holes, num_relations)


@kernel
def _points_up(rowptr: Array, col: Array, edge_id: Array, degree: Array) -> Array:
    mask = np.empty(len(col), np.bool_)
    for v in range(len(degree)):
        for e in range(rowptr[v], rowptr[v + 1]):
            other = degree[col[e]]
            mask[e] = other > degree[v] or (other == degree[v] and edge_id[e] < len(col) // 2)
    return mask


@kernel
def _profile(rows: Rows, nodes: Array) -> tuple[Array, Array, Array]:
    size = 0
    for node in nodes:
        size += rows.ptr[node + 1] - rows.ptr[node]
    entries, count = np.empty((2, size + 1), np.int64), np.empty(size + 1, np.float32)
    degree, used = np.empty(len(nodes), np.int64), 0
    for i in range(len(nodes)):
        degree[i], intact = degree_of(rows, nodes[i])
        for group in range(rows.ptr[nodes[i]], rows.ptr[nodes[i] + 1]):
            entries[0, used], entries[1, used] = i, inverse(rows, rows.relation[group])
            count[used] = group_size(rows, group, intact)
            used += count[used] > 0
    return entries[:, :used], count[:used], degree
