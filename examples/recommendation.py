"""Users with features and items without, in a HeteroData, with triplet negatives."""

import torch
import torch.nn.functional as F
from generated import purchases

import torch_spottarget as st

torch.manual_seed(0)
buys = ("user", "buys", "item")
train, val, test = st.LinkSplit(edge_type=buys)(purchases())  # The reverse type is found.
st.audit(train, val, test).raise_if_leaking()
loader = st.SpotTargetLoader(train, [15, 10], batch_size=256, shuffle=True, neg_sampling="triplet")

widths = {"user": train["user"].num_features, "item": None}
model = st.nn.SAGE(widths, 64, num_nodes={"item": train["item"].num_nodes})
optimizer = torch.optim.Adam(model.parameters(), 5e-3)

for _ in range(3):
    for batch in loader:
        z = model(batch.x_dict, batch.edge_index_dict, n_id=batch.n_id_dict)
        user, item = z["user"][batch["user"].src_index], batch["item"]
        margin = (user * (z["item"][item.dst_pos_index] - z["item"][item.dst_neg_index])).sum(1)
        optimizer.zero_grad()
        F.softplus(-margin).mean().backward()
        optimizer.step()

z = model(test.x_dict, test.edge_index_dict)
(user, item), label = test[buys].edge_label_index, test[buys].edge_label
scores = (z["user"][user] * z["item"][item]).sum(1).detach()
print(st.pair_metrics(scores[label == 1], scores[label == 0]))
