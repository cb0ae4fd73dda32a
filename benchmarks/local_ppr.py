"""Local PPR against PyG's get_ppr, at the loosest eps that gives it the same top-k overlap.

get_ppr builds an index at each call. That is timed on its own, and taken off.
"""

import time

import torch
from common import large_graphs, race, row, simple, skewed_triples, start
from torch_geometric.utils import get_ppr

import torch_spottarget as st


def graphs():
    yield next(large_graphs())
    triples, size = skewed_triples()
    yield "wikikg2-sized", simple(triples[::2]), size


def overlap(rows, exact):
    bars, reachable = exact.topk(args.k).values[:, -1] * (1 - 1e-5), (exact > 0).sum(1)
    found = [
        ((scores[row[row >= 0]] >= bar).sum() / min(args.k, most))
        for row, scores, bar, most in zip(rows, exact, bars, reachable, strict=True)
    ]
    return float(torch.stack(found).mean())


def theirs(edge_index, size, source, eps):
    started = time.perf_counter()
    (owner, node), score = get_ppr(edge_index, 0.15, eps, source, size)
    rows = [node[owner == s][score[owner == s].argsort(descending=True)[: args.k]] for s in source]
    return rows, time.perf_counter() - started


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
