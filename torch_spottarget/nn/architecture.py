"""The design space of the one-shot reasoner."""

from dataclasses import dataclass
from typing import Any

from torch_spottarget.graph.checks import check_choice, check_count
from torch_spottarget.nn.relational_conv import ACTIVATIONS
from torch_spottarget.ops.aggregate import AGGREGATIONS, MESSAGES

CHOICES = {
    "layer": ("redgnn", "nbfnet", "drum"),
    "message": MESSAGES,
    "aggr": AGGREGATIONS,
    "act": tuple(ACTIVATIONS),
    "start": ("relation", "binary"),
    "readout": ("dot", "linear"),
    "loss": ("softmax", "bce"),
}


@dataclass(frozen=True)
class Architecture:
    """The paper's choices, then four additions to them.

    Attributes:
        layer: ``"redgnn"``, ``"nbfnet"`` or ``"drum"``.
        message: ``"mul"``, ``"add"`` or ``"rotate"``. DRUM only multiplies.
        aggr: ``"sum"``, ``"mean"`` or ``"max"``.
        act: ``"identity"``, ``"relu"`` or ``"tanh"``.
        channels: The width of a node's state.
        attention_channels: The width of RED-GNN's attention.
        num_layers: The number of hops.
        dropout: On each layer's output.
        start: The head's first state: an embedding of the query's ``"relation"``, or ones.
        shortcut: Adds a layer's input to its output.
        concat: Reads out the states of all layers, not just the last.
        readout: ``"dot"`` with the head's state, or ``"linear"``.
        gru: Passes each layer's output through one shared GRU.
        loss: ``"softmax"`` over all entities, or ``"bce"``, where higher negatives weigh more.
        features: Adds PPR, degree, counts by relation and the hints to each normalised layer.
        mlp_readout: Adds an MLP on the state and on the features times the query.
        prior: Adds a score from how often an entity answers the relation, outside the subgraph too.
        mixing: From the third layer on, tells each node the mean state and the head's state.
    """

    layer: str = "redgnn"
    message: str = "mul"
    aggr: str = "sum"
    act: str = "identity"
    channels: int = 32
    attention_channels: int = 16
    num_layers: int = 6
    dropout: float = 0.0
    start: str = "relation"
    shortcut: bool = False
    concat: bool = False
    readout: str = "dot"
    gru: bool = True
    loss: str = "softmax"
    features: bool = True
    mlp_readout: bool = True
    prior: bool = True
    mixing: bool = True

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        for name in ("channels", "attention_channels", "num_layers"):
            check_count(name, getattr(self, name))
        if not 0 <= self.dropout < 1:
            raise ValueError(f"'dropout' must lie in [0, 1), got {self.dropout}")
        if self.layer == "drum" and self.message != "mul":
            raise ValueError(f"'message' must be 'mul' for layer='drum', got {self.message!r}")


def _published(**choices: Any) -> dict[str, Any]:
    additions = dict.fromkeys(("features", "mlp_readout", "prior", "mixing"), False)
    return {"num_layers": 8, **additions, **choices}


# The settings behind the figures of Zhou et al. (ICLR 2024).
PUBLISHED = {
    "wn18rr": _published(channels=256, attention_channels=8, shortcut=True),
    "nell": _published(channels=128, attention_channels=64, act="relu", readout="linear"),
    "yago": _published(
        channels=64, attention_channels=2, act="relu", start="binary", concat=True, readout="linear"
    ),
}
