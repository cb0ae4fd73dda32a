import pytest
import torch
import torch_geometric.transforms as T
from graphs import BUYS, as_set, both_ways, edges, path, random_pairs, shop, undirected
from torch_geometric.data import Data

import torch_spottarget as st


def test_test_edges_always_go_and_validation_edges_unless_kept():
    data, test, val = undirected((0, 1), (0, 1), (1, 2), (2, 3)), edges((1, 0)), edges((2, 3))
    assert as_set(st.RemoveLeakage(test, val)(data).edge_index) == {(1, 2), (2, 1)}
    kept = st.RemoveLeakage(test, val, keep_val=True)(data)
    assert as_set(kept.edge_index) == {(1, 2), (2, 1), (2, 3), (3, 2)}
    assert st.RemoveLeakage(test, exclude_reverse=False)(data).num_edges == 6


@pytest.mark.parametrize("split_labels", [False, True])
def test_follows_a_leaking_split_in_compose(split_labels):
    data = Data(edge_index=both_ways(random_pairs(60, 300)), num_nodes=60)
    split = T.RandomLinkSplit(split_labels=split_labels)
    train, val, test = split(data)
    assert not st.audit(train, val, test).ok
    clean = st.RemoveLeakage(test, val)
    report = st.audit(clean(train), clean(val), clean(test))
    assert report.count("reversed") == report.count("in_graph") == 0
    test = T.Compose([split, st.RemoveLeakage()])(data)[2]
    held = (
        test.pos_edge_label_index if split_labels else test.edge_label_index[:, test.edge_label > 0]
    )
    assert test.num_edges and not as_set(test.edge_index) & as_set(both_ways(held))


def test_negatives_are_not_removed():
    data = path(3, edge_label_index=edges((0, 1), (1, 2)), edge_label=torch.tensor([2, 0]))
    assert as_set(st.RemoveLeakage()(data).edge_index) == {(1, 2), (2, 1)}


def test_an_unnamed_reverse_store_is_found():
    reverse = ("item", "sold_to", "user")
    data = shop(2, 2, edges((0, 1), (1, 0)), reverse)
    out = st.RemoveLeakage({BUYS: edges((0, 1))})(data)
    assert (as_set(out[BUYS].edge_index), as_set(out[reverse].edge_index)) == ({(1, 0)}, {(0, 1)})


def test_history_stays_and_the_future_goes():
    data = undirected((0, 1), (0, 1), (1, 2), time=torch.tensor([3, 5, 6]).repeat(2))
    data.edge_label_index, data.edge_label_time = edges((0, 1)), torch.tensor([5])
    assert st.RemoveLeakage()(data).time.tolist() == [3, 3]


def test_node_count_survives():
    assert st.RemoveLeakage(edges((1, 2)))(Data(edge_index=edges((0, 1), (1, 2)))).num_nodes == 3


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="'test'"):
        st.RemoveLeakage(edges((0, 7)))(path(3))
    with pytest.raises(ValueError, match="'val'"):
        st.RemoveLeakage(val=torch.zeros(5, 2, dtype=torch.long))(path(3))
    with pytest.raises(ValueError, match="edge_label_index"):
        st.RemoveLeakage()(path(3))
