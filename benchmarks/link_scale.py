"""SAGE and SpotTargetLoader on a generated graph as large as ogbl-citation2, with 128 features."""

import time

import torch
from common import memory, row, skewed_edges, start
from torch_geometric.data import Data

import torch_spottarget as st

args = start(__doc__, nodes=2_900_000, edges=30_000_000, steps=100)
pairs = skewed_edges(args.nodes, args.nodes, args.edges)
graph = Data(x=torch.randn(args.nodes, 128), edge_index=torch.cat([pairs, pairs.flip(0)], 1))
pairs = graph.edge_index[:, : args.edges]
options = {"edge_label_index": pairs, "batch_size": 1024, "shuffle": True, "neg_sampling": "binary"}

started = time.perf_counter()
loader, model = st.SpotTargetLoader(graph, [15, 10], **options), st.nn.SAGE(128, 128)
optimizer, marks = torch.optim.Adam(model.parameters()), []
for _, batch in zip(range(args.steps + 1), loader, strict=False):
    z = model(batch.x, batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges)
    logits = z[batch.edge_label_index].prod(0).sum(1)
    optimizer.zero_grad()
    torch.nn.functional.binary_cross_entropy_with_logits(logits, batch.edge_label).backward()
    optimizer.step()
    marks.append(time.perf_counter())
step = 1000 * (marks[-1] - marks[0]) / args.steps
row(f"first step after {marks[0] - started:.1f} s", f"{step:.0f} ms a step", f"{memory():.2f} GB")
