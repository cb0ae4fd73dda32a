"""The reasoner's view of a node beyond the messages that reach it."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_spottarget.graph.checks import check_ids
from torch_spottarget.ops.aggregate import aggregate
from torch_spottarget.ops.candidates import level_counts
from torch_spottarget.ops.dense import linear
from torch_spottarget.ops.guide import NUM_HINTS
from torch_spottarget.ops.traversal import HopOrder


class NodeFeatures(torch.nn.Module):
    """Projects PPR, degree, being the head, the hints, and how often a node answers each relation.

    None of its weights belongs to an entity.
    """

    def __init__(self, channels: int, num_types: int, fused: bool) -> None:
        super().__init__()
        self.fused = fused
        self.scalars = torch.nn.Linear(4 + 2 * NUM_HINTS, channels)
        self.profile = torch.nn.Parameter(0.1 * torch.randn(num_types, channels))

    def forward(self, batch: Data, order: HopOrder) -> Tensor:
        """``[N, channels]``, in hop order."""
        if "node_hints" not in batch:
            raise ValueError("'batch' has no features: sample it with features=True")
        count = (
            level_counts(batch.num_levels).to(batch.node_score).index_select(0, batch.node_level)
        )
        hints = batch.node_hints.t()
        columns = [  # Shifted and scaled to about unit size.
            batch.node_score.clamp(min=1e-7).log() / 3 + 2.5,
            batch.node_degree.log1p() - 1.5,
            torch.zeros_like(count).index_fill_(0, batch.query_index, 1),
            count.log1p(),
            *((hints + 1e-5).log() / 3 + 2),
            *(3 * hints.sqrt()),
        ]
        x = torch.stack(columns, 1).index_select(0, order.node).to(self.profile.dtype)
        relation = check_ids(
            "profile_type", batch.profile_type, len(self.profile), len(batch.profile_index)
        )
        entries = relation, order.new_id.index_select(0, batch.profile_index)
        weight = batch.profile_count.log1p().to(x.dtype).view(len(relation), 1)
        counted = aggregate(self.profile, entries, len(x), weight=weight, fused=self.fused)
        return linear(x, self.scalars.weight, self.scalars.bias, counted, self.fused)
