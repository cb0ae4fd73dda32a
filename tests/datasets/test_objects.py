import networkx as nx
import pytest
import scipy.io
import scipy.sparse
import torch
from graphs import both_ways, edges, negatives, positives, random_pairs, shop
from torch_geometric.data import Data

import torch_spottarget as st


def test_matrices(tmp_path):
    scipy.io.savemat(tmp_path / "g.mat", {"net": scipy.sparse.csc_array([[0, 1.0], [0, 0]])})
    assert st.read_graph(tmp_path / "g.mat").links().edge_index.tolist() == [[0], [1]]
    wide = st.read_graph(scipy.sparse.csr_array([[0, 0, 1], [1, 0, 0]]))
    assert (wide.num_sources, wide.columns(wide.links())) == (
        2,
        {"source": ["0", "1"], "target": ["2", "0"]},
    )


def test_networkx():
    graph = st.read_graph(nx.DiGraph([("a", 7, {"relation": "likes"})]))
    assert graph.directed and graph.columns(graph.links()) == {
        "source": ["a"],
        "relation": ["likes"],
        "target": ["7"],
    }


def test_pyg_splits_keep_their_negatives():
    parts = st.LinkSplit()(Data(edge_index=both_ways(random_pairs(40, 150)), x=torch.randn(40, 3)))
    graph = st.read_graph(parts)
    assert torch.equal(graph.splits["test"].edge_index, positives(parts[2])) and graph.x.shape == (
        40,
        3,
    )
    assert torch.equal(graph.negatives["val"].edge_index, negatives(parts[1]))
    with pytest.raises(ValueError, match="one part of a split"):
        st.read_graph(parts[0])


def test_bipartite_hetero_data():
    graph = st.read_graph(shop(3, 2, edges((2, 1))))
    assert (graph.num_sources, graph.links().edge_index.tolist()) == (3, [[2], [4]])


def test_generated_inverses_are_left_out():
    data = Data(edge_index=both_ways(edges((0, 1), (1, 2))), edge_type=torch.tensor([0, 1, 2, 3]))
    assert st.read_graph(data).links().edge_type.tolist() == [0, 1]
