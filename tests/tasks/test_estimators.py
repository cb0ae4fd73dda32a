import math
import random
from dataclasses import replace

import pytest
import torch
from graphs import communities, named, random_triples

import torch_spottarget as st
from torch_spottarget.datasets.demo import family_graph, shop_graph
from torch_spottarget.graph.links import Links


@pytest.fixture(scope="module")
def family():
    return st.KGCompleter().fit(family_graph(), max_steps=100, progress=False)


@pytest.fixture(scope="module")
def blocks():
    return st.LinkPredictor().fit(named(120, communities()), max_steps=100, progress=False)


def rows(graph, *splits):
    return list(zip(*graph.columns(graph.links(*splits)).values(), strict=True))


def test_the_reasoner_learns_and_states_its_protocol(family):
    result = family.evaluate()
    assert result["metrics"]["mrr"] > 0.8 > 0.5 > result["baselines"]["ppr"]["mrr"]
    assert sum(row["count"] for row in result["by_relation"].values()) == 2 * len(
        family.graph.splits["test"]
    )
    assert result["protocol"]["keep_val"] is False and "has uncle" in str(result)


def test_the_link_predictor_keeps_up_with_the_heuristics(blocks):
    result = blocks.evaluate()
    assert result["metrics"]["auc"] > result["baselines"]["resource_allocation"]["auc"] - 0.02 > 0.8
    assert (
        set(result["baselines"]["degree"])
        == set(result["metrics"])
        >= {"auc", "mrr", "hits@1", "hits@10"}
    )
    assert result["by_degree"]["min < 10"]["count"] and "auc" in result["degree_matched"]["metrics"]


@pytest.mark.parametrize("model", ["hybrid", "sage", "gcn", "gatv2", "seal"])
@pytest.mark.parametrize("shape", ["plain", "bipartite", "features", "directed", "timed"])
def test_every_model_learns_on_every_shape(model, shape):
    pairs = communities()
    graph = named(120, pairs, directed=shape == "directed")
    if shape == "bipartite":
        graph = named(
            240, torch.cat([pairs, pairs.flip(0)], 1) + torch.tensor([[0], [120]]), num_sources=120
        )
    if shape == "features":
        graph.x = torch.eye(10).repeat_interleave(12, 0) + 0.3 * torch.randn(120, 10)
    if shape == "timed":
        graph = named(120, pairs, time=torch.randperm(pairs.size(1)))
    fitted = st.LinkPredictor(model, validations=2).fit(graph, max_steps=80, progress=False)
    assert fitted.evaluate()["metrics"]["auc"] > 0.75
    assert len(fitted.predict(target="n125" if shape == "bipartite" else "n5", k=3)) == 3


def test_predictions_leave_out_known_links_in_either_direction(blocks, family):
    known = {name for row in rows(blocks.graph) if "n3" in row for name in row}
    found = blocks.predict("n3", k=10**6)
    assert {row["target"] for row in found} == set(blocks.graph.nodes) - known
    assert [row["score"] for row in found] == sorted((row["score"] for row in found), reverse=True)
    assert blocks.predict("n3", k=4) == found[:4]

    head, relation, tail = rows(family.graph, "test")[0]
    assert tail not in [row["target"] for row in family.predict(head, relation, 10**6)]
    backwards = family.predict(target=tail, relation=relation, k=10**6)
    assert head not in [row["source"] for row in backwards] and backwards[0]["target"] == tail


def test_scores_agree_with_predictions(blocks, family):
    for model, query in ((blocks, ("n3",)), (family, rows(family.graph)[0][:2])):
        found = model.predict(*query, k=10**6)[::17]
        rated = model.score((*query, row["target"]) for row in found)
        assert [row["score"] for row in rated] == pytest.approx(
            [row["score"] for row in found], abs=1e-3
        )


def test_a_known_link_is_rated_without_itself(family):
    links = family.graph.links()
    without = family.on(replace(family.graph, splits={"train": links[1:]}))
    asked = rows(family.graph)[:1]
    assert family.score(asked)[0]["score"] == pytest.approx(
        without.score(asked)[0]["score"], abs=1e-4
    )


