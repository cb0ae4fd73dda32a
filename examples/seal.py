"""SEAL on structure alone. Subgraphs are cut batch by batch, each without its own pair's edge."""

import torch
import torch.nn.functional as F
from generated import friendships
from torch_geometric.data import Data
from torch_geometric.utils import negative_sampling

import torch_spottarget as st

torch.manual_seed(0)
train, val, test = st.LinkSplit()(friendships())
enclose, model = st.EnclosingSubgraph(num_hops=1), st.nn.SEAL(hidden_channels=32)
optimizer = torch.optim.Adam(model.parameters(), 2e-3)


def logits(split, pairs):
    graph = Data(edge_index=split.edge_index, edge_label_index=pairs, num_nodes=split.num_nodes)
    return model(enclose(graph))


for chosen in torch.randperm(train.edge_label_index.size(1)).split(128):
    negatives = negative_sampling(train.edge_index, train.num_nodes, len(chosen))
    scores = logits(train, torch.cat([train.edge_label_index[:, chosen], negatives], 1))
    label = (torch.arange(len(scores)) < len(chosen)).float()
    optimizer.zero_grad()
    F.binary_cross_entropy_with_logits(scores, label).backward()
    optimizer.step()

scores = logits(test, test.edge_label_index).detach()
print(st.pair_metrics(scores[test.edge_label == 1], scores[test.edge_label == 0]))
