import networkx as nx
import pytest
import torch
from graphs import random_pairs

from torch_spottarget.graph.adjacency import Adjacency
from torch_spottarget.ops.heuristics import neighbor_scores
from torch_spottarget.ops.walks import LENGTHS, distances, walk_scores


@pytest.fixture
def case():
    pairs = random_pairs(80, 130, skew=2)
    graph = nx.empty_graph(80)
    graph.add_edges_from(pairs.t().tolist())
    return graph, Adjacency.both_ways(pairs, 80).simple(), random_pairs(80, 200, seed=1)


def test_neighbor_scores_match_networkx(case):
    graph, index, asked = case
    pairs = asked.t().tolist()
    expected = [
        [len(nx.common_neighbors(graph, u, v)) for u, v in pairs],
        [score for *_, score in nx.adamic_adar_index(graph, pairs)],
        [score for *_, score in nx.resource_allocation_index(graph, pairs)],
    ]
    torch.testing.assert_close(neighbor_scores(index, asked), torch.tensor(expected).t())


def test_distances_match_networkx(case):
    graph, index, asked = case
    for (u, v), (hops, met) in zip(
        asked.t().tolist(), distances(index, asked).tolist(), strict=True
    ):
        assert met == nx.has_path(graph, u, v)
        assert not met or hops == nx.shortest_path_length(graph, u, v)


def test_walks_match_matrix_powers(case):
    graph, index, (u, v) = case
    matrix = torch.from_numpy(nx.to_numpy_array(graph)).float()
    degree = matrix.sum(1).clamp(min=1)
    powers = torch.stack([(matrix / degree[:, None]).matrix_power(n) / degree for n in LENGTHS], 2)
    expected = torch.stack([powers[u, v], powers[u, u], powers[v, v]], 1)
    # Walks are not followed where they have all but died out.
    torch.testing.assert_close(walk_scores(index, torch.stack([u, v])), expected, atol=2e-4, rtol=0)
