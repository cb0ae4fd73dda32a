"""The same work as users do it without this library."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scipy.sparse
import torch
from common import race
from scipy.sparse.csgraph import shortest_path
from torch_geometric.data import Batch, Data
from torch_geometric.nn import global_mean_pool
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import k_hop_subgraph, scatter, subgraph, to_scipy_sparse_matrix


def keys(edge_index, size):
    return edge_index[0] * size + edge_index[1]


def kept(edge_index, pairs, size, isin):
    return ~isin(keys(edge_index, size), keys(torch.cat([pairs, pairs.flip(0)], 1), size))


def without(edge_index, *removal):
    return edge_index[:, kept(edge_index, *removal)]


def link_by_link(graph, hops):
    """A batch of SEAL's subgraphs."""
    parts = []
    for pair in graph.edge_label_index.t():
        nodes, edges, ends, _ = k_hop_subgraph(pair, hops, graph.edge_index, True, graph.num_nodes)
        edges = edges[:, ~torch.isin(edges, ends).all(0)]
        found = []
        for end, other in (ends, ends.flip(0)):
            matrix = to_scipy_sparse_matrix(edges[:, (edges != other).all(0)], None, len(nodes))
            found.append(
                torch.from_numpy(shortest_path(matrix.tocsr(), unweighted=True, indices=int(end)))
            )
        half, odd = (found[0] + found[1]) // 2, (found[0] + found[1]) % 2
        z = (1 + torch.minimum(*found) + half * (half + odd - 1)).nan_to_num(0, 0)
        z = z.index_fill_(0, ends, 1).long()
        parts.append(Data(n_id=nodes, z=z, edge_index=edges, num_nodes=len(nodes)))
    return Batch.from_data_list(parts)


def seal(model, batch):
    """Our SEAL's formulas on PyG's layers, with one normalisation for all of them."""
    x, states, pairs = model.label(batch.z.clamp(max=127)), [], batch.edge_label_index
    edge_index, weight = gcn_norm(batch.edge_index, num_nodes=len(x))
    for conv in model.convs:
        x = (conv.propagate(edge_index, x=conv.lin(x), edge_weight=weight) + conv.bias).tanh()
        states.append(x)
    state, degree = torch.cat(states, 1), -weight[-len(x) :, None][pairs].log()
    (source, target), size = state[pairs], torch.bincount(batch.batch)[:, None].log()
    mean = global_mean_pool(state, batch.batch)
    parts = source * target, source + target, mean, degree.amin(0), degree.amax(0), size
    return model.readout(torch.cat(parts, 1)).view(-1)


def walk_matrices(edge_index, size):
    """``0.85 A D^-1`` of a simple graph, in each library that there is."""
    value = 0.85 / torch.bincount(edge_index[1])[edge_index[1]].float()
    csr = scipy.sparse.csr_array((value.numpy(), edge_index.int().numpy()), (size, size))
    parts = (torch.from_numpy(part) for part in (csr.indptr, csr.indices, csr.data))
    out = {"SciPy": csr, "torch CSR": torch.sparse_csr_tensor(*parts, (size, size))}
    if importlib.util.find_spec("torch_sparse"):
        from torch_sparse import SparseTensor

        out["torch_sparse"] = SparseTensor.from_edge_index(edge_index, value, (size, size))
    return out


def power_steps(matrix, size, source):
    """Yields the ``[N, Q]`` scores after each step of power iteration."""
    p, cell = torch.zeros(size, len(source)), (source.numpy(), np.arange(len(source)))
    p.numpy()[cell] = 1
    while True:
        p = torch.from_numpy(matrix @ p.numpy()) if scipy.sparse.issparse(matrix) else matrix @ p
        p.numpy()[cell] += 0.15
        yield p


