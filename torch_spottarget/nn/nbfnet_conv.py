"""NBFNet's layer (Zhu et al., NeurIPS 2021)."""

from typing import Any

import torch
from torch import Tensor

from torch_spottarget.nn.relational_conv import RelationalConv


class NBFNetConv(RelationalConv):
    """Combines a state with a relation vector that is a linear function of the query's embedding.

    ``message`` is ``"add"`` for TransE, ``"mul"`` for DistMult and ``"rotate"`` for RotatE. See
    :class:`RelationalConv` for the arguments.

    Example:
        >>> conv = NBFNetConv(32, num_relations=11, message="rotate", aggr="max")
        >>> h = conv(h, batch.edge_index, batch.edge_type, batch.query_type, batch.batch)
    """

    def __init__(self, channels: int, num_relations: int, **kwargs: Any) -> None:
        super().__init__(channels, num_relations, **kwargs)
        self.query = torch.nn.Embedding(self.num_types, channels)
        self.relation = torch.nn.Linear(channels, self.num_types * channels)

    def relations(self, query_type: Tensor) -> Tensor:
        return self.relation(self.query(query_type)).unflatten(1, (self.num_types, -1))
