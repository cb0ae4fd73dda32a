"""DGL's side of the speed benchmark, which needs an older torch and so an interpreter of its own.

It prints the edges that its SpotTarget excludes. Then it answers each line on stdin with the
seconds that a batch takes.
"""

import json
import sys
import time
import warnings

import dgl
import torch
from common import endless
from dgl.dataloading import DataLoader, NeighborSampler, SpotTarget, as_edge_prediction_sampler

warnings.simplefilter("ignore")
edge_index, size, targets, threads = torch.load(sys.argv[1])
torch.set_num_threads(threads)
graph = dgl.graph(tuple(edge_index), num_nodes=size)
graph.ndata["x"] = torch.randn(size, 128)
reverse = graph.edge_ids(edge_index[1], edge_index[0])
rule = SpotTarget(graph, exclude="reverse_id", degree_threshold=10, reverse_eids=reverse)
print(json.dumps(rule(targets).unique().tolist()), flush=True)
negatives = dgl.dataloading.negative_sampler.Uniform(1)
sampler = as_edge_prediction_sampler(
    NeighborSampler([10, 15]), rule, reverse, negative_sampler=negatives
)
links = torch.arange(graph.num_edges())
stream = endless(DataLoader(graph, links, sampler, batch_size=1024, shuffle=True))
for _ in sys.stdin:
    started = time.perf_counter()
    for _ in range(4):
        features = next(stream)[-1][0].srcdata["x"]
    print((time.perf_counter() - started) / 4, flush=True)
