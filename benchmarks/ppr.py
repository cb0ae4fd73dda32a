"""PPR.topk against batched power iteration, each at 99% overlap with the exact top 10%.

Each peer gets its best block size, and the fewest iterations that reach that overlap.
"""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scipy.sparse
import torch
from common import data, race, report, simple, start

import torch_spottarget as st

args = start(__doc__, graphs=["WN18RR"], sources=256)
for name in args.graphs:
    graph = st.read_graph(data(name))
    edge_index, size = simple(graph.splits["train"].edge_index), graph.num_nodes
    k, degree = -(-size // 10), torch.bincount(edge_index[1], minlength=size)
    source = torch.multinomial((degree > 0).float(), args.sources)
    value = 0.85 / degree[edge_index[1]].float()
    csr = scipy.sparse.csr_array((value.numpy(), edge_index.int().numpy()), (size, size))
    parts = (torch.from_numpy(part) for part in (csr.indptr, csr.indices, csr.data))
    matrices = {"SciPy": csr, "torch CSR": torch.sparse_csr_tensor(*parts, (size, size))}
    if importlib.util.find_spec("torch_sparse"):
        from torch_sparse import SparseTensor

        matrices["torch_sparse"] = SparseTensor.from_edge_index(edge_index, value, (size, size))

    def iterate(matrix, steps, block, k=k, size=size):
        p = torch.zeros(size, len(block))
        p[block, torch.arange(len(block))] = 1
        is_scipy = scipy.sparse.issparse(matrix)
        for _ in range(steps):
            p = torch.from_numpy(matrix @ p.numpy()) if is_scipy else matrix @ p
            p.numpy()[block.numpy(), np.arange(len(block))] += 0.15
        return p.t().contiguous().topk(k).indices

    def peer(matrix, steps, width, source=source, iterate=iterate):
        threads = args.threads if scipy.sparse.issparse(matrix) else 1  # torch brings its own.
        with ThreadPoolExecutor(threads) as pool:
            run = map if threads == 1 else pool.map
            return torch.cat(list(run(partial(iterate, matrix, steps), source.split(width))))

    exact = st.PPR(edge_index, size, tol=1e-9).scores(source[:64])

    def overlap(index, exact=exact, k=k):
        scores = exact.gather(1, index[:64].clamp(min=0)) * (index[:64] >= 0)
        found = (scores > 0) & (scores >= exact.topk(k).values[:, -1:] * (1 - 1e-6))
        return float((found.sum(1) / (exact > 0).sum(1).clamp(max=k)).mean())

    steps = next(n for n in range(2, 99) if overlap(iterate(csr, n, source[:64])) >= 0.99)
    runners = {"ours": partial(st.PPR(edge_index, size).topk, source, k)}
    for label, matrix in matrices.items():
        widths = {width: partial(peer, matrix, steps, width) for width in (16, 64, 128)}
        seconds = race(widths, 1, warm_up=False)
        runners[label] = widths[min(seconds, key=seconds.get)]
    work = f"{name}, k = {k}, overlap {overlap(runners['ours']()[0]):.4f}, peers at {steps} steps"
    report(work, race(runners, 5, pause=0.25), args.sources)
