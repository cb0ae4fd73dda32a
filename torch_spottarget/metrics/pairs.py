"""Metrics for positive and negative pairs."""

import torch
from torch import Tensor

from torch_spottarget.metrics.ranks import check_scores, rank_metrics

HITS = (1, 10, 20, 50, 100)
DEGREE_BUCKETS = {
    "min < 5": lambda low, high: low < 5,
    "min < 10": lambda low, high: low < 10,
    "max < 5": lambda low, high: high < 5,
    "max < 10": lambda low, high: high < 10,
    "min = 0": lambda low, high: low == 0,
    "min = 1": lambda low, high: low == 1,
    "min = 2": lambda low, high: low == 2,
    "min < 2": lambda low, high: low < 2,
}


def pair_metrics(positive: Tensor, negative: Tensor) -> dict[str, float]:
    """``auc``, ``ap``, ``mrr`` and ``hits@k``, with each positive ranked among all the negatives.

    ``hits@k`` is left out where there are fewer than ``k`` negatives, since it could not fail.

    Args:
        positive: ``[P]`` logits.
        negative: ``[N]`` logits.
    """
    if not len(positive) or not len(negative):
        raise ValueError("'positive' and 'negative' must both hold scores")
    check_scores(positive, negative)
    positive, negative = (scores.double().sort().values for scores in (positive, negative))
    at_least = len(negative) - torch.searchsorted(negative, positive)
    above = len(negative) - torch.searchsorted(negative, positive, right=True)
    ahead = (at_least + above).double() / 2
    hits = (len(positive) - torch.searchsorted(positive, positive)).double()
    out = {
        "auc": 1 - float(ahead.mean()) / len(negative),
        "ap": float((hits / (hits + at_least)).mean()),
    }
    return out | rank_metrics(ahead + 1, tuple(k for k in HITS if k <= len(negative)))


def degree_buckets(degree: Tensor) -> dict[str, Tensor]:
    """For the ``[2, n]`` degrees of pairs' ends, the mask of each bucket that is not empty."""
    masks = {name: rule(degree.amin(0), degree.amax(0)) for name, rule in DEGREE_BUCKETS.items()}
    return {name: mask for name, mask in masks.items() if bool(mask.any())}
