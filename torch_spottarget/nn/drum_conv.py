"""DRUM's layer (Sadeghian et al., NeurIPS 2019)."""

import torch
from torch import Tensor

from torch_spottarget.nn.relational_conv import RelationalConv


class DRUMConv(RelationalConv):
    """Scales a state by one learned weight for each pair of query relation and edge relation.

    See :class:`RelationalConv` for the arguments.

    Example:
        >>> conv = DRUMConv(32, num_relations=11)
        >>> h = conv(h, batch.edge_index, batch.edge_type, batch.query_type, batch.batch)
    """

    def __init__(
        self,
        channels: int,
        num_relations: int,
        *,
        aggr: str = "sum",
        act: str = "identity",
        fused: bool = True,
    ) -> None:
        super().__init__(channels, num_relations, aggr=aggr, act=act, fused=fused)
        self.relation = torch.nn.Embedding(self.num_types, self.num_types)

    def relations(self, query_type: Tensor) -> Tensor:
        return self.relation(query_type)[..., None].expand(-1, -1, self.channels)