def power_iteration(matrix, size, steps, k, width, source):
    """The top ``k`` nodes, for ``width`` sources at a time."""

    def solve(block):
        scores = power_steps(matrix, size, block)
        for _ in range(steps):
            p = next(scores)
        return p.t().contiguous().topk(k).indices

    if not scipy.sparse.issparse(matrix):  # torch brings its own threads.
        return torch.cat([solve(block) for block in source.split(width)])
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        return torch.cat(
            list(pool.map(solve, source.split(min(width, -(-len(source) // threads)))))
        )


def tuned_ppr(edge_index, size, k, source, good_enough):
    """Each library's ``source -> top k``, at its best width and the fewest steps that will do."""
    matrices = walk_matrices(edge_index, size)
    found = enumerate(power_steps(matrices["torch CSR"], size, source[:64]), 1)
    steps = next(n for n, p in found if n == 99 or good_enough(p.t().topk(k).indices))
    out = {}
    for name, matrix in matrices.items():
        widths = [width for width in (16, 64, 128) if width <= max(16, len(source))]
        options = {w: partial(power_iteration, matrix, size, steps, k, w) for w in widths}
        seconds = {16: 0}
        if len(options) > 1:
            seconds = race({w: partial(f, source[:256]) for w, f in options.items()}, 1, False)
        out[name] = options[min(seconds, key=seconds.get)]
    return out


def one_shot_batch(facts, topk, queries):
    """The subgraphs of ``[2, Q]`` queries, with inverses and loops. It hides nothing."""
    parts, count = [], facts.num_relations
    for (head, relation), nodes in zip(queries.t().tolist(), topk(queries[0]), strict=True):
        nodes = torch.cat([nodes.new_tensor([head]), nodes[nodes != head]])
        edges, kind = subgraph(nodes, facts.edge_index, facts.edge_type, True, facts.num_nodes)
        loops = torch.arange(len(nodes)).expand(2, -1)
        parts.append(
            Data(
                n_id=nodes,
                num_nodes=len(nodes),
                edge_index=torch.cat([edges, edges.flip(0), loops], 1),
                edge_type=torch.cat([kind, kind + count, torch.full_like(nodes, 2 * count)]),
                query_index=torch.tensor([0]),
                query_type=torch.tensor([relation]),
            )
        )
    return Batch.from_data_list(parts)


def conv(layer, h, batch, reached=None):
    """A relational layer, edge by edge. Only the ``reached`` nodes send, if they are given."""
    (source, target), kind = batch.edge_index, batch.edge_type
    graph, x, table = (
        batch.batch[source],
        h.index_select(0, source),
        layer.relations(batch.query_type),
    )
    r = table.flatten(0, -2).index_select(
        0, kind if table.dim() == 2 else graph * layer.num_types + kind
    )
    message = x * r
    if hasattr(layer, "attn_out"):
        query = layer.relation(batch.query_type).index_select(0, graph)
        hidden = layer.attn_source(x) + layer.attn_relation(r) + layer.attn_query(query)
        message = message * layer.attn_out(hidden.relu()).sigmoid()
    into = target if reached is None else target.where(reached[source], len(h))
    return layer.update(scatter(message, into, 0, len(h) + 1, layer.aggr)[:-1])


def reasoner(model, batch):
    """The published predictor for WN18RR, on every edge of the subgraphs in every layer."""
    start = model.start(batch.query_type)
    h = torch.zeros(batch.num_nodes, start.size(1)).index_copy(0, batch.query_index, start)
    memory, reached = torch.zeros_like(h), h.detach().any(1)
    for layer in model.convs:
        u = conv(layer, h, batch, reached) + h
        reached = u.detach().any(1)
        h = memory = model.gru(u, memory) * reached[:, None]
    return (h * h[batch.query_index].index_select(0, batch.batch)).sum(1)


def all_scores(model, batch, size):
    """``[Q, N]``, with 0 outside the subgraphs."""
    scores = torch.zeros(len(batch.query_type), size)
    return scores.index_put((batch.batch, batch.n_id), reasoner(model, batch))
