"""Layers and models."""

from torch_spottarget.nn.drum_conv import DRUMConv
from torch_spottarget.nn.gatv2 import GATv2
from torch_spottarget.nn.gcn import GCN
from torch_spottarget.nn.nbfnet_conv import NBFNetConv
from torch_spottarget.nn.one_shot_reasoner import OneShotReasoner
from torch_spottarget.nn.red_gnn_conv import REDGNNConv
from torch_spottarget.nn.sage import SAGE
from torch_spottarget.nn.seal import SEAL

__all__ = [
    "GCN",
    "SAGE",
    "SEAL",
    "DRUMConv",
    "GATv2",
    "NBFNetConv",
    "OneShotReasoner",
    "REDGNNConv",
]
