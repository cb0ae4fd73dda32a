"""One-shot subgraphs: rank the nodes around each query's head, and cut out the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_spottarget.graph.checks import check_choice, check_count, check_ratio
from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.jit import Array, array, ids, kernel
from torch_spottarget.graph.links import select
from torch_spottarget.graph.triples import TripleIndex
from torch_spottarget.ops.candidates import Levels
from torch_spottarget.ops.guide import Guide, promise
from torch_spottarget.ops.node_samplers import HEURISTICS, node_sampler

Ratio = float | Sequence[float] | Tensor
_GUIDED_POOL = 4096


@dataclass(frozen=True)
class Budget:
    """How large a query's subgraph may be, and how its nodes are picked.

    See :class:`~torch_spottarget.OneShotSubgraph` for the fields.
    """

    node_ratio: Ratio = 0.1
    edge_ratio: Ratio = 1.0
    max_nodes: int | None = None
    max_edges: int | None = None
    restart: float = 0.15
    heuristic: str = "ppr"

    def __post_init__(self) -> None:
        for name in ("node_ratio", "edge_ratio", "restart"):
            check_ratio(name, getattr(self, name))
        for name in ("max_nodes", "max_edges"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_choice("heuristic", self.heuristic, HEURISTICS)

    def limits(self, facts: TripleIndex) -> tuple[Tensor, Tensor]:
        """``[2R]`` each: the nodes and the triples that a query of each relation keeps."""
        count = facts.num_relations
        return (
            _limits("node_ratio", self.node_ratio, facts.num_nodes, self.max_nodes, count),
            _limits("edge_ratio", self.edge_ratio, facts.num_triples, self.max_edges, count),
        )


class Extractor:
    """Turns queries into one batch of subgraphs of ``facts``.

    Hide the targets in ``facts`` first: PPR, features and counts all derive from it alone.

    Args:
        features: Whether to add what the default reasoner reads beyond the subgraph.
    """

    def __init__(
        self, facts: TripleIndex, budget: Budget, features: bool = True, device: Any = "cpu"
    ) -> None:
        self.facts, self.features, self.device = facts, features, torch.device(device)
        self.levels, self._guided = Levels(facts), budget.heuristic == "guided"
        self._guide = Guide(facts) if features or self._guided else None
        self.max_nodes, self._max_edges = budget.limits(facts)
        graph = facts.adjacency.simple()
        self._sampler = node_sampler(graph, budget.heuristic, budget.restart, self.device)
        self._width = int(self.max_nodes.max())
        # The same depth for every query, since PPR's result depends on it. The head scores at
        # least `restart`, so it is among the best 1 / restart nodes.
        depth = max(self._width, math.ceil(1 / budget.restart) + 1)
        self._depth = min(facts.num_nodes, max(4 * depth, _GUIDED_POOL) if self._guided else depth)

    def select(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """``[Q, K]`` nodes, the head first and -1 last, and ``[1 + hints, Q, K]``: PPR, hints."""
        index, score = self._sampler(queries[0], self._depth)
        nodes, values = ids(index), array(score)[None]
        if self._guide is not None:
            nodes, values = self._guide(queries, index, score, self._guided * self._width // 2)
        size, place = self.max_nodes[queries[1]].numpy()[:, None], np.arange(nodes.shape[1])
        is_head = nodes == ids(queries[0])[:, None]
        priority = np.zeros(nodes.shape, np.float32)
        if self._guided:  # A third goes by PPR alone, to keep the paths that lead to the rest.
            priority = np.where(place < size // 3, 10, promise(values, is_head))
        priority[is_head] = 100
        keys = (priority.view(np.int32).astype(np.int64) << 32) - place - (nodes < 0) * 2**62
        keys.sort()
        chosen = -keys[:, ::-1][:, : self._width] & (2**32 - 1)
        chosen += np.arange(len(nodes))[:, None] * nodes.shape[1]
        nodes = np.where(place[: self._width] < size, nodes.take(chosen), -1)
        return torch.from_numpy(nodes), torch.from_numpy(
            values.reshape(len(values), -1).take(chosen, 1)
        )

    def __call__(self, queries: Tensor, known: EdgeSet | None = None) -> Data:
        """The batch for checked ``[2, Q]`` queries; or for ``[3, Q]`` answered ones, whose other
        answers among the ``known`` triples and inverses are no candidates."""
        facts, graph = self.facts, self.facts.adjacency
        nodes, values = self.select(queries)
        nodes = nodes[:, : int((nodes >= 0).sum(1).max())]
        batch, position = (nodes >= 0).nonzero().t()
        n_id = nodes[batch, position]
        values = select(values.flatten(1), batch * values.size(2) + position, 1)
        node_score = values[0]
        ptr = torch.searchsorted(batch, torch.arange(len(nodes) + 1))
        degree = graph.rowptr[n_id.numpy() + 1] - graph.rowptr[n_id.numpy()]

        edges = np.empty((4, int(degree.sum()) + len(n_id)), np.int64)
        entries = facts.relation, facts.triples.size(1), 2 * facts.num_relations
        edge_ptr = _induce(*graph, *entries, ids(n_id), ids(ptr), edges)
        edges = edges[:, : edge_ptr[-1]]
        limit = self._max_edges[queries[1]].numpy()
        crowded = np.flatnonzero(np.diff(edge_ptr) - ptr.diff().numpy() > 2 * limit)
        if len(crowded):
            edges = _strongest(edges, edge_ptr, crowded, limit, node_score.numpy())

        level = self.levels.of(n_id, queries[1][batch])
        out = Data(
            n_id=n_id,
            e_id=torch.from_numpy(edges[3]),
            batch=batch,
            ptr=ptr,
            edge_index=torch.from_numpy(np.ascontiguousarray(edges[:2])),
            edge_type=torch.from_numpy(edges[2]),
            query_index=ptr[:-1],
            query_type=queries[1],
            node_score=node_score,
            node_level=level,
            num_nodes=len(n_id),
            num_levels=self.levels.size,
        )
        if self.features:
            out.node_degree, out.node_hints = torch.from_numpy(degree), values[1:].t()
            profile, count = map(torch.from_numpy, _gather_rows(*facts.profile, ids(n_id)))
            out.profile_index, out.profile_type, out.profile_count = *profile, count
        if len(queries) == 3 and known is not None:
            padded = torch.zeros_like(nodes).index_put_((batch, position), level)
            out.candidate_count, column = self.levels.columns(nodes, padded, queries, known)
            out.answer_column, out.answer_id = column, queries[2]
            out.answer_index = torch.where(column < nodes.size(1), ptr[:-1] + column, -1)
        return out.to(self.device)


def _limits(name: str, ratio: Ratio, total: int, most: int | None, num_relations: int) -> Tensor:
    """``[2R]``: how many of ``total`` a query of each relation keeps."""
    values = torch.as_tensor(ratio, dtype=torch.float64, device="cpu").view(-1)
    if len(values) not in (1, num_relations, 2 * num_relations):
        raise ValueError(
            f"'{name}' must hold one value, or one for each of the {num_relations} relations "
            f"(or {2 * num_relations} with their inverses), got {len(values)}"
        )
    # A tenth of 30 is 3, though 0.1 * 30 is a little more in floating point.
    count = (values * total * (1 - 2**-23)).ceil().long().clamp_(max=most or total)
    return count.repeat(2 * num_relations // len(values))


def _strongest(edges: Array, ptr: Array, crowded: Array, limit: Array, score: Array) -> Array:
    """Keeps the self-loops and each query's ``limit`` triples with the highest ``p[x] * p[o]``."""
    keep = np.ones(edges.shape[1], bool)
    for query in crowded:
        part = slice(ptr[query], ptr[query + 1])
        source, target, _, triple = edges[:, part]
        strength = (score[source] * score[target]).view(np.int32).astype(np.int64)
        key = (strength << 32) - triple  # A triple and its inverse share a key.
        rank = -2 * limit[query]
        keep[part] = (key >= np.partition(key[triple >= 0], rank)[rank]) | (triple < 0)
    return edges.compress(keep, axis=1)


