"""SEAL (Zhang and Chen, NeurIPS 2018): classify a pair by its labelled enclosing subgraph."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import MLP, GCNConv, global_mean_pool

from torch_spottarget.graph.checks import check_count, check_edges
from torch_spottarget.nn.gcn import convolve, normalize


class SEAL(torch.nn.Module):
    """GCN layers on the double-radius labels, read out at the pair and over the whole subgraph.

    Args:
        in_channels: The width of ``x``, or ``None`` to use the labels alone.
        hidden_channels: The width of each layer.
        num_layers: The number of layers.
        max_label: Larger labels share one embedding.
        device: Where the weights are made.

    Example:
        >>> logits = SEAL(hidden_channels=32)(EnclosingSubgraph(num_hops=1)(data))
    """

    def __init__(
        self,
        in_channels: int | None = None,
        hidden_channels: int = 32,
        num_layers: int = 3,
        max_label: int = 127,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        check_count("hidden_channels", hidden_channels)
        check_count("num_layers", num_layers)
        width = hidden_channels
        self.label = torch.nn.Embedding(max_label + 1, width)
        self.feature = torch.nn.Linear(in_channels, width) if in_channels else None
        self.convs = torch.nn.ModuleList(GCNConv(width, width) for _ in range(num_layers))
        self.readout = MLP([3 * num_layers * width + 3, 4 * width, 1], norm=None)
        self.to(device)

    def forward(self, batch: Data) -> Tensor:
        """``[P]`` logits for the ``P`` subgraphs of a batch from ``EnclosingSubgraph``."""
        x = self.label(batch.z.clamp(max=self.label.num_embeddings - 1))
        if self.feature is not None:
            x = x + self.feature(batch.x)
        edge_index, pairs = (
            check_edges("edge_index", batch.edge_index, len(x)),
            batch.edge_label_index,
        )
        weights, states = normalize(edge_index, len(x), None, x.dtype), []
        for conv in self.convs:
            x = convolve(conv, x, edge_index, len(x), weights).tanh()
            states.append(x)
        state = torch.cat(states, 1)
        source, target = state[pairs]
        mean = global_mean_pool(state, batch.batch, len(source))
        # Normalised layers and a mean lose the sizes, which say much about a link.
        degree = -weights[1][pairs].log()
        size = torch.bincount(batch.batch, minlength=len(source))[:, None].log()
        parts = source * target, source + target, mean, degree.amin(0), degree.amax(0), size
        return self.readout(torch.cat(parts, 1)).view(-1)
