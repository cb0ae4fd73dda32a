import itertools

import pytest
import torch
from graphs import (
    BOUGHT,
    BUYS,
    VIEWS,
    as_set,
    both_ways,
    communities,
    edges,
    negatives,
    path,
    positives,
    random_pairs,
    shop,
    undirected,
)
from torch_geometric.data import Data

import torch_spottarget as st


def unordered(edge_index):
    return as_set(edge_index.sort(0).values)


@pytest.mark.parametrize("keep_val", [False, True])
@pytest.mark.parametrize("kind", ["uniform", "degree", "hard"])
def test_messy_graphs_split_cleanly_and_lose_nothing(keep_val, kind):
    for seed in range(4):
        edge_index = torch.randint(25, (2, 160), generator=torch.Generator().manual_seed(seed))
        transform = st.LinkSplit(0.1, 0.2, keep_val=keep_val, negatives=kind, seed=seed)
        train, val, test = parts = transform(
            Data(edge_index=edge_index, edge_attr=edge_index.sum(0))
        )
        labelled = [unordered(positives(part)) for part in parts]
        assert sum(map(len, labelled)) == len(unordered(edge_index))
        assert set().union(*labelled) == unordered(edge_index)
        assert unordered(train.edge_index) == unordered(val.edge_index) == labelled[0]
        assert unordered(test.edge_index) == labelled[0] | (labelled[1] if keep_val else set())
        assert torch.equal(test.edge_attr, test.edge_index.sum(0))
        false = torch.cat([negatives(val), negatives(test)], 1)
        assert len(unordered(false)) == len(labelled[1]) + len(labelled[2])
        assert not unordered(false) & unordered(edge_index) and (false[0] != false[1]).all()
        assert st.audit(*parts).ok


def test_edges_stored_one_way_are_not_lost():
    pairs = edges((0, 1), (1, 2), (3, 2), (4, 3))
    parts = st.LinkSplit(0.25, 0.25)(Data(edge_index=pairs))
    assert unordered(torch.cat([positives(part) for part in parts], 1)) == unordered(pairs)


def test_each_target_keeps_its_relation():
    data = path(4, edge_type=torch.tensor([0, 0, 0, 1, 1, 1]))
    found = set()
    for part in st.LinkSplit(1, 1, seed=0)(data):
        found |= as_set(
            torch.cat([positives(part), part.edge_label_type[None, part.edge_label > 0]])
        )
    assert found == as_set(torch.cat([data.edge_index, data.edge_type[None]]))


def test_few_negatives_are_not_shared():
    for seed in range(10):
        _, val, test = st.LinkSplit(1, 1, seed=seed)(path(4))
        assert unordered(negatives(val)) != unordered(negatives(test))
        assert unordered(negatives(val)) | unordered(negatives(test)) < {(0, 2), (0, 3), (1, 3)}


def test_a_complete_graph_has_no_negatives():
    with pytest.raises(ValueError, match="no negatives exist"):
        st.LinkSplit(1, 1)(undirected(*itertools.combinations(range(4), 2)))


@pytest.mark.parametrize("kind", ["uniform", "degree", "hard"])
@pytest.mark.parametrize("reverse", [BOUGHT, ("item", "sold_to", "user")])
def test_bipartite(kind, reverse):
    pairs = edges((0, 1), (1, 0), (2, 0), (3, 1), (4, 0), (4, 1))
    data = shop(5, 2, pairs, reverse)
    train, val, test = st.LinkSplit(1, 2, negatives=kind, edge_type=BUYS)(data)
    assert as_set(train[reverse].edge_index.flip(0)) == as_set(train[BUYS].edge_index)
    assert train[BUYS].num_edges == 3
    false = torch.cat([negatives(val[BUYS]), negatives(test[BUYS])], 1)
    assert len(as_set(false)) == 3 and as_set(false) < {(0, 0), (1, 1), (2, 1), (3, 0)}


def test_other_edge_types_are_left_whole():
    data = shop(30, 30, random_pairs(30, 99))
    data[VIEWS].edge_index = random_pairs(30, 50, seed=1)
    train = st.LinkSplit(edge_type="buys")(data)[0]
    assert torch.equal(train[VIEWS].edge_index, data[VIEWS].edge_index)


def test_a_directed_graph_keeps_reverses():
    data = Data(edge_index=both_ways(random_pairs(30, 99)))
    train, val, test = st.LinkSplit(exclude_reverse=False, seed=0)(data)
    assert as_set(positives(test).flip(0)) & as_set(test.edge_index)
    assert st.audit(train, val, test, exclude_reverse=False).ok


def test_times_decide_the_split():
    edge_index, time = torch.randint(12, (2, 200)), torch.randint(20, (200,))
    parts = train, val, test = st.LinkSplit(0.1, 0.2)(Data(edge_index=edge_index, time=time))
    assert (
        train.time.max()
        < val.edge_label_time.min()
        <= val.edge_label_time.max()
        < test.edge_label_time.min()
    )
    assert train.num_edges == int((time < val.edge_label_time.min()).sum())
    assert st.audit(*parts).ok


def test_degree_matched_and_hard_negatives_are_harder():
    def mean_score(kind, pairs, score):
        _, _, test = st.LinkSplit(negatives=kind, seed=0)(Data(edge_index=both_ways(pairs)))
        matrix = torch.zeros(test.num_nodes, test.num_nodes).index_put_(
            tuple(test.edge_index), torch.tensor(1.0)
        )
        return [float(score(matrix, *part).mean()) for part in (positives(test), negatives(test))]

    def degree(matrix, u, v):
        return (matrix[u].sum(1) + matrix[v].sum(1)).log1p()

    def common(matrix, u, v):
        return (matrix[u] * matrix[v]).sum(1)

    skewed = random_pairs(600, 2500, skew=3)
    true, false = mean_score("degree", skewed, degree)
    assert abs(true - false) < 0.1 and mean_score("uniform", skewed, degree)[1] < true - 0.5
    assert (
        mean_score("hard", communities(), common)[1]
        > 4 * mean_score("uniform", communities(), common)[1]
    )


def test_a_seed_repeats_the_split():
    data = Data(edge_index=both_ways(random_pairs(30, 99)))
    a, b, c = (st.LinkSplit(seed=seed)(data)[2].edge_label_index for seed in (1, 1, 2))
    assert torch.equal(a, b) and not torch.equal(a, c)


@pytest.mark.parametrize(
    "options",
    [{"num_val": -0.1}, {"num_test": 1.5}, {"num_val": 0.5, "num_test": 0.5}, {"negatives": "x"}],
)
def test_bad_input_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        st.LinkSplit(**options)