@kernel
def _induce(
    rowptr: Array,
    col: Array,
    edge_id: Array,
    relation: Array,
    num_triples: int,
    loop: int,
    n_id: Array,
    ptr: Array,
    out: Array,
) -> Array:
    """Writes the source, target, relation and triple of every edge; returns each query's offset."""
    local = np.full(len(rowptr) - 1, -1, np.int32)
    edge_ptr = np.zeros(len(ptr), np.int64)
    used = 0
    for q in range(len(ptr) - 1):
        for i in range(ptr[q], ptr[q + 1]):
            local[n_id[i]] = i
        for i in range(ptr[q], ptr[q + 1]):
            first = used
            for e in range(rowptr[n_id[i]], rowptr[n_id[i] + 1]):  # No branch to mispredict.
                out[3, used] = e
                used += local[col[e]] >= ptr[q]
            for slot in range(first, used):
                e = out[3, slot]
                out[0, slot], out[1, slot], out[2, slot] = i, local[col[e]], relation[e]
                out[3, slot] = edge_id[e] - num_triples * (edge_id[e] >= num_triples)
            out[0, used], out[1, used], out[2, used], out[3, used] = i, i, loop, -1
            used += 1
        edge_ptr[q + 1] = used
    return edge_ptr


@kernel
def _gather_rows(ptr: Array, kind: Array, count: Array, n_id: Array) -> tuple[Array, Array]:
    size = 0
    for node in n_id:
        size += ptr[node + 1] - ptr[node]
    entries, values = np.empty((2, size), np.int64), np.empty(size, np.float32)
    used = 0
    for i in range(len(n_id)):
        for slot in range(ptr[n_id[i]], ptr[n_id[i] + 1]):
            entries[0, used], entries[1, used], values[used] = i, kind[slot], count[slot]
            used += 1
    return entries, values
