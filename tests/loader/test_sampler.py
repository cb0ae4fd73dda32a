"""What only our own sampler and loader do."""

import math
from collections import Counter

import pytest
import torch
from graphs import (
    BOUGHT,
    BUYS,
    VIEWS,
    as_set,
    both_ways,
    edges,
    global_edges,
    path,
    random_pairs,
    shop,
    undirected,
)
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader
from ways import first_batch, make_loader

import torch_spottarget as st
from torch_spottarget.graph import threads


def test_a_node_keeps_its_fan_out():
    ring = undirected(*((i, (i + 1) % 8) for i in range(8)))
    for _ in range(30):
        assert global_edges(first_batch("loader", ring, [1], 10, edges((0, 1)))) == {(7, 0), (2, 1)}


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_draws_follow_their_distribution(replace, weighted):
    data = Data(edge_index=edges(*((leaf, 0) for leaf in range(1, 7))), num_nodes=7)
    data.weight = torch.tensor([1.0, 3, 9, 0, 2, 4])
    pairs, fanout = edges((3, 0)).repeat(1, 3000), 1 if weighted else 2
    options = {"replace": replace, "disjoint": True, "weight_attr": "weight" if weighted else None}
    batch = first_batch("loader", data, [fanout], math.inf, pairs, **options)
    share = torch.bincount(batch.n_id[batch.edge_index[0]], minlength=7) / (3000 * fanout)
    expected = [0, 0.1, 0.3, 0, 0, 0.2, 0.4] if weighted else [0, 0.2, 0.2, 0, 0.2, 0.2, 0.2]
    assert share.tolist() == pytest.approx(expected, abs=0.03)
    assert (share == 0).tolist() == [value == 0 for value in expected]
    assert (len(as_set(batch.edge_index)) < batch.num_edges) == (replace and not weighted)


def test_fan_out_is_met_around_several_hidden_edges():
    data = undirected(*((0, leaf) for leaf in range(1, 12)))
    seen = Counter()
    for batch in (
        first_batch("loader", data, [4], 2, edges((0, 1), (0, 2), (6, 0), (0, 11)))
        for _ in range(40)
    ):
        assert len(global_edges(batch)) == 4
        seen.update(u for u, _ in global_edges(batch))
    assert set(seen) == {3, 4, 5, 7, 8, 9, 10}


@pytest.mark.parametrize("dtype", [torch.long, torch.float32, torch.float64])
def test_earlier_copies_are_history(dtype):
    data = Data(edge_index=both_ways(edges((0, 1), (0, 1))), num_nodes=4)  # As many edges as nodes.
    data.time = torch.tensor([3, 5, 3, 5], dtype=dtype) + (0.1 if dtype.is_floating_point else 0)
    options = {"time_attr": "time", "edge_label_time": data.time[1:2]}
    batch = first_batch("loader", data, [-1], 0, edges((0, 1)), **options)
    assert batch.time.long().tolist() == [3, 3]


def test_latest_neighbours():
    data = Data(
        edge_index=edges((1, 0), (2, 0), (3, 0), (4, 0)),
        time=torch.tensor([4, 1, 3, 7]),
        num_nodes=6,
    )
    options = {
        "time_attr": "time",
        "edge_label_time": torch.tensor([7]),
        "temporal_strategy": "last",
    }
    assert global_edges(first_batch("loader", data, [2], 10, edges((0, 5)), **options)) == {
        (1, 0),
        (3, 0),
    }


def test_node_times():
    data = undirected((0, 1), (0, 2), (0, 3), (1, 4), time=torch.tensor([0, 1, 2, 3, 9]))
    options = {"time_attr": "time", "edge_label_time": torch.tensor([2]), "neg_sampling": "binary"}
    for _ in range(10):
        batch = first_batch("loader", data, [-1], math.inf, edges((0, 1)), **options)
        assert batch.time.max() == 2
    options.pop("neg_sampling")
    assert global_edges(first_batch("loader", data, [-1], 9, edges((0, 1)), **options)) == {(2, 0)}


def test_heterogeneous_and_bidirectional():
    data = shop(2, 2, edges((0, 1), (0, 0)))
    data[VIEWS].edge_index = edges((1, 1))
    batch = first_batch(
        "loader", data, [-1], 9, (BUYS, edges((0, 1))), subgraph_type="bidirectional"
    )
    assert [batch[key].num_edges for key in (BUYS, BOUGHT, VIEWS)] == [1, 1, 1]
    assert batch["item"].n_id[batch[BUYS].edge_index[1]].tolist() == [0]


