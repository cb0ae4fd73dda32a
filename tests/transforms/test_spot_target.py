import math

import pytest
import torch
import torch_geometric.transforms as T
from graphs import BOUGHT, BUYS, as_set, both_ways, edges, path, random_pairs, shop, undirected
from torch_geometric.data import Data

import torch_spottarget as st


def test_drops_low_degree_targets_and_leaves_its_input_alone():
    data = path(5, edge_label_index=edges((0, 1), (1, 2), (0, 4)), edge_attr=torch.arange(8))
    out = st.SpotTarget(2)(data)
    assert as_set(out.edge_index) == as_set(data.edge_index) - {(0, 1), (1, 0)}
    assert out.edge_attr.tolist() == [1, 2, 3, 5, 6, 7] and data.num_edges == 8
    assert isinstance(st.SpotTarget(), T.BaseTransform)
    assert repr(st.SpotTarget(2)) == "SpotTarget(degree_threshold=2)"


@pytest.mark.parametrize("threshold, left", [(1, 8), (2, 4), (3, 0)])
def test_every_pair_of_a_path(threshold, left):
    data = path(5, edge_label_index=path(5).edge_index[:, :4])
    assert st.SpotTarget(threshold, target_ratio=1)(data).num_edges == left
    assert st.SpotTarget(threshold, graph=data)(data).num_edges == left


def test_a_graph_of_targets_alone_is_refused():
    train = st.LinkSplit()(Data(edge_index=both_ways(random_pairs(30, 90))))[0]
    with pytest.raises(ValueError, match=r"target_ratio.*SpotTargetLoader"):
        st.SpotTarget()(train)


def test_target_ratio_draws_a_fresh_share():
    pairs = random_pairs(30, 90)[:, :60]
    data = Data(
        edge_index=both_ways(pairs), edge_label_index=pairs, edge_label=pairs.sum(0), num_nodes=30
    )
    transform = st.SpotTarget(math.inf, target_ratio=0.1)
    steps = [transform(data) for _ in range(2)]
    for step in steps:
        assert (
            torch.equal(step.edge_label, step.edge_label_index.sum(0)) and len(step.edge_label) == 6
        )
        assert as_set(step.edge_index) == as_set(data.edge_index) - as_set(
            both_ways(step.edge_label_index)
        )
    assert as_set(steps[0].edge_label_index) != as_set(steps[1].edge_label_index)


def test_labels_and_node_attributes_are_not_cut():
    data = Data(
        x=torch.ones(4, 1), y=torch.arange(4), edge_index=edges((0, 1), (1, 2), (2, 3), (3, 0))
    )
    data.edge_label_index, data.edge_label = edges((0, 1), (0, 2), (1, 3), (2, 0)), torch.ones(4)
    data.edge_weight = torch.arange(4.0)
    out = st.SpotTarget()(data)
    assert (out.edge_weight.tolist(), len(out.y), len(out.x), len(out.edge_label)) == (
        [1, 2, 3],
        4,
        4,
        4,
    )


def test_a_triple_takes_its_inverse_and_nothing_else():
    data = Data(
        edge_index=both_ways(edges((0, 1), (0, 1), (1, 0))),
        edge_type=torch.tensor([0, 1, 0, 2, 3, 2]),
    )
    data.edge_label_index, data.edge_label_type = edges((0, 1)), torch.tensor([0])
    out = st.SpotTarget()(data)
    left = as_set(torch.cat([out.edge_index, out.edge_type[None]]))
    assert left == {(0, 1, 1), (1, 0, 0), (1, 0, 3), (0, 1, 2)}


def test_earlier_copies_stay_whatever_the_threshold():
    data = undirected((0, 1), (0, 1), (1, 2), time=torch.tensor([3.5, 5.5, 1]).repeat(2))
    data.edge_label_index, data.edge_label_time = edges((0, 1)), torch.tensor([5.5])
    assert st.SpotTarget(0)(data).time.tolist() == [3.5, 1, 3.5, 1]


def test_heterogeneous():
    data = shop(3, 2, edges((0, 1), (1, 0), (2, 0)))
    data[BUYS].edge_label_index = edges((0, 1))
    out = st.SpotTarget()(data)
    assert (
        as_set(out[BUYS].edge_index) == as_set(out[BOUGHT].edge_index.flip(0)) == {(1, 0), (2, 0)}
    )


def test_a_mini_batch_needs_the_graph():
    loader = st.SpotTargetLoader(path(4), [2], 0, transform=st.SpotTarget())
    with pytest.raises(ValueError, match="graph="):
        next(iter(loader))


@pytest.mark.parametrize("ratio", [0, 1.5, -1, float("nan")])
def test_bad_ratio(ratio):
    with pytest.raises(ValueError, match="target_ratio"):
        st.SpotTarget(target_ratio=ratio)
