"""Traps that every way into mini-batch training must avoid."""

import math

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
    shop,
    undirected,
)
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.sampler import NegativeSampling
from torch_geometric.utils import to_edge_index, to_torch_csr_tensor
from ways import every_way, first_batch

pytestmark = every_way


@pytest.mark.parametrize("threshold, kept", [(1, [0, 1, 2, 3]), (2, [1, 2]), (3, [])])
def test_threshold_is_strict_and_takes_both_directions(way, threshold, kept):
    data = path(5)
    batch = first_batch(way, data, [-1], threshold, data.edge_index[:, :4])
    assert global_edges(batch) == as_set(both_ways(data.edge_index[:, kept]))


def test_degrees_are_those_of_the_whole_graph(way):
    data = undirected(*((hub, leaf) for hub in (0, 1) for leaf in range(hub + 1, 21)))
    batches = [first_batch(way, data, [2], 10, edges((0, 1))) for _ in range(80)]
    assert any((1, 0) in global_edges(batch) for batch in batches)


@pytest.mark.parametrize("label", [[1, 1, 0], [0, 1, 2], [4.5, 0, 2]])
@pytest.mark.parametrize("negatives", [None, "binary"])
def test_labels_do_not_decide_what_a_target_is(way, label, negatives):
    data, pairs = path(5), edges((0, 1), (1, 2), (2, 3))
    options = {"edge_label": torch.tensor(label), "neg_sampling": negatives}
    batch = first_batch(way, data, [-1], math.inf, pairs, **options)
    assert (4, 3) in global_edges(batch) <= {(3, 4), (4, 3)}
    shift = int(negatives is not None)  # PyG makes room for its negatives' 0.
    assert batch.edge_label.tolist() == [value + shift for value in label] + [0] * 3 * shift


def test_a_drawn_negative_that_is_an_edge_stays(way):
    negatives = NegativeSampling("binary", 1, torch.eye(4)[2], torch.eye(4)[3])
    batch = first_batch(way, path(4), [-1], math.inf, edges((0, 1)), neg_sampling=negatives)
    assert as_set(batch.n_id[batch.edge_label_index]) == {(0, 1), (2, 3)}
    assert global_edges(batch) == {(2, 1), (1, 2), (2, 3), (3, 2)}


@pytest.mark.parametrize("amount", [1, 3])
@pytest.mark.parametrize("disjoint", [False, True])
def test_triplet_negatives(way, amount, disjoint):
    options = {"neg_sampling": NegativeSampling("triplet", amount), "disjoint": disjoint}
    batch = first_batch(way, path(6), [-1, -1], math.inf, edges((1, 2)), **options)
    assert batch.n_id[batch.src_index].tolist() == [1]
    assert batch.n_id[batch.dst_pos_index].tolist() == [2]
    assert batch.dst_neg_index.numel() == amount
    assert (0, 1) in global_edges(batch) and not global_edges(batch) & {(1, 2), (2, 1)}


def test_the_graphs_own_ids_do_not_confuse(way):
    data = path(4, n_id=torch.tensor([30, 20, 10, 0]), e_id=torch.arange(6).flip(0) + 50)
    batch = first_batch(way, data, [-1], math.inf, edges((1, 2)))
    assert global_edges(batch) == {(30, 20), (0, 10)}
    assert sorted(batch.e_id.tolist()) == [50, 55]


def test_int32_ids_in_a_large_graph(way):
    if way.startswith("pyg"):
        pytest.skip("pyg_lib takes int64 only")
    data = undirected((65_536, 1), (0, 1), (65_535, 2))
    data.edge_index = data.edge_index.int()
    batch = first_batch(way, data, [-1], math.inf, edges((65_536, 1)).int())
    assert global_edges(batch) == {(0, 1)}


def test_as_many_edges_as_nodes_and_labels(way):
    ring = edges((0, 1), (1, 2), (2, 3), (3, 0))
    data = Data(x=torch.arange(4.0)[:, None], edge_index=ring, edge_attr=torch.arange(4))
    pairs = edges((0, 1), (0, 2), (1, 3), (2, 2))
    batch = first_batch(way, data, [-1], math.inf, pairs, edge_label=torch.arange(4.0))
    assert sorted(batch.edge_attr.tolist()) == [1, 2, 3]
    assert (
        batch.edge_label.tolist() == [0, 1, 2, 3]
        and batch.x.view(-1).tolist() == batch.n_id.tolist()
    )


