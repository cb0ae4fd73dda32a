"""The graph convolutional network (Kipf and Welling, ICLR 2017)."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GCNConv

from torch_spottarget.nn.encoder import Encoder, project_first
from torch_spottarget.ops.aggregate import aggregate
from torch_spottarget.ops.dense import linear


class GCN(Encoder):
    """PyG's ``GCN``. See :class:`Encoder` for the arguments.

    As in PyG, degrees are counted in the graph that is passed, where a batch's outermost nodes
    have none. Pass ``degree``, the ``[N]`` in-degrees in the whole graph *without the hidden
    targets*, and a batch gives an unbiased estimate of the whole graph's messages instead.

    Example:
        >>> z = GCN(128, 256, num_layers=2)(data.x, data.edge_index)
    """

    def make_conv(self, in_channels: int, out_channels: int, is_output: bool) -> GCNConv:
        return GCNConv(in_channels, out_channels)

    def prepare(self, edge_index: Tensor, num_nodes: int, degree: Tensor | None) -> Any:
        return normalize(edge_index, num_nodes, degree, self.convs[0].lin.weight.dtype)

    def layer(self, conv: Any, x: Tensor, edge_index: Tensor, num_out: int, shared: Any) -> Tensor:
        return convolve(conv, x, edge_index, num_out, shared, self.fused)


def normalize(
    edge_index: Tensor, num_nodes: int, degree: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The weights ``[E, 1]`` of edges and ``[N, 1]`` of loops, which replace stored ones."""
    source, target = edge_index
    weight = (source != target).to(dtype)
    drawn = weight.new_zeros(num_nodes).index_add_(0, target, weight)
    if degree is not None and degree.shape != drawn.shape:
        raise ValueError(f"'degree' must have shape [{num_nodes}], got {list(degree.shape)}")
    scale = ((drawn if degree is None else degree.to(dtype)) + 1).rsqrt()
    inflow = scale if degree is None else scale * degree / drawn.clamp(min=1)
    weight *= scale.index_select(0, source) * inflow.index_select(0, target)
    return weight[:, None], scale.square()[:, None]


def convolve(
    conv: GCNConv, x: Tensor, edge_index: Tensor, num_out: int, weights: Any, fused: bool = True
) -> Tensor:
    """The first ``num_out`` rows of ``conv``, given what :func:`normalize` returned."""
    early = project_first(x, num_out, edge_index.size(1), conv.out_channels)
    x = linear(x, conv.lin.weight, fused=fused) if early else x
    out = aggregate(x, edge_index, num_out, weight=weights[0][: edge_index.size(1)], fused=fused)
    out = out.addcmul(x[:num_out], weights[1][:num_out])
    return out + conv.bias if early else linear(out, conv.lin.weight, conv.bias, fused=fused)
