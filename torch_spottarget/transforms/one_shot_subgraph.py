"""One-shot subgraph sampling, as a transform."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.transforms import BaseTransform

from torch_spottarget.graph.cache import LastGraph
from torch_spottarget.graph.checks import check_count, check_ids, check_vector
from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.stores import EDGE, NODE, Graph, GraphView
from torch_spottarget.graph.triples import TripleIndex, triple_set, with_inverses
from torch_spottarget.ops.one_shot import Budget, Extractor, Ratio


@functional_transform("one_shot_subgraph")
class OneShotSubgraph(BaseTransform):
    """Cuts one small subgraph for each query ``(head, relation, ?)``, and returns them as a batch.

    It reads ``edge_index``, ``edge_type`` (optional, without inverses), ``query_index``,
    ``query_type`` and, in training, ``answer_index``. The answered triples are hidden from PPR,
    from the subgraphs and from every count. Ask for a head with the relation ``r + R``.
    ``HeteroData`` is numbered as by ``to_homogeneous``, with the queries on the object itself.

    The batch has ``n_id``, ``batch``, ``ptr``, ``node_score``, the local ``query_index``,
    ``query_type``, and ``edge_index``, ``edge_type`` and ``e_id`` with inverses (``r + R``, under
    their triple's id) and self-loops (``2R``, under -1). Given answers, it has their local
    ``answer_index`` (-1 if outside). The rest is for :class:`~torch_spottarget.nn.OneShotReasoner`.

    Args:
        node_ratio: The share of the nodes to keep, rounded up: one value, or one a relation.
        edge_ratio: Likewise of the triples. Those with the highest ``p[x] * p[o]`` are kept.
        max_nodes: A cap on the nodes of one subgraph.
        max_edges: A cap on its triples. Inverses and self-loops come on top.
        restart: PPR's chance of jumping back to the head.
        heuristic: ``"ppr"``; ``"guided"``, which weighs PPR by where the relation's answers lie;
            or ``"bfs"``, ``"random_walk"``, ``"pagerank"`` or ``"random"``.
        num_relations: ``R``. Defaults to the data's ``num_relations``, else the largest type + 1.
        features: ``False`` skips the node features, which the published architecture does not read.
        device: Where PPR runs and the batch goes. Defaults to the device of the edges.

    Example:
        >>> data.query_index, data.query_type = torch.tensor([4, 9]), torch.tensor([0, 2])
        >>> batch = OneShotSubgraph(node_ratio=0.1)(data)
    """

    def __init__(
        self,
        node_ratio: Ratio = 0.1,
        edge_ratio: Ratio = 1.0,
        *,
        max_nodes: int | None = None,
        max_edges: int | None = None,
        restart: float = 0.15,
        heuristic: str = "ppr",
        num_relations: int | None = None,
        features: bool = True,
        device: torch.device | str | None = None,
    ) -> None:
        if num_relations is not None:
            check_count("num_relations", num_relations)
        self.budget = Budget(node_ratio, edge_ratio, max_nodes, max_edges, restart, heuristic)
        self.num_relations, self.features, self.device = num_relations, features, device
        self._last: LastGraph[BoundSampler] = LastGraph()

    def bind(self, data: Graph) -> "BoundSampler":
        """Indexes the graph of ``data``."""
        if isinstance(data, HeteroData):
            data = data.to_homogeneous([], [], add_node_type=False)
        view = GraphView(data)
        view.require_edges()
        links, num_nodes = view.links[EDGE], view.num_nodes[NODE]
        relation = (
            torch.zeros_like(links.edge_index[0]) if links.edge_type is None else links.edge_type
        )
        count = (
            self.num_relations or getattr(data, "num_relations", None) or int(relation.max()) + 1
        )
        check_ids("edge_type", relation, count)
        triples = torch.stack([links.edge_index[0], relation, links.edge_index[1]])
        options = self.budget, self.features, self.device or triples.device

        def build() -> BoundSampler:
            return BoundSampler(TripleIndex(triples, num_nodes, int(count)), *options)

        return self._last.get(build, triples, num_nodes, count)

    def forward(self, data: Graph) -> Data:
        if "query_index" not in data:
            raise ValueError("'data' has no 'query_index': the heads of the queries")
        sampler = self.bind(data)
        head = check_vector("query_index", data.query_index)
        if "query_type" not in data and sampler.facts.num_relations > 1:
            raise ValueError("'data' has no 'query_type': the relations of the queries")
        columns = [head, getattr(data, "query_type", torch.zeros_like(head))]
        columns += [data.answer_index] if "answer_index" in data else []
        return sampler(sampler.check(columns, ("query_index", "query_type", "answer_index")))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.budget.node_ratio}, {self.budget.edge_ratio})"


class BoundSampler:
    """Samples from one graph. Answered queries are hidden from it first."""

    def __init__(self, facts: TripleIndex, budget: Budget, features: bool, device: Any) -> None:
        budget.limits(facts)
        self.facts, self.device = facts, torch.device(device)
        self._options = budget, features, self.device

    def check(self, columns: Any, names: tuple[str, str, str]) -> Tensor:
        """Heads, relations and perhaps answers, as checked ``[2, Q]`` or ``[3, Q]`` queries."""
        sizes = self.facts.num_nodes, 2 * self.facts.num_relations, self.facts.num_nodes
        rows = [check_vector(*item).cpu() for item in zip(names, columns, sizes, strict=False)]
        for name, row in zip(names, rows, strict=False):
            if len(row) != len(rows[0]) or not len(row):
                raise ValueError(
                    f"'{name}' must hold one id for each query, and there must be some"
                )
        return torch.stack(rows)

    def __call__(self, queries: Tensor, known: EdgeSet | None = None) -> Data:
        if len(queries) == 3 and bool(self._known.contains(queries[::2], queries[1]).any()):
            return Extractor(self.facts.without(queries), *self._options)(
                queries, known or self._known
            )
        return self._whole(queries, (known or self._known) if len(queries) == 3 else None)

    @cached_property
    def _whole(self) -> Extractor:
        return Extractor(self.facts, *self._options)

    @cached_property
    def _known(self) -> EdgeSet:
        return triple_set(with_inverses(self.facts.triples, self.facts.num_relations))
