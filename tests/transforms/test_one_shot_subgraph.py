import math

import pytest
import torch
from graphs import as_set, edges, knowledge_graph, random_triples
from torch_geometric.data import Data

import torch_spottarget as st
from torch_spottarget.ops.node_samplers import HEURISTICS


def triples_of(batch, query):
    own = batch.batch[batch.edge_index[0]] == query
    head, tail = batch.n_id[batch.edge_index[:, own]]
    return as_set(torch.stack([head, batch.edge_type[own], tail]))


@pytest.mark.parametrize("edge_ratio", [1.0, 0.05])
def test_matches_the_definition(edge_ratio):
    triples, queries = random_triples(90, 3, 220), random_triples(90, 6, 12, seed=1)[:2]
    batch = st.OneShotSubgraph([0.1, 0.2, 0.3], edge_ratio)(
        knowledge_graph(triples, 90, 3, queries)
    )
    assert torch.equal(batch.n_id[batch.query_index], queries[0])
    scores = st.PPR(triples[::2], 90).scores(queries[0])
    for i, (head, relation) in enumerate(queries.t().tolist()):
        p = scores[i].tolist()
        nodes = sorted((v for v in range(90) if p[v] > 0), key=lambda v: (v != head, -p[v], v))
        nodes = nodes[: 9 * (relation % 3 + 1)]
        assert batch.n_id[batch.batch == i].tolist() == nodes
        assert batch.node_score[batch.batch == i].tolist() == pytest.approx([p[v] for v in nodes])
        inside = [(h, r, t) for h, r, t in triples.t().tolist() if h in nodes and t in nodes]
        inside = sorted(inside, key=lambda e: -p[e[0]] * p[e[2]])[
            : math.ceil(edge_ratio * triples.size(1))
        ]
        inverses = [(t, r + 3, h) for h, r, t in inside]
        assert triples_of(batch, i) == {*inside, *inverses, *((v, 6, v) for v in nodes)}
    real = batch.e_id >= 0
    assert torch.equal(triples[1, batch.e_id[real]], batch.edge_type[real] % 3)


def test_the_target_is_hidden_from_ppr():
    data = Data(edge_index=edges((0, 1), (1, 2), (2, 3), (0, 3)), query_index=torch.tensor([0]))
    transform = st.OneShotSubgraph(node_ratio=0.75)
    assert 3 in transform(data).n_id
    data.answer_index = torch.tensor([3])
    batch = transform(data)
    assert batch.n_id.tolist() == [0, 1, 2] and batch.answer_index.tolist() == [-1]


@pytest.mark.parametrize("heuristic", HEURISTICS)
@pytest.mark.parametrize("inverse", [False, True])
def test_a_query_is_the_same_with_and_without_its_target(heuristic, inverse):
    triples = random_triples(3000, 4, 9000)  # Large enough for PPR to be approximate.
    chosen = torch.zeros(triples.size(1), dtype=torch.bool).index_fill_(
        0, torch.arange(5) * 999, True
    )
    queries = triples[:, chosen]
    if inverse:
        queries = torch.stack([queries[2], queries[1] + 4, queries[0]])
    transform, model = st.OneShotSubgraph(0.05, 0.01, heuristic=heuristic), st.nn.OneShotReasoner(4)
    torch.nn.init.normal_(model.prior.weight)
    given, absent = (
        transform(knowledge_graph(part, 3000, 4, queries))
        for part in (triples, triples[:, ~chosen])
    )
    for key in set(given.keys()) - {"e_id"}:
        assert torch.equal(torch.as_tensor(given[key]), torch.as_tensor(absent[key])), key
    assert torch.equal(model.candidate_logits(given), model.candidate_logits(absent))
    unanswered = transform(knowledge_graph(triples, 3000, 4, queries[:2]))
    assert not torch.equal(model(given)[:5], model(unanswered)[:5])


@pytest.mark.parametrize("heuristic", HEURISTICS)
def test_a_query_does_not_depend_on_its_batch(heuristic):
    triples, queries = random_triples(3000, 2, 9000), random_triples(3000, 4, 20, seed=1)[:2]
    transform, model = (
        st.OneShotSubgraph([0.02, 0.05], heuristic=heuristic),
        st.nn.OneShotReasoner(2),
    )
    batch = transform(knowledge_graph(triples, 3000, 2, queries))
    assert torch.equal(batch.n_id[batch.query_index], queries[0]) and batch.ptr.diff().max() <= 150
    for i in (0, 7, 19):
        alone = transform(knowledge_graph(triples, 3000, 2, queries[:, i : i + 1]))
        assert torch.equal(alone.n_id, batch.n_id[batch.batch == i])
        torch.testing.assert_close(
            model(alone), model(batch)[batch.batch == i], atol=1e-4, rtol=1e-4
        )


def test_the_head_is_kept_and_unreachable_nodes_are_not():
    data = Data(
        edge_index=edges((0, 1), (0, 2), (0, 3)), num_nodes=6, query_index=torch.tensor([1, 5])
    )
    assert st.OneShotSubgraph(max_nodes=1)(data).n_id.tolist() == [1, 5]
    assert st.OneShotSubgraph(1.0)(data).n_id.tolist() == [1, 0, 2, 3, 5]


def test_never_serves_an_earlier_graph():
    data, transform = (
        Data(edge_index=edges((0, 1), (2, 3)), query_index=torch.tensor([0])),
        st.OneShotSubgraph(1.0),
    )
    assert transform(data).n_id.tolist() == [0, 1]
    data.edge_index[1, 0] = 2
    assert transform(data).n_id.tolist() == [0, 2, 3]


def test_loader_hides_each_batchs_answers():
    triples = random_triples(40, 3, 150)
    loader = st.OneShotLoader(
        knowledge_graph(triples, 40, 3), triples, 1.0, 16, shuffle=True, seed=0
    )
    asked = []
    for batch in loader:
        asked += batch.input_id.tolist()
        assert not torch.isin(batch.e_id, batch.input_id).any()
        assert torch.equal(batch.n_id[batch.query_index], triples[0, batch.input_id])
    assert sorted(asked) == list(range(triples.size(1))) != asked


@pytest.mark.parametrize(
    "options, change, name",
    [
        ({"node_ratio": 0}, {}, "node_ratio"),
        ({"edge_ratio": 1.1}, {}, "edge_ratio"),
        ({"node_ratio": [0.1] * 5}, {}, "node_ratio"),
        ({"heuristic": "luck"}, {}, "heuristic"),
        ({"num_relations": 1}, {}, "edge_type"),
        ({}, {"query_index": torch.tensor([9])}, "query_index"),
        ({}, {"query_type": torch.tensor([4])}, "query_type"),
        ({}, {"answer_index": torch.tensor([1, 2])}, "answer_index"),
        ({}, {"edge_index": edges(), "edge_type": None}, "empty"),
    ],
)
def test_bad_input_is_named(options, change, name):
    data = knowledge_graph(torch.tensor([[0, 1], [0, 1], [1, 2]]), 3, 2, torch.tensor([[0], [1]]))
    for key, value in change.items():
        data[key] = value
    with pytest.raises(ValueError, match=name):
        st.OneShotSubgraph(**options)(data)
