"""What SAGE, GCN and GATv2 share: their inputs, and computing only the rows that are read."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import to_edge_index

from torch_spottarget.graph.checks import check_count, check_edges, check_ids


class Encoder(torch.nn.Module):
    """Layers of message passing with ReLU between them. Weights are named as in PyG's models.

    Args:
        in_channels: The width of ``x`` (-1: as it comes), or ``None`` for ``num_nodes`` embeddings.
            For a bipartite or heterogeneous graph, a dictionary of these by node type: each type
            is then projected on its own, and the layers are shared.
        hidden_channels: The width between layers.
        num_layers: The number of layers.
        out_channels: The width of the output. Defaults to ``hidden_channels``.
        dropout: Between layers.
        num_nodes: For embeddings: a number, or one for each node type that has no features.
        fused: ``False`` takes the plain torch path that builds ``edges x width`` tensors.
        device: Where the weights are made.
    """

    def __init__(
        self,
        in_channels: int | Mapping[str, int | None] | None,
        hidden_channels: int,
        num_layers: int = 2,
        out_channels: int | None = None,
        dropout: float = 0.0,
        *,
        num_nodes: int | Mapping[str, int] | None = None,
        fused: bool = True,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        check_count("hidden_channels", hidden_channels)
        check_count("num_layers", num_layers)
        self.dropout, self.fused, self._is_lazy = dropout, fused, in_channels == -1
        self.inputs = torch.nn.ModuleDict()
        if not isinstance(in_channels, int):
            widths = in_channels if isinstance(in_channels, Mapping) else {"node": None}
            counts = num_nodes if isinstance(num_nodes, Mapping) else {"node": num_nodes}
            for kind, width in widths.items():
                if width is None:
                    count: Any = counts.get(kind)
                    check_count("num_nodes", count)
                    self.inputs[kind] = table = torch.nn.Embedding(count, hidden_channels)
                    torch.nn.init.normal_(table.weight, std=hidden_channels**-0.5)
                else:
                    self.inputs[kind] = torch.nn.Linear(width, hidden_channels)
            in_channels = hidden_channels
        sizes = [
            in_channels,
            *[hidden_channels] * (num_layers - 1),
            out_channels or hidden_channels,
        ]
        last = [i == num_layers - 1 and out_channels is not None for i in range(num_layers)]
        self.convs: Any = torch.nn.ModuleList(map(self.make_conv, sizes[:-1], sizes[1:], last))
        self.to(device)

    def make_conv(self, in_channels: int, out_channels: int, is_output: bool) -> torch.nn.Module:
        """The PyG layer that holds one layer's weights."""
        raise NotImplementedError

    def prepare(self, edge_index: Tensor, num_nodes: int, degree: Tensor | None) -> Any:
        """Whatever all layers need of the graph. It is computed at every call, never cached."""
        return None

    def layer(self, conv: Any, x: Tensor, edge_index: Tensor, num_out: int, shared: Any) -> Tensor:
        """The first ``num_out`` rows of ``conv(x, edge_index)``."""
        raise NotImplementedError

    def forward(
        self,
        x: Any,
        edge_index: Any,
        num_sampled_nodes_per_hop: Sequence[int] | None = None,
        num_sampled_edges_per_hop: Sequence[int] | None = None,
        *,
        n_id: Any = None,
        degree: Tensor | None = None,
    ) -> Any:
        """Encodes the nodes.

        Args:
            x: ``[N, F]``, or ``None`` with embeddings; or ``x_dict``.
            edge_index: ``[2, E]``, or ``edge_index_dict``.
            num_sampled_nodes_per_hop: A batch's ``num_sampled_nodes``. With the next argument,
                each layer computes only the rows that the next one reads.
            num_sampled_edges_per_hop: A batch's ``num_sampled_edges``.
            n_id: ``[N]``, or ``n_id_dict``: the ids of a batch's nodes, for embeddings.
            degree: For :class:`GCN` only.

        Returns:
            ``[N, out_channels]``; only the seeds' rows, given the counts; or a dictionary.
        """
        if isinstance(edge_index, Mapping):
            return self._forward_by_type(x or {}, edge_index, n_id or {})
        if self.inputs:
            x = self._embed("node", x, n_id)
        if x is None or x.dim() != 2:
            raise ValueError("'x' must have shape [N, F]; without features, set in_channels=None")
        return self._encode(
            x, edge_index, num_sampled_nodes_per_hop, num_sampled_edges_per_hop, degree
        )

    def _encode(
        self,
        x: Tensor,
        edge_index: Tensor,
        nodes_per_hop: Sequence[int] | None = None,
        edges_per_hop: Sequence[int] | None = None,
        degree: Tensor | None = None,
    ) -> Tensor:
        if isinstance(edge_index, Tensor) and edge_index.layout != torch.strided:
            edge_index = to_edge_index(edge_index)[0].flip(0)  # adj_t
        edge_index = check_edges("edge_index", edge_index, len(x))
        nodes, edges = [len(x)], [edge_index.size(1)]
        if nodes_per_hop is not None and edges_per_hop is not None and len(edges_per_hop):
            nodes, edges = list(accumulate(nodes_per_hop)), list(accumulate(edges_per_hop))
            _check_hops(edge_index, len(x), nodes, edges)
        if self._is_lazy:  # PyG's layer makes its weights when it is first called.
            self.convs[0](x[:1], edge_index[:, :0])
            self._is_lazy = False
        shared = self.prepare(edge_index, len(x), degree)
        for i, conv in enumerate(self.convs):
            if i:
                x = F.dropout(x.relu_(), self.dropout, self.training)
            hop = len(self.convs) - 1 - i  # The rows within this many hops are read later.
            near, num_out = edges[min(hop, len(edges) - 1)], nodes[min(hop, len(nodes) - 1)]
            x = x[: nodes[min(hop + 1, len(nodes) - 1)]] if i == 0 else x
            x = self.layer(conv, x, edge_index[:, :near], num_out, shared)
        return x

    def _embed(self, kind: str, x: Tensor | None, n_id: Tensor | None) -> Tensor:
        module = self.inputs[kind]
        if not isinstance(module, torch.nn.Embedding):
            return module(x)
        return (
            module.weight if n_id is None else module(check_ids("n_id", n_id, len(module.weight)))
        )

    def _forward_by_type(self, x: Any, edge_index: Any, n_id: Any) -> dict[str, Tensor]:
        rows = {kind: self._embed(kind, x.get(kind), n_id.get(kind)) for kind in self.inputs} or x
        sizes = {kind: len(value) for kind, value in rows.items()}
        start = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        joined = [
            check_edges("edge_index", edges, (sizes[source], sizes[target]))
            + edges.new_tensor([[start[source]], [start[target]]])
            for (source, _, target), edges in edge_index.items()
        ]
        out = self._encode(torch.cat(list(rows.values())), torch.cat(joined, 1))
        return dict(zip(sizes, out.split(list(sizes.values())), strict=True))


def _check_hops(edge_index: Tensor, num_nodes: int, nodes: list[int], edges: list[int]) -> None:
    fits = len(nodes) == len(edges) + 1 and (nodes[-1], edges[-1]) == (
        num_nodes,
        edge_index.size(1),
    )
    for hop, (start, end) in enumerate(zip([0, *edges], edges, strict=False)):
        if fits and start < end:
            source, target = edge_index[:, start:end].amax(1).tolist()
            fits = source < nodes[hop + 1] and target < nodes[hop]
    if not fits:
        raise ValueError("'num_sampled_nodes_per_hop' and 'num_sampled_edges_per_hop' do not fit")


def project_first(x: Tensor, num_out: int, num_edges: int, out_channels: int) -> bool:
    """Whether a linear map is cheaper before a sum over edges than after it."""
    in_channels, edge_cost = x.size(1), 24 * num_edges  # A gather against a multiply-add.
    before = len(x) * in_channels * out_channels + edge_cost * out_channels
    return before < num_out * in_channels * out_channels + edge_cost * in_channels
