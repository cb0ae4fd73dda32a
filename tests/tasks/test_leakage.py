"""A random graph has nothing to learn, so a score above chance is a leak."""

import math
from dataclasses import replace

import pytest
import torch
from graphs import named, random_pairs

import torch_spottarget as st
from torch_spottarget.graph.links import Links
from torch_spottarget.graph.triples import TripleIndex

NODES = 600


def noise(**options):
    pairs = random_pairs(NODES, 5 * NODES)
    pairs = pairs.where(torch.rand(pairs.size(1)) < 0.5, pairs.flip(0))
    return named(NODES, pairs, **options)


@pytest.mark.parametrize("model", ["hybrid", "sage", "gcn", "gatv2", "seal"])
def test_link_models_score_at_chance(model):
    graph = noise(x=torch.randn(NODES, 64))
    fitted = st.LinkPredictor(model, num_test=0.2).fit(graph, max_steps=120, progress=False)
    assert fitted.evaluate()["metrics"]["auc"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("model", ["sage", "gcn", "gatv2", "seal"])
def test_the_control_with_nothing_hidden_does_not(model):
    graph = noise(x=torch.randn(NODES, 64))
    result = st.compare(graph, model, [0], seeds=1, max_steps=150, validations=1, progress=False)
    assert result["policies"][0]["leaked"]["mean"] > 0.7


def test_the_reasoner_scores_at_chance_and_its_control_does_not(monkeypatch):
    graph = noise()
    links = graph.splits["train"]
    graph = named(NODES, links.edge_index, torch.randint(3, (len(links),)))
    chance = sum(1 / rank for rank in range(1, NODES + 1)) / NODES
    model = st.KGCompleter(max_nodes=64).fit(graph, max_steps=30, progress=False)
    assert model.evaluate()["metrics"]["mrr"] < 2 * chance

    monkeypatch.setattr(TripleIndex, "without", lambda facts, *_: facts)
    control = st.KGCompleter(max_nodes=64, validations=1).fit(graph, max_steps=30, progress=False)
    assert control._evaluate("test", control.graph.links())["metrics"]["mrr"] > 20 * chance


@pytest.mark.parametrize("kind", [st.LinkPredictor, st.KGCompleter])
def test_leaking_splits_are_repaired_before_anything_is_scored(kind):
    links = noise().splits["train"]
    if kind is st.KGCompleter:
        links = replace(links, edge_type=torch.zeros(len(links), dtype=torch.long))
    train = links if kind is st.KGCompleter else Links.cat([links[600:], links[:600].flip()])
    graph = named(NODES, links.edge_index, links.edge_type)
    graph.splits = {"train": train, "val": links[:300], "test": links[300:600]}
    model = kind().fit(graph, max_steps=3, progress=False)
    assert not st.audit(graph).ok and st.audit(model.graph).ok
    assert "removed 600 train link(s)" in model.evaluate()["protocol"]["notes"][0]


@pytest.mark.parametrize("kind", [st.LinkPredictor, st.KGCompleter])
def test_training_does_not_read_the_test_split(kind):
    links = noise().splits["train"]
    relation = torch.arange(len(links)) % 2 if kind is st.KGCompleter else None
    graph, weights = named(NODES, links.edge_index, relation), []
    links, false = graph.splits["train"], {"val": Links(random_pairs(NODES, 99, seed=5))}
    for test in (links[100:200], links[200:300]):
        splits = {"train": links[300:], "val": links[:100], "test": test}
        given = replace(graph, splits=splits, negatives=false if relation is None else {})
        weights.append(kind().fit(given, max_steps=4, progress=False).model.state_dict())
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_directed_model_learns_that_a_reverse_is_evidence():
    pairs = noise().splits["train"].edge_index
    graph = named(NODES, torch.cat([pairs, pairs.flip(0)[:, : int(0.8 * pairs.size(1))]], 1))
    auc = {
        directed: st.LinkPredictor(degree_threshold=math.inf)
        .fit(replace(graph, directed=directed), max_steps=60, progress=False)
        .evaluate()["metrics"]["auc"]
        for directed in (True, False)
    }
    assert auc[True] > 0.8 and auc[False] < 0.58
