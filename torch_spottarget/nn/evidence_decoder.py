"""Scores a pair from its structural evidence."""

import torch
from torch import Tensor
from torch_geometric.nn import MLP

from torch_spottarget.ops.evidence import END_COLUMNS, PAIR_COLUMNS


class EvidenceDecoder(torch.nn.Module):
    """An MLP on the rows of :class:`~torch_spottarget.ops.evidence.Evidence`.

    Args:
        symmetric: Gives ``(u, v)`` and ``(v, u)`` the same score.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, symmetric: bool, channels: int = 128) -> None:
        super().__init__()
        width = PAIR_COLUMNS + 2 * END_COLUMNS
        self.symmetric = symmetric
        self.mlp = MLP([width, channels, channels // 2, 1], act="silu", norm=None)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def standardize(self, rows: Tensor) -> None:
        """Takes the scale of each column from some training ``rows``."""
        rows = self._both_ways(rows).flatten(0, 1)
        self.mean, self.scale = rows.mean(0), 1 / rows.std(0, correction=0).clamp(min=0.1)

    def forward(self, rows: Tensor) -> Tensor:
        """``[n]`` logits."""
        return self.mlp((self._both_ways(rows) - self.mean) * self.scale).mean(0).view(-1)

    def _both_ways(self, rows: Tensor) -> Tensor:
        if not self.symmetric:
            return rows[None]
        pair, source, target = rows.split([PAIR_COLUMNS, END_COLUMNS, END_COLUMNS], 1)
        return torch.stack([rows, torch.cat([pair, target, source], 1)])
