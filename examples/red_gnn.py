"""RED-GNN's layer in a model of your own, trained on one-shot subgraphs in a plain PyG loop."""

import torch
from generated import kinship
from torch_geometric.data import Data
from torch_geometric.utils import softmax

import torch_spottarget as st


class Model(torch.nn.Module):
    def __init__(self, num_relations, channels=32, num_layers=3):
        super().__init__()
        self.start = torch.nn.Embedding(2 * num_relations, channels)
        self.convs = torch.nn.ModuleList(
            st.nn.REDGNNConv(channels, num_relations, act="tanh") for _ in range(num_layers)
        )
        self.readout = torch.nn.Linear(channels, 1)

    def forward(self, batch):
        x = torch.zeros(batch.num_nodes, self.start.embedding_dim)
        x[batch.query_index] = self.start(batch.query_type)
        for conv in self.convs:
            x = x + conv(x, batch.edge_index, batch.edge_type, batch.query_type, batch.batch)
        return self.readout(x).view(-1)


torch.manual_seed(0)
test, facts = kinship().tensor_split([200], 1)
data = Data(edge_index=facts[::2], edge_type=facts[1], num_nodes=2000)
model = Model(num_relations=2)
optimizer = torch.optim.Adam(model.parameters(), 5e-3)

# Each batch hides its own triples from PPR and from the subgraphs.
for batch in st.OneShotLoader(data, facts, max_nodes=64, batch_size=32, shuffle=True):
    answer = batch.answer_index[batch.answer_index >= 0]  # -1: outside the subgraph.
    optimizer.zero_grad()
    softmax(model(batch), batch.batch)[answer].log().mean().neg().backward()
    optimizer.step()

hits = 0
for batch in st.OneShotLoader(data, test[:2], max_nodes=64, batch_size=1):
    hits += int(batch.n_id[model(batch).argmax()] == test[2, batch.input_id])
print({"hits@1": hits / test.size(1)})
