"""A plain PyG script, with one line added. PyG's own sampler needs pyg_lib or torch_sparse."""

import torch
import torch.nn.functional as F
from generated import friendships
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.nn import GraphSAGE

import torch_spottarget as st

torch.manual_seed(0)
train, val, test = st.LinkSplit()(friendships())
loader = LinkNeighborLoader(train, [15, 10], batch_size=256, shuffle=True, neg_sampling="binary")
st.SpotTargetHook.attach(loader, degree_threshold=10)  # The line.

model = GraphSAGE(train.num_features, 64, num_layers=2)
optimizer = torch.optim.Adam(model.parameters(), 5e-3)


def logits(data):
    return model(data.x, data.edge_index)[data.edge_label_index].prod(0).sum(1)


for batch in loader:
    optimizer.zero_grad()
    F.binary_cross_entropy_with_logits(logits(batch), batch.edge_label).backward()
    optimizer.step()

scores = logits(test).detach()
print(st.pair_metrics(scores[test.edge_label == 1], scores[test.edge_label == 0]))
