"""Dividing edges between training, validation and test, so that no link is in two of them."""

from typing import Any

import torch
from torch import Tensor

from torch_spottarget.graph.edge_set import first_copies
from torch_spottarget.graph.links import Links

SPLITS = ("train", "val", "test")


def distinct(links: Links, reverse: Links | None = None) -> Tensor:
    """The position of the first copy of each link. ``reverse`` lists their other forms, if any."""
    columns = [*links.edge_index, torch.zeros(len(links), dtype=torch.long)]
    if links.edge_type is not None:
        columns[2] = links.edge_type
    if reverse is not None:
        others = [
            *reverse.edge_index,
            columns[2] if reverse.edge_type is None else reverse.edge_type,
        ]
        swap = (others[2] < columns[2]) | ((others[2] == columns[2]) & (others[0] < columns[0]))
        columns = [other.where(swap, own) for own, other in zip(columns, others, strict=True)]
    first, group = first_copies(torch.stack(columns[:2]), columns[2])
    if links.time is None:
        return first
    return first_copies(torch.stack([group, links.time.unique(return_inverse=True)[1]]))[0]


def check_shares(**shares: Any) -> None:
    """Requires fractions that leave something over, or counts."""
    for name, share in shares.items():
        if not (isinstance(share, int) and share >= 0) and not 0 <= share < 1:
            raise ValueError(f"'{name}' must be a fraction in [0, 1) or a count, got {share}")
    if sum(share for share in shares.values() if share < 1) >= 1:
        raise ValueError(f"{' and '.join(map(repr, shares))} leave no edges for training")


def assign(links: Links, num_val: float, num_test: float, generator: torch.Generator) -> Tensor:
    """``[n]``: for distinct links, 0 (training), 1 (validation) or 2 (test).

    With times the latest are held out, and one moment is never divided. Otherwise the draw is
    random, and loops stay in training.
    """
    movable = torch.ones(len(links), dtype=torch.bool)
    if links.time is None and links.edge_type is None:
        movable = links.edge_index[0] != links.edge_index[1]
    total = int(movable.sum())
    val, test = (
        int(share) if share >= 1 else max(int(share * total + 1e-9), int(share > 0))
        for share in (num_val, num_test)
    )
    if val + test >= total:
        raise ValueError(
            f"the graph has {total} distinct edges: too few to hold out {val} for validation and "
            f"{test} for testing, and still train"
        )
    out = torch.zeros(len(links), dtype=torch.long)
    if links.time is None:
        order = movable.nonzero().view(-1)[torch.randperm(total, generator=generator)]
        out[order[:test]], out[order[test : test + val]] = 2, 1
        return out

    _, moment, sizes = links.time.unique(return_inverse=True, return_counts=True)
    from_here, limit = sizes.flip(0).cumsum(0).flip(0), len(sizes)
    if limit < 1 + bool(val) + bool(test):
        raise ValueError(f"the edges have only {limit} distinct times: too few to split by time")
    for count, wanted, lowest in ((test, test, 1 + bool(val)), (val, val + test, 1)):
        if count:
            limit = lowest + int((from_here[lowest:limit] - wanted).abs().argmin())
        out += moment >= limit
    return out
