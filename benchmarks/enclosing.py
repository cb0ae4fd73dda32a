"""Enclosing subgraphs with their labels, against k_hop_subgraph and SciPy, link by link."""

from functools import partial

import torch
from common import data, race, report, simple, start
from scipy.sparse.csgraph import shortest_path
from torch_geometric.data import Data
from torch_geometric.utils import k_hop_subgraph, to_scipy_sparse_matrix

import torch_spottarget as st


def link_by_link(graph, hops):
    labels = []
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
        labels.append(z.index_fill_(0, ends, 1).long())
    return torch.cat(labels)


start(__doc__)
for name, hops in (("WN18RR", 2), ("USAir", 1), ("Power", 2)):
    source = st.read_graph(data(name))
    edge_index = simple(source.splits["train"].edge_index)
    pairs = edge_index[:, torch.randperm(edge_index.size(1))[:256]]
    graph = Data(edge_index=edge_index, edge_label_index=pairs, num_nodes=source.num_nodes)
    transform = st.EnclosingSubgraph(hops, max_nodes_per_hop=None)
    assert torch.equal(transform(graph).z.bincount(), link_by_link(graph, hops).bincount())
    runners = {
        "ours": partial(transform, graph),
        "link by link": partial(link_by_link, graph, hops),
    }
    report(f"{name}, {hops} hop(s)", race(runners, 3), 256)
