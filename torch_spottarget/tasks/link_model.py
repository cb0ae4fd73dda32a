"""The model inside ``LinkPredictor``."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import MLP

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.graph.links import Links
from torch_spottarget.nn.evidence_decoder import EvidenceDecoder
from torch_spottarget.nn.gatv2 import GATv2
from torch_spottarget.nn.gcn import GCN
from torch_spottarget.nn.sage import SAGE
from torch_spottarget.nn.seal import SEAL
from torch_spottarget.ops.enclosing import Enclosures
from torch_spottarget.ops.evidence import HEURISTICS
from torch_spottarget.tasks.link_settings import LinkSettings

PARTS = ("network", "evidence", *HEURISTICS)
_LEARNED_EMBEDDINGS = 100_000  # Above this, updating them all would cost more than the step.
_SEAL_NODES_PER_HOP = 128


class LinkModel(torch.nn.Module):
    """A network and, in the hybrid, an evidence decoder.

    Each learns from its own loss: the network can memorise training edges in its weights, and
    under a shared loss it would leave the evidence nothing to explain. The score is their sum
    under ``blend``, the weights of ``PARTS``, which are chosen on validation.

    Args:
        fresh: Whether to fit what is taken from the features, rather than have it loaded.
    """

    blend: Tensor
    x: Tensor | None
    basis: Tensor | None

    def __init__(self, graph: NamedGraph, settings: LinkSettings, fresh: bool) -> None:
        super().__init__()
        self.settings, self.num_nodes, self.directed = settings, graph.num_nodes, graph.directed
        self.register_buffer("x", None if graph.x is None else _scaled(graph.x), persistent=False)
        width, size = None if graph.x is None else graph.x.size(1), settings.channels
        if settings.model == "seal":
            self.network: torch.nn.Module = SEAL(width, size, settings.num_layers)
        else:
            kind = {"gcn": GCN, "gatv2": GATv2}.get(settings.model, SAGE)
            extra = {"heads": settings.heads} if kind is GATv2 else {}
            shape = width, size, settings.num_layers, None, settings.dropout
            self.network = kind(*shape, num_nodes=graph.num_nodes, **extra)
            self.network.inputs.requires_grad_(graph.num_nodes <= _LEARNED_EMBEDDINGS)
            self.turn: torch.nn.Module = torch.nn.Identity()
            if (
                graph.directed
            ):  # It starts as the identity, so that similar ends score high at once.
                self.turn = torch.nn.Linear(size, size, bias=False)
                torch.nn.init.eye_(self.turn.weight)
            self.decoder = MLP([size, size, 1], norm=None)

        hybrid = settings.model == "hybrid"
        self.evidence = EvidenceDecoder(graph.undirected) if hybrid else None
        self.register_buffer("blend", torch.eye(len(PARTS))[int(hybrid)].clone())
        self.register_buffer(
            "basis", _basis(graph.x, fresh) if hybrid and graph.x is not None else None
        )

    def encode(
        self,
        edge_index: Tensor,
        n_id: Tensor | None = None,
        *hops: list[int],
        degree: Tensor | None = None,
    ) -> Tensor:
        x = self.x if n_id is None or self.x is None else self.x.index_select(0, n_id)
        return self.network(x, edge_index, *hops, n_id=n_id, degree=degree)

    def decode(self, z: Tensor, pairs: Tensor) -> Tensor:
        product = self.turn(z.index_select(0, pairs[0])) * z.index_select(0, pairs[1])
        return self.decoder(product).view(-1) + product.sum(1) * z.size(1) ** -0.5

    def enclose(self, enclosures: Enclosures, pairs: Links) -> Data:
        """SEAL's subgraphs."""
        hops, hide = self.settings.num_hops, self.settings.hide_target
        return enclosures(pairs, hops, _SEAL_NODES_PER_HOP, hide, 0)

    def classify(self, batch: Data) -> Tensor:
        """SEAL's logits."""
        batch = batch.to(self.blend.device)
        batch.x = None if self.x is None else self.x.index_select(0, batch.n_id)
        return self.network(batch)

    def compared_features(self) -> Tensor | None:
        """The features that the evidence compares, in few dimensions."""
        return None if self.x is None or self.basis is None else (self.x @ self.basis).cpu()


def message_graph(links: Links, num_nodes: int, directed: bool) -> Data:
    """Messages run both ways. A directed link's way back is its inverse, not another link."""
    both = Links.cat([links, links.flip()])
    edge_type = (torch.arange(len(both)) >= len(links)).long() if directed else None
    return Data(
        edge_index=both.edge_index, edge_type=edge_type, edge_time=both.time, num_nodes=num_nodes
    )


def _scaled(x: Tensor) -> Tensor:
    """Sparse features as a whole, and dense ones column by column, to a usual size."""
    if _is_sparse(x):
        return x / x[x != 0].square().mean().sqrt().nan_to_num(1)
    return (x - x.mean(0)) / x.std(0, correction=0).clamp(min=1e-6 * float(x.abs().max()) + 1e-30)


def _is_sparse(x: Tensor) -> bool:
    return int(x.count_nonzero()) < x.numel() / 4


def _basis(x: Tensor, fresh: bool) -> Tensor:
    """``[F, d]``: the map onto the main directions; rare words weigh more."""
    size = min(*x.shape, 256, max(16, 30_000_000 // len(x)))
    if not fresh:
        return torch.zeros(x.size(1), size)
    weight = (
        ((1 + len(x)) / (1 + x.count_nonzero(0))).log() + 1
        if _is_sparse(x)
        else torch.ones(x.size(1))
    )
    sample = _scaled(x)[torch.randperm(len(x))[:20_000]] * weight
    directions = torch.svd_lowrank(F.normalize(sample), size, niter=4)[2]
    return weight[:, None] * directions
