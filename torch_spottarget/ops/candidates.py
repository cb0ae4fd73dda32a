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

from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.jit import Array, ids, kernel
from torch_spottarget.graph.triples import TripleIndex

_EXACT, _PER_DOUBLING = 64, 16


def level_counts(num_levels: int) -> Tensor:
    """``[num_levels]``: the count of answers that each level stands for."""
    count = (torch.arange(num_levels) - 1.0).clamp_(min=0)
    return torch.where(count > _EXACT, _EXACT * 2 ** ((count - _EXACT) / _PER_DOUBLING), count)


class Levels:
    """The level of each entity under each relation, counted from ``facts``."""

    def __init__(self, facts: TripleIndex) -> None:
        self._ptr, self._relation, count = facts.profile
        steps = _EXACT + np.round(_PER_DOUBLING * np.log2(count / _EXACT))
        self._level = 1 + np.where(count > _EXACT, steps, count).astype(np.int64)
        shape = 2 * facts.num_relations, int(self._level.max(initial=1)) + 1
        cell = self._relation.astype(np.int64) * shape[1] + self._level
        self._census = np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
        self._census[:, 0] = np.count_nonzero(np.diff(self._ptr) == 0)
        self._census[:, 1] = facts.num_nodes - self._census.sum(1)

    @property
    def size(self) -> int:
        return self._census.shape[1]

    def of(self, node: Tensor, relation: Tensor) -> Tensor:
        """``[n]``: the level of each ``node`` under the ``relation`` beside it."""
        table = self._ptr, self._relation, self._level
        return torch.from_numpy(_levels(*table, ids(node), ids(relation)))

    def under(self, relation: int) -> Tensor:
        """``[N]``: every entity's level under one relation."""
        out = (np.diff(self._ptr) > 0).astype(np.int64)
        slots = np.flatnonzero(self._relation == relation)
        out[self._ptr.searchsorted(slots, "right") - 1] = self._level[slots]
        return torch.from_numpy(out)

    def columns(
        self, nodes: Tensor, level: Tensor, queries: Tensor, known: EdgeSet
    ) -> tuple[Tensor, Tensor]:
        """Counts the candidates of answered queries, leaving out their other ``known`` answers.

        Args:
            nodes: ``[Q, K]``, each query's sampled nodes, padded with -1.
            level: ``[Q, K]``, their levels.
            queries: ``[3, Q]``.

        Returns:
            ``[Q, K + size]``, the entities that each column stands for, and ``[Q]``, the column
            of each answer.
        """
        owner, other = known.targets(queries[0], queries[1])
        table = self._ptr, self._relation, self._level, self._census
        count, column = _columns(*table, *map(ids, (nodes, level, queries, owner, other)))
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


@kernel
def _level(ptr: Array, kind: Array, level: Array, node: int, relation: int) -> int:
    for slot in range(ptr[node], ptr[node + 1]):
        if kind[slot] == relation:
            return level[slot]
    return 1 if ptr[node + 1] > ptr[node] else 0


@kernel
def _levels(ptr: Array, kind: Array, level: Array, node: Array, relation: Array) -> Array:
    out = np.empty(len(node), np.int64)
    for i in range(len(node)):
        out[i] = _level(ptr, kind, level, node[i], relation[i])
    return out


@kernel
def _columns(
    ptr: Array,
    kind: Array,
    level: Array,
    census: Array,
    nodes: Array,
    node_level: Array,
    queries: Array,
    owner: Array,
    other: Array,
) -> tuple[Array, Array]:
    width = nodes.shape[1]
    count = np.zeros((len(nodes), width + census.shape[1]), np.int64)
    column = np.empty(len(nodes), np.int64)
    place = np.zeros(len(ptr) - 1, np.int32)  # One more than a sampled node's column.
    cursor = 0
    for q in range(len(nodes)):
        relation, answer = queries[1, q], queries[2, q]
        for i in range(census.shape[1]):
            count[q, width + i] = census[relation, i]
        for i in range(width):
            if nodes[q, i] >= 0:
                place[nodes[q, i]], count[q, i] = i + 1, 1
                count[q, width + node_level[q, i]] -= 1
        while cursor < len(owner) and owner[cursor] == q:
            node = other[cursor]
            cursor += 1
            if node != answer and place[node]:
                count[q, place[node] - 1] -= 1
            elif node != answer:
                count[q, width + _level(ptr, kind, level, node, relation)] -= 1
        outside = width + _level(ptr, kind, level, answer, relation)
        column[q] = place[answer] - 1 if place[answer] else outside
        for node in nodes[q]:
            place[max(node, 0)] = 0
    return count, column
