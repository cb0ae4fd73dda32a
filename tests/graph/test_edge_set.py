import pytest
import torch
from graphs import edges, random_triples

from torch_spottarget.graph import threads
from torch_spottarget.graph.adjacency import Adjacency
from torch_spottarget.graph.edge_set import EdgeSet, first_copies
from torch_spottarget.graph.links import Links, count_copies, matches


@pytest.mark.parametrize("size", [1, 7, 300, 3_000_000])
@pytest.mark.parametrize("count", [1, 40, 400])  # The smaller sets are searched through a sieve.
def test_agrees_with_a_python_set(size, count, two_threads, monkeypatch):
    monkeypatch.setattr(threads, "_GRAIN", 1)
    known = random_triples(size, 3, count, seed=1)
    asked = torch.cat([known[:, ::3], random_triples(size + 2, 4, 400, seed=2)], 1)
    rows = set(map(tuple, known.t().tolist()))
    index = EdgeSet(known[::2], known[1])
    expected = [tuple(row) in rows for row in asked.t().tolist()]
    assert index.contains(asked[::2], asked[1]).tolist() == expected
    found = set(map(tuple, index.targets(asked[0], asked[1]).t().tolist()))
    heads = asked[:2].t().tolist()
    assert found == {(i, t) for i, q in enumerate(heads) for h, r, t in rows if [h, r] == q}


def test_int32_ids_do_not_overflow():
    index = EdgeSet(edges((65_536, 1), (0, 65_535)).int())
    assert index.contains(edges((0, 1), (65_536, 1)).int()).tolist() == [False, True]


def test_refuses_keys_beyond_64_bits():
    with pytest.raises(ValueError, match="64-bit"):
        EdgeSet(edges((10**12, 10**12)))


def test_empty_set():
    assert EdgeSet(edges()).contains(edges((0, 0))).tolist() == [False]


def test_first_copies():
    first, group = first_copies(edges((4, 1), (0, 2), (4, 1), (1, 4)))
    assert (first.tolist(), group.tolist()) == ([0, 1, 3], [0, 1, 0, 2])


def test_a_copy_is_not_earlier():
    graph = Links(edges((0, 1), (0, 1), (0, 1), (1, 0)), time=torch.tensor([3, 5, 6, 9]))
    target = Links(edges((0, 1)), time=torch.tensor([5.0]))
    assert matches(graph, target).tolist() == [False, True, True, False]
    assert count_copies(Links(edges((0, 1), (2, 2))), graph).tolist() == [3, 0]


def test_adjacency_without_loops_and_copies():
    graph = Adjacency.both_ways(edges((0, 2), (2, 0), (1, 1), (0, 1)), 4).simple()
    assert (graph.rowptr.tolist(), graph.col.tolist()) == ([0, 2, 3, 4, 4], [1, 2, 0, 0])
