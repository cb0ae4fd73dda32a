"""The GPU paths against batched torch.sparse PPR and against the plain layers, on WN18RR.

With --device cpu it runs the same code on CPU tensors, which checks the script and no more.
"""

import importlib.util
import os

import torch
from common import data, overlap, race, row, simple, start
from torch_geometric.data import Data

import torch_spottarget as st

args = start(__doc__, device="cuda", graph="WN18RR", sources=1024, queries=32, rounds=5)
device = torch.device(args.device)
os.environ["SPOTTARGET_KERNELS"] = "torch"


def report(work, seconds, per):
    ours, theirs = seconds.values()
    row(
        work, *(f"{k} {1000 * v / per:.4g} ms" for k, v in seconds.items()), f"{theirs / ours:.2f}x"
    )


def waited(function):
    return lambda: (function(), device.type == "cuda" and torch.cuda.synchronize())


graph = st.read_graph(data(args.graph))
facts, size, k = graph.splits["train"].to(device), graph.num_nodes, -(-graph.num_nodes // 10)
edge_index = simple(facts.edge_index)
source = edge_index[0, torch.randint(edge_index.size(1), (args.sources,))]
walk = 0.85 / torch.bincount(edge_index[1])[edge_index[1]]
matrix = torch.sparse_coo_tensor(
    edge_index, walk, (size, size), check_invariants=True
).to_sparse_csr()
exact = st.PPR(edge_index, size, tol=1e-9).scores(source[:16])


def power_iteration(steps, block=source):
    p = inflow = torch.zeros(size, len(block), device=device).scatter_(0, block[None], 0.15)
    p = p / 0.15
    for _ in range(steps):
        p = torch.addmm(inflow, matrix, p)
    return p.t().topk(k).indices


steps = next(n for n in range(2, 99) if overlap(power_iteration(n, source[:16]), exact) >= 0.99)
ppr = st.PPR(edge_index, size)
runners = {"ours": lambda: ppr.topk(source, k), "torch.sparse": lambda: power_iteration(steps)}
seconds = race({name: waited(run) for name, run in runners.items()}, args.rounds)
report(f"PPR by {ppr.backend}, the peer at {steps} steps", seconds, args.sources)

kg = Data(edge_index=facts.edge_index, edge_type=facts.edge_type, num_nodes=size)
triples = torch.stack([facts.edge_index[0], facts.edge_type, facts.edge_index[1]])
stream = iter(st.OneShotLoader(kg, triples, 0.1, args.queries, shuffle=True, features=False))
batch = next(stream)
sampling = race({"": waited(lambda: next(stream))}, args.rounds)[""]
print(f"sampling: {1000 * sampling / args.queries:.2f} ms a query")

options = {"preset": "wn18rr", "channels": 64, "num_layers": 6, "device": device}
models = {
    name: st.nn.OneShotReasoner(len(graph.relations), fused=name == "ours", **options)
    for name in ("ours", "plain")
}
models["plain"].load_state_dict(models["ours"].state_dict())
has_triton = device.type == "cuda" and importlib.util.find_spec("triton")
for version in ["torch", "triton"] if has_triton else ["torch"]:
    os.environ["SPOTTARGET_KERNELS"] = version
    torch.testing.assert_close(*(model(batch) for model in models.values()), atol=1e-2, rtol=1e-2)
    works = {
        "inference": torch.no_grad()(lambda model: model(batch)),
        "training": lambda model: model.loss(batch).backward(),
    }
    for work, run in works.items():
        runners = {name: waited(lambda run=run, m=m: run(m)) for name, m in models.items()}
        report(f"{work} by {version}", race(runners, args.rounds), args.queries)
