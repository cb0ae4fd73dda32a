"""Graph attention with dynamic scoring (Brody et al., ICLR 2022)."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GATv2Conv
from torch_geometric.utils import softmax

from torch_spottarget.graph.checks import check_count
from torch_spottarget.nn.encoder import Encoder
from torch_spottarget.ops.aggregate import aggregate
from torch_spottarget.ops.attention import edge_logits
from torch_spottarget.ops.dense import linear


class GATv2(Encoder):
    """PyG's ``GAT`` with ``v2=True``. See :class:`Encoder` for the other arguments.

    Args:
        heads: They share ``hidden_channels``, and are averaged in a layer of ``out_channels``.

    Example:
        >>> z = GATv2(128, 256, num_layers=2, heads=4)(data.x, data.edge_index)
    """

    def __init__(self, *args: Any, heads: int = 1, **kwargs: Any) -> None:
        check_count("heads", heads)
        self.heads = heads
        super().__init__(*args, **kwargs)

    def make_conv(self, in_channels: int, out_channels: int, is_output: bool) -> GATv2Conv:
        if not is_output and out_channels % self.heads:
            raise ValueError(f"'hidden_channels' must be a multiple of the {self.heads} 'heads'")
        width = out_channels if is_output else out_channels // self.heads
        return GATv2Conv(in_channels, width, self.heads, concat=not is_output)

    def layer(self, conv: Any, x: Tensor, edge_index: Tensor, num_out: int, shared: Any) -> Tensor:
        loops = torch.arange(num_out, device=x.device).expand(2, -1)
        is_loop = edge_index[0] == edge_index[1]
        edges = torch.cat([edge_index[:, ~is_loop] if is_loop.any() else edge_index, loops], 1)
        left = linear(x, conv.lin_l.weight, conv.lin_l.bias, fused=self.fused)
        right = linear(x[:num_out], conv.lin_r.weight, conv.lin_r.bias, fused=self.fused)
        logits = edge_logits(
            left, right, edges[0], edges[1], conv.att[0], conv.negative_slope, self.fused
        )
        weight = softmax(logits, edges[1], num_nodes=num_out)
        out = aggregate(left, edges, num_out, weight=weight, fused=self.fused)
        return (out if conv.concat else out.unflatten(1, (self.heads, -1)).mean(1)) + conv.bias
