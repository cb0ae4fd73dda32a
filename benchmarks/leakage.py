"""RemoveLeakage and audit on 30 million edges, against torch.isin on edge keys."""

import torch
from common import peak_memory, race, report, row, skewed_edges, start
from torch_geometric.data import Data

import torch_spottarget as st

args = start(__doc__, edges=30_000_000, held_out=172_000)  # As many as ogbl-citation2 has.
size = args.edges // 10
graph = Data(edge_index=skewed_edges(size, size, args.edges), num_nodes=size)
leaked = graph.edge_index[:, torch.randint(args.edges, (args.held_out // 2,))]
held_out = torch.cat([leaked, skewed_edges(size, size, args.held_out // 2, seed=1)], 1)
val, test = held_out[:, ::2].contiguous(), held_out[:, 1::2].contiguous()


def keys(edge_index):
    return edge_index[0] * size + edge_index[1]


def remove_by_isin():
    banned = torch.cat([keys(held_out), keys(held_out.flip(0))])
    return graph.edge_index[:, ~torch.isin(keys(graph.edge_index), banned)]


def audit_by_isin():
    found = torch.isin(torch.cat([keys(held_out), keys(held_out.flip(0))]), keys(graph.edge_index))
    return int(found.view(2, -1).any(0).sum())


def remove():
    return st.RemoveLeakage(test, val)(graph).edge_index


def audit():
    return sum(map(st.audit(graph, val, test).count, ("in_graph", "duplicated", "reversed")))


remove(), audit()
row(
    "peak memory, with the graph",
    peak_memory(),
)
for work, ours, peer in (
    ("RemoveLeakage", remove, remove_by_isin),
    ("audit", audit, audit_by_isin),
):
    assert torch.equal(torch.as_tensor(ours()), torch.as_tensor(peer()))
    report(work, race({"ours": ours, "torch.isin": peer}, 2, warm_up=False))
