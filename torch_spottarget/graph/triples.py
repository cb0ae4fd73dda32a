"""The index of a knowledge graph: its triples, their inverses, and what is counted from them."""

import copy
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.adjacency import Adjacency
from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.jit import Array, kernel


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


class TripleIndex:
    """The facts that a reasoner may use.

    Everything here follows from the facts that are left after :meth:`without`, down to the order
    of the entries: an index that hides a triple is the index of a graph that never had it.

    Args:
        triples: ``[3, E]`` checked head, relation and tail ids, without inverses.
    """

    def __init__(self, triples: Tensor, num_nodes: int, num_relations: int) -> None:
        self.triples = triples.cpu()
        self.num_nodes, self.num_relations = num_nodes, num_relations
        self.adjacency = Adjacency.both_ways(self.triples[::2], num_nodes)
        relation = self.triples[1].int()
        self._relation_of_edge = torch.cat([relation, relation + num_relations]).numpy()

    @property
    def num_triples(self) -> int:
        return len(self.adjacency.col) // 2

    def without(self, triples: Tensor, any_relation: bool = False) -> "TripleIndex":
        """Hides ``[3, n]`` triples or inverses; with ``any_relation``, all links of their pairs."""
        both = with_inverses(triples.cpu(), self.num_relations)
        if any_relation:
            hidden = EdgeSet(both[::2]).contains(self.triples[::2])
        else:
            hidden = triple_set(both).contains(self.triples[::2], self.triples[1])
        out = copy.copy(self)
        for derived in ("relation", "profile"):
            out.__dict__.pop(derived, None)
        out.adjacency = self.adjacency.keep(np.tile(~hidden.numpy(), 2)[self.adjacency.edge_id])
        return out

    @cached_property
    def relation(self) -> Array:
        """The relation of each entry of ``adjacency``, below ``2R``."""
        return self._relation_of_edge[self.adjacency.edge_id]

    @cached_property
    def profile(self) -> tuple[Array, Array, Array]:
        """How often each node answers each relation, as sparse rows: offsets, relations, counts."""
        return _profile(self.adjacency.rowptr, self.relation, self.num_relations)


@kernel
def _profile(rowptr: Array, relation: Array, num_relations: int) -> tuple[Array, Array, Array]:
    ptr = np.zeros(len(rowptr), np.int64)
    kind, count = np.empty(len(relation), np.int32), np.zeros(len(relation), np.int32)
    slot = np.full(2 * num_relations, -1, np.int64)
    used = 0
    for v in range(len(rowptr) - 1):
        for r in relation[rowptr[v] : rowptr[v + 1]]:
            if slot[r] < ptr[v]:
                slot[r] = used
                # A node that has an edge (v, r, x) answers the inverse query (x, r + R, ?).
                kind[used] = r + num_relations if r < num_relations else r - num_relations
                used += 1
            count[slot[r]] += 1
        ptr[v + 1] = used
    return ptr, kind[:used], count[:used]
