"""Links with times: the latest are held out, and each pair sees only what came before it."""

import torch
import torch.nn.functional as F
from generated import friendships

import torch_spottarget as st

torch.manual_seed(0)
train, val, test = st.LinkSplit()(friendships(timed=True))
options = {"num_neighbors": [10, 5], "time_attr": "edge_time", "batch_size": 256}
loader = st.SpotTargetLoader(train, shuffle=True, neg_sampling="binary", **options)

model = st.nn.SAGE(train.num_features, 64)
optimizer = torch.optim.Adam(model.parameters(), 5e-3)


def logits(batch):
    z = model(batch.x, batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges)
    return z[batch.edge_label_index].prod(0).sum(1)


for _ in range(2):
    for batch in loader:
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(logits(batch), batch.edge_label).backward()
        optimizer.step()

scores = torch.cat([logits(batch).detach() for batch in st.SpotTargetLoader(test, **options)])
print(st.pair_metrics(scores[test.edge_label == 1], scores[test.edge_label == 0]))
