"""Every entity as a candidate answer, without a score for each.

A model tells the entities outside a query's subgraph apart only by their *level*: 0 for an entity
without facts, else 1 plus how often it answers the query's relation (in steps of 4% above 64).
So a query has one column for each sampled node and one for each level, and each column stands for
some number of entities. The loss and the filtered rank are weighted sums over these columns.
"""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_spottarget.graph.adjacency import group_by
from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.holes import visible
from torch_spottarget.graph.jit import Array, array, ids, inlined, kernel
from torch_spottarget.graph.threads import map_shares
from torch_spottarget.graph.triples import (
    Rows,
    TripleIndex,
    degree_of,
    group_of,
    group_size,
    inverse,
)

_EXACT, _PER_DOUBLING = 64, 16


def level_counts(num_levels: int) -> Tensor:
    """``[num_levels]``: the count of answers that each level stands for."""
    count = (torch.arange(num_levels) - 1.0).clamp_(min=0)
    return torch.where(count > _EXACT, _EXACT * 2 ** ((count - _EXACT) / _PER_DOUBLING), count)


class Levels:
    """The level of each entity under each relation, counted from ``facts``."""

    def __init__(self, facts: TripleIndex) -> None:
        self.facts, self._frequent = facts, dict[tuple[int, int], Array]()
        self._width = facts.derive("levels", lambda rows: _width(rows.start))
        census = facts.tally(_census, 2 * facts.num_relations, self._width)
        self._census = census[:, : 1 + int(np.flatnonzero(census.any(0)).max(initial=1))].copy()
        self._census[:, 0] = census[0, 0]
        self._census[:, 1] = facts.num_nodes - self._census.sum(1)

    @property
    def size(self) -> int:
        return self._census.shape[1]

    def of(self, node: Tensor, relation: Tensor) -> Tensor:
        """``[n]``: the level of each ``node`` under the ``relation`` beside it."""
        nodes, relations, rows = ids(node), ids(relation), self.facts.rows
        (level,) = map_shares(lambda p: (_levels(rows, nodes[p], relations[p])[0],), len(nodes), 64)
        return torch.from_numpy(level)

    def frequent(self, relation: int, count: int) -> Array:
        """``[2, count]``: a relation's answers of the highest levels, or -1, and their counts."""
        if (relation, count) not in self._frequent:
            # Each hidden triple lowers one of them.
            lowered = int((self.facts.hidden[1] == relation % self.facts.num_relations).sum())
            nodes = self._members(relation, 2, self._width)[::-1][: count and count + lowered]
            nodes = nodes.astype(np.int64)
            level, answers = _levels(self.facts.rows, nodes, np.full_like(nodes, relation))
            best = np.lexsort((nodes, level))[::-1][: min(count, np.count_nonzero(answers))]
            out = np.full((2, count), -1)
            out[:, : len(best)] = nodes[best], answers[best]
            self._frequent[relation, count] = out
        return self._frequent[relation, count]

    def leaders(self, relation: int, logits: Tensor, count: int) -> Tensor:
        """Entities among which are the best ``count`` by the ``logits`` of their levels, where
        ties go to the lower id. Nothing may be hidden."""
        census, values = self._census[relation], array(logits)
        order = np.argsort(-values)
        enough = order[min(census[order].cumsum().searchsorted(count), len(order) - 1)]
        found = []
        for level in np.flatnonzero((values >= values[enough]) & (census > 0)).tolist():
            members, size = self._members(relation, level, level + 1), count
            if level == 0:
                members = self.facts.derive(
                    "alone", lambda rows: np.flatnonzero(np.diff(rows.ptr) == 0)
                )
            while len(members) < min(
                count, census[level]
            ):  # Level 1 is not listed: most are in it.
                nodes, size = torch.arange(min(size, self.facts.num_nodes)), 4 * size
                members = nodes[self.of(nodes, torch.full_like(nodes, relation)) == level].numpy()
            found.append(torch.from_numpy(members[:count]).long())
        return torch.cat(found)

    def _members(self, relation: int, low: int, high: int) -> Array:
        """A relation's answers from level ``low`` to ``high``, by level and id, hidden or not."""
        ptr, nodes = self.facts.derive("members", lambda rows: _by_level(rows, self._width))
        return nodes[ptr[relation * self._width + low] : ptr[relation * self._width + high]]

    def columns(
        self, n_id: Tensor, ptr: Tensor, level: Tensor, queries: Tensor, known: EdgeSet
    ) -> tuple[Tensor, Tensor]:
        """Counts the candidates of answered queries, leaving out their other ``known`` answers.

        Args:
            n_id: ``[n]``, the sampled nodes, at most ``K`` for a query.
            ptr: ``[Q + 1]``, those of each query.
            level: ``[n]``, their levels.
            queries: ``[3, Q]``.

        Returns:
            ``[Q, K + size]``, the entities that each column stands for, and ``[Q]``, the column
            of each answer.
        """
        owner, other = known.targets(queries[0], queries[1])
        with self.facts.slots() as slots:
            table = self.facts.rows, self._census, slots
            count, column = _columns(*table, *map(ids, (n_id, ptr, level, queries, owner, other)))
        return torch.from_numpy(count), torch.from_numpy(column)

    def only(self, batch: Data, rivals: Tensor) -> Tensor:
        """A ``candidate_count`` of each answer and its row of ``[Q, n]`` entities alone."""
        count, graph = torch.zeros_like(batch.candidate_count, device="cpu"), batch.batch.cpu()
        query, node = torch.arange(len(rivals)).repeat_interleave(rivals.size(1)), rivals.flatten()
        column = count.size(1) - self.size + self.of(node, batch.query_type.cpu()[query])
        sampled = torch.stack([graph, batch.n_id.cpu()])
        index = EdgeSet(sampled)
        inside, number = index.hits(torch.stack([query, node]))
        column[inside] = index.find(sampled).argsort()[number] - batch.ptr.cpu()[query[inside]]
        columns = torch.cat([column.view_as(rivals), batch.answer_column.cpu()[:, None]], 1)
        return count.scatter_add_(1, columns, torch.ones_like(columns)).to(batch.ptr.device)


