"""RED-GNN's layer (Zhang and Yao, WWW 2022)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear

from torch_spottarget.graph.checks import check_count
from torch_spottarget.nn.relational_conv import RelationalConv
from torch_spottarget.ops.attention import edge_logits
from torch_spottarget.ops.dense import linear


class REDGNNConv(RelationalConv):
    """Combines a state with its edge's relation, weighted by attention that knows the query.

    For an edge ``(x, r, o)`` and a query relation ``q`` the weight is
    ``sigmoid(attn_out(relu(attn_source(h[x]) + attn_relation(rel[r]) + attn_query(rel[q]))))``.

    Args:
        attention_channels: The width of the attention's hidden layer.
        **kwargs: See :class:`RelationalConv`.

    Example:
        >>> conv = REDGNNConv(32, num_relations=11)
        >>> h = conv(h, batch.edge_index, batch.edge_type, batch.query_type, batch.batch)
    """

    def __init__(
        self, channels: int, num_relations: int, attention_channels: int = 16, **kwargs: Any
    ) -> None:
        super().__init__(channels, num_relations, **kwargs)
        check_count("attention_channels", attention_channels)
        self.relation = torch.nn.Embedding(self.num_types, channels)
        torch.nn.init.normal_(self.relation.weight, std=0.3)
        self.attn_source = Linear(channels, attention_channels, bias=False)
        self.attn_relation = Linear(channels, attention_channels, bias=False)
        self.attn_query = Linear(channels, attention_channels)
        self.attn_out = Linear(attention_channels, 1)

    def relations(self, query_type: Tensor) -> Tensor:
        return self.relation.weight

    def weights(self, x: Tensor, source: Tensor, query_type: Tensor, slot: Tensor) -> Tensor:
        query = self.attn_query(self.relation(query_type))
        table = (query[:, None] + self.attn_relation(self.relation.weight)).flatten(0, 1)
        own = linear(x, self.attn_source.weight, fused=self.fused)
        logits = edge_logits(own, table, source, slot, self.attn_out.weight, fused=self.fused)
        return (logits + self.attn_out.bias).sigmoid_()
