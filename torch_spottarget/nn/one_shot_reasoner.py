"""The predictor of one-shot subgraph reasoning (Zhou et al., ICLR 2024)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, LayerNorm, Linear, ModuleList
from torch_geometric.data import Data

from torch_spottarget.graph.checks import check_choice, check_ids
from torch_spottarget.metrics.ranks import filtered_rank
from torch_spottarget.nn.architecture import PUBLISHED, Architecture
from torch_spottarget.nn.drum_conv import DRUMConv
from torch_spottarget.nn.nbfnet_conv import NBFNetConv
from torch_spottarget.nn.node_features import NodeFeatures
from torch_spottarget.nn.red_gnn_conv import REDGNNConv
from torch_spottarget.nn.relational_conv import RelationalConv, check_queries
from torch_spottarget.ops.aggregate import aggregate, gather_rows, scale_rows
from torch_spottarget.ops.candidates import level_counts
from torch_spottarget.ops.dense import linear, padded
from torch_spottarget.ops.gru import gru_step
from torch_spottarget.ops.traversal import HopOrder, hop_order

_FIRST_MIXING_LAYER = 2


class OneShotReasoner(torch.nn.Module):
    """Passes messages out from each query's head, and scores every node of its subgraph.

    Only nodes that the head has reached send and update. Nodes are renumbered by hops, so layer
    ``l`` works on the prefix within ``l`` hops. No weight belongs to an entity.

    Args:
        num_relations: ``R``, without inverses.
        preset: ``"wn18rr"``, ``"nell"`` or ``"yago"``: the published architecture for that graph.
        fused: ``False`` takes the plain torch path that builds ``edges x width`` tensors.
        device: Where the weights are made.
        **architecture: Any field of :class:`Architecture`, which overrides the preset's.

    Example:
        >>> model = OneShotReasoner(num_relations=11)
        >>> for batch in OneShotLoader(data, triples, max_nodes=1024, shuffle=True):
        ...     model.loss(batch).backward()
    """

    def __init__(
        self,
        num_relations: int,
        *,
        preset: str | None = None,
        fused: bool = True,
        device: torch.device | str | None = None,
        **architecture: Any,
    ) -> None:
        super().__init__()
        if preset is not None:
            check_choice("preset", preset, PUBLISHED)
        self.architecture = a = Architecture(**PUBLISHED.get(preset or "", {}) | architecture)
        self.num_types, self.fused = 2 * num_relations + 1, fused
        size, depth, types = a.channels, a.num_layers, self.num_types
        width = size * (depth + 1 if a.concat else 1)
        self.convs: Any = ModuleList(_conv(a, num_relations, fused) for _ in range(depth))
        self.start = Embedding(types, size) if a.start == "relation" else None
        self.gru = torch.nn.GRUCell(size, size) if a.gru else None
        self.readout = Linear(width, 1, bias=False) if a.readout == "linear" else None

        self.features = NodeFeatures(size, types, fused) if a.features else None
        self.norms = ModuleList(LayerNorm(size) for _ in range(depth * a.features))
        mixed = max(0, depth - _FIRST_MIXING_LAYER) * a.mixing
        self.mixers = ModuleList(Linear(2 * size, size) for _ in range(mixed))
        self.prior = Embedding(types, 3, _weight=torch.zeros(types, 3)) if a.prior else None
        if a.mlp_readout:
            self.mlp_state, self.mlp_out = Linear(width, size), Linear(size, 1)
        if a.mlp_readout and a.features:
            self.query, self.query_from_head = Embedding(types, size), Linear(width, size)
            self.mlp_features = Linear(size, size, bias=False)
        self.to(device)

    def forward(self, batch: Data, generator: torch.Generator | None = None) -> Tensor:
        """``[N]`` logits for a batch from :class:`OneShotSubgraph`; ``generator`` draws dropout."""
        a, count = self.architecture, batch.num_nodes
        edge_index, edge_type, query_type, graph = check_queries(
            count, self.num_types, batch.edge_index, batch.edge_type, batch.query_type, batch.batch
        )
        heads = check_ids("query_index", batch.query_index, count, len(query_type))
        if not torch.equal(graph[heads], torch.arange(len(heads), device=heads.device)):
            raise ValueError("'query_index' must name one node in each graph of 'batch', in order")
        order = hop_order(edge_index, heads, count, a.num_layers)
        graph = graph.index_select(0, order.node)
        features = None if self.features is None else self.features(batch, order)
        states = self._propagate(order, edge_type, query_type, graph, features, generator)

        rows = count if a.mlp_readout else order.num_nodes[-1]  # Any others have no state.
        h = (
            torch.cat([padded(h, rows) for h in states], 1)
            if a.concat
            else padded(states[-1], rows)
        )
        logits = self._read_out(h, query_type, graph[:rows], features)
        if self.fused and logits.requires_grad:  # A softmax gives denormal numbers, which are slow.
            logits.register_hook(lambda grad: None if grad is None else F.hardshrink(grad, 1e-16))
        logits = F.pad(logits, (0, count - rows)).index_select(0, order.new_id)
        if self.prior is None:
            return logits
        cell = batch.batch * batch.num_levels + batch.node_level
        return logits + self.level_logits(batch).view(-1).index_select(0, cell)

    def level_logits(self, batch: Data) -> Tensor:
        """``[Q, levels]``: the logits of the entities outside the subgraphs; 0 without a prior."""
        count = level_counts(batch.num_levels).to(self.convs[0].update.weight)
        if self.prior is None:
            return count.new_zeros(len(batch.query_type), len(count))
        has_no_facts = torch.arange(len(count), device=count.device) == 0
        return (
            10
            * self.prior(batch.query_type)
            @ torch.stack([count.log1p(), count > 0, has_no_facts])
        )

    def candidate_logits(self, batch: Data, generator: torch.Generator | None = None) -> Tensor:
        """``[Q, C]``: the logits for an answered batch's ``candidate_count``."""
        return as_columns(batch, self(batch, generator), self.level_logits(batch))

    def loss(self, batch: Data, generator: torch.Generator | None = None) -> Tensor:
        """The mean loss over all entities, but for each query's other true answers."""
        logits, column = self.candidate_logits(batch, generator), batch.answer_column[:, None]
        answer, count = logits.gather(1, column).view(-1), batch.candidate_count.to(logits)
        if self.architecture.loss == "softmax":
            return ((logits + count.log()).logsumexp(1) - answer).mean()
        others = count.scatter_add(1, column, -torch.ones_like(answer)[:, None])
        weight = (logits.detach() + others.log()).softmax(1).nan_to_num()
        return (F.softplus(-answer) + (weight * F.softplus(logits)).sum(1)).mean()

    @torch.no_grad()
    def rank(self, batch: Data) -> Tensor:
        """``[Q]``: each answer's filtered rank among all entities."""
        return filtered_rank(
            self.candidate_logits(batch), batch.answer_column, batch.candidate_count
        )

    def _propagate(
        self,
        order: HopOrder,
        edge_type: Tensor,
        query_type: Tensor,
        graph: Tensor,
        features: Tensor | None,
        generator: torch.Generator | None,
    ) -> list[Tensor]:
        """The states of the nodes within 0, 1, ... hops, after as many layers."""
        a, queries = self.architecture, len(query_type)
        edge_type = edge_type.index_select(0, order.edge)
        slot = graph.index_select(0, order.edge_index[0]).mul_(self.num_types).add_(edge_type)
        ones = self.convs[0].update.weight.new_ones(queries, a.channels)
        h = ones if self.start is None else self.start(query_type)
        states, memory = [h], h[:0]
        for layer, conv in enumerate(self.convs):
            near, reached = slice(order.num_edges[layer]), order.num_nodes[layer + 1]
            edges = order.edge_index[:, near], edge_type[near], query_type, slot[near]
            u = x = conv.propagate(h, *edges, reached, a.shortcut)
            if features is not None:
                x = self.norms[layer](x) + features[:reached]
            if self.mixers and layer >= _FIRST_MIXING_LAYER:
                members = torch.arange(len(h), device=h.device), graph[: len(h)]
                mean = aggregate(h, members, queries, aggr="mean", fused=self.fused)
                news = self.mixers[layer - _FIRST_MIXING_LAYER](torch.cat([mean, h[:queries]], 1))
                x = x + gather_rows(news, graph[:reached], self.fused)
            if a.dropout and self.training:
                x = (
                    x
                    * torch.empty_like(x).bernoulli_(1 - a.dropout, generator=generator)
                    / (1 - a.dropout)
                )
            h = x if self.gru is None else gru_step(self.gru, x, memory, self.fused)
            if features is None and bool((u.detach().sum(1) == 0).any()):  # A cheap first test.
                h = h * u.detach().any(1, keepdim=True)
            states.append(memory := h)
        return states

    def _read_out(
        self, h: Tensor, query_type: Tensor, graph: Tensor, features: Tensor | None
    ) -> Tensor:
        head, fused = h[: len(query_type)], self.fused
        if self.readout is None:
            logits = scale_rows(h, head, graph, fused).sum(1)
        else:
            logits = self.readout(h).view(-1)
        if not self.architecture.mlp_readout:
            return logits
        if features is not None:
            query = self.query(query_type) + self.query_from_head(head)
            features = scale_rows(features, query, graph, fused)
            features = linear(features, self.mlp_features.weight, fused=fused)
        hidden = linear(h, self.mlp_state.weight, self.mlp_state.bias, features, fused)
        return logits + self.mlp_out(hidden.relu_()).view(-1)


def as_columns(batch: Data, inside: Tensor, outside: Tensor) -> Tensor:
    """Lays ``[N]`` values of nodes and ``[Q, levels]`` of levels out like ``candidate_count``."""
    if "candidate_count" not in batch:
        raise ValueError("'batch' has no answers: sample it with 'answer_index', or [3, Q] queries")
    queries, width = len(outside), batch.candidate_count.size(1) - outside.size(1)
    shift = torch.arange(queries, device=inside.device) * width - batch.ptr[:-1]
    cell = torch.arange(len(inside), device=inside.device) + shift.index_select(0, batch.batch)
    table = inside.new_zeros(queries * width).index_copy(0, cell, inside)
    return torch.cat([table.view(queries, width), outside], 1)


def _conv(a: Architecture, num_relations: int, fused: bool) -> RelationalConv:
    shared: dict[str, Any] = {"aggr": a.aggr, "act": a.act, "fused": fused}
    if a.layer == "drum":
        return DRUMConv(a.channels, num_relations, **shared)
    if a.layer == "nbfnet":
        return NBFNetConv(a.channels, num_relations, message=a.message, **shared)
    return REDGNNConv(a.channels, num_relations, a.attention_channels, message=a.message, **shared)
