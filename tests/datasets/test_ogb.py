"""Small folders in OGB's layouts, scored here and by OGB's own evaluator."""

import gzip
import os
import sys

import numpy as np
import pytest
import torch
from graphs import communities, random_triples

import torch_spottarget as st
from torch_spottarget.datasets import benchmarks


@pytest.fixture
def evaluate(monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # Or importing OGB would go online.
    module = pytest.importorskip("ogb.linkproppred.evaluate")
    return lambda name, true, false: module.Evaluator(name).eval(
        {"y_pred_pos": true, "y_pred_neg": false}
    )


def write(folder, kind, splits, **raw):
    (folder / "split" / kind).mkdir(parents=True)
    (folder / "raw").mkdir()
    for name, split in zip(("train", "valid", "test"), splits, strict=True):
        arrays = {k: v.numpy() if isinstance(v, torch.Tensor) else v for k, v in split.items()}
        torch.save(arrays, folder / "split" / kind / f"{name}.pt")
    for name, text in raw.items():
        (folder / "raw" / f"{name.replace('_', '-')}.csv.gz").write_bytes(
            gzip.compress(text.encode())
        )
    return folder


def thirds(rows):
    return rows[:, torch.randperm(rows.size(1))].tensor_split([-60, -30], 1)


def fitted(kind, folder):
    kind().fit(folder, max_steps=5, progress=False, out=folder / "run")
    return st.load(folder / "run")


def features():
    return "".join(f"{a:.3f},{b:.3f}\n" for a, b in torch.randn(120, 2).tolist())


def test_collab(tmp_path, evaluate):
    train, val, test = thirds(communities())
    test = torch.cat([test, train[:, :3], train[:, :1]], 1)  # Authors meet again, even in one year.
    splits = [
        {
            "edge": pairs.t(),
            "year": torch.full((pairs.size(1),), year),
            "edge_neg": torch.randint(120, (80, 2)),
        }
        for pairs, year in ((train, 2017), (val, 2018), (test, 2019))
    ]
    del splits[0]["edge_neg"]
    splits[0]["year"] -= torch.randint(9, (train.size(1),))
    model = fitted(
        st.LinkPredictor,
        write(tmp_path, "time", splits, num_node_list="120\n", node_feat=features()),
    )
    assert torch.equal(model.graph.splits["test"].edge_index, test) and model.graph.x.shape == (
        120,
        2,
    )
    assert torch.equal(model.graph.negatives["test"].edge_index.t(), splits[2]["edge_neg"])
    expected = evaluate("ogbl-collab", *model.scores_on(model.graph.splits["train"], "test"))
    assert model.evaluate()["metrics"]["hits@50"] == pytest.approx(expected["hits@50"])


def test_citation2(tmp_path, evaluate):
    splits = [{"source_node": part[0], "target_node": part[1]} for part in thirds(communities())]
    for split in splits[1:]:
        split["target_node_neg"] = (
            split["target_node"][:, None] + torch.randint(1, 120, (30, 40))
        ) % 120
    model = fitted(
        st.LinkPredictor,
        write(tmp_path, "time", splits, num_node_list="120\n", node_feat=features()),
    )
    scorer, test = model.scorer(model.graph.splits["train"]), splits[2]
    true = scorer(torch.stack([test["source_node"], test["target_node"]]))
    false = scorer(
        torch.stack([test["source_node"].repeat_interleave(40), test["target_node_neg"].flatten()])
    )
    expected = evaluate("ogbl-citation2", true, false.view(30, 40))["mrr_list"].mean()
    assert model.graph.directed and model.evaluate()["metrics"]["mrr"] == pytest.approx(
        float(expected)
    )


@pytest.mark.parametrize("name", ["ogbl-biokg", "ogbl-wikikg2"])
def test_knowledge_graphs(tmp_path, evaluate, name):
    splits = [
        dict(zip(("head", "relation", "tail"), part, strict=True))
        for part in thirds(random_triples(50, 3, 400))
    ]
    for split in splits:
        if name == "ogbl-biokg":
            split["head_type"], split["tail_type"] = (
                ["protein"] * len(split["head"]),
                ["drug"] * len(split["head"]),
            )
        for end in ("head", "tail") if split is not splits[0] else ():
            split[f"{end}_neg"] = (split[end][:, None] + torch.randint(1, 50, (30, 20))) % 50
    raw = (
        {"num_node_dict": "drug,protein\n50,50\n"}
        if name == "ogbl-biokg"
        else {"num_node_list": "50\n"}
    )
    model = fitted(st.KGCompleter, write(tmp_path, "random", splits, **raw)).with_budget(
        max_nodes=20
    )
    shift, test = {"head": 50 * (name == "ogbl-biokg"), "tail": 0}, splits[2]
    assert model.graph.nodes[-1] == ("protein 49" if shift["head"] else "49")

    extractor, scores = model.extractor(model.facts(model.graph.splits["train"])), []
    for given, asked, inverse in (("head", "tail", 0), ("tail", "head", 3)):
        for i in range(30):
            query = torch.stack([test[given][i] + shift[given], test["relation"][i] + inverse])
            batch = extractor(query[:, None])
            nodes = torch.arange(model.graph.num_nodes)
            level = extractor.levels.of(nodes, query[1].expand_as(nodes))
            every = model.model.level_logits(batch)[0][level]
            every[batch.n_id] = model.model(batch)
            scores.append(
                every[torch.cat([test[asked][i, None], test[f"{asked}_neg"][i]]) + shift[asked]]
            )
    scores = torch.stack(scores).detach()
    expected = evaluate(name, scores[:, 0], scores[:, 1:])["mrr_list"].mean()
    assert model.evaluate()["metrics"]["mrr"] == pytest.approx(float(expected))


def test_real_ddi(real, evaluate):
    model = st.LinkPredictor("sage").fit(
        real / "ogbl_ddi.tar.xz", max_steps=20, validations=1, progress=False
    )
    assert [len(links) for links in model.graph.splits.values()] == [1_067_911, 133_489, 133_489]
    assert [len(links) for links in model.graph.negatives.values()] == [101_882, 95_599]
    expected = evaluate("ogbl-ddi", *model.scores_on(model.graph.splits["train"], "test"))
    assert model.evaluate()["metrics"]["hits@20"] == pytest.approx(expected["hits@20"])


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write(
        tmp_path,
        "time",
        [{"edge": np.zeros((1, 2), int), "extra": Trap()}] * 3,
        num_node_list="2\n",
    )
    with pytest.raises(ValueError, match="more than arrays"):
        st.read_graph(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_download_is_cached_and_a_failed_one_leaves_nothing(tmp_path, monkeypatch):
    def download(folder):
        os.makedirs(f"{folder}/inner/raw")
        with open(f"{folder}/inner/raw/train.txt", "w") as file:
            file.write("a\tlikes\tb\n")
        if not calls.pop():
            raise ConnectionError("no network")

    calls = [True, False]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(benchmarks.BENCHMARKS, "Tiny", ("tiny", download))
    with pytest.raises(OSError, match="no network"):
        st.read_graph("Tiny")
    assert not list((tmp_path / "torch_spottarget").iterdir())
    assert st.read_graph("Tiny").nodes == st.read_graph("tiny").nodes == ["a", "b"]
