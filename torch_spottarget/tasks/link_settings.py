"""The settings of ``LinkPredictor``."""

from dataclasses import dataclass
from typing import Any

from torch_spottarget.graph.checks import check_choice, check_count, check_threshold
from torch_spottarget.leakage.negatives import KINDS

MODELS = ("hybrid", "sage", "gcn", "gatv2", "seal")

# The settings of Zhu et al. (WSDM 2024).
_PAPER = {"num_layers": 3, "channels": 256, "lr": 5e-4}
PRESETS: dict[str, dict[str, Any]] = {
    "paper-sage": _PAPER | {"model": "sage"},
    "paper-gcn": _PAPER | {"model": "gcn", "num_layers": 1},
    "paper-gatv2": _PAPER | {"model": "gatv2", "channels": 512, "heads": 8},
    "paper-seal": _PAPER | {"model": "seal", "channels": 32, "num_hops": 1, "lr": 1e-4},
}


@dataclass(frozen=True)
class LinkSettings:
    """The model for pairs.

    Attributes:
        model: ``"hybrid"`` adds structural evidence to SAGE's decoder. ``"sage"``, ``"gcn"``,
            ``"gatv2"`` and ``"seal"`` are the plain models of the SpotTarget paper.
        degree_threshold: SpotTarget's, for the training messages of SAGE, GCN and GATv2.
        channels: The width of the layers.
        num_layers: Their number.
        heads: Of GATv2.
        dropout: Between layers.
        num_neighbors: The fan-out of the first hop (-1: all). Later hops take two thirds of it.
        num_hops: The radius of SEAL's subgraphs.
        hide_target: ``False`` shows SEAL each pair's own edge, which is the pitfall.
        negatives: For validation and test: ``"uniform"``, ``"degree"`` or ``"hard"``.
    """

    model: str = "hybrid"
    degree_threshold: float = 10
    channels: int = 64
    num_layers: int = 2
    heads: int = 4
    dropout: float = 0.0
    num_neighbors: int = 15
    num_hops: int = 1
    hide_target: bool = True
    negatives: str = "uniform"

    def __post_init__(self) -> None:
        check_choice("model", self.model, MODELS)
        check_choice("negatives", self.negatives, KINDS)
        check_threshold(self.degree_threshold)
        check_count("num_neighbors", self.num_neighbors, -1)
        for name in ("channels", "num_layers", "heads", "num_hops"):
            check_count(name, getattr(self, name))
        if not 0 <= self.dropout < 1:
            raise ValueError(f"'dropout' must lie in [0, 1), got {self.dropout}")

    @property
    def fanout(self) -> list[int]:
        later = -1 if self.num_neighbors < 0 else (2 * self.num_neighbors + 2) // 3
        return [self.num_neighbors] + [later] * (self.num_layers - 1)
