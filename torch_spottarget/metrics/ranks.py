"""Ranks, and the metrics that follow from them."""

import torch
from torch import Tensor

HITS = (1, 3, 10)


class NaNScore(ValueError):
    """Nothing can be ranked."""


def check_scores(*scores: Tensor) -> None:
    if any(bool(score.isnan().any()) for score in scores):
        raise NaNScore("a score is NaN, so nothing can be ranked: training may have diverged")


def filtered_rank(scores: Tensor, answer: Tensor, count: Tensor) -> Tensor:
    """``[Q]``: the rank of each answer, where a tie gets the mean of its ranks.

    Args:
        scores: ``[Q, C]`` logits.
        answer: ``[Q]``, the answer's column.
        count: ``[Q, C]``, how many candidates each column stands for: 0 for another true answer.
    """
    check_scores(scores)
    own = scores.gather(1, answer[:, None])
    return ((scores > own) * count).sum(1) + (((scores == own) * count).sum(1).double() + 1) / 2


def rank_among(positive: Tensor, negative: Tensor) -> Tensor:
    """``[Q]``: the rank of each of ``[Q]`` logits among its own row of ``[Q, K]`` others."""
    scores = torch.cat([positive[:, None], negative], 1)
    return filtered_rank(
        scores, torch.zeros_like(positive, dtype=torch.long), torch.ones_like(scores)
    )


def rank_metrics(rank: Tensor, hits: tuple[int, ...] = HITS) -> dict[str, float]:
    """``mrr`` and ``hits@k``."""
    out = {"mrr": float((1 / rank.double()).mean())}
    return out | {f"hits@{k}": float((rank <= k).double().mean()) for k in hits}