def test_candidates_unknown_names_and_lonely_nodes():
    model = st.LinkPredictor().fit(named(121, communities()), max_steps=2, progress=False)
    found = model.predict("n120", candidates=["n7", "n9"])
    assert {row["target"] for row in found} == {"n7", "n9"} and "no edges" in found[0]["note"]
    with pytest.raises(ValueError, match=r"'source' is 'N17'.*Did you mean 'n17'"):
        model.predict("N17")


def test_bipartite_predictions_are_of_the_other_side():
    model = st.LinkPredictor().fit(shop_graph(num_customers=200), max_steps=2, progress=False)
    assert not any("customer" in row["target"] for row in model.predict("customer 3", k=10**6))


def test_new_entities_and_relations_by_name(family):
    shuffled = rows(family_graph(seed=1))
    random.Random(0).shuffle(shuffled)
    table = {
        "head": [f"new {h}" for h, _, _ in shuffled],
        "relation": [r for _, r, _ in shuffled],
        "tail": [f"new {t}" for *_, t in shuffled],
    }
    graph = st.read_graph(table)
    graph.splits = {"train": graph.links()[100:], "test": graph.links()[:100]}
    assert graph.relations != family.graph.relations
    assert family.evaluate(graph=graph)["metrics"]["mrr"] > 0.8
    with pytest.raises(ValueError, match="has cousin"):
        family.on({"head": ["a"], "relation": ["has cousin"], "tail": ["b"]})


def test_the_top_path_carries_the_answer(real):
    trained = st.KGCompleter(max_nodes=64).fit(
        real / "family", max_steps=100, validations=1, progress=False
    )
    graph = replace(trained.graph, splits={"train": trained.graph.splits["train"]})
    model, facts, falls = trained.on(graph), rows(graph), []
    for triple in rows(trained.graph, "test")[:300:15]:
        (row,) = model.explain(model.score([triple]))
        if not row["paths"]:
            continue
        path = {tuple(step) for step in row["paths"][0]["triples"]}
        assert path <= set(facts) and row["paths"][0]["text"].startswith(triple[0])
        near = [fact for fact in facts if {*fact[::2]} & {*triple[::2]} and fact not in path]
        cuts = path, set(random.Random(0).sample(near, min(len(path), len(near))))
        kept = [graph.links()[torch.tensor([fact not in cut for fact in facts])] for cut in cuts]
        after = [
            model.on(replace(graph, splits={"train": links})).score([triple]) for links in kept
        ]
        falls.append([row["score"] - rated[0]["score"] for rated in after])
    by_path, by_others = torch.tensor(falls).mean(0)
    assert len(falls) > 12 and by_path > 4 * by_others.abs()


@pytest.mark.parametrize("kind", [st.LinkPredictor, st.KGCompleter])
def test_a_seed_and_a_step_count_repeat_the_model(kind, two_threads):
    graph = named(120, communities()) if kind is st.LinkPredictor else family_graph()
    state = torch.get_rng_state()
    a, b, c = (
        kind(seed=s, dropout=0.1).fit(graph, max_steps=5, progress=False).model.state_dict()
        for s in (1, 1, 2)
    )
    assert all(torch.equal(a[key], b[key]) for key in a) and not all(
        torch.equal(a[key], c[key]) for key in a
    )
    assert torch.equal(state, torch.get_rng_state())


def test_the_best_weights_are_kept_and_training_stops_early(monkeypatch):
    values, seen = iter([0.5, 0.9, 0.7, 0.6, 1.0]), []
    monkeypatch.setattr(
        "torch_spottarget.tasks.link_training.LinkTask.validate", lambda _: next(values)
    )
    model = st.LinkPredictor("sage", validations=10, patience=2)

    def keep(record):
        seen.append({key: value.clone() for key, value in model.model.state_dict().items()})

    model.fit(named(120, communities()), max_steps=20, progress=False, on_validation=keep)
    assert model.record.step == 8 and model.summary()["validation"] == 0.9
    torch.testing.assert_close(model.model.state_dict(), seen[1])


