"""GraphSAGE (Hamilton et al., NeurIPS 2017)."""

from typing import Any

from torch import Tensor
from torch_geometric.nn import SAGEConv

from torch_spottarget.nn.encoder import Encoder, project_first
from torch_spottarget.ops.aggregate import aggregate
from torch_spottarget.ops.dense import linear


class SAGE(Encoder):
    """PyG's ``GraphSAGE`` with mean aggregation. See :class:`Encoder` for the arguments.

    Example:
        >>> model = SAGE(128, 256, num_layers=2)
        >>> z = model(batch.x, batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges)
        >>> logits = (z[batch.edge_label_index[0]] * z[batch.edge_label_index[1]]).sum(1)
    """

    def make_conv(self, in_channels: int, out_channels: int, is_output: bool) -> SAGEConv:
        return SAGEConv(in_channels, out_channels)

    def layer(self, conv: Any, x: Tensor, edge_index: Tensor, num_out: int, shared: Any) -> Tensor:
        own = linear(x[:num_out], conv.lin_r.weight, conv.lin_l.bias, fused=self.fused)
        weight, fused = conv.lin_l.weight, self.fused
        if project_first(x, num_out, edge_index.size(1), len(weight)):
            x = linear(x, weight, fused=fused)
            return own + aggregate(x, edge_index, num_out, aggr="mean", fused=fused)
        mean = aggregate(x, edge_index, num_out, aggr="mean", fused=fused)
        return linear(mean, weight, plus=own, fused=fused)
