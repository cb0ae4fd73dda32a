"""Local PPR against PyG's get_ppr, at the loosest eps that gives it the same top-k overlap.

get_ppr builds an index at each call. That is timed on its own, and taken off.
"""

import time

import torch
import torch.nn.functional as F
from common import overlap, race, row, simple, skewed_triples, start
from graphs import crawl
from torch_geometric.utils import get_ppr

import torch_spottarget as st


def graphs():
    graph = crawl()
    yield "cnr-2000", simple(graph.links().edge_index), graph.num_nodes
    triples, size = skewed_triples()
    yield "wikikg2-sized", simple(triples[::2]), size


def theirs(edge_index, size, source, eps):
    started = time.perf_counter()
    (owner, node), score = get_ppr(edge_index, 0.15, eps, source, size)
    rows = [node[owner == s][score[owner == s].argsort(descending=True)[: args.k]] for s in source]
    seconds = time.perf_counter() - started
    return torch.stack([F.pad(r, (0, args.k - len(r)), value=-1) for r in rows]), seconds


args = start(__doc__, k=1000, sources=16, patience=30.0)
for name, edge_index, size in graphs():
    linked = torch.bincount(edge_index[0], minlength=size) > 0
    source = torch.multinomial(linked.float(), args.sources)
    exact = st.PPR(edge_index, size, tol=1e-3).scores(source)
    ppr = st.PPR(edge_index, size)
    target = overlap(ppr.topk(source, args.k)[0], exact)
    ours = race({"": lambda ppr=ppr, source=source: ppr.topk(source, args.k)})[""]
    row(name, "ours", f"overlap {target:.3f}", f"{1000 * ours / len(source):.2f} ms")

    indexing, eps = min(theirs(edge_index, size, source, 1.0)[1] for _ in range(2)), 1e-5
    while True:
        rows, seconds = theirs(edge_index, size, source, eps)
        found, seconds = overlap(rows, exact), seconds - indexing
        each = f"{1000 * seconds / len(source):.1f} ms"
        row(name, f"get_ppr, eps {eps:.1e}", f"overlap {found:.3f}", each, f"{seconds / ours:.0f}x")
        if found >= target or seconds > args.patience:
            break
        eps /= 3