def test_a_split_supplies_its_labelled_pairs():
    _, _, test = st.LinkSplit(seed=0)(Data(edge_index=both_ways(random_pairs(50, 200))))
    batch = next(iter(st.SpotTargetLoader(test, [2], batch_size=999)))
    assert torch.equal(batch.n_id[batch.edge_label_index], test.edge_label_index)
    assert torch.equal(batch.edge_label, test.edge_label)
    batch = next(iter(st.SpotTargetLoader(test, [2], batch_size=999, neg_sampling="binary")))
    assert int((batch.edge_label > 0).sum()) == int(test.edge_label.sum())


@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers(context, two_threads):
    torch.randn(500, 500) @ torch.randn(500, 500)
    data = Data(edge_index=both_ways(random_pairs(200, 3000)), x=torch.randn(200, 3))
    pairs = data.edge_index[:, :1].repeat(1, 4)

    def run(context):
        options = {"num_workers": 2, "multiprocessing_context": context, "timeout": 120}
        loader = make_loader("loader", data, [3, 3], 99, pairs, batch_size=1, seed=1, **options)
        return [frozenset(global_edges(batch)) for batch in loader]

    first_batch("loader", data, [3], 99, pairs)
    batches = run(context)
    assert len(set(batches)) == 4 and batches == run("fork")
    assert not any(as_set(pairs) & batch for batch in batches)


def test_epochs_differ_and_a_seed_repeats_them():
    def epochs(seed):
        data = Data(edge_index=both_ways(random_pairs(50, 400)), num_nodes=50)
        loader = st.SpotTargetLoader(
            data, [2], batch_size=64, shuffle=True, neg_sampling="binary", seed=seed
        )
        return [[global_edges(batch) for batch in loader] for _ in range(2)]

    first = epochs(3)
    assert first[0] != first[1] and first == epochs(3) != epochs(4)


def test_times_without_time_attr_are_refused():
    data = path(3, time=torch.arange(4))
    sampler = st.SpotTargetSampler(data, [2])
    options = {"time_attr": "time", "edge_label_time": torch.arange(4)}
    with pytest.raises(ValueError, match="time_attr"):
        next(iter(LinkNeighborLoader(data, [2], neighbor_sampler=sampler, **options)))


@pytest.mark.parametrize(
    "options, name",
    [
        ({"edge_label_index": edges((0, 9))}, "edge_label_index"),
        ({"edge_label_index": torch.zeros(3, 2, dtype=torch.long)}, "edge_label_index"),
        ({"edge_label": torch.ones(9)}, "edge_label"),
        ({"degree_threshold": -1}, "degree_threshold"),
        ({"num_neighbors": [-2]}, "num_neighbors"),
        ({"degree": torch.ones(9)}, "degree"),
        ({"exclude": edges((0, 9))}, "exclude"),
        ({"weight_attr": "nothing"}, "weight_attr"),
        ({"time_attr": "nothing"}, "time_attr"),
        ({"subgraph_type": "bidirectional", "exclude_reverse": False}, "bidirectional"),
        ({"data": Data(edge_index=edges((0, 5)), num_nodes=3)}, "edge_index"),
        ({"data": Data(edge_index=edges(), num_nodes=3)}, "empty"),
    ],
)
def test_bad_input_is_named(options, name):
    with pytest.raises(ValueError, match=name):
        st.SpotTargetLoader(**{"data": path(3), "num_neighbors": [2], **options})


@pytest.mark.parametrize("mode", [{}, {"disjoint": True}, {"weight_attr": "weight"}])
def test_batches_do_not_depend_on_the_threads(mode, two_threads, monkeypatch):
    pairs = random_pairs(300, 2000, skew=2)
    data = Data(edge_index=pairs, weight=torch.rand(pairs.size(1)), num_nodes=300)

    def batch():
        return next(iter(st.SpotTargetLoader(data, [3, 2], batch_size=64, seed=0, **mode)))

    alone = batch()
    monkeypatch.setattr(threads, "_GRAIN", 1)
    shared = batch()
    assert all(torch.equal(alone[key], shared[key]) for key in ("n_id", "e_id", "edge_index"))
