import pytest
import torch
import torch_geometric.transforms as T
from graphs import BOUGHT, BUYS, both_ways, edges, path, shop, undirected
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import torch_spottarget as st
from torch_spottarget.graph.links import Links
from torch_spottarget.leakage.negatives import Negatives


def split(graph, true, false=()):
    label = torch.tensor([1.0] * len(true) + [0.0] * len(false))
    return Data(
        edge_index=graph, edge_label_index=edges(*true, *false), edge_label=label, num_nodes=9
    )


def leaks(report):
    return {(f.kind, f.split): f.count for f in report.findings if f.is_leak}


def test_clean_splits_are_called_clean():
    graph = path(5).edge_index
    report = st.audit(
        split(graph, [(0, 1)]), split(graph, [(0, 2)], [(0, 3)]), split(graph, [(1, 8)], [(1, 4)])
    )
    report.raise_if_leaking()
    assert report.ok and "clean" in str(report)
    assert (report.count("target_in_graph"), report.count("unseen_node", "test")) == (1, 1)


def test_each_way_into_the_graph_is_counted():
    graph = edges((0, 1), (2, 1), (3, 4), (3, 4), (5, 6))
    report = st.audit(Data(edge_index=graph), test=split(graph, [(0, 1), (1, 2), (3, 4), (7, 8)]))
    assert leaks(report) == {
        ("in_graph", "test"): 1,
        ("reversed", "test"): 1,
        ("duplicated", "test"): 1,
    }
    assert "(1, 2)" in str(report) and not report.to_dict()["ok"]
    with pytest.raises(st.LeakageError, match=r"reversed, such as \(1, 2\)"):
        report.raise_if_leaking()
    assert ("reversed", "test") not in leaks(
        st.audit(graph, test=edges((1, 2)), exclude_reverse=False)
    )


def test_overlap_and_bad_negatives():
    graph = path(3).edge_index
    val = split(graph, [(4, 5)], [(1, 0), (6, 7)])
    test = split(graph, [(5, 4), (3, 8)], [(7, 6), (0, 8)])
    assert leaks(st.audit(split(graph, [(0, 1)], [(3, 8)]), val, test)) == {
        ("overlap", "test"): 1,
        ("negative_is_edge", "val"): 1,
        ("shared_negative", "test"): 1,
    }


def test_validation_edges_in_the_test_graph_are_a_protocol_and_no_leak():
    train = path(3).edge_index
    report = st.audit(
        Data(edge_index=train), split(train, [(2, 3)]), split(path(4).edge_index, [(3, 4)])
    )
    assert report.ok and report.count("val_in_test_graph") == 1


@pytest.mark.parametrize("reverse", [BOUGHT, ("item", "sold_to", "user")])
def test_a_reverse_store_that_was_forgotten(reverse):
    data = shop(20, 20, torch.randint(20, (2, 90)).unique(dim=1), reverse)
    parts = T.RandomLinkSplit(0, 10, neg_sampling_ratio=0, edge_types=BUYS)(data)
    assert leaks(st.audit(*parts)) == {("reverse_store", "test"): 10}
    assert st.audit(*map(st.RemoveLeakage(parts[2]), parts)).ok


def test_history_is_no_leak_and_the_future_is():
    def report(*years):
        graph = undirected((0, 1), (1, 2), time=torch.tensor(years).repeat(2))
        test = graph.clone().update(
            {"edge_label_index": edges((0, 1)), "edge_label_time": torch.tensor([2019])}
        )
        return leaks(st.audit(graph, test=test))

    assert report(2017, 2018) == {}
    assert report(2019, 2018) == {("in_graph", "test"): 1}
    assert report(2017, 2020) == {("future", "test"): 1}


def test_ogb_dictionaries():
    collab = {
        "train": {"edge": edges((0, 1), (1, 2)).t(), "year": torch.tensor([2016, 2017])},
        "valid": {
            "edge": edges((0, 1)).t(),
            "year": torch.tensor([2018]),
            "edge_neg": edges((0, 2)).t(),
        },
        "test": {
            "edge": edges((0, 1)).t().numpy(),
            "year": torch.tensor([2019]),
            "edge_neg": edges((0, 3)).t(),
        },
    }
    assert st.audit(collab).ok
    timeless = {
        name: {k: v for k, v in part.items() if k != "year"} for name, part in collab.items()
    }
    assert st.audit(*timeless.values()).count("in_graph") == 2
    triples = {
        "head": torch.tensor([0, 1]),
        "relation": torch.tensor([0, 1]),
        "tail": torch.tensor([1, 2]),
    }
    assert leaks(st.audit(triples, test={key: value[:1] for key, value in triples.items()})) == {
        ("in_graph", "test"): 1
    }


def test_training_negatives_know_training_edges_only():
    train = Links(path(3).edge_index[:, :2])  # (0, 2) may be a held-out edge: training cannot know.
    drawn = Negatives(train, range(3), range(3), undirected=True).draw(train[:1], torch.Generator())
    assert sorted(drawn.edge_index.view(-1).tolist()) == [0, 2]


def test_wordnets_pairs_through_pygs_split(real):
    graph = st.read_graph(real / "WN18RR")
    raw = graph.links().edge_index
    cases = [
        (raw, False, 0.31),
        (to_undirected(raw), False, 0.90),
        (both_ways(raw), True, 0.31),
        (to_undirected(raw), True, 0),
    ]
    for edge_index, flag, share in cases:
        data = Data(edge_index=edge_index, num_nodes=graph.num_nodes)
        parts = T.RandomLinkSplit(0.05, 0.1, is_undirected=flag, neg_sampling_ratio=0)(data)
        found = sum(
            st.audit(*parts).count(kind, "test") for kind in ("in_graph", "reversed", "duplicated")
        )
        assert abs(found / len(parts[2].edge_label) - share) <= share / 2.5
        assert st.audit(*st.LinkSplit()(data)).ok


def test_wordnets_standard_split_is_clean(real):
    report = st.audit(real / "WN18RR")
    assert report.ok
    assert (report.count("symmetric_relation", "test"), report.count("unseen_node", "test")) == (
        1086,
        210,
    )
