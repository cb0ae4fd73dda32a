"""A training step with its batch, against PyG's loader and models with trim_to_layer.

Two layers of 128 on 128 features, 1,024 pairs and as many negatives, fan-out [15, 10]. It needs
pyg_lib.
"""

from functools import partial

import torch
import torch_geometric.nn as pyg
from common import large_graphs, race, report, start
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader

import torch_spottarget as st


def stepper(model, loader):
    optimizer, stream = torch.optim.Adam(model.parameters()), iter(loader)

    def step():
        batch = next(stream)
        z = model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        logits = (z[batch.edge_label_index[0]] * z[batch.edge_label_index[1]]).sum(1)
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, batch.edge_label).backward()
        optimizer.step()

    return step


MODELS = {
    "SAGE": (st.nn.SAGE, pyg.GraphSAGE),
    "GCN": (st.nn.GCN, pyg.GCN),
    "GATv2": (partial(st.nn.GATv2, heads=4), partial(pyg.GAT, v2=True, heads=4)),
}
start(__doc__)
for name, edge_index, size in large_graphs():
    graph = Data(x=torch.randn(size, 128), edge_index=edge_index)
    options = {"batch_size": 1024, "shuffle": True, "neg_sampling": "binary"}
    loaders = [
        kind(graph, [15, 10], **options) for kind in (st.SpotTargetLoader, LinkNeighborLoader)
    ]
    for model, kinds in MODELS.items():
        steps = [
            stepper(kind(128, 128, 2), loader) for kind, loader in zip(kinds, loaders, strict=True)
        ]
        report(f"{model}, {name}", race(dict(zip(("ours", "PyG"), steps, strict=True)), 7))
