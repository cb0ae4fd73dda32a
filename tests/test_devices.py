"""Everything that takes ``device`` gives there what it gives on the CPU."""

import contextlib
import copy

import pytest
import torch
from graphs import both_ways, communities, knowledge_graph, named, random_triples
from pretend_gpu import PretendGPU
from torch_geometric.data import Data

import torch_spottarget as st
from torch_spottarget.datasets.demo import family_graph
from torch_spottarget.ops import induce


@pytest.fixture
def gpu(monkeypatch):
    """A context in which ``cuda`` works: the real one where there is one."""
    if torch.cuda.is_available():
        return contextlib.nullcontext()
    monkeypatch.setattr("torch_geometric.typing.WITH_TORCH_SPARSE", False)
    return PretendGPU()


def same(found, expected):
    assert set(found.keys()) == set(expected.keys())
    for key, value in expected:
        if isinstance(value, torch.Tensor):
            assert found[key].is_cuda, key
            torch.testing.assert_close(found[key].cpu(), value, atol=1e-5, rtol=1e-4, msg=key)


def test_the_stand_in_notices_mistakes():
    with PretendGPU():
        there, here = torch.arange(3, device="cuda"), torch.arange(3)
        assert (there[here] + 1).cpu().numpy().tolist() == [1, 2, 3]
        for mistake in (lambda: there + here, lambda: here[there], lambda: there[1:].numpy()):
            with pytest.raises((RuntimeError, TypeError), match="GPU"):
                mistake()


@pytest.mark.parametrize("heuristic", ["ppr", "guided", "bfs"])
@pytest.mark.parametrize("edge_ratio", [1.0, 0.05])
def test_subgraphs_and_the_reasoner(gpu, heuristic, edge_ratio, monkeypatch):
    monkeypatch.setattr(induce, "_SEARCHED_AT_ONCE", 200)
    triples = random_triples(200, 3, 700)
    data, model = knowledge_graph(triples, 200, 3, triples[:, ::70]), st.nn.OneShotReasoner(3)
    expected = st.OneShotSubgraph(0.3, edge_ratio, heuristic=heuristic)(data)
    loss = model.loss(expected)
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    with gpu:
        batch = st.OneShotSubgraph(0.3, edge_ratio, heuristic=heuristic, device="cuda")(data)
        same(batch, expected)
        other = st.nn.OneShotReasoner(3, device="cuda")
        other.load_state_dict(model.state_dict())
        found = torch.autograd.grad(other.loss(batch), list(other.parameters()))
        torch.testing.assert_close([g.cpu() for g in found], list(gradients), atol=1e-3, rtol=1e-3)


def test_the_host_waits_for_batches_and_not_for_queries():
    triples, counts = random_triples(200, 3, 700), []
    for size in (1, 40):
        with PretendGPU() as gpu:
            queries = triples[:2, :1].repeat(1, size)
            data = knowledge_graph(triples, 200, 3, queries)
            st.nn.OneShotReasoner(3, device="cuda")(st.OneShotSubgraph(device="cuda")(data))
            counts.append(gpu.syncs)
    assert 0 < counts[0] == counts[1]


def test_link_transforms_and_loaders(gpu):
    graph = Data(x=torch.randn(120, 4), edge_index=both_ways(communities()))
    train, _, test = st.LinkSplit(seed=0)(graph)

    def results(data, **device):
        step = st.SpotTarget(5, target_ratio=0.2, seed=0, **device)(data["train"])
        loader = st.SpotTargetLoader(data["train"], [3], batch_size=8, seed=0, **device)
        return (
            *st.LinkSplit(seed=0, **device)(data["graph"]),
            st.RemoveLeakage(data["test"], **device)(data["graph"]),
            st.EnclosingSubgraph(**device)(data["test"]),
            step,
            next(iter(loader)),
        )

    given = {"graph": graph, "train": train, "test": test}
    expected = results(given)
    with gpu:
        there = {name: copy.copy(data).to("cuda") for name, data in given.items()}
        for data in (given, there):
            for found, wanted in zip(results(data, device="cuda"), expected, strict=True):
                same(found, wanted)
        assert graph.x.is_cpu and train.edge_index.is_cpu


@pytest.mark.parametrize("model", ["hybrid", "sage", "gcn", "gatv2", "seal", "redgnn"])
def test_estimators(gpu, model, tmp_path):
    if model == "redgnn":
        kind, graph, options = st.KGCompleter, family_graph(), {"max_nodes": 16}
    else:
        kind, graph = st.LinkPredictor, named(120, communities(), x=torch.randn(120, 5))
        options = {"model": model}
    options |= {"max_steps": 3, "validations": 1, "lr": 1e-5}
    query = graph.nodes[0], (graph.relations or [None])[0]
    expected = kind(**options).fit(graph, progress=False)
    with gpu:
        found = kind(**options, device="cuda").fit(graph, progress=False, out=tmp_path)
        assert next(found.model.parameters()).is_cuda
        loss = found.record.history[0]["loss"]
        assert loss == pytest.approx(expected.record.history[0]["loss"], rel=1e-3)
        loaded = st.load(tmp_path, "cuda")
        metrics = loaded.evaluate()["metrics"]
        answers = loaded.answer(
            [{"source": query[0], "relation": query[1]}], 3, explain=bool(query[1])
        )
        rated = loaded.score([[name for name in (*query, graph.nodes[1]) if name]])
    assert metrics == pytest.approx(expected.evaluate()["metrics"], abs=0.03)
    scores = [row["score"] for row in expected.predict(*query, 3)]
    assert [row["score"] for row in answers] == pytest.approx(scores, abs=0.01) and len(rated) == 1
