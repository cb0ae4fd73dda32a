"""What the three relational layers share."""

import torch
from torch import Tensor

from torch_spottarget.graph.checks import check_choice, check_count, check_edges, check_ids
from torch_spottarget.ops.aggregate import AGGREGATIONS, MESSAGES, aggregate
from torch_spottarget.ops.dense import linear, padded

ACTIVATIONS = {"identity": torch.nn.Identity, "relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}


class RelationalConv(torch.nn.Module):
    """``act(update(aggr(weight * message(x[source], relation))))``, conditioned on a query.

    A subclass says where the relation vectors and the weights come from.

    Args:
        channels: The width ``D`` of input and output.
        num_relations: ``R``, without inverses. Edge types run to ``2R``, the self-loop.
        message: ``"mul"``, ``"add"`` or ``"rotate"``.
        aggr: ``"sum"``, ``"mean"`` or ``"max"``.
        act: ``"identity"``, ``"relu"`` or ``"tanh"``.
        fused: ``False`` takes the plain torch path, which allows second derivatives.
    """

    def __init__(
        self,
        channels: int,
        num_relations: int,
        *,
        message: str = "mul",
        aggr: str = "sum",
        act: str = "identity",
        fused: bool = True,
    ) -> None:
        super().__init__()
        check_count("channels", channels)
        check_count("num_relations", num_relations)
        check_choice("message", message, MESSAGES)
        check_choice("aggr", aggr, AGGREGATIONS)
        check_choice("act", act, ACTIVATIONS)
        if message == "rotate" and channels % 2:
            raise ValueError(f"'channels' must be even for message='rotate', got {channels}")
        self.channels, self.num_types = channels, 2 * num_relations + 1
        self.message, self.aggr, self.fused = message, aggr, fused
        self.update = torch.nn.Linear(channels, channels, bias=False)
        self.act = ACTIVATIONS[act]()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_type: Tensor,
        query_type: Tensor,
        batch: Tensor | None = None,
    ) -> Tensor:
        """Updates every node.

        Args:
            x: ``[N, D]``.
            edge_index: ``[2, E]``.
            edge_type: ``[E]``.
            query_type: ``[Q]``, the relation that each graph of the batch is asked about.
            batch: ``[N]``, each node's graph. May be left out when ``Q`` is 1.

        Returns:
            ``[N, D]``.
        """
        if x.dim() != 2 or x.size(1) != self.channels:
            raise ValueError(f"'x' must have shape [N, {self.channels}], got {list(x.shape)}")
        edge_index, edge_type, query_type, batch = check_queries(
            len(x), self.num_types, edge_index, edge_type, query_type, batch
        )
        slot = batch[edge_index[0]] * self.num_types + edge_type
        return self.propagate(x, edge_index, edge_type, query_type, slot, len(x))

    def propagate(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_type: Tensor,
        query_type: Tensor,
        slot: Tensor,
        num_targets: int,
        shortcut: bool = False,
    ) -> Tensor:
        """:meth:`forward` on checked ids, for the first ``num_targets`` nodes.

        ``slot`` is each edge's row in a table of queries by edge types. A ``shortcut`` adds ``x``.
        """
        relation = self.relations(query_type)
        out = aggregate(
            x,
            edge_index,
            num_targets,
            weight=self.weights(x, edge_index[0], query_type, slot),
            relation=relation.flatten(0, -2),
            relation_index=slot if relation.dim() == 3 else edge_type,
            message=self.message,
            aggr=self.aggr,
            fused=self.fused,
        )
        early = shortcut and isinstance(self.act, torch.nn.Identity)
        out = self.act(linear(out, self.update.weight, None, x if early else None, self.fused))
        return out + padded(x, num_targets) if shortcut and not early else out

    def relations(self, query_type: Tensor) -> Tensor:
        """``[2R + 1, D]``, or ``[Q, 2R + 1, D]`` where they depend on the query."""
        raise NotImplementedError

    def weights(self, x: Tensor, source: Tensor, query_type: Tensor, slot: Tensor) -> Tensor | None:
        """``[E, 1]``, or ``None`` for equal weights."""
        return None

    def extra_repr(self) -> str:
        return f"message={self.message!r}, aggr={self.aggr!r}"


def check_queries(
    num_nodes: int,
    num_types: int,
    edge_index: Tensor,
    edge_type: Tensor,
    query_type: Tensor,
    batch: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Checks the graph arguments of a relational layer, and fills in ``batch``."""
    edge_index = check_edges("edge_index", edge_index, num_nodes)
    edge_type = check_ids("edge_type", edge_type, num_types, edge_index.size(1))
    query_type = check_ids("query_type", query_type, num_types).view(-1)
    if batch is None:
        if len(query_type) != 1:
            raise ValueError(f"'batch' is needed to tell {len(query_type)} queries apart")
        batch = edge_index.new_zeros(num_nodes)
    return edge_index, edge_type, query_type, check_ids("batch", batch, len(query_type), num_nodes)