@inlined
def _step(count: int) -> int:
    """The level of an entity that has facts, and answers a relation ``count`` times."""
    if count <= _EXACT:
        return 1 + count
    return 1 + _EXACT + round(_PER_DOUBLING * np.log2(count / _EXACT))


@inlined
def _level(rows: Rows, node: int, relation: int) -> tuple[int, int]:
    """With the count behind it."""
    low, high = group_of(rows, node, inverse(rows, relation))
    count = visible(rows.holes, low, high) if high > low else 0
    return _step(count) if count or degree_of(rows, node)[0] else 0, count


@kernel
def _levels(rows: Rows, node: Array, relation: Array) -> Array:
    out = np.empty((2, len(node)), np.int64)
    for i in range(len(node)):
        out[0, i], out[1, i] = _level(rows, node[i], relation[i])
    return out


def _width(start: Array) -> int:
    return 1 + _step(int(np.diff(start).max(initial=0)))


@kernel
def _census(rows: Rows, nodes: Array, sign: int, out: Array) -> None:
    """Counts answers by relation and level and, in the first cell, the nodes without facts."""
    for v in nodes:
        degree, intact = degree_of(rows, v)
        out[0, 0] += sign * (degree == 0)
        for group in range(rows.ptr[v], rows.ptr[v + 1]):
            size = group_size(rows, group, intact)
            out[inverse(rows, rows.relation[group]), _step(size)] += sign * (size > 0)


@kernel
def _by_level(rows: Rows, width: int) -> tuple[Array, Array]:
    cell, node = np.empty(len(rows.relation), np.int32), np.empty(len(rows.relation), np.int32)
    for v in range(len(rows.ptr) - 1):
        for group in range(rows.ptr[v], rows.ptr[v + 1]):
            level = _step(group_size(rows, group, True))
            cell[group], node[group] = inverse(rows, rows.relation[group]) * width + level, v
    groups = np.arange(len(cell), dtype=np.int32)
    ptr, order = group_by(cell, 2 * rows.num_relations * width, groups)
    return ptr, node[order]


@kernel
def _columns(
    rows: Rows,
    census: Array,
    place: Array,
    n_id: Array,
    ptr: Array,
    node_level: Array,
    queries: Array,
    owner: Array,
    other: Array,
) -> tuple[Array, Array]:
    """``place`` gets one more than each sampled node's column."""
    width = 0
    for q in range(len(ptr) - 1):
        width = max(width, ptr[q + 1] - ptr[q])
    count = np.zeros((len(ptr) - 1, width + census.shape[1]), np.int64)
    column = np.empty(len(count), np.int64)
    cursor = 0
    for q in range(len(count)):
        relation, answer = queries[1, q], queries[2, q]
        for i in range(census.shape[1]):
            count[q, width + i] = census[relation, i]
        for i in range(ptr[q + 1] - ptr[q]):
            place[n_id[ptr[q] + i]], count[q, i] = i + 1, 1
            count[q, width + node_level[ptr[q] + i]] -= 1
        while cursor < len(owner) and owner[cursor] == q:
            node = other[cursor]
            cursor += 1
            if node != answer and place[node]:
                count[q, place[node] - 1] -= 1
            elif node != answer:
                count[q, width + _level(rows, node, relation)[0]] -= 1
        outside = width + _level(rows, answer, relation)[0]
        column[q] = place[answer] - 1 if place[answer] else outside
        for i in range(ptr[q], ptr[q + 1]):
            place[n_id[i]] = 0
    return count, column
