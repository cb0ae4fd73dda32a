import networkx as nx
import pytest
import torch
from graphs import BUYS, as_set, both_ways, edges, path, random_pairs, shop, undirected
from torch_geometric.data import Data

import torch_spottarget as st


def oracle(graph, u, v, hops, hide):
    sub = graph.subgraph({*nx.ego_graph(graph, u, hops), *nx.ego_graph(graph, v, hops)}).copy()
    if hide and sub.has_edge(u, v):
        sub.remove_edge(u, v)
    a, b = (
        nx.shortest_path_length(nx.restricted_view(sub, [y], []), x) for x, y in ((u, v), (v, u))
    )
    labels = dict.fromkeys(sub, 0) | {u: 1, v: 1}
    for node in a.keys() & b.keys():
        half, odd = divmod(a[node] + b[node], 2)
        labels[node] = 1 + min(a[node], b[node]) + half * (half + odd - 1)
    return labels, {*sub.edges, *((y, x) for x, y in sub.edges)}


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize("hide", [True, False])
def test_matches_networkx(hops, hide, two_threads):
    pairs = random_pairs(150, 300, skew=3)
    asked = torch.cat([pairs[:, ::9], random_pairs(150, 30, seed=1)], 1)
    graph = nx.empty_graph(150)
    graph.add_edges_from(pairs.t().tolist())
    data = Data(edge_index=both_ways(pairs), edge_label_index=asked, x=torch.arange(150.0)[:, None])
    out = st.EnclosingSubgraph(hops, hide_target=hide)(data)
    assert torch.equal(out.n_id[out.edge_label_index], asked) and torch.equal(
        out.x.view(-1).long(), out.n_id
    )
    for i, (u, v) in enumerate(asked.t().tolist()):
        own = out.batch == i
        labels = dict(zip(out.n_id[own].tolist(), out.z[own].tolist(), strict=True))
        found = as_set(out.n_id[out.edge_index[:, own[out.edge_index[0]]]])
        assert (labels, found) == oracle(graph, u, v, hops, hide)


def test_a_capped_subgraph_does_not_give_its_target_away():
    spokes, transform = (
        [(0, leaf) for leaf in range(2, 500)],
        st.EnclosingSubgraph(2, max_nodes_per_hop=8),
    )
    linked, unlinked = (
        transform(undirected(*spokes, *extra, edge_label_index=edges((0, 1))))
        for extra in ([(0, 1)], [])
    )
    assert linked.num_nodes == 10
    assert all(torch.equal(linked[key], unlinked[key]) for key in ("n_id", "z", "edge_index"))


def test_never_serves_an_earlier_graph():
    transform, data = st.EnclosingSubgraph(), path(4, edge_label_index=edges((0, 1)))
    assert transform(data).num_nodes == 3
    data.edge_index[:, 2] = torch.tensor([0, 3])
    assert transform(data).num_nodes == 4


def test_a_pair_sees_only_its_past():
    data = undirected((0, 1), (0, 2), (1, 3), time=torch.tensor([1, 2, 5]).repeat(2))
    data.edge_label_index, data.edge_label_time = edges((0, 1)), torch.tensor([5])
    out = st.EnclosingSubgraph()(data)
    assert as_set(out.n_id[out.edge_index]) == {(0, 1), (1, 0), (0, 2), (2, 0)}


def test_bipartite():
    data = shop(2, 2, edges((0, 0), (0, 1), (1, 0), (1, 1)))
    data["user"].x, data[BUYS].edge_label_index = torch.ones(2, 3), edges((0, 0))
    out = st.EnclosingSubgraph()(data)
    assert (out.z.tolist(), out.num_edges, out.x.sum().item()) == ([1, 1, 3, 3], 6, 6)