def test_one_step_runs_whatever_the_time_limit():
    model = st.KGCompleter().fit(family_graph(), time_limit=1e-9, progress=False)
    assert (model.record.step, len(model.record.history)) == (1, 1)


def test_duplicates_and_loops_are_counted():
    pairs = communities()
    graph = named(120, torch.cat([pairs, pairs[:, :7].flip(0), torch.tensor([[3], [3]])], 1))
    notes = " ".join(st.LinkPredictor().fit(graph, max_steps=1, progress=False).graph.notes)
    assert "7 duplicate" in notes and "1 loop" in notes


def test_direct_links_are_hidden_where_validation_pairs_have_none():
    pairs = communities()
    links = Links(pairs[:, 99:].repeat(1, 2), torch.arange(2).repeat_interleave(pairs.size(1) - 99))
    graph, model = named(120, links.edge_index, links.edge_type), st.KGCompleter()
    model.prepare(graph)
    assert model.settings["hide"] == "triple"
    model.prepare(
        replace(graph, splits={"train": links, "val": Links(pairs[:, :99], torch.arange(99) % 2)})
    )
    assert model.settings["hide"] == "pair"


def test_compare():
    result = st.compare(
        shop_graph(num_customers=600),
        thresholds=[0, math.inf],
        seeds=2,
        max_steps=80,
        progress=False,
    )
    nothing, everything = result["policies"]
    assert nothing["leaked"]["mean"] > everything["clean"]["mean"] > nothing["clean"]["mean"]
    assert result["recommended"] == "inf" and len(nothing["val"]["runs"]) == 2
    assert result["degree_change"][0]["change"] == 1 > 0.5 > result["degree_change"][-1]["change"]


def test_coverage_grows_with_the_ratio():
    triples = random_triples(200, 2, 1500)
    result = st.coverage(named(200, triples[::2], triples[1]), [0.1, 0.5, 1])
    assert result["all"] == pytest.approx([0.1, 0.5, 1], abs=0.1) and set(
        result["by_relation"]
    ) == {"r0", "r1"}


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: st.LinkPredictor(chanels=8), "Did you mean 'channels'"),
        (lambda: st.LinkPredictor("mlp"), "'model'"),
        (lambda: st.KGCompleter(node_ratio=2), "'node_ratio'"),
        (lambda: st.KGCompleter(device="nowhere"), "'device'"),
        (lambda: st.KGCompleter().predict("a"), "fit"),
        (lambda: st.KGCompleter().fit(named(120, communities())), "LinkPredictor"),
        (lambda: st.LinkPredictor().fit(family_graph()), "KGCompleter"),
        (lambda: st.LinkPredictor().fit(named(120, communities()[:, :2])), "too few"),
        (lambda: st.LinkPredictor().fit(named(120, communities()), time_limit=-1), "'time_limit'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_gcn_survives_a_link_that_is_twice_in_a_batch():
    pairs = torch.arange(60).view(2, -1)  # Every degree is 1, and batches span two passes.
    fitted = st.LinkPredictor("gcn", batch_size=20).fit(
        named(60, pairs), max_steps=9, progress=False
    )
    assert all(0 < row["loss"] < 2 for row in fitted.record.history)


@pytest.mark.parametrize("scale", [0.0, 1.0, -1.0])
def test_the_best_answers_are_those_of_scoring_every_entity(scale):
    ends = (torch.rand(2, 1500) ** 4 * 380).long()  # Twenty entities have no facts.
    model = st.KGCompleter(max_nodes=8)
    model.prepare(named(400, ends, torch.randint(2, (1500,))))
    model.model.prior.weight.data.normal_().mul_(scale)
    for k in (1, 30, 500):
        for query in ({"source": "n3"}, {"target": "n0"}, {"source": "n399"}):
            every = model.predict(**query, relation="r1", k=k, candidates=model.graph.nodes)
            assert model.predict(**query, relation="r1", k=k) == every
