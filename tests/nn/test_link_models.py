import pytest
import torch
import torch_geometric.nn as pyg
from graphs import BUYS, both_ways, edges, random_pairs, shop
from torch_geometric.data import Data

import torch_spottarget as st

MODELS = {
    "SAGE": ({}, pyg.GraphSAGE),
    "GCN": ({}, pyg.GCN),
    "GATv2": ({"heads": 2}, lambda *args, **kwargs: pyg.GAT(*args, v2=True, **kwargs)),
}
each_model = pytest.mark.parametrize("name", MODELS)


@each_model
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("width, layers", [(5, 1), (5, 3), (200, 2)])
def test_matches_pyg_on_a_graph_and_on_a_batchs_seeds(name, fused, width, layers):
    options, reference = MODELS[name]
    ours = getattr(st.nn, name)(width, 12, layers, 6, fused=fused, **options)
    theirs = reference(width, 12, layers, 6, **options)
    theirs.load_state_dict(ours.state_dict())
    data = Data(x=torch.randn(300, width), edge_index=torch.randint(300, (2, 1500)))
    torch.testing.assert_close(ours(data.x, data.edge_index), theirs(data.x, data.edge_index))

    batch = next(iter(st.SpotTargetLoader(data, [3, 3], batch_size=8)))
    seeds = ours(batch.x, batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges)
    expected = theirs(batch.x, batch.edge_index)[: batch.num_sampled_nodes[0]]
    grad = torch.randn_like(expected)
    results = [
        (out, *torch.autograd.grad(out, list(model.parameters()), grad))
        for out, model in ((seeds, ours), (expected, theirs))
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@each_model
def test_never_serves_an_earlier_graph(name):
    model, x = getattr(st.nn, name)(4, 8), torch.randn(3, 4)
    edge_index = edges((0, 1))
    before = model(x, edge_index)
    edge_index[0] = 2
    assert not torch.allclose(model(x, edge_index)[1], before[1])


@each_model
def test_without_features_and_on_a_bipartite_graph(name):
    kind = getattr(st.nn, name)
    assert kind(None, 8, num_nodes=9)(None, edges((0, 1)), n_id=torch.tensor([8, 2])).shape == (
        2,
        8,
    )
    data = shop(3, 2, edges((0, 1), (2, 0)))
    x = torch.randn(3, 5, requires_grad=True)
    out = kind({"user": 5, "item": None}, 8, 1, num_nodes={"item": 2})(
        {"user": x}, data.edge_index_dict
    )
    assert torch.autograd.grad(out["item"][1].sum(), x)[0].any(1).tolist() == [True, False, False]


@each_model
def test_bad_input_is_named(name):
    model, x = getattr(st.nn, name)(4, 8), torch.randn(3, 4)
    with pytest.raises(ValueError, match="edge_index"):
        model(x, edges((0, 3)))
    with pytest.raises(ValueError, match="num_sampled"):
        model(x, edges((0, 2)), [1, 2], [1])


def test_gcn_with_whole_graph_degrees_is_exact_on_a_full_neighbourhood():
    data = Data(x=torch.randn(99, 4), edge_index=both_ways(random_pairs(99, 200)))
    model, batch = st.nn.GCN(4, 8), next(iter(st.SpotTargetLoader(data, [-1, -1], 0, batch_size=3)))
    degree = torch.bincount(data.edge_index[1], minlength=99)[batch.n_id]
    out = model(
        batch.x, batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges, degree=degree
    )
    torch.testing.assert_close(out, model(data.x, data.edge_index)[batch.n_id[: len(out)]])


def test_seal_scores_each_pair_alone_and_either_way_round():
    data = shop(20, 20, random_pairs(20, 70))
    data["user"].x = torch.randn(20, 3)
    model, transform, pairs = st.nn.SEAL(3), st.EnclosingSubgraph(2), data[BUYS].edge_index[:, :5]
    data[BUYS].edge_label_index = pairs
    together = model(transform(data))
    data[BUYS].edge_label_index = pairs[:, 3:4]
    torch.testing.assert_close(model(transform(data)), together[3:4])
    plain = Data(edge_index=random_pairs(20, 70), edge_label_index=edges((1, 2), (2, 1)))
    torch.testing.assert_close(*st.nn.SEAL()(transform(plain)))


def test_losing_an_edge_changes_a_low_degree_nodes_influences_most():
    """The theorem of Zhu et al., where the influence of y on x is the size of dh[x] / dx[y]."""
    pairs, model = random_pairs(200, 700, skew=2), st.nn.SAGE(8, 16, num_layers=2)
    x, degree = torch.randn(200, 8, requires_grad=True), torch.bincount(pairs.flatten())

    def influences(node, pairs):
        size = torch.autograd.grad(model(x, both_ways(pairs))[node].sum(), x)[0].abs().sum(1)
        return size / size.sum()

    def mean_change(chosen):
        changes = []
        for node in chosen.nonzero().view(-1)[:15]:
            lost = (pairs == node).any(0).nonzero()[0]
            rest = pairs[:, torch.arange(pairs.size(1)) != lost]
            changes.append((influences(node, pairs) - influences(node, rest)).abs().sum())
        return torch.stack(changes).mean()

    low, middle, high = map(mean_change, (degree == 2, degree == 6, degree >= 15))
    assert low > 1.5 * middle > 2.25 * high > 0


@pytest.mark.parametrize("kind", [st.nn.SAGE, st.nn.GCN, st.nn.GATv2])
@pytest.mark.parametrize("width", [64, 1433])
def test_features_of_another_width_are_refused_unless_it_is_left_open(kind, width):
    x, edge_index = torch.randn(1000, width), torch.randint(1000, (2, 3000))
    with pytest.raises(RuntimeError, match="shapes"):
        kind(128, 256)(x, edge_index)
    lazy, fixed = kind(-1, 32), kind(width, 32)
    z = lazy(x, edge_index)
    fixed.load_state_dict(lazy.state_dict())
    torch.testing.assert_close(z, fixed(x, edge_index))
