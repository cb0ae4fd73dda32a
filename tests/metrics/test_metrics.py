import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

import torch_spottarget as st
from torch_spottarget.metrics.pairs import degree_buckets
from torch_spottarget.metrics.ranks import filtered_rank, rank_metrics


def test_constant_scores_get_the_mean_rank():
    rank = filtered_rank(torch.zeros(5, 5), torch.arange(5), torch.ones(5, 5))
    assert rank.tolist() == [3] * 5 and rank_metrics(rank)["mrr"] == pytest.approx(1 / 3)


def test_other_true_answers_are_filtered():
    scores, count = torch.tensor([[1, 4, 3, 2, 0.5]]), torch.tensor([[1, 0, 0, 1, 1]])
    assert filtered_rank(scores, torch.tensor([3]), count).tolist() == [1]


def test_nan_is_an_error():
    scores = torch.tensor([0.0, float("nan")])
    with pytest.raises(ValueError, match="NaN"):
        filtered_rank(scores[None], torch.tensor([0]), torch.ones(1, 2))
    with pytest.raises(ValueError, match="NaN"):
        st.pair_metrics(scores, torch.zeros(3))


def test_hits_that_cannot_fail_are_left_out():
    assert "hits@50" not in st.pair_metrics(torch.zeros(3), torch.ones(49))
    assert st.pair_metrics(torch.zeros(3), torch.ones(50))["hits@50"] == 0


def test_large_logits_do_not_tie():
    assert st.pair_metrics(torch.tensor([30.0]), torch.full((9,), 20.0))["mrr"] == 1


def test_auc_and_ap_match_scikit_learn_with_ties():
    positive, negative = (torch.randn(200) + 1).round(), torch.randn(300).round()
    label, score = [1] * 200 + [0] * 300, torch.cat([positive, negative])
    metrics = st.pair_metrics(positive, negative)
    assert metrics["auc"] == pytest.approx(roc_auc_score(label, score))
    assert metrics["ap"] == pytest.approx(average_precision_score(label, score))


def test_degree_buckets():
    buckets = degree_buckets(torch.tensor([[1, 7, 2, 10], [4, 5, 30, 10]]))
    assert {name: mask.nonzero().view(-1).tolist() for name, mask in buckets.items()} == {
        "min < 5": [0, 2],
        "min < 10": [0, 1, 2],
        "max < 5": [0],
        "max < 10": [0, 1],
        "min = 1": [0],
        "min = 2": [2],
        "min < 2": [0],
    }