@pytest.mark.parametrize(
    "mode", [{"replace": True}, {"subgraph_type": "bidirectional"}, {"subgraph_type": "induced"}]
)
def test_every_copy_goes(way, mode):
    data = undirected((0, 1), (0, 1), (1, 0), (1, 2), (0, 3))
    found = set().union(
        *(
            global_edges(first_batch(way, data, [5, 5], math.inf, edges((0, 1)), **mode))
            for _ in range(9)
        )
    )
    assert found == {(1, 2), (2, 1), (0, 3), (3, 0)}


def test_edge_index_class(way):
    data = path(4)
    data.edge_index = EdgeIndex(data.edge_index, sparse_size=(4, 4), is_undirected=True)
    assert global_edges(first_batch(way, data, [-1], 3, edges((1, 2)))) == {(0, 1), (3, 2)}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("kind", ["torch", "torch_sparse"])
def test_adj_t(way, kind):
    edge_index = edges((0, 1), (1, 2), (3, 2))
    if kind == "torch_sparse":
        adj_t = pytest.importorskip(kind).SparseTensor.from_edge_index(
            edge_index.flip(0), None, (4, 4)
        )
    elif way in ("loader", "hook", "transform"):
        adj_t = to_torch_csr_tensor(edge_index.flip(0), size=4)
    else:
        pytest.skip("PyG's own loader needs a SparseTensor")
    batch = first_batch(way, Data(adj_t=adj_t, num_nodes=4), [-1], 3, edges((1, 2)))
    assert as_set(batch.n_id[to_edge_index(batch.adj_t)[0].flip(0)]) == {(0, 1), (3, 2)}


@pytest.mark.parametrize("amount", [None, 0.5, 2])
def test_disjoint_trees_hide_their_own_target_only(way, amount):
    negatives = amount and NegativeSampling("binary", amount)
    pairs = edges((1, 2), (2, 3))
    batch = first_batch(way, path(4), [-1] * 3, 9, pairs, disjoint=True, neg_sampling=negatives)

    def reached(root):
        seen = {int(root)}
        for _ in range(3):
            seen |= {u for u, v in batch.edge_index.t().tolist() if v in seen}
        return set(batch.n_id[list(seen)].tolist())

    trees = [[reached(root) for root in pair] for pair in batch.edge_label_index.t()]
    assert trees[:2] == [[{0, 1}, {2, 3}], [{0, 1, 2}, {3}]]
    assert all(tree == {0, 1, 2, 3} for pair in trees[2:] for tree in pair)


def test_hop_counts_are_recounted(way):
    batch = first_batch(way, path(6), [-1, -1], math.inf, edges((2, 3)))
    if way != "sampler" or "num_sampled_edges" in batch:
        assert batch.num_sampled_edges == [2, 4]


@pytest.mark.parametrize("reverse", [BOUGHT, ("item", "sold_to", "user")])
def test_only_the_target_type_and_its_reverse_lose_the_pair(way, reverse):
    data = shop(2, 2, edges((0, 1), (1, 0), (0, 0)), reverse)
    data[VIEWS].edge_index = edges((0, 1))
    batch = first_batch(way, data, [-1] * 3, math.inf, (BUYS, edges((0, 1))))
    found = {
        key: as_set(torch.stack([batch[key[0]].n_id[index[0]], batch[key[2]].n_id[index[1]]]))
        for key, index in batch.edge_index_dict.items()
    }
    assert found == {BUYS: {(1, 0), (0, 0)}, reverse: {(0, 1), (0, 0)}, VIEWS: {(0, 1)}}


def test_a_directed_graph_keeps_reverses(way):
    batch = first_batch(way, path(2), [-1], 9, edges((0, 1)), {"exclude_reverse": False})
    assert global_edges(batch) == {(1, 0)}
