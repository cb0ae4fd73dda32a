"""One-shot subgraphs: rank the nodes around each query's head, and cut out the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_spottarget.graph.checks import check_choice, check_count, check_ratio
from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.links import sort
from torch_spottarget.graph.triples import TripleIndex
from torch_spottarget.ops.candidates import Levels
from torch_spottarget.ops.guide import Guide, promise
from torch_spottarget.ops.induce import Inducer
from torch_spottarget.ops.node_samplers import HEURISTICS, node_sampler
from torch_spottarget.ops.simd import LANES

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
        self._guide = Guide(self.levels) if features or self._guided else None
        self.max_nodes, self._max_edges = budget.limits(facts)
        self._sampler = node_sampler(facts.neighbors, budget.heuristic, budget.restart, self.device)
        self._induce = Inducer(facts, self.device)
        self._width = int(self.max_nodes.max())
        # The same depth for every query, since PPR's result depends on it. The head scores at
        # least `restart`, so it is among the best 1 / restart nodes.
        depth = max(self._width, math.ceil(1 / budget.restart) + 1)
        self._depth = min(facts.num_nodes, max(4 * depth, _GUIDED_POOL) if self._guided else depth)

    @property
    def batch_size(self) -> int:
        """How many queries to take at once, so that even their largest subgraphs fit in memory."""
        most, edges = (LANES, 1 << 22) if self.device.type == "cpu" else (256, 1 << 24)
        return min(most, max(1, edges // int((2 * self._max_edges + self.max_nodes).max())))

    def select(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """``[Q, K]`` nodes, the head first and -1 last, and ``[1 + hints, Q, K]``: PPR, hints."""
        nodes, score = (part.to(self.device) for part in self._sampler(queries[0], self._depth))
        values = score[None]
        if self._guide is not None:
            nodes, values = self._guide(queries, nodes, score, self._guided * self._width // 2)
        head, size = torch.stack([queries[0], self.max_nodes[queries[1]]]).to(self.device)[
            ..., None
        ]
        place, is_head = torch.arange(nodes.size(1), device=self.device), nodes == head
        priority = torch.zeros_like(values[0])
        if self._guided:  # A third goes by PPR alone, to keep the paths that lead to the rest.
            priority = promise(values, is_head).masked_fill_(place < size // 3, 10)
        priority = priority.masked_fill_(is_head, 100).view(torch.int32).masked_fill_(nodes < 0, -1)
        chosen = sort(place - (priority.long() << 32))[:, : self._width] & (2**32 - 1)
        nodes = nodes.gather(1, chosen).masked_fill_(place[: self._width] >= size, -1)
        return nodes, values.gather(2, chosen.expand(len(values), -1, -1))

    def __call__(self, queries: Tensor, known: EdgeSet | None = None) -> Data:
        """The batch for checked ``[2, Q]`` queries; or for ``[3, Q]`` answered ones, whose other
        answers among the ``known`` triples and inverses are no candidates."""
        nodes, values = self.select(queries)
        batch, position = (nodes >= 0).nonzero().t().contiguous()
        cell = batch * nodes.size(1) + position
        n_id, values = (
            nodes.flatten().index_select(0, cell),
            values.flatten(1).index_select(1, cell),
        )
        ptr = torch.searchsorted(batch, torch.arange(len(nodes) + 1, device=self.device))
        limit = self._max_edges[queries[1]].to(self.device)
        edge_index, edge_type, e_id = self._induce(n_id, batch, ptr, values[0], limit)
        out = Data(
            n_id=n_id,
            e_id=e_id,
            batch=batch,
            ptr=ptr,
            edge_index=edge_index,
            edge_type=edge_type,
            query_index=ptr[:-1],
            query_type=queries[1],
            node_score=values[0],
            num_nodes=len(n_id),
            num_levels=self.levels.size,
        )

        # The counts are sparse look-ups, made on the host for the whole batch at once.
        n_id, batch, ptr = n_id.cpu(), batch.cpu(), ptr.cpu()
        out.node_level = self.levels.of(n_id, queries[1].index_select(0, batch))
        if self.features:
            profile, out.profile_count, out.node_degree = self.facts.profile(n_id)
            out.profile_index, out.profile_type, out.node_hints = *profile, values[1:].t()
        if len(queries) == 3 and known is not None:
            out.candidate_count, column = self.levels.columns(
                n_id, ptr, out.node_level, queries, known
            )
            out.answer_column = column
            out.answer_index = torch.where(column < ptr.diff(), ptr[:-1] + column, -1)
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
